"""What the commands that play a side share as they run: files and reports."""

import fnmatch
import json
import os
from collections.abc import Iterable
from typing import NamedTuple

import click

from tlsreplay.addresses import format_address
from tlsreplay.double.expectation import UNTESTED, Expectation
from tlsreplay.double.factory import DoubleFactory
from tlsreplay.double.hosts import label_of
from tlsreplay.double.result import Result
from tlsreplay.errors import Error, FormatError, UsageError
from tlsreplay.formats.folders import check_inside
from tlsreplay.formats.store import dump, write_atomically
from tlsreplay.live.peerfiles import ca_pem
from tlsreplay.pki.certificates import authority
from tlsreplay.pki.revocation import crl_pem
from tlsreplay.report import results
from tlsreplay.report.terminal import safe
from tlsreplay.sides import CLIENT


def write_ca(factory: DoubleFactory, ca_out: str | None, crl_out: str | None) -> None:
    if ca_out:
        write_atomically(ca_out, [ca_pem(factory).encode()])
    if crl_out:
        write_atomically(crl_out, [crl_pem(authority(factory.profile.seed)).encode()])


def check_faults_within(factory: DoubleFactory, connections: int, limit: str) -> None:
    """Refuse a fault that is for a later connection than the command will have.

    `limit` names the command or flag that allows no more.
    """
    for fault in factory.faults:
        if (number := fault.nth_connection or 0) > connections:
            raise UsageError(
                f"{fault.spec} is for connection {number}, "
                f"but {limit} exits after connection {connections}"
            )


def check_writable(path: str | None) -> None:
    """Before a conversation takes place that could then not be saved."""
    if path and (os.path.isdir(path) or not os.access(os.path.dirname(path) or ".", os.W_OK)):
        raise UsageError(f"{path}: cannot write a file there")


def check_file(out: str) -> None:
    check_writable(out)
    if out == "-" or (os.path.exists(out) and not os.path.isfile(out)):
        raise UsageError(f"{out}: OUT must be a file, since its key log goes beside it")


def make_folder(path: str) -> None:
    if os.path.exists(path) and not os.path.isdir(path):
        raise UsageError(f"{path}: several connections need a folder, and this is a file")
    os.makedirs(path, exist_ok=True)
    if not os.access(path, os.W_OK):
        raise UsageError(f"{path}: cannot write to this folder")
    for name in fnmatch.filter(os.listdir(path), "connection-*"):
        check_inside(os.path.join(path, name), path)


def check_apart(inputs: Iterable[str | None], **outputs: str | None) -> None:
    """Refuse an output that would replace one of the command's own inputs."""
    read = {os.path.realpath(path) for path in inputs if path}
    for name, path in outputs.items():
        if path and os.path.realpath(path) in read:
            raise UsageError(f"{path}: --{name.replace('_', '-')} would overwrite an input")


class ConnectionReport(NamedTuple):
    """What there is to say of a connection, and its exit code."""

    text: str
    code: int = 1
    error: str | None = None

    def print(self) -> int:
        if self.error:
            click.echo(self.error, err=True)
        click.echo(self.text)
        return self.code


class Reporter:
    """How `serve` and `connect` tell of each connection, by their --expect and --json."""

    def __init__(self, expect: str | None, as_json: bool, by_host: bool = False) -> None:
        self.expectation = None if expect is None else Expectation.parse(expect)
        self.as_json, self.by_host = as_json, by_host

    def expectation_for(self, result: Result) -> "Expectation | None":
        return self.expectation or Expectation.by_default(result)

    def announce(self, address: tuple[str, int], factory: DoubleFactory) -> None:
        pin = {"fingerprint": factory.fingerprint} if factory.profile.srtp else {}
        if self.as_json:
            click.echo(json.dumps({"listening": format_address(address), **pin}))
            return
        announce(address)
        self.announce_fingerprint(factory)

    def announce_fingerprint(self, factory: DoubleFactory) -> None:
        """A peer that negotiates SRTP trusts no CA, and needs it."""
        if factory.profile.srtp and not self.as_json:
            click.echo(f"fingerprint sha-256 {factory.fingerprint}")

    def no_connection(self, name: str, reason: str) -> ConnectionReport:
        fields = {"connection": name, "ok": False, "problem": reason, "reaction": "untested"}
        text = json.dumps(fields) if self.as_json else safe(f"{name}: untested: {reason}")
        return ConnectionReport(text, UNTESTED if self.expectation else 1)

    def unreached(self, name: str, error: Error) -> int:
        """Nobody came, or nobody was there."""
        if not self.expectation and not self.as_json:
            raise error
        return self.no_connection(name, str(error)).print()

    def saved(
        self, name: str, result: Result, record: str | None, interrupted: bool = False
    ) -> ConnectionReport:
        expectation = self.expectation_for(result)
        code = expectation.exit_code(result) if expectation else int(not result.ok)
        host = result.offer.server_name if self.by_host and result.offer else None
        title = f"{name} to {host}" if host else name
        lines, saved, error = results.lines(title, result, expectation), None, None
        if record and not result.transcript.stream(CLIENT):
            lines.append("  not saved: the client sent nothing")
        elif record:
            try:
                dump(result.transcript, saved := record)
                lines.append(safe(f"  saved as {record}"))
            except OSError as reason:
                saved, code, error = None, 2, f"cannot save {record}: {reason.strerror}"
            except FormatError as reason:
                saved, code, error = None, 1, str(reason)
        if self.as_json:
            asked = {"host": host, "label": label_of(host)} if self.by_host else {}
            lines = [
                json.dumps({"connection": name, **asked, **results.fields(result), "saved": saved})
            ]
        code = 130 if interrupted and not error else code
        return ConnectionReport("\n".join(lines), code, error and safe(f"tlsreplay: {error}"))


def announce(address: tuple[str, int]) -> None:
    click.echo(f"listening on {format_address(address)}")
