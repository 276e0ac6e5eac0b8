"""Each message and each alert, before each message of each kind of handshake."""

from collections.abc import Iterator

from tlsreplay.double.faults.arguments import MESSAGES
from tlsreplay.double.scenarios.generated import places
from tlsreplay.double.scenarios.generated.places import Place
from tlsreplay.sides import CLIENT, SERVER
from tlsreplay.wire import messages as m
from tlsreplay.wire.registry import ALERTS, HANDSHAKE_TYPES

_KINDS = [MESSAGES[name] for name in HANDSHAKE_TYPES.names.values()]
_KINDS += m.ChangeCipherSpec, m.ApplicationData, m.Heartbeat
_ALERTS = ALERTS.names | {199: "unknown"}
_CLOSURES = "close_notify", "user_canceled"


def lines() -> Iterator[str]:
    others = *places.after_retry(), *places.resumed("13"), *places.resumed("12")
    for place in *places.full("13", "12", "11", "10"), *others, *places.renegotiated():
        yield from (_message(place, kind) for kind in _KINDS if kind is not place.kind)
    for place in *places.full("13", "12", "10"), *places.after_retry(), *places.resumed("12"):
        for code, name in _ALERTS.items():
            yield from _alerts(place, code, name)


def _message(place: Place, kind: type[m.Message]) -> str:
    fault, name = f"insert:{place.message}:{kind.__name__}", f"inserted-{kind.__name__}"
    if _may_be_taken(place, kind):
        return place.line(f"survives/{name}", fault)
    return place.line(f"message-order/{name}", fault, "$any late several")


def _may_be_taken(place: Place, kind: type[m.Message]) -> bool:
    """Whether the message is legal there, or an RFC lets the peer ignore it."""
    is_tls13, is_server = place.version == "13", place.side == SERVER
    is_over = place.kind is m.ApplicationData or (
        place.is_hello and place.variant == "-in-renegotiation"
    )
    match kind:
        case m.Heartbeat:  # RFC 6520 §3
            return True
        case m.HelloRequest:  # RFC 5246 §7.4.1.1
            return is_server and (not is_tls13 or place.is_hello)
        case m.ChangeCipherSpec:  # RFC 8446 §5
            return not is_over and (is_tls13 or place.is_hello)
        case m.ApplicationData:  # RFC 5246 §6.2.1, RFC 8446 §4.2.10
            return place.variant == "-in-renegotiation" or place.kind is m.EndOfEarlyData
        case m.ClientHello if is_over and not is_tls13:
            return not is_server
        case m.KeyUpdate if is_over and is_tls13:
            return True
        case m.NewSessionTicket | m.CertificateRequest if is_over and is_tls13:
            return is_server
        case m.CompressedCertificate:
            return place.kind in (m.Certificate, m.CertificateRequest)
    # Before an optional message, the next one is in order, and it is the optional one that is late.
    is_optional = place.kind in (m.CertificateRequest, m.HelloRetryRequest)
    follows = kind in (m.Certificate, m.ServerHelloDone, m.ServerHello)
    return kind in place.rivals or (is_optional and follows)


def _alerts(place: Place, code: int, name: str) -> Iterator[str]:
    """Each is inserted as a record, so the double takes no notice of it."""
    fatal, warning = (f"insert:{place.message}:record-21={level:02x}{code:02x}" for level in (2, 1))
    is_first = place.is_hello and place.variant != "-after-retry"
    # TLS 1.3 takes no notice of the level, and with early data a server may have answered already.
    if name in _CLOSURES or place.kind is m.EndOfEarlyData:
        yield place.line(f"survives/fatal-{name}", fatal)
    else:
        yield place.line(f"message-after-close/fatal-{name}", fatal, "$closed")
    if place.kind is m.EndOfEarlyData or name == "user_canceled":
        yield place.line(f"survives/warning-{name}", warning)
    elif name == "close_notify":
        yield place.line(f"message-after-close/warning-{name}", warning, "$closed")
    elif place.version == "13" and not (is_first or (place.is_hello and place.side == CLIENT)):
        yield place.line(f"error-alert-fatal/warning-{name}", warning, "late several")
    else:
        yield place.line(f"survives/warning-{name}", warning)
