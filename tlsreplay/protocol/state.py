"""What has been said in one handshake, and what that settles. It holds facts, never judgements."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, TypeVar, cast

from tlsreplay.crypto.publickeys import PublicKey, public_key_of, raw_public_key
from tlsreplay.crypto.suites import Suite, suite_of
from tlsreplay.errors import Unsupported
from tlsreplay.keyring.keyring import EchSecret, Session
from tlsreplay.protocol.problems import Problem
from tlsreplay.protocol.transcript_hash import Hashed, TranscriptHash
from tlsreplay.sides import CLIENT, SERVER, Side, peer_of
from tlsreplay.wire import extensions as ext
from tlsreplay.wire import messages as m
from tlsreplay.wire.codec import Context
from tlsreplay.wire.ech import ECHClientHello
from tlsreplay.wire.extensions import Extensible
from tlsreplay.wire.registry import (
    CERTIFICATE_TYPES,
    MAX_PLAINTEXT,
    MIN_RECORD_LIMIT,
    RAW_PUBLIC_KEY,
    SIGNATURE_SCHEMES,
    SSL3,
    TLS13,
    X509,
)

M = TypeVar("M", bound=m.Message)

# What a TLS 1.2 client that names no schemes accepts (RFC 5246 §7.4.1.4.1).
_DEFAULT_SCHEMES = tuple(SIGNATURE_SCHEMES[f"{key}_sha1"] for key in ("rsa_pkcs1", "ecdsa", "dsa"))
_NO_EXTENSIONS = m.EncryptedExtensions()


class Transport(NamedTuple):
    """What the handshake must know of whatever carries its messages."""

    name: str = "tls"
    label_prefix: bytes = b"tls13 "
    oldest_version: int = SSL3
    version_type: type[int] = int  # which gives a version the code that it has on the wire
    has_hello_verify_request: bool = False
    echoes_session_id: bool = True  # in version 1.3
    has_ech: bool = True
    has_compatibility_mode: bool = True  # the dummy ChangeCipherSpec of RFC 8446 §D.4
    has_end_of_early_data: bool = True
    has_key_update: bool = True
    has_datagrams: bool = False  # it runs over UDP, which may lose them and has no end of stream
    # Its own rules for a message, which see the handshake as it stood before that.
    rules: Callable[["Handshake", Side, m.Message], Iterable[Problem]] = lambda *_: ()


TLS = Transport()


class Traffic:
    """What the messages outside the order tables have left to remember."""

    def __init__(self) -> None:
        self.last: dict[Side, m.Message] = {}  # of every kind but alerts
        self.warnings: dict[Side, m.Alert] = {}  # the latest, other than close_notify
        self.after_warning: dict[tuple[Side, str], m.Message] = {}  # by the alert's description
        self.change_cipher_specs: Counter[Side] = Counter()
        self.warning_counts: Counter[Side] = Counter()
        self.early_bytes = 0
        self.early_records = 0  # opened or not
        self.ticket_values: set[bytes | int | None] = set()
        self.request_contexts: set[bytes | None] = set()
        self.owes_update: set[Side] = set()  # who was asked for one, and has sent none since
        self.owes_answer: set[Side] = set()  # or only such as ask in turn
        self.data_while_owing: dict[Side, m.Message] = {}
        self.heartbeats: dict[Side, Counter[bytes]] = defaultdict(Counter)  # unanswered payloads

    def add(self, sender: Side, message: m.Message) -> None:
        self.last[sender] = message
        if warning := self.warnings.get(sender):
            self.after_warning.setdefault((sender, warning.reason), message)
        match message:
            case m.ApplicationData() if sender in self.owes_answer:
                self.data_while_owing.setdefault(sender, message)
            case m.KeyUpdate():
                self.owes_update.discard(sender)
                if message.request_update == 1:
                    self.owes_update.add(peer_of(sender))
                    self.owes_answer.add(peer_of(sender))
                else:
                    self.owes_answer.discard(sender)
                    self.data_while_owing.pop(sender, None)
            case m.ChangeCipherSpec():
                self.change_cipher_specs[sender] += 1
            case m.NewSessionTicket():
                self.ticket_values |= {message.ticket_nonce, message.ticket_age_add}
            case m.CertificateRequest():
                self.request_contexts.add(message.certificate_request_context)
            case m.Heartbeat() if message.is_request and message.payload is not None:
                self.heartbeats[sender][message.payload] += 1
            case m.Heartbeat() if message.payload is not None:
                asked = self.heartbeats[peer_of(sender)]
                if (count := asked.pop(message.payload, 0)) > 1:  # DTLS sends a request again
                    asked[message.payload] = count - 1


class InnerHello(NamedTuple):
    outer: m.ClientHello  # which carried it
    encoded: m.EncodedClientHelloInner
    hello: m.ClientHelloInner


class EchOffer:
    """A first hello's offer of Encrypted Client Hello that one of our keys decrypts."""

    def __init__(
        self, outer: m.ClientHello, offer: ECHClientHello, secret: EchSecret, is_bound: bool
    ):
        self.outer, self.offer, self.secret = outer, offer, secret
        self.is_bound = is_bound  # it authenticates together with the outer hello
        self.hellos: list[InnerHello] = []  # those that decode
        self.missing_confirmation: bytes | None = None  # with which the server would have accepted


class Handshake:
    def __init__(self, transport: Transport, previous: "Handshake | None" = None) -> None:
        self.transport = transport
        self.previous = previous  # set in a renegotiation
        self.number: int = previous.number + 1 if previous else 0
        self.messages: dict[tuple[Side, type[m.Message]], Any] = {}  # each of its own type
        self.is_dtls = transport.name == "dtls"
        self.transcript = TranscriptHash()
        self.version = 0
        self.is_tls13 = False
        self.suite: Suite | None = None
        self.context = Context(dtls=self.is_dtls)
        self.resumed = False
        self.undecrypted: set[Side] = set()  # who has sent something that could not be read
        self.traffic: Traffic = previous.traffic if previous else Traffic()
        # Before TLS 1.3: the known sessions that match the hello's session id or ticket.
        self.sessions: list[Session] = []
        self.ech: EchOffer | None = None
        self.resumed_fragment_length = 0  # the max_fragment_length of the session that it resumes

    def request_may_be_undecrypted(self, sender: Side) -> bool:
        """Whether what a side's certificate answers may be in a record that was not read."""
        return sender == CLIENT and SERVER in self.undecrypted and not self.request

    def get(self, sender: Side, kind: type[M]) -> M | None:
        """The latest message of a kind."""
        return self.messages.get((sender, kind))

    @property
    def client_hello(self) -> m.ClientHello:
        """The one that the handshake goes by, which with ECH may be the inner hello."""
        hello: m.ClientHello = self.messages[CLIENT, m.ClientHello]
        return hello

    @property
    def version_at_hand(self) -> int:
        """The version whose RFC applies: the chosen one, or else the client's latest, or else 0."""
        hello = self.get(CLIENT, m.ClientHello)
        offered = sorted(hello.versions, reverse=True) if hello else []
        return next((v for v in (self.version, *offered) if SSL3 <= v <= TLS13), 0)

    @property
    def uses_inner_hello(self) -> bool:
        return isinstance(self.get(CLIENT, m.ClientHello), m.ClientHelloInner)

    @property
    def is_ech_rejected(self) -> bool:
        """Whether the server has passed over an offer that we know to be no GREASE."""
        return bool(self.ech and self.version) and not self.uses_inner_hello

    @property
    def rejected_ech_public_name(self) -> bytes | None:
        """The name for which a server that rejects ECH is authenticated (RFC 9849 §6.1.7)."""
        return self.ech.secret.config.public_name if self.ech and self.is_ech_rejected else None

    def forget_client_hello(self) -> None:
        """Before the other hello of an ECH offer takes its place."""
        del self.messages[CLIENT, m.ClientHello]
        self.transcript = TranscriptHash()

    @property
    def server_hello(self) -> m.ServerHello:
        return cast(m.ServerHello, self.messages[SERVER, m.ServerHello])

    @property
    def retry(self) -> m.HelloRetryRequest | None:
        return self.get(SERVER, m.HelloRetryRequest)

    @property
    def request(self) -> m.CertificateRequest | None:
        return self.get(SERVER, m.CertificateRequest)

    def has_finished(self, sender: Side) -> bool:
        return (sender, m.Finished) in self.messages

    @property
    def is_complete(self) -> bool:
        return self.has_finished(CLIENT) and self.has_finished(SERVER)

    def choose(self, hello: m.ServerHello) -> None:
        """Take the version and suite of a ServerHello or HelloRetryRequest."""
        self.version = hello.selected_version
        self.is_tls13 = self.version == TLS13
        self.suite = suite = suite_of(hello.cipher_suite)
        if suite:
            layout = self.version, suite.key_exchange, suite.psk, suite.signed
            self.context = Context(*layout, dtls=self.is_dtls)
        if self.is_tls13:
            self.resumed = hello.has("pre_shared_key")
        else:
            self.resumed = hello.session_id == self.client_hello.session_id != b""
            self.transcript.is_before_tls13 = True

    def add(self, sender: Side, message: m.Message, hashed: Hashed) -> None:
        if isinstance(message, m.HelloRetryRequest) and self.suite:
            self.transcript.restart_for_retry(self.suite.hash)
        kind = m.ClientHello if isinstance(message, m.ClientHello) else type(message)
        self.messages[sender, kind] = message
        self.transcript.add(sender, message.name, hashed)
        if isinstance(message, m.HelloVerifyRequest):  # RFC 6347 §4.2.1
            self.transcript = TranscriptHash()

    @property
    def server_extensions(self) -> Extensible:
        """The message that holds the server's answers to the client's extensions."""
        kind = m.EncryptedExtensions if self.is_tls13 else m.ServerHello
        message: Extensible = self.messages.get((SERVER, kind), _NO_EXTENSIONS)
        return message

    @property
    def alpn(self) -> bytes | None:
        return next(iter(self.server_extensions.get(ext.ALPN) or ()), None)

    @property
    def early_data_accepted(self) -> bool:
        return self.is_tls13 and self.server_extensions.has("early_data")

    def offer_to(self, sender: Side) -> Extensible:
        """The message whose extensions a side's Certificate answers."""
        return self.client_hello if sender == SERVER else self.request or m.CertificateRequest()

    def offered_schemes(self, signer: Side) -> tuple[int, ...]:
        if signer == SERVER:
            listed = self.client_hello.get(ext.SIGNATURE_ALGORITHMS)
            return _DEFAULT_SCHEMES if listed is None else listed
        if not (request := self.request):
            return ()
        return request.supported_signature_algorithms or request.get(ext.SIGNATURE_ALGORITHMS) or ()

    def has_certificate(self, sender: Side) -> bool:
        certificate = self.get(sender, m.Certificate)
        return bool(certificate and certificate.certificate_list)

    def public_key(self, sender: Side) -> PublicKey:
        """Raises Unsupported."""
        certificate = self.get(sender, m.Certificate)
        if not certificate or not certificate.certificate_list:
            raise Unsupported(f"the {sender} sent no certificate")
        return self.key_in(sender, certificate.certificate_list[0])

    def key_in(self, sender: Side, leaf: m.CertificateEntry) -> PublicKey:
        """Raises Unsupported."""
        if leaf.extensions and leaf.has("delegated_credential"):
            raise Unsupported("delegated credentials are not supported")
        self.require_known_certificate_type(sender)
        is_raw = self.certificate_type(sender) == RAW_PUBLIC_KEY
        return raw_public_key(leaf.cert_data) if is_raw else public_key_of(leaf.cert_data)

    def require_known_certificate_type(self, sender: Side) -> None:
        """Raises Unsupported."""
        if (code := self.certificate_type(sender)) not in (X509, RAW_PUBLIC_KEY):
            name = CERTIFICATE_TYPES.name(code)
            raise Unsupported(f"the certificate type {name} is not supported")

    def certificate_type(self, sender: Side) -> int:
        """What a side's Certificate holds (RFC 7250 §4.2)."""
        return self.server_extensions.get(ext.SELECTED_CERTIFICATE_TYPE[sender]) or X509

    @property
    def has_fixed_client_key(self) -> bool:
        """Whether the client's certificate is for the key exchange, and so signs nothing."""
        if self.is_tls13 or not self.has_certificate(CLIENT):
            return False
        key, exchange = self.readable_key(CLIENT), self.get(CLIENT, m.ClientKeyExchange)
        return bool((key and key.kind == "DH") or (exchange and exchange.is_implicit))

    def readable_key(self, sender: Side) -> PublicKey | None:
        try:
            return self.public_key(sender)
        except Unsupported:
            return None

    def renegotiation_info(self, sender: Side) -> bytes:
        """RFC 5746 §3.2: the previous handshake's Finished values."""
        if not self.previous:
            return b""
        sides: Iterable[Side] = (CLIENT,) if sender == CLIENT else (CLIENT, SERVER)
        finished = (self.previous.get(side, m.Finished) for side in sides)
        return b"".join(message.verify_data for message in finished if message)

    def record_limit(self, sender: Side, protected: bool) -> int:
        """The most content and padding that a record may hold (RFC 6066 §4, RFC 8449 §4)."""
        keyed_by = self
        while keyed_by.previous and not keyed_by.get(sender, m.ChangeCipherSpec):
            keyed_by = keyed_by.previous  # a limit comes with the keys of its handshake
        if protected and keyed_by.server_extensions.has("record_size_limit"):
            receiver = keyed_by.server_extensions if sender == CLIENT else keyed_by.client_hello
            if (limit := receiver.get(ext.RECORD_SIZE_LIMIT) or 0) >= MIN_RECORD_LIMIT:
                return min(limit - self.is_tls13, MAX_PLAINTEXT)  # TLS 1.3 counts the type too
        code = self.max_fragment_length
        return 256 << code if 1 <= code <= 4 else MAX_PLAINTEXT

    @property
    def max_fragment_length(self) -> int:
        """As the extension encodes it, or 0. It lasts as long as its session (RFC 6066 §4)."""
        if self.previous and not self.version:
            return self.previous.max_fragment_length
        return self.server_extensions.get(ext.MAX_FRAGMENT_LENGTH) or self.resumed_fragment_length
