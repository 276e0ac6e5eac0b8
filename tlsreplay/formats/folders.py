"""Which files of a folder are transcripts."""

import errno
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

from tlsreplay import limits
from tlsreplay.errors import FormatError, UsageError
from tlsreplay.formats.parser import parse
from tlsreplay.formats.store import KEYLOG_SUFFIX
from tlsreplay.formats.text import LFS_POINTER, STDIN, read_file

MANIFEST_NAME = "manifest.toml"

# A header must start or end its line: a README may well quote one in a sentence.
_SIGN = rb"""(?imx)
    ^ [ \t]*+ >>> [ \t]*+ Flow [ \t]++ \d
  | >>> [ ] Flow [ ] \d++ [ ] \( \w++ [ ] to [ ] \w++ \) [ \t]*+ (?: $ | \x1b )
  | ^ [ \t]*+ [0-9a-f]{8} (?: [ \t]++ [0-9a-f]{2} \b ){4}
"""
# So that a transcript in UTF-16, or with other spaces or line ends, is found too.
_PLAIN = bytes.maketrans(b"\r\xa0", b"\n ")
_IGNORED = b"\0\xc2\xef\xbb\xbf\xfe\xff"
_PREAMBLE = b"#", b"<<<<<<<"  # a comment, or the start of a merge conflict


class Found(NamedTuple):
    paths: list[str]
    skipped: int
    pointers: int  # how many of those are Git LFS pointers, and so may stand for transcripts


def find_transcripts(paths: Iterable[str], exclude: Sequence[str] = ()) -> Found:
    """Named files as they are, and the transcripts under named folders, in a stable order."""
    paths = list(paths)
    keylogs = {path + KEYLOG_SUFFIX for path in paths}  # a shell's * names these too
    wanted: dict[str, bool] = {}
    for path in paths:
        if path == STDIN:
            wanted[path] = True
        elif os.path.isdir(path):
            for file, is_one in _search(path, exclude):
                wanted[file] = is_one or wanted.get(file, False)
        elif path in keylogs or _excluded(path, path, exclude):
            wanted.setdefault(path, False)
        else:
            os.stat(path)  # raises the right error
            if not os.access(path, os.R_OK):
                raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), path)
            wanted[path] = True
    found = [path for path in wanted if wanted[path]]
    others = [path for path in wanted if not wanted[path]]
    return Found(found, len(others), sum(map(_is_pointer, others)))


def in_playing_order(folder: str) -> list[str]:
    """Its transcripts by name, with numbers by their value: a.txt, a-2.txt, a-10.txt."""

    def key(path: str) -> str:
        return re.sub(r"\d+", lambda number: number[0].zfill(20), os.path.splitext(path)[0])

    if not (paths := find_transcripts([folder]).paths):
        raise UsageError(f"no transcript found in {folder}")
    return sorted(paths, key=key)


def _is_pointer(path: str) -> bool:
    with suppress(OSError):
        if os.path.isfile(path):
            with open(path, "rb") as file:
                return file.read(len(LFS_POINTER)) == LFS_POINTER
    return False


def is_transcript(path: str) -> bool:
    """Whether a file is empty, or has a flow header or a hex dump row."""
    name = os.path.basename(path)
    if name.startswith(".") or name.endswith(KEYLOG_SUFFIX):
        return False
    if os.path.exists(path) and not os.path.isfile(path):
        return False  # opening a pipe would wait for ever
    try:
        with open(path, "rb") as file:
            head = file.read(9)
            if head in (b"", b">>> Flow "):
                return True
            head += file.read(limits.SEARCHED_BYTES)
    except OSError:
        return True  # so that the run reports it
    if head.startswith(LFS_POINTER):
        return os.path.exists(path + KEYLOG_SUFFIX)
    return re.search(_SIGN, head.translate(_PLAIN, _IGNORED)) is not None


def holds_flows(path: str) -> bool:
    """Whether a file reads as a transcript. A report may quote a row, and is none for that."""
    try:
        return bool(parse(read_file(path)).flows)
    except FormatError as error:
        return error.line is not None and read_file(path).startswith(b">>> Flow")


def check_replaceable(path: str, folder: str) -> None:
    """Before a transcript is written to a name in `folder` that the user did not type.

    A checkout may hold a link there, or a manifest may name a file that is something else.
    """
    keylog = path + KEYLOG_SUFFIX
    check_inside(path, folder)
    check_inside(keylog, folder)
    if os.path.exists(path) and not _is_only_a_transcript(path):
        raise UsageError(f"{path}: not replaced, since it does not start as a transcript does")
    if not os.path.realpath(keylog).endswith(KEYLOG_SUFFIX):
        raise UsageError(f"{keylog}: not replaced, since it is a link to another kind of file")


def check_inside(path: str, folder: str) -> None:
    if not Path(os.path.realpath(path)).is_relative_to(os.path.realpath(folder)):
        raise UsageError(f"{path}: not written, since a link leads it out of {folder or '.'}")


def _is_only_a_transcript(path: str) -> bool:
    """It may be empty or damaged. A program or a README that quotes a transcript is more."""
    if not os.path.isfile(path):
        return False
    with open(path, "rb") as file:
        head = file.read(limits.SEARCHED_BYTES).translate(_PLAIN, _IGNORED)
    if head.startswith(LFS_POINTER):
        return is_transcript(path)
    lines = (line.strip() for line in head.splitlines())
    first = next((line for line in lines if line and not line.startswith(_PREAMBLE)), b"")
    return not head.strip() or re.match(rb"(?i)>>>\s*Flow", first) is not None


def _search(top: str, exclude: Sequence[str]) -> Iterator[tuple[str, bool]]:
    """Each path under a folder, and whether it is to be read. Links to folders are not followed."""
    pending = [top]
    while pending:
        folder = pending.pop()
        try:
            names = sorted(os.listdir(folder))
        except OSError:
            if folder == top:
                raise
            yield folder, True  # so that the run reports it
            continue
        below = []
        for name in names:
            path = os.path.join(folder, name)
            if _excluded(path, path[len(top) :], exclude):
                yield path, False
            elif os.path.isdir(path) and not os.path.islink(path) and not name.startswith("."):
                below.append(path)
            else:
                yield path, is_transcript(path)
        pending += reversed(below)


def _excluded(path: str, below: str, patterns: Sequence[str]) -> bool:
    """A pattern with no slash matches one name of `below`; with one, any run of `path`'s names."""
    for given in patterns:
        pattern = given.removeprefix("./").strip("/")
        if "/" in pattern:
            if fnmatchcase(f"/{path.replace(os.sep, '/')}/", f"*/{pattern}/*"):
                return True
        elif any(fnmatchcase(name, pattern) for name in below.split(os.sep) if name):
            return True
    return False
