"""How options name a transport and its version, as in `tls="1.2"` and `dtls="any"`."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from tlsreplay.protocol.state import TLS, Handshake, Transport
from tlsreplay.transport.dtls.rules import DTLS
from tlsreplay.transport.quic.rules import QUIC
from tlsreplay.wire.registry import SSL3, TLS10, TLS11, TLS12, TLS13

ANY_VERSION = "any"
# The transports that a double speaks. Each has the option of its name, which takes these versions.
VERSIONS: dict[Transport, dict[str, int]] = {
    TLS: {"1.3": TLS13, "1.2": TLS12, "1.1": TLS11, "1.0": TLS10, "ssl3": SSL3},
    DTLS: {"1.3": TLS13, "1.2": TLS12, "1.0": TLS11},
    QUIC: {},  # it is always TLS 1.3, so its option is a switch
}
TRANSPORTS = {transport.name: transport for transport in VERSIONS}


class Spoken(NamedTuple):
    """A transport, and the name of a version or None for any."""

    transport: Transport = TLS
    version: str | None = None

    @classmethod
    def by(cls, options: Mapping[str, Any]) -> "Spoken":
        for name, transport in reversed(TRANSPORTS.items()):
            if value := options.get(name):
                return cls(transport, str(value) if str(value) in VERSIONS[transport] else None)
        return cls()

    @classmethod
    def during(cls, h: Handshake) -> "Spoken":
        named = VERSIONS.get(h.transport, {}).items()
        return cls(h.transport, next((name for name, code in named if code == h.version), None))

    @property
    def code(self) -> int | None:
        return VERSIONS[self.transport].get(self.version or "")

    @property
    def options(self) -> dict[str, Any]:
        """Those that ask for it. Any version of TLS needs none."""
        value = self.version or (ANY_VERSION if VERSIONS[self.transport] else True)
        return {} if self == Spoken() else {self.transport.name: value}

    def __str__(self) -> str:
        return " ".join(filter(None, (self.transport.name.upper(), self.version)))


def without_transport(options: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if name not in TRANSPORTS}
