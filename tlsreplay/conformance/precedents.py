"""The published defects that a failure is like. precedents.txt lists them."""

from fnmatch import fnmatchcase
from functools import cache
from importlib.resources import files
from typing import NamedTuple

from tlsreplay.conformance.judge import Outcome
from tlsreplay.double.scenarios import Scenario
from tlsreplay.sides import peer_of


class Precedent(NamedTuple):
    text: str
    sides: list[str]
    results: list[str]
    globs: list[str]

    def is_about(self, scenario: Scenario) -> bool:
        is_named = any(fnmatchcase(scenario.name, f"*{glob}") for glob in self.globs)
        return is_named and peer_of(scenario.side) in self.sides


@cache
def precedents() -> list[Precedent]:
    text = files("tlsreplay.conformance").joinpath("precedents.txt").read_text("utf-8")
    lines = [line for line in text.splitlines() if line and not line.startswith("#")]
    found = []
    for head, description in zip(lines[::2], lines[1::2], strict=True):
        sides, results, *globs = head.split()
        found.append(Precedent(description.strip(), sides.split(","), results.split(","), globs))
    return found


def precedents_of(outcome: Outcome) -> list[str]:
    alike = (each for each in precedents() if outcome.verdict in each.results)
    return [each.text for each in alike if each.is_about(outcome.scenario)]
