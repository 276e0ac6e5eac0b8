"""TCP segments, from IP packets."""

import struct
from typing import NamedTuple

from tlsreplay.formats.capture.packets import CUT, Packet
from tlsreplay.formats.capture.skipped import Skipped

FIN, SYN, RST, PSH, ACK = 1, 2, 4, 8, 16

_HEADER = struct.Struct("!2s2sIIBB").unpack_from


class Segment(NamedTuple):
    number: int  # of its packet
    source: bytes  # the address, then two bytes of port
    destination: bytes
    seq: int
    ack: int
    flags: int
    data: bytes
    missing: int = 0  # bytes after `data` that the capture cut off


def segment_in(number: int, packet: Packet, skipped: Skipped) -> Segment | None:
    _, source, destination, frame, at, end = packet
    try:
        source_port, destination_port, seq, ack, words, flags = _HEADER(frame, at)
    except struct.error:
        skipped.add(number, CUT)
        return None
    start = at + (words >> 4) * 4
    if not at + 20 <= start <= end:
        skipped.add(number, "the TCP header has an impossible length")
        return None
    data = frame[start:end]
    source, destination = source + source_port, destination + destination_port
    missing = end - start - len(data)
    return Segment(number, source, destination, seq, ack, flags, data, missing)
