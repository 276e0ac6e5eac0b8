"""Options as TOML tables, in a manifest or a file of hosts, with errors that name their line."""

import os
import re
import tomllib
from collections.abc import Callable, Iterator, Mapping
from difflib import get_close_matches
from typing import Any, NamedTuple, NoReturn

from tlsreplay.arguments import listed
from tlsreplay.double.faults.breaking import resolved
from tlsreplay.double.options import OPTIONS, Kind, checked
from tlsreplay.double.profile import make_profile
from tlsreplay.double.transports import Spoken
from tlsreplay.errors import FormatError, UsageError
from tlsreplay.formats.keylog import parse_psk
from tlsreplay.formats.text import checked_line, normalised
from tlsreplay.sides import Side

Table = dict[str, Any]


class Type(NamedTuple):
    name: str
    admits: Callable[[Any], bool]


def one_of(*choices: str) -> Type:
    return Type(f"one of {', '.join(choices)}", lambda value: value in choices)


def list_of(item: Type, name: str) -> Type:
    return Type(name, lambda v: isinstance(v, list) and bool(v) and all(map(item.admits, v)))


def _one_or_more(item: Type) -> Type:
    return Type(
        f"{item.name}, or a list of them",
        lambda value: all(map(item.admits, value if isinstance(value, list) else [value])),
    )


DATA = Type("a string", lambda value: isinstance(value, str))
WORD = Type("a string with no NUL", lambda value: isinstance(value, str) and "\0" not in value)
WORDS = _one_or_more(WORD)
FLAG = Type("true or false", lambda value: isinstance(value, bool))
TABLE = Type("a table", lambda value: isinstance(value, dict))
SECONDS = Type(
    "a number of seconds up to a day", lambda v: type(v) in (int, float) and 0 < v <= 86400
)

DOUBLE_KEYS = {"transcript": WORD} | {
    name: Type(option.expected, option.admits)
    for name, option in OPTIONS.items()
    if name not in ("exact", "forward", "handler")
}


class Place(NamedTuple):
    """A part of the manifest, to name in errors."""

    path: str
    lines: list[str]
    span: range  # of line numbers
    subject: str

    def fail(self, reason: str, *keys: str) -> NoReturn:
        """At the line of a nested key such as "client", "cipher", or as near as can be found."""
        span = self.span
        for key in keys:
            written = re.compile(rf"(?:^|[.,{{[])\s*[\"']?{re.escape(key)}[\"']?\s*[=.\]]")
            found = next((n for n in span if written.search(self.lines[n - 1])), span.start)
            span = range(found, span.stop)
        raise FormatError(self.subject + reason, self.path, span.start or None)

    def check(self, table: Table, types: Mapping[str, Type], *within: str) -> None:
        for key, value in table.items():
            name = ".".join([*within, key])
            if key not in types:
                close = get_close_matches(key, types, 1)
                hint = f"did you mean {close[0]}?" if close else f"known: {', '.join(types)}"
                self.fail(f"unknown key {name}; {hint}", *within, key)
            if not types[key].admits(value):
                self.fail(f"{name} must be {types[key].name}, not {value!r:.60}", *within, key)

    def each(self, key: str, tables: list[Table], named_by: str) -> Iterator[tuple[Table, "Place"]]:
        """The tables under [[key]]. tomllib keeps no positions, so we look for their headers."""
        headers = [n for n in self.span if self.lines[n - 1].startswith("[[")]
        spans = map(range, headers, [*headers[1:], self.span.stop])
        own = [s for s in spans if re.match(rf"\[\[\s*{key}\s*\]\]", self.lines[s.start - 1])]
        for index, table in enumerate(tables):
            span = own[index] if len(own) == len(tables) else range(0)
            subject = f"{key} {table.get(named_by) or index + 1}: "
            yield table, self._replace(span=span, subject=subject)


def parse_document(data: bytes, path: str) -> tuple[Table, Place]:
    text = normalised(data, path)
    lines = [checked_line(line, path, n) for n, line in enumerate(text.split(b"\n"), 1)]
    try:
        document = tomllib.loads(text.decode())
    except (ValueError, RecursionError) as error:
        line = re.search(r"\(at line (\d+),", str(error))
        raise FormatError(f"not TOML in UTF-8: {error}", path, line and int(line[1])) from None
    return document, Place(path, lines, range(1, len(lines) + 1), "")


def double_settings(side: Side, table: Table, place: Place, name: str) -> Table:
    """What `make_factory` takes, from the table `name`. Its keys and types have been checked."""
    settings, folder = dict(table), os.path.dirname(place.path)
    for key, value in table.items():
        if key == "transcript" or (key in OPTIONS and OPTIONS[key].kind is Kind.PATH):
            paths = [os.path.join(folder, name) for name in listed(value)]
            settings[key] = paths if key in OPTIONS and OPTIONS[key].many else paths[0]
    for key in table:
        try:
            _check_value(side, table, key)
        except UsageError as error:
            place.fail(f"{name}.{key}: {error}", name, key)
    if "psks" in table:
        settings["psks"] = dict(map(parse_psk, listed(table.get("psks"))))
    return settings


def _check_value(side: Side, table: Table, key: str) -> None:
    """Whatever can be known of one setting without opening a file."""
    if key == "faults":
        for spec in listed(table.get(key)):
            resolved([spec], side, Spoken(Spoken.by(table).transport).options, recorded=False)
    elif key == "psks":
        for text in listed(table.get(key)):
            parse_psk(text)
    elif key in OPTIONS and OPTIONS[key].kind is not Kind.PATH:
        make_profile(side, checked({key: table[key]}))
