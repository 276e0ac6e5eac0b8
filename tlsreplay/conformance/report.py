"""The results of `check` as text and JSON. What the peer printed stays text."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from typing import Any, NamedTuple, get_args

from tlsreplay.conformance import rerun
from tlsreplay.conformance.baseline import Baseline
from tlsreplay.conformance.judge import NOT_RUN, Outcome, Skip, Verdict
from tlsreplay.conformance.precedents import precedents_of
from tlsreplay.conformance.severity import bypass, impact_of
from tlsreplay.double.scenarios import Mark, Scenario
from tlsreplay.protocol.rules.catalogue import Impact, Level, Severity
from tlsreplay.report.terminal import paint, safe
from tlsreplay.report.verdicts import counted

_OUTPUT_LINES, _PRECEDENTS = 8, 3
_ERROR = re.compile(r"error|fail|exception|fatal", re.IGNORECASE)
_COLOURS = {Severity.HIGH: "red", Severity.MEDIUM: "yellow", Severity.LOW: None}
_LABEL_WIDTH = 7


class Entry(NamedTuple):
    """The failures that share a rule and a severity. The most telling is the first."""

    severity: Severity
    title: str
    outcomes: list[Outcome]
    consequences: list[str]
    demand: str
    precedents: list[str]


class SkipGroup(NamedTuple):
    skip: Skip
    outcomes: list[Outcome]
    error: str | None  # the peer's own


@dataclass
class CheckReport:
    subject: str  # the command or the address
    outcomes: list[Outcome]
    options: dict[str, Any]  # those that every double had
    address: str = "HOST:PORT"  # for `connect` to reproduce a failure
    strict: bool = False
    baseline: Baseline = field(default_factory=Baseline)
    fail_on: Severity = Severity.LOW
    command: Sequence[str] = ()  # the peer's, if we started it

    # What each result means

    def impact(self, outcome: Outcome) -> Impact:
        return impact_of(outcome, bool(self.options.get("client_auth")))

    def is_new_failure(self, outcome: Outcome) -> bool:
        return outcome.fails(self.strict) and not self.baseline.excuses(outcome)

    def fails(self, outcome: Outcome) -> bool:
        """Whether it fails the run."""
        is_new = self.is_new_failure(outcome)
        return is_new and self.impact(outcome).severity.rank <= self.fail_on.rank

    def is_known_failure(self, outcome: Outcome) -> bool:
        return outcome.fails(self.strict) and self.baseline.excuses(outcome)

    def is_fixed(self, outcome: Outcome) -> bool:
        return self.baseline.lists(outcome.scenario) and outcome.verdict == "pass"

    def consequence(self, outcome: Outcome) -> str:
        if outcome.verdict in NOT_RUN:
            return "Nothing is known, since this was not tested."
        if outcome.verdict == "pass":
            return "Nothing follows, since it did as the RFCs ask."
        return self.impact(outcome).consequence

    # The run as a whole

    @property
    def exit_code(self) -> int:
        if any(map(self.fails, self.outcomes)):
            return 1
        verdicts = {outcome.verdict for outcome in self.outcomes}
        return 3 if "untested" in verdicts or verdicts == {"skipped"} else 0

    @cached_property
    def entries(self) -> list[Entry]:
        """The failures that no baseline excuses, the worst first."""
        groups: dict[tuple[Severity, str], list[Outcome]] = {}
        for outcome in sorted(filter(self.is_new_failure, self.outcomes), key=self._urgency):
            key = self.impact(outcome).severity, outcome.scenario.rule_id or "legal"
            groups.setdefault(key, []).append(outcome)
        entries = [
            Entry(
                severity,
                title,
                group,
                list(dict.fromkeys(map(self.consequence, group))),
                _demand(group[0].scenario),
                list(dict.fromkeys(chain.from_iterable(map(precedents_of, group))))[:_PRECEDENTS],
            )
            for (severity, title), group in groups.items()
        ]
        return sorted(entries, key=lambda e: (self._urgency(e.outcomes[0])[:-2], -len(e.outcomes)))

    def _urgency(self, outcome: Outcome) -> tuple[int, ...]:
        """Within a severity: a way round a proof, a proof that is not checked, any other loss,
        a crash, a hang. Among equals, the latest version and the plainest variant are first."""
        scenario, rule = outcome.scenario, outcome.scenario.rule
        severity = self.impact(outcome).severity
        went_on = outcome.verdict in ("accepted", "tolerated") and severity is Severity.HIGH
        return (
            severity.rank,
            not (went_on and bypass(scenario, bool(self.options.get("client_auth")))),
            not (went_on and rule and rule.level is Level.PROOF),
            outcome.verdict == "hung",
            outcome.verdict == "crashed",
            -int(re.sub(r"\D", "", scenario.name.partition("/")[0]) or 0),
            len(scenario.name),
        )

    def headline(self) -> tuple[str, str]:
        """Whether the run failed, in a word, and why."""
        counts = Counter(entry.severity for entry in self.entries for _ in entry.outcomes)
        split = ", ".join(f"{counts[each]} {each}" for each in Severity if counts[each])
        is_known = any(map(self.is_known_failure, self.outcomes))
        noun = "new failure" if is_known else "failure"
        text = f"{counted(counts.total(), noun)} ({split})" if counts else f"no {noun}"
        if counts and self.fail_on is not Severity.LOW:
            text += f", with --fail-on {self.fail_on}"
        if untested := sum(outcome.verdict == "untested" for outcome in self.outcomes):
            text += f"; {counted(untested, 'scenario')} could not be run"
        elif self.exit_code == 3:
            text = "every scenario was skipped"
        return {0: "PASSED", 1: "FAILED", 3: "INCOMPLETE"}[self.exit_code], text

    def summary(self) -> str:
        counts = Counter(outcome.verdict for outcome in self.outcomes)
        parts = [f"{counts[verdict]} {verdict}" for verdict in get_args(Verdict) if counts[verdict]]
        text = f"{counted(len(self.outcomes), 'scenario')}: {', '.join(parts)}"
        known = sum(map(self.is_known_failure, self.outcomes))
        return f"{text}; {counted(known, 'known failure')}" if known else text

    def skip_groups(self) -> list[SkipGroup]:
        by_cause: dict[Skip, list[Outcome]] = {}
        for outcome in self.outcomes:
            if outcome.skip:
                by_cause.setdefault(outcome.skip, []).append(outcome)
        groups = (SkipGroup(skip, group, _own_error(group[0])) for skip, group in by_cause.items())
        return sorted(groups, key=lambda group: -len(group.outcomes))

    # One scenario

    def reproduction(self, outcome: Outcome) -> str:
        """The command that plays the scenario, and exits 0 once the peer does as it should."""
        return rerun.double_command(outcome, self.options, self.address)

    def both_halves(self, outcome: Outcome) -> list[str]:
        return rerun.both_halves(outcome, self.options, self.command, self.address)

    def demand(self, outcome: Outcome) -> str:
        return _demand(outcome.scenario)

    def facts(self, outcome: Outcome) -> dict[str, list[str]]:
        return {
            "sent": [" and ".join(map(str, outcome.scenario.faults)) or "no fault"],
            "peer": [outcome.detail],
            "rerun": self.both_halves(outcome),
        }

    def explanation(self, outcome: Outcome) -> list[str]:
        """All about one failure, for where it stands alone."""
        impact = self.impact(outcome)
        about = {
            str(impact.severity): [impact.consequence],
            "rule": [_demand(outcome.scenario)],
            "like": precedents_of(outcome),
        }
        return [safe(f"  {line}") for line in (*_labelled(about), *self._details(outcome))]

    def _details(self, outcome: Outcome) -> Iterator[str]:
        yield from _labelled(self.facts(outcome))
        if outcome.verdict in ("crashed", "hung", "refused"):
            yield from printed(outcome.attempt.output)

    def fields(self, outcome: Outcome) -> dict[str, object]:
        scenario, is_failure = outcome.scenario, outcome.fails(self.strict)
        return {
            "scenario": scenario.name,
            "rule": scenario.rule_id,
            "result": outcome.verdict,
            "alert": outcome.alert,
            "detail": outcome.detail,
            "fails": self.fails(outcome),
            "baseline": self.baseline.lists(scenario),
            "command": self.reproduction(outcome),
            "severity": self.impact(outcome).severity if is_failure else None,
            "consequence": self.consequence(outcome),
            "precedents": precedents_of(outcome) if is_failure else [],
            "rerun": self.both_halves(outcome) if is_failure else None,
        }

    # For a terminal

    def text(self, verbose: bool) -> Iterator[str]:
        word, why = self.headline()
        colour = {"PASSED": "green", "FAILED": "red"}.get(word, "yellow")
        yield from (f"{paint(word, colour, bold=True)}: {why}", "")
        for entry in self.entries:
            yield from (*self._entry(entry, verbose), "")
        for outcome in self.outcomes:
            name = outcome.scenario.name
            if self.is_fixed(outcome):
                yield f"{name}: now passes, so its line can leave the baseline"
            elif verbose and not self.is_new_failure(outcome):
                yield safe(f"{name}: {outcome.verdict}: {outcome.detail}")
        yield from self.skips()
        yield self.summary()

    def _entry(self, entry: Entry, verbose: bool) -> Iterator[str]:
        """Its first scenario stands in full, as does any that left output to read."""
        severity = paint(entry.severity, _COLOURS[entry.severity], bold=True)
        spared = "" if self.fails(entry.outcomes[0]) else ", which --fail-on lets pass"
        count = counted(len(entry.outcomes), "scenario")
        yield f"{severity}: {paint(entry.title, bold=True)}, in {count}{spared}"
        about = _labelled({"rule": [entry.demand], "like": entry.precedents})
        yield from (f"  {line}" for line in (*entry.consequences, *about))
        for outcome in entry.outcomes:
            head = f"  {outcome.scenario.name}: {outcome.verdict}"
            if verbose or outcome is entry.outcomes[0] or outcome.verdict == "crashed":
                yield from (head, *(safe(f"    {line}") for line in self._details(outcome)))
            else:
                yield safe(f"{head}: {outcome.detail}")

    def skips(self) -> Iterator[str]:
        """How many were skipped for each cause, what would cure it, and the peer's own error."""
        groups = self.skip_groups()
        for skip, outcomes, error in groups:
            yield safe(f"{len(outcomes)} skipped: {skip.cause}")
            lines = _labelled({"error": [error] if error else [], "cure": [skip.cure]})
            yield from (safe(f"  {line}") for line in lines)
        if groups:
            yield ""

    def untested(self) -> Iterator[str]:
        """Why scenarios could not be run. This goes to standard error, whatever the format."""
        untested = [outcome for outcome in self.outcomes if outcome.verdict == "untested"]
        for detail, count in Counter(outcome.detail for outcome in untested).items():
            output = next(each.attempt.output for each in untested if each.detail == detail)
            if count == len(self.outcomes):
                yield from nothing_tested(detail, output)
            else:
                yield from map(safe, (f"{count} untested: {detail}", *printed(output)))
        if all(outcome.verdict == "skipped" for outcome in self.outcomes):
            yield from nothing_tested(self.outcomes[-1].detail, ())


def _labelled(facts: dict[str, list[str]]) -> Iterator[str]:
    for label, lines in facts.items():
        for index, line in enumerate(lines):
            yield f"{'' if index else label + ': ':{_LABEL_WIDTH}}{line}"


def _demand(scenario: Scenario) -> str:
    if not (rule := scenario.rule):
        return "This breaks no rule."
    text = f"{rule.summary} ({scenario.citation})"
    if Mark.UNANSWERABLE in scenario.marks:
        way = "refuse, or decline the session" if Mark.MAY_DECLINE in scenario.marks else "refuse"
        return f"{text} This hello leaves it no such choice, so it has to {way}."
    return text


def _own_error(outcome: Outcome) -> str | None:
    """How a control failed, with the line of the peer's output that is likeliest to say why."""
    attempt = outcome.attempt
    if not outcome.skip or not outcome.skip.is_by_error:
        return None
    lines = [line.strip() for line in attempt.output[1:] if line.strip()]
    telling = [line for line in lines if _ERROR.search(line)] or lines
    return f"{attempt.failure}; it printed: {telling[-1][:200]}" if telling else attempt.failure


def printed(output: Sequence[str]) -> list[str]:
    """The heading of what a peer printed, and the last lines of it. A crash report fits whole."""
    return [*output[:1], *output[1:][-_OUTPUT_LINES:]]


def nothing_tested(reason: str | None, output: Sequence[str]) -> list[str]:
    return [safe(line) for line in (f"nothing could be tested: {reason}", *printed(output))]
