"""Checking what a message proves: its signature, its binders or its verify_data."""

from collections import Counter
from collections.abc import Iterator

from tlsreplay.crypto import signatures
from tlsreplay.crypto.signatures import Scheme, SignatureCheck
from tlsreplay.errors import Unsupported
from tlsreplay.protocol.keys import psk
from tlsreplay.protocol.keys.schedule import Schedule, Signed
from tlsreplay.protocol.problems import Problem, broken, comparison, unchecked
from tlsreplay.protocol.state import Handshake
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
    """Counts what it checked, and how many of those were "right".

    It is silent once the hash has a gap, because whatever made the gap has said so.
    """
    h = schedule.h
    if isinstance(message, m.ClientHello):
        yield from psk.check_binders(h, schedule.keys, message)
    elif h.transcript.has_gap:
        return
    elif isinstance(message, m.Finished):
        yield from _finished(schedule, sender, message, checked)
    elif isinstance(message, Signed) and message.signature is not None:
        try:
            yield from _signature(schedule, sender, message, message.signature, checked)
        except Unsupported as reason:
            yield unchecked(f"cannot be checked: {reason}", "signature")


def _finished(
    schedule: Schedule, sender: Side, message: m.Finished, checked: Counter[str]
) -> Iterator[Problem]:
    step = schedule.keys.traced(schedule.finished(sender))
    if (expected := step.known) is None:
        yield schedule.unknown_secret
        return
    if doubtful := schedule.doubtful_signature:
        schedule.doubtful_signature = None
        checked["signatures"] += 1
        yield doubtful
    checked["finished"] += 1
    if message.verify_data == expected:
        checked["right"] += 1
    else:
        text = f"is {message.verify_data[:48].hex()}, but the handshake gives {expected.hex()}"
        fits = len(message.verify_data) == len(expected)
        rule = "finished" if fits else "finished-length"
        problem = broken(rule, "verify_data", text).expecting(expected)
        yield problem.failing(comparison(step, message.verify_data))


def _signature(
    schedule: Schedule, sender: Side, message: Signed, signature: bytes, checked: Counter[str]
) -> Iterator[Problem]:
    h = schedule.h
    if not h.has_certificate(sender):
        return  # the missing certificate is the finding
    key, scheme = h.public_key(sender), scheme_in(h, sender, message)
    # Both kinds of RSA key sign alike: to mix them up breaks a negotiation rule and no more.
    if scheme.key_kind.removesuffix("-PSS") != key.kind.removesuffix("-PSS"):
        yield broken(
            "signature", "signature", f"the {key.kind} key cannot have signed with {scheme.name}"
        )
        return
    contents = schedule.signed_contents(sender, message, scheme)
    checks = [SignatureCheck("", {"content": c.step}, scheme, key, signature) for c in contents]
    right = next((each for each in checks if each.known), None)
    schedule.keys.trace(lambda: [right] if right else checks[:1])
    if right:
        checked["signatures"] += 1
        checked["right"] += 1
        return
    text = f"the {scheme.name} signature does not verify with the {sender}'s certificate"
    problem = broken("signature", "signature", text).failing(lambda: checks)
    if any(content.trusted for content in contents):
        checked["signatures"] += 1
        yield problem
    else:  # SSLv3 signs the master secret, which only the next record will prove
        schedule.doubtful_signature = problem.about(message)
        yield schedule.unknown_secret
