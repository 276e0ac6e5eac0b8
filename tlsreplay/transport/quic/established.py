"""The rules for 0-RTT and 1-RTT packets, which go by the transport parameters and by each other."""

from collections.abc import Iterator
from typing import Any

from tlsreplay.protocol.conversation import Conversation
from tlsreplay.protocol.problems import Problem, Problems, broken
from tlsreplay.sides import CLIENT, SERVER, SIDES, Side, peer_of
from tlsreplay.transport.quic import frames, paths, rules, streams
from tlsreplay.transport.quic.ids import ConnectionIds
from tlsreplay.transport.quic.ledger import IN_HANDSHAKE, Ledger, Sent, Topic
from tlsreplay.transport.quic.packets import Kind
from tlsreplay.transport.quic.protection import Unprotected
from tlsreplay.transport.quic.spaces import Space
from tlsreplay.wire import messages as m
from tlsreplay.wire.codec import Node

_UPDATES: Topic = ("key updates",)  # how many its peer may have made
_DONE: Topic = ("HANDSHAKE_DONE",)
_ACKNOWLEDGED: Topic = ("ACK",)  # one more than the largest number
_NO_DONE = broken(
    "quic-handshake-done", None, "is sent after the handshake, but HANDSHAKE_DONE never is"
)


class Established:
    def __init__(self, conversation: Conversation, ledger: Ledger, spaces: dict[Side, Space]):
        self._conversation, self._ledger, self._spaces = conversation, ledger, spaces
        self.ids, self.streams = ConnectionIds(ledger), streams.Streams(ledger)
        self._paths = paths.Paths(ledger)
        self.parameters: dict[Side, dict[str, Any]] = {}  # once they are known
        # 0-RTT packets wait for the server's decision, each with the list of its problems.
        self._early: list[tuple[Sent, Unprotected, list[Node], list[Problem]]] = []
        self._last_early, self._first_late = -1, 1 << 62  # the client's packet numbers
        ledger.tell(CLIENT, IN_HANDSHAKE, _UPDATES)  # a server confirms the handshake by itself

    def take_parameters(self, side: Side, values: dict[str, Any]) -> None:
        self.parameters[side] = values
        self.streams.take_parameters(side, values)
        self.ids.limit(peer_of(side), values)
        if token := values.get("stateless_reset_token"):
            self.ids.of[side].reset_tokens.add(token)
        if address := rules.preferred(values.get("preferred_address", b"")):
            self.ids.issue(side, 1, *address)

    def take(
        self, sent: Sent, opened: Unprotected, found: list[Node], problems: list[Problem]
    ) -> None:
        """Adds to `problems`, for a 0-RTT packet perhaps only later."""
        h = self._conversation.first
        if sent.sender == CLIENT:
            problems += self._early_before_late(sent)
        if sent.packet.kind is Kind.ONE_RTT or h.early_data_accepted:
            problems += self._packet(sent, opened, found)
        elif not h.get(SERVER, m.EncryptedExtensions):
            self._early.append((sent, opened, found, problems))

    def settle_early_data(self) -> None:
        """Its limits are no higher than the server's new ones, or else it counts for nothing."""
        early, self._early = self._early, []
        for packet in early if self._conversation.first.early_data_accepted else ():
            packet[-1].extend(self._packet(*packet[:-1]))

    def settled(self, ended_well: bool) -> Iterator[tuple[Side, int, Problem]]:
        """At the end: each problem with the sender and the start of its packet."""
        yield from self._ledger.settled(ended_well)
        yield from self.streams.changed_copies()
        yield from self.streams.unstopped() if ended_well else ()
        for side in SIDES if ended_well else ():
            if self._spaces[side].is_whole and side in self.parameters:
                yield from self.ids.skipped(side)

    def _early_before_late(self, sent: Sent) -> Problems:
        """RFC 9001 §5.6."""
        if sent.packet.kind is Kind.ZERO_RTT:
            self._last_early = max(self._last_early, sent.number)
        elif sent.number < self._first_late:
            self._first_late = sent.number
            self._ledger.demand(sent, _DONE, _NO_DONE)  # a server reads it only once complete
        else:
            return
        if self._last_early > self._first_late:
            text = (
                f"the 0-RTT packet {self._last_early} follows the 1-RTT packet {self._first_late}"
            )
            yield broken("quic-early-packets", "packet_number", text)

    def _packet(self, sent: Sent, opened: Unprotected, found: list[Node]) -> Problems:
        yield from self._number_length(sent, opened.frames_at - opened.number_at)
        if opened.generation:
            yield from self._key_update(sent, opened.generation)
        for frame in found:
            if frame.name in streams.FRAMES:
                yield from self.streams.take(sent, frame.name, frame.value, frames.values(frame))
            elif frame.name == "ACK":
                yield from self._ack(sent, opened.generation, frame.children[0].value)
            elif frame.name not in ("PADDING", "PING"):
                yield from self._frame(sent, frame, frames.values(frame))

    def _frame(self, sent: Sent, frame: Node, values: dict[str, Any]) -> Problems:
        ledger, side, number = self._ledger, sent.sender, sent.number
        match frame.name:
            case "NEW_CONNECTION_ID":
                yield from self.ids.new(sent, values)
            case "RETIRE_CONNECTION_ID":
                yield from self.ids.retire(sent, values["sequence_number"])
            case name if name in paths.FRAMES:
                yield from self._paths.take(sent, name, frame.start, values["data"])
            case "HANDSHAKE_DONE":
                ledger.tell(side, number, _DONE)
                ledger.tell(side, number, _UPDATES)
            case "CONNECTION_CLOSE":
                ledger.closed_in[side] = min(number, ledger.closed_in.get(side, number))
            case "DATAGRAM" if sent.receiver in self.parameters:
                most = self.parameters[sent.receiver].get("max_datagram_frame_size", 0)
                if (size := frame.end - frame.start) > most:
                    allowed = f"at most {most}" if most else "none"
                    text = f"has {size} bytes, and the {sent.receiver} takes {allowed}"
                    yield broken("quic-datagram-frame", "frames.DATAGRAM", text)

    def _key_update(self, sent: Sent, generation: int) -> Problems:
        """RFC 9001 §6.1. To follow the peer's update needs no other leave."""
        self._ledger.tell(sent.sender, sent.number, _UPDATES, generation)
        if self._ledger.lacks(sent, _UPDATES, generation):
            until = "the handshake is confirmed"
            if generation > 1:
                until = "a packet under the last ones is acknowledged"
            problem = broken("quic-early-key-update", "flags", f"has new keys before {until}")
            yield from self._ledger.need(sent, _UPDATES, generation, problem)

    def _ack(self, sent: Sent, generation: int, largest: int) -> Problems:
        space, h = self._spaces[sent.receiver], self._conversation.first
        seen = space.opened.get(largest)
        # One that is not in the file may be the first under yet newer keys.
        acknowledged = seen.generation if seen else max(space.generation, generation) + 1
        self._ledger.tell(sent.sender, sent.number, _UPDATES, acknowledged + 1)
        self._ledger.tell(sent.sender, sent.number, _ACKNOWLEDGED, largest + 1)
        if seen and seen.generation > generation:
            text = f"acknowledges packet {largest}, which has newer keys than its own"
            yield broken("quic-key-update-answer", "frames.ACK", text)
        if seen and seen.kind is Kind.ZERO_RTT and h.is_tls13 and not h.early_data_accepted:
            text = f"acknowledges the 0-RTT packet {largest}, though early data is rejected"
            yield broken("quic-early-packets", "frames.ACK", text)

    def _number_length(self, sent: Sent, size: int) -> Problems:
        """RFC 9000 §17.1. A number that is there in full is always long enough."""
        half = 1 << 8 * size - 1
        if sent.number >= 2 * half and self._ledger.lacks(sent, _ACKNOWLEDGED, sent.number - half):
            text = f"is {sent.number}, in too few bytes for what has been acknowledged"
            problem = broken("quic-number-length", "packet_number", text)
            yield from self._ledger.need(sent, _ACKNOWLEDGED, sent.number - half, problem)
