"""What every fault has. A kind of fault is a subclass that overrides a stage of `Transform`."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, field
from enum import IntEnum
from typing import ClassVar, dataclass_transform

from tlsreplay.endpoint.outgoing import Outgoing, Transform
from tlsreplay.wire import compression
from tlsreplay.wire import messages as m
from tlsreplay.wire.codec import DecodeError

KINDS: dict[str, type["Fault"]] = {}

# Sets of transports, by their names.
ANY_TRANSPORT = frozenset({"tls", "dtls", "quic"})
WITH_RECORDS, ONLY_TLS, ONLY_DTLS = map(frozenset, ({"tls", "dtls"}, {"tls"}, {"dtls"}))
WITH_DATAGRAMS, ONLY_QUIC = frozenset({"dtls", "quic"}), frozenset({"quic"})


class Rank(IntEnum):
    """Within a stage, faults apply by rank, and then in the order in which they were given."""

    FIRST = 0
    USUAL = 1
    LAST = 2


@dataclass_transform(frozen_default=True)
class _Fields(Transform):
    def __init_subclass__(cls) -> None:
        dataclass(frozen=True, repr=False)(cls)


class Fault(_Fields):
    """Its own fields are the words in capitals of its syntax, except for MESSAGE."""

    syntax: ClassVar[str] = ""  # arguments.py reads each of those words
    unapplied: ClassVar[str] = "no {} was due"  # why it may never apply; {} stands for MESSAGE
    transports: ClassVar[frozenset[str]] = ANY_TRANSPORT
    rank: ClassVar[Rank] = Rank.USUAL
    usual_subject: ClassVar[str] = "Records"  # what it changes, if it names no message
    is_harmless: ClassVar[bool] = False  # it changes only how bytes travel, which is mostly legal
    follows_message: ClassVar[bool] = False  # what is wrong comes after its message

    _: KW_ONLY
    spec: str  # as it was given, which may be `break:RULE`
    message: str | None = None  # the name of the only message that it applies to
    nth_message: int | None = None  # counted from 1, as is the next
    nth_connection: int | None = None
    is_setup: bool = False  # it is legal, and only prepares for another fault
    is_hidden: bool = field(default=False, compare=False)  # by another fault, in one connection

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "syntax" in vars(cls):
            KINDS[cls.kind()] = cls

    def __str__(self) -> str:
        return self.spec

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.spec}>"

    @classmethod
    def kind(cls) -> str:
        return cls.syntax.partition(":")[0]

    @property
    def subject(self) -> str:
        return self.message or self.usual_subject

    @property
    def has_right_answer(self) -> bool:
        """False if what a peer does about it is the peer's own policy."""
        return True

    @property
    def bypasses(self) -> str | None:
        """What is lost if a peer goes along, where the fault gets round a proof or a secret."""
        return None

    @property
    def excludes(self) -> object:
        """What it decides that no other fault may decide too, if anything."""
        return None

    def prepare(self, out: Outgoing) -> None:
        """Change what the connection goes on with. Unlike a stage, this is called just once."""

    def counts_as_applied(self, out: Outgoing) -> bool:
        """Whether to send this message is to apply the fault, even if no stage changes it."""
        return False

    def never_applied(self, why: str | None = None) -> str:
        subject = f"{self.message}#{self.nth_message}" if self.nth_message else self.message
        usual = "another fault hides it" if self.is_hidden else self.unapplied.format(subject)
        return f"the fault {self.spec} never applied: {why or usual}"

    def uncompressed(
        self, message: m.Message, change: Callable[[m.Message], m.Message]
    ) -> m.Message:
        """A compressed certificate is changed as the Certificate that it holds."""
        if not isinstance(message, m.CompressedCertificate) or self.message == message.name:
            return change(message)
        try:
            held = compression.decompress(message)
        except DecodeError:
            return change(message)
        changed = change(held)
        if changed != held and isinstance(changed, m.Certificate):
            return compression.compress(changed, message.algorithm)
        return message if changed == held else changed


class Edit(Fault):
    """Changes what a message says. Its lengths, signature and binders follow."""

    def edit(self, out: Outgoing, message: m.Message) -> m.Message:
        raise NotImplementedError

    def before_signing(self, out: Outgoing, message: m.Message) -> m.Message:
        return self.uncompressed(message, lambda held: self.edit(out, held))


def flipped(data: bytes, index: int = -1) -> bytes:
    """With one bit changed, by default in the last byte, which a short comparison would miss."""
    changed = bytearray(data)
    if changed:
        changed[index] ^= 1
    return bytes(changed)
