"""Running scenarios against a peer: each after its control, and many at once."""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed, wait
from contextlib import contextmanager
from fnmatch import fnmatchcase
from typing import Any

from tlsreplay.conformance.controls import ruled_out
from tlsreplay.conformance.endings import Probes, judge_ending
from tlsreplay.conformance.judge import Outcome, judge
from tlsreplay.conformance.peer import Attempt, Peer
from tlsreplay.double.demands import demand_of
from tlsreplay.double.factory import DoubleFactory
from tlsreplay.double.faults.fault import Fault
from tlsreplay.double.faults.table import parse_fault
from tlsreplay.double.options import checked
from tlsreplay.double.profile import make_profile
from tlsreplay.double.reaction import read
from tlsreplay.double.scenarios import VERSIONS, Mark, Scenario, Setup, scenarios
from tlsreplay.double.scenarios.dtls import dtls_scenarios
from tlsreplay.errors import UsageError
from tlsreplay.sides import Side, peer_of

# So many attempts that time out again when they run alone show that the load is not the cause.
_TIMEOUTS_TO_BELIEVE = 5
# A DTLS peer that lets this much of the timeout pass after a flaw has refused it.
_SILENT_SHARE = 0.25


def battery(
    side: Side, only: Sequence[str] = (), skip: Sequence[str] = (), dtls: str | None = None
) -> list[Scenario]:
    """The scenarios for a peer that plays `side`. A glob may match a name or a rule's id."""

    def matches(scenario: Scenario, globs: Sequence[str]) -> bool:
        names = [scenario.name, scenario.rule_id or "legal"]
        return any(fnmatchcase(name, glob) for name in names for glob in globs)

    known = dtls_scenarios(dtls) if dtls else scenarios()
    chosen = [each for each in known if each.in_check and each.side != side]
    chosen = [each for each in chosen if matches(each, only or ["*"]) and not matches(each, skip)]
    return sorted(chosen, key=lambda scenario: scenario.name)


class Runner:
    def __init__(self, peer: Peer, jobs: int = 1) -> None:
        self.peer, self.jobs = peer, jobs
        self._shared: dict[str, Attempt] = {}
        self._locks: dict[str, threading.Lock] = {}
        self._slots, self._queue = threading.Semaphore(jobs), threading.Lock()
        self._timeouts_alone, self._load_has_mattered = 0, False

    def run(self, chosen: Sequence[Scenario], tick: Callable[[], None]) -> list[Outcome]:
        """The outcomes, in the order of their scenarios."""
        pool = ThreadPoolExecutor(self.jobs)
        try:
            # The first runs alone: a client's first start may be slow, as when it is compiled.
            futures = [pool.submit(self.run_one, scenario) for scenario in chosen[:1]]
            wait(futures)
            futures += [pool.submit(self.run_one, scenario) for scenario in chosen[1:]]
            for future in as_completed(futures):
                future.result()
                tick()
        except BaseException:
            self.peer.stop.set()
            raise
        finally:
            pool.shutdown(cancel_futures=True)
        return [future.result() for future in futures]

    def run_one(self, scenario: Scenario) -> Outcome:
        if scenario.connections > 1 and not self.peer.can_resume:
            return Outcome(scenario, "skipped", "it needs {connections} or {session} in COMMAND")
        if Mark.MUST_IF_REQUIRED in scenario.marks and self.peer.options.get("client_auth"):
            scenario = scenario._replace(marks=scenario.marks | {Mark.MUST})
        if reason := self._conflict(scenario):
            return Outcome(scenario, "skipped", reason)
        control = self.plain(scenario.setup.options.get("dtls" if self.peer.dtls else "tls"))
        if not control.failure:
            control = self._once(scenario.setup, scenario.connections)
        elif Mark.MANDATORY in scenario.marks:
            return Outcome(scenario, "skipped", control.failure or "", control)
        if outcome := ruled_out(scenario, control):
            return outcome

        setup, connections, faults = scenario.setup, scenario.connections, scenario.faults
        attempt = self._attempt(setup, connections, faults, scenario.must_complete)
        if (
            attempt.crash
            or not attempt.result
            or not read(attempt.timeline, demand_of(scenario)).is_unclear
        ):
            return judge(scenario, attempt)

        def in_last(spec: str) -> Fault:
            return parse_fault(f"{spec}@{connections}", scenario.side)

        probes = Probes(
            alone=lambda fault: self._once(setup, connections, [in_last(fault)]),
            after_faults=lambda fault: self._attempt(setup, connections, [*faults, in_last(fault)]),
        )
        return judge_ending(scenario, attempt, control, probes)

    def plain(self, version: str | None) -> Attempt:
        """A connection that asks nothing of the peer but this version."""
        return self._once(Setup(self.peer.speaking(version)), 1)

    def failed_start(self) -> Attempt | None:
        """If the peer completes a connection in no version, how it failed in the latest."""
        attempts = map(self.plain, ("1.3", "1.2", "1.0") if self.peer.dtls else VERSIONS.values())
        return self.plain("1.3") if all(attempt.failure for attempt in attempts) else None

    def _conflict(self, scenario: Scenario) -> str | None:
        """Why a scenario does not go with the certificate that the user gave."""
        if not self.peer.options.get("cert"):
            return None
        try:
            self._factory(scenario.setup, scenario.faults)
        except UsageError as error:
            return str(error)
        return None

    def _factory(self, setup: Setup, faults: Sequence[Fault]) -> DoubleFactory:
        side = peer_of(self.peer.side)
        options: dict[str, Any] = setup.options | self.peer.options
        profile = make_profile(side, checked(options))
        return DoubleFactory(side, profile, None, [*setup.faults, *faults])

    def _once(self, setup: Setup, connections: int, faults: Sequence[Fault] = ()) -> Attempt:
        """An attempt that many scenarios share, such as a control."""
        key = repr((setup, connections, faults))
        with self._locks.setdefault(key, threading.Lock()):
            if key not in self._shared:
                self._shared[key] = self._attempt(setup, connections, faults)
            return self._shared[key]

    def _attempt(
        self, setup: Setup, connections: int, faults: Sequence[Fault], is_legal: bool = False
    ) -> Attempt:
        """A crash or a timeout may be due to another scenario, so then it is run again, alone."""

        def play() -> tuple[Attempt, bool]:
            if self.peer.stop.is_set():
                return Attempt(error="the run was interrupted"), False
            factory, start = self._factory(setup, faults), time.monotonic()
            factory.silence_limit = None if is_legal else self.peer.timeout * _SILENT_SHARE
            attempt = self.peer.attempt(factory, connections)
            return attempt, time.monotonic() - start >= self.peer.timeout

        with self._taking(1):
            attempt, timed_out = play()
        if not attempt.crash and not (timed_out and self._load_may_matter):
            return attempt
        with self._taking(self.jobs):
            if self.peer.recover() and self.jobs > 1:
                attempt, timed_out_alone = play()
                self._timeouts_alone += timed_out_alone
                self._load_has_mattered |= timed_out and not timed_out_alone
                if attempt.crash:
                    self.peer.recover()
        return attempt

    @property
    def _load_may_matter(self) -> bool:
        return self._load_has_mattered or self._timeouts_alone < _TIMEOUTS_TO_BELIEVE

    @contextmanager
    def _taking(self, slots: int) -> Iterator[None]:
        """Each job has a slot, so whoever takes them all runs alone."""
        with self._queue:
            for _ in range(slots):
                self._slots.acquire()
        try:
            yield
        finally:
            self._slots.release(slots)
