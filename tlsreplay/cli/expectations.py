"""Finding what the manifests and indexes in a folder expect of its transcripts."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from tlsreplay.analysis.expected import Expected
from tlsreplay.errors import FormatError, UsageError
from tlsreplay.formats.folders import MANIFEST_NAME
from tlsreplay.formats.index import INDEX_NAME, read_index
from tlsreplay.formats.text import normalised, read_file

# Other tools have files of the same names.
_OURS = {MANIFEST_NAME: rb"(?m)^\s*(\[\[\s*case\s*\]\]|case\s*=)", INDEX_NAME: rb'"scenario":'}


def expectations(named: Sequence[str], found: Sequence[str]) -> dict[str, Expected]:
    """For the transcripts that were `found` in the folders that were `named`."""
    tops = [Path(path) for path in named if os.path.isdir(path)]
    paths = {Path(path): path for path in found if path not in named}
    parents = {parent for path in paths for parent in path.parents}
    expected = {}
    for folder in sorted(parents):  # so the nearest comes last, and wins
        if any(folder.is_relative_to(top) for top in tops):
            for file, verdict in _stated_in(folder):
                if path := paths.get(folder / file):
                    expected[path] = verdict
    return expected


def stated_seed(path: str) -> str | None:
    """The seed of a transcript, by the nearest manifest or index that lists it."""
    file = Path(path).absolute()
    for folder in file.parents:
        with suppress(UsageError):  # it is `verify` and `regen` that report a damaged one
            for name, expected in _stated_in(folder):
                if folder / name == file:
                    return expected.seed
    return None


def _stated_in(folder: Path) -> Iterator[tuple[str, Expected]]:
    if _is_ours(path := folder / MANIFEST_NAME):
        from tlsreplay.regen.manifest import read_manifest  # slow to import

        for case in read_manifest(str(path)).cases:
            yield case.file, Expected(case.status, case.outcome, str(path), case.seed, case.policy)
    if _is_ours(path := folder / INDEX_NAME):
        try:
            rows = read_index(str(folder))
        except FormatError as error:
            raise UsageError(str(error)) from None
        for row in rows:
            source = str(path), row["seed"]
            yield row["file"], Expected(row["status"], row["outcome"], *source)
            if row.get("first"):
                yield row["first"], Expected(row["first_status"], row["first_outcome"], *source)


def _is_ours(path: Path) -> bool:
    try:
        text = normalised(read_file(path), str(path)) if os.path.isfile(path) else b""
    except FormatError:
        return False
    return re.search(_OURS[path.name], text) is not None
