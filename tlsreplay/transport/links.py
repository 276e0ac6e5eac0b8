"""The link of each transport that a side can be played over."""

from tlsreplay.protocol.conversation import Conversation
from tlsreplay.sides import Side
from tlsreplay.transport.dtls.link import DtlsLink
from tlsreplay.transport.link import Link, LinkSettings
from tlsreplay.transport.stream.link import StreamLink

LINKS: dict[str, type[Link]] = {"tls": StreamLink, "dtls": DtlsLink}


def link_for(conversation: Conversation, side: Side, settings: LinkSettings) -> Link:
    return LINKS[conversation.handshake.transport.name](conversation, side, settings)
