"""One row of a hex dump, as Go, `hexdump -C` or `xxd` writes it and as editors leave it."""

import re
from typing import NamedTuple

from tlsreplay.formats.hexdump import PRINTABLE
from tlsreplay.formats.transcript import ROW_BYTES

# `re` compiles these on first use, which a file in Go's exact form never comes to.
_ROW = r"([0-9a-fA-F]{8}):?(?:\s+(.*))?"
_START = r"[0-9a-fA-F]{8}:?(?:\s+(?:[0-9a-fA-F]{2}){1,2}\b){%d}"


class Row(NamedTuple):
    offset: int
    data: bytes  # none in the closing offset of `hexdump -C`
    column: str  # the ASCII column, between its bars if it has them

    @property
    def is_stale(self) -> bool:
        """Whether the ASCII column shows other bytes than the hex."""
        return bool(self.column) and not _shows(self.column, self.data)


def read_row(line: str) -> Row | None:
    """None if the line has no offset. Raises ValueError, with the reason, for a damaged row."""
    match = re.fullmatch(_ROW, line)
    if not match:
        return None
    rest = " ".join((match[2] or "").split())
    digits, bar, letters = rest.partition("|")
    digits, comment, _ = digits.partition("#")
    data, column = _from_hex(digits), "" if comment else bar + letters
    if data is None or not _shows(column, data):
        data, column = _split_bare_column(match[2] or "") or (data, column)
    if data is None:
        bad = next(word for word in digits.split() if _from_hex(word) is None)
        raise ValueError(f"{bad[:20]!r} is not a hex byte")
    if len(data) > ROW_BYTES:
        raise ValueError(f"the row holds {len(data)} bytes; at most {ROW_BYTES} fit")
    return Row(int(match[1], 16), data, column)


def holds_row(text: str) -> bool:
    """Whether there seems to be a row in some text, whatever stands before it."""
    short = rf"{_START % 1}[\s0-9a-fA-F]*+\|"
    return re.search(rf"\b(?:{_START % 4}|{short})", text) is not None


def _split_bare_column(rest: str) -> tuple[bytes, str] | None:
    """A column without bars may look like hex, so it counts as one only if it shows the bytes."""
    # Such a column is short, and may hold gaps of its own.
    for gap in list(re.finditer(r"\s{2,}|\t", rest))[-ROW_BYTES:]:
        data, column = _from_hex(rest[: gap.start()]), f"|{rest[gap.end() :]}|"
        if data and _folded(column) == _column_of(data):
            return data, column
    return None


def _from_hex(digits: str) -> bytes | None:
    try:
        return bytes.fromhex(digits)
    except ValueError:
        return None


def _shows(column: str, data: bytes) -> bool:
    return _folded(column).startswith(_column_of(data))  # a comment may follow


def _column_of(data: bytes) -> str:
    return f"|{_folded(data.translate(PRINTABLE).decode())}|"


def _folded(column: str) -> str:
    """Editors that fold spaces or case change the ASCII column too."""
    return "".join(column.lower().split())
