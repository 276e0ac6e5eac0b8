"""What a peer shows of itself in a control, for the `needs=` and `lacks=` of a scenario."""

from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from tlsreplay.crypto.groups import is_ffdhe
from tlsreplay.crypto.signatures import scheme_of
from tlsreplay.double.result import Result
from tlsreplay.protocol.rules.server_hello import DOWNGRADE
from tlsreplay.sides import SERVER
from tlsreplay.transport.quic.rules import parameters_of
from tlsreplay.wire import extensions as ext
from tlsreplay.wire import messages as m
from tlsreplay.wire.paths import extension_type
from tlsreplay.wire.registry import EXTENSIONS, MAX_PLAINTEXT, PSK_KE, RAW_PUBLIC_KEY, TLS12, TLS13

T = TypeVar("T")


def shows(control: Result, feature: str) -> bool:
    """A feature is one of those below, or else an extension that the peer sends."""
    if feature in _FEATURES:
        return _FEATURES[feature](control)
    name = EXTENSIONS.name(extension_type(feature))
    return any(message.has(name) for message in _sent(control, ext.Extensible))


def _sent(control: Result, kind: type[T]) -> Iterator[T]:
    return (message for message in control.peer_messages if isinstance(message, kind))


def _listed(control: Result, *forms: ext.ExtensionForm[tuple[int, ...]]) -> list[int]:
    messages = _sent(control, ext.Extensible)
    return [code for message in messages for form in forms for code in message.get(form) or ()]


def _handshake_schemes(control: Result) -> list[int]:
    requests = _sent(control, m.CertificateRequest)
    before_tls13 = [code for each in requests for code in each.supported_signature_algorithms or ()]
    return before_tls13 + _listed(control, ext.SIGNATURE_ALGORITHMS)


def _any_with_sha1(codes: list[int]) -> bool:
    return any(scheme and scheme.hash == "sha1" for scheme in map(scheme_of, codes))


def _limits_early_data(control: Result) -> bool:
    """Whether its tickets allow no more early data than one record holds."""
    sizes = [ticket.get(ext.MAX_EARLY_DATA) or 0 for ticket in _sent(control, m.NewSessionTicket)]
    return bool(sizes) and max(sizes) <= MAX_PLAINTEXT


def _offers(version: int) -> Callable[[Result], bool]:
    return lambda control: any(version in hello.versions for hello in _sent(control, m.ClientHello))


def _parameter(control: Result, name: str, default: Any = None) -> Any:
    """One of QUIC's transport parameters."""
    found = (parameters_of(message).get(name) for message in _sent(control, ext.Extensible))
    return next((node.value for node in found if node), default)


_FEATURES: dict[str, Callable[[Result], bool]] = {
    "a-cookie": lambda control: any(_sent(control, m.HelloVerifyRequest)),
    "a-later-version": lambda control: any(
        hello.random[24:].startswith(DOWNGRADE) for hello in _sent(control, m.ServerHello)
    ),
    "a-limit-of-at-most-8-ids": lambda c: _parameter(c, "active_connection_id_limit", 2) <= 8,
    "datagram-frames": lambda control: bool(_parameter(control, "max_datagram_frame_size")),
    "version_information": lambda control: bool(_parameter(control, "version_information")),
    "a-name-of-three-labels": lambda control: any(
        (hello.server_name or b"").count(b".") >= 2 for hello in _sent(control, m.ClientHello)
    ),
    "a-session-id": lambda control: any(h.session_id for h in _sent(control, m.ClientHello)),
    "early-data-accepted": lambda control: any(
        message.has("early_data") for message in _sent(control, m.EncryptedExtensions)
    ),
    "ech-accepted": lambda control: any(entry.inner for entry in control.report.messages),
    "ffdhe": lambda control: any(map(is_ffdhe, _listed(control, ext.SUPPORTED_GROUPS))),
    "largest-fragments": lambda control: any(
        hello.get(ext.MAX_FRAGMENT_LENGTH) == 4 for hello in _sent(control, m.ClientHello)
    ),
    "little-early-data": _limits_early_data,
    "psk_ke": lambda control: PSK_KE in _listed(control, ext.PSK_MODES),
    "raw-public-keys": lambda control: (
        RAW_PUBLIC_KEY in _listed(control, ext.OFFERED_CERTIFICATE_TYPES[SERVER])
    ),
    "sha1-certificates": lambda control: _any_with_sha1(
        _listed(control, ext.SIGNATURE_ALGORITHMS_CERT) or _handshake_schemes(control)
    ),
    "sha1-signatures": lambda control: _any_with_sha1(_handshake_schemes(control)),
    "tls12": _offers(TLS12),
    "tls13": _offers(TLS13),
}
