"""From one sender's bytes to messages in a Conversation: records, decryption and reassembly.

Flows, records and messages have three different sets of boundaries. Nothing here assumes one
from another.
"""

from collections.abc import Iterable, Iterator

from tlsreplay import limits
from tlsreplay.protocol import order
from tlsreplay.protocol.conversation import Conversation
from tlsreplay.protocol.keys.secrets import Epoch
from tlsreplay.protocol.problems import Problem, Topic, broken, note, unchecked
from tlsreplay.sides import CLIENT, Side
from tlsreplay.transport.cipher import RecordCipher, RecordCiphers
from tlsreplay.transport.events import Event, Fragment, ReceivedRecord, Unread, deliver
from tlsreplay.transport.protection import Plaintext
from tlsreplay.transport.stream import prelude, records, rules
from tlsreplay.transport.stream.records import Record
from tlsreplay.wire import messages as m
from tlsreplay.wire.registry import (
    ALERT,
    APPLICATION_DATA,
    CHANGE_CIPHER_SPEC,
    CONTENT_TYPES,
    HANDSHAKE,
    HANDSHAKE_TYPES,
    MAX_PLAINTEXT,
    SSL2,
)

_TLS13_EXPANSION = 256
_MOST_CARRIED = 8
_SKIPPED = note("early data that cannot be opened is skipped", topic=Topic.SKIPPED_EARLY_DATA)
# Added after a broken rule, so that the verdict is `partial` even if the peer rightly refused.
_NOT_CHECKED = unchecked("it cannot be read, so what it holds is not checked")


class StreamReader:
    def __init__(self, conversation: Conversation, sender: Side, offset: int = 0) -> None:
        self.conversation, self.sender = conversation, sender
        self.offset = offset  # of the first byte not yet read, in the sender's stream
        self.buffer = b""
        self.broken = False  # record boundaries are lost, or a limit is passed
        self.pending: dict[int, list[Fragment]] = {HANDSHAKE: [], ALERT: []}
        self.partial: dict[int, bytearray] = {HANDSHAKE: bytearray(), ALERT: bytearray()}
        self._records = self._messages = self._decompressed = 0
        self._ciphers, self._nonces = RecordCiphers(), rules.Nonces()
        self._carried: list[Problem] = []  # of the records of a message that is not yet whole
        self._sealed_any = False

    def feed(self, data: bytes) -> Iterator[Event]:
        """Yields each message as the conversation accepts it."""
        data, position = self.buffer + data, 0
        while not self.broken:
            try:
                first = self.sender == CLIENT and not self._records
                record = records.read_record(data, position, first=first)
            except records.BadHeader as error:
                reason = error.reason
                if not self._records and not prelude.starts_as_tls(data):
                    reason = prelude.describe_plaintext(data)
                yield self._stop([broken(error.rule, None, reason), _NOT_CHECKED], data[position:])
                break
            if record is None:
                break
            size = record.header_size + len(record.fragment)
            self._records += 1
            if max(self._records, self._messages) > limits.MESSAGES:
                text = (
                    f"the conversation is over the limit of {limits.MESSAGES} records or messages"
                )
                yield self._stop([unchecked(text)], record.encode())
                break
            if self._decompressed > limits.CONNECTION_BYTES:
                text = f"decompressed data is over the limit of {limits.CONNECTION_BYTES} bytes"
                yield self._stop([unchecked(text)], record.encode())
                break
            start, self.offset, position = self.offset, self.offset + size, position + size
            yield from self._record(record, start)
        self.buffer = b"" if self.broken else data[position:]

    def leftover(self) -> Event | None:
        """What the sender has begun and not finished."""
        if self.buffer:
            size = len(self.buffer)
            whole = f"of {5 + int.from_bytes(self.buffer[3:5])} " if size >= 5 else ""
            return self._rest([unchecked(f"stops after {size} {whole}bytes")], self.buffer)
        for content_type, data in self.partial.items():
            if data and not self.broken:
                return self._unfinished_event(
                    content_type, [unchecked(f"stops after {len(data)} bytes")]
                )
        return None

    def _stop(self, problems: list[Problem], rest: bytes) -> Event:
        self.broken = True
        self.conversation.report_gap(self.sender)
        return self._rest(problems, rest)

    def _rest(self, problems: list[Problem], rest: bytes) -> Event:
        opened = ReceivedRecord(
            self.offset, self.offset, self.offset + len(rest), Plaintext(0, 0, rest)
        )
        return self._unreadable_event(opened, problems)

    def _unreadable_event(self, opened: ReceivedRecord, problems: list[Problem]) -> Event:
        data = opened.plain.data
        whole = (Fragment(opened, 0, len(data)),)
        return Event(self.sender, m.Unreadable(data), whole, problems, Unread.RECORD, "record")

    def _undecrypted_event(
        self, record: ReceivedRecord, problems: list[Problem], kind: str
    ) -> Event:
        event = self._unreadable_event(record, problems)
        return event._replace(unread=Unread.CIPHERTEXT, subject=f"{kind} record")

    def _unfinished_event(self, content_type: int, problems: list[Problem]) -> Event:
        data, fragments = bytes(self.partial[content_type]), tuple(self.pending[content_type])
        name = _name_of(content_type, data)
        return Event(self.sender, m.Unreadable(data), fragments, problems, Unread.MESSAGE, name)

    def _record(self, record: Record, start: int) -> Iterator[Event]:
        sealed = ReceivedRecord(start, start + record.header_size, self.offset, Plaintext(*record))
        if abandoned := self.conversation.abandoned:
            yield from self._read_if_in_clear(sealed, abandoned)
            return
        ciphers = self._ciphers_for(record) or self._ciphers_if_ccs_is_missing(record)
        if not ciphers:
            yield from self._content(sealed)
            return
        for cipher in ciphers:
            if plain := cipher.open(record):
                epoch, body = cipher.keys.epoch, sealed.body + len(plain.nonce)
                self._sealed_any = self._sealed_any or epoch is not Epoch.EARLY
                if plain.compressed:
                    self._decompressed += len(plain.data)
                opened = ReceivedRecord(start, body, self.offset, plain, epoch)
                found: Iterable[Problem] = ()
                if plain.nonce:
                    found = self._nonces.add(cipher.keys, opened, record.fragment)
                elif epoch is not Epoch.ENCRYPTED and record.content_type != APPLICATION_DATA:
                    found = rules.outer_type(record.content_type)
                yield from self._content(opened, found)
                return
            if len(ciphers) > 1 and cipher.protection:
                cipher.protection.sequence -= 1  # the record may be under the other keys
        problems, epoch = self._decryption_problems(ciphers, record), ciphers[0].keys.epoch
        yield self._undecrypted_event(
            sealed._replace(epoch=epoch), problems, _kind_of(epoch, record)
        )

    def _ciphers_for(self, record: Record) -> list[RecordCipher]:
        """The keys that a record may be under; none if it is in the clear."""
        conversation, h = self.conversation, self.conversation.handshake
        current = conversation.keys.current.get(self.sender)
        # Early data ends with the first record that opens under the handshake keys.
        early = conversation.keys.early if self.sender == CLIENT and not self._sealed_any else None
        if h.is_tls13 or early:
            if record.content_type == CHANGE_CIPHER_SPEC:
                return []
            # A client may give up before it has installed its handshake keys.
            clear_alert = record.content_type == ALERT and len(record.fragment) <= 2
            if clear_alert and self.sender == CLIENT and not self._sealed_any:
                return []
            if record.content_type != APPLICATION_DATA:
                early = None
        elif record.content_type == CHANGE_CIPHER_SPEC and len(record.fragment) == 1:
            # It is too short to be sealed. One that is out of order is read as plaintext, so that
            # the finding is about its order and not about its MAC.
            in_order = conversation.cursor.admits(self.sender, m.ChangeCipherSpec)
            current = current if in_order else None
        ciphers = [self._ciphers[current]] if current else []
        return [self._ciphers[early], *ciphers] if early else ciphers

    def _ciphers_if_ccs_is_missing(self, record: Record) -> list[RecordCipher]:
        """The new keys, if the sender has taken them up and left out its ChangeCipherSpec."""
        conversation = self.conversation
        if record.content_type != HANDSHAKE or conversation.cursor.table is order.HELLO:
            return []
        if conversation.cursor.admits(self.sender, m.ChangeCipherSpec):
            keys = conversation.schedule.pending_keys(self.sender)
            if keys and RecordCipher(keys).open(record):
                conversation.report_key_change(self.sender, keys)
                return [self._ciphers[keys]]
        return []

    def _decryption_problems(self, ciphers: list[RecordCipher], record: Record) -> list[Problem]:
        h, cipher = self.conversation.handshake, ciphers[0]
        if cipher.keys.epoch is Epoch.EARLY and not h.early_data_accepted:
            # Only the server's answer tells whether this record mattered.
            if not cipher.secret.known and (len(ciphers) == 1 or ciphers[1].secret.known):
                self.conversation.report_skipped_early_data()
                return [_SKIPPED]
            cipher = ciphers[-1]
        due = None if h.undecrypted else self.conversation.cursor.due
        if h.is_tls13 or record.content_type != APPLICATION_DATA:
            self.conversation.report_gap(self.sender)
        if h.is_tls13 and record.content_type != APPLICATION_DATA:
            cipher.abandon()
            text = "is not encrypted, though the handshake keys are in place"
            return [broken("record-protected", None, text), _NOT_CHECKED]
        if h.is_tls13 and len(record.fragment) > MAX_PLAINTEXT + _TLS13_EXPANSION:
            cipher.abandon()
            return [
                broken("record-size", None, f"is {len(record.fragment)} bytes long"),
                _NOT_CHECKED,
            ]
        problem = cipher.why_unopened(record)
        if problem.is_violation and due and due.sender == self.sender:
            problem = problem._replace(text=f"{problem.text}, where {due} is due")
        return [problem]

    def _read_if_in_clear(self, opened: ReceivedRecord, reason: Problem) -> Iterator[Event]:
        """Of a handshake that we cannot follow, only what is in the clear can be read."""
        plain = opened.plain
        if plain.content_type == ALERT and len(plain.data) == 2:
            yield from self._content(opened)
            return
        if plain.content_type == CHANGE_CIPHER_SPEC or plain.content_type == APPLICATION_DATA:
            self._sealed_any = True
        has_keys = self._sealed_any or self.sender in self.conversation.keys.current
        if plain.content_type == HANDSHAKE and not has_keys:
            yield from self._content(opened)
        else:
            self.conversation.report_gap(self.sender)
            kind = CONTENT_TYPES.name(plain.content_type)
            yield self._undecrypted_event(opened._replace(epoch=Epoch.ENCRYPTED), [reason], kind)

    def _content(self, opened: ReceivedRecord, found: Iterable[Problem] = ()) -> Iterator[Event]:
        plain, h = opened.plain, self.conversation.handshake
        problems = [*found, *rules.size(h, self.sender, opened)]
        problems += rules.framing(h, opened, bool(self.pending[HANDSHAKE]))
        if plain.inflate_problem:
            if plain.content_type == HANDSHAKE:
                self.conversation.report_gap(self.sender)
            yield self._unreadable_event(opened, [*problems, plain.inflate_problem])
        elif plain.version == SSL2:
            yield self._message(
                HANDSHAKE, plain.data, [Fragment(opened, 0, len(plain.data))], problems
            )
        elif plain.content_type not in CONTENT_TYPES.names or (
            h.is_tls13
            and opened.epoch is not Epoch.PLAINTEXT
            and plain.content_type == CHANGE_CIPHER_SPEC
        ):
            text = f"holds the content type {CONTENT_TYPES.name(plain.content_type)}"
            yield self._unreadable_event(opened, [broken("record-content-type", None, text)])
        elif self._is_one_message(plain):
            fragments = [Fragment(opened, 0, len(plain.data))]
            yield self._message(plain.content_type, plain.data, fragments, problems)
        elif not plain.data:  # RFC 5246 §6.2.1
            yield self._unreadable_event(opened, [broken("record-empty", None, "is empty")])
        else:
            yield from self._reassemble(opened, problems)

    def _is_one_message(self, plain: Plaintext) -> bool:
        """Whether a record needs no reassembly, as most do not."""
        if plain.content_type not in self.pending:
            return True
        size = 4 + int.from_bytes(plain.data[1:4]) if plain.content_type == HANDSHAKE else 2
        return len(plain.data) == size and not (self.partial[plain.content_type] or self._carried)

    def _reassemble(self, opened: ReceivedRecord, problems: list[Problem]) -> Iterator[Event]:
        content_type, data = opened.plain.content_type, opened.plain.data
        fragments, partial = self.pending[content_type], self.partial[content_type]
        problems, self._carried = self._carried + problems, []
        position, header_size = 0, 4 if content_type == HANDSHAKE else 2
        while position < len(data):
            start = position
            position = min(len(data), position + max(0, header_size - len(partial)))
            partial += data[start:position]
            size = header_size + (int.from_bytes(partial[1:4]) if content_type == HANDSHAKE else 0)
            if len(partial) >= header_size:
                body = data[position : position + size - len(partial)]
                partial += body
                position += len(body)
            fragments.append(Fragment(opened, start, position))
            if len(partial) >= header_size and size > limits.MESSAGE_BYTES:
                self.broken = True
                self.conversation.report_gap(self.sender)
                text = f"declares {size} bytes, over the limit of {limits.MESSAGE_BYTES}"
                too_long = broken("message-decodes", None, text)
                yield self._unfinished_event(content_type, [*problems, too_long, _NOT_CHECKED])
                return
            if len(partial) < size:
                break
            # Before TLS 1.3, the ChangeCipherSpec within it has broken record-interleaved.
            if fragments[0].record.epoch != opened.epoch and self.conversation.handshake.is_tls13:
                problems.append(broken("key-change-boundary", None, "spans a key change"))
            keys = self.conversation.keys.current.get(self.sender)
            event = self._message(content_type, bytes(partial), fragments, problems)
            problems = []
            fragments.clear()
            partial.clear()
            if position < len(data) and keys is not self.conversation.keys.current.get(self.sender):
                # RFC 8446 §5.1
                event.problems.append(
                    broken("key-change-boundary", None, "changes keys, but its record holds more")
                )
            yield event
        if any(problem.is_violation for problem in problems):  # these cannot wait for the rest
            yield self._unreadable_event(opened, problems)
        else:
            self._carried = problems[:_MOST_CARRIED]

    def _message(
        self, content_type: int, raw: bytes, fragments: list[Fragment], problems: list[Problem]
    ) -> Event:
        self._messages += 1
        record = fragments[-1].record
        kind = SSL2 if record.plain.version == SSL2 else content_type
        parts = tuple(fragments)
        event = deliver(self.conversation, self.sender, kind, raw, record.epoch, fragments=parts)
        event.problems[:0] = problems
        h = self.conversation.handshake
        event.problems.extend(rules.version(h, event))
        shares_record = fragments[-1].end < len(record.plain.data) and not problems
        if shares_record and isinstance(event.message, m.ServerHello | m.EncryptedExtensions):
            event.problems.extend(rules.size(h, self.sender, record))  # by the limit it agrees to
        return event


def _name_of(content_type: int, data: bytes | bytearray) -> str:
    if content_type == HANDSHAKE:
        return HANDSHAKE_TYPES.names.get(data[0], "handshake message")
    return "Alert"


def _kind_of(epoch: Epoch, record: Record) -> str:
    """What to call a record that did not open. TLS 1.3 hides its type, so there its keys tell."""
    hides_type = epoch is not Epoch.ENCRYPTED and record.content_type == APPLICATION_DATA
    return f"encrypted {epoch if hides_type else CONTENT_TYPES.name(record.content_type)}"
