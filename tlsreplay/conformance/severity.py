"""How much a failure matters, and what follows from it.

That comes from the result, from the rule's entry in the catalogue, and from the faults that were
sent. So a new scenario needs no entry here.
"""

from tlsreplay.conformance.judge import Outcome
from tlsreplay.double.scenarios import Mark, Scenario
from tlsreplay.double.timeline import Kind
from tlsreplay.protocol.rules.catalogue import OVERLOOKED, Impact, Level, Severity
from tlsreplay.sides import CLIENT

_BY_RESULT = {
    "crashed": Impact(Severity.HIGH, "Whoever can send this can make it crash."),
    "hung": Impact(
        Severity.HIGH, "It neither goes on nor closes, so the connection stays tied up."
    ),
    "refused": Impact(Severity.MEDIUM, "A correct peer that does this is turned away."),
    "wrong-alert": Impact(Severity.LOW, "It refuses, but its alert misleads whoever debugs that."),
}
_ORACLE = Impact(
    Severity.HIGH, "Its answers tell an attacker about the plaintext, enough in time to decrypt it."
)
_STOPPED_LATE = Impact(
    Severity.MEDIUM, "It goes past the flaw and stops only later, before it has sent any data."
)
_OPTIONAL_CERTIFICATE = Impact(
    Severity.LOW,
    "It serves clients with no certificate too, so its application has to look at who is trusted.",
)
_OPTIONAL_STAPLE = Impact(
    Severity.LOW, "It takes a server that staples nothing too, so a bad response gains nothing."
)


def impact_of(outcome: Outcome, requires_certificate: bool) -> Impact:
    """Of a failure. `requires_certificate` says that the server takes no client without one."""
    scenario, rule = outcome.scenario, outcome.scenario.rule
    if outcome.verdict in _BY_RESULT or rule is None:
        return _BY_RESULT.get(outcome.verdict, OVERLOOKED)
    if "/sent-" in scenario.name:
        return rule.impact("violated")
    if outcome.verdict == "violated":
        return _ORACLE
    if Mark.HARMLESS in scenario.marks:
        return OVERLOOKED
    if Mark.MUST_IF_REQUIRED in scenario.marks:
        if scenario.side == CLIENT and not requires_certificate:
            return _OPTIONAL_CERTIFICATE
        if scenario.side != CLIENT and outcome.verdict == "tolerated":
            return _OPTIONAL_STAPLE
    loss = bypass(scenario, requires_certificate)
    if (loss or rule.level is Level.PROOF) and _stopped_before_data(outcome):
        return _STOPPED_LATE
    return Impact(Severity.HIGH, loss) if loss else rule.impact("accepted")


def bypass(scenario: Scenario, requires_certificate: bool) -> str | None:
    """What is lost if the scenario gets round a proof or a key exchange, whatever its rule."""
    is_anonymous = any(
        fault.bypasses and fault.message == "Certificate" for fault in scenario.faults
    )
    if scenario.side == CLIENT and is_anonymous and not requires_certificate:
        return None
    return next(filter(None, (fault.bypasses for fault in scenario.faults)), None)


def _stopped_before_data(outcome: Outcome) -> bool:
    if not outcome.attempt.result:
        return False
    timeline = outcome.attempt.timeline
    return timeline.has(Kind.ALERT) and not timeline.peer_sent_data
