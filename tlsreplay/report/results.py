"""How a live connection went, as text."""

from collections.abc import Sequence

from tlsreplay.double.expectation import Expectation
from tlsreplay.double.result import Result, reading_of, timeline_of
from tlsreplay.double.timeline import Kind
from tlsreplay.report.ladder import ladder
from tlsreplay.report.terminal import paint, safe
from tlsreplay.report.verdicts import protocol

_MOST_DIFFERENCES = 8
_JSON_FIELDS = (
    *("ok", "problem", "reaction", "peer_alert", "version", "cipher_suite", "alpn", "resumed"),
    *("applied_faults", "unapplied_faults", "notes"),
)


def fields(result: Result) -> dict[str, object]:
    """For --json."""
    found = {name: getattr(result, name) for name in _JSON_FIELDS}
    if result.srtp_profile:
        keys = result.srtp_keying_material
        found |= {"srtp_profile": result.srtp_profile, "srtp_keying_material": keys and keys.hex()}
    return found


def reaction(result: Result, expectation: Expectation | None = None) -> str:
    """What the peer did, in a sentence."""
    reading = expectation.reading(result) if expectation else reading_of(result)
    timeline = timeline_of(result)
    peer, subject = timeline.peer, "the fault" if _has_faults(result) else "the connection"
    alert = result.peer_alert or timeline.alert
    if timeline.has(Kind.CLEARTEXT):
        return f"the {peer} went on without TLS"
    if reading.reaction == "accepted":
        return f"the {peer} accepted {subject}" + (
            f", and sent {alert} only later" if alert else ""
        )
    if reading.reaction == "untested":
        return f"untested: nothing shows whether the {peer} accepts {subject}"
    if reading.is_unclear:
        return "the client closed with no alert, which counts as refused; it may have read on"
    return f"the {peer} refused {subject}, with {alert or 'no alert that could be read'}"


def _has_faults(result: Result) -> bool:
    return bool(result.applied_faults or result.unapplied_faults)


def lines(name: str, result: Result, expectation: Expectation | None = None) -> list[str]:
    report = result.report
    facts = [protocol(report), report.cipher_suite, "resumed" if result.resumed else None]
    if report.alert:
        facts.append(f"aborted ({report.alert[1]} from the {report.alert[0]})")
    elif report.outcome == "incomplete":
        facts.append("incomplete")
    is_good = not expectation.exit_code(result) if expectation else result.ok
    word = paint("ok", "green") if is_good else paint("failed", "red")
    applied = [f"applied: {fault}" for fault in result.applied_faults]
    if keys := result.srtp_keying_material:
        applied.append(f"{result.srtp_profile}, with the keying material {keys.hex()}")
    if expectation or _has_faults(result):
        unmet = f"; expected {expectation}" if expectation and not is_good else ""
        applied.append(reaction(result, expectation) + unmet)
    headline = f"{safe(name)}: {', '.join(filter(None, [word, *facts]))}"
    return [headline, *(safe(f"  {line}") for line in _details(result, applied))]


def explanation(result: Result) -> str:
    """For a failed test: what went wrong, and the decoded conversation."""
    conversation = ["", ladder(result.report)] if result.transcript.flows else []
    return "\n".join([*map(safe, _details(result)), *conversation])


def _details(result: Result, applied: Sequence[str] = ()) -> list[str]:
    notes = [f"note: {note}" for note in result.notes]
    if not result.problem:
        return [*applied, *notes]
    return [result.problem, *applied, *_differences(result), *notes]


def _differences(result: Result) -> list[str]:
    """The semantic diff, with the likeliest causes first.

    A real peer's hello always differs from the recorded one, and a failure always cuts off the
    messages that would have followed.
    """
    changes = result.differences if result.peer_messages else []
    changes = [change for change in changes if not change.startswith(("verdict:", "outcome:"))]
    changes.sort(key=lambda change: (_follows_failure(change), "Hello: " in change))
    shown = [f"differs: {_shortened(change)}" for change in changes]
    more = len(shown) - _MOST_DIFFERENCES
    return shown if more <= 1 else [*shown[:_MOST_DIFFERENCES], f"and {more} more differences"]


def _follows_failure(change: str) -> bool:
    subject = change.partition(": ")[0]
    return subject.endswith((" removed", " Alert"))


def _shortened(change: str) -> str:
    """From the middle, since a change ends in its verb."""
    return change if len(change) <= 160 else f"{change[:115]} ... {change[-40:]}"
