"""Putting one side's outgoing messages into records, and then through the rules."""

from collections.abc import Callable, Iterator

from tlsreplay.endpoint.plugs import Inserted, Outgoing, Values
from tlsreplay.endpoint.script import BrokenRecord, SkippedEarlyData, Step, kind_of
from tlsreplay.protocol.conversation import Conversation
from tlsreplay.protocol.keys.secrets import Epoch, TrafficKeys
from tlsreplay.protocol.transcript_hash import Hashed
from tlsreplay.sides import Side
from tlsreplay.transport.events import Event, deliver
from tlsreplay.transport.protection import Protection
from tlsreplay.transport.stream.writer import RecordBoundary, StreamWriter
from tlsreplay.wire import messages as m
from tlsreplay.wire.codec import DecodeError
from tlsreplay.wire.registry import CONTENT_TYPES, HANDSHAKE, MAX_PLAINTEXT, SSL2, TLS10, TLS12

_CHANGE_KEYS = (m.ChangeCipherSpec, m.Finished, m.KeyUpdate, m.EndOfEarlyData)
_LARGEST_RECORD = 0xFE00  # of content whose protected length still fits a header
_WHOLE = (RecordBoundary(),)


class MissingSecret(Exception):
    """A message cannot be protected, because a fault has left us without its keys."""


class Sender:
    def __init__(
        self,
        side: Side,
        conversation: Conversation,
        values: Values,
        sent: Callable[[m.Message], None],
    ) -> None:
        self.side, self.conversation, self._sent = side, conversation, sent
        self.writer = StreamWriter(values.with_nonce_and_padding)
        self._delayed: list[Inserted] = []
        self._sent_ahead = 0  # bytes of the next handshake message

    def send_before(self, out: Outgoing) -> None:
        """Send what a fault inserts before a message, whose proof then has to cover that."""
        for extra in out.before:
            self._insert(extra, out)

    def send(self, out: Outgoing, original: m.Message) -> Iterator[Event]:
        """Yields what the rules say of each copy. `original` is the message before any fault."""
        delayed, self._delayed = self._delayed, []
        if out.dropped or out.delayed:
            self._drop(out.message)
            self._delayed = [*delayed, Inserted(out.message)] if out.delayed else delayed
            return
        for _ in range(out.copies):
            raw, epoch = self._write(out)
            if event := self._accept(out, original, raw, epoch):
                yield event
        for extra in (*delayed, *out.after):
            self._insert(extra, out)

    def _drop(self, message: m.Message) -> None:
        """Go on as if it had been sent, but keep it out of the hash, and change no keys for it."""
        is_request = isinstance(message, m.CertificateRequest)  # an unsent one gets no answer
        if isinstance(message, _CHANGE_KEYS):
            self.conversation.skip(self.side, type(message))
        elif isinstance(message, m.HandshakeMessage) and not is_request:
            self.conversation.accept(self.side, message, b"")

    def _insert(self, extra: Inserted, beside: Outgoing) -> None:
        """What is out of place is hashed, but has no other effect: as if the peer skipped it."""
        conversation, message = self.conversation, extra.message or m.Unreadable(extra.data)
        step = Step(self.side, type(message), message)
        out = Outgoing(conversation, step, message, beside.source, beside.values)
        if not extra.message:
            out.content_type, out.one_record = extra.content_type, True
        raw, epoch = self._write(out)
        if extra.message and conversation.admits(self.side, kind_of(message)):
            self._accept(out, message, raw, epoch)
        elif HANDSHAKE in (message.content_type, extra.content_type):
            conversation.hash_misplaced(self.side, type(message), self._hashed(raw))

    def _write(self, out: Outgoing) -> tuple[bytes, Epoch]:
        """Returns the message's encoding, and the epoch that it was sent in."""
        message, keys = out.message, self._keys_for(out)
        raw = out.encode_with(message.encode()) if out.encode_with else message.encode()
        if keys and not self.sealer(keys):
            if not isinstance(message, m.Alert):
                raise MissingSecret(keys.secret.missing.text)
            keys = None
        self._put(out, raw, keys)
        return raw, keys.epoch if keys else Epoch.PLAINTEXT

    def sealer(self, keys: TrafficKeys) -> Protection | None:
        return self.writer.ciphers[keys].sealer()

    def _hashed(self, raw: bytes) -> Hashed:
        """What stands in the hash for the message that was written last."""
        return raw

    def _put(self, out: Outgoing, raw: bytes, keys: TrafficKeys | None) -> None:
        message = out.message
        if isinstance(message, BrokenRecord):
            self.writer.write_raw(raw)
            return
        protection, epoch = (self.sealer(keys), keys.epoch) if keys else (None, Epoch.PLAINTEXT)
        content_type, boundaries, data = self._content_type(out), out.step.boundaries, raw
        if out.seal_with and protection:
            protection, boundaries = out.seal_with(protection), _WHOLE
        if content_type == HANDSHAKE and not isinstance(message, m.Unreadable):
            data, self._sent_ahead = raw[self._sent_ahead :] + out.next_byte, len(out.next_byte)
        if out.content_type is not None:
            content_type = out.content_type
        version = (
            self._record_version(message) if out.record_version is None else out.record_version
        )
        limit = self._record_limit(out, epoch)
        shape = protection, version, min(limit, out.record_limit or limit)
        if out.within:
            self.writer.write(content_type, data[:1], _WHOLE, *shape)
            for extra in out.within:
                self._insert(extra, out)
            data, boundaries = data[1:], _WHOLE
        self.writer.write(content_type, data, () if out.shares_record else boundaries, *shape)

    def _accept(self, out: Outgoing, original: m.Message, raw: bytes, epoch: Epoch) -> Event | None:
        conversation, message, content_type = (
            self.conversation,
            out.message,
            self._content_type(out),
        )
        if isinstance(message, BrokenRecord | SkippedEarlyData):
            return None
        if content_type not in CONTENT_TYPES.names or not (raw or message.content_type):
            return None  # the record holds no message
        self._sent(message)
        if isinstance(message, m.SSLv2ClientHello) or out.step.content_type == SSL2:
            return deliver(conversation, self.side, SSL2, raw, epoch)
        hashed = self._hashed(raw)
        if out.mislabelled:
            conversation.accept(self.side, message, hashed, epoch)
            return None
        if message is not original or out.encode_with:
            try:
                m.decode(content_type, raw, conversation.handshake.context)
            except DecodeError:  # go on as a peer would that read what was meant
                conversation.accept(self.side, original, hashed, epoch)
                return None
        return deliver(conversation, self.side, content_type, raw, epoch, hashed)

    @staticmethod
    def _content_type(out: Outgoing) -> int:
        recorded = out.step.content_type
        return (
            out.message.content_type
            if recorded is None
            else HANDSHAKE
            if recorded == SSL2
            else recorded
        )

    def _keys_for(self, out: Outgoing) -> TrafficKeys | None:
        """The current keys, unless a fault or the recording has this message in the clear."""
        step = out.step
        kept_clear = step.epoch is Epoch.PLAINTEXT and (
            step.kind is m.Alert or step.is_illegal_as_a_whole
        )
        if out.in_clear or kept_clear or isinstance(out.message, BrokenRecord | SkippedEarlyData):
            return None
        return self.conversation.sending_keys(self.side, out.message)

    def _record_limit(self, out: Outgoing, epoch: Epoch) -> int:
        if out.one_record or out.step.breaks_rule or isinstance(out.message, SkippedEarlyData):
            limit = _LARGEST_RECORD  # its records are as given, right or wrong
        elif epoch is Epoch.EARLY:
            limit = MAX_PLAINTEXT
        else:
            limit = self.conversation.handshake.record_limit(
                self.side, epoch is not Epoch.PLAINTEXT
            )
        return limit

    def _record_version(self, message: m.Message) -> int:
        h = self.conversation.handshake
        if isinstance(message, m.ServerHello):
            return min(message.selected_version, TLS12)
        if version := h.version or (h.previous.version if h.previous else 0):
            return min(version, TLS12)
        if isinstance(message, m.ClientHello):
            return min(message.version, TLS10)  # RFC 8446 §5.1
        return min(h.client_hello.version, TLS12) if h.messages else TLS10
