"""The first pass of an import from any file that is no capture: a log, or packets in hex."""

import re
from collections.abc import Callable
from contextlib import suppress

from tlsreplay.captures.logs.scan import LogScan
from tlsreplay.captures.search import Found, Search
from tlsreplay.captures.secrets import KeyLogIndex
from tlsreplay.captures.selection import Selection
from tlsreplay.errors import FormatError, UsageError
from tlsreplay.formats.keylog import scan_keylog
from tlsreplay.formats.logs.frames import DumpedFrame
from tlsreplay.formats.logs.reader import is_raw, read_text
from tlsreplay.formats.parser import has_flow_header

_KEY_LOG_WORD = re.compile(rb"_SECRET|_RANDOM|RSA ")


def search_text(
    data: bytes,
    path: str,
    selection: Selection,
    secrets: KeyLogIndex,
    keep: Callable[[int, Found], None],
) -> Search:
    logs, frames = read_text(data, path)
    if not logs and not frames and has_flow_header(data):
        advice = "if it is only a part of one, `tlsreplay show --salvage` decodes that"
        raise FormatError(f"this is a transcript already; {advice}", path)
    if not is_raw(data):
        lines = b"\n".join(filter(_KEY_LOG_WORD.search, data.splitlines()))
        with suppress(FormatError):  # those lines alone are no text, so they are no key log
            secrets.add(scan_keylog(lines.replace(b'"', b"\n"), path).entries)
    if frames:
        return _search_frames(frames, selection, secrets, keep)
    if selection.hosts or selection.ports:
        raise UsageError(f"{path} is no capture, so --host and --port do not apply; --sni does")
    scan = LogScan(selection, secrets, keep)
    scan.read(logs, path)
    return scan


def _search_frames(
    frames: list[DumpedFrame],
    selection: Selection,
    secrets: KeyLogIndex,
    keep: Callable[[int, Found], None],
) -> Search:
    # These load scapy, which takes longer than most logs do.
    from tlsreplay.captures.scan import Scan
    from tlsreplay.formats.capture.files import Frame

    scan = Scan(selection, secrets, keep)
    scan.read(
        Frame(number, link_type, bytes(dump.data), length)
        for number, (dump, link_type, length) in enumerate(frames, 1)
    )
    return scan
