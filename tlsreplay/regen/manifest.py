"""The manifest that `regen` follows: TOML, version 1. All of it is checked before any case runs."""

import os
from collections.abc import Mapping
from datetime import date
from typing import NamedTuple

from tlsreplay.analysis.policy import Policy, make_policy
from tlsreplay.arguments import listed
from tlsreplay.double.tables import (
    DATA,
    DOUBLE_KEYS,
    FLAG,
    SECONDS,
    TABLE,
    WORD,
    WORDS,
    Place,
    Table,
    Type,
    double_settings,
    list_of,
    one_of,
    parse_document,
)
from tlsreplay.double.transports import Spoken
from tlsreplay.errors import FormatError, UsageError
from tlsreplay.formats.store import KEYLOG_SUFFIX
from tlsreplay.formats.text import read_file
from tlsreplay.pki.certificates import authority
from tlsreplay.pki.identity import pem
from tlsreplay.protocol.state import TLS, Transport
from tlsreplay.sides import SIDES, Side
from tlsreplay.transport.dtls.rules import DTLS

VERSION = 1
_TIMEOUT_SECONDS = 30
_SCENARIO_SECONDS = 10

_MANIFEST_KEYS = {
    "version": Type(str(VERSION), lambda value: type(value) is int and value == VERSION),
    "exclude": WORDS,
    **dict.fromkeys(("seed", "ca_out"), WORD),
    "case": list_of(TABLE, "one or more tables, each under [[case]]"),
    "check": list_of(TABLE, "one or more tables, each under [[check]]"),
}
_RUN_KEYS = {
    **dict.fromkeys(("folder", "seed"), WORD),
    **dict.fromkeys(("client", "server"), TABLE),
    **dict.fromkeys(("only", "skip"), WORDS),
    "timeout": SECONDS,
}
_CASE_KEYS = {
    **dict.fromkeys(("file", "seed", "resume"), WORD),
    **dict.fromkeys(("client", "server"), TABLE),
    "resumed": FLAG,
    "strict": FLAG,
    "udp": FLAG,
    "ignore": WORDS,
    "trust": WORD,
    "at": Type("a time", lambda value: isinstance(value, str | date)),
    "status": one_of("verified", "partial", "failed"),
    "outcome": one_of("completed", "aborted", "incomplete", "unknown"),
    "timeout": SECONDS,
}
_COMMAND_KEYS = {
    "command": list_of(WORD, "a list of strings: the program, and each argument"),
    "input": DATA,
    "cert_type": WORD,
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


class Run(NamedTuple):
    """A saved run of `check`."""

    folder: str  # relative to the manifest
    side: Side  # the one that the command plays
    command: list[str]
    seed: str
    only: list[str]
    skip: list[str]
    timeout: float


class SharedCa(NamedTuple):
    """The CA of every case, where the manifest gives them one seed."""

    file: str  # relative to the manifest
    seed: str

    @property
    def content(self) -> bytes:
        return pem("CERTIFICATE", authority(self.seed).certificate).encode()


class Manifest(NamedTuple):
    folder: str
    cases: list[Case]
    exclude: list[str]  # globs of transcripts that need no case
    runs: list[Run]
    ca: SharedCa | None


def read_manifest(path: str) -> Manifest:
    try:
        return parse_manifest(read_file(path), path)
    except FormatError as error:
        raise UsageError(str(error)) from None


def parse_manifest(data: bytes, path: str) -> Manifest:
    document, whole = parse_document(data, path)
    version = document.get("version")
    if version is None:
        whole.fail(f"it must start with `version = {VERSION}`")
    if isinstance(version, int) and version > VERSION:
        whole.fail(f"version {version} needs a newer tlsreplay; this reads {VERSION}", "version")
    whole.check(document, _MANIFEST_KEYS)
    if "case" not in document and "check" not in document:
        whole.fail("it needs at least one [[case]] or [[check]]")
    seed, ca = document.get("seed"), None
    if "ca_out" in document:
        if seed is None:
            whole.fail("ca_out needs a seed beside it, or each case has its own CA", "ca_out")
        ca = SharedCa(_inside(document, "ca_out", whole), seed)
    cases: dict[str, Case] = {}
    for table, place in whole.each("case", document.get("case", []), named_by="file"):
        case = _case(table, cases, place, seed, ca)
        cases[case.file] = case
    runs: list[Run] = []
    for table, place in whole.each("check", document.get("check", []), named_by="folder"):
        runs.append(_run(table, runs, place, seed))
    exclude = listed(document.get("exclude"))
    return Manifest(os.path.dirname(path), list(cases.values()), exclude, runs, ca)


def _inside(table: Table, key: str, place: Place) -> str:
    if key not in table:
        place.fail(f"it needs a {key}")
    path: str = os.path.normpath(table[key])
    if os.path.isabs(path) or path.split(os.sep)[0] in (".", ".."):
        place.fail(f"{key} must lie inside the manifest's folder", key)
    return path


def _run(table: Table, earlier: list[Run], place: Place, seed: str | None) -> Run:
    place.check(table, _RUN_KEYS)
    folder, sides = _inside(table, "folder", place), [side for side in SIDES if side in table]
    if any(run.folder == folder for run in earlier):
        place.fail("an earlier check has the same folder", "folder")
    for side in sides:
        place.check(table[side], {"command": _COMMAND_KEYS["command"]}, side)
    if len(sides) != 1 or not table[sides[0]]:
        place.fail("it needs either client.command or server.command")
    return Run(
        folder,
        sides[0],
        table[sides[0]]["command"],
        table.get("seed", folder.replace(os.sep, "/") if seed is None else seed),
        listed(table.get("only")),
        listed(table.get("skip")),
        table.get("timeout", _SCENARIO_SECONDS),
    )


def _case(
    table: Table, earlier: Mapping[str, Case], place: Place, seed: str | None, ca: SharedCa | None
) -> Case:
    place.check(table, _CASE_KEYS)
    file = _inside(table, "file", place)
    if ca and table.get("seed", seed) != seed:
        place.fail(f"with a seed of its own, its CA would not be the one in {ca.file}", "seed")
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
        table.get("seed", file.replace(os.sep, "/") if seed is None else seed),
        resume,
        table.get("resumed", True if resume else None),
        table.get("status", "verified" if outcome in ("completed", "aborted") else "partial"),
        outcome,
        table.get("timeout", _TIMEOUT_SECONDS),
        _policy(table, place, ca),
        _transport(table, resume, place),
    )


def _transport(table: Table, resume: Case | None, place: Place) -> Transport:
    """A built-in side says so with its options. Between two commands, the case has to."""
    sides = {side: table.get(side, {}) for side in SIDES}
    own = {side: Spoken.by(each).transport for side, each in sides.items() if "command" not in each}
    named = (transport for transport in own.values() if transport.has_datagrams)
    transport = next(named, DTLS if table.get("udp") else TLS)
    for side in own:
        if own[side] is not transport:
            place.fail(f"the case is over UDP, so the {side} needs {transport.name}", side)
    if resume and resume.transport.has_datagrams != transport.has_datagrams:
        place.fail("a session cannot be resumed over another transport", "resume")
    return transport


def _policy(table: Table, place: Place, ca: SharedCa | None) -> Policy:
    trust = os.path.join(os.path.dirname(place.path), table["trust"]) if "trust" in table else None
    at = str(table["at"]) if "at" in table else None
    # The manifest's own CA may not have been written yet.
    is_own = ca and os.path.normpath(table.get("trust", "")) == ca.file
    read = (lambda path: ca.content) if ca and is_own else read_file
    try:
        return make_policy(table.get("strict", False), listed(table.get("ignore")), trust, at, read)
    except (UsageError, OSError) as error:
        place.fail(str(error), next(key for key in ("ignore", "at", "trust") if key in table))


def _side(side: Side, table: Table, place: Place) -> Table:
    """The settings that `make_factory` takes, or a command."""
    is_command = "command" in table
    if is_command and (built_in := table.keys() & DOUBLE_KEYS.keys() - _COMMAND_KEYS.keys()):
        key = min(built_in)
        place.fail(f"{side}.{key} is for a built-in side, but this one is a command", side, key)
    place.check(table, _COMMAND_KEYS if is_command else DOUBLE_KEYS | _COMMAND_KEYS, side)
    if "input" in table and not is_command:
        place.fail(f"{side}.input is for a command; a built-in side has send", side, "input")
    return double_settings(side, table, place, side)
