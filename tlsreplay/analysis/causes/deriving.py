"""Mistakes in deriving secrets and keys."""

from dataclasses import replace
from itertools import permutations

from tlsreplay.analysis.causes.mistake import Change, Mistake, Ways, instead, row, setting, using
from tlsreplay.crypto.hashing import MD5_SHA1, digest, hmac, size_of
from tlsreplay.crypto.hkdf import NOTHING, Expand, Extract, Zeros
from tlsreplay.crypto.prf import KeyBlockPart, PrfOutput
from tlsreplay.crypto.steps import Computed, Given, Hash, Hmac, Step
from tlsreplay.protocol.keys.exchange import SharedSecret, WithoutLeadingZeros
from tlsreplay.protocol.keys.secrets import SecretStep
from tlsreplay.protocol.transcript_hash import Messages, form_of
from tlsreplay.sides import SIDES, peer_of
from tlsreplay.wire.codec import prefixed

_KEM_SECRET_BYTES = 32
_OTHER_SIDE = {"c": "s", "s": "c", "client": "server", "server": "client"}
_PREFIXES = (b"tls13 ", b"dtls13", b"tls13", b"dtls13 ", b"TLS 1.3, ")
_CONFUSED_LABELS = {
    "c ap traffic": "c hs traffic",
    "s ap traffic": "s hs traffic",
    "res binder": "ext binder",
    "ext binder": "res binder",
    "extended master secret": "master secret",
    "master secret": "extended master secret",
    "quic key": "key",
    "quic iv": "iv",
    "quic hp": "hp",
}
_HASHED = (Hash, Hmac, Expand, Zeros, PrfOutput)


def _other_secret(step: SecretStep) -> Ways:
    if other := step.secret.counterpart:
        text = f"the other side's secret, {other.label}, in place of {step.secret.label}"
        yield text, instead(other.step())


def _previous_secret(step: SecretStep) -> Ways:
    if other := step.secret.previous:
        text = f"the previous secret, {other.label}, in place of {step.secret.label}"
        yield text, instead(other.step())


def _next_secret(step: SecretStep) -> Ways:
    if other := step.secret.following:
        text = f"the next secret, {other.label}, in place of {step.secret.label}"
        yield text, instead(other.step())


def _other_sides_input(step: Expand) -> Ways:
    """Only its key, say, and not its IV."""
    if isinstance(secret := step.inputs["PRK"], SecretStep) and secret.secret.counterpart:
        yield "the other side's secret", using("PRK", secret.secret.counterpart.step())


def _previous_input(step: Expand) -> Ways:
    if isinstance(secret := step.inputs["PRK"], SecretStep) and secret.secret.previous:
        yield "the previous secret", using("PRK", secret.secret.previous.step())


def _other_sides_label(step: Step) -> Ways:
    if isinstance(step, Expand | PrfOutput):
        side, _, rest = step.label.partition(" ")
        if side in _OTHER_SIDE:
            label = f"{_OTHER_SIDE[side]} {rest}"
            yield (
                f'the other side\'s label, "{label}", in place of "{step.label}"',
                setting(label=label),
            )


def _other_label(step: Step) -> Ways:
    if isinstance(step, Expand | PrfOutput):
        if label := _CONFUSED_LABELS.get(step.label):
            is_quic = step.label.startswith("quic ")
            text = f'the label "{label}" in place of "{step.label}"'
            yield "TLS's labels in place of QUIC's" if is_quic else text, setting(label=label)
        yield "labels that end in a zero byte", setting(label=step.label + "\0")


def _prefix(step: Expand) -> Ways:
    right = step.prefix.decode()
    yield f'labels without the prefix "{right}"', setting(prefix=b"")
    for prefix in _PREFIXES:
        if prefix != step.prefix:
            yield (
                f'labels with the prefix "{prefix.decode()}", and not "{right}"',
                setting(prefix=prefix),
            )


def _hkdf_label(step: Expand) -> Ways:
    """One block of HKDF-Expand is enough for every value of TLS."""
    size, label = step.size or size_of(step.hash), step.prefix + step.label.encode()
    right = {"length": size.to_bytes(2), "label": prefixed(1, label), "counter": b"\1"}

    def encoded(context_length: int = 1, **wrong: bytes) -> Change:
        def expand(secret: bytes, context: bytes) -> bytes:
            fields = right | wrong
            context = prefixed(context_length, context) if context_length else context
            info = fields["length"] + fields["label"] + context
            return hmac(step.hash, key=secret, data=info + fields["counter"])[:size]

        return lambda s: Computed(s.name, s.inputs, "", expand)

    for text, change in {
        "no length before its context": encoded(context_length=0),
        "no length before its label": encoded(label=label),
        "two bytes for the length of its label": encoded(label=prefixed(2, label)),
        "a label whose length leaves out the prefix": encoded(
            label=bytes([len(step.label)]) + label
        ),
        "a little-endian length": encoded(length=size.to_bytes(2, "little")),
        "a length of one byte": encoded(length=bytes([size])),
        "its length in bits": encoded(length=(8 * size).to_bytes(2)),
        "the hash's length, and not the output's": encoded(length=size_of(step.hash).to_bytes(2)),
    }.items():
        yield f"an HkdfLabel with {text}", change
    yield "HKDF-Expand without its counter", encoded(counter=b"")
    yield "HKDF-Expand whose counter starts at 0", encoded(counter=b"\0")


def _size(step: Step) -> Ways:
    text = "a key of 16 bytes, and not the suite's 32"
    if isinstance(step, KeyBlockPart) and step.sizes["key"] == 32:
        yield text, setting(sizes=step.sizes | {"key": 16})
    elif isinstance(step, Expand) and step.size == 32:
        yield text, setting(size=16)
    elif isinstance(step, Expand) and not step.size and step.hash == "sha384":
        yield "secrets of 32 bytes, and not sha384's 48", setting(size=32)


def _context(step: Expand) -> Ways:
    context = step.inputs["hash"]
    if context is NOTHING:
        hashed = Hash("", {"messages": NOTHING}, step.hash)
        yield "the hash of no messages where the context is empty", using("hash", hashed)
    elif context.inputs.get("messages") is NOTHING:
        yield "an empty context in place of the hash of no messages", using("hash", NOTHING)
        yield "zeros in place of the hash of no messages", using("hash", Zeros("", {}, step.hash))
    else:
        yield "an empty context in place of the handshake hash", using("hash", NOTHING)


def _skipped(step: Step) -> Ways:
    if isinstance(step, Expand) and step.label == "derived":
        yield 'a key schedule that skips the step "derived"', lambda s: s.inputs["PRK"]
    elif isinstance(step, Expand) and step.name in ("finished_key", "binder_key"):
        yield f"a key schedule that skips {step.name}", lambda s: s.inputs["PRK"]
    elif isinstance(step, PrfOutput) and step.name == "master_secret":
        yield "the premaster secret in place of the master secret", lambda s: s.inputs["secret"]
    elif isinstance(step, Extract) and step.name == "early_secret":
        yield "a key schedule that skips early_secret", lambda s: s.inputs["IKM"]
    elif isinstance(step, Extract) and (before := step.inputs["salt"].inputs.get("PRK")):
        yield (
            f"a key schedule that skips {step.name}, and goes on from {before.name}",
            instead(before),
        )
        yield f"a key schedule that skips the extraction of {step.name}", lambda s: s.inputs["salt"]
        yield f"{step.name} with a salt of zeros, which skips {before.name}", using("salt", NOTHING)


def _extraction(step: Extract) -> Ways:
    def swapped(step: Step) -> Step:
        return step.with_inputs({"salt": step.inputs["IKM"], "IKM": step.inputs["salt"]})

    yield "HKDF-Extract with its salt and its input swapped", swapped
    if isinstance(step.inputs["IKM"], Zeros):
        yield "one zero byte as the input to HKDF-Extract", using("IKM", Given(b"\0"))
        yield "an empty input to HKDF-Extract, in place of zeros", using("IKM", NOTHING)
    else:
        secret = "PSK" if step.name == "early_secret" else "shared secret"
        yield f"zeros in place of the {secret}", using("IKM", Zeros("", {}, step.hash))


def _hash_throughout(step: Step) -> Ways:
    if isinstance(step, _HASHED) and step.hash == "sha384":
        yield "sha256 in place of the suite's sha384", setting(hash="sha256")
        if step.name != "handshake_hash":
            yield "HKDF or a PRF with sha256, in place of sha384", setting(hash="sha256")
    elif isinstance(step, _HASHED) and step.hash == MD5_SHA1:
        yield "the PRF of TLS 1.2 in an older version", setting(hash="sha256")
    elif isinstance(step, PrfOutput) and step.hash == "sha256":
        yield "the PRF of TLS 1.0 in TLS 1.2", setting(hash=MD5_SHA1)


def _randoms(step: Step) -> Ways:
    def swapped(joined: Step) -> Step:
        client, server = joined.inputs["client_random"], joined.inputs["server_random"]
        return joined.with_inputs({"client_random": server, "server_random": client})

    text = "the two randoms in the wrong order"
    if "params" in step.inputs:
        yield text, swapped
    elif isinstance(step, PrfOutput) and "client_random" in step.inputs["seed"].inputs:
        yield text, using("seed", swapped(step.inputs["seed"]))


def _without_extension(step: PrfOutput) -> Ways:
    messages = step.inputs["seed"].inputs.get("messages")
    if step.label == "extended master secret" and isinstance(messages, Messages):
        seed = Given(b"".join(form_of(hello.forms)[6:38] for hello in messages.messages[:2]))
        yield (
            "a master secret that ignores the extended_master_secret which both sides agreed on",
            lambda s: replace(s, inputs=s.inputs | {"seed": seed}, label="master secret"),
        )
        yield "an extended master secret from the randoms, and not the hash", using("seed", seed)


def _other_sides_keys(step: KeyBlockPart) -> Ways:
    side, name = step.part
    yield "the other side's part of the key block", setting(part=(peer_of(side), name))


def _key_block(step: KeyBlockPart) -> Ways:
    parts = [name for name, size in step.sizes.items() if size]
    for names in permutations(parts):
        for is_by_side in (True, False):
            order = [(side, name) for name in names for side in SIDES]
            order = sorted(order, key=lambda part: part[0]) if is_by_side else order
            listed = ", ".join(f"{side} {name}" for side, name in order)
            yield f"a key block that is cut in the order {listed}", setting(order=tuple(order))


def _room_for_mac_keys(step: Step) -> Ways:
    text = "a key block that starts with MAC keys, which an AEAD has none of"
    for size in (20, 32, 48):
        if isinstance(step, KeyBlockPart) and not step.sizes["MAC_key"]:
            yield text, setting(sizes=step.sizes | {"MAC_key": size})
        elif isinstance(step, PrfOutput) and step.name == "key_block":
            yield text, setting(size=step.size + 2 * size)


def _leading_zeros(step: SharedSecret) -> Ways:
    if step.known and not step.value[0]:
        yield "a shared secret without its leading zeros", instead(Given(step.value.lstrip(b"\0")))


def _wrapped(step: SharedSecret) -> Ways:
    if secret := step.known:
        yield "the SHA-256 of the shared secret", instead(Given(digest("sha256", secret)))
        for size in (1, 2) if len(secret) < 256 else (2,):
            yield "a shared secret with a length before it", instead(Given(prefixed(size, secret)))
    for name, share in step.inputs.items():
        yield f"the {name} in place of the shared secret", instead(share)


def _halves(step: SharedSecret) -> Ways:
    if step.known and len(step.group.parts) == 2:
        at = _KEM_SECRET_BYTES if step.group.parts[0].is_kem else -_KEM_SECRET_BYTES
        first, second = step.value[:at], step.value[at:]
        yield "a hybrid shared secret with its halves swapped", instead(Given(second + first))
        for part, half in zip(step.group.parts, (first, second), strict=True):
            yield f"only the {part.name} half of the hybrid shared secret", instead(Given(half))


MISTAKES = (
    Mistake("other-sides-secret", SecretStep, _other_secret),
    Mistake("previous-keys", SecretStep, _previous_secret),
    Mistake("previous-keys", Expand, _previous_input),
    Mistake("next-keys", SecretStep, _next_secret),
    Mistake("other-sides-secret", Expand, _other_sides_input),
    Mistake("other-sides-label", Step, _other_sides_label),
    Mistake("other-sides-secret", KeyBlockPart, _other_sides_keys),
    Mistake("label-prefix", Expand, _prefix),
    Mistake("wrong-label", Step, _other_label),
    Mistake("hkdf-label", Expand, _hkdf_label),
    Mistake("wrong-size", Step, _size),
    Mistake("wrong-context", Expand, _context),
    Mistake("stage-skipped", Step, _skipped),
    Mistake("extract-inputs", Extract, _extraction),
    Mistake("wrong-hash", Step, _hash_throughout),
    Mistake("randoms-swapped", Step, _randoms),
    Mistake("extended-master-secret-ignored", PrfOutput, _without_extension),
    Mistake("key-block-order", KeyBlockPart, _key_block),
    Mistake("key-block-order", Step, _room_for_mac_keys),
    row(
        "leading-zeros-kept",
        WithoutLeadingZeros,
        "a DH secret that keeps its leading zeros, as only TLS 1.3 does",
        lambda step: step.inputs["shared_secret"],
    ),
    Mistake("leading-zeros-dropped", SharedSecret, _leading_zeros),
    Mistake("shared-secret-form", SharedSecret, _wrapped),
    row(
        "hmac-inputs",
        Hmac,
        "an HMAC with its key and its data swapped",
        lambda step: replace(step, inputs=dict(reversed(step.inputs.items()))),
        where=lambda step: not isinstance(step, Extract),
    ),
    Mistake("hybrid-halves", SharedSecret, _halves),
    row(
        "shared-secret-reversed",
        SharedSecret,
        "a shared secret with its bytes in reverse order",
        lambda step: Given(step.value[::-1]),
        where=lambda step: step.known,
    ),
)
