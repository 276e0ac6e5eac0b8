"""A server under test: at an address, or a command that is started again whenever it dies."""

import time
from collections.abc import Callable
from contextlib import ExitStack
from itertools import product
from typing import Any

from tlsreplay import addresses
from tlsreplay.conformance.peer import Attempt, Peer
from tlsreplay.double.factory import DoubleFactory, make_factory
from tlsreplay.double.timeline import Kind
from tlsreplay.errors import Error
from tlsreplay.live import sockets
from tlsreplay.live.channel import Channel
from tlsreplay.live.doubles import play_client
from tlsreplay.live.external import External, free_port
from tlsreplay.live.peerfiles import PeerFiles
from tlsreplay.live.placeholders import Placeholders, require_port
from tlsreplay.sides import CLIENT, SERVER

_START_SECONDS = 30
_RETRY_SECONDS = 0.1
_SHORT_TRIES = 2


class RunningServer(Peer):
    """`given` has the user's options for our client, such as `sni` and `cert`."""

    side = SERVER

    def __init__(
        self, address: addresses.Address, timeout: float, given: dict[str, Any], dtls: bool = False
    ) -> None:
        super().__init__(timeout, dtls)
        self.address = address
        self.options |= given
        self._has_stopped = False
        self._why_stopped = "the server has stopped answering"

    def prepare(self) -> None:
        """Have a client certificate in every scenario, if the server takes no client without."""
        versions = (None, "1.0") if self.dtls else (None, "1.1", "1.0")
        for version, client_auth in product(versions, (False, True)):
            attempt = self._plain(**self.speaking(version), client_auth=client_auth)
            if not attempt.failure:
                if client_auth:
                    self.options["client_auth"] = True
                return
            if not self.recover():
                self._why_stopped = attempt.failure
                return

    def default_jobs(self) -> int:
        """If it dies we cannot start it again, and so could not find out which scenario did it."""
        return 1

    def attempt(self, factory: DoubleFactory, connections: int) -> Attempt:
        if self._has_stopped:
            return Attempt(error=self._why_stopped)
        attempt = self._play(factory, self._dial, self.timeout)
        # Whatever it has sent, only the next connection shows that it is still there.
        if attempt.result and not self.stop.is_set() and not self._answers():
            return attempt._replace(crash="the server stopped answering")
        return attempt

    def recover(self) -> bool:
        """Something else may start it again, so it is given as long as a connection."""
        deadline = time.monotonic() + self.timeout
        while not self._has_stopped and not self.stop.is_set() and not self._answers():
            self._has_stopped = time.monotonic() >= deadline
            time.sleep(_RETRY_SECONDS)
        return not self._has_stopped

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

    def _answers(self) -> bool:
        # What is left of the last DTLS connection may spoil the next, whose end then clears it up.
        for _ in range(_SHORT_TRIES if self.dtls else 0):
            attempt = self._play(self._plain_factory(), self._dial, self.timeout / 4)
            if attempt.result and (_has_left(attempt) or not attempt.failure):
                return True
        result = self._plain().result
        return bool(result and result.transcript.stream(SERVER))


def _has_left(attempt: Attempt) -> bool:
    """Whether the server is known to be done with that connection."""
    return attempt.timeline.has(Kind.ALERT, Kind.CLOSE_NOTIFY)


class CommandServer(RunningServer):
    """It runs until `stack` is closed."""

    def __init__(
        self,
        stack: ExitStack,
        command: list[str],
        files: PeerFiles,
        timeout: float,
        given: dict[str, Any],
        dtls: bool = False,
    ) -> None:
        require_port(command, SERVER)
        super().__init__((addresses.LOOPBACK, 0), timeout, given, dtls)
        self.command, self.files = command, files
        self._process_stack = stack.enter_context(ExitStack())
        self._start()

    def _start(self) -> None:
        self._process_stack.close()
        port = free_port(self.transport)
        self.address = addresses.LOOPBACK, port
        command = Placeholders(port, self.files).fill(self.command)
        self._server = self._process_stack.enter_context(External(SERVER, command))
        try:
            channel = self._server.dial(port, _START_SECONDS, self.transport)
            # A fragile server could die of a connection that is closed with no handshake.
            play_client(self._plain_factory(), lambda: channel, self.timeout, self.stop)
        except Error as error:
            raise NotListening(str(error), self._server.output) from None

    def default_jobs(self) -> int:
        """One, if it serves no other client while one keeps it waiting."""
        if self.dtls:
            return 1  # where a client that has sent nothing keeps nobody waiting
        try:
            idle = self._dial()
        except Error:
            return 1
        second = self._play(self._plain_factory(), self._dial, min(self.timeout, sockets.PATIENCE))
        self._play(self._plain_factory(), lambda: idle, self.timeout)
        self.recover()
        return 1 if second.failure else Peer.default_jobs(self)

    def attempt(self, factory: DoubleFactory, connections: int) -> Attempt:
        attempt = super().attempt(factory, connections)
        if attempt.result and not attempt.crash:
            return attempt
        self._server.wait(sockets.PATIENCE)  # its sockets close before its status can be had
        code = self._server.exit_code
        exited = None if code is None else f"the server exited with status {code}"
        if self.dtls and code is None and attempt.result and not _has_left(attempt):
            self._start()  # it may serve one client at a time, and still be waiting for ours
            return attempt._replace(crash=None)
        crash = self._server.crash or exited or attempt.crash
        return attempt._replace(crash=crash, output=self._server.output)

    def recover(self) -> bool:
        if self._server.exit_code is not None or not (self.stop.is_set() or self._answers()):
            self._start()
        return True


class NotListening(Error):
    """The server's command did not start to listen."""

    def __init__(self, reason: str, output: list[str]) -> None:
        super().__init__(reason)
        self.output = output
