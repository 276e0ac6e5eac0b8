"""A mistake is a way to compute some step otherwise. The search tries each, and wants a match."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from typing import Any, NamedTuple, TypeVar

from tlsreplay import limits
from tlsreplay.crypto.steps import Step
from tlsreplay.protocol.transcript_hash import Messages

S = TypeVar("S", bound=Step)
Change = Callable[[Any], Step]
# Each way to get a step wrong, with words that go on from "it is right for".
Ways = Iterator[tuple[str, Change]]


class Mistake(NamedTuple):
    id: str  # users match on it, so it never changes
    kind: type[Step]
    ways: Callable[[Any], Iterable[tuple[str, Change]]]


class Match(NamedTuple):
    id: str
    text: str


def row(
    id: str,
    kind: type[S],
    text: str,
    change: Callable[[S], Step],
    where: Callable[[S], object] = bool,
) -> Mistake:
    """A mistake that can be made in only one way, at the steps of a kind that pass `where`."""
    return Mistake(id, kind, lambda step: [(text, change)] if where(step) else [])


def setting(**fields: object) -> Change:
    return lambda step: replace(step, **fields)


def using(name: str, other: Step) -> Change:
    return lambda step: step.with_inputs({name: other})


def instead(other: Step) -> Change:
    return lambda _: other


def without(*names: str) -> Change:
    return lambda step: replace(
        step, inputs={n: s for n, s in step.inputs.items() if n not in names}
    )


def search(checks: Iterable[Step], mistakes: Iterable[Mistake]) -> list[Match]:
    """The mistakes with which one of these failed checks passes. Two may give the same bytes."""
    matches: dict[str, Match] = {}
    places: list[set[Step]] = []  # a second match at the same steps only rewords the first
    trials = (
        trial
        for check in islice(checks, limits.CAUSE_CANDIDATES)
        for trial in _trials(check, mistakes)
    )
    for found, check, changes in islice(trials, limits.CAUSE_TRIALS):
        with suppress(ValueError, OverflowError):  # a value has a size that the next step refuses
            is_new = found.id not in matches and set(changes) not in places
            if is_new and check.rewritten(changes).known is not None:
                matches[found.id] = found
                places.append(set(changes))
    return list(matches.values())


def _trials(
    check: Step, mistakes: Iterable[Mistake]
) -> Iterator[tuple[Match, Step, dict[Step, Change]]]:
    steps = list(check.walk(set()))
    if check.known is not None or any(map(_is_too_large, steps)):
        return
    for mistake in mistakes:
        for text, changes in _by_way(mistake, steps):
            for chosen in _runs(list(changes)):
                names = ", ".join(dict.fromkeys(step.name for step in chosen if step.name))
                place = f" (in {names})" if names and len(changes) > 1 else ""
                yield Match(mistake.id, text + place), check, {s: changes[s] for s in chosen}


def _is_too_large(step: Step) -> bool:
    if not isinstance(step, Messages):
        return False
    return len(step.messages) > limits.CAUSE_MESSAGES or len(step.value) > limits.CAUSE_BYTES


def _by_way(mistake: Mistake, steps: list[Step]) -> Iterator[tuple[str, dict[Step, Change]]]:
    """Each way to make a mistake, with all the steps at which it can be made."""
    ways: dict[tuple[str, int], dict[Step, Change]] = {}
    for step in steps:
        if isinstance(step, mistake.kind):
            counts: Counter[str] = Counter()
            for text, change in mistake.ways(step):
                counts[text] += 1
                ways.setdefault((text, counts[text]), {})[step] = change
    return ((text, changes) for (text, _), changes in ways.items())


def _runs(steps: list[Step]) -> Iterator[list[Step]]:
    """A mistake is in one function, which serves one of these steps or several in a row."""
    for size in range(1, len(steps) + 1):
        for start in range(len(steps) - size + 1):
            yield steps[start : start + size]
