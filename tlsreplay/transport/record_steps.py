"""The protection of one record as steps: for a trace, and to find why a record does not open."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

from tlsreplay.crypto.hashing import size_of
from tlsreplay.crypto.hkdf import NOTHING
from tlsreplay.crypto.steps import Computed, Given, Inputs, Join, NoValue, Step
from tlsreplay.crypto.suites import Bulk, Suite
from tlsreplay.protocol.keys.secrets import TrafficKeys
from tlsreplay.transport.protection import (
    NONCE_BYTES,
    Aead13,
    Block,
    Plaintext,
    Stream,
    record_mac,
    record_nonce,
)
from tlsreplay.transport.stream.records import Record
from tlsreplay.wire.registry import SSL3, TLS11

MacOrder = Literal["MAC-then-encrypt", "encrypt-then-MAC", "encrypt-and-MAC"]
_UNMISTAKABLE_PADDING = 6  # bytes, which no wrong key gives by chance


class Position(NamedTuple):
    """Where a record stands among those of its sender."""

    sequence: int
    under_previous_keys: int = 0  # how many records the keys before these protected
    chained_iv: bytes = b""
    has_opened: bool = False  # another record has shown that the keys are right
    epoch: int | None = None  # in DTLS, whose records state their numbers


@dataclass(eq=False, repr=False)
class SequenceNumber(Step):
    position: Position

    def compute(self) -> bytes:
        return self.position.sequence.to_bytes(8)


class Nonce(Step):
    @property
    def operation(self) -> str:
        return (" + " if "explicit nonce" in self.inputs else " XOR ").join(self.inputs)

    def compute(self) -> bytes:
        iv, other = (step.value for step in self.inputs.values())
        return record_nonce(iv, other, other)


class AdditionalData(Join):
    """What an AEAD's tag or a MAC covers besides the content."""


@dataclass(eq=False, repr=False)
class AeadCheck(Step):
    bulk: Bulk
    ciphertext: bytes

    def compute(self) -> bytes:
        if len(self["nonce"]) < NONCE_BYTES:
            raise NoValue("the record ends within its explicit nonce")
        cipher = Aead13(self.bulk, self["key"], b"")
        plain = cipher.decrypt(self["nonce"], self.ciphertext, self["additional_data"])
        if plain is None:
            raise NoValue("the tag is wrong")
        return plain


@dataclass(eq=False, repr=False)
class ContentAndMac(Step):
    """What a record's MAC is computed over, and then that MAC."""

    suite: Suite
    version: int
    fragment: bytes
    order: MacOrder

    def compute(self) -> bytes:
        if self.order == "MAC-then-encrypt":
            return self._decrypted(self.fragment)[0]
        size = size_of(self.suite.mac)
        content, padding = self._decrypted(self.fragment[:-size])
        if self.order == "encrypt-and-MAC":
            return content + self.fragment[-size:]
        # This MAC says nothing of the key that decrypts, so the padding has to.
        if padding and len(padding) < _UNMISTAKABLE_PADDING and self.inputs["key"].inputs:
            raise NoValue("the padding may be right by chance")
        return self.fragment

    def _decrypted(self, body: bytes) -> tuple[bytes, bytes]:
        bulk, mac, key = self.suite.bulk, self.suite.mac, self["key"]
        assert bulk is not None
        if bulk.mode == "stream":
            return Stream(self.version, bulk, mac, b"", key).crypt(body), b""
        if found := Block(self.version, bulk, mac, b"", key, self["iv"], False).decrypt(body):
            return found
        raise NoValue("the padding is wrong")


def steps_of(plain: Plaintext) -> Iterator[Step]:
    """The nonce and additional data of a record that opened."""
    if not plain.sealing:
        return
    protection, sequence, additional_data = plain.sealing
    if isinstance(protection, Block | Stream):
        yield Given(additional_data, "MAC_header")
        if plain.nonce:
            yield Given(plain.nonce, "explicit_iv")
    else:
        yield nonce_step(protection.keys["iv"], Given(sequence), plain.nonce)
        yield Given(additional_data, "additional_data")


def record_check(
    keys: TrafficKeys,
    suite: Suite,
    secret: Step,
    record: Record,
    position: Position,
    unified_header: bytes = b"",
) -> Step:
    """A step that has a value only if the record authenticates. DTLS 1.3 has its own header."""
    bulk, steps = suite.bulk, keys.write_keys(suite, secret)
    assert bulk is not None
    if position.has_opened:
        steps = {name: Given(step.value, step.name) for name, step in steps.items()}
    sequence = SequenceNumber("", {}, position)
    header: Inputs = {"sequence number": sequence} if keys.expand else {}
    header["type"] = Given(bytes([record.content_type]))
    if keys.version > SSL3:
        header["version"] = Given(record.version.to_bytes(2))
    if not bulk.tag_size:
        return _mac_check(keys, suite, steps, header, record.fragment, position)
    explicit = record.fragment[: NONCE_BYTES - len(steps["iv"].value)]
    ciphertext = record.fragment[len(explicit) :]
    length = max(0, len(ciphertext) - (bulk.tag_size if keys.expand else 0))
    header["length"] = Given(length.to_bytes(2))
    if unified_header:
        header = {"header": Given(unified_header)}
    inputs = {
        "key": steps["key"],
        "nonce": nonce_step(steps["iv"], sequence, explicit),
        "additional_data": AdditionalData("additional_data", header),
    }
    return AeadCheck("", inputs, bulk, ciphertext)


def nonce_step(iv: Step, sequence: Step, explicit: bytes = b"") -> Step:
    other = {"explicit nonce": Given(explicit)} if explicit else {"sequence number": sequence}
    return Nonce("nonce", {"iv": iv, **other})


def _mac_check(
    keys: TrafficKeys, suite: Suite, steps: Inputs, header: Inputs, body: bytes, position: Position
) -> Step:
    size = size_of(suite.mac)
    is_chained = position.chained_iv and keys.version < TLS11
    iv = Given(position.chained_iv) if is_chained else steps.get("iv", NOTHING)
    is_outside = keys.encrypt_then_mac and "iv" in steps
    order: MacOrder = "encrypt-then-MAC" if is_outside else "MAC-then-encrypt"
    inputs = {"key": steps.get("key", NOTHING), "iv": iv}
    content = ContentAndMac("", inputs, suite, keys.version, body, order)
    header["length"] = Computed("", {"of": content}, "", lambda c: len(c[:-size]).to_bytes(2))

    def checked(key: bytes, head: bytes, content: bytes) -> bytes | None:
        mac = record_mac(keys.version, suite.mac, key, head + content[:-size])
        return mac if mac == content[-size:] else None

    head = AdditionalData("MAC_header", header)
    inputs = {"key": steps["MAC_key"], "header": head, "content": content}
    return Computed("", inputs, "the MAC", checked)
