import sys
from typing import TYPE_CHECKING

import click

from tlsreplay.cli.options import Reading, exit_code, reading_options
from tlsreplay.errors import FormatError, UsageError
from tlsreplay.formats.store import write_output
from tlsreplay.formats.text import read_input
from tlsreplay.sides import SIDES, Side

if TYPE_CHECKING:
    from tlsreplay.analysis.verify import Report


@click.command("show")
@click.argument("path", metavar="FILE")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object for each message.")
@click.option("--html", metavar="OUT", help="Write an annotated page. It holds the secrets.")
@click.option("--stable", is_flag=True, help="Leave out what differs in every run, for git.")
@click.option("--data", type=click.Choice(SIDES), help="Print the data that one side sent.")
@click.option("--keys", "as_keys", is_flag=True, help="Print the secrets as an NSS key log.")
@click.option(
    "--trace", is_flag=True, help="Print each secret, hash, key and nonce, with its inputs."
)
@click.option(
    "--salvage", is_flag=True, help="Decode what can be recognised in an excerpt or a log."
)
@reading_options
def command(
    path: str,
    as_json: bool,
    html: str | None,
    stable: bool,
    data: Side | None,
    as_keys: bool,
    trace: bool,
    salvage: bool,
    reading: Reading,
) -> int:
    """Print a transcript, decrypted and decoded.

    FILE is a transcript, or - for standard input. The exit code is that of verify.

    \b
      tlsreplay show flow.txt
      tlsreplay show flow.txt --html page.html
      tlsreplay show flow.txt --trace --key ephemeral.pem
      tlsreplay show --salvage bug-report.txt
    """
    forms = {"--html": html is not None, "--stable": stable, "--data": data, "--keys": as_keys}
    given = [name for name, value in forms.items() if value]
    with_json = [name for name, value in {"--trace": trace, "--salvage": salvage}.items() if value]
    given += with_json or (["--json"] if as_json else [])
    if len(given) > 1:
        raise UsageError(f"{given[0]} and {given[1]} cannot be used together")
    if salvage:
        return _salvage(path, as_json)
    if stable:
        return _stable(path, reading)

    from tlsreplay.analysis.verify import unreadable
    from tlsreplay.report import verdicts

    try:
        analysis = reading.batch().analyse_among_siblings(path)
    except FormatError as error:
        click.echo(verdicts.text(unreadable(error, path)), err=True)
        return 1
    report = analysis.report
    if trace:
        from tlsreplay.report.trace import json_lines, text_lines

        for line in json_lines(report) if as_json else text_lines(report):
            print(line)
    elif as_json:
        from tlsreplay.report.messages import message_lines

        for line in message_lines(report):
            print(line)
    elif html is not None:
        from tlsreplay.report.page.html import page

        reading.check_output("--html", html)
        write_output(html, [page(analysis).encode()], private=True)
    elif data:
        _print_data(report, data)
    elif as_keys:
        from tlsreplay.formats.keylog import format_keylog

        click.echo(format_keylog(analysis.keylog), nl=False)
    else:
        from tlsreplay.report.ladder import ladder

        click.echo(ladder(report, detail=True, colour=True))
    if given and report.status != "verified":
        click.echo(verdicts.text(report, notes=False), err=True)
    return exit_code([report.status])


def _stable(path: str, reading: Reading) -> int:
    from tlsreplay.analysis.verify import analyse, unreadable
    from tlsreplay.formats.parser import parse
    from tlsreplay.report.stable import stable_text

    # Git passes a copy of an old version and the working file itself. To read the key log or the
    # siblings of only one would show changes that nobody made.
    try:
        report = analyse(parse(read_input(path)), reading.keyring()).report
    except FormatError as error:
        report = unreadable(error)
    click.echo(stable_text(report))
    return 0  # with any other code, git gives up the whole diff


def _salvage(path: str, as_json: bool) -> int:
    from tlsreplay.analysis.salvage import salvage
    from tlsreplay.captures.logs.excerpts import runs_in
    from tlsreplay.report import excerpts

    found = salvage(runs_in(read_input(path), path))
    if not found:
        raise FormatError("no hex rows found, such as `00000000  16 03 01 00 f8`", path)
    click.echo(
        "\n".join(excerpts.json_lines(found) if as_json else excerpts.text_lines(path, found))
    )
    return 3 if any(excerpt.found for excerpt in found) else 1


def _print_data(report: "Report", sender: Side) -> None:
    from tlsreplay.report.terminal import safe

    if report.transport == "quic":
        raise UsageError(f"{report.path} is QUIC, which has many streams: --json has their frames")
    data = report.data(sender)
    if not sys.stdout.isatty():
        sys.stdout.buffer.write(data)
    elif data:
        text = "\n".join(map(safe, data.decode("utf-8", "backslashreplace").split("\n")))
        click.echo(text, nl=not text.endswith("\n"))
