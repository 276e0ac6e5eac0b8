"""DTLS: acknowledging the peer's records, and sending ours again (RFC 6347 §4.2.4, RFC 9147 §7)."""

from collections.abc import Iterable, Iterator
from itertools import chain

from tlsreplay.protocol.conversation import Conversation
from tlsreplay.protocol.keys.secrets import Epoch, TrafficKeys
from tlsreplay.protocol.transcript_hash import Hashed
from tlsreplay.sides import CLIENT, Side, peer_of
from tlsreplay.transport.dtls import epochs, rules
from tlsreplay.transport.dtls.epochs import Epochs
from tlsreplay.transport.dtls.receiver import Receiver
from tlsreplay.transport.dtls.records import Number
from tlsreplay.transport.dtls.writer import DatagramWriter, Pending
from tlsreplay.transport.events import Event, Unread
from tlsreplay.transport.link import Link, LinkSettings
from tlsreplay.transport.recognition import starts_as_dtls
from tlsreplay.transport.sealable import Sealable
from tlsreplay.wire import messages as m
from tlsreplay.wire.registry import ALERT, HANDSHAKE, TLS11, DtlsVersion, code_of

_FIRST_TIMEOUT, _LONGEST_TIMEOUT = 1.0, 60.0  # it doubles with each retransmission
_MOST_ACKNOWLEDGED = 32
_HELLO_REQUEST = m.HelloRequest().encode()
# In a datagram that starts with a ClientHello: its type, its message_seq and offset, its random.
_TYPE, _PLACE, _RANDOM = slice(13, 14), slice(17, 22), slice(27, 59)


class DtlsLink(Link):
    def __init__(self, conversation: Conversation, side: Side, settings: LinkSettings) -> None:
        super().__init__(conversation, side, settings)
        self._receiver = Receiver(conversation, peer_of(side))
        self._epochs = Epochs(conversation, side)
        self._writer = DatagramWriter(settings.choose, self._epochs, settings.mtu)
        self._received_bytes = self._version = 0
        self._hello_number = Number(0, 0)  # of the record that started the last ClientHello
        self._last_message = b""  # the type, length and number of the peer's last message
        self._answered = b""  # the same of the one that our flight answers
        # The client's last Finished, or a KeyUpdate: nothing follows it until it is acknowledged.
        self._blocking: list[Pending] = []
        self._timeout = _FIRST_TIMEOUT
        self._timer_start: float | None = None  # None until the next call of `to_send`

    # What comes in

    @staticmethod
    def attempt_in(datagram: bytes) -> bytes | None:
        if not starts_as_dtls(datagram):
            return None
        is_hello = datagram[0] == HANDSHAKE and datagram[_TYPE] == b"\1"
        return datagram[_RANDOM] if is_hello and not any(datagram[_PLACE]) else b""

    def receive(self, data: bytes, now: float) -> Iterator[Event]:
        start, self._received_bytes = self._received_bytes, self._received_bytes + len(data)
        if data and rules.other_protocol(self.conversation.first, data):
            return
        receiver = self._receiver
        for event in chain(receiver.advance(), receiver.read(data, start), receiver.advance()):
            message = event.message
            if event.unread is Unread.CIPHERTEXT:
                yield event._replace(is_incidental=True)
                continue
            is_handshake = message.content_type == HANDSHAKE or event.unread is Unread.MESSAGE
            if is_handshake and not event.is_incidental:
                self._peer_went_on(event)
            yield event
            if isinstance(message, m.Ack):
                numbers = {Number(n.epoch, n.sequence_number) for n in message.record_numbers}
                self._writer.acknowledge(numbers)
            elif event.is_incidental and self._answered and _ends(message.encode(), self._answered):
                self._send_again()

    def _peer_went_on(self, event: Event) -> None:
        """The peer's whole flight acknowledges ours, unless DTLS 1.3 wants an ACK for that."""
        record, start, _ = event.fragments[0]
        self._last_message = record.plain.data[start : start + 6]
        self._restart_timer()
        if isinstance(event.message, m.ClientHello):
            self._hello_number = self._receiver.records.numbers[record.start]
        elif isinstance(event.message, m.NewConnectionId):
            self._epochs.allow(event.message)
        conversation, due, writer = self.conversation, self.conversation.cursor.due, self._writer
        if due and due.sender != self.side:
            return
        if not conversation.handshake.is_tls13 or not conversation.first.has_finished(CLIENT):
            writer.flight = []
        elif self.side != CLIENT:
            writer.flight = [part for part in writer.flight if part.epoch is Epoch.APPLICATION]
        self._answered = b"" if conversation.handshake.is_tls13 and not due else self._last_message

    # What goes out

    def can_seal(self, keys: TrafficKeys) -> bool:
        return self._writer.sealer(keys) is not None

    def fitted(self, message: Sealable) -> Sealable:
        """New keys are not used before their KeyUpdate is acknowledged (RFC 9147 §8)."""
        keys, self._version = message.keys, code_of(DtlsVersion(max(message.version, TLS11)))
        if keys and self._is_blocked and self._blocking[0].epoch is Epoch.APPLICATION:
            keys = self._blocking[0].keys
        return message._replace(keys=keys, version=self._version)

    def send(self, message: Sealable) -> bytes | Hashed:
        writer, kind = self._writer, message.kind
        if kind is m.HelloVerifyRequest:
            writer.skip_to(self._hello_number)  # RFC 6347 §4.2.1
        if message.is_handshake:
            self._restart_timer()
        hashed = writer.write(message)
        if not self.conversation.handshake.is_tls13:
            writer.message_seq = 0 if kind is m.Finished else writer.message_seq
        elif kind is m.KeyUpdate or (kind is m.Finished and self.side == CLIENT):
            self._blocking = writer.last_written
        return hashed

    def rehearse(self, messages: Iterable[Sealable]) -> list[bytes]:
        return self._writer.rehearse(messages)

    def owed(self) -> Iterator[m.Ack]:
        """RFC 9147 §7.1: only what no flight of ours answers needs an ACK."""
        h, numbers = self.conversation.first, self._receiver.to_acknowledge
        if self.is_stopped or (h.version and not h.is_tls13):
            numbers.clear()
        if not numbers or not h.is_complete:
            return
        first = epochs.APPLICATION if self.side == CLIENT else epochs.HANDSHAKE
        listed = [m.RecordNumber(*number) for number in sorted(numbers) if number.epoch >= first]
        numbers.clear()
        most = min(_MOST_ACKNOWLEDGED, self.settings.mtu // 64)
        for start in range(0, len(listed), most):
            yield m.Ack(tuple(listed[start : start + most]))

    @property
    def _is_blocked(self) -> bool:
        return any(part in self._writer.flight for part in self._blocking)

    @property
    def blocked_on(self) -> str | None:
        return "an ACK" if self._is_blocked and not self.conversation.ended else None

    def assume_received(self, peer: Link) -> None:
        assert isinstance(peer, DtlsLink)
        flight, self._writer.flight = self._writer.flight, []
        peer._receiver.to_acknowledge += (number for part in flight for number in part.numbers)

    def abandon(self, alert: m.Alert) -> None:
        """Repeat it in each other epoch of the unanswered flight, in a datagram of its own."""
        current = self.conversation.sending_keys(self.side, alert)
        message = Sealable(ALERT, alert.encode(), None, self._version)
        for keys in dict.fromkeys(part.keys for part in self._writer.flight):
            if keys is not current:
                self._writer.write(message._replace(keys=keys, networks=(lambda sent, own: sent,)))

    def to_send(self, now: float) -> list[bytes]:
        if self._timer_start is None:
            self._timer_start = now
        return self._writer.take()

    # Time

    def _restart_timer(self) -> None:
        self._timer_start, self._timeout = None, _FIRST_TIMEOUT

    def next_timeout(self) -> float | None:
        if self._timer_start is None or not self._awaits_answer:
            return None
        return self._timer_start + self._timeout

    @property
    def _awaits_answer(self) -> bool:
        conversation, flight = self.conversation, self._writer.flight
        if self.is_stopped or not flight or conversation.ended:
            return False
        if not conversation.handshake.version and self.side != CLIENT:
            return False  # a HelloVerifyRequest is only sent again when the hello is
        last = flight[-1].plain
        is_request = last.content_type == HANDSHAKE and last.data.startswith(_HELLO_REQUEST)
        return conversation.handshake.is_tls13 or is_request or not conversation.between_handshakes

    def on_timeout(self, now: float) -> None:
        self._timer_start, self._timeout = now, min(2 * self._timeout, _LONGEST_TIMEOUT)
        self._send_again()

    def _send_again(self) -> None:
        if not self.is_stopped:
            self._writer.send_again()

    @property
    def linger(self) -> float:
        """A client's flight that nothing answers is the last of a resumed handshake."""
        return 1.5 * _FIRST_TIMEOUT if self.side == CLIENT and self._writer.flight else 0


def _ends(fragment: bytes, header: bytes) -> bool:
    """Whether a fragment is the last of the message whose header starts so."""
    end = int.from_bytes(fragment[6:9]) + int.from_bytes(fragment[9:12])
    return fragment.startswith(header) and end == int.from_bytes(header[1:4])
