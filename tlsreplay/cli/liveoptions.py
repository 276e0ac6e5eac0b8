"""The options of the commands that play a side."""

from typing import Any

import click

from tlsreplay.cli.options import Command, Reading, with_options
from tlsreplay.double.options import OPTIONS, Kind, Option, flag
from tlsreplay.double.profile import unescaped
from tlsreplay.live.sockets import checked_timeout

_NEED_A_FILE = ("exact", "data")
_TYPES = {Kind.NUMBER: int}


def _bytes(context: click.Context, option: object, given: str | tuple[str, ...] | None) -> Any:
    if given is None or given == ():
        return None

    return unescaped(given) if isinstance(given, str) else list(map(unescaped, given))


def seconds(context: click.Context, option: object, given: float) -> float:
    return checked_timeout(given)


def declared(name: str, option: Option) -> Any:
    if option.kind is Kind.SWITCH:
        return click.option(flag(name), name, is_flag=True, help=option.help)
    return click.option(
        flag(name),
        name,
        type=click.Choice(option.choices) if option.choices else _TYPES.get(option.kind, str),
        multiple=option.many,
        metavar=option.metavar,
        callback=_bytes if option.kind is Kind.DATA and option.metavar == "TEXT" else None,
        help=option.help,
    )


def profile_options(command: Command) -> Command:
    """Adds the options of a built-in side, which arrive as keyword arguments."""
    return with_options(
        command,
        *(
            declared(n, option)
            for n, option in OPTIONS.items()
            if option.help and n not in _NEED_A_FILE
        ),
        click.option("--ca-out", metavar="FILE", help="Write the CA certificate here."),
        click.option("--crl-out", metavar="FILE", help="Write its CRL here."),
        click.option(
            "--timeout",
            type=float,
            callback=seconds,
            default=30.0,
            metavar="SECONDS",
            help="For each connection.  [default: 30]",
        ),
    )


def double_options(command: Command) -> Command:
    return with_options(
        profile_options(command),
        *(declared(name, OPTIONS[name]) for name in _NEED_A_FILE),
        click.option(
            "--expect",
            metavar="accepted|refused[:ALERT]",
            help="Exit 0 only if the peer reacts so.",
        ),
        click.option("--json", "as_json", is_flag=True, help="Print one JSON object a connection."),
        click.option(
            "--record", metavar="OUT", help="Save the new conversation, with its key log."
        ),
    )


def inputs(reading: Reading, given: dict[str, Any], *files: str | None) -> list[str | None]:
    """Every file that the command reads."""
    beside = (f"{file}.keylog" for file in files if file)
    named = (given.get(n) for n, option in OPTIONS.items() if option.kind is Kind.PATH)
    return [*files, *beside, *named, *reading.keys, *reading.keylogs]


def settings(reading: Reading, given: dict[str, Any]) -> dict[str, Any]:
    secrets = {"keys": reading.keys, "keylogs": reading.keylogs, "psks": reading.psks}
    return given | secrets
