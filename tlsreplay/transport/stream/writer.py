"""From one side's messages to its bytes: record boundaries and protection."""

from collections.abc import Iterable

from tlsreplay.protocol.keys.secrets import TrafficKeys
from tlsreplay.transport.cipher import RecordCiphers
from tlsreplay.transport.protection import Plaintext, Protection
from tlsreplay.transport.sealable import Choose, RecordBoundary, Sealable, seal, with_fixed_nonce
from tlsreplay.transport.stream.records import LARGEST_CONTENT, Record


class StreamWriter:
    """A message with no boundary at its end stays pending, and shares a record with the next."""

    def __init__(self, choose: Choose) -> None:
        self._choose, self._ciphers = choose, RecordCiphers()
        self._output = bytearray()
        self._pending, self._last = b"", Sealable(None, b"")
        self._sent_ahead = 0  # bytes of the next handshake message

    def sealer(self, keys: TrafficKeys) -> Protection | None:
        return self._ciphers[keys].sealer()

    def write(self, message: Sealable) -> bytes:
        last, data = self._last, message.data
        kind = message.content_type, message.keys, message.records
        if kind != (last.content_type, last.keys, last.records):
            self._flush()
        self._last = message
        if message.content_type is None:
            self._output += data
            return data
        if message.is_handshake:
            data = data[self._sent_ahead :] + message.next_byte
            self._sent_ahead = len(message.next_byte)
        position = 0
        for boundary in () if message.shares_record else message.boundaries:
            # A live message may be shorter than the recorded one.
            if boundary.end is None or boundary.end < len(data):
                end = len(data) if boundary.end is None else boundary.end
                self._pending += data[position:end]
                position = end
                self._emit(boundary)
        self._pending += data[position:]
        return message.data

    def take(self) -> bytes:
        """All that has been written since the last call."""
        self._flush()
        output, self._output = bytes(self._output), bytearray()
        return output

    def rehearse(self, messages: Iterable[Sealable]) -> list[bytes]:
        scratch = StreamWriter(with_fixed_nonce)
        for message in messages:
            keys = message.keys
            if keys and (real := self.sealer(keys)) and (copy := scratch.sealer(keys)):
                copy.sequence = max(copy.sequence, real.sequence)
            scratch.write(message)
        return [scratch.take()]

    def _flush(self) -> None:
        if self._pending:
            self._emit(RecordBoundary())

    def _emit(self, boundary: RecordBoundary) -> None:
        message, data, self._pending = self._last, self._pending, b""
        assert message.content_type is not None
        size = min(message.limit or LARGEST_CONTENT, message.fragment_size or LARGEST_CONTENT)
        version = boundary.version or message.version
        for start in range(0, len(data) or 1, size):
            content_type, body = message.content_type, data[start : start + size]
            if message.keys and (protection := self.sealer(message.keys)):
                plain = Plaintext(content_type, version, body, *boundary[2:])
                plain = self._choose(protection, plain)
                content_type, body = seal(protection, plain, message.records)
            self._output += Record(content_type, version, body).encode()
