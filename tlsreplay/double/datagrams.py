"""One DTLS connection of a double, in memory: datagrams in, datagrams out, and no clock."""

from collections import deque

from tlsreplay import limits
from tlsreplay.analysis.verify import Analysis
from tlsreplay.double.connection import ScriptedConnection
from tlsreplay.double.faults.active import Faults
from tlsreplay.double.result import Result
from tlsreplay.double.script.runner import ScriptRunner
from tlsreplay.endpoint.datagrams import DatagramEndpoint
from tlsreplay.formats.keylog import KeyLogEntry
from tlsreplay.formats.transcript import Transcript
from tlsreplay.keyring.sources import Sessions
from tlsreplay.sides import CLIENT

_MOST_TIMEOUTS = 6  # in memory, after which a peer that has not answered never will


class DatagramConnection(ScriptedConnection):
    """A call takes one datagram. It returns ours joined, and `take_datagrams` has them apart."""

    endpoint: DatagramEndpoint

    def __init__(
        self,
        endpoint: DatagramEndpoint,
        runner: ScriptRunner,
        faults: Faults,
        sessions: Sessions,
        recording: Analysis | None,
    ) -> None:
        super().__init__(endpoint, runner, faults, sessions, recording)
        self.progress = 0  # how many new messages the peer has sent
        self.silence_limit: float | None = None  # after a fault, how long the peer has to go on
        self._unsent: list[bytes] = []
        endpoint.on_received.append(self._count)

    def _count(self, event: object) -> None:
        self.progress += 1

    @property
    def awaits_answer(self) -> bool:
        """Whether to call `retransmit` after a silence."""
        return self.endpoint.awaits_answer and not self.done

    @property
    def may_be_asked_again(self) -> bool:
        """Whether it has sent the last flight of a handshake, and nothing shows that it arrived."""
        is_last = self._side == CLIENT and bool(self.endpoint.writer.flight)
        return is_last and not self._timeline.peer_sent_data and not self.endpoint.failure

    @property
    def has_closed(self) -> bool:
        """Whether all that is left is for the peer to answer our close_notify."""
        return self.runner.waits_for_close and self._side in self.endpoint.conversation.ended

    @property
    def has_sent_fault(self) -> bool:
        return bool(self._faults.all) and not self._faults.unapplied

    def take_datagrams(self) -> list[bytes]:
        """Those to send to the peer, since the last call."""
        unsent, self._unsent = self._unsent, []
        return unsent

    def retransmit(self) -> bytes:
        """The peer has not answered in time, so the last flight is sent again."""
        if self.awaits_answer:
            self.endpoint.retransmit()
        return self._sent(b"")

    def give_up(self, reason: str) -> None:
        """The peer stays silent. With no end of stream, that may be how it leaves or refuses."""
        is_over = self.is_established and self.runner.waits_for_close
        if self.has_sent_fault and not (is_over and self._timeline.peer_sent_data):
            self._timeline.stayed_silent()
        if is_over:
            self.end_of_stream()
            return
        drop = self.endpoint.last_drop
        self.abort(f"{reason}; dropped {drop}" if drop else reason)
        self.endpoint.abandon(reason)
        self._sent(b"")

    def exchange(self, data: bytes = b"") -> bytes:
        """A caller has no bytes to give at the start, and after that when its timer expires."""
        return self.retransmit() if self.awaits_answer and not data else super().exchange(data)

    def feed(self, data: bytes) -> bytes:
        if len(self._chunks) >= limits.FLOWS - 1000:
            self.abort(f"the connection has nearly reached the limit of {limits.FLOWS} datagrams")
            return b""
        return super().feed(data)

    def _respond(self, data: bytes) -> bytes:
        answer = super()._respond(data)
        if self.endpoint.sender.is_blocked:
            self.awaiting = "an ACK"
        return answer

    def _sent(self, data: bytes) -> bytes:
        datagrams = self.endpoint.writer.take()
        self._chunks += ((self._side, datagram) for datagram in datagrams)
        self._unsent += datagrams
        return b"".join(datagrams)

    def _transcript(self, keylog: list[KeyLogEntry]) -> Transcript:
        return Transcript.from_datagrams((chunk for chunk in self._chunks if chunk[1]), keylog)


def converse(client: DatagramConnection, server: DatagramConnection) -> tuple[Result, Result]:
    """Let two doubles talk with no socket. A timer expires only when nothing else can happen."""
    peers = {client: server, server: client}
    on_the_way: deque[tuple[DatagramConnection, bytes]] = deque()
    client.exchange()
    server.exchange()
    timeouts = 0
    while True:
        for side, peer in peers.items():
            on_the_way += ((peer, datagram) for datagram in side.take_datagrams())
        waiting = [side for side in peers if side.awaits_answer]
        if on_the_way:
            receiver, datagram = on_the_way.popleft()
            if receiver.state != "closed":
                receiver.exchange(datagram)
        elif waiting and timeouts < _MOST_TIMEOUTS:
            waiting[timeouts % len(waiting)].retransmit()
            timeouts += 1
        elif listener := next((side for side in peers if side.state == "waiting briefly"), None):
            listener.silence()
        else:
            for side in peers:
                if side.has_sent_fault and side.state == "waiting" and side.awaits_answer:
                    side.give_up(f"no answer came while we waited for {side.awaiting}")
            return client.close(), server.close()
