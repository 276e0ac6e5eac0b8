"""Running one case of a manifest, to get its conversation."""

import os
import tempfile
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import NamedTuple

from tlsreplay.addresses import LOOPBACK
from tlsreplay.analysis.policy import DEFAULT
from tlsreplay.analysis.verify import Analysis, analyse, make_keyring
from tlsreplay.double.factory import DoubleFactory, make_factory
from tlsreplay.errors import Error
from tlsreplay.keyring.keyring import Session
from tlsreplay.live import recording, running, sockets
from tlsreplay.live.channel import Channel
from tlsreplay.live.doubles import play_client
from tlsreplay.live.external import External, free_port
from tlsreplay.live.peerfiles import PeerFiles
from tlsreplay.live.peersecrets import with_secrets
from tlsreplay.live.placeholders import Placeholders
from tlsreplay.live.recording import Recording
from tlsreplay.live.relay import DatagramRelay, StreamRelay
from tlsreplay.regen.manifest import Case
from tlsreplay.report.verdicts import finding_text
from tlsreplay.sides import CLIENT, SERVER, SIDES, Side, peer_of

_Dial = Callable[[], Channel]
_NO_KEYLOG = "a peer must write its secrets to {keylog}, which SSLKEYLOGFILE also names"


class CaseFailed(Error):
    def __init__(self, reason: str, details: Sequence[str] = ()) -> None:
        super().__init__(reason)
        self.details = details


class CaseInterrupted(KeyboardInterrupt):
    def __init__(self, details: Sequence[str]) -> None:
        self.details = details


class Recorded(NamedTuple):
    analysis: Analysis
    sessions: list[Session]
    notes: list[str]


def record(case: Case, folder: str) -> Recorded:
    """The conversation, if it went as the case expects.

    The cases that it resumes are run again first, so that any case can be run alone.
    """
    sessions: list[Session] = []
    with tempfile.TemporaryDirectory(prefix="tlsreplay-") as scratch:
        for earlier in () if case.is_external(SERVER) else case.ancestors:
            try:
                sessions = _CaseRun(earlier, folder, scratch, sessions).run().sessions
            except CaseFailed as failure:
                reason = f"{earlier.file}, which it resumes: {failure}"
                raise CaseFailed(reason, failure.details) from None
        return _CaseRun(case, folder, scratch, sessions).run()


class _CaseRun:
    """`scratch` is a folder that this case shares with those that it resumes."""

    def __init__(self, case: Case, folder: str, scratch: str, sessions: list[Session]) -> None:
        self.case, self.folder, self.scratch = case, folder, scratch
        self.keylog = os.path.join(scratch, "keylog")
        self.factories = {side: self._factory(case, side, sessions) for side in SIDES}
        self.peers: list[External] = []
        self.port = 0  # of an external server
        self.stack = ExitStack()

    def _factory(self, case: Case, side: Side, sessions: list[Session]) -> DoubleFactory:
        """An external side has one too, to mint certificates."""
        settings = {k: v for k, v in case.sides[side].items() if k not in ("command", "input")}
        if case.resume and side == CLIENT:
            settings["resume"] = True
        factory = make_factory(
            side, settings.pop("transcript", None), seed=self.case.seed, **settings
        )
        factory.sessions.add(sessions)
        return factory

    def run(self) -> Recorded:
        with self.stack:
            try:
                analysis = self._judged(self._converse())
            except KeyboardInterrupt:
                raise CaseInterrupted(self._output()) from None
            except Error as error:
                for peer in self.peers:
                    peer.settle(failed=True)
                details = error.details if isinstance(error, CaseFailed) else ()
                raise CaseFailed(str(error), [*details, *self._output()]) from None
            # A client that takes part in a refusal has every reason to complain.
            clients = (peer for peer in self.peers if peer.side == CLIENT)
            completed = analysis.report.outcome == "completed"
            notes = [line for peer in clients if completed for line in peer.complaint]
        sessions = [
            session for factory in self.factories.values() for session in factory.sessions.all()
        ]
        return Recorded(analysis, sessions, notes)

    def _output(self) -> list[str]:
        return [line for peer in self.peers for line in peer.output]

    def _judged(self, take: Recording) -> Analysis:
        case = self.case
        if not take.transcript.flows:
            raise CaseFailed(take.problem or "neither side sent anything")
        logs = [self.keylog] if all(map(case.is_external, SIDES)) else []
        analysis, secrets_missing = with_secrets(take.transcript, logs, make_keyring())
        if case.policy != DEFAULT:
            analysis = analyse(analysis.transcript, policy=case.policy)
        report = analysis.report
        # A refusal, a stall or whatever a fault leads to may be what the case is there to record.
        has_faults = any(factory.faults for factory in self.factories.values())
        planned = report.outcome == case.outcome and (case.outcome != "completed" or has_faults)
        if take.problem and (take.fault_missed or not planned):
            raise CaseFailed(take.problem)
        if (report.status, report.outcome) != (case.status, case.outcome):
            reason = f"expected {case.status} and {case.outcome}"
            reason += f", but it is {report.status} and {report.outcome}"
            if report.alert:
                reason += f": the {report.alert[0]} sent {report.alert[1]}"
            causes = [finding_text(found) for found in report.findings if found.level != "note"]
            raise CaseFailed(reason, [_NO_KEYLOG] if secrets_missing else causes)
        if case.resumed and not analysis.conversation.first.resumed:
            raise CaseFailed("it did not resume (`resumed = false` expects that)")
        if case.resumed is False and analysis.conversation.first.resumed:
            raise CaseFailed("it resumed, though the case says `resumed = false`")
        return analysis

    def _converse(self) -> Recording:
        case, client = self.case, self.factories[CLIENT]
        if not any(map(case.is_external, SIDES)):
            return recording.in_memory(client, self.factories[SERVER])
        if not case.is_external(SERVER):
            return self._meet(case, client, None)
        self.port = port = free_port(case.transport)
        dial = partial(self._start(case, SERVER, port).dial, port, case.timeout, case.transport)
        # A server's sessions end with its process, so the earlier clients visit this one.
        for earlier in case.ancestors:
            visitor = self._factory(earlier, CLIENT, client.sessions.all())
            if problem := self._meet(earlier, visitor, dial).problem:
                raise CaseFailed(f"{earlier.file}, which it resumes: {problem}")
            client.sessions.add(visitor.sessions.all())
        return self._meet(case, client, dial)

    def _meet(self, case: Case, client: DoubleFactory, dial: _Dial | None) -> Recording:
        """Let the client of `case` talk to the server at `dial`, or else to the built-in one."""
        timeout = self.case.timeout
        if dial and not case.is_external(CLIENT):
            return Recording.of(play_client(client, dial, timeout))
        if dial and case.transport.has_datagrams:
            return self._relay_datagrams(case, dial)
        upstream = self.stack.enter_context(dial()) if dial else None
        with sockets.listen((LOOPBACK, 0), case.transport) as listener:
            peer = self._start(case, CLIENT, listener.address[1])
            channel = peer.accept(listener, timeout)
        if upstream:
            take = StreamRelay(channel, upstream).record(timeout)
        else:
            take = Recording.of(running.run(channel, self.factories[SERVER].connection(), timeout))
        peer.settle()
        return take

    def _relay_datagrams(self, case: Case, dial: _Dial) -> Recording:
        with DatagramRelay((LOOPBACK, 0), (LOOPBACK, self.port), dial) as relay:
            peer = self._start(case, CLIENT, relay.address[1])
            relay.has_client_left = peer.has_exited
            relay.run(self.case.timeout)
            return relay.recordings([self.keylog])[-1]

    def _start(self, case: Case, side: Side, port: int) -> External:
        other = self.factories[peer_of(side)]
        # Unless its type is given, the certificate is one that a built-in peer can accept.
        is_free = "cert_type" not in self.case.sides[side]
        factory = (
            other if is_free and not self.case.is_external(other.side) else self.factories[side]
        )
        files = self.stack.enter_context(PeerFiles(other, issuer=factory))
        values = Placeholders(port, files, self.keylog, os.path.join(self.scratch, "session"))
        command, text = values.fill(case.sides[side]["command"]), case.sides[side].get("input", "")
        peer = External(side, command, text, self.folder, {"SSLKEYLOGFILE": self.keylog})
        self.peers.append(self.stack.enter_context(peer))
        return peer
