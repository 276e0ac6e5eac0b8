"""What QUIC says for itself, in the form of messages, so that every view can show it."""

from collections import Counter
from contextlib import suppress

from tlsreplay.transport.quic import frames
from tlsreplay.transport.quic.packets import Kind, Packet
from tlsreplay.transport.quic.protection import Unprotected
from tlsreplay.wire import messages as m
from tlsreplay.wire.codec import DecodeError, Node
from tlsreplay.wire.quic import Fields, moved
from tlsreplay.wire.registry import FATAL, QUIC_VERSIONS

_ORDERLY = frames.ERRORS["NO_ERROR"], frames.ERRORS["APPLICATION_ERROR"]


class ClearPacket(m.Message):
    """A Retry, a Version Negotiation or a Stateless Reset."""

    title: str
    data: bytes
    nodes: tuple[Node, ...]

    def __init__(self, title: str, data: bytes, nodes: tuple[Node, ...]) -> None:
        self.__dict__.update(title=title, data=data, nodes=nodes)

    @property
    def name(self) -> str:
        return self.title

    def encode(self) -> bytes:
        return self.data

    def layout(self) -> Node:
        return Node(self.name, "struct", self, 0, len(self.data), self.nodes)


class OpenedPacket(m.Message):
    """Its frames are decoded again whenever they are wanted, since a file may hold millions."""

    packet: Packet
    opened: Unprotected

    def __init__(self, packet: Packet, opened: Unprotected) -> None:
        self.__dict__.update(packet=packet, opened=opened)

    @property
    def name(self) -> str:
        return f"{self.packet.kind} packet"

    @property
    def caption(self) -> str:
        names = Counter(frame.name for frame in self.frames())
        listed = (name if count == 1 else f"{count} {name}" for name, count in names.items())
        about = [f"number {self.opened.number}"]
        if self.packet.version:
            about.append(QUIC_VERSIONS.name(self.packet.version))
        if self.opened.generation:
            about.append(f"key update {self.opened.generation}")
        return f"{', '.join(about)}: {', '.join(listed)}"

    def encode(self) -> bytes:
        return self.opened.data

    def layout(self) -> Node:
        data, number_at, frames_at, number, *_ = self.opened
        header = Fields(data)
        header.opaque("flags", 1)
        if self.packet.kind is Kind.ONE_RTT:
            header.opaque("destination_connection_id", number_at - 1)
        fields = (
            *header.nodes,
            *self.packet.fields[1:],
            Node("packet_number", "number", number, number_at, frames_at),
            Node("frames", "list", None, frames_at, len(data), tuple(self.frames())),
        )
        return Node(self.name, "struct", self, 0, len(data), fields)

    def frames(self) -> list[Node]:
        found = []
        with suppress(DecodeError):  # the reader has said so
            for frame in frames.frames_in(self.opened.data, self.opened.frames_at):
                found.append(frame)  # one by one, to keep those before an exception
        return found


class ConnectionClose(m.Alert):
    """It counts as a fatal alert if it carries one, or a transport error."""

    data: bytes
    frame: Node

    def __init__(self, packet: bytes, frame: Node) -> None:
        self.__dict__.update(data=packet[frame.start : frame.end], frame=moved(frame, -frame.start))

    @property
    def name(self) -> str:
        return "CONNECTION_CLOSE"

    @property
    def code(self) -> int | None:
        """None if the application has closed the connection, with a code of its own."""
        return frames.values(self.frame).get("error_code")

    @property
    def alert(self) -> m.Alert | None:
        """The one that it carries (RFC 9001 §4.8)."""
        description = (self.code or 0) - frames.CRYPTO_ERROR
        return m.Alert(FATAL, description) if 0 <= description <= 0xFF else None

    @property
    def fatal(self) -> bool:
        return self.code is not None and self.code not in _ORDERLY

    @property
    def reason(self) -> str:
        return frames.ERRORS.name(
            frames.ERRORS["APPLICATION_ERROR"] if self.code is None else self.code
        )

    @property
    def caption(self) -> str:
        code, *_, phrase = (field.value for field in self.frame.children)
        text = f"application error code {code:#x}" if self.code is None else self.reason
        return f"{text}: {phrase[:100].decode('utf-8', 'backslashreplace')}" if phrase else text

    def encode(self) -> bytes:
        return self.data

    def layout(self) -> Node:
        return self.frame
