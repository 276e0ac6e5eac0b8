import os
import re
from typing import Any

import click

from tlsreplay.cli import liveoptions
from tlsreplay.cli.options import Reading, reading_options
from tlsreplay.sides import CLIENT


@click.command("connect")
@click.argument("address", metavar="HOST:PORT")
@click.argument("file", required=False)
@liveoptions.double_options
@reading_options
def command(
    address: str,
    file: str | None,
    record: str | None,
    ca_out: str | None,
    timeout: float,
    reading: Reading,
    **given: Any,
) -> int:
    """Be the client of FILE, or a built-in one, for a real server.

    FILE may come before HOST:PORT too.
    """
    from tlsreplay.formats.store import dump
    from tlsreplay.live import sockets
    from tlsreplay.live.doubles import make_role, play_client
    from tlsreplay.report import results

    if file and (os.path.exists(address) or not re.search(r":\d+$", address)):
        address, file = file, address
    target = sockets.parse_address(address)
    liveoptions.check_writable(record)
    role = make_role(CLIENT, file, **liveoptions.settings(reading, given))
    liveoptions.write_ca(ca_out, role)
    result = play_client(role, lambda: sockets.dial(target, timeout), timeout)
    if record and result.transcript.flows:
        dump(result.transcript, record)
    click.echo("\n".join(results.lines(sockets.format_address(target), result)))
    return 0 if result.ok else 1
