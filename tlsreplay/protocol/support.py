"""Which choices of a server we can follow. Any other leaves the rest unchecked, and is no error."""

from tlsreplay.crypto.suites import Suite
from tlsreplay.errors import Unsupported
from tlsreplay.protocol.state import Handshake
from tlsreplay.wire import messages as m
from tlsreplay.wire.registry import (
    CIPHER_SUITES,
    EXTENSION_PLACES,
    EXTENSIONS,
    SSL3,
    TLS13,
    VERSIONS,
    is_grease,
)

_DRAFT = 0x7F  # the first byte of a TLS 1.3 draft's version
# These give Certificate another layout, unless their value is 0, for X.509.
_CHANGE_CERTIFICATE = {EXTENSIONS["cert_type"], EXTENSIONS["cached_info"]}


def required(h: Handshake, hello: m.ServerHello) -> Suite:
    """The suite of a hello that the handshake has taken. Raises Unsupported."""
    suite = h.suite
    if not SSL3 <= h.version <= TLS13:
        raise Unsupported(unsupported_version(h.version))
    if not suite or (suite.versions[0] == TLS13) != h.is_tls13 or (h.is_tls13 and not suite.bulk):
        name = CIPHER_SUITES.name(hello.cipher_suite)
        raise Unsupported(f"the suite {name} is not supported with {VERSIONS.name(h.version)}")
    for extension in hello.all_extensions:
        if extension.type in _CHANGE_CERTIFICATE and extension.value != b"\0":
            raise Unsupported(f"the extension {extension.name} is not supported")
    for extension in hello.all_extensions if type(hello) is m.ServerHello and h.is_tls13 else ():
        is_known = extension.type in EXTENSION_PLACES or is_grease(extension.type)
        if not is_known and h.client_hello.has(extension.name):
            raise Unsupported(f"the extension {extension.name} is not supported")
    return suite


def is_draft(version: int) -> bool:
    return version >> 8 == _DRAFT


def unsupported_version(version: int) -> str:
    if is_draft(version):
        return f"TLS 1.3 draft {version & 0xFF} is not supported"
    return f"version {VERSIONS.name(version)} is not supported"
