"""One call of the stand-in, as its worker sees it. start.py is the other end.

The shim's own process serves every call. Each takes up to six of its file descriptors, of which it
can use 1,024, or fewer under a lower `ulimit -n`. A call beyond that fails, or waits for another.
"""

import marshal
import os
import select
import socket
from collections.abc import Sequence
from contextlib import ExitStack

IDLE_SECONDS = 30.0
_STREAM_NAMES = ("/dev/stdin", "/dev/stdout", "/dev/stderr")


class Ended(Exception):
    """The stand-in's process is gone. A harness ends it with SIGKILL."""


class Call:
    """Its arguments, files and standard streams. `stack` closes the streams.

    Waiting for a stream or a socket to be ready raises Ended as soon as the stand-in is gone.
    """

    def __init__(self, stack: ExitStack, link: socket.socket, streams: list[int]) -> None:
        self.link = link
        for stream in streams:
            stack.callback(os.close, stream)
        self.stdin, self.stdout, self.stderr = streams
        with link.makefile("rb") as reader:
            arguments, files, self._folder = marshal.load(reader)
        self.arguments: list[str] = arguments
        self.files: dict[str, bytes | str] = files  # a string says why one cannot be read
        self.complaint = b""

    def path(self, name: str) -> str:
        """Our path for the file that has this name in the stand-in's process."""
        for number, stream in enumerate((self.stdin, self.stdout, self.stderr)):
            if name in (_STREAM_NAMES[number], f"/dev/fd/{number}"):
                return f"/dev/fd/{stream}"
        return os.path.join(self._folder, name)

    def write(self, stream: int, data: bytes | bytearray | str) -> None:
        """In pieces that fit a ready pipe, since the stream's mode is the harness's to set."""
        rest = memoryview(os.fsencode(data) if isinstance(data, str) else data)
        while rest:
            self._wait_to_write(stream)
            rest = rest[os.write(stream, rest[: select.PIPE_BUF]) :]

    def complain(self, reason: object) -> None:
        """The stand-in prints this itself as it exits, because its streams may be full now."""
        self.complaint = os.fsencode(f"openssl (tlsreplay stand-in): {reason}\n")

    def _wait_to_write(self, target: int) -> None:
        ended, ready, _ = select.select([self.link], [target], [], IDLE_SECONDS)
        if ended:
            raise Ended
        if not ready:
            raise TimeoutError(f"timed out after {IDLE_SECONDS:g} s waiting for a reader")

    def wait(self, sources: Sequence[socket.socket | int], seconds: float) -> bool:
        """Whether one of them could be read before the time ran out."""
        watched: list[socket.socket | int] = [*sources, self.link]
        ready = select.select(watched, [], [], seconds)[0]
        if self.link in ready:
            raise Ended
        return bool(ready)
