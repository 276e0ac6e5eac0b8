"""From what a peer did in a scenario, and in its control, to the scenario's result."""

from typing import Literal, NamedTuple

from tlsreplay.conformance.peer import Attempt
from tlsreplay.double.demands import demand_of
from tlsreplay.double.reaction import Demand, Reading, read
from tlsreplay.double.scenarios import Mark, Scenario
from tlsreplay.double.timeline import Kind

Verdict = Literal[
    "pass",
    "accepted",
    "refused",
    "hung",
    "crashed",
    "violated",
    "wrong-alert",
    "tolerated",
    "skipped",
    "untested",
]
FAILING: tuple[Verdict, ...] = ("accepted", "refused", "hung", "crashed", "violated")
FAILING_IF_STRICT: tuple[Verdict, ...] = ("wrong-alert", "tolerated")
NOT_RUN: tuple[Verdict, ...] = ("skipped", "untested")
DECLINED = "it declined the session"


class Skip(NamedTuple):
    """Why scenarios are skipped, in words that all of them share."""

    cause: str
    cure: str
    is_by_error: bool = False  # a connection failed, and the peer may have said why


NO_ROOM = Skip(
    "the fault never applied to this peer", "nothing: its offer leaves no room for these flaws"
)
ENDED_EARLY = Skip(
    "the connection ended before the peer showed what it makes of the flaw",
    "look at each with -v and --save",
)


class Outcome(NamedTuple):
    scenario: Scenario
    verdict: Verdict
    detail: str  # what the peer did, or why the scenario was not run
    attempt: Attempt = Attempt()
    skip: Skip | None = None

    @property
    def alert(self) -> str | None:
        """The one with which the peer refused, in time or not."""
        was_tested = self.attempt.result and self.verdict not in NOT_RUN
        return self.attempt.timeline.alert if was_tested else None

    def fails(self, strict: bool) -> bool:
        return self.verdict in FAILING or (strict and self.verdict in FAILING_IF_STRICT)


def skipped(scenario: Scenario, skip: Skip, attempt: Attempt, why: str | None = None) -> Outcome:
    return Outcome(
        scenario, "skipped", f"{skip.cause}: {why}" if why else skip.cause, attempt, skip
    )


def judge(scenario: Scenario, attempt: Attempt, demand: Demand | None = None) -> Outcome:
    """By what the connection shows. endings.py has the case in which that is not enough."""
    result = attempt.result
    if attempt.crash:
        return Outcome(scenario, "crashed", attempt.crash, attempt)
    if attempt.hang:
        return Outcome(scenario, "hung", attempt.hang, attempt)
    if not result:
        return Outcome(scenario, "untested", attempt.error or "no connection was made", attempt)
    if result.unapplied_faults:
        return skipped(scenario, NO_ROOM, attempt, result.problem)
    timeline = attempt.timeline
    if Mark.UNANSWERED in scenario.marks and timeline.has(Kind.HEARTBEAT):
        return Outcome(scenario, "accepted", "it answered the heartbeat", attempt)
    reading = read(timeline, demand or demand_of(scenario))
    if reading.reaction == "refused":
        return refused(scenario, attempt)
    if reading.reaction == "accepted":
        return went_on(scenario, attempt, _how_it_went_on(reading, attempt))
    # A peer may wait for the rest of a flight before it looks at any of it.
    if timeline.has_ended or timeline.has(Kind.WE_ABORTED, Kind.WE_STALLED):
        return skipped(scenario, ENDED_EARLY, attempt, result.problem)
    return Outcome(scenario, "hung", result.problem or "it neither went on nor closed", attempt)


def _how_it_went_on(reading: Reading, attempt: Attempt) -> str:
    if reading.is_by(Kind.ALERT):
        return f"it went on, and failed only later, with {reading.alert or 'bad_record_mac'}"
    if reading.is_by(Kind.KEPT_OPEN):
        return "it acknowledged that, and kept the connection open"
    if not (alert := attempt.timeline.alert) or attempt.timeline.has(Kind.WE_ABORTED):
        return "it went on"
    sent = "data" if reading.is_by(Kind.DATA, Kind.ANSWER) else "its next flight"
    return f"it went on with {sent}, and sent {alert} only after that"


def went_on(scenario: Scenario, attempt: Attempt, detail: str) -> Outcome:
    if scenario.rule is None and attempt.result and attempt.timeline.has(Kind.WE_ABORTED):
        # As when a server selects the GREASE value that it was to ignore.
        detail = f"it answered wrongly: {attempt.result.problem}"
        return Outcome(
            scenario, "pass" if Mark.MAY in scenario.marks else "refused", detail, attempt
        )
    if scenario.rule is None:
        return Outcome(scenario, "pass", detail, attempt)
    if scenario.marks & {Mark.MAY_DROP, Mark.UNANSWERED}:
        return Outcome(scenario, "pass", "it dropped that, and went on", attempt)
    if Mark.MAY_DECLINE in scenario.marks and _declined_session(attempt):
        return Outcome(scenario, "pass", DECLINED, attempt)
    return Outcome(scenario, "accepted" if scenario.must_abort else "tolerated", detail, attempt)


def _declined_session(attempt: Attempt) -> bool:
    return bool(attempt.result and attempt.timeline.peer_sent_data and not attempt.result.resumed)


def refused(scenario: Scenario, attempt: Attempt) -> Outcome:
    """To close with no alert is no failure: RFC 8446 §6.2 has only a SHOULD for sending one."""
    timeline = attempt.timeline
    if timeline.alert:
        detail = f"it refused with {timeline.alert}"
    elif timeline.has(Kind.ALERT):
        detail = "it refused with an alert that could not be decrypted"
    elif timeline.has(Kind.SILENCE):
        detail = "it did not go on, and sent no alert"
    else:
        detail = "it closed the connection, with no fatal alert"
    if scenario.rule is None:
        may_abort = Mark.MAY_ABORT in scenario.marks and timeline.has(Kind.ALERT)
        is_right = may_abort or Mark.MAY in scenario.marks
        return Outcome(scenario, "pass" if is_right else "refused", detail, attempt)
    if timeline.alert and not scenario.allows(timeline.alert):
        detail += f", where the RFC has {' or '.join(scenario.alerts)}"
        return Outcome(scenario, "wrong-alert", detail, attempt)
    return Outcome(scenario, "pass", detail, attempt)
