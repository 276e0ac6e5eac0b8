"""Whether a client took a fault that came after its request, when it has sent no alert.

Nothing on that connection has to show it. So its ending is compared with how the same client ends
after a good answer and after a fatal alert, and if those are alike it is asked once more.
"""

from collections.abc import Callable
from typing import NamedTuple

from tlsreplay.conformance.judge import Outcome, Skip, judge, refused, skipped, went_on
from tlsreplay.conformance.peer import Attempt
from tlsreplay.double.scenarios import Scenario
from tlsreplay.double.timeline import Kind

ALERT_FOR_ANSWER = "alert:ApplicationData:internal_error"
BAD_ANSWER = "bad-mac:ApplicationData"
ENDS_ALIKE = Skip(
    "the client ends in the same way whether or not it takes the answer",
    "have it exit with an error if it gets no answer",
)


class Probes(NamedTuple):
    """Each plays the scenario's connection again, with one fault on the answer."""

    alone: Callable[[str], Attempt]
    after_faults: Callable[[str], Attempt]


def judge_ending(scenario: Scenario, attempt: Attempt, control: Attempt, probes: Probes) -> Outcome:
    if attempt.timeline.has(Kind.HEARTBEAT):
        return judge(scenario, attempt)  # its answer shows what it took
    if attempt.hang or (control.timeline.has_ended and not attempt.timeline.has_ended):
        return judge(scenario, attempt)  # it hung
    failed = probes.alone(ALERT_FOR_ANSWER)
    if control.succeeded and failed.succeeded is False and attempt.succeeded is not None:
        if attempt.succeeded:
            return went_on(scenario, attempt, "it went on, and reported success")
        return refused(scenario, attempt)
    if _sends_close_notify(control) and not _sends_close_notify(failed):
        if _sends_close_notify(attempt):
            return went_on(scenario, attempt, "it went on, and closed in good order")
        return refused(scenario, attempt)
    if not scenario.changes_data and _sends_alert(probes.alone(BAD_ANSWER)):
        # It can object to an answer with a wrong MAC only if it has read past the fault.
        if _sends_alert(probes.after_faults(BAD_ANSWER)):
            return went_on(scenario, attempt, "it read on")
        return refused(scenario, attempt)
    return skipped(scenario, ENDS_ALIKE, attempt)


def _sends_close_notify(attempt: Attempt) -> bool:
    return bool(attempt.result and attempt.timeline.has(Kind.CLOSE_NOTIFY))


def _sends_alert(attempt: Attempt) -> bool:
    return bool(attempt.result and attempt.timeline.has(Kind.ALERT))
