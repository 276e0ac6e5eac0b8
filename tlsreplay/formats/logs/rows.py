"""The ways in which a log writes bytes on a line. Anything may stand before them.

Each function takes a line, and the number of bytes that its dump still lacks, if that is known.
"""

import re
from base64 import b64decode
from typing import NamedTuple

from tlsreplay.formats.hexdump import PRINTABLE
from tlsreplay.formats.transcript import ROW_BYTES

# OpenSSL has a dash after eight bytes, and one after the offset that a word processor may lengthen.
# xxd writes bytes in pairs.
_NUMBERED = re.compile(
    r"(?<![0-9a-z])(?:"
    r"([0-9a-f]{8}):((?: [0-9a-f]{4}){1,8}(?: [0-9a-f]{2})?)(?!\S)|"
    r"([0-9a-f]{4,8})(?::|\s[-\u2013])?((?:(?:\s{1,3}|(?<=\s..)-)[0-9a-f]{2}(?![^\s|-])){1,16}))",
    re.IGNORECASE | re.ASCII,
)
_SPACED = re.compile(
    r"(?<!\S)[0-9a-f]{2}(?:\s{1,3}[0-9a-f]{2}){0,15}(?=(?: [0-9a-f])?\s*$)", re.ASCII
)
_GROUPED = re.compile(r"\b0x([0-9a-f]{4}):?\s+((?:[0-9a-f]{4} ?){0,7}(?:[0-9a-f]{2}){1,2})(?!\S)")
_BARRED = re.compile(r"(?<!\S)((?:[0-9a-f]{2} ){1,16}) *\|")
_BASE64 = re.compile(r"\s*([A-Za-z0-9+/]+={0,2})\s*")
BASE64_ROW_BYTES = 57
_PREFIXES = ("0x", "0X", "\\x", ' b"', " b'")
_PUNCTUATION = str.maketrans("", "", " \t,:;\"'`+(){}[]\\")


class Row(NamedTuple):
    start: int  # in the line
    offset: int | None  # as the row gives it
    data: bytes


def numbered(line: str, lacking: int | None = None) -> Row | None:
    """An offset, up to 16 bytes, and perhaps those bytes as text."""
    match = _NUMBERED.search(line)
    if not match:
        return None
    offset, digits = match.group(1, 2) if match[1] else match.group(3, 4)
    data = bytes.fromhex(digits.replace("-", " "))
    if lacking is None and len(data) < ROW_BYTES:
        data = _without_text(data, line[match.end() - len(digits) :])
    return Row(match.start(), int(offset, 16), data[:lacking])


def _without_text(data: bytes, rest: str) -> bytes:
    """Once spaces are folded, the text after a short row can look like more of its bytes."""
    rest = "".join(rest.replace("-", " ", 1 if len(data) > 8 else 0).split())
    for size in range(1, len(data)):
        if rest[2 * size :] == data[:size].translate(PRINTABLE).decode().replace(" ", ""):
            return data[:size]
    return data


def spaced(line: str, lacking: int | None = None) -> Row | None:
    """Up to 16 bytes, which end the line."""
    match = _SPACED.search(line)
    return Row(match.start(), None, bytes.fromhex(match[0])) if match else None


def grouped(line: str, lacking: int | None = None) -> Row | None:
    """tcpdump's: an offset with 0x, and up to 16 bytes in pairs."""
    match = _GROUPED.search(line)
    return Row(match.start(), int(match[1], 16), bytes.fromhex(match[2])) if match else None


def barred(line: str, lacking: int | None = None) -> Row | None:
    """Up to 16 bytes, a bar, and those bytes as text."""
    match = _BARRED.search(line)
    return Row(match.start(), None, bytes.fromhex(match[1])) if match else None


def base64(line: str, lacking: int | None = None) -> Row | None:
    """A line of base64, as in YAML."""
    match = _BASE64.fullmatch(line)
    whole = match[1][: len(match[1]) // 4 * 4] if match else None
    return Row(0, None, b64decode(whole)) if whole else None


def digits_of(line: str) -> str | None:
    """The digits of a line that is all hex, as a tool prints it or a program's source holds it."""
    line = f" {line.strip()}"
    for prefix in _PREFIXES:
        line = line.replace(prefix, "")
    digits = line.translate(_PUNCTUATION)
    return digits if re.fullmatch("[0-9a-fA-F]*+", digits) else None
