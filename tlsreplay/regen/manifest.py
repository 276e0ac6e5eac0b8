"""The manifest that `regen` follows: TOML, version 1. All of it is checked before any case runs."""

import os
import re
import tomllib
from collections.abc import Callable, Mapping
from datetime import date
from difflib import get_close_matches
from typing import Any, NamedTuple, NoReturn

from tlsreplay.analysis.policy import Policy, make_policy
from tlsreplay.arguments import listed
from tlsreplay.double.faults.breaking import resolved
from tlsreplay.double.options import OPTIONS, Kind, checked
from tlsreplay.double.profile import make_profile
from tlsreplay.errors import FormatError, UsageError
from tlsreplay.formats.keylog import parse_psk
from tlsreplay.formats.store import KEYLOG_SUFFIX
from tlsreplay.formats.text import checked_line, normalised, read_file
from tlsreplay.protocol.state import TLS, Transport
from tlsreplay.sides import SIDES, Side
from tlsreplay.transport.dtls.rules import DTLS

VERSION = 1
_TIMEOUT_SECONDS = 30

Table = dict[str, Any]


class _Type(NamedTuple):
    name: str
    admits: Callable[[Any], bool]


def _one_of(*choices: str) -> _Type:
    return _Type(f"one of {', '.join(choices)}", lambda value: value in choices)


def _list_of(item: _Type, name: str) -> _Type:
    return _Type(name, lambda v: isinstance(v, list) and bool(v) and all(map(item.admits, v)))


def _one_or_more(item: _Type) -> _Type:
    return _Type(
        f"{item.name}, or a list of them",
        lambda value: all(map(item.admits, value if isinstance(value, list) else [value])),
    )


_DATA = _Type("a string", lambda value: isinstance(value, str))
_WORD = _Type("a string with no NUL", lambda value: isinstance(value, str) and "\0" not in value)
_WORDS = _one_or_more(_WORD)
_FLAG = _Type("true or false", lambda value: isinstance(value, bool))
_TABLE = _Type("a table", lambda value: isinstance(value, dict))
_SECONDS = _Type(
    "a number of seconds up to a day", lambda v: type(v) in (int, float) and 0 < v <= 86400
)

_MANIFEST_KEYS = {
    "version": _Type(str(VERSION), lambda value: type(value) is int and value == VERSION),
    "exclude": _WORDS,
    "case": _list_of(_TABLE, "one or more tables, each under [[case]]"),
}
_CASE_KEYS = {
    **dict.fromkeys(("file", "seed", "resume"), _WORD),
    **dict.fromkeys(("client", "server"), _TABLE),
    "resumed": _FLAG,
    "strict": _FLAG,
    "udp": _FLAG,
    "ignore": _WORDS,
    "trust": _WORD,
    "at": _Type("a time", lambda value: isinstance(value, str | date)),
    "status": _one_of("verified", "partial", "failed"),
    "outcome": _one_of("completed", "aborted", "incomplete", "unknown"),
    "timeout": _SECONDS,
}
_COMMAND_KEYS = {
    "command": _list_of(_WORD, "a list of strings: the program, and each argument"),
    "input": _DATA,
    "cert_type": _WORD,
}
_DOUBLE_KEYS = {"transcript": _WORD} | {
    name: _Type(option.expected, option.admits)
    for name, option in OPTIONS.items()
    if name not in ("exact", "forward", "handler")
}


class Case(NamedTuple):
    file: str  # relative to the manifest
    sides: Mapping[Side, Table]
    seed: str
    resume: "Case | None"
    resumed: bool | None
    status: str
    outcome: str
    timeout: float
    policy: Policy
    transport: Transport  # between two commands, DTLS stands for QUIC too

    def is_external(self, side: Side) -> bool:
        return "command" in self.sides[side]

    @property
    def ancestors(self) -> list["Case"]:
        """The cases whose sessions lead up to this one, the oldest first."""
        found, case = [], self.resume
        while case:
            found.append(case)
            case = case.resume
        return found[::-1]

    @property
    def is_repeatable(self) -> bool:
        """Whether every run gives the same bytes."""
        return not any(case.is_external(side) for case in (*self.ancestors, self) for side in SIDES)


class Manifest(NamedTuple):
    folder: str
    cases: list[Case]
    exclude: list[str]  # globs of transcripts that need no case


def read_manifest(path: str) -> Manifest:
    try:
        return parse_manifest(read_file(path), path)
    except FormatError as error:
        raise UsageError(str(error)) from None


def parse_manifest(data: bytes, path: str) -> Manifest:
    text = normalised(data, path)
    lines = [checked_line(line, path, n) for n, line in enumerate(text.split(b"\n"), 1)]
    try:
        document = tomllib.loads(text.decode())
    except (ValueError, RecursionError) as error:
        line = re.search(r"\(at line (\d+),", str(error))
        raise FormatError(f"not TOML in UTF-8: {error}", path, line and int(line[1])) from None
    everywhere = range(1, len(lines) + 1)
    whole = _Place(path, lines, everywhere, "")
    version = document.get("version")
    if version is None:
        whole.fail(f"it must start with `version = {VERSION}`")
    if isinstance(version, int) and version > VERSION:
        whole.fail(f"version {version} needs a newer tlsreplay; this reads {VERSION}", "version")
    whole.check(document, _MANIFEST_KEYS)
    if "case" not in document:
        whole.fail("it needs at least one [[case]]")
    # tomllib keeps no positions, so a case's lines are those from its header to the next.
    starts = [n for n, line in enumerate(lines, 1) if re.match(r"\[\[\s*case\s*\]\]", line)]
    spans = list(map(range, starts, [*starts[1:], everywhere.stop]))
    cases: dict[str, Case] = {}
    for index, table in enumerate(document["case"]):
        span = spans[index] if len(spans) == len(document["case"]) else range(0)
        place = _Place(path, lines, span, f"case {table.get('file') or index + 1}: ")
        case = _case(table, cases, place)
        cases[case.file] = case
    return Manifest(os.path.dirname(path), list(cases.values()), listed(document.get("exclude")))


class _Place(NamedTuple):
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

    def check(self, table: Table, types: Mapping[str, _Type], *within: str) -> None:
        for key, value in table.items():
            name = ".".join([*within, key])
            if key not in types:
                close = get_close_matches(key, types, 1)
                hint = f"did you mean {close[0]}?" if close else f"known: {', '.join(types)}"
                self.fail(f"unknown key {name}; {hint}", *within, key)
            if not types[key].admits(value):
                self.fail(f"{name} must be {types[key].name}, not {value!r:.60}", *within, key)


def _case(table: Table, earlier: Mapping[str, Case], place: _Place) -> Case:
    place.check(table, _CASE_KEYS)
    if "file" not in table:
        place.fail("it needs a file")
    file = os.path.normpath(table["file"])
    if os.path.isabs(file) or file.split(os.sep)[0] in (".", ".."):
        place.fail("file must lie inside the manifest's folder", "file")
    if file.endswith((KEYLOG_SUFFIX, ".toml")):
        place.fail("file must name a transcript, not a key log or a manifest", "file")
    if file in earlier:
        place.fail("an earlier case has the same file", "file")
    for side in SIDES:
        played = table.get(side, {}).get("transcript")
        if isinstance(played, str) and os.path.normpath(played) == file:
            place.fail("it plays its own file, which would change in every run", side, "transcript")
    resume = earlier.get(os.path.normpath(table.get("resume", "")))
    if "resume" in table and not resume:
        place.fail(f"resume names {table['resume']!r}, which is no earlier case's file", "resume")
    outcome = table.get("outcome", "completed")
    return Case(
        file,
        {side: _side(side, table.get(side, {}), place) for side in SIDES},
        table.get("seed", file.replace(os.sep, "/")),
        resume,
        table.get("resumed", True if resume else None),
        table.get("status", "verified" if outcome in ("completed", "aborted") else "partial"),
        outcome,
        table.get("timeout", _TIMEOUT_SECONDS),
        _policy(table, place),
        _transport(table, resume, place),
    )


def _transport(table: Table, resume: Case | None, place: _Place) -> Transport:
    """A built-in side says so with `dtls`. Between two commands, the case has to."""
    own = [side for side in SIDES if "command" not in table.get(side, {})]
    over_udp = bool(table.get("udp")) or any("dtls" in table.get(side, {}) for side in own)
    for side in own:
        if over_udp and "dtls" not in table.get(side, {}):
            place.fail(f"the case is over UDP, so the {side} needs dtls", side)
    transport = DTLS if over_udp else TLS
    if resume and resume.transport != transport:
        place.fail("a session cannot be resumed over another transport", "resume")
    return transport


def _policy(table: Table, place: _Place) -> Policy:
    trust = os.path.join(os.path.dirname(place.path), table["trust"]) if "trust" in table else None
    at = str(table["at"]) if "at" in table else None
    try:
        return make_policy(table.get("strict", False), listed(table.get("ignore")), trust, at)
    except (UsageError, OSError) as error:
        place.fail(str(error), next(key for key in ("ignore", "at", "trust") if key in table))


def _side(side: Side, table: Table, place: _Place) -> Table:
    """The settings that `make_factory` takes, or a command."""
    is_command = "command" in table
    if is_command and (built_in := table.keys() & _DOUBLE_KEYS.keys() - _COMMAND_KEYS.keys()):
        key = min(built_in)
        place.fail(f"{side}.{key} is for a built-in side, but this one is a command", side, key)
    place.check(table, _COMMAND_KEYS if is_command else _DOUBLE_KEYS | _COMMAND_KEYS, side)
    if "input" in table and not is_command:
        place.fail(f"{side}.input is for a command; a built-in side has send", side, "input")
    settings, folder = dict(table), os.path.dirname(place.path)
    for key, value in table.items():
        if key == "transcript" or (key in OPTIONS and OPTIONS[key].kind is Kind.PATH):
            paths = [os.path.join(folder, name) for name in listed(value)]
            settings[key] = paths if key in OPTIONS and OPTIONS[key].many else paths[0]
    for key in table:
        try:
            _check_value(side, table, key)
        except UsageError as error:
            place.fail(f"{side}.{key}: {error}", side, key)
    if "psks" in table:
        settings["psks"] = dict(map(parse_psk, listed(table.get("psks"))))
    return settings


def _check_value(side: Side, table: Table, key: str) -> None:
    """Whatever can be known of one setting without opening a file."""
    if key == "faults":
        for spec in listed(table.get(key)):
            transport = {"dtls": str(table["dtls"])} if "dtls" in table else {}
            resolved([spec], side, transport, recorded=False)
    elif key == "psks":
        for text in listed(table.get(key)):
            parse_psk(text)
    elif key in OPTIONS and OPTIONS[key].kind is not Kind.PATH:
        make_profile(side, checked({key: table[key]}))
