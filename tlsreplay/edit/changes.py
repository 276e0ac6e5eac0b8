"""Which side each CHANGE is for."""

import re
from collections.abc import Iterable

from tlsreplay.analysis.verify import Analysis
from tlsreplay.double.faults.breaking import is_break, resolved, scenario_for
from tlsreplay.double.faults.fault import Fault
from tlsreplay.double.faults.table import check_together, only_sender
from tlsreplay.double.transports import Spoken
from tlsreplay.endpoint.script import kind_of
from tlsreplay.sides import CLIENT, SERVER, SIDES, Side

_FOR_BOTH = ("omit-extension:", "fragment:")


def changes_by_side(specs: Iterable[str], recording: Analysis) -> dict[Side, list[Fault]]:
    """Raises UsageError."""
    known = Spoken.during(recording.conversation.first).options
    changes: dict[Side, list[Fault]] = {side: [] for side in SIDES}
    for spec in specs:
        prefix, _, rest = spec.partition(":")
        if named := [side for side in SIDES if side == prefix]:
            spec = rest
        for side in named or _sides_for(spec, recording, known):
            changes[side] += resolved([spec], side, known, recorded=True)[0]
    for faults in changes.values():
        check_together(faults)
    return changes


def _sides_for(spec: str, recording: Analysis, known: dict[str, str]) -> Iterable[Side]:
    """Where both sides send the message, a change is for the server's."""
    if is_break(spec):
        return [scenario_for(spec, None, known, recorded=True).side]
    if spec.startswith(_FOR_BOTH):
        return SIDES
    name = re.split(r"\W", spec.partition(":")[2])[0]
    senders = {e.sender for e in recording.report.messages if kind_of(e.message).__name__ == name}
    return [only_sender(name) or (CLIENT if senders == {CLIENT} else SERVER)]
