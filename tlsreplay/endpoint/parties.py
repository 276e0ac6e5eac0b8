"""The two ways to play a side for a live peer: redoing the cryptography, or byte for byte."""

from collections import deque
from typing import NamedTuple

from tlsreplay.analysis.verify import Analysis, analyse
from tlsreplay.endpoint.endpoint import Endpoint, State
from tlsreplay.endpoint.mismatch import finding_at, first_difference
from tlsreplay.endpoint.player import Player
from tlsreplay.formats.keylog import KeyLogEntry
from tlsreplay.formats.transcript import Transcript
from tlsreplay.keyring.sources import Sessions
from tlsreplay.sides import Side, peer_of
from tlsreplay.wire import messages as m


class Conclusion(NamedTuple):
    problem: str | None
    notes: list[str]
    keylog: list[KeyLogEntry]
    unapplied_faults: list[str]


class Party:
    state: State = "waiting"
    awaiting = "the peer"
    problem: str | None = None

    def exchange(self, data: bytes) -> bytes:
        raise NotImplementedError

    def silence(self) -> bytes:
        """The peer has said nothing for a moment."""
        return b""

    def end_of_stream(self) -> bytes:
        raise NotImplementedError

    def conclude(self) -> Conclusion:
        raise NotImplementedError


class LiveParty(Party):
    def __init__(self, endpoint: Endpoint, player: Player, sessions: Sessions) -> None:
        self.endpoint, self.player, self.sessions = endpoint, player, sessions

    def exchange(self, data: bytes) -> bytes:
        endpoint = self.endpoint
        answer = endpoint.exchange(data)
        self.sessions.add(endpoint.conversation.sessions())
        self.state, self.awaiting = endpoint.state, self.player.awaiting
        if endpoint.prelude.turns:
            self.awaiting = f"{endpoint.prelude.turns[0][1][:40]!r}, before TLS"
        elif endpoint.is_stalled:
            self.awaiting = "the peer to react"
        return answer

    def silence(self) -> bytes:
        self.player.impatient = True
        return self.exchange(b"")

    def end_of_stream(self) -> bytes:
        if self.state == "waiting" and (self.endpoint.is_stalled or self.endpoint.prelude.turns):
            self.player.stray(f"the peer closed the connection while we waited for {self.awaiting}")
        self.player.peer_gone()
        return self.exchange(b"")

    def conclude(self) -> Conclusion:
        endpoint = self.endpoint
        notes = [*endpoint.prelude.notes, *self.player.notes]
        problem = endpoint.failure or self.player.deviation
        return Conclusion(problem, notes, endpoint.conversation.keylog(), endpoint.faults.unapplied)


class ExactParty(Party):
    """Sends the recorded bytes, and expects the recorded bytes. It needs no keys."""

    def __init__(self, side: Side, analysis: Analysis, chunks: list[tuple[Side, bytes]]) -> None:
        self.chunks = chunks  # the live conversation so far
        self.side, self.peer, self.analysis = side, peer_of(side), analysis
        self.flows = deque(analysis.transcript.flows)
        self.expected = analysis.transcript.stream(self.peer)
        self.received = bytearray()
        self._passed = 0  # how much of the peer's stream lies in flows that are done

    def exchange(self, data: bytes) -> bytes:
        start = len(self.received)
        self.received += data
        wanted = self.expected[start : start + len(data)]
        if wanted != data and not self.problem:
            at = first_difference(wanted, data)
            self._mismatch(start + (len(wanted) if at is None else at))
        answer = b""
        while self.flows and not self.problem:
            flow = self.flows[0]
            if flow.sender == self.side:
                answer += flow.data
            elif len(self.received) < self._passed + len(flow.data):
                self.awaiting = f"flow {flow.number}"
                return answer
            else:
                self._passed += len(flow.data)
            self.flows.popleft()
        self.state = "closed" if self.problem else "closing"
        return answer

    def _mismatch(self, offset: int) -> None:
        got, recorded = (
            bytes(self.received[offset : offset + 8]),
            self.expected[offset : offset + 8],
        )
        message = self._message_at(offset)
        if not recorded and (message is None or message == m.Alert.named("close_notify")):
            return  # a recording may end before the peer's last words
        sent = f"the alert {message.reason}" if isinstance(message, m.Alert) else got.hex()
        self._fail(offset, f"the {self.peer} sent {sent}, recorded {recorded.hex() or 'no more'}")

    def _message_at(self, offset: int) -> m.Message | None:
        """What the live peer sent there, if the recording's secrets still open it."""
        recorded = self.analysis
        live = Transcript.from_chunks(self.chunks, recorded.keylog)
        for entry in analyse(live, recorded.conversation.keys.keyring).report.messages:
            if entry.sender == self.peer and entry.event.pieces[-1].record.end > offset:
                return None if entry.is_hidden else entry.message
        return None

    def _fail(self, offset: int, text: str) -> None:
        found = finding_at(self.analysis, self.peer, offset, text)
        place = f"{self.analysis.transcript.path or 'transcript'}:{found.line}: flow {found.flow}, "
        self.problem = f"{place}{self.peer}: {found.message}" if found.line else found.message

    def end_of_stream(self) -> bytes:
        if self.flows and not self.problem:
            self._fail(len(self.received), f"the {self.peer} closed the connection here")
        self.state = "closed"
        return b""

    def conclude(self) -> Conclusion:
        return Conclusion(self.problem, [], self.analysis.keylog, [])
