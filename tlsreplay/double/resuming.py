"""Connecting once first, for a session, and making one result of the two connections."""

from collections.abc import Callable, Sequence

from tlsreplay.double.faults.fault import Fault
from tlsreplay.double.result import Result, revised, summary_of


class NoSecondConnection(Exception):
    """Its text says why."""


def after_first_connection(play: Callable[[bool], Result], faults: Sequence[Fault] = ()) -> Result:
    """`play` makes a connection, and is told whether it is the one that `faults` are for.

    It raises NoSecondConnection if the first has to stand for both.
    """
    first = play(False)
    before = summary_of(first)
    try:
        second = play(True)
    except NoSecondConnection as reason:
        unsent = [fault for fault in faults if fault not in before.faults]
        notes = [*before.notes, f"did not resume: {reason}"]
        return revised(first, faults=faults, unapplied=[*before.unapplied, *unsent], notes=notes)
    after = summary_of(second)
    tested = before if _has_test(before.faults) and not _has_test(after.faults) else after
    declined = "" if second.resumed or not second.version else ", but the server declined it"
    return revised(
        second,
        faults=[*before.faults, *after.faults],
        timeline=tested.timeline,
        notes=[*after.notes, f"connected once before, to get a session{declined}"],
    )


def _has_test(faults: Sequence[Fault]) -> bool:
    return any(not fault.is_setup for fault in faults)
