"""Running many scenarios against a peer that may crash, or stop working, at any moment.

A peer that refuses everybody has refused no flaw. So a result stands only once the peer has
completed a later connection, and what was played before a sign of trouble is played again, alone.
"""

import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from tlsreplay.conformance.judge import Outcome
from tlsreplay.conformance.peer import Attempt, Peer
from tlsreplay.conformance.trials import Trials, version_of
from tlsreplay.double.scenarios import Mark, Scenario
from tlsreplay.double.scenarios.by_transport import scenarios_for
from tlsreplay.double.scenarios.starttls import starttls_scenarios
from tlsreplay.double.timeline import Kind
from tlsreplay.double.transports import Spoken
from tlsreplay.sides import SERVER, Side

# So many attempts that time out again when they run alone show that the load is not the cause.
_TIMEOUTS_TO_BELIEVE = 5
_LONG_RUN = 100  # scenarios, for which it pays to start more processes
_MOST_UNEXPLAINED = 3  # after so many stops that no scenario causes alone, the run ends
# How long a server is watched for a crash that follows its last word: at first, and at the most.
_SOON, _LATER = 0.3, 2.0
# What a server may say to everybody when it is out of order.
_VAGUE_ALERTS = (None, "handshake_failure", "internal_error", "access_denied")
_SHOWS_THAT_IT_WORKED = ("accepted", "tolerated", "crashed")


def battery(
    side: Side,
    only: Sequence[str] = (),
    skip: Sequence[str] = (),
    over: Mapping[str, Any] | None = None,
) -> list[Scenario]:
    """The scenarios for a peer that plays `side`. A glob may match a name or a rule's id.

    `over` has the options that name a transport and a version, and `deep`. Without that, a deep
    scenario is chosen only by its whole name.
    """

    def matches(scenario: Scenario, globs: Sequence[str]) -> bool:
        names = [scenario.name, scenario.rule_id or "legal"]
        return any(fnmatchcase(name, glob) for name in names for glob in globs)

    spoken, is_deep = Spoken.by(over or {}), bool(over and over.get("deep"))
    known = [each for each in scenarios_for(spoken, is_deep) if each.side != side]
    if not is_deep and not all(any(matches(each, [glob]) for each in known) for glob in only):
        known += (e for e in scenarios_for(spoken, True) if Mark.DEEP in e.marks and e.name in only)
    known += starttls_scenarios() if over and over.get("starttls") else []
    chosen = [each for each in known if each.in_check and each.side != side]
    chosen = [each for each in chosen if matches(each, only or ["*"]) and not matches(each, skip)]
    return sorted(chosen, key=lambda scenario: scenario.name)


class _Played(NamedTuple):
    outcome: Outcome
    ended: float


class Runner:
    def __init__(self, peer: Peer, jobs: int = 1) -> None:
        self.peer, self.jobs, self.trials = peer, jobs, Trials(peer)
        self.stopped: Attempt | None = None  # how the peer failed, once it has stopped for good
        self._played: dict[str, _Played] = {}  # by the scenario's name
        self._working_version: str | None = None
        self._unexplained = 0
        self._tick: Callable[[], None] = lambda: None

    def run_one(self, scenario: Scenario) -> Outcome:
        return self.run([scenario])[0]

    def run(
        self, chosen: Sequence[Scenario], tick: Callable[[], None] = lambda: None
    ) -> list[Outcome]:
        """The outcomes, in the order of their scenarios, and then the rules that the peer broke."""
        self._played, self._tick = {}, tick
        self._start(chosen)
        if self.jobs > 1 and len(chosen) >= _LONG_RUN and not self.stopped:
            self.peer.expect_jobs(self.jobs)
        pending = deque(_batches(chosen, self.peer.batch_size, self.jobs))
        while pending and not self.stopped:
            self._investigate(*self._together(pending))
        if self.jobs > 1:
            self._repeat_timeouts()
        if not self.stopped:
            self._investigate(self.peer.trouble(_SOON), [])
        outcomes = _with_crashed_controls(self._outcome(scenario) for scenario in chosen)
        return self._with_untold_crash(outcomes) + self.trials.violated()

    def _with_untold_crash(self, outcomes: list[Outcome]) -> list[Outcome]:
        """A server that had to be started again, as before the first scenario, has not passed."""
        crash = self.peer.first_crash
        if not crash or any(each.verdict in ("crashed", "untested") for each in outcomes):
            return outcomes
        detail = f"no scenario does this alone, but in this run {crash.crash}"
        told = next((each for each in outcomes if not each.fails(strict=False)), outcomes[0])
        return [
            Outcome(each.scenario, "untested", detail, crash) if each is told else each
            for each in outcomes
        ]

    def _outcome(self, scenario: Scenario) -> Outcome:
        if played := self._played.get(scenario.name):
            return played.outcome
        assert self.stopped is not None
        since = f"the {self.peer.side} had stopped working: " if self.trials.worked_at else ""
        return Outcome(scenario, "untested", f"{since}{self.stopped.failure}", self.stopped)

    def _start(self, chosen: Sequence[Scenario]) -> None:
        """Find a version that works. That runs alone, since a first start may be slow."""
        wanted = sorted(filter(None, set(map(version_of, chosen))), reverse=True)
        failures = []
        for version in dict.fromkeys([*wanted, *self.peer.versions]):
            plain = self.trials.plain(version)
            if trouble := self.peer.trouble(_SOON if plain.failure else 0):
                # It may have died of an earlier connection, so it gets a second chance.
                self.peer.recover()
                self.trials.forget_failures()
                plain = self.trials.probe(version)
                trouble = self.peer.trouble(_SOON)
            if plain.failure and not trouble:
                plain = self.trials.with_staple(version, plain)
            if not plain.failure and not trouble:
                self._working_version = version
                return
            failures.append(trouble._replace(result=plain.result) if trouble else plain)
            if trouble:
                self.peer.recover()
        self.stopped = failure = failures[0]
        if failure.crash and failure.result:
            detail = f"with no fault at all, {failure.crash}"
            self._record(Outcome(chosen[0], "crashed", detail, failure))

    # While all is well

    def _together(self, pending: deque[list[Scenario]]) -> tuple[Attempt | None, list[Scenario]]:
        """Play batches until there is trouble. Returns that, and the scenarios now in doubt."""
        troubles, doubtful, halt = list[Attempt](), list[Scenario](), threading.Event()

        def work() -> None:
            while not halt.is_set() and not self.peer.stop.is_set():
                try:
                    batch = pending.popleft()
                except IndexError:
                    return
                count, trouble = self._play(batch, halt)
                if count < len(batch):
                    pending.appendleft(batch[count:])
                if trouble:
                    troubles.append(trouble)
                    halt.set()
                if halt.is_set():
                    doubtful.extend(batch[:count])

        with ThreadPoolExecutor(self.jobs) as pool:
            try:
                for future in as_completed([pool.submit(work) for _ in range(self.jobs)]):
                    future.result()
            except BaseException:
                self.peer.stop.set()
                raise
        return next(iter(troubles), None), doubtful

    def _play(
        self, batch: Sequence[Scenario], halt: threading.Event | None = None
    ) -> tuple[int, Attempt | None]:
        """Returns how many it has played, and the trouble that it then saw."""
        for count, scenario in enumerate(batch, 1):
            outcome = self.trials.outcome(scenario)
            self._record(outcome)
            is_last = count == len(batch) or bool(halt and halt.is_set())
            trouble = self.peer.trouble(0)
            if not trouble and (is_last or _may_be_out_of_order(outcome)):
                trouble = self._probe_after(batch[:count])
            if trouble or is_last:
                return count, trouble
        return 0, None

    def _record(self, outcome: Outcome) -> None:
        if outcome.scenario.name not in self._played:
            self._tick()
        self._played[outcome.scenario.name] = _Played(outcome, time.monotonic())

    def _version_to_probe(self, scenario: Scenario) -> str | None:
        version = version_of(scenario)
        return version if version in self.trials.worked_at else self._working_version

    def _is_confirmed(self, scenario: Scenario) -> bool:
        """Whether the peer has completed a connection since. A skip may need none of its own."""
        outcome, ended = self._played[scenario.name]
        since = outcome.attempt.ended if outcome.verdict == "skipped" else ended
        return self.trials.worked_at.get(self._version_to_probe(scenario), 0) >= since

    def _probe_after(self, played: Sequence[Scenario]) -> Attempt | None:
        """How a connection with no fault fails now, if it does."""
        doubtful = next((each for each in played if not self._is_confirmed(each)), None)
        return self._probe(self._version_to_probe(doubtful)) if doubtful else None

    def _probe(self, version: str | None) -> Attempt | None:
        attempt = self.trials.probe(version)
        if not attempt.failure:
            return None
        # A server's sockets close before its status can be had.
        return self.peer.trouble(_SOON) or attempt

    def _repeat_timeouts(self) -> None:
        """A timeout may be due to the load, or to another scenario that kept the server busy."""
        late = [each for each, _ in self._played.values() if each.attempt.timed_out]
        again, load_has_mattered = 0, False
        if late:
            self.trials.forget_failures()
        repeated: list[Attempt] = []
        for scenario in (outcome.scenario for outcome in late if outcome.verdict != "crashed"):
            if self.stopped or (again >= _TIMEOUTS_TO_BELIEVE and not load_has_mattered):
                return
            self._investigate(self._play([scenario])[1], [scenario])
            attempt = self._outcome(scenario).attempt
            if not any(attempt is each for each in repeated):
                repeated.append(attempt)
                again += attempt.timed_out
                load_has_mattered |= not attempt.timed_out

    # When there is trouble

    def _investigate(self, trouble: Attempt | None, doubtful: list[Scenario]) -> None:
        """Find the scenarios that cause it, and have sound results for the others."""
        if not trouble:
            return
        # A crash may come a moment after its cause, and by then that scenario has seemed fine.
        recent = [
            outcome.scenario
            for outcome, ended in sorted(self._played.values(), key=lambda each: each.ended)
            if ended > trouble.ended - _LATER and outcome.verdict != "crashed"
        ]
        was_a_moment = not trouble.crash and not self._probe(self._working_version)
        if not was_a_moment and not self._revive():
            self._give_up(trouble, doubtful)
            return
        self.trials.forget_failures()
        if self.peer.can_restart and trouble.crash:
            earlier = [each for each in recent if each not in doubtful]
            found = self._sift([*earlier[-self.peer.batch_size * self.jobs :], *doubtful], _SOON)
            found = found or self._sift([*earlier, *doubtful], _LATER)
        else:
            found = self._sift(doubtful, _SOON)
        if found or was_a_moment or self.stopped:
            return
        detail = f"no scenario does this alone, but about then {_described(trouble, self.peer)}"
        for scenario in doubtful or recent[-1:]:
            if not self._outcome(scenario).fails(strict=False):
                self._record(Outcome(scenario, "untested", detail, trouble))
        self._unexplained += 1
        if self._unexplained >= _MOST_UNEXPLAINED:
            self.stopped = trouble

    def _revive(self) -> bool:
        """Whether the peer can be made to work again. If not, it has stopped for good."""
        self.stopped = self.stopped or self.peer.recover() or self._probe(self._working_version)
        return not self.stopped

    def _give_up(self, trouble: Attempt, doubtful: Sequence[Scenario]) -> None:
        """Nothing can be played again. Only what was the one scenario under way is blamed."""
        unconfirmed = [each for each in doubtful if not self._is_confirmed(each)]
        for scenario in unconfirmed:
            outcome = self._played.pop(scenario.name).outcome
            has_died = trouble.crash or _is_mute(trouble)
            is_alone = len(unconfirmed) == 1 and outcome.attempt.result
            if self.peer.side == SERVER and has_died and is_alone:
                self._blame(outcome, trouble)
            elif outcome.verdict in _SHOWS_THAT_IT_WORKED:
                self._played[scenario.name] = _Played(outcome, 0)

    def _blame(self, outcome: Outcome, trouble: Attempt) -> None:
        self.trials.keep(outcome.attempt)  # if it is a control, the other scenarios are skipped
        attempt = outcome.attempt._replace(output=trouble.output)
        crashed = Outcome(outcome.scenario, "crashed", _described(trouble, self.peer), attempt)
        self._played[outcome.scenario.name] = _Played(crashed, 0)

    def _sift(self, suspects: Sequence[Scenario], patience: float) -> bool:
        """Play them alone, in ever smaller groups. Returns whether one of them causes trouble."""
        groups, found = [list(suspects)], False
        while groups:
            if not (group := groups.pop()):
                continue
            # One scenario is blamed only for what it does to a server that has just started.
            if self.stopped or (len(group) == 1 and self.peer.can_restart and not self._revive()):
                for scenario in group:
                    self._played.pop(scenario.name, None)
                continue
            count, trouble = self._play(group)
            if not (trouble := trouble or self.peer.trouble(patience)):
                continue
            is_back = self._revive()
            if len(group) == 1 and (self.peer.can_restart or is_back):
                outcome, found = self._played[group[0].name].outcome, True
                if self.peer.side == SERVER and (self.peer.can_restart or _is_mute(trouble)):
                    self._blame(outcome, trouble)
                else:
                    self._record(
                        Outcome(group[0], "untested", _described(trouble, self.peer), trouble)
                    )
            elif len(group) == 1:
                self._give_up(trouble, group)
            else:
                half = (count - 1) // 2
                groups += group[count:], group[:half], group[half : count - 1], [group[count - 1]]
            self.trials.forget_failures()
        return found


def _batches(chosen: Sequence[Scenario], largest: int, jobs: int) -> Iterator[list[Scenario]]:
    """Each has one version. Neighbours, which may all be slow, go to different batches."""
    size = max(1, min(largest, len(chosen) // (2 * jobs)))
    for version in dict.fromkeys(map(version_of, chosen)):
        alike = [scenario for scenario in chosen if version_of(scenario) == version]
        count = -(-len(alike) // size)
        yield from (alike[start::count] for start in range(count))


def _may_be_out_of_order(outcome: Outcome) -> bool:
    """Whether the peer did no more than it would if it turned everybody away."""
    attempt = outcome.attempt
    if not attempt.result or attempt.timed_out:
        return True
    return not attempt.timeline.has(Kind.MESSAGE) and attempt.timeline.alert in _VAGUE_ALERTS


def _is_mute(attempt: Attempt) -> bool:
    return not attempt.result or not attempt.timeline.has(Kind.MESSAGE, Kind.ALERT)


def _described(trouble: Attempt, peer: Peer) -> str:
    if trouble.crash:
        return trouble.crash
    if _is_mute(trouble):
        return f"the {peer.side} stopped answering"
    return f"the {peer.side} began to refuse connections that have no fault: {trouble.failure}"


def _with_crashed_controls(outcomes: Iterable[Outcome]) -> list[Outcome]:
    """A client that crashes in a control has crashed once, and the other scenarios are skipped."""
    final, seen = [], set[int]()
    for outcome in outcomes:
        attempt = outcome.attempt
        if outcome.verdict in ("skipped", "refused") and attempt.crash and id(attempt) not in seen:
            seen.add(id(attempt))
            outcome = Outcome(
                outcome.scenario, "crashed", f"in the control, {attempt.crash}", attempt
            )
        final.append(outcome)
    return final
