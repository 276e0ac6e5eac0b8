"""What a double does about application data."""

from bisect import bisect_right
from typing import Literal

from tlsreplay.addresses import LOOPBACK_HOST_HEADER
from tlsreplay.analysis.difference import common_start
from tlsreplay.double.options import Handler
from tlsreplay.errors import UsageError

Mode = Literal[
    "recorded",  # the peer must send the recorded bytes
    "any",  # it must send something before each reply
    "until close",  # it may send anything, and we stay until it closes
    "until silence",  # the same, but one last reply or a moment's silence is enough
    "await reply",  # the same, but we wait for the first byte of a reply, and for no more
    "echo",  # it gets back what it sends
    "answer",  # it gets what a function returns for its first request; then we close
    "handler",  # it gets what a function returns
    "forward",  # it gets what a plain server answers
]
_LIVE_REPLIES: tuple[Mode, ...] = ("echo", "answer", "handler", "forward")

_SHOWN = 40


class DataExchange:
    """The peer's data is one stream, however it is cut and whether or not it begins as 0-RTT.

    The first `early_size` bytes of `expected` were 0-RTT data in the recording. A peer that gets
    none accepted may send them after the handshake instead, or not at all. With `whole`, we go on
    only once the peer's data has paused.
    """

    def __init__(
        self,
        mode: Mode,
        expected: bytes = b"",
        early_size: int = 0,
        whole: bool = False,
        handler: Handler | None = None,
    ) -> None:
        self.mode, self.expected, self._early_size = mode, expected, early_size
        self._wants_whole = whole or mode in ("any", "answer", "handler")
        self._handler = handler
        ports = (header.span(2) for header in LOOPBACK_HOST_HEADER.finditer(expected))
        self._port_ends = dict(ports)  # by where each starts
        self._stops = [*self._port_ends, len(expected)]
        self.received = bytearray()
        self.peer_may_send_more = False  # data has come, and no pause has yet followed it
        self._has_sent = self._has_last_reply = False
        self._given = bytearray()
        self._position = 0  # how far the peer has got; in `expected`, if it has to send that
        self._awaited = 0  # how far it must have got before we go on
        self._answered = 0  # how far it had got when we last sent
        self._taken = 0  # how much of `received` has been handed on

    @property
    def replies_live(self) -> bool:
        """Whether our data depends on the peer's, so that a script's own has no place."""
        return self.mode in _LIVE_REPLIES

    @property
    def waits_for_close(self) -> bool:
        """Whether we stay for as long as the peer does."""
        return self.mode == "until close" or (self.replies_live and not self._has_last_reply)

    @property
    def has_answered(self) -> bool:
        return self.mode == "answer" and self._has_last_reply

    @property
    def may_get_reply(self) -> bool:
        """Whether to listen for a moment before we close."""
        return self.mode == "until silence" and self._position <= self._answered

    @property
    def peer_wants_no_reply(self) -> bool:
        """Whether the peer has left without asking for a further reply."""
        return self._wants_whole and self._has_sent and self._position < self._awaited

    @property
    def is_ahead(self) -> bool:
        """Whether recorded data has come that the script has not yet reached."""
        return self.mode == "recorded" and self._position > self._awaited

    # What the peer sends

    def receive(self, data: bytes) -> str | None:
        """Returns what is wrong with it, if anything."""
        self.received += data
        self.peer_may_send_more = self._wants_whole and not self.has_answered
        if self.mode != "recorded":
            self._position += len(data)
            return None
        self._position, wrong = self._follow(self._position, data)
        if wrong and self._early_size:
            position, still_wrong = self._follow(self._early_size, bytes(self.received))
            if not still_wrong:
                self._position, wrong = position, b""
        if not wrong:
            return None
        recorded = self.expected[self._position :][:_SHOWN]
        return (
            f"application data differs at byte {self._position}: got {wrong[:_SHOWN]!r},"
            f" recorded {repr(recorded) if recorded else 'no more'} (--data any accepts it)"
        )

    def _follow(self, position: int, data: bytes) -> tuple[int, bytes]:
        """How far `data` leads through the recorded bytes, and its rest from the first difference.

        Any number will do for the loopback port in a Host header.
        """
        while data:
            if position in self._port_ends:
                if not (data := data.lstrip(b"0123456789")):
                    break
                position = self._port_ends[position]
            stop = self._stops[bisect_right(self._stops, position, hi=len(self._stops) - 1)]
            same = common_start(self.expected[position : min(stop, position + len(data))], data)
            position, data = position + same, data[same:]
            if position not in self._port_ends:
                break
        return position, data

    def expect(self, size: int) -> None:
        """The script has reached so many more of the peer's bytes."""
        if self.mode == "recorded":
            self._awaited += size
        elif self.mode in ("any", "until silence") and size:
            self._awaited = self._answered + 1

    def missing(self, peer_closed: bool) -> str | None:
        """What we are still waiting for."""
        if self.mode == "await reply":
            return None if peer_closed or self.received or not self._has_sent else "a reply"
        if self._position >= self._awaited:
            return None
        if self.mode != "recorded":
            return None if peer_closed or not self._wants_whole else "application data"
        if not self.received and self._awaited <= self._early_size:
            return None
        return f"application data {self.expected[self._position : self._awaited][:_SHOWN]!r}"

    def take_new(self) -> bytes:
        """What has come since the last call."""
        start, self._taken = self._taken, len(self.received)
        return bytes(self.received[start:])

    # What we send

    def sent(self) -> None:
        self._answered, self._has_sent = self._position, True

    def give(self, reply: bytes) -> None:
        """Take a reply from the plain server. No bytes mean that it has closed."""
        self._given += reply
        self._has_last_reply |= not reply

    def take_reply(self) -> bytes:
        """What to send now."""
        match self.mode:
            case "echo":
                return self.take_new()
            case "answer":
                return self._answer()
            case "handler" if self._handler and not self.peer_may_send_more:
                return _reply_of(self._handler, self.take_new())
        reply, self._given = bytes(self._given), bytearray()
        return reply

    def _answer(self) -> bytes:
        is_line = self.received.endswith(b"\n") and not self.received.startswith(b"PRI * HTTP/2")
        is_whole = is_line or (self.received and not self.peer_may_send_more)
        if self.has_answered or not is_whole:
            return b""
        self._has_last_reply, self.peer_may_send_more = True, False
        return _reply_of(self._handler or bytes, self.take_new())


def _reply_of(handler: Handler, request: bytes) -> bytes:
    reply = handler(request) if request else None
    if not isinstance(reply, bytes | bytearray | str | None):
        raise UsageError(f"the handler returned {reply!r:.40}, and not bytes, a string or None")
    return reply.encode() if isinstance(reply, str) else bytes(reply or b"")
