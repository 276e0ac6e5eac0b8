"""The results of `check` as text and JSON. What the peer printed stays text."""

import re
import shlex
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, get_args

from tlsreplay.conformance.baseline import Baseline
from tlsreplay.conformance.judge import DECLINED, Outcome, Skip, Verdict
from tlsreplay.double.demands import demand_of
from tlsreplay.double.options import flag
from tlsreplay.double.reaction import read
from tlsreplay.double.scenarios import Scenario
from tlsreplay.report.terminal import paint, safe
from tlsreplay.report.verdicts import counted
from tlsreplay.sides import SERVER

_OUTPUT_LINES = 8
_ERROR = re.compile(r"error|fail|exception|fatal", re.IGNORECASE)


@dataclass
class CheckReport:
    subject: str  # the command or the address
    outcomes: list[Outcome]
    options: dict[str, Any]  # those that every double had
    address: str = "HOST:PORT"  # for `connect` to reproduce a failure
    strict: bool = False
    baseline: Baseline = field(default_factory=Baseline)

    def fails(self, outcome: Outcome) -> bool:
        return outcome.fails(self.strict) and not self.baseline.excuses(outcome)

    def is_known_failure(self, outcome: Outcome) -> bool:
        return outcome.fails(self.strict) and self.baseline.excuses(outcome)

    def is_fixed(self, outcome: Outcome) -> bool:
        return self.baseline.lists(outcome.scenario) and outcome.verdict == "pass"

    @property
    def exit_code(self) -> int:
        if any(map(self.fails, self.outcomes)):
            return 1
        verdicts = {outcome.verdict for outcome in self.outcomes}
        return 3 if "untested" in verdicts or verdicts == {"skipped"} else 0

    def reproduction(self, outcome: Outcome) -> str:
        """The command that plays the scenario, and exits 0 once the peer does as it should."""
        scenario = outcome.scenario
        options = scenario.setup.options | self.options
        if scenario.side == SERVER:
            once = ["--once"] if scenario.connections == 1 else []
            words = ["serve", *once, "--ca-out", "ca.pem"]
        elif options.get("client_auth") and not options.get("cert") and "seed" not in options:
            # With a seed the CA stays the same, so that the server can be told to trust it.
            words = ["connect", self.address, "--seed", "check", "--ca-out", "ca.pem"]
        else:
            words = ["connect", self.address]
        for name, value in options.items():
            for item in value if isinstance(value, list) else [value]:
                words += [flag(name)] if item is True else [flag(name), item]
        for spec in map(str, scenario.setup.faults + scenario.faults):
            words += "--fault", spec
        return shlex.join(["tlsreplay", *words, "--expect", _expectation(outcome)])

    def facts(self, outcome: Outcome) -> dict[str, str]:
        scenario = outcome.scenario
        return {
            "rule": _demand(scenario),
            "sent": " and ".join(map(str, scenario.faults)),
            "peer": outcome.detail,
            "rerun": self.reproduction(outcome),
        }

    def explanation(self, outcome: Outcome) -> list[str]:
        lines = [f"{name + ':':6} {text}" for name, text in self.facts(outcome).items()]
        if outcome.verdict in ("crashed", "hung", "refused"):
            lines += printed(outcome.attempt.output)
        return [safe(f"  {line}") for line in lines]

    def summary(self) -> str:
        counts = Counter(outcome.verdict for outcome in self.outcomes)
        parts = [f"{counts[verdict]} {verdict}" for verdict in get_args(Verdict) if counts[verdict]]
        text = f"{counted(len(self.outcomes), 'scenario')}: {', '.join(parts)}"
        known = sum(map(self.is_known_failure, self.outcomes))
        return f"{text}; {counted(known, 'known failure')}" if known else text

    def text(self, verbose: bool) -> Iterator[str]:
        for outcome in self.outcomes:
            name = outcome.scenario.name
            if self.fails(outcome):
                yield f"{name}: {paint(outcome.verdict, 'red')}"
                yield from (*self.explanation(outcome), "")
            elif self.is_fixed(outcome):
                yield f"{name}: now passes, so its line can leave the baseline"
            elif verbose:
                yield safe(f"{name}: {outcome.verdict}: {outcome.detail}")
        yield from self.skips()
        yield self.summary()

    def skips(self) -> Iterator[str]:
        """How many were skipped for each cause, what would cure it, and the peer's own error."""
        by_cause: dict[Skip, list[Outcome]] = {}
        for outcome in self.outcomes:
            if outcome.skip:
                by_cause.setdefault(outcome.skip, []).append(outcome)
        for skip, group in sorted(by_cause.items(), key=lambda item: -len(item[1])):
            yield safe(f"{len(group)} skipped: {skip.cause}")
            if error := _own_error(group[0]):
                yield safe(f"  error: {error}")
            yield safe(f"  cure:  {skip.cure}")
        if by_cause:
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

    def fields(self, outcome: Outcome) -> dict[str, object]:
        scenario = outcome.scenario
        return {
            "scenario": scenario.name,
            "rule": scenario.rule_id,
            "result": outcome.verdict,
            "alert": outcome.alert,
            "detail": outcome.detail,
            "fails": self.fails(outcome),
            "baseline": self.baseline.lists(scenario),
            "command": self.reproduction(outcome),
        }


def _demand(scenario: Scenario) -> str:
    if not (rule := scenario.rule):
        return "This breaks no rule."
    text = f"{rule.summary} ({scenario.citation})"
    if "unanswerable" in scenario.marks:
        way = "refuse, or decline the session" if "may-decline" in scenario.marks else "refuse"
        return f"{text} This hello leaves it no such choice, so it has to {way}."
    return text


def _expectation(outcome: Outcome) -> str:
    scenario, attempt = outcome.scenario, outcome.attempt
    if scenario.rule is None or outcome.detail == DECLINED:
        return "accepted"
    # `serve` cannot see a client's exit status, so a silent close tells it nothing.
    went_on_silently = (
        outcome.verdict in ("accepted", "tolerated")
        and read(attempt.timeline, demand_of(scenario)).reaction != "accepted"
    )
    needs_alert = went_on_silently or outcome.verdict == "wrong-alert"
    return f"refused:{scenario.alerts[0]}" if needs_alert else "refused"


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
