"""Verdicts for CI systems: JUnit XML, and annotations for GitHub Actions."""

from collections.abc import Iterator, Sequence

from tlsreplay.analysis.verify import Report
from tlsreplay.report import verdicts
from tlsreplay.report.junit import JunitCase, junit_xml
from tlsreplay.report.terminal import safe


def junit_report(reports: Sequence[Report], allow_partial: bool, require_completed: bool) -> bytes:
    """A case fails just when it makes the run exit with something other than 0."""
    cases = []
    for report in reports:
        lines = verdicts.finding_lines(report.path, report.findings)
        tag = {"failed": "failure", "unreadable": "error", "partial": "failure"}.get(report.status)
        if report.status == "partial" and allow_partial:
            tag = "skipped"
        if require_completed and verdicts.did_not_complete(report) and tag != "failure":
            tag, lines = "failure", [verdicts.unmet_line(report), *lines]
        message = lines[0] if lines else ""
        cases.append(JunitCase(report.path or "", tag, report.status, message, lines, is_file=True))
    return junit_xml("tlsreplay verify", "tlsreplay", cases)


def annotations(reports: Sequence[Report], require_completed: bool) -> Iterator[str]:
    for report in reports:
        for finding in report.findings:
            if finding.level != "note":
                command = "error" if finding.level == "error" else "warning"
                yield _annotation(command, report, finding.line, verdicts.finding_text(finding))
        if require_completed and verdicts.did_not_complete(report):
            yield _annotation("error", report, None, verdicts.unmet_text(report))


def _annotation(command: str, report: Report, line: int | None, text: str) -> str:
    file = _escaped(report.path or "", "%\r\n:,")
    place = f"file={file},line={line}" if line else f"file={file}"
    return f"::{command} {place},title=tlsreplay::{_escaped(text, '%')}"


def _escaped(text: str, special: str) -> str:
    return safe("".join(f"%{ord(char):02X}" if char in special else char for char in text))
