"""Mistakes in protecting records.

None may pass for a record that was damaged after it was sealed. So where a record states a value,
such as a DTLS sequence number, no mistake is that its sender meant one nearby.
"""

from collections.abc import Callable
from typing import get_args

from tlsreplay.analysis.causes.mistake import (
    Change,
    Mistake,
    Ways,
    instead,
    row,
    setting,
    using,
    without,
)
from tlsreplay.crypto.hashing import xor
from tlsreplay.crypto.hkdf import NOTHING
from tlsreplay.crypto.steps import Computed, Given, NoValue, Step
from tlsreplay.protocol.keys.secrets import SecretStep
from tlsreplay.transport.protection import NONCE_BYTES, Block
from tlsreplay.transport.record_steps import (
    AdditionalData,
    AeadCheck,
    ContentAndMac,
    MacOrder,
    Nonce,
    SequenceNumber,
)
from tlsreplay.transport.stream.records import HEADER_BYTES
from tlsreplay.wire.registry import ALERT, APPLICATION_DATA, HANDSHAKE, TLS10, TLS12, TLS13

_NEAR = 32  # sequence numbers that a counter which is never reset may have reached
_EXPLICIT_NONCE_BYTES = 8


def _numbered(number: int) -> Change:
    return instead(Given(number.to_bytes(8)))


def _not_reset(step: SequenceNumber) -> Ways:
    right, earlier = step.position[:2]
    if step.position.epoch is None and not right:
        for number in dict.fromkeys(filter(None, (earlier, *range(2, _NEAR)))):
            text = f"the sequence number {number}: it is not reset to 0 when the keys change"
            yield text, _numbered(number)


def _off_by_one(step: SequenceNumber) -> Ways:
    right = step.position.sequence
    if step.position.epoch is None:
        text = f"the sequence number {right + 1}, one more than {right}"
        yield text + (", unless a record before it is lost" if right else ""), _numbered(right + 1)
        if right > 1:
            yield f"the sequence number {right - 1}, one less than {right}", _numbered(right - 1)


def _epoch(step: SequenceNumber) -> Ways:
    if epoch := step.position.epoch:
        has_epoch = step.position.sequence >> 48
        text = "without its epoch" if has_epoch else "with the epoch before it, as in DTLS 1.2"
        yield f"a sequence number {text}", _numbered(step.position.sequence ^ epoch << 48)


def _previous_keys(step: Step) -> Ways:
    """A sender that keeps its old keys also goes on counting."""
    text = "the previous keys, which were not changed"
    if isinstance(step, SecretStep) and step.secret.previous:
        yield text, instead(step.secret.previous.step())
    elif isinstance(step, SequenceNumber) and step.position.under_previous_keys:
        yield text, _numbered(step.position.under_previous_keys)


def _nonce_from(combine: Callable[[bytes, bytes], bytes]) -> Change:
    return lambda step: Computed("", step.inputs, "", combine)


def _added(iv: bytes, sequence: bytes) -> bytes:
    return ((int.from_bytes(iv) + int.from_bytes(sequence)) % (1 << 8 * NONCE_BYTES)).to_bytes(
        NONCE_BYTES
    )


def _has_implicit_nonce(step: Nonce) -> bool:
    return "sequence number" in step.inputs


def _nonce_layout(step: Nonce) -> Ways:
    if _has_implicit_nonce(step):
        yield (
            "a nonce with the sequence number at the start of the IV, and not at its end",
            _nonce_from(lambda iv, sequence: xor(iv, sequence.ljust(NONCE_BYTES, b"\0"))),
        )
        yield (
            "a nonce in which the sequence number replaces the end of the IV",
            _nonce_from(lambda iv, sequence: iv[:-8] + sequence),
        )
        yield "a nonce without the IV", using("iv", Given(bytes(NONCE_BYTES)))
    else:
        yield "a nonce with its explicit part first", _nonce_from(lambda iv, sent: sent + iv)


def _record_layout(step: AeadCheck) -> Ways:
    body, tag = step.ciphertext, step.bulk.tag_size
    yield "a record with its tag first", setting(ciphertext=body[tag:] + body[:tag])
    nonce, head = step.inputs["nonce"], step.inputs["additional_data"]
    if not (sequence := head.inputs.get("sequence number")):
        return
    if explicit := nonce.inputs.get("explicit nonce"):
        text, body = "a record without its explicit nonce", explicit.value + body
        nonce = nonce.with_inputs({"explicit nonce": sequence})
    else:
        text = "a record with an explicit nonce, which ChaCha20 has none of"
        body = body[_EXPLICIT_NONCE_BYTES:]
    head = head.with_inputs({"length": Given(max(0, len(body) - tag).to_bytes(2))})
    inputs = step.inputs | {"nonce": nonce, "additional_data": head}
    yield text, setting(ciphertext=body, inputs=inputs)


class _Pkcs7Padded(ContentAndMac):
    def _decrypted(self, body: bytes) -> tuple[bytes, bytes]:
        assert self.suite.bulk is not None
        block = Block(self.version, self.suite.bulk, "sha1", b"", self["key"], self["iv"], False)
        padded = block.deciphered(body)
        if not padded or not padded[-1] or not padded.endswith(padded[-1:] * padded[-1]):
            raise NoValue("the padding is wrong")
        return padded[: -padded[-1]], padded[-padded[-1] :]


def _length(step: AeadCheck) -> Ways:
    head, size, tag = step.inputs["additional_data"], len(step.ciphertext), step.bulk.tag_size
    if "sequence number" in head.inputs:
        whole = size + _EXPLICIT_NONCE_BYTES
        lengths = {size: "the ciphertext's length", whole: "the record's length"}
    else:
        inner = size - tag
        lengths = {
            inner: "the plaintext's length",
            inner - 1: "the plaintext's length, less its type",
            size - 1: "a length that leaves out the inner content type",
            size + HEADER_BYTES: "a length that counts the header",
        }
    for length, name in lengths.items():
        if length >= 0 and "length" in head.inputs:
            changed = head.with_inputs({"length": Given(length.to_bytes(2))})
            yield f"additional data with {name} in it", using("additional_data", changed)


def _other_versions_header(step: AeadCheck) -> Ways:
    head, size = step.inputs["additional_data"], len(step.ciphertext)
    if "sequence number" in head.inputs:
        size += len(step.inputs["nonce"].inputs.get("explicit nonce", NOTHING).value)
        data = head["type"] + head["version"] + size.to_bytes(2)
        yield "TLS 1.3's additional data, the record header", using("additional_data", Given(data))
    elif "length" in head.inputs:
        start = step.inputs["nonce"]["sequence number"] + head["type"] + head["version"]
        for length in (size, max(0, size - step.bulk.tag_size)):
            yield (
                "additional data that starts with the sequence number, as in TLS 1.2",
                using("additional_data", Given(start + length.to_bytes(2))),
            )


def _header(step: AdditionalData) -> Ways:
    name = step.name.replace("_", " ")
    if "sequence number" in step.inputs:
        for field in step.inputs:
            yield f"{name} without the {field}", without(field)
    elif step.value[:3] == bytes([APPLICATION_DATA]) + TLS12.to_bytes(2):
        for inner in (HANDSHAKE, ALERT):
            yield f"{name} with the inner content type", using("type", Given(bytes([inner])))
        for version in (TLS13, TLS10):
            yield (
                f"{name} with the version {version:#06x}",
                using("version", Given(version.to_bytes(2))),
            )


def _mac_order(step: ContentAndMac) -> Ways:
    for order in get_args(MacOrder):
        if order != step.order:
            yield f"{order}, in place of {step.order}", setting(order=order)


MISTAKES = (
    Mistake("sequence-not-reset", SequenceNumber, _not_reset),
    row(
        "sequence-not-advanced",
        SequenceNumber,
        "the sequence number 0 again: it is not advanced, or is left out of the nonce",
        _numbered(0),
        where=lambda step: step.position.sequence and step.position.epoch is None,
    ),
    row(
        "nonce-accumulated",
        Nonce,
        "a nonce that is XORed into the stored IV, so that the earlier numbers stay in it",
        using("sequence number", Given((1 ^ 2).to_bytes(8))),
        where=lambda step: (
            isinstance(number := step.inputs.get("sequence number"), SequenceNumber)
            and number.position.sequence == 2  # the first record that it gets wrong
            and number.position.epoch is None
        ),
    ),
    Mistake("sequence-off-by-one", SequenceNumber, _off_by_one),
    row(
        "sequence-little-endian",
        SequenceNumber,
        "a little-endian sequence number",
        lambda step: Given(step.value[::-1]),
    ),
    row(
        "sequence-little-endian",
        Nonce,
        "a little-endian sequence number at the start of the IV",
        _nonce_from(lambda iv, sequence: xor(iv, sequence[::-1].ljust(NONCE_BYTES, b"\0"))),
        where=_has_implicit_nonce,
    ),
    Mistake("sequence-epoch", SequenceNumber, _epoch),
    row(
        "nonce-added",
        Nonce,
        "a nonce in which the sequence number is added to the IV, and not XORed",
        _nonce_from(_added),
        where=_has_implicit_nonce,
    ),
    Mistake("nonce-layout", Nonce, _nonce_layout),
    row("no-additional-data", AdditionalData, "no additional data", instead(NOTHING)),
    Mistake("additional-data-length", AeadCheck, _length),
    Mistake("additional-data-fields", AdditionalData, _header),
    Mistake("additional-data-fields", AeadCheck, _other_versions_header),
    Mistake("record-layout", AeadCheck, _record_layout),
    row(
        "cbc-padding",
        ContentAndMac,
        "PKCS #7 padding, whose bytes are each one more than TLS's",
        lambda s: _Pkcs7Padded("", s.inputs, s.suite, s.version, s.fragment, s.order),
        where=lambda step: step.suite.bulk and step.suite.bulk.block_size,
    ),
    Mistake("mac-order", ContentAndMac, _mac_order),
    Mistake("previous-keys", Step, _previous_keys),
)
