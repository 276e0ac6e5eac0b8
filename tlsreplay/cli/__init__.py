"""The command line: one module for each command, which is imported only when that is run."""

import errno
import io
import os
import sys
from importlib import import_module
from typing import Any

import click

from tlsreplay.errors import Error, UsageError
from tlsreplay.report.terminal import safe

# By job, each with its line in `--help`, which so imports none of them.
_JOBS = {
    "Check a transcript": {
        "verify": "Check every MAC, signature, Finished and rule.",
        "rules": "List the rules that verify checks, or explain one.",
        "show": "Print a transcript, decrypted and decoded.",
        "replay": "Recompute each side's bytes, and compare them with the recording.",
    },
    "Regenerate golden data": {
        "record": "Record a conversation, and verify it.",
        "regen": "Record again the transcripts that a manifest describes.",
        "diff": "Say what changed, ignoring what differs in every run.",
        "edit": "Change a field of a transcript, and seal it again.",
        "shim": "Run a command with a repeatable stand-in for `openssl`.",
    },
    "Test a TLS library": {
        "check": "Tell which rules a client or server fails to enforce.",
        "replayer": "Print a program that replays a saved run of check offline.",
        "serve": "Be a server for real clients.",
        "connect": "Be a client for a real server.",
        "flaws": "List the flawed certificates that a double can present.",
        "bisect": "Find what in a ClientHello makes a server fail.",
    },
    "Convert": {
        "import": "Turn a packet capture or a log into transcripts.",
        "export": "Write transcripts as a capture for Wireshark, or as plain bytes.",
    },
}
_COMMANDS = [name for commands in _JOBS.values() for name in commands]


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return _COMMANDS

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for job, commands in _JOBS.items():
            with formatter.section(job):
                formatter.write_dl([(f"{name:8}", text) for name, text in commands.items()])

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        module = import_module(f"tlsreplay.cli.commands.{cmd_name.replace('import', 'import_')}")
        command: click.Command = module.command
        return command

    def invoke(self, ctx: click.Context) -> Any:
        """A command returns its exit code. Errors end here, as one line."""
        try:
            code = super().invoke(ctx)
            sys.stdout.flush()
        except click.UsageError as error:  # it may quote a file's name
            if error.format_message().isprintable():
                raise
            raise click.UsageError(safe(error.format_message()), error.ctx) from None
        except KeyboardInterrupt:
            code = 130
        except Error as error:
            click.echo(f"tlsreplay: {safe(str(error))}", err=True)
            code = 2 if isinstance(error, UsageError) else 1
        except OSError as error:
            if error.errno == errno.EPIPE:
                raise  # click ends quietly on a closed pipe
            place = f"{os.fsdecode(error.filename)}: " if error.filename else ""
            click.echo(safe(f"tlsreplay: {place}{error.strerror or error}"), err=True)
            code = 2
        ctx.exit(code or 0)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="tlsreplay")
def cli() -> None:
    """Record, verify and replay TLS handshakes as text transcripts.

    \b
    Exit codes:
      0  all verified, identical, or as recorded
      1  something failed, is unreadable, diverged or differs
      2  wrong usage, or a path that cannot be opened
      3  nothing is wrong, but something could not be checked
    """


def main() -> None:
    for name, mode in (("stdin", "r"), ("stdout", "w")):
        if getattr(sys, name) is None:  # it was closed, as by `<&-`
            setattr(sys, name, open(os.devnull, mode))  # noqa: SIM115
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    cli(prog_name="tlsreplay")
