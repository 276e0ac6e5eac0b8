"""The first pass of an import: find the TLS connections of a capture, and its secrets."""

from collections.abc import Iterable
from typing import Literal

from tlsreplay import limits
from tlsreplay.captures import recognition, tds
from tlsreplay.captures.search import Found, Remark, Search
from tlsreplay.captures.udp.connection import UdpConnection
from tlsreplay.captures.udp.tracker import UdpTracker
from tlsreplay.errors import FormatError
from tlsreplay.formats.capture.connection import Assembled, TcpConnection
from tlsreplay.formats.capture.datagrams import datagram_in
from tlsreplay.formats.capture.files import BrokenCapture, Frame, Secrets
from tlsreplay.formats.capture.packets import TCP, UDP, Dissector, describe
from tlsreplay.formats.capture.segments import segment_in
from tlsreplay.formats.capture.skipped import Skipped
from tlsreplay.formats.capture.stream import Damage
from tlsreplay.formats.capture.tracker import Tracker
from tlsreplay.formats.keylog import KeyLogFile, scan_keylog


class Scan(Search):
    def read(self, records: Iterable[Frame | Secrets]) -> None:
        skipped = Skipped()
        dissector, tracker = Dissector(skipped), Tracker(self._take, self._is_wanted)
        udp = UdpTracker(self._take_udp, self.secrets)
        breakage = None
        try:
            for record in records:
                if isinstance(record, Secrets):
                    self._add_secrets(record)
                    continue
                self.packets += 1
                packet = dissector.packet(*record)
                if packet and packet.protocol == UDP:
                    datagram = datagram_in(record.number, packet)
                    self.segments += bool(datagram and udp.add(datagram))
                elif packet and packet.protocol == TCP:
                    segment = segment_in(record.number, packet, skipped)
                    self.segments += bool(segment)
                    if segment and self.selection.admits(segment.source, segment.destination):
                        tracker.add(segment)
        except BrokenCapture as error:
            if not self.packets:
                raise
            self.remarks.append(Remark("error", error.reason))
            breakage = Damage(self.packets, "the capture breaks off before the connection ends")
        dissector.fragments.finish()
        tracker.finish(breakage)
        udp.finish()
        self.segments -= udp.uncertain
        for (number, source, destination, _, _), text in udp.missed.values():
            if self.selection.admits(source, destination):
                self.remarks += _remarks("unchecked", source, destination, [Damage(number, text)])
        self.remarks += (Remark("unchecked", line) for line in skipped.lines())

    def _add_secrets(self, block: Secrets) -> None:
        try:
            log = scan_keylog(block.text)
        except FormatError as error:
            log = KeyLogFile([], [error], None)
        self.secrets.add(log.entries)
        for fault in log.damaged[:1]:
            text = f"before packet {block.after + 1}, an embedded secret is skipped: {fault.reason}"
            self.remarks.append(Remark("unchecked", text))

    def _is_wanted(self, connection: TcpConnection) -> bool | None:
        if not self.selection.names and recognition.starts_a_hello(next(connection.payloads())):
            return True
        (_, flows, damage), _ = _assembled(connection)
        opening = recognition.find_opening(flows)
        if opening and (opening.random or not self.selection.names):
            return self.selection.admits_name(opening.server_name)
        may_change = bool(damage) or not connection.has_start
        return None if may_change and connection.held < limits.UNDECIDED_BYTES else False

    def _take(self, connection: TcpConnection) -> None:
        assembled, carrier = _assembled(connection)
        if opening := recognition.find_opening(assembled.flows):
            found = self._with_opening(connection, assembled, opening, carrier)
        else:
            found = self._without_opening(connection, assembled)
        if found:
            self.keep(connection.number, found)

    def _take_udp(self, connection: UdpConnection) -> None:
        if not self.selection.admits(*connection.ends):
            return
        random, name = connection.hello() or (None, None)
        self.randoms[random] += 1
        if not self.selection.admits_name(name):
            self.other_names += 1
            return
        ends, damage = connection.ends, connection.damage
        remarks = _remarks("error", *ends, [damage] if damage else [])
        framing = recognition.Framing(is_encrypted=connection.is_encrypted)
        found = Found(remarks, connection.flows, ends, name, random, framing)
        self.keep(connection.number, found._replace(transport=connection.name))

    def _with_opening(
        self,
        connection: TcpConnection,
        assembled: Assembled,
        opening: recognition.Opening,
        carrier: str | None,
    ) -> Found | None:
        either, flows, damage = assembled
        ends = either[opening.client], either[1 - opening.client]
        remarks = _remarks("error", *ends, damage)
        if not self.selection.admits_name(opening.server_name):
            self.randoms[opening.random] += 1
            if damage and not opening.random:  # it may be the one that was asked for
                return Found(remarks, [])
            self.other_names += 1
            return None
        found = self.describe(flows, opening, remarks, ends, carrier)
        if found.framing.cut and not damage:
            last = max(stream.witness for stream in connection.streams)
            text = "it stops within a TLS record: the capture or the connection was cut short"
            remarks += _remarks("unchecked", *ends, [Damage(last, text)])
        return found

    def _without_opening(self, connection: TcpConnection, assembled: Assembled) -> Found | None:
        ends, flows, damage = assembled
        looks_like_tls = any(map(recognition.starts_a_record, connection.payloads()))
        # So few bytes that they may be the start of a ClientHello.
        too_little = sum(len(data) for _, data in flows) < 6
        is_lost = connection.has_start or connection.has_cut_frame  # not just before the capture
        if damage and is_lost and (looks_like_tls or too_little):
            damage = [Damage(n, f"{text}; not imported") for n, text in damage]
            return Found(_remarks("error", *ends, damage), [])
        if looks_like_tls:
            text = "not imported: it looks like TLS, but its ClientHello is not in the capture"
            return Found(_remarks("unchecked", *ends, [Damage(connection.number, text)]), [])
        self.not_tls += 1
        return None


def _assembled(connection: TcpConnection) -> tuple[Assembled, str | None]:
    """With the name of the protocol whose packets had to be taken off, if any."""
    assembled = connection.assemble()
    if tds.is_tds(assembled.flows):
        return assembled._replace(flows=tds.unwrapped(assembled.flows)), "TDS"
    return assembled, None


def _remarks(
    level: Literal["error", "unchecked"], client: bytes, server: bytes, damage: list[Damage]
) -> list[Remark]:
    return [
        Remark(level, f"packet {number}: {describe(client)} to {describe(server)}: {text}")
        for number, text in damage
    ]
