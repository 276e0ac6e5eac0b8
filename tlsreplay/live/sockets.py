"""Listening and connecting, over whichever of TCP and UDP a transport uses."""

import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tlsreplay.addresses import Address, format_address
from tlsreplay.errors import Error, UsageError
from tlsreplay.live.channel import BACKLOG, Channel, Listener
from tlsreplay.live.tcp import TcpChannel, TcpListener
from tlsreplay.live.udp import UdpChannel, UdpListener
from tlsreplay.protocol.state import TLS, Transport
from tlsreplay.transport.links import LINKS

PATIENCE = 1.0  # seconds that a peer or a thread is given to finish
LONGEST_TIMEOUT = 86400


def checked_timeout(seconds: float) -> float:
    if not (isinstance(seconds, int | float) and 0 < seconds <= LONGEST_TIMEOUT):
        raise UsageError(f"a timeout is over 0 and at most {LONGEST_TIMEOUT} s, not {seconds!r}")
    return seconds


def listen(address: Address, transport: Transport = TLS) -> Listener:
    if transport.has_datagrams:
        return UdpListener(bind_udp(address), LINKS[transport.name].attempt_in)
    return TcpListener(bind_tcp(address))


def accept(listener: Listener, timeout: float) -> Channel:
    if not (channel := listener.accept(timeout)):
        raise Error(f"timed out after {timeout:g} s waiting for a client to connect")
    return channel


def dial(address: Address, timeout: float, transport: Transport = TLS) -> Channel:
    return dial_udp(address) if transport.has_datagrams else dial_tcp(address, timeout)


def dial_tcp(address: Address, timeout: float) -> TcpChannel:
    with _explained(Error, "connect to", address):
        return TcpChannel(socket.create_connection(address, timeout))


def dial_udp(address: Address) -> UdpChannel:
    with _explained(Error, "connect to", address):
        return UdpChannel(_udp(address, socket.socket.connect))


def bind_tcp(address: Address) -> socket.socket:
    with _explained(UsageError, "listen on", address):
        return socket.create_server(address, family=_family(address), backlog=BACKLOG)


def bind_udp(address: Address) -> socket.socket:
    with _explained(UsageError, "listen on", address):
        return _udp(address, socket.socket.bind)


def _udp(address: Address, attach: Callable[[socket.socket, Address], None]) -> socket.socket:
    sock = socket.socket(_family(address), socket.SOCK_DGRAM)
    try:
        attach(sock, address)
    except BaseException:
        sock.close()
        raise
    return sock


def _family(address: Address) -> socket.AddressFamily:
    """A name stands for its IPv4 address, since nothing tells whether a server has the other."""
    return socket.AF_INET6 if ":" in address[0] else socket.AF_INET


@contextmanager
def _explained(kind: type[Error], verb: str, address: Address) -> Iterator[None]:
    try:
        yield
    except (OSError, TypeError, UnicodeError, OverflowError) as error:
        reason = str(getattr(error, "strerror", None) or error).partition(" (while")[0]
        raise kind(f"cannot {verb} {format_address(address)}: {reason}") from None
