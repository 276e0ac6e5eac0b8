"""Faults after which the double has the keys of a peer that lacks the check.

Such a peer then completes the handshake, where it would otherwise fail later with an alert that
could pass for a refusal. Each of these keys is a constant or our own: none is learnt from the peer.
"""

from tlsreplay.crypto.groups import static_share
from tlsreplay.double.faults.content import RemoveExtension
from tlsreplay.double.faults.fault import ONLY_TLS, WITH_RECORDS, Fault
from tlsreplay.double.faults.sequence import Delivery
from tlsreplay.double.negotiate.values import NewValues
from tlsreplay.endpoint.outgoing import Inserted, Order, Outgoing
from tlsreplay.endpoint.script import BrokenRecord
from tlsreplay.keyring.agreementkeys import AgreementKeys, private_value
from tlsreplay.keyring.keyring import Agreement, Candidate
from tlsreplay.pki import seeds
from tlsreplay.protocol.keys.secrets import Secret
from tlsreplay.protocol.keys.tls12 import Tls12Schedule
from tlsreplay.transport.stream.records import Record
from tlsreplay.wire import messages as m
from tlsreplay.wire.registry import CHANGE_CIPHER_SPEC, SIGNATURE_SCHEMES, TLS12

_BEFORE_TLS13 = "no {} was due after the hellos of TLS 1.2 or older"


class HideExtension(RemoveExtension):
    """Leave it out, and go on as if it had been sent."""

    syntax = "hide-extension:MESSAGE:NAME"

    def before_signing(self, out: Outgoing, message: m.Message) -> m.Message:
        return message

    def before_encoding(self, out: Outgoing, message: m.Message) -> m.Message:
        return super().before_signing(out, message)


class AssumeSecret(Fault):
    syntax, usual_subject = "assume-secret:SECRET", "Hello"
    unapplied = "no hello was sent with new keys"
    secret: bytes | None  # None for the one that follows from the key of our certificate

    @property
    def bypasses(self) -> str:
        return "Its keys come from no fresh key exchange, so others can derive them too."

    def prepare(self, out: Outgoing) -> None:
        if isinstance(values := out.values, NewValues):
            values.assumed_secret = lambda agreement: self._secret(values, agreement)

    def _secret(self, values: NewValues, agreement: Agreement) -> bytes | None:
        identity = values.identity
        if self.secret is not None or not identity or not (share := static_share(identity.public)):
            return self.secret
        public = agreement.public | {values.side: share.public}
        return AgreementKeys([private_value(identity.key) or b""]).shared_secret(
            agreement._replace(public=public)
        )

    def counts_as_applied(self, out: Outgoing) -> bool:
        is_hello = isinstance(out.message, m.ClientHello | m.ServerHello)
        return is_hello and isinstance(out.values, NewValues)


class TemporaryRsaKey(Fault):
    """A signed ServerKeyExchange, which only an export suite has (RFC 2246 §7.4.3)."""

    syntax, usual_subject = "temporary-rsa-key:SIZE", "ServerHelloDone"
    unapplied = "no ServerHelloDone was due under an RSA suite"
    bits: int

    @property
    def bypasses(self) -> str:
        return "It encrypts its premaster secret to a key that may be short enough to factor."

    def order(self, out: Outgoing, order: Order) -> Order:
        h, values = out.conversation.handshake, out.values
        is_due = isinstance(out.message, m.ServerHelloDone) and h.context.key_exchange == "RSA"
        if not is_due or not isinstance(values, NewValues):
            return order
        exchange = out.once(self, lambda: self._exchange(values, h.version))
        return order._replace(before=(*order.before, Inserted(exchange)))

    def _exchange(self, values: NewValues, version: int) -> m.Message:
        values.temporary_key = key = seeds.weak_rsa_key(self.bits)
        numbers = key.public_key().public_numbers()
        params = m.ServerRSAParams(numbers.n.to_bytes(self.bits // 8), numbers.e.to_bytes(3))
        scheme = SIGNATURE_SCHEMES["rsa_pkcs1_sha256"] if version >= TLS12 else None
        return values.sign(m.ServerKeyExchange(rsa=params, algorithm=scheme, signature=b""))


def _schedule(out: Outgoing) -> Tls12Schedule | None:
    schedule = out.conversation.schedule
    return schedule if isinstance(schedule, Tls12Schedule) else None


def _no_master_secret() -> Secret:
    """To the PRF an empty secret is the same as one of zeros."""
    return Secret("the master secret of zeros", b"", lambda: [Candidate(bytes(48), True)], ())


class EarlyChangeCipherSpec(Fault):
    """Change keys before there is a master secret. Both sides then keep that key block."""

    syntax = "early-change-cipher-spec:MESSAGE"
    unapplied = _BEFORE_TLS13
    transports = ONLY_TLS

    @property
    def bypasses(self) -> str:
        return "It derives its keys before there is a secret, so anyone can compute them."

    def prepare(self, out: Outgoing) -> None:
        if schedule := _schedule(out):
            schedule.key_block_secret = _no_master_secret()
            out.conversation.report_key_change(out.side, schedule.pending_keys(out.side))

    def order(self, out: Outgoing, order: Order) -> Order:
        if not (schedule := _schedule(out)):
            return order
        record = Record(CHANGE_CIPHER_SPEC, schedule.h.version, m.ChangeCipherSpec().encode())
        return order._replace(before=(Inserted(BrokenRecord(record.encode())), *order.before))


class EarlyFinished(Delivery):
    """In its place goes a Finished that is right for a peer that has no master secret yet."""

    syntax, sets = "early-finished:MESSAGE", {"stop_state": "waiting"}
    unapplied = _BEFORE_TLS13
    transports = WITH_RECORDS

    @property
    def bypasses(self) -> str:
        return "Anyone can finish the handshake, with no key and no secret."

    def prepare(self, out: Outgoing) -> None:
        if schedule := _schedule(out):
            schedule.key_block_secret = _no_master_secret()

    def order(self, out: Outgoing, order: Order) -> Order:
        return super().order(out, order) if _schedule(out) else order

    def after_signing(self, out: Outgoing, message: m.Message) -> m.Message:
        if not (schedule := _schedule(out)):
            return message
        master, hashed = _no_master_secret().step(), schedule.h.transcript.so_far()
        return m.Finished(schedule.prf.verify_data(master, out.side, hashed).value)
