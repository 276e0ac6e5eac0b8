"""One TCP connection: which segments are its own, and what they add up to."""

from collections.abc import Iterator
from typing import NamedTuple

from tlsreplay import limits
from tlsreplay.formats.capture.ordering import merge
from tlsreplay.formats.capture.segments import ACK, FIN, RST, SYN, Segment
from tlsreplay.formats.capture.stream import MASK, Damage, Payload, Stream

# Numbers further than this from a connection's belong to another on the same ports.
_WINDOW = 64 * limits.MIB


class Assembled(NamedTuple):
    ends: tuple[bytes, bytes]  # first the one that opened the connection, if that is known
    flows: list[tuple[int, bytes]]  # each with its sender, as an index into `ends`
    damage: list[Damage]


class TcpConnection:
    __slots__ = ("_opener", "closed", "ends", "faults", "held", "number", "released", "streams")

    def __init__(self, first: Segment) -> None:
        self.number = first.number
        self.ends = first.source, first.destination
        self.streams = Stream(), Stream()
        self.held = 0  # bytes of data, as they were sent
        self.closed = False  # by both FINs or a reset; packets may still be on their way
        self.released = False  # its data is no longer kept
        self.faults: list[Damage] = []  # what cut it short from outside
        self._opener = 0

    @property
    def has_start(self) -> bool:
        return any(stream.syn is not None for stream in self.streams)

    @property
    def has_cut_frame(self) -> bool:
        return any(payload.missing for stream in self.streams for payload in stream.payloads)

    def distance(self, segment: Segment) -> int | None:
        """How far a segment is from this connection's numbers. None if it is another's."""
        _, source, _, seq, ack, flags, data, _ = segment
        side = source != self.ends[0]
        own, peer = self.streams[side], self.streams[not side]
        position = own.position(seq + 1 if flags & SYN else seq)
        if flags & SYN:
            if self.released or own.syn is not None:
                return 0 if position == own.syn and not self.released else None
            if own.seen and not 0 <= own.low - position + 1 <= _WINDOW:
                return None
        elif (own.syn is not None and position < own.syn - 1) or (
            own.fin is not None and position > own.fin + (not data)
        ):
            return None
        by_seq = own.distance(position)
        if self.released and self.closed and data and own.distance(position + len(data)):
            return None  # too late to be added, so it is reported on its own
        if not flags & ACK or not ack or not peer.seen:
            return by_seq if by_seq <= _WINDOW else None
        by_ack = peer.distance(peer.position(ack))
        # One of the two is enough, or a long gap would pass for a new connection.
        near = by_ack <= _WINDOW or (own.seen and by_seq <= _WINDOW)
        return by_seq + by_ack if near else None

    def follow(self, segment: Segment) -> bool:
        """Add a segment if it is simply the next one, as nearly all are. A short cut for `add`."""
        number, source, _, seq, ack, flags, data, missing = segment
        own, peer = self.streams if source == self.ends[0] else self.streams[::-1]
        heard = peer.high - ((peer.high - ack) & MASK)
        if (
            flags & (SYN | FIN | RST | ACK) != ACK
            or seq != own.high & MASK
            or own.syn is None
            or peer.syn is None
            or heard < peer.syn
            or not ack
            or missing
            or own.fin is not None
            or self.closed
        ):
            return False
        if data:
            if not self.released:
                own.extend(number, data, heard)
                self.held += len(data)
            own.high += len(data)
            own.witness = number
        return True

    def add(self, segment: Segment) -> None:
        number, source, _, seq, ack, flags, data, missing = segment
        side = source != self.ends[0]
        own, peer = self.streams[side], self.streams[not side]
        if flags & RST:
            self.closed = True  # its numbers and its data are no part of the stream
            return
        start = own.position(seq + 1 if flags & SYN else seq)
        end = start + len(data) + missing
        own.mention(start, end, number)
        heard = _acknowledged(peer, ack) if flags & ACK else None
        if heard is not None:
            peer.mention(heard, heard, number)
        elif peer.seen and not flags & SYN:
            heard = peer.high  # made-up captures have no ACK numbers, only their order
        if flags & SYN:
            own.syn = start
            self._opener = side ^ bool(flags & ACK)
        if flags & FIN:
            own.fin = end
            self.closed = self.closed or peer.fin is not None
        if end > start and not self.released:
            own.payloads.append(Payload(start, number, data, missing, heard))
            self.held += end - start

    def payloads(self) -> Iterator[bytes]:
        """The data of each segment, also of those beyond a gap."""
        return (payload.data for stream in self.streams for payload in stream.payloads)

    def assemble(self) -> Assembled:
        order = self._opener, 1 - self._opener
        streams = [self.streams[side] for side in order]
        ends = self.ends[order[0]], self.ends[order[1]]
        results = [s.assemble(end) for s, end in zip(streams, ends, strict=True)]
        damage = [found for _, found in results if found] + self.faults
        flows = merge(streams, [data for data, _ in results])
        if len(flows) > limits.FLOWS:
            damage.append(Damage(self.number, f"it is over the limit of {limits.FLOWS} flows"))
        return Assembled(ends, flows[: limits.FLOWS], sorted(damage))

    def release(self) -> None:
        self.released = True
        for stream in self.streams:
            stream.release()


def _acknowledged(stream: Stream, ack: int) -> int | None:
    """The position that an ACK number names, unless it cannot be of this stream."""
    if not stream.seen:
        return ack or None
    position = stream.position(ack)
    if stream.syn is not None and position < stream.syn:
        return None
    return position if stream.distance(position) <= _WINDOW else None
