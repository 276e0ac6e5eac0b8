"""Hex with no headers: Wireshark's Follow Stream as a hex dump or raw, or one pasted hello.

Follow Stream indents one of the two directions, and counts offsets in each.
"""

import re
from collections.abc import Iterator, Sequence

from tlsreplay import limits
from tlsreplay.errors import FormatError
from tlsreplay.formats.logs import rows, starts
from tlsreplay.formats.logs.dumps import Dump, Log
from tlsreplay.formats.logs.programs import Holds
from tlsreplay.formats.text import Margin
from tlsreplay.formats.transcript import ROW_BYTES

NUMBERED = "numbered rows"  # the label of such a dump

_FOLLOW = re.compile(r"Follow: \w+,(?:hex|raw)\s*$")  # tshark's title
_BETWEEN = r"[\s,:]{0,3}(?:0x|\\x)?"
_START = re.compile(
    r"(?i)(?<![0-9a-z\\])(?!\d\d:\d\d:\d\d(?!:))"  # but no time of day
    + rf"(?:0x|\\x)?(?:{starts.TLS_HEX}|{starts.DATAGRAM_HEX})".replace(" ", _BETWEEN)
)
_DATAGRAM = re.compile(starts.DATAGRAM_HEX.replace(" ", ""), re.IGNORECASE)
# A whole packet on one line, as Wireshark's Copy as a Hex Stream gives it.
_PACKET = re.compile(r"(?i)\b(?:[0-9a-f]{2}){28,256}?16030[0-4][0-9a-f]{4}0100[0-9a-f]{4}03")
_LONGEST_MARGIN = 200
_LONGEST_PACKET_START = 800
_SHORTEST = 4  # bytes of a dump that counts without a title


def read(lines: Sequence[str]) -> list[Log]:
    title = next(filter(None, (_FOLLOW.search(line[:_LONGEST_MARGIN]) for line in lines)), None)
    for read_rows in (_read_numbered, _read_digits):
        log = Log("Follow Stream" if title else "hex", Holds.WIRE, [], [], is_named=bool(title))
        for stream in _streams(lines, title):
            read_rows(log, stream, bool(title))
        # A few numbers in any text can look like a row.
        if any(len(dump.data) > _SHORTEST for dump in log.dumps):
            if not title:
                log.dumps[:] = [d for d in log.dumps if len(d.data) > _SHORTEST or d.gap]
            return [log]
    return []


def _streams(lines: Sequence[str], title: re.Match[str] | None) -> Iterator[list[tuple[int, str]]]:
    """The numbered lines of each stream that tshark has followed, or else all the lines."""
    margin = Margin(title.string[: title.start()] if title else "")
    stream: list[tuple[int, str]] = []
    for number, line in enumerate(lines, 1):
        if title and _FOLLOW.search(line[:_LONGEST_MARGIN]):
            yield stream
            stream = []
        stream.append((number, margin.removed_from(line)))
    yield stream


def _indentation(before: str) -> str:
    return before[len(before.rstrip()) :]


def _read_numbered(log: Log, lines: list[tuple[int, str]], has_title: bool) -> None:
    ends = [0, 0]  # the next offset in each direction
    latest: dict[int, Dump] = {}
    indentations: list[str] = []  # of each direction
    margin = Margin("")
    dump, direction, repeats, after_text = None, 0, False, False
    for number, whole in lines:
        line = whole[: 2 * _LONGEST_MARGIN]
        row = rows.numbered(line)
        if dump and repeats and (offset := _offset_after_star(line, row)) is not None:
            ends[dump.direction] += _repeat(dump, offset, ends[dump.direction], number)
        # `hexdump -C` leaves out equal rows.
        repeats = not has_title and not row and line.rstrip().endswith("*")
        if not row or (not dump and row.offset):
            after_text = after_text or any(map(str.isalpha, margin.removed_from(line)))
            continue
        indentation = _indentation(line[: row.start])
        if row.offset == 0 and not has_title and indentations == [indentation] and after_text:
            # Not Follow Stream, so nothing says that the second dump is the other side's.
            dump, direction, ends = None, 0, [0, 0]
        after_text = False
        if indentation not in indentations and len(indentations) < 2:
            indentations.append(indentation)
        if len(indentations) == 2:
            direction = int(indentation != indentations[0])
        elif row.offset != ends[direction] and row.offset == ends[1 - direction]:
            direction = 1 - direction  # the indentation is lost
        if row.offset != ends[direction]:
            if dump:
                latest.get(direction, dump).gap = number
            return
        if not dump or dump.direction != direction:
            dump = latest[direction] = log.start(Dump(number, direction, None, str(lines[0][0])))
            dump.label, margin = NUMBERED, Margin(line[: row.start])
        dump.add(number, row.data)
        ends[direction] += len(row.data)


def _offset_after_star(line: str, row: rows.Row | None) -> int | None:
    closing = re.search(r"\b[0-9a-f]{8}\s*$", line)
    return row.offset if row else int(closing[0], 16) if closing else None


def _repeat(dump: Dump, offset: int, end: int, line: int) -> int:
    """Repeat the last row from `end` up to `offset`. Returns how many bytes that adds."""
    if offset > limits.LOG_REPEATED_BYTES:
        most = limits.LOG_REPEATED_BYTES >> 10
        raise FormatError(f"a `*` expands past the limit of {most} KiB", line=line)
    more = dump.data[-ROW_BYTES:] * ((offset - end) // ROW_BYTES)
    dump.add(line - 1, more)
    return len(more)


def _start_of_hex(line: str) -> re.Match[str] | None:
    return _START.search(line[:_LONGEST_MARGIN]) or _PACKET.search(line[:_LONGEST_PACKET_START])


def _read_digits(log: Log, lines: list[tuple[int, str]], has_title: bool) -> None:
    """Lines of nothing but hex. With no title above them, they start where TLS does."""
    margin = Margin("") if has_title else None
    dump, odd = None, ""
    for number, whole in lines:
        if margin is None and (start := _start_of_hex(whole)):
            margin = Margin(whole[: start.start()])
        if margin is None:
            continue
        line = margin.removed_from(whole)
        digits = rows.digits_of(line)
        if digits is None or line.lstrip().startswith("```"):
            if dump and has_title:
                return
            dump, margin = None, margin if has_title else None
        elif digits:
            direction = int(line[0].isspace())
            if not has_title and not re.fullmatch(r"\t[0-9a-f]+\s*", line):
                direction = 0  # source code is indented for other reasons
            is_next = dump and starts.is_datagram(dump.data) and _DATAGRAM.match(digits)
            if not dump or dump.direction != direction or is_next:
                dump, odd = log.start(Dump(number, direction, None, str(lines[0][0]))), ""
            digits, size = odd + digits, (len(odd) + len(digits)) // 2 * 2
            dump.add(number, bytes.fromhex(digits[:size]))
            odd = digits[size:]  # a line may be wrapped within a byte
