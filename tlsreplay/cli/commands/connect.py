import os
import re
import threading
from typing import Any

import click

from tlsreplay.addresses import format_address, parse_address
from tlsreplay.cli import liveoptions, playing, signals
from tlsreplay.cli.options import Reading, reading_options
from tlsreplay.double.factory import make_factory
from tlsreplay.errors import Error
from tlsreplay.live import sockets
from tlsreplay.live.channel import Channel
from tlsreplay.live.doubles import play_client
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
    expect: str | None,
    as_json: bool,
    ca_out: str | None,
    crl_out: str | None,
    timeout: float,
    reading: Reading,
    **given: Any,
) -> int:
    """Be a client for a real server.

    With FILE, the client behaves like the one in that transcript. Without it, the client negotiates
    from the options. FILE may also come before HOST:PORT.

    \b
      tlsreplay connect 127.0.0.1:8443 --tls 1.2 --alpn h2
      tlsreplay connect 127.0.0.1:8443 flow.txt --data any
      tlsreplay connect 127.0.0.1:8443 --fault corrupt:Finished --expect refused
    """
    signals.interrupt_on_sigterm()
    if file and (os.path.isfile(address) or not re.search(r"(^|:)[0-9]+$", address)):
        address, file = file, address
    reporter = playing.Reporter(expect, as_json)
    target = parse_address(address)
    playing.check_apart(
        liveoptions.inputs(reading, given, file), record=record, ca_out=ca_out, crl_out=crl_out
    )
    playing.check_writable(record)
    factory = make_factory(CLIENT, file, **liveoptions.settings(reading, given))
    playing.check_faults_within(factory, 1 + factory.resumes, "connect")
    playing.write_ca(factory, ca_out, crl_out)
    reporter.announce_fingerprint(factory)
    stop = threading.Event()

    def dial() -> Channel:
        channel = sockets.dial(target, timeout, factory.profile.transport)
        signals.on_interrupt(stop.set)  # from here on there is something to report and save
        return channel

    name = format_address(target)
    try:
        result = play_client(factory, dial, timeout, stop)
    except Error as error:
        return reporter.unreached(name, error)
    return reporter.saved(name, result, record, stop.is_set()).print()
