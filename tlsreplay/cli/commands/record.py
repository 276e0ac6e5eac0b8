import os
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import count
from typing import Any

import click

from tlsreplay.addresses import parse_address
from tlsreplay.cli import liveoptions, playing, signals
from tlsreplay.cli.options import Reading, reading_options, warn
from tlsreplay.cli.saving import Saver
from tlsreplay.double.factory import DoubleFactory, make_factory
from tlsreplay.double.result import Result
from tlsreplay.double.resuming import NoSecondConnection, after_first_connection
from tlsreplay.double.transports import Spoken
from tlsreplay.errors import Error, UsageError
from tlsreplay.formats.store import KEYLOG_SUFFIX
from tlsreplay.live import recording, running, sockets
from tlsreplay.live.channel import Listener
from tlsreplay.live.command import ClientCommand, relaying, serving
from tlsreplay.live.doubles import play_client
from tlsreplay.live.peerfiles import PeerFiles
from tlsreplay.live.recording import INTERRUPTED, Recording
from tlsreplay.live.relay import DatagramRelay, StreamRelay
from tlsreplay.protocol.state import TLS, Transport
from tlsreplay.sides import CLIENT, SERVER, SIDES

_WriteCa = Callable[[DoubleFactory], None]


@click.command("record")
@click.argument("out")
@click.argument("words", metavar="[-- COMMAND...]", nargs=-1)
@click.option("--listen", metavar="ADDR", help="Wait here for a real client.")
@click.option("--connect", metavar="HOST:PORT", help="Talk to this real server.")
@click.option("--udp", is_flag=True, help="Relay datagrams, to record DTLS or QUIC.")
@liveoptions.profile_options
@reading_options
def command(
    out: str,
    words: tuple[str, ...],
    listen: str | None,
    connect: str | None,
    udp: bool,
    ca_out: str | None,
    crl_out: str | None,
    timeout: float,
    reading: Reading,
    **given: Any,
) -> int:
    """Record a conversation to OUT, and verify it.

    The client is built in, unless --listen waits for a real one or COMMAND runs one. The server is
    built in, unless --connect names one. Between two real peers this is a relay, and --keylog names
    the log that one of them writes. With --udp, it ends once they have been silent for 3 s.

    COMMAND connects to localhost:{port}, and has SSLKEYLOGFILE set. Every connection that it makes
    is recorded: to OUT, OUT-2 and so on, or in the folder OUT if that name has no suffix.

    \b
      tlsreplay record flow.txt --tls 1.2 --client-auth --seed flow
      tlsreplay record flows --connect 127.0.0.1:8443 -- curl -k https://localhost:{port}/
    """
    signals.interrupt_on_sigterm()
    is_relay = bool(connect and (listen or words))
    if words and listen:
        raise UsageError("COMMAND is the client, so there is none to wait for with --listen")
    if udp and not is_relay:
        raise UsageError("--udp is for a relay: it needs --connect, and --listen or a COMMAND")
    if is_relay and (transport := Spoken.by(given).transport).has_datagrams:
        name = transport.name.upper()
        raise UsageError(f"a relay speaks no version of its own; for {name} it takes --udp")
    if is_relay and (ca_out or crl_out or any(given.values())):
        raise UsageError("a relay passes bytes on, so it takes no option of a built-in side")
    playing.check_apart([out, *liveoptions.inputs(reading, given)], ca_out=ca_out, crl_out=crl_out)
    keyring = reading._replace(keylogs=()).keyring()
    given |= {"psks": reading.psks, "keys": reading.keys}
    saver = Saver(keyring, reading.keylogs, bool(listen or connect or words), bool(given["faults"]))

    def write_ca(factory: DoubleFactory) -> None:
        playing.write_ca(factory, ca_out, crl_out)

    if words:
        with tempfile.TemporaryDirectory(prefix="tlsreplay-") as scratch:
            client = ClientCommand(list(words), os.path.join(scratch, "keylog"), timeout)
            paths = _paths(out)
            if udp and connect:
                recordings = client.run_over_udp(parse_address(connect), reading.keylogs)
            else:
                recordings = _run(client, connect, write_ca, given)
            saver = saver._replace(keylogs=reading.keylogs or [client.keylog])
            codes = {saver.save(recording, next(paths)) for recording in recordings}
            if 3 in codes and not reading.keylogs and not os.path.exists(client.keylog):
                warn(
                    "the command ignores SSLKEYLOGFILE; if it has an option for a key log, set that"
                    " to {keylog}, or else name the server's log with --keylog"
                )
        if os.path.exists(left := next(paths)):
            warn(f"{left} is from an earlier run, which made more connections")
        if client.problem:
            warn(client.problem)
        return 1 if client.problem or 1 in codes else max(codes)
    playing.check_file(out)
    later: list[Recording] = []
    try:
        if listen and connect and udp:
            recording, *later = _relay_udp(listen, connect, timeout, reading.keylogs)
        elif listen and connect:
            recording = _relay(listen, connect, timeout)
        else:
            recording = _play(listen, connect, write_ca, timeout, given)
    except KeyboardInterrupt:
        warn("interrupted; nothing was written")
        raise
    if not recording.transcript.flows:
        raise Error(f"nothing was recorded: {recording.problem or 'neither side sent anything'}")
    if is_relay and not reading.keylogs and os.path.isfile(out + KEYLOG_SUFFIX):
        saver = saver._replace(keylogs=[out + KEYLOG_SUFFIX])  # a peer may have logged to it
    codes = set(map(saver.save, [recording, *later], _numbered(out)))
    return 1 if 1 in codes else max(codes)


def _paths(out: str) -> Iterator[str]:
    """Where each connection of a COMMAND goes."""
    if os.path.isdir(out) or not (os.path.splitext(out)[1] or os.path.exists(out) or out == "-"):
        playing.make_folder(out)
        return (os.path.join(out, f"connection-{number:04}.txt") for number in count(1))
    playing.check_file(out)
    return _numbered(out)


def _numbered(out: str) -> Iterator[str]:
    stem, suffix = os.path.splitext(out)
    return (f"{stem}-{number}{suffix}" if number > 1 else out for number in count(1))


def _run(
    client: ClientCommand, connect: str | None, write_ca: _WriteCa, given: dict[str, Any]
) -> list[Recording]:
    """The connections in which something was sent, of which there is at least one."""

    if connect:
        recordings = client.run(relaying(parse_address(connect), client.timeout))
    else:
        write_ca(factory := make_factory(SERVER, None, **given))
        with PeerFiles(factory) as files:
            recordings = client.run(
                serving(factory, client.timeout), files, factory.profile.transport
            )
    problems = dict.fromkeys(r.problem for r in recordings if r.problem and not r.transcript.flows)
    if not (recorded := [recording for recording in recordings if recording.transcript.flows]):
        reason = next(iter(problems), client.problem or "the client sent nothing")
        raise Error(f"nothing was recorded: {reason}")
    for problem in problems:
        warn(f"a connection was not recorded: {problem}")
    return recorded


def _listening(address: str, transport: Transport) -> Listener:
    listener = sockets.listen(parse_address(address), transport)
    playing.announce(listener.address)
    return listener


def _relay(listen: str, connect: str, timeout: float) -> Recording:
    target = parse_address(connect)
    with _listening(listen, TLS) as listener:
        client = sockets.accept(listener, timeout)
    with client:
        relay = StreamRelay(client, sockets.dial(target, timeout))
        try:
            return relay.record(timeout)
        except KeyboardInterrupt:
            return relay.recording._replace(problem=INTERRUPTED)


def _relay_udp(
    listen: str, connect: str, timeout: float, keylogs: Sequence[str]
) -> list[Recording]:
    with DatagramRelay(parse_address(listen), parse_address(connect)) as relay:
        with suppress(KeyboardInterrupt):  # with no end of stream, that is a way to finish
            playing.announce(relay.address)
            relay.run(timeout)
        return relay.recordings(keylogs)


def _play(
    listen: str | None,
    connect: str | None,
    write_ca: _WriteCa,
    timeout: float,
    given: dict[str, Any],
) -> Recording:
    if not listen and not connect:
        settings = recording.share_settings(given)
        client, server = (make_factory(side, None, **settings[side]) for side in SIDES)
        write_ca(server)
        return recording.in_memory(client, server)
    factory = make_factory(SERVER if listen else CLIENT, None, **given)
    write_ca(factory)
    transport, stop = factory.profile.transport, threading.Event()
    if not listen:
        dial = partial(sockets.dial, parse_address(connect or ""), timeout, transport)
        return recording.Recording.of(play_client(factory, dial, timeout))
    with _listening(listen, transport) as listener:

        def serve(is_last: bool) -> Result:
            if stop.is_set():
                raise NoSecondConnection("it was interrupted")
            signals.interrupt_on_sigterm()
            channel = sockets.accept(listener, timeout)
            signals.on_interrupt(stop.set)  # from here on there is something to save
            return running.run(channel, factory.connection(faults=is_last), timeout, stop)

        result = after_first_connection(serve) if factory.profile.resume else serve(True)
    signals.interrupt_on_sigterm()
    taken = recording.Recording.of(result)
    return taken._replace(problem=recording.INTERRUPTED) if stop.is_set() else taken
