"""Decoded messages as JSON, one object a line. Fields are only ever added."""

import json
from collections.abc import Iterator

from tlsreplay.analysis.placing import place_findings
from tlsreplay.analysis.reading import with_inner_hellos
from tlsreplay.analysis.verify import Report
from tlsreplay.analysis.view import Field, view
from tlsreplay.report import jsonlines


def message_lines(report: Report) -> Iterator[str]:
    placed, _ = place_findings(report)
    for entry in with_inner_hellos(report.messages):
        yield json.dumps(
            {
                "line": entry.line,
                "flow": entry.flow,
                "sender": entry.sender,
                "message": entry.name,
                "epoch": entry.keys,
                "fields": as_json(view(entry.message)),
                "hex": entry.message.encode().hex(),
                "findings": jsonlines.findings(found.finding for found in placed.get(entry, ())),
            }
        )


def as_json(field: Field) -> object:
    if field.kind == "list":
        return [
            {"name": item.name, "value": as_json(item)} if item.name else as_json(item)
            for item in field.children
        ]
    if field.kind in ("struct", "certificate"):
        return {child.name: as_json(child) for child in field.children}
    if isinstance(field.value, bytes):
        is_text = field.kind == "text"
        return field.value.decode("utf-8", "backslashreplace") if is_text else field.value.hex()
    return field.value if field.text.isdigit() and field.kind == "number" else field.text
