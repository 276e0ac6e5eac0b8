"""A client under test: a command, or a Python function. It connects to a double that we start."""

import os
import tempfile
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial

from tlsreplay import addresses
from tlsreplay.conformance.crashes import PYTHON_BUGS, Watched, crash_of
from tlsreplay.conformance.peer import Attempt, Peer
from tlsreplay.double.factory import DoubleFactory
from tlsreplay.double.timeline import Kind
from tlsreplay.live import running, sockets
from tlsreplay.live.channel import Listener
from tlsreplay.live.peerfiles import PeerFiles
from tlsreplay.live.placeholders import Placeholders, holds, require_port
from tlsreplay.protocol.state import TLS, Transport
from tlsreplay.sides import CLIENT

_INPUT = "hello\n"  # for a client that sends what it reads, such as `openssl s_client`
_POLL_SECONDS = 0.02
_ENDINGS = (Kind.ALERT, Kind.CLOSE_NOTIFY, Kind.END_OF_STREAM)
_ENDED = "the client ended without connecting"
_MOST_ABSENCES = 2  # after so many timeouts, a client that has never connected is given up


class _Client(Peer):
    side = CLIENT
    _has_connected, _absences = False, 0

    def _serve(
        self, listener: Listener, factory: DoubleFactory, has_ended: Callable[[], bool]
    ) -> Attempt:
        """Take the client's next connection, unless it ends without making one."""
        absent = Attempt(error=f"the client did not connect within {self.timeout:g} s")
        if self._absences >= _MOST_ABSENCES and not self._has_connected:
            return absent
        listener.has_client_left = has_ended
        deadline = time.monotonic() + self.timeout
        while time.monotonic() < deadline:
            is_last_try = has_ended() or self.stop.is_set()
            if channel := listener.accept(_POLL_SECONDS):
                self._has_connected = True
                return Attempt(running.run(channel, factory.connection(), self.timeout, self.stop))
            if is_last_try:
                return Attempt(error=_ENDED)
        self._absences += 1
        return absent


class CommandClient(_Client):
    """It is run once for each scenario, or with {session} once for each connection."""

    def __init__(
        self, command: list[str], files: PeerFiles, timeout: float, transport: Transport = TLS
    ) -> None:
        require_port(command, CLIENT)
        super().__init__(timeout, transport)
        self.command, self.files = command, files
        self.can_resume = holds(command, "connections") or holds(command, "session")
        self.is_pinning = holds(command, "fingerprint")
        self._exits = True  # until it has outlived a connection with no fault

    def attempt(self, factory: DoubleFactory, connections: int) -> Attempt:
        with tempfile.TemporaryDirectory(prefix="tlsreplay-") as scratch:
            session = os.path.join(scratch, "session")
            if holds(self.command, "connections"):
                return self._run(factory, connections, session)
            return _last_of(factory, connections, lambda: self._run(factory, 1, session))

    def _run(self, factory: DoubleFactory, connections: int, session: str) -> Attempt:
        with ExitStack() as stack:
            with sockets.listen((addresses.LOOPBACK, 0), self.transport) as listener:
                port = listener.address[1]
                values = Placeholders(
                    port, self.files, session=session, connections=connections, double=factory
                )
                # At the end of its input, `openssl s_client` would leave without the answer.
                client = stack.enter_context(
                    Watched(CLIENT, values.fill(self.command), _INPUT, keep_input_open=True)
                )
                attempt = _last_of(
                    factory, connections, partial(self._serve, listener, factory, client.has_exited)
                )
            client.end_input()
            hang = None
            # One that is silent may still be waiting.
            is_silent = attempt.result and attempt.timeline.has(Kind.SILENCE)
            if attempt.result and attempt.timeline.has(*_ENDINGS) and not is_silent:
                client.wait(self.timeout if self._exits else _POLL_SECONDS, self.stop)
                if not client.has_exited() and not factory.faults:
                    self._exits = False
                elif not client.has_exited() and self._exits and not self.stop.is_set():
                    hang = (
                        f"it ended the connection, and was still running {self.timeout:g} s later"
                    )
            code = client.exit_code
            succeeded = None if code is None else code == 0
            crashed = crash_of(client) or Attempt(output=client.output)
            return attempt._replace(
                crash=crashed.crash, hang=hang, succeeded=succeeded, output=crashed.output
            )


def starts_with_flaw(factory: DoubleFactory) -> bool:
    return any(each.nth_connection == 1 and not each.is_setup for each in factory.faults)


def _last_of(factory: DoubleFactory, connections: int, connect: Callable[[], Attempt]) -> Attempt:
    """Of two connections, the first only gives the client its session.

    If that session is the flaw, the client may refuse it at once, or give up before the second.
    """
    if connections == 1:
        return connect()
    first = connect()
    has_flaw = starts_with_flaw(factory)
    if first.failure:
        error = f"the first connection failed: {first.failure}"
        return first if has_flaw else first._replace(result=None, error=error)
    second = connect()
    return first if has_flaw and second.error == _ENDED and not second.crash else second


@dataclass(frozen=True, kw_only=True)
class Target:
    """What a Python client needs in order to connect."""

    address: tuple[str, int]
    hostname: str
    ca_file: str
    cert_file: str  # a certificate with its key, for the client to present
    state: dict[str, object]  # shared by the connections of a resumption, to keep a session in


class FunctionClient(_Client):
    """The function is called for each connection. By raising it says that the connection failed."""

    def __init__(
        self,
        function: Callable[[Target], object],
        files: PeerFiles,
        timeout: float,
        transport: Transport = TLS,
    ) -> None:
        super().__init__(timeout, transport)
        self.function, self.files = function, files

    def attempt(self, factory: DoubleFactory, connections: int) -> Attempt:
        with sockets.listen((addresses.LOOPBACK, 0), self.transport) as listener:
            target = Target(
                address=listener.address,
                hostname="localhost",
                ca_file=self.files.ca(),
                cert_file=self.files.certificate_and_key(),
                state={},
            )
            return _last_of(factory, connections, lambda: self._call(listener, factory, target))

    def _call(self, listener: Listener, factory: DoubleFactory, target: Target) -> Attempt:
        returned, output, crash = threading.Event(), [], None
        with ThreadPoolExecutor(1) as pool:
            served = pool.submit(self._serve, listener, factory, returned.is_set)
            try:
                self.function(target)
            except Exception as error:
                output = ["the client raised:", f"  {error!r}"]
                crash = f"the client crashed: {error!r}" if isinstance(error, PYTHON_BUGS) else None
            finally:
                returned.set()
            return served.result()._replace(crash=crash, succeeded=not output, output=output)
