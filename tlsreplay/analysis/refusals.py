"""A broken rule is no error if the receiver's answer to that flight is a fatal alert."""

from itertools import takewhile

from tlsreplay.analysis.reading import Entry
from tlsreplay.protocol.keys.secrets import Epoch
from tlsreplay.protocol.problems import Problem
from tlsreplay.sides import SIDES, Side, peer_of
from tlsreplay.transport.events import Unread
from tlsreplay.wire import messages as m
from tlsreplay.wire.registry import ALERT, APPLICATION_DATA

_HOLD_ALERTS = (ALERT, APPLICATION_DATA)  # as content types of records


class Refusals:
    """Ask about messages in their order: no entry is then looked at twice."""

    def __init__(self, entries: list[Entry]) -> None:
        self.entries = entries
        self._next: dict[Side, int] = dict.fromkeys(SIDES, -1)
        # The index of each side's first fatal alert, which excuses nothing that comes after it.
        fatal = ((e.sender, i) for i, e in enumerate(entries) if e.is_fatal_alert)
        self._gave_up = dict(reversed(list(fatal)))
        self._alerts_in_flight: dict[int, Entry | None] = {}

    def excuse(self, index: int, problem: Problem) -> Problem:
        answer, receiver = self._answer(index), peer_of(self.entries[index].sender)
        if answer and isinstance(answer.message, m.Alert):
            text = f"{problem.text}; the {receiver} refused it with {answer.message.reason}"
            return problem._replace(kind="note", text=text)
        if answer and (not answer.is_cut or answer.flow > self.entries[index].flow):
            why = "is cut off" if answer.is_cut else "is hidden by encryption"
            text = f"{problem.text}; whether the {receiver} refused it {why}"
            return problem._replace(kind="unchecked", text=text)
        return problem

    def _answer(self, index: int) -> Entry | None:
        """The fatal alert that answers a message, or a record that may hold one."""
        entries, entry = self.entries, self.entries[index]
        receiver = peer_of(entry.sender)
        if self._gave_up.get(receiver, index) < index:
            return None
        if self._next[receiver] <= index:
            later = range(index + 1, len(entries))
            answers = (i for i in later if entries[i].sender == receiver and _answers(entries[i]))
            self._next[receiver] = next(answers, len(entries))
        at = self._next[receiver]
        # The receiver had to read it before it could go on, or it cannot be told where flights end.
        if entry.turn == entry.sender or entry.event.unread is Unread.RECORD:
            return next(filter(_may_be_fatal, entries[at : at + 1]), None)
        # Otherwise the receiver may say what it had to say before it reads any further.
        if at not in self._alerts_in_flight:
            rest = (entries[i] for i in range(at, len(entries)))
            flight = takewhile(lambda later: later.sender == receiver, rest)
            self._alerts_in_flight[at] = next(filter(_may_be_fatal, flight), None)
        return self._alerts_in_flight[at]


def _answers(entry: Entry) -> bool:
    """Whether a message shows that its sender has read on. Some are sent regardless."""
    message = entry.message
    if entry.is_incidental:
        return False
    if isinstance(message, m.Alert):
        return entry.is_fatal_alert
    return not isinstance(message, m.ChangeCipherSpec) and entry.epoch is not Epoch.EARLY


def _may_be_fatal(entry: Entry) -> bool:
    if isinstance(entry.message, m.Alert):
        return entry.is_fatal_alert
    if entry.is_cut:
        return entry.event.unread is Unread.RECORD and entry.message.encode()[0] in _HOLD_ALERTS
    return entry.is_undecrypted_alert and not any(
        problem.is_violation for problem in entry.event.problems
    )
