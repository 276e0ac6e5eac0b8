"""Many transcripts in one run, where any may resume a session that another issued."""

import os
import sys
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from tlsreplay.analysis.policy import DEFAULT, Policy
from tlsreplay.analysis.verify import Analysis, Report, analyse, unreadable
from tlsreplay.errors import FormatError
from tlsreplay.formats.folders import is_transcript
from tlsreplay.formats.parser import parse
from tlsreplay.formats.store import load
from tlsreplay.formats.text import STDIN, read_input
from tlsreplay.formats.transcript import Transcript
from tlsreplay.keyring.keyring import Keyring, Session, Source
from tlsreplay.keyring.sources import Sessions

_FILES_WORTH_A_WORKER = 15


class _Result(NamedTuple):
    report: Report
    issued: list[Session]
    wanted: set[bytes]


@cache
def _read_once(path: str) -> Transcript:
    return parse(read_input(path), path)


def open_transcript(path: str) -> Transcript:
    """A pipe is kept, since a run may ask for a transcript again."""
    return load(path) if _is_file(path) else _read_once(path)


def _is_file(path: str) -> bool:
    return path != STDIN and os.path.isfile(path)


class Batch:
    def __init__(self, keyring: Source, policy: Policy = DEFAULT) -> None:
        self.policy = policy
        self.sessions = Sessions()
        self.keyring = Keyring(keyring, self.sessions)

    def analyse(self, path: str) -> Analysis:
        """With the sessions found so far. Raises FormatError or OSError."""
        return analyse(open_transcript(path), self.keyring, self.policy)

    def verify(self, paths: Sequence[str], jobs: int | None = None) -> list[Report]:
        """A report for each path, without its messages. Their order changes no result."""
        results = dict(zip(paths, self._run_each(paths, jobs), strict=True))
        new = list(results.values())
        while issued := self.sessions.add(s for result in new for s in result.issued):
            again = [path for path, result in results.items() if result.wanted & issued]
            new = [self._run(path) for path in again]
            results.update(zip(again, new, strict=True))
        return [results[path].report for path in paths]

    def analyse_among_siblings(self, path: str, needs_psk: bool = False) -> Analysis:
        """One transcript; if it resumes an unknown session, its folder is searched for that.

        With `needs_psk`, that is so even if its key log opens every record.
        """
        analysis = self.analyse(path)
        first = analysis.conversation.first
        has_psk = first.messages and (first.resumed or first.client_hello.has("pre_shared_key"))
        may_lack_session = (needs_psk and has_psk) or analysis.report.status == "partial"
        if not (may_lack_session and _is_file(path)):
            return analysis
        h = analysis.conversation.handshake
        is_full = h.version and not (h.is_tls13 or h.resumed or h.previous)
        if is_full or not analysis.conversation.keys.wanted:
            return analysis
        folder = os.path.dirname(path)
        siblings = (os.path.join(folder, name) for name in sorted(os.listdir(folder or ".")))
        self.verify([sibling for sibling in siblings if is_transcript(sibling)], jobs=1)
        return analyse(analysis.transcript, self.keyring, self.policy)

    def _run_each(self, paths: Sequence[str], jobs: int | None) -> list[_Result]:
        jobs = min(jobs or min(_processors(), len(paths) // _FILES_WORTH_A_WORKER), len(paths))
        if jobs < 2 or not all(map(_is_file, paths)):
            return list(map(self._run, paths))
        from tlsreplay.workers import shared_map  # slow to import

        return shared_map(self._run, paths, jobs)

    def _run(self, path: str) -> _Result:
        try:
            _, conversation, report = self.analyse(path)
        except (FormatError, OSError) as error:
            return _Result(unreadable(error, path), [], set())
        return _Result(
            report._replace(messages=()), conversation.sessions(), conversation.keys.wanted
        )


def _processors() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
