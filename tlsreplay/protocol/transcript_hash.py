"""The handshake messages that signatures, binders and Finished cover (RFC 8446 §4.4.1)."""

from typing import NamedTuple

from tlsreplay.crypto.hashing import digest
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


class TranscriptHash:
    """It keeps the messages, since the hash function is only known later, and TLS 1.2 has many."""

    def __init__(self) -> None:
        self._messages: list[Hashed] = []
        self._main_handshake: list[Hashed] = []
        self.is_before_tls13 = False
        self.has_gap = False  # a message may be missing, so nothing can be checked against it

    def __bytes__(self) -> bytes:
        return b"".join(form_of(message, self.is_before_tls13) for message in self._messages)

    def add(self, message: Hashed) -> None:
        self._messages.append(message)

    def restart_for_retry(self, hash_name: str) -> None:
        """Replace the first ClientHello with its hash."""
        self._messages = [_MESSAGE_HASH + prefixed(3, digest(hash_name, bytes(self)))]

    def restart_for_authentication(self) -> None:
        """Go back to the end of the handshake, where each later authentication starts."""
        self._main_handshake = self._main_handshake or self._messages
        self._messages = list(self._main_handshake)
