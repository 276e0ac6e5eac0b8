"""Rules for ServerHello, HelloRetryRequest and EncryptedExtensions.

Each function sees the handshake as it stood before its message.
"""

from tlsreplay.crypto.hashing import size_of
from tlsreplay.crypto.suites import suite_of
from tlsreplay.protocol.problems import Problems, broken
from tlsreplay.protocol.rules import client_hello, extensions, permitted
from tlsreplay.protocol.state import Handshake
from tlsreplay.sides import SERVER, Side
from tlsreplay.wire import extensions as ext
from tlsreplay.wire import messages as m
from tlsreplay.wire.registry import GROUPS, PSK_DHE_KE, PSK_KE, TLS11, TLS12, TLS13, VERSIONS

DOWNGRADE = b"DOWNGRD"


def downgrade_sentinel(version: int) -> bytes:
    """The end of the random of a server that could have gone higher (RFC 8446 §4.1.3)."""
    return DOWNGRADE + (b"\1" if version == TLS12 else b"\0")


def reveals_downgrade(offer: m.ClientHello, version: int, random: bytes) -> bool:
    """Whether a client must refuse this random. One for TLS 1.2 knows only the older sentinel."""
    highest = max((v for v in offer.versions if v <= TLS13), default=0)
    known = [downgrade_sentinel(below) for below in (TLS11, TLS12) if below < highest]
    return version < highest and random[24:] in known


def retry_request(h: Handshake, sender: Side, retry: m.HelloRetryRequest) -> Problems:
    yield from _choices(h, retry)
    yield from extensions.answers(h, retry, "HRR")
    if not retry.has("supported_versions"):
        yield broken("extension-required", "extensions", "supported_versions is missing")
    hello, group, field = h.client_hello, retry.get(ext.RETRY_GROUP), "extensions.key_share"
    if group is not None:
        offered = hello.get(ext.SUPPORTED_GROUPS) or ()
        yield from permitted.among("retry-group", field, GROUPS, group, offered)
        if any(share.group == group for share in hello.get(ext.CLIENT_SHARES) or ()):
            text = f"asks for {GROUPS.name(group)}, for which the client already sent a share"
            yield broken("retry-group", field, text)
    elif not retry.has("cookie") and not retry.has_unknown_extension:
        yield broken("retry-changes-hello", "extensions", "asks for no change to the ClientHello")


def check(h: Handshake, sender: Side, hello: m.ServerHello) -> Problems:
    version = hello.selected_version
    yield from _choices(h, hello)
    if version == TLS13 or (version > TLS13 and hello.has("supported_versions")):
        yield from extensions.answers(h, hello, "SH")
    else:  # with supported_versions, _choices has said what is wrong
        yield from extensions.answers(h, hello.without("supported_versions"), "SH12")
    if h.retry and version != h.retry.selected_version and version in h.client_hello.versions:
        field = "extensions.supported_versions"
        yield broken("retry-kept", field, "differs from the HelloRetryRequest")
    if hello.random == h.client_hello.random:
        yield broken("server-random", "random", "is a copy of the client's")
    if version == TLS13:
        yield from _tls13(h, hello)
    elif version < TLS13:
        yield from _tls12(h, hello)


def _choices(h: Handshake, hello: m.ServerHello) -> Problems:
    offer, version = h.client_hello, hello.selected_version
    by_extension = hello.has("supported_versions")
    yield from permitted.version(h, version, by_extension)
    if by_extension != (version >= TLS13) and version <= TLS13:
        field = "extensions.supported_versions" if by_extension else "version"
        text = "supported_versions selects TLS 1.3, and nothing else does"
        yield broken("version-selection", field, text)
    yield from permitted.suite(h, version, hello.cipher_suite)
    method = hello.compression_method
    if method not in offer.compression_methods and (method or offer.compression_methods):
        yield broken("compression-offered", "compression_method", f"{method} was not offered")
    elif method and version == TLS13:
        yield broken("compression-offered", "compression_method", "must be null in TLS 1.3")
    if version == TLS13:
        yield from (problem.about(offer) for problem in permitted.tls13_hello(offer))
        if hello.version != TLS12 and by_extension:
            text = "must be TLSv1.2 where supported_versions selects TLS 1.3"
            yield broken("server-legacy-version", "version", text)
        if hello.session_id != offer.session_id and (
            hello.session_id or h.transport.echoes_session_id
        ):
            yield broken("session-id-echo", "session_id", "does not echo the ClientHello's")


def _tls12(h: Handshake, hello: m.ServerHello) -> Problems:
    offer, suite = h.client_hello, suite_of(hello.cipher_suite)
    has_later_version = hello.random[24:].startswith(DOWNGRADE)
    if reveals_downgrade(offer, hello.version, hello.random):
        text = "ends in the downgrade sentinel, though the client offered more"
        yield broken("downgrade-sentinel", "random", text)
    elif hello.random[24:] == downgrade_sentinel(TLS11 if hello.version == TLS12 else TLS12):
        text = f"ends in the wrong downgrade sentinel for {VERSIONS.name(hello.version)}"
        yield broken("downgrade-sentinel-value", "random", text)
    yield from (problem.about(offer) for problem in permitted.tls12_hello(h, has_later_version))
    # An older server knows no such rule, so here it binds only the client.
    yield from (p._replace(kind="lenient").about(offer) for p in permitted.legacy_version(offer))
    if not permitted.offers_curves(offer):  # or the server had to refuse it
        yield from (problem.about(offer) for problem in _point_formats(offer))
    tries_early_data = h.traffic.early_records or (
        offer.has("early_data") and TLS13 in offer.versions
    )
    if tries_early_data and not h.previous:
        text = f"selects {VERSIONS.name(hello.version)} for a client that offered early data"
        yield broken("early-data-version", "version", text)
    yield from client_hello.renegotiation_info(h, SERVER, hello)
    if suite and suite.bulk:
        field, is_cbc = "extensions.encrypt_then_mac", suite.bulk.mode == "CBC"
        if hello.has("encrypt_then_mac") and not is_cbc:
            yield broken("encrypt-then-mac-cipher", field, f"has no meaning for {suite.name}")
        had_it = h.previous and h.previous.server_extensions.has("encrypt_then_mac")
        if had_it and is_cbc and not hello.has("encrypt_then_mac"):
            yield broken("encrypt-then-mac-kept", field, "is dropped in a renegotiation")
    yield from _point_formats(hello)
    if hello.has("supported_groups"):
        yield broken("server-groups", "extensions.supported_groups", "is for TLS 1.3 alone")
    if hello.session_id == offer.session_id != b"":
        yield from permitted.resumed_extensions(hello)


def _point_formats(hello: ext.Extensible) -> Problems:
    if (formats := hello.get(ext.EC_POINT_FORMATS)) and 0 not in formats:
        yield broken("point-formats", "extensions.ec_point_formats", "lacks uncompressed")


def _tls13(h: Handshake, hello: m.ServerHello) -> Problems:
    offer, share, index = h.client_hello, hello.get(ext.SERVER_SHARE), hello.get(ext.SELECTED_PSK)
    yield from (problem.about(offer) for problem in _point_formats(offer))
    if share:
        yield from _key_share(h, share)
    elif index is None:
        yield broken("extension-required", "extensions", "has neither key_share nor pre_shared_key")
    if index is not None and (psks := offer.get(ext.OFFERED_PSKS)):
        field, suite = "extensions.pre_shared_key", suite_of(hello.cipher_suite)
        if index >= len(psks.binders):
            text = f"selects PSK {index}, but {len(psks.binders)} were offered"
            yield broken("psk-selection", field, text)
        elif suite and len(psks.binders[index]) != size_of(suite.hash):
            yield broken("psk-selection", "cipher_suite", "has another hash than the selected PSK")
        if (PSK_DHE_KE if share else PSK_KE) not in (offer.get(ext.PSK_MODES) or ()):
            mode = "psk_dhe_ke" if share else "psk_ke"
            yield broken("psk-selection", field, f"{mode} was not offered")


def _key_share(h: Handshake, share: ext.KeyShareEntry) -> Problems:
    offer = h.client_hello
    offered = offer.get(ext.CLIENT_SHARES) or ()
    used = next((entry for entry in offered if entry.group == share.group), None)
    yield from permitted.group(h, True, share.group)
    if not used:
        text = f"the client sent no share for {GROUPS.name(share.group)}"
        yield broken("group-offered", "extensions.key_share", text)
    for entry in offered:
        for problem in permitted.key_share(entry, first=True):
            unused = broken("unused-key-share", problem.field, problem.text)
            yield (problem if entry is used else unused).about(offer)
    yield from permitted.key_share(share, first=False)


def encrypted_extensions(h: Handshake, sender: Side, message: m.EncryptedExtensions) -> Problems:
    if sender == SERVER:
        yield from extensions.answers(h, message, "EE")
        accepts = message.has("early_data") and h.client_hello.has("early_data")
        if accepts and h.server_hello.get(ext.SELECTED_PSK) != 0:
            text = "needs the client's first PSK to be selected"
            yield broken("early-data-psk", "extensions.early_data", text)
