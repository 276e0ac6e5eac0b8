"""From one sender's datagrams to records that are open and new.

A record that comes before its keys waits for them. What a real peer would drop becomes an event of
`Unread.CIPHERTEXT`, which the conversation never hears of.
"""

from collections.abc import Iterable, Iterator
from contextlib import suppress

from tlsreplay import limits
from tlsreplay.errors import Unsupported
from tlsreplay.protocol.conversation import Conversation
from tlsreplay.protocol.keys.secrets import Epoch
from tlsreplay.protocol.problems import Problem, Topic, broken, note, unchecked
from tlsreplay.protocol.state import Handshake
from tlsreplay.sides import Side
from tlsreplay.transport.dtls import epochs, records
from tlsreplay.transport.dtls.epochs import EpochCipher, Epochs
from tlsreplay.transport.dtls.records import CLEAR, EpochField, HeaderForm, Number, Record
from tlsreplay.transport.events import Event, Fragment, ReceivedRecord, Unread
from tlsreplay.transport.protection import Plaintext
from tlsreplay.transport.stream import rules
from tlsreplay.wire import messages as m
from tlsreplay.wire.codec import DecodeError
from tlsreplay.wire.registry import DTLS_CONTENT_TYPES, HANDSHAKE, HANDSHAKE_TYPES, DtlsVersion

AFTER_GAP = unchecked("cannot be read, because a message before it is missing or does not open")
_CLIENT_HELLO = bytes([HANDSHAKE_TYPES["ClientHello"]])
_SKIPPED = note("early data that cannot be opened is skipped", topic=Topic.SKIPPED_EARLY_DATA)

Opened = Iterator[ReceivedRecord | Event]


class RecordOpener:
    def __init__(self, conversation: Conversation, sender: Side) -> None:
        self.conversation, self.sender = conversation, sender
        self.epochs = Epochs(conversation, sender)
        self.seen: dict[Number, ReceivedRecord] = {}
        self.connection_ids: dict[Number, bytes] = {}  # of the records that have one
        self._beside_id: set[int] = set()  # the starts of waiting records whose datagram has one
        self._last_datagram = -1, False  # its start, and whether it has one
        # These three go by where a record starts.
        self.numbers: dict[int, Number] = {}
        self.unopened: dict[int, EpochCipher] = {}
        self._found: dict[int, list[Problem]] = {}
        self._without_keys: dict[EpochField, list[tuple[bytes, int]]] = {}
        self._nonces = rules.Nonces()
        self._epoch_bits_wrapped = False  # with no secrets, they then no longer name an epoch

    @property
    def waiting(self) -> int:
        return sum(map(len, self._without_keys.values()))

    def read(self, data: bytes, start: int) -> Opened:
        """Each record is opened only when it is asked for, so it may use the keys of the last."""
        position = 0
        while position < len(data):
            at = start + position
            try:
                field = records.epoch_field(data, position)
                cipher = self.epochs.named_by(field)
                if field != CLEAR and not cipher and records.has_connection_id(data[position]):
                    # Its end cannot be found yet, so the records after it wait too.
                    yield from self._wait(field, data[position:], at)
                    return
                record = records.read_record(
                    data, position, cipher.connection_ids if cipher else []
                )
            except DecodeError as error:
                problem = self._bad_header(data[position], error.reason)
                yield self.dropped(_as_it_stands(data[position:], at), problem)
                return
            size = len(record.header) + len(record.fragment)
            position += size
            if cipher:
                yield self._open(record, at, cipher, (data, start))
            elif field == CLEAR:
                number = Number(0, int.from_bytes(record.sequence))
                yield self._once(
                    _placed(record, at, Plaintext(*record[:3]), number=number), number, []
                )
            else:
                if self._datagram_has_id(data, start):
                    self._beside_id.add(at)
                yield from self._wait(field, record.header + record.fragment, at)

    def _datagram_has_id(self, data: bytes, start: int) -> bool:
        if self._last_datagram[0] != start:
            self._last_datagram = start, start in self._beside_id or _has_connection_id(data)
        return self._last_datagram[1]

    def take_ready(self) -> list[tuple[bytes, int]]:
        """Bytes whose keys have come, to be read again."""
        field = next(filter(self.epochs.named_by, self._without_keys), None)
        return self._without_keys.pop(field) if field else []

    def give_up(self) -> Iterator[Event]:
        while self._without_keys:
            field, waiting = self._without_keys.popitem()
            yield from (self._keyless(field, data, start) for data, start in waiting)

    def problems_of(self, fragments: Iterable[Fragment]) -> list[Problem]:
        """What is wrong with their records as such. Only the first to ask is told."""
        starts = (fragment.record.start for fragment in fragments)
        return [problem for start in starts for problem in self._found.pop(start, ())]

    def event(self, record: ReceivedRecord, message: m.Message, name: str | None = None) -> Event:
        """For a record as a whole."""
        whole = (Fragment(record, 0, len(record.plain.data)),)
        return Event(self.sender, message, whole, self.problems_of(whole), subject=name)

    def dropped(self, record: ReceivedRecord, problem: Problem) -> Event:
        words = [] if record.epoch is Epoch.PLAINTEXT else ["encrypted"]
        if record.epoch not in (Epoch.PLAINTEXT, Epoch.ENCRYPTED):
            words += [] if self._epoch_bits_wrapped else [record.epoch]
        elif record.plain.content_type:
            words.append(DTLS_CONTENT_TYPES.name(record.plain.content_type))
        event = self.event(record, m.Unreadable(record.plain.data), " ".join([*words, "record"]))
        return event._replace(problems=[problem], unread=Unread.CIPHERTEXT)

    def _bad_header(self, first_byte: int, reason: str) -> Problem:
        answers = self.conversation.handshake.server_extensions
        if first_byte == records.TLS12_CID and answers.has_unknown_extension:
            return unchecked("has a connection id of a draft of RFC 9146, which is not supported")
        return broken("record-header", None, reason)

    def _wait(self, field: EpochField, data: bytes, start: int) -> Iterator[Event]:
        conversation, current = self.conversation, self.epochs.current
        is_near = field.is_unified or field.value <= current + 2
        is_blind = current and self.sender in conversation.handshake.undecrypted
        if self.waiting >= limits.WAITING_FRAGMENTS:
            limit = f"{limits.WAITING_FRAGMENTS} records that wait for their keys"
            raise Unsupported(f"the {self.sender} is over the limit of {limit}")
        if is_near and not is_blind and not conversation.abandoned:
            self._without_keys.setdefault(field, []).append((data, start))
        else:
            yield self._keyless(field, data, start)

    def _keyless(self, field: EpochField, data: bytes, start: int) -> Event:
        conversation, record = self.conversation, _as_it_stands(data, start)
        keys = conversation.keys.current.get(self.sender)
        problem = broken("record-epoch", None, "is of an epoch that has no keys")
        if keys and not keys.secret.known:
            problem = keys.unsupported or keys.secret.missing
            self._epoch_bits_wrapped |= field == EpochField(True, 0)
        elif conversation.handshake.undecrypted or not conversation.between_handshakes:
            problem = AFTER_GAP
        is_data = field == EpochField(True, epochs.APPLICATION)
        epoch = Epoch.APPLICATION if is_data else Epoch.ENCRYPTED
        return self.dropped(record._replace(epoch=epoch), conversation.abandoned or problem)

    def _open(
        self, record: Record, start: int, cipher: EpochCipher, datagram: tuple[bytes, int]
    ) -> ReceivedRecord | Event:
        keys, ids = cipher.keys, cipher.connection_ids
        if not (result := cipher.open(record)):
            return self._unopened(
                _placed(record, start, Plaintext(*record[:3]), keys.epoch), cipher
            )
        number, plain = result
        opened, found = _placed(record, start, plain, keys.epoch, number), []
        if record.connection_id:
            self.connection_ids[number] = record.connection_id
        # In DTLS 1.3, one connection id in a datagram is enough.
        needs_id = ids and (
            record.connection_id or keys.expand or not self._datagram_has_id(*datagram)
        )
        if needs_id and record.connection_id not in ids:
            text = f"its record lacks the connection id {ids[0].hex()}"
            found.append(broken("connection-id", None, text))
        if plain.nonce and number not in self.seen:
            found += self._nonces.add(keys, opened)
        return self._once(opened, number, found)

    def _unopened(self, record: ReceivedRecord, cipher: EpochCipher) -> Event:
        if record.epoch is Epoch.EARLY and not cipher.keys.secret.known:
            self.conversation.report_skipped_early_data()
            return self.dropped(record, _SKIPPED)
        if cipher.is_hopeless:
            self.conversation.report_gap(self.sender)
        self.unopened[record.start] = cipher
        return self.dropped(record, cipher.why_unopened)

    def _once(
        self, record: ReceivedRecord, number: Number, found: list[Problem]
    ) -> ReceivedRecord | Event:
        self.numbers[record.start] = number
        earlier, plain = self.seen.setdefault(number, record), record.plain
        if earlier is not record:
            if earlier.plain == plain:
                event = self.event(record, m.Repeat(plain.data), "duplicate record")
                return event._replace(is_incidental=True)
            text = f"its record has the number {number.sequence}, as another one before it"
            # A server that keeps no state numbers its first records as the client does.
            found.append(broken("record-number-unique", None, text) if number.epoch else note(text))
        h = self.conversation.handshake
        found += rules.size(
            Handshake(h.transport) if _precedes_limit(h, record) else h, self.sender, record
        )
        if found:
            self._found[record.start] = found
        return record


def _precedes_limit(h: Handshake, record: ReceivedRecord) -> bool:
    """Whether it may repeat a hello that was sent before a limit on records was negotiated."""
    plain = record.plain
    is_hello = plain.content_type == HANDSHAKE and plain.data[:1] == _CLIENT_HELLO
    return bool(h.version) and (is_hello or (h.is_tls13 and record.epoch is Epoch.PLAINTEXT))


def _has_connection_id(datagram: bytes) -> bool:
    position = 0
    with suppress(DecodeError):
        while position < len(datagram):
            records.epoch_field(datagram, position)
            if records.has_connection_id(datagram[position]):
                return True
            record = records.read_record(datagram, position, [])
            position += len(record.header) + len(record.fragment)
    return False


def _as_it_stands(data: bytes, start: int) -> ReceivedRecord:
    return ReceivedRecord(start, start, start + len(data), Plaintext(0, 0, data))


def _placed(
    record: Record,
    start: int,
    plain: Plaintext,
    epoch: Epoch = Epoch.PLAINTEXT,
    number: Number | None = None,
) -> ReceivedRecord:
    body = start + len(record.header)
    plain = plain._replace(version=DtlsVersion.from_code(plain.version))
    flags = record.header[0] & (records.LONG_SEQUENCE | records.HAS_LENGTH)
    form = HeaderForm(number, record.connection_id, flags) if number else None
    end = body + len(record.fragment)
    return ReceivedRecord(start, body + len(plain.nonce), end, plain, epoch, form=form)
