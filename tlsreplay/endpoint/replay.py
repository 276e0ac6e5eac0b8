"""Play one side against the other's recorded bytes, and compare with the recording."""

from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import groupby, pairwise
from typing import Literal, NamedTuple

from tlsreplay.analysis.difference import common_start
from tlsreplay.analysis.verdict import Finding, finding
from tlsreplay.analysis.verify import Analysis
from tlsreplay.endpoint.endpoint import Endpoint
from tlsreplay.endpoint.mismatch import finding_at
from tlsreplay.endpoint.plugs import StepSource, Values
from tlsreplay.endpoint.prelude import Prelude
from tlsreplay.endpoint.script import RecordedSteps, Step, Tolerance
from tlsreplay.protocol.conversation import Conversation
from tlsreplay.protocol.keys.secrets import Epoch
from tlsreplay.protocol.problems import Topic, note
from tlsreplay.protocol.rules.catalogue import RULES
from tlsreplay.sides import Side
from tlsreplay.transport.events import Event, Unread
from tlsreplay.transport.link import Link, LinkSettings
from tlsreplay.transport.links import RECORDED_LINKS, link_for
from tlsreplay.transport.recorded import NoPlaceInRecording, RecordedLink
from tlsreplay.wire import messages as m


class Replay(NamedTuple):
    status: Literal["identical", "diverged", "partial", "unreadable"]
    findings: tuple[Finding, ...]


class AsRecorded(StepSource):
    """Each of our steps, once the peer has sent all that it had sent by then."""

    def __init__(self, side: Side, script: RecordedSteps, conversation: Conversation) -> None:
        self.side, self.steps, self.conversation = side, deque(script.steps), conversation
        self.unmatched = 0
        sent = (entry.message for entry in script.entries if entry.sender == side)
        finished = [None, *(message for message in sent if isinstance(message, m.Finished))]
        self._is_copy = (this == last for last, this in pairwise(finished))

    def received(self, event: Event) -> None:
        self.unmatched += 1

    def take_turn(self) -> None:
        """Go on as if the peer had sent all that stands before our next step."""
        while self.steps and self.steps[0].sender != self.side:
            self.steps.popleft()

    def next(self) -> Step | None:
        while self.steps and self.steps[0].sender != self.side and self.unmatched:
            self.steps.popleft()
            self.unmatched -= 1
        if not self.steps or self.steps[0].sender != self.side:
            return None
        return None if self.steps[0].is_undecrypted else self._as_misordered(self.steps.popleft())

    def _as_misordered(self, step: Step) -> Step:
        """The step, allowing for a ChangeCipherSpec that was left out or a repeated Finished."""
        conversation = self.conversation
        unannounced = step.epoch is Epoch.ENCRYPTED and self.side not in conversation.keys.current
        if unannounced and (keys := conversation.schedule.pending_keys(self.side)):
            conversation.report_key_change(self.side, keys)
        is_copy = step.kind is m.Finished and next(self._is_copy)
        if is_copy and (computed := conversation.handshake.get(self.side, m.Finished)):
            again = m.Unreadable(computed.encode())
            return step._replace(message=again, content_type=computed.content_type)
        return step


def endpoint_for(
    script: RecordedSteps, side: Side, make_link: Callable[..., Link] = link_for
) -> Endpoint:
    recorded, values = script.analysis.conversation, Values()
    # Of several candidates for a secret, a sender must know which is its own.
    keyring, known = recorded.keys.keyring, recorded.known_secrets()
    conversation = Conversation(keyring, recorded.first.transport, known=known)
    script.steps = [step._replace(wrong_proof=None) for step in script.steps]  # so that it shows
    plan = AsRecorded(side, script, conversation)
    tolerance = Tolerance(side, script.problems, obsolete=True)
    link = make_link(conversation, side, LinkSettings(values.with_nonce_and_padding))
    return Endpoint(link, plan, values, tolerance, prelude=Prelude(link.side, script.prelude))


def _stream(analysis: Analysis, side: Side) -> bytes:
    endpoint = endpoint_for(RecordedSteps(analysis), side)
    heard = [b"", *(flow.data for flow in analysis.transcript.flows if flow.sender != side)]
    return b"".join(map(endpoint.exchange, heard))


def _datagrams(analysis: Analysis, side: Side, kind: type[RecordedLink]) -> bytes:
    """Joined, up to the first byte that could not be computed."""
    script = RecordedSteps(analysis, kind.is_step)
    events = [entry.event for entry in analysis.report.messages]
    endpoint = endpoint_for(script, side, partial(kind, events=events))
    link, plan = endpoint.link, endpoint.steps
    assert isinstance(link, RecordedLink) and isinstance(plan, AsRecorded)
    with suppress(NoPlaceInRecording):
        for sender, turn in groupby(script.entries, key=lambda entry: entry.sender):
            if sender == side:
                plan.take_turn()
                endpoint.exchange()
            else:
                for entry in turn:
                    link.accept_recorded(entry.event)
    uncomputed = *link.unsent, *filter(_cannot_be_computed, link.events)
    end = min((event.fragments[0].record.start for event in uncomputed), default=None)
    return b"".join(link.datagrams(analysis.transcript.flows))[:end]


def _cannot_be_computed(event: Event) -> bool:
    """A copy is not its sender's free choice, so one that differs from the first is not copied."""
    if event.unread is Unread.CIPHERTEXT:
        return not _is_copied(event)
    return any(problem.rule is RULES["copies-agree"] for problem in event.problems)


def _is_copied(event: Event) -> bool:
    """Whether bytes that did not open are such as their receiver did without."""
    return event.is_incidental or any(p.topic is Topic.SKIPPED_EARLY_DATA for p in event.problems)


def replay(analysis: Analysis, side: Side) -> Replay:
    report = analysis.report
    if report.status == "unreadable":
        return Replay("unreadable", report.findings)
    kind = RECORDED_LINKS.get(analysis.conversation.first.transport.name)
    produced = _datagrams(analysis, side, kind) if kind else _stream(analysis, side)
    recorded = analysis.transcript.stream(side)
    if text_after := next((e for e in report.messages if e.follows_tls and e.sender == side), None):
        recorded = recorded[: text_after.event.stream_offset(0)]
    if produced == recorded:
        return Replay("identical", _notes(analysis, side))
    causes = tuple(found for found in report.findings if found.level != "note")
    if report.status == "partial":  # what could not be checked cannot be computed either
        return Replay("partial", causes)
    offset = common_start(produced, recorded)
    if offset < min(len(produced), len(recorded)):
        shown = (data[offset : offset + 8].hex() for data in (produced, recorded))
        text = "the replay gives {}, but the recording has {}".format(*shown)
    else:
        text = "the replay stops here" if len(produced) < len(recorded) else "the replay sends more"
    return Replay("diverged", (finding_at(analysis, side, offset, text), *causes))


def _notes(analysis: Analysis, side: Side) -> tuple[Finding, ...]:
    """What was copied because it could not be computed, and what is wrong though reproduced."""
    report, copied = analysis.report, (Topic.UNKNOWN_PSK, Topic.SKIPPED_EARLY_DATA)
    own = (entry for entry in report.messages if entry.sender == side)
    copies = {
        finding(e.inner if e.inner and p.earlier else e, p)
        for e in own
        for p in e.event.problems
        if p.topic in copied
    }
    notes = []
    for found in report.findings:
        if found.level != "note":
            notes.append(found._replace(level="note", message=f"verify says: {found.message}"))
        elif found in copies:
            notes.append(found._replace(message=f"{found.message}; copied from the recording"))
    text = "did not open, and its receiver did without it; copied from the recording"
    dropped = (e for e in report.messages if e.is_undecrypted and e.is_incidental)
    return *notes, *(finding(entry, note(text)) for entry in dropped if entry.sender == side)
