"""pcap and pcapng files. This is the one module that imports scapy, which is GPL-2.0-only.

scapy's readers take a cut or corrupt file for one that has ended. Here they read through a
stream that raises instead, so that only an end between two records counts as the end.
"""

import gzip
import io
import logging
import os
import struct
import zlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from scapy.error import Scapy_Exception
from scapy.utils import RawPcapNgReader, RawPcapNgWriter, RawPcapReader

from tlsreplay import limits
from tlsreplay.errors import FormatError
from tlsreplay.formats.capture.magic import GZIP, PCAP, PCAPNG

_PACKET_BLOCK, _SECRETS_BLOCK = 6, 10
_BLOCK_HEADER = {order: struct.Struct(order + "II").unpack for order in "<>"}
_PACKET_HEADER = {order: struct.Struct(order + "I8xII").unpack_from for order in "<>"}
_TLS_KEY_LOG = 0x544C534B
_LONGEST_FRAME = 256 * 1024  # libpcap's and Wireshark's bound
_ETHERNET = 1
_START = 1_000_000_000  # an export's clock: a transcript has no times, and the same input, one file

_new = tuple.__new__  # three times as fast as calling a NamedTuple

# What scapy would log is raised here, with its place.
logging.getLogger("scapy.runtime").setLevel(logging.ERROR)


class Frame(NamedTuple):
    number: int  # from 1, as Wireshark counts
    link_type: int
    data: bytes
    length: int  # on the wire


class Secrets(NamedTuple):
    """The key log of a Decryption Secrets Block."""

    after: int  # the number of the frame before it
    text: bytes


class BrokenCapture(FormatError):
    """The file is a capture, but from some place on it cannot be read."""


class _Unreadable(Exception):
    """Of a class that scapy does not catch."""


class _Ended(_Unreadable):
    pass


class _ExactStream:
    def __init__(self, read: Callable[[int], bytes]) -> None:
        self._read = read
        self.position = 0

    def unread(self, data: bytes) -> None:
        """Give the next read these bytes, which must be all that it asks for."""

        def again(size: int) -> bytes:
            self._read = read
            return data

        read, self._read = self._read, again
        self.position -= len(data)

    def read(self, size: int) -> bytes:
        if size > limits.CAPTURE_BLOCK_BYTES:
            most = limits.CAPTURE_BLOCK_BYTES >> 20
            raise _Unreadable(f"is corrupt (a block is over the limit of {most} MiB)")
        try:
            data = self._read(size)
        except EOFError:
            raise _Unreadable("is cut short in its gzip stream") from None
        except (gzip.BadGzipFile, zlib.error) as error:
            raise _Unreadable(f"has a corrupt gzip stream ({error})") from None
        self.position += len(data)
        if len(data) < size:
            raise _Ended("is cut short, or a length in it is wrong")
        return data


class _Pcap(RawPcapReader):
    def next_record(self, number: int) -> Frame:
        data, header = self._read_packet(_LONGEST_FRAME)
        if header.caplen > _LONGEST_FRAME:
            raise _Unreadable(f"is corrupt (a packet declares {header.caplen} bytes)")
        # The high bits only describe a frame check sequence.
        return Frame(number, self.linktype & 0xFFFF, data, header.wirelen)


class _PcapNg(RawPcapNgReader):
    f: Any  # an _ExactStream

    def next_record(self, number: int) -> Frame | Secrets | None:
        """scapy reads what is in each kind of block but the commonest, where it is too slow."""
        head = self.f.read(8)
        if head.startswith(PCAPNG):
            self.f.unread(head[4:])
            self._read_block_shb()
            return None
        code, size = _BLOCK_HEADER[self.endian](head)
        if size < 12:
            raise EOFError
        block = self.f.read(size - 8 + -size % 4)
        if block[-4:] != head[4:]:
            raise EOFError
        if code == _PACKET_BLOCK:
            interface, captured, length = _PACKET_HEADER[self.endian](block)
            if captured > size - 32:
                raise _Unreadable("is corrupt (a packet is longer than its block)")
            if interface >= len(self.interfaces):
                self._check_interface_id(interface)
            data = block[20 : 20 + captured]
            return _new(Frame, (number, self.interfaces[interface][0], data, length))
        read = self.blocktypes.get(code)
        found: Any = read and read(block[: size - 12], limits.CAPTURE_BLOCK_BYTES)
        if isinstance(found, tuple):  # from one of the rarer kinds of packet block
            return Frame(number, found[1].linktype, found[0], found[1].wirelen)
        return Secrets(number - 1, found) if found else None

    def _read_block_shb(self) -> None:
        super()._read_block_shb()
        self.interfaces.clear()  # each section numbers its own

    def _read_block_idb(self, block: bytes, size: int) -> None:
        super()._read_block_idb(block, size)
        link_type, snap_length, options = self.interfaces[-1]
        self.interfaces[-1] = link_type, snap_length or _LONGEST_FRAME, options  # 0 is no limit

    def _read_block_dsb(self, block: bytes, size: int) -> Any:
        kind, length = struct.unpack_from(self.endian + "II", block)
        if length > len(block) - 8:
            raise _Unreadable("is corrupt (secrets are longer than their block)")
        return block[8 : 8 + length] if kind == _TLS_KEY_LOG else None

    def _read_options(self, options: bytes) -> dict[int, Any]:
        return {}  # none is needed, so an odd one need not end the file

    def _check_interface_id(self, intid: int) -> bool:
        if intid >= len(self.interfaces):
            raise _Unreadable(f"is corrupt (a packet names the unknown interface {intid})")
        return True


def read_capture(file: io.BufferedReader, path: str) -> Iterator[Frame | Secrets]:
    """What a capture holds, gzipped or not, in order. The file need not be seekable."""
    head = file.peek(1)
    if not head:
        raise FormatError("the file is empty", path)
    stream = _ExactStream(gzip.GzipFile(fileobj=file).read if head[:1] == GZIP else file.read)
    number, boundary = 1, -1
    try:
        reader = _reader_for(stream, path)
        while True:
            boundary = stream.position
            if record := reader.next_record(number):
                number += isinstance(record, Frame)
                yield record
    except _Unreadable as error:
        if isinstance(error, _Ended) and stream.position == boundary:
            return
        reason = str(error)
    except (EOFError, Scapy_Exception, struct.error):
        reason = "is corrupt (a block is malformed)"
    place = f"after packet {number - 1}" if number > 1 else "before its first packet"
    raise BrokenCapture(f"{place}, the capture {reason}", path)


def _reader_for(stream: _ExactStream, path: str) -> _Pcap | _PcapNg:
    magic = stream.read(4)
    if magic != PCAPNG and magic not in PCAP:
        raise FormatError("not a pcap or pcapng capture", path)
    # scapy's metaclass would open the file itself, and hide why a header is refused.
    reader: _Pcap | _PcapNg = type.__call__(
        _PcapNg if magic == PCAPNG else _Pcap, path, stream, magic
    )
    return reader


class CapturedConnection(NamedTuple):
    """One connection to write."""

    comment: str
    parts: Iterable[bytes | str]  # Ethernet frames, and key logs to embed between them


def write_capture(recordings: Iterable[CapturedConnection]) -> Iterator[bytes]:
    """A pcapng file, in pieces."""
    writer: Any = RawPcapNgWriter(os.devnull)  # it only opens files by name
    writer.f.close()
    writer.f = io.BytesIO()
    writer._write_block_shb()
    writer._write_block_idb(_ETHERNET)
    count = 0
    for comment, parts in recordings:
        comments = [comment.encode(errors="replace")]
        for part in parts:
            if isinstance(part, str):
                body = struct.pack("<II", _TLS_KEY_LOG, len(part)) + part.encode()
                writer.f.write(writer.build_block(struct.pack("<I", _SECRETS_BLOCK), body))
            else:
                writer._write_block_epb(part, 0, _START + count / 1000, comments=comments)
                comments, count = [], count + 1
        yield writer.f.getvalue()
        writer.f = io.BytesIO()
    yield writer.f.getvalue()
