"""What each program's log looks like. A log is a series of dumps: a header, and then rows."""

from collections.abc import Callable, Mapping
from enum import Enum, auto
from typing import NamedTuple

from tlsreplay.formats.logs import rows
from tlsreplay.formats.transcript import ROW_BYTES


class Holds(Enum):
    WIRE = auto()  # the bytes as they were sent
    RECORDS = auto()  # the same, with a record or more in each dump; unread ones are dumped again
    MESSAGES = auto()  # record headers, and messages without their encryption


class Program(NamedTuple):
    """The fields that are text are regular expressions, which are searched for in each line.

    The groups of `header` are all optional:
      out         matches for one direction, and not for the other
      size        the number of bytes in the dump; `hex_size` gives it in hex
      connection  tells connections apart
      thread      is a hint at the connection
      secret      matches if the rows are a secret, and is a key of `secrets`
      label       is what the program calls the bytes
      other       matches if the rows are of no use
    """

    name: str
    sign: str  # a word in its headers, as it stands, by which other text is passed over quickly
    header: str
    row: Callable[[str, int | None], rows.Row | None]
    holds: Holds = Holds.WIRE
    broken_header: str | None = None  # what is left of a header that is damaged
    restart: str | None = None  # the dumps after it are of another connection
    master_secret: str | None = None
    may_be_torn: bool = False  # other output can land within a line, as `tears` describes
    secrets: Mapping[str, str] = {}  # the label that each has in a key log
    full_row: int | None = None  # for rows with no offset and no size: any other line ends a dump


MBEDTLS, ERLANG, WOLFSSL = "mbedTLS", "Erlang", "wolfSSL"
MASTER_SECRET = "CLIENT_RANDOM"

_MBEDTLS_SECRETS = {
    "master secret": MASTER_SECRET,  # with a capital, it is that of TLS 1.3
    "Client early traffic secret": "CLIENT_EARLY_TRAFFIC_SECRET",
    "Client handshake traffic secret": "CLIENT_HANDSHAKE_TRAFFIC_SECRET",
    "Server handshake traffic secret": "SERVER_HANDSHAKE_TRAFFIC_SECRET",
    "Client application traffic secret": "CLIENT_TRAFFIC_SECRET_0",
    "Server application traffic secret": "SERVER_TRAFFIC_SECRET_0",
}
_POINTERS = r"\s+\w{3,18}\s+\[\w{3,18}\]\s+\(\d+\s+bytes"

PROGRAMS = (
    Program(
        "openssl -debug",
        "=>",
        # Either half of a torn header will do: its first words, or all from their last letter.
        rf"(?:(?P<out>^\s*write\s+to|(?:write\s+t)?o(?={_POINTERS}))"
        rf"|^\s*read\s+from|(?:read\s+fro)?m(?={_POINTERS}))"
        r"(?:\s+(?P<connection>\w+)\s+\[\w+\]\s+\(\d+\s+bytes\s+=>\s+"
        r"(?P<size>-?\d{1,9})(?:\)|\s+\())?",
        rows.numbered,
        broken_header=r"bytes => \d+ \(0x",
        master_secret=r"Master-Key:\s*([0-9A-Fa-f]{96})\b",
        may_be_torn=True,
    ),
    Program(
        "javax.net.debug",
        "Raw",
        r"(?:\|(?P<thread>[0-9A-F]{1,16}\|[^|]{0,200})\|[^|]{0,40}\|[^|]{0,60}\|)?"
        r"(?:Raw\s+|^\s*)(?:(?P<out>write)|read)"
        r"(?:\s+\(\s*$|(?:\s\(bb\))?\]:\s+length\s+=\s+(?P<size>\d{1,9}))"  # before 8u261
        r"|(?P<secret>\bMaster Secret:)",
        rows.numbered,
        Holds.RECORDS,
        secrets={"Master Secret:": MASTER_SECRET},
    ),
    Program(
        "Follow Stream",
        "peer",
        r"(?<!- )\bpeer(?:: )?(?:(?P<out>0)|1)(?:\s*$|_\d+: !!binary)",
        rows.base64,
        restart=r"\bpeers:\s*$",
        full_row=rows.BASE64_ROW_BYTES,
    ),
    Program(
        MBEDTLS,
        "dumping '",
        r"(?:\b(?P<connection>(?:0x)?[0-9a-fA-F]{8,16}): )?dumping '(?:"
        r"(?P<label>(?P<out>output record sent to network)|input record from network"
        r"|(?:input )?record header|record contents|input payload after decrypt)"
        rf"|(?P<secret>{'|'.join(_MBEDTLS_SECRETS)})|(?P<other>.{{0,100}})"
        r")' \((?P<size>\d{1,9}) bytes\)",
        rows.numbered,
        secrets=_MBEDTLS_SECRETS,
    ),
    Program(
        ERLANG,
        "Record Protocol",
        r"\b(?:(?P<out>writing)|reading) \((?P<size>\d{1,9}) bytes\) .{0,40}Record Protocol",
        rows.numbered,
    ),
    Program(
        WOLFSSL,
        "Data ",
        r"\bData (?:(?P<out>to send)|received)\s*$",
        rows.barred,
        full_row=ROW_BYTES,
    ),
    Program(
        "openssl -msg",
        "[length",
        r"(?:(?P<out>>>>)|<<<)\s[^\[<>]{0,80}\[length\s+(?P<hex_size>[0-9a-f]{4,6})\]",
        rows.spaced,
        Holds.MESSAGES,
        may_be_torn=True,
    ),
    Program(
        "curl --trace",
        "SSL data",
        r"(?:\[(?:\d{1,9}|x)-(?P<connection>\d{1,9})\]\s+)?"
        r"(?:(?P<out>=>\s+Send)|<=\s+Recv)\s+SSL\s+data,\s+(?P<size>\d{1,9})\s+bytes",
        rows.numbered,
        Holds.MESSAGES,
    ),
)
