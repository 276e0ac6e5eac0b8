"""One sender's packet numbers in one space: which have opened, and which were acknowledged.

Time is the count of packets that either side had sent.
"""

from bisect import bisect_left, bisect_right
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple

from tlsreplay.protocol.problems import Problems, broken
from tlsreplay.transport.quic.packets import Kind, Packet
from tlsreplay.transport.quic.protection import Unprotected


class Seen(NamedTuple):
    """The first copy of a packet."""

    time: int
    start: int  # in its sender's stream
    kind: Kind
    generation: int
    content: int  # a hash of its frames


class Space:
    def __init__(self) -> None:
        self.opened: dict[int, Seen] = {}
        self.largest = self.largest_acknowledged = -1
        self.generation = 0  # the highest, of key updates
        self.is_in_order = True  # no packet came after a later one, or after its own ACK
        self.undecoded: set[int] = set()  # packets with frames that could not be read
        # By generation: its lowest and highest number.
        self._bounds: dict[int, tuple[int, int]] = {}
        self._acks: list[tuple[int, int, int]] = []  # when, and the start and stop of a range
        self._answers: list[tuple[int, int]] = []  # an ACK's largest number, and its own packet's

    def add(self, time: int, packet: Packet, opened: Unprotected) -> Problems:
        number, generation = opened.number, opened.generation
        content = hash(opened.data[opened.frames_at :])
        seen = Seen(time, packet.start, packet.kind, generation, content)
        if self.opened.setdefault(number, seen).content != content:
            text = f"is {number}, as in an earlier packet with other frames"
            yield broken("quic-packet-number", "packet_number", text)
        lowest, highest = self._bounds.get(generation, (number, number))
        self._bounds[generation] = min(lowest, number), max(highest, number)
        newer, older = self._bounds.get(generation + 1), self._bounds.get(generation - 1)
        if newer and newer[0] < number:
            text = f"is {number}, but packet {newer[0]} has newer keys"
            yield broken("quic-key-update", "packet_number", text)
        elif older and older[1] > number:
            text = f"is {number}, but packet {older[1]} has older keys"
            yield broken("quic-key-update", "packet_number", text)
        self.is_in_order &= number > max(self.largest, self.largest_acknowledged)
        self.largest, self.generation = max(self.largest, number), max(self.generation, generation)

    def acknowledge(self, time: int, ranges: list[range], in_packet: int) -> None:
        self._acks += ((time, numbers.start, numbers.stop) for numbers in ranges)
        self._answers.append((ranges[0][-1], in_packet))
        self.largest_acknowledged = max(self.largest_acknowledged, ranges[0][-1])

    # What follows is only to be asked once the whole conversation has been read.

    @cached_property
    def _numbers(self) -> list[int]:
        return sorted(self.opened)

    def _absent(self, start: int, stop: int) -> int:
        """How many numbers of a range never opened."""
        return stop - start - (bisect_left(self._numbers, stop) - bisect_left(self._numbers, start))

    @cached_property
    def read_below(self) -> int:
        """The lowest number that is not in the file, or whose frames were not all read."""
        missing = next((i for i, n in enumerate(self._numbers) if i != n), len(self._numbers))
        return min([missing, *self.undecoded])

    @property
    def is_whole(self) -> bool:
        """Whether nothing shows that a packet is missing. The last ones still may be."""
        return self.read_below > max(self.largest, self.largest_acknowledged)

    @cached_property
    def _earliest_answers(self) -> list[tuple[int, int]]:
        """By the largest number of an ACK, the first packet that acknowledges it or a later one."""
        answers: list[tuple[int, int]] = []
        for largest, in_packet in sorted(self._answers, reverse=True):
            answers.append((largest, min(in_packet, answers[-1][1]) if answers else in_packet))
        return answers[::-1]

    def first_answer(self, number: int) -> int | None:
        """The receiver's first packet that was certainly sent after this one of ours."""
        index = bisect_left(self._earliest_answers, (number, -1))
        return self._earliest_answers[index][1] if index < len(self._earliest_answers) else None

    @cached_property
    def _reach(self) -> tuple[list[int], list[int]]:
        """The starts of the acknowledged ranges, and how far those before each one reach."""
        ranges = sorted((start, stop) for _, start, stop in self._acks)
        stops = accumulate((stop for _, stop in ranges), max, initial=0)
        return [start for start, _ in ranges], list(stops)

    def has_arrived(self, number: int) -> bool:
        """Whether it is acknowledged. A packet in the file may still have been lost further on."""
        starts, stops = self._reach
        return number < stops[bisect_right(starts, number)]

    @cached_property
    def absences(self) -> list[int]:
        """The times at which the receiver first acknowledged a packet that never opened."""
        times, reported = [], 0  # every number below this one has been looked at
        for time, start, stop in sorted(self._acks):
            if stop > reported and self._absent(max(start, reported), stop):
                times.append(time)
                reported = stop
        return times

    @cached_property
    def _last_acknowledged(self) -> int:
        """When the newest of the acknowledged packets came."""
        largest = (self.opened.get(stop - 1) for _, _, stop in self._acks)
        return max((seen.time for seen in largest if seen), default=-1)

    @cached_property
    def _by_time(self) -> list[tuple[int, int]]:
        return sorted((seen.time, number) for number, seen in self.opened.items())

    def goes_on_after(self, time: int) -> bool:
        """Whether a later packet was acknowledged, or no number is missing around that time."""
        if self._last_acknowledged > time:
            return True
        index = bisect_right(self._by_time, (time, 0))
        if index == len(self._by_time):
            return False
        before = self._by_time[index - 1][1] if index else 0
        return not self._absent(*sorted((before, self._by_time[index][1])))
