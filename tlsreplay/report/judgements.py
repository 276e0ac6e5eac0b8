"""Verdicts beside what was expected of them, as text and as JSON."""

import json
from collections.abc import Sequence

from tlsreplay.analysis.expected import Judgement
from tlsreplay.report import jsonlines, verdicts


def text(judgement: Judgement, notes: bool) -> str:
    report = judgement.report
    if not judgement.is_excused:
        return verdicts.text(report, notes)
    return f"{verdicts.text(report if notes else report._replace(findings=()))}, as expected"


def summary(judgements: Sequence[Judgement], skipped: int) -> str:
    parts = [verdicts.summary([each.report for each in judgements], skipped)]
    if excused := sum(each.is_excused for each in judgements):
        parts.append(f"{excused} failed or partial as expected")
    if unmet := sum(each.is_unmet for each in judgements):
        parts.append(f"{unmet} not as expected")
    return "; ".join(parts)


def json_line(judgement: Judgement) -> str:
    fields = jsonlines.verdict_fields(judgement.report)
    if expected := judgement.expected:
        stated = {"status": expected.status, "outcome": expected.outcome}
        fields["expected"] = stated | {"met": judgement.is_met}
    return json.dumps(fields)
