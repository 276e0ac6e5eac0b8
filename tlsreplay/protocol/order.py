"""Which handshake message may come next, as tables (RFC 5246 §7.3, RFC 8446 §2).

A row's guard says whether its message is required, optional or absent, given what has been said.
"""

from collections.abc import Callable
from typing import Literal, NamedTuple

from tlsreplay.crypto.suites import EXPORT_BITS
from tlsreplay.protocol.state import Handshake
from tlsreplay.sides import CLIENT, SERVER, Side
from tlsreplay.wire import messages as m
from tlsreplay.wire.registry import SSL3

Need = Literal["required", "optional", "absent"]
Guard = Callable[[Handshake], Need]
Test = Callable[[Handshake], object]


def iff(test: Test) -> Guard:
    return lambda h: "required" if test(h) else "absent"


def may(test: Test) -> Guard:
    return lambda h: "optional" if test(h) else "absent"


def answered(*names: str) -> Test:
    return lambda h: any(map(h.server_extensions.has, names))


class Row(NamedTuple):
    sender: Side
    kind: type[m.Message]
    guard: Guard = lambda h: "required"

    def __str__(self) -> str:
        return f"the {self.sender}'s {self.kind.__name__}"


Table = tuple[Row, ...]


def _certified(h: Handshake) -> bool:
    return bool(h.suite and h.suite.authentication)


def _server_key_exchange(h: Handshake) -> Need:
    if h.context.key_exchange in ("DHE", "ECDHE"):
        return "required"
    if h.suite and h.suite.is_export and h.context.key_exchange == "RSA":  # RFC 2246 §7.4.3
        key = h.readable_key(SERVER)
        # A short key may be one that can only sign, and so need a temporary key too.
        is_long = key and key.kind == "RSA" and key.key.key_size > EXPORT_BITS
        return "required" if is_long else "optional"
    return "optional" if h.context.psk else "absent"  # for the identity hint (RFC 4279 §2)


def _client_certificate(h: Handshake) -> Need:
    if not h.request:
        return "optional" if h.request_may_be_undecrypted(CLIENT) else "absent"
    return "optional" if h.version == SSL3 else "required"  # SSLv3 may send an alert instead


def _ends_early_data(h: Handshake) -> bool:
    return h.early_data_accepted and h.transport.has_end_of_early_data


def _client_signs(h: Handshake) -> bool:
    return h.has_certificate(CLIENT) and not h.has_fixed_client_key  # RFC 5246 §7.4.8


_CLIENT_CERTIFICATE = Row(CLIENT, m.Certificate, _client_certificate)
_CLIENT_VERIFY = Row(CLIENT, m.CertificateVerify, iff(_client_signs))
_CLIENT_END = (
    Row(CLIENT, m.ChangeCipherSpec),
    Row(CLIENT, m.NextProtocol, iff(answered("next_protocol_negotiation"))),
    Row(CLIENT, m.Finished),
)
_SERVER_END = (
    Row(SERVER, m.NewSessionTicket, iff(answered("session_ticket"))),  # RFC 5077 §3.3
    Row(SERVER, m.ChangeCipherSpec),
    Row(SERVER, m.Finished),
)

HELLO: Table = (
    Row(CLIENT, m.ClientHello),
    # The table then starts again.
    Row(SERVER, m.HelloVerifyRequest, may(lambda h: h.transport.has_hello_verify_request)),
    Row(SERVER, m.HelloRetryRequest, may(lambda h: not h.previous)),
    Row(CLIENT, m.ClientHello, iff(lambda h: h.retry)),
    Row(SERVER, m.ServerHello),
)
FULL: Table = (
    Row(SERVER, m.Certificate, iff(_certified)),
    Row(SERVER, m.CertificateStatus, may(answered("status_request", "status_request_v2"))),
    Row(SERVER, m.ServerKeyExchange, _server_key_exchange),
    Row(SERVER, m.CertificateRequest, may(_certified)),
    Row(SERVER, m.ServerHelloDone),
    _CLIENT_CERTIFICATE,
    Row(CLIENT, m.ClientKeyExchange),
    _CLIENT_VERIFY,
    *_CLIENT_END,
    *_SERVER_END,
)
RESUMED: Table = (*_SERVER_END, *_CLIENT_END)
CLIENT_AUTHENTICATION: Table = (_CLIENT_CERTIFICATE, _CLIENT_VERIFY, Row(CLIENT, m.Finished))
TLS13: Table = (
    Row(SERVER, m.EncryptedExtensions),
    Row(SERVER, m.CertificateRequest, may(lambda h: not h.resumed)),
    Row(SERVER, m.Certificate, iff(lambda h: not h.resumed)),
    Row(SERVER, m.CertificateVerify, iff(lambda h: not h.resumed)),
    Row(SERVER, m.Finished),
    Row(CLIENT, m.EndOfEarlyData, iff(_ends_early_data)),
    Row(
        CLIENT,
        m.EncryptedExtensions,
        iff(answered("application_settings", "application_settings_old")),
    ),
    *CLIENT_AUTHENTICATION,
)


def _may_send_data(h: Handshake, sender: Side) -> bool:
    if h.previous:  # a renegotiation interleaves with data, except just before Finished
        return h.has_finished(sender) or not h.get(sender, m.ChangeCipherSpec)
    # False Start (RFC 7918) is for clients; a TLS 1.3 server need not wait either.
    return h.is_complete or (h.has_finished(sender) and (sender == CLIENT or h.is_tls13))


def _may_send_heartbeat(h: Handshake, sender: Side) -> bool:
    settled = h.previous if h.previous and not h.version else h
    return settled.server_extensions.has("heartbeat")  # RFC 6520 §2


def _may_send_compatibility(h: Handshake, sender: Side) -> bool:
    in_handshake = bool(h.messages) and not h.has_finished(sender)
    return in_handshake and h.transport.has_compatibility_mode  # RFC 8446 §5


def _may_update_keys(h: Handshake, sender: Side) -> bool:
    return h.has_finished(sender) and h.transport.has_key_update


def _server_after_finished(h: Handshake, sender: Side) -> bool:
    return sender == SERVER and h.has_finished(SERVER)


# What stands outside the order above and outside the hash, and when it is admitted.
Unordered = dict[type[m.Message], Callable[[Handshake, Side], bool]]
_ALWAYS: Unordered = {
    m.Alert: lambda h, sender: True,
    m.ApplicationData: _may_send_data,
    m.Heartbeat: _may_send_heartbeat,
}
UNORDERED: Unordered = _ALWAYS | {m.HelloRequest: lambda h, sender: sender == SERVER}
UNORDERED_TLS13: Unordered = _ALWAYS | {
    m.ChangeCipherSpec: _may_send_compatibility,
    m.NewSessionTicket: _server_after_finished,
    m.KeyUpdate: _may_update_keys,
    m.NewConnectionId: Handshake.has_finished,
    m.RequestConnectionId: Handshake.has_finished,
}


class Cursor:
    """A place in a table."""

    def __init__(self, table: Table, handshake: Handshake) -> None:
        self.table, self.handshake, self.position = table, handshake, 0

    @property
    def due(self) -> Row | None:
        """The next required row. None at the end of the table."""
        for row in self.table[self.position :]:
            if row.guard(self.handshake) == "required":
                return row
        return None

    def find(self, sender: Side, kind: type[m.Message]) -> int | None:
        """The first row ahead that could ever hold such a message."""
        for index in range(self.position, len(self.table)):
            row = self.table[index]
            if row.kind is kind and row.sender == sender:
                return index
        return None

    def admits(self, sender: Side, kind: type[m.Message]) -> bool:
        """Whether it may come next: as an optional row, or as the first that is required."""
        for row in self.table[self.position :]:
            need = row.guard(self.handshake)
            if row.kind is kind and row.sender == sender and need != "absent":
                return True
            if need == "required":
                break
        return False

    def lies_ahead(self, sender: Side, kind: type[m.Message]) -> bool:
        """Whether such a message may yet come, once what is due has."""
        due = self.due
        if due is None:
            return False
        later = self.table[self.table.index(due, self.position) + 1 :]
        if self.table is HELLO and all(row.kind is not kind for row in HELLO):
            return True  # the hellos decide which table follows
        return any(row.kind is kind and row.sender == sender for row in later)

    def has_place(self, sender: Side, kind: type[m.Message]) -> bool:
        """Whether such a message has a row ahead that may be filled."""
        index = self.find(sender, kind)
        return index is not None and self._may_be_filled(self.table[index])

    def _may_be_filled(self, row: Row) -> bool:
        return bool(self.handshake.undecrypted) or row.guard(self.handshake) != "absent"

    def advance(self, sender: Side, kind: type[m.Message]) -> bool:
        """Move past a message's row, skipping any before it. False if it has no row ahead."""
        index = self.find(sender, kind)
        if index is None or not self._may_be_filled(self.table[index]):
            return False
        self.position = index + 1
        return True
