"""Why a MAC, Finished, binder or signature is wrong, or two sides' secrets differ.

A cause is named only if making that mistake gives exactly the bytes that were sent. Nothing here
runs until something has failed.
"""

from collections.abc import Iterable, Iterator
from contextlib import suppress

from tlsreplay.analysis.causes import deriving, hashing, records, signing
from tlsreplay.analysis.causes.mistake import search
from tlsreplay.analysis.reading import Entry
from tlsreplay.crypto.steps import Step, equal_to
from tlsreplay.errors import Unsupported
from tlsreplay.protocol.conversation import Conversation
from tlsreplay.protocol.keys.schedule import Signed
from tlsreplay.protocol.keys.secrets import Secret, SecretStep
from tlsreplay.protocol.problems import Diagnosis, Problem, broken
from tlsreplay.sides import SIDES
from tlsreplay.wire import messages as m

MISTAKES = (*records.MISTAKES, *signing.MISTAKES, *deriving.MISTAKES, *hashing.MISTAKES)
_ABOUT_KEYS = ("record-mac", "key-schedule")


def diagnose(checks: Iterable[Step], subject: str = "it") -> Diagnosis | None:
    if not (found := search(checks, MISTAKES)):
        return None
    texts = "; or for ".join(match.text for match in found)
    return Diagnosis(found[0].id, f"cause: {subject} is right for {texts}")


def explained(conversation: Conversation, problem: Problem) -> Problem:
    """The problem with its diagnosis, if there is one."""
    if problem.kind == "note" or problem.diagnosis:
        return problem
    found = diagnose(problem.failed_checks()) if problem.failed_checks else None
    if found and problem.kind == "unchecked":
        # The match proves a secret that was in doubt, so it is the record that is wrong.
        problem = broken("record-mac", None, "does not authenticate (bad record MAC)")
    elif not found and problem.rule and problem.rule.id in _ABOUT_KEYS:
        found = (
            _in_key_log(conversation)
            or in_unopened_records(conversation, but=problem)
            or _in_shared_secrets(conversation)
            or _first_difference(conversation)
        )
    elif not found and problem.rule and problem.rule.id == "finished":
        found = _in_shared_secrets(conversation, "its record")
    return problem._replace(diagnosis=found) if found else problem


def explained_in_file(
    conversation: Conversation, problem: Problem, entry: Entry, entries: list[Entry]
) -> Problem:
    """The same, unless the rest of the file shows that the message was damaged in it."""
    found = explained(conversation, problem)
    if not found.diagnosis or found.diagnosis.mistake not in signing.OF_THE_SCHEME:
        return found
    later = entries[entries.index(entry) + 1 :]
    if entry.is_protected:
        return found
    if any(p.kind == "forged" and not _is_signed(e) for e in later for p in e.event.problems):
        return problem
    goes_on = any(e.sender != entry.sender and not isinstance(e.message, m.Alert) for e in later)
    is_covered = any(isinstance(e.message, m.Finished) for e in later)
    return problem if goes_on and not is_covered else found


def _is_signed(entry: Entry) -> bool:
    return isinstance(entry.message, Signed)


def in_unopened_records(conversation: Conversation, but: Problem | None = None) -> Diagnosis | None:
    """The first record that fails may be right, and only its receiver's key log be wrong."""
    secrets = dict.fromkeys(keys.secret for keys in conversation.keys.current.values())
    failed = (s for s in secrets if not but or s.failed_checks != but.failed_checks)
    found = (diagnose(s.failed_checks(), f"a record under {s.label}") for s in failed)
    return next(filter(None, found), None)


def key_log_mistakes(conversation: Conversation) -> Iterator[Problem]:
    """A side may give up without a word, and leave only its key log to show why."""
    is_open = not conversation.first.is_complete
    if is_open and (found := _in_key_log(conversation, unread_only=True)):
        text = "a side's key log has another secret than the handshake gives"
        yield broken("key-schedule", None, text)._replace(diagnosis=found)


def _differences(conversation: Conversation) -> Iterator[tuple[Secret, Step, bytes]]:
    """Each logged secret that is not the derived one, in the order of the key schedule."""
    keys = conversation.keys
    for secret in keys.secrets.values():
        logged: set[bytes] = set()
        with suppress(Unsupported):
            logged = {c.value for c in keys.keyring.logged(secret.label, secret.client_random)}
        # With more lines than sides, the client random is that of several connections.
        if 0 < len(logged) <= len(SIDES) and (derivation := secret.step().inputs.get("derivation")):
            others = sorted(logged - {derivation.known}) if derivation.known else []
            yield from ((secret, derivation, value) for value in others)


def _in_key_log(conversation: Conversation, unread_only: bool = False) -> Diagnosis | None:
    for secret, derivation, logged in _differences(conversation):
        if unread_only and secret.proven and secret.counterpart and secret.counterpart.proven:
            continue
        return diagnose([equal_to(derivation, logged)], f"the key log's {secret.label}")
    return None


def _in_shared_secrets(conversation: Conversation, subject: str = "it") -> Diagnosis | None:
    """One secret may have opened records that are for another."""
    for secret in conversation.keys.secrets.values():
        if secret.proven and (secret.counterpart or secret.previous):
            check = equal_to(SecretStep("", {}, secret, None), secret.proven.value)
            if found := diagnose([check], subject):
                return found
    return None


def _first_difference(conversation: Conversation) -> Diagnosis | None:
    for secret, derivation, logged in _differences(conversation):
        values = f"the key log has {logged.hex()}, and the handshake gives {derivation.value.hex()}"
        return Diagnosis(None, f"first difference: for {secret.label} {values}")
    return None
