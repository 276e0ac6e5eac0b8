"""The decrypted conversation for a terminal: a rung for each message, its fields below it."""

import textwrap
from collections.abc import Iterator, Sequence

import click

from tlsreplay.analysis.placing import Placed, place_findings
from tlsreplay.analysis.reading import Entry
from tlsreplay.analysis.verdict import Finding
from tlsreplay.analysis.verify import Report
from tlsreplay.analysis.view import Field, quoted, summary, view
from tlsreplay.report import verdicts
from tlsreplay.report.terminal import paint, safe, status_word
from tlsreplay.sides import CLIENT, SERVER
from tlsreplay.wire import messages as m

_ARROWS = {CLIENT: ("client --> server", "cyan"), SERVER: ("client <-- server", "magenta")}
_MARGIN = " " * 9
_WIDTH = 100
_BRIEF_ITEMS, _BRIEF_RUNGS = 6, 60
_DATA_LINES = {False: 4, True: 24}  # by `detail`


def ladder(report: Report, *, detail: bool = False, colour: bool = False) -> str:
    """Safe to print. Without `detail` it leaves out fresh values and shortens what is long."""
    placed, loose = place_findings(report)
    lines, skipped = [], 0
    rungs = _rungs(report.messages, placed)
    for index, rung in enumerate(rungs):
        findings = placed.get(rung[-1], [])
        if not (detail or findings or index < _BRIEF_RUNGS or index >= len(rungs) - 5):
            skipped += len(rung)
            continue
        if skipped:
            lines.append(f"{_MARGIN}... {verdicts.counted(skipped, 'more message')}")
            skipped = 0
        lines += _rung_lines(rung, detail)
        lines += (_finding_line(found.finding) for found in findings)
    lines += verdicts.finding_lines(report.path, loose)
    lines.append(f"{safe(report.path or 'transcript')}: {verdicts.headline(report)}")
    text = "\n".join(lines)
    return text if colour else click.unstyle(text)


def field_lines(fields: Sequence[Field], detail: bool, indent: str = _MARGIN) -> Iterator[str]:
    for field in fields:
        if not detail and field.fresh and not field.name.startswith("GREASE") and not _told(field):
            continue
        if field.kind == "certificate":
            yield from _line(indent, "certificate", summary(field))
            words = [c for c in field.children if c.name not in ("subject", "key")]
            yield from field_lines(words if detail else [], detail, indent + "  ")
        elif field.kind == "list" and (field.name == "extensions" or _has_parts(field, detail)):
            if field.children and field.name != "extensions" and not _has_certificate(field):
                yield from _line(indent, field.name, "")
                yield from field_lines(field.children, detail, indent + "  ")
            else:
                yield from _extensions_or_chain(field, detail, indent)
        elif field.kind == "struct" and not field.name:
            yield from field_lines(field.children, detail, indent)
        elif field.kind == "struct" and detail:
            yield from _line(indent, field.name, "")
            yield from field_lines(field.children, detail, indent + "  ")
        elif detail or field.value != b"":
            yield from _line(indent, field.name, summary(field, None if detail else _BRIEF_ITEMS))


def _told(field: Field) -> bool:
    return field.kind == "certificate"


def _has_certificate(field: Field) -> bool:
    return any(inner.kind == "certificate" for inner in field.walk())


def _has_parts(field: Field, detail: bool) -> bool:
    """Whether a list's items need lines of their own."""
    return _has_certificate(field) or (detail and any(c.kind == "struct" for c in field.children))


def _extensions_or_chain(field: Field, detail: bool, indent: str) -> Iterator[str]:
    if field.name != "extensions":
        yield from field_lines(field.children, detail, indent)
    elif field.children:
        flags = [] if detail else [c for c in field.children if c.fresh or c.value == b""]
        yield from _line(indent, field.name, ", ".join(flag.name for flag in flags))
        rest = [child for child in field.children if detail or child not in flags]
        yield from field_lines(rest, detail, indent + "  ")


def _line(indent: str, name: str, value: str) -> Iterator[str]:
    label = f"{name}: " if name else ""
    lines = textwrap.wrap(
        label + safe(value),
        _WIDTH,
        initial_indent=indent,
        subsequent_indent=indent + "    ",
        break_long_words=False,
        break_on_hyphens=False,
    )
    # Wrapping can bring to the start of a line what is only harmless within one.
    for number, line in enumerate(map(safe, lines)):
        yield line.replace(name, paint(name, dim=True), 1) if name and not number else line


def _rungs(entries: Sequence[Entry], placed: dict[Entry, list[Placed]]) -> list[list[Entry]]:
    """A run of data, or of records that stay closed, is one rung, which a finding ends."""
    rungs: list[list[Entry]] = []
    for entry in entries:
        last = rungs[-1][-1] if rungs else None
        joins = entry.is_hidden or isinstance(entry.message, m.ApplicationData)
        if last and joins and _kind(last) == _kind(entry) and not {last, entry} & placed.keys():
            rungs[-1].append(entry)
        else:
            rungs.append([entry])
    return rungs


def _kind(entry: Entry) -> tuple[str, str, str]:
    return entry.sender, entry.name, entry.epoch


def _rung_lines(rung: list[Entry], detail: bool) -> Iterator[str]:
    entry, message = rung[0], rung[0].message
    remarks, below = [], []
    if isinstance(message, m.ApplicationData | m.Prelude | m.Unreadable):
        data = b"".join(part.message.encode() for part in rung)
        remarks.append(verdicts.counted(len(data), "byte"))
        if len(rung) > 1:
            remarks[0] += f" in {len(rung)} records"
        if isinstance(message, m.Unreadable):
            remarks.append("not decrypted" if entry.is_hidden else "not decoded")
        else:
            below = list(_data_lines(data, _DATA_LINES[detail]))
    elif isinstance(message, m.Alert):
        remarks.append(paint(summary(view(message)), "red" if message.fatal else None))
    elif not isinstance(message, m.ChangeCipherSpec):
        below = list(field_lines(view(message).children, detail))
    arrow, colour = _ARROWS[entry.sender]
    parts = [paint(f"{entry.line:5}", dim=True), paint(arrow, colour), paint(entry.name, bold=True)]
    if remarks:
        parts.append(", ".join(remarks))
    if entry.epoch and not entry.is_hidden:
        keys = "encrypted" if entry.epoch == "encrypted" else f"{entry.epoch} keys"
        parts.append(paint(f"[{keys}]", dim=True))
    yield "  ".join(parts)
    yield from below


def _data_lines(data: bytes, most: int) -> Iterator[str]:
    position = 0
    for _ in range(most):
        if position == len(data):
            return
        line = data[position : position + _WIDTH - 20]
        line = line[: line.find(b"\n") + 1 or None]
        while len(quoted(line)) > _WIDTH - len(_MARGIN):
            line = line[:-1]
        position += len(line)
        yield _MARGIN + safe(quoted(line))
    if position < len(data):
        yield f"{_MARGIN}... {verdicts.counted(len(data) - position, 'more byte')}"


def _finding_line(finding: Finding) -> str:
    mark = "  " if finding.level == "note" else "!!"
    return f"{finding.line:5} {mark} {status_word(finding.level)}: {safe(finding.message)}"
