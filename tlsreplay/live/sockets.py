"""Addresses, and running a connection over a socket. Every wait has a deadline."""

import socket
import struct
import time
from contextlib import suppress

from tlsreplay.endpoint.connection import Connection, Result
from tlsreplay.errors import Error, UsageError

Address = tuple[str, int]

LOOPBACK = "127.0.0.1"
PATIENCE = 1.0  # seconds of silence after which a peer that owes us nothing has finished
READ_BYTES = 1 << 16


def parse_address(address: str | Address) -> Address:
    """HOST:PORT, [IPv6]:PORT, or for loopback :PORT or PORT."""
    if not isinstance(address, str):
        return address[0], address[1]
    host, _, port = address.rpartition(":")
    if not (port.isascii() and port.isdecimal() and len(port) < 6 and int(port) < 65536):
        raise UsageError(f"{address!r} is not HOST:PORT")
    return host.strip("[]") or LOOPBACK, int(port)


def format_address(address: Address) -> str:
    host, port = address[:2]
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def listen(address: Address) -> socket.socket:
    family = socket.AF_INET6 if ":" in address[0] else socket.AF_INET
    try:
        return socket.create_server(address, family=family, backlog=512)
    except (OSError, TypeError) as error:
        raise UsageError(f"cannot listen on {format_address(address)}: {_reason(error)}") from None


def accept(listener: socket.socket, timeout: float) -> socket.socket:
    listener.settimeout(timeout)
    try:
        return listener.accept()[0]
    except TimeoutError:
        raise Error(f"timed out after {timeout:g} s waiting for a client to connect") from None


def dial(address: Address, timeout: float) -> socket.socket:
    try:
        return socket.create_connection(address, timeout)
    except (OSError, UnicodeError) as error:
        raise Error(f"cannot connect to {format_address(address)}: {_reason(error)}") from None


def _reason(error: Exception) -> str:
    return str(getattr(error, "strerror", None) or error).partition(" (while")[0]


def receive(sock: socket.socket, seconds: float) -> bytes | None:
    """None after a silence; no bytes once the peer has closed or reset the connection."""
    if seconds <= 0:
        return None
    try:
        sock.settimeout(seconds)
        return sock.recv(READ_BYTES)
    except TimeoutError:
        return None
    except OSError:
        return b""


def send(sock: socket.socket, data: bytes, seconds: float) -> None:
    """In one write. A peer that has gone may have left an alert to read, so that is no error."""
    if data:
        with suppress(OSError):
            sock.settimeout(max(seconds, 0.001))
            sock.sendall(data)


def shut_down(sock: socket.socket, how: int) -> None:
    with suppress(OSError):
        sock.shutdown(how)


def without_delay(sock: socket.socket) -> None:
    with suppress(OSError):
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)


def run(sock: socket.socket, connection: Connection, timeout: float) -> Result:
    """Play a whole connection within `timeout` seconds, and close the socket."""
    deadline = time.monotonic() + timeout
    with sock:
        without_delay(sock)
        send(sock, connection.exchange(), timeout)
        while (state := connection.state) not in ("closed", "reset"):
            left = deadline - time.monotonic()
            if state == "closing":
                # Closing with the peer's bytes unread would reset it, and lose our last alert.
                shut_down(sock, socket.SHUT_WR)
            data = receive(sock, left if state == "waiting" else min(left, PATIENCE))
            if data:
                send(sock, connection.exchange(data), left)
            elif data is not None:
                send(sock, connection.end_of_stream(), left)
                break
            elif state == "listening":
                send(sock, connection.silence(), left)
            else:
                if state == "waiting":
                    connection.time_out(timeout)
                break
        if state == "reset":
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    return connection.close()
