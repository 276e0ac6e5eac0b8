"""The handshake messages that signatures, binders and Finished cover (RFC 8446 §4.4.1)."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from tlsreplay.crypto.steps import Hash, Inputs, Step
from tlsreplay.sides import Side
from tlsreplay.wire.codec import prefixed

_MESSAGE_HASH = b"\xfe"


class ByVersion(NamedTuple):
    """A message that DTLS 1.3 hashes with TLS's header, and earlier versions with their own.

    A transport gives both forms, since the hellos are hashed before the version is known.
    """

    tls13: bytes
    earlier: bytes


# What stands for one message in the hash. Its transport says so, and the hash changes no byte.
Hashed = bytes | ByVersion


def form_of(hashed: Hashed, before_tls13: bool = False) -> bytes:
    if isinstance(hashed, ByVersion):
        return hashed.earlier if before_tls13 else hashed.tls13
    return hashed


class HashedMessage(NamedTuple):
    sender: Side
    name: str
    forms: Hashed

    def __str__(self) -> str:
        return f"the {self.sender}'s {self.name}"


@dataclass(eq=False, repr=False)
class Messages(Step):
    """The handshake up to some point. After a retry, an input stands for the first ClientHello."""

    messages: tuple[HashedMessage, ...]
    is_before_tls13: bool
    later: Callable[[], list[HashedMessage]] = list  # those that have been hashed since

    @property
    def operation(self) -> str:
        return ", ".join([*self.inputs, *(message.name for message in self.messages)])

    def compute(self) -> bytes:
        first = b"".join(step.value for step in self.inputs.values())
        return first + b"".join(form_of(m.forms, self.is_before_tls13) for m in self.messages)


class MessageHash(Hash):
    def compute(self) -> bytes:
        return _MESSAGE_HASH + prefixed(3, super().compute())


class TranscriptHash:
    """It keeps the messages, since the hash function is only known later, and TLS 1.2 has many."""

    def __init__(self) -> None:
        self._first_hello: Inputs = {}
        self._messages: list[HashedMessage] = []
        self._main_handshake: list[HashedMessage] = []
        self.is_before_tls13 = False
        self.has_gap = False  # a message may be missing, so nothing can be checked against it

    def __bytes__(self) -> bytes:
        return self.so_far().value

    def so_far(self) -> Messages:
        every, count = self._messages, len(self._messages)
        return Messages(
            "", self._first_hello, tuple(every), self.is_before_tls13, lambda: every[count:]
        )

    def add(self, sender: Side, name: str, message: Hashed) -> None:
        if message:
            self._messages.append(HashedMessage(sender, name, message))

    def copy(self) -> "TranscriptHash":
        other = TranscriptHash()
        other._first_hello, other._messages = self._first_hello, list(self._messages)
        return other

    def restart_for_retry(self, hash_name: str) -> None:
        """Replace the first ClientHello with its hash."""
        hashed = MessageHash("message_hash", {"messages": self.so_far()}, hash_name)
        self._first_hello, self._messages = {hashed.name: hashed}, []

    def restart_for_authentication(self) -> None:
        """Go back to the end of the handshake, where each later authentication starts."""
        self._main_handshake = self._main_handshake or self._messages
        self._messages = list(self._main_handshake)
