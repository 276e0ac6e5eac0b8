"""The one rule of QUIC's that binds the other transports (RFC 9001 §8.2)."""

from collections.abc import Callable
from typing import Any

from tlsreplay.protocol.problems import Problems, broken
from tlsreplay.protocol.state import Handshake
from tlsreplay.sides import Side
from tlsreplay.wire import messages as m

_NAME = "quic_transport_parameters"


def _parameters(h: Handshake, _: Side, message: m.ClientHello | m.EncryptedExtensions) -> Problems:
    if h.transport.name != "quic" and message.has(_NAME):
        text = f"is sent over {h.transport.name.upper()}"
        yield broken("quic-parameters-transport", f"extensions.{_NAME}", text)


BY_MESSAGE: dict[type[m.Message], Callable[[Handshake, Side, Any], Problems]] = {
    m.ClientHello: _parameters,
    m.EncryptedExtensions: _parameters,
}
