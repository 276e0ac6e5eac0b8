"""The schedule of TLS 1.3 (RFC 8446 §7.1): a secret for each sender and stage."""

from collections.abc import Iterator

from tlsreplay.crypto import groups
from tlsreplay.crypto.hkdf import Hkdf
from tlsreplay.crypto.signatures import Scheme
from tlsreplay.crypto.steps import Given, Inputs, Join, Missing, Step, hash_of
from tlsreplay.crypto.suites import Suite, suite_of
from tlsreplay.keyring.keyring import Agreement, Candidate, Session
from tlsreplay.protocol import order
from tlsreplay.protocol.keys import psk
from tlsreplay.protocol.keys.schedule import Keys, Schedule, Signed, SignedContent
from tlsreplay.protocol.keys.secrets import Epoch, Secret, TrafficKeys
from tlsreplay.protocol.problems import Problem, broken
from tlsreplay.protocol.rules import permitted
from tlsreplay.protocol.state import Handshake
from tlsreplay.sides import CLIENT, SERVER, SIDES, Side, peer_of
from tlsreplay.wire import extensions as ext
from tlsreplay.wire import messages as m
from tlsreplay.wire.registry import TLS13

# The end of each one's name in RFC 8446, of its HKDF label and of its label in a key log.
_TRAFFIC_SECRETS = {
    Epoch.HANDSHAKE: ("handshake_traffic_secret", "hs traffic", "HANDSHAKE_TRAFFIC_SECRET"),
    Epoch.APPLICATION: ("application_traffic_secret_0", "ap traffic", "TRAFFIC_SECRET_0"),
}


class Tls13Schedule(Schedule):
    unordered = order.UNORDERED_TLS13

    def __init__(self, handshake: Handshake, keys: Keys, suite: Suite) -> None:
        super().__init__(handshake, keys)
        self.suite, self.hkdf = suite, Hkdf(suite.hash, handshake.transport.label_prefix)
        # A key log gives traffic secrets but not these, so they may have no value.
        self._handshake: Step = Missing("handshake_secret", {}, "there is no ServerHello")
        self._master: Step = Missing("master_secret", {}, "the server has not finished")
        self._resumption: Step = Missing("", {}, "the client has not finished")
        self._trusted = True  # False if they rest on a PSK whose binder is wrong
        self._derived: dict[Secret, bytes] = {}
        self.application: dict[Side, Secret] = {}
        self.updates = dict.fromkeys(SIDES, 0)
        self.tickets: list[m.NewSessionTicket] = []
        self._reported = 0

    @property
    def table(self) -> order.Table:
        return order.TLS13

    def after(self, sender: Side, message: m.Message) -> Iterator[Problem]:
        if isinstance(message, m.ServerHello):
            yield from self._start(message)
        elif isinstance(message, m.EncryptedExtensions) and message.has("early_data"):
            if session := psk.session_of(self.h, self.keys, 0):
                yield from permitted.early_data(session, self.suite.code, self.h.alpn)
        elif isinstance(message, m.Finished) and self.keys.current[sender].epoch is Epoch.HANDSHAKE:
            self._finish(sender)
        elif isinstance(message, m.KeyUpdate):
            self._update(sender)
        elif isinstance(message, m.NewSessionTicket):
            self.tickets.append(message)
            self.keys.trace(lambda: [self._psk_of(message)])

    def _start(self, hello: m.ServerHello) -> Iterator[Problem]:
        index, share = hello.get(ext.SELECTED_PSK), hello.get(ext.SERVER_SHARE)
        key = None if index is None else psk.known(self.h, self.keys, index)
        session = None if index is None else psk.session_of(self.h, self.keys, index)
        issuer = suite_of(session.suite) if session and session.suite else None
        if issuer and issuer.hash != self.suite.hash:
            text = f"has another hash than {issuer.name}, with which the ticket was issued"
            yield broken("psk-selection", "cipher_suite", text)
        self._trusted = not key or key.trusted
        early = self.hkdf.early_secret(None if index is None else psk.step_of(key))
        shared = self._shared_secret(hello, share) if share else None
        self._handshake = self.hkdf.next_stage("handshake_secret", early, shared)
        secrets = self._traffic_secrets(self._handshake, self._hash(), Epoch.HANDSHAKE)
        for side in SIDES:
            self._enter(side, Epoch.HANDSHAKE, secrets[side])

    def _shared_secret(self, hello: m.ServerHello, share: ext.KeyShareEntry) -> Step:
        offers = self.h.client_hello.get(ext.CLIENT_SHARES) or ()
        offer = next((entry for entry in offers if entry.group == share.group), None)
        if not offer or not (group := groups.group_of(share.group)):
            return Missing("shared_secret", {}, "its group was not offered, or is not supported")
        public: dict[Side, bytes] = {CLIENT: offer.key_exchange, SERVER: share.key_exchange}
        random: dict[Side, bytes] = {CLIENT: self.h.client_hello.random, SERVER: hello.random}
        return self.agree(Agreement(group, CLIENT, public, random))

    @property
    def handshake_secret(self) -> bytes | None:
        return self._handshake.known

    def _finish(self, sender: Side) -> None:
        if self.h.transcript.has_gap or (self.handshake_secret and not self.is_derivation_proven):
            reason = "the handshake before it was not all read under the derived secrets"
            self._master = Missing("master_secret", {}, reason)
        elif sender == SERVER:
            self._master = self.hkdf.next_stage("master_secret", self._handshake)
        master, hashed = self._master, self._hash()
        if not self.application:
            self.application = self._traffic_secrets(master, hashed, Epoch.APPLICATION)
            for side in SIDES:
                self.keys.current[side].secret.following = self.application[side]
            step = self.hkdf.derive_secret("exporter_master_secret", master, "exp master", hashed)
            self._secret("EXPORTER_SECRET", step)
        self._enter(sender, Epoch.APPLICATION, self.application[sender])
        if sender == CLIENT:
            step = self.hkdf.derive_secret("resumption_master_secret", master, "res master", hashed)
            self._resumption = self.keys.traced(step)

    def _update(self, sender: Side) -> None:
        old = self.keys.current[sender].secret
        self.updates[sender] += 1
        count = self.updates[sender]
        name = f"{sender}_application_traffic_secret_{count}"
        before = Given(old.known.value) if old.known else Missing("", {}, old.missing.text)
        step = self.hkdf.expand_label(name, before, "traffic upd")
        new = [Candidate(step.value, True)] if old.known else []
        label = f"{sender.upper()}_TRAFFIC_SECRET_{count}"
        secret = Secret(label, old.client_random, lambda: new, old.advice)
        secret.derivation = lambda _: step
        self.keys.trace(lambda: [secret.step()])
        self._enter(sender, Epoch.APPLICATION, secret)

    def _hash(self) -> Step:
        return hash_of(self.suite.hash, self.h.transcript.so_far())

    def _traffic_secrets(self, stage: Step, hashed: Step, epoch: Epoch) -> dict[Side, Secret]:
        name, label, logged_as = _TRAFFIC_SECRETS[epoch]
        secrets = {
            side: self._secret(
                f"{side.upper()}_{logged_as}",
                self.hkdf.derive_secret(f"{side}_{name}", stage, f"{side[0]} {label}", hashed),
            )
            for side in SIDES
        }
        for side in SIDES:
            secrets[side].counterpart = secrets[peer_of(side)]
        return secrets

    def _secret(self, label: str, step: Step) -> Secret:
        derived = [Candidate(value, self._trusted)] if (value := step.known) else []
        secret = psk.traffic_secret(self.h, self.keys, label, derived)
        secret.derivation = lambda _: step
        self.keys.trace(lambda: [secret.step()])
        if derived:
            self._derived[secret] = derived[0].value
        return secret

    @property
    def is_derivation_proven(self) -> bool:
        return any(s.proven and s.proven.value == value for s, value in self._derived.items())

    def _enter(self, sender: Side, epoch: Epoch, secret: Secret) -> None:
        if before := self.keys.current.get(sender) or (sender == CLIENT and self.keys.early):
            secret.previous = before.secret
        prefix = self.hkdf.prefix
        self._change_keys(
            TrafficKeys(epoch, secret, self.suite, sender=sender, label_prefix=prefix)
        )

    def finished(self, sender: Side) -> Step:
        """RFC 8446 §4.4: keyed by the sender's current secret, after the handshake too."""
        base = self.keys.current[sender].secret.step()
        return self.hkdf.verify_data(base, self.h.transcript.so_far())

    def signed_contents(self, sender: Side, message: Signed, scheme: Scheme) -> list[SignedContent]:
        """RFC 8446 §4.4.3."""
        parts: Inputs = {
            "64 spaces": Given(b" " * 64),
            "context string": Given(f"TLS 1.3, {sender} CertificateVerify".encode()),
            "zero byte": Given(b"\0"),
            "hash": self._hash(),
        }
        return [SignedContent(Join("signed_content", parts))]

    def exported(self, label: str, size: int) -> bytes | None:
        if not (exporter := self.keys.secrets.get((self.h.number, "EXPORTER_SECRET"))):
            return None
        secret = self.hkdf.derive_secret("", exporter.step(), label)
        no_context = hash_of(self.suite.hash, Given(b""))
        return self.hkdf.expand_label("", secret, "exporter", no_context, size).known

    def newly_issued(self) -> list[Session]:
        # Go sends its ticket before the client's Finished, which the PSK depends on.
        is_due = self._reported < len(self.tickets) and self._resumption.known
        sessions = self.issued(self._reported) if is_due else []
        self._reported += len(sessions)
        return sessions

    def _psk_of(self, ticket: m.NewSessionTicket) -> Step:
        nonce = Given(ticket.ticket_nonce or b"")
        return self.hkdf.expand_label("resumption_psk", self._resumption, "resumption", nonce)

    def issued(self, start: int = 0) -> list[Session]:
        return [
            Session(
                ticket.ticket,
                self._psk_of(ticket).known or b"",  # to a key log it is unknown, but the terms bind
                TLS13,
                self.suite.code,
                is_ticket=True,
                alpn=self.h.alpn,
                age_add=ticket.ticket_age_add or 0,
                max_early_data=ticket.get(ext.MAX_EARLY_DATA) or 0,
                lifetime=ticket.ticket_lifetime,
                quic_parameters=self.h.server_extensions.get(ext.QUIC_PARAMETERS) or b"",
            )
            for ticket in self.tickets[start:]
        ]
