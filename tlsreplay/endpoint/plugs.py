"""What is plugged into an Endpoint: what to send, and which values to choose."""

from typing import Literal

from tlsreplay.endpoint.script import Step
from tlsreplay.protocol.keys.schedule import Signed
from tlsreplay.transport.events import Event
from tlsreplay.transport.protection import Plaintext, Protection
from tlsreplay.wire import messages as m

State = Literal[
    "waiting",  # for something that the peer has to send, until the deadline
    "waiting briefly",  # for something that the peer need not send, and so only for a second
    "waiting for a pause",  # in the peer's data, which shows that its request or reply is whole
    "closing",  # all is sent, but the peer's last words may still come
    "closed",
    "reset",
]


class FatalAlert(Exception):
    """The handshake cannot go on, and ends with this alert."""

    def __init__(self, alert: str, reason: str) -> None:
        super().__init__(reason)
        self.alert = alert


class StepSource:
    """Says what to send next. Either method may raise FatalAlert."""

    state: State = "waiting"  # what it means when `next` returns None

    def next(self) -> Step | None:
        raise NotImplementedError

    def received(self, event: Event) -> None:
        """Told of each message from the peer."""

    def example(self, kind: type[m.Message]) -> m.Message | None:
        """A message of this kind as we would send it now, if we have one."""
        return None


class Values:
    """Supplies what a sender is free to choose. This base keeps what was recorded."""

    def sign(self, message: Signed) -> Signed:
        return message

    def with_dependent_values(self, original: m.Message, edited: m.Message) -> m.Message:
        """The edited message, with the values that depend on the changed ones made to fit."""
        return edited

    def with_nonce_and_padding(self, protection: Protection, plain: Plaintext) -> Plaintext:
        """The record with its nonce and padding."""
        # Once a replay has diverged, it may send what the recording has no such values for.
        return plain if protection.can_keep(plain) else protection.choose(plain, bytes)
