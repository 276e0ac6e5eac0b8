import os
import queue
import sys
import threading
import time
from base64 import b64encode
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from itertools import count, filterfalse
from typing import Any

import click

from tlsreplay.addresses import parse_address
from tlsreplay.cli import liveoptions, playing, signals
from tlsreplay.cli.options import Reading, reading_options
from tlsreplay.double.expectation import UNTESTED
from tlsreplay.double.factory import DoubleFactory, make_server_factory
from tlsreplay.double.hosts import Hosts
from tlsreplay.errors import Error, UsageError
from tlsreplay.formats.store import write_atomically
from tlsreplay.live import running, sockets
from tlsreplay.live.background import Background, ResultOrError
from tlsreplay.live.channel import Listener
from tlsreplay.live.hosts import serve_hosts

_PRINTING_SECONDS = 3  # how long reports may wait for a reader, once we are told to stop


@click.command("serve")
@click.argument("files", metavar="[FILE]...", nargs=-1)
@click.option(
    "--listen",
    metavar="ADDR",
    default="127.0.0.1:0",
    help="Listen here.  [default: a free loopback port]",
)
@click.option("--once", is_flag=True, help="Exit after one connection for each FILE.")
@click.option(
    "--ech-out", metavar="FILE", help="Speak ECH, and write the ECHConfigList here in base64."
)
@click.option(
    "--hosts",
    "by_host",
    is_flag=True,
    help="Behave as the server name says, as in expired.localhost.",
)
@click.option(
    "--hosts-file", metavar="FILE", help="The same, with further hosts from this TOML file."
)
@liveoptions.double_options
@reading_options
def command(
    files: tuple[str, ...],
    listen: str,
    once: bool,
    ech_out: str | None,
    by_host: bool,
    hosts_file: str | None,
    record: str | None,
    expect: str | None,
    as_json: bool,
    ca_out: str | None,
    crl_out: str | None,
    timeout: float,
    reading: Reading,
    **given: Any,
) -> int:
    """Be a server for real clients.

    With FILE, the server behaves like the one in that transcript. Several files, or a folder, are
    played in order, one for each connection. Without FILE, the server negotiates from the options.

    It reports on each connection when that ends, and runs until Ctrl-C or SIGTERM. --record names
    a file if there is just one connection, and otherwise a folder.

    \b
      tlsreplay serve --once --ca-out ca.pem --fault cert:expired --expect refused
      tlsreplay serve --hosts --listen 8443 --ca-out ca.pem
      tlsreplay serve flow.txt --listen 8443 --ca-out ca.pem
      tlsreplay serve --listen 8443 --ca-out ca.pem --forward 127.0.0.1:8000
    """
    signals.interrupt_on_sigterm()
    by_host |= bool(hosts_file)
    if by_host and files:
        raise UsageError("--hosts plays no FILE; give a host of --hosts-file a `transcript`")
    reporter = playing.Reporter(expect, as_json, by_host)
    address = parse_address(listen)
    inputs = liveoptions.inputs(reading, given, *files, hosts_file)
    playing.check_apart(inputs, record=record, ca_out=ca_out, crl_out=crl_out, ech_out=ech_out)
    given["ech"] |= bool(ech_out)
    settings = liveoptions.settings(reading, given)
    hosts = Hosts(settings, hosts_file) if by_host else None
    factory = make_server_factory(files, **settings)
    if once:
        playing.check_faults_within(factory, factory.recording_count, "--once")
    is_single = once and factory.recording_count == 1 and not hosts
    if record and not is_single:
        playing.make_folder(record)
    else:
        playing.check_writable(record)
    # Bound first, so that a second server on a busy port cannot replace the first one's CA.
    with sockets.listen(address, factory.profile.transport) as listener:
        playing.write_ca(factory, ca_out, crl_out)
        if ech_out:
            write_atomically(ech_out, [b64encode(factory.profile.ech_config_list), b"\n"])
        factory.warm_up()
        if is_single:
            return _once(listener, factory, timeout, record, reporter)
        return _many(listener, factory, timeout, record, reporter, once, hosts)


def _once(
    listener: Listener,
    factory: DoubleFactory,
    timeout: float,
    record: str | None,
    reporter: playing.Reporter,
) -> int:
    reporter.announce(listener.address, factory)
    try:
        with listener:
            channel = sockets.accept(listener, timeout)
    except Error as error:
        return reporter.unreached("connection 1", error)
    stop = threading.Event()
    signals.on_interrupt(stop.set)
    result = running.run(channel, factory.connection(), timeout, stop)
    return reporter.saved("connection 1", result, record, stop.is_set()).print()


def _many(
    listener: Listener,
    factory: DoubleFactory,
    timeout: float,
    record: str | None,
    reporter: playing.Reporter,
    once: bool,
    hosts: Hosts | None,
) -> int:
    """Serves and saves on other threads, so output that nobody reads blocks only printing."""

    reports: queue.SimpleQueue[Future[playing.ConnectionReport] | None] = queue.SimpleQueue()
    numbers, saver = count(1), ThreadPoolExecutor(1)
    codes: set[int] = set()  # of all the connections
    judged: set[int] = set()  # of those that were tested against an expectation

    def save(number: int, outcome: ResultOrError) -> playing.ConnectionReport:
        """Nothing that goes wrong with one connection may end the others."""
        name = f"connection {number}"
        if isinstance(outcome, BaseException):
            report = reporter.no_connection(name, f"{type(outcome).__name__}: {outcome}")
            codes.add(report.code)
            judged.update([report.code] if reporter.expectation else [])
            return report
        names = (f"connection-{n:04}.txt" for n in count(number))
        paths = (os.path.join(record, each) for each in names) if record else ()
        report = reporter.saved(name, outcome, next(filterfalse(os.path.lexists, paths), None))
        was_tested = outcome.applied_faults or not factory.faults
        codes.add(report.code)
        if (was_tested or report.error) and reporter.expectation_for(outcome):
            judged.add(report.code)
        return report

    def exit_code() -> int:
        """Every connection that was tested has to meet the expectation, if there is one."""
        if not reporter.expectation and once:
            return max(codes - {UNTESTED}, default=0) or max(codes, default=1)
        if not reporter.expectation and not judged:
            return 0
        tested = judged - {UNTESTED}
        return int(any(tested)) if tested else UNTESTED

    def wind_down() -> None:
        background.close()
        saver.shutdown()
        reports.put(None)
        time.sleep(_PRINTING_SECONDS)
        os._exit(exit_code())

    background = Background(lambda outcome: reports.put(saver.submit(save, next(numbers), outcome)))
    with closing(background):
        if hosts:
            serve_hosts(background, listener, hosts, timeout)
        else:
            background.serve(listener, factory, timeout)
        signals.on_interrupt(threading.Thread(target=wind_down, daemon=True).start)
        reporter.announce(listener.address, factory)
        for number in range(1, factory.recording_count + 1) if once else count(1):
            try:
                # A client may take `timeout` to come, and its connection as long again.
                if not (report := reports.get(timeout=2 * timeout if once else None)):
                    break
                report.result().print()
            except queue.Empty:
                error = Error(f"timed out after {2 * timeout:g} s waiting for connection {number}")
                return reporter.unreached(f"connection {number}", error)
            except BrokenPipeError:
                os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return exit_code()
