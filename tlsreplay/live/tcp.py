"""A channel and a listener over TCP."""

import socket
import struct
from contextlib import ExitStack, suppress
from selectors import EVENT_READ, EVENT_WRITE

from tlsreplay.live.channel import READ_BYTES, Channel, Interest, Listener, wait

_SPARE_DESCRIPTORS = 8


class TcpChannel(Channel):
    """Reads while it writes, so that a peer that does not cannot lock both sides up."""

    def __init__(self, sock: socket.socket) -> None:
        self._sock, self._unsent, self._is_finished = sock, bytearray(), False
        sock.setblocking(False)
        with suppress(OSError):
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    @property
    def interest(self) -> Interest:
        return {self._sock: EVENT_READ * (not self.ended) | EVENT_WRITE * self.is_backed_up}

    def send(self, data: bytes) -> None:
        self._unsent += data
        try:
            del self._unsent[: self._sock.send(self._unsent) if self._unsent else 0]
            if self._is_finished and not self._unsent:
                self._sock.shutdown(socket.SHUT_WR)
        except BlockingIOError:
            pass
        except OSError:
            self._unsent.clear()
        self.is_backed_up = bool(self._unsent)

    def read(self) -> bytes | None:
        self.send(b"")
        try:
            data = None if self.ended else self._sock.recv(READ_BYTES)
        except BlockingIOError:
            return None
        except OSError:
            data = None
        self.ended = not data
        return data or None

    def finish(self) -> None:
        self._is_finished = True
        self.send(b"")

    def reset(self) -> None:
        self._sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))

    def drain(self, seconds: float) -> None:
        """Give the peer this long to take what is left."""
        with suppress(OSError):
            self._sock.settimeout(seconds)
            self._sock.sendall(self._unsent)

    def close(self) -> None:
        self._sock.close()


class TcpListener(Listener):
    def __init__(self, sock: socket.socket) -> None:
        super().__init__(sock)
        self._sock = sock
        self._wake, self._woken = socket.socketpair()
        sock.setblocking(False)

    def accept(self, seconds: float) -> TcpChannel | None:
        """Raises OSError, and leaves the client in the backlog, if few descriptors are left."""
        wait({self._sock: EVENT_READ, self._woken: EVENT_READ}, seconds)
        with ExitStack() as spares:  # imports need some, and so does saving a file
            for _ in range(_SPARE_DESCRIPTORS):
                spares.enter_context(socket.socket())
        with suppress(BlockingIOError, ConnectionAbortedError):
            return TcpChannel(self._sock.accept()[0])
        return None

    def interrupt(self) -> None:
        super().interrupt()
        self._wake.close()

    def close(self) -> None:
        for sock in self._sock, self._wake, self._woken:
            sock.close()
