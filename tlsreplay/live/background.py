"""Connections that each run on a thread of their own, so that no peer can hold up another."""

import threading
import time
from collections.abc import Callable

from tlsreplay.double.factory import DoubleFactory
from tlsreplay.double.result import Result
from tlsreplay.errors import Error
from tlsreplay.live import running, sockets
from tlsreplay.live.channel import BACKLOG, Channel, Listener

ResultOrError = Result | BaseException


class Background:
    """`on_result` is told how each connection ended, on that connection's thread."""

    def __init__(self, on_result: Callable[[ResultOrError], None]) -> None:
        self._on_result = on_result
        self.stopping = threading.Event()
        self._lock = threading.Lock()
        self._threads: set[threading.Thread] = set()
        self._acceptors: list[tuple[threading.Thread, Listener]] = []

    def start(self, play: Callable[[], Result]) -> None:
        def run() -> None:
            outcome: ResultOrError
            try:
                outcome = play()
            except BaseException as error:  # a hook may call pytest.fail, which is no Exception
                outcome = error
            with self._lock:
                if thread in self._threads:  # or else `close` has given up on it
                    self._threads.remove(thread)
                    self._on_result(outcome)

        thread = threading.Thread(target=run, name="tlsreplay connection", daemon=True)
        with self._lock:
            thread.start()
            self._threads.add(thread)

    def serve(self, listener: Listener, factory: DoubleFactory, timeout: float) -> None:
        """Play a connection for every client that connects. `close` closes the listener."""

        def play(channel: Channel) -> None:
            connection = factory.connection()  # here, so that recordings keep their order
            self.start(lambda: running.run(channel, connection, timeout, self.stopping))

        self.accept(listener, play)

    def accept(self, listener: Listener, play: Callable[[Channel], None]) -> None:
        """`play` is called for each client in turn, so it has to `start` whatever may wait."""
        thread = threading.Thread(
            target=_accept, args=(listener, play), name="tlsreplay listener", daemon=True
        )
        thread.start()
        self._acceptors.append((thread, listener))

    def close(self) -> None:
        """End every connection, once it has read what its peer already sent. Never hangs."""
        while self._acceptors:
            thread, listener = self._acceptors.pop()
            listener.interrupt()
            thread.join(sockets.PATIENCE)
        self.stopping.set()
        deadline = time.monotonic() + 5 * sockets.PATIENCE
        with self._lock:
            threads = list(self._threads)
        for thread in threads:
            thread.join(max(0, deadline - time.monotonic()))
        with self._lock:
            for _ in self._threads:
                self._on_result(Error("a connection did not end: it is in a hook, or connecting"))
            self._threads.clear()


def _accept(listener: Listener, play: Callable[[Channel], None]) -> None:
    with listener:
        is_last = False
        while not is_last:
            is_last = listener.interrupted.is_set()
            try:
                for _ in range(BACKLOG):  # also those who came just before the end
                    if not (channel := listener.accept(sockets.LONGEST_TIMEOUT)):
                        break
                    play(channel)
            except (OSError, RuntimeError):  # out of descriptors or threads, until some end
                time.sleep(0.05)
