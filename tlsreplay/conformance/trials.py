"""Playing one scenario against a peer: its control, its fault, and what else it takes to judge."""

import threading
import time
from collections.abc import Sequence
from functools import partial

from tlsreplay.conformance import alike, controls
from tlsreplay.conformance.application import without_psk
from tlsreplay.conformance.endings import Probes, judge_ending
from tlsreplay.conformance.features import shows
from tlsreplay.conformance.judge import NO_ROOM, Outcome, Skip, judge, skipped
from tlsreplay.conformance.peer import Attempt, Peer, Plan
from tlsreplay.conformance.violations import Violations
from tlsreplay.double.demands import demand_of
from tlsreplay.double.faults.fault import Fault
from tlsreplay.double.faults.table import certificate_faults_of, parse_fault
from tlsreplay.double.reaction import read
from tlsreplay.double.scenarios import Mark, Scenario, Setup
from tlsreplay.double.timeline import Entry, Kind
from tlsreplay.double.transports import Spoken
from tlsreplay.errors import UsageError
from tlsreplay.sides import CLIENT, peer_of

_GUESSES = 16  # a peer that lacks the check is missed once in 2 ** this many runs
_OTHER_KEYS = (None, "bad_record_mac", "decrypt_error")  # the alerts that may follow a wrong guess
_DISTRUST = ("bad_certificate", "unknown_ca", "certificate_unknown", "certificate_required")
_SAME_TRUST = Skip(
    "the server does not refuse our certificate for other.test", "have it trust another CA there"
)
_CRASHES_ON_ANOTHER = Skip(
    "the client crashes in a connection that these are compared with", "mend that crash"
)


class _Crashed(Exception):
    """In an attempt that only helps to judge a scenario. That is no evidence, and must be told."""

    def __init__(self, attempt: Attempt) -> None:
        self.attempt = attempt


def version_of(scenario: Scenario) -> str | None:
    return Spoken.by(scenario.setup.options).version


class Trials:
    """Several threads may use it. It keeps the attempts that scenarios share, such as controls."""

    def __init__(self, peer: Peer) -> None:
        self.peer = peer
        # For each version, when the latest connection started that the peer then completed.
        self.worked_at: dict[str | None, float] = {}
        # A seeded run is for a peer whose randomness is fixed too.
        is_fixed = "seed" in peer.options and not peer.is_device
        self.violations = Violations(peer_of(peer.side), not is_fixed)
        self._shared: dict[str, Attempt] = {}
        self._locks: dict[str, threading.Lock] = {}
        self._kept: list[Attempt] = []

    def outcome(self, scenario: Scenario) -> Outcome:
        try:
            return self._with_or_without_psk(scenario)
        except _Crashed as crashed:
            return skipped(scenario, _CRASHES_ON_ANOTHER, crashed.attempt, crashed.attempt.crash)

    def _with_or_without_psk(self, scenario: Scenario) -> Outcome:
        outcome = self._outcome(scenario)
        if "psks" in self.peer.options and outcome.skip in (NO_ROOM, controls.NO_FLAW_WITH_PSK):
            # A peer that also goes on without its PSK has to check what takes the PSK's place.
            other = scenario._replace(setup=without_psk(scenario.setup))
            if not _unless_crashed(self._once(other.setup, other.connections)).failure:
                return self._outcome(other)
        return outcome

    def _outcome(self, scenario: Scenario) -> Outcome:
        if scenario.connections > 1 and not self.peer.can_resume:
            return skipped(scenario, controls.NO_SECOND_CONNECTION, Attempt())
        demanded = "staple" if self.peer.side == CLIENT else "client_auth"
        is_required = self.peer.options.get(demanded) or self.peer.is_pinning
        if Mark.MUST_IF_REQUIRED in scenario.marks and is_required:
            scenario = scenario._replace(marks=scenario.marks | {Mark.MUST})
        defects = certificate_faults_of(scenario.setup.faults + scenario.faults)
        if self.peer.is_pinning and defects - {"self-signed"}:
            return skipped(scenario, controls.PINNED_CERTIFICATE, Attempt())
        if reason := self._conflict(scenario):
            return skipped(scenario, controls.GIVEN_CERTIFICATE, Attempt(), reason)
        if (plain := self.plain(version_of(scenario))).failure:
            return controls.lacks_version(scenario, plain)
        control = self._once(scenario.setup, scenario.connections)
        if "then" in scenario.setup.options and plain.succeeded and control.succeeded is False:
            # That comes after the client's request, so only the client can tell that it failed.
            control = control._replace(error=control.failure or "the client reported an error")
        # A server has the one fingerprint that it was started with, and a client that of each run.
        has_other_key = scenario.side == CLIENT and "cert_type" in scenario.setup.options
        if control.failure and has_other_key and self.peer.is_pinning:
            return skipped(scenario, controls.PINNED_CERTIFICATE, control)
        if outcome := controls.ruled_out(scenario, control):
            return outcome
        if Mark.IF_FULL_REFUSED in scenario.marks:
            anew = scenario.setup._replace(options=scenario.setup.options | {"resume": False})
            full = self._reference(anew, 1, scenario.faults)
            if not full.result or full.timeline.alert not in _DISTRUST:
                return skipped(scenario, _SAME_TRUST, full)
        outcome = self._with_fault(scenario, control)
        for guess in range(1, _GUESSES if Mark.GUESSED_KEYS in scenario.marks else 0):
            if outcome.verdict != "pass" or outcome.alert not in _OTHER_KEYS:
                break
            outcome = self._with_fault(scenario, control, guess)
        if others := alike.references(scenario.faults):
            play = partial(self._reference_anew, scenario.setup, scenario.connections)
            shared = partial(self._reference, scenario.setup, scenario.connections)
            return alike.compared(outcome, others, shared, play)
        return outcome

    def _with_fault(self, scenario: Scenario, control: Attempt, guess: int = 0) -> Outcome:
        setup, connections, faults = scenario.setup, scenario.connections, scenario.faults
        attempt = self._attempt(setup, connections, faults, scenario.must_complete, guess)
        if attempt.crash or not attempt.result or attempt.result.unapplied_faults:
            return judge(scenario, attempt)
        if skip := controls.lost_flaw(scenario, attempt, self.peer):
            return skipped(scenario, skip, attempt)

        def in_last(spec: str) -> Fault:
            return parse_fault(f"{spec}@{connections}", scenario.side)

        demand = demand_of(scenario)
        reading = read(attempt.timeline, demand)
        # In QUIC, to close without an error is to have found none.
        if reading.is_unclear and "quic" not in setup.options:
            probes = Probes(
                alone=lambda fault: self._reference(setup, connections, [in_last(fault)]),
                after_faults=lambda f: self._reference_anew(
                    setup, connections, [*faults, in_last(f)]
                ),
            )
            return judge_ending(scenario, attempt, control, probes)
        stricter = demand._replace(may_speak_first=False)
        if read(attempt.timeline, stricter).reaction != reading.reaction:
            # Its data shows that it went on, unless it also sends data if we stop before the flaw.
            before = attempt.timeline.entries[: attempt.timeline.entries.index(Entry(Kind.FAULT))]
            due = "ApplicationData" if Entry(Kind.WE_SENT, "Finished") in before else "Finished"
            stopped = self._reference(setup, connections, [in_last(f"close:{due}")])
            if stopped.result and not stopped.timeline.peer_sent_data:
                demand = stricter
        return judge(scenario, attempt, demand)

    def plain(self, version: str | None) -> Attempt:
        """A connection that asks nothing of the peer but this version."""
        return self._once(Setup(self.peer.speaking(version)), 1)

    def probe(self, version: str | None) -> Attempt:
        """The same, made anew."""
        return self._attempt(Setup(self.peer.speaking(version)), 1, ())

    def with_staple(self, version: str | None, failed: Attempt) -> Attempt:
        """Staple in every scenario, if the client takes no server without an OCSP response."""
        can_staple = self.peer.side == CLIENT and not self.peer.options.get("cert")
        if not (can_staple and failed.result and shows(failed.result, "status_request")):
            return failed
        if self._attempt(Setup(self.peer.speaking(version) | {"staple": True}), 1, ()).failure:
            return failed
        self.peer.options["staple"] = True
        self.forget_failures()
        return self.plain(version)

    def violated(self) -> list[Outcome]:
        """Until a connection has worked, it may be the user's PSK that is wrong."""
        is_in_doubt = "psks" in self.peer.options and not self.worked_at
        return [] if is_in_doubt else self.violations.outcomes

    def forget_failures(self) -> None:
        """The peer may not have been working when those shared attempts were made."""
        self._shared = {
            key: attempt
            for key, attempt in self._shared.items()
            if not attempt.failure or any(attempt is kept for kept in self._kept)
        }

    def keep(self, attempt: Attempt) -> None:
        """This failure is the attempt's own doing, so it is not to be made again."""
        self._kept.append(attempt)

    def _conflict(self, scenario: Scenario) -> str | None:
        """Why a scenario does not go with the certificate that the user gave."""
        if not self.peer.options.get("cert"):
            return None
        try:
            self.peer.factory(Plan(scenario.setup, faults=scenario.faults))
        except UsageError as error:
            return str(error)
        return None

    def _reference(self, setup: Setup, connections: int, faults: Sequence[Fault]) -> Attempt:
        """An attempt with other faults than the scenario's, to compare that with."""
        return _unless_crashed(self._once(setup, connections, faults))

    def _reference_anew(self, setup: Setup, connections: int, faults: Sequence[Fault]) -> Attempt:
        return _unless_crashed(_naming(faults, self._attempt(setup, connections, faults)))

    def _once(self, setup: Setup, connections: int, faults: Sequence[Fault] = ()) -> Attempt:
        key = repr((setup, connections, faults))
        with self._locks.setdefault(key, threading.Lock()):
            if key not in self._shared:
                self._shared[key] = _naming(faults, self._attempt(setup, connections, faults))
            return self._shared[key]

    def _attempt(
        self,
        setup: Setup,
        connections: int,
        faults: Sequence[Fault],
        is_legal: bool = False,
        guess: int = 0,
    ) -> Attempt:
        if self.peer.stop.is_set():
            return Attempt(error="the run was interrupted")
        plan, start = Plan(setup, connections, faults, is_legal, guess), time.monotonic()
        attempt = self.peer.play(plan)._replace(ended=time.monotonic())
        version = Spoken.by(setup.options).version
        if not attempt.failure:
            self.worked_at[version] = max(start, self.worked_at.get(version, start))
        family = self.peer.transport.name + (version or "").replace(".", "")
        self.violations.add(family, plan, attempt)
        return attempt


def _naming(faults: Sequence[Fault], attempt: Attempt) -> Attempt:
    """A report shows the scenario's own faults, so a crash has to name any others."""
    if not (attempt.crash and faults):
        return attempt
    return attempt._replace(crash=f"with {' and '.join(map(str, faults))}, {attempt.crash}")


def _unless_crashed(attempt: Attempt) -> Attempt:
    if attempt.crash:
        raise _Crashed(attempt)
    return attempt
