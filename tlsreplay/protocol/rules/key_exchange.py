"""Rules for the key exchange before TLS 1.3, and for the choice of a signature scheme."""

from tlsreplay.crypto import groups
from tlsreplay.errors import Unsupported
from tlsreplay.protocol.keys.tls12 import encryption_key, group_in
from tlsreplay.protocol.problems import Problems, broken, unchecked
from tlsreplay.protocol.rules import permitted
from tlsreplay.protocol.rules.catalogue import RULES
from tlsreplay.protocol.state import Handshake
from tlsreplay.sides import SERVER, Side
from tlsreplay.wire import extensions as ext
from tlsreplay.wire import messages as m
from tlsreplay.wire.registry import GROUPS, VERSIONS

_LEAST_DH_BITS = 768
_ECDH_VALUE = RULES["public-value"].by("RFC 8422 §5.11")
_DH_VALUE = RULES["public-value"].by("RFC 7919 §3; RFC 7919 §4", "handshake_failure", "*")


def server(h: Handshake, sender: Side, message: m.ServerKeyExchange) -> Problems:
    if ecdh := message.ecdh:
        if ecdh.curve_type != m.NAMED_CURVE:
            yield broken("group-version", "ecdh.curve_type", "must be named_curve")
        yield from permitted.group(h, False, ecdh.group)
        yield from _public_value(message, "ecdh.public", ecdh.public)
    elif dh := message.dh:
        yield from _public_value(message, "dh.public", dh.public)
        yield from _dh_group(h, dh) if dh.p and dh.g else ()  # or they are too short
    if message.signature is not None:
        yield from signed(h, sender, message)


def _dh_group(h: Handshake, dh: m.ServerDHParams) -> Problems:
    p, offered = int.from_bytes(dh.p), h.client_hello.get(ext.SUPPORTED_GROUPS) or ()
    if p % 2 == 0:
        yield broken("public-value", "dh.p", "is invalid: it is even")
    elif not 1 < int.from_bytes(dh.g) < p - 1:
        yield broken("public-value", "dh.g", "is invalid: it is not between 1 and p - 1")
    if not any(map(groups.is_ffdhe, offered)):
        return
    if p.bit_length() < _LEAST_DH_BITS:
        yield broken("dh-prime-size", "dh.p", f"has only {p.bit_length()} bits")
    elif named := groups.ffdhe_code(p):
        yield from permitted.among("dh-group-offered", "dh.p", GROUPS, named, offered)


def client(h: Handshake, sender: Side, message: m.ClientKeyExchange) -> Problems:
    if offer := h.get(SERVER, m.ServerKeyExchange):
        yield from _public_value(
            offer, "dh_public" if offer.dh else "ecdh_public", message.exchange
        )
    if h.context.key_exchange == "RSA" and (key := encryption_key(h)) and key.kind == "RSA":
        size, needed = len(message.exchange), (key.key.key_size + 7) // 8
        if size != needed:
            text = f"its ciphertext has {size} bytes, and the server's key needs {needed}"
            yield broken("premaster-length", None, text)


def _public_value(offer: m.ServerKeyExchange, field: str, public: bytes) -> Problems:
    """RFC 8422 §5.11 and RFC 7919 §3. An empty value is reported as too short."""
    try:
        group = groups.checked_group(offer.ecdh.group) if offer.ecdh else group_in(offer)
    except Unsupported as reason:
        yield unchecked(str(reason))
        return
    if not group or not public:
        return
    if flaw := group.flaw(public, second=False, tls13=False):
        problem = broken("public-value", field, f"is invalid: {flaw}")
        yield problem._replace(rule=_ECDH_VALUE if offer.ecdh else _DH_VALUE)
    elif isinstance(group.parts[0], groups.Weierstrass) and public[0] != 4:
        yield broken("point-uncompressed", field, "is a compressed point")


def signed(
    h: Handshake, sender: Side, message: m.ServerKeyExchange | m.CertificateVerify
) -> Problems:
    key = h.readable_key(sender)
    if message.algorithm is not None:
        yield from permitted.scheme(h, h.version, sender, key, message.algorithm)
    elif key and not permitted.key_can_sign(key.kind, h.version):
        text = f"{key.kind} cannot sign in {VERSIONS.name(h.version)}"
        yield broken("scheme-version", "signature", text)
