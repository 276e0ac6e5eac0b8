"""pcap and pcapng files. This is the one module that imports scapy, which is GPL-2.0-only.

scapy's readers take a cut or corrupt file for one that has ended, and silently shorten long frames.
So the file is cut into records here, and scapy is used on those, through its public names alone.
"""

import gzip
import io
import logging
import os
import struct
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from itertools import count
from typing import Any, NamedTuple

from scapy.error import Scapy_Exception
from scapy.utils import RawPcapNgReader, RawPcapNgWriter, RawPcapReader

from tlsreplay import limits
from tlsreplay.errors import FormatError
from tlsreplay.formats.capture.magic import GZIP, PCAP, PCAPNG

_INTERFACE_BLOCK, _PACKET_BLOCK, _SECRETS_BLOCK, _SECTION_BLOCK = 1, 6, 10, 0x0A0D0D0A
_RARE_PACKET_BLOCKS = 2, 3  # obsolete, and simple
_BYTE_ORDER, _COMMENT_OPTION = 0x1A2B3C4D, 1
_TLS_KEY_LOG = 0x544C534B
_LONGEST_FRAME = 256 * 1024  # libpcap's and Wireshark's bound
_ETHERNET = 1
_START = 1_000_000_000  # an export's clock: a transcript has no times, and the same input, one file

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
    pass


class _Ended(_Unreadable):
    pass


class _ExactStream:
    def __init__(self, read: Callable[[int], bytes]) -> None:
        self._read = read
        self.position = 0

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


def _opened(reader: Any, header: bytes) -> Any:
    """scapy takes a stream as well as a name, though its annotations do not say so."""
    return reader(io.BytesIO(header))


class _Pcap:
    def __init__(self, stream: _ExactStream, magic: bytes) -> None:
        self._stream, self._file = stream, _opened(RawPcapReader, magic + stream.read(20))

    def next_record(self, number: int) -> Frame:
        captured, length = struct.unpack(self._file.endian + "8xII", self._stream.read(16))
        if captured > _LONGEST_FRAME:
            raise _Unreadable(f"is corrupt (a packet declares {captured} bytes)")
        # The high bits only describe a frame check sequence.
        return Frame(number, self._file.linktype & 0xFFFF, self._stream.read(captured), length)


class _PcapNg:
    """No option of a block is needed. scapy is shown none, so that an odd one ends no file."""

    def __init__(self, stream: _ExactStream) -> None:
        self._stream = stream
        self._start_section(stream.read(4))

    def next_record(self, number: int) -> Frame | Secrets | None:
        head = self._stream.read(8)
        if head.startswith(PCAPNG):
            self._start_section(head[4:])
            return None
        (code,), body = self._unpack("I", head), self._body(head[4:])
        if code == _PACKET_BLOCK:
            return self._frame(number, body)
        if code in _RARE_PACKET_BLOCKS:
            data, about = self._section.blocktypes[code](body, _LONGEST_FRAME)
            return Frame(number, about.linktype, data, about.wirelen)
        if code == _INTERFACE_BLOCK:
            link_type, snap_length = self._unpack("H2xI", body)  # where 0 is no limit
            plain = struct.pack(self._order + "H2xI", link_type, snap_length or _LONGEST_FRAME)
            self._section.blocktypes[code](plain, _LONGEST_FRAME)
        elif code == _SECRETS_BLOCK:
            kind, length = self._unpack("II", body)
            if length > len(body) - 8:
                raise _Unreadable("is corrupt (secrets are longer than their block)")
            if kind == _TLS_KEY_LOG and length:
                return Secrets(number - 1, body[8 : 8 + length])
        return None

    def _start_section(self, length: bytes) -> None:
        """Each has its own byte order, and numbers its own interfaces."""
        mark = self._stream.read(4)
        self._order = ">" if int.from_bytes(mark) == _BYTE_ORDER else "<"
        if self._unpack("I", mark) != (_BYTE_ORDER,):
            raise EOFError
        size = struct.pack(self._order + "I", 28)
        header = PCAPNG + size + self._body(length, mark)[:16] + size
        self._section = _opened(RawPcapNgReader, header)

    def _body(self, length: bytes, start: bytes = b"") -> bytes:
        """What lies between a block's length and its repetition. `start` is read already."""
        (size,) = self._unpack("I", length)
        if size < 12 + len(start):
            raise EOFError
        block = start + self._stream.read(size - 8 - len(start) + -size % 4)
        if not block.endswith(length):
            raise EOFError
        return block[: size - 12]

    def _frame(self, number: int, body: bytes) -> Frame:
        interface, captured, length = self._unpack("I8xII", body)
        if captured > len(body) - 20:
            raise _Unreadable("is corrupt (a packet is longer than its block)")
        if interface >= len(self._section.interfaces):
            raise _Unreadable(f"is corrupt (a packet names the unknown interface {interface})")
        link_type = self._section.interfaces[interface][0]
        return Frame(number, link_type, body[20 : 20 + captured], length)

    def _unpack(self, layout: str, data: bytes) -> tuple[int, ...]:
        return struct.unpack_from(self._order + layout, data)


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
    return _PcapNg(stream) if magic == PCAPNG else _Pcap(stream, magic)


class CapturedConnection(NamedTuple):
    """One connection to write."""

    comment: str
    parts: Iterable[bytes | str]  # Ethernet frames, and key logs to embed between them


def write_capture(recordings: Iterable[CapturedConnection]) -> Iterator[bytes]:
    """A pcapng file, in pieces."""
    with closing(RawPcapNgWriter(os.devnull)) as writer:  # it only opens files by name

        def block(code: int, body: bytes, options: bytes = b"") -> bytes:
            return writer.build_block(struct.pack("<I", code), body, options)

        yield block(_SECTION_BLOCK, struct.pack("<IHHq", _BYTE_ORDER, 1, 0, -1))
        yield block(_INTERFACE_BLOCK, struct.pack("<H2xI", _ETHERNET, _LONGEST_FRAME))
        microseconds = count(_START * 1_000_000, 1000)
        for comment, parts in recordings:
            options = _comment_option(comment.encode(errors="replace"))
            for part in parts:
                if isinstance(part, str):
                    header = struct.pack("<II", _TLS_KEY_LOG, len(part))
                    yield block(_SECRETS_BLOCK, header + part.encode())
                else:
                    time = divmod(next(microseconds), 1 << 32)
                    header = struct.pack("<5I", 0, *time, len(part), len(part))
                    yield block(_PACKET_BLOCK, header + part, options)
                    options = b""


def _comment_option(text: bytes) -> bytes:
    """With its padding, and the option that ends the list."""
    return struct.pack("<HH", _COMMENT_OPTION, len(text)) + text + bytes(-len(text) % 4 + 4)
