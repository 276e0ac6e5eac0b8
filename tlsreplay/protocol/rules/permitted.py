"""What a side may choose, given what its peer offered.

Each function yields the rules that one choice would break. The checker reports those, and a double
takes the first of its preferences for which there are none, so the two cannot disagree.
"""

from collections.abc import Callable, Iterable
from typing import TypeVar

from tlsreplay.crypto import groups
from tlsreplay.crypto.publickeys import PublicKey
from tlsreplay.crypto.signatures import scheme_of
from tlsreplay.crypto.suites import Suite, suite_of
from tlsreplay.keyring.keyring import Session
from tlsreplay.protocol.problems import Problems, broken
from tlsreplay.protocol.state import Handshake
from tlsreplay.sides import CLIENT, Side
from tlsreplay.wire import extensions as ext
from tlsreplay.wire import messages as m
from tlsreplay.wire import registry
from tlsreplay.wire.registry import CIPHER_SUITES, GROUPS, TLS12, TLS13, VERSIONS, Registry

T = TypeVar("T")
ALPN_FIELD = "extensions.application_layer_protocol_negotiation"
FIXED_ECDH = ("ecdsa_fixed_ecdh", "rsa_fixed_ecdh")
_LAST_OF_RFC_6066 = 5  # of its extension types
_CLIENT_TYPES = {
    "RSA": ("rsa_sign",),
    "DSA": ("dss_sign",),
    "DH": ("rsa_fixed_dh", "dss_fixed_dh"),
    "ECDSA": ("ecdsa_sign", *FIXED_ECDH),
}


def those(choices: Iterable[T], check: Callable[[T], Problems]) -> list[T]:
    """The choices that break no rule, in their order."""
    return [choice for choice in dict.fromkeys(choices) if not any(check(choice))]


def among(rule: str, field: str, names: Registry, code: int, offered: tuple[int, ...]) -> Problems:
    if code not in offered:
        text = f"{names.name(code)} was not offered (offered: {names.listed(offered)})"
        yield broken(rule, field, text)
    elif registry.is_grease(code):
        yield broken("grease-negotiated", field, f"{names.name(code)} may not be selected")


def version(h: Handshake, code: int, by_extension: bool = False) -> Problems:
    rule, field = "version-offered", "version"
    if by_extension:
        rule, field = "version-selection", "extensions.supported_versions"
    yield from among(rule, field, VERSIONS, code, h.client_hello.versions)
    if h.previous and code != h.previous.version:
        yield broken("renegotiation-version", "version", "changes in a renegotiation")


def suite(h: Handshake, version: int, code: int) -> Problems:
    field, known, name = "cipher_suite", suite_of(code), CIPHER_SUITES.name(code)
    yield from among("suite-offered", field, CIPHER_SUITES, code, h.client_hello.cipher_suites)
    if code in (0, registry.EMPTY_RENEGOTIATION_INFO_SCSV, registry.FALLBACK_SCSV):
        yield broken("suite-version", field, f"{name} cannot be negotiated")
    elif known and version <= TLS13 and version not in known.versions:
        yield broken("suite-version", field, f"{name} cannot be used with {VERSIONS.name(version)}")
    if h.retry and code != h.retry.cipher_suite:
        yield broken("retry-kept", field, "differs from the HelloRetryRequest")


def group(h: Handshake, tls13: bool, code: int) -> Problems:
    """Before TLS 1.3, a client that names no groups takes any (RFC 8422 §4)."""
    field, use = ("extensions.key_share", "with TLS 1.3") if tls13 else ("ecdh.group", "for ECDHE")
    offered = h.client_hello.get(ext.SUPPORTED_GROUPS)
    if tls13 or offered is not None:
        yield from among("group-offered", field, GROUPS, code, offered or ())
    if not groups.fits_version(code, tls13):
        yield broken("group-version", field, f"{GROUPS.name(code)} cannot be used {use}")


def key_share(share: ext.KeyShareEntry, first: bool) -> Problems:
    """`first` is the client's. An empty share is reported as too short."""
    known = groups.checked_group(share.group) if share.key_exchange else None
    if known and (flaw := known.flaw(share.key_exchange, second=not first, tls13=True)):
        text = f"the {GROUPS.name(share.group)} share is invalid: {flaw}"
        yield broken("public-value", "extensions.key_share", text)


def protocol(h: Handshake, name: bytes) -> Problems:
    offered = h.client_hello.get(ext.ALPN)
    if offered is not None and name not in offered:
        yield broken("alpn-selection", ALPN_FIELD, f"{repr(name)[1:]} was not offered")
    elif len(name) == 2 and registry.is_grease(int.from_bytes(name)):
        yield broken("grease-negotiated", ALPN_FIELD, f"GREASE({name.hex()}) may not be selected")


def scheme(h: Handshake, version: int, signer: Side, key: PublicKey | None, code: int) -> Problems:
    if not h.request_may_be_undecrypted(signer):
        names, offered = registry.SIGNATURE_SCHEMES, h.offered_schemes(signer)
        yield from among("scheme-offered", "algorithm", names, code, offered)
    if known := scheme_of(code):
        if known.is_legacy_pkcs1 and (version, signer) != (TLS13, CLIENT):
            text = f"{known.name} is only for the client of TLS 1.3"
            yield broken("legacy-pkcs1-signer", "algorithm", text)
        elif version == TLS13 and not (known.allowed_in_tls13 or known.is_legacy_pkcs1):
            text = f"{known.name} cannot sign a TLS 1.3 handshake"
            yield broken("scheme-version", "algorithm", text)
        elif key and not known.fits(key, version == TLS13):
            text = f"{known.name} does not fit the certificate's {key} key"
            yield broken("scheme-key", "algorithm", text)


def key_can_sign(kind: str, version: int) -> bool:
    """Whether a kind of key signs in a version: newer ones need TLS 1.2's signature schemes."""
    return version >= TLS12 or kind in ("RSA", "DSA", "ECDSA")


def key_fits_suite(kind: str, suite: Suite) -> bool:
    """RFC 5246 §7.4.2 and RFC 8422 §5.3. A TLS 1.3 suite takes any key."""
    if suite.is_static:
        return kind == ("DH" if suite.key_exchange == "DH" else "ECDSA")
    rsa = ("RSA",) if suite.key_exchange == "RSA" else ("RSA", "RSA-PSS")
    fitting = {"RSA": rsa, "ECDSA": ("ECDSA", "Ed25519", "Ed448"), "DSS": ("DSA",)}
    return kind in fitting.get(suite.authentication, (kind,))


def server_curve(h: Handshake, key: PublicKey) -> Problems:
    offered = h.client_hello.get(ext.SUPPORTED_GROUPS)
    if key.curve and offered and key.curve.lower() not in (GROUPS.name(g).lower() for g in offered):
        yield broken("certificate-curve", "certificate_list", f"the curve of {key} was not offered")


def client_key(request: m.CertificateRequest, key: PublicKey) -> Problems:
    """An EC key may sign or be a fixed share. Which, only ClientKeyExchange will show."""
    fitting = _CLIENT_TYPES.get(key.kind.removesuffix("-PSS"), ("ecdsa_sign",))
    if not asks_for(request, *fitting):
        yield broken("certificate-type", "certificate_list", f"{fitting[0]} was not asked for")


def asks_for(request: m.CertificateRequest, *types: str) -> bool:
    asked = request.certificate_types or ()
    return any(registry.CLIENT_CERTIFICATE_TYPES[name] in asked for name in types)


def legacy_version(hello: m.ClientHello) -> Problems:
    if TLS13 in hello.versions and registry.SSL3 < hello.version != TLS12:
        yield broken("client-legacy-version", "version", "must be TLSv1.2 to offer TLS 1.3")


def tls13_hello(hello: m.ClientHello) -> Problems:
    """What in a ClientHello forbids a server to go on in TLS 1.3."""
    if hello.version <= registry.SSL3:
        yield broken("legacy-version-ssl3", "version", "may not be SSLv3 or less to offer TLS 1.3")
    yield from legacy_version(hello)
    if 0 in hello.compression_methods and hello.compression_methods != (0,):
        yield broken("compression-tls13", "compression_methods", "must be just null for TLS 1.3")
    needed = [] if hello.has("pre_shared_key") else ["signature_algorithms", "supported_groups"]
    if hello.has("supported_groups") or hello.has("key_share"):
        needed += "supported_groups", "key_share"
    for name in dict.fromkeys(needed):
        if not hello.has(name):
            yield broken("extension-required", "extensions", f"{name} is missing")


def offers_curves(hello: m.ClientHello) -> bool:
    """Whether it names one of those that RFC 8422 defines."""
    return any(23 <= g <= 25 or g in (29, 30) for g in hello.get(ext.SUPPORTED_GROUPS) or ())


def tls12_hello(h: Handshake, has_later_version: bool) -> Problems:
    """What in a ClientHello forbids a server to go on in TLS 1.2 or older."""
    hello = h.client_hello
    if has_later_version and registry.FALLBACK_SCSV in hello.cipher_suites:
        text = "signals a fallback, and the server has a later version"
        yield broken("fallback-refused", "cipher_suites", text)
    formats = hello.get(ext.EC_POINT_FORMATS)
    if formats and 0 not in formats and offers_curves(hello):
        yield broken("client-point-formats", "extensions.ec_point_formats", "lacks uncompressed")
    # Identities collide in test data, so every session that it may mean has to agree.
    extended = h.sessions and all(session.extended_master_secret for session in h.sessions)
    if extended and not hello.has("extended_master_secret"):
        text = "lacks extended_master_secret, which the session that it offers has"
        yield broken("extended-master-secret-dropped", "extensions", text)


def offer(session: Session, hello: m.ClientHello) -> Problems:
    """What a ClientHello lacks of the session that it offers, before TLS 1.3."""
    if session.suite not in hello.cipher_suites:
        text = f"lacks {CIPHER_SUITES.name(session.suite)}, the suite of the session that it offers"
        yield broken("resumption-offer", "cipher_suites", text)
    elif session.compression and session.compression not in hello.compression_methods:
        text = "lacks the method of the session that it offers"
        yield broken("resumption-offer", "compression_methods", text)


def resumed_extensions(hello: m.ServerHello) -> Problems:
    """For a ServerHello that resumes, before TLS 1.3."""
    for extension in hello.all_extensions:
        if extension.type <= _LAST_OF_RFC_6066:
            field = f"extensions.{extension.name}"
            yield broken("resumption-extensions", field, "does not belong in a resumption")


def resumption(session: Session, offer: m.ClientHello, hello: m.ServerHello) -> Problems:
    """What a ServerHello before TLS 1.3 changes about the session that it resumes."""
    if hello.compression_method != session.compression:
        text = f"resumes a session of {registry.COMPRESSION_METHODS.name(session.compression)}"
        yield broken("resumption-compression", "compression_method", text)
    if session.server_name not in (None, offer.server_name):
        yield broken("resumption-server-name", "session_id", "resumes a session of another name")
    extended = session.extended_master_secret or hello.has("extended_master_secret")
    if offer.has("extended_master_secret") and not extended and not session.declined_extended:
        text = "resumes a session without the extended master secret that the client offers"
        yield broken("extended-master-secret-added", "session_id", text)
    if hello.version != session.version:
        text = f"resumes a session of {VERSIONS.name(session.version)}"
        yield broken("resumption-version", "version", text)
    if hello.cipher_suite != session.suite:
        text = f"resumes a session of {CIPHER_SUITES.name(session.suite)}"
        yield broken("resumption-suite", "cipher_suite", text)
    if hello.has("extended_master_secret") != session.extended_master_secret:
        how = "with" if session.extended_master_secret else "without"
        text = f"differs from the resumed session, which was made {how} it"
        yield broken("resumption-extended-master-secret", "extensions.extended_master_secret", text)


def early_data(session: Session, suite: int, alpn: bytes | None) -> Problems:
    """What stands against accepting early data. An external PSK's parameters are not known."""
    if session.is_ticket and not session.max_early_data:
        text = "is accepted with a ticket that allows none"
        yield broken("early-data-parameters", "extensions.early_data", text)
    for what, ours, its in ("suite", suite, session.suite), ("ALPN", alpn, session.alpn):
        if session.suite and ours != its:
            text = f"is accepted with another {what} than the PSK's"
            yield broken("early-data-parameters", "extensions.early_data", text)
