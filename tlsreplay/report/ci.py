"""Verdicts for CI systems: JUnit XML, and annotations for GitHub Actions."""

from collections.abc import Iterator, Sequence
from xml.etree import ElementTree

from tlsreplay.analysis.verify import Report
from tlsreplay.report import verdicts
from tlsreplay.report.terminal import safe


def junit_xml(reports: Sequence[Report], allow_partial: bool, require_completed: bool) -> bytes:
    """A case fails just when it makes the run exit with something other than 0."""
    suite = ElementTree.Element("testsuite", name="tlsreplay verify", tests=str(len(reports)))
    for report in reports:
        name = safe(report.path or "")
        case = ElementTree.SubElement(
            suite, "testcase", classname="tlsreplay", name=name, file=name
        )
        lines = verdicts.finding_lines(report.path, report.findings)
        tag = {"failed": "failure", "unreadable": "error", "partial": "failure"}.get(report.status)
        if report.status == "partial" and allow_partial:
            tag = "skipped"
        if require_completed and verdicts.did_not_complete(report) and tag != "failure":
            tag, lines = "failure", [verdicts.unmet_line(report), *lines]
        if tag:
            details = ElementTree.SubElement(case, tag, message=lines[0], type=report.status)
            details.text = "\n".join(lines)
        elif lines:
            ElementTree.SubElement(case, "system-out").text = "\n".join(lines)
    for attribute, tag in (("failures", "failure"), ("errors", "error"), ("skipped", "skipped")):
        suite.set(attribute, str(len(suite.findall(f"testcase/{tag}"))))
    root = ElementTree.Element("testsuites")
    root.append(suite)
    ElementTree.indent(root)
    return bytes(ElementTree.tostring(root, "utf-8", xml_declaration=True)) + b"\n"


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
