"""The schedule from SSLv3 to TLS 1.2: one master secret, and new keys at ChangeCipherSpec."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cache, partial

from tlsreplay.crypto import groups
from tlsreplay.crypto.hashing import MD5_SHA1
from tlsreplay.crypto.prf import prf_for, ssl3_keyed_hash
from tlsreplay.crypto.publickeys import PublicKey, rsa_key
from tlsreplay.crypto.signatures import Scheme
from tlsreplay.crypto.steps import Computed, Given, Hash, Inputs, Join, Missing, Step
from tlsreplay.crypto.suites import Suite
from tlsreplay.errors import Unsupported
from tlsreplay.keyring.keyring import Agreement, Candidate, KeyTransport, Session
from tlsreplay.protocol import order
from tlsreplay.protocol.keys.exchange import NO_PRIVATE_KEY, WithoutLeadingZeros
from tlsreplay.protocol.keys.schedule import Keys, Schedule, Signed, SignedContent
from tlsreplay.protocol.keys.secrets import Epoch, TrafficKeys
from tlsreplay.protocol.problems import Problem, broken, unchecked
from tlsreplay.protocol.rules import permitted
from tlsreplay.protocol.state import Handshake
from tlsreplay.sides import CLIENT, SERVER, Side
from tlsreplay.wire import extensions as ext
from tlsreplay.wire import messages as m
from tlsreplay.wire.codec import prefixed
from tlsreplay.wire.registry import COMPRESSION_METHODS, DEFLATE, SSL3, TLS13

_PREMASTER_BYTES = 48


class DeflateKeys(TrafficKeys):
    """Keys whose records are compressed before they are sealed (RFC 3749)."""


def temporary_key(params: m.ServerRSAParams) -> PublicKey:
    """Raises ValueError, or Unsupported for a key over the limits."""
    return rsa_key(int.from_bytes(params.modulus), int.from_bytes(params.exponent))


def encryption_key(h: Handshake) -> PublicKey | None:
    """The RSA key that the premaster secret is encrypted to, if it can be read."""
    offer = h.get(SERVER, m.ServerKeyExchange)
    if not offer or not offer.rsa:
        return h.readable_key(SERVER)
    with suppress(ValueError, Unsupported):
        return temporary_key(offer.rsa)
    return None


def certified_share(h: Handshake, sender: Side) -> groups.StaticShare | None:
    """The DH or ECDH share in a side's certificate. Raises Unsupported past the limit."""
    key = h.readable_key(sender)
    return groups.static_share(key) if key else None


def group_in(message: m.ServerKeyExchange) -> groups.Group | None:
    """Raises Unsupported for a prime over the limit."""
    if dh := message.dh:
        return groups.Group(groups.FiniteField(int.from_bytes(dh.p), int.from_bytes(dh.g)))
    return groups.group_of(message.ecdh.group) if message.ecdh else None


def _unsupported_cipher(hello: m.ServerHello, suite: Suite) -> Problem | None:
    if suite.bulk is None:
        return unchecked(f"the cipher {suite.cipher} of {suite.name} is not supported")
    if hello.compression_method not in (0, DEFLATE):
        method = COMPRESSION_METHODS.name(hello.compression_method)
        return unchecked(f"the compression method {method} is not supported")
    if hello.has("truncated_hmac") and not suite.bulk.tag_size:
        return unchecked("the extension truncated_hmac is not supported")
    return None


def _premaster_step(candidate: Candidate) -> tuple[Step, bool]:
    return Given(candidate.value, "pre_master_secret"), candidate.trusted


def _with_psk(other: Step, psk: bytes) -> Step:
    """RFC 4279 §2 to §4."""
    return Computed(
        "pre_master_secret",
        {"other_secret": other, "psk": Given(psk)},
        "each after its length",
        lambda *parts: b"".join(prefixed(2, part) for part in parts),
    )


class Tls12Schedule(Schedule):
    def __init__(self, handshake: Handshake, keys: Keys, suite: Suite) -> None:
        super().__init__(handshake, keys)
        self.randoms = handshake.client_hello.random, handshake.server_hello.random
        self.suite, self.prf = suite, prf_for(handshake.version, suite, self.randoms)
        self._key_block = cache(self.prf.key_block)
        self._shared: Step | None = None
        self._session_messages: Step = Given(b"")
        self.unsupported_cipher = _unsupported_cipher(handshake.server_hello, suite)
        self._resumable: list[Session] = []
        self._derived: dict[bytes, tuple[Step, bool]] = {}  # and whether each is trusted
        self.master = keys.secret(
            handshake.number, "CLIENT_RANDOM", self.randoms[0], self._masters, self._advice()
        )
        self.master.derivation = self._derivation
        self.key_block_secret = self.master  # only a fault makes it another

    @property
    def table(self) -> order.Table:
        return order.RESUMED if self.h.resumed else order.FULL

    def _advice(self) -> tuple[str, ...]:
        if self.h.resumed:
            return ("verify the transcript that issued this session in the same run",)
        if self.suite.psk:
            return ("pass the PSK with --psk IDENTITY:HEX",)
        if self.suite.is_static:
            return ("pass the private key of the server's certificate with --key",)
        if self.suite.key_exchange == "RSA" and not self.suite.is_export:
            return ("pass the server's RSA private key with --key",)
        return ()

    def after(self, sender: Side, message: m.Message) -> Iterator[Problem]:
        if isinstance(message, m.ClientKeyExchange):
            self._exchange(message)
        elif isinstance(message, m.ChangeCipherSpec):
            self._change_keys(self.pending_keys(sender))
        elif isinstance(message, m.ServerHello) and not self.h.resumed:
            yield from self._declined_session()
        elif isinstance(message, m.Finished) and sender == CLIENT:
            yield from self._premaster()
        elif isinstance(message, m.Finished) and sender == SERVER and self.master.proven:
            # Only its secret shows which session is resumed: identities can collide in test data.
            hello, master = self.h.server_hello, self.master.proven.value
            sessions = [session for session in self._resumable if session.secret == master]
            if len(lengths := {session.max_fragment_length for session in sessions}) == 1:
                self.h.resumed_fragment_length = lengths.pop()
            changes = [
                list(permitted.resumption(session, self.h.client_hello, hello))
                for session in sessions
            ]
            yield from (problem.about(hello) for problem in min(changes, key=len, default=[]))

    def _declined_session(self) -> Iterator[Problem]:
        """Identities collide in test data, so every session that it may mean has to agree."""
        offer = self.h.client_hello
        if offer.session_id:
            sessions = self.keys.sessions(offer.get(ext.SESSION_TICKET) or offer.session_id)
            found = [list(permitted.offer(s, offer)) for s in sessions if 0 < s.version < TLS13]
            yield from (problem.about(offer) for problem in min(found, key=len, default=[]))

    def _premaster(self) -> Iterator[Problem]:
        """Only a record shows that an RSA premaster secret is the one that the client used."""
        h, master = self.h, self.master.proven
        derived = self._derived.get(master.value) if master else None
        premaster = derived[0]["secret"] if derived else b""
        exchange = h.get(CLIENT, m.ClientKeyExchange)
        if self.suite.key_exchange != "RSA" or self.suite.psk or not (exchange and premaster):
            return
        if len(premaster) != _PREMASTER_BYTES:
            text = f"its premaster secret has {len(premaster)} bytes, not {_PREMASTER_BYTES}"
            yield broken("premaster-length", None, text).about(exchange)
        elif premaster[:2] != h.client_hello.version.to_bytes(2):
            start = premaster[:2].hex()
            text = f"its premaster secret starts with {start}, not the hello's version"
            yield broken("premaster-version", None, text).about(exchange)

    def pending_keys(self, sender: Side) -> TrafficKeys:
        deflates = self.h.server_hello.compression_method == DEFLATE
        return (DeflateKeys if deflates else TrafficKeys)(
            Epoch.ENCRYPTED,
            self.key_block_secret,
            self.suite,
            lambda master: self.prf.write_keys(self._key_block(master), sender),
            self.h.version,
            self.h.server_hello.has("encrypt_then_mac"),
            self.unsupported_cipher,
            sender,
        )

    def _exchange(self, message: m.ClientKeyExchange) -> None:
        self._session_messages = self.h.transcript.so_far()
        self.keys.trace(lambda: [self.master.step()])
        try:
            agreement = self._agreement(message)
        except Unsupported:
            return  # the rules for the message that holds the prime have said so
        if agreement:
            self._shared = self.agree(agreement)
            if self.suite.key_exchange in ("DHE", "DH"):
                self._shared = WithoutLeadingZeros("Z", {"shared_secret": self._shared})

    def _agreement(self, message: m.ClientKeyExchange) -> Agreement | None:
        """Each side's share is in its key exchange message, or else in its certificate."""
        offer = self.h.get(SERVER, m.ServerKeyExchange)
        if offer and (params := offer.dh or offer.ecdh):
            group, servers = group_in(offer), params.public
        elif self.suite.is_static and (share := certified_share(self.h, SERVER)):
            group, servers = share
        else:
            return None
        fixed = certified_share(self.h, CLIENT) if message.is_implicit else None
        public: dict[Side, bytes] = {
            CLIENT: fixed.public if fixed else message.exchange,
            SERVER: servers,
        }
        random: dict[Side, bytes] = {CLIENT: self.randoms[0], SERVER: self.randoms[1]}
        return Agreement(group, SERVER, public, random) if group else None

    def _masters(self) -> Iterator[Candidate]:
        h = self.h
        if h.resumed:
            hello = h.client_hello
            for identity in filter(None, (hello.get(ext.SESSION_TICKET), hello.session_id)):
                for session in self.keys.sessions(identity):
                    if 0 < session.version < TLS13:
                        self._resumable.append(session)
                        yield Candidate(session.secret, False)
        for premaster, trusted in self._premasters():
            master = self._master_from(premaster)
            self._derived.setdefault(master.value, (master, trusted))
            yield Candidate(master.value, trusted)
        yield from self.keys.keyring.logged("CLIENT_RANDOM", self.randoms[0])
        yield from self.keys.keyring.logged("RSA Session-ID", h.server_hello.session_id)

    def _master_from(self, premaster: Step) -> Step:
        if self.h.server_hello.has("extended_master_secret"):
            return self.prf.extended_master_secret(premaster, self._session_messages)
        return self.prf.master_secret(premaster)

    def _derivation(self, candidate: bytes | None) -> Step:
        """The one that gave a candidate, or else that from the likeliest premaster secret."""
        if candidate in self._derived:
            return self._derived[candidate][0]
        if self.h.resumed:
            return Missing("master_secret", {}, "it is that of the resumed session")
        for master, trusted in self._derived.values():
            if trusted or self.suite.psk:
                return master
        sent = self.h.get(CLIENT, m.ClientKeyExchange)
        inputs: Inputs = {"ClientKeyExchange": Given(sent.write())} if sent else {}
        unknown = Missing("pre_master_secret", inputs, next(iter(self._advice()), NO_PRIVATE_KEY))
        return self._master_from(unknown if self.suite.psk else self._shared or unknown)

    def _premasters(self) -> Iterator[tuple[Step, bool]]:
        """Each with whether it is trusted."""
        h, keyring = self.h, self.keys.keyring
        if not (message := h.get(CLIENT, m.ClientKeyExchange)):
            return
        yield from map(_premaster_step, keyring.logged("PMS_CLIENT_RANDOM", self.randoms[0]))
        others = [(self._shared, True)] if self._shared and self._shared.known else []
        if self.suite.key_exchange == "RSA":
            key, version = encryption_key(h), h.client_hello.version
            transport = KeyTransport(key, message.exchange, version, self.randoms[0])
            others += map(_premaster_step, keyring.premasters(transport))
            if sure := next((step.value for step, trusted in others if trusted), None):
                self.keys.keep_exchanged(sure, message.exchange)
        if message.psk_identity is None:
            yield from others
            return
        for session in keyring.sessions(message.psk_identity):
            zeros = [(Given(bytes(len(session.secret))), False)]
            for other, _ in others if self.suite.key_exchange else zeros:
                yield _with_psk(other, session.secret), False

    def finished(self, sender: Side) -> Step:
        return self.prf.verify_data(self.master.step(), sender, self.h.transcript.so_far())

    @property
    def unknown_secret(self) -> Problem:
        return self.master.missing

    def signed_contents(self, sender: Side, message: Signed, scheme: Scheme) -> list[SignedContent]:
        """RFC 5246 §7.4.3 and §7.4.8, RFC 6101 §5.6.8."""
        if isinstance(message, m.ServerKeyExchange):
            params = message.dh or message.ecdh or message.rsa
            parts = self.prf.randoms().inputs | {"params": Given(params.write() if params else b"")}
        else:
            parts = {"messages": self.h.transcript.so_far()}
            if self.h.version == SSL3:
                keyed = partial(ssl3_keyed_hash, "signed_content", messages=parts["messages"])
                masters = self.master.candidates
                return [SignedContent(keyed(self.master.step(c.value)), c.trusted) for c in masters]
        content = Join("signed_content", parts)
        if scheme.hash == MD5_SHA1:
            return [SignedContent(Hash("signed_digest", {"messages": content}, MD5_SHA1))]
        return [SignedContent(content)]

    def exported(self, label: str, size: int) -> bytes | None:
        return self.prf.expand("", self.master.step(), label, self.prf.randoms(), size).known

    def issued(self) -> list[Session]:
        h, master = self.h, self.master.proven
        if not master:
            return []
        extended = h.server_hello.has("extended_master_secret")
        by_id = Session(h.server_hello.session_id, master.value, h.version, self.suite.code)
        by_id = by_id._replace(
            compression=h.server_hello.compression_method, max_fragment_length=h.max_fragment_length
        )
        if h.client_hello.has("extended_master_secret") and not extended:
            by_id = by_id._replace(declined_extended=True)
        if h.server_hello.has("server_name"):
            by_id = by_id._replace(server_name=h.client_hello.server_name)
        sessions = [] if h.resumed else [by_id._replace(extended_master_secret=extended)]
        if ticket := h.get(SERVER, m.NewSessionTicket):
            sessions.append(
                by_id._replace(
                    identity=ticket.ticket, is_ticket=True, extended_master_secret=extended
                )
            )
        return [session for session in sessions if session.identity]
