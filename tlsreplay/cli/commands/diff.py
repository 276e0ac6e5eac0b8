import os
from functools import partial

import click

from tlsreplay.cli.options import Reading, reading_options
from tlsreplay.errors import UsageError
from tlsreplay.formats.folders import find_transcripts
from tlsreplay.formats.text import STDIN


@click.command("diff")
@click.argument("old")
@click.argument("new")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object for each change.")
@click.option("--strict", is_flag=True, help="Also compare fresh values and record boundaries.")
@click.option("--ignore-order", is_flag=True, help="Let extensions come in any order.")
@click.option("--allow-partial", is_flag=True, help="Exit 0 if something could not be compared.")
@click.option("--verbose", "-v", is_flag=True, help="Name every file that a change is in.")
@reading_options
def command(
    old: str,
    new: str,
    as_json: bool,
    strict: bool,
    ignore_order: bool,
    allow_partial: bool,
    verbose: bool,
    reading: Reading,
) -> int:
    """Say what changed, ignoring what differs in every run.

    OLD and NEW are two transcripts, or two folders of them. Their messages are compared decrypted
    and decoded, so random values and record boundaries do not count.

    \b
      tlsreplay diff old/testdata testdata
    """
    from tlsreplay.analysis.diff.compare import compare
    from tlsreplay.analysis.diff.review import review_files, review_folders
    from tlsreplay.report import changes

    for path in {old, new} - {STDIN}:
        os.stat(path)  # so that a missing path is reported as that
    if os.path.isdir(old) != os.path.isdir(new):
        raise UsageError(f"{old} and {new} must be two files or two folders")
    comparing = partial(compare, strict=strict, ignore_order=ignore_order)
    if os.path.isdir(old):
        before, after = _by_name(old, reading), _by_name(new, reading)
        if not before and not after:
            raise UsageError(f"no transcript found in {old} or {new}")
        review = review_folders(before, after, reading.keyring(), comparing)
        lines = changes.folder_lines(review, verbose)
    else:
        review = review_files(old, new, reading.keyring(), comparing)
        lines = changes.file_lines(review)
    for line in changes.json_lines(review) if as_json else lines:
        click.echo(line)
    return 1 if review.changes else 3 if review.unchecked and not allow_partial else 0


def _by_name(folder: str, reading: Reading) -> dict[str, str]:
    paths = find_transcripts([folder], reading.exclude).paths
    return {os.path.relpath(path, folder): path for path in paths}
