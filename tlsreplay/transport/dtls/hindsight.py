"""The rules that hold one side's records against the other's, at the end of a recording.

A capture may lack any record and be in any order. So an ACK counts as never sent only if its side's
records are numbered without a gap up to its close_notify.
"""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from itertools import pairwise

from tlsreplay.protocol.problems import Problem, broken
from tlsreplay.sides import CLIENT, SERVER, SIDES, Side, peer_of
from tlsreplay.transport.dtls.epochs import APPLICATION, HANDSHAKE
from tlsreplay.transport.dtls.fragments import HandshakeFragment, fragments_in
from tlsreplay.transport.dtls.opening import RecordOpener
from tlsreplay.transport.dtls.records import Number
from tlsreplay.transport.events import Event
from tlsreplay.wire import messages as m
from tlsreplay.wire import registry
from tlsreplay.wire.codec import DecodeError

_ONE_AT_A_TIME = "KeyUpdate", "NewConnectionId", "RequestConnectionId"  # RFC 9147 §5.8.4
_LATER_FLIGHTS = "KeyUpdate", "NewConnectionId", "NewSessionTicket"  # that nothing else answers
_IMMEDIATE = registry.CONNECTION_ID_USAGES["cid_immediate"]

# The sender of the record at fault, and its number.
Found = Iterator[tuple[Side, Number, Problem]]


class _Records:
    """One side's."""

    def __init__(self, opener: RecordOpener) -> None:
        self.seen, self.numbers, self.ids = opener.seen, opener.numbers, opener.connection_ids
        self.acks: dict[Number, Number] = {}  # each of the peer's, and the first that lists it
        self.new_ids: list[m.NewConnectionId] = []
        self.close: Number | None = None
        self.canceled: Number | None = None  # its first user_canceled
        self.hello_at: int | None = None  # where the record of its first ServerHello starts

    @cached_property
    def fragments(self) -> list[tuple[Number, HandshakeFragment]]:
        found = []
        for number, record in self.seen.items():
            if record.plain.content_type == registry.HANDSHAKE:
                with suppress(DecodeError):  # the receiver has said so
                    found += [(number, each) for each in fragments_in(record.plain.data)]
        return sorted(found)

    def copies(self, name: str) -> list[list[Number]]:
        """For each message of a name, in their order, the records that hold any of it."""
        by_seq = defaultdict(list)
        for number, fragment in self.fragments:
            if fragment.name == name:
                by_seq[fragment.message_seq].append(number)
        return [by_seq[message_seq] for message_seq in sorted(by_seq)]

    @cached_property
    def is_whole(self) -> bool:
        """Whether all that it sent after a DTLS 1.3 handshake is there.

        If it has updated its keys, nothing shows that the last record of an epoch is.
        """
        if not self.close or self.close.epoch != APPLICATION:
            return False
        return all(Number(APPLICATION, n) in self.seen for n in range(self.close.sequence))


class Hindsight:
    def __init__(self, openers: dict[Side, RecordOpener]) -> None:
        self._of = {side: _Records(opener) for side, opener in openers.items()}
        self._turns = 0  # how often the data has changed its direction
        self._last_data: Side | None = None
        self._sent_in_turn: dict[tuple[Side, str], int] = {}  # the last message of each name

    def take(self, event: Event) -> None:
        """Each event of the recording."""
        own, message = self._of[event.sender], event.message
        if isinstance(message, m.Ack):
            number = own.numbers[event.fragments[0].record.start]
            for each in message.record_numbers:
                listed = Number(each.epoch, each.sequence_number)
                own.acks[listed] = min(number, own.acks.get(listed, number))
        elif isinstance(message, m.ServerHello) and own.hello_at is None:
            own.hello_at = event.fragments[0].record.start
        elif isinstance(message, m.NewConnectionId):
            own.new_ids.append(message)
        elif isinstance(message, m.Alert) and message.reason == "close_notify":
            own.close = own.close or own.numbers[event.fragments[0].record.start]
        elif isinstance(message, m.Alert) and message.reason == "user_canceled":
            own.canceled = own.canceled or own.numbers[event.fragments[0].record.start]
        elif isinstance(message, m.ApplicationData) and self._last_data != event.sender:
            self._turns, self._last_data = self._turns + 1, event.sender
        if event.name in _LATER_FLIGHTS:
            self._sent_in_turn[event.sender, event.name] = self._turns

    def problems(self, is_tls13: bool) -> dict[tuple[Side, int], list[Problem]]:
        """By the sender and the start of a record."""
        found = [*self._finished_acknowledged()] if is_tls13 else []
        for side in SIDES if is_tls13 else ():
            for rule in self._copies, self._one_at_a_time, self._new_keys, self._new_ids:
                found += rule(side)
            for rule in self._later_flights, self._overlaps, self._canceled:
                found += rule(side)
        problems = defaultdict(list)
        for sender, number, problem in found:
            problems[sender, self._of[sender].seen[number].start].append(problem)
        for start, problem in () if is_tls13 else self._cookie_numbers():
            problems[SERVER, start].append(problem)
        return problems

    @cached_property
    def lacks_message(self) -> dict[Side, bool]:
        """Whether a record of a side's after the handshake is acknowledged, but is not there."""
        missing = {s: self._of[peer_of(s)].acks.keys() - self._of[s].seen.keys() for s in SIDES}
        return {side: any(n.epoch >= APPLICATION for n in missing[side]) for side in SIDES}

    def _cookie_numbers(self) -> Iterator[tuple[int, Problem]]:
        """RFC 6347 §4.2.1. Once a hello is repeated, it is not known which copy is answered."""
        hellos = self._of[CLIENT].copies("ClientHello")[:2]
        requests = self._of[SERVER].copies("HelloVerifyRequest")
        if hellos != [[Number(0, 0)], [Number(0, 1)]] or len(requests) != 1:
            return
        server = self._of[SERVER]
        if (number := requests[0][0]).sequence and not number.epoch:
            text = f"its record has the number {number.sequence}, but the ClientHello's has 0"
            yield server.seen[number].start, broken("hello-verify-number", None, text)
        # With a higher number, it may be a copy of one that the file lacks.
        if server.hello_at is not None and server.numbers[server.hello_at] == Number(0, 0):
            text = "its record has the number 0, but the ClientHello's has 1"
            yield server.hello_at, broken("hello-verify-number", None, text)

    @cached_property
    def _has_all_acks(self) -> dict[Side, bool]:
        """For the records of each side."""
        return {
            side: peer.is_whole and all(number in self._of[side].seen for number in peer.acks)
            for side, peer in ((side, self._of[peer_of(side)]) for side in SIDES)
        }

    def _is_unacknowledged(self, side: Side, copies: list[Number]) -> bool:
        return self._has_all_acks[side] and not self._of[peer_of(side)].acks.keys() & copies

    def _finished_acknowledged(self) -> Found:
        client, server = self._of[CLIENT], self._of[SERVER]
        for copies in client.copies("Finished")[:1]:
            is_over = client.close and copies[0].epoch == HANDSHAKE
            if server.close and is_over and self._is_unacknowledged(CLIENT, copies):
                text = "the server closes, and has never acknowledged the client's Finished"
                yield SERVER, server.close, broken("ack-flight", None, text)

    def _later_flights(self, side: Side) -> Found:
        """A side may close before a message reaches it, so data must have gone both ways since."""
        own, peer = self._of[side], self._of[peer_of(side)]
        for name in _LATER_FLIGHTS:
            is_old = self._turns - self._sent_in_turn.get((side, name), self._turns) >= 2
            for copies in own.copies(name)[-1:] if is_old else ():
                is_awaited = any(number.epoch > copies[0].epoch for number in own.seen)
                if peer.close and not is_awaited and self._is_unacknowledged(side, copies):
                    text = f"the {peer_of(side)} closes, and has never acknowledged the {name}"
                    yield peer_of(side), peer.close, broken("ack-flight", None, text)

    def _overlaps(self, side: Side) -> Found:
        """Only in a message's first transmission: one that is sent again may be cut otherwise."""
        ends: dict[int, int] = {}  # by message_seq, how far that transmission has come
        pairs = pairwise(self._of[side].fragments)
        for (before, last), (number, fragment) in pairs:
            end = last.offset + len(last.data)
            if ends.setdefault(last.message_seq, 0) != last.offset:
                ends[last.message_seq] = -1
                continue
            ends[last.message_seq] = end
            is_next = number.epoch == before.epoch and number.sequence - before.sequence <= 1
            is_inside = last.offset < fragment.offset < end < last.length
            if is_next and fragment.message_seq == last.message_seq and is_inside:
                text = f"has a fragment from offset {fragment.offset}, and the last went to {end}"
                yield side, number, broken("fragment-overlap", None, text)

    def _canceled(self, side: Side) -> Found:
        own = self._of[side]
        later = (n for n in own.seen if own.canceled and n > own.canceled)
        data = (n for n in later if own.seen[n].plain.content_type == registry.APPLICATION_DATA)
        if number := min(data, default=None):
            text = "follows user_canceled, where close_notify is due"
            yield side, number, broken("user-canceled-closes", None, text)

    def _copies(self, side: Side) -> Found:
        epochs: dict[tuple[int, int], int] = {}
        for number, fragment in self._of[side].fragments:
            first = epochs.setdefault((fragment.msg_type, fragment.message_seq), number.epoch)
            if first and first != number.epoch:  # anyone can send a record in the clear
                text = f"is in epoch {number.epoch}, and an earlier copy in epoch {first}"
                yield side, number, broken("retransmission-epoch", None, text)

    def _one_at_a_time(self, side: Side) -> Found:
        own, peer = self._of[side], self._of[peer_of(side)]
        for name in _ONE_AT_A_TIME:
            messages = own.copies(name)
            for earlier, later in pairwise(messages):
                if self._is_unacknowledged(side, earlier):
                    text = f"follows a {name} that the {peer_of(side)} never acknowledges"
                    yield side, later[0], broken("ack-awaited", None, text)
        requests = own.copies("RequestConnectionId")
        if peer.is_whole and len(requests) > len(peer.new_ids) + 1:
            text = f"follows a request that the {peer_of(side)} has not fulfilled"
            number = requests[len(peer.new_ids) + 1][0]
            yield side, number, broken("connection-id-request", None, text)

    def _new_keys(self, side: Side) -> Found:
        own = self._of[side]
        first_of = {number.epoch: number for number in sorted(own.seen, reverse=True)}
        for copies in own.copies("KeyUpdate"):
            first = first_of.get(copies[0].epoch + 1)
            if first and self._is_unacknowledged(side, copies):
                text = f"has new keys, though the {peer_of(side)} never acknowledges the KeyUpdate"
                yield side, first, broken("ack-awaited", None, text)

    def _new_ids(self, side: Side) -> Found:
        """After its ACK, a side's peer sends only to the ids of that message or a later one."""
        own, peer = self._of[side], self._of[peer_of(side)]
        messages = list(zip(own.new_ids, own.copies("NewConnectionId"), strict=False))
        allowed: set[bytes] = set()
        for message, copies in reversed(messages) if own.is_whole else ():
            allowed.update(message.cids)
            acks = [peer.acks[number] for number in copies if number in peer.acks]
            if message.usage != _IMMEDIATE or not any(message.cids) or not acks:
                continue
            since = max(acks)
            stale = (n for n, used in peer.ids.items() if n > since and used not in allowed)
            if number := min(stale, default=None):
                text = f"its record still has the connection id {peer.ids[number].hex()}"
                yield peer_of(side), number, broken("connection-id-immediate", None, text)
            return
