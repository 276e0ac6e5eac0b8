"""Each length field short, long and zero, and what it counts cut, lengthened, empty and largest."""

from collections.abc import Iterator
from typing import Any

from tlsreplay.double.scenarios.generated import places
from tlsreplay.double.scenarios.generated.places import Place
from tlsreplay.sides import CLIENT, SERVER
from tlsreplay.wire import messages as m
from tlsreplay.wire.codec import Context, Int, Nested, Opaque, Struct, Vector, Wire
from tlsreplay.wire.extensions import ExtensionBlock
from tlsreplay.wire.registry import TLS10

_EXCHANGES = {"ECDHE": "", "DHE": "$dhe", "RSA": "$rsa"}
_TICKETS = "needs=psk_key_exchange_modes"
# What a built-in side may send with nothing in it.
_MAY_BE_EMPTY = {
    "session_id",
    "certificate_request_context",
    "certificate_authorities",
    "extensions",
}
_SHORTEST_HELLO = 38
_MOST_BYTES = 60_000  # which still fit a block of extensions


def lines() -> Iterator[str]:
    after = [Place(SERVER, "13", m.NewSessionTicket, _TICKETS)]
    for place in *places.full("13", "12", "10"), *places.after_retry(), *after:
        if issubclass(place.kind, m.HandshakeMessage):
            yield from _truncated(place)
            for exchange in _EXCHANGES if "KeyExchange" in place.message else ["ECDHE"]:
                yield from _of_fields(place, exchange)


def _truncated(place: Place) -> Iterator[str]:
    if place.kind.fields and place.kind not in (m.Finished, m.EncryptedExtensions):
        for size in range(_SHORTEST_HELLO if place.is_hello and place.version != "10" else 3):
            if size or place.kind is not m.ClientKeyExchange:  # an empty one may be implicit
                fault = f"truncate:{place.message}:{size}"
                yield place.line(f"message-decodes/truncated-to-{size}", fault, "$any several")


def _of_fields(place: Place, exchange: str) -> Iterator[str]:
    if exchange == "RSA" and place.side == SERVER:
        return
    suffix = "" if exchange == "ECDHE" else f"-{exchange.lower()}"
    place = place._replace(
        words=f"{place.words} {_EXCHANGES[exchange]}", variant=place.variant + suffix
    )
    context = Context(TLS10 + int(place.version[1]), exchange, signed=exchange != "RSA")
    for path, wire in _fields(place.kind, context):
        field, name = f"{place.message}.{path}", path.replace(".", "-")
        has_content = path.rpartition(".")[2] not in _MAY_BE_EMPTY
        # TLS 1.0 lets a hello end in anything, and a peer need not look into each item of a list.
        is_free = (
            (place.is_hello and place.version == "10")
            or ".0" in path
            or place.words.startswith(_TICKETS)
        )
        for change in ("short", "long", "zero") if has_content else ("short", "long"):
            title = f"{'survives' if is_free else 'message-decodes'}/{name}-length-{change}"
            yield place.line(title, f"wrong-length:{field}={change}", "$any late several")
        if isinstance(wire, Opaque):
            yield place.line(f"survives/{name}-lengthened", f"lengthen:{field}")
        if has_content:
            yield place.line(f"survives/{name}-empty", f"set:{field}=")
        if has_content and isinstance(wire, Opaque):
            yield place.line(f"survives/{name}-cut", f"cut:{field}")
        if largest := _largest(wire, place):
            yield place.line(f"survives/{name}-largest", largest.format(field))


def _fields(kind: type[Struct], context: Context) -> Iterator[tuple[str, Opaque | Vector[Any]]]:
    """Each that has a length, by its path."""
    for name, spec in kind.fields.items():
        wire = spec.wire
        if spec.when and not spec.when(context):
            continue
        if isinstance(wire, Opaque | Vector) and wire.prefix:
            yield name, wire
        if isinstance(wire, Vector) and not isinstance(wire, ExtensionBlock):
            name, wire = f"{name}.0", wire.item
        if isinstance(wire, Nested):
            yield from ((f"{name}.{path}", inner) for path, inner in _fields(wire.kind, context))


def _largest(wire: Wire[Any], place: Place) -> str | None:
    """The fault that fills a field, with {} for its path."""
    if isinstance(wire, Opaque):
        return f"set:{{}}=01*{wire.most or min(256**wire.prefix - 1, _MOST_BYTES)}"
    if isinstance(wire, ExtensionBlock):
        size = _MOST_BYTES if place.side == CLIENT or not place.is_hello else 16_000
        return f"append:{{}}=fa00{size:04x}+00*{size}"
    if isinstance(wire, Vector) and isinstance(wire.item, Int):
        count = min(256**wire.prefix // wire.item.size - 200, 8000)
        return "append:{}=" + ",".join(["250"] * count)
    return None
