"""Each extension malformed, and removed, changed or added in a later hello or in an answer."""

from collections.abc import Iterator

from tlsreplay.double.scenarios.generated import places
from tlsreplay.double.scenarios.generated.places import Place
from tlsreplay.sides import CLIENT, SERVER
from tlsreplay.wire import messages as m
from tlsreplay.wire.registry import EXTENSIONS

# What the built-in hellos hold, by side and version.
_USUAL = {
    (CLIENT, "13"): "supported_groups signature_algorithms supported_versions key_share"
    " psk_key_exchange_modes",
    (CLIENT, "12"): "supported_groups signature_algorithms ec_point_formats encrypt_then_mac"
    " extended_master_secret session_ticket",
    (SERVER, "13"): "supported_versions key_share",
    (SERVER, "12"): "renegotiation_info",
}
_LISTS = {*_USUAL[CLIENT, "13"].split(), "ec_point_formats"}
# Others that a client may send, each with two well-formed bodies.
_OFFERS = {
    "server_name": ("000c0000096c6f63616c686f7374", "000d00000a6f746865722e74657374"),
    "alpn": ("000908687474702f312e31", "000c02683308687474702f312e31"),
    "max_fragment_length": ("04", "01"),
    "record_size_limit": ("4000", "0040"),
    "status_request": ("0100000000", "01000400020400+0000"),
    "heartbeat": ("01", "02"),
    "signature_algorithms_cert": ("0006040308040401", "00020807"),
    "certificate_authorities": ("000400023000", "000800023000+00023000"),
    "compress_certificate": ("020001", "02fa00"),
    "0xfa00": ("00", "01"),
}
# A client that offers none of these is rare, so they are no test of what it does unasked.
_COMMON = {*" ".join(_USUAL.values()).split(), "cookie", "post_handshake_auth"}


def lines() -> Iterator[str]:
    first = [place for place in places.full("13", "12") if place.is_hello]
    later = *places.after_retry(), *places.resumed("13"), *places.resumed("12")
    later = tuple(place for place in (*later, *places.renegotiated()) if place.is_hello)
    for place in *first, *later:
        yield from _usual(place)
        if place.side == CLIENT:
            yield from _offers(place) if place in later else _malformed(place)
    holders = m.EncryptedExtensions, m.CertificateRequest, m.Certificate
    others = [place for place in places.full("13") if place.kind in holders]
    for place in *first, *later, *others, Place(SERVER, "13", m.NewSessionTicket):
        yield from (_added(place, name) for name in EXTENSIONS.codes)


def _usual(place: Place) -> Iterator[str]:
    names = _USUAL[place.side, place.version].split()
    if place.kind is m.HelloRetryRequest:
        names = ["supported_versions", "cookie"]
    if place.version == "13" and place.variant == "-on-resumption":
        names.append("pre_shared_key")
    for name in names:
        path = f"{place.message}.extensions.{name}"
        yield place.line(f"survives/{name}-removed", f"remove-extension:{place.message}:{name}")
        yield place.line(f"survives/{name}-lengthened", f"lengthen:{path}")
        yield place.line(f"survives/{name}-twice", f"add-extension:{place.message}:{name}=00")
        for change in "short-body", "long-body":
            fault = f"wrong-length:{path}={change}"
            yield place.line(f"message-decodes/{name}-{change}", fault, "$any late several")
        for change in ("short", "long", "zero") if name in _LISTS and place.side == CLIENT else ():
            yield place.line(f"survives/{name}-length-{change}", f"wrong-length:{path}={change}")


def _malformed(place: Place) -> Iterator[str]:
    """Only a server that implements an extension looks into it."""
    for name, (body, _) in _OFFERS.items():
        for title, wrong in (
            ("cut", body[:-2]),
            ("lengthened", body + "00"),
            ("overrun", "ff" + body[2:]),
        ):
            yield place.line(
                f"survives/{name}-{title}", f"add-extension:{place.message}:{name}={wrong}"
            )


def _offers(place: Place) -> Iterator[str]:
    """The earlier hello has the first body, or lacks the extension."""
    rule = "second-hello" if place.variant == "-after-retry" else "survives"
    for name, (one, other) in _OFFERS.items():
        add, earlier = (
            f"add-extension:{place.message}:{name}=",
            f"add-extension:ClientHello#1:{name}={one}",
        )
        if place.variant == "-on-resumption":
            earlier = f"+add-extension:ClientHello:{name}={one}@1"
        yield place.line(f"{rule}/{name}-added", add + one, "several")
        yield place.line(f"{rule}/{name}-changed", add + other, f"{earlier} several")
        yield place.line(f"{rule}/{name}-removed", f"watch:{place.message}", f"{earlier} several")


def _added(place: Place, name: str) -> str:
    """With no body, which is right for some and malformed for the others."""
    fault = f"add-extension:{place.message}:{name}"
    is_answer = place.side == SERVER and place.kind not in (
        m.CertificateRequest,
        m.NewSessionTicket,
    )
    if not is_answer or name in _COMMON or name == "pre_shared_key":
        return place.line(f"survives/empty-{name}", fault)
    return place.line(f"extension-offered/empty-{name}", fault, f"lacks={name} $any late several")
