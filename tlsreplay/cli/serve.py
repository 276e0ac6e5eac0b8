import os
import queue
import threading
from contextlib import closing
from itertools import count, filterfalse
from typing import TYPE_CHECKING, Any

import click

from tlsreplay.cli import liveoptions
from tlsreplay.cli.options import Reading, reading_options
from tlsreplay.report.terminal import safe
from tlsreplay.sides import SERVER

if TYPE_CHECKING:
    from socket import socket

    from tlsreplay.endpoint.role import Role
    from tlsreplay.live.background import Outcome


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

    It reports on each connection as that ends, until Ctrl-C or SIGTERM. --record names a file
    with --once, and otherwise a folder.
    """
    from tlsreplay.live import sockets
    from tlsreplay.live.doubles import make_role

    liveoptions.interrupt_on_sigterm()
    address = sockets.parse_address(listen)
    role = make_role(SERVER, file, **liveoptions.settings(reading, given))
    if record and not once:
        liveoptions.make_folder(record)
    else:
        liveoptions.check_writable(record)
    # Bound first, so that a second server on a busy port cannot replace the first one's CA.
    with sockets.listen(address) as listener:
        liveoptions.write_ca(ca_out, role)
        role.warm_up()
        return (_once if once else _until_stopped)(listener, role, timeout, record)


def _once(listener: "socket", role: "Role", timeout: float, record: str | None) -> int:
    from tlsreplay.live import sockets

    liveoptions.announce(listener.getsockname())
    with listener:
        sock = sockets.accept(listener, timeout)
    stop = threading.Event()
    liveoptions.on_interrupt(stop.set)
    result = sockets.run(sock, role.connection(), timeout, stop)
    return liveoptions.report("connection 1", result, role, record, stop.is_set())


def _until_stopped(listener: "socket", role: "Role", timeout: float, record: str | None) -> int:
    from tlsreplay.live.background import Background

    outcomes: queue.SimpleQueue[Outcome | None] = queue.SimpleQueue()
    numbers = count(1)
    liveoptions.on_interrupt(lambda: outcomes.put(None))
    with closing(Background(outcomes.put)) as background:
        background.serve(listener, role, timeout)
        liveoptions.announce(listener.getsockname())
        while outcome := outcomes.get():
            _report(next(numbers), outcome, role, record)
    while not outcomes.empty():
        if outcome := outcomes.get():
            _report(next(numbers), outcome, role, record)
    return 0


def _report(number: int, outcome: "Outcome", role: "Role", folder: str | None) -> None:
    """Nothing that goes wrong with one connection may end the others."""
    name = f"connection {number}"
    if isinstance(outcome, BaseException):
        click.echo(safe(f"{name}: failed: {type(outcome).__name__}: {outcome}"))
        return
    paths = (
        (os.path.join(folder, f"connection-{n:04}.txt") for n in count(number)) if folder else ()
    )
    liveoptions.report(name, outcome, role, next(filterfalse(os.path.lexists, paths), None))
