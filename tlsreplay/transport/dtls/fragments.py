"""Handshake messages in fragments, and in the order of their message_seq (RFC 6347 §4.2.2)."""

from collections.abc import Iterator
from typing import NamedTuple

from tlsreplay import limits
from tlsreplay.protocol.problems import Problem, broken
from tlsreplay.protocol.transcript_hash import ByVersion
from tlsreplay.transport.events import Fragment, ReceivedRecord
from tlsreplay.transport.reassembly import Reassembly
from tlsreplay.wire import messages as m
from tlsreplay.wire.codec import DecodeError, Reader
from tlsreplay.wire.registry import HANDSHAKE_TYPES

HEADER_BYTES = 12
TLS_HEADER_BYTES = 4  # the type and the length, with which the header starts
_RANDOM = slice(2, 34)


class HandshakeFragment(NamedTuple):
    """A fragment, with the fields of its header."""

    msg_type: int
    length: int  # of the whole message, without its header
    message_seq: int
    offset: int
    data: bytes
    start: int  # of its header, in the content of its record

    @property
    def name(self) -> str:
        if self.msg_type == HANDSHAKE_TYPES["ServerHello"] and self.data[_RANDOM] == m.RETRY_RANDOM:
            return "HelloRetryRequest"
        return HANDSHAKE_TYPES.names.get(self.msg_type, "handshake message")

    @property
    def end(self) -> int:
        return self.start + HEADER_BYTES + len(self.data)


def fragments_in(content: bytes) -> Iterator[HandshakeFragment]:
    """Raises DecodeError."""
    reader = Reader(content)
    while (start := reader.position) < reader.end:
        try:
            fields = [int.from_bytes(reader.take(size)) for size in (1, 3, 2, 3)]
            fragment = HandshakeFragment(
                fields[0], fields[1], fields[2], fields[3], reader.vector(3), start
            )
        except DecodeError as error:
            raise DecodeError(start, f"a handshake fragment {error.reason} in its record") from None
        if (end := fragment.offset + len(fragment.data)) > fragment.length:
            raise DecodeError(start, f"a fragment ends at byte {end} of {fragment.length}")
        if fragment.length > limits.MESSAGE_BYTES:
            limit = f"over the limit of {limits.MESSAGE_BYTES}"
            raise DecodeError(
                start, f"a fragment's message declares {fragment.length} bytes, {limit}"
            )
        yield fragment


def fragment_of(
    message: bytes, message_seq: int, offset: int = 0, size: int | None = None
) -> bytes:
    """Of a message with TLS's header. By default all of it."""
    start = TLS_HEADER_BYTES + offset
    data = message[start : None if size is None else start + size]
    numbers = (message_seq & 0xFFFF).to_bytes(2) + offset.to_bytes(3) + len(data).to_bytes(3)
    return message[:TLS_HEADER_BYTES] + numbers + data


def hashed(message: bytes, message_seq: int) -> ByVersion:
    """Before DTLS 1.3, as if in one fragment (RFC 6347 §4.2.6, RFC 9147 §5.2)."""
    return ByVersion(message, fragment_of(message, message_seq))


class Incoming:
    """One message, of which some fragment has arrived."""

    def __init__(self, first: HandshakeFragment, record: ReceivedRecord, epoch: int) -> None:
        self.first, self.epoch, self._body = first, epoch, Reassembly()
        self._header = Fragment(record, first.start, first.start + TLS_HEADER_BYTES)
        self.kind = m.kind_numbered(first.msg_type) or m.UnknownHandshake

    @property
    def size(self) -> int:
        """Of its body, up to the first byte that is missing."""
        return len(self._body.data)

    @property
    def is_whole(self) -> bool:
        return self.size == self.first.length

    @property
    def raw(self) -> bytes:
        """With TLS's header, up to the first byte that is missing."""
        record, start, end = self._header
        return record.plain.data[start:end] + self._body.data

    @property
    def fragments(self) -> tuple[Fragment, ...]:
        return self._header, *self._body.fragments(0, self.size)

    def has(self, fragment: HandshakeFragment) -> bool:
        """Whether all of a fragment's bytes have come before."""
        if (end := fragment.offset + len(fragment.data)) <= self.size:
            return True
        known = self._body.fragments(fragment.offset, end)
        return sum(part.end - part.start for part in known) == len(fragment.data)

    def add(self, fragment: HandshakeFragment, record: ReceivedRecord) -> Problem | None:
        """Take a fragment, unless it differs from an earlier one. Raises Unsupported."""
        first = self.first
        if (fragment.msg_type, fragment.length) != (first.msg_type, first.length):
            earlier = f"that of a {first.name} of {first.length}"
            text = (
                f"has {fragment.length} bytes, but its message_seq {first.message_seq} is {earlier}"
            )
            return broken("copies-agree", None, text)
        return self._body.add(
            fragment.offset, Fragment(record, fragment.start + HEADER_BYTES, fragment.end)
        )


class _Key(NamedTuple):
    epoch: int
    message_seq: int
    # A renegotiation counts from 0 again, in the epoch of the Finished before it.
    is_finished: bool


class Inbox:
    """The handshake messages of one sender. Those that were taken are kept, to compare copies."""

    def __init__(self) -> None:
        self.next_seq = 0
        self._all: dict[_Key, Incoming] = {}
        self._waiting: dict[_Key, Incoming] = {}

    def __len__(self) -> int:
        return len(self._waiting)

    def find(self, fragment: HandshakeFragment, epoch: int) -> Incoming | None:
        return self._all.get(_key(fragment, epoch))

    def start(self, fragment: HandshakeFragment, record: ReceivedRecord, epoch: int) -> Incoming:
        key = _key(fragment, epoch)
        message = self._all[key] = self._waiting[key] = Incoming(fragment, record, epoch)
        return message

    def waiting(self, epoch: int, message_seq: int) -> Incoming | None:
        keys = (_Key(epoch, message_seq, is_finished) for is_finished in (False, True))
        return next(filter(None, map(self._waiting.get, keys)), None)

    def earliest(self) -> Incoming:
        return self._waiting[min(self._waiting)]

    def discard(self, message: Incoming) -> None:
        del self._waiting[_key(message.first, message.epoch)]

    def take(self, message: Incoming) -> None:
        self.discard(message)
        self.next_seq = message.first.message_seq + 1

    def forget_attempt(self, epoch: int) -> None:
        """A renegotiation was declined, and the next one will use the same numbers."""
        self.next_seq = 0
        for key in _Key(epoch, 0, False), _Key(epoch, 1, False):
            if key not in self._waiting:
                self._all.pop(key, None)


def _key(fragment: HandshakeFragment, epoch: int) -> _Key:
    is_finished = epoch > 0 and fragment.msg_type == HANDSHAKE_TYPES["Finished"]
    return _Key(epoch, fragment.message_seq, is_finished)
