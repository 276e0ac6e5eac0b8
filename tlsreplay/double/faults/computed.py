"""Values for `set:` that depend on the peer. Each raises Absent if there is no such value."""

from collections.abc import Callable
from typing import Any, NamedTuple

from tlsreplay.crypto import groups
from tlsreplay.crypto.signatures import scheme_of
from tlsreplay.crypto.suites import suite_of, usable_suites
from tlsreplay.double.faults.fault import flipped
from tlsreplay.protocol.state import Handshake
from tlsreplay.sides import CLIENT, SERVER, Side
from tlsreplay.wire import extensions as ext
from tlsreplay.wire import messages as m
from tlsreplay.wire.codec import Int, Opaque, Wire
from tlsreplay.wire.paths import Absent, FieldPath
from tlsreplay.wire.registry import (
    CIPHER_SUITES,
    GROUPS,
    SIGNATURE_SCHEMES,
    TLS11,
    VERSIONS,
)

# Most peers offer every scheme that a key has in TLS 1.3. A signature under this code, which is for
# private use, is made with the scheme that it replaces, so a peer that ignores the field goes on.
_PRIVATE_SCHEME = 0xFE42


class Computed(NamedTuple):
    fits: Callable[[Wire[Any]], bool]  # whether a field can take it
    compute: Callable[[Handshake, Side, m.Message, FieldPath, Any], Any]  # from the old value


def _unoffered(h: Handshake, side: Side, message: m.Message, path: FieldPath, old: int) -> int:
    """A choice that would work, had the peer offered it."""
    if not isinstance(path.wire, Int) or not h.messages or isinstance(message, m.ClientHello):
        raise Absent
    hello, registry = h.client_hello, path.wire.registry
    tls13 = h.is_tls13 or (isinstance(message, m.ServerHello) and message.has("supported_versions"))
    if registry is CIPHER_SUITES:
        offered, choices = hello.cipher_suites, _suites_like(old)
    elif registry is GROUPS:
        offered = hello.get(ext.SUPPORTED_GROUPS) or tuple(GROUPS.names)
        choices = [
            g for g in GROUPS.names if groups.is_supported(g) and groups.fits_version(g, tls13)
        ]
    elif registry is SIGNATURE_SCHEMES:
        offered, choices = h.offered_schemes(side), [*_schemes_for(h, side), _PRIVATE_SCHEME]
    else:
        offered = hello.versions
        choices = list(
            map(h.transport.version_type, range(TLS11, h.transport.oldest_version - 1, -1))
        )
    for choice in choices:
        if choice not in offered:
            return choice
    raise Absent


def _suites_like(code: int) -> list[int]:
    """With the same key exchange, certificate and kind of cipher, so that all else still fits."""
    old = suite_of(code)
    return [
        suite.code
        for suite in usable_suites()
        if old
        and old.bulk
        and suite.bulk
        and (suite.key_exchange, suite.authentication, suite.psk)
        == (old.key_exchange, old.authentication, old.psk)
        and suite.versions[-1] == old.versions[-1]
        and suite.versions[0] <= old.versions[0]
        and (suite.bulk.mode == "CBC") == (old.bulk.mode == "CBC")
    ]


def _schemes_for(h: Handshake, side: Side) -> list[int]:
    key, known = h.readable_key(side), ((code, scheme_of(code)) for code in SIGNATURE_SCHEMES.names)
    return [
        code
        for code, scheme in known
        if key
        and scheme
        and scheme.fits(key, h.is_tls13)
        and scheme.hash != "md5"
        and (scheme.allowed_in_tls13 or not h.is_tls13)
    ]


def _shared(h: Handshake, side: Side, message: m.Message, path: FieldPath, old: int) -> int:
    """A group for which the client has sent a share."""
    for share in h.client_hello.get(ext.CLIENT_SHARES) or () if h.messages else ():
        if groups.is_supported(share.group):
            return share.group
    raise Absent


def _echo(h: Handshake, side: Side, message: m.Message, path: FieldPath, old: bytes) -> bytes:
    """What the ClientHello has in the field of the same name."""
    if not h.messages or not isinstance(
        value := getattr(h.client_hello, path.names[-1], None), bytes
    ):
        raise Absent
    return value


def _compressed(h: Handshake, side: Side, message: m.Message, path: FieldPath, old: bytes) -> bytes:
    """The same point, as its X and the parity of its Y."""
    if old[:1] != b"\4" or len(old) % 2 == 0:
        raise Absent
    return bytes([2 + old[-1] % 2]) + old[1 : 1 + len(old) // 2]


def _p_minus_1(h: Handshake, side: Side, message: m.Message, path: FieldPath, old: bytes) -> bytes:
    """The Diffie-Hellman value of order 2."""
    exchange = h.get(SERVER, m.ServerKeyExchange) if side == CLIENT else message
    if isinstance(exchange, m.ServerKeyExchange) and exchange.dh:
        return (int.from_bytes(exchange.dh.p) - 1).to_bytes(len(exchange.dh.p))
    if path.names[-1] == "key_exchange" and f"ffdhe{8 * len(old)}" in GROUPS.codes:
        return (groups.ffdhe(8 * len(old)).p - 1).to_bytes(len(old))
    raise Absent


def _unoffered_prime(
    h: Handshake, side: Side, message: m.Message, path: FieldPath, old: bytes
) -> bytes:
    """That of a named group, for a client that names others."""
    offered = (h.client_hello.get(ext.SUPPORTED_GROUPS) or ()) if h.messages else ()
    unoffered = [g for g in GROUPS.names if groups.is_ffdhe(g) and g not in offered]
    if not unoffered or not any(map(groups.is_ffdhe, offered)):
        raise Absent
    field = groups.ffdhe(int(GROUPS.name(unoffered[0]).removeprefix("ffdhe")))
    return field.p.to_bytes(field.size)


def _first_byte(h: Handshake, side: Side, message: m.Message, path: FieldPath, old: bytes) -> bytes:
    """With a bit flipped in the first byte, where `flip` and `corrupt` change a later one."""
    return flipped(old, 0)


def _is_bytes(wire: Wire[Any]) -> bool:
    return isinstance(wire, Opaque) and wire.form == "bytes"


def _named_in(*registries: object) -> Callable[[Wire[Any]], bool]:
    return lambda wire: isinstance(wire, Int) and wire.registry in registries


COMPUTED = {
    "unoffered": Computed(
        _named_in(CIPHER_SUITES, GROUPS, SIGNATURE_SCHEMES, VERSIONS), _unoffered
    ),
    "echo": Computed(_is_bytes, _echo),
    "shared": Computed(_named_in(GROUPS), _shared),
    "compressed": Computed(_is_bytes, _compressed),
    "unoffered-prime": Computed(_is_bytes, _unoffered_prime),
    "first-byte": Computed(_is_bytes, _first_byte),
    "p-1": Computed(_is_bytes, _p_minus_1),
}
