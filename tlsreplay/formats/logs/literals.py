"""Bytes as a program prints them in its own syntax: a string, a list of numbers, or hex.

Any text has strings and numbers. So a literal counts only if it starts as TLS, DTLS or QUIC does.
"""

import codecs
import re
from base64 import b64decode
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import NamedTuple

from tlsreplay.formats.logs import starts
from tlsreplay.formats.logs.dumps import Dump, Log
from tlsreplay.formats.logs.programs import Holds


class Form(NamedTuple):
    pattern: str
    decode: Callable[[str], bytes]  # may raise ValueError


_STRING = r"""(?:'(?:[^'\\\n]|\\.)*+(?:'|\\?$)|"(?:[^"\\\n]|\\.)*+(?:"|\\?$))"""
_GAP = r"[\s>]*+"  # a line may be wrapped, and quoted in a mail
_UP_TO_A_CUT = r"^((?:[^\\]|\\x..|\\u.{4}|\\[^xuU])*+).*"
_COMMENT = r"/\*[^\n]{0,100}?\*/"  # Wireshark's C arrays have the text of each row in one
_ELLIPSIS = b"..."
_ESCAPE = r"\\(?:u[0-9a-f]{4}|U[0-9a-f]{8})|\\."


def _strings(text: str) -> bytes:
    """Python's repr and Go's %q, which writes whatever happens to be UTF-8 as characters.

    None of these has octal escapes: Rust's \\0 is one byte, whatever digits follow it.
    """
    data = b""
    for string in re.findall(_STRING, text, re.MULTILINE):
        content = string[1:].removesuffix(string[0])
        if string[-1] != string[0]:  # it is cut, perhaps within an escape
            content = re.sub(_UP_TO_A_CUT, r"\1", content.removesuffix("..."))
        data += codecs.escape_decode(re.sub(_ESCAPE, _character, content).encode())[0]
    # pytest and reprlib leave out the middle of a long value.
    return data.partition(_ELLIPSIS)[0] if starts.is_short_of_its_record(data) else data


def _character(escape: re.Match[str]) -> str:
    if len(escape[0]) > 2:
        return chr(int(escape[0][2:], 16))
    if escape[0] == r"\0":
        return r"\x00"
    if escape[0][1] not in "\\'\"abfnrtvx":
        raise ValueError(f"{escape[0]} is no escape")
    return escape[0]


def _strings_in_json(text: str) -> bytes:
    return _strings(re.sub(r"\\(.)", r"\1", text))


def _numbers(base: int) -> Callable[[str], bytes]:
    """Java's bytes are signed."""

    def decode(text: str) -> bytes:
        numbers = (int(word, base) for word in re.findall(r"-?\w+", re.sub(_COMMENT, "", text)))
        return bytes(number + 256 if number < 0 else number for number in numbers)

    return decode


def _list_of(number: str) -> str:
    """With commas or with spaces. What stands at a cut may be half a number, and is left out."""
    commas = rf"(?:{number},{_GAP}(?:{_COMMENT}{_GAP})?+){{8,}}+"
    spaces = rf"(?:{number}(?: *\n{_GAP}| )){{8,}}+"
    return rf"(?<![\w.-])(?:{commas}|{spaces})(?:{number}(?=\s*[])}}>]| *(?:$|/\*)))?"


def _hex(text: str) -> bytes:
    digits = re.sub("[: ]", "", text.removeprefix("0x"))
    return bytes.fromhex(digits[: len(digits) // 2 * 2])


_FORMS = (
    Form(rf"(?=['\"]\\x){_STRING}(?:{_GAP}(?:\+{_GAP})?b?(?<=[\sb]){_STRING})*+", _strings),
    Form(r"b'\\\\x(?:[^'\\\n]|\\\\(?:\\\\|\\?.)|\\\")*+'", _strings_in_json),
    Form(_list_of(r"0[xX][0-9a-fA-F]{1,2}\b"), _numbers(16)),  # Go's %#v, and C
    Form(_list_of(r"-?(?:0|[1-9]\d{0,2})\b"), _numbers(10)),  # Go's %v, Rust, Erlang, Java, JSON
    Form(rf"(?<=\[)(?:[0-9a-f]{{1,2}},{_GAP}){{8,}}+[0-9a-f]{{1,2}}(?=\])", _numbers(16)),  # Rust
    # Hex amid a line. Where it fills or ends a short line it may be wrapped, and `bare` reads it.
    Form(r"(?:(?<=[\"'])|(?<=Buffer ))(?:0x)?(?:[0-9a-fA-F]{2}[: ]?){16,}+", _hex),
    Form(r"\b(?:0x)?[0-9a-fA-F]{32,}+(?= *[^\s:])|\b[0-9a-fA-F]{32}(?<=.{232})[0-9a-fA-F]*+", _hex),
    Form(r"(?<=\")[A-Za-z0-9+/]{32,}+={0,2}(?=\")", b64decode),  # as JSON has Go's bytes
)


def read(text: str) -> list[Log]:
    log = Log("a literal", Holds.WIRE, [], [], is_named=False)
    line, end = 1, 0
    for start, stop, data in sorted(_literals(text)):
        if start >= end:  # or else two forms have read the same text
            line += text.count("\n", end, start)
            log.start(Dump(line, 0)).add(line, data)
            line, end = line + text.count("\n", start, stop), stop
    return [log] if log.dumps else []


def _literals(text: str) -> Iterator[tuple[int, int, bytes]]:
    for pattern, decode in _FORMS:
        for match in re.finditer(pattern, text, re.MULTILINE):
            with suppress(ValueError):
                if starts.is_wire(data := decode(match[0])):
                    yield match.start(), match.end(), data
