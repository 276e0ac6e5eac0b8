"""The keys and secrets with which an edited conversation is signed and sealed."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

from tlsreplay.analysis.verify import Analysis
from tlsreplay.crypto.hashing import size_of
from tlsreplay.crypto.publickeys import PublicKey
from tlsreplay.double.negotiate.values import NewValues
from tlsreplay.keyring.keyring import Candidate, Source
from tlsreplay.pki import seeds
from tlsreplay.protocol.conversation import Conversation
from tlsreplay.protocol.keys.schedule import Signed
from tlsreplay.protocol.rules import proofs
from tlsreplay.sides import Side
from tlsreplay.transport.protection import Plaintext, Protection
from tlsreplay.wire import messages as m

SEED = "tlsreplay edit"  # whatever has to be new is the same in every run


class RecordedSecrets(Source):
    """The secrets of the recording, for whatever the edited handshake cannot derive anew."""

    conversation: Conversation

    def __init__(self, recording: Analysis) -> None:
        self._known = recording.conversation.known_secrets()
        self.made_up: set[bytes] = set()

    def logged(self, label: str, client_random: bytes | None) -> Iterable[Candidate]:
        h = self.conversation.handshake
        if not (known := self._known.get((h.number, label))):
            return ()
        size = size_of(h.suite.hash) if h.is_tls13 and h.suite else len(known.value)
        if size != len(known.value):  # the change has chosen a suite with another hash
            self.made_up.add(secret := seeds.derive(known.value.hex(), label, size))
            return [Candidate(secret, True)]
        return [Candidate(known.value, True, 0 if h.suite else known.suite)]


class KeptValues(NewValues):
    """The recorded nonces and padding, and each recorded signature for as long as it verifies."""

    def __init__(self, side: Side, keys: list[Any], recording: Analysis, ca_seed: str) -> None:
        super().__init__(side, SEED)
        self._keys, self.ca_seed = keys, ca_seed
        self._wrong_signatures = {
            entry.message.signature or b""
            for entry in recording.report.messages
            if isinstance(entry.message, m.ServerKeyExchange | m.CertificateVerify)
            and any(problem.kind == "forged" for problem in entry.event.problems)
        }
        broken = {p.rule.id for e in recording.report.messages for p in e.event.problems if p.rule}
        # If the recording reuses a nonce, that stays as it is.
        self._reuses_nonces = not broken.isdisjoint(("nonce-unique", "cbc-iv-unique"))
        self._first_users: dict[tuple[Protection, bytes], int] = {}  # by sequence number
        self.lacks_key = False

    def with_nonce_and_padding(self, protection: Protection, plain: Plaintext) -> Plaintext:
        def nonce(size: int) -> bytes:
            return plain.nonce if len(plain.nonce) == size else self.random("IV", size)

        def is_taken(nonce: bytes) -> bool:
            """A record that is split or repeated has only one recorded nonce for all its parts."""
            first = self._first_users.setdefault((protection, nonce), protection.sequence)
            return bool(nonce) and first != protection.sequence and not self._reuses_nonces

        plain = plain if protection.can_keep(plain) else protection.choose(plain, nonce)
        while is_taken(plain.nonce):
            plain = plain._replace(nonce=self.random("IV", len(plain.nonce)))
        return plain

    def sign(self, message: Signed) -> Signed:
        h, schedule = self.conversation.handshake, self.conversation.schedule
        problems = proofs.check(schedule, self.side, message, Counter())
        is_wrong = any(problem.rule for problem in problems)
        if not is_wrong or message.signature in self._wrong_signatures:
            return message
        public = h.public_key(self.side)
        if key := self.key_for(public):
            return self.signed_by(public, key, message)
        self.lacks_key |= not self.identity
        return super().sign(message)  # with the usual key, though a change has sent another

    def key_for(self, public: PublicKey) -> Any:
        return next((key for key in self._keys if key.public_key() == public.key), None)
