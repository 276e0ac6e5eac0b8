"""From the handshake's secrets to record protection. Opening a record proves a candidate."""

from collections.abc import Iterator
from functools import partial

from tlsreplay.crypto.hashing import size_of
from tlsreplay.crypto.hkdf import NOTHING
from tlsreplay.crypto.steps import Step
from tlsreplay.crypto.suites import Bulk, Suite, suite_of
from tlsreplay.keyring.keyring import Candidate
from tlsreplay.protocol.keys.secrets import Secret, TrafficKeys
from tlsreplay.protocol.keys.tls12 import DeflateKeys
from tlsreplay.protocol.problems import Problem, broken
from tlsreplay.transport.deflate import Deflate
from tlsreplay.transport.protection import Aead12, Aead13, Block, Plaintext, Protection, Stream
from tlsreplay.transport.record_steps import Position, record_check
from tlsreplay.transport.stream.records import Record

_TLS13_SUITES = range(0x1301, 0x1306)


def suites_to_try(keys: TrafficKeys, secret: Candidate) -> list[Suite]:
    """The suites that a candidate for a secret may be used with."""
    if keys.expand and keys.suite:
        return [] if keys.unsupported else [keys.suite]
    codes = [secret.suite] if secret.suite else _TLS13_SUITES
    suites = [keys.suite] if keys.suite else filter(None, map(suite_of, codes))
    return [suite for suite in suites if size_of(suite.hash) == len(secret.value)]


def suspects(keys: TrafficKeys) -> Iterator[tuple[Suite, Step]]:
    """What a record that did not open may be under. A mistake may give a secret of any size."""
    candidates = [keys.secret.proven] if keys.secret.proven else keys.secret.candidates
    for candidate in () if keys.unsupported else candidates:
        for suite in [keys.suite] if keys.suite else suites_to_try(keys, candidate):
            yield suite, keys.secret.step(candidate.value)


def bad_record_mac(secret: Secret) -> Problem:
    text = f"does not authenticate under {secret.label} (bad record MAC)"
    return broken("record-mac", None, text).failing(secret.failed_checks)


def protection(keys: TrafficKeys, suite: Suite, secret: bytes) -> Protection:
    bulk, steps = suite.bulk, keys.write_keys(suite, keys.secret.step(secret))
    assert bulk is not None
    mac_key, key, iv = (steps.get(name, NOTHING).value for name in ("MAC_key", "key", "iv"))
    cipher = (
        _before_tls13(keys, suite, bulk, mac_key, key, iv) if keys.expand else Aead13(bulk, key, iv)
    )
    cipher.keys = steps
    return Deflate(cipher) if isinstance(keys, DeflateKeys) else cipher


def _before_tls13(
    keys: TrafficKeys, suite: Suite, bulk: Bulk, mac_key: bytes, key: bytes, iv: bytes
) -> Protection:
    if bulk.mode == "stream":
        return Stream(keys.version, bulk, suite.mac, mac_key, key)
    if bulk.mode == "CBC":
        return Block(keys.version, bulk, suite.mac, mac_key, key, iv, keys.encrypt_then_mac)
    return Aead12(bulk, key, iv)


class RecordCipher:
    """Seals or opens the records of one sender under one set of keys."""

    def __init__(self, keys: TrafficKeys, previous: "RecordCipher | None" = None) -> None:
        self.keys, self.secret, self.previous = keys, keys.secret, previous
        self.opened = 0  # how many records
        self._last_block = b""  # of the last of those
        self.protection: Protection | None = None
        self._lost_sequence = self._is_abandoned = False

    def _trials(self, candidates: list[Candidate]) -> Iterator[tuple[Candidate, Protection]]:
        for candidate in candidates:
            for suite in suites_to_try(self.keys, candidate):
                trial = protection(self.keys, suite, candidate.value)
                yield candidate._replace(suite=suite.code), trial

    def sealer(self) -> Protection | None:
        """The protection to send with. A sender has no choice of candidates: it knows its own."""
        own = [self.secret.proven] if self.secret.proven else self.secret.candidates
        if self.protection is None and (trial := next(self._trials(own), None)):
            candidate, self.protection = trial
            self.secret.tried(candidate)
        return self.protection

    def open(self, record: Record) -> Plaintext | None:
        if plain := self._open(record):
            self.opened += 1
            if isinstance(self.protection, Block):
                self._last_block = self.protection.chained_iv
        return plain

    def _open(self, record: Record) -> Plaintext | None:
        if self.protection:
            plain = self.protection.open(record)
            if plain:  # if the secret was in doubt, only the records before this one were wrong
                self.secret.tried(self.secret.known)
            return plain
        for candidate, trial in () if self._lost_sequence else self._trials(self.secret.likely):
            if plain := trial.open(record):
                self.protection = trial
                self.secret.tried(candidate)
                return plain
        return None

    def abandon(self) -> None:
        """Give up, after a record that may or may not have used up a sequence number."""
        self.protection, self._lost_sequence, self._is_abandoned = None, True, True

    def why_unopened(self, record: Record) -> Problem:
        """The problem with a record that did not open. A trusted secret may open later ones."""
        if self.keys.unsupported:
            return self.keys.unsupported
        known = self.secret.known
        earlier = self.previous.opened if self.previous else 0
        position = Position(self.opened, earlier, self._last_block, has_opened=self.opened > 0)
        if not self._is_abandoned:  # or else the record that was not read may have changed the keys
            self.secret.failed(partial(self._checks, record, position))
        if known is None or self._lost_sequence:  # a later proof cannot bring back the sequence
            self._lost_sequence = True
            return self.secret.missing
        if self.protection is None and (trial := next(self._trials([known]), None)):
            self.protection = trial[1]
            self.protection.open(record)
        return bad_record_mac(self.secret)

    def _checks(self, record: Record, position: Position) -> Iterator[Step]:
        for suite, secret in suspects(self.keys):
            yield record_check(self.keys, suite, secret, record, position)


class RecordCiphers(dict[TrafficKeys, RecordCipher]):
    """One direction's cipher for each set of keys, made on first use."""

    def __missing__(self, keys: TrafficKeys) -> RecordCipher:
        return self.setdefault(keys, RecordCipher(keys, next(reversed(self.values()), None)))
