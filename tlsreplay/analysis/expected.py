"""The verdict that a manifest, or a saved run's index, expects of a transcript."""

from typing import NamedTuple

from tlsreplay.analysis.batch import Batch
from tlsreplay.analysis.policy import DEFAULT, Policy
from tlsreplay.analysis.verdict import Finding
from tlsreplay.analysis.verify import Report


class Expected(NamedTuple):
    status: str
    outcome: str
    source: str  # the file that says so
    seed: str  # that it was recorded with
    policy: Policy = DEFAULT


class Judgement(NamedTuple):
    report: Report
    expected: Expected | None = None
    is_met: bool = False
    is_unmet: bool = False  # neither holds where the file could not be read, or checked

    @property
    def is_excused(self) -> bool:
        return self.is_met and self.report.status != "verified"

    @property
    def counted(self) -> Report:
        """The report as it counts for the exit code and for CI."""
        if self.is_excused:
            return self.report._replace(status="verified", findings=())
        return self.report._replace(status="failed") if self.is_unmet else self.report


def judge(batch: Batch, report: Report, expected: Expected | None) -> Judgement:
    """`report` is from `batch`, which so knows the sessions that the file may resume."""
    if not expected or not report.path or report.status == "unreadable":
        return Judgement(report, expected)
    if expected.policy != DEFAULT:
        own = Batch(batch.keyring, batch.policy.with_those_of(expected.policy))
        (report,) = own.verify([report.path])
    if (report.status, report.outcome) == (expected.status, expected.outcome):
        return Judgement(report, expected, is_met=True)
    if (report.status, expected.status) == ("partial", "verified"):
        return Judgement(report, expected)
    text = f"{expected.source} expects {expected.status} and {expected.outcome}"
    finding = Finding("error", None, None, f"{text}, not {report.status} and {report.outcome}")
    return Judgement(report._replace(findings=(*report.findings, finding)), expected, is_unmet=True)
