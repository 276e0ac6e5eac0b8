"""Whole packets in hex, as `tcpdump -X` and `tshark -x` print them. They are read as a capture is.

Neither names the link type, so a dump is a packet if some usual link leads to an IP header in it.
"""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tlsreplay import limits
from tlsreplay.formats.capture import links
from tlsreplay.formats.logs import rows
from tlsreplay.formats.logs.dumps import Dump

_ETHERNET, _COOKED, _COOKED_V2, _IP, _BSD_LOOPBACK = 1, 113, 276, 101, 0
_TCP, _UDP, _FRAGMENT = 6, 17, 44
# tshark dumps what it has reassembled or decrypted too, each under a title.
_TITLE = re.compile(r"\b(\w++)\)? \(\d+ bytes?\):\s*$")
_LONGEST_LINE = 400


class DumpedFrame(NamedTuple):
    dump: Dump
    link_type: int
    length: int  # on the wire; rows may be missing


def frames_in(lines: Sequence[str]) -> list[DumpedFrame]:
    return [frame for dump in _dumps(lines) if (frame := _frame(dump))]


def _dumps(lines: Sequence[str]) -> Iterator[Dump]:
    """Each up to the first row that it lacks."""
    dump, title = None, None
    for number, whole in enumerate(lines, 1):
        line = whole[:_LONGEST_LINE]
        row = rows.grouped(line) or rows.numbered(line)
        if not row:
            title = _TITLE.search(line) if line.strip() else title
            continue
        if dump and row.offset != len(dump.data):
            yield dump
            dump = None
        if row.offset == 0 and (not title or title[1] in ("Frame", "Packet")):
            dump = Dump(number, 0)
        if dump:
            dump.add(number, row.data)
        title = None
    if dump:
        yield dump


def _frame(dump: Dump) -> DumpedFrame | None:
    data = bytes(dump.data)
    is_loopback = (
        data[:4].count(0) == 3 and data[0] < 0x40
    )  # an address family, in either byte order
    for link_type in _ETHERNET, _COOKED, _COOKED_V2, _BSD_LOOPBACK if is_loopback else _IP:
        try:
            start = _start_of_ip(link_type, data)
            length = None if start is None else _length(data, start)
        except (IndexError, links.Malformed):
            continue
        if length is not None:
            return DumpedFrame(dump, link_type, max(length, len(data)))
    return None


def _start_of_ip(link_type: int, data: bytes) -> int | None:
    layer: links.Layer | None = links.link(link_type)
    at = 0
    for _ in range(limits.PACKET_LAYERS):
        if layer is None or layer is links.ip:
            break
        layer, at = layer(data, at)
    return at if layer is links.ip else None


def _length(data: bytes, at: int) -> int | None:
    """That of the frame, if a packet of TCP or UDP starts here."""
    if data[at] == 0x45 and data[at + 9] in (_TCP, _UDP):
        return at + int.from_bytes(data[at + 2 : at + 4])
    if data[at] >> 4 == 6 and data[at + 6] in (_TCP, _UDP, _FRAGMENT):
        length = at + 40 + int.from_bytes(data[at + 4 : at + 6])
        # With no link header to agree, other bytes would match too often.
        return length if at or data[0] == 0x60 or length == len(data) else None
    return None
