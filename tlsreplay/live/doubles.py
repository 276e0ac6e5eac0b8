"""The test doubles as Python objects: a Server and a Client."""

import os
import queue
import selectors
import socket
import threading
import time
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, ClassVar, Literal, Self, Unpack

from tlsreplay.analysis.batch import Batch
from tlsreplay.analysis.verify import Analysis, analyse, make_keyring
from tlsreplay.endpoint.connection import Connection, Result
from tlsreplay.endpoint.faults import Hook
from tlsreplay.endpoint.profile import Options, make_profile
from tlsreplay.endpoint.role import Role
from tlsreplay.errors import Error, UsageError
from tlsreplay.formats.text import StrPath
from tlsreplay.formats.transcript import Transcript
from tlsreplay.live import sockets
from tlsreplay.live.peerfiles import PeerFiles
from tlsreplay.live.sockets import Address
from tlsreplay.sides import CLIENT, SERVER, Side

if TYPE_CHECKING:
    import ssl


class Settings(Options, total=False):
    faults: Iterable[str | Hook]
    data: Literal["recorded", "echo", "any"]
    exact: bool
    keys: Iterable[StrPath]
    keylogs: Iterable[StrPath]
    psks: Mapping[str, bytes]


def make_role(
    side: Side, source: Transcript | StrPath | None, **settings: Unpack[Settings]
) -> Role:
    faults, data = settings.pop("faults", ()), settings.pop("data", "recorded")
    exact, psks = settings.pop("exact", False), settings.pop("psks", {})
    keys, keylogs = settings.pop("keys", ()), settings.pop("keylogs", ())
    if data not in ("recorded", "echo", "any"):
        raise UsageError(f"data is one of recorded, echo, any, not {data!r}")
    recording: Analysis | None = None
    if isinstance(source, Transcript):
        recording = analyse(source, make_keyring(keys, keylogs, psks))
    elif source is not None:
        recording = Batch(make_keyring(keys, keylogs, psks)).analyse_among_siblings(
            os.fspath(source)
        )
    profile = make_profile(side, **settings)  # type: ignore[misc]
    faults = [faults] if isinstance(faults, str) else faults
    return Role(side, profile, recording, data=data, faults=faults, exact=exact, psks=dict(psks))


class Double:
    _side: ClassVar[Side]

    def __init__(
        self,
        transcript: Transcript | StrPath | None = None,
        *,
        timeout: float = 30,
        **settings: Unpack[Settings],
    ) -> None:
        self._role = make_role(self._side, transcript, **settings)
        self._timeout = timeout
        self._files = PeerFiles(self._role)
        self._finished: queue.SimpleQueue[Result | Exception] = queue.SimpleQueue()
        self._lock = threading.Lock()
        self._active: dict[threading.Thread, socket.socket | None] = {}
        self._in_memory: list[Connection] = []
        self._errors: list[Exception] = []  # those that `wait` has not yet raised
        self.results: list[Result] = []  # of the connections that have ended

    @property
    def hostname(self) -> str:
        """A name that the server's certificate is valid for."""
        return self._role.hostname

    @property
    def ca_file(self) -> str:
        """A PEM file with the CA that signs this double's certificates."""
        return self._files.ca

    def in_memory(self) -> Connection:
        """A connection with no socket."""
        self._in_memory.append(self._role.connection())
        return self._in_memory[-1]

    def wait(self, timeout: float | None = None) -> Result:
        """The result of the next connection to end."""
        seconds = self._timeout + 2 * sockets.PATIENCE if timeout is None else timeout
        try:
            outcome = self._finished.get(timeout=seconds)
        except queue.Empty:
            raise Error(f"timed out after {seconds:g} s waiting for a connection to end") from None
        if isinstance(outcome, Exception):
            self._errors.remove(outcome)
            raise outcome
        return outcome

    def close(self) -> None:
        """End every connection, after reading what its peer has already sent. Never hangs."""
        self._join(0.05)
        for how in (socket.SHUT_RD, socket.SHUT_RDWR):
            with self._lock:
                for sock in filter(None, self._active.values()):
                    sockets.shut_down(sock, how)
            self._join(sockets.PATIENCE)
        while self._in_memory:
            self._keep(self._in_memory.pop(0).close())
        self._files.remove()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _join(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        with self._lock:
            threads = list(self._active)
        for thread in threads:
            thread.join(max(0, deadline - time.monotonic()))

    def _keep(self, outcome: Result | Exception) -> None:
        if isinstance(outcome, Result):
            self.results.append(outcome)
        else:
            self._errors.append(outcome)
        self._finished.put(outcome)

    def _spawn(self, play: Callable[[], Result], sock: socket.socket | None = None) -> None:
        def run() -> None:
            outcome: Result | Exception
            try:
                outcome = play()
            except Exception as error:  # a hook's, perhaps: `wait` raises it
                outcome = error
            with self._lock:
                self._keep(outcome)
                del self._active[thread]

        thread = threading.Thread(target=run, daemon=True)
        with self._lock:
            self._active[thread] = sock
            thread.start()


class Server(Double):
    """Plays the server of a transcript, or a built-in one. It listens once `address` is read."""

    _side = SERVER
    _stop: Callable[[], None] | None = None

    @cached_property
    def address(self) -> Address:
        return self._listen_on((sockets.LOOPBACK, 0))

    def _next(self) -> Result:
        """As `wait`, for a server that runs until it is stopped, and so must not keep results."""
        result = self.wait(threading.TIMEOUT_MAX / 2)
        self.results.remove(result)
        return result

    def _listen_on(self, address: Address) -> Address:
        listener = sockets.listen(address)
        wake, woken = socket.socketpair()
        thread = threading.Thread(target=self._accept, args=(listener, woken), daemon=True)
        thread.start()

        def stop() -> None:
            wake.close()
            thread.join(sockets.PATIENCE)

        self._stop = stop
        host, port = listener.getsockname()[:2]
        return host, port

    def client_context(self) -> "ssl.SSLContext":
        """A context that verifies this server, and can negotiate what it does."""
        return self._files.context()

    def close(self) -> None:
        if self._stop:
            self._stop()
        super().close()

    def _accept(self, listener: socket.socket, woken: socket.socket) -> None:
        with listener, woken, selectors.DefaultSelector() as selector:
            listener.setblocking(False)
            selector.register(listener, selectors.EVENT_READ)
            selector.register(woken, selectors.EVENT_READ)
            while any(key.fileobj is listener for key, _ in selector.select()):
                try:
                    self._serve(listener.accept()[0])
                except OSError:  # it has gone again, or we are out of descriptors
                    time.sleep(0.01)

    def _serve(self, sock: socket.socket) -> None:
        connection = self._role.connection()
        self._spawn(lambda: sockets.run(sock, connection, self._timeout), sock)


class Client(Double):
    """Plays the client of a transcript, or a built-in one."""

    _side = CLIENT

    def connect(self, address: Address | str) -> Self:
        """Start a connection in the background; `wait` gives its result."""
        target = sockets.parse_address(address)

        def dial() -> socket.socket:
            sock = sockets.dial(target, self._timeout)
            with self._lock:
                self._active[threading.current_thread()] = sock
            return sock

        self._spawn(lambda: play_client(self._role, dial, self._timeout))
        return self

    def server_context(self) -> "ssl.SSLContext":
        """A context with a certificate, that can negotiate what this client does."""
        return self._files.context()


def play_client(role: Role, dial: Callable[[], socket.socket], timeout: float) -> Result:
    """A client that resumes first needs a session, so it may connect twice."""
    if not role.resumes or role.session:
        return sockets.run(dial(), role.connection(), timeout)
    first = sockets.run(dial(), role.connection(faults=False), timeout)
    if not first.ok:
        return first
    if not role.session:
        return first._noting("did not resume: the server issued no session")
    try:
        sock = dial()
    except Error as error:
        return first._noting(f"did not resume: {error}")
    second = sockets.run(sock, role.connection(), timeout)
    if not second.ok and not second.transcript.stream(SERVER):
        return first._noting("did not resume: the server took no second connection")
    declined = "" if second.resumed else ", but the server declined it"
    return second._noting(f"connected once before, to get a session{declined}")
