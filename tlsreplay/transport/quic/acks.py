"""Which of the peer's packets a live endpoint acknowledges (RFC 9000 §13.2)."""

from collections import defaultdict
from collections.abc import Iterator

from tlsreplay.transport.quic import frames
from tlsreplay.transport.quic.packets import Kind
from tlsreplay.transport.quic.writer import Payload, space_of

_MOST_RANGES = 16  # in one ACK frame. An older one is left out


class Acks:
    """Each packet that elicits an ACK gets one at once."""

    def __init__(self) -> None:
        self._ranges: dict[Kind, list[range]] = defaultdict(list)  # the newest first
        self._owed: dict[Kind, None] = {}

    def add(self, kind: Kind, number: int, elicits_ack: bool) -> None:
        space, merged, others = space_of(kind), range(number, number + 1), []
        for numbers in self._ranges[space]:
            if numbers.stop < merged.start or merged.stop < numbers.start:
                others.append(numbers)
            else:
                merged = range(min(numbers.start, merged.start), max(numbers.stop, merged.stop))
        newest_first = sorted([merged, *others], key=lambda numbers: -numbers.start)
        self._ranges[space] = newest_first[:_MOST_RANGES]
        if elicits_ack:
            self._owed[space] = None

    def take(self, spaces: set[Kind]) -> Iterator[Payload]:
        """Those that are owed in these spaces, for which we have keys."""
        for space in (kind for kind in Kind if kind in spaces and kind in self._owed):
            del self._owed[space]
            yield Payload(space, frames.ack(self._ranges[space]), is_reliable=False)
