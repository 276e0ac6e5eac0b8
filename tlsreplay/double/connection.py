"""One connection of a double, with no I/O: bytes and time in, bytes out, and a result at the end.

Its timers say how long a silence of the peer's may last. Those for what is lost are the link's.
"""

from collections import deque
from collections.abc import Callable, Iterable

from tlsreplay import limits
from tlsreplay.analysis.verify import Analysis
from tlsreplay.double.result import Result, Summary
from tlsreplay.endpoint.plugs import State
from tlsreplay.formats.keylog import KeyLogEntry
from tlsreplay.formats.transcript import Transcript
from tlsreplay.keyring.sources import Sessions
from tlsreplay.protocol.problems import Diagnosis
from tlsreplay.protocol.state import Transport
from tlsreplay.sides import Side, peer_of

PATIENCE = 1.0  # seconds of silence after which a peer that owes us nothing has finished
_PAUSE = 0.05  # in a peer's data, which shows that its request or reply is whole
_MOST_TIMEOUTS = 6  # in memory, after which a peer that has not answered never will


class DoubleConnection:
    """A loop calls `receive`, `to_send`, `next_timeout` and `on_timeout`, and at the end `close`.

    A caller with no clock needs only `exchange`. This base keeps the transcript and the time, and
    a subclass decides what to send.
    """

    def __init__(
        self, side: Side, transport: Transport, sessions: Sessions, recording: Analysis | None
    ) -> None:
        self._side, self.transport = side, transport
        self._sessions, self._recording = sessions, recording
        self._chunks: list[tuple[Side, bytes]] = []
        self._unsent: list[bytes] = []
        self._state: State = "waiting"
        self.awaiting = "the peer"  # what it waits for, in words
        # It answers each of these pieces of a read before it looks at the next.
        self.cut: Callable[[bytes], Iterable[bytes]] = lambda data: [data]
        self._size = 0
        self._now = 0.0  # the last time that it was told
        self._silence_start: float | None = None  # None until the next call of `to_send`
        self._is_hanging_up = False  # so the end of the stream is not the peer's doing
        self._abort_reason: str | None = None
        self._result: Result | None = None

    # For a subclass

    def _respond(self, data: bytes) -> None:
        raise NotImplementedError

    def _on_silence(self) -> None:
        raise NotImplementedError

    def end_of_stream(self) -> None:
        raise NotImplementedError

    def _summary(self) -> Summary:
        raise NotImplementedError

    def _diagnosis(self) -> Diagnosis | None:
        """The peer's mistake, if one explains why the connection failed."""
        return None

    def limit_work(self, is_overdue: Callable[[], bool]) -> None:
        """Have `receive` raise Interrupted, once `is_overdue` says so."""

    @property
    def has_sent_fault(self) -> bool:
        return False

    @property
    def retransmission_time(self) -> float | None:
        """When what may have been lost is to be sent again."""
        return None

    def retransmit(self) -> None:
        """Let that time come."""

    def give_up(self, reason: str) -> None:
        """The peer has not sent what was due."""
        self.abort(reason)

    def _send(self, chunks: list[bytes]) -> None:
        self._chunks += ((self._side, chunk) for chunk in chunks)
        self._unsent += chunks

    # Bytes

    @property
    def state(self) -> State:
        return "closed" if self._abort_reason else self._state

    @property
    def done(self) -> bool:
        """Whether it has sent all that it will."""
        return self.state in ("closing", "closed", "reset")

    def receive(self, data: bytes, now: float) -> None:
        """Take the peer's bytes or one datagram, or nothing to begin with."""
        self._now, self._size = now, self._size + len(data)
        if self._size > limits.CONNECTION_BYTES:
            self.abort(f"the peer sent more than the limit of {limits.CONNECTION_BYTES >> 20} MiB")
        elif self.transport.has_datagrams and len(self._chunks) >= limits.FLOWS - 1000:
            self.abort(f"the connection has nearly reached the limit of {limits.FLOWS} datagrams")
        else:
            for piece in self.cut(data) if data else [data]:
                self._chunks += [(peer_of(self._side), piece)] if piece else []
                self._respond(piece)
                if self.state in ("closed", "reset"):
                    break
        if not self.transport.has_datagrams:  # a datagram may only repeat an earlier one
            self.restart_silence()

    def to_send(self, now: float) -> list[bytes]:
        """Each is to go out in one write."""
        if self._silence_start is None:
            self._silence_start = now
        self._now, unsent, self._unsent = now, self._unsent, []
        return unsent if self.transport.has_datagrams or not unsent else [b"".join(unsent)]

    def exchange(self, data: bytes = b"") -> bytes:
        """Take bytes from the peer, and return those for it.

        A caller has no bytes to give at the start, and after that when its timer expires.
        """
        if not data and self.retransmission_time is not None:
            self.retransmit()
        else:
            self._receive_whole(data)
        return b"".join(self.to_send(self._now))

    def _receive_whole(self, data: bytes) -> None:
        self.receive(data, self._now)
        if self.state == "waiting for a pause":
            self._on_silence()

    # Time

    def restart_silence(self) -> None:
        self._silence_start = None

    @property
    def _longest_silence(self) -> float | None:
        """After how many seconds of it something happens."""
        if self.state == "waiting for a pause":
            return _PAUSE
        return PATIENCE if self.state in ("waiting briefly", "closing") else None

    @property
    def _silence_end(self) -> float | None:
        start, seconds = self._silence_start, self._longest_silence
        return None if start is None or seconds is None else start + seconds

    def next_timeout(self) -> float | None:
        times = self._silence_end, self.retransmission_time
        return min((time for time in times if time is not None), default=None)

    def on_timeout(self, now: float) -> None:
        """Does nothing before `next_timeout`."""
        self._now, end, again = now, self._silence_end, self.retransmission_time
        if end is not None and end <= now:
            self.restart_silence()
            if self.state == "waiting":
                self.time_out(self._longest_silence or 0)
            elif self.state == "closing":
                self._state = "closed"
            else:
                self._on_silence()
        elif again is not None and again <= now:
            self.retransmit()

    # The end

    def time_out(self, seconds: float, awaiting: str | None = None) -> None:
        """Its time is up. `awaiting` is what the loop itself waits for, if anything."""
        if awaiting or self.state in ("waiting", "waiting for a pause"):
            self.give_up(f"timed out after {seconds:g} s waiting for {awaiting or self.awaiting}")

    def abort(self, reason: str) -> None:
        self._abort_reason = self._abort_reason or self._summary().problem or reason

    def hang_up(self) -> None:
        """Stop while the peer is still there, which is a problem only if something was due."""
        awaiting, before = self.awaiting, self._summary().problem
        self._is_hanging_up = True
        self.end_of_stream()
        if not before and self._summary().problem:
            self._abort_reason = f"the double was closed while it waited for {awaiting}"

    def close(self) -> Result:
        """Say that nothing more comes from the peer."""
        if self._result is None:
            # Nobody is left to send an answer to that, so neither it nor a fault in it counts.
            passed, unapplied = len(self._chunks), self._summary().unapplied
            if not self.done:
                self.end_of_stream()
            del self._chunks[passed:]
            summary = self._summary()._replace(unapplied=unapplied)
            problem = self._abort_reason or summary.problem
            if problem and (diagnosis := self._diagnosis()):
                problem += f"; {diagnosis.text}"
            summary = summary._replace(problem=problem)
            transcript = self._transcript(summary.keylog)
            self._result = Result(self._side, transcript, summary, self._sessions, self._recording)
        return self._result

    def _transcript(self, keylog: list[KeyLogEntry]) -> Transcript:
        if self.transport.has_datagrams:
            return Transcript.from_datagrams(self._chunks, keylog)
        return Transcript.from_chunks(self._chunks, keylog)


def converse(client: DoubleConnection, server: DoubleConnection) -> tuple[Result, Result]:
    """Let two doubles talk with no socket. A timer expires only when nothing else can happen."""
    peers = {client: server, server: client}
    on_the_way: deque[tuple[DoubleConnection, bytes]] = deque()
    timeouts = 0
    for side in peers:
        side._receive_whole(b"")
    while True:
        for side, peer in peers.items():
            on_the_way += ((peer, data) for data in side.to_send(side._now))
        waiting = [side for side in peers if side.retransmission_time is not None]
        if on_the_way:
            receiver, data = on_the_way.popleft()
            if receiver.state != "closed" or not receiver.transport.has_datagrams:
                receiver._receive_whole(data)
        elif waiting and timeouts < _MOST_TIMEOUTS:
            waiting[timeouts % len(waiting)].retransmit()
            timeouts += 1
        elif listener := next((side for side in peers if side.state == "waiting briefly"), None):
            listener._on_silence()
        else:
            for side in peers:
                if side.transport.has_datagrams and side.has_sent_fault and side.state == "waiting":
                    side.give_up(f"no answer came while we waited for {side.awaiting}")
            return client.close(), server.close()
