"""The trace of the key schedule, as text in the manner of RFC 8448 and as JSON."""

import json
from collections.abc import Iterator

from tlsreplay.analysis.placing import place_findings
from tlsreplay.analysis.trace import TracedStep, trace
from tlsreplay.analysis.verify import Report
from tlsreplay.crypto.steps import Step
from tlsreplay.protocol.transcript_hash import Messages
from tlsreplay.report import verdicts
from tlsreplay.report.terminal import safe

_DIGITS_IN_A_ROW = 96  # a SHA-384 secret stays whole, so that it can be searched for


def text_lines(report: Report) -> Iterator[str]:
    placed, _ = place_findings(report)
    for entry, steps in trace(report.messages):
        yield f"{entry.line:5}  {{{entry.sender}}}  {safe(entry.name)}"
        yield from (f"       {line}" for step in steps for line in step_lines(step))
        findings = (found.finding for found in placed.get(entry, ()))
        yield from verdicts.finding_lines(report.path, findings, notes=False)


def step_lines(step: TracedStep) -> Iterator[str]:
    yield f"{step.name}: {step.operation}" if step.operation else f"{step.name}:"
    for name, each in step.inputs.items():
        yield from _input_lines(name, each)
    if step.value is None:
        yield f"  value: unknown, because {safe(step.reason or '')}"
    else:
        yield from _hex_lines("value", step.value)
    if step.note:
        yield f"  note: {step.note}"


def _input_lines(name: str, step: Step) -> Iterator[str]:
    if step.known is None:
        yield f"  {name}: unknown"
    elif isinstance(step, Messages):  # `show` has their bytes
        yield f"  {name} ({len(step.value)} octets): {step.operation}"
    else:
        yield from _hex_lines(name, step.value)


def _hex_lines(name: str, value: bytes) -> Iterator[str]:
    start = f"  {name} ({len(value)} octets):"
    digits = value.hex() or "(empty)"
    rows = [digits[at : at + _DIGITS_IN_A_ROW] for at in range(0, len(digits), _DIGITS_IN_A_ROW)]
    yield f"{start:32} {rows[0]}"
    yield from (f"{'':32} {row}" for row in rows[1:])


def json_lines(report: Report) -> Iterator[str]:
    for entry, steps in trace(report.messages):
        for step in steps:
            yield json.dumps(
                {
                    "name": step.name,
                    "sender": entry.sender,
                    "inputs": {name: _hex(each.known) for name, each in step.inputs.items()},
                    "value": _hex(step.value),
                    "reason": step.reason,
                    "note": step.note,
                    "operation": step.operation or None,
                    "message": entry.name,
                    "line": entry.line,
                }
            )


def _hex(value: bytes | None) -> str | None:
    return None if value is None else value.hex()
