"""Bringing a manifest's files up to date: record, verify, compare, and only then write."""

import os
from collections.abc import Callable, Iterator, Sequence
from fnmatch import fnmatchcase
from functools import partial
from typing import Literal, NamedTuple

from cryptography import x509

from tlsreplay.analysis.diff.compare import compare, unchecked
from tlsreplay.analysis.verify import Analysis, analyse
from tlsreplay.errors import Error, FormatError, UsageError
from tlsreplay.formats.folders import (
    MANIFEST_NAME,
    check_inside,
    check_replaceable,
    find_transcripts,
)
from tlsreplay.formats.index import INDEX_NAME
from tlsreplay.formats.keylog import SHARED_SECRET
from tlsreplay.formats.store import dump, dumps, load, write_atomically
from tlsreplay.formats.text import normalised, read_file
from tlsreplay.regen.cases import CaseFailed, record
from tlsreplay.regen.manifest import Case, Manifest, Run, SharedCa
from tlsreplay.regen.runs import has_text, refresh


class CaseResult(NamedTuple):
    status: Literal["unchanged", "updated", "created", "stale", "missing", "failed"]
    details: Sequence[str] = ()


def selected(file: str, only: Sequence[str]) -> bool:
    return not only or _matches(file, only)


def _matches(file: str, patterns: Sequence[str]) -> bool:
    names = file, os.path.basename(file)
    return any(fnmatchcase(name, os.path.normpath(glob)) for name in names for glob in patterns)


def tasks(manifest: Manifest) -> dict[str, Callable[[bool], CaseResult]]:
    """By the path that each writes, in order. Each is told whether it is only to check."""
    steps: dict[str, Callable[[bool], CaseResult]] = {}
    if manifest.ca:
        steps[manifest.ca.file] = partial(_update_ca, manifest.folder, manifest.ca)
    steps |= {case.file: partial(_update_case, manifest.folder, case) for case in manifest.cases}
    steps |= {run.folder: partial(_update_run, manifest.folder, run) for run in manifest.runs}
    return {name: partial(_or_failed, step) for name, step in steps.items()}


def _or_failed(step: Callable[[bool], CaseResult], check: bool) -> CaseResult:
    try:
        return step(check)
    except CaseFailed as failure:
        return CaseResult("failed", [str(failure), *failure.details])
    except Error as error:
        return CaseResult("failed", [str(error)])
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        return CaseResult("failed", [f"{place}{error.strerror or error}"])


def _changed(existed: bool, check: bool, details: Sequence[str] = ()) -> CaseResult:
    if check:
        return CaseResult("stale" if existed else "missing", details)
    return CaseResult("updated" if existed else "created", details)


def _update_case(folder: str, case: Case, check: bool) -> CaseResult:
    path = os.path.join(folder, case.file)
    new, _, notes = record(case, folder)
    exists = os.path.exists(path)
    changes, uncompared = _compare(case, path, new) if exists else ([], [])
    if exists and not changes:
        return CaseResult("unchanged", uncompared + notes)
    if not check:
        check_replaceable(path, folder)
        os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
        dump(new.transcript, path)
    return _changed(exists, check, changes + notes)


def _update_ca(folder: str, ca: SharedCa, check: bool) -> CaseResult:
    path = os.path.join(folder, ca.file)
    if has_text(path, ca.content):
        return CaseResult("unchanged")
    if (exists := os.path.exists(path)) and not _is_test_ca(path):
        raise UsageError(f"{path}: not replaced, since it is not a CA that tlsreplay made")
    if not check:
        check_inside(path, folder)
        os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
        write_atomically(path, [ca.content])
    return _changed(exists, check)


def _is_test_ca(path: str) -> bool:
    text = read_file(path) if os.path.isfile(path) else b""
    try:
        subject = x509.load_pem_x509_certificate(text).subject
    except ValueError:
        return False
    return text.count(b"-----BEGIN") == 1 and "O=tlsreplay" in subject.rfc4514_string()


def _update_run(folder: str, run: Run, check: bool) -> CaseResult:
    exists = os.path.exists(os.path.join(folder, run.folder, INDEX_NAME))
    changes = refresh(run, folder, may_write=not check)
    return _changed(exists, check, changes) if changes else CaseResult("unchanged")


def _compare(case: Case, path: str, new: Analysis) -> tuple[list[str], list[str]]:
    """How the stored file differs from the new conversation, and what could not be compared."""
    try:
        stored = load(path)
    except FormatError as error:
        return [f"the stored file is unreadable: {error}"], []
    if case.is_repeatable and stored == new.transcript:
        # Line ends and a file's mode are git's doing, and make nothing stale.
        if normalised(read_file(path), path) != dumps(new.transcript).encode():
            return ["the bytes are the same, but the text around them was edited"], []
        # A stored key log is as good without the shared secret, which only `edit` and a trace use.
        secrets, kept = set(new.transcript.keylog), set(stored.keylog)
        lacking = any(entry.label != SHARED_SECRET for entry in secrets - kept)
        return ["the key log differs"] if secrets and (lacking or kept - secrets) else [], []
    analysis = analyse(stored, policy=case.policy)
    if not case.transport.has_datagrams:
        analysis.require_transport(["tls"], "regenerate from a case that has no dtls, quic or udp")
    old = analysis.report
    changes = compare(old, new.report)
    if case.is_repeatable:
        return changes or ["only fresh values or record boundaries differ"], []
    return changes, unchecked(old, new.report)


def orphans(manifest: Manifest, only: Sequence[str]) -> Iterator[str]:
    """Transcripts that no case writes or plays. A folder with a manifest or index has its own."""
    folder = manifest.folder or "."
    known = {os.path.abspath(os.path.join(folder, case.file)) for case in manifest.cases}
    sides = (side for case in manifest.cases for side in case.sides.values())
    known |= {os.path.abspath(side["transcript"]) for side in sides if "transcript" in side}
    for path in find_transcripts([folder]).paths:
        file = os.path.relpath(path, folder)
        parts = file.split(os.sep)[:-1]
        folders = (os.path.join(folder, *parts[: depth + 1]) for depth in range(len(parts)))
        governed = any(
            os.path.exists(os.path.join(sub, name))
            for sub in folders
            for name in (MANIFEST_NAME, INDEX_NAME)
        )
        accounted = os.path.abspath(path) in known or governed or _matches(file, manifest.exclude)
        if not accounted and selected(file, only):
            yield file
