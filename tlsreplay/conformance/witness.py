"""Watching what the peer itself sends in one connection: the rules it breaks, and its fresh values.

A flaw of ours may make anything that follows look wrong, so the watch ends when one is sent.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from cryptography.hazmat.primitives.asymmetric.utils import decode_dss_signature

from tlsreplay.double.factory import DoubleFactory
from tlsreplay.double.faults.active import Faults
from tlsreplay.double.scripted import ScriptedConnection
from tlsreplay.endpoint.endpoint import Endpoint
from tlsreplay.protocol.problems import Problem
from tlsreplay.transport.events import Event
from tlsreplay.wire import extensions as ext
from tlsreplay.wire import messages as m

# The network or our own clock can make a peer seem to break the first two. The RFC does not say
# plainly that the third binds it.
_NOT_HELD_AGAINST_IT = {"datagram-opens", "ticket-age", "second-hello-order"}


class Breach(NamedTuple):
    rule_id: str
    message: str
    text: str


class Value(NamedTuple):
    """Something that has to be new in each connection."""

    rule_id: str
    message: str
    field: str
    data: bytes


class Seen(NamedTuple):
    breaches: Sequence[Breach] = ()
    values: Sequence[Value] = ()
    issued: Sequence[bytes] = ()  # the session ids that we gave the peer


class WatchedFactory(DoubleFactory):
    has_legal_faults = False  # they break no rule, so the watch goes on after them

    @cached_property
    def _witnesses(self) -> list["_Witness"]:
        return []

    def scripted_connection(self, *, faults: bool = True) -> ScriptedConnection:
        connection = super().scripted_connection(faults=faults)
        self._witnesses.append(_Witness(connection.endpoint, self.has_legal_faults))
        return connection

    @property
    def seen(self) -> Seen:
        """In all of its connections. A flaw may also be the cause of a breach in the next one."""
        breaches: list[Breach] = []
        for each in self._witnesses:
            breaches += each.breaches
            if each.has_sent_flaw:
                break
        return Seen(
            breaches,
            [value for each in self._witnesses for value in each.values],
            [issued for each in self._witnesses for issued in each.issued],
        )


class _Witness:
    def __init__(self, endpoint: Endpoint, has_legal_faults: bool) -> None:
        self.breaches: list[Breach] = []
        self.values: dict[Value, None] = {}  # a second hello may have those of the first
        self.issued: list[bytes] = []
        self._endpoint, self._has_legal_faults = endpoint, has_legal_faults
        self._conversation, self._side = endpoint.conversation, endpoint.side
        endpoint.on_received.append(self._received)
        endpoint.on_sent.append(self._sent)

    @property
    def has_sent_flaw(self) -> bool:
        faults = self._endpoint.faults
        if self._has_legal_faults or not isinstance(faults, Faults):
            return False
        return any(not each.is_setup and each not in faults.unapplied for each in faults.all)

    def _sent(self, message: m.Message) -> None:
        if isinstance(message, m.ServerHello) and not message.has("supported_versions"):
            self.issued.append(message.session_id)

    def _received(self, event: Event) -> None:
        if self.has_sent_flaw or self._endpoint.failure or event.is_incidental:
            return
        if isinstance(event.message, m.Alert) and event.message.reason == "close_notify":
            return  # after its own fatal alert a peer has to close, and this is one way to
        for problem in event.problems:
            if problem.rule and self._is_its_own(problem):
                name = problem.earlier.name if problem.earlier else event.name
                place = ".".join(filter(None, (name, problem.field)))
                message = name.partition(".")[0]
                self.breaches.append(Breach(problem.rule.id, message, f"{place}: {problem.text}"))
        for rule_id, field, data in self._fresh_values(event):
            self.values[Value(rule_id, event.message.name, field, data)] = None

    def _is_its_own(self, problem: Problem) -> bool:
        h, earlier = self._conversation.handshake, problem.earlier
        if earlier and h.get(self._side, type(earlier)):
            return False
        return problem.rule is not None and problem.rule.id not in _NOT_HELD_AGAINST_IT

    def _fresh_values(self, event: Event) -> Iterator[tuple[str, str, bytes]]:
        h = self._conversation.handshake
        for fragment in event.fragments:
            if fragment.record.plain.nonce and fragment.record.plain.padding:
                yield "cbc-iv-unique", "IV", fragment.record.plain.nonce
        if isinstance(event.message, m.ServerKeyExchange) and event.message.dh:
            yield "dh-value-fresh", "public value", event.message.dh.public
        match event.message:
            case m.HelloRetryRequest():
                pass
            case m.ClientHello() as hello:
                yield "random-fresh", "random", hello.random[4:]  # it may start with the time
                for share in hello.get(ext.CLIENT_SHARES) or ():
                    if len(share.key_exchange) > 1:  # GREASE has one byte
                        yield "key-share-fresh", "key share", share.key_exchange
                if (
                    hello.session_id
                    and hello.has("key_share")
                    and not hello.get(ext.SESSION_TICKET)
                ):
                    yield "session-id-fresh", "session_id", hello.session_id
            case m.ServerHello() as hello:
                yield "random-fresh", "random", hello.random[4:24]  # it may end in a sentinel
                if server_share := hello.get(ext.SERVER_SHARE):
                    yield "key-share-fresh", "key share", server_share.key_exchange
                if h.messages and hello.session_id not in (b"", h.client_hello.session_id):
                    yield "session-id-fresh", "session_id", hello.session_id
            case m.NewSessionTicket(ticket_age_add=int(age_add)):
                yield "ticket-unique", "ticket_age_add", age_add.to_bytes(4)
            case (
                m.ServerKeyExchange(signature=bytes(signature))
                | m.CertificateVerify(signature=signature)
            ):
                key = h.readable_key(event.sender)
                if key and key.kind in ("ECDSA", "DSA") and (nonce := _r(signature)):
                    yield "signature-nonce-fresh", "signature's r", nonce


def _r(signature: bytes) -> bytes:
    """The first number of a DER signature, which depends on the nonce alone (RFC 3279 §2.2.3)."""
    try:
        r = decode_dss_signature(signature)[0]
    except ValueError:
        return b""
    return r.to_bytes((r.bit_length() + 7) // 8)
