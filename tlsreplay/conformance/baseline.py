"""A file of known failures. A line has a scenario's name, and after # the result that it excuses.

    tls13/certificate/certificate-name  # accepted
    tls13/finished/finished  # crashed (server): any comment

A side is named only where clients and servers have a scenario of that name.
"""

import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import NamedTuple, Self

from tlsreplay.conformance.judge import Outcome, Verdict
from tlsreplay.conformance.violations import is_violation_name
from tlsreplay.double.scenarios import Scenario
from tlsreplay.double.scenarios.by_transport import all_scenarios
from tlsreplay.double.scenarios.starttls import starttls_scenarios
from tlsreplay.errors import FormatError, UsageError
from tlsreplay.formats.store import write_atomically
from tlsreplay.formats.text import checked_line, normalised, read_file
from tlsreplay.sides import peer_of

_BADNESS: dict[str, int] = {
    "wrong-alert": 1,
    "tolerated": 2,
    "accepted": 3,
    "refused": 3,
    "violated": 3,
    "hung": 4,
    "crashed": 5,
}
_UNNAMED: Verdict = "accepted"  # what a line that names no result excuses
_COMMENT = re.compile(rf"(?:({'|'.join(_BADNESS)})\b(?: \((client|server)\))?[:,]?)?\s*(.*)")


class _Line(NamedTuple):
    text: str
    name: str = ""
    result: str | None = None
    side: str | None = None
    comment: str = ""

    @classmethod
    def parse(cls, text: str) -> Self:
        name, _, comment = (part.strip() for part in text.partition("#"))
        found = _COMMENT.match(comment)
        assert found is not None
        return cls(text, name, found[1], found[2], found[3])

    @classmethod
    def of(cls, outcome: Outcome, comment: str = "") -> Self:
        name = outcome.scenario.name
        side = f" ({peer_of(outcome.scenario.side)})" if _sides_by_name()[name] > 1 else ""
        return cls.parse(f"{name}  # {outcome.verdict}{side}{': ' if comment else ''}{comment}")

    def is_for(self, scenario: Scenario) -> bool:
        return self.name == scenario.name and self.side != scenario.side

    def excuses(self, outcome: Outcome) -> bool:
        badness = _BADNESS.get(outcome.verdict)
        is_no_worse = badness is not None and badness <= _BADNESS[self.result or _UNNAMED]
        return self.is_for(outcome.scenario) and is_no_worse


@cache
def _sides_by_name() -> Counter[str]:
    return Counter(scenario.name for scenario in all_scenarios(deep=True) + starttls_scenarios())


class Baseline:
    """It keeps the lines as they are, so that an update leaves the user's comments in place."""

    def __init__(self, lines: Sequence[str] = ()) -> None:
        self._lines = [_Line.parse(line) for line in lines]

    @classmethod
    def read(cls, path: str) -> Self:
        try:
            rows = normalised(read_file(path), path).splitlines()
            return cls([checked_line(row, path, number) for number, row in enumerate(rows, 1)])
        except FormatError as error:
            raise UsageError(str(error)) from None

    @classmethod
    def update(cls, path: str, outcomes: Sequence[Outcome], strict: bool) -> Self:
        """It reads the file anew, since another run may have updated it in the meantime."""
        with _locked(os.path.dirname(os.path.realpath(path))):
            baseline = cls.read(path) if os.path.exists(path) else cls()
            for outcome in outcomes:
                baseline._take(outcome, strict)
            write_atomically(path, (f"{line.text}\n".encode() for line in baseline._lines))
        return baseline

    @property
    def names(self) -> frozenset[str]:
        return frozenset(line.name for line in self._lines if line.name)

    def unknown(self) -> Iterator[tuple[int, str]]:
        """The number and name of each line that names no scenario."""
        for number, line in enumerate(self._lines, 1):
            if line.name and line.name not in _sides_by_name() and not is_violation_name(line.name):
                yield number, line.name

    def lists(self, scenario: Scenario) -> bool:
        return any(line.is_for(scenario) for line in self._lines)

    def excuses(self, outcome: Outcome) -> bool:
        return any(line.excuses(outcome) for line in self._lines)

    def _take(self, outcome: Outcome, strict: bool) -> None:
        """A scenario that was not run keeps its line."""
        own = [line for line in self._lines if line.is_for(outcome.scenario)]
        if outcome.verdict == "pass":
            self._lines = [line for line in self._lines if line not in own]
        elif outcome.fails(strict) and not own:
            self._lines.append(_Line.of(outcome))
        elif outcome.fails(strict) and outcome.verdict not in (line.result for line in own):
            self._lines[self._lines.index(own[0])] = _Line.of(outcome, own[0].comment)


@contextmanager
def _locked(folder: str) -> Iterator[None]:
    """The file itself is replaced, so a lock on it would be lost. Windows has no such lock."""
    if os.name != "posix":
        yield
        return
    import fcntl

    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)
