"""Serving every call of the stand-in from this process, which has imported all that they need.

Each call has a thread and a double of its own. Go's harness gives up on `openssl s_server` 75 ms
after starting it, which on a busy machine is less than Python takes to start. So the stand-in's
shell script first writes a notice to a named pipe, upon which we listen for it. We also read its
files then, because the harness deletes them as soon as it has connected.
"""

import os
import select
import socket
import threading
import time
from contextlib import ExitStack, closing, suppress
from typing import NamedTuple

from tlsreplay.addresses import LOOPBACK
from tlsreplay.errors import UsageError
from tlsreplay.shim import commands, start
from tlsreplay.shim.call import Call, Ended

_CALL_SECONDS = 5


class _Prepared(NamedTuple):
    """What was done upon a notice, before the call of `s_server` came."""

    files: dict[str, bytes | str]
    listener: socket.socket | str  # or why there is none

    def close(self) -> None:
        if isinstance(self.listener, socket.socket):
            # Closing alone would not free the port while a worker waits for a client.
            with suppress(OSError):
                self.listener.shutdown(socket.SHUT_RDWR)
            self.listener.close()


class Workers:
    """`stack` closes the pipe and the socket, which are made in `folder`."""

    def __init__(self, stack: ExitStack, folder: str, seed: str) -> None:
        self.seed = seed
        self.notices_path, self.calls_path = (os.path.join(folder, n) for n in ("notices", "calls"))
        self._calls = stack.enter_context(socket.socket(socket.AF_UNIX))
        try:
            self._calls.bind(self.calls_path)
        except OSError as error:
            raise UsageError(f"cannot make a socket in {folder} ({error}); set TMPDIR") from None
        self._calls.listen(socket.SOMAXCONN)
        os.mkfifo(self.notices_path)
        self._notices = os.open(self.notices_path, os.O_RDWR | os.O_NONBLOCK)
        stack.callback(os.close, self._notices)
        self._unread = b""
        self._prepared: dict[int, _Prepared] = {}  # by the stand-in's process id

    def serve(self, seconds: float) -> None:
        """Wait so long for a notice or a call, and attend to it."""
        ready = select.select([self._notices, self._calls.fileno()], [], [], seconds)[0]
        self._forget_ended()
        self._read_notices()  # a call's notice comes before it
        if self._calls.fileno() in ready:
            try:
                self._start_worker(self._calls.accept()[0])
            except OSError:  # the call may have to wait until another frees a file descriptor
                time.sleep(seconds)

    def _read_notices(self) -> None:
        """A notice is words that each end in NUL: a count, a process id, a folder, arguments."""
        with suppress(BlockingIOError):
            self._unread += os.read(self._notices, 1 << 16)
        *words, rest = self._unread.split(b"\0")
        while words and len(words) >= (size := 3 + int(words[0])):
            _, pid, folder, *arguments = map(os.fsdecode, words[:size])
            self._prepared[int(pid)], words = _prepare(folder, arguments), words[size:]
        self._unread = b"\0".join([*words, rest])

    def _start_worker(self, link: socket.socket) -> None:
        link.settimeout(_CALL_SECONDS)
        number, streams, _, _ = socket.recv_fds(link, 8, 3)
        pid = int.from_bytes(number)
        arguments = link, streams, self._prepared.get(pid, _Prepared({}, "")), self.seed
        threading.Thread(target=_work, args=arguments, daemon=True).start()

    def _forget_ended(self) -> None:
        """A harness that has ended one stand-in needs its port for the next.

        Its worker cannot be relied on to free it, since a write to a terminal may block.
        """
        for pid in [pid for pid in self._prepared if not _is_running(pid)]:
            self._prepared.pop(pid).close()


def _is_running(pid: int) -> bool:
    with suppress(ProcessLookupError):
        os.kill(pid, 0)
        return True
    return False


def _prepare(folder: str, arguments: list[str]) -> _Prepared:
    """A pipe, or a path such as /dev/stdin, is left for the stand-in to read."""
    paths = {path: os.path.join(folder, path) for path in start.named_files(arguments).values()}
    files = {
        path: start.content(whole)
        for path, whole in paths.items()
        if os.path.isfile(whole) and not whole.startswith("/dev/")
    }
    address = start.flag_values(arguments).get("-accept", "4433")
    host, _, port = address.rpartition(":")
    if host not in ("", "localhost", LOOPBACK) or not port.isdecimal() or int(port) > 65535:
        reason = "it binds loopback only; give PORT or 127.0.0.1:PORT"
    else:
        try:
            return _Prepared(files, socket.create_server((LOOPBACK, int(port))))
        except OSError as error:
            reason = os.strerror(error.errno or 0)
    return _Prepared(files, f"-accept {address}: {reason}")


def _work(link: socket.socket, streams: list[int], prepared: _Prepared, seed: str) -> None:
    with link, suppress(Ended, EOFError, OSError, ValueError):
        with ExitStack() as stack, closing(prepared):
            call = Call(stack, link, streams)
            call.files |= prepared.files
            code = commands.run(call, seed, prepared.listener)
        link.sendall(bytes([code]) + call.complaint)
