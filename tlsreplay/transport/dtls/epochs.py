"""The keys of each of a sender's epochs. A record says its own number, so any may open next."""

from collections.abc import Iterator
from functools import cached_property, partial

from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

from tlsreplay.crypto.hashing import xor
from tlsreplay.crypto.hkdf import Hkdf
from tlsreplay.crypto.steps import Computed, Step
from tlsreplay.crypto.suites import Bulk, Suite
from tlsreplay.keyring.keyring import Candidate
from tlsreplay.protocol.conversation import Conversation
from tlsreplay.protocol.keys.secrets import Epoch, TrafficKeys
from tlsreplay.protocol.keys.tls12 import DeflateKeys
from tlsreplay.protocol.problems import Problem, unchecked
from tlsreplay.sides import CLIENT, Side
from tlsreplay.transport import cipher
from tlsreplay.transport.dtls import rules
from tlsreplay.transport.dtls.records import EPOCH_BITS, EpochField, HeaderForm, Number, Record
from tlsreplay.transport.protection import Aead13, Plaintext, Protection
from tlsreplay.transport.record_steps import Position, record_check
from tlsreplay.transport.stream.records import Record as Sealed
from tlsreplay.wire import messages as m

EARLY, HANDSHAKE, APPLICATION = 1, 2, 3  # the epochs of DTLS 1.3 (RFC 9147 §6.1)
_SAMPLE_BYTES = 16
_MOST_TRIALS = 16  # records on which every candidate for a secret is tried
_MOST_IDS = 64


class Dtls13(Aead13):
    """RFC 9147 §4: the additional data is the header, before its sequence number is encrypted."""

    def __init__(self, bulk: Bulk, epoch: int, key: bytes, iv: bytes, sn_key: bytes) -> None:
        super().__init__(bulk, key, iv)
        self._is_aes, self._mask_key = bulk.algorithm == "AES", sn_key
        self.received_header = b""
        self.form = HeaderForm(Number(epoch, 0))  # of the record that is being sealed

    def masked(self, sequence: bytes, ciphertext: bytes) -> bytes:
        """Encrypt or decrypt a sequence number (RFC 9147 §4.2.3)."""
        sample = ciphertext[:_SAMPLE_BYTES]
        if self._is_aes:
            mask = Cipher(algorithms.AES(self._mask_key), modes.ECB()).encryptor().update(sample)
        else:
            mask = (
                Cipher(algorithms.ChaCha20(self._mask_key, sample), None)
                .encryptor()
                .update(bytes(2))
            )
        return xor(sequence, mask[: len(sequence)])

    def additional_data(self, content_type: int, version: int, length: int) -> bytes:
        return self.received_header or self.form.unified(self.form.short_sequence, length)

    def seal(self, plain: Plaintext) -> Sealed:
        least = _SAMPLE_BYTES - self.tag_size - 1 - len(plain.data)
        return super().seal(plain._replace(padding=plain.padding.ljust(least, b"\0")))

    def open_near(self, record: Record, expected: int) -> tuple[int, Plaintext | None]:
        """Of the numbers with the record's low bits, try the nearest (RFC 9147 §4.2.2)."""
        if len(record.fragment) < _SAMPLE_BYTES:
            return expected, None
        low, at = self.masked(record.sequence, record.fragment), 1 + len(record.connection_id)
        span = 256 ** len(low)
        ahead = (int.from_bytes(low) - expected) % span
        is_behind = ahead > span // 2 and expected + ahead >= span
        self.sequence = sequence = expected + ahead - (span if is_behind else 0)
        self.received_header = record.header[:at] + low + record.header[at + len(low) :]
        return sequence, self.open(Sealed(*record[:3]))


class EpochCipher:
    def __init__(self, keys: TrafficKeys, number: int, connection_ids: list[bytes]) -> None:
        self.keys, self.number, self.connection_ids = keys, number, connection_ids
        self._expected = self._failures = 0

    @property
    def unsupported(self) -> Problem | None:
        keys, bulk = self.keys, self.keys.suite.bulk if self.keys.suite else None
        if isinstance(keys, DeflateKeys) or (bulk and bulk.algorithm == "ARC4"):
            return unchecked("neither RC4 nor compression is supported in DTLS")
        return keys.unsupported

    @cached_property
    def _trials(self) -> list[tuple[Candidate, Protection]]:
        keys = self.keys
        return [
            (
                candidate._replace(suite=suite.code),
                cipher.protection(keys, suite, candidate.value)
                if keys.expand
                else self._dtls13(suite, keys.secret.step(candidate.value)),
            )
            for candidate in (() if self.unsupported else keys.secret.likely)
            for suite in cipher.suites_to_try(keys, candidate)
        ]

    def _dtls13(self, suite: Suite, secret: Step) -> Dtls13:
        """RFC 9147 §4.2.3 adds a key for sequence numbers."""
        keys, bulk = self.keys, suite.bulk
        assert bulk is not None
        hkdf, steps = Hkdf(suite.hash, keys.label_prefix), keys.write_keys(suite, secret)
        steps["sn"] = hkdf.expand_label(f"{keys.sender}_sn_key", secret, "sn", size=bulk.key_size)
        protection = Dtls13(bulk, self.number, *(step.value for step in steps.values()))
        protection.keys = steps
        return protection

    @property
    def is_hopeless(self) -> bool:
        """Whether no record can open, for want of a secret or a cipher. Ask once one has not."""
        secret = self.keys.secret
        return not self._trials or not (secret.proven or secret.candidates)

    def sealer(self) -> Protection | None:
        """The protection to send with. A sender has no choice of candidates: it knows its own."""
        for candidate, protection in self._trials:
            self.keys.secret.tried(candidate)
            return protection
        return None

    def open(self, record: Record) -> tuple[Number, Plaintext] | None:
        for trial in self._trials[: 1 if self._failures >= _MOST_TRIALS else None]:
            sequence, plain = self._open_with(trial[1], record)
            if plain:
                self._trials[:] = [trial]
                self.keys.secret.tried(trial[0])
                self._expected = max(self._expected, sequence + 1)
                return Number(self.number, sequence), plain
        self._failures += 1
        self.keys.secret.failed(partial(self._checks, record, self._expected))
        return None

    def _checks(self, record: Record, expected: int) -> Iterator[Step]:
        keys, sealed = self.keys, Sealed(*record[:3])
        for suite, secret in () if self.unsupported else cipher.suspects(keys):
            sequence, header = self.number << 48 | int.from_bytes(record.sequence), b""
            if not keys.expand:
                protection = self._dtls13(suite, secret)
                # Another key for the number may undo a flipped bit by chance. But if a later
                # record has opened, that key is right.
                if not self._expected:
                    opens = partial(self._opens, suite, record)
                    yield Computed("", dict(protection.keys), "the tag", opens)
                sequence = protection.open_near(record, expected)[0]
                header = protection.received_header
            position = Position(sequence, has_opened=expected > 0, epoch=self.number)
            yield record_check(keys, suite, secret, sealed, position, header)

    def _opens(self, suite: Suite, record: Record, *keys: bytes) -> bytes | None:
        assert suite.bulk is not None
        plain = Dtls13(suite.bulk, self.number, *keys).open_near(record, 0)[1]
        return plain.data if plain else None

    def _open_with(self, protection: Protection, record: Record) -> tuple[int, Plaintext | None]:
        if isinstance(protection, Dtls13):
            return protection.open_near(record, self._expected)
        sequence = int.from_bytes(record.sequence)
        protection.sequence = self.number << 48 | sequence  # RFC 6347 §4.1.2.1
        protection.connection_id = record.connection_id
        plain = protection.open(Sealed(*record[:3]))
        if plain and record.connection_id:  # RFC 9146 §4
            content = plain.data.rstrip(b"\0")
            zeros = len(plain.data) - len(content)
            plain = plain._replace(content_type=content[-1] if content else 0, data=content[:-1])
            plain = plain._replace(zeros=zeros)
        return sequence, plain

    @property
    def why_unopened(self) -> Problem:
        secret = self.keys.secret
        if self.unsupported or not secret.known:
            return self.unsupported or secret.missing
        return cipher.bad_record_mac(secret)


class Epochs:
    """Numbers the keys that the conversation gives one sender."""

    def __init__(self, conversation: Conversation, sender: Side) -> None:
        self._conversation, self._sender = conversation, sender
        self.current = 0
        self._latest: dict[EpochField, EpochCipher] = {}
        self._by_keys: dict[TrafficKeys, EpochCipher] = {}
        self._connection_ids: list[bytes] = []

    def __getitem__(self, keys: TrafficKeys) -> EpochCipher:
        self.update()
        return self._by_keys[keys]

    @property
    def all_keys(self) -> list[TrafficKeys]:
        return list(self._by_keys)

    def numbered(self, epoch: int) -> EpochCipher | None:
        return next((each for each in self._by_keys.values() if each.number == epoch), None)

    def named_by(self, field: EpochField) -> EpochCipher | None:
        """The latest epoch that a header may mean."""
        return self._latest.get(field)

    def update(self) -> None:
        """Call it at least once between two key changes."""
        keys, h = self._conversation.keys, self._conversation.handshake
        if self._sender == CLIENT and keys.early and keys.early not in self._by_keys:
            self._add(keys.early, EARLY)
        current = keys.current.get(self._sender)
        if not current or current in self._by_keys:
            return
        if current.epoch is not Epoch.APPLICATION:
            negotiated = rules.connection_id(h, self._sender)
            self._connection_ids = [negotiated] if negotiated else []
        self.current = HANDSHAKE if current.epoch is Epoch.HANDSHAKE else self.current + 1
        self._add(current, self.current)

    def allow(self, message: m.NewConnectionId) -> None:
        """The sender's peer has given it more connection ids."""
        self._connection_ids[:] = [*filter(None, message.cids), *self._connection_ids][:_MOST_IDS]

    def _add(self, keys: TrafficKeys, number: int) -> None:
        field = EpochField(False, number) if keys.expand else EpochField(True, number & EPOCH_BITS)
        self._latest[field] = self._by_keys[keys] = EpochCipher(keys, number, self._connection_ids)
