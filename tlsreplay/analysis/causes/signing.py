"""Mistakes in signatures and binders."""

from dataclasses import replace

from tlsreplay.analysis.causes.mistake import Mistake, Ways, instead, row, setting, using, without
from tlsreplay.crypto.hashing import HASHES, size_of
from tlsreplay.crypto.signatures import SignatureCheck, in_der
from tlsreplay.crypto.steps import Given, Hash, Join
from tlsreplay.protocol.keys.psk import TruncatedHello
from tlsreplay.wire.codec import prefixed

# A change to the message's `algorithm` after it was signed looks just like one of these.
OF_THE_SCHEME = ("signature-hash", "signature-padding")


def _context_string(step: Join) -> Ways:
    if context := step.inputs.get("context string"):
        sides = (b"client", b"server") if b"client" in context.value else (b"server", b"client")
        other = Given(context.value.replace(*sides))
        yield "the other side's context string", using("context string", other)
        yield "signed content with no context string", without("context string")
        yield "signed content with no context string", without("context string", "zero byte")
        yield "signed content with no zero byte after its context string", without("zero byte")
        text = "the handshake hash alone, with no spaces and no context string before it"
        yield text, lambda step: step.inputs["hash"]
        text = "the handshake messages alone, as TLS 1.2 signs them"
        yield text, lambda step: step.inputs["hash"].inputs["messages"]


def _spaces(step: Join) -> Ways:
    if "64 spaces" in step.inputs:
        yield "signed content without its 64 spaces", without("64 spaces")
        yield "signed content with 32 spaces, and not 64", using("64 spaces", Given(b" " * 32))
        yield "signed content with 64 zeros for its spaces", using("64 spaces", Given(bytes(64)))


def _hash(step: SignatureCheck) -> Ways:
    scheme = step.scheme
    for name in HASHES if scheme.hash in HASHES else ():
        if name != scheme.hash:
            text = f"a signature with {name}, and not the scheme's {scheme.hash}"
            yield text, setting(scheme=scheme._replace(hash=name))


def _hashed_twice(step: SignatureCheck) -> Ways:
    if step.scheme.hash in HASHES:
        hashed = Hash("", {"messages": step.inputs["content"]}, step.scheme.hash)
        yield "content that is hashed once more before it is signed", using("content", hashed)


def _padding(step: SignatureCheck) -> Ways:
    scheme = step.scheme
    if scheme.is_pss:
        yield (
            "PKCS #1 v1.5 padding in place of PSS",
            setting(scheme=scheme._replace(name="rsa_pkcs1")),
        )
        yield "PSS whose mask uses sha1", setting(scheme=scheme._replace(mgf_hash="sha1"))
    elif scheme.key_kind == "RSA" and scheme.hash in HASHES:
        yield (
            "PSS padding in place of PKCS #1 v1.5",
            setting(scheme=scheme._replace(name="rsa_pss")),
        )


def _salt(step: SignatureCheck) -> Ways:
    if step.scheme.is_pss:
        right = size_of(step.scheme.hash)
        longest = (step.key.key.key_size + 6) // 8 - right - 2
        for size in dict.fromkeys((longest, 0, 8, 16, 20, 32, 48, 64)):
            if 0 <= size != right:
                text = f"a PSS salt of {size} bytes, and not the hash's {right}"
                yield text, setting(scheme=step.scheme._replace(salt_size=size))


def _truncation(step: TruncatedHello) -> Ways:
    zeros = prefixed(2, b"".join(prefixed(1, bytes(len(binder))) for binder in step.binders))
    cut = step.value
    yield (
        "a binder over the whole ClientHello, with zeros for its binders",
        instead(Given(cut + zeros)),
    )
    yield "a binder that also covers the length of the binders", instead(Given(cut + zeros[:2]))
    yield "a binder that also covers its own length", instead(Given(cut + zeros[:3]))
    shortened = Given(cut[:1] + prefixed(3, cut[4:]))
    yield "a binder over a hello whose length does not count the binders", instead(shortened)


MISTAKES = (
    Mistake("signature-context", Join, _context_string),
    Mistake("signature-spaces", Join, _spaces),
    row(
        "signature-omits-randoms",
        Join,
        "signed content without the two randoms",
        without("client_random", "server_random"),
        where=lambda step: "params" in step.inputs,
    ),
    Mistake("signature-hash", SignatureCheck, _hash),
    Mistake("signature-hashed-twice", SignatureCheck, _hashed_twice),
    Mistake("signature-padding", SignatureCheck, _padding),
    Mistake("signature-salt-length", SignatureCheck, _salt),
    row(
        "signature-not-der",
        SignatureCheck,
        "r and s side by side, without their DER encoding",
        lambda step: replace(step, signature=in_der(step.signature)),
        where=lambda step: step.scheme.key_kind in ("ECDSA", "DSA"),
    ),
    Mistake("binder-truncation", TruncatedHello, _truncation),
    row(
        "binder-omits-retry",
        Join,
        "a binder that leaves out the first ClientHello and the HelloRetryRequest",
        without("earlier hellos"),
        where=lambda step: "earlier hellos" in step.inputs and step["earlier hellos"],
    ),
)
