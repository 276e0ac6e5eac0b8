"""How the bytes of a connection start, which is all that tells them from other bytes in a text."""

import re

_DTLS = rb"[\x14-\x17]\xfe[\xfc\xfd\xff]\0"
_QUIC = rb"[\xc0-\xff](?:\0\0\0\x01|\x6b\x33\x43\xcf|\xff\0\0.)[\0-\x14]"  # a long header
_DATAGRAM = re.compile(_DTLS + b"|" + _QUIC, re.DOTALL)
# A record, a ClientHello that has no record around it, or an SSLv2 hello.
_TLS = re.compile(rb"(?s)[\x14-\x17]\x03[\0-\4]|\x01\0..\x03[\0-\4]|[\x80-\xff].\x01\x03[\0-\3]\0")

# The same but for SSLv2, in hex. A space stands for whatever may come between two bytes.
DATAGRAM_HEX = "1[4-7] fe f[cdf] 00|[c-f][0-9a-f] (?:00 00 00 01|6b 33 43 cf) [01][0-9a-f]"
TLS_HEX = "1[4-7] 03 0[0-4]|01 00 [0-9a-f]{2} [0-9a-f]{2} 03 0[0-4]"


def is_datagram(data: bytes | bytearray) -> bool:
    return _DATAGRAM.match(data) is not None


def is_wire(data: bytes | bytearray) -> bool:
    return is_datagram(data) or _TLS.match(data) is not None


def is_one_record(data: bytes | bytearray) -> bool:
    """Whether it is exactly as long as its header says, if that is a TLS record's."""
    return len(data) == 5 + int.from_bytes(data[3:5])


def is_short_of_its_record(data: bytes) -> bool:
    """Whether it may be cut. Only a TLS record's header can show that it is not."""
    return not (data[1:2] == b"\3" and len(data) >= 5 + int.from_bytes(data[3:5]))
