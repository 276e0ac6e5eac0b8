"""From the problems of a conversation to findings: the first cause first, and no cascade."""

from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Literal, NamedTuple

from tlsreplay.analysis import agreement, causes, dialects, ech
from tlsreplay.analysis.policy import Policy
from tlsreplay.analysis.reading import Entry
from tlsreplay.analysis.refusals import Refusals
from tlsreplay.errors import Unsupported
from tlsreplay.protocol.conversation import Conversation
from tlsreplay.protocol.problems import Problem, Topic, broken, note, unchecked
from tlsreplay.protocol.rules.certificates import ocsp_response_in
from tlsreplay.protocol.state import TLS
from tlsreplay.sides import SIDES, Side, peer_of
from tlsreplay.wire import compression
from tlsreplay.wire import messages as m
from tlsreplay.wire.codec import DecodeError
from tlsreplay.wire.registry import HANDSHAKE

if TYPE_CHECKING:
    from tlsreplay.analysis.trust import Trust

Level = Literal["error", "unchecked", "note"]
Outcome = Literal["completed", "aborted", "incomplete", "unknown"]

_LEVELS: dict[str, Level] = {
    "forged": "error",
    "illegal": "error",
    "unchecked": "unchecked",
    "note": "note",
}
# Rules that a message keeps or breaks according to what the peer has said under its keys.
_BY_PEERS_WORD = {
    *("ticket-before-authentication", "post-handshake-auth-early", "key-update-outstanding"),
    *("heartbeat-response", "connection-id"),
}


class Site(NamedTuple):
    """The message and the field that a finding is about."""

    start: int  # of the message, in its sender's stream
    field: str | None
    expected: bytes | None


class Finding(NamedTuple):
    level: Level
    line: int | None
    flow: int | None
    message: str
    sender: Side | None = None
    offset: int | None = None  # of the byte concerned, in its flow
    rule: str | None = None  # the id of the rule that is broken
    site: Site | None = None
    source: str | None = None  # where that rule stands for this version, such as `RFC 5246 §7.4.9`
    cause: str | None = None  # the id of the mistake that gives exactly the wrong bytes
    diagnosis: str | None = None  # the end of `message`, which names that or else what differs


def finding(entry: Entry, problem: Problem) -> Finding:
    flow, line, offset = entry.place_of(problem)
    subject = f"{entry.name}.{problem.field}" if problem.field else entry.name
    level = _LEVELS[problem.kind]
    rule = problem.rule.id if problem.rule else None
    site = Site(entry.event.stream_offset(0), problem.field, problem.expected)
    text = f"{subject}: {problem.text}"
    found = Finding(level, line, flow, text, entry.sender, offset, rule, site)
    if not problem.diagnosis:
        return found
    cause, diagnosis = problem.diagnosis
    return found._replace(message=f"{text}; {diagnosis}", cause=cause, diagnosis=diagnosis)


def fatal_alert(entries: list[Entry]) -> tuple[Side, m.Alert] | None:
    alerts = (e for e in entries if e.is_fatal_alert)
    return next(((e.sender, e.message) for e in alerts if isinstance(e.message, m.Alert)), None)


def outcome(conversation: Conversation, entries: list[Entry]) -> Outcome:
    if fatal_alert(entries):
        return "aborted"
    if any(entry.is_undecrypted for entry in entries) and (
        conversation.handshake.undecrypted or conversation.first.undecrypted
    ):
        return "unknown"
    return "completed" if conversation.first.is_complete else "incomplete"


def findings(
    conversation: Conversation, entries: list[Entry], unfinished: list[Entry], policy: Policy
) -> list[Finding]:
    found, seen, h = [], set(), conversation.first
    for entry, problem in _judged(conversation, entries, unfinished, policy):
        # One missing secret, or one kind of note, is said once, but each dropped datagram is.
        key: object = problem
        if problem.kind == "note" and problem.rule:
            is_dropped = entry.is_undecrypted and entry.is_incidental
            key = entry if is_dropped else (entry.sender, problem.rule.id)
        if key not in seen:
            seen.add(key)
            problem = causes.explained_in_file(conversation, problem, entry, entries)
            source = problem.rule and problem.rule.citation(h.version_at_hand, h.transport.name)
            found.append(finding(entry, problem)._replace(source=source))
        if problem.is_violation:
            break
    return found


def _judged(
    conversation: Conversation, entries: list[Entry], unfinished: list[Entry], policy: Policy
) -> Iterator[tuple[Entry, Problem]]:
    if dialect := dialects.unsupported(entries):
        yield dialect
        return
    if ech.lacks_key(conversation, entries):
        yield from ech.without_key(entries)
        return
    blind = False
    refusals = Refusals([*entries, *unfinished])
    # A reader of datagrams learns only at the end that a side's secret never comes.
    is_stream = conversation.first.transport is TLS
    unread = {e.sender for e in entries if not is_stream and _lacks_secret(e)}
    found = list(ech.unconfirmed(conversation, entries))
    found += ((i, problem) for i, entry in enumerate(entries) for problem in entry.event.problems)
    found += ((len(entries) - 1, problem) for problem in conversation.final_problems())
    if policy.trust:
        untrusted = _untrusted(conversation, entries, policy.trust)
        found = sorted([*found, *untrusted], key=lambda item: item[0])
    for index, problem in _in_place(entries, found):
        entry, problem = entries[index], policy.applied(problem)
        if problem.rule and problem.rule.id in _BY_PEERS_WORD and peer_of(entry.sender) in unread:
            continue
        if problem.topic is Topic.SKIPPED_EARLY_DATA and conversation.first.early_data_accepted:
            problem = conversation.keys.secrets[0, "CLIENT_EARLY_TRAFFIC_SECRET"].missing
        elif problem.topic is Topic.GIVEN_PSK and not _is_psk_proven(conversation, problem):
            problem = unchecked(f"{problem.text}, and nothing shows which is wrong", problem.field)
        elif problem.kind == "illegal" and not isinstance(entry.message, m.Prelude):
            problem = refusals.excuse(index, problem)
            if problem.is_violation and (cause := entry.overtakes):
                entry, problem = cause, _overtaken(cause)
        blind = blind or problem.kind == "unchecked"
        yield entry, problem
    for entry in unfinished:
        blind = True
        # A capture may miss any datagram.
        yield entry, _unfinished(entry, entries) if is_stream else entry.event.problems[0]
    if entries:
        yield from agreement.problems(conversation, entries)
        yield from ((entries[-1], found) for found in causes.key_log_mistakes(conversation))
    if entries and not blind:
        yield from ((entries[-1], problem) for problem in _ending(conversation, entries))


def _lacks_secret(entry: Entry) -> bool:
    problems = entry.event.problems
    return entry.is_undecrypted and any(problem.kind == "unchecked" for problem in problems)


def _untrusted(
    conversation: Conversation, entries: list[Entry], trust: "Trust"
) -> Iterator[tuple[int, Problem]]:
    name, chain = None, list[bytes]()
    for index, entry in enumerate(entries):
        message = entry.message
        if isinstance(message, m.CompressedCertificate):
            with suppress(DecodeError, Unsupported):  # the conversation has said so
                message = compression.decompress(message)
        if isinstance(message, m.ClientHello):
            name = conversation.first.rejected_ech_public_name or message.server_name
        elif isinstance(message, m.Certificate) and message.certificate_list:
            chain = [certificate.cert_data for certificate in message.certificate_list]
            yield from ((index, problem) for problem in trust.problems(entry.sender, chain, name))
        if chain and (response := ocsp_response_in(message)):
            yield from ((index, problem) for problem in trust.status_problems(chain, response))


def _in_place(entries: list[Entry], found: list[tuple[int, Problem]]) -> list[tuple[int, Problem]]:
    """Each problem with the index of the message at fault, in the order of those."""
    if not any(problem.earlier for _, problem in found):
        return found
    index_of = {id(entry.message): index for index, entry in enumerate(entries)}
    placed = [(index_of.get(id(problem.earlier), index), problem) for index, problem in found]
    # What was in doubt at the time is in doubt no more.
    decided = {index for index, problem in placed if problem.earlier and problem.kind == "forged"}
    kept = (item for item in placed if item[0] not in decided or item[1].kind != "unchecked")
    return sorted(kept, key=lambda item: item[0])


def _is_psk_proven(conversation: Conversation, problem: Problem) -> bool:
    """By a record, or by a mistake that gives the wrong binder from it."""
    if conversation.first.resumed and conversation.schedule.is_derivation_proven:
        return True
    return bool(causes.explained(conversation, problem).diagnosis)


def _unfinished(entry: Entry, entries: list[Entry]) -> Problem:
    """A sender may be cut off. But if its peer goes on with the handshake, a length is wrong."""
    flow = entry.place(len(entry.message.encode())).flow
    text = entry.event.problems[0].text
    later = [e for e in entries if e.sender != entry.sender and e.flow > flow]
    if not later or fatal_alert(entries):
        return unchecked(f"{text}: the file or the connection is cut short")
    if entry.after_handshake:  # Go records only what it reads, and may have needed no more
        return unchecked(f"{text}: the recorder read no further, or rows are lost")
    if not any(_continues_handshake(later_entry) for later_entry in later):
        return unchecked(f"{text}: the file or the connection is cut short")
    return _overtaken(entry)


def _continues_handshake(entry: Entry) -> bool:
    """Without its secret, a record may as well be data or an alert that needed no answer first."""
    return not entry.event.unread and entry.message.content_type == HANDSHAKE


def _overtaken(entry: Entry) -> Problem:
    text, peer = entry.event.problems[0].text, peer_of(entry.sender)
    return broken(
        "record-header", None, f"{text}, yet the {peer} goes on: a length is wrong or rows are lost"
    )


def _ending(conversation: Conversation, entries: list[Entry]) -> Iterator[Problem]:
    if fatal_alert(entries):
        if conversation.abandoned and len({entry.sender for entry in entries}) == 1:
            yield conversation.abandoned  # what the alert answers was not recorded
        return
    if due := conversation.cursor.due:
        yield unchecked(f"the handshake stops here, before {due}")
    elif silent := [side for side in SIDES if side not in conversation.ended]:
        close = f"close_notify from the {' or the '.join(silent)}"
        if conversation.first.transport.name == "quic":
            close = "CONNECTION_CLOSE"
        yield note(f"the connection ends here, with no {close}")
