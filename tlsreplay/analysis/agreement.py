"""Whether the two sides have the same keys.

A record that authenticates shows only that we know its sender's secret. The receiver may hold
another, and the signs of that are a second secret under one label, or an alert that denies what we
have found to be right.
"""

from collections.abc import Iterator
from itertools import dropwhile

from tlsreplay.analysis.reading import Entry
from tlsreplay.protocol.conversation import Conversation
from tlsreplay.protocol.keys.secrets import Epoch, Secret
from tlsreplay.protocol.problems import Problem, broken, note, unchecked
from tlsreplay.sides import Side, peer_of
from tlsreplay.wire import messages as m

_ABOUT_RECORDS = ("bad_record_mac", "decryption_failed")
_ABOUT_KEYS = (*_ABOUT_RECORDS, "decrypt_error")
_PREMASTER_RULES = ("premaster-length", "premaster-version")
_LABELS = {
    Epoch.ENCRYPTED: "CLIENT_RANDOM",
    Epoch.EARLY: "CLIENT_EARLY_TRAFFIC_SECRET",
    Epoch.HANDSHAKE: "{}_HANDSHAKE_TRAFFIC_SECRET",
    Epoch.APPLICATION: "{}_TRAFFIC_SECRET_0",
}
_Found = Iterator[tuple[Entry, Problem]]


def problems(conversation: Conversation, entries: list[Entry]) -> _Found:
    """For a conversation in which nothing else is wrong."""
    found = (problem for entry in entries for problem in entry.event.problems)
    if any(problem.rule and problem.rule.id in _PREMASTER_RULES for problem in found):
        return  # the server is to go on with a random secret (RFC 5246 §7.4.7.1)
    agreement = _Agreement(conversation, entries)
    yield from agreement.outside_the_schedule()
    denial = list(_denial(entries))
    is_denied = any(problem.kind == "unchecked" for _, problem in denial)
    yield from agreement.logged_twice(denial[0][0] if is_denied else None)
    yield from denial


class _Agreement:
    """Of the first handshake's secrets. A key log names those of a later one alike."""

    def __init__(self, conversation: Conversation, entries: list[Entry]) -> None:
        self.entries, self.keyring = entries, conversation.keys.keyring
        secrets = conversation.keys.secrets.items()
        self.secrets = [s for (number, _), s in secrets if s.client_random and not number]
        self.in_use = {s.proven.value for _, s in secrets if s.proven}

    def outside_the_schedule(self) -> _Found:
        """Secrets that open records, and that the key schedule cannot have given."""
        labels: dict[bytes, str] = {}
        # The schedule says nothing of hellos that break a rule.
        is_legal = not any(p.is_violation for e in self.entries for p in e.event.problems)
        for secret in self.secrets:
            if not (used := secret.proven):
                continue
            logged = set(self.keyring.logged_under(secret.client_random))
            logged |= {c.value for c in self.keyring.logged(secret.label, secret.client_random)}
            first = next(iter(secret.candidates), used)  # a derived one comes before the logged
            if (other := labels.setdefault(used.value, secret.label)) != secret.label:
                yield self._wrong(secret, f"its {secret.label} is the same as {other}")
            elif is_legal and first.trusted and first.value not in {*logged, used.value}:
                text = f"its {secret.label} is {used.value.hex()}, but the key exchange gives"
                yield self._wrong(secret, f"{text} {first.value.hex()}")

    def logged_twice(self, denial: Entry | None) -> _Found:
        """Two secrets under one label are those of the two sides, or of two connections.

        Tests reuse client randoms. So it takes an alert, or the word of the key log beside the
        file, and no sign that a receiver has read under a secret that is logged twice.
        """
        pairs = {s: v for s in self.secrets if len(v := self._values(s, bool(denial))) > 1}
        if any(len(values) > 2 or self._was_read(s) for s, values in pairs.items()):
            return
        for secret, values in pairs.items():
            text = f"the two sides have different keys: {secret.label} is both"
            text += " {} and {}".format(*(value.hex() for value in values))
            if denial and isinstance(denial.message, m.Alert):
                text += f", and the {denial.sender} sends {denial.message.reason}"
            yield self._wrong(secret, text)

    def _values(self, secret: Secret, untrusted_too: bool) -> list[bytes]:
        """The one in use comes first. A line that is cut short, or mislabelled, is left out."""
        if not (known := secret.known):
            return []
        logged = self.keyring.logged(secret.label, secret.client_random)
        given = (c.value for c in (*secret.candidates, *logged) if c.trusted or untrusted_too)
        others = (v for v in given if len(v) == len(known.value) and v not in self.in_use)
        return list(dict.fromkeys([known.value, *others]))

    def _first_under(self, secret: Secret) -> int | None:
        for index, entry in enumerate(self.entries):
            label = _LABELS.get(entry.epoch, "").format(entry.sender.upper())
            if label == secret.label and not entry.is_undecrypted:
                return index
        return None

    def _was_read(self, secret: Secret) -> bool:
        if (index := self._first_under(secret)) is None:
            return False
        first = self.entries[index]
        # Nothing answers a ticket: a client sends its data without waiting for one.
        later = dropwhile(
            lambda e: e.sender != first.sender or isinstance(e.message, m.NewSessionTicket),
            self.entries[index:],
        )
        answers = (e for e in later if e.sender != first.sender)
        return any(_shows_reading(answer, first.epoch) for answer in answers)

    def _wrong(self, secret: Secret, text: str) -> tuple[Entry, Problem]:
        return self.entries[self._first_under(secret) or -1], broken("key-schedule", None, text)


def _shows_reading(answer: Entry, epoch: Epoch) -> bool:
    """Whether its sender must have opened what its peer sent under the keys of an epoch."""
    message = answer.message
    if answer.is_incidental or answer.is_undecrypted:
        return False
    if isinstance(message, m.Alert):
        return message.reason not in _ABOUT_KEYS
    if epoch is Epoch.APPLICATION:  # a Finished or a ticket answers the handshake alone
        return isinstance(message, m.ApplicationData) or bool(answer.event.streams)
    return answer.is_protected and answer.epoch is not Epoch.EARLY


def _denial(entries: list[Entry]) -> _Found:
    """The first fatal alert, if it calls a record or a proof wrong that is right."""
    index, entry = next(((i, e) for i, e in enumerate(entries) if e.is_fatal_alert), (0, None))
    if not entry or not isinstance(entry.message, m.Alert):
        return
    reason, peer = entry.message.reason, peer_of(entry.sender)
    received = [e for e in entries[:index] if e.sender == peer]
    if reason not in _ABOUT_KEYS or any(_calls_for(e, reason) for e in received):
        return
    guess = f"the two sides have different keys, or the {entry.sender} received other bytes"
    if reason in _ABOUT_RECORDS:
        if any(e.is_protected for e in received):
            text = f"{reason} answers records that all authenticate: {guess}"
            yield entry, unchecked(f"{text}; the key logs of both sides would tell")
    elif any(isinstance(e.message, m.Finished) for e in received):
        text = f"{reason} answers a Finished that is right"
        if _may_refuse_certificate(entry.sender, entries[:index]):
            yield entry, note(f"{text}: a certificate's signature is refused, or {guess}")
        else:
            yield entry, unchecked(f"{text}: {guess}")


def _calls_for(entry: Entry, alert: str) -> bool:
    """Whether a message gives its receiver a reason for an alert."""
    rules = (problem.rule for problem in entry.event.problems)
    return entry.is_undecrypted or any(rule and alert in rule.alerts for rule in rules)


def _may_refuse_certificate(side: Side, entries: list[Entry]) -> bool:
    """Whether a side has been sent a certificate, and no Finished of its own has followed."""
    for entry in reversed(entries):
        if entry.sender == side and isinstance(entry.message, m.Finished):
            return False
        if entry.sender != side and isinstance(entry.message, m.CompressedCertificate):
            return True
        if entry.sender != side and isinstance(entry.message, m.Certificate):
            return bool(entry.message.certificate_list)
    return False
