"""Taking a ClientHello into a handshake. With Encrypted Client Hello there are two to choose from.

The handshake follows the inner hello from the moment it opens, as the client's early data and a
server that accepts it do. If the server's answer does not confirm it, it goes back to the outer.
"""

from collections.abc import Generator
from contextlib import suppress

from tlsreplay.protocol.keys import ech as ech_keys
from tlsreplay.protocol.keys import psk
from tlsreplay.protocol.keys.schedule import Keys
from tlsreplay.protocol.problems import Problem, Problems, broken, note, unchecked
from tlsreplay.protocol.rules import checks, extensions, traffic
from tlsreplay.protocol.rules import ech as ech_rules
from tlsreplay.protocol.state import EchOffer, Handshake, InnerHello
from tlsreplay.protocol.transcript_hash import Hashed
from tlsreplay.sides import CLIENT
from tlsreplay.wire import ech
from tlsreplay.wire import extensions as ext
from tlsreplay.wire import messages as m
from tlsreplay.wire.codec import Context, DecodeError, Reader, TooShort
from tlsreplay.wire.registry import TLS12, TLS13

_SESSION_ID_AT = 34

# Yields problems, and returns the inner hello if that can be read.
Opening = Generator[Problem, None, m.ClientHelloInner | None]


def take_client_hello(h: Handshake, keys: Keys, sent: m.ClientHello, hashed: Hashed) -> Problems:
    """Check a hello that is in order, add it to the handshake and derive the 0-RTT key."""
    if h.ech and h.uses_inner_hello:
        yield from extensions.offered(sent)
        inner = yield from _second_offer(h, h.ech, sent)
        h.transcript.has_gap |= not inner
    else:
        yield from checks.of(h, CLIENT, sent)
        inner = None if h.messages or h.previous else (yield from _first_offer(h, keys, sent))
    if inner:
        yield from _follow(h, keys, inner, inner.encode())
    elif not h.uses_inner_hello:
        yield from _follow(h, keys, sent, hashed)
    offered = h.client_hello.has("early_data") and not h.retry and not h.previous
    keys.early = psk.early_keys(h, keys) if offered else None


def settle_ech(h: Handshake, keys: Keys, hello: m.ServerHello) -> Problems:
    """Go on with the ClientHello that a ServerHello or HelloRetryRequest answers (§6.1.4)."""
    if not h.ech or not h.ech.hellos:
        return
    if h.transcript.has_gap:
        yield unchecked("cannot be checked, because a hello before it was not read")
        return
    first = h.ech.hellos[0]
    expected = None
    if step := ech_keys.confirmation_step(h, first.hello, hello):
        expected = keys.traced(step).value
    confirms = expected is not None and expected == ech_keys.signal_in(hello)
    if confirms and not h.retry:
        yield from ech_rules.unanswered_outer_hello(first.outer)
    if h.retry:
        if h.uses_inner_hello and expected and not confirms:
            yield ech_rules.unconfirmed(hello, expected, "though the HelloRetryRequest had it")
    elif confirms and not h.uses_inner_hello:
        if not h.ech.is_bound:
            yield ech_rules.UNBOUND.about(first.outer)
        h.forget_client_hello()
        yield from _follow(h, keys, first.hello, first.hello.encode())
    elif not confirms:
        h.ech.missing_confirmation = expected
        h.forget_client_hello()
        list(_follow(h, keys, first.outer, first.outer.encode()))  # its PSKs are only for show


def _follow(h: Handshake, keys: Keys, hello: m.ClientHello, hashed: Hashed) -> Problems:
    problems = list(psk.check_binders(h, keys, hello))
    h.add(CLIENT, hello, hashed)
    problems += _offered_sessions(h, keys, hello)
    is_inner = isinstance(hello, m.ClientHelloInner)
    yield from (problem.about(hello) if is_inner else problem for problem in problems)


def _offered_sessions(h: Handshake, keys: Keys, hello: m.ClientHello) -> Problems:
    """Look up the sessions that a hello offers, where a rule depends on them."""
    psks = hello.get(ext.OFFERED_PSKS)
    for index, offer in enumerate(psks.identities if psks else ()):
        if session := psk.session_of(h, keys, index):
            yield from traffic.offered_ticket(session, index, offer)
    identity = hello.get(ext.SESSION_TICKET) or hello.session_id
    if identity and not hello.has("extended_master_secret"):
        h.sessions = [s for s in keys.sessions(identity) if 0 < s.version < TLS13]


def _first_offer(h: Handshake, keys: Keys, outer: m.ClientHello) -> Opening:
    """It returns only an inner hello that a server may accept."""
    offer = outer.ech_offer
    if not offer or not h.transport.has_ech or not ech_keys.is_supported(offer.cipher_suite):
        return None
    # Every key is tried, since a client may send a random config_id (RFC 9849 §10.4).
    for secret in keys.keyring.ech_secrets(offer.enc, outer.random):
        plaintext, is_bound = ech_keys.opened(h, secret, outer, offer)
        if is_bound or _is_hello(plaintext):
            h.ech = EchOffer(outer, offer, secret, is_bound)
            break
    else:
        return None
    if not is_bound:
        list(_inner_hello(h, h.ech, outer, plaintext))  # what else is wrong may be mere damage
        yield note(f"{ech_rules.UNBOUND.text}, so a server has to reject it", ech.FIELD)
        return None
    if inner := (yield from _inner_hello(h, h.ech, outer, plaintext)):
        yield from ech_rules.outer_hello(outer, inner)
    unlisted = list(ech_rules.suite(secret.config, offer))
    yield from unlisted
    return None if unlisted else inner


def _second_offer(h: Handshake, first: EchOffer, outer: m.ClientHello) -> Opening:
    problems = list(ech_rules.second_offer(first.offer, outer))
    yield from problems
    if not (offer := outer.ech_offer):
        return None
    plaintext, is_bound = ech_keys.opened(h, first.secret, outer, offer)
    if is_bound:
        return (yield from _inner_hello(h, first, outer, plaintext))
    if not problems:
        text = "does not authenticate under the first hello's key, together with this outer hello"
        yield ech_rules.UNBOUND._replace(text=text)
    return None


def _is_hello(plaintext: bytes) -> bool:
    """Whether the key was right, though the tag is not: a wrong key gives random bytes."""
    with suppress(DecodeError):
        return bool(m.EncodedClientHelloInner.read(Reader(plaintext), Context()).extensions)
    return plaintext[:2] == TLS12.to_bytes(2) and plaintext.startswith(b"\0", _SESSION_ID_AT)


def _inner_hello(h: Handshake, offer: EchOffer, outer: m.ClientHello, plaintext: bytes) -> Opening:
    try:
        encoded = m.EncodedClientHelloInner.read(Reader(plaintext), Context())
        inner = encoded.expanded(outer)
        inner.encode()
    except (DecodeError, OverflowError) as error:
        reason = error.reason if isinstance(error, DecodeError) else "its extensions are too long"
        yield broken("message-decodes", ech.FIELD, f"the inner hello does not decode: {reason}")
        return None
    offer.hellos.append(InnerHello(outer, encoded, inner))
    try:
        encoded.read(Reader(plaintext), Context(bounds=True))
    except TooShort as error:
        text = f"the inner hello's {'.'.join(error.path)} {error.reason}"
        yield broken("vector-length", ech.FIELD, text)
    yield from ech_rules.encoding(encoded, outer)
    for problem in (*ech_rules.inner_hello(inner), *checks.of(h, CLIENT, inner)):
        yield problem.about(inner)
    return inner
