"""A channel and a listener over UDP. One `send` or `read` is one datagram."""

import queue
import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from selectors import EVENT_READ

from tlsreplay.addresses import Address, format_address
from tlsreplay.errors import Error
from tlsreplay.live.channel import BACKLOG, READ_BYTES, Channel, Interest, Listener, wait

_POLL = 0.05
_REFUSAL_SECONDS = 0.005  # in which a closed port on loopback has refused a datagram
_MOST_QUEUED = 4096  # datagrams of one client that its connection has not read yet
_MOST_REMEMBERED = 4096  # clients


class UdpChannel(Channel):
    """To a server. It ends once the server's port is closed."""

    def __init__(self, sock: socket.socket) -> None:
        self._sock, self._server = sock, sock.getpeername()
        # For a server that is starting, since UDP has no way to ask whether it listens but to
        # send. It is given the sending of the first datagram, and calls that until none is refused.
        self.insist: Callable[[Callable[[], None]], None] | None = None
        self._has_answer = False
        self._refusal: OSError | None = None
        sock.setblocking(False)

    @property
    def interest(self) -> Interest:
        return {self._sock: EVENT_READ}

    def send(self, data: bytes) -> None:
        insist, self.insist = self.insist, None
        try:
            if insist:
                insist(lambda: self._send_unless_refused(data))
            else:
                self._sock.send(data)
        except ConnectionRefusedError as error:
            self._refusal = error
        except OSError:
            pass  # it is lost, as it might be on any network

    def _send_unless_refused(self, data: bytes) -> None:
        self._sock.send(data)
        wait(self.interest, _REFUSAL_SECONDS)
        if self._sock.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR):
            raise ConnectionRefusedError

    def wait(self, seconds: float, others: Interest) -> bool:
        return bool(self._refusal) or super().wait(seconds, others)

    def read(self) -> bytes | None:
        try:
            data, self._has_answer = self._sock.recv(READ_BYTES), True
        except BlockingIOError:
            return self._end_if_refused()
        except OSError as error:  # it is reported before the datagrams that came ahead of it
            self._refusal = error
            return None
        return data

    def _end_if_refused(self) -> bytes | None:
        error, self._refusal = self._refusal, None
        if error and not self._has_answer:
            is_closed = isinstance(error, ConnectionRefusedError)
            reason = "nothing listens on that UDP port" if is_closed else error.strerror
            raise Error(f"cannot connect to {format_address(self._server)}: {reason}")
        self.ended = bool(error)
        return None

    def close(self) -> None:
        self._sock.close()


class UdpListener(Listener):
    """Sorts the datagrams of one port by client. The port stays open for those it has accepted.

    `attempt_in` is the link's: it tells which datagrams may open a connection.
    """

    def __init__(self, sock: socket.socket, attempt_in: Callable[[bytes], bytes | None]) -> None:
        super().__init__(sock)
        self.sock, self._attempt_in = sock, attempt_in
        sock.setblocking(False)
        self._clients: dict[Address, _Client] = {}
        self._new: queue.SimpleQueue[_Client | None] = queue.SimpleQueue()
        self._is_listening, self._lock = True, threading.Lock()
        self._open: set[_Client] = set()
        self._sorter = threading.Thread(target=self._sort, name="tlsreplay UDP", daemon=True)
        self._sorter.start()

    def accept(self, seconds: float) -> Channel | None:
        self.sort_arrivals()
        with suppress(queue.Empty):
            return self._new.get(timeout=0 if self.interrupted.is_set() else seconds)
        return None

    def interrupt(self) -> None:
        super().interrupt()
        self._new.put(None)

    def close(self) -> None:
        with self._lock:
            self._is_listening = False
        while not self._new.empty():
            self.release(self._new.get())
        self.release(None)

    def release(self, client: "_Client | None") -> None:
        """Once nobody needs the port, it is free when this returns."""
        with self._lock:
            self._open.discard(client)
        if not self._is_listening and not self._open:
            self._sorter.join(20 * _POLL)

    def _sort(self) -> None:
        with self.sock:
            while self._is_listening or self._open:
                if wait({self.sock: EVENT_READ}, _POLL):
                    self.sort_arrivals(1)

    def sort_arrivals(self, most: int = _MOST_QUEUED) -> None:
        """When this returns, what had reached the port is with its client."""
        with self._lock, suppress(OSError):
            for _ in range(most):
                self._route(*self.sock.recvfrom(READ_BYTES))

    def _route(self, data: bytes, address: Address) -> None:
        """Another attempt starts a new connection, even from the same address."""
        client, attempt = self._clients.get(address), self._attempt_in(data)
        is_new = attempt is not None and not (client and _agree(attempt, client.attempt))
        if is_new and self._is_listening:
            if len(self._open) >= BACKLOG:
                return
            self._clients.pop(address, None)
            client = self._clients[address] = _Client(self, address)
            self._open.add(client)
            self._new.put(client)
            if len(self._clients) > _MOST_REMEMBERED:
                oldest = next(a for a, old in self._clients.items() if old not in self._open)
                del self._clients[oldest]
        if client in self._open and client and client.inbox.qsize() < _MOST_QUEUED:
            client.attempt = client.attempt or attempt or b""
            client.inbox.put(data)


def _agree(one: bytes, other: bytes) -> bool:
    """A small datagram may hold only the start of what marks an attempt."""
    return one.startswith(other) or other.startswith(one)


class _Client(Channel):
    """To one client of a listener."""

    def __init__(self, listener: UdpListener, address: Address) -> None:
        self._listener, self._address = listener, address
        self.inbox: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self.attempt = b""
        self._next: bytes | None = None
        self._has_left = False

    def send(self, data: bytes) -> None:
        with suppress(OSError):
            self._listener.sock.sendto(data, self._address)

    def wait(self, seconds: float, others: Interest) -> bool:
        self._has_left = self._listener.has_client_left()
        if self._has_left:
            self._listener.sort_arrivals()  # its last words, which the sorter may not have got to
        with suppress(queue.Empty):
            self._next = self.inbox.get(timeout=_POLL if self._has_left else seconds)
        return self._has_left or self._next is not None

    def read(self) -> bytes | None:
        data, self._next = self._next, None
        self.ended = self._has_left and data is None
        return data

    def close(self) -> None:
        self._listener.release(self)
