"""Default messages: all of a built-in side's, and those that a recording lacks.

Like recorded ones they are templates, which a Negotiator adapts to the peer and gives new values.
"""

from tlsreplay.crypto import groups
from tlsreplay.crypto.suites import Suite
from tlsreplay.double.profile import DEFAULT_GROUPS, DEFAULT_SCHEMES, Profile
from tlsreplay.protocol.rules.server_hello import downgrade_sentinel
from tlsreplay.protocol.state import Handshake
from tlsreplay.sides import CLIENT, SERVER, Side
from tlsreplay.wire import extensions as ext
from tlsreplay.wire import messages as m
from tlsreplay.wire.extensions import KeyShareEntry, ServerName
from tlsreplay.wire.registry import (
    CERTIFICATE_COMPRESSION,
    CLIENT_CERTIFICATE_TYPES,
    EMPTY_RENEGOTIATION_INFO_SCSV,
    FALLBACK_SCSV,
    MAX_PLAINTEXT,
    PSK_DHE_KE,
    SSL3,
    STATUS_TYPES,
    TLS12,
    TLS13,
    DtlsVersion,
)

_BLANK = bytes(32)
_TICKET_SECONDS = 7200
_EARLY_BYTES = 16384
_POINT_FORMATS = ext.EC_POINT_FORMATS((0,))
_TLS12_FLAGS = ext.ENCRYPT_THEN_MAC(b""), ext.EXTENDED_MASTER_SECRET(b"")


def message(
    kind: type[m.Message], side: Side, h: Handshake, profile: Profile, has_certificate: bool
) -> m.Message:
    match kind:
        case m.ClientHello:
            return _client_hello(
                [h.version] if h.version else profile.versions(CLIENT), profile, has_certificate
            )
        case m.EncryptedExtensions if side == SERVER:
            return m.EncryptedExtensions(
                (ext.RECORD_SIZE_LIMIT(MAX_PLAINTEXT + 1), ext.EARLY_DATA(b""))
            )
        case m.Certificate:
            return m.Certificate(None, (m.CertificateEntry(b""),) if has_certificate else ())
        case m.CertificateRequest:
            return _certificate_request(h.version, profile.client_schemes or DEFAULT_SCHEMES)
        case m.NewSessionTicket:
            extensions = (ext.MAX_EARLY_DATA(_EARLY_BYTES),) if h.is_tls13 else None
            return m.NewSessionTicket(_TICKET_SECONDS, ticket=_BLANK, extensions=extensions)
        case m.CertificateStatus:
            return m.CertificateStatus(STATUS_TYPES["ocsp"], b"")
        case m.NextProtocol:
            return m.NextProtocol(b"http/1.1", bytes(22))
    return kind()


def example(kind: type[m.Message], h: Handshake) -> m.Message | None:
    """A message that decodes in this version, with no meaning beyond that."""
    match kind:
        case m.ApplicationData:
            return m.ApplicationData(b"inserted\n")
        case m.Alert:
            return m.Alert.named("user_canceled")
        case m.Heartbeat:
            return m.Heartbeat(b"\1\0\4ping" + bytes(16))
        case m.CertificateRequest:
            return _certificate_request(h.version, DEFAULT_SCHEMES)
        case m.CertificateStatus:
            return m.CertificateStatus(1, b"\x30\3\x0a\1\3")  # an OCSP response of "try later"
        case m.CertificateVerify:
            return m.CertificateVerify(DEFAULT_SCHEMES[0] if h.version >= TLS12 else None, _BLANK)
        case m.Finished:
            return m.Finished(_BLANK if h.is_tls13 else bytes(12))
        case m.NewSessionTicket if h.is_tls13:
            return m.NewSessionTicket(_TICKET_SECONDS, 0, b"", _BLANK, ())
        case m.NewSessionTicket:
            return m.NewSessionTicket(_TICKET_SECONDS, ticket=_BLANK)
        case m.ChangeCipherSpec | m.EncryptedExtensions | m.KeyUpdate:
            return kind()
    return None


def _client_hello(versions: list[int], profile: Profile, has_certificate: bool) -> m.ClientHello:
    suites = list(dict.fromkeys(s.code for v in versions for s in profile.suites_for(v, CLIENT)))
    tls13, older = TLS13 in versions, versions[-1] < TLS13
    if older:
        suites.append(EMPTY_RENEGOTIATION_INFO_SCSV)
    if profile.fallback:
        suites.append(FALLBACK_SCSV)
    offered = tuple(
        group
        for group in profile.groups or DEFAULT_GROUPS
        if tls13 or groups.is_ffdhe(group) or groups.fits_version(group, tls13=False)
    )
    extensions = []
    if versions != [SSL3] or profile.groups:
        extensions.append(ext.SUPPORTED_GROUPS(offered))
    if versions[0] >= TLS12:
        extensions.append(ext.SIGNATURE_ALGORITHMS(profile.schemes or DEFAULT_SCHEMES))
    if older and versions != [SSL3]:
        extensions += _POINT_FORMATS, *_TLS12_FLAGS
        if profile.tls12_tickets:
            extensions.append(ext.SESSION_TICKET(b""))
    if tls13:
        first = next(group for group in offered if groups.fits_version(group, tls13=True))
        extensions += ext.OFFERED_VERSIONS(tuple(versions)), ext.PSK_MODES((PSK_DHE_KE,))
        shares = () if profile.retry else (KeyShareEntry(first, b""),)
        extensions.append(ext.CLIENT_SHARES(shares))
        if has_certificate:
            extensions.append(ext.POST_HANDSHAKE_AUTH(b""))
        if profile.early_data:
            extensions.append(ext.EARLY_DATA(b""))
    version, session_id = (
        min(versions[0], TLS12),
        _BLANK if tls13 and profile.transport.has_compatibility_mode else b"",
    )
    hello = m.ClientHello(
        version, _BLANK, session_id, tuple(suites), (0,), tuple(extensions) or None
    )
    return with_names(hello, profile)


def server_hello(version: int, highest: int, suite: Suite, profile: Profile) -> m.ServerHello:
    if version == TLS13:
        share = ext.SERVER_SHARE(KeyShareEntry(0, b""))
        extensions = ext.SELECTED_VERSION(TLS13), share, ext.SELECTED_PSK(0)
        return m.ServerHello(TLS12, _BLANK, b"", suite.code, 0, extensions)
    random = _BLANK[:24] + downgrade_sentinel(version) if version < highest >= TLS12 else _BLANK
    answers = [ext.RENEGOTIATION_INFO(b""), *profile.extensions]
    if version > SSL3:
        answers += *_TLS12_FLAGS, ext.RECORD_SIZE_LIMIT(MAX_PLAINTEXT)
        if suite.key_exchange == "ECDHE":
            answers.append(_POINT_FORMATS)
        if profile.tls12_tickets:
            answers.append(ext.SESSION_TICKET(b""))
    return m.ServerHello(version, random, _BLANK, suite.code, 0, tuple(answers))


def _certificate_request(version: int, schemes: tuple[int, ...]) -> m.CertificateRequest:
    if version == TLS13:
        # tlslite-ng compresses its certificate whether or not it is asked to.
        zlib = ext.COMPRESS_CERTIFICATE((CERTIFICATE_COMPRESSION["zlib"],))
        return m.CertificateRequest(b"", extensions=(ext.SIGNATURE_ALGORITHMS(schemes), zlib))
    types = CLIENT_CERTIFICATE_TYPES["rsa_sign"], CLIENT_CERTIFICATE_TYPES["ecdsa_sign"]
    return m.CertificateRequest(None, types, schemes if version == TLS12 else None, ())


def in_dtls(message: m.Message) -> m.Message:
    """A hello with DTLS's versions and cookie. DTLS 1.3 echoes no session id (RFC 9147 §5)."""
    if isinstance(message, m.ClientHello):
        if listed := message.get(ext.OFFERED_VERSIONS):
            message = message.with_extension(ext.OFFERED_VERSIONS(tuple(map(DtlsVersion, listed))))
        return message.replace(version=DtlsVersion(message.version), cookie=message.cookie or b"")
    if isinstance(message, m.ServerHello):
        if selected := message.get(ext.SELECTED_VERSION):
            message = message.with_extension(ext.SELECTED_VERSION(DtlsVersion(selected)))
            message = message.replace(session_id=b"")
        return message.replace(version=DtlsVersion(message.version))
    return message


def with_names(hello: m.ClientHello, profile: Profile) -> m.ClientHello:
    """The hello, asking for the profile's server name, protocols and connection id."""
    if profile.srtp:
        hello = hello.with_extension(ext.USE_SRTP(ext.UseSrtp(profile.srtp)))
    if profile.connection_id is not None:
        hello = hello.with_extension(ext.CONNECTION_ID(profile.connection_id))
    if profile.sni:
        name = profile.sni.encode("utf-8", "surrogateescape")
        hello = hello.with_extension(ext.SERVER_NAME((ServerName(0, name),)))
    return hello.with_extension(ext.ALPN(profile.alpn)) if profile.alpn else hello
