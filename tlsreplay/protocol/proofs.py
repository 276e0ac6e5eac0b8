"""Checking what a message proves: its signature, its binders or its verify_data."""

from collections import Counter
from collections.abc import Iterator

from tlsreplay.crypto import signatures
from tlsreplay.crypto.signatures import Scheme
from tlsreplay.errors import Unsupported
from tlsreplay.protocol import psk
from tlsreplay.protocol.handshake import Handshake
from tlsreplay.protocol.problems import Problem, forged, unchecked
from tlsreplay.protocol.schedule import Schedule, Signed
from tlsreplay.sides import Side
from tlsreplay.wire import messages as m
from tlsreplay.wire.registry import SIGNATURE_SCHEMES


def scheme_in(h: Handshake, sender: Side, message: Signed) -> Scheme:
    """Raises Unsupported."""
    if message.algorithm is None:
        return signatures.unnamed_scheme(h.public_key(sender))
    if scheme := signatures.scheme_of(message.algorithm):
        return scheme
    raise Unsupported(f"the scheme {SIGNATURE_SCHEMES.name(message.algorithm)} is not supported")


def check(
    schedule: Schedule, sender: Side, message: m.Message, checked: Counter[str]
) -> Iterator[Problem]:
    """Counts in `checked` what it did check. It is silent if `hidden` records spoil the hash."""
    h = schedule.h
    if isinstance(message, m.ClientHello):
        yield from psk.check_binders(h, schedule.keys, message)
    elif h.hidden:
        return
    elif isinstance(message, m.Finished):
        if (expected := schedule.verify_data(sender)) is None:
            yield unchecked("its secret is unknown", "verify_data")
            return
        checked["finished"] += 1
        if message.verify_data != expected:
            text = f"is {message.verify_data[:48].hex()}, but the handshake gives {expected.hex()}"
            yield forged("verify_data", text)
    elif isinstance(message, Signed) and message.signature is not None:
        try:
            yield from _signature(schedule, sender, message, message.signature, checked)
        except Unsupported as reason:
            yield unchecked(f"cannot be checked: {reason}", "signature")


def _signature(
    schedule: Schedule, sender: Side, message: Signed, signature: bytes, checked: Counter[str]
) -> Iterator[Problem]:
    h = schedule.h
    if not h.has_certificate(sender):
        return  # the missing certificate is the finding
    key, scheme = h.public_key(sender), scheme_in(h, sender, message)
    if scheme.key_kind != key.kind:
        yield forged("signature", f"a {key.kind} key cannot have made a {scheme.name} signature")
        return
    contents = schedule.signed_contents(sender, message, scheme)
    if any(signatures.verify(scheme, key, content.value, signature) for content in contents):
        checked["signatures"] += 1
    elif any(content.trusted for content in contents):
        checked["signatures"] += 1
        text = f"the {scheme.name} signature does not verify with the {sender}'s certificate"
        yield forged("signature", text)
    # Otherwise it covers an unknown secret, which the next record names.
