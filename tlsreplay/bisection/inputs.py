"""The hello in a file: a transcript, or anything that `import` reads."""

import io
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import NamedTuple

from tlsreplay.bisection.hellos import Part, taken_apart
from tlsreplay.bisection.server import Chunks
from tlsreplay.captures import recognition
from tlsreplay.captures.logs.text import search_text
from tlsreplay.captures.search import Found
from tlsreplay.captures.secrets import KeyLogIndex
from tlsreplay.captures.selection import Selection
from tlsreplay.errors import FormatError, UsageError
from tlsreplay.formats.capture import magic
from tlsreplay.formats.parser import has_flow_header, parse
from tlsreplay.formats.text import read_input
from tlsreplay.live.doubles import Client
from tlsreplay.sides import CLIENT
from tlsreplay.transport.recognition import transport_name
from tlsreplay.transport.stream import records
from tlsreplay.wire.codec import DecodeError
from tlsreplay.wire.registry import HANDSHAKE

_MESSAGE_HEADER = 4
# With these, a hello is under the 256 bytes at which some servers hang (RFC 7685 §1).
_FEW_SUITES = (
    "TLS_AES_128_GCM_SHA256",
    "TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256",
    "TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256",
)


class Opening(NamedTuple):
    prelude: Chunks
    hello: Part
    server_name: bytes | None


def read_opening(path: str, warn: Callable[[str], None]) -> Opening:
    first, *others = _connections(path)
    if others:
        warn(f"{path} has {len(others) + 1} connections, and the first is used; `import` splits it")
    return _opening(first, path)


def built_in_hellos(server_name: bytes | None) -> Iterator[Part]:
    """Those to try when no good hello is given, until the server takes one."""
    name = server_name.decode("ascii", "replace") if server_name else None
    for sni in dict.fromkeys((name, None)):
        with suppress(UsageError):  # a client of ours sends no such name
            yield _hello_of(Client(sni=sni))
            yield _hello_of(Client(sni=sni, cipher=_FEW_SUITES, group=("x25519", "secp256r1")))
            yield _hello_of(Client(sni=sni, tls="1.2"))


def _hello_of(client: Client) -> Part:
    with client:
        return _opening([(CLIENT, client.in_memory().exchange())], "the built-in client").hello


def _connections(path: str) -> list[Chunks]:
    data = read_input(path)
    if has_flow_header(data):
        return [[(flow.sender, flow.data) for flow in parse(data, path).flows]]
    found: dict[int, Found] = {}
    file: io.BufferedReader = io.BufferedReader(io.BytesIO(data))
    if magic.may_be_capture(file):
        # These load scapy, which takes longer than most searches do.
        from tlsreplay.captures.scan import Scan
        from tlsreplay.formats.capture.files import read_capture

        Scan(Selection(), KeyLogIndex(), found.__setitem__).read(read_capture(file, path))
    else:
        text = magic.read_other(file, path)
        search_text(text, path, Selection(), KeyLogIndex(), found.__setitem__)
    connections = [each for _, each in sorted(found.items()) if each.flows]
    if not connections:
        raise FormatError("it holds no ClientHello", path)
    over_tcp = [each for each in connections if each.transport == "TLS"]
    return [each.flows for each in over_tcp or connections]


def _opening(chunks: Chunks, path: str) -> Opening:
    if (transport := transport_name(data for _, data in chunks)) != "tls":
        raise FormatError(f"it is {transport.upper()}, and bisect speaks only TLS over TCP", path)
    start = recognition.find_opening([(sender != CLIENT, data) for sender, data in chunks])
    if not start or chunks[start.flow][0] != CLIENT:
        raise FormatError("it holds no ClientHello", path)
    sent = b"".join(data for sender, data in chunks[start.flow :] if sender == CLIENT)
    if records.is_sslv2_hello(sent[start.offset :]):
        raise FormatError("its hello has the form of SSLv2, which bisect cannot vary", path)
    prelude = chunks[: start.flow] + [(CLIENT, sent[: start.offset])] * bool(start.offset)
    try:
        return Opening(prelude, taken_apart(_hello_records(sent, start.offset)), start.server_name)
    except DecodeError as error:
        raise FormatError(f"its ClientHello is cut or malformed: {error.reason}", path) from None


def _hello_records(data: bytes, position: int) -> list[records.Record]:
    found, message = [], b""
    while len(message) < _MESSAGE_HEADER + int.from_bytes(message[1:_MESSAGE_HEADER]):
        record = records.read_record(data, position)
        if not record or record.content_type != HANDSHAKE or not record.fragment:
            raise DecodeError(position, "its records end before it does")
        found.append(record)
        message += record.fragment
        position += records.HEADER_BYTES + len(record.fragment)
    if len(message) != _MESSAGE_HEADER + int.from_bytes(message[1:_MESSAGE_HEADER]):
        raise DecodeError(position, "its last record goes on after it")
    return found
