"""DTLS and QUIC in a log. It must show where each datagram, or at least each record, ends."""

from collections.abc import Iterator
from itertools import pairwise

from tlsreplay.captures.logs.connections import LoggedConnection
from tlsreplay.captures.logs.records import is_dtls_header
from tlsreplay.captures.logs.remarks import SEALED, at, gap_in
from tlsreplay.captures.search import Remark
from tlsreplay.captures.udp.connection import UdpConnection
from tlsreplay.captures.udp.dtls import DtlsConnection
from tlsreplay.captures.udp.quic import QuicConnection
from tlsreplay.formats.capture.datagrams import UdpDatagram
from tlsreplay.formats.logs.dumps import Dump
from tlsreplay.formats.logs.programs import Holds
from tlsreplay.sides import CLIENT, SERVER, Side

_NO_HELLO = (
    "not imported: it looks like {}, but does not start with a client's first datagram, or that is"
    " cut or damaged"
)
_NO_DATAGRAMS = (
    "not imported: it is {}, and this log does not show where each datagram ends;"
    " ask for a capture, or for the output of `openssl s_client -debug`"
)
_NO_SENDER = "nothing says who sent the bytes from here on; they are left out"
_FRAGMENTS = (
    "imported up to here, since the log does not show how this message was cut into fragments;"
    " `tlsreplay show --salvage` decodes all of its messages"
)


def follow(
    connection: LoggedConnection, is_named: bool
) -> tuple[UdpConnection | None, list[Remark]]:
    """The connection as far as it is whole, and what there is to say of that."""
    first, remarks = connection.dumps[0], list[Remark]()
    kind = QuicConnection if first.data[0] & 0x80 else DtlsConnection
    is_stream = is_named or any(dump.direction for dump in connection.dumps)
    if is_stream and first.size is None:
        return None, [at(first.line, _NO_DATAGRAMS.format(kind.name))]
    dumps = connection.dumps
    if connection.holds is Holds.MESSAGES:
        dumps = list(_clear_records(dumps, remarks))
    if not dumps or not kind.opens(bytes(dumps[0].data)):
        why = gap_in(first) if first.gap else at(first.line, _NO_HELLO.format(kind.name))
        return None, remarks or [why]
    followed = kind(UdpDatagram(first.line, b"", b"", bytes(dumps[0].data)))
    for dump in dumps:
        sender: Side = CLIENT if dump.direction == first.direction else SERVER
        data = bytes(dump.data)
        if dump.lacking or dump.gap or not data:
            return followed, [gap_in(dump)]
        if not is_named and not kind.opens(data):
            return followed, [at(dump.line, _NO_SENDER)]
        if followed.flows and not followed.owns(sender, data):
            return followed, [at(dump.line, "imported up to here, where other traffic begins")]
        followed.flows.append((sender, data))
        list(followed.follow(sender, data))
    return followed, remarks


def _clear_records(dumps: list[Dump], remarks: list[Remark]) -> Iterator[Dump]:
    """From a log of messages: each header with its message, for as long as they belong together."""
    for header, message in pairwise(dumps):
        if not is_dtls_header(header.data):
            continue
        if any(header.data[3:5]):  # its epoch
            remarks.append(at(header.line, SEALED))
            return
        if is_dtls_header(message.data) or message.size != int.from_bytes(header.data[-2:]):
            remarks.append(at(header.line, _FRAGMENTS))
            return
        yield header.joined(message)
