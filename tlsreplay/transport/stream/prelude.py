"""Where TLS starts in a connection that opens with plain text, such as STARTTLS."""

import re

from tlsreplay.transport.stream.records import is_sslv2_hello

_HELLO = rb"(?s)\x16\x03[\x00-\x04]..\x01"
_SERVER_HELLO = rb"(?s)\x16\x03[\x00-\x04]..\x02"
_TDS = rb"(?s)\x12[\0\1]..\0\0.\0[\0\x16]"  # a PRELOGIN packet, with an option or a record
_HTTP = rb"(?:GET|HEAD|POST|PUT|DELETE|CONNECT|OPTIONS|TRACE|PATCH|PRI) \S|HTTP/\d"


def starts_as_tls(data: bytes) -> bool:
    return (data[:1] in b"\x14\x15\x16\x17" and data[1:2] in b"\x03") or is_sslv2_hello(data)


def starts_as_tds(data: bytes) -> bool:
    """Whether this is SQL Server's protocol, which wraps the handshake in packets of its own."""
    return re.match(_TDS, data) is not None


def find_hello(data: bytes) -> int | None:
    """The offset of the record that starts a ClientHello."""
    if is_sslv2_hello(data):
        return 0
    match = re.search(_HELLO, data)
    return match.start() if match else None


def holds_server_hello(data: bytes) -> bool:
    return re.search(_SERVER_HELLO, data) is not None


def describe_plaintext(data: bytes) -> str:
    """Say what a side sent in place of TLS."""
    start = repr(data.splitlines()[0][:60])[1:]
    if re.match(_HTTP, data):
        return f"plain HTTP was sent to a TLS port: {start}"
    return f"this is not TLS: it starts {start}"
