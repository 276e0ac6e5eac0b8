"""The one request and the one answer that show that a connection works, in the peer's protocol."""

import re

from tlsreplay.double.profile import Profile
from tlsreplay.wire.codec import prefixed

_HTTP_REQUEST = re.compile(rb"[A-Z]+ \S+ HTTP/1\.\d\r?\n")
_HTTP_RESPONSE = b"HTTP/1.1 200 OK\r\nContent-Length: 3\r\nConnection: close\r\n\r\nok\n"
# Of HTTP/2, RFC 9113 §3.4 and §6. The fields are indexes into the static table of RFC 7541.
_PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
_HEADERS, _SETTINGS, _FRAME_HEADER_BYTES = 1, 4, 9
_ACK, _END_STREAM_AND_HEADERS = 1, 5
_GET_ROOT_WITH_AUTHORITY, _STATUS_200 = b"\x82\x87\x84\x01", b"\x88"


def request(profile: Profile, alpn: bytes | None) -> bytes:
    if text := b"".join(profile.send):
        return text
    if profile.starttls:
        return profile.starttls.first_request
    host = (profile.sni or "localhost").encode("utf-8", "surrogateescape")
    if alpn != b"h2":
        return b"GET / HTTP/1.0\r\nHost: %b\r\n\r\n" % host
    fields = _GET_ROOT_WITH_AUTHORITY + prefixed(1, host[:126])
    return _PREFACE + _frame(_SETTINGS) + _frame(_HEADERS, _END_STREAM_AND_HEADERS, 1, fields)


def answer(profile: Profile, received: bytes) -> bytes:
    """What is of no known protocol is echoed."""
    if text := b"".join(profile.send):
        return text
    if profile.starttls:
        return profile.starttls.answer(received) or received
    if not received.startswith(_PREFACE):
        return _HTTP_RESPONSE if _HTTP_REQUEST.match(received) else received
    settings = _frame(_SETTINGS) + _frame(_SETTINGS, _ACK)
    if stream := _first_stream(received[len(_PREFACE) :]):
        return settings + _frame(_HEADERS, _END_STREAM_AND_HEADERS, stream, _STATUS_200)
    return settings  # gRPC waits for those before it asks anything


def _frame(kind: int, flags: int = 0, stream: int = 0, payload: bytes = b"") -> bytes:
    return len(payload).to_bytes(3) + bytes([kind, flags]) + stream.to_bytes(4) + payload


def _first_stream(frames: bytes) -> int | None:
    start = 0
    while start + _FRAME_HEADER_BYTES <= len(frames):
        if frames[start + 3] == _HEADERS:
            return int.from_bytes(frames[start + 5 : start + _FRAME_HEADER_BYTES])
        start += _FRAME_HEADER_BYTES + int.from_bytes(frames[start : start + 3])
    return None
