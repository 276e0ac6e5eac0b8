"""What Ctrl-C, SIGTERM and SIGHUP do to a command that has something to clean up or to save."""

import os
import signal
import stat
from collections.abc import Callable


def interrupt_on_sigterm() -> None:
    """So that a kill cleans up as Ctrl-C does. Also where a shell started us ignoring Ctrl-C."""
    _handle(_interrupt)


def on_interrupt(wind_down: Callable[[], None]) -> None:
    """Let the next of those signals end the work in order. One more interrupts that."""

    def once() -> None:
        interrupt_on_sigterm()
        wind_down()

    _handle(once)


def _interrupt() -> None:
    raise KeyboardInterrupt


def _handle(action: Callable[[], None]) -> None:
    has_terminal = any(map(os.isatty, (0, 1, 2)))

    def hang_up(number: int, frame: object) -> None:
        signal.signal(number, signal.SIG_IGN)  # both the kernel and the shell send one
        if has_terminal:
            _discard_output()
        action()

    for number in signal.SIGTERM, signal.SIGINT:
        signal.signal(number, lambda number, frame: action())
    if os.name == "posix" and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as by nohup
        signal.signal(signal.SIGHUP, hang_up)


def _discard_output() -> None:
    """The terminal has gone, and a pipeline with it. A failed print must not stop the saving."""
    with open(os.devnull, "wb") as nowhere:
        for stream in 1, 2:
            if not stat.S_ISREG(os.fstat(stream).st_mode):
                os.dup2(nowhere.fileno(), stream)
