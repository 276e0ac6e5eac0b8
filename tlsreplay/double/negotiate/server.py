"""A server's answers to the ClientHello in front of it, for built-in and recorded sides alike."""

from functools import partial
from typing import TypeVar

from tlsreplay.crypto.hashing import size_of
from tlsreplay.crypto.suites import Suite, suite_of
from tlsreplay.double.negotiate import defaults
from tlsreplay.double.negotiate.negotiator import Negotiator
from tlsreplay.endpoint.plugs import FatalAlert
from tlsreplay.endpoint.script import Step
from tlsreplay.protocol.keys import psk
from tlsreplay.protocol.problems import Problems
from tlsreplay.protocol.rules import ech as ech_rules
from tlsreplay.protocol.rules import permitted
from tlsreplay.protocol.rules.server_hello import DOWNGRADE, reveals_downgrade
from tlsreplay.sides import CLIENT, SERVER
from tlsreplay.transport.dtls.rules import dtls13_hello
from tlsreplay.transport.quic.rules import QUIC
from tlsreplay.wire import ech
from tlsreplay.wire import extensions as ext
from tlsreplay.wire import messages as m
from tlsreplay.wire.extensions import Extensible, KeyShareEntry
from tlsreplay.wire.registry import (
    CIPHER_SUITES,
    PSK_DHE_KE,
    PSK_KE,
    SRTP_PROFILES,
    TLS11,
    TLS13,
    VERSIONS,
    DtlsVersion,
    Registry,
)

E = TypeVar("E", bound=Extensible)


class ServerNegotiator(Negotiator):
    def default(self, kind: type[m.Message]) -> m.Message:
        if kind is not m.ServerHello:
            return super().default(kind)
        ours = [self.h.previous.version] if self.h.previous else self.preferences.versions(SERVER)
        version = self._version(ours)
        if version < ours[0]:
            _refuse(permitted.tls12_hello(self.h, has_later_version=True))
        return defaults.server_hello(version, ours[0], self._best_suite(version), self.profile)

    def _version(self, ours: list[int]) -> int:
        ours = list(map(self.h.transport.version_type, ours))
        allowed = permitted.those(ours, partial(permitted.version, self.h))
        self._require(allowed, "protocol_version", VERSIONS, ours, self.h.client_hello.versions)
        return allowed[0]

    def _suites(self, version: int, ours: list[int]) -> list[int]:
        offered = self.h.client_hello.cipher_suites
        allowed = permitted.those(ours, partial(permitted.suite, self.h, version))
        self._require(allowed, "handshake_failure", CIPHER_SUITES, ours, offered)
        return allowed

    def _require(
        self,
        allowed: list[int],
        alert: str,
        names: Registry,
        ours: list[int],
        offered: tuple[int, ...],
    ) -> None:
        if not allowed:
            have = f"{'recorded' if self.recorded else 'we have'} {names.listed(ours, 5)}"
            raise FatalAlert(alert, f"{have}, but the client offered {names.listed(offered, 64)}")

    def _best_suite(self, version: int) -> Suite:
        hello = self.h.client_hello
        ours = {suite.code: suite for suite in self.preferences.suites_for(version, SERVER)}
        shared = [ours[code] for code in self._suites(version, list(ours))]
        if self.profile.clients_order:
            shared.sort(key=lambda suite: hello.cipher_suites.index(suite.code))
        if psks := hello.get(ext.OFFERED_PSKS):  # a suite with the PSK's hash lets us resume
            sizes = {len(binder) for binder in psks.binders}
            shared.sort(key=lambda suite: size_of(suite.hash) not in sizes)
        for suite in shared:
            has_group = suite.key_exchange != "ECDHE" or self.usable_groups(tls13=False)
            if has_group and self.credentials.can_serve(suite, version):
                return suite
        return shared[0]  # adapting it or a later message will say what is missing

    def retry_before(self, step: Step) -> m.Message | None:
        if step.kind is not m.ServerHello or self.h.retry or step.breaks_rule:
            return None
        self.step, hello = step, step.message or self.default(step.kind)
        if isinstance(hello, m.ServerHello) and hello.selected_version < TLS13:
            return self._hello_verify_request()
        if not isinstance(hello, m.ServerHello) or not (share := hello.get(ext.SERVER_SHARE)):
            return None
        self._check_offer(hello)
        usable = self.usable_groups(tls13=True)
        is_needed, is_wanted = (
            not set(usable) & set(self._client_key_shares()),
            self.profile.retry,
        )
        if not usable or not (is_needed or is_wanted):
            return None
        extensions = [ext.SELECTED_VERSION(TLS13), ext.RETRY_GROUP(share.group)]
        if is_wanted:
            extensions.append(ext.COOKIE(bytes(32)))
        return m.HelloRetryRequest(
            hello.version, m.RETRY_RANDOM, b"", hello.cipher_suite, 0, tuple(extensions)
        )

    def _hello_verify_request(self) -> m.Message | None:
        h = self.h
        is_wanted = self.profile.retry and h.transport.has_hello_verify_request
        if not is_wanted or h.previous or h.get(SERVER, m.HelloVerifyRequest):
            return None
        return m.HelloVerifyRequest(DtlsVersion(TLS11), self.values.random("cookie", 20))

    def adapt(self, message: m.Message) -> m.Message | None:
        if isinstance(message, m.EncryptedExtensions):
            return self._encrypted_extensions(message)
        if not isinstance(message, m.ServerHello):
            return super().adapt(message)
        self._check_offer(message)
        if message.selected_version == TLS13 and not self.keeps("session_id"):
            message = message.replace(session_id=self.h.client_hello.session_id)
        if isinstance(message, m.HelloRetryRequest):
            return self._retry(message)
        message = self._with_connection_id(message.replace(random=self._random(message)))
        return self._tls13(message) if message.selected_version == TLS13 else self._tls12(message)

    def with_ech(self, step: Step) -> Step:
        was_wrong = self.keeps(ech.FIELD if step.kind is m.HelloRetryRequest else "random")
        return step._replace(confirms_ech=self.h.uses_inner_hello and not was_wrong)

    def _check_offer(self, message: m.ServerHello) -> None:
        """Refuse a client whose offer leaves no place for this ServerHello."""
        hello, version, ours = self.h.client_hello, message.selected_version, self._our_protocols
        if self.profile.ech_keys and not self.h.uses_inner_hello:  # RFC 9849 §7
            _refuse(ech_rules.form(hello))
            if hello.get(ext.ENCRYPTED_CLIENT_HELLO) == ech.INNER:
                raise FatalAlert("illegal_parameter", "the client sent an inner hello in the clear")
        if not self.keeps("version") and not self.keeps("extensions.supported_versions"):
            self._version([version])
        if not self.keeps("cipher_suite"):
            self._suites(version, [message.cipher_suite])
        if self.h.transport is QUIC and not hello.get(ext.ALPN):  # RFC 9001 §8.1
            raise FatalAlert("no_application_protocol", "the client offered no protocol")
        if ours and not self._protocols(ours):  # RFC 7301 §3.2
            names = (
                ", ".join(repr(n)[1:] for n in side) for side in (ours, hello.get(ext.ALPN) or ())
            )
            reason = "we have {}, but the client offered {}".format(*names)
            raise FatalAlert("no_application_protocol", reason)
        if version == TLS13 and not self.step.breaks_rule:
            _refuse(permitted.tls13_hello(hello))
            _refuse(dtls13_hello(hello))
        elif not self.step.breaks_rule:
            _refuse(permitted.tls12_hello(self.h, message.random[24:].startswith(DOWNGRADE)))

    def _with_connection_id(self, message: m.ServerHello) -> m.ServerHello:
        """RFC 9146 §3."""
        if not self.h.client_hello.has("connection_id"):
            is_kept = self.keeps("extensions.connection_id") or not message.has("connection_id")
            return message if is_kept else message.without("connection_id")
        ours = self.profile.connection_id
        return message if ours is None else message.with_extension(ext.CONNECTION_ID(ours))

    def _with_srtp(self, message: E) -> E:
        """RFC 5764 §4.1.1. The MKI is left empty, which says that we make no use of one."""
        offer, recorded = self.h.client_hello.get(ext.USE_SRTP), message.get(ext.USE_SRTP)
        ours = list(self.profile.srtp or (recorded.profiles if recorded else ()))
        fields = "extensions.use_srtp.profiles", "extensions.use_srtp.mki"
        if not offer or not ours or any(map(self.keeps, fields)):
            return message
        shared = [code for code in ours if code in offer.profiles]
        self._require(shared, "handshake_failure", SRTP_PROFILES, ours, offer.profiles)
        return message.with_extension(ext.USE_SRTP(ext.UseSrtp((shared[0],))))

    @property
    def _our_protocols(self) -> tuple[bytes, ...]:
        """QUIC needs one, so by default it is the client's choice."""
        takes_any = self.h.transport is QUIC and not self.profile.alpn
        return self.h.client_hello.get(ext.ALPN) or () if takes_any else self.profile.alpn

    def _protocols(self, ours: tuple[bytes, ...]) -> list[bytes]:
        return permitted.those(ours, partial(permitted.protocol, self.h))

    def _client_key_shares(self) -> dict[int, bytes]:
        """The client's first share for each group."""
        shares = self.h.client_hello.get(ext.CLIENT_SHARES) or ()
        return {share.group: share.key_exchange for share in reversed(shares)}

    def _random(self, message: m.ServerHello) -> bytes:
        random = self.values.random("random", 32)
        if not message.random[24:].startswith(DOWNGRADE):
            return random
        alarming = reveals_downgrade(self.h.client_hello, message.version, message.random)
        if self.recorded and alarming and not self.keeps("random"):
            self.note("left out the downgrade sentinel: this client offers more, and would refuse")
            return random
        return random[:24] + message.random[24:]

    def _retry(self, message: m.HelloRetryRequest) -> m.HelloRetryRequest | None:
        if cookie := message.get(ext.COOKIE):
            message = message.with_extension(ext.COOKIE(self.values.random("cookie", len(cookie))))
        message = message.without(ech.NAME)
        if self.keeps("extensions.key_share"):
            return message
        usable, offers = self.usable_groups(tls13=True), self._client_key_shares()
        recorded, missing = message.get(ext.RETRY_GROUP), [g for g in usable if g not in offers]
        if missing and (recorded is not None or len(missing) == len(usable)):
            return message.with_extension(ext.RETRY_GROUP(self.choose_group(recorded, missing)))
        if cookie or self.step.breaks_rule:
            return message.without("key_share")
        self.note("left out HelloRetryRequest: the client sent a share for each of its groups")
        return None

    def _tls13(self, message: m.ServerHello) -> m.ServerHello:
        modes = self.h.client_hello.get(ext.PSK_MODES) or ()
        share = message.get(ext.SERVER_SHARE)
        index = self._psk_index(message) if message.has("pre_shared_key") else None
        if index is not None and not share and PSK_KE in modes:
            return message.with_extension(ext.SELECTED_PSK(index))
        if index is not None and PSK_DHE_KE in modes:
            message = message.with_extension(ext.SELECTED_PSK(index))
        elif message.has("pre_shared_key") and not self.keeps("extensions.pre_shared_key"):
            self.note("did a full handshake: the client offered no session or PSK that we know")
            message = message.without("pre_shared_key")
        offers = self._client_key_shares()
        if share and self.keeps("extensions.key_share"):
            return message
        usable = [group for group in self.usable_groups(tls13=True) if group in offers]
        group = self.choose_group(share.group if share else None, usable)
        _refuse(permitted.key_share(KeyShareEntry(group, offers[group]), first=True))
        return message.with_extension(
            ext.SERVER_SHARE(KeyShareEntry(group, self.share(group, offers[group])))
        )

    def _psk_index(self, message: m.ServerHello) -> int | None:
        psks, suite = self.h.client_hello.get(ext.OFFERED_PSKS), suite_of(message.cipher_suite)
        for index, binder in enumerate(psks.binders if psks else ()):
            if (
                suite
                and len(binder) == size_of(suite.hash)
                and psk.known(self.h, self.conversation.keys, index)
            ):
                return index
        return None

    def _encrypted_extensions(self, message: m.EncryptedExtensions) -> m.EncryptedExtensions:
        message = self._answering_extensions(self._with_retry_configs(message))
        if not message.has("early_data") or self.keeps("extensions.early_data"):
            return message
        h = self.h
        if h.server_hello.get(ext.SELECTED_PSK) == 0:  # RFC 8446 §4.2.10
            suite, alpn = h.server_hello.cipher_suite, next(iter(message.get(ext.ALPN) or ()), None)
            session = psk.session_of(h, self.conversation.keys, 0)
            if (
                session
                and session.max_early_data
                and not any(permitted.early_data(session, suite, alpn))
            ):
                return message
        self.note("rejected early data: it does not come with a session that allows it")
        return message.without("early_data")

    def _with_retry_configs(self, message: m.EncryptedExtensions) -> m.EncryptedExtensions:
        """RFC 9849 §7.1."""
        if self.keeps(ech.FIELD):
            return message
        if self.h.uses_inner_hello:
            return message.without(ech.NAME)
        if self.profile.ech_keys and self.h.client_hello.has(ech.NAME):
            return message.with_extension(ext.RETRY_CONFIGS(self.profile.ech_config_list))
        return message

    def _tls12(self, message: m.ServerHello) -> m.ServerHello:
        h, hello, suite = self.h, self.h.client_hello, suite_of(message.cipher_suite)
        if not (suite and suite.bulk and suite.bulk.mode == "CBC"):
            message = message.without("encrypt_then_mac")  # RFC 7366 §3
        # A server that was never asked may well have known RFC 5746, which clients now demand.
        recorded = self.recorded.get(CLIENT, m.ClientHello) if self.recorded else None
        unasked = recorded and not recorded.offers("renegotiation_info")
        if unasked and hello.offers("renegotiation_info") and not h.previous:
            self.note("added renegotiation_info: the recorded client did not ask for it")
            message = message.with_extension(ext.RENEGOTIATION_INFO(b""))
        message = self._answering_extensions(message)
        if (not self.recorded or self.recorded.resumed) and self._can_resume(message):
            if not self.recorded:
                message = message.without("session_ticket")
            return message.replace(session_id=hello.session_id)
        if self.staples and suite and suite.authentication:
            message = message.with_extension(ext.STATUS_REQUEST_ACK(b""))
        is_kept = self.keeps("cipher_suite") or self.step.breaks_rule
        if suite and suite.key_exchange == "ECDHE" and not is_kept:  # RFC 8422 §5.1
            self.choose_group(None, self.usable_groups(tls13=False))
        size = len(message.session_id)
        if recorded and self.recorded and self.recorded.resumed:
            self.note("did a full handshake: the client offered no session that we know")
            size = 32
            ticket = recorded.get(ext.SESSION_TICKET)
            if ticket and hello.has("session_ticket"):
                message = message.with_extension(ext.SESSION_TICKET(b""))
        return message.replace(session_id=self.values.random("session_id", size))

    def _can_resume(self, message: m.ServerHello) -> bool:
        hello, keys = self.h.client_hello, self.conversation.keys
        identities = filter(None, (hello.get(ext.SESSION_TICKET), hello.session_id))
        sessions = (session for identity in identities for session in keys.sessions(identity))
        return bool(permitted.those(sessions, lambda s: permitted.resumption(s, hello, message)))

    def _answering_extensions(self, message: E) -> E:
        """The message with only those extensions that this client asked for, in their order."""
        hello, kept, message = self.h.client_hello, [], self._with_srtp(message)
        limits_size = message.has("record_size_limit") and hello.has("record_size_limit")
        protocols = self._our_protocols or message.get(ext.ALPN) or ()
        if protocols and not message.has("application_layer_protocol_negotiation"):
            message = message.with_extension(ext.ALPN(protocols))
        for extension in message.all_extensions:
            if self.keeps(f"extensions.{extension.name}"):
                kept.append(extension)
            elif not hello.offers(extension.name):
                self.note(f"left out {extension.name}: the client did not offer it")
            elif extension.form is ext.MAX_FRAGMENT_LENGTH and limits_size:
                self.note("left out max_fragment_length: record_size_limit takes its place")
            elif extension.form is ext.MAX_FRAGMENT_LENGTH:
                kept.append(ext.MAX_FRAGMENT_LENGTH(hello.get(ext.MAX_FRAGMENT_LENGTH) or 0))
            elif extension.form is not ext.ALPN:
                kept.append(extension)
            elif shared := self._protocols(protocols):
                kept.append(ext.ALPN((shared[0],)))
            else:
                self.note(f"left out ALPN: the client did not offer {repr(protocols[0])[1:]}")
        if len(kept) == len(message.all_extensions) == 0:
            return message
        no_block = not kept and isinstance(message, m.ServerHello)
        return message.replace(extensions=None if no_block else tuple(kept))


def _refuse(problems: Problems) -> None:
    """Refuse the ClientHello for the first of these problems, if there is one."""
    for problem in problems:
        raise FatalAlert(problem.alert, f"the client's ClientHello.{problem.field}: {problem.text}")
