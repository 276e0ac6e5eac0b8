"""Which broken rules fail a transcript: the user's --strict, --ignore and --trust."""

from collections.abc import Callable, Iterable
from datetime import UTC, datetime
from difflib import get_close_matches
from typing import TYPE_CHECKING, NamedTuple

from tlsreplay.errors import UsageError
from tlsreplay.formats.text import StrPath, read_file
from tlsreplay.protocol.problems import Problem
from tlsreplay.protocol.rules.catalogue import RULES, Level, Rule

if TYPE_CHECKING:
    from tlsreplay.analysis.trust import Trust


class Policy(NamedTuple):
    strict: bool = False
    ignored: frozenset[str] = frozenset()
    trust: "Trust | None" = None

    def applied(self, problem: Problem) -> Problem:
        """The problem as this policy counts it: a broken rule is either illegal or a note."""
        if problem.rule is None or problem.kind not in ("illegal", "lenient"):
            return problem
        counts = problem.rule.id not in self.ignored and (self.strict or problem.is_violation)
        return problem._replace(kind="illegal" if counts else "note")

    def with_those_of(self, other: "Policy") -> "Policy":
        strict, ignored = self.strict or other.strict, self.ignored | other.ignored
        return Policy(strict, ignored, self.trust or other.trust)


DEFAULT = Policy()


def rule_named(rule_id: str) -> Rule:
    if rule_id not in RULES:
        close = get_close_matches(str(rule_id), RULES, 1)
        advice = f"did you mean {close[0]}?" if close else "`tlsreplay rules` lists them"
        raise UsageError(f"there is no rule {rule_id!r}; {advice}")
    return RULES[rule_id]


def make_policy(
    strict: bool = False,
    ignore: Iterable[str] = (),
    trust: StrPath | None = None,
    at: datetime | str | None = None,
    read: Callable[[StrPath], bytes] = read_file,
) -> Policy:
    """Raises UsageError."""
    rules = list(map(rule_named, ignore))
    for rule in rules:
        if rule.level is Level.PROOF:
            reason = "a wrong MAC, signature, binder or Finished always fails"
            raise UsageError(f"the rule {rule.id} cannot be ignored: {reason}")
    policy = Policy(strict, frozenset(rule.id for rule in rules))
    if trust is None:
        if at is not None:
            raise UsageError("--at is the time for --trust, and means nothing without it")
        return policy
    from tlsreplay.analysis.trust import Trust  # slow to import

    return policy._replace(trust=Trust.parse(read(trust), trust, None if at is None else _time(at)))


def _time(given: datetime | str) -> datetime:
    """A time with no zone is in UTC."""
    try:
        is_number = isinstance(given, str) and given.isdecimal()
        if is_number and len(str(given)) not in (len("YYYY"), len("YYYYMMDD")):  # meant as dates
            return datetime.fromtimestamp(int(str(given)), UTC)
        time = given if isinstance(given, datetime) else datetime.fromisoformat(given)
        return time.astimezone(UTC) if time.tzinfo else time.replace(tzinfo=UTC)
    except (ValueError, TypeError, OverflowError, OSError):
        expected = "a time such as 2030-01-31, 2030-01-31T12:00Z or seconds since 1970"
        raise UsageError(f"--at takes {expected}, not {given!r}") from None
