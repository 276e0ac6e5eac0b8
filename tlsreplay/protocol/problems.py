"""What the rules can say of a message: wrong, or unchecked with a reason. Silence means right."""

from collections.abc import Callable, Iterable, Iterator
from enum import Enum, auto
from typing import Literal, NamedTuple

from tlsreplay.crypto.steps import Step, equal_to
from tlsreplay.protocol.rules.catalogue import RULES, Level, Rule
from tlsreplay.wire.messages import Message


class Topic(Enum):
    """What a problem is about, where only the rest of the conversation can tell what it means."""

    UNKNOWN_PSK = auto()  # a binder cannot be checked
    GIVEN_PSK = auto()  # a binder does not match a PSK of the user's, which may be the wrong one
    SKIPPED_EARLY_DATA = auto()


# Steps that are only made if somebody asks: for a trace, or to find the cause of a failure.
LazySteps = Callable[[], Iterable[Step]]


class Diagnosis(NamedTuple):
    mistake: str | None  # the id of the one that gives exactly the wrong bytes, if any does
    text: str


class Problem(NamedTuple):
    # forged: a MAC, signature, binder or Finished is wrong, which no refusal excuses.
    # illegal: another rule is broken, which the receiver's refusal excuses.
    # lenient: a rule is broken that counts as illegal only when strict.
    kind: Literal["forged", "illegal", "lenient", "unchecked", "note"]
    text: str
    field: str | None = None  # a dotted path in the message's layout; None for the whole message
    rule: Rule | None = None  # the one that is broken
    earlier: Message | None = None  # the message at fault, if only a later one could show it
    topic: Topic | None = None
    expected: bytes | None = None  # the value that the field should have, if that is known
    # The check that failed, once for each candidate for its secret. analysis/causes/ varies it.
    failed_checks: LazySteps | None = None
    diagnosis: Diagnosis | None = None

    @property
    def is_violation(self) -> bool:
        return self.kind in ("forged", "illegal")

    @property
    def alert(self) -> str:
        """What a receiver that does not go on answers with."""
        return self.rule.alerts[0] if self.rule and self.rule.alerts else "internal_error"

    def about(self, earlier: Message) -> "Problem":
        return self._replace(earlier=earlier)

    def failing(self, checks: LazySteps) -> "Problem":
        return self._replace(failed_checks=checks)

    def expecting(self, value: bytes) -> "Problem":
        return self._replace(expected=value)


Problems = Iterator[Problem]


def comparison(step: Step, sent: bytes) -> LazySteps:
    return lambda: [equal_to(step, sent)]


def broken(rule_id: str, field: str | None, text: str) -> Problem:
    rule = RULES[rule_id]
    if rule.level is Level.NOTE:
        return Problem("lenient", text, field, rule)
    return Problem("forged" if rule.level is Level.PROOF else "illegal", text, field, rule)


def unchecked(text: str, field: str | None = None, topic: Topic | None = None) -> Problem:
    return Problem("unchecked", text, field, topic=topic)


def note(text: str, field: str | None = None, topic: Topic | None = None) -> Problem:
    return Problem("note", text, field, topic=topic)
