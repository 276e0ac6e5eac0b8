"""Telling from what a peer prints that it has a bug, even if it lives on or exits as usual.

An uncaught TLS or socket error is no bug: a small client may well end so when its handshake fails.
"""

import re
import signal
import struct
import time
from typing import NamedTuple

from tlsreplay.conformance.peer import Attempt
from tlsreplay.live.external import External

_FATAL_NAMES = ("SIGSEGV", "SIGABRT", "SIGILL", "SIGFPE", "SIGBUS", "SIGTRAP")
_FATAL_SIGNALS = [each for each in signal.Signals if each.name in _FATAL_NAMES]
_SHOWN_LINES = 8
_LINES_BEFORE = 6  # Python names the error last, after the calls that led to it
PYTHON_BUGS: tuple[type[Exception], ...] = (
    *(IndexError, KeyError, TypeError, AttributeError, NameError, UnboundLocalError),
    *(ZeroDivisionError, OverflowError, RecursionError, MemoryError, struct.error),
)
_PYTHON_NAMES = "|".join(r"struct\.error" if k is struct.error else k.__name__ for k in PYTHON_BUGS)
_JVM_NAMES = (
    r"NullPointer|\w*IndexOutOfBounds|NegativeArraySize|ClassCast|Arithmetic|BufferUnderflow"
    r"|BufferOverflow|StackOverflow|OutOfMemory"
)
_REPORTS = [
    # The sanitizers, Valgrind, and the C and C++ runtimes
    r"(?:ERROR|WARNING|SUMMARY): [A-Z]\w+Sanitizer",
    r"^\S+:\d+(?::\d+)?: runtime error: ",
    r"^==\d+== (?:Invalid (?:read|write|free)|Conditional jump or move depends)",
    r": Assertion .* failed|^Assertion failed: |\*\*\* (?:stack smashing|buffer overflow) detected",
    r"^(?:free\(\): |malloc\(\): |double free or corruption)",
    # A shell or a master process, of its child
    r"(?<![\w-])(?:Segmentation fault|Bus error|Illegal instruction|Floating point exception)\b",
    r"\(core dumped\)|: +\d+ (?:Aborted|Abort trap)\b",
    rf"exited on signal (?:{'|'.join(str(each.value) for each in _FATAL_SIGNALS)})\b",
    # Go, which catches a fatal signal and exits with 2, and Rust
    rf"^(?:{'|'.join(_FATAL_NAMES)}): .*\nPC=",
    r"(?:^panic|panic serving .*): (?:interface conversion: |assignment to entry in nil map"
    r"|(?:send on|close of) closed channel)",
    r"^panic: runtime error: |panic serving .*: runtime error: |^fatal error: |^WARNING: DATA RACE",
    r"index out of bounds: the len|range \w+ index \d+ out of range |slice index starts at \d+"
    r"|attempt to \w+ (?:\w+ )?with overflow|attempt to divide by zero|internal error: entered unr"
    r"|called `Option::unwrap\(\)` on a `None` value|has overflowed its stack",
    # Java and .NET
    rf'^Exception in thread ".*" java\.\w+\.(?:{_JVM_NAMES})(?:Exception|Error)',
    r"^Unhandled [Ee]xception[.:] System\.(?:NullReference|IndexOutOfRange|ArgumentOutOfRange"
    r"|InvalidCast|Overflow|DivideByZero)Exception",
    # JavaScript, Ruby and Erlang
    r"^(?:TypeError|RangeError|ReferenceError)\b.*(?=\n +at )",
    r"^\S+\.rb:\d+:in .*\((?:NoMethodError|TypeError|NameError|IndexError)\)$",
    r"exception error: (?:no function clause|no case clause|bad argument|an error occurred)",
    # Python, unless the program caught it and raised another
    rf"^(?P<python>{_PYTHON_NAMES})(?::.*)?$(?!\n\n(?:During handling|The above exception))",
]
_REPORT = re.compile("|".join(_REPORTS), re.MULTILINE)


class Report(NamedTuple):
    headline: str
    lines: list[str]  # its head, which names the error and the place


def find_report(printed: str) -> Report | None:
    """The first report of a bug in what a peer has printed."""
    for found in _REPORT.finditer(printed):
        before, after = printed[: found.start()].split("\n"), printed[found.start() :].split("\n")
        if not found["python"]:
            lines = [before[-1] + after[0], *after[1:_SHOWN_LINES]]
            return Report(lines[0].strip(), [line for line in lines if line.strip()])
        if len(before) > 1 and before[-2].startswith("  "):  # or it is only in a line of a log
            return Report(after[0].strip(), [*before[-_LINES_BEFORE - 1 : -1], after[0]])
    return None


class Watched(External):
    """A peer whose report of a bug is noticed, however much else it prints."""

    cut_report: Report | None = None  # the first that `printed` no longer holds whole

    def output_was_cut(self, before: str, after: str) -> None:
        if not self.cut_report and (report := find_report(before)) != find_report(after):
            self.cut_report = report


def crash_of(peer: Watched) -> Attempt | None:
    """How a command has crashed, if it has, with the head of its report."""
    printed = peer.printed  # first, since reading the rest may cut it
    report, code = peer.cut_report or find_report(printed), peer.exit_code
    crash = f"the {peer.side} crashed: {report.headline}" if report else peer.crash
    for number in _FATAL_SIGNALS:
        if not crash and code == 128 + number:
            crash = (
                f"the {peer.side} exited with status {code}, as a shell does after {number.name}"
            )
    head = [f"the {peer.side} printed:", *(f"  {line}" for line in report.lines)] if report else []
    return (
        Attempt(crash=crash, output=head or peer.output, ended=time.monotonic()) if crash else None
    )
