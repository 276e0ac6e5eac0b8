"""What was salvaged from an excerpt, as text or as JSON."""

import json
from collections.abc import Iterator, Sequence

from tlsreplay.analysis.salvage import Excerpt, Salvaged
from tlsreplay.report.ladder import MARGIN, field_lines
from tlsreplay.report.messages import as_json
from tlsreplay.report.terminal import paint, safe
from tlsreplay.report.verdicts import counted


def text_lines(path: str, excerpts: Sequence[Excerpt]) -> Iterator[str]:
    for run, found, missing in excerpts:
        sender = f"from the {run.sender}" if run.sender else "sender unknown"
        version = f", {run.version} side of the diff" if run.version else ""
        lines = paint(f"lines {run.rows[0].line}-{run.rows[-1].line}", bold=True)
        yield f"{lines}: offsets {run.offset:#x} to {run.end:#x}, {sender}{version}"
        for item in found:
            yield f"{item.line:5}  {item.version} {paint(item.name, bold=True)}  {_remarks(item)}"
            yield from field_lines(item.fields, detail=True)
        if missing:
            yield f"{MARGIN[2:]}{paint('missing', 'yellow')}: {'; '.join(missing)}"
    total = counted(sum(len(excerpt.found) for excerpt in excerpts), "message")
    runs = counted(len(excerpts), "run")
    yield f"{safe(path)}: {total} recognised in {runs} of rows; nothing was decrypted or verified"


def _remarks(item: Salvaged) -> str:
    size = counted(item.size, "byte")
    size = f"cut after {item.present} of {size}" if item.present < item.size else size
    return ", ".join(filter(None, (size, item.remark)))


def json_lines(excerpts: Sequence[Excerpt]) -> Iterator[str]:
    for run, found, missing in excerpts:
        messages = [
            {
                "line": item.line,
                "offset": item.offset,
                "message": item.name,
                "record_version": item.version,
                "length": item.size,
                "present": item.present,
                "fields": {field.name: as_json(field) for field in item.fields},
                "remark": item.remark or None,
            }
            for item in found
        ]
        where = {"line": run.rows[0].line, "offset": run.offset, "sender": run.sender}
        yield json.dumps(
            where | {"diff_side": run.version or None, "messages": messages, "missing": missing}
        )
