"""The first pass of an import from a log: find its TLS connections, and its secrets."""

from itertools import groupby

from tlsreplay.captures import recognition, tds
from tlsreplay.captures.logs import datagrams
from tlsreplay.captures.logs.connections import LoggedConnection, connections_in, is_alert
from tlsreplay.captures.logs.messages import clear_part
from tlsreplay.captures.logs.records import are_whole_records
from tlsreplay.captures.logs.remarks import SEALED, at, gap_in
from tlsreplay.captures.search import Found, Remark, Search
from tlsreplay.errors import FormatError
from tlsreplay.formats.keylog import KeyLogEntry
from tlsreplay.formats.logs.bare import NUMBERED
from tlsreplay.formats.logs.dumps import Dump, Log
from tlsreplay.formats.logs.programs import ERLANG, MASTER_SECRET, Holds
from tlsreplay.formats.logs.starts import is_datagram

_UNKNOWN = (
    "unknown form: not a pcap or pcapng capture, nor a log that holds the bytes of a connection."
    " Such a log comes from `openssl s_client -debug`, `java -Djavax.net.debug=all`, mbedTLS at"
    " debug level 4, Erlang's {log_level, debug}, wolfSSL with WOLFSSL_DEBUG_TLS, `curl --trace`"
    " (not --trace-ascii), `tcpdump -X`, `tshark -x` or Follow TCP Stream as hex."
    " `editcap -F pcapng` converts other captures"
)
_MADE_UP = "the log has no record headers, so the usual ones are put around its messages"
_UNLOGGED = "Erlang/OTP 29 logs no application data, so records may be missing before this alert"
_MIXED = "imported up to here, since from here on the log mixes connections that it does not name"


class LogScan(Search):
    def read(self, logs: list[Log], path: str) -> None:
        if any(map(_is_of_unknown_program, logs)):
            raise FormatError(_UNKNOWN, path)
        self.programs = tuple(log.name for log in logs)
        # With `-debug -msg` a connection is there twice. The logs of wire bytes come first.
        earlier: set[bytes | None] = set()
        taken = 0
        for log in logs:
            for connection in connections_in(log, path):
                if is_datagram(connection.dumps[0].data):
                    self._take_datagrams(connection, log.is_named, earlier)
                else:
                    self._take(connection, earlier)
                taken += 1
            earlier = set(self.randoms)
        # Other logs print values such as a random in rows of hex too.
        if self.not_tls == taken and not any(log.is_named for log in logs):
            raise FormatError(_UNKNOWN, path)

    def _take(self, connection: LoggedConnection, earlier: set[bytes | None]) -> None:
        line = connection.dumps[0].line
        flows, remarks = _flows(connection)
        carrier = "TDS" if tds.is_tds(flows) else None
        if carrier:
            flows = tds.unwrapped(flows)
        opening = recognition.find_opening(flows)
        if not opening:
            if connection.holds is Holds.MESSAGES and earlier:
                return
            if any(recognition.starts_a_record(bytes(d.data[:5])) for d in connection.dumps):
                text = "not imported: it looks like TLS, but its ClientHello is not in the log"
                advice = "`tlsreplay show --salvage` decodes what is there"
                self.keep(line, Found([at(line, f"{text}; {advice}")], []))
            else:
                self.not_tls += 1
            return
        if connection.holds is Holds.MESSAGES and earlier and opening.random in {None, *earlier}:
            return
        found = self.describe(flows, opening, remarks, carrier=carrier)
        if not self.selection.admits_name(found.server_name):
            self.other_names += 1
            return
        if found.framing.cut and not found.is_damaged and not any(d.cut for d in connection.dumps):
            last = connection.dumps[-1]
            text = "it stops within a TLS record: the log or the connection was cut short"
            remarks.append(at(last.rows[-1][0] if last.rows else last.line, text))
        if ERLANG in self.programs and found.framing.is_encrypted:
            alerts = [dump for dump in connection.dumps if is_alert(dump) and not dump.direction]
            remarks += (Remark("note", f"line {dump.line}: {_UNLOGGED}") for dump in alerts[:1])
        # A program may print a master secret that it has not yet worked out.
        self._add_secrets(connection, found.random, with_master=found.framing.has_finished)
        self.keep(line, found)

    def _take_datagrams(
        self, connection: LoggedConnection, is_named: bool, earlier: set[bytes | None]
    ) -> None:
        line = connection.dumps[0].line
        if connection.holds is Holds.MESSAGES and earlier:
            return
        followed, remarks = datagrams.follow(connection, is_named)
        if not followed:
            self.keep(line, Found(remarks, []))
            return
        random, name = followed.hello() or (None, None)
        self.randoms[random] += 1
        if not self.selection.admits_name(name):
            self.other_names += 1
            return
        self._add_secrets(connection, random, with_master=True)
        framing = recognition.Framing(is_encrypted=followed.is_encrypted)
        found = Found(remarks, followed.flows, None, name, random, framing, transport=followed.name)
        self.keep(line, found)

    def _add_secrets(
        self, connection: LoggedConnection, random: bytes | None, with_master: bool
    ) -> None:
        self.secrets.add(
            KeyLogEntry(secret.label, random, secret.value)
            for secret in connection.secrets
            if random and (with_master or secret.label != MASTER_SECRET)
        )


def _is_of_unknown_program(log: Log) -> bool:
    """Dumps among words that we do not know may be anything, unless each is of whole records."""
    dumps = [bytes(dump.data) for dump in log.dumps if dump.label == NUMBERED]
    if log.is_named or len(dumps) < 2 or any(dump.direction for dump in log.dumps):
        return False
    is_each_once = len(set(dumps)) == len(dumps)
    return not is_each_once or not all(is_datagram(d) or are_whole_records(d) for d in dumps)


def _flows(connection: LoggedConnection) -> tuple[list[tuple[int, bytes]], list[Remark]]:
    """The connection as far as it is whole, and what there is to say of that."""
    dumps: list[Dump] = []
    remarks = [at(line, text) for line, text in connection.doubts]
    gap = None
    for dump in connection.dumps:
        if dump.line == connection.mixed_from:
            remarks.append(at(dump.line, _MIXED))
            break
        dumps.append(dump)
        if gap := dump.gap or dump.cut:
            break
    chunks = [(dump.direction, bytes(dump.data)) for dump in dumps if dump.data]
    if connection.holds is Holds.MESSAGES:
        chunks, sealed_from, has_headers = clear_part(dumps)
        if not has_headers:
            remarks.append(at(connection.dumps[0].line, _MADE_UP))
        if sealed_from:
            remarks.append(at(sealed_from, SEALED))
            gap = None  # it is in the part that cannot be imported anyway
    if gap:
        remarks.append(gap_in(dumps[-1]))
    turns = groupby(chunks, key=lambda chunk: chunk[0])
    return [(side, b"".join(data for _, data in turn)) for side, turn in turns], remarks
