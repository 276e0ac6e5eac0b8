"""What a TLS 1.3 ClientHello derives before any version is chosen: binders and the 0-RTT key."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache

from tlsreplay.crypto.hashing import size_of
from tlsreplay.crypto.hkdf import Hkdf
from tlsreplay.crypto.steps import Given, Join, Missing, Step, hash_of
from tlsreplay.keyring.keyring import Candidate, Session
from tlsreplay.protocol.keys.schedule import Keys
from tlsreplay.protocol.keys.secrets import Epoch, Secret, TrafficKeys
from tlsreplay.protocol.problems import Problem, Topic, broken, comparison, note
from tlsreplay.protocol.state import Handshake
from tlsreplay.wire import extensions as ext
from tlsreplay.wire import messages as m
from tlsreplay.wire.registry import TLS13

UNKNOWN = "the PSK is unknown: pass --psk, or keep the file that issued the ticket beside this"


def _hkdf(h: Handshake, binder_size: int) -> Hkdf:
    """No suite is chosen yet, so a binder's size shows the hash."""
    return Hkdf("sha384" if binder_size == 48 else "sha256", h.transport.label_prefix)


def _label(h: Handshake, index: int) -> str:
    return f"PSK {index}{' after the retry' if h.retry else ''}"


def _candidates(h: Handshake, keys: Keys, index: int, identity: bytes) -> Secret:
    """A candidate with no suite is an external PSK."""

    def find() -> list[Candidate]:
        sessions = [s for s in keys.sessions(identity) if s.secret and s.version in (0, TLS13)]
        return [Candidate(session.secret, True, session.suite) for session in sessions]

    return keys.secret(h.number, _label(h, index), b"", find, ())


def _bound(hello: m.ClientHello) -> ext.OfferedPsks | None:
    """The offered PSKs, if they end the hello. Anywhere else a binder has no meaning."""
    psks = hello.get(ext.OFFERED_PSKS)
    return psks if psks and hello.all_extensions[-1].form is ext.OFFERED_PSKS else None


@dataclass(eq=False, repr=False)
class TruncatedHello(Step):
    """A ClientHello without its list of binders (RFC 8446 §4.2.11.2)."""

    hello: bytes
    binders: tuple[bytes, ...]

    def compute(self) -> bytes:
        return self.hello[: -2 - sum(1 + len(binder) for binder in self.binders)]


def _binders(
    h: Handshake, hello: m.ClientHello, psks: ext.OfferedPsks
) -> Callable[[Candidate, int], Step]:
    """A function from a PSK and a binder's size to that binder."""
    truncated = TruncatedHello("", {}, hello.encode(), psks.binders)
    covered = Join("", {"earlier hellos": h.transcript.so_far(), "truncated hello": truncated})

    @cache
    def binder(key: Candidate, size: int) -> Step:
        return _hkdf(h, size).binder(Given(key.value), not key.suite, covered)

    return binder


def with_binders(h: Handshake, keys: Keys, hello: m.ClientHello) -> m.ClientHello:
    """Fill in each binder whose PSK is known, and leave the others as they are."""
    if not (psks := _bound(hello)):
        return hello
    binders, compute = list(psks.binders), _binders(h, hello, psks)
    for index, offer in enumerate(psks.identities[: len(binders)]):
        if key := _candidates(h, keys, index, offer.identity).known:
            binders[index] = compute(key, len(binders[index])).value
    return hello.with_extension(ext.OFFERED_PSKS(psks.replace(binders=tuple(binders))))


def check_binders(h: Handshake, keys: Keys, hello: m.ClientHello) -> Iterator[Problem]:
    if not (psks := _bound(hello)):
        return
    compute = _binders(h, hello, psks)
    for index, (offer, binder) in enumerate(zip(psks.identities, psks.binders, strict=False)):
        secret = _candidates(h, keys, index, offer.identity)
        field = f"extensions.pre_shared_key.binders.{index}"
        size = len(binder)
        matching = (key for key in secret.candidates if compute(key, size).value == binder)
        secret.proven = next(matching, None)
        if not secret.candidates:
            text = "the binder is not checked, because its PSK is unknown"
            keys.traced(Missing("binder", {}, UNKNOWN))
            yield note(text, field, Topic.UNKNOWN_PSK)
            continue
        expected = keys.traced(compute(secret.proven or secret.candidates[0], size))
        if secret.proven:
            continue
        if secret.candidates[0].suite:
            problem = broken("binder", field, "the binder does not match its ticket's PSK")
            problem = problem.expecting(expected.value)
        else:
            problem = broken("binder", field, "the binder does not match the given PSK")
            problem = problem._replace(topic=Topic.GIVEN_PSK)
        yield problem.failing(comparison(expected, binder))


def known(h: Handshake, keys: Keys, index: int) -> Candidate | None:
    """An offered PSK. It is trusted only if its binder matched."""
    secret = keys.secrets.get((h.number, _label(h, index)))
    key = secret and secret.known
    return key._replace(trusted=bool(secret.proven)) if secret and key else None


def step_of(key: Candidate | None) -> Step:
    return Given(key.value) if key else Missing("", {}, UNKNOWN)


def session_of(h: Handshake, keys: Keys, index: int) -> Session | None:
    """The session of an offered PSK, if its binder proves which that is, or only one can be."""
    psks, key = h.client_hello.get(ext.OFFERED_PSKS), known(h, keys, index)
    if not psks or index >= len(psks.identities) or (key and not key.trusted):
        return None
    sessions = keys.sessions(psks.identities[index].identity)
    if key:
        return next((session for session in sessions if session.secret == key.value), None)
    return sessions[0] if len(sessions) == 1 and not sessions[0].secret else None


def traffic_secret(h: Handshake, keys: Keys, label: str, derived: list[Candidate]) -> Secret:
    hello = h.client_hello
    # Under ECH, RFC 9850 asks for the inner hello's random, but OpenSSL's client logs the outer.
    hellos = (hello, h.ech.outer, *(inner.hello for inner in h.ech.hellos)) if h.ech else (hello,)
    randoms = dict.fromkeys(each.random for each in hellos)

    def find() -> Iterator[Candidate]:
        yield from derived
        for logged in (line for random in randoms for line in keys.keyring.logged(label, random)):
            # A line that was cut after 32 of its 48 bytes looks whole, but proves nothing wrong.
            is_cut = h.suite and len(logged.value) < size_of(h.suite.hash)
            yield logged._replace(trusted=False) if is_cut else logged
        if hello.has("encrypted_client_hello"):  # the inner hello's random may be unknown
            yield from keys.keyring.logged(label, None)

    advice: tuple[str, ...] = ()
    if hello.has("pre_shared_key") and (h.resumed or not h.version):
        advice = (
            "verify the transcript that issued this ticket in the same run",
            "pass an external PSK with --psk IDENTITY:HEX",
        )
    if not h.ech and hello.ech_offer:
        advice += ("if ECH was accepted, pass the server's ECH key with --key",)
    return keys.secret(h.number, label, hello.random, find, advice)


def early_keys(h: Handshake, keys: Keys) -> TrafficKeys:
    """The keys of early data, which follow from the first PSK (RFC 8446 §4.2.10)."""
    psks, key = h.client_hello.get(ext.OFFERED_PSKS), known(h, keys, 0)
    hkdf = _hkdf(h, len(psks.binders[0]) if psks and psks.binders else 0)
    early, hashed = hkdf.early_secret(step_of(key)), hash_of(hkdf.hash, h.transcript.so_far())
    step = hkdf.derive_secret("client_early_traffic_secret", early, "c e traffic", hashed)
    derived = [key._replace(value=step.value)] if key else []
    secret = traffic_secret(h, keys, "CLIENT_EARLY_TRAFFIC_SECRET", derived)
    secret.derivation = lambda _: step
    exporter = hkdf.derive_secret("early_exporter_master_secret", early, "e exp master", hashed)
    keys.trace(lambda: [secret.step(), exporter])
    return TrafficKeys(Epoch.EARLY, secret, None, label_prefix=hkdf.prefix)
