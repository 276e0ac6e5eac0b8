"""Faults that change which messages are sent, and in what order."""

from typing import Any, ClassVar

from tlsreplay.double.faults.arguments import Insertion
from tlsreplay.double.faults.fault import ONLY_TLS, WITH_RECORDS, Fault, Rank
from tlsreplay.endpoint.outgoing import Inserted, Order, Outgoing
from tlsreplay.endpoint.script import CLOSE
from tlsreplay.wire import messages as m
from tlsreplay.wire.codec import Context, DecodeError, prefixed
from tlsreplay.wire.registry import ALERTS, HANDSHAKE, HANDSHAKE_TYPES

# What is lost if a peer completes a handshake without each of these.
_WITHOUT = {
    "Certificate": "Anyone can be its peer, with no certificate at all.",
    "CertificateVerify": "Anyone can pose as the holder of any certificate, without its key.",
    "ServerKeyExchange": "The key exchange is not the negotiated one, so forward secrecy is lost.",
    "Finished": "Nothing proves that the handshake has not been changed on the way.",
}


class Delivery(Fault):
    """Decides whether and when a message is sent."""

    sets: ClassVar[dict[str, Any]]  # these fields of its Order

    @property
    def excludes(self) -> object:
        return self.message, self.nth_message

    def order(self, out: Outgoing, order: Order) -> Order:
        return order._replace(**self.sets)


class Drop(Delivery):
    syntax, sets = "drop:MESSAGE", {"dropped": True}

    @property
    def bypasses(self) -> str | None:
        return _WITHOUT.get(self.message or "")


class Repeat(Delivery):
    syntax, sets = "repeat:MESSAGE", {"copies": 2}
    follows_message = True


class Delay(Delivery):
    syntax, sets = "delay:MESSAGE", {"delayed": True}


class Stop(Delivery):
    has_right_answer = False


class Stall(Stop):
    syntax, sets = "stall:MESSAGE", {"copies": 0, "stop_state": "waiting"}


class Close(Stop):
    syntax, sets = "close:MESSAGE", {"copies": 0, "stop_state": "closing"}


class Reset(Stop):
    syntax, sets = "reset:MESSAGE", {"copies": 0, "stop_state": "reset"}
    transports = ONLY_TLS


class AlertInstead(Stop):
    syntax, sets = "alert:MESSAGE:DESCRIPTION", {"stop_state": "closing"}
    rank = Rank.LAST
    description: int

    def after_signing(self, out: Outgoing, message: m.Message) -> m.Message:
        level = m.Alert.named(ALERTS.names.get(self.description, "internal_error")).level
        return m.Alert(level, self.description)


class NoCloseNotify(Fault):
    syntax = "no-close-notify"
    unapplied = "the handshake did not get that far"
    has_right_answer = False
    transports = WITH_RECORDS

    def order(self, out: Outgoing, order: Order) -> Order:
        return order._replace(dropped=True) if out.message == CLOSE else order

    def counts_as_applied(self, out: Outgoing) -> bool:
        return isinstance(out.message, m.Finished)  # a recording may have none to leave out


class NoChangeCipherSpec(Fault):
    """Unlike `drop`, this applies also if the peer refuses before one is due."""

    syntax = "no-change-cipher-spec"
    unapplied = "no hello was sent"
    transports = WITH_RECORDS

    def order(self, out: Outgoing, order: Order) -> Order:
        is_one = isinstance(out.message, m.ChangeCipherSpec)
        return order._replace(dropped=True) if is_one else order

    def counts_as_applied(self, out: Outgoing) -> bool:
        return isinstance(out.message, m.ClientHello | m.ServerHello)


class Watch(Fault):
    """Changes nothing. The peer's reaction is read from this message on."""

    syntax = "watch:MESSAGE"
    is_harmless = True

    def counts_as_applied(self, out: Outgoing) -> bool:
        return True


class Insert(Fault):
    syntax = "insert:MESSAGE:WHAT"
    place: ClassVar[str] = "before"  # a field of Order
    what: Insertion

    def order(self, out: Outgoing, order: Order) -> Order:
        extra = self.what.ready or out.once(self, lambda: self._made_up(out))
        extras = getattr(order, self.place) + (extra,) * self.what.times
        return order._replace(**{self.place: extras})

    def _made_up(self, out: Outgoing) -> Inserted:
        kind, body = self.what.kind, self.what.body
        if body is None and (example := out.source.example(kind)):
            return Inserted(example)
        return _with_body(kind, body or b"", out.conversation.handshake.context)


class InsertAfter(Insert):
    syntax, place = "insert-after:MESSAGE:WHAT", "after"
    follows_message = True


class Interleave(Insert):
    syntax, place = "interleave:MESSAGE:WHAT", "within"
    transports = ONLY_TLS


def _with_body(kind: type[m.Message], body: bytes, context: Context) -> Inserted:
    """A body that does not decode here is sent all the same, under its message's type."""
    if kind is m.ChangeCipherSpec:
        return Inserted(m.ChangeCipherSpec())
    if kind.content_type != HANDSHAKE:
        try:
            return Inserted(m.decode(kind.content_type, body, context))
        except DecodeError:
            return Inserted(None, kind.content_type, body)
    msg_type = HANDSHAKE_TYPES["ServerHello" if kind is m.HelloRetryRequest else kind.__name__]
    try:
        return Inserted(m.decode(HANDSHAKE, bytes([msg_type]) + prefixed(3, body), context))
    except DecodeError:
        return Inserted(m.UnknownHandshake(msg_type, body))
