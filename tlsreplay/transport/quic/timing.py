"""The two rules that only the order of the two directions can show.

Wherever on the path a capture is made, an answer comes after what it answers. But a file may be
merged or shuffled, so its order counts only if no packet is missing, repeated or out of place.
"""

from collections.abc import Iterator

from tlsreplay.protocol.conversation import Conversation
from tlsreplay.protocol.problems import Problem, broken, note
from tlsreplay.sides import CLIENT, SERVER, SIDES, Side
from tlsreplay.transport.quic.packets import Kind, Packet
from tlsreplay.transport.quic.spaces import Space
from tlsreplay.wire.codec import Node

AMPLIFICATION = 3  # RFC 9000 §8.1


class Timing:
    def __init__(self, conversation: Conversation, spaces: dict[tuple[Side, Kind], Space]) -> None:
        self._conversation, self._spaces = conversation, spaces
        self.is_in_order = True  # until a packet comes before its keys
        self._early_done: Packet | None = None
        self._first_id: bytes | None = None
        self._may_be_validated = False  # the client's address
        self._bytes = dict.fromkeys(SIDES, 0)
        self._amplifies: tuple[Packet, str] | None = None
        self._has_later_initial = False

    def take(self, packet: Packet, frames: list[Node]) -> None:
        is_complete = self._conversation.first.has_finished(CLIENT)
        if not is_complete and any(frame.name == "HANDSHAKE_DONE" for frame in frames):
            self._early_done = self._early_done or packet
        if packet.sender == CLIENT:
            self._first_id = packet.destination if self._first_id is None else self._first_id
            self._may_be_validated |= bool(packet.token) or packet.destination != self._first_id
            self._may_be_validated |= packet.kind is Kind.HANDSHAKE
            self._has_later_initial |= bool(self._amplifies) and packet.kind is Kind.INITIAL
        if self._may_be_validated or self._amplifies:
            return
        self._bytes[packet.sender] = packet.datagram.start + len(packet.datagram.data)
        sent, received = self._bytes[SERVER], self._bytes[CLIENT]
        if sent > AMPLIFICATION * received:
            text = (
                f"makes {sent} bytes to an address that is not validated, and has sent {received}"
            )
            self._amplifies = packet, text

    def settled(self) -> Iterator[tuple[Side, int, Problem]]:
        """At the end: each problem with the sender and the start of its packet."""
        spaces = self._spaces
        if not self.is_in_order or not all(space.is_in_order for space in spaces.values()):
            return
        is_complete = self._conversation.first.is_complete
        if self._early_done and is_complete and spaces[CLIENT, Kind.HANDSHAKE].is_whole:
            text = "comes before the client's Finished"
            problem = broken("quic-handshake-done", "frames.HANDSHAKE_DONE", text)
            yield SERVER, self._early_done.start, problem
        is_whole = all(space.is_whole for (side, _), space in spaces.items() if side == CLIENT)
        if self._amplifies and is_complete and is_whole:
            packet, text = self._amplifies
            problem = broken("quic-amplification", None, text)
            if not self._has_later_initial:
                problem = note(f"{text}, unless the file lacks an Initial packet of the client's")
            yield SERVER, packet.start, problem
