"""The results of `check` as JUnit XML. A failure that does not fail the run counts as skipped."""

from tlsreplay.conformance.judge import Outcome
from tlsreplay.conformance.report import CheckReport
from tlsreplay.report.junit import JunitCase, junit_xml


def junit(report: CheckReport) -> bytes:
    return junit_xml("tlsreplay check", "check", [_case(report, each) for each in report.outcomes])


def _case(report: CheckReport, outcome: Outcome) -> JunitCase:
    name, verdict = outcome.scenario.name, outcome.verdict
    message = f"{verdict}: {outcome.detail}"
    if report.fails(outcome):
        return JunitCase(name, "failure", verdict, message, list(report.explanation(outcome)))
    if verdict == "untested":
        return JunitCase(name, "error", verdict, message)
    is_skipped = verdict == "skipped" or outcome.fails(report.strict)
    return JunitCase(name, "skipped" if is_skipped else None, verdict, message)
