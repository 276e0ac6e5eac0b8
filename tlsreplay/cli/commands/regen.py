import os
from collections.abc import Iterable

import click

from tlsreplay.cli import signals
from tlsreplay.errors import UsageError
from tlsreplay.formats.folders import MANIFEST_NAME
from tlsreplay.regen import update
from tlsreplay.regen.cases import CaseInterrupted
from tlsreplay.regen.manifest import read_manifest
from tlsreplay.report.terminal import paint, safe
from tlsreplay.report.verdicts import counted, tally

_COLOURS = {"unchanged": None, "updated": "yellow", "created": "green"}


@click.command("regen")
@click.argument("path", metavar="[MANIFEST]", default=os.path.join("transcripts", "manifest.toml"))
@click.option("--check", is_flag=True, help="Write nothing; exit 1 if anything is out of date.")
@click.option("--only", metavar="GLOB", multiple=True, help="Just the cases whose file matches.")
def command(path: str, check: bool, only: tuple[str, ...]) -> int:
    """Record again the transcripts that a manifest describes.

    MANIFEST is transcripts/manifest.toml unless given. The commands that it names are run.

    \b
      tlsreplay regen testdata/manifest.toml
      tlsreplay regen testdata/manifest.toml --check
    """

    signals.interrupt_on_sigterm()
    if os.path.isdir(path):
        path = os.path.join(path, MANIFEST_NAME)
    manifest = read_manifest(path)
    cases = {
        name: task for name, task in update.tasks(manifest).items() if update.selected(name, only)
    }
    if not cases:
        raise UsageError(f"{path}: no case's file matches {' or '.join(only)}")
    statuses: list[str] = []
    for number, (name, task) in enumerate(cases.items(), 1):
        click.echo(f"[{number}/{len(cases)}] {safe(name)}: ", nl=False)
        try:
            outcome = task(check)
        except KeyboardInterrupt as stop:
            _show("interrupted", stop.details if isinstance(stop, CaseInterrupted) else ())
            raise
        _show(outcome.status, outcome.details)
        statuses.append(outcome.status)
    summary = f"{counted(len(cases), 'case')}: {tally(statuses, sorted(set(statuses)))}"
    orphans = list(update.orphans(manifest, only))
    for orphan in orphans:
        click.echo(f"{safe(orphan)}: ", nl=False)
        _show("no case")
    click.echo(summary + (f"; {counted(len(orphans), 'file')} with no case" if orphans else ""))
    if check:
        return int(bool(orphans) or set(statuses) != {"unchanged"})
    return int("failed" in statuses)


def _show(status: str, details: Iterable[str] = ()) -> None:
    click.echo(paint(status, _COLOURS.get(status, "red")))
    for line in details:
        click.echo(safe(f"    {line}"))
