"""What the search of a capture and that of a log have in common: the connections that they find."""

from collections import Counter
from collections.abc import Callable
from typing import Literal, NamedTuple

from tlsreplay.captures import recognition
from tlsreplay.captures.recognition import Framing, Sample
from tlsreplay.captures.secrets import KeyLogIndex
from tlsreplay.captures.selection import Selection
from tlsreplay.sides import CLIENT, SERVER, Side


class Remark(NamedTuple):
    level: Literal["error", "unchecked", "note"]
    text: str  # with its place; not yet safe to print


class Found(NamedTuple):
    """One TLS connection, or none but the reason why."""

    remarks: list[Remark]
    flows: list[tuple[Side, bytes]]
    ends: tuple[bytes, bytes] | None = None  # the client's and the server's; a log has none
    server_name: bytes | None = None
    random: bytes | None = None
    framing: Framing = Framing()
    sample: Sample | None = None
    carrier: str | None = None  # the protocol whose packets were taken off its records
    transport: str = "TLS"

    @property
    def is_damaged(self) -> bool:
        return any(remark.level == "error" for remark in self.remarks)


class Search:
    """`keep` gets each connection as it ends, with the number of its first packet or line."""

    packets = segments = 0  # of a capture: all its packets, and those of TCP, DTLS and QUIC
    programs: tuple[str, ...] = ()  # of a log: whose output it holds

    def __init__(
        self, selection: Selection, secrets: KeyLogIndex, keep: Callable[[int, Found], None]
    ) -> None:
        self.selection, self.secrets, self.keep = selection, secrets, keep
        self.remarks: list[Remark] = []  # on the file as a whole
        self.not_tls = self.other_names = 0  # connections
        self.randoms: Counter[bytes | None] = Counter()

    def describe(
        self,
        flows: recognition.Flows,
        opening: recognition.Opening,
        remarks: list[Remark],
        ends: tuple[bytes, bytes] | None = None,
        carrier: str | None = None,
    ) -> Found:
        self.randoms[opening.random] += 1
        sides: dict[int, Side] = {opening.client: CLIENT, 1 - opening.client: SERVER}
        named = [(sides[sender], data) for sender, data in flows]
        framing, sample = recognition.framing(flows, opening)
        return Found(
            remarks, named, ends, opening.server_name, opening.random, framing, sample, carrier
        )
