"""Which of a rule's sources speaks for the version at hand."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tlsreplay.wire.registry import SSL3, TLS10, TLS11, TLS12, TLS13

# The RFCs that define a version. Every other RFC defines an extension, and holds for all of them.
_OF_VERSION = {
    TLS13: ("RFC 8446", "RFC 9846"),
    TLS12: ("RFC 5246",),
    TLS11: ("RFC 4346",),
    TLS10: ("RFC 2246",),
    SSL3: ("RFC 6101",),
}
# By the transport's name, and whether the version is 1.3.
_OF_TRANSPORT = {
    ("dtls", False): ("RFC 6347", "RFC 9146"),
    ("dtls", True): ("RFC 9147",),
    ("quic", True): ("RFC 9000", "RFC 9001"),
}
_SPECIFIC = {rfc for rfcs in (*_OF_VERSION.values(), *_OF_TRANSPORT.values()) for rfc in rfcs}
_NUMBERED_ALIKE = ["RFC 5246", "RFC 4346", "RFC 2246"]
# SSLv3 has the same sections as those, in chapters with other numbers.
_SSL3_CHAPTERS = {"6.2": "5.2", "7.1": "5.3", "7.2": "5.4", "7.4": "5.6", "8.1": "6.1"}
_AND_OLDER = " and older"


class Source(NamedTuple):
    rfc: str
    section: str


def parse(text: str) -> Iterator[Source]:
    for part in text.split(";"):
        source = Source(*part.strip().removesuffix(_AND_OLDER).split(" §"))
        yield source
        if part.strip().endswith(_AND_OLDER):
            yield from _older(source)


def _older(source: Source) -> Iterator[Source]:
    for rfc in _NUMBERED_ALIKE[_NUMBERED_ALIKE.index(source.rfc) + 1 :]:
        yield Source(rfc, source.section)
    if chapter := _SSL3_CHAPTERS.get(source.section[:3]):
        yield Source("RFC 6101", chapter + source.section[3:])


def for_version(sources: Sequence[Source], version: int, transport: str) -> list[Source]:
    """Those of the transport, or else of the version, an extension, or the nearest later version.

    The last is right for a rule such as the downgrade sentinel's, which TLS 1.3 lays on TLS 1.2.
    """
    version = version if version in _OF_VERSION else TLS13
    preferred = [
        _OF_TRANSPORT.get((transport, version == TLS13), ()),
        _OF_VERSION[version],
        tuple(source.rfc for source in sources if source.rfc not in _SPECIFIC),
        *(_OF_VERSION[later] for later in range(version + 1, TLS13 + 1)),
    ]
    choices = ([source for source in sources if source.rfc in rfcs] for rfcs in preferred)
    return next(filter(None, choices), [sources[0]])


def cited(sources: Sequence[Source]) -> str:
    """As in `RFC 5246 §7.4.3, §7.4.8; RFC 8422 §5.4`."""
    sections: dict[str, list[str]] = {}
    for rfc, section in sources:
        sections.setdefault(rfc, []).append(f"§{section}")
    return "; ".join(f"{rfc} {', '.join(listed)}" for rfc, listed in sections.items())
