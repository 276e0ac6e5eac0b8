"""From one side's messages to its bytes: record boundaries and protection."""

from collections.abc import Callable

from tlsreplay.crypto.protection import Plaintext, Protection
from tlsreplay.endpoint.script import Cut
from tlsreplay.wire.records import Record

Choose = Callable[[Protection, Plaintext], Plaintext]


class Writer:
    """A message with no cut at its end stays pending, and shares a record with the next."""

    def __init__(self, choose: Choose) -> None:
        self._choose = choose  # gives a record its nonce and padding
        self.output = bytearray()
        self._pending = b""
        self._kind: tuple[int, Protection | None] = (0, None)
        self._version = self._limit = 0

    def write(
        self,
        content_type: int,
        data: bytes,
        cuts: tuple[Cut, ...],
        protection: Protection | None,
        version: int,
        limit: int,
    ) -> None:
        if (content_type, protection) != self._kind:
            self.flush()
        self._kind, self._version, self._limit = (content_type, protection), version, limit
        position = 0
        for cut in cuts:
            # A live message may be shorter than the recorded one.
            if cut.end is None or cut.end < len(data):
                end = len(data) if cut.end is None else cut.end
                self._pending += data[position:end]
                position = end
                self._emit(cut)
        self._pending += data[position:]

    def flush(self) -> None:
        if self._pending:
            self._emit(Cut())

    def _emit(self, cut: Cut) -> None:
        content_type, protection = self._kind
        data, self._pending = self._pending, b""
        for start in range(0, len(data) or 1, self._limit):
            content = data[start : start + self._limit]
            plain = Plaintext(content_type, cut.version or self._version, content, *cut[2:])
            if protection:
                self.output += protection.seal(self._choose(protection, plain)).encode()
            else:
                self.output += Record(*plain[:3]).encode()
