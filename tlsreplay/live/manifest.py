"""The manifest that `regen` follows: TOML, version 1."""

import os
import re
import tomllib
from collections.abc import Mapping
from typing import Any, NamedTuple, NoReturn

from tlsreplay.errors import FormatError, UsageError
from tlsreplay.formats.keylog import parse_psk
from tlsreplay.formats.text import checked_line, normalised, read_file
from tlsreplay.sides import SIDES, Side

VERSION = 1

Names = (str, list)
_CASE_KEYS: dict[str, Any] = {
    "file": str,
    "client": dict,
    "server": dict,
    "seed": str,
    "resume": str,
    "resumed": bool,
    "status": str,
    "outcome": str,
    "timeout": (int, float),
}
_COMMAND_KEYS: dict[str, Any] = {"command": list, "input": str, "cert_type": str}
_ROLE_KEYS: dict[str, Any] = (
    dict.fromkeys(("transcript", "tls", "sni", "cert_type", "cert", "cert_key"), str)
    | dict.fromkeys(("send", "early_data", "data"), str)
    | dict.fromkeys(("cipher", "group", "sigalg", "alpn", "then", "prelude"), Names)
    | dict.fromkeys(("faults", "keys", "psks"), Names)
    | {"client_auth": bool}
)
_TYPE_NAMES = {str: "a string", list: "a list of strings", dict: "a table", bool: "true or false"}
_CHOICES = {
    "status": ("verified", "partial", "failed"),
    "outcome": ("completed", "aborted", "incomplete", "unknown"),
}


class Case(NamedTuple):
    file: str  # relative to the manifest
    sides: Mapping[Side, dict[str, Any]]
    seed: str
    resume: "Case | None"
    resumed: bool | None
    status: str
    outcome: str
    timeout: float

    def is_external(self, side: Side) -> bool:
        return "command" in self.sides[side]

    @property
    def is_repeatable(self) -> bool:
        """Whether every run gives the same bytes."""
        earlier = self.resume is None or self.resume.is_repeatable
        return earlier and not any(map(self.is_external, SIDES))


class Manifest(NamedTuple):
    folder: str
    cases: list[Case]


def read_manifest(path: str) -> Manifest:
    try:
        return parse_manifest(read_file(path), path)
    except FormatError as error:
        raise UsageError(str(error)) from None


def parse_manifest(data: bytes, path: str) -> Manifest:
    lines = normalised(data, path).split(b"\n")
    for number, line in enumerate(lines, 1):
        checked_line(line, path, number)
    try:
        document = tomllib.loads(b"\n".join(lines).decode())
    except (ValueError, RecursionError) as error:
        raise FormatError(f"not TOML in UTF-8: {error}", path) from None
    version = document.get("version")
    if version != VERSION or version is True:
        newer = isinstance(version, int) and version > VERSION
        reason = (
            f"version {version} needs a newer tlsreplay"
            if newer
            else "it must start with `version = 1`"
        )
        raise FormatError(reason, path)
    tables = document.get("case")
    if extra := document.keys() - {"version", "case"}:
        raise FormatError(f"unknown key {min(extra)!r}; expected version and [[case]]", path)
    if not isinstance(tables, list) or not tables or not all(isinstance(t, dict) for t in tables):
        raise FormatError("it needs at least one [[case]]", path)
    starts = [n for n, line in enumerate(lines, 1) if re.match(rb"\s*\[\[\s*case\s*\]\]", line)]
    folder = os.path.dirname(path)
    cases: dict[str, Case] = {}
    for index, table in enumerate(tables):
        line_number = starts[index] if len(starts) == len(tables) else None
        case = _CaseReader(path, line_number, table.get("file", index + 1)).read(table, cases)
        cases[case.file] = case
    return Manifest(folder, list(cases.values()))


class _CaseReader(NamedTuple):
    path: str
    line: int | None
    name: object

    def fail(self, reason: str) -> NoReturn:
        raise FormatError(f"case {self.name}: {reason}", self.path, self.line)

    def check(self, table: dict[str, Any], types: dict[str, Any], prefix: str = "") -> None:
        for key, value in table.items():
            if key not in types:
                self.fail(f"unknown key {prefix}{key}; known: {', '.join(types)}")
            strings = (
                [value] if isinstance(value, str) else value if isinstance(value, list) else []
            )
            if not isinstance(value, types[key]) or not all(isinstance(s, str) for s in strings):
                wanted = (
                    "a string or a list of them"
                    if types[key] is Names
                    else _TYPE_NAMES.get(types[key], "a number")
                )
                self.fail(f"{prefix}{key} must be {wanted}")
            if key not in ("send", "early_data", "input", "prelude") and "\0" in "".join(strings):
                self.fail(f"{prefix}{key} holds a NUL character")
            if value not in _CHOICES.get(key, [value]):
                self.fail(f"{key} is one of {', '.join(_CHOICES[key])}, not {value!r}")

    def read(self, table: dict[str, Any], earlier: dict[str, Case]) -> Case:
        self.check(table, _CASE_KEYS)
        file = os.path.normpath(table.get("file", ""))
        if (
            os.path.isabs(file)
            or file.split(os.sep)[0] in (".", "..")
            or file.endswith((".keylog", ".toml"))
        ):
            self.fail("file must name a transcript inside the manifest's folder")
        if file in earlier:
            self.fail("an earlier case has the same file")
        resume = table.get("resume") and os.path.normpath(table["resume"])
        if resume is not None and resume not in earlier:
            self.fail(f"resume names {resume!r}, which is no earlier case's file")
        if not 0 < table.get("timeout", 30) <= 86400:
            self.fail("timeout is a number of seconds, up to a day")
        return Case(
            file,
            {side: self.side(side, table.get(side, {})) for side in SIDES},
            table.get("seed", file.replace(os.sep, "/")),
            earlier[resume] if resume else None,
            table.get("resumed", True if resume else None),
            table.get("status", "verified"),
            table.get("outcome", "completed"),
            table.get("timeout", 30),
        )

    def side(self, side: Side, table: dict[str, Any]) -> dict[str, Any]:
        self.check(table, _COMMAND_KEYS if "command" in table else _ROLE_KEYS, f"{side}.")
        if table.get("command") == []:
            self.fail(f"{side}.command is empty")
        settings, folder = dict(table), os.path.dirname(self.path)
        for key in settings.keys() & {"transcript", "cert", "cert_key"}:
            settings[key] = os.path.join(folder, settings[key])
        for key in settings.keys() & {"keys", "psks", "faults"}:
            settings[key] = [settings[key]] if isinstance(settings[key], str) else settings[key]
        if "keys" in settings:
            settings["keys"] = [os.path.join(folder, name) for name in settings["keys"]]
        try:
            return settings | (
                {"psks": dict(map(parse_psk, settings["psks"]))} if "psks" in settings else {}
            )
        except UsageError as error:
            self.fail(str(error))
