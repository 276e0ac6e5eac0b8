"""Bringing a manifest's files up to date: record, verify, compare, and only then write."""

import os
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from typing import Literal, NamedTuple

from tlsreplay.analysis.diff.compare import compare, unchecked
from tlsreplay.analysis.verify import Analysis, analyse
from tlsreplay.errors import Error, FormatError
from tlsreplay.formats.folders import check_replaceable, find_transcripts
from tlsreplay.formats.store import dump, dumps, load
from tlsreplay.formats.text import normalised, read_file
from tlsreplay.regen.cases import CaseFailed, record
from tlsreplay.regen.manifest import Case, Manifest

MANIFEST_NAME = "manifest.toml"


class CaseResult(NamedTuple):
    status: Literal["unchanged", "updated", "created", "stale", "missing", "failed"]
    details: Sequence[str] = ()


def selected(file: str, only: Sequence[str]) -> bool:
    return not only or _matches(file, only)


def _matches(file: str, patterns: Sequence[str]) -> bool:
    names = file, os.path.basename(file)
    return any(fnmatchcase(name, os.path.normpath(glob)) for name in names for glob in patterns)


def regenerate(manifest: Manifest, case: Case, check: bool) -> CaseResult:
    path = os.path.join(manifest.folder, case.file)
    try:
        new, _, notes = record(case, manifest.folder)
        exists = os.path.exists(path)
        changes, uncompared = _compare(case, path, new) if exists else ([], [])
        if exists and not changes:
            return CaseResult("unchanged", uncompared + notes)
        if check:
            return CaseResult("stale" if exists else "missing", changes + notes)
        check_replaceable(path, manifest.folder)
        os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
        dump(new.transcript, path)
    except CaseFailed as failure:
        return CaseResult("failed", [str(failure), *failure.details])
    except Error as error:
        return CaseResult("failed", [str(error)])
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        return CaseResult("failed", [f"{place}{error.strerror or error}"])
    return CaseResult("updated" if exists else "created", changes + notes)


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
        secrets = set(new.transcript.keylog)
        return ["the key log differs"] if secrets and secrets != set(stored.keylog) else [], []
    analysis = analyse(stored, policy=case.policy)
    if not case.transport.has_datagrams:
        analysis.require_transport(["tls"], "regenerate from a case that has no dtls, quic or udp")
    old = analysis.report
    changes = compare(old, new.report)
    if case.is_repeatable:
        return changes or ["only fresh values or record boundaries differ"], []
    return changes, unchecked(old, new.report)


def orphans(manifest: Manifest, only: Sequence[str]) -> Iterator[str]:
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
        accounted = os.path.abspath(path) in known or governed or _matches(file, manifest.exclude)
        if not accounted and selected(file, only):
            yield file
