"""Which message, and which byte of it, each finding is about."""

from bisect import bisect_left, bisect_right
from typing import NamedTuple

from tlsreplay.analysis.reading import Entry
from tlsreplay.analysis.verdict import Finding
from tlsreplay.analysis.verify import Report
from tlsreplay.sides import SIDES


class Placed(NamedTuple):
    finding: Finding
    offset: int  # in the encoded message


def place_findings(report: Report) -> tuple[dict[Entry, list[Placed]], list[Finding]]:
    """The findings of each message, and those about the file as a whole."""
    placed: dict[Entry, list[Placed]] = {}
    loose = []
    sent = {side: [e for e in report.messages if e.sender == side] for side in SIDES}
    for entries in sent.values():
        entries.sort(key=lambda entry: entry.event.stream_offset(0))
    for finding in report.findings:
        if finding.sender is None or finding.line is None or finding.offset is None:
            loose.append(finding)
            continue
        entries, at = sent[finding.sender], (finding.line, finding.offset)
        entry = entries[max(0, bisect_right(entries, at, key=_position) - 1)]
        placed.setdefault(entry, []).append(Placed(finding, _offset_in(entry, at)))
    return placed, loose


def _position(entry: Entry, offset: int = 0) -> tuple[int, int]:
    place = entry.place(offset)
    return place.line, place.offset


def _offset_in(entry: Entry, at: tuple[int, int]) -> int:
    all_but_last = range(len(entry.message.encode()) - 1)
    return bisect_left(all_but_last, at, key=lambda offset: _position(entry, offset))
