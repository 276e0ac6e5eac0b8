import json
import os

import click

from tlsreplay import addresses
from tlsreplay.cli.options import warn
from tlsreplay.errors import UsageError
from tlsreplay.report.terminal import safe


@click.command("bisect")
@click.argument("address", metavar="HOST:PORT")
@click.argument("bad")
@click.argument("good", required=False)
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
@click.option("--output", "-o", metavar="OUT", help="Save the smallest conversation that fails.")
@click.option(
    "--timeout",
    type=float,
    default=2,
    metavar="SECONDS",
    help="How long to wait for each answer.  [default: 2]",
)
@click.option("--allow-remote", is_flag=True, help="The server is not on loopback, and is yours.")
def command(
    address: str,
    bad: str,
    good: str | None,
    as_json: bool,
    output: str | None,
    timeout: float,
    allow_remote: bool,
) -> int:
    """Find what in a ClientHello makes a server fail.

    It sends the server mixtures of the hellos of BAD and GOOD, and prints a smallest set of changes
    that turns the one that works into one that fails. Each is a transcript, or anything that
    `import` reads. With no GOOD, that is the built-in client.

    The exit code is 3 if both behave alike, or if the server answers unsteadily.

    \b
      tlsreplay bisect 127.0.0.1:8443 chrome.pcap
      tlsreplay bisect 127.0.0.1:8443 fails.txt works.txt -o smallest.txt
    """
    from tlsreplay.bisection.inputs import built_in_hellos, read_opening
    from tlsreplay.bisection.run import bisect
    from tlsreplay.bisection.server import Inconclusive, Server
    from tlsreplay.formats.store import dump
    from tlsreplay.live.sockets import checked_timeout

    target = addresses.parse_address(address)
    if not allow_remote and not addresses.is_loopback(target[0]):
        raise UsageError(
            f"{target[0]} is not loopback; if the server is yours, pass --allow-remote"
        )
    if output and os.path.realpath(output) in map(os.path.realpath, filter(None, (bad, good))):
        raise UsageError(f"{output}: -o would overwrite one of the two hellos")
    failing = read_opening(bad, warn)
    working = [read_opening(good, warn).hello] if good else built_in_hellos(failing.server_name)
    server = Server(target, failing.prelude, checked_timeout(timeout))
    try:
        found = bisect(server, failing.hello, working)
    except Inconclusive as reason:
        warn(str(reason))
        found = None
    changes = found.changes if found else []
    if as_json:
        click.echo(json.dumps({"changes": changes, "connections": server.connections}))
    elif found:
        click.echo("\n".join(map(safe, changes)))
        warn(f"with that the server {found.failure.text} ({server.connections} connections)")
    if found and output:
        dump(found.failure.transcript, output)
    return 0 if found else 3
