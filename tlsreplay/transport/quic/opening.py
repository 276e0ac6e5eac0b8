"""Removing a packet's protection, when its secret, its header's length or its end is in doubt."""

from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain

from tlsreplay import limits
from tlsreplay.crypto.steps import Step
from tlsreplay.errors import Unsupported
from tlsreplay.keyring.keyring import Candidate
from tlsreplay.protocol.keys.secrets import TrafficKeys
from tlsreplay.transport.cipher import suites_to_try, suspects
from tlsreplay.transport.quic.packets import LONGEST_ID, SMALLEST_DATAGRAM, Packet
from tlsreplay.transport.quic.protection import PacketKeys, Unprotected
from tlsreplay.transport.quic.spaces import Space

_SMALLEST_PACKET, _ETHERNET_MTU, _JUMBO_MTU = 21, 1500, 9000
_SIZES = (*range(SMALLEST_DATAGRAM, _ETHERNET_MTU), *range(_SMALLEST_PACKET, SMALLEST_DATAGRAM))


class Opener:
    """Opening a packet proves a candidate for its secret."""

    def __init__(self) -> None:
        self._keys: dict[tuple[int, Candidate], PacketKeys] = {}
        self._last_end = SMALLEST_DATAGRAM  # the segments of one datagram have one size
        self._failures = 0

    def open_long(self, packet: Packet, keys: TrafficKeys, space: Space) -> Unprotected | None:
        number_at = packet.fields[-1].end
        if not (opened := self._open(packet.data, number_at, packet.version, keys, space)):
            keys.secret.failed(partial(_checks, packet, [number_at], packet.version, keys, space))
        return opened

    def open_short(
        self, packet: Packet, version: int, id_sizes: Iterable[int], keys: TrafficKeys, space: Space
    ) -> Unprotected | None:
        """It may end before `packet` does: see `_segment_ends`."""
        for size in id_sizes:
            if opened := self._open(packet.data, 1 + size, version, keys, space):
                return opened
        for size in () if keys.secret.is_contradicted else id_sizes:
            for end in self._segment_ends(packet, size):
                if opened := self._open(packet.data[:end], 1 + size, version, keys, space):
                    self._last_end = end
                    return opened
        # The file may lack the frame that issued its id.
        for size in () if keys.secret.is_contradicted else range(LONGEST_ID + 1):
            if opened := self._open(packet.data, 1 + size, version, keys, space):
                return opened
        numbers_at = [1 + size for size in id_sizes]
        keys.secret.failed(partial(_checks, packet, numbers_at, version, keys, space))
        return None

    def _segment_ends(self, packet: Packet, id_size: int) -> Iterator[int]:
        """Where another datagram may start. With UDP offload, a capture shows several as one."""
        data, connection_id = packet.data, packet.data[1 : 1 + id_size]
        if connection_id:
            at = _SMALLEST_PACKET
            while (at := data.find(connection_id, at + 1, _JUMBO_MTU)) > 0:
                yield at - 1
        else:
            ends = chain([self._last_end], _SIZES)
            yield from (end for end in ends if end < len(data) and not data[end] & 0x80)

    def _open(
        self, data: bytes, number_at: int, version: int, keys: TrafficKeys, space: Space
    ) -> Unprotected | None:
        for secret in keys.secret.likely:
            for suite in suites_to_try(keys, secret):
                if self._failures > limits.QUIC_FAILED_OPENS:
                    raise Unsupported(
                        f"the conversation is over the limit of {limits.QUIC_FAILED_OPENS}"
                        " tries to open a packet that failed"
                    )
                candidate = secret._replace(suite=suite.code)
                if (version, candidate) not in self._keys:
                    step = keys.secret.step(secret.value)
                    self._keys[version, candidate] = PacketKeys(version, suite, step, keys.sender)
                trial = self._keys[version, candidate]
                if opened := trial.open(data, number_at, space.largest, space.generation):
                    keys.secret.tried(candidate)
                    return opened
                self._failures += 1
        return None


def _checks(
    packet: Packet, numbers_at: list[int], version: int, keys: TrafficKeys, space: Space
) -> Iterator[Step]:
    """Another header key may undo a flipped bit by chance. If any packet opens, these are right."""
    has_opened = any(seen.kind is packet.kind for seen in space.opened.values())
    for suite, secret in () if has_opened else suspects(keys):
        trial = PacketKeys(version, suite, secret, keys.sender)
        yield from (trial.check(packet.data, number_at) for number_at in numbers_at)
