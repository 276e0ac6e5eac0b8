"""The timers of a connection."""

from tlsreplay.double.connection import DoubleConnection
from tlsreplay.double.datagrams import DatagramConnection
from tlsreplay.endpoint.plugs import State
from tlsreplay.live import sockets
from tlsreplay.sides import Side

_PAUSE = 0.05
_CLOSING_SECONDS = 3.0


class Timed:
    def __init__(self, connection: DoubleConnection) -> None:
        self.c = connection
        self.d = connection if isinstance(connection, DatagramConnection) else None
        self._taken, self._progress = 0, -1
        self._is_active, self._is_over = True, False
        self._active = self._sent_at = 0.0
        self._timeout = 1.0

    @property
    def state(self) -> State:
        is_failed = self.d and self.d.done and self.d.endpoint.failure
        return "closed" if self._is_over or is_failed else self.c.state

    def receive(self, data: bytes, now: float) -> None:
        self.c.feed(data)
        self._is_active |= not self.d

    def restart_silence(self) -> None:
        self._is_active = True

    def to_send(self, now: float) -> list[bytes]:
        if self.d and self.d.progress != self._progress:
            self._progress, self._is_active = self.d.progress, True
            self._sent_at, self._timeout = now, 1.0
        if self._is_active:
            self._active, self._is_active = now, False
        new: list[tuple[Side, bytes]] = self.c._chunks[self._taken :]
        self._taken += len(new)
        own = [data for side, data in new if side == self.c._side and data]
        return own if self.d or not own else [b"".join(own)]

    def _limit(self) -> float | None:
        d, state = self.d, self.c.state
        if state == "waiting for a pause":
            return _PAUSE
        if state in ("waiting briefly", "closing"):
            return sockets.PATIENCE + (1.5 if d and d.may_be_asked_again else 0)
        if d and d.has_closed:
            return _CLOSING_SECONDS
        return d.silence_limit if d and d.has_sent_fault else None

    def next_timeout(self) -> float | None:
        limit = self._limit()
        return self._active + limit if limit else None

    def on_timeout(self, now: float) -> None:
        limit, d = self._limit(), self.d
        is_active = self._is_active or (d and d.progress != self._progress)
        if is_active:
            return
        if limit and now >= self._active + limit:
            self._is_active = True
            if self.c.state == "waiting":
                self.time_out(limit, False)
            elif self.c.state == "closing":
                self._is_over = True
            else:
                self.c.silence()
        elif d and d.awaits_answer and now >= self._sent_at + self._timeout:
            d.retransmit()
            self._sent_at, self._timeout = now, min(2 * self._timeout, 60)

    def time_out(self, seconds: float, is_backed_up: bool) -> None:
        if is_backed_up or self.c.state in ("waiting", "waiting for a pause"):
            awaited = "the peer to read" if is_backed_up else self.c.awaiting
            reason = f"timed out after {seconds:g} s waiting for {awaited}"
            (self.d.give_up if self.d else self.c.abort)(reason)
        self._is_over = True

    def hang_up(self) -> None:
        self.c.hang_up()

    def end_of_stream(self) -> None:
        self.c.end_of_stream()
