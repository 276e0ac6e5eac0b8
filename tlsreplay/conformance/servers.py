"""A server under test: at an address, or a command that is started again whenever it dies."""

import os
import time
from collections.abc import Callable
from contextlib import ExitStack
from itertools import product
from typing import Any

from tlsreplay import addresses
from tlsreplay.conformance.crashes import Watched, crash_of, find_report
from tlsreplay.conformance.peer import Attempt, Peer, Plan
from tlsreplay.conformance.sharing import SharedClients
from tlsreplay.double.factory import DoubleFactory, make_factory
from tlsreplay.double.timeline import Kind
from tlsreplay.errors import Error
from tlsreplay.live import sockets
from tlsreplay.live.channel import Channel
from tlsreplay.live.doubles import play_client
from tlsreplay.live.external import free_port
from tlsreplay.live.peerfiles import PeerFiles
from tlsreplay.live.placeholders import Placeholders, holds, require_port
from tlsreplay.protocol.state import TLS, Transport
from tlsreplay.sides import CLIENT, SERVER
from tlsreplay.transport.dtls.rules import DTLS

_START_SECONDS = 30
_RETRY_SECONDS = 0.1
_SHORT_TRIES = 2
_POLL_SECONDS = 0.01
_REPORT_SECONDS = 0.2  # for the rest of a report, once its first line is there
_STATUS_SECONDS = 0.05  # its sockets close before its status can be had
_OVERLAP = 1000  # a report may have been half printed when we last looked
_SHOWN_LINES, _LINE_CHARACTERS = 6, 300


class RunningServer(Peer):
    """`given` has the user's options for our client, such as `sni` and `cert`."""

    side = SERVER
    batch_size = 1  # if it dies, nothing can be played again to find out which scenario did it

    def __init__(
        self,
        address: addresses.Address,
        timeout: float,
        given: dict[str, Any],
        transport: Transport = TLS,
    ) -> None:
        super().__init__(timeout, transport)
        self.address = address
        self.options |= given
        self._why_stopped: Attempt | None = None

    def prepare(self) -> None:
        """Have a client certificate in every scenario, if the server takes no client without."""
        versions = None, *self.versions[2:]  # a double offers the older ones only if told to
        for version, client_auth in () if self._why_stopped else product(versions, (False, True)):
            attempt = self._plain(**self.speaking(version), client_auth=client_auth)
            if not attempt.failure:
                if client_auth:
                    self.options["client_auth"] = True
                return
            if self.recover():
                self._why_stopped = attempt
                return

    def default_jobs(self) -> int:
        return 1

    def attempt(self, factory: DoubleFactory, connections: int) -> Attempt:
        if self._why_stopped:
            return self._why_stopped
        attempt = self._play(factory, self._dial, self.timeout)
        if (
            self.transport is DTLS
            and attempt.result
            and not _has_left(attempt)
            and not self.stop.is_set()
        ):
            self._end_last_connection()
        return attempt

    def _end_last_connection(self) -> bool:
        """A DTLS server may still be waiting for us. The end of another connection clears that."""
        for _ in range(_SHORT_TRIES):
            attempt = self._play(self._plain_factory(), self._dial, self.timeout / 4)
            if attempt.result and (_has_left(attempt) or not attempt.failure):
                return True
        return False

    def recover(self) -> Attempt | None:
        """Something else may start it again, so it is given as long as a connection."""
        deadline = time.monotonic() + self.timeout
        while not self._why_stopped and not self.stop.is_set():
            attempt = self._plain()
            if attempt.result and attempt.result.transcript.stream(SERVER):
                break
            if time.monotonic() >= deadline:
                self._why_stopped = attempt
            time.sleep(_RETRY_SECONDS)
        return self._why_stopped

    def _dial(self) -> Channel:
        return sockets.dial(self.address, self.timeout, self.transport)

    def _play(self, factory: DoubleFactory, dial: Callable[[], Channel], timeout: float) -> Attempt:
        try:
            return Attempt(play_client(factory, dial, timeout, self.stop))
        except Error as error:
            return Attempt(error=str(error))

    def _plain_factory(self, **options: Any) -> DoubleFactory:
        return make_factory(CLIENT, None, **self.speaking(None) | self.options | options)

    def _plain(self, **options: Any) -> Attempt:
        return self._play(self._plain_factory(**options), self._dial, self.timeout)


def _has_left(attempt: Attempt) -> bool:
    """Whether the server is known to be done with that connection."""
    return attempt.timeline.has(Kind.ALERT, Kind.CLOSE_NOTIFY)


class CommandServer(RunningServer):
    """It runs until `stack` is closed."""

    can_restart = True
    batch_size = 32

    def __init__(
        self,
        stack: ExitStack,
        command: list[str],
        files: PeerFiles,
        timeout: float,
        given: dict[str, Any],
        transport: Transport = TLS,
    ) -> None:
        require_port(command, SERVER)
        super().__init__((addresses.LOOPBACK, 0), timeout, given, transport)
        self.command, self.files = command, files
        self.is_pinning = holds(command, "fingerprint")
        self._stack = stack
        self._clients: SharedClients | None = None
        self._process_stack = stack.enter_context(ExitStack())
        self._why_stopped = self._start()

    def _start(self) -> Attempt | None:
        """Returns why it does not listen, if so."""
        self._process_stack.close()
        port = free_port(self.transport)
        self.address = addresses.LOOPBACK, port
        command = Placeholders(port, self.files, double=self._plain_factory()).fill(self.command)
        self._server = self._process_stack.enter_context(Watched(SERVER, command))
        self._scanned = ""  # what it had printed when that last held no report of a bug
        try:
            channel = self._server.dial(port, _START_SECONDS, self.transport)
            # A fragile server could die of a connection that is closed with no handshake.
            play_client(self._plain_factory(), lambda: channel, self.timeout, self.stop)
        except Error as error:
            return Attempt(error=str(error), output=self._server.output)
        return None

    def default_jobs(self) -> int:
        """One, if it serves no other client while one keeps it waiting."""
        if self.transport.has_datagrams or self._why_stopped:
            return 1  # over UDP, a client that has sent nothing keeps nobody waiting
        try:
            idle = self._dial()
        except Error:
            return 1
        second = self._play(self._plain_factory(), self._dial, min(self.timeout, sockets.PATIENCE))
        self._play(self._plain_factory(), lambda: idle, self.timeout)
        if self.trouble(0):
            self.recover()
        return 1 if second.failure else Peer.default_jobs(self)

    def expect_jobs(self, count: int) -> None:
        """Our side takes far more time than a server's. Over UDP, a client may restart it."""
        if hasattr(os, "fork") and not self.transport.has_datagrams and not self._clients:
            self._clients = SharedClients(self._play_at, count)
            self._stack.callback(self._clients.close)

    def _play_at(self, address: addresses.Address, plan: Plan) -> Attempt:
        """In another process, which has not seen the server start again."""
        self.address = address
        return super().play(plan)

    def play(self, plan: Plan) -> Attempt:
        """What the server has printed is of use only with a failure that it explains."""
        before = len(self._server.printed)
        if self._clients and not self._why_stopped:
            attempt = self._clients.play(self.address, plan, self.stop)
        else:
            attempt = super().play(plan)
        if attempt.output or not attempt.failure:
            return attempt
        return attempt._replace(output=_under_heading(self._server.printed[before:].splitlines()))

    def _end_last_connection(self) -> bool:
        if not super()._end_last_connection() and not self.trouble(0):
            self.recover()  # it serves one client at a time, and would wait for ours for ever
        return True

    def trouble(self, patience: float) -> Attempt | None:
        """A worker that it has forked shows its crash only by what it prints."""
        deadline = time.monotonic() + patience
        while not self._why_stopped:
            code, printed = self._server.exit_code, self._server.printed
            # Once the output is at its limit, what is new can only be at its end.
            start = len(self._scanned) if printed.startswith(self._scanned) else len(printed) // 2
            new = printed[max(0, start - _OVERLAP) :] if printed != self._scanned else ""
            if self._server.cut_report or find_report(new):
                self._server.wait(_REPORT_SECONDS)
                return crash_of(self._server)
            self._scanned = printed
            if code is not None:
                exited = f"the server exited with status {code}"
                return crash_of(self._server) or Attempt(
                    crash=exited, output=self._server.output, ended=time.monotonic()
                )
            if time.monotonic() >= deadline or self.stop.is_set():
                break
            time.sleep(_POLL_SECONDS)
        return None

    def recover(self) -> Attempt | None:
        if not self._why_stopped and not self.stop.is_set():
            self.first_crash = self.first_crash or self.trouble(_STATUS_SECONDS)
            self._why_stopped = self._start()
        return self._why_stopped


def _under_heading(lines: list[str]) -> list[str]:
    shown = [f"  {line[:_LINE_CHARACTERS]}" for line in lines[:_SHOWN_LINES] if line.strip()]
    return ["the server printed, about then:", *shown] if shown else []
