"""Each message that a built-in side sends, in each kind of handshake, from the order tables."""

from collections.abc import Iterator
from typing import NamedTuple

from tlsreplay.protocol import order
from tlsreplay.sides import CLIENT, SERVER, SIDES, Side
from tlsreplay.wire import messages as m

# What makes a built-in side send an optional message. With None, nothing does.
_OPTIONAL: dict[tuple[Side, type[m.Message]], str | None] = {
    (SERVER, m.CertificateRequest): "--request-cert",
    (SERVER, m.CertificateStatus): None,
    (CLIENT, m.Certificate): "$auth",
    (CLIENT, m.CertificateVerify): "$auth",
    (CLIENT, m.EndOfEarlyData): "$early",
    (CLIENT, m.EncryptedExtensions): None,
    (CLIENT, m.NextProtocol): None,
}


class Place(NamedTuple):
    side: Side
    version: str
    kind: type[m.Message]
    words: str = ""  # those that bring it about
    variant: str = ""  # how the names of its scenarios end
    number: str = ""  # as in #2
    connection: str = ""  # as in @2
    # The messages of its side that the tables may admit just before it.
    rivals: frozenset[type[m.Message]] = frozenset()

    @property
    def message(self) -> str:
        return self.kind.__name__ + self.number

    @property
    def is_hello(self) -> bool:
        return issubclass(self.kind, m.ClientHello | m.ServerHello)

    def line(self, title: str, fault: str, words: str = "") -> str:
        head = f"{self.side[0].upper()} {self.version} {title}{self.variant}"
        return f"{head} {fault}{self.connection} {self.words} {words}"


def full(*versions: str) -> Iterator[Place]:
    """In a full handshake, and the application data after it."""
    for version in versions:
        yield Place(CLIENT, version, m.ClientHello, "$one-hello", number="#1")
        yield Place(SERVER, version, m.ServerHello)
        yield from _in_table(order.TLS13 if version == "13" else order.FULL, version)
        yield from (Place(side, version, m.ApplicationData, number="#1") for side in SIDES)


def after_retry() -> Iterator[Place]:
    yield Place(SERVER, "13", m.HelloRetryRequest, "--retry")
    yield Place(SERVER, "13", m.ServerHello, "--retry", "-after-retry")
    yield Place(CLIENT, "13", m.ClientHello, "--retry", "-after-retry", "#2")


def resumed(version: str) -> Iterator[Place]:
    hellos = Place(CLIENT, version, m.ClientHello), Place(SERVER, version, m.ServerHello)
    for place in *hellos, *_in_table(order.TLS13 if version == "13" else order.RESUMED, version):
        if (place.side, place.kind) not in _OPTIONAL and place.kind not in _ONLY_IN_FULL:
            words, connection = (
                ("--resume", "") if place.side == CLIENT else ("peer:--resume", "@2")
            )
            yield place._replace(words=words, variant="-on-resumption", connection=connection)


def renegotiated() -> Iterator[Place]:
    for place in full("12"):
        if (
            place.kind not in (m.ApplicationData, m.CertificateRequest)
            and "$auth" not in place.words
        ):
            words = "$renegotiate $no-session" if place.side == SERVER else "$renegotiate"
            yield place._replace(words=words, variant="-in-renegotiation", number="#2")


_ONLY_IN_FULL = m.Certificate, m.CertificateVerify, m.NewSessionTicket


def _in_table(table: order.Table, version: str) -> Iterator[Place]:
    rivals: set[type[m.Message]] = set()
    for index, row in enumerate(table):
        if index and table[index - 1].sender != row.sender:
            rivals.clear()
        if (words := _OPTIONAL.get((row.sender, row.kind), "")) is not None:
            yield Place(row.sender, version, row.kind, words, rivals=frozenset(rivals))
        if (row.sender, row.kind) in _OPTIONAL or row.kind is m.NewSessionTicket:
            rivals.add(row.kind)
        else:
            rivals.clear()
