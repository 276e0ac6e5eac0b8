"""Comparing a test's conversation with its golden transcript."""

import os

from tlsreplay.analysis import diff
from tlsreplay.analysis.verify import verify
from tlsreplay.errors import FormatError
from tlsreplay.formats.store import dump, load
from tlsreplay.formats.text import StrPath
from tlsreplay.formats.transcript import Transcript
from tlsreplay.report.terminal import safe
from tlsreplay.report.verdicts import finding_text


def check_golden(path: StrPath, transcript: Transcript, update: bool) -> str | None:
    """What is wrong, if anything. Writes only with `update`, and only if something changed."""
    new = verify(transcript)
    if new.status == "unreadable" or (
        any(entry.is_hidden for entry in new.messages) and new.status == "partial"
    ):
        reason = finding_text(new.findings[0])
        return safe(f"{path}: the conversation cannot be read, so it cannot be compared: {reason}")
    try:
        changes = diff.compare(verify(load(path)), new)
    except FileNotFoundError:
        changes = ["the file is missing"]
    except FormatError as error:
        changes = [str(error)]
    if not changes:
        return None
    if update:
        os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
        dump(transcript, path)
        return None
    lines = [f"{path} does not match the conversation; --tlsreplay-update rewrites it"]
    return "\n".join(map(safe, [*lines, *(f"  {change}" for change in changes)]))
