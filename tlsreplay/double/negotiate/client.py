"""Adapting a ClientHello: new randoms and key shares, and a session that we really hold."""

from tlsreplay.crypto import groups
from tlsreplay.crypto.hashing import size_of
from tlsreplay.crypto.suites import suite_of
from tlsreplay.double.negotiate import ech
from tlsreplay.double.negotiate.negotiator import Negotiator
from tlsreplay.endpoint.plugs import FatalAlert
from tlsreplay.endpoint.script import Step
from tlsreplay.sides import SERVER
from tlsreplay.wire import compression
from tlsreplay.wire import extensions as ext
from tlsreplay.wire import messages as m
from tlsreplay.wire.extensions import KeyShareEntry, OfferedPsks, PskIdentity
from tlsreplay.wire.registry import EMPTY_RENEGOTIATION_INFO_SCSV, GROUPS, TLS13, is_grease


def _fits(hello: m.ClientHello) -> bool:
    """A ticket or a cookie may by itself be as long as all extensions together."""
    try:
        hello.encode()
    except OverflowError:
        return False
    return True


class ClientNegotiator(Negotiator):
    _first: m.ClientHello | None = None  # before any fault, as each applies anew to the second

    def adapt(self, message: m.Message) -> m.Message | None:
        if isinstance(message, m.SSLv2ClientHello):
            return message.replace(challenge=self.values.random("random", len(message.challenge)))
        if not isinstance(message, m.ClientHello):
            return super().adapt(message)
        self.conversation.prepare(self.side, message)
        if retry := self.h.retry:
            sent = self.h.client_hello  # ECH is added after `adapt`, so only this one has it
            has_ech = sent.has("encrypted_client_hello")
            return self._second(sent if has_ech else self._first or sent, retry)
        if self._first and (request := self.h.get(SERVER, m.HelloVerifyRequest)):
            return self._first.replace(cookie=request.cookie)
        hello = message.without("cookie").replace(
            random=self.values.random("random", 32),
            session_id=self.values.random("session_id", len(message.session_id)),
        )
        if hello.cookie and not self.step.breaks_rule:  # the file starts after the cookie exchange
            hello = hello.replace(cookie=b"")
        if (shares := hello.get(ext.CLIENT_SHARES)) is not None:
            hello = hello.with_extension(ext.CLIENT_SHARES(self._shares(shares)))
        if algorithms := hello.get(ext.COMPRESS_CERTIFICATE):
            usable = ext.COMPRESS_CERTIFICATE(tuple(filter(compression.available, algorithms)))
            hello = hello.with_extension(usable) if usable.value else hello.without(usable.name)
        if self.h.previous:
            self.session = None
            if (
                self.h.previous.server_extensions.has("renegotiation_info")
                and not self.step.breaks_rule
            ):
                suites = tuple(s for s in hello.cipher_suites if s != EMPTY_RENEGOTIATION_INFO_SCSV)
                hello = hello.replace(cipher_suites=suites).with_extension(
                    ext.RENEGOTIATION_INFO(b"")
                )
        self._first = self._with_psk(self._with_tls12_session(hello))
        if self.session and not _fits(self._first):
            self.note("left out the session: its ticket is too long for a ClientHello")
            self.session = None
            self._first = self._with_psk(self._with_tls12_session(hello))
        return self._first

    def with_ech(self, step: Step) -> Step:
        h, hello = self.h, step.message
        if not isinstance(hello, m.ClientHello) or h.previous:
            return step
        if h.retry:
            return ech.second_offer(step, hello, h.ech) if h.ech and h.uses_inner_hello else step
        if self.profile.ech_config:
            return ech.first_offer(step, hello, self.profile.ech_config, self.values)
        if self.profile.ech_grease:
            return step._replace(message=ech.with_grease(hello, self.values))
        return step

    def _shares(self, shares: tuple[KeyShareEntry, ...]) -> tuple[KeyShareEntry, ...]:
        fitted = []
        for share in shares:
            if groups.is_supported(share.group):
                fitted.append(KeyShareEntry(share.group, self.share(share.group)))
            elif is_grease(share.group):
                fitted.append(share)
            else:
                self.note(f"left out the key share for {GROUPS.name(share.group)}: not supported")
        return tuple(fitted)

    def _with_tls12_session(self, hello: m.ClientHello) -> m.ClientHello:
        session, takes_tickets = self.session, hello.has("session_ticket")
        if takes_tickets:
            hello = hello.with_extension(ext.SESSION_TICKET(b""))
        if not session or session.version == TLS13 or session.version not in hello.versions:
            return hello
        if self.profile.ech_config:
            return hello  # RFC 9849 §6.1
        if not session.is_ticket:
            return hello.replace(session_id=session.identity)
        # The echo of a session id is how a client learns that its ticket was taken (RFC 5077 §3.4).
        session_id = hello.session_id or self.values.random("session_id", 32)
        return hello.replace(session_id=session_id).with_extension(
            ext.SESSION_TICKET(session.identity)
        )

    def _with_psk(self, hello: m.ClientHello) -> m.ClientHello:
        recorded = hello.get(ext.OFFERED_PSKS)
        session = self.session if self.session and self.session.version == TLS13 else None
        session = session or next(iter(self.profile.psks), None)
        if not session or TLS13 not in hello.versions or not hello.has("psk_key_exchange_modes"):
            if recorded:
                self.note("left out pre_shared_key: we hold no session or PSK to offer")
            return hello.without("pre_shared_key", "early_data")
        suite = suite_of(session.suite)
        size = size_of(suite.hash) if suite else len(recorded.binders[0]) if recorded else 32
        psks = OfferedPsks((PskIdentity(session.identity, session.age_add),), (bytes(size),))
        hello = hello.with_extension(ext.OFFERED_PSKS(psks))
        fits = 0 < session.max_early_data >= len(self.profile.early_data or b"")
        return hello if fits else hello.without("early_data")

    def _second(self, first: m.ClientHello, retry: m.HelloRetryRequest) -> m.ClientHello:
        """RFC 8446 §4.1.2."""
        hello = first.without("early_data")
        if (group := retry.get(ext.RETRY_GROUP)) is not None:
            hello = hello.with_extension(
                ext.CLIENT_SHARES((KeyShareEntry(group, self.share(group)),))
            )
        if cookie := retry.get(ext.COOKIE):
            hello = hello.with_extension(ext.COOKIE(cookie))
            if not _fits(hello):
                raise FatalAlert("illegal_parameter", "the cookie is too long for a ClientHello")
        psks, suite = hello.get(ext.OFFERED_PSKS), self.h.suite
        if psks and suite and len(psks.binders[0]) != size_of(suite.hash):
            return hello.without("pre_shared_key")
        return hello
