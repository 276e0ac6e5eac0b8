"""The one way to run a user's command, so that nothing of it outlives its use."""

import os
import select
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from subprocess import DEVNULL, PIPE, STDOUT
from typing import IO, Self

from tlsreplay import limits
from tlsreplay.errors import UsageError

_POLL = 0.02
_EXIT_SECONDS = 5.0
_HALF = limits.OUTPUT_BYTES // 2
_AROUND_CUT = 2000
# It is told of a process group, and kills that once its input ends: even if we are killed outright.
_GUARD = ["/bin/sh", "-c", 'read group || exit; read _; kill -s KILL -- "-$group"']


class Process:
    """A command in a session of its own. Its whole process group is killed at the end of `with`.

    Given `text`, the command reads that and its output is kept. Otherwise it shares our streams.
    A process group alone would not do for that, since one in the background may not read a
    terminal. `name` is what errors call it, as in "the client".
    """

    def __init__(
        self,
        name: str,
        command: Sequence[str],
        environment: Mapping[str, str],
        folder: str = "",
        text: str | None = None,
        keep_input_open: bool = False,
    ) -> None:
        if os.name != "posix":
            raise UsageError(f"running {name} needs a POSIX system, such as Linux, macOS or WSL")
        with ExitStack() as stack:
            guard = stack.enter_context(
                subprocess.Popen(_GUARD, 0, stdin=PIPE, stderr=DEVNULL, start_new_session=True)
            )
            try:
                self._child = subprocess.Popen(
                    command,
                    stdin=None if text is None else PIPE,
                    stdout=None if text is None else PIPE,
                    stderr=None if text is None else STDOUT,
                    cwd=folder or None,
                    env={**os.environ, **environment},
                    start_new_session=True,
                    bufsize=0,
                )
            except OSError as error:
                raise UsageError(f"cannot run {name} {command[0]!r}: {error.strerror}") from None
            stack.callback(self._kill, guard)
            assert guard.stdin is not None
            guard.stdin.write(b"%d\n" % self._child.pid)
            pipe = self._child.stdout
            self._printed = _Output(pipe, self.output_was_cut) if pipe else None
            if text is not None:
                # In a thread, since a peer need not read its input until it is connected, or ever.
                feeding = text.encode(), keep_input_open
                threading.Thread(target=self._feed, args=feeding, daemon=True).start()
            self._ending = stack.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._ending.close()

    def _kill(self, guard: subprocess.Popen[bytes]) -> None:
        self.send_signal(signal.SIGKILL)
        guard.kill()
        self.wait(_EXIT_SECONDS)
        self.end_input()

    def _feed(self, data: bytes, keep_open: bool) -> None:
        with suppress(OSError, ValueError):
            while data and self._child.stdin:
                data = data[self._child.stdin.write(data) :]
        if not keep_open:
            self.end_input()

    def end_input(self) -> None:
        if self._child.stdin:
            self._child.stdin.close()

    def send_signal(self, number: int) -> None:
        """To the command and its children, as a terminal would send it."""
        with suppress(ProcessLookupError, PermissionError):  # as macOS says of an empty group
            os.killpg(self._child.pid, number)

    def wait(self, seconds: float, stop: threading.Event | None = None) -> None:
        """Until it exits, or for so long, or until `stop` is set."""
        deadline = time.monotonic() + seconds
        while not self.has_exited() and time.monotonic() < deadline:
            if stop and stop.is_set():
                return
            with suppress(subprocess.TimeoutExpired):
                self._child.wait(_POLL)

    def has_exited(self) -> bool:
        return self.exit_code is not None

    @property
    def exit_code(self) -> int | None:
        """Negative for a signal, and None while it runs."""
        return self._child.poll()

    @property
    def printed(self) -> str:
        """What it and its children have printed so far. Past the limit, the middle is left out."""
        return self._printed.text() if self._printed else ""

    def output_was_cut(self, before: str, after: str) -> None:
        """The last chance to see what `printed` leaves out: the text around the cut, both ways."""


class _Output:
    """Reads a pipe to its end, so that no writer blocks, and keeps the first and the last bytes."""

    def __init__(self, pipe: IO[bytes], on_cut: Callable[[str, str], None]) -> None:
        self._pipe, self._kept, self._left_out = pipe, bytearray(), 0
        self._on_cut = on_cut
        self._lock = threading.Lock()
        os.set_blocking(pipe.fileno(), False)
        threading.Thread(target=self._follow, daemon=True).start()

    def _follow(self) -> None:
        readable = select.poll()
        with suppress(ValueError):  # `text` may have met the end already
            readable.register(self._pipe, select.POLLIN)
        while not self._pipe.closed:
            readable.poll(1000)
            with self._lock:
                self._read()

    def _read(self) -> None:
        """All that the pipe holds just now."""
        data = None if self._pipe.closed else self._pipe.read(limits.MIB)
        if data == b"":
            self._pipe.close()
        self._kept += data or b""
        if middle := self._kept[_HALF:-_HALF]:
            around = slice(_HALF - _AROUND_CUT, _AROUND_CUT - _HALF)
            before = self._kept[around].decode(errors="replace")
            self._left_out += len(middle)
            del self._kept[_HALF:-_HALF]
            self._on_cut(before, self._kept[around].decode(errors="replace"))

    def text(self) -> str:
        with self._lock:
            self._read()
            gap = b"\n[%d bytes left out]\n" % self._left_out if self._left_out else b""
            return (self._kept[:_HALF] + gap + self._kept[_HALF:]).decode(errors="replace")
