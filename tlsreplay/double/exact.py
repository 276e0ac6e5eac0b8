"""Playing a side byte for byte, for a peer whose randomness is injected. It needs no keys."""

from collections import deque
from itertools import zip_longest

from tlsreplay.analysis.difference import common_start, first_difference
from tlsreplay.analysis.reading import Entry, Positions
from tlsreplay.analysis.verify import Analysis, analyse
from tlsreplay.double.connection import DoubleConnection
from tlsreplay.double.result import Summary
from tlsreplay.endpoint.mismatch import subject_at
from tlsreplay.keyring.sources import Sessions
from tlsreplay.sides import Side, peer_of
from tlsreplay.transport.stream.records import read_record
from tlsreplay.wire import messages as m
from tlsreplay.wire.codec import DecodeError, Node

_SHOWN_BYTES = 8


class ExactConnection(DoubleConnection):
    """Sends the recorded bytes, and expects the recorded bytes."""

    def __init__(self, side: Side, sessions: Sessions, analysis: Analysis) -> None:
        super().__init__(side, analysis.conversation.first.transport, sessions, analysis)
        self.side, self.peer, self.analysis = side, peer_of(side), analysis
        self.flows = deque(analysis.transcript.flows)
        self.expected = analysis.transcript.stream(self.peer)
        self.received = bytearray()
        self._passed = 0  # how much of the peer's stream lies in flows that are done
        self._differs_at: int | None = None
        self._cut_off = False

    def _respond(self, data: bytes) -> None:
        start = len(self.received)
        self.received += data
        at = first_difference(self.expected[start : start + len(data)], data)
        if at is not None and self._differs_at is None:
            self._differs_at = start + at
        if self._differs_at is not None:
            # It takes the whole record to say what is different about it.
            self._state = "closed" if self._has_record_at(self._differs_at) else "waiting briefly"
            return
        while self.flows:
            flow = self.flows[0]
            if flow.sender == self.side:
                self._send([flow.data])
            elif len(self.received) < self._passed + len(flow.data):
                due = _entry_at(self.analysis, self.peer, len(self.received))
                self.awaiting = (
                    f"flow {flow.number}, the {self.peer}'s {due.name if due else 'end'}"
                )
                return
            else:
                self._passed += len(flow.data)
            self.flows.popleft()
        self._state = "closing"

    def _has_record_at(self, offset: int) -> bool:
        """The streams agree up to `offset`, so the recording shows where that record starts."""
        if self.transport.has_datagrams:
            return True
        entry = _entry_at(self.analysis, self.peer, offset)
        starts = [piece.record.start for piece in entry.event.fragments] if entry else []
        start = max((start for start in starts if start <= offset), default=offset)
        try:
            return read_record(bytes(self.received[start:]), 0, first=not start) is not None
        except DecodeError:
            return True

    def _on_silence(self) -> None:
        self._state = "closed"

    def end_of_stream(self) -> None:
        self._cut_off = bool(self.flows)
        self._state = "closed"

    def _summary(self) -> Summary:
        problem = None
        notes: list[str] = []
        if self._differs_at is not None:
            problem = self._mismatch(self._live(), self._differs_at)
        elif self._cut_off:
            at = len(self.received)
            subject = subject_at(self.analysis, self.peer, at)
            problem = self._placed(at, f"{subject}: the {self.peer} closed the connection here")
        elif len(self.received) > len(self.expected):
            problem, notes = self._excess()
        return Summary(problem, notes, self.analysis.keylog)

    def _live(self) -> Analysis:
        """Opened with the recording's secrets, as far as they still fit."""
        transcript = self._transcript(self.analysis.keylog)
        return analyse(transcript, self.analysis.conversation.keys.keyring)

    def _mismatch(self, live: Analysis, offset: int) -> str:
        old, new = (_entry_at(analysis, self.peer, offset) for analysis in (self.analysis, live))
        if old and new and _words(old) != _words(new):
            text = f"{old.name}: the {self.peer} sent {_words(new)}, recorded {_words(old)}"
            return self._placed(old.event.stream_offset(0), text)
        if old and new and not old.is_undecrypted and old.message != new.message:
            # The first byte that differs is often a length, which says nothing of the cause.
            path, at, sent, recorded = _differing(old.message.layout(), new.message.layout())
            text = f"{path}: the {self.peer} sent {sent}, recorded {recorded}"
            return self._placed(old.event.stream_offset(at), text)
        sent, recorded = (_shown(stream[offset:]) for stream in (self.received, self.expected))
        subject = subject_at(self.analysis, self.peer, offset)
        return self._placed(offset, f"{subject}: the {self.peer} sent {sent}, recorded {recorded}")

    def _excess(self) -> tuple[str | None, list[str]]:
        """A recording may end before the peer's close_notify, but before nothing else."""
        end = len(self.expected)
        notes: list[str] = []
        for entry in self._live().report.messages:
            if entry.sender != self.peer or entry.event.fragments[-1].record.end <= end:
                continue
            text = f"after the recording's end, the {self.peer} sent {_words(entry)}"
            if entry.is_undecrypted_alert and not notes:
                notes.append(f"{text}; with no keys it is taken for close_notify")
            elif entry.message != m.Alert.named("close_notify"):
                return self._placed(end, text), []
        return None, notes

    def _placed(self, offset: int, text: str) -> str:
        transcript = self.analysis.transcript
        path = transcript.path or "transcript"
        if not self.expected:
            return f"{path}: {text}"
        flow, line, _ = Positions(transcript).place(self.peer, offset)
        return f"{path}:{line}: flow {flow}, {self.peer}: {text}"


def _entry_at(analysis: Analysis, sender: Side, offset: int) -> Entry | None:
    """The message that holds a byte of a sender's stream; for a record's header, its first."""
    entries = (entry for entry in analysis.report.messages if entry.sender == sender)
    for entry in entries:
        record, _, end = entry.event.fragments[-1]
        if offset < (record.end if end == len(record.plain.data) else record.stream_offset(end)):
            return entry
    return None


def _words(entry: Entry) -> str:
    if isinstance(entry.message, m.Alert):
        return f"the alert {entry.message.reason}"
    if isinstance(entry.message, m.Prelude):
        return f"the text {entry.message.data[:40]!r}"
    if entry.is_undecrypted_alert:
        return "an encrypted alert"
    if entry.is_undecrypted:
        return "a record that cannot be opened"
    if isinstance(entry.message, m.Unreadable):
        return f"bytes that do not decode ({_shown(entry.message.data)})"
    return entry.name


def _differing(old: Node, new: Node, path: str = "") -> tuple[str, int, str, str]:
    """The first field that differs: its path, its recorded offset, and its two values."""
    path = ".".join(filter(None, (path, old.name)))
    for before, after in zip_longest(old.children, new.children):
        if not before or not after or before.name != after.name:
            return path, before.start if before else old.end - 1, _item(after), _item(before)
        if before.value != after.value:
            return _differing(before, after, path)
    if not isinstance(old.value, bytes) or not isinstance(new.value, bytes):
        return path, old.start, _value(new), _value(old)
    at = common_start(old.value, new.value)
    start = min(old.end - len(old.value) + at, old.end - 1)
    if old.form == "text":
        shown = slice(max(0, at - 20), at + 20)
        return path, start, repr(new.value[shown]), repr(old.value[shown])
    return path, start, _shown(new.value[at:]), _shown(old.value[at:])


def _item(node: Node | None) -> str:
    """An extension or a field by its name, and an item of a plain list by its value."""
    if node is None:
        return "no more"
    return _value(node) if node.name.isdecimal() else node.name


def _value(node: Node) -> str:
    return node.registry.name(node.value) if node.registry else f"{node.value!r:.60}"


def _shown(data: bytes | bytearray) -> str:
    return data[:_SHOWN_BYTES].hex() + "..." * (len(data) > _SHOWN_BYTES) or "no more"
