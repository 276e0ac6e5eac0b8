"""What the peer itself has sent wrong over a whole run: one `violated` result for each rule.

These results belong to no scenario of the list. They are named VERSION/MESSAGE/sent-RULE.
"""

import re
import threading
from collections import Counter
from collections.abc import Iterator

from tlsreplay.conformance.judge import Outcome, Verdict
from tlsreplay.conformance.peer import Attempt, Plan
from tlsreplay.conformance.witness import Breach, Value
from tlsreplay.double.scenarios import Scenario, Setup
from tlsreplay.protocol.rules.catalogue import RULES
from tlsreplay.sides import Side

_PREFIX = "sent-"
_PART_BYTES = 8  # so many bytes are not the same by chance
# Among thousands of tickets, two may share their 32 bits by chance. One value does not come thrice.
_TIMES_FOR_A_SHORT_VALUE = 3
_ONLY_ADVICE = ("dh-value-fresh",)  # the RFC has a SHOULD
_HAS_NO_STRUCTURE = ("random-fresh", "cbc-iv-unique")


def is_violation_name(name: str) -> bool:
    last = name.rpartition("/")[2]
    return last.startswith(_PREFIX) and last.removeprefix(_PREFIX) in RULES


class Violations:
    """`side` is the one that the double plays. Several threads may use it."""

    def __init__(self, side: Side, wants_fresh_values: bool) -> None:
        self._side, self._wants_fresh_values = side, wants_fresh_values
        self._found: dict[str, Outcome] = {}
        self._ranks: dict[str, tuple[int, int, str]] = {}
        self._counts: Counter[tuple[str, bytes]] = Counter()
        self._issued: set[bytes] = set()
        self._lock = threading.Lock()

    @property
    def outcomes(self) -> list[Outcome]:
        return [self._found[name] for name in sorted(self._found)]

    def add(self, family: str, plan: Plan, attempt: Attempt) -> None:
        """`family` is what the names of this plan's scenarios start with, such as tls13."""
        with self._lock:
            self._issued.update(attempt.seen.issued)
            values = attempt.seen.values if self._wants_fresh_values else ()
            stale = [breach for value in values for breach in self._stale(value)]
            for breach in *attempt.seen.breaches, *stale:
                message = re.sub(r"(?<=[a-z])(?=[A-Z])|\W+", "-", breach.message).lower()
                name = f"{family}/{message}/{_PREFIX}{breach.rule_id}"
                # The plainest connection that shows it, whichever of them came first.
                rank = len(plan.faults), len(key := repr(plan)), key
                if name not in self._ranks or rank < self._ranks[name]:
                    self._ranks[name] = rank
                    scenario = self._scenario(name, breach, plan)
                    verdict: Verdict = "tolerated" if breach.rule_id in _ONLY_ADVICE else "violated"
                    self._found[name] = Outcome(scenario, verdict, f"its {breach.text}", attempt)

    def _stale(self, value: Value) -> Iterator[Breach]:
        if value.data in self._issued:
            return  # a client may offer a session again
        data, is_random = value.data, value.rule_id in _HAS_NO_STRUCTURE
        # A counter repeats in part. So does what a weak generator leaves unfilled.
        parts = {data[:_PART_BYTES], data[-_PART_BYTES:]} if is_random else {data}
        self._counts.update((value.rule_id, part) for part in parts)
        times = max(self._counts[value.rule_id, part] for part in parts)
        subject = f"{value.message}: the {value.field} {data[:16].hex()}"
        if times >= (2 if len(data) >= _PART_BYTES else _TIMES_FOR_A_SHORT_VALUE):
            text = f"{subject} has come before" + (", in whole or in part" if is_random else "")
            yield Breach(value.rule_id, value.message, text)
        elif is_random and re.search(rb"(?s)(.)\1{7}", data):
            yield Breach(value.rule_id, value.message, f"{subject} is not random")

    def _scenario(self, name: str, breach: Breach, plan: Plan) -> Scenario:
        """One that plays the connection in which it showed."""
        return Scenario(
            name=name,
            side=self._side,
            rule=RULES[breach.rule_id],
            faults=tuple(plan.faults),
            setup=plan.setup,
            peer_setup=Setup({"resume": True} if plan.connections > 1 else {}),
            needs=[],
            lacks=[],
            alerts=[],
            later_alerts=[],
            marks=frozenset(),
        )
