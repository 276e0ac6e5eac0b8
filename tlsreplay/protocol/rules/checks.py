"""Which checks each message gets. A check sees the handshake as it stood before its message."""

from collections.abc import Callable
from functools import cache
from typing import Any

from tlsreplay.protocol.problems import Problems
from tlsreplay.protocol.rules import (
    certificates,
    client_hello,
    ech,
    key_exchange,
    legacy,
    other_transports,
    raw_keys,
    server_hello,
    traffic,
)
from tlsreplay.protocol.state import Handshake
from tlsreplay.sides import Side
from tlsreplay.wire import messages as m

BY_MESSAGE: dict[type[m.Message], Callable[[Handshake, Side, Any], Problems]] = {
    m.ClientHello: client_hello.check,
    m.HelloRetryRequest: server_hello.retry_request,
    m.ServerHello: server_hello.check,
    m.EncryptedExtensions: server_hello.encrypted_extensions,
    m.Certificate: certificates.certificate,
    m.CertificateStatus: certificates.status,
    m.CertificateRequest: certificates.request,
    m.ServerKeyExchange: key_exchange.server,
    m.ClientKeyExchange: key_exchange.client,
    m.CertificateVerify: key_exchange.signed,
    m.NewSessionTicket: traffic.ticket,
    m.KeyUpdate: traffic.key_update,
    m.ChangeCipherSpec: traffic.change_cipher_spec,
    m.Heartbeat: traffic.heartbeat,
    m.Alert: traffic.alert,
}


@cache
def _checks_for(kind: type[Any]) -> list[Callable[[Handshake, Side, Any], Problems]]:
    kind = m.ClientHello if issubclass(kind, m.ClientHello) else kind
    tables = (
        BY_MESSAGE,
        legacy.BY_MESSAGE,
        raw_keys.BY_MESSAGE,
        ech.BY_MESSAGE,
        other_transports.BY_MESSAGE,
    )
    return [table[kind] for table in tables if kind in table]


def of(h: Handshake, sender: Side, message: m.Message) -> Problems:
    kind: type = type(message)
    for rules in _checks_for(kind):
        yield from rules(h, sender, message)
    yield from h.transport.rules(h, sender, message)
