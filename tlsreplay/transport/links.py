"""The link of each transport that a side can be played over."""

from tlsreplay.protocol.conversation import Conversation
from tlsreplay.sides import Side
from tlsreplay.transport.dtls.link import DtlsLink
from tlsreplay.transport.dtls.recorded import RecordedDtlsLink
from tlsreplay.transport.link import Link, LinkSettings
from tlsreplay.transport.quic.link import QuicLink
from tlsreplay.transport.quic.recorded import RecordedQuicLink
from tlsreplay.transport.recorded import RecordedLink
from tlsreplay.transport.stream.link import StreamLink

LINKS: dict[str, type[Link]] = {"tls": StreamLink, "dtls": DtlsLink, "quic": QuicLink}

# For a recording of datagrams. A stream needs none: each of its steps says where its records end.
RECORDED_LINKS: dict[str, type[RecordedLink]] = {"dtls": RecordedDtlsLink, "quic": RecordedQuicLink}


def link_for(conversation: Conversation, side: Side, settings: LinkSettings) -> Link:
    return LINKS[conversation.handshake.transport.name](conversation, side, settings)
