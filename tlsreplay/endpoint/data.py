"""What a double does about application data."""

from typing import Literal

from tlsreplay.endpoint.mismatch import first_difference

# recorded: the peer must send the recorded bytes.   any: it must send something, before each reply.
# echo: it gets back what it sends.   open: it may send anything, until it closes.
# brief: as open, but one reply or a moment's silence is enough.
Mode = Literal["recorded", "any", "echo", "open", "brief"]


class Data:
    def __init__(self, mode: Mode, expected: bytes = b"", expected_early: bytes = b"") -> None:
        self.mode, self.expected, self.expected_early = mode, expected, expected_early
        self.received = bytearray()
        self.early = bytearray()
        self._echoed = (0, 0)
        self._awaited = 0  # how much must have come before we go on
        self._answered = 0  # how much had come when we last sent

    def hear(self, data: bytes, early: bool) -> str | None:
        """Returns what is wrong with it, if anything."""
        stream, expected = (
            (self.early, self.expected_early) if early else (self.received, self.expected)
        )
        start = len(stream)
        stream += data
        wanted = expected[start : start + len(data)]
        if self.mode != "recorded" or wanted == data:
            return None
        at = first_difference(wanted, data)
        at = len(wanted) if at is None else at
        recorded = expected[start + at : start + at + 40]
        return (
            f"application data differs at byte {start + at}: got {data[at : at + 40]!r},"
            f" recorded {repr(recorded) if recorded else 'no more'} (--data any accepts it)"
        )

    def take_echo(self, early_accepted: bool) -> bytes:
        early, later = self._echoed
        self._echoed = len(self.early), len(self.received)
        pending = self.early[early:] * early_accepted + self.received[later:]
        return bytes(pending) if self.mode == "echo" else b""

    def expect(self, size: int) -> None:
        if self.mode == "recorded":
            self._awaited += size
        elif self.mode == "any" and size:
            self._awaited = self._answered + 1

    def sent(self) -> None:
        self._answered = len(self.received)

    def missing(self, peer_closed: bool) -> str | None:
        """What we are still waiting for."""
        if len(self.received) >= self._awaited or (peer_closed and self.mode == "any"):
            return None
        rest = self.expected[len(self.received) : self._awaited][:40]
        return f"application data {rest!r}" if self.mode == "recorded" else "application data"
