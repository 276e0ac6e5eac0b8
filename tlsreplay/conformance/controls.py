"""What a scenario's control shows: the same connection, without the fault."""

from tlsreplay.conformance.application import combined
from tlsreplay.conformance.features import shows
from tlsreplay.conformance.judge import Outcome, Skip, skipped
from tlsreplay.conformance.peer import Attempt, Peer
from tlsreplay.double.demands import has_its_flaw
from tlsreplay.double.options import flag
from tlsreplay.double.result import analysis_of
from tlsreplay.double.scenarios import Mark, Scenario, Setup
from tlsreplay.double.transports import Spoken, without_transport
from tlsreplay.sides import Side, peer_of

NO_SECOND_CONNECTION = Skip(
    "the client connects only once", "put {connections} or {session} in COMMAND"
)
PINNED_CERTIFICATE = Skip(
    "the peer trusts one fingerprint, so any other certificate tests only that",
    "if it can trust a CA instead, give it {ca}",
)
GIVEN_CERTIFICATE = Skip(
    "the fault needs a certificate of our own making", "leave out --cert, and trust {ca}"
)

NO_FLAW_WITH_PSK = Skip(
    "with a PSK, the fault does not break this rule", "nothing, if the peer is to have only a PSK"
)


def lost_flaw(scenario: Scenario, attempt: Attempt, peer: Peer) -> Skip | None:
    """Why the fault meant something else in this connection than it does in the scenario."""
    assert attempt.result is not None
    has_psk = "psks" in combined(scenario.setup.options, peer.options)
    if has_psk and not has_its_flaw(scenario, analysis_of(attempt.result)):
        return NO_FLAW_WITH_PSK
    # A device remembers earlier connections, so it may offer what it did not in the control.
    for feature in scenario.lacks if peer.is_device else ():
        if shows(attempt.result, feature):
            return _for_a_peer_without(feature, peer.side)
    return None


def _for_a_peer_without(feature: str, side: Side) -> Skip:
    return Skip(f"it is for a {side} without {feature}", "run again with that turned off")


def lacks_version(scenario: Scenario, plain: Attempt) -> Outcome:
    """`plain` asked nothing of the peer but the scenario's version, and failed."""
    version, prefix = Spoken.by(scenario.setup.options), scenario.name.partition("/")[0]
    skip = Skip(
        f"the {peer_of(scenario.side)} completes no connection in {version}",
        f"turn that version on, or pass --skip '{prefix}/*'",
        is_by_error=True,
    )
    return skipped(scenario, skip, plain, plain.failure)


def ruled_out(scenario: Scenario, control: Attempt) -> Outcome | None:
    """The scenario's result, if its control leaves no reason to send the fault."""
    peer = peer_of(scenario.side)
    if control.failure or not control.result:
        if Mark.MANDATORY in scenario.marks:
            detail = f"it fails on what every {peer} has to support: {control.failure}"
            return Outcome(scenario, "refused", detail, control)
        skip = Skip(
            f"the {peer} completes no connection with {_asked_for(scenario)}",
            f"turn that on in the {peer}, if it has it",
            is_by_error=True,
        )
        return skipped(scenario, skip, control, control.failure)
    if scenario.needs_resumption and not control.result.resumed:
        skip = Skip(f"the {peer} does not resume", "have it keep sessions or tickets")
        return skipped(scenario, skip, control)
    for feature in scenario.needs:
        if not shows(control.result, feature):
            skip = Skip(f"it is for a {peer} with {feature}", "turn that on, if it has it")
            return skipped(scenario, skip, control)
    for feature in scenario.lacks:
        if shows(control.result, feature):
            return skipped(scenario, _for_a_peer_without(feature, peer), control)
    return None


def _asked_for(scenario: Scenario) -> str:
    """What a control has beyond its version, as the options of a double."""
    setup: Setup = scenario.setup
    words = []
    for name, value in without_transport(setup.options).items():
        text = ",".join(value) if isinstance(value, list) else value
        words.append(flag(name) if value is True else f"{flag(name)} {text}")
    words += (f"--fault {spec}" for spec in setup.faults)
    return " ".join(words) or "a second connection"
