"""The first pass of an import from a log: find its TLS connections, and its secrets."""

import re
from contextlib import suppress
from itertools import groupby

from tlsreplay.captures import recognition, tds
from tlsreplay.captures.logs.connections import LoggedConnection, connections_in
from tlsreplay.captures.logs.messages import clear_part
from tlsreplay.captures.search import Found, Remark, Search
from tlsreplay.captures.udp.dtls import DtlsConnection
from tlsreplay.errors import FormatError
from tlsreplay.formats.capture.datagrams import UdpDatagram
from tlsreplay.formats.keylog import KeyLogEntry, scan_keylog
from tlsreplay.formats.logs.dumps import Dump
from tlsreplay.formats.logs.programs import Holds
from tlsreplay.formats.logs.reader import is_raw, read_logs
from tlsreplay.formats.parser import has_flow_header
from tlsreplay.sides import CLIENT, SERVER, Side

_KEY_LOG_WORD = re.compile(rb"_SECRET|_RANDOM|RSA ")
_NOTHING = (
    "not a pcap or pcapng capture, nor a log that holds the bytes of a connection. Such a log comes"
    " from `openssl s_client -debug`, `java -Djavax.net.debug=all`, `curl --trace` (not"
    " --trace-ascii) or Follow TCP Stream as hex. `editcap -F pcapng` converts other captures"
)
_NO_DATAGRAMS = (
    "not imported: it is DTLS, and this log does not show where each datagram ends;"
    " ask for a capture, or for the output of `openssl s_client -debug`"
)
_MADE_UP = "the log has no record headers, so the usual ones are put around its messages"
_MIXED = "imported up to here, since from here on the log mixes connections that it does not name"
_SEALED = (
    "imported up to here, since the log lacks the ciphertext of what follows;"
    " `tlsreplay show --salvage` decodes all of its messages"
)


class LogScan(Search):
    def read(self, data: bytes, path: str) -> None:
        logs = read_logs(data, path)
        if not logs and has_flow_header(data):
            advice = "if it is only a part of one, `tlsreplay show --salvage` decodes that"
            raise FormatError(f"this is a transcript already; {advice}", path)
        if not logs:
            raise FormatError(_NOTHING, path)
        self.programs = tuple(log.name for log in logs)
        if not is_raw(data):
            lines = b"\n".join(filter(_KEY_LOG_WORD.search, data.splitlines()))
            with suppress(FormatError):  # those lines alone are no text, so they are no key log
                self.secrets.add(scan_keylog(lines, path).entries)
        # With `-debug -msg` a connection is there twice. The logs of wire bytes come first.
        earlier: set[bytes | None] = set()
        taken = 0
        for log in logs:
            for connection in connections_in(log, path):
                self._take(connection, earlier)
                taken += 1
            earlier = set(self.randoms)
        # Other logs print values such as a random in rows of hex too.
        if self.not_tls == taken and not any(log.is_named for log in logs):
            raise FormatError(_NOTHING, path)

    def _take(self, connection: LoggedConnection, earlier: set[bytes | None]) -> None:
        line = connection.dumps[0].line
        if DtlsConnection.opens(bytes(connection.dumps[0].data)):
            self._take_dtls(connection)
            return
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
                self.keep(line, Found([_at(line, f"{text}; {advice}")], []))
            else:
                self.not_tls += 1
            return
        if connection.holds is Holds.MESSAGES and earlier and opening.random in {None, *earlier}:
            return
        found = self.describe(flows, opening, remarks, carrier=carrier)
        if not self.selection.admits_name(found.server_name):
            self.other_names += 1
            return
        if found.framing.cut and not found.is_damaged:
            last = connection.dumps[-1]
            text = "it stops within a TLS record: the log or the connection was cut short"
            remarks.append(_at(last.rows[-1][0] if last.rows else last.line, text))
        if found.random and found.framing.has_finished:
            masters = connection.master_secrets
            self.secrets.add(KeyLogEntry("CLIENT_RANDOM", found.random, key) for key in masters)
        self.keep(line, found)

    def _take_dtls(self, connection: LoggedConnection) -> None:
        """Only where each dump is one read or write of the socket is it one datagram."""
        first = connection.dumps[0]
        if connection.holds is not Holds.WIRE or first.size is None:
            self.keep(first.line, Found([_at(first.line, _NO_DATAGRAMS)], []))
            return
        followed = DtlsConnection(UdpDatagram(first.line, b"", b"", bytes(first.data)))
        remarks = []
        for dump in connection.dumps:
            if dump.lacking or dump.gap or not dump.data:
                text = f"rows of the dump at line {dump.line} are missing or damaged"
                remarks.append(Remark("error", f"line {dump.gap or dump.line}: {text}"))
                break
            sender: Side = CLIENT if dump.direction == first.direction else SERVER
            data = bytes(dump.data)
            if not followed.owns(sender, data):
                remarks.append(_at(dump.line, "imported up to here, where other traffic begins"))
                break
            followed.flows.append((sender, data))
            list(followed.follow(sender, data))
        random, name = followed.hello() or (None, None)
        self.randoms[random] += 1
        if not self.selection.admits_name(name):
            self.other_names += 1
            return
        if random:
            masters = connection.master_secrets
            self.secrets.add(KeyLogEntry("CLIENT_RANDOM", random, key) for key in masters)
        framing = recognition.Framing(is_encrypted=followed.is_encrypted)
        found = Found(remarks, followed.flows, None, name, random, framing, transport=followed.name)
        self.keep(first.line, found)


def _flows(connection: LoggedConnection) -> tuple[list[tuple[int, bytes]], list[Remark]]:
    """The connection as far as it is whole, and what there is to say of that."""
    dumps: list[Dump] = []
    remarks = [_at(line, text) for line, text in connection.doubts]
    gap = None
    for dump in connection.dumps:
        if dump.line == connection.mixed_from:
            remarks.append(_at(dump.line, _MIXED))
            break
        dumps.append(dump)
        if gap := dump.gap:
            break
    chunks = [(dump.direction, bytes(dump.data)) for dump in dumps if dump.data]
    if connection.holds is Holds.MESSAGES:
        chunks, sealed_from, has_headers = clear_part(dumps)
        if not has_headers:
            remarks.append(_at(connection.dumps[0].line, _MADE_UP))
        if sealed_from:
            remarks.append(_at(sealed_from, _SEALED))
            gap = None  # it is in the part that cannot be imported anyway
    if gap:
        text = f"rows of the dump at line {dumps[-1].line} are missing or damaged"
        remarks.append(Remark("error", f"line {gap}: {text}"))
    turns = groupby(chunks, key=lambda chunk: chunk[0])
    return [(side, b"".join(data for _, data in turn)) for side, turn in turns], remarks


def _at(line: int, text: str) -> Remark:
    return Remark("unchecked", f"line {line}: {text}")
