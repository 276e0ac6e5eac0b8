import os
from contextlib import suppress
from itertools import count
from typing import TYPE_CHECKING, Any

import click

from tlsreplay.cli import liveoptions
from tlsreplay.cli.options import Reading, reading_options

if TYPE_CHECKING:
    from tlsreplay.endpoint.connection import Result


@click.command("serve")
@click.argument("file", required=False)
@click.option(
    "--listen", metavar="ADDR", default="127.0.0.1:0", help="[default: a free loopback port]"
)
@click.option("--once", is_flag=True, help="Exit after one connection, with its result.")
@liveoptions.double_options
@reading_options
def command(
    file: str | None,
    listen: str,
    once: bool,
    record: str | None,
    ca_out: str | None,
    timeout: float,
    reading: Reading,
    **given: Any,
) -> int:
    """Be the server of FILE, or a built-in one, for real clients.

    --record names a file with --once, and otherwise a folder.
    """
    from tlsreplay.formats.store import dump
    from tlsreplay.live import sockets
    from tlsreplay.live.doubles import Server
    from tlsreplay.report import results

    liveoptions.interrupt_on_sigterm()
    address = sockets.parse_address(listen)
    if record and not once:
        os.makedirs(record, exist_ok=True)
    liveoptions.check_writable(record if once else None)
    server = Server(file, timeout=timeout, **liveoptions.settings(reading, given))
    liveoptions.write_ca(ca_out, server._role)
    server._role.warm_up()
    numbers = count(1)

    def report(result: "Result") -> None:
        number = next(numbers)
        if record and result.transcript.flows:
            dump(result.transcript, record if once else _free_name(record, number))
        click.echo("\n".join(results.lines(f"connection {number}", result)))

    if once:
        with sockets.listen(address) as listener:
            liveoptions.announce(listener.getsockname())
            sock = sockets.accept(listener, timeout)
        result = sockets.run(sock, server._role.connection(), timeout)
        report(result)
        return 0 if result.ok else 1
    with suppress(KeyboardInterrupt), server:
        liveoptions.announce(server._listen_on(address))
        while True:
            report(server._next())
    for result in server.results:
        report(result)
    return 0


def _free_name(folder: str, number: int) -> str:
    names = (os.path.join(folder, f"connection-{n:04}.txt") for n in count(number))
    return next(name for name in names if not os.path.exists(name))
