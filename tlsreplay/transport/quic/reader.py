"""From both sides' datagrams to events: one for each packet, and one for each message in them."""

from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from tlsreplay import limits
from tlsreplay.errors import Unsupported
from tlsreplay.formats.transcript import Flow
from tlsreplay.protocol.conversation import Conversation
from tlsreplay.protocol.keys.secrets import Epoch, TrafficKeys
from tlsreplay.protocol.problems import Problem, broken, note, unchecked
from tlsreplay.sides import SIDES, Side, peer_of
from tlsreplay.transport.datagrams import Datagram, DatagramReader, datagrams_of
from tlsreplay.transport.events import Event, Fragment, ReceivedRecord, Unread
from tlsreplay.transport.protection import Plaintext
from tlsreplay.transport.quic.attempts import Attempts
from tlsreplay.transport.quic.connection import QuicState
from tlsreplay.transport.quic.dropped import did_without, fills_datagram, is_padding
from tlsreplay.transport.quic.handshake import EPOCHS
from tlsreplay.transport.quic.messages import ClearPacket
from tlsreplay.transport.quic.opening import Opener
from tlsreplay.transport.quic.packets import TAG_BYTES, Kind, Packet, packets_in
from tlsreplay.transport.quic.protection import Unprotected, initial_keys
from tlsreplay.transport.quic.rules import QUIC
from tlsreplay.wire import messages as m
from tlsreplay.wire.quic import Fields

_ABANDONED = unchecked("is of an attempt that the client gave up")
_FILLER = note("does not open, but may only fill the datagram of an Initial packet")
_NO_START = unchecked("its keys follow from the client's first packet, which is not in the file")


class _Arrival(NamedTuple):
    time: int  # how many packets came before it
    packet: Packet


class QuicReader(DatagramReader):
    transport = QUIC

    def __init__(self, conversation: Conversation, own: Side | None = None) -> None:
        """`own` is the side of a live endpoint."""
        super().__init__(conversation)
        self._own = own
        self.connection = QuicState(conversation, Attempts(()), own)
        self._opener = Opener()
        self._time = 0
        self._queue: deque[_Arrival] = deque()
        self._waiting: dict[tuple[Side, Kind], list[_Arrival]] = defaultdict(list)  # for keys
        self._unopened: dict[tuple[Side, int], _Arrival] = {}
        self._seen: set[Kind] = set()  # of Retry and Version Negotiation
        self._stopped = False  # a limit is passed

    def read(self, flows: Sequence[Flow]) -> Iterator[Event]:
        self.look_ahead(datagrams_of(flows))
        return super().read(flows)

    def look_ahead(self, datagrams: Iterable[Datagram]) -> None:
        self.connection = QuicState(self.conversation, Attempts(datagrams), self._own)

    def feed(self, datagram: Datagram) -> Iterator[Event]:
        for packet in () if self._stopped else packets_in(datagram):
            self._arrive(packet)
            yield from self._run()

    def finish(self) -> Iterator[Event]:
        with suppress(Unsupported):  # its messages are left over, and reported so
            for event in () if self._stopped else self.connection.crypto.messages(at_end=True):
                yield event
                yield from self._run()
        for arrival in sorted(a for waiting in self._waiting.values() for a in waiting):
            yield self._drop(arrival, self._why_no_keys(arrival.packet))
        for side in SIDES if self.connection.closed_at is not None else ():
            self.conversation.report_end_of_stream(side)

    def leftovers(self) -> Iterator[Event]:
        return iter(()) if self._stopped else self.connection.crypto.leftovers()

    def _arrive(self, packet: Packet) -> None:
        self._time += 1
        self._queue.append(_Arrival(self._time, packet))

    def _run(self) -> Iterator[Event]:
        """Take the packets in hand, and then those whose keys they bring."""
        crypto = self.connection.crypto
        while not self._stopped:
            for key in self._waiting.keys() & crypto.keys.keys():
                self._queue = deque(sorted([*self._queue, *self._waiting.pop(key)]))
            if not self._queue:
                return
            arrival = self._queue.popleft()
            try:
                if self._time > limits.MESSAGES:
                    raise Unsupported(
                        f"the conversation is over the limit of {limits.MESSAGES} packets"
                    )
                events = self._packet(arrival)
                events += crypto.messages()
            except Unsupported as limit:
                events = [self._stop(arrival.packet, limit)]
            yield from events

    def _stop(self, packet: Packet, limit: Unsupported) -> Event:
        self._stopped = True
        for side in SIDES:
            self.conversation.report_gap(side)
        problems = [unchecked(str(limit))]
        whole = (Fragment(_sealed(packet), 0, len(packet.data)),)
        message = m.Unreadable(packet.data)
        return Event(
            packet.sender, message, whole, problems, Unread.RECORD, f"{packet.kind} packet"
        )

    def _packet(self, arrival: _Arrival) -> list[Event]:
        """Raises Unsupported."""
        packet, attempts = arrival.packet, self.connection.attempts
        if packet.kind not in EPOCHS:
            return [self._unprotected(arrival)]
        keys = self.connection.crypto.keys.get((packet.sender, packet.kind))
        if packet.kind is Kind.ZERO_RTT and attempts.is_abandoned(packet):
            return [self._drop(arrival, _ABANDONED)]
        if packet.kind is not Kind.INITIAL and not keys:
            if self._keys_may_come(packet):
                self._waiting[packet.sender, packet.kind].append(arrival)
                self.connection.timing.is_in_order = False
                return []
            return [self._drop(arrival, self._why_no_keys(packet))]
        if opened := self._open(packet, keys):
            if (size := len(opened.data) + TAG_BYTES) < len(packet.data):
                packet = packet._replace(data=packet.data[:size])
                for later in packets_in(packet.datagram, packet.at + size):
                    self._arrive(later)
            return self.connection.take(arrival.time, packet, opened)
        if packet.data[-TAG_BYTES:] in self.connection.ids.of[packet.sender].reset_tokens:
            return [self._reset(arrival)]
        if keys:
            keys.secret.tried(None)
        elif attempts.lacks_start:
            return [self._drop(arrival, _NO_START)]
        return [self._drop(arrival, _why_unopened(keys))]

    def _open(self, packet: Packet, keys: TrafficKeys | None) -> Unprotected | None:
        connection = self.connection
        space = connection.space(packet.sender, packet.kind)
        if keys and packet.kind is Kind.ONE_RTT:
            sizes = connection.ids.of[peer_of(packet.sender)].sizes
            return self._opener.open_short(packet, connection.version, sizes, keys, space)
        if keys:
            return self._opener.open_long(packet, keys, space)
        first = packet if connection.attempts.is_abandoned(packet) else connection.attempts.last
        initial = initial_keys(packet.version, (first or packet).destination, packet.sender)
        return initial.open(packet.data, packet.fields[-1].end, space.largest)

    def _keys_may_come(self, packet: Packet) -> bool:
        """They follow from Handshake packets, which do not open without their own secret."""
        keys = self.connection.crypto.keys.get((packet.sender, Kind.HANDSHAKE))
        return not keys or bool(keys.secret.likely)

    def _why_no_keys(self, packet: Packet) -> Problem:
        keys = self.connection.crypto.keys.get((packet.sender, Kind.HANDSHAKE))
        if packet.kind is Kind.ZERO_RTT and self.conversation.handshake.messages:
            return broken("record-mac", None, "has no keys, since no early data was offered")
        if keys and not keys.secret.known:
            return keys.secret.missing
        return self.conversation.abandoned or unchecked("the handshake stops short of its keys")

    def _unprotected(self, arrival: _Arrival) -> Event:
        """A packet with no packet number."""
        packet, attempts = arrival.packet, self.connection.attempts
        problem: Problem | None
        if packet.kind is Kind.RETRY:
            problem = attempts.retry_problem(packet)
        elif packet.kind is Kind.VERSION_NEGOTIATION:
            problem = attempts.negotiation_problem(packet)
        elif packet.kind is Kind.OTHER_VERSION and attempts.is_meant(packet.version):
            problem = unchecked(f"QUIC version {packet.version:#010x} is not supported")
        else:
            text = packet.fault or f"its version would be {packet.version:#010x}"
            problem = broken("quic-header", None, text)
        if problem:
            return self._drop(arrival, problem)
        is_repeat = packet.kind in self._seen
        self._seen.add(packet.kind)
        message = ClearPacket(packet.kind.value, packet.data, packet.fields)
        whole = (Fragment(_sealed(packet), 0, len(packet.data)),)
        return Event(packet.sender, message, whole, [], is_incidental=is_repeat)

    def _reset(self, arrival: _Arrival) -> Event:
        """RFC 9000 §10.3."""
        packet, fields = arrival.packet, Fields(arrival.packet.data)
        fields.opaque("unpredictable_bits", len(packet.data) - TAG_BYTES)
        fields.opaque("stateless_reset_token", TAG_BYTES)
        self.connection.close(arrival.time)
        message = ClearPacket("Stateless Reset", packet.data, tuple(fields.nodes))
        whole = (Fragment(_sealed(packet), 0, len(packet.data)),)
        problems = [note(f"the {packet.sender} no longer knows the connection")]
        return Event(packet.sender, message, whole, problems, is_incidental=True)

    def _drop(self, arrival: _Arrival, problem: Problem) -> Event:
        packet = arrival.packet
        self._unopened[packet.sender, packet.start] = arrival
        return self.drop(packet.sender, _sealed(packet), f"{packet.kind} packet", problem)

    def discarded(self, packet: Packet, problem: Problem) -> Event:
        """For a live endpoint: a packet that anyone can have sent, so no cause to close."""
        event = self._drop(_Arrival(self._time, packet), problem)
        return event._replace(problems=[note(problem.text)], is_incidental=True)

    def as_dropped(self, event: Event) -> Iterator[Event]:
        """For a live endpoint: why `feed` has dropped one, unless it is 0-RTT or padding."""
        key = event.sender, event.stream_offset(0)
        packet = self._unopened[key].packet
        if packet.kind is not Kind.ZERO_RTT and not is_padding(packet):
            yield event._replace(problems=[self._dropped[key]], is_incidental=True)

    def judged(self, event: Event) -> Event:
        sender = event.sender
        if event.unread is Unread.CIPHERTEXT:
            packet = self._unopened[sender, event.stream_offset(0)].packet
            keys = self.connection.crypto.keys.get((sender, packet.kind))
            if keys and keys.secret.proven and not self.connection.attempts.is_abandoned(packet):
                self._dropped[sender, packet.start] = _why_unopened(keys)  # perhaps proven since
            judged = super().judged(event)
            if judged.is_incidental and judged.problems[0].rule and fills_datagram(packet):
                return judged._replace(problems=[_FILLER])
            return judged
        return self.connection.judged(event)

    def traffic_keys(self) -> Iterable[TrafficKeys]:
        return self.connection.crypto.keys.values()

    def did_without(self, event: Event) -> bool:
        return did_without(self.connection, *self._unopened[event.sender, event.stream_offset(0)])


def _why_unopened(keys: TrafficKeys | None) -> Problem:
    if keys and not keys.secret.known:
        return keys.secret.missing
    name = keys.secret.label if keys else "the Initial keys"
    return broken("record-mac", None, f"does not authenticate under {name}")


def _sealed(packet: Packet) -> ReceivedRecord:
    """A packet as it stands."""
    plain, epoch = (
        Plaintext(0, packet.version, packet.data),
        EPOCHS.get(packet.kind, Epoch.PLAINTEXT),
    )
    return ReceivedRecord(packet.start, packet.start, packet.start + len(packet.data), plain, epoch)
