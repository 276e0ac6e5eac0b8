"""Runs of hex rows in any text: a bug report, a log, a quoted mail or a diff hunk."""

import re
from typing import NamedTuple

from tlsreplay import limits
from tlsreplay.formats.text import normalised, visible
from tlsreplay.sides import CLIENT, SERVER, Side

_HEADER = re.compile(r">>>\s*Flow\s+\d+\s*\(\s*(client|server)\s+to", re.IGNORECASE)
# Unlike a transcript's row, this one may stand anywhere in a line. xxd writes bytes in pairs.
_ROW = re.compile(
    r"(?<![0-9a-z])([0-9a-f]{8}):?"
    r"((?:\s{1,3}[0-9a-f]{2}(?![^\s|])){1,16}|(?: [0-9a-f]{4}\b){2,8})",
    re.IGNORECASE | re.ASCII,
)
_MARKS = {"-": ("old",), "+": ("new",)}


class Row(NamedTuple):
    line: int
    offset: int
    data: bytes


class Run(NamedTuple):
    """Rows whose offsets follow on from each other."""

    rows: list[Row]
    sender: Side | None
    version: str  # "old" or "new" if it is one side of a diff hunk, else empty

    @property
    def offset(self) -> int:
        return self.rows[0].offset

    @property
    def end(self) -> int:
        return self.rows[-1].offset + len(self.rows[-1].data)


def find_runs(text: bytes, path: str | None = None) -> list[Run]:
    """A hunk holds two texts, so both are followed; a run that they share is given once."""
    tracks = {"old": _Track(), "new": _Track()}
    for number, raw in enumerate(normalised(text, path).split(b"\n"), 1):
        line = visible(raw[: limits.LINE_BYTES]).replace("\N{NO-BREAK SPACE}", " ")
        header, row = _HEADER.search(line), _ROW.search(line)
        found = header or row
        mark = line[: found.start()].strip("> \t") if found else ""
        for version in _MARKS.get(mark, tracks):
            if header:
                tracks[version].start_flow(CLIENT if header[1].lower() == "client" else SERVER)
            elif row:
                tracks[version].add(Row(number, int(row[1], 16), bytes.fromhex(row[2])))
            elif line:
                tracks[version].sender = None  # a header may have been left out here
    versions: dict[tuple[Row, ...], Run] = {}
    for version, track in tracks.items():
        for run in track.runs:
            key = tuple(run.rows)
            versions[key] = run._replace(version="" if key in versions else version)
    return sorted(versions.values(), key=lambda run: run.rows[0].line)


class _Track:
    def __init__(self) -> None:
        self.runs: list[Run] = []
        self.sender: Side | None = None
        self.open: Run | None = None

    def start_flow(self, sender: Side) -> None:
        self.sender, self.open = sender, None

    def add(self, row: Row) -> None:
        if self.open is None or row.offset != self.open.end:
            if self.open and row.offset < self.open.end:
                self.sender = None
            self.open = Run([], self.sender, "")
            self.runs.append(self.open)
        self.open.rows.append(row)
