import click

from tlsreplay.cli.options import Reading, exit_code, reading_options
from tlsreplay.errors import FormatError
from tlsreplay.sides import SIDES, Side


@click.command("replay")
@click.argument("paths", metavar="PATH...", nargs=-1, required=True)
@click.option("--as", "only", type=click.Choice(SIDES), help="Play just this side.")
@click.option("--allow-partial", is_flag=True, help="Exit 0 if a secret is missing.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object for each side.")
@reading_options
def command(
    paths: tuple[str, ...], only: Side | None, allow_partial: bool, as_json: bool, reading: Reading
) -> int:
    """Recompute each side's bytes, and compare them with the recording.

    Each PATH is a transcript or a folder of them. No socket is opened; to play a transcript to a
    real peer, use `serve` or `connect`.

    \b
      tlsreplay replay testdata/ --as client
    """
    from tlsreplay.analysis.verify import unreadable
    from tlsreplay.endpoint.replay import Replay, replay
    from tlsreplay.report import jsonlines, verdicts
    from tlsreplay.report.terminal import safe, status_word

    found, batch = reading.find(paths), reading.batch()
    batch.verify(found.paths)  # finds the sessions that the files resume
    sides = [only] if only else SIDES
    statuses = []
    for path in found.paths:
        try:
            analysis = batch.analyse(path)
            results = [replay(analysis, side) for side in sides]
        except (FormatError, OSError) as error:
            results = [Replay("unreadable", unreadable(error, path).findings)] * len(sides)
        for side, (status, findings) in zip(sides, results, strict=True):
            statuses.append(status)
            if as_json:
                click.echo(jsonlines.replay(path, side, status, findings))
            else:
                lines = verdicts.finding_lines(path, findings)
                click.echo("\n".join([*lines, f"{safe(path)}: {side} {status_word(status)}"]))
    if not as_json:
        tally = verdicts.tally(statuses, ("identical", "diverged", "partial", "unreadable"))
        click.echo(f"{verdicts.counted(len(statuses), 'replay')}: {tally}")
    return exit_code(statuses, allow_partial)
