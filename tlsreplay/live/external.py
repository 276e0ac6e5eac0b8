"""A real peer, run as a child process for one case or scenario."""

import os
import re
import signal
import socket
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from functools import partial
from typing import IO, TypeVar

from tlsreplay.addresses import LOOPBACK
from tlsreplay.errors import Error, UsageError
from tlsreplay.live import sockets
from tlsreplay.live.channel import Channel, Listener
from tlsreplay.live.tcp import TcpChannel
from tlsreplay.protocol.state import TLS, Transport
from tlsreplay.sides import CLIENT, Side

T = TypeVar("T")
_POLL = 0.01
_OUTPUT_BYTES = 4000
_EXIT_SECONDS = 5.0
_SERVER_SETTLE_SECONDS = 0.3
# It kills its process group once its input ends, which is so even if we are killed outright.
_GUARD = ["/bin/sh", "-c", "read _; kill -s KILL 0"]


def free_port(transport: Transport = TLS) -> int:
    with (sockets.bind_udp if transport.has_datagrams else sockets.bind_tcp)(
        (LOOPBACK, 0)
    ) as probe:
        return int(probe.getsockname()[1])


def filled(command: list[str], values: Mapping[str, Callable[[], str]]) -> list[str]:
    """Replace each {placeholder}. Other braces stay: an argument may be a program's source."""
    placeholder = re.compile(r"\{(" + "|".join(values) + r")\}")
    return [placeholder.sub(lambda found: values[found[1]](), word) for word in command]


class External:
    """It runs in a process group of its own, and all of that ends with `stack`."""

    def __init__(
        self,
        stack: ExitStack,
        side: Side,
        command: list[str],
        text: str,
        folder: str,
        environment: Mapping[str, str],
        keep_input_open: bool = False,
    ) -> None:
        if not hasattr(os, "killpg"):
            raise Error(f"running the {side}'s command needs a POSIX system")
        self.side = side
        # A server such as `openssl s_server` stops at the end of its input.
        self._keeps_input_open = keep_input_open or side != CLIENT
        self._output = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        guard = stack.enter_context(
            subprocess.Popen(_GUARD, stdin=subprocess.PIPE, process_group=0)
        )
        try:
            self._process = subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                stdout=self._output,
                stderr=subprocess.STDOUT,
                cwd=folder or None,
                env={**os.environ, **environment},
                process_group=guard.pid,
                bufsize=0,
            )
        except OSError as error:
            raise UsageError(f"cannot run the {side} {command[0]!r}: {error.strerror}") from None
        stack.callback(self._end, guard.pid)
        assert self._process.stdin is not None
        self._input = self._process.stdin
        # In a thread, since a peer need not read its input until it is connected, or ever.
        threading.Thread(target=self._feed, args=(self._input, text.encode()), daemon=True).start()

    def _feed(self, pipe: IO[bytes], data: bytes) -> None:
        with suppress(OSError, ValueError):
            while data:
                data = data[pipe.write(data) :]
        if not self._keeps_input_open:
            pipe.close()

    def end_input(self) -> None:
        self._input.close()

    def _end(self, group: int) -> None:
        with suppress(ProcessLookupError, PermissionError):  # as macOS says of an empty group
            os.killpg(group, signal.SIGKILL)
        self._process.kill()  # in case it has left the group
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(_EXIT_SECONDS)
        self._input.close()

    def settle(self, failed: bool = False) -> None:
        """Let a client write its session and exit, and a server say why a handshake failed."""
        self.wait(sockets.PATIENCE if self.side == CLIENT else _SERVER_SETTLE_SECONDS * failed)

    def wait(self, seconds: float) -> None:
        """Until it exits, or for so long."""
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(seconds)

    @property
    def exit_code(self) -> int | None:
        return self._process.poll()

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
        code = self._process.poll()
        return [f"the {self.side} exited with status {code}", *self.output] if code else []

    @property
    def output(self) -> list[str]:
        """The last of what it has printed, under a heading."""
        size = os.fstat(self._output.fileno()).st_size
        tail = os.pread(self._output.fileno(), _OUTPUT_BYTES, max(0, size - _OUTPUT_BYTES))
        lines = tail.decode("utf-8", "replace").rstrip().expandtabs().splitlines()
        heading = f"the {self.side} printed{', at the end' if size > len(tail) else ''}:"
        return [heading, *(f"  {line}" for line in lines)] if lines else []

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

        listener.has_client_left = lambda: self.exit_code is not None
        return self._until(attempt, timeout, "connect to")

    def _until(self, attempt: Callable[[], T], timeout: float, verb: str) -> T:
        deadline, what = time.monotonic() + timeout, f"{verb} {LOOPBACK}:{{port}}"
        while time.monotonic() < deadline:
            code = self._process.poll()
            next_try = time.monotonic() + _POLL
            with suppress(OSError):
                return attempt()
            if code is not None:
                raise Error(f"the {self.side} exited with status {code} and did not {what}")
            time.sleep(max(0, next_try - time.monotonic()))
        raise Error(f"timed out after {timeout:g} s waiting for the {self.side} to {what}")
