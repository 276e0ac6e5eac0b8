"""What the RFCs demand of a peer that meets a double's faults, as far as they have one answer.

The scenarios know that for their own faults. For any other, the rules tell what it has broken.
"""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from tlsreplay.analysis.verify import Analysis
from tlsreplay.double.faults.breaking import PREFIX, is_break
from tlsreplay.double.faults.content import Cert
from tlsreplay.double.faults.fault import Fault
from tlsreplay.double.faults.table import numbered
from tlsreplay.double.reaction import LEGAL, Demand, Progress
from tlsreplay.double.scenarios import Mark, Scenario, as_written
from tlsreplay.double.scenarios.by_transport import scenarios_for
from tlsreplay.double.scenarios.starttls import STARTTLS_REQUIRED, starttls_scenarios
from tlsreplay.double.transports import Spoken
from tlsreplay.protocol.rules.catalogue import Level, Rule
from tlsreplay.sides import SERVER, Side

# Our own rules cannot see these defects: they take a CA, or the server's private key.
_UNSEEN = {
    STARTTLS_REQUIRED.id,
    "certificate-trusted",
    "certificate-dates",
    "certificate-name",
    "certificate-status",
    "premaster-version",
    "premaster-padding",
}


class Requirement(NamedTuple):
    reaction: Literal["accepted", "refused"] | None  # None if there is no one right answer
    demand: Demand


def demand_of(scenario: Scenario) -> Demand:
    if scenario.rule is None:
        return LEGAL
    if Mark.AFTER_DATA in scenario.marks:
        too_far = Progress.END
    elif Mark.LATE in scenario.marks:
        too_far = Progress.DATA
    else:
        # A peer may find a flaw only as it builds its answer, but it checks a proof before that.
        too_far = Progress.MESSAGE if scenario.rule.level is Level.PROOF else Progress.FLIGHT
    return Demand(too_far, scenario.later_alerts, _trails(scenario.faults))


def requirement(
    side: Side, faults: Sequence[Fault], played: Analysis, recording: Analysis | None
) -> Requirement:
    """`played` is the connection that had these faults."""
    tested = [fault for fault in faults if not fault.is_setup]
    if not tested:
        return Requirement(None, Demand(Progress.DATA))
    specs = {numbered(fault.spec, "@")[0] for fault in tested}
    broken, spoken = _broken_by(side, played), Spoken.during(played.conversation.first)
    if all(isinstance(each, Cert) for each in tested):
        spoken = Spoken(spoken.transport)  # what is wrong in a certificate is so in all versions
    ours = [each for each in scenarios_for(spoken) + starttls_scenarios() if each.side == side]
    fitting = [each for each in ours if _has_faults(each, specs) and _applies(each, broken, specs)]
    alike = fitting or [
        each for each in ours if each.rule in broken and Mark.SEVERAL not in each.marks
    ]

    if fitting:
        demand = max(map(demand_of, fitting), key=lambda each: each.too_far)
    else:
        # A client may look at a certificate only once the handshake is over.
        is_late = any(each.subject == "Certificate" for each in tested)
        least = Progress.DATA if is_late else Progress.FLIGHT
        too_far = max([least, *(demand_of(each).too_far for each in alike if not _is_odd(each))])
        demand = Demand(too_far, follows_message=_trails(tested))

    was_faulty = recording and any(map(_is_serious, _broken_by(side, recording)))
    if was_faulty or not all(each.has_right_answer or is_break(each.spec) for each in tested):
        return Requirement(None, demand)
    is_harmless = all(each.is_harmless for each in tested)
    if is_harmless and not fitting and not any(map(_is_serious, broken)):
        return Requirement("accepted", LEGAL)
    if fitting and all(each.must_complete for each in fitting):
        return Requirement("accepted", LEGAL)
    # Over datagrams a peer may drop most of what is wrong, so only a scenario can tell.
    by_rule = [[each for each in alike if each.rule == rule] for rule in broken]
    for group in [fitting] if fitting or spoken.transport.has_datagrams else by_rule:
        if group and all(each.must_refuse for each in group):
            return Requirement("refused", demand)
    return Requirement(None, demand)


def certificate_reaction(kind: str) -> Literal["accepted", "refused"] | None:
    """What every client has to do about a server with `cert:KIND`, if that is one thing."""
    spec = f"cert:{kind}"
    ours = [e for e in as_written() if e.side == SERVER and [*map(str, e.faults)] == [spec]]
    if not (ours and all(fault.has_right_answer for each in ours for fault in each.faults)):
        return None
    if all(each.must_complete for each in ours):
        return "accepted"
    return "refused" if all(each.must_refuse for each in ours) else None


def has_its_flaw(scenario: Scenario, played: Analysis) -> bool:
    """Whether that connection broke the scenario's rule, or for a legal one broke none."""
    if scenario.marks & {Mark.UNANSWERABLE, Mark.SEVERAL}:
        return True  # the rules cannot tell
    return _applies(scenario, _broken_by(scenario.side, played), set())


def _trails(faults: Sequence[Fault]) -> bool:
    return all(fault.follows_message for fault in faults)


def _is_odd(scenario: Scenario) -> bool:
    """Whether its refusal is late for a reason of its own, which its rule does not share."""
    return Mark.AFTER_DATA in scenario.marks


def _is_serious(rule: Rule) -> bool:
    return rule.must_abort or rule.level is not Level.NOTE


def _broken_by(side: Side, analysis: Analysis) -> set[Rule]:
    return {
        problem.rule
        for entry in analysis.report.messages
        for problem in entry.event.problems
        if problem.rule and entry.sender == side
    }


def _has_faults(scenario: Scenario, specs: set[str]) -> bool:
    own = {numbered(fault.spec, "@")[0] for fault in scenario.faults}
    return specs in (own, {f"{PREFIX}{scenario.rule_id}"})


def _applies(scenario: Scenario, broken: set[Rule], specs: set[str]) -> bool:
    """Whether its faults mean here what they mean in the scenario, which has a setup of its own."""
    if scenario.rule is None:
        return not any(map(_is_serious, broken))
    if scenario.rule in broken or scenario.rule.id in _UNSEEN:
        return True
    has_its_setup = Mark.UNANSWERABLE in scenario.marks or specs == {f"{PREFIX}{scenario.rule_id}"}
    return has_its_setup and not (scenario.needs or scenario.lacks)
