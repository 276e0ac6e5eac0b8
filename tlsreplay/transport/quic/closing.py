"""What a side may send once a connection is closed, and at which level it closes (RFC 9000 §10.2).

A side sends nothing new after its CONNECTION_CLOSE. So whatever else it sent came before that,
whatever the order of the file.
"""

from collections.abc import Iterator

from tlsreplay.protocol.problems import Problem, broken
from tlsreplay.sides import CLIENT, SERVER, SIDES, Side, peer_of
from tlsreplay.transport.quic.ledger import Ledger, Sent
from tlsreplay.transport.quic.packets import Kind
from tlsreplay.transport.quic.spaces import Space
from tlsreplay.wire.codec import Node

_CLOSE = "CONNECTION_CLOSE"


class Closing:
    def __init__(self, ledger: Ledger, spaces: dict[Side, Space]) -> None:
        self._ledger, self._spaces = ledger, spaces
        self._last_open: dict[Side, Sent] = {}  # the last 1-RTT packet that does not close
        self._early_close: dict[Side, Sent] = {}  # in an Initial or Handshake packet
        self._done: Sent | None = None  # a packet with HANDSHAKE_DONE

    def take(self, sent: Sent, frames: list[Node]) -> None:
        names, last = {frame.name for frame in frames}, self._last_open.get(sent.sender)
        if sent.packet.kind in (Kind.INITIAL, Kind.HANDSHAKE) and _CLOSE in names:
            self._early_close.setdefault(sent.sender, sent)
        elif sent.packet.kind is Kind.ONE_RTT and _CLOSE not in names:
            if not last or last.number < sent.number:
                self._last_open[sent.sender] = sent
            if "HANDSHAKE_DONE" in names:
                self._done = self._done or sent

    def settled(self) -> Iterator[tuple[Side, int, Problem]]:
        """At the end: each problem with the sender and the start of its packet."""
        for side in SIDES:
            if (last := self._last_open.get(side)) and (closer := self._closed_before(last)):
                text = f"is sent after the {closer}'s {_CLOSE}"
                yield side, last.packet.start, broken("quic-after-close", None, text)
            if (close := self._early_close.get(side)) and self._has_confirmed(side):
                text = f"is in a {close.packet.kind} packet, though the handshake is confirmed"
                yield side, close.packet.start, broken("quic-close-level", f"frames.{_CLOSE}", text)

    def _closed_before(self, sent: Sent) -> Side | None:
        own, peers = (self._ledger.closed_in.get(s) for s in (sent.sender, sent.receiver))
        if own is not None and own < sent.number:
            return sent.sender
        has_seen = peers is not None and self._has_seen(sent.sender, peers)
        return sent.receiver if has_seen else None

    def _has_confirmed(self, side: Side) -> bool:
        return bool(self._done and (side == SERVER or self._has_seen(CLIENT, self._done.number)))

    def _has_seen(self, side: Side, number: int) -> bool:
        """Whether a side had that packet of its peer's, and then sent one that does not close."""
        space, last = self._spaces[peer_of(side)], self._last_open.get(side)
        answer = space.first_answer(number) if space.has_arrived(number) else None
        return bool(last and answer is not None and answer <= last.number)
