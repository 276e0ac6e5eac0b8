import os

import click

from tlsreplay.cli import liveoptions
from tlsreplay.errors import UsageError

_COLOURS = {"unchanged": None, "updated": "yellow", "created": "green"}


@click.command("regen")
@click.argument("path", metavar="[MANIFEST]", default=os.path.join("transcripts", "manifest.toml"))
@click.option("--check", is_flag=True, help="Write nothing; exit 1 if anything is out of date.")
@click.option("--only", metavar="GLOB", help="Just the cases whose file matches.")
def command(path: str, check: bool, only: str | None) -> int:
    """Record again the transcripts that a manifest describes."""
    from tlsreplay.live import regen
    from tlsreplay.live.manifest import read_manifest
    from tlsreplay.report.terminal import paint, safe
    from tlsreplay.report.verdicts import counted, tally

    liveoptions.interrupt_on_sigterm()
    manifest = read_manifest(
        os.path.join(path, regen.MANIFEST_NAME) if os.path.isdir(path) else path
    )
    cases = [case for case in manifest.cases if regen.selected(case.file, only)]
    if not cases:
        raise UsageError(f"no case's file matches {only}")
    statuses = []

    def report(outcome: regen.Outcome) -> None:
        statuses.append(outcome.status)
        click.echo(paint(outcome.status, _COLOURS.get(outcome.status, "red")))
        for line in outcome.details:
            click.echo(safe(f"    {line}"))

    for number, case in enumerate(cases, 1):
        click.echo(f"[{number}/{len(cases)}] {safe(case.file)}: ", nl=False)
        report(regen.regenerate(manifest, case, check))
    for orphan in regen.orphans(manifest, only):
        click.echo(f"{safe(orphan.file)}: ", nl=False)
        report(orphan)
    click.echo(f"{counted(len(cases), 'case')}: {tally(statuses, sorted(set(statuses)))}")
    return int(bool(set(statuses) - {"unchanged"}) if check else "failed" in statuses)
