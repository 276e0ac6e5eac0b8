"""Running the user's client once, and recording each connection that it makes."""

import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial

from tlsreplay.addresses import LOOPBACK, Address
from tlsreplay.double.factory import DoubleFactory
from tlsreplay.errors import Error
from tlsreplay.formats.transcript import Transcript
from tlsreplay.live import running, sockets
from tlsreplay.live.channel import Channel, Listener
from tlsreplay.live.peerfiles import PeerFiles
from tlsreplay.live.placeholders import Placeholders, require_port
from tlsreplay.live.process import Process
from tlsreplay.live.recording import INTERRUPTED, Recording
from tlsreplay.live.relay import DatagramRelay, StreamRelay
from tlsreplay.protocol.state import TLS, Transport
from tlsreplay.sides import CLIENT

# Is given each connection in the order of arrival, and returns what is to run on its own thread.
Recorder = Callable[[Channel, threading.Event], Callable[[], Recording]]
_POLL = 0.02
_MOST_AT_ONCE = 256


class ClientCommand:
    """It shares our terminal, as under `time`. `timeout` is how long it may have no connection."""

    def __init__(self, words: list[str], keylog: str, timeout: float) -> None:
        require_port(words, CLIENT)
        self.words, self.keylog, self.timeout = words, keylog, timeout
        self.problem: str | None = None  # how the command failed, if it did
        self._connections: list[Future[Recording]] = []
        self._stop = threading.Event()

    def run(
        self, recorder: Recorder, files: PeerFiles | None = None, transport: Transport = TLS
    ) -> list[Recording]:
        """After Ctrl-C, it returns what had passed until then."""
        with (
            sockets.listen((LOOPBACK, 0), transport) as listener,
            ThreadPoolExecutor(_MOST_AT_ONCE) as pool,
            self._start(listener.address[1], files) as process,
        ):
            listener.has_client_left = process.has_exited
            try:
                self._accept(
                    process, listener, lambda client: pool.submit(recorder(client, self._stop))
                )
                for connection in self._connections:
                    connection.exception()  # waits; each has its own deadline
            except KeyboardInterrupt:
                self.problem = INTERRUPTED
            finally:
                self._stop.set()
        return list(map(_outcome, self._connections))

    def run_over_udp(self, server: Address, keylogs: Sequence[str]) -> list[Recording]:
        """The same, with a relay of datagrams to `server`."""
        with (
            DatagramRelay((LOOPBACK, 0), server) as relay,
            self._start(relay.address[1]) as process,
        ):
            try:
                relay.has_client_left = process.has_exited
                relay.run(self.timeout)
                if code := process.exit_code:
                    self.problem = f"the client exited with status {code}"
                elif code is None:
                    self.problem = f"the client did not exit within {self.timeout:g} s"
            except KeyboardInterrupt:
                self.problem = INTERRUPTED
        return relay.recordings(keylogs or [self.keylog])

    def _start(self, port: int, files: PeerFiles | None = None) -> Process:
        words = Placeholders(port, files, self.keylog).fill(self.words)
        return Process("the client", words, {"SSLKEYLOGFILE": self.keylog})

    def _accept(
        self,
        process: Process,
        listener: Listener,
        start: Callable[[Channel], Future[Recording]],
    ) -> None:
        last_active = time.monotonic()
        while True:
            code = process.exit_code  # before `accept`, so that its last connection is not missed
            if client := listener.accept(_POLL):
                self._connections.append(start(client))
                last_active = time.monotonic()
                continue
            if code is not None:
                self.problem = f"the client exited with status {code}" if code else None
                return
            if not all(connection.done() for connection in self._connections):
                last_active = time.monotonic()
            elif time.monotonic() - last_active > self.timeout:
                self.problem = f"the client neither connected nor exited for {self.timeout:g} s"
                return


def relaying(server: Address, timeout: float) -> Recorder:
    def relay(client: Channel, stop: threading.Event) -> Recording:
        with client:
            return StreamRelay(client, sockets.dial(server, timeout)).record(timeout, stop)

    return lambda client, stop: partial(relay, client, stop)


def serving(factory: DoubleFactory, timeout: float) -> Recorder:
    def recorder(client: Channel, stop: threading.Event) -> Callable[[], Recording]:
        connection = factory.connection()
        return lambda: Recording.of(running.run(client, connection, timeout, stop))

    return recorder


def _outcome(connection: Future[Recording]) -> Recording:
    try:
        return connection.result()
    except Error as error:
        return Recording(Transcript.from_chunks([]), str(error))
