"""Which files of a folder are transcripts."""

import errno
import os
import re
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

from tlsreplay import limits
from tlsreplay.formats.store import KEYLOG_SUFFIX

STDIN = "-"
_SIGN = rb"(?im)^(?:\xef\xbb\xbf|\xff\xfe|\xfe\xff)?[ \t]*(?:>>>[ \t]*Flow[ \t]+\d|[0-9a-f]{8}(?:[ \t]+[0-9a-f]{2}\b){4})"  # noqa: E501


class Found(NamedTuple):
    paths: list[str]
    skipped: int


def find_transcripts(paths: Iterable[str], exclude: Sequence[str] = ()) -> Found:
    """Named files as they are, and the transcripts under named folders, in a stable order."""
    found: list[str] = []
    skipped = 0
    for path in paths:
        if path != STDIN and not os.path.exists(path):
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), path)
        in_folder = os.path.isdir(path)
        for file in _files_under(path) if in_folder else [path]:
            if _excluded(file, exclude) or (in_folder and not is_transcript(file)):
                skipped += 1
            else:
                found.append(file)
    return Found(list(dict.fromkeys(found)), skipped)


def is_transcript(path: str) -> bool:
    """Whether a file is empty, or has a flow header or a hex dump row."""
    name = os.path.basename(path)
    if name.startswith(".") or name.endswith(KEYLOG_SUFFIX):
        return False
    if os.path.exists(path) and not os.path.isfile(path):
        return False
    try:
        with open(path, "rb") as file:
            head = file.read(9)
            if head in (b"", b">>> Flow "):
                return True
            head += file.read(limits.MIB)
    except OSError:
        return True  # so that the run reports it
    # Without its NULs a UTF-16 transcript is found too, and then refused by name.
    return re.search(_SIGN, head.replace(b"\0", b"")) is not None


def _files_under(folder: str) -> list[str]:
    files: list[str] = []

    def keep_for_the_report(error: OSError) -> None:
        files.append(os.path.join(error.filename, "*"))

    for root, folders, names in os.walk(folder, onerror=keep_for_the_report):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        files += (os.path.join(root, name) for name in sorted(names))
    return files


def _excluded(path: str, patterns: Sequence[str]) -> bool:
    """A pattern may match the whole path, or any run of its parts."""
    parts = f"/{path.replace(os.sep, '/')}/"
    return any(fnmatchcase(parts, f"*/{pattern.strip('/')}/*") for pattern in patterns)
