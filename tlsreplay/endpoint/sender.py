"""Putting one side's outgoing messages into records, and then through the rules."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from tlsreplay.endpoint.outgoing import FaultInjector, Inserted, Outgoing
from tlsreplay.endpoint.script import BrokenRecord, SkippedEarlyData, Step, kind_of
from tlsreplay.protocol.keys.secrets import Epoch, TrafficKeys
from tlsreplay.protocol.transcript_hash import Hashed
from tlsreplay.transport.events import Event, deliver
from tlsreplay.transport.link import Link
from tlsreplay.transport.sealable import RecordBoundary, Sealable
from tlsreplay.transport.stream.records import LARGEST_CONTENT
from tlsreplay.wire import messages as m
from tlsreplay.wire.codec import DecodeError
from tlsreplay.wire.registry import (
    CONTENT_TYPES,
    HANDSHAKE,
    MAX_PLAINTEXT,
    SSL2,
    SSL3,
    TLS10,
    TLS12,
)

_CHANGE_KEYS = (m.ChangeCipherSpec, m.Finished, m.KeyUpdate, m.EndOfEarlyData)


class MissingSecret(Exception):
    """A message cannot be protected, because a fault has left us without its keys."""


class Sender:
    def __init__(
        self,
        link: Link,
        faults: FaultInjector,
        sent: Callable[[m.Message], None],
    ) -> None:
        self.side, self.conversation, self.link = link.side, link.conversation, link
        self._faults, self._sent = faults, sent
        self._delayed: list[tuple[Outgoing, m.Message]] = []

    def send_before(self, out: Outgoing) -> None:
        """Send what a fault inserts before a message, whose proof then has to cover that."""
        self._faults.sending(out, self)
        self._insert(out.order().before, out)

    def send(self, out: Outgoing, message: m.Message) -> Iterator[Event]:
        """Yields what the rules say of each copy. `message` has been through its own stages."""
        order = out.order()
        if order.dropped or order.delayed:
            self._drop(message)
        else:
            for _ in range(order.copies):
                if event := self._accept(out, message, *self._write(out, message)):
                    yield event
            delayed, self._delayed = self._delayed, []
            for late, held in delayed:
                self._faults.sending(late, self)
                self._send_misplaced(late, held)
        if order.delayed:
            self._delayed.append((replace(out, step=self._plain(message), is_late=True), message))
        else:
            self._insert(order.after, out)

    def preview(self, out: Outgoing) -> list[Sealable]:
        """What would be written for a message, except that nothing is signed again."""
        order, message = out.order(), out.after_signing(out.before_signing())
        own = [self._sealable(out, message)] * order.copies if order.is_sent else []
        if own and order.within:
            first, rest = _after_first_byte(own[0])
            own = [first, *self._previews(order.within, out), rest] * order.copies
        after = () if order.delayed else order.after
        written = *self._previews(order.before, out), *own, *self._previews(after, out)
        return [each for each in written if not each.keys or self.link.can_seal(each.keys)]

    def _previews(self, extras: tuple[Inserted, ...], beside: Outgoing) -> Iterator[Sealable]:
        outs = (self._outgoing(extra, beside) for extra in extras)
        return (self._sealable(out, out.message) for out in outs)

    def _drop(self, message: m.Message) -> None:
        """Go on as if it had been sent, but keep it out of the hash, and change no keys for it."""
        is_request = isinstance(message, m.CertificateRequest)  # an unsent one gets no answer
        if isinstance(message, _CHANGE_KEYS):
            self.conversation.skip(self.side, type(message))
        elif isinstance(message, m.HandshakeMessage) and not is_request:
            self.conversation.accept(self.side, message, b"")

    def _plain(self, message: m.Message) -> Step:
        return Step(self.side, type(message), message)

    def _outgoing(self, extra: Inserted, beside: Outgoing) -> Outgoing:
        message = extra.message or _RecordContent(extra.data)
        step = self._plain(message)
        step = step if extra.message else step._replace(content_type=extra.content_type)
        return Outgoing(self.conversation, step, message, beside.source, beside.values)

    def _insert(self, extras: tuple[Inserted, ...], beside: Outgoing) -> None:
        for extra in extras:
            out = self._outgoing(extra, beside)
            self._send_misplaced(out, out.message)

    def _send_misplaced(self, out: Outgoing, message: m.Message) -> None:
        """What is out of place is hashed, but has no other effect: as if the peer skipped it."""
        sealable, hashed = self._write(out, message)
        is_message = not isinstance(message, _RecordContent)
        if is_message and self.conversation.admits(self.side, kind_of(message)):
            self._accept(out, message, sealable, hashed)
        elif _content_type(out, message) == HANDSHAKE:
            self.conversation.hash_misplaced(self.side, type(message), hashed)
        self._insert(out.order().after, out)

    def _write(self, out: Outgoing, message: m.Message) -> tuple[Sealable, Hashed]:
        """Returns what was written, and what stands for it in the hash."""
        sealable = self._sealable(out, message)
        if sealable.keys and not self.link.can_seal(sealable.keys):
            raise MissingSecret(sealable.keys.secret.missing.text)
        if not (within := out.order().within):
            return sealable, self.link.send(sealable)
        first, rest = _after_first_byte(sealable)
        self.link.send(first)
        self._insert(within, out)
        self.link.send(rest)
        return sealable, sealable.data

    def _sealable(self, out: Outgoing, message: m.Message) -> Sealable:
        data, step = out.encode(message), _step(out, message)
        if isinstance(message, BrokenRecord):
            return Sealable(None, data)
        keys = self._keys_for(step, message)
        sealable = Sealable(
            _content_type(out, message),
            data,
            keys,
            self._record_version(message),
            self._record_limit(step, message, keys),
            message.content_type == HANDSHAKE,
            step.boundaries,
            type(message),
        )
        return out.framing(self.link.fitted(sealable))

    def _accept(
        self, out: Outgoing, message: m.Message, written: Sealable, hashed: Hashed
    ) -> Event | None:
        conversation, content_type, raw = (
            self.conversation,
            _content_type(out, message),
            written.data,
        )
        epoch = written.keys.epoch if written.keys else Epoch.PLAINTEXT
        if isinstance(message, BrokenRecord | SkippedEarlyData):
            return None
        if content_type not in CONTENT_TYPES.names or not (raw or message.content_type):
            return None  # the record holds no message
        self._sent(message)
        if isinstance(message, m.SSLv2ClientHello) or _step(out, message).content_type == SSL2:
            return deliver(conversation, self.side, SSL2, raw, epoch)
        if out.before_encoding(message) != message:
            conversation.accept(self.side, message, hashed, epoch)
            return None
        if out.transforms and raw != out.message.encode():
            try:
                m.decode(content_type, raw, conversation.handshake.context)
            except DecodeError:  # go on as a peer would that read what was meant
                conversation.accept(self.side, out.message, hashed, epoch)
                return None
        return deliver(conversation, self.side, content_type, raw, epoch, hashed)

    def _keys_for(self, step: Step, message: m.Message) -> TrafficKeys | None:
        """The current keys, unless the recording has this message in the clear."""
        kept_clear = step.epoch is Epoch.PLAINTEXT and (
            step.kind is m.Alert or step.is_illegal_as_a_whole
        )
        if kept_clear or isinstance(message, SkippedEarlyData):
            return None
        keys = self.conversation.sending_keys(self.side, message)
        is_unprotectable = isinstance(message, m.Alert) and keys and not self.link.can_seal(keys)
        return None if is_unprotectable else keys

    def _record_limit(self, step: Step, message: m.Message, keys: TrafficKeys | None) -> int | None:
        if isinstance(message, _RecordContent):
            return None
        if step.breaks_rule or isinstance(message, SkippedEarlyData):
            return LARGEST_CONTENT  # its records are as given, right or wrong
        if keys and keys.epoch is Epoch.EARLY:
            return MAX_PLAINTEXT
        return self.conversation.handshake.record_limit(self.side, keys is not None)

    def _record_version(self, message: m.Message) -> int:
        h = self.conversation.handshake
        if isinstance(message, m.ServerHello):
            return min(message.selected_version, TLS12)
        if version := h.version or (h.previous.version if h.previous else 0):
            return min(version, TLS12)
        if isinstance(message, m.ClientHello):
            return min(message.version, TLS10)  # RFC 8446 §5.1
        offered = h.client_hello.version if h.messages else TLS10
        return min(offered, TLS12) if offered >= SSL3 else TLS10


class _RecordContent(m.Unreadable):
    """All that one inserted record holds."""


def _step(out: Outgoing, message: m.Message) -> Step:
    """What was recorded of a message does not hold for an alert that takes its place."""
    is_replaced = message.content_type != out.message.content_type
    return Step(out.side, type(message)) if is_replaced else out.step


def _content_type(out: Outgoing, message: m.Message) -> int:
    recorded = _step(out, message).content_type
    if recorded is None:
        return message.content_type
    return HANDSHAKE if recorded == SSL2 and not isinstance(message, _RecordContent) else recorded


def _after_first_byte(message: Sealable) -> tuple[Sealable, Sealable]:
    whole = message._replace(boundaries=(RecordBoundary(),))
    first = whole._replace(data=message.data[:1], shares_record=False, next_byte=b"")
    return first, whole._replace(data=message.data[1:])
