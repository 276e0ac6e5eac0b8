"""One side's end of a transport. It turns bytes into messages and back, and has no clock."""

import os
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from tlsreplay.protocol.conversation import Conversation
from tlsreplay.protocol.keys.secrets import TrafficKeys
from tlsreplay.protocol.transcript_hash import Hashed
from tlsreplay.sides import Side
from tlsreplay.transport.events import Event
from tlsreplay.transport.sealable import Choose, Sealable
from tlsreplay.wire import messages as m

DEFAULT_MTU = 1200


class LinkSettings(NamedTuple):
    choose: Choose
    mtu: int = DEFAULT_MTU
    # The rest is for QUIC.
    random: Callable[[str, int], bytes] = lambda label, size: os.urandom(size)
    quic_version: int | None = None  # the only one to speak
    validates_address: bool = False  # a server answers the first packet with a Retry
    updates_keys: bool = False  # once, before its data


class Link:
    """A transport's link overrides what it needs. The defaults suit one that loses nothing.

    Each `now` is in seconds, from any start.
    """

    def __init__(self, conversation: Conversation, side: Side, settings: LinkSettings) -> None:
        self.conversation, self.side, self.settings = conversation, side, settings
        self.is_stopped = False  # once set, it sends nothing more of its own accord

    # What comes in

    @staticmethod
    def attempt_in(datagram: bytes) -> bytes | None:
        """For a listener: None unless a client may open a connection with this datagram.

        Otherwise what tells this attempt from a later one, or as much of that as it holds.
        """
        return None

    def receive(self, data: bytes, now: float) -> Iterator[Event]:
        """Yields each message as the conversation accepts it. `data` may be empty.

        What is repeated, acknowledged or dropped is yielded too, as incidental.
        """
        raise NotImplementedError

    @property
    def is_within_record(self) -> bool:
        """Whether the peer has begun a record and not finished it."""
        return False

    # What goes out

    def completed(self, message: m.Message) -> m.Message:
        """With what this transport puts into the handshake. Faults act after that."""
        return message

    def alert_for(self, name: str) -> m.Alert:
        """What to refuse with. The name may be that of an error of the transport's own."""
        return m.Alert.named(name)

    def can_seal(self, keys: TrafficKeys) -> bool:
        """Whether their secret is known. Asking settles which of its candidates that is."""
        raise NotImplementedError

    def fitted(self, message: Sealable) -> Sealable:
        """With this transport's record version and choice of keys. Faults act after that."""
        return message

    def send(self, message: Sealable) -> bytes | Hashed:
        """Returns what stands for the message in the handshake hash."""
        raise NotImplementedError

    def rehearse(self, messages: Iterable[Sealable]) -> list[bytes]:
        """What these would become on the wire, which shows whether a fault changes anything."""
        raise NotImplementedError

    def owed(self) -> Iterable[m.Message]:
        """The link's own messages, such as ACKs. The endpoint sends them through the faults."""
        return ()

    @property
    def blocked_on(self) -> str | None:
        """What has to come before the next message may be sent, in words."""
        return None

    def assume_received(self, peer: "Link") -> None:
        """For `edit`, where neither side reads: the peer is to acknowledge what has been sent."""

    @property
    def is_over(self) -> bool:
        """Whether the transport itself is closed, so that nothing more can come."""
        return False

    def expect_flaw(self) -> None:
        """The next message has a fault."""

    @property
    def has_outlived_flaw(self) -> bool:
        """Whether the peer has shown that it processed that message, and did not close."""
        return False

    def abandon(self, alert: m.Alert) -> None:
        """This alert was just sent to a silent peer, which may not have got to its keys."""

    def to_send(self, now: float) -> list[bytes]:
        """What is ready since the last call: one item for each datagram, or for each write."""
        raise NotImplementedError

    # Time

    def next_timeout(self) -> float | None:
        """When to call `on_timeout`. None unless silence would mean that something is lost."""
        return None

    def on_timeout(self, now: float) -> None:
        """Make ready again what may have been lost."""

    @property
    def linger(self) -> float:
        """How many seconds more to stay at the end, in case the peer asks for a flight again."""
        return 0
