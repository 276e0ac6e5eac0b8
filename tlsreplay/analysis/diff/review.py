"""The changes between two files, or between two folders whose files are paired by name."""

import filecmp
import os
from collections.abc import Callable, Mapping
from typing import NamedTuple

from tlsreplay.analysis.batch import Batch
from tlsreplay.analysis.diff.compare import unchecked
from tlsreplay.analysis.diff.outline import verdict_of
from tlsreplay.analysis.verify import Report, unreadable
from tlsreplay.errors import FormatError
from tlsreplay.formats.store import KEYLOG_SUFFIX, load
from tlsreplay.formats.transcript import Transcript
from tlsreplay.keyring.keyring import Source

Compare = Callable[[Report, Report], list[str]]
_Read = tuple[Transcript | None, Report]


class Review(NamedTuple):
    """Each change, and each thing left unchecked, with the files that it concerns."""

    names: list[str]
    changes: dict[str, list[str]]
    unchecked: dict[str, list[str]]

    def add(self, name: str, old: _Read, new: _Read, compare: Compare) -> None:
        is_same = old[0] == new[0] and verdict_of(old[1]) == verdict_of(new[1])
        if is_same and old[1].status != "unreadable":
            return
        reports = {"old": old[1], "new": new[1]}
        broken = [
            f"the {which} file is unreadable: {report.findings[0].message}"
            for which, report in reports.items()
            if report.status == "unreadable"
        ]
        for change in broken or compare(old[1], new[1]):
            self.changes.setdefault(change, []).append(name)
        for reason in () if broken else unchecked(old[1], new[1]):
            self.unchecked.setdefault(reason, []).append(name)


def review_files(old: str, new: str, keyring: Source, compare: Compare) -> Review:
    review = Review([new], {}, {})
    if not _identical(old, new) or _why_unreadable(new):
        review.add(new, _read_file(old, keyring), _read_file(new, keyring), compare)
    return review


def review_folders(
    old: Mapping[str, str], new: Mapping[str, str], keyring: Source, compare: Compare
) -> Review:
    """`old` and `new` give the path of each name."""
    review = Review(sorted(old.keys() | new.keys()), {}, {})
    read_old, read_new = _folder_reader(old, keyring), _folder_reader(new, keyring)
    for name in review.names:
        if name not in old or name not in new:
            change = "file added" if name in new else "file removed"
            review.changes.setdefault(change, []).append(name)
        elif not _identical(old[name], new[name]):
            review.add(name, read_old(name), read_new(name), compare)
        elif os.path.getsize(new[name]) and (why := _why_unreadable(new[name])):  # Go's are empty
            review.unchecked.setdefault(f"both files are unreadable: {why}", []).append(name)
    return review


def _identical(old: str, new: str) -> bool:
    """With their key logs, on which the verdict depends."""
    keylogs = old + KEYLOG_SUFFIX, new + KEYLOG_SUFFIX
    pairs = [(old, new), *[keylogs] * any(map(os.path.exists, keylogs))]
    try:
        return os.path.isfile(old) and all(filecmp.cmp(a, b, shallow=False) for a, b in pairs)
    except OSError:
        return False  # reading it will say why


def _why_unreadable(path: str) -> str | None:
    try:
        return None if any(flow.data for flow in load(path).flows) else "it is empty"
    except FormatError as error:
        return error.reason


def _read_file(path: str, keyring: Source) -> _Read:
    try:
        transcript, _, report = Batch(keyring).analyse_among_siblings(path)
    except FormatError as error:
        return None, unreadable(error, path)
    return transcript, report


def _folder_reader(paths: Mapping[str, str], keyring: Source) -> Callable[[str], _Read]:
    batch, searched = Batch(keyring), False

    def read(name: str) -> _Read:
        nonlocal searched
        try:
            transcript, conversation, report = batch.analyse(paths[name])
        except (FormatError, OSError) as error:
            return None, unreadable(error, paths[name])
        if conversation.keys.wanted and not searched:
            searched = True
            batch.verify(list(paths.values()))  # to find the sessions that they issue
            return read(name)
        return transcript, report

    return read
