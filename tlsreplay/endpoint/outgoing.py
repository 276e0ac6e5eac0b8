"""A message on its way out, and the stages at which a fault can change it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol, TypeVar

from tlsreplay.endpoint.plugs import State, StepSource, Values
from tlsreplay.endpoint.script import Step
from tlsreplay.protocol.conversation import Conversation
from tlsreplay.sides import Side
from tlsreplay.transport.link import Link
from tlsreplay.transport.sealable import Sealable
from tlsreplay.wire import messages as m

T = TypeVar("T")


class Inserted(NamedTuple):
    """Something extra to send. With no message it is the content of one record, and is not read."""

    message: m.Message | None
    content_type: int = 0
    data: bytes = b""


class Order(NamedTuple):
    """When and how often a message is sent, and what is sent around it."""

    before: tuple[Inserted, ...] = ()
    within: tuple[Inserted, ...] = ()  # after its first byte
    after: tuple[Inserted, ...] = ()
    copies: int = 1
    dropped: bool = False  # it is not sent, but the handshake goes on as if it had been
    delayed: bool = False  # the same, until the next message has been sent
    stop_state: State | None = None  # the state in which the endpoint stops after it

    @property
    def is_sent(self) -> bool:
        return self.copies > 0 and not (self.dropped or self.delayed)


class Transform:
    """Each method is a stage, and is given what the transforms before this one made of it.

    A stage may be run more than once, so it has no effects. This base changes nothing.
    """

    def before_signing(self, out: "Outgoing", message: m.Message) -> m.Message:
        """Signatures and binders are computed again after this."""
        return message

    def after_signing(self, out: "Outgoing", message: m.Message) -> m.Message:
        return message

    def before_encoding(self, out: "Outgoing", message: m.Message) -> m.Message:
        """The peer is sent this, while our side goes on as if nothing had changed."""
        return message

    def encoding(self, out: "Outgoing", message: m.Message, data: bytes) -> bytes:
        return data

    def order(self, out: "Outgoing", order: Order) -> Order:
        return order

    def framing(self, out: "Outgoing", message: Sealable) -> Sealable:
        """This is where the transforms of records and datagrams are added."""
        return message


@dataclass(frozen=True)
class Outgoing:
    conversation: Conversation
    step: Step
    message: m.Message  # before any transform
    source: StepSource
    values: Values
    transforms: tuple[Transform, ...] = ()
    is_late: bool = False  # it was delayed, and its turn has now come
    _results: dict[Transform, Any] = field(default_factory=dict)

    @property
    def side(self) -> Side:
        return self.step.sender

    def once(self, transform: Transform, compute: Callable[[], T]) -> T:
        """For the part of a transform that does have effects, such as drawing random bytes."""
        if transform not in self._results:
            self._results[transform] = compute()
        result: T = self._results[transform]
        return result

    def before_signing(self) -> m.Message:
        return self._through(self.message, lambda each, value: each.before_signing(self, value))

    def after_signing(self, message: m.Message) -> m.Message:
        return self._through(message, lambda each, value: each.after_signing(self, value))

    def before_encoding(self, message: m.Message) -> m.Message:
        return self._through(message, lambda each, value: each.before_encoding(self, value))

    def encode(self, message: m.Message) -> bytes:
        shown = self.before_encoding(message)
        return self._through(shown.encode(), lambda each, data: each.encoding(self, shown, data))

    def order(self) -> Order:
        order = self._through(Order(), lambda each, value: each.order(self, value))
        return order._replace(before=(), delayed=False) if self.is_late else order

    def framing(self, message: Sealable) -> Sealable:
        return self._through(message, lambda each, value: each.framing(self, value))

    def _through(self, value: T, stage: Callable[[Transform, T], T]) -> T:
        for transform in self.transforms:
            value = stage(transform, value)
        return value


class Rehearser(Protocol):
    """Shows what a message would become on the wire, and sends nothing."""

    @property
    def link(self) -> Link: ...

    def preview(self, out: Outgoing) -> list[Sealable]: ...


class FaultInjector:
    """Chooses the transforms of each message. This base has none."""

    def transforms_for(self, out: Outgoing) -> tuple[Transform, ...]:
        return ()

    def sending(self, out: Outgoing, sender: Rehearser) -> None:
        """Told of each message, before any of it or of what is inserted before it is written."""

    def end_of_flight(self, sender: Rehearser) -> None:
        """Told that what has been written is going to the peer."""
