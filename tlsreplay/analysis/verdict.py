"""From the problems of a conversation to findings: the first cause first, and no cascade."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from tlsreplay.analysis.reading import Entry
from tlsreplay.protocol.conversation import Conversation
from tlsreplay.protocol.problems import Problem, illegal, note, unchecked
from tlsreplay.protocol.receiver import SKIPPED_EARLY_DATA
from tlsreplay.sides import SERVER, SIDES, Side, peer_of
from tlsreplay.wire import messages as m
from tlsreplay.wire.registry import ALERT, APPLICATION_DATA

Level = Literal["error", "unchecked", "note"]
Outcome = Literal["completed", "aborted", "incomplete", "unknown"]

_LEVELS: dict[str, Level] = {
    "forged": "error",
    "illegal": "error",
    "unchecked": "unchecked",
    "note": "note",
}
_ECH = unchecked(
    "Encrypted Client Hello seems to be accepted: the handshake hash does not fit the outer hello,"
    " and the inner one cannot be read",
    "extensions.encrypted_client_hello",
)


class Finding(NamedTuple):
    level: Level
    line: int | None
    flow: int | None
    message: str
    sender: Side | None = None
    offset: int | None = None  # of the byte concerned, in its flow


def finding(entry: Entry, problem: Problem) -> Finding:
    flow, line, offset = entry.place_of(problem)
    subject = f"{entry.name}.{problem.field}" if problem.field else entry.name
    level = _LEVELS[problem.kind]
    return Finding(level, line, flow, f"{subject}: {problem.text}", entry.sender, offset)


def fatal_alert(entries: list[Entry]) -> tuple[Side, m.Alert] | None:
    alerts = ((e.sender, e.message) for e in entries if isinstance(e.message, m.Alert))
    return next(((sender, alert) for sender, alert in alerts if alert.fatal), None)


def outcome(conversation: Conversation, entries: list[Entry]) -> Outcome:
    if fatal_alert(entries):
        return "aborted"
    if any(entry.is_hidden for entry in entries) and (
        conversation.handshake.hidden or conversation.first.hidden
    ):
        return "unknown"
    return "completed" if conversation.first.is_complete else "incomplete"


def findings(
    conversation: Conversation, entries: list[Entry], unfinished: list[Entry]
) -> list[Finding]:
    found, seen = [], set()
    for entry, problem in _judged(conversation, entries, unfinished):
        # One missing secret, or one kind of note, is said once.
        if problem not in seen:
            seen.add(problem)
            found.append(finding(entry, problem))
        if problem.is_fault:
            break
    return found


def _judged(
    conversation: Conversation, entries: list[Entry], unfinished: list[Entry]
) -> Iterator[tuple[Entry, Problem]]:
    if hello := _accepted_ech(conversation, entries):
        yield hello, _ECH
        return
    blind = False
    answers = _Answers(entries)
    for index, entry in enumerate(entries):
        for problem in entry.event.problems:
            if problem is SKIPPED_EARLY_DATA and conversation.first.early_data_accepted:
                problem = conversation.keys.secrets[0, "CLIENT_EARLY_TRAFFIC_SECRET"].missing
            elif problem.kind == "illegal" and not isinstance(entry.message, m.Prelude):
                problem = answers.excuse(index, problem)
            blind = blind or problem.kind == "unchecked"
            yield entry, problem
    for entry in unfinished:
        blind = True
        yield entry, _unfinished(entry, entries)
    if entries and not blind:
        yield from ((entries[-1], problem) for problem in _ending(conversation, entries))


class _Answers:
    """How each side went on after a given message of the other."""

    def __init__(self, entries: list[Entry]) -> None:
        self.entries = entries
        self._next: dict[Side, int] = dict.fromkeys(SIDES, -1)

    def excuse(self, index: int, problem: Problem) -> Problem:
        """A broken rule is no error if the receiver's answer is a fatal alert."""
        entries, receiver = self.entries, peer_of(self.entries[index].sender)
        if self._next[receiver] <= index:
            later = range(index + 1, len(entries))
            answers = (i for i in later if entries[i].sender == receiver and _answers(entries[i]))
            self._next[receiver] = next(answers, len(entries))
        at = self._next[receiver]
        answer = entries[at] if at < len(entries) else None
        if answer and isinstance(answer.message, m.Alert) and answer.message.fatal:
            text = f"{problem.text}; the {receiver} refused it with {answer.message.reason}"
            return note(text, problem.field)
        if answer and _may_be_alert(answer):
            text = f"{problem.text}; whether the {receiver} refused it is hidden by encryption"
            return unchecked(text, problem.field)
        return problem


def _answers(entry: Entry) -> bool:
    message = entry.message
    if isinstance(message, m.Alert):
        return message.fatal
    return not isinstance(message, m.ChangeCipherSpec) and entry.epoch != "early"


def _may_be_alert(entry: Entry) -> bool:
    if not entry.is_hidden or any(problem.is_fault for problem in entry.event.problems):
        return False
    plain = entry.event.pieces[0].record.plain
    if entry.epoch == "encrypted" and plain.content_type != APPLICATION_DATA:
        return plain.content_type == ALERT
    return len(plain.data) <= 19  # two bytes, the type and a tag


def _unfinished(entry: Entry, entries: list[Entry]) -> Problem:
    """A sender may be cut off. But if its peer goes on to the next message, a length is wrong."""
    text = entry.event.problems[0].text
    flow = entry.place(len(entry.message.encode())).flow
    last = entries[-1] if entries else None
    if last and last.sender != entry.sender and last.flow > flow and not fatal_alert(entries):
        return illegal(
            "", f"{text}, yet the {last.sender} goes on: a length is wrong or rows are lost"
        )
    return unchecked(f"{text}: the file is cut short, or the connection was")


def _ending(conversation: Conversation, entries: list[Entry]) -> Iterator[Problem]:
    if fatal_alert(entries):
        return
    if due := conversation.cursor.due:
        yield unchecked(f"the handshake stops here, before {due}")
    elif silent := [side for side in SIDES if side not in conversation.ended]:
        yield note(
            f"the connection ends here, with no close_notify from the {' or the '.join(silent)}"
        )


def _accepted_ech(conversation: Conversation, entries: list[Entry]) -> Entry | None:
    """The ClientHello, if it has ECH and nothing from the server fits the hash that it starts.

    GREASE ECH looks the same on the wire, but there the server's records open and one wrong
    signature or Finished leaves the other right.
    """
    h = conversation.first
    if not h.is_tls13 or not h.client_hello.has("encrypted_client_hello"):
        return None
    misfit = False
    for entry in entries:
        if entry.sender != SERVER or entry.epoch != "handshake":
            continue
        wrong = any(problem.kind == "forged" for problem in entry.event.problems)
        if isinstance(entry.message, m.CertificateVerify | m.Finished):
            if not wrong and not entry.event.problems:
                return None
            misfit = misfit or wrong
        elif entry.is_hidden and not misfit:
            # Only keys that we derived from the hash can fail because of it.
            secret = conversation.keys.secrets[0, "SERVER_HANDSHAKE_TRAFFIC_SECRET"]
            derived = getattr(conversation.schedule, "handshake_secret", None)
            misfit = wrong and bool(derived) and not secret.proven
            break
    return next(e for e in entries if isinstance(e.message, m.ClientHello)) if misfit else None
