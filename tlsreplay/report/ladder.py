"""The decrypted conversation for a terminal: a rung for each message, its fields below it."""

import textwrap
from collections.abc import Iterator, Sequence

import click

from tlsreplay.analysis.placing import place_findings
from tlsreplay.analysis.reading import Entry, with_inner_hellos
from tlsreplay.analysis.verdict import Finding
from tlsreplay.analysis.verify import Report
from tlsreplay.analysis.view import Field, quoted, summary, view
from tlsreplay.report import verdicts
from tlsreplay.report.terminal import paint, safe, status_word
from tlsreplay.sides import CLIENT, SERVER, Side
from tlsreplay.wire import messages as m

_ARROWS = {CLIENT: ("client --> server", "cyan"), SERVER: ("client <-- server", "magenta")}
MARGIN = " " * 9
_WIDTH = 100
_BRIEF_ITEMS, _BRIEF_RUNGS, _BRIEF_LINES = 6, 60, 40
_STREAM_BYTES = 32
_DATA_LINES = {False: 4, True: 24}  # by `detail`


def ladder(report: Report, *, detail: bool = False, colour: bool = False) -> str:
    """Safe to print. Without `detail` it leaves out fresh values and shortens what is long."""
    placed, loose = place_findings(report)
    lines, skipped = [], 0
    draws_datagrams = detail and report.transport != "tls"
    originals = _originals(report) if draws_datagrams else {}
    rungs = _rungs(with_inner_hellos(report.messages), placed.keys() | originals.keys())
    datagrams: set[int] = set()
    for index, rung in enumerate(rungs):
        findings = placed.get(rung[-1], [])
        if not (detail or findings or index < _BRIEF_RUNGS or index >= len(rungs) - 5):
            skipped += len(rung)
            continue
        if skipped:
            lines.append(f"{MARGIN}... {verdicts.counted(skipped, 'more message')}")
            skipped = 0
        if draws_datagrams and datagrams != (datagrams := {n for e in rung for n in e.flows}):
            lines.append(paint(f"{'':5}  --- {_datagrams(datagrams)}", dim=True))
        lines += _rung_lines(rung, detail, originals.get(rung[0]))
        lines += (_finding_line(found.finding) for found in findings)
    lines += verdicts.finding_lines(report.path, loose)
    lines.append(f"{safe(report.path or 'transcript')}: {verdicts.headline(report)}")
    text = "\n".join(lines)
    return text if colour else click.unstyle(text)


def _originals(report: Report) -> dict[Entry, Entry]:
    from tlsreplay.report.repeats import originals  # TLS is to load nothing of DTLS and QUIC

    return originals(report.messages)


def _datagrams(numbers: set[int]) -> str:
    if len(numbers) > _BRIEF_ITEMS:
        return f"{len(numbers)} datagrams, from {min(numbers)} to {max(numbers)}"
    return f"datagram{'s' * (len(numbers) > 1)} {', '.join(map(str, sorted(numbers)))}"


def _fragment_lines(entry: Entry) -> Iterator[str]:
    from tlsreplay.report.dtls import fragments_of

    for fragment in fragments_of(entry):
        numbers = (f"{field.name}: {field.text}" for field in fragment.children[2:-1])
        yield MARGIN + paint(", ".join(numbers), dim=True)


def field_lines(fields: Sequence[Field], detail: bool, indent: str = MARGIN) -> Iterator[str]:
    deeper = indent + "  "
    for field in fields:
        children = field.children
        if field.kind == "certificate":
            yield from _line(indent, "certificate", summary(field))
            words = [child for child in children if child.name not in ("subject", "key")]
            yield from field_lines(words if detail else [], detail, deeper)
        elif not detail and _is_bare(field):
            continue
        elif field.name == "extensions":
            bare = [child.name for child in children if not detail and _is_bare(child)]
            yield from _line(indent, field.name, ", ".join(bare)) if children else ()
            yield from field_lines(children, detail, deeper)
        elif any(inner.kind == "certificate" for inner in field.walk()):
            yield from field_lines(children, detail, indent)
        elif detail and _has_parts(field):
            yield from _line(indent, field.name, "") if field.name else ()
            yield from field_lines(children, detail, deeper if field.name else indent)
        else:
            yield from _line(indent, field.name, summary(field, None if detail else _BRIEF_ITEMS))


def arrow(sender: Side | None) -> str:
    return paint(*_ARROWS[sender]) if sender else "sender not known "


def _has_parts(field: Field) -> bool:
    has_struct = any(part.kind == "struct" for part in (field, *field.children))
    return has_struct or (field.kind == "bytes" and bool(field.children))


def _is_bare(field: Field) -> bool:
    return field.fresh or field.value == b""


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


def _rungs(entries: Sequence[Entry], alone: set[Entry]) -> list[list[Entry]]:
    """A run of data, or of records that stay closed, is one rung, but for those `alone`."""
    rungs: list[list[Entry]] = []
    for entry in entries:
        last = rungs[-1][-1] if rungs else None
        joins = entry.is_undecrypted or isinstance(entry.message, m.ApplicationData)
        if last and joins and _kind(last) == _kind(entry) and not {last, entry} & alone:
            rungs[-1].append(entry)
        else:
            rungs.append([entry])
    return rungs


def _kind(entry: Entry) -> tuple[str, str, str]:
    return entry.sender, entry.name, entry.epoch


def _rung_lines(rung: list[Entry], detail: bool, original: Entry | None) -> Iterator[str]:
    entry, message = rung[0], rung[0].message
    remarks, below = [], []
    if isinstance(message, m.ApplicationData | m.Prelude | m.Unreadable):
        data = b"".join(part.message.encode() for part in rung)
        remarks.append(verdicts.counted(len(data), "byte"))
        if len(rung) > 1:
            remarks[0] += f" in {len(rung)} {'packets' if entry.is_packet else 'records'}"
        if isinstance(message, m.Unreadable):
            remarks.append("not decrypted" if entry.is_undecrypted else "not decoded")
        else:
            below = list(_data_lines(data, _DATA_LINES[detail]))
    elif caption := message.caption:
        is_fatal = isinstance(message, m.Alert) and message.fatal
        remarks.append(paint(safe(caption), "red" if is_fatal else None))
        below = [
            MARGIN + safe(f"stream {stream} at {offset}: {quoted(data, _STREAM_BYTES)}")
            for stream, offset, data in entry.event.streams
            if data
        ]
    elif isinstance(message, m.Alert):
        remarks.append(paint(summary(view(message)), "red" if message.fatal else None))
    elif isinstance(message, m.Repeat):
        remarks.append(verdicts.counted(len(message.data), "byte"))
    elif not isinstance(message, m.ChangeCipherSpec):
        if isinstance(message, m.ClientHelloInner):
            remarks.append("decrypted from the hello above")
        below = list(field_lines(view(message).children, detail))
        if not detail and len(below) > _BRIEF_LINES:
            below[_BRIEF_LINES:] = [f"{MARGIN}... and more"]
    if original:
        remarks.append(f"repeats line {original.line}")
    parts = [paint(f"{entry.line:5}", dim=True), arrow(entry.sender), paint(entry.name, bold=True)]
    if remarks:
        parts.append(", ".join(remarks))
    if entry.keys and not entry.is_undecrypted:
        keys = "encrypted" if entry.keys == "encrypted" else f"{entry.keys} keys"
        parts.append(paint(f"[{keys}]", dim=True))
    yield "  ".join(parts)
    if detail and entry.event.fragments[0].record.form:
        yield from _fragment_lines(entry)
    yield from below


def _data_lines(data: bytes, most: int) -> Iterator[str]:
    position = 0
    for _ in range(most):
        if position == len(data):
            return
        line = data[position : position + _WIDTH - 20]
        line = line[: line.find(b"\n") + 1 or None]
        while len(quoted(line)) > _WIDTH - len(MARGIN):
            line = line[:-1]
        position += len(line)
        yield MARGIN + safe(quoted(line))
    if position < len(data):
        yield f"{MARGIN}... {verdicts.counted(len(data) - position, 'more byte')}"


def _finding_line(finding: Finding) -> str:
    mark = "  " if finding.level == "note" else "!!"
    rule = f" ({finding.rule})" if finding.rule else ""
    return f"{finding.line:5} {mark} {status_word(finding.level)}: {safe(finding.message)}{rule}"
