"""An Endpoint that speaks DTLS. It reads and writes datagrams, and sends again what may be lost.

It has no clock: whoever has one calls `retransmit` while `awaits_answer` holds (RFC 6347 §4.2.4).
"""

from collections.abc import Iterator, Sequence

from tlsreplay.endpoint.endpoint import Endpoint
from tlsreplay.endpoint.outgoing import FaultInjector, Outgoing
from tlsreplay.endpoint.plugs import State, StepSource, Values
from tlsreplay.endpoint.script import Step, Tolerance
from tlsreplay.endpoint.sender import Sender
from tlsreplay.protocol.conversation import Conversation
from tlsreplay.protocol.keys.secrets import Epoch, TrafficKeys
from tlsreplay.protocol.rules.catalogue import RULES
from tlsreplay.protocol.transcript_hash import Hashed
from tlsreplay.sides import CLIENT, Side, peer_of
from tlsreplay.transport.dtls import epochs
from tlsreplay.transport.dtls.epochs import Epochs
from tlsreplay.transport.dtls.receiver import Receiver
from tlsreplay.transport.dtls.records import Number
from tlsreplay.transport.dtls.writer import DatagramWriter, Pending
from tlsreplay.transport.events import Event, Unread
from tlsreplay.transport.sealable import Sealable
from tlsreplay.wire import messages as m
from tlsreplay.wire.registry import ALERT, HANDSHAKE, TLS11, DtlsVersion, code_of

_MOST_ACKNOWLEDGED = 32
_HELLO_REQUEST = m.HelloRequest().encode()


class DatagramSender(Sender):
    writer: DatagramWriter
    # The client's last Finished, or a KeyUpdate: nothing follows it until it is acknowledged.
    _blocking: Sequence[Pending] = ()

    @property
    def is_blocked(self) -> bool:
        return any(part in self.writer.flight for part in self._blocking)

    def repeat_in_earlier_epochs(self, alert: m.Alert) -> None:
        """In each that a record of the unanswered flight is in."""
        current = self.conversation.sending_keys(self.side, alert)
        message = Sealable(ALERT, alert.encode(), None, self._record_version(alert))
        message = message._replace(networks=(lambda flight, own: flight,))  # a datagram for each
        for keys in dict.fromkeys(part.keys for part in self.writer.flight):
            if keys is not current:
                self.writer.write(message._replace(keys=keys))

    def _record_version(self, message: m.Message) -> int:
        return code_of(DtlsVersion(max(super()._record_version(message), TLS11)))

    def _write(self, out: Outgoing, message: m.Message) -> tuple[Sealable, Hashed]:
        written, h = super()._write(out, message), self.conversation.handshake
        ends_handshake = isinstance(message, m.Finished) and self.side == CLIENT
        if h.is_tls13 and (ends_handshake or isinstance(message, m.KeyUpdate)):
            self._blocking = self.writer.last_written
        elif isinstance(message, m.Finished) and not h.is_tls13:
            self.writer.message_seq = 0
        return written

    def _keys_for(self, step: Step, message: m.Message) -> TrafficKeys | None:
        """New keys are not used before their KeyUpdate is acknowledged (RFC 9147 §8)."""
        keys = super()._keys_for(step, message)
        if keys and self.is_blocked and self._blocking[0].epoch is Epoch.APPLICATION:
            return self._blocking[0].keys
        return keys


class DatagramEndpoint(Endpoint):
    sender: DatagramSender

    def __init__(
        self,
        side: Side,
        conversation: Conversation,
        steps: StepSource,
        values: Values,
        tolerance: Tolerance,
        faults: FaultInjector,
        mtu: int,
    ) -> None:
        super().__init__(side, conversation, steps, values, tolerance, faults)
        self.writer = DatagramWriter(values.with_nonce_and_padding, Epochs(conversation, side), mtu)
        self.sender = DatagramSender(side, conversation, self.writer, faults, self._sent)
        self.receiver = Receiver(conversation, peer_of(side))
        self.last_drop: str | None = None  # why the last record that was dropped was
        self._received_bytes = 0
        self._hello_number = Number(0, 0)  # of the record that started the last ClientHello
        self._last_message = b""  # the type, length and number of the peer's last message
        self._answered = b""  # the same of the one that our flight answers

    @property
    def state(self) -> State:
        is_held = self.sender.is_blocked and not self.conversation.ended
        return "waiting" if is_held and not self._stop_state else super().state

    @property
    def awaits_answer(self) -> bool:
        """Whether silence would mean that something is lost."""
        conversation, flight = self.conversation, self.writer.flight
        if self._stop_state or not flight or conversation.ended:
            return False
        if not conversation.handshake.version and self.side != CLIENT:
            return False  # a HelloVerifyRequest is only sent again when the hello is
        last = flight[-1].plain
        is_request = last.content_type == HANDSHAKE and last.data.startswith(_HELLO_REQUEST)
        return conversation.handshake.is_tls13 or is_request or not conversation.between_handshakes

    def retransmit(self) -> None:
        if not self._stop_state:
            self.writer.send_again()

    def abandon(self, reason: str) -> None:
        """Tell a silent peer to stop waiting. It may never have got to our current keys."""
        was_told = self.side in self.conversation.ended
        self.refuse("handshake_failure", reason)
        if not was_told:
            self.sender.repeat_in_earlier_epochs(m.Alert.named("handshake_failure"))

    def _read(self, data: bytes) -> Iterator[Event]:
        start, self._received_bytes = self._received_bytes, self._received_bytes + len(data)
        for event in self.receiver.feed(data, start):
            if event.unread is Unread.CIPHERTEXT:
                yield from self._dropped(event)
            elif event.is_incidental:
                self._incidental(event)
            else:
                if event.message.content_type == HANDSHAKE or event.unread is Unread.MESSAGE:
                    self._peer_went_on(event)
                yield event
        self._acknowledge()

    def _dropped(self, event: Event) -> Iterator[Event]:
        """Under a fault of ours, a record that does not open shows that the keys differ."""
        problem = event.problems[0]
        self.last_drop = f"the {event.sender}'s {event.name}: {problem.text}"
        differs = self.tolerance.faulty_side and problem.rule in (None, RULES["record-mac"])
        if self.tolerance.strict or (differs and event.fragments[0].record.epoch):
            yield event

    def _incidental(self, event: Event) -> None:
        if not self._stop_state:
            self._enforce_rules(event)
        if isinstance(ack := event.message, m.Ack):
            self.writer.acknowledge(
                {Number(n.epoch, n.sequence_number) for n in ack.record_numbers}
            )
        elif self._answered and _ends(event.message.encode(), self._answered):
            self.retransmit()

    def _peer_went_on(self, event: Event) -> None:
        """The peer's whole flight acknowledges ours, unless DTLS 1.3 wants an ACK for that."""
        record, start, _ = event.fragments[0]
        self._last_message = record.plain.data[start : start + 6]
        if isinstance(event.message, m.ClientHello):
            self._hello_number = self.receiver.records.numbers[record.start]
        conversation, due = self.conversation, self.conversation.cursor.due
        if due and due.sender != self.side:
            return
        if not conversation.handshake.is_tls13 or not conversation.first.has_finished(CLIENT):
            self.writer.flight = []
        elif self.side != CLIENT:
            self.writer.flight = [p for p in self.writer.flight if p.epoch is Epoch.APPLICATION]
        self._answered = b"" if conversation.handshake.is_tls13 and not due else self._last_message

    def _acknowledge(self) -> None:
        """RFC 9147 §7.1: only what no flight of ours answers needs an ACK."""
        h, numbers = self.conversation.first, self.receiver.to_acknowledge
        if self._stop_state or (h.version and not h.is_tls13):
            numbers.clear()
        if not numbers or not h.is_complete:
            return
        first = epochs.APPLICATION if self.side == CLIENT else epochs.HANDSHAKE
        listed = sorted(number for number in numbers if number.epoch >= first)
        numbers.clear()
        most = min(_MOST_ACKNOWLEDGED, self.writer.mtu // 64)
        for start in range(0, len(listed), most):
            ack = m.Ack(tuple(m.RecordNumber(*number) for number in listed[start : start + most]))
            self._send(Step(self.side, m.Ack, ack))

    def _next_step(self) -> Step | None:
        if self.sender.is_blocked and not self.conversation.ended:
            return None
        step = super()._next_step()
        if not step:
            self._acknowledge()
        elif step.kind is m.HelloVerifyRequest:
            self.writer.skip_to(self._hello_number)  # RFC 6347 §4.2.1
        return step


def _ends(fragment: bytes, header: bytes) -> bool:
    """Whether a fragment is the last of the message whose header starts so."""
    end = int.from_bytes(fragment[6:9]) + int.from_bytes(fragment[9:12])
    return fragment.startswith(header) and end == int.from_bytes(header[1:4])
