"""From a frame to a TCP segment: link, IP and TCP headers.

Checksums are not looked at: with offloading, a sender's own capture has them all wrong.
"""

import struct
from ipaddress import ip_address
from typing import NamedTuple

from tlsreplay.formats.capture.fragments import Fragments
from tlsreplay.formats.capture.skipped import Skipped

FIN, SYN, RST, PSH, ACK = 1, 2, 4, 8, 16
TCP = 6

# By link type: where the EtherType is, if there is one, and the size of the header.
_LINKS: dict[int, tuple[int | None, int]] = {
    0: (None, 4),  # BSD loopback
    1: (12, 14),  # Ethernet
    12: (None, 0),  # raw IP, as most systems number it
    14: (None, 0),  # raw IP, as OpenBSD does
    101: (None, 0),  # raw IP
    108: (None, 4),  # OpenBSD loopback
    113: (14, 16),  # Linux cooked
    228: (None, 0),  # raw IPv4
    229: (None, 0),  # raw IPv6
    276: (0, 20),  # Linux cooked v2
}
_IP_TYPES = (0x0800, 0x86DD)
_VLAN_TYPES = (0x8100, 0x88A8, 0x9100)
_FRAGMENT, _AUTHENTICATION = 44, 51
_EXTENSIONS = (0, 43, 60, 135, _AUTHENTICATION)  # RFC 8200 §4
_IPV4 = struct.Struct("!BxHHHxB2x4s4s").unpack_from
_IPV6 = struct.Struct("!4xHBx16s16s").unpack_from
_FRAGMENT_HEADER = struct.Struct("!BxHI").unpack_from
_TCP = struct.Struct("!2s2sIIBB").unpack_from
# All three headers of the commonest frame.
_USUAL = struct.Struct("!12x3sxH2xHxB2x4s4s2s2sIIBB").unpack_from
_USUAL_START, _USUAL_TCP_AT = b"\x08\x00\x45", 34
_new = tuple.__new__  # three times as fast as calling a NamedTuple


class Segment(NamedTuple):
    number: int  # of its packet
    source: bytes  # the address, then two bytes of port
    destination: bytes
    seq: int
    ack: int
    flags: int
    data: bytes
    missing: int = 0  # bytes after `data` that the capture cut off


def host_of(end: bytes) -> str:
    return str(ip_address(end[:-2]))


def port_of(end: bytes) -> int:
    return int.from_bytes(end[-2:])


def describe(end: bytes) -> str:
    host = host_of(end)
    return f"[{host}]:{port_of(end)}" if ":" in host else f"{host}:{port_of(end)}"


class _Malformed(Exception):
    pass


class Dissector:
    """A frame that may hold TCP and cannot be read is noted in `skipped`."""

    def __init__(self, skipped: Skipped) -> None:
        self.skipped = skipped
        self.fragments = Fragments(skipped)

    def segment(self, number: int, link_type: int, frame: bytes, length: int) -> Segment | None:
        """`length` is the frame's on the wire."""
        if link_type == 1 and len(frame) >= _USUAL_TCP_AT + 20:  # a short cut: Ethernet, plain IPv4
            headers = _USUAL(frame)
            kind, size, fragment, protocol, host, peer, port, to, seq, ack, words, flags = headers
            start, end = _USUAL_TCP_AT + (words >> 4) * 4, 14 + size
            is_whole = not fragment & 0x3FFF and _USUAL_TCP_AT + 20 <= start <= end <= len(frame)
            if kind == _USUAL_START and protocol == TCP and is_whole:
                fields = number, host + port, peer + to, seq, ack, flags, frame[start:end], 0
                return _new(Segment, fields)
        if link_type not in _LINKS:
            self.skipped.add(number, f"link type {link_type} is not supported")
            return None
        type_at, at = _LINKS[link_type]
        try:
            if type_at is not None:
                kind = frame[type_at] << 8 | frame[type_at + 1]
                while kind in _VLAN_TYPES:
                    kind, at = frame[at + 2] << 8 | frame[at + 3], at + 4
                if kind not in _IP_TYPES:
                    return None
            if frame[at] >> 4 == 4:
                return self._ipv4(number, frame, at, length)
            if frame[at] >> 4 == 6:
                return self._ipv6(number, frame, at, length)
            raise _Malformed("the IP version is neither 4 nor 6")
        except (IndexError, struct.error):
            self.skipped.add(number, "the frame is cut within its headers")
        except _Malformed as error:
            self.skipped.add(number, str(error))
        return None

    def _ipv4(self, number: int, frame: bytes, at: int, length: int) -> Segment | None:
        first, size, identity, fragment, protocol, source, destination = _IPV4(frame, at)
        if protocol != TCP and protocol != _AUTHENTICATION:
            return None
        # Segmentation offload leaves the length 0. Any other length cuts off the link's padding.
        start, end = at + (first & 15) * 4, at + size if size else max(length, len(frame))
        if not at + 20 <= start <= end:
            raise _Malformed("the IPv4 header has an impossible length")
        if fragment & 0x3FFF:
            key, offset = (source, destination, identity), (fragment & 0x1FFF) * 8
            last = not fragment & 0x2000
            frame = self.fragments.add(number, key, offset, frame[start:end], end - start, last)
            if not frame:
                return None
            start, end = 0, len(frame)
        if protocol != TCP:
            protocol, start = _past_extensions(protocol, frame, start)
        return _tcp(number, source, destination, frame, start, end) if protocol == TCP else None

    def _ipv6(self, number: int, frame: bytes, at: int, length: int) -> Segment | None:
        size, protocol, source, destination = _IPV6(frame, at)
        end = at + 40 + size if size else max(length, len(frame))  # offload, or a jumbogram
        protocol, start = _past_extensions(protocol, frame, at + 40)
        if protocol == _FRAGMENT:
            protocol, fragment, identity = _FRAGMENT_HEADER(frame, start)
            if protocol != TCP and protocol not in _EXTENSIONS:
                return None
            key, offset, start = (source, destination, identity), fragment & 0xFFF8, start + 8
            last = not fragment & 1
            frame = self.fragments.add(number, key, offset, frame[start:end], end - start, last)
            if not frame:
                return None
            (protocol, start), end = _past_extensions(protocol, frame, 0), len(frame)
        return _tcp(number, source, destination, frame, start, end) if protocol == TCP else None


def _past_extensions(protocol: int, frame: bytes, at: int) -> tuple[int, int]:
    while protocol in _EXTENSIONS:
        unit = 4 if protocol == _AUTHENTICATION else 8  # RFC 4302 §2.2
        protocol, at = frame[at], at + 8 + frame[at + 1] * unit
    return protocol, at


def _tcp(
    number: int, source: bytes, destination: bytes, frame: bytes, at: int, end: int
) -> Segment:
    source_port, destination_port, seq, ack, words, flags = _TCP(frame, at)
    start = at + (words >> 4) * 4
    if not at + 20 <= start <= end:
        raise _Malformed("the TCP header has an impossible length")
    data = frame[start:end]
    source, destination = source + source_port, destination + destination_port
    missing = end - start - len(data)
    return _new(Segment, (number, source, destination, seq, ack, flags, data, missing))
