"""Two flaws that must look alike: a peer that tells them apart is an oracle.

What counts is what it sends, and whether it closes. How long it takes is never looked at.
"""

from collections.abc import Callable, Sequence

from tlsreplay.conformance.judge import Outcome
from tlsreplay.conformance.peer import Attempt
from tlsreplay.double.faults.fault import Fault
from tlsreplay.double.faults.oracles import reference
from tlsreplay.double.timeline import Entry, Kind

# A reset may swallow an alert, so a difference counts only if it shows in so many more pairs too.
_CONFIRMATIONS = 3
_WORDS = {
    Kind.ALERT: "an alert that could not be decrypted",
    Kind.CLOSE_NOTIFY: "close_notify",
    Kind.END_OF_STREAM: "a close",
}


def references(faults: Sequence[Fault]) -> list[Fault] | None:
    """The faults to compare a scenario's with, if it has such."""
    others = [reference(fault) or fault for fault in faults]
    return None if others == list(faults) else others


def compared(
    outcome: Outcome,
    others: Sequence[Fault],
    shared: Callable[[Sequence[Fault]], Attempt],
    play: Callable[[Sequence[Fault]], Attempt],
) -> Outcome:
    """`shared` gives an attempt that other scenarios have too, and `play` makes a new one."""
    if outcome.verdict not in ("pass", "wrong-alert"):
        return outcome
    usual = shared(others)
    own, theirs = {_reaction(outcome.attempt)}, {_reaction(usual)}
    for _ in range(_CONFIRMATIONS):
        if own.isdisjoint(theirs):
            own.add(_reaction(play(outcome.scenario.faults)))
            theirs.add(_reaction(play(others)))
    if None in own | theirs or not own.isdisjoint(theirs):
        return outcome
    detail = (
        f"it answers this with {_reaction(outcome.attempt)}, but {others[0]} with"
        f" {_reaction(usual)}, which tells the two apart"
    )
    return outcome._replace(verdict="violated", detail=detail)


def _reaction(attempt: Attempt) -> str | None:
    """How the peer ended the connection, once it had the flaw. None if it never had."""
    entries = attempt.timeline.entries if attempt.result else []
    if Entry(Kind.FAULT) not in entries:
        return None
    for entry in entries[entries.index(Entry(Kind.FAULT)) :]:
        if entry.kind in _WORDS:
            return entry.name or _WORDS[entry.kind]
    return "silence"
