"""The options of the commands that play a side."""

import functools
from typing import TYPE_CHECKING, Any, cast

import click

from tlsreplay.cli.options import Command, Reading, with_options

if TYPE_CHECKING:
    from tlsreplay.live.doubles import Settings

_many = functools.partial(click.option, multiple=True)
_ACTIONS = ("key-update", "renegotiate", "post-handshake-auth")


def _bytes(context: click.Context, option: object, text: str | None) -> bytes | None:
    if text is None:
        return None
    from tlsreplay.endpoint.profile import unescaped

    return unescaped(text)


def _seconds(context: click.Context, option: object, seconds: float) -> float:
    from tlsreplay.live.sockets import checked_timeout

    return checked_timeout(seconds)


def profile_options(command: Command) -> Command:
    """These arrive as keyword arguments that `make_role` takes."""
    return with_options(
        command,
        click.option(
            "--tls", type=click.Choice(["ssl3", "1.0", "1.1", "1.2", "1.3"]), help="The version."
        ),
        _many("--cipher", metavar="NAME", help="A suite, by its IANA or OpenSSL name."),
        _many("--group", metavar="NAME", help="A key exchange group, such as X25519MLKEM768."),
        _many("--sigalg", metavar="NAME", help="A signature scheme, such as ed25519."),
        _many("--alpn", metavar="NAME", help="An application protocol."),
        click.option("--sni", metavar="NAME", help="The server's name."),
        click.option(
            "--cert-type", type=click.Choice(["rsa", "ecdsa", "ed25519"]), help="The key to mint."
        ),
        click.option("--cert", metavar="FILE", help="A certificate chain to present."),
        click.option("--cert-key", metavar="FILE", help="Its private key."),
        click.option("--client-auth", is_flag=True, help="Ask for, or have, a client certificate."),
        click.option("--seed", metavar="TEXT", help="Derive all randomness from this."),
        click.option("--send", metavar="TEXT", callback=_bytes, help="What a built-in side says."),
        click.option("--resume", is_flag=True, help="The client connects twice, and resumes."),
        click.option(
            "--early-data", metavar="TEXT", callback=_bytes, help="Resume, and send this as 0-RTT."
        ),
        _many("--then", type=click.Choice(_ACTIONS), help="Do this after the handshake."),
        _many("--prelude", metavar="SIDE:TEXT", help="Plain text before TLS, in order."),
        _many("--fault", "faults", metavar="SPEC", help="Misbehave, as in corrupt:Finished."),
        click.option("--ca-out", metavar="FILE", help="Write the CA certificate here."),
        click.option(
            "--timeout",
            type=float,
            callback=_seconds,
            default=30.0,
            metavar="SECONDS",
            help="For each connection.  [default: 30]",
        ),
    )


def double_options(command: Command) -> Command:
    return with_options(
        profile_options(command),
        click.option("--exact", is_flag=True, help="Play and expect the recorded bytes."),
        click.option(
            "--data",
            type=click.Choice(["recorded", "echo", "any"]),
            default="recorded",
            help="What to do about application data.",
        ),
        click.option(
            "--record", metavar="OUT", help="Save the new conversation, with its key log."
        ),
    )


def inputs(reading: Reading, given: dict[str, Any], *files: str | None) -> list[str | None]:
    """Every file that the command reads."""
    beside = (f"{file}.keylog" for file in files if file)
    return [*files, *beside, given["cert"], given["cert_key"], *reading.keys, *reading.keylogs]


def settings(reading: Reading, given: dict[str, Any]) -> "Settings":
    secrets = {"keys": reading.keys, "keylogs": reading.keylogs, "psks": reading.psks}
    return cast("Settings", given | secrets)
