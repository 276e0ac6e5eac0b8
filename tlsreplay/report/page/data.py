"""Everything that the page shows, as JSON values. Text is escaped as it is for a terminal."""

from base64 import b64encode
from itertools import accumulate, islice

from tlsreplay import limits
from tlsreplay.analysis.placing import Placed, place_findings
from tlsreplay.analysis.reading import Entry, with_inner_hellos
from tlsreplay.analysis.trace import trace
from tlsreplay.analysis.verdict import Finding
from tlsreplay.analysis.verify import Analysis
from tlsreplay.analysis.view import Field, summary
from tlsreplay.formats.transcript import Transcript
from tlsreplay.protocol.rules.catalogue import RULES
from tlsreplay.report.page.glossary import GLOSSARY
from tlsreplay.report.page.records import Records
from tlsreplay.report.page.shown import Shown, shown
from tlsreplay.report.repeats import originals
from tlsreplay.report.terminal import safe
from tlsreplay.report.trace import step_lines
from tlsreplay.report.verdicts import counted, protocol
from tlsreplay.sides import SIDES, Side
from tlsreplay.wire import extensions as ext
from tlsreplay.wire import messages as m
from tlsreplay.wire.registry import GROUPS

_LISTED = 6
_CAPTION_CHARACTERS = 80
# What says most about a message, best first.
_CAPTIONS = ("server_name", "cipher_suite", "cert_data", "group", "algorithm", "data")


def page_data(analysis: Analysis) -> dict[str, object]:
    report = analysis.report
    streams = {side: analysis.transcript.stream(side) for side in SIDES}
    placed, _ = place_findings(report)
    entries = with_inner_hellos(report.messages)
    has_datagrams = report.transport in ("dtls", "quic")
    repeated = originals(entries) if has_datagrams else {}
    numbers = {entry: index for index, entry in enumerate(entries)}
    places = {
        found.finding: _place(index, found, shown(entry))
        for index, entry in enumerate(entries)
        for found in placed.get(entry, ())
    }
    records = Records(streams)
    steps = {
        entry: [[*step_lines(step)] for step in found]
        for entry, found in islice(trace(report.messages), limits.PAGE_TRACED_MESSAGES)
    }
    messages = [
        _message(entry, records, repeated.get(entry)) | {"steps": steps.get(entry, ())}
        for entry in entries
    ]
    for repeat, original in repeated.items():
        messages[numbers[repeat]]["original"] = numbers[original]
    checked = f"{counted(report.signatures, 'signature')} and {report.finished} Finished checked"
    alert = report.alert and f"{report.alert[1]} from the {report.alert[0]}"
    return {
        "status": report.status,
        "outcome": "outcome unknown" if report.outcome == "unknown" else report.outcome,
        "facts": list(filter(None, (alert, protocol(report), report.cipher_suite, checked))),
        "findings": [_finding(found) | places.get(found, {}) for found in report.findings],
        "secrets": [[label, random.hex(), key.hex()] for label, random, key in analysis.keylog],
        "streams": {side: b64encode(data).decode() for side, data in streams.items()},
        "flows": {side: _flows(analysis.transcript, side) for side in SIDES},
        "hasDatagrams": has_datagrams,
        "messages": messages,
        "records": records.bounds,
        "layouts": [layout and _field(layout, b"") for layout in records.layouts()],
        "glossary": GLOSSARY,
    }


def _finding(finding: Finding) -> dict[str, object]:
    rule = RULES[finding.rule] if finding.rule else None
    return {
        "level": finding.level,
        "line": finding.line,
        "text": safe(finding.message),
        "rule": rule
        and {"id": rule.id, "reference": finding.source or rule.reference, "summary": rule.summary},
    }


def _place(message: int, found: Placed, own: Shown) -> dict[str, object]:
    start, end, *differing = map(own.position, (found.offset, found.end, *found.differing))
    return {"message": message, "range": (start, end), "differing": differing}


def _flows(transcript: Transcript, sender: Side) -> list[tuple[int, int]]:
    """Where each of a sender's flows starts in its stream, and its number."""
    flows = [flow for flow in transcript.flows if flow.sender == sender]
    starts = accumulate((len(flow.data) for flow in flows), initial=0)
    return [(start, flow.number) for start, flow in zip(starts, flows, strict=False)]


def _message(entry: Entry, records: Records, original: Entry | None) -> dict[str, object]:
    own = shown(entry, original)
    first, *others = (records.piece(entry.sender, part) for part in own.parts)
    root = Field(entry.name, "struct", children=own.fields)
    return {
        "sender": entry.sender,
        "name": entry.name,
        "caption": safe(_caption(entry, root)[:_CAPTION_CHARACTERS]),
        "line": entry.line,
        "epoch": _keys(entry),
        "hidden": entry.is_undecrypted,
        "bytes": b64encode(own.data).decode(),
        "fields": [_field(field, own.data) for field in own.fields],
        "pieces": [(*first, own.unsent) if own.unsent else first, *others],
    }


def _keys(entry: Entry) -> str | None:
    if isinstance(entry.message, m.ClientHelloInner):
        return "ECH"
    return entry.keys


def _caption(entry: Entry, root: Field) -> str:
    message = entry.message
    if isinstance(message, m.Unreadable):
        return "not decrypted" if entry.is_undecrypted else "not decoded"
    if isinstance(message, m.Repeat):
        return counted(len(message.data), "byte")
    if caption := message.caption:
        return caption
    if isinstance(message, m.Alert):
        return summary(root)
    if isinstance(message, m.HelloRetryRequest):
        if (group := message.get(ext.RETRY_GROUP)) is not None:
            return f"asks for {GROUPS.name(group)}"
        if message.has("cookie"):
            return "sends a cookie"
    named = {field.name: field for field in reversed(list(root.walk())) if field.value != b""}
    best = next((named[name] for name in _CAPTIONS if name in named), None)
    return summary(best, 1).removeprefix("host_name ") if best else ""


def _field(field: Field, encoded: bytes) -> list[object]:
    """An array, not an object: a large transcript has hundreds of thousands.

    A field of bytes has two more items, which give its whole value: how to write it, and how many
    of the field's last bytes it is. A value that was decompressed stands there itself, in base64.
    """
    children = [_field(child, encoded) for child in field.children]
    items = [field.name, safe(summary(field, _LISTED)), field.start, field.end, children]
    if not isinstance(value := field.value, bytes):
        # A part of a record has no value here, because records share their layouts.
        return [*items, "hex", field.end - field.start] if field.kind == "bytes" else items
    form = "text" if field.kind == "text" else "hex"
    is_in_message = encoded.endswith(value, field.start, field.end)
    return [*items, form, len(value) if is_in_message else b64encode(value).decode()]
