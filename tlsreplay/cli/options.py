"""Options that every command that reads transcripts takes."""

import functools
import os
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import click

from tlsreplay.errors import UsageError
from tlsreplay.report.terminal import safe

if TYPE_CHECKING:
    from tlsreplay.analysis.batch import Batch
    from tlsreplay.formats.folders import Found
    from tlsreplay.keyring.keyring import Keyring

Command = Callable[..., int]


def warn(text: str) -> None:
    click.echo(f"tlsreplay: {safe(text)}", err=True)


class Reading(NamedTuple):
    keys: tuple[str, ...]
    keylogs: tuple[str, ...]
    psks: dict[str, bytes]
    exclude: tuple[str, ...]

    def keyring(self) -> "Keyring":
        from tlsreplay.analysis.verify import make_keyring

        return make_keyring(self.keys, self.keylogs, self.psks, warn)

    def batch(self) -> "Batch":
        from tlsreplay.analysis.batch import Batch

        return Batch(self.keyring())

    def find(self, paths: Sequence[str]) -> "Found":
        from tlsreplay.formats.folders import find_transcripts

        found = find_transcripts(paths, self.exclude)
        if found.pointers:
            advice = "if they stand for transcripts, run `git lfs pull`"
            click.echo(f"tlsreplay: Git LFS pointers skipped: {found.pointers}; {advice}", err=True)
        if not found.paths:
            skipped = f"other files skipped: {found.skipped}"
            raise UsageError(f"no transcript found in {', '.join(paths)} ({skipped})")
        return found

    def check_output(self, option: str, path: str) -> None:
        """Refuse to write a report over what it is made from, as `--junit testdata/*` would."""
        from tlsreplay.formats.folders import holds_flows
        from tlsreplay.formats.store import KEYLOG_SUFFIX

        secrets = map(os.path.realpath, (*self.keys, *self.keylogs))
        if os.path.isfile(path) and (
            path.endswith(KEYLOG_SUFFIX) or os.path.realpath(path) in secrets or holds_flows(path)
        ):
            raise UsageError(f"{path}: {option} would overwrite a transcript or its secrets")


def _parse_psks(
    context: click.Context, option: object, values: tuple[str, ...]
) -> dict[str, bytes]:
    from tlsreplay.formats.keylog import parse_psk

    try:
        return dict(map(parse_psk, values))
    except UsageError as error:
        raise click.BadParameter(str(error)) from None


psk_option = click.option(
    "--psk",
    "psks",
    metavar="IDENTITY:HEX",
    multiple=True,
    callback=_parse_psks,
    help="An external PSK.",
)


def with_options(command: Command, *options: Callable[[Command], Command]) -> Command:
    for option in reversed(options):
        command = option(command)
    return command


def reading_options(command: Command) -> Command:
    """Adds --key, --keylog, --psk and --exclude, and passes them on as `reading`."""

    @functools.wraps(command)
    def wrapper(**given: Any) -> int:
        reading = Reading(*(given.pop(name) for name in Reading._fields))
        return command(reading=reading, **given)

    many = functools.partial(click.option, multiple=True)
    return with_options(
        wrapper,
        many(
            "--key",
            "keys",
            metavar="PATH",
            help="Private keys: PEM, DER, hex, a folder or Go source.",
        ),
        many("--keylog", "keylogs", metavar="FILE", help="An NSS key log."),
        psk_option,
        many("--exclude", metavar="GLOB", help="Skip the files or folders that match."),
    )


def exit_code(statuses: Iterable[str], allow_partial: bool = False) -> int:
    seen = set(statuses)
    if seen & {"failed", "unreadable", "diverged"}:
        return 1
    return 3 if "partial" in seen and not allow_partial else 0
