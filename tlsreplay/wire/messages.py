"""Every message from SSLv3 to TLS 1.3 and of DTLS, declared once. Names are the RFCs'."""

from contextlib import suppress
from typing import ClassVar, Self

from tlsreplay.wire import ech, registry
from tlsreplay.wire import extensions as ext
from tlsreplay.wire.codec import (
    Context,
    DecodeError,
    Fixed,
    Int,
    Nested,
    Node,
    Opaque,
    Reader,
    Struct,
    Vector,
    Version,
    decoded,
    field,
    prefixed,
)
from tlsreplay.wire.extensions import Extensible, Extension, ExtensionBlock
from tlsreplay.wire.registry import HANDSHAKE_TYPES, SSL3, TLS11, TLS12, TLS13, DtlsVersion

# SHA-256 of "HelloRetryRequest" (RFC 8446 §4.1.3).
RETRY_RANDOM = bytes.fromhex("cf21ad74e59a6111be1d8c021e65b891c2a211167abb8c5e079e09e2c8a8339c")
NAMED_CURVE = 3

_VERSION = Version()
_SUITE = Int(2, registry.CIPHER_SUITES)
_COMPRESSION = Int(1, registry.COMPRESSION_METHODS)
_SCHEME = Int(2, registry.SIGNATURE_SCHEMES)
_SESSION_ID = Opaque(1, most=32)


def _tls13(context: Context) -> bool:
    return context.version >= TLS13


def _before_tls13(context: Context) -> bool:
    return context.version < TLS13


class Message(Struct):
    """Anything that one side says."""

    content_type: ClassVar[int] = 0

    @property
    def name(self) -> str:
        return type(self).__name__

    @property
    def caption(self) -> str | None:
        """A few words that stand for its fields, where those are too many to list in brief."""
        return None

    def encode(self) -> bytes:
        return self.write()

    def layout(self) -> Node:
        """The fields, with their offsets in `encode()`."""
        return self.layout_at(self.name, 0)


class Prelude(Message):
    """Plain text before TLS starts, such as STARTTLS. It is in no record and no hash."""

    data: bytes = field(Opaque(form="text"))


class Unreadable(Message):
    """A record that could not be opened, or a message that could not be decoded."""

    data: bytes = field(Opaque(), fresh=True)


class Repeat(Message):
    """A DTLS record or fragment that has come before."""

    data: bytes = field(Opaque(), fresh=True)


class ChangeCipherSpec(Message):
    content_type = registry.CHANGE_CIPHER_SPEC
    type: int = field(Int(1), default=1)


class Alert(Message):
    content_type = registry.ALERT
    level: int = field(Int(1, registry.ALERT_LEVELS))
    description: int = field(Int(1, registry.ALERTS))

    @classmethod
    def named(cls, name: str) -> Self:
        warning = name in ("close_notify", "user_canceled", "no_renegotiation", "no_certificate")
        return cls(registry.WARNING if warning else registry.FATAL, registry.ALERTS[name])

    @property
    def fatal(self) -> bool:
        return self.level == registry.FATAL

    @property
    def reason(self) -> str:
        return registry.ALERTS.name(self.description)


class ApplicationData(Message):
    content_type = registry.APPLICATION_DATA
    data: bytes = field(Opaque(form="text"))


class Heartbeat(Message):
    content_type = registry.HEARTBEAT
    data: bytes = field(Opaque(), fresh=True)

    @property
    def is_request(self) -> bool:
        return self.data[:1] == b"\1"

    @property
    def payload(self) -> bytes | None:
        """None if it leaves no room for its 16 bytes of padding (RFC 6520 §4)."""
        end = 3 + int.from_bytes(self.data[1:3])
        return self.data[3:end] if end + 16 <= len(self.data) else None


class HandshakeMessage(Message):
    content_type = registry.HANDSHAKE

    @property
    def msg_type(self) -> int:
        return HANDSHAKE_TYPES[self.name]

    def encode(self) -> bytes:
        return bytes([self.msg_type]) + prefixed(3, self.write())

    def layout(self) -> Node:
        return self.layout_at(self.name, 4)._replace(start=0)


class UnknownHandshake(Message):
    content_type = registry.HANDSHAKE
    msg_type: int = field(Int(1, HANDSHAKE_TYPES))
    body: bytes = field(Opaque(3))


class HelloRequest(HandshakeMessage):
    pass


class ClientHello(HandshakeMessage, Extensible):
    version: int = field(_VERSION)
    random: bytes = field(Fixed(32), fresh=True)
    session_id: bytes = field(_SESSION_ID, fresh=True)
    cookie: bytes | None = field(
        Opaque(1), when=lambda c: c.dtls, fresh=True, default=None, kw_only=True
    )
    cipher_suites: tuple[int, ...] = field(Vector(2, _SUITE, least=2))
    compression_methods: tuple[int, ...] = field(Vector(1, _COMPRESSION, least=1), default=(0,))
    extensions: tuple[Extension, ...] | None = field(ExtensionBlock("CH", True), default=None)

    @property
    def versions(self) -> tuple[int, ...]:
        """Those offered: the extension's, or else all up to `version` (RFC 8446 §4.2.1)."""
        listed = self.get(ext.OFFERED_VERSIONS)
        if listed is not None:
            return listed
        if self.cookie is not None:
            return tuple(DtlsVersion(v) for v in (TLS12, TLS11) if v <= self.version)
        return tuple(range(min(self.version, TLS12), SSL3 - 1, -1))

    def offers(self, name: str) -> bool:
        """Whether a server may answer with this extension (RFC 5746 §3.3)."""
        signal = registry.EMPTY_RENEGOTIATION_INFO_SCSV
        return self.has(name) or (name == "renegotiation_info" and signal in self.cipher_suites)

    @property
    def server_name(self) -> bytes | None:
        hosts = (name.name for name in self.get(ext.SERVER_NAME) or () if name.name_type == 0)
        return next(hosts, None)

    @property
    def psk_identities(self) -> set[bytes]:
        psks = self.get(ext.OFFERED_PSKS)
        return {psk.identity for psk in psks.identities} if psks else set()

    @property
    def ech_offer(self) -> ech.ECHClientHello | None:
        """None unless it has a well-formed encrypted_client_hello of type outer."""
        if value := self.get(ext.ENCRYPTED_CLIENT_HELLO):
            with suppress(DecodeError):
                offer = decoded(Nested(ech.ECHClientHello), value)
                return offer if offer.type == ech.OUTER else None
        return None

    def with_ech_offer(self, offer: ech.ECHClientHello) -> Self:
        return self.with_extension(ext.ENCRYPTED_CLIENT_HELLO(offer.write()))

    def with_ech_payload(self, payload: bytes) -> Self:
        offer = self.ech_offer
        return self.with_ech_offer(offer.replace(payload=payload)) if offer else self


class ClientHelloInner(ClientHello):
    """The hello that Encrypted Client Hello carries, as it is hashed (RFC 9849 §5.1)."""


class EncodedClientHelloInner(ClientHello):
    """The same as it is encrypted: it may refer to the outer hello's extensions, and is padded."""

    zeros: bytes = field(Opaque(), default=b"")

    @classmethod
    def of(cls, inner: Message) -> Self:
        """With no padding, and no reference to the outer hello."""
        return inner.converted(cls).replace(session_id=b"")

    def expanded(self, outer: ClientHello) -> ClientHelloInner:
        """Each outer extension is copied at most once, and a bad reference copies nothing."""
        unused = {e.type: e for e in outer.without(ech.NAME).all_extensions}
        extensions: list[Extension] = []
        for extension in self.all_extensions:
            if extension.form is ext.OUTER_EXTENSIONS:
                extensions += (unused.pop(code) for code in extension.value if code in unused)
            else:
                extensions.append(extension)
        inner = self.converted(ClientHelloInner)
        return inner.replace(session_id=outer.session_id, extensions=tuple(extensions))


class SSLv2ClientHello(Message):
    """RFC 5246 §E.2. Its lengths stand apart from their values, so only here are they stored."""

    content_type = registry.HANDSHAKE
    msg_type: int = field(Int(1, HANDSHAKE_TYPES))
    version: int = field(_VERSION)
    lengths: bytes = field(Fixed(6), fresh=True)
    cipher_specs: tuple[int, ...] = field(Vector(0, Int(3, registry.CIPHER_SUITES)))
    session_id: bytes = field(Opaque(), fresh=True)
    challenge: bytes = field(Opaque(), fresh=True)

    @classmethod
    def read(cls, reader: Reader, context: Context) -> Self:
        msg_type, version, lengths = reader.take(1), reader.take(2), reader.take(6)
        start = reader.position
        specs, session_id, challenge = (
            reader.take(int.from_bytes(lengths[i : i + 2])) for i in (0, 2, 4)
        )
        wire = cls.fields["cipher_specs"].wire
        suites = wire.read(Reader(reader.data, start, start + len(specs)), context)
        return cls(msg_type[0], int.from_bytes(version), lengths, suites, session_id, challenge)

    def upgraded(self) -> ClientHello:
        suites = tuple(spec for spec in self.cipher_specs if spec <= 0xFFFF)
        random = self.challenge[-32:].rjust(32, b"\0")
        return ClientHello(self.version, random, self.session_id, suites)


class ServerHello(HandshakeMessage, Extensible):
    version: int = field(_VERSION)
    random: bytes = field(Fixed(32), fresh=True)
    session_id: bytes = field(_SESSION_ID, fresh=True)
    cipher_suite: int = field(_SUITE)
    compression_method: int = field(_COMPRESSION, default=0)
    extensions: tuple[Extension, ...] | None = field(ExtensionBlock("SH", True), default=None)

    @property
    def selected_version(self) -> int:
        selected = self.get(ext.SELECTED_VERSION)
        return self.version if selected is None else selected


class HelloRetryRequest(ServerHello):
    extensions: tuple[Extension, ...] | None = field(ExtensionBlock("HRR", True), default=None)

    @property
    def msg_type(self) -> int:
        return HANDSHAKE_TYPES["ServerHello"]


class EncryptedExtensions(HandshakeMessage, Extensible):
    extensions: tuple[Extension, ...] = field(ExtensionBlock("EE"), default=())


class CertificateEntry(Extensible):
    cert_data: bytes = field(Opaque(3, "certificate", least=1))
    extensions: tuple[Extension, ...] | None = field(
        ExtensionBlock("CT"), when=_tls13, default=None
    )


class RawPublicKey(CertificateEntry):
    """Before TLS 1.3 it takes the place of the list, with no length of its own (RFC 7250 §3)."""

    cert_data: bytes = field(Opaque(0, "certificate"))


class _CertificateList(Vector[CertificateEntry]):
    def read(self, reader: Reader, context: Context) -> tuple[CertificateEntry, ...]:
        # A key starts with DER's SEQUENCE. As the start of a certificate's length that is 3 MiB.
        if _before_tls13(context) and reader.data.startswith(b"\x30", reader.position + 3):
            return (RawPublicKey(reader.vector(3)),)
        return super().read(reader, context)


class Certificate(HandshakeMessage):
    certificate_request_context: bytes | None = field(Opaque(1), when=_tls13, fresh=True)
    certificate_list: tuple[CertificateEntry, ...] = field(
        _CertificateList(3, Nested(CertificateEntry))
    )


class CompressedCertificate(HandshakeMessage):
    algorithm: int = field(Int(2, registry.CERTIFICATE_COMPRESSION))
    uncompressed_length: int = field(Int(3))
    compressed_certificate_message: bytes = field(Opaque(3, least=1))


class CertificateStatus(HandshakeMessage, ext.Status):
    fields = ext.Status.fields


class ServerRSAParams(Struct):
    """The temporary key of an RSA_EXPORT suite (RFC 2246 §7.4.3)."""

    modulus: bytes = field(Opaque(2, least=1), fresh=True)
    exponent: bytes = field(Opaque(2, least=1))


class ServerDHParams(Struct):
    p: bytes = field(Opaque(2, least=1))
    g: bytes = field(Opaque(2, least=1))
    public: bytes = field(Opaque(2, least=1), fresh=True)


class ServerECDHParams(Struct):
    curve_type: int = field(Int(1, registry.CURVE_TYPES))
    group: int = field(Int(2, registry.GROUPS))
    public: bytes = field(Opaque(1, least=1), fresh=True)


class ServerKeyExchange(HandshakeMessage):
    psk_identity_hint: bytes | None = field(Opaque(2, "text"), when=lambda c: c.psk, default=None)
    dh: ServerDHParams | None = field(
        Nested(ServerDHParams), when=lambda c: c.key_exchange == "DHE", default=None
    )
    ecdh: ServerECDHParams | None = field(
        Nested(ServerECDHParams), when=lambda c: c.key_exchange == "ECDHE", default=None
    )
    rsa: ServerRSAParams | None = field(
        Nested(ServerRSAParams),
        when=lambda c: c.key_exchange == "RSA" and c.signed,
        default=None,
        kw_only=True,
    )
    algorithm: int | None = field(
        _SCHEME, when=lambda c: c.signed and c.version >= TLS12, default=None
    )
    signature: bytes | None = field(Opaque(2), when=lambda c: c.signed, fresh=True, default=None)


class CertificateRequest(HandshakeMessage, Extensible):
    certificate_request_context: bytes | None = field(
        Opaque(1), when=_tls13, fresh=True, default=None
    )
    certificate_types: tuple[int, ...] | None = field(
        Vector(1, Int(1, registry.CLIENT_CERTIFICATE_TYPES), least=1),
        when=_before_tls13,
        default=None,
    )
    supported_signature_algorithms: tuple[int, ...] | None = field(
        ext.SCHEME_LIST, when=lambda c: c.version == TLS12, default=None
    )
    certificate_authorities: tuple[bytes, ...] | None = field(
        ext.NAME_LIST, when=_before_tls13, default=None
    )
    extensions: tuple[Extension, ...] | None = field(
        ExtensionBlock("CR"), when=_tls13, default=None
    )


class ServerHelloDone(HandshakeMessage):
    pass


class ClientKeyExchange(HandshakeMessage):
    psk_identity: bytes | None = field(Opaque(2, "text"), when=lambda c: c.psk, default=None)
    encrypted_pre_master_secret: bytes | None = field(
        Opaque(2),
        when=lambda c: c.key_exchange == "RSA" and c.version > SSL3,
        fresh=True,
        default=None,
    )
    # SSLv3 writes no length before it (RFC 5246 §7.4.7.1).
    ssl3_pre_master_secret: bytes | None = field(
        Opaque(),
        when=lambda c: c.key_exchange == "RSA" and c.version == SSL3,
        fresh=True,
        default=None,
    )
    dh_public: bytes | None = field(
        Opaque(2, least=1), when=lambda c: c.key_exchange in ("DHE", "DH"), fresh=True, default=None
    )
    ecdh_public: bytes | None = field(
        Opaque(1, least=1),
        when=lambda c: c.key_exchange in ("ECDHE", "ECDH"),
        fresh=True,
        default=None,
    )

    @classmethod
    def read(cls, reader: Reader, context: Context) -> Self:
        may_be_implicit = context.key_exchange in ("DHE", "DH", "ECDH") and not context.psk
        if may_be_implicit and reader.position == reader.end:
            return cls()
        return super().read(reader, context)

    @property
    def is_implicit(self) -> bool:
        """Whether it is empty, since the share is in the client's certificate (RFC 5246 §7.4.7)."""
        return all(value is None for value in self.__dict__.values())

    @property
    def exchange(self) -> bytes:
        rsa = self.encrypted_pre_master_secret or self.ssl3_pre_master_secret
        return rsa or self.dh_public or self.ecdh_public or b""


class CertificateVerify(HandshakeMessage):
    algorithm: int | None = field(_SCHEME, when=lambda c: c.version >= TLS12, default=None)
    signature: bytes = field(Opaque(2), fresh=True, default=b"")


class NextProtocol(HandshakeMessage):
    selected_protocol: bytes = field(Opaque(1, "text"))
    padding: bytes = field(Opaque(1))


class EndOfEarlyData(HandshakeMessage):
    pass


class Finished(HandshakeMessage):
    verify_data: bytes = field(Opaque(), fresh=True, default=b"")


class NewSessionTicket(HandshakeMessage, Extensible):
    ticket_lifetime: int = field(Int(4))
    ticket_age_add: int | None = field(Int(4), when=_tls13, fresh=True, default=None)
    ticket_nonce: bytes | None = field(Opaque(1), when=_tls13, fresh=True, default=None)
    ticket: bytes = field(Opaque(2), fresh=True, default=b"")
    extensions: tuple[Extension, ...] | None = field(
        ExtensionBlock("NST"), when=_tls13, default=None
    )


class KeyUpdate(HandshakeMessage):
    request_update: int = field(Int(1, registry.KEY_UPDATE_REQUESTS), default=0)


class HelloVerifyRequest(HandshakeMessage):
    version: int = field(_VERSION)
    cookie: bytes = field(Opaque(1), fresh=True)


class RequestConnectionId(HandshakeMessage):
    num_cids: int = field(Int(1))


class NewConnectionId(HandshakeMessage):
    cids: tuple[bytes, ...] = field(Vector(2, Opaque(1)), fresh=True)
    usage: int = field(Int(1, registry.CONNECTION_ID_USAGES))


class RecordNumber(Struct):
    epoch: int = field(Int(8))
    sequence_number: int = field(Int(8))


class Ack(Message):
    content_type = registry.ACK
    record_numbers: tuple[RecordNumber, ...] = field(Vector(2, Nested(RecordNumber)))


class Retry(Message):
    """What a QUIC server chooses in a Retry packet. Its link adds the header and the tag."""

    source_connection_id: bytes = field(Opaque(1))
    token: bytes = field(Opaque(2))


_ONLY_DTLS = HelloVerifyRequest, RequestConnectionId, NewConnectionId
_BY_MSG_TYPE = {HANDSHAKE_TYPES[kind.__name__]: kind for kind in HandshakeMessage.__subclasses__()}
_BY_CONTENT_TYPE = {
    kind.content_type: kind for kind in (ChangeCipherSpec, Alert, ApplicationData, Heartbeat, Ack)
}


def kind_numbered(msg_type: int) -> type[Message] | None:
    """The row of the order tables that a handshake message of this type fills."""
    kind = _BY_MSG_TYPE.get(msg_type)
    return Certificate if kind is CompressedCertificate else kind


def decode(content_type: int, data: bytes, context: Context) -> Message:
    """One whole message; a handshake message with its four bytes of header."""
    if content_type != registry.HANDSHAKE:
        return decode_as(_BY_CONTENT_TYPE[content_type], data, context)
    kind: type[Message] | None = _BY_MSG_TYPE.get(data[0])
    if kind is None or (kind in _ONLY_DTLS and not context.dtls):
        return decode_as(UnknownHandshake, data, context)
    if kind is ServerHello and data[6:38] == RETRY_RANDOM:
        kind = HelloRetryRequest
    return decode_as(kind, data, context, start=4)


def decode_as(kind: type[Message], data: bytes, context: Context, start: int = 0) -> Message:
    reader = Reader(data, start)
    try:
        message = kind.read(reader, context)
        reader.finish()
    except DecodeError as error:
        raise error.within(kind.__name__) from None
    return message
