"""Bringing a manifest's files up to date: record, verify, compare, and only then write."""

import os
import tempfile
from collections.abc import Iterator
from fnmatch import fnmatchcase
from typing import Literal, NamedTuple

from tlsreplay.analysis import diff
from tlsreplay.analysis.verify import Analysis, analyse
from tlsreplay.errors import Error, FormatError
from tlsreplay.formats.folders import find_transcripts
from tlsreplay.formats.store import dump, load
from tlsreplay.live.cases import CaseFailed, CaseRun, Recorded
from tlsreplay.live.manifest import Case, Manifest
from tlsreplay.report.verdicts import finding_text
from tlsreplay.sides import SERVER

MANIFEST_NAME = "manifest.toml"


class Outcome(NamedTuple):
    file: str
    status: Literal["unchanged", "updated", "created", "stale", "missing", "failed", "no case"]
    details: list[str]


def selected(file: str, only: str | None) -> bool:
    return not only or fnmatchcase(file, only) or fnmatchcase(os.path.basename(file), only)


def regenerate(manifest: Manifest, case: Case, check: bool) -> Outcome:
    path = os.path.join(manifest.folder, case.file)
    try:
        with tempfile.TemporaryDirectory(prefix="tlsreplay-") as scratch:
            recorded = _record(case, manifest.folder, scratch)
        _check_expectations(case, recorded)
        exists = os.path.exists(path)
        changes = _changes(case, path, recorded.analysis) if exists else []
        if exists and not changes:
            return Outcome(case.file, "unchanged", [])
        if check:
            return Outcome(case.file, "stale" if exists else "missing", changes)
        os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
        dump(recorded.analysis.transcript, path)
    except CaseFailed as failure:
        return Outcome(case.file, "failed", [str(failure), *failure.output.splitlines()])
    except Error as error:
        return Outcome(case.file, "failed", [str(error)])
    except OSError as error:
        return Outcome(case.file, "failed", [f"{error.filename}: {error.strerror}"])
    return Outcome(case.file, "updated" if exists else "created", changes)


def _record(case: Case, folder: str, scratch: str) -> Recorded:
    """The cases that it resumes are run again first, so that any case can be run alone."""
    sessions = []
    if case.resume and not case.is_external(SERVER):
        try:
            sessions = _record(case.resume, folder, scratch).sessions
        except CaseFailed as failure:
            raise CaseFailed(
                f"{case.resume.file}, which it resumes: {failure}", failure.output
            ) from None
    return CaseRun(case, folder, scratch, sessions).run()


def _check_expectations(case: Case, recorded: Recorded) -> None:
    report = recorded.analysis.report
    if (report.status, report.outcome) != (case.status, case.outcome):
        reason = f"expected {case.status} and {case.outcome}"
        reason += f", but it is {report.status} and {report.outcome}"
        if report.alert:
            reason += f": the {report.alert[0]} sent {report.alert[1]}"
        causes = [finding_text(found) for found in report.findings if found.level != "note"]
        raise CaseFailed(reason, "\n".join([*causes, recorded.output]))
    if case.resumed not in (None, recorded.analysis.conversation.first.resumed):
        reason = (
            "it did not resume (`resumed = false` allows that)" if case.resumed else "it resumed"
        )
        raise CaseFailed(reason, recorded.output)


def _changes(case: Case, path: str, new: Analysis) -> list[str]:
    try:
        stored = load(path)
    except FormatError as error:
        return [f"the stored file is unreadable: {error}"]
    same_bytes = stored == new.transcript
    if case.is_repeatable and same_bytes:
        return [] if stored.keylog == new.transcript.keylog else ["the key log differs"]
    changes = diff.compare(analyse(stored).report, new.report)
    if case.is_repeatable:
        return changes or ["only values that follow from the seed differ"]
    return changes


def orphans(manifest: Manifest, only: str | None) -> Iterator[Outcome]:
    """Transcripts that no case writes or plays. A folder with its own manifest answers to that."""
    folder = manifest.folder or "."
    known = {os.path.abspath(os.path.join(folder, case.file)) for case in manifest.cases}
    sides = (side for case in manifest.cases for side in case.sides.values())
    known |= {os.path.abspath(side["transcript"]) for side in sides if "transcript" in side}
    for path in find_transcripts([folder]).paths:
        file = os.path.relpath(path, folder)
        parts = file.split(os.sep)[:-1]
        folders = (os.path.join(folder, *parts[: depth + 1]) for depth in range(len(parts)))
        governed = any(os.path.exists(os.path.join(sub, MANIFEST_NAME)) for sub in folders)
        if os.path.abspath(path) not in known and not governed and selected(file, only):
            yield Outcome(file, "no case", [])
