"""One direction of a TCP connection.

Pieces are kept as they come and only put in order when asked for, so the result cannot depend on
the order of the packets. A position is a sequence number that does not wrap.
"""

from itertools import accumulate
from operator import attrgetter
from typing import NamedTuple

from tlsreplay.formats.capture.packets import describe

_HALF, MASK = 1 << 31, (1 << 32) - 1
_by_position = attrgetter("position")


class Payload(NamedTuple):
    position: int
    number: int  # of its packet
    data: bytes
    missing: int  # bytes after `data` that the capture cut off
    heard: int | None  # how far its sender had got in the other stream; None if nowhere


class Damage(NamedTuple):
    number: int  # of the packet that shows it
    text: str


class Stream:
    __slots__ = ("_payloads", "_tail", "fin", "high", "low", "seen", "syn", "witness")

    def __init__(self) -> None:
        self._payloads: list[Payload] = []
        self._tail: list[bytes] = []  # if not empty, the parts of the last payload's data
        self.syn: int | None = None  # the position of the first byte
        self.fin: int | None = None  # the position after the last byte
        # The positions that any packet has named, in its sequence number or its ACK:
        self.seen = False
        self.low = self.high = 0
        self.witness = 0  # the packet that named `high`

    @property
    def payloads(self) -> list[Payload]:
        self._end_run()
        return self._payloads

    def _end_run(self) -> None:
        if len(self._tail) > 1:
            self._payloads[-1] = self._payloads[-1]._replace(data=b"".join(self._tail))
        self._tail.clear()

    def extend(self, number: int, data: bytes, heard: int) -> None:
        """Add data at `high`. A run of such segments with one ACK number becomes one payload."""
        if self._tail and self._payloads[-1].heard == heard:
            self._tail.append(data)
        else:
            self.payloads.append(Payload(self.high, number, data, 0, heard))
            self._tail = [data]

    def release(self) -> None:
        self._payloads, self._tail = [], []

    @property
    def start(self) -> int:
        return self.low if self.syn is None else self.syn

    @property
    def end(self) -> int:
        if self.fin is not None:
            return self.fin
        sent = max(
            (p.position + len(p.data) + p.missing for p in self.payloads), default=self.start
        )
        # One position more than was sent may be a FIN that the capture lacks.
        return self.high if self.high > sent + 1 else sent

    @property
    def has_gap(self) -> bool:
        reached = self.start
        for position, _, data, _, _ in sorted(self.payloads, key=_by_position):
            if position > reached:
                return True
            if position + len(data) > reached:
                reached = position + len(data)
        return reached < self.end

    def position(self, seq: int) -> int:
        return self.high + ((seq - self.high + _HALF) & MASK) - _HALF

    def distance(self, position: int) -> int:
        """How far a position is from all that is known of this stream."""
        if position > self.high:
            return position - self.high if self.seen else 0
        return self.low - position if position < self.low and self.seen else 0

    def mention(self, start: int, end: int, number: int) -> None:
        if not self.seen:
            self.seen, self.low, self.high, self.witness = True, start, end, number
        if start < self.low:
            self.low = start
        if end > self.high:
            self._end_run()
            self.high, self.witness = end, number

    def assemble(self, sender: bytes) -> tuple[bytes, Damage | None]:
        """The bytes up to the first that is missing or in doubt, and what is wrong there."""
        data, start = bytearray(), self.start
        self.payloads.sort(key=_by_position)
        ends = list(accumulate((len(payload.data) for payload in self.payloads), initial=start))
        if ends == [
            *map(_by_position, self.payloads),
            self.end,
        ]:  # as nearly always; it saves a copy
            return b"".join(payload.data for payload in self.payloads), None
        for position, number, part, _, _ in self.payloads:
            offset = position - start
            if offset == len(data):
                data += part
                continue
            if offset > len(data):
                return bytes(data), self._gap(sender, len(data), offset - len(data), number)
            if offset < 0:
                part, offset = part[-offset:], 0
            known = data[offset : offset + len(part)]
            # A keep-alive repeats the last position with any byte (RFC 9293 §3.8.4).
            if len(part) > 1 and not part.startswith(known):
                offset += next(i for i, byte in enumerate(known) if byte != part[i])
                what = f"byte {offset} from {describe(sender)}"
                text = f"it disagrees with another packet about {what}"
                return bytes(data[:offset]), Damage(number, text)
            data += part[len(known) :]
        if (lost := self.end - start - len(data)) > 0:
            return bytes(data), self._gap(sender, len(data), lost, self.witness)
        return bytes(data), None

    def _gap(self, sender: bytes, offset: int, size: int, number: int) -> Damage:
        what = f"{size} byte{'s' * (size != 1)} from {describe(sender)} at offset {offset}"
        for position, cut_number, data, missing, _ in self.payloads:
            if 0 <= self.start + offset - position - len(data) < missing:
                return Damage(cut_number, f"the frame is cut, and the capture lacks {what}")
        return Damage(number, f"it shows a gap: the capture lacks {what}")
