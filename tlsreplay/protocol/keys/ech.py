"""What Encrypted Client Hello computes: the payload of an outer hello, and the confirmation."""

from tlsreplay.crypto import hpke
from tlsreplay.crypto.hashing import HASHES
from tlsreplay.crypto.hkdf import Hkdf
from tlsreplay.crypto.steps import Given, Step, hash_of
from tlsreplay.crypto.suites import suite_of
from tlsreplay.keyring.keyring import EchSecret
from tlsreplay.protocol.state import Handshake
from tlsreplay.protocol.transcript_hash import TranscriptHash
from tlsreplay.sides import CLIENT, SERVER
from tlsreplay.wire import ech
from tlsreplay.wire import extensions as ext
from tlsreplay.wire import messages as m
from tlsreplay.wire.registry import TLS13


def _context(secret: EchSecret, suite: ech.CipherSuite) -> hpke.Context:
    """RFC 9849 §6.1."""
    info = b"tls ech\0" + secret.config.encode()
    return hpke.context(secret.config.kem_id, suite.kdf_id, suite.aead_id, secret.value, info)


def is_supported(suite: ech.CipherSuite) -> bool:
    return hpke.is_supported(suite.kdf_id, suite.aead_id)


def _aad(outer: m.ClientHello, payload_size: int) -> bytes:
    """RFC 9849 §5.2."""
    return outer.with_ech_payload(bytes(payload_size)).write()


def sealed(h: Handshake, secret: EchSecret, outer: m.ClientHello, inner: bytes) -> m.ClientHello:
    """The outer hello with this encoded inner hello as its payload (RFC 9849 §6.1.1)."""
    first = h.ech.offer if h.ech else outer.ech_offer
    if not first or not is_supported(first.cipher_suite):
        return outer
    key, aad = _context(secret, first.cipher_suite), _aad(outer, len(inner) + hpke.TAG_BYTES)
    return outer.with_ech_payload(key.seal(1 if h.retry else 0, aad, inner))


def opened(
    h: Handshake, secret: EchSecret, outer: m.ClientHello, offer: ech.ECHClientHello
) -> tuple[bytes, bool]:
    """What the payload decrypts to, and whether that authenticates with this outer hello."""
    key = _context(secret, (h.ech.offer if h.ech else offer).cipher_suite)
    sequence = 1 if h.retry else 0
    if (inner := key.open(sequence, _aad(outer, len(offer.payload)), offer.payload)) is not None:
        return inner, True
    return key.open_unauthenticated(sequence, offer.payload), False


def signal_in(hello: m.ServerHello) -> bytes | None:
    """The bytes that may be a confirmation."""
    if isinstance(hello, m.HelloRetryRequest):
        return hello.get(ext.ECH_CONFIRMATION)
    return hello.random[-ech.CONFIRMATION_BYTES :]


def with_signal(hello: m.ServerHello, signal: bytes) -> m.ServerHello:
    if isinstance(hello, m.HelloRetryRequest):
        return hello.with_extension(ext.ECH_CONFIRMATION(signal))
    return hello.replace(random=hello.random[: -ech.CONFIRMATION_BYTES] + signal)


def confirmation_step(h: Handshake, inner: m.ClientHello, hello: m.ServerHello) -> Step | None:
    """How the next hello of a server accepts ECH (RFC 9849 §7.2). None if no such hello can."""
    suite = suite_of(hello.cipher_suite)
    if hello.selected_version != TLS13 or not suite or suite.hash not in HASHES:
        return None
    transcript, label = h.transcript.copy(), "ech accept confirmation"
    if not h.retry:
        transcript = TranscriptHash()
        transcript.add(CLIENT, inner.name, inner.encode())
    if isinstance(hello, m.HelloRetryRequest):
        transcript.restart_for_retry(suite.hash)
        label = f"hrr {label}"
    transcript.add(SERVER, hello.name, with_signal(hello, bytes(ech.CONFIRMATION_BYTES)).encode())
    hkdf = Hkdf(suite.hash, h.transport.label_prefix)
    secret = hkdf.extract("ech_confirmation_secret", hkdf.zeros, Given(inner.random))
    hashed = hash_of(suite.hash, transcript.so_far())
    return hkdf.expand_label("accept_confirmation", secret, label, hashed, ech.CONFIRMATION_BYTES)


def confirmation(h: Handshake, inner: m.ClientHello, hello: m.ServerHello) -> bytes | None:
    step = confirmation_step(h, inner, hello)
    return step.value if step else None
