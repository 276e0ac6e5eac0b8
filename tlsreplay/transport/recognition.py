"""Which transport some bytes are of, by their headers alone."""

import re
from collections.abc import Iterable
from itertools import islice

# A record in the clear: its type, version, epoch 0 and sequence number (RFC 6347 §4.1).
_DTLS = re.compile(rb"(?s)[\x14-\x16\x1a]\xfe[\xfc\xfd\xff]\0\0.{8}")
# A long header of version 1, version 2 or a draft, and the length of a connection id.
_QUIC = re.compile(rb"(?s)[\x80-\xff](?:\0\0\0\x01|\x6b\x33\x43\xcf|\xff\0\0.)[\0-\x14]")
# What a client's first datagram looks like in any version so far: a long header with the fixed bit,
# a connection id of 8 to 20 bytes, and 1,200 bytes in all (RFC 9000 §7.2, §14.1 and §17.2).
_ANY_QUIC = re.compile(rb"(?s)[\xc0-\xff].{4}[\x08-\x14].{1194}")
_VERSION_NEGOTIATION = re.compile(rb"[\x80-\xff]\0\0\0\0[\0-\x14]")
_TLS = re.compile(rb"(?s)\x16\x03[\0-\x04]..[\x01\x02]")
_FLOWS = 16  # the first may be damaged, or of a QUIC version that nobody speaks


def starts_as_dtls(data: bytes) -> bool:
    return _DTLS.match(data) is not None


def starts_as_quic(data: bytes) -> bool:
    return _QUIC.match(data) is not None


def may_open_quic(data: bytes) -> bool:
    """For a version that is not known. Other protocols match by chance, so it is no proof."""
    return _ANY_QUIC.match(data) is not None


def transport_name(flows: Iterable[bytes]) -> str:
    """`dtls`, `quic`, or for anything else `tls`."""
    first = list(islice(flows, _FLOWS))
    for data in first:
        if starts_as_dtls(data):
            return "dtls"
        if starts_as_quic(data) or _VERSION_NEGOTIATION.match(data):
            return "quic"
        if _TLS.match(data):
            return "tls"
    versions = [data[1:5] for data in first if data[:1] >= b"\x80"]  # of long headers
    is_repeated = any(may_open_quic(data) and versions.count(data[1:5]) > 1 for data in first)
    return "quic" if is_repeated else "tls"
