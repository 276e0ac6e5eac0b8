"""Verdicts and findings as lines of text."""

from collections import Counter
from collections.abc import Iterable, Sequence

from tlsreplay.analysis.verdict import Finding
from tlsreplay.analysis.verify import Report
from tlsreplay.report.terminal import safe, status_word


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def finding_text(finding: Finding) -> str:
    """A finding without its file and line. It is not yet safe to print."""
    place = f"flow {finding.flow}, {finding.sender}: " if finding.flow is not None else ""
    rule = f" ({finding.rule})" if finding.rule else ""
    level = "" if finding.level == "error" else f" [{finding.level}]"
    source = f"; see {finding.source}" if finding.source and finding.level == "error" else ""
    return place + finding.message + source + rule + level


def finding_line(path: str | None, finding: Finding) -> str:
    """A diagnosis gets a second line."""
    if diagnosis := finding.diagnosis:
        bare = finding.message.removesuffix(f"; {diagnosis}")
        first = finding_line(path, finding._replace(message=bare, diagnosis=None))
        return f"{first}\n  {safe(diagnosis)}"
    line = f":{finding.line}" if finding.line else ""
    return safe(f"{path or 'transcript'}{line}: {finding_text(finding)}")


def finding_lines(path: str | None, findings: Iterable[Finding], notes: bool = True) -> list[str]:
    # A dropped datagram may be damage to the file, so that note is never left out.
    shown = (f for f in findings if notes or f.level != "note" or f.rule == "datagram-opens")
    return [finding_line(path, found) for found in shown]


def protocol(report: Report) -> str | None:
    """The version, and the transport where the version does not tell it."""
    if report.transport == "quic":
        return ", ".join(filter(None, ("QUIC", report.version)))
    return report.version or ("DTLS" if report.transport == "dtls" else None)


def headline(report: Report) -> str:
    """The verdict in one line, without the path."""
    if report.status == "unreadable":
        return status_word(report.status)
    outcome = "outcome unknown" if report.outcome == "unknown" else status_word(report.outcome)
    if report.alert:
        outcome += f" ({report.alert[1]} from the {report.alert[0]})"
    parts = [status_word(report.status), outcome, protocol(report), report.cipher_suite]
    if report.signatures or report.finished:
        parts.append(
            f"{counted(report.signatures, 'signature')} and {report.finished} Finished checked"
        )
    return ", ".join(filter(None, parts))


def text(report: Report, notes: bool = True) -> str:
    # Notes say why a handshake was refused, so an aborted one always shows them.
    lines = finding_lines(report.path, report.findings, notes or report.outcome == "aborted")
    return "\n".join([*lines, f"{safe(report.path or 'transcript')}: {headline(report)}"])


def did_not_complete(report: Report) -> bool:
    return report.outcome != "completed" and report.status != "unreadable"


def unmet_text(report: Report) -> str:
    return f"the outcome is {report.outcome}, but --require-completed was given"


def unmet_line(report: Report) -> str:
    return safe(f"{report.path}: {unmet_text(report)}")


def tally(statuses: Iterable[str], order: Sequence[str]) -> str:
    counts = Counter(statuses)
    return ", ".join(f"{counts[status]} {status}" for status in order)


def summary(reports: Sequence[Report], skipped: int) -> str:
    statuses = tally((r.status for r in reports), ("verified", "partial", "failed", "unreadable"))
    aborted = sum(report.outcome == "aborted" for report in reports)
    others = f"; {counted(skipped, 'other file')} skipped" if skipped else ""
    return f"{counted(len(reports), 'transcript')}: {statuses}; {aborted} aborted{others}"
