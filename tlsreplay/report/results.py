"""How a live connection went, as text."""

from tlsreplay.endpoint.connection import Result
from tlsreplay.report.terminal import paint, safe

_MOST_DIFFERENCES = 12


def lines(name: str, result: Result) -> list[str]:
    report = result.report
    facts = [report.version, report.cipher_suite, "resumed" if result.resumed else None]
    if report.alert:
        facts.append(f"aborted ({report.alert[1]} from the {report.alert[0]})")
    word = paint("ok", "green") if result.ok else paint("failed", "red")
    text = [f"{name}: {', '.join(filter(None, [word, *facts]))}"]
    details = [f"note: {note}" for note in result.notes]
    if result.problem:
        details[:0] = [result.problem, *_differences(result)]
    return text + [safe(f"  {detail}") for detail in details]


def _differences(result: Result) -> list[str]:
    if not result.peer_messages:
        return []
    changes = [f"differs: {change}" for change in result.differences]
    more = len(changes) - _MOST_DIFFERENCES
    return changes if more <= 0 else [*changes[:_MOST_DIFFERENCES], f"and {more} more differences"]


def explanation(result: Result) -> str:
    """For a failed test: what went wrong, and the decoded conversation."""
    from tlsreplay.report.ladder import ladder

    details = [safe(line) for line in (result.problem or "", *_differences(result))]
    notes = [safe(f"note: {note}") for note in result.notes]
    return "\n".join([*details, *notes, "", ladder(result.report)])
