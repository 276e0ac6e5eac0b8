"""Recording two real peers by standing between them."""

import socket
import threading
import time
from collections.abc import Iterable

from tlsreplay import limits
from tlsreplay.live import sockets
from tlsreplay.sides import CLIENT, SERVER, Side, peer_of

_POLL = 0.05


class Relay:
    """Each direction is read to its own end, so an alert that crosses a close is still recorded."""

    def __init__(self, client: socket.socket, server: socket.socket) -> None:
        self.sockets: dict[Side, socket.socket] = {CLIENT: client, SERVER: server}
        self.chunks: list[tuple[Side, bytes]] = []
        self.problem: str | None = None
        self._ended: set[Side] = set()
        self._last_heard = time.monotonic()

    def run(self, timeout: float) -> None:
        deadline = time.monotonic() + timeout
        threads = [
            threading.Thread(target=self._forward, args=(side, deadline), daemon=True)
            for side in self.sockets
        ]
        try:
            for thread in threads:
                thread.start()
            self._wait(threads, deadline)
            if not self._ended:
                self.problem = f"timed out after {timeout:g} s with both peers still connected"
        finally:
            for sock in self.sockets.values():
                sockets.shut_down(sock, socket.SHUT_RDWR)
            for thread in threads:
                thread.join(sockets.PATIENCE)
            for sock in self.sockets.values():
                sock.close()

    def _wait(self, threads: Iterable[threading.Thread], deadline: float) -> None:
        for thread in threads:
            while thread.is_alive() and time.monotonic() < deadline:
                # A client may hold its socket open long after the server has gone.
                if SERVER in self._ended and time.monotonic() - self._last_heard > sockets.PATIENCE:
                    return
                thread.join(_POLL)

    def _forward(self, sender: Side, deadline: float) -> None:
        source, target = self.sockets[sender], self.sockets[peer_of(sender)]
        sockets.without_delay(target)
        size = 0
        while data := sockets.receive(source, deadline - time.monotonic()):
            size += len(data)
            if size > limits.CONNECTION_BYTES:
                self.problem = (
                    f"the {sender} sent over the limit of {limits.CONNECTION_BYTES >> 20} MiB"
                )
                break
            self.chunks.append((sender, data))  # before it is passed on, so before any answer
            self._last_heard = time.monotonic()
            sockets.send(target, data, deadline - time.monotonic())
        if data is not None:
            self._last_heard = time.monotonic()
            self._ended.add(sender)
            sockets.shut_down(target, socket.SHUT_WR)
