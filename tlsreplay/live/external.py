"""A real peer, run as a child process for one case or scenario."""

import signal
import socket
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import TypeVar

from tlsreplay.addresses import LOOPBACK
from tlsreplay.errors import Error
from tlsreplay.live import sockets
from tlsreplay.live.channel import Channel, Listener
from tlsreplay.live.process import Process
from tlsreplay.live.tcp import TcpChannel
from tlsreplay.protocol.state import TLS, Transport
from tlsreplay.sides import CLIENT, Side

T = TypeVar("T")
_POLL = 0.01
_SHOWN_CHARACTERS = 2000  # of the start of its output, and of the end
_SERVER_SETTLE_SECONDS = 0.3


def free_port(transport: Transport = TLS) -> int:
    with (sockets.bind_udp if transport.has_datagrams else sockets.bind_tcp)(
        (LOOPBACK, 0)
    ) as probe:
        return int(probe.getsockname()[1])


class External(Process):
    """It is given `text` to read. A server's input stays open, or `openssl s_server` would stop."""

    def __init__(
        self,
        side: Side,
        command: list[str],
        text: str = "",
        folder: str = "",
        environment: Mapping[str, str] = {},
        keep_input_open: bool = False,
    ) -> None:
        keep_input_open = keep_input_open or side != CLIENT
        super().__init__(f"the {side}", command, environment, folder, text, keep_input_open)
        self.side = side

    def settle(self, failed: bool = False) -> None:
        """Let a client write its session and exit, and a server say why a handshake failed."""
        self.wait(sockets.PATIENCE if self.side == CLIENT else _SERVER_SETTLE_SECONDS * failed)

    @property
    def crash(self) -> str | None:
        """The signal that killed it, in words. Writing to a closed socket is no crash."""
        code = self.exit_code or 0
        if code >= 0 or code == -signal.SIGPIPE:
            return None
        return f"the {self.side} was killed by signal {-code} ({signal.strsignal(-code)})"

    @property
    def complaint(self) -> list[str]:
        """Its status and output, if it has exited with an error."""
        code = self.exit_code
        return [f"the {self.side} exited with status {code}", *self.output] if code else []

    @property
    def output(self) -> list[str]:
        """The start and the end of what it has printed, under a heading."""
        text = self.printed.rstrip()
        if len(text) > 2 * _SHOWN_CHARACTERS:
            text = f"{text[:_SHOWN_CHARACTERS]}\n[...]\n{text[-_SHOWN_CHARACTERS:]}"
        lines = [f"  {line}" for line in text.expandtabs().splitlines()]
        return [f"the {self.side} printed:", *lines] if lines else []

    def dial(self, port: int, timeout: float, transport: Transport = TLS) -> Channel:
        """Connect to this server, once it listens. Over UDP, the first `send` does the waiting."""
        address = LOOPBACK, port
        if transport.has_datagrams:
            channel = sockets.dial_udp(address)
            channel.insist = lambda send: self._until(send, timeout, "listen on")
            return channel
        connect = partial(socket.create_connection, address, timeout)
        return TcpChannel(self._until(connect, timeout, "listen on"))

    def accept(self, listener: Listener, timeout: float) -> Channel:
        """Take this client's connection."""

        def attempt() -> Channel:
            if not (channel := listener.accept(_POLL)):
                raise TimeoutError
            return channel

        listener.has_client_left = self.has_exited
        return self._until(attempt, timeout, "connect to")

    def _until(self, attempt: Callable[[], T], timeout: float, verb: str) -> T:
        deadline, what = time.monotonic() + timeout, f"{verb} {LOOPBACK}:{{port}}"
        while time.monotonic() < deadline:
            code = self.exit_code
            next_try = time.monotonic() + _POLL
            with suppress(OSError):
                return attempt()
            if code is not None:
                raise Error(f"the {self.side} exited with status {code} and did not {what}")
            time.sleep(max(0, next_try - time.monotonic()))
        raise Error(f"timed out after {timeout:g} s waiting for the {self.side} to {what}")
