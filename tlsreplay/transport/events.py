"""What every transport makes of a sender's bytes: messages, each with its place among those."""

from enum import Enum, auto
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

from tlsreplay.protocol.conversation import Conversation
from tlsreplay.protocol.keys.secrets import Epoch
from tlsreplay.protocol.problems import LazySteps, Problem, broken
from tlsreplay.protocol.rules.catalogue import RULES
from tlsreplay.protocol.transcript_hash import Hashed
from tlsreplay.sides import Side
from tlsreplay.transport.protection import Plaintext
from tlsreplay.wire import messages as m
from tlsreplay.wire.codec import Context, DecodeError, TooShort
from tlsreplay.wire.registry import HANDSHAKE, SSL2, TLS13

if TYPE_CHECKING:
    from tlsreplay.transport.dtls.records import HeaderForm

_KEY_CHANGES_BY_NAME = {"ChangeCipherSpec": m.ChangeCipherSpec(), "KeyUpdate": m.KeyUpdate()}
_MALFORMED_CCS = RULES["message-decodes"].by("RFC 8446 §5", "unexpected_message")


class ReceivedRecord(NamedTuple):
    """A record as it was read. Its offsets count all the bytes that its sender has sent."""

    start: int  # of its header
    body: int  # of the first byte that carries content
    end: int
    plain: Plaintext  # if it could not be opened, the record as it stands
    epoch: Epoch = Epoch.PLAINTEXT
    packet_header: int = 0  # in QUIC, the content starts with a header of so many bytes
    form: "HeaderForm | None" = None  # in DTLS, once it has opened

    def stream_offset(self, offset: int) -> int:
        """Where a byte of its content lies. In a compressed record that can only be estimated."""
        if self.plain.compressed and self.plain.data:
            offset = offset * len(self.plain.compressed) // len(self.plain.data)
        return self.body + offset


class Fragment(NamedTuple):
    """The part of a record's content that belongs to one message."""

    record: ReceivedRecord
    start: int
    end: int


class StreamPart(NamedTuple):
    """The data of one of QUIC's STREAM frames."""

    stream: int
    offset: int
    data: bytes


class Unread(Enum):
    """What an `Unreadable` stands for."""

    MESSAGE = auto()  # that does not decode, or is cut short
    RECORD = auto()  # that is broken or cut short, or holds no message
    CIPHERTEXT = auto()  # of a record that could not be opened


class Event(NamedTuple):
    sender: Side
    message: m.Message
    fragments: tuple[Fragment, ...]
    problems: list[Problem]
    unread: Unread | None = None
    subject: str | None = None  # what to call an Unreadable message
    offset: int = 0  # where in it decoding stopped
    # Timing decides whether it is there: it is a repeat, an acknowledgement or a dropped datagram.
    is_incidental: bool = False
    streams: tuple[StreamPart, ...] = ()
    trace: tuple[LazySteps, ...] = ()  # what the key schedule computed for it

    @property
    def name(self) -> str:
        return self.subject or self.message.name

    def stream_offset(self, offset: int) -> int:
        """Where a byte of the message lies in its sender's stream."""
        for record, start, end in self.fragments:
            if offset < end - start:
                return record.stream_offset(start + offset)
            offset -= end - start
        return self.fragments[-1].record.end - 1


def deliver(
    conversation: Conversation,
    sender: Side,
    content_type: int,
    raw: bytes,
    epoch: Epoch,
    hashed: Hashed | None = None,
    fragments: tuple[Fragment, ...] = (),
) -> Event:
    """Decode one whole message and have it accepted. SSL2 stands as an SSLv2 hello's type."""
    hashed = hashed or raw
    try:
        message, problems = _decoded(content_type, raw, conversation.handshake.context)
    except DecodeError as error:
        if meant := _KEY_CHANGES_BY_NAME.get(error.path[0]):  # or no later record would open
            found = [broken("message-decodes", None, error.reason)]
            is_tls13 = conversation.handshake.version_at_hand == TLS13
            if is_tls13 and isinstance(meant, m.ChangeCipherSpec):
                found = [found[0]._replace(rule=_MALFORMED_CCS)]
            problems = conversation.accept(sender, meant, hashed, epoch, found)
        else:
            hashed = hashed if content_type in (HANDSHAKE, SSL2) else None
            problems = [conversation.accept_malformed(sender, hashed, error.reason)]
        subject = ".".join(error.path)
        message = m.Unreadable(raw)
        return Event(sender, message, fragments, problems, Unread.MESSAGE, subject, error.offset)
    problems = conversation.accept(sender, message, hashed, epoch, problems)
    return Event(sender, message, fragments, problems, trace=conversation.keys.take_trace())


@cache
def _with_bounds(context: Context) -> Context:
    return context._replace(bounds=True)


def _decoded(content_type: int, raw: bytes, context: Context) -> tuple[m.Message, list[Problem]]:
    """A vector that is too short breaks a rule, but the message can still be followed."""
    if content_type == SSL2:
        return m.decode_as(m.SSLv2ClientHello, raw, Context()), []
    if content_type != HANDSHAKE:
        return m.decode(content_type, raw, context), []
    try:
        return m.decode(content_type, raw, _with_bounds(context)), []
    except TooShort as error:
        message = m.decode(content_type, raw, context)
        path = ".".join(node.name for node in message.layout().path_to(error.offset))
        return message, [broken("vector-length", path, error.reason)]
