"""A real peer, run as a child process for one case."""

import os
import re
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Self

from tlsreplay.errors import Error
from tlsreplay.live import sockets
from tlsreplay.sides import CLIENT, Side

_POLL = 0.01
_OUTPUT_BYTES = 4000


def free_port() -> int:
    with sockets.listen((sockets.LOOPBACK, 0)) as probe:
        return int(probe.getsockname()[1])


class External:
    """It leads its own process group, so that whatever it starts ends with it."""

    def __init__(
        self,
        side: Side,
        command: list[str],
        fill: dict[str, Callable[[], str]],
        text: str,
        folder: str,
    ) -> None:
        self.side = side
        placeholder = re.compile(r"\{(" + "|".join(fill) + r")\}")
        self.command = [placeholder.sub(lambda match: fill[match[1]](), word) for word in command]
        self._output = tempfile.TemporaryFile()  # noqa: SIM115
        try:
            self._process = subprocess.Popen(
                self.command,
                stdin=subprocess.PIPE,
                stdout=self._output,
                stderr=subprocess.STDOUT,
                cwd=folder or None,
                start_new_session=True,
                bufsize=0,
            )
        except OSError as error:
            self._output.close()
            raise Error(f"cannot run the {side} {self.command[0]!r}: {error.strerror}") from None
        assert self._process.stdin is not None
        self._input = self._process.stdin
        os.set_blocking(self._input.fileno(), False)
        with suppress(OSError):
            self._input.write(text.encode())
        if side == CLIENT:  # a server such as `openssl s_server` stops at the end of its input
            self._input.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._input.close()
        self._output.close()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(5)

    def settle(self) -> None:
        """Give a client a moment to write its session and key log, and exit."""
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(sockets.PATIENCE if self.side == CLIENT else 0)

    @property
    def output(self) -> str:
        size = os.fstat(self._output.fileno()).st_size
        tail = os.pread(self._output.fileno(), _OUTPUT_BYTES, max(0, size - _OUTPUT_BYTES))
        return tail.decode("utf-8", "replace").rstrip()

    def dial(self, port: int, timeout: float) -> socket.socket:
        """Connect to this server, once it listens."""
        return self._until(
            lambda: socket.create_connection((sockets.LOOPBACK, port), timeout), timeout, "listen"
        )

    def accept(self, listener: socket.socket, timeout: float) -> socket.socket:
        """Take this client's connection."""
        listener.setblocking(False)
        return self._until(lambda: listener.accept()[0], timeout, "connect")

    def _until(
        self, attempt: Callable[[], socket.socket], timeout: float, verb: str
    ) -> socket.socket:
        deadline = time.monotonic() + timeout
        while time.monotonic() < deadline:
            code = self._process.poll()
            with suppress(OSError):
                return attempt()
            if code is not None:
                raise Error(f"the {self.side} exited with status {code} and did not {verb}")
            time.sleep(_POLL)
        raise Error(f"timed out after {timeout:g} s waiting for the {self.side} to {verb}")
