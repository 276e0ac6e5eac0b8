"""From one sender's open records to messages in a Conversation, in the order they were sent in.

What comes too soon waits: a message for those before it, and data for the Finished. What comes
again is compared with its first copy.
"""

from collections import deque
from collections.abc import Iterator

from tlsreplay import limits
from tlsreplay.errors import Unsupported
from tlsreplay.protocol import order
from tlsreplay.protocol.conversation import Conversation
from tlsreplay.protocol.keys.secrets import Epoch
from tlsreplay.protocol.problems import Problem, broken, note, unchecked
from tlsreplay.protocol.rules.catalogue import RULES
from tlsreplay.sides import Side, peer_of
from tlsreplay.transport.dtls import epochs, rules
from tlsreplay.transport.dtls.fragments import (
    HandshakeFragment,
    Inbox,
    Incoming,
    fragments_in,
    hashed,
)
from tlsreplay.transport.dtls.opening import AFTER_GAP, RecordOpener
from tlsreplay.transport.dtls.records import Number
from tlsreplay.transport.events import Event, Fragment, ReceivedRecord, Unread, deliver
from tlsreplay.wire import messages as m
from tlsreplay.wire.codec import DecodeError
from tlsreplay.wire.registry import ACK, ALERT, CHANGE_CIPHER_SPEC, HANDSHAKE

WITH_COOKIE = ("HelloVerifyRequest", "HelloRetryRequest")
_HELLOS = m.HelloRequest, m.ClientHello, m.HelloVerifyRequest, m.ServerHello
_WINDOW = 64  # records; a peer drops one that comes later than that (RFC 6347 §4.1.2.6)
_CLOSE = m.Alert.named("close_notify").encode()
_OTHER_COOKIE = note("has another cookie than the copy that the client answers")


class Receiver:
    def __init__(self, conversation: Conversation, sender: Side, sees_both: bool = False) -> None:
        """`sees_both` is for a recording, where even the two directions may be out of order."""
        self.conversation, self.sender, self._sees_both = conversation, sender, sees_both
        self.records, self.inbox = RecordOpener(conversation, sender), Inbox()
        self.to_acknowledge: list[Number] = []  # the records with fragments that were kept
        self.unanswered: set[bytes] = set()  # messages with a cookie that the client did not use
        self._data: deque[ReceivedRecord] = deque()
        self._changes: dict[int, ReceivedRecord] = {}  # each epoch's ChangeCipherSpec
        self._changed = -1  # the last epoch whose ChangeCipherSpec was delivered
        self._close: ReceivedRecord | None = None  # waits for the end of a recording
        self._closed_at: Number | None = None
        self._counted_to = 0  # the message_seq after the last Finished
        self._record_count = self._fragment_count = 0

    def advance(self) -> Iterator[Event]:
        """Deliver whatever need wait no longer."""
        yield from self._deliver_due()
        while ready := self.records.take_ready():
            for data, start in ready:
                yield from self.read(data, start)

    @property
    def _epoch(self) -> int:
        return self._filed(self.records.epochs.current)

    def _filed(self, epoch: int) -> int:
        """The epoch by which a message is filed. After a KeyUpdate, the old keys stay in use."""
        return min(epoch, epochs.APPLICATION) if self.conversation.handshake.is_tls13 else epoch

    # What arrives

    def read(self, data: bytes, start: int) -> Iterator[Event]:
        """A datagram that follows `start` bytes. Raises Unsupported past a limit."""
        for item in self.records.read(data, start):
            self._record_count += 1
            self._check_limits()
            if isinstance(item, Event):
                yield item
            else:
                yield from self._take(item, self.records.numbers[item.start])
            yield from self._deliver_due()

    def _check_limits(self) -> None:
        if max(self._record_count, self._fragment_count) > limits.MESSAGES:
            limit = f"{limits.MESSAGES} records or fragments"
            raise Unsupported(f"the {self.sender} is over the limit of {limit}")
        if len(self.inbox) + len(self._data) > limits.WAITING_FRAGMENTS:
            limit = f"{limits.WAITING_FRAGMENTS} records and messages that wait for earlier ones"
            raise Unsupported(f"the {self.sender} is over the limit of {limit}")

    def _take(self, record: ReceivedRecord, number: Number) -> Iterator[Event]:
        plain, h = record.plain, self.conversation.handshake
        if problem := rules.content(h, self.sender, record):
            yield self._invalid(record, problem)
        elif plain.content_type == HANDSHAKE:
            yield from self._fragments(record, number)
        elif plain.content_type == CHANGE_CIPHER_SPEC:
            if (first := self._changes.setdefault(number.epoch, record)) is not record:
                differs = broken("copies-agree", None, "differs from an earlier copy")
                problem = None if first.plain.data == plain.data else differs
                yield self._repeat(
                    Fragment(record, 0, len(plain.data)), "ChangeCipherSpec", problem
                )
        elif plain.content_type == ACK:
            yield self._ack(record)
        elif self._sees_both and not self._close and self._closes_early(record, number):
            self._close = record
        elif _may_follow_finished(record, number):
            self._data.append(record)
        else:
            yield self._deliver_record(record)

    def _closes_early(self, record: ReceivedRecord, number: Number) -> bool:
        """Whether it is a close_notify that has overtaken a record, which may yet come."""
        if (record.plain.content_type, record.plain.data) != (ALERT, _CLOSE) or not number.epoch:
            return False
        before = range(max(0, number.sequence - _WINDOW), number.sequence)
        return any(Number(number.epoch, sequence) not in self.records.seen for sequence in before)

    def _ack(self, record: ReceivedRecord) -> Event:
        try:
            message = m.decode(ACK, record.plain.data, self.conversation.handshake.context)
        except DecodeError as error:
            return self._invalid(record, broken("message-decodes", None, f"its ACK {error.reason}"))
        return self.records.event(record, message)._replace(is_incidental=True)

    def _fragments(self, record: ReceivedRecord, number: Number) -> Iterator[Event]:
        try:
            fragments = list(fragments_in(record.plain.data))
        except DecodeError as error:
            yield self._invalid(record, broken("fragment-bounds", None, error.reason))
            return
        epoch = self._filed(number.epoch)
        for fragment in fragments:
            self._fragment_count += 1
            self._check_limits()
            if event := self._fragment(fragment, record, epoch):
                yield event
        if all(self.inbox.find(fragment, epoch) for fragment in fragments):
            self.to_acknowledge.append(number)

    def _fragment(
        self, fragment: HandshakeFragment, record: ReceivedRecord, epoch: int
    ) -> Event | None:
        """Returns an event unless the fragment adds to a message."""
        place, message = (
            Fragment(record, fragment.start, fragment.end),
            self.inbox.find(fragment, epoch),
        )
        if fragment.data in self.unanswered:
            return self._repeat(place, fragment.name, _OTHER_COOKIE)
        if not message and epoch < self._epoch:
            return self._stale(
                fragment.name, record.plain.data[fragment.start : fragment.end], (place,)
            )
        is_repeat = message and message.has(fragment)
        problem = (message or self.inbox.start(fragment, record, epoch)).add(fragment, record)
        if (
            problem
            and message
            and fragment.name in WITH_COOKIE
            and fragment.name == message.first.name
        ):
            problem = _OTHER_COOKIE
        return self._repeat(place, fragment.name, problem) if problem or is_repeat else None

    def _repeat(self, place: Fragment, name: str, problem: Problem | None) -> Event:
        message = m.Repeat(place.record.plain.data[place.start : place.end])
        problems = [*self.records.problems_of([place]), *([problem] if problem else [])]
        subject = f"repeated {name}"
        return Event(self.sender, message, (place,), problems, subject=subject, is_incidental=True)

    def _stale(self, name: str, data: bytes, fragments: tuple[Fragment, ...]) -> Event:
        problem = broken("record-epoch", None, f"is in an epoch that the {self.sender} has left")
        problem = AFTER_GAP if self.conversation.handshake.undecrypted else problem
        return Event(self.sender, m.Unreadable(data), fragments, [problem], Unread.CIPHERTEXT, name)

    def _invalid(self, record: ReceivedRecord, problem: Problem) -> Event:
        """Anyone can forge a record in the clear, but one that opened is its sender's doing."""
        if record.epoch is Epoch.PLAINTEXT:
            return self.records.dropped(record, problem)
        event = self.records.event(record, m.Unreadable(record.plain.data), "record")
        return event._replace(problems=[*event.problems, problem], unread=Unread.RECORD)

    # What is due

    def _deliver_due(self) -> Iterator[Event]:
        conversation = self.conversation
        while True:
            self.records.epochs.update()
            if (message := self._next_message()) and not self._waits_for_peer(message.kind):
                yield self._deliver_message(message)
            elif self._change and (conversation.abandoned or self._may_change_keys()):
                yield self._deliver_change()
            elif self._data and conversation.admits(self.sender, m.ApplicationData):
                yield self._deliver_record(self._data.popleft())
            else:
                return

    def _next_message(self) -> Incoming | None:
        if not self.inbox:
            return None
        message = self.inbox.waiting(self._epoch, self.inbox.next_seq)
        if not message and self._counted_to and not self.inbox.next_seq:
            message = self.inbox.waiting(self._epoch, self._counted_to)
            message = message if message and message.kind in _HELLOS else None
        return message if message and message.is_whole else None

    def _waits_for_peer(self, kind: type[m.Message]) -> bool:
        conversation = self.conversation
        if not self._sees_both or conversation.abandoned or conversation.admits(self.sender, kind):
            return False
        if not (due := conversation.cursor.due):  # a ClientHello may yet start a renegotiation
            is_tls13 = conversation.handshake.is_tls13  # or a CertificateRequest an authentication
            return kind is (m.Certificate if is_tls13 else m.ServerHello)
        return due.sender != self.sender and not self._is_peer_unreadable()

    def _is_peer_unreadable(self) -> bool:
        """Whether the peer's turn has passed in records that we cannot read."""
        cursor, peer = self.conversation.cursor, peer_of(self.sender)
        is_peers_turn = cursor.due and cursor.due.sender == peer and cursor.table is not order.HELLO
        return bool(is_peers_turn) and peer in self.conversation.handshake.undecrypted

    @property
    def _change(self) -> ReceivedRecord | None:
        """The ChangeCipherSpec that waits. It has no message_seq, so only the order places it."""
        return self._changes.get(self._epoch) if self._changed < self._epoch else None

    def _deliver_change(self) -> Event:
        self._changed, record = self._epoch, self._changes[self._epoch]
        if self._can_follow(m.ChangeCipherSpec):
            return self._deliver_record(record)
        return self.records.dropped(record, AFTER_GAP)

    def _may_change_keys(self) -> bool:
        conversation, kind = self.conversation, m.ChangeCipherSpec
        return (
            conversation.cursor.admits(self.sender, kind)
            or conversation.shows_ticket_resumption(self.sender, kind)
            or self._is_peer_unreadable()
        )

    def _deliver_record(self, record: ReceivedRecord) -> Event:
        content_type, data = record.plain.content_type, record.plain.data
        event = deliver(self.conversation, self.sender, content_type, data, record.epoch)
        number, closed_at = self.records.numbers[record.start], self._closed_at
        if content_type == ALERT and self.sender in self.conversation.ended:
            self._closed_at = closed_at or number
        is_late = content_type != CHANGE_CIPHER_SPEC and closed_at and number > closed_at
        return self._placed(event, (Fragment(record, 0, len(data)),), bool(is_late))

    def _deliver_message(self, message: Incoming) -> Event:
        raw, fragments, seq = message.raw, message.fragments, message.first.message_seq
        conversation, expected = self.conversation, self.inbox.next_seq
        self.inbox.take(message)
        if not self._can_follow(message.kind):
            return self._unread(message, AFTER_GAP)
        epoch = fragments[0].record.epoch
        event = deliver(conversation, self.sender, HANDSHAKE, raw, epoch, hashed(raw, seq))
        if seq != expected and not conversation.handshake.undecrypted:
            event.problems.append(broken("message-seq", None, f"is numbered {seq}, not {expected}"))
        if message.kind is m.Finished and not conversation.handshake.is_tls13:
            self.inbox.next_seq, self._counted_to = 0, seq + 1
        return self._placed(event, fragments, is_late=False)

    def _can_follow(self, kind: type[m.Message]) -> bool:
        """After a gap, a message may have no place. Without the hellos it has not even a layout."""
        conversation, cursor = self.conversation, self.conversation.cursor
        if not conversation.handshake.undecrypted or conversation.abandoned:
            return True
        has_place = conversation.admits(self.sender, kind) or cursor.has_place(self.sender, kind)
        return has_place and cursor.table is not order.HELLO

    def _unread(self, message: Incoming, problem: Problem) -> Event:
        unreadable, name = m.Unreadable(message.raw), message.first.name
        return Event(self.sender, unreadable, message.fragments, [problem], Unread.MESSAGE, name)

    def _placed(self, event: Event, fragments: tuple[Fragment, ...], is_late: bool) -> Event:
        """Only its number shows that a record was sent after a closing alert (RFC 9147 §5.10)."""
        after_close = RULES["message-after-close"]
        kept = [problem for problem in event.problems if is_late or problem.rule is not after_close]
        problems = self.records.problems_of(fragments) + kept
        return event._replace(fragments=fragments, problems=problems)

    # The end of a recording

    @property
    def is_waiting(self) -> bool:
        return bool(self.inbox or self._change or self._data or self._close or self.records.waiting)

    def give_up_one(self) -> Iterator[Event]:
        """Stop waiting for whatever keeps the next thing from being delivered."""
        if self.inbox:
            yield self._give_up_message(self.inbox.earliest())
        elif self._change:
            yield self._deliver_change()
        elif self._data:
            yield self._deliver_record(self._data.popleft())
        elif self.records.waiting:
            yield from self.records.give_up()
        elif close := self._close:
            self._close = None
            yield self._deliver_record(close)

    def _give_up_message(self, message: Incoming) -> Event:
        first, expected = message.first, self.inbox.next_seq
        if message.epoch < self._epoch:
            self.inbox.discard(message)
            return self._stale(first.name, message.raw, message.fragments)
        if message.is_whole and first.message_seq == expected:
            return self._deliver_message(message)
        self.conversation.report_gap(self.sender)
        if not message.is_whole:
            self.inbox.take(message)
            text = f"only the first {message.size} of its {first.length} bytes are there"
            return self._unread(message, unchecked(text))
        event = self._deliver_message(message)
        text = f"the {self.sender}'s message before it, with the message_seq {expected}, is missing"
        event.problems.insert(0, unchecked(text))
        return event


def _may_follow_finished(record: ReceivedRecord, number: Number) -> bool:
    """Whether it is data or a close_notify that may have overtaken its sender's Finished."""
    if record.plain.content_type == ALERT and record.plain.data != _CLOSE:
        return False
    if record.epoch is Epoch.ENCRYPTED:
        return number.sequence > 0
    return record.epoch is Epoch.APPLICATION
