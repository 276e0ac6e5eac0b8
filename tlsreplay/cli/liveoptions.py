"""What the commands that play a side share: the PROFILE and DOUBLE options, and reporting."""

import functools
import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, cast

import click

from tlsreplay.cli.options import Command, Reading, with_options
from tlsreplay.errors import UsageError
from tlsreplay.sides import CLIENT

if TYPE_CHECKING:
    from tlsreplay.endpoint.result import Result
    from tlsreplay.endpoint.role import Role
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


def settings(reading: Reading, given: dict[str, Any]) -> "Settings":
    secrets = {"keys": reading.keys, "keylogs": reading.keylogs, "psks": reading.psks}
    return cast("Settings", given | secrets)


def write_ca(path: str | None, role: "Role") -> None:
    if path:
        from tlsreplay.formats.store import write_atomically
        from tlsreplay.live.peerfiles import ca_pem

        write_atomically(path, [ca_pem(role).encode()])


def check_writable(path: str | None) -> None:
    """Before a conversation takes place that could then not be saved."""
    if path and (os.path.isdir(path) or not os.access(os.path.dirname(path) or ".", os.W_OK)):
        raise UsageError(f"{path}: cannot write a file there")


def make_folder(path: str) -> None:
    if os.path.exists(path) and not os.path.isdir(path):
        raise UsageError(f"{path}: without --once, --record names a folder, and this is a file")
    os.makedirs(path, exist_ok=True)
    if not os.access(path, os.W_OK):
        raise UsageError(f"{path}: cannot write to this folder")


def report(
    name: str, result: "Result", role: "Role", record: str | None, interrupted: bool = False
) -> int:
    """Save a connection, and then say how it went. Returns its exit code."""
    from tlsreplay.endpoint.faults import name_of
    from tlsreplay.formats.store import dump
    from tlsreplay.report import results
    from tlsreplay.report.terminal import safe

    code = 130 if interrupted else 0 if result.ok else 1
    lines = results.lines(name, result, list(map(name_of, role.faults)))
    if record and not result.transcript.stream(CLIENT):
        lines.append("  not saved: the client sent nothing")
    elif record:
        try:
            dump(result.transcript, record)
            lines.append(safe(f"  saved as {record}"))
        except OSError as error:
            click.echo(safe(f"tlsreplay: cannot save {record}: {error.strerror}"), err=True)
            code = 2
    click.echo("\n".join(lines))
    return code


def announce(address: tuple[str, int]) -> None:
    from tlsreplay.live.sockets import format_address

    click.echo(f"listening on {format_address(address)}")


def interrupt_on_sigterm() -> None:
    """So that a kill cleans up as Ctrl-C does. Also where a shell started us ignoring Ctrl-C."""
    import signal

    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, signal.default_int_handler)


def on_interrupt(wind_down: Callable[[], None]) -> None:
    """Let the next Ctrl-C or SIGTERM end the work in order. One more interrupts that."""
    import signal

    def handle(number: int, frame: object) -> None:
        interrupt_on_sigterm()
        wind_down()

    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, handle)
