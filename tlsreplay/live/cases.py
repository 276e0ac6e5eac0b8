"""Running one case of a manifest, to get its conversation."""

import os
import socket
import sys
from collections.abc import Callable
from contextlib import ExitStack
from typing import NamedTuple

from tlsreplay.analysis.verify import Analysis, analyse, make_keyring
from tlsreplay.endpoint.role import Role
from tlsreplay.errors import Error
from tlsreplay.formats.transcript import Transcript
from tlsreplay.keyring.keyring import Session
from tlsreplay.live import peerfiles, recording, sockets
from tlsreplay.live.doubles import make_role, play_client
from tlsreplay.live.external import External, free_port
from tlsreplay.live.manifest import Case
from tlsreplay.live.recording import Take
from tlsreplay.live.relay import Relay
from tlsreplay.sides import CLIENT, SERVER, SIDES, Side, peer_of


class Recorded(NamedTuple):
    analysis: Analysis
    sessions: list[Session]
    output: str  # what the external peers printed, and our own side's complaint


class CaseFailed(Error):
    def __init__(self, reason: str, output: str = "") -> None:
        super().__init__(reason)
        self.output = output


class CaseRun:
    """`scratch` is a folder that this case shares with those that it resumes."""

    def __init__(self, case: Case, folder: str, scratch: str, sessions: list[Session]) -> None:
        self.case, self.folder, self.scratch, self.sessions = case, folder, scratch, sessions
        self.keylog = os.path.join(scratch, "keylog")
        self.roles = {side: self._role(case, side) for side in SIDES}
        self.peers: list[External] = []
        self.stack = ExitStack()

    def _role(self, case: Case, side: Side) -> Role:
        """An external side has one too: it mints that peer's {cert}."""
        settings = {k: v for k, v in case.sides[side].items() if k not in ("command", "input")}
        if case is self.case and case.resume and side == CLIENT:
            settings["resume"] = True
        role = make_role(side, settings.pop("transcript", None), seed=self.case.seed, **settings)
        role.sessions.add(self.sessions)
        return role

    def run(self) -> Recorded:
        with self.stack:
            try:
                transcript, problem, fault_missed = self._converse()
                if not transcript.flows:
                    raise Error(problem or "neither side sent anything")
                for peer in self.peers:
                    peer.settle()
                logs = [self.keylog] if self._uses("{keylog}") else []
                transcript = recording.with_logged_secrets(transcript, logs, make_keyring())
            except Error as error:
                raise CaseFailed(str(error), self._output()) from None
            analysis = analyse(transcript)
            outcome = analysis.report.outcome
            # A refusal, or a stall, may be what the case is there to record.
            expected = outcome == self.case.outcome != "completed" and not fault_missed
            if problem and not expected:
                raise CaseFailed(problem, self._output())
            sessions = [s for role in self.roles.values() for s in role.sessions.all()]
            return Recorded(analysis, sessions, self._output())

    def _uses(self, placeholder: str) -> bool:
        return any(
            placeholder in word
            for side in SIDES
            for word in self.case.sides[side].get("command", ())
        )

    def _output(self) -> str:
        return "\n".join(
            f"the {peer.side} printed:\n{peer.output}" for peer in self.peers if peer.output
        )

    def _converse(self) -> Take:
        case = self.case
        if not any(map(case.is_external, SIDES)):
            return recording.in_memory(self.roles[CLIENT], self.roles[SERVER])
        dial = None
        if case.is_external(SERVER):
            port = free_port()
            server = self._start(case, SERVER, port)

            def dial() -> socket.socket:
                return server.dial(port, case.timeout)

            if case.resume:
                # A server's sessions end with its process, so the earlier client visits this one.
                earlier = self._role(case.resume, CLIENT)
                self._meet(case.resume, earlier, dial)
                self.roles[CLIENT].sessions.add(earlier.sessions.all())
        return self._meet(case, self.roles[CLIENT], dial)

    def _meet(self, case: Case, client: Role, dial: Callable[[], socket.socket] | None) -> Take:
        timeout = self.case.timeout
        if dial and not case.is_external(CLIENT):
            result = play_client(client, dial, timeout)
            return Take.of(result)
        upstream = self.stack.enter_context(dial()) if dial else None
        with sockets.listen((sockets.LOOPBACK, 0)) as listener:
            peer = self._start(case, CLIENT, listener.getsockname()[1])
            sock = peer.accept(listener, timeout)
        if not upstream:
            result = sockets.run(sock, self.roles[SERVER].connection(), timeout)
            return Take.of(result)
        relay = Relay(sock, upstream)
        relay.run(timeout)
        peer.settle()
        return Take(Transcript.from_chunks(relay.chunks), relay.problem)

    def _start(self, case: Case, side: Side, port: int) -> External:
        role, other = self.roles[side], self.roles[peer_of(side)]
        fill: dict[str, Callable[[], str]] = {
            "port": lambda: str(port),
            "keylog": lambda: self.keylog,
            "session": lambda: os.path.join(self.scratch, "session"),
            "python": lambda: sys.executable,
            "ca": lambda: self._file(f"{side}-ca.pem", peerfiles.ca_pem(other)),
            "cert": lambda: self._file(f"{side}.pem", peerfiles.chain_pem(role.identity(side))),
            "key": lambda: self._file(f"{side}.key", peerfiles.key_pem(role.identity(side))),
        }
        settings = case.sides[side]
        peer = External(side, settings["command"], fill, settings.get("input", ""), self.folder)
        self.peers.append(self.stack.enter_context(peer))
        return peer

    def _file(self, name: str, text: str) -> str:
        path = os.path.join(self.scratch, name)
        with open(path, "w", encoding="ascii") as file:
            file.write(text)
        return path
