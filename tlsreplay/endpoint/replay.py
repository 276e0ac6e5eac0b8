"""Play one side against the other's recorded bytes, and compare with the recording."""

from collections import deque
from typing import Literal, NamedTuple

from tlsreplay.analysis.verdict import Finding
from tlsreplay.analysis.verify import Analysis
from tlsreplay.endpoint.endpoint import Endpoint, Plan, Values
from tlsreplay.endpoint.mismatch import finding_at, first_difference
from tlsreplay.endpoint.script import Script, Step, Tolerance
from tlsreplay.protocol.conversation import Conversation
from tlsreplay.protocol.receiver import Event
from tlsreplay.sides import Side
from tlsreplay.wire import messages as m


class Replay(NamedTuple):
    status: Literal["identical", "diverged", "partial", "unreadable"]
    findings: tuple[Finding, ...]


class _AsRecorded(Plan):
    """Each of our steps, once the peer has sent all that it had sent by then."""

    def __init__(self, side: Side, script: Script) -> None:
        self.side, self.steps = side, deque(script.steps)
        self.unmatched = 0

    def heard(self, event: Event) -> None:
        self.unmatched += 1

    def next(self) -> Step | None:
        while self.steps and self.steps[0].sender != self.side and self.unmatched:
            self.steps.popleft()
            self.unmatched -= 1
        if not self.steps or self.steps[0].sender != self.side:
            return None
        if self.steps[0].kind is m.Unreadable and not self.steps[0].content_type:
            return None
        return self.steps.popleft()


def replay(analysis: Analysis, side: Side) -> Replay:
    script, report = Script(analysis), analysis.report
    keys = analysis.conversation.keys
    # Of several candidates for a secret, a sender must know which is its own.
    conversation = Conversation(keys.keyring, analysis.conversation.pins())
    tolerance = Tolerance(side, script.problems)
    plan = _AsRecorded(side, script)
    endpoint = Endpoint(side, conversation, plan, Values(), tolerance, prelude=script.prelude)
    heard = [b"", *(flow.data for flow in analysis.transcript.flows if flow.sender != side)]
    produced, recorded = b"".join(map(endpoint.exchange, heard)), analysis.transcript.stream(side)
    if produced == recorded:
        return Replay("identical", _notes(analysis, side))
    causes = tuple(finding for finding in report.findings if finding.level != "note")
    offset = first_difference(produced, recorded)
    if offset is not None:
        shown = (data[offset : offset + 8].hex() for data in (produced, recorded))
        text = "the replay gives {}, but the recording has {}".format(*shown)
    elif report.status == "partial":
        return Replay("partial", causes)
    else:
        offset = min(len(produced), len(recorded))
        text = "the replay stops here" if len(produced) < len(recorded) else "the replay sends more"
    return Replay("diverged", (finding_at(analysis, side, offset, text), *causes))


def _notes(analysis: Analysis, side: Side) -> tuple[Finding, ...]:
    """What was copied because it could not be computed, and what is wrong though reproduced."""
    notes = []
    for finding in analysis.report.findings:
        if finding.level != "note":
            notes.append(finding._replace(level="note", message=f"verify says: {finding.message}"))
        elif finding.sender == side and (
            "binder" in finding.message or "early data" in finding.message
        ):
            notes.append(finding._replace(message=f"{finding.message}; copied from the recording"))
    return tuple(notes)
