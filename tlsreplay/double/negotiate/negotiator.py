"""Adapting a message, recorded or default, to the live peer. The hellos are in the subclasses.

A field is kept as it is wherever the peer allows, and so is one that was wrong in the recording:
that may be the very thing under test.
"""

from contextlib import suppress
from functools import partial
from typing import TypeVar

from tlsreplay.crypto import groups
from tlsreplay.crypto.hashing import digest, xor
from tlsreplay.crypto.publickeys import public_key_of
from tlsreplay.double.negotiate import defaults
from tlsreplay.double.negotiate.credentials import Credentials, minted
from tlsreplay.double.negotiate.values import NewValues
from tlsreplay.double.profile import Profile
from tlsreplay.double.script.log import ConnectionLog
from tlsreplay.endpoint.plugs import FatalAlert
from tlsreplay.endpoint.script import Step
from tlsreplay.errors import Unsupported
from tlsreplay.keyring.keyring import Session
from tlsreplay.pki.certificates import authority
from tlsreplay.pki.flaws.status import STATUS_FLAWS
from tlsreplay.pki.revocation import stapled
from tlsreplay.protocol.keys.tls12 import group_in
from tlsreplay.protocol.rules import permitted
from tlsreplay.protocol.state import Handshake
from tlsreplay.sides import CLIENT, SERVER, Side, peer_of
from tlsreplay.wire import compression
from tlsreplay.wire import extensions as ext
from tlsreplay.wire import messages as m
from tlsreplay.wire.codec import DecodeError
from tlsreplay.wire.registry import GROUPS, SIGNATURE_SCHEMES, SSL3, STATUS_TYPES, TLS12

S = TypeVar("S", bound=ext.Status)


def example(kind: type[m.Message], side: Side, h: Handshake, profile: Profile) -> m.Message | None:
    """A well-formed message of a kind that is not due, for a fault to insert."""
    if earlier := h.get(side, kind) or h.get(peer_of(side), kind):
        return earlier
    if kind is m.Certificate and h.suite:
        chain = next(minted(side, profile)).chain
        entries = tuple(m.CertificateEntry(der, () if h.is_tls13 else None) for der in chain)
        return m.Certificate(b"" if h.is_tls13 else None, entries)
    return defaults.example(kind, h)


class Negotiator:
    def __init__(
        self,
        profile: Profile,
        values: NewValues,
        credentials: Credentials,
        log: ConnectionLog,
        recorded: Handshake | None,
        session: Session | None,
    ) -> None:
        self.profile, self.values, self.credentials = profile, values, credentials
        self.log, self.note = log, log.note
        self.side, self.conversation = values.side, values.conversation
        self.recorded = recorded
        self.session = session  # for a client to resume, if its hello can
        # A recording's version and suite are its only preferences.
        self.preferences = profile
        if recorded and recorded.suite:
            self.preferences = profile._replace(version=recorded.version, suites=(recorded.suite,))
        self.step = Step(self.side, m.Message)  # the one in hand
        self._tickets = 0

    @property
    def h(self) -> Handshake:
        return self.conversation.handshake

    @property
    def staples(self) -> bool:
        """Whether a server is to send an OCSP response, even if its recording has none."""
        # `revoked` alone adds no response to a seeded connection, which has its CRL.
        flaws = self.credentials.faults & STATUS_FLAWS
        wanted = self.profile.staple or (
            flaws - {"revoked"} if self.profile.seed is not None else flaws
        )
        if not wanted or self.side != SERVER:
            return False
        return bool(self.h.messages) and self.h.client_hello.has("status_request")

    def keeps(self, field: str) -> bool:
        """Whether a field of the step in hand broke a rule, and so is to stay as it is."""
        return field in self.step.wrong_fields

    def retry_before(self, step: Step) -> m.Message | None:
        """The HelloRetryRequest or HelloVerifyRequest that has to come before this step, if any."""
        return None

    def message_for(self, step: Step) -> m.Message | None:
        """The message to send, or None if it has no place with this peer. May raise FatalAlert."""
        self.step = step
        if step.message:
            message = self.adapt(step.message)
        else:
            with self.log.muted():
                message = self.adapt(self.default(step.kind))
        return defaults.in_dtls(message) if message and self.h.is_dtls else message

    def with_ech(self, step: Step) -> Step:
        """An adapted step, with what Encrypted Client Hello adds to it."""
        return step

    def example(self, kind: type[m.Message]) -> m.Message | None:
        return example(kind, self.side, self.h, self.profile)

    def default(self, kind: type[m.Message]) -> m.Message:
        return defaults.message(kind, self.side, self.h, self.preferences, self.credentials.has_any)

    def adapt(self, message: m.Message) -> m.Message | None:
        if not self.h.suite:
            return message
        match message:
            case m.Certificate():
                return self._certificate(message)
            case m.CompressedCertificate():
                return self._compressed(message)
            case m.CertificateStatus():
                return self._status(message)
            case m.ServerKeyExchange():
                return self._server_key_exchange(message)
            case m.ClientKeyExchange():
                return self._client_key_exchange(message)
            case m.CertificateVerify():
                return message.replace(algorithm=self._scheme(message.algorithm))
            case m.CertificateRequest():
                return self._certificate_request(message)
            case m.NewSessionTicket():
                return self._ticket(message)
            case m.KeyUpdate() if (
                not self.recorded and peer_of(self.side) in self.h.traffic.owes_update
            ):
                return m.KeyUpdate()  # the last request is not yet answered
        return message

    def usable_groups(self, tls13: bool) -> list[int]:
        """Those that the client offers and we have: in our order if we have one, else in its."""
        ours, offered = self.profile.groups, self.h.client_hello.get(ext.SUPPORTED_GROUPS)
        offered = (ours or (GROUPS["secp256r1"],)) if offered is None else offered
        known = filter(groups.is_supported, ours or offered)
        return permitted.those(known, partial(permitted.group, self.h, tls13))

    def choose_group(self, recorded: int | None, usable: list[int]) -> int:
        if not usable:
            ours = GROUPS.listed(self.profile.groups or [recorded or GROUPS["x25519"]])
            offered = GROUPS.listed(self.h.client_hello.get(ext.SUPPORTED_GROUPS) or ())
            raise FatalAlert(
                "handshake_failure", f"we have {ours}, but the client offered {offered}"
            )
        if recorded and recorded not in usable:
            self.note(f"used {GROUPS.name(usable[0])} in place of {GROUPS.name(recorded)}")
        return recorded if recorded and recorded in usable else usable[0]

    def share(self, code: int, peer_share: bytes | None = None) -> bytes:
        if not (group := groups.group_of(code)):
            raise Unsupported(f"the group {GROUPS.name(code)} is not supported")
        try:
            return self.values.share(GROUPS.name(code), group, peer_share)
        except ValueError as error:
            raise FatalAlert(
                "illegal_parameter", f"the client's key share is invalid: {error}"
            ) from None

    def _certificate(self, message: m.Certificate) -> m.Certificate | m.Alert:
        context = b"" if self.h.is_tls13 else None
        if self.h.is_tls13 and self.conversation.between_handshakes and self.conversation.requests:
            context = next(iter(self.conversation.requests))
            self.conversation.prepare(self.side, m.Certificate(context, ()))
        entries: tuple[m.CertificateEntry, ...] = ()
        is_anonymous = self.side == CLIENT and self.h.is_ech_rejected  # RFC 9849 §6.1.7
        if message.certificate_list and not is_anonymous:
            entries = self._chain(message.certificate_list[0])
        if not entries and self.side == CLIENT and self.h.version == SSL3:
            return m.Alert.named("no_certificate")  # RFC 6101 §5.6.6
        return m.Certificate(context, entries)

    def _chain(self, leaf: m.CertificateEntry) -> tuple[m.CertificateEntry, ...]:
        h = self.h
        assert h.suite is not None
        if self.keeps("certificate_list"):
            identity = next(minted(self.side, self.profile, leaf.cert_data), None)
        else:
            identity = self.credentials.choose(leaf.cert_data, h.suite, h.version)
        self.values.identity = identity
        if identity is None:
            offered = SIGNATURE_SCHEMES.listed(h.offered_schemes(self.side))
            reason = f"no certificate of ours fits {h.suite.name} and the peer's schemes: {offered}"
            if self.side == SERVER:
                raise FatalAlert("handshake_failure", reason)
            self.note(reason)
            return ()
        with suppress(Unsupported):
            recorded, ours = public_key_of(leaf.cert_data), identity.public
            if (recorded.kind, recorded.curve) != (ours.kind, ours.curve):
                self.note(f"presented a certificate with {ours} in place of {recorded}")
        kept = tuple(e for e in leaf.all_extensions if h.offer_to(self.side).has(e.name))
        chain = identity.chain
        if self.staples and len(chain) == 1:  # curl looks for the response's signer in the chain
            chain += (authority(self.profile.seed).certificate,)
        first, *rest = (m.CertificateEntry(der, () if h.is_tls13 else None) for der in chain)
        if kept:
            first = first.replace(extensions=kept).without("delegated_credential")
        if h.is_tls13 and self.staples and not first.has("status_request"):
            first = first.with_extension(ext.STATUS(ext.Status(STATUS_TYPES["ocsp"], b"")))
        if recorded_status := first.get(ext.STATUS):
            status = self._status(recorded_status)
            first = (
                first.with_extension(ext.STATUS(status))
                if status
                else first.without("status_request")
            )
        return first, *rest

    def _status(self, status: S) -> S | None:
        identity = self.values.identity
        if self.profile.identity or not identity:
            return status
        if self.profile.seed is not None and not self.staples:
            self.note("left out the OCSP response: a new one would hold the time of day")
            return None
        flaw = min(self.credentials.faults & STATUS_FLAWS, default=None)
        response = stapled(status.response, identity.chain[0], authority(self.profile.seed), flaw)
        return status.replace(response=response)

    def _compressed(self, message: m.CompressedCertificate) -> m.Message | None:
        try:
            certificate = self._certificate(compression.decompress(message))
        except DecodeError:
            return message
        offered = self.h.offer_to(self.side).get(ext.COMPRESS_CERTIFICATE) or ()
        if isinstance(certificate, m.Certificate) and message.algorithm in offered:
            return compression.compress(certificate, message.algorithm)
        self.note("sent the certificate uncompressed: the peer does not offer the algorithm")
        return certificate

    def _scheme(self, recorded: int | None) -> int | None:
        identity = self.values.identity
        if self.h.version < TLS12:
            return None
        if self.keeps("algorithm") or not identity:
            return recorded
        code = self.credentials.scheme(identity.public, self.h.version, recorded)
        if code is None:
            raise FatalAlert(
                "handshake_failure", f"the peer takes no signature from {identity.public}"
            )
        if recorded and code != recorded:
            names = map(SIGNATURE_SCHEMES.name, (code, recorded))
            self.note("signed with {} in place of {}".format(*names))
        return code

    def _server_key_exchange(self, message: m.ServerKeyExchange) -> m.ServerKeyExchange:
        context, dh, ecdh = self.h.context, None, None
        if context.key_exchange == "ECDHE":
            code = message.ecdh.group if message.ecdh else None
            if not code or not self.keeps("ecdh.group"):
                code = self.choose_group(code, self.usable_groups(tls13=False))
            ecdh = m.ServerECDHParams(m.NAMED_CURVE, code, self.share(code))
        elif context.key_exchange == "DHE":
            dh = message.dh if message.dh and not self.profile.groups else self._dh_params()
            if not self.keeps("dh.public") and (group := group_in(m.ServerKeyExchange(dh=dh))):
                dh = dh.replace(public=self.values.share("DH", group))
        hint = (message.psk_identity_hint or b"") if context.psk else None
        if not context.signed:
            return m.ServerKeyExchange(hint, dh, ecdh)
        return m.ServerKeyExchange(hint, dh, ecdh, self._scheme(message.algorithm), b"")

    def _dh_params(self) -> m.ServerDHParams:
        ours, offered = self.profile.groups, self.h.client_hello.get(ext.SUPPORTED_GROUPS) or ()
        wanted = (*(group for group in ours if group in offered), *ours, *offered)
        name = GROUPS.name(next(filter(groups.is_ffdhe, wanted), GROUPS["ffdhe2048"]))
        field = groups.ffdhe(int(name.removeprefix("ffdhe")))
        return m.ServerDHParams(field.p.to_bytes(field.size), bytes([field.g]), b"")

    def _client_key_exchange(self, message: m.ClientKeyExchange) -> m.ClientKeyExchange:
        h, fields = self.h, {}
        if h.context.psk:
            known = [session.identity for session in self.profile.psks]
            if not known:
                raise Unsupported("this suite needs a PSK: pass --psk IDENTITY:HEX")
            fields["psk_identity"] = (
                message.psk_identity if message.psk_identity in known else known[0]
            )
        offer = h.get(SERVER, m.ServerKeyExchange)
        if h.context.key_exchange == "RSA":
            key = h.public_key(SERVER)
            if key.kind != "RSA":
                raise Unsupported(
                    f"the server's {key.kind} key cannot take an RSA premaster secret"
                )
            name = "ssl3_pre_master_secret" if h.version == SSL3 else "encrypted_pre_master_secret"
            fields[name] = self.values.encrypted_premaster(key.key, h.client_hello.version)
        elif offer and offer.ecdh:
            fields["ecdh_public"] = self.share(offer.ecdh.group)
        elif offer and (group := group_in(offer)):
            fields["dh_public"] = self.values.share("DH", group)
        return m.ClientKeyExchange(**fields)

    def _certificate_request(self, message: m.CertificateRequest) -> m.CertificateRequest | None:
        if not (self.h.is_tls13 and self.h.has_finished(SERVER)):
            return message
        if (
            not self.h.client_hello.has("post_handshake_auth")
            and not self.step.is_illegal_as_a_whole
        ):
            self.note("left out CertificateRequest: the client did not offer post_handshake_auth")
            return None
        size = len(message.certificate_request_context or b"") or 32
        return message.replace(
            certificate_request_context=self.values.random("request context", size)
        )

    def _ticket(self, message: m.NewSessionTicket) -> m.NewSessionTicket:
        ticket = self.values.random("ticket", len(message.ticket))
        if not self.h.is_tls13:
            return message.replace(ticket=ticket)
        # One seed serves many handshakes, and equal tickets must mean equal PSKs.
        mixed = xor(ticket[:32], digest("sha256", bytes(self.h.transcript))[: len(ticket)])
        self._tickets += 1
        nonce = (self._tickets - 1).to_bytes(8)[-(len(message.ticket_nonce or b"") or 1) :]
        age_add = int.from_bytes(self.values.random("ticket_age_add", 4))
        return message.replace(
            ticket=mixed + ticket[32:], ticket_nonce=nonce, ticket_age_add=age_add
        )
