"""What each side has told its peer in 1-RTT packets, and what rests on that.

Many rules say that a side may do something only once its peer has allowed it, or that it must
answer. A capture may lack the very packet that allowed or answered, and may be in any order. So
such a rule is broken only if packet numbers and acknowledgements show that no such packet was sent.
If they show only that none was acknowledged before the close, it is a note.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from itertools import accumulate
from typing import NamedTuple

from tlsreplay.protocol.problems import Problem, Problems
from tlsreplay.sides import SIDES, Side, peer_of
from tlsreplay.transport.quic.packets import Kind, Packet
from tlsreplay.transport.quic.spaces import Space

# What is counted, such as ("MAX_STREAM_DATA", 4). Its count never goes down.
Topic = tuple[str | int | bytes, ...]
IN_HANDSHAKE = -1  # stands for the packet number of what the handshake has told


class Sent(NamedTuple):
    """A packet that has opened."""

    packet: Packet
    number: int

    @property
    def sender(self) -> Side:
        return self.packet.sender

    @property
    def receiver(self) -> Side:
        return peer_of(self.packet.sender)


class _Entry(NamedTuple):
    """A packet, and what its receiver must have told before it, or must tell after it."""

    sent: Sent
    topic: Topic
    least: int
    problem: Problem


class Ledger:
    def __init__(self, spaces: dict[Side, Space], own: Side | None) -> None:
        """`own` is the side of a live endpoint, which knows all that it has sent itself."""
        self._spaces, self._own = spaces, own
        self._told: dict[tuple[Side, Topic], list[tuple[int, int]]] = defaultdict(list)
        self._most: dict[tuple[Side, Topic], int] = {}
        self._needs: list[_Entry] = []
        self._debts: list[_Entry] = []
        self.closed_in: dict[Side, int] = {}  # the first packet with a CONNECTION_CLOSE
        self.last_data: dict[Side, int] = dict.fromkeys(SIDES, -1)  # the last with a STREAM frame

    def tell(self, side: Side, number: int, topic: Topic, count: int = 1) -> None:
        self._told[side, topic].append((number, count))
        self._most[side, topic] = max(count, self.told(side, topic))

    def told(self, side: Side, topic: Topic) -> int:
        return self._most.get((side, topic), 0)

    def lacks(self, sent: Sent, topic: Topic, count: int = 1) -> bool:
        """Whether the packet's receiver has so far told less than it needs."""
        return self.told(sent.receiver, topic) < count

    def need(self, sent: Sent, topic: Topic, count: int, problem: Problem) -> Problems:
        """The problem stands unless the receiver had told so much. `{}` in its text is how much."""
        if not self.lacks(sent, topic, count):
            return
        # What follows a malformed frame of our own is not read, but the peer may have read on.
        if sent.receiver == self._own and not self._spaces[sent.receiver].undecoded:
            yield _with_count(problem, self.told(sent.receiver, topic))
        else:
            self._needs.append(_Entry(sent, topic, count, problem))

    def demand(self, sent: Sent, topic: Topic, problem: Problem) -> None:
        """The receiver has to answer this packet at once."""
        self._debts.append(_Entry(sent, topic, 1, problem))

    def settled(self, is_closed: bool) -> Iterator[tuple[Side, int, Problem]]:
        """At the end: each problem that stands, with the sender and the start of its packet."""
        told_before = cache(self._history)
        for sent, topic, count, problem in self._needs:
            if (horizon := self._horizon(sent)) is not None:
                numbers, counts = told_before(sent.receiver, topic)
                if (most := counts[bisect_left(numbers, horizon)]) < count:
                    yield sent.sender, sent.packet.start, _with_count(problem, most)
            elif self.lacks(sent, topic, count) and self._has_all_acknowledged(sent.receiver):
                text = _with_count(problem, self.told(sent.receiver, topic)).text
                text += f", unless the file lacks a packet of the {sent.receiver}'s"
                yield sent.sender, sent.packet.start, problem._replace(kind="lenient", text=text)
        for sent, topic, _, problem in self._debts if is_closed else ():
            side, answer = sent.receiver, self.taken_by(sent)
            if answer is None or not self.lacks(sent, topic):
                continue
            # It had time and room to send, since it went on with stream data or closed only later.
            if self.last_data[side] >= answer or self.closed_in.get(side, -1) > answer:
                yield side, self._spaces[side].opened[answer].start, problem

    def taken_by(self, sent: Sent) -> int | None:
        """The receiver's first packet after it had this one, if none of its packets is missing."""
        has_arrived = self._spaces[sent.sender].has_arrived(sent.number)
        is_known = has_arrived and self._spaces[sent.receiver].is_whole
        return self._first_answer(sent) if is_known else None

    def _has_all_acknowledged(self, side: Side) -> bool:
        """Whether the connection is closed, and all that a side's peer had from it was read."""
        space = self._spaces[side]
        return bool(self.closed_in and space.opened) and not (space.absences or space.undecoded)

    def _history(self, side: Side, topic: Topic) -> tuple[list[int], list[int]]:
        """The packets that told of it, and the most that was told before each and after all."""
        told = sorted(self._told[side, topic])
        return [number for number, _ in told], list(
            accumulate((n for _, n in told), max, initial=0)
        )

    def _first_answer(self, sent: Sent) -> int | None:
        return self._spaces[sent.sender].first_answer(sent.number)

    def _horizon(self, sent: Sent) -> int | None:
        """The packet's sender can have seen only packets below this number, and all are there."""
        space = self._spaces[sent.receiver]
        ends = [self.closed_in.get(sent.receiver)]
        if sent.packet.kind in (Kind.ZERO_RTT, Kind.ONE_RTT):
            ends.append(self._first_answer(sent))
        elif self._spaces[sent.sender].largest_acknowledged >= 0:  # so the handshake is over
            ends.append(space.largest + 1)
        horizon = min((end for end in ends if end is not None), default=None)
        return horizon if horizon is not None and horizon <= space.read_below else None


def _with_count(problem: Problem, count: int) -> Problem:
    return problem._replace(text=problem.text.format(count))
