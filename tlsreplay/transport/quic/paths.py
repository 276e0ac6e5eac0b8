"""The rules for PATH_CHALLENGE and PATH_RESPONSE (RFC 9000 §8.2).

A file has no addresses. A server may send a short datagram to an address that is not validated, so
its size counts only in answer to a full one, which allows three times as much.
"""

from collections import defaultdict

from tlsreplay.protocol.problems import Problems, broken
from tlsreplay.sides import CLIENT, Side
from tlsreplay.transport.quic.ledger import Ledger, Sent
from tlsreplay.transport.quic.packets import SMALLEST_DATAGRAM

_CHALLENGE, _RESPONSE = "PATH_CHALLENGE", "PATH_RESPONSE"
FRAMES = _CHALLENGE, _RESPONSE
_NO_RESPONSE = broken("quic-answer", None, "is sent, but a PATH_CHALLENGE is never answered")


class Paths:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        # By sender, frame and data: the packet number and the place of each such frame.
        self._frames: dict[tuple[Side, str, bytes], set[tuple[int, int]]] = defaultdict(set)
        self._is_full: dict[
            bytes, bool
        ] = {}  # each datagram with a client's challenge of this data

    def take(self, sent: Sent, name: str, start: int, data: bytes) -> Problems:
        """One of FRAMES, with where it starts in its packet."""
        ledger, size = self._ledger, len(sent.packet.datagram.data)
        copies = self._frames[sent.sender, name, data]
        copies.add((sent.number, start))
        ledger.tell(sent.sender, sent.number, (name, data), len(copies))
        must_fill = sent.sender == CLIENT or (name == _RESPONSE and self._is_full.get(data))
        if must_fill and size < SMALLEST_DATAGRAM:
            yield broken("quic-path-size", f"frames.{name}", f"its datagram has only {size} bytes")
        if name == _RESPONSE:
            text = f"is answer number {len(copies)}, and {{}} PATH_CHALLENGE frames have its data"
            problem = broken("quic-path-response", f"frames.{name}", text)
            yield from ledger.need(sent, (_CHALLENGE, data), len(copies), problem)
            return
        ledger.demand(sent, (_RESPONSE, data), _NO_RESPONSE)
        if sent.sender == CLIENT:
            self._is_full[data] = self._is_full.get(data, True) and size >= SMALLEST_DATAGRAM
