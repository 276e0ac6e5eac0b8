"""Reading a recording of DTLS: both sides, and what only the whole of it can show."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import chain
from math import inf

from tlsreplay.errors import Unsupported
from tlsreplay.formats.transcript import Flow
from tlsreplay.protocol import order
from tlsreplay.protocol.conversation import Conversation
from tlsreplay.protocol.keys.secrets import Epoch, TrafficKeys
from tlsreplay.protocol.problems import Problem, Problems, Topic, broken, note, unchecked
from tlsreplay.protocol.rules.catalogue import RULES
from tlsreplay.sides import CLIENT, SERVER, SIDES, Side, peer_of
from tlsreplay.transport.datagrams import Datagram, DatagramReader
from tlsreplay.transport.dtls import epochs, records, rules
from tlsreplay.transport.dtls.fragments import HandshakeFragment, fragments_in
from tlsreplay.transport.dtls.hindsight import Hindsight
from tlsreplay.transport.dtls.opening import AFTER_GAP
from tlsreplay.transport.dtls.receiver import WITH_COOKIE, Receiver
from tlsreplay.transport.dtls.records import CLEAR, Number
from tlsreplay.transport.events import Event, Fragment, ReceivedRecord, Unread
from tlsreplay.transport.protection import Plaintext
from tlsreplay.wire import extensions as ext
from tlsreplay.wire import messages as m
from tlsreplay.wire.codec import Context, DecodeError, prefixed
from tlsreplay.wire.registry import APPLICATION_DATA, HANDSHAKE

_FIRST_FLOWS = 128  # in which to look for cookies


class DtlsReader(DatagramReader):
    transport = rules.DTLS

    def __init__(self, conversation: Conversation) -> None:
        super().__init__(conversation)
        self._receivers = {side: Receiver(conversation, side, sees_both=True) for side in SIDES}
        self._drops: dict[Side, int] = {}  # where each side's last dropped record starts
        self._finished_at: dict[Side, int] = {}  # where the last record of its Finished starts
        self._is_over_limit = False
        self._hindsight = Hindsight({side: each.records for side, each in self._receivers.items()})

    def read(self, flows: Sequence[Flow]) -> Iterator[Event]:
        first = [
            (f.sender, fragment)
            for f in flows[:_FIRST_FLOWS]
            for fragment in _clear_fragments(f.data)
        ]
        self._receivers[SERVER].unanswered = _unanswered(first)
        if _starts_after_cookie([fragment for sender, fragment in first if sender == CLIENT]):
            for receiver in self._receivers.values():
                receiver.inbox.next_seq = 1
        return super().read(flows)

    def feed(self, datagram: Datagram) -> Iterator[Event]:
        sender, data, start = datagram
        if self._is_over_limit:
            return
        if protocol := rules.other_protocol(self.conversation.first, data):
            event = _whole(
                datagram, f"{protocol} datagram", note("is not DTLS, and is not checked")
            )
            yield event._replace(is_incidental=True)
            return
        try:
            receiver, is_only_data = self._receivers[sender], True
            for event in self._noted(receiver.read(data, start)):
                is_only_data &= isinstance(event.message, m.ApplicationData)
                yield event
            if not is_only_data:  # which nothing waits for
                yield from self._noted(chain(receiver.advance(), self._advance()))
        except Unsupported as reason:
            self._is_over_limit = True
            self.conversation.report_gap(sender)
            last = Datagram(sender, data[-1:], start + len(data) - 1)
            yield _whole(last, "datagram", unchecked(str(reason)))._replace(unread=Unread.RECORD)

    def _advance(self) -> Iterator[Event]:
        """One side's message may be what the other's was waiting for."""
        has_moved = True
        while has_moved:
            has_moved = False
            for receiver in self._receivers.values():
                for event in receiver.advance():
                    has_moved = True
                    yield event

    def _noted(self, events: Iterable[Event]) -> Iterator[Event]:
        for event in events:
            sender, message = event.sender, event.message
            peer = self._receivers[peer_of(sender)]
            self._hindsight.take(event)
            if event.unread is Unread.CIPHERTEXT:
                if event.problems[0].topic is not Topic.SKIPPED_EARLY_DATA:
                    self._dropped[sender, event.stream_offset(0)] = event.problems.pop()
                    self._drops[sender] = event.stream_offset(0)
            elif not event.unread:
                event.problems.extend(rules.version(self.conversation.handshake, event))
            if isinstance(message, m.Finished):
                self._finished_at.setdefault(sender, max(f.record.start for f in event.fragments))
            elif isinstance(message, m.NewConnectionId):
                peer.records.epochs.allow(message)
            elif isinstance(message, m.Alert) and message.reason == "no_renegotiation":
                for receiver in self._receivers.values():
                    receiver.inbox.forget_attempt(receiver.records.epochs.current)
            yield event

    def finish(self) -> Iterator[Event]:
        with suppress(Unsupported):  # only after the limit has been reported
            while not self._is_over_limit and (receiver := self._next_to_give_up()):
                gaps = list(self._gap_before(receiver))
                for event in self._noted(receiver.give_up_one()):
                    yield event._replace(problems=gaps + event.problems)
                    gaps = []
                yield from self._noted(self._advance())

    def _next_to_give_up(self) -> Receiver | None:
        due = self.conversation.cursor.due
        first = due.sender if due else CLIENT
        receivers = (self._receivers[side] for side in (first, peer_of(first)))
        return next((receiver for receiver in receivers if receiver.is_waiting), None)

    def _gap_before(self, receiver: Receiver) -> Problems:
        """The message that is due may be in a record that is lost or does not open."""
        due, h = self.conversation.cursor.due, self.conversation.handshake
        answers_hello = receiver.sender == SERVER and receiver.inbox and not h.is_tls13
        due = due or (order.HELLO[0] if answers_hello else None)
        if not due and h.is_tls13 and receiver.sender == CLIENT and SERVER in self._drops:
            self.conversation.report_gap(SERVER)  # which may have asked for a certificate
        if not due or due.sender in h.undecrypted:
            return
        if due.sender == receiver.sender and receiver.inbox:
            return  # the numbers of its messages will tell
        if due.sender in self._drops or _holes(self._receivers[due.sender]):
            self.conversation.report_gap(due.sender)
            yield unchecked(f"{due} before it is missing or does not open")

    def leftovers(self) -> Iterator[Event]:
        yield from ()  # `finish` has yielded them, since later messages can still be read

    # What the whole recording shows

    def judged(self, event: Event) -> Event:
        sender, key = event.sender, (event.sender, event.stream_offset(0))
        if event.unread is Unread.CIPHERTEXT and key in self._dropped:
            start = event.fragments[0].record.start
            if cipher := self._receivers[sender].records.unopened.get(start):
                self._dropped[key] = cipher.why_unopened  # a later record may prove its secret
            problem = self._dropped[key]
            if problem.is_violation and self._follows_missing_message(event):
                self._dropped[key] = AFTER_GAP
            judged = super().judged(event)
            return judged._replace(problems=judged.problems + event.problems)
        if isinstance(event.message, m.Ack):
            event.problems.extend(self._acknowledged(event, event.message))
        for record, _, _ in event.fragments:
            event.problems.extend(self._in_hindsight.pop((sender, record.start), ()))
            if missing := self._holes[sender].pop(record.start, None):
                text = f"the record before it, number {missing.sequence} of epoch {missing.epoch}"
                event.problems.append(note(f"{text}, is not in the file"))
        return event

    def _follows_missing_message(self, event: Event) -> bool:
        """Whether a record may have the keys or the connection id of a message that is missing."""
        h, sender = self.conversation.first, event.sender
        if not (h.is_tls13 and h.is_complete):
            return False
        may_be_later = event.stream_offset(0) >= self._first_of_other_epoch[sender]
        if may_be_later and self._hindsight.lacks_message[sender]:
            return True
        return (
            bool(rules.connection_id(h, sender)) and self._hindsight.lacks_message[peer_of(sender)]
        )

    @cached_property
    def _first_of_other_epoch(self) -> dict[Side, float]:
        """Of the unopened records. A header has two bits of its epoch, so one may seem earlier."""
        starts = [key for key, why in self._dropped.items() if why.rule is RULES["record-epoch"]]
        for side, receiver in self._receivers.items():
            current, unopened = receiver.records.epochs.current, receiver.records.unopened
            starts += ((side, at) for at, cipher in unopened.items() if cipher.number != current)
        return dict.fromkeys(SIDES, inf) | dict(sorted(starts, reverse=True))

    def traffic_keys(self) -> Iterable[TrafficKeys]:
        return (keys for each in self._receivers.values() for keys in each.records.epochs.all_keys)

    @cached_property
    def _in_hindsight(self) -> dict[tuple[Side, int], list[Problem]]:
        return self._hindsight.problems(self.conversation.first.is_tls13)

    @cached_property
    def _holes(self) -> dict[Side, dict[int, Number]]:
        """Those that no dropped record can account for."""
        receivers = self._receivers.items()
        return {side: {} if side in self._drops else _holes(each) for side, each in receivers}

    @cached_property
    def _whole_until(self) -> dict[Side, int]:
        """Where each side's last record of data starts, if none before that is missing."""
        until = {}
        for side, receiver in self._receivers.items():
            seen = receiver.records.seen
            data = {number: r for number, r in seen.items() if _may_hold_data(r, number)}
            holes = _holes(receiver).keys() & {record.start for record in data.values()}
            until[side] = 0 if holes else max((record.start for record in data.values()), default=0)
        return until

    def did_without(self, event: Event) -> bool:
        """A handshake that ends well had all it needed. But data is never sent again."""
        conversation, sender, record = self.conversation, event.sender, event.fragments[0].record
        if any(alert.fatal for alert in conversation.ended.values()) and not record.epoch:
            return not self._has_gap
        if self._has_gap or not conversation.between_handshakes:
            return False
        if record.epoch is Epoch.EARLY:  # later data has another epoch, so it shows no hole
            seen = self._receivers[sender].records.seen.values()
            goes_on = any(r.epoch is Epoch.EARLY and r.start > record.start for r in seen)
            is_whole = goes_on and bool(self._whole_until[sender])
            return is_whole or not conversation.first.early_data_accepted
        if record.start < self._whole_until[sender]:
            return True
        if record.epoch is Epoch.APPLICATION or _says_data(record):
            return False
        if record.start < self._finished_at.get(sender, 0) or record.epoch is Epoch.HANDSHAKE:
            return True
        if record.epoch is Epoch.PLAINTEXT:
            return record.start < record.body
        # Damage may have changed its type, so it has to be as long as one that did open.
        good = self._receivers[sender].records.seen.values()
        sizes = {r.end - r.start for r in good if r.epoch and r.plain.content_type == HANDSHAKE}
        return record.plain.content_type == HANDSHAKE and record.end - record.start in sizes

    @cached_property
    def _has_gap(self) -> bool:
        schedules = *self.conversation.earlier, self.conversation.schedule
        return any(schedule.h.undecrypted for schedule in schedules)

    def _acknowledged(self, event: Event, ack: m.Ack) -> Problems:
        peer = peer_of(event.sender)
        own = self._receivers[event.sender].records.numbers[event.fragments[0].record.start]
        for listed in ack.record_numbers:
            number = Number(listed.epoch, listed.sequence_number)
            record = self._receivers[peer].records.seen.get(number)
            text = f"acknowledges the {peer}'s record {number.sequence} of epoch {number.epoch}"
            if not record and peer not in self._drops:
                yield note(f"{text}, which is not in the file", "record_numbers")
            elif record and record.plain.content_type != HANDSHAKE:
                yield broken("ack-records", "record_numbers", f"{text}, which holds no handshake")
            elif own.epoch < min(number.epoch, epochs.APPLICATION):
                yield broken("ack-epoch", "record_numbers", f"{text}, but is in epoch {own.epoch}")
            else:
                continue
            return


def _whole(datagram: Datagram, subject: str, problem: Problem) -> Event:
    sender, data, start = datagram
    record = ReceivedRecord(start, start, start + len(data), Plaintext(0, 0, data))
    fragments = (Fragment(record, 0, len(data)),)
    return Event(sender, m.Unreadable(data), fragments, [problem], subject=subject)


def _holes(receiver: Receiver) -> dict[int, Number]:
    """The number that is missing before a record, by where that record starts."""
    seen = receiver.records.seen
    before = ((Number(n.epoch, n.sequence - 1), r) for n, r in seen.items() if n.sequence)
    return {record.start: number for number, record in before if number not in seen}


def _may_hold_data(record: ReceivedRecord, number: Number) -> bool:
    """Whether the record before it may. Before DTLS 1.3, an epoch starts with the Finished."""
    if record.epoch is Epoch.ENCRYPTED:
        return number.sequence > 1 or record.plain.content_type != HANDSHAKE
    return record.epoch in (Epoch.EARLY, Epoch.APPLICATION)


def _says_data(record: ReceivedRecord) -> bool:
    return record.epoch is Epoch.ENCRYPTED and record.plain.content_type == APPLICATION_DATA


def _starts_after_cookie(fragments: list[HandshakeFragment]) -> bool:
    """Whether the client's first message is missing, but is one that no Finished covers."""
    starts = {fragment.message_seq: fragment for fragment in fragments if not fragment.offset}
    if 0 in starts or 1 not in starts or starts[1].name != "ClientHello":
        return False
    after_random = starts[1].data[34:]
    return any(after_random[1 + after_random[0] :][:1]) if after_random else False


def _unanswered(fragments: list[tuple[Side, HandshakeFragment]]) -> set[bytes]:
    """A server that keeps no state may make a new cookie each time that a hello is repeated."""
    hellos = b"".join(fragment.data for sender, fragment in fragments if sender == CLIENT)
    copies = [
        fragment
        for sender, fragment in fragments
        if sender == SERVER and fragment.name in WITH_COOKIE
    ]
    answered = {p.data: p.message_seq for p in copies if (c := _cookie(p)) and c in hellos}
    rivals = (fragment for fragment in copies if fragment.message_seq in answered.values())
    return {
        fragment.data for fragment in rivals if fragment.data not in answered and _cookie(fragment)
    }


def _clear_fragments(data: bytes) -> Iterator[HandshakeFragment]:
    position = 0
    with suppress(DecodeError):
        while position < len(data) and records.epoch_field(data, position) == CLEAR:
            record = records.read_record(data, position, [])
            position += len(record.header) + len(record.fragment)
            if record.content_type == HANDSHAKE:
                yield from fragments_in(record.fragment)


def _cookie(fragment: HandshakeFragment) -> bytes | None:
    try:
        raw = bytes([fragment.msg_type]) + prefixed(3, fragment.data)
        message = m.decode(HANDSHAKE, raw, Context(dtls=True))
    except DecodeError:
        return None
    if isinstance(message, m.HelloRetryRequest):
        return message.get(ext.COOKIE)
    return message.cookie if isinstance(message, m.HelloVerifyRequest) else None
