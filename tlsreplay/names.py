"""Refusing a misspelt name with the likeliest right one."""

from collections.abc import Collection
from difflib import get_close_matches

from tlsreplay.errors import UsageError

_MOST_LISTED = 120  # more than there are faults, and fewer than there are suites


def one_of(value: str, choices: Collection[str], what: str) -> str:
    if value in choices:
        return value
    close = get_close_matches(value, choices, 1, 0.8)
    advice = f"did you mean {close[0]}?" if close else f"choose from {', '.join(choices)}"
    if not close and len(choices) > _MOST_LISTED:
        advice = "`tlsreplay show` prints the names"
    raise UsageError(f"{value[:80]!r} is not {what}; {advice}")
