"""One connection of a double, in memory: bytes in, bytes out, and a result at the end."""

from collections.abc import Callable

from tlsreplay import limits
from tlsreplay.addresses import Address
from tlsreplay.analysis.verify import Analysis
from tlsreplay.double.faults.active import Faults
from tlsreplay.double.result import Result, Summary
from tlsreplay.double.script.runner import ScriptRunner
from tlsreplay.double.timeline import Timeline
from tlsreplay.endpoint.endpoint import Endpoint
from tlsreplay.endpoint.plugs import State
from tlsreplay.formats.keylog import KeyLogEntry
from tlsreplay.formats.transcript import Transcript
from tlsreplay.keyring.sources import Sessions
from tlsreplay.sides import Side, peer_of


class DoubleConnection:
    """Give it the peer's bytes with `exchange`, send what it returns, and `close` it at the end.

    This base keeps the transcript. A subclass decides what to send.
    """

    def __init__(self, side: Side, sessions: Sessions, recording: Analysis | None) -> None:
        self._side, self._sessions, self._recording = side, sessions, recording
        self._chunks: list[tuple[Side, bytes]] = []
        self._state: State = "waiting"
        self.awaiting = "the peer"  # what it waits for, in words
        self._size = 0
        self._is_hanging_up = False  # so the end of the stream is not the peer's doing
        self._abort_reason: str | None = None
        self._result: Result | None = None

    def _respond(self, data: bytes) -> bytes:
        raise NotImplementedError

    def _on_silence(self) -> bytes:
        raise NotImplementedError

    def _on_end_of_stream(self) -> bytes:
        raise NotImplementedError

    def _summary(self) -> Summary:
        raise NotImplementedError

    def limit_work(self, is_overdue: Callable[[], bool]) -> None:
        """Have an exchange raise Interrupted, once `is_overdue` says so."""

    @property
    def done(self) -> bool:
        """Whether it has sent all that it will."""
        return self.state in ("closing", "closed", "reset")

    @property
    def state(self) -> State:
        return "closed" if self._abort_reason else self._state

    def exchange(self, data: bytes = b"") -> bytes:
        """Take bytes from the peer, or none to begin with. Returns the bytes to send to it."""
        answer = self.feed(data)
        return answer + self.silence() if self.state == "waiting for a pause" else answer

    def feed(self, data: bytes) -> bytes:
        """As `exchange`, for a caller that has a clock and calls `silence` at each pause."""
        self._size += len(data)
        if self._size > limits.CONNECTION_BYTES:
            self.abort(f"the peer sent more than the limit of {limits.CONNECTION_BYTES >> 20} MiB")
            return b""
        self._chunks.append((peer_of(self._side), data))
        return self._sent(self._respond(data))

    def silence(self) -> bytes:
        """The peer has sent nothing for as long as the state asks. Returns the bytes to send."""
        return self._sent(self._on_silence())

    def end_of_stream(self) -> bytes:
        return self._sent(self._on_end_of_stream())

    def _sent(self, data: bytes) -> bytes:
        self._chunks.append((self._side, data))
        return data

    def _transcript(self, keylog: list[KeyLogEntry]) -> Transcript:
        return Transcript.from_chunks(self._chunks, keylog)

    def abort(self, reason: str) -> None:
        self._abort_reason = self._abort_reason or self._summary().problem or reason

    def hang_up(self) -> bytes:
        """Stop while the peer is still there, which is a problem only if something was due."""
        awaiting, before = self.awaiting, self._summary().problem
        self._is_hanging_up = True
        answer = self.end_of_stream()
        if not before and self._summary().problem:
            self._abort_reason = f"the double was closed while it waited for {awaiting}"
        return answer

    def close(self) -> Result:
        """Say that nothing more comes from the peer."""
        if self._result is None:
            if not self.done:
                self._on_end_of_stream()
            summary = self._summary()
            summary = summary._replace(problem=self._abort_reason or summary.problem)
            transcript = self._transcript(summary.keylog)
            self._result = Result(self._side, transcript, summary, self._sessions, self._recording)
        return self._result


class ScriptedConnection(DoubleConnection):
    """Follows a script and redoes the cryptography. exact.py has the other kind."""

    def __init__(
        self,
        endpoint: Endpoint,
        runner: ScriptRunner,
        faults: Faults,
        sessions: Sessions,
        recording: Analysis | None,
    ) -> None:
        super().__init__(endpoint.side, sessions, recording)
        self.endpoint, self.runner, self._faults = endpoint, runner, faults
        self._given = 0
        self._timeline = Timeline(runner.peer, any(not fault.is_setup for fault in faults.all))
        endpoint.on_sent.append(self._timeline.sent)
        endpoint.on_received.append(self._timeline.received)
        endpoint.prelude.on_cleartext = self._timeline.spoke_in_clear
        faults.on_applied = self._timeline.fault_sent

    def limit_work(self, is_overdue: Callable[[], bool]) -> None:
        self.endpoint.is_overdue = is_overdue

    @property
    def forwards_to(self) -> Address | None:
        """The plain server that is to have the peer's data."""
        return self.runner.negotiator.profile.forward

    @property
    def is_established(self) -> bool:
        return self.endpoint.conversation.first.is_complete and not self.endpoint.failure

    def take_data(self) -> bytes:
        """The peer's application data that has come since the last call."""
        return self.runner.data.take_new()

    def give_data(self, data: bytes) -> bytes:
        """Send this as application data, or with none close. Returns the bytes for the peer."""
        self._given += len(data)
        if self._given > limits.CONNECTION_BYTES:
            return self.fail(f"the replies exceed the limit of {limits.CONNECTION_BYTES >> 20} MiB")
        self.runner.data.give(data)
        return self._sent(self._respond(b""))

    def fail(self, reason: str) -> bytes:
        """End with internal_error. Returns the bytes for the peer."""
        self.endpoint.refuse("internal_error", reason)
        return self._sent(self._respond(b""))

    def _respond(self, data: bytes) -> bytes:
        endpoint = self.endpoint
        answer = endpoint.exchange(data)
        self._sessions.add(endpoint.conversation.take_new_sessions())
        self._state, self.awaiting = endpoint.state, self.runner.log.awaiting
        if endpoint.prelude.turns:
            self.awaiting = f"{endpoint.prelude.turns[0][1][:40]!r}, before TLS"
        elif endpoint.is_stalled:
            self.awaiting = "the peer to react"
            self._timeline.stalled()
        return answer

    def _on_silence(self) -> bytes:
        if self._state == "waiting briefly":
            self._timeline.waited_in_vain()
        self.runner.peer_is_silent()
        return self._respond(b"")

    def _on_end_of_stream(self) -> bytes:
        if self._state == "waiting" and (self.endpoint.is_stalled or self.endpoint.prelude.turns):
            text = (
                f"the {self.runner.peer} closed the connection while we waited for {self.awaiting}"
            )
            self.runner.log.deviate(text)
        if not self._is_hanging_up:
            self._timeline.stream_ended()
            if self.endpoint.reader.buffer:
                self.runner.log.notes.append(f"the {self.runner.peer} closed within a record")
        self.runner.peer_is_gone()
        return self._respond(b"")

    def _summary(self) -> Summary:
        endpoint, runner = self.endpoint, self.runner
        problem = endpoint.prelude.deviation or endpoint.failure or runner.log.deviation
        notes = [*runner.script.notes, *endpoint.prelude.notes, *runner.log.notes]
        notes += (f"let pass, as in the recording: {text}" for text in endpoint.excused.values())
        if not problem and endpoint.conversation.first.is_complete:
            notes += runner.legal_differences()
        return Summary(
            problem,
            notes,
            endpoint.conversation.keylog(),
            self._faults.all,
            self._faults.unapplied,
            self._timeline,
        )


def converse(client: DoubleConnection, server: DoubleConnection) -> tuple[Result, Result]:
    """Let two doubles talk with no socket, until neither has more to say."""
    to_server, to_client = client.exchange(), server.exchange()
    while True:
        if to_server:
            to_server, to_client = b"", to_client + server.exchange(to_server)
        elif to_client:
            to_client, to_server = b"", client.exchange(to_client)
        elif client.state == "waiting briefly":
            to_server = client.silence()
        elif server.state == "waiting briefly":
            to_client = server.silence()
        else:
            return client.close(), server.close()
