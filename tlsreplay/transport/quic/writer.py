"""From frames to datagrams: numbering, coalescing, padding, and keeping what may be lost."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterable
from typing import NamedTuple

from tlsreplay.sides import CLIENT, Side
from tlsreplay.transport.quic.packets import (
    LONGEST_ID,
    SMALLEST_DATAGRAM,
    TAG_BYTES,
    Kind,
    long_header,
)
from tlsreplay.transport.quic.protection import PacketKeys
from tlsreplay.transport.sealable import Network, PacketTransform
from tlsreplay.wire.quic import varints

_NUMBER_BYTES = 4  # the most, so that even a packet with no frames has a sample (RFC 9001 §5.4.2)
SHORT_PACKET_BYTES = 1 + _NUMBER_BYTES + TAG_BYTES  # besides its connection id and frames
_LONGEST_TOKEN = 256  # that the room in an Initial packet allows for
_SHORT_HEADER, _KEY_PHASE = 0x40, 0x04
_PACKET_THRESHOLD = 3  # RFC 9002 §6.1.1


class Payload(NamedTuple):
    """The frames of one packet. If that is lost, they are sent again under another number."""

    kind: Kind
    frames: bytes
    transforms: tuple[PacketTransform, ...] = ()
    networks: tuple[Network, ...] = ()  # which touch only its first transmission
    is_reliable: bool = True  # False for what is sent only once, such as an ACK


def space_of(kind: Kind) -> Kind:
    return Kind.ONE_RTT if kind is Kind.ZERO_RTT else kind


class Path:
    """What goes into the headers."""

    def __init__(self, version: int, source: bytes, destination: bytes = b"") -> None:
        self.version, self.source, self.destination = version, source, destination
        self.token = b""
        self.generation = 0  # how many key updates there have been


class PacketWriter:
    def __init__(
        self, side: Side, path: Path, mtu: int, keys_for: Callable[[Kind], PacketKeys | None]
    ) -> None:
        self._side, self._path, self._mtu, self._keys_for = side, path, mtu, keys_for
        self.queue: deque[Payload] = deque()
        self.in_flight: dict[tuple[Kind, int], Payload] = {}  # by space and packet number
        self.numbers: dict[Kind, int] = defaultdict(int)  # the next of each space
        self.discarded: set[Kind] = set()
        self._given_up: set[Kind] = set()  # we await no ACK for some packet of these

    def room(self, kind: Kind) -> int:
        """For frames, even if a Retry or the server's answer makes the header longer."""
        header = 7 + 2 * LONGEST_ID + 2 + _NUMBER_BYTES
        token = 2 + max(_LONGEST_TOKEN, len(self._path.token))
        return (
            self._mtu - header - TAG_BYTES - token * (kind is Kind.INITIAL and self._side == CLIENT)
        )

    @property
    def unacknowledged(self) -> int:
        return len(self.in_flight) + sum(payload.is_reliable for payload in self.queue)

    # What the peer has got

    def has_delivered(self, kind: Kind) -> bool:
        """Whether it has acknowledged all that we have for packets of this kind."""
        left = (each for each in (*self.in_flight.values(), *self.queue) if each.is_reliable)
        return kind not in self._given_up and all(each.kind is not kind for each in left)

    def acknowledge(self, kind: Kind, ranges: list[range]) -> bool:
        """Returns whether that is news. What was sent well before those is taken as lost."""
        space, size = space_of(kind), len(self.in_flight)
        for key in [key for key in self.in_flight if key[0] is space]:
            if any(key[1] in numbers for numbers in ranges):
                del self.in_flight[key]
        if len(self.in_flight) == size:
            return False
        oldest = ranges[0][-1] - _PACKET_THRESHOLD
        self.send_again([key for key in self.in_flight if key[0] is space and key[1] <= oldest])
        return True

    def send_again(self, keys: Iterable[tuple[Kind, int]]) -> None:
        lost = [self.in_flight.pop(key)._replace(networks=()) for key in sorted(keys, key=_order)]
        self.queue.extendleft(reversed(lost))

    def discard(self, kind: Kind) -> None:
        """Its keys are done with (RFC 9001 §4.9). What has not been sent once still goes out."""
        self.discarded.add(kind)
        if not self.has_delivered(kind):
            self._given_up.add(kind)
        self.in_flight = {
            key: each for key, each in self.in_flight.items() if each.kind is not kind
        }

    def end_early_data(self, is_accepted: bool) -> None:
        """What is lost of accepted early data is sent again in 1-RTT packets."""
        early = {key: each for key, each in self.in_flight.items() if each.kind is Kind.ZERO_RTT}
        self.discard(Kind.ZERO_RTT)
        for key, payload in early.items() if is_accepted else ():
            self.in_flight[key] = payload._replace(kind=Kind.ONE_RTT)

    # Datagrams

    def take(self, budget: float) -> tuple[list[bytes], list[bytes]]:
        """The datagrams that fit `budget` bytes, and what the faults' networks make of them."""
        sent: list[bytes] = []
        own: dict[Network, list[bytes]] = defaultdict(list)
        while (payloads := self._next_datagram()) and self._padded_size(payloads) <= budget:
            for _ in payloads:
                self.queue.popleft()
            sent.append(self._datagram(payloads))
            budget -= len(sent[-1])
            for network in dict.fromkeys(n for payload in payloads for n in payload.networks):
                own[network].append(sent[-1])
        arriving = sent
        for network, datagrams in own.items():
            arriving = network(arriving, datagrams)
        return sent, arriving

    def _next_datagram(self) -> list[Payload]:
        """A short header has no length, so it ends its datagram."""
        while self.queue and not self._keys_for(self.queue[0].kind):
            self._given_up.add(self.queue.popleft().kind)  # a fault has left us without them
        payloads: list[Payload] = []
        for payload in self.queue:
            if payloads and (
                self._size([*payloads, payload]) > self._mtu
                or payloads[-1].kind is Kind.ONE_RTT
                or payloads[-1].networks != payload.networks
                or not self._keys_for(payload.kind)
            ):
                break
            payloads.append(payload)
        return payloads

    def _size(self, payloads: list[Payload]) -> int:
        return sum(len(self._header(p, 0)) + len(p.frames) + TAG_BYTES for p in payloads)

    def _padded_size(self, payloads: list[Payload]) -> int:
        """RFC 9000 §14.1."""
        initials = [payload for payload in payloads if payload.kind is Kind.INITIAL]
        must_fill = any(self._side == CLIENT or payload.is_reliable for payload in initials)
        least = SMALLEST_DATAGRAM if must_fill else 0
        for transform in (each for payload in initials for each in payload.transforms):
            least = transform.least_datagram(least)
        return max(least, self._size(payloads))

    def _datagram(self, payloads: list[Payload]) -> bytes:
        padding = bytes(self._padded_size(payloads) - self._size(payloads))
        packets = []
        for payload in payloads:
            number = self.numbers[space := space_of(payload.kind)]
            self.numbers[space] += 1
            if payload.is_reliable and payload.kind in self.discarded:
                self._given_up.add(payload.kind)
            elif payload.is_reliable:
                self.in_flight[space, number] = payload
            if payload.kind is Kind.INITIAL and payload.frames:
                payload, padding = payload._replace(frames=payload.frames + padding), b""
            packets.append(self._packet(payload, number))
        return b"".join(packets) + padding

    def _packet(self, payload: Payload, number: int) -> bytes:
        keys = self._keys_for(payload.kind)
        assert keys is not None
        generation = self._path.generation if payload.kind is Kind.ONE_RTT else 0
        packet = keys.seal(self._header(payload, number), payload.frames, number, generation)
        for transform in payload.transforms:
            packet = transform.sealed(packet)
        return packet

    def _header(self, payload: Payload, number: int) -> bytes:
        path, kind = self._path, payload.kind
        if kind is Kind.ONE_RTT:
            header = bytes([_SHORT_HEADER | path.generation % 2 * _KEY_PHASE]) + path.destination
        else:
            header = long_header(kind, path.version, path.destination, path.source)
            header += varints(len(path.token)) + path.token if kind is Kind.INITIAL else b""
            size = _NUMBER_BYTES + len(payload.frames) + TAG_BYTES
            header += (0x4000 | size).to_bytes(2) if size < 0x4000 else varints(size)
        flags = header[0] | _NUMBER_BYTES - 1
        for transform in payload.transforms:
            flags = transform.flags(flags)
        return bytes([flags]) + header[1:] + number.to_bytes(_NUMBER_BYTES)


def _order(key: tuple[Kind, int]) -> tuple[int, int]:
    return list(Kind).index(key[0]), key[1]
