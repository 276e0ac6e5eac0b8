import os
import socket
from typing import TYPE_CHECKING, Any

import click

from tlsreplay.cli import liveoptions
from tlsreplay.cli.options import Reading, exit_code, reading_options
from tlsreplay.errors import Error, FormatError, UsageError
from tlsreplay.sides import CLIENT, SERVER, SIDES

if TYPE_CHECKING:
    from tlsreplay.live.recording import Take


@click.command("record")
@click.argument("out")
@click.option("--listen", metavar="ADDR", help="Wait here for a real client.")
@click.option("--connect", metavar="HOST:PORT", help="Talk to this real server.")
@liveoptions.profile_options
@reading_options
def command(
    out: str,
    listen: str | None,
    connect: str | None,
    ca_out: str | None,
    timeout: float,
    reading: Reading,
    **given: Any,
) -> int:
    """Record one conversation to OUT, and verify it.

    The client is built in unless --listen is given, and the server unless --connect is. With
    both, this is a relay between two real peers, and --keylog names the log that one writes.
    """
    from tlsreplay.analysis.verify import analyse
    from tlsreplay.formats.store import dump, load
    from tlsreplay.live.recording import with_logged_secrets
    from tlsreplay.report import verdicts
    from tlsreplay.report.terminal import safe

    liveoptions.interrupt_on_sigterm()
    liveoptions.check_writable(out)
    keyring = reading._replace(keylogs=()).keyring()
    if listen and connect:
        if ca_out or any(given.values()):
            raise UsageError(
                "a relay only passes bytes on, so it takes no option of a built-in side"
            )
        transcript, problem, fault_missed = _relay(listen, connect, timeout)
    else:
        transcript, problem, fault_missed = _play(
            listen, connect, ca_out, timeout, given | {"psks": reading.psks}
        )
    if not transcript.flows:
        raise Error(f"nothing was recorded: {problem or 'neither side sent anything'}")
    try:
        transcript = with_logged_secrets(transcript, reading.keylogs, keyring)
    except FormatError as error:
        click.echo(safe(f"tlsreplay: {error}"), err=True)
    outcome = analyse(transcript, keyring).report.outcome
    broke_off = problem and outcome != "aborted" and not given["faults"]
    if broke_off and outcome != "completed" and os.path.exists(out):
        out += ".incomplete"  # rather than lose a whole recording for it
    dump(transcript, out)
    report = analyse(load(out), keyring).report
    if problem:
        click.echo(safe(f"tlsreplay: {problem}"), err=True)
    click.echo(verdicts.text(report))
    return 1 if broke_off or fault_missed else exit_code([report.status])


def _listening(address: str) -> socket.socket:
    from tlsreplay.live import sockets

    listener = sockets.listen(sockets.parse_address(address))
    liveoptions.announce(listener.getsockname())
    return listener


def _relay(listen: str, connect: str, timeout: float) -> "Take":
    from tlsreplay.formats.transcript import Transcript
    from tlsreplay.live import sockets
    from tlsreplay.live.recording import Take
    from tlsreplay.live.relay import Relay

    target = sockets.parse_address(connect)
    with _listening(listen) as listener:
        client = sockets.accept(listener, timeout)
    with client:
        relay = Relay(client, sockets.dial(target, timeout))
        try:
            relay.run(timeout)
        except KeyboardInterrupt:
            relay.problem = "interrupted; what had passed until then is saved"
    return Take(Transcript.from_chunks(relay.chunks), relay.problem)


def _play(
    listen: str | None,
    connect: str | None,
    ca_out: str | None,
    timeout: float,
    given: dict[str, Any],
) -> "Take":
    from tlsreplay.live import recording, sockets
    from tlsreplay.live.doubles import make_role, play_client

    if not listen and not connect:
        settings = recording.share_settings(given)
        client, server = (make_role(side, None, **settings[side]) for side in SIDES)
        liveoptions.write_ca(ca_out, server)
        return recording.in_memory(client, server)
    role = make_role(SERVER if listen else CLIENT, None, **given)
    liveoptions.write_ca(ca_out, role)
    if listen:
        with _listening(listen) as listener:
            # With --resume, the first connection only gives the client its session.
            for last in [False] * role.profile.resume + [True]:
                result = sockets.run(
                    sockets.accept(listener, timeout), role.connection(faults=last), timeout
                )
    else:
        target = sockets.parse_address(connect or "")
        result = play_client(role, lambda: sockets.dial(target, timeout), timeout)
    return recording.Take.of(result)
