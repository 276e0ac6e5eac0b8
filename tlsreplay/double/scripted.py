"""A connection that follows a script and redoes the cryptography. exact.py has the other kind."""

from collections.abc import Callable

from tlsreplay import limits
from tlsreplay.addresses import Address
from tlsreplay.analysis import causes
from tlsreplay.analysis.verify import Analysis
from tlsreplay.double import srtp
from tlsreplay.double.connection import DoubleConnection
from tlsreplay.double.faults.active import Faults
from tlsreplay.double.result import Summary
from tlsreplay.double.script.runner import ScriptRunner
from tlsreplay.double.timeline import Timeline
from tlsreplay.endpoint.endpoint import Endpoint
from tlsreplay.keyring.sources import Sessions
from tlsreplay.protocol.problems import Diagnosis

_CLOSING_SECONDS = 3.0  # for a datagram that answers our close, which may be lost or never sent


class ScriptedConnection(DoubleConnection):
    def __init__(
        self,
        endpoint: Endpoint,
        runner: ScriptRunner,
        faults: Faults,
        sessions: Sessions,
        recording: Analysis | None,
    ) -> None:
        transport = endpoint.conversation.handshake.transport
        super().__init__(endpoint.side, transport, sessions, recording)
        self.endpoint, self.runner, self._faults = endpoint, runner, faults
        # Over datagrams, the seconds after a fault in which the peer has to go on.
        self.silence_limit: float | None = None
        self._given = 0
        self._timeline = Timeline(runner.peer, any(not fault.is_setup for fault in faults.all))
        endpoint.on_sent.append(self._timeline.sent)
        endpoint.on_received.append(self._timeline.received)
        endpoint.prelude.on_cleartext = self._timeline.spoke_in_clear
        faults.on_applied = self._on_fault
        endpoint.on_received.append(lambda event: self.restart_silence())

    def _on_fault(self) -> None:
        self._timeline.fault_sent()
        self.endpoint.link.expect_flaw()

    def limit_work(self, is_overdue: Callable[[], bool]) -> None:
        self.endpoint.is_overdue = is_overdue

    @property
    def is_established(self) -> bool:
        return self.endpoint.conversation.first.is_complete and not self.endpoint.failure

    @property
    def has_sent_fault(self) -> bool:
        return bool(self._faults.all) and not self._faults.unapplied

    def _respond(self, data: bytes) -> None:
        endpoint = self.endpoint
        endpoint.receive(data, self._now)
        self._send(endpoint.to_send(self._now))
        self._sessions.add(endpoint.conversation.take_new_sessions())
        self._state = endpoint.state
        self.awaiting = endpoint.link.blocked_on or self.runner.log.awaiting
        if endpoint.prelude.awaiting:
            self.awaiting = endpoint.prelude.awaiting
        elif endpoint.is_stalled:
            self.awaiting = "the peer to react"
            self._timeline.stalled()

    # Data that another program answers

    @property
    def forwards_to(self) -> Address | None:
        """The plain server that is to have the peer's data."""
        return self.runner.negotiator.profile.forward

    def take_data(self) -> bytes:
        """The peer's application data that has come since the last call."""
        return self.runner.data.take_new()

    def give_data(self, data: bytes, now: float) -> None:
        """Send this as application data, or with none close."""
        self._given += len(data)
        if self._given > limits.CONNECTION_BYTES:
            self.fail(f"the replies exceed the limit of {limits.CONNECTION_BYTES >> 20} MiB", now)
        else:
            self.runner.data.give(data)
            self.receive(b"", now)

    def fail(self, reason: str, now: float) -> None:
        """End with internal_error."""
        self.endpoint.refuse("internal_error", reason)
        self.receive(b"", now)

    # Time

    @property
    def retransmission_time(self) -> float | None:
        return None if self.done else self.endpoint.link.next_timeout()

    def retransmit(self) -> None:
        self._now = max(self._now, self.retransmission_time or 0)
        self.endpoint.link.on_timeout(self._now)
        self._respond(b"")

    @property
    def _longest_silence(self) -> float | None:
        """Datagrams have no end of stream, so there silence may be how a peer leaves or refuses."""
        seconds, endpoint = super()._longest_silence, self.endpoint
        if not self.transport.has_datagrams or self.state == "waiting for a pause":
            return seconds
        if seconds and endpoint.failure:
            return 0
        if seconds:
            return seconds + (0 if self._timeline.peer_sent_data else endpoint.link.linger)
        if self.runner.waits_for_close and self._side in endpoint.conversation.ended:
            return _CLOSING_SECONDS
        return self.silence_limit if self.has_sent_fault else None

    def _on_silence(self) -> None:
        if self._state == "waiting briefly":
            self._timeline.waited_in_vain()
        self.runner.peer_is_silent()
        self._respond(b"")

    # The end

    def give_up(self, reason: str) -> None:
        if not self.transport.has_datagrams:
            self.abort(reason)
            return
        is_over = self.is_established and self.runner.waits_for_close
        if self.has_sent_fault and not (is_over and self._timeline.peer_sent_data):
            self._timeline.stayed_silent(self.endpoint.link.has_outlived_flaw)
        if is_over:
            self.end_of_stream()
            return
        drop = self.endpoint.last_drop
        self.abort(f"{reason}; dropped {drop}" if drop else reason)
        self.endpoint.abandon(reason)
        self._send(self.endpoint.to_send(self._now))

    def end_of_stream(self) -> None:
        endpoint, log, peer = self.endpoint, self.runner.log, self.runner.peer
        if self._state == "waiting" and (endpoint.is_stalled or endpoint.prelude.awaiting):
            log.deviate(f"the {peer} closed the connection while we waited for {self.awaiting}")
        if not self._is_hanging_up:
            self._timeline.stream_ended()
            if endpoint.link.is_within_record:
                log.notes.append(f"the {peer} closed within a record")
        self.runner.peer_is_gone()
        self._respond(b"")

    def _diagnosis(self) -> Diagnosis | None:
        conversation, problem = self.endpoint.conversation, self.endpoint.refused_for
        if problem:
            return causes.explained(conversation, problem).diagnosis
        return causes.in_unopened_records(conversation)  # DTLS drops them without a word

    def _summary(self) -> Summary:
        endpoint, runner = self.endpoint, self.runner
        problem = endpoint.prelude.deviation or endpoint.failure or runner.log.deviation
        notes = [*runner.script.notes, *endpoint.prelude.notes, *runner.log.notes]
        notes += (f"let pass, as in the recording: {text}" for text in endpoint.excused.values())
        if not problem and endpoint.conversation.first.is_complete:
            notes += runner.legal_differences()
            if runner.negotiator.profile.srtp and not srtp.negotiated(endpoint.conversation.first):
                problem = f"the {runner.peer} negotiated no SRTP profile"
        return Summary(
            problem,
            notes,
            endpoint.conversation.keylog(),
            self._faults.all,
            self._faults.unapplied,
            self._timeline,
        )
