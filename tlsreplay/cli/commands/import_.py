import errno
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack
from io import BufferedReader, FileIO, StringIO
from ipaddress import ip_address
from typing import TypeVar

import click

from tlsreplay.captures.folder import Folder
from tlsreplay.captures.importing import Importer
from tlsreplay.captures.search import Search
from tlsreplay.captures.secrets import KeyLogIndex
from tlsreplay.captures.selection import Selection
from tlsreplay.cli import signals
from tlsreplay.cli.given_secrets import given_secrets
from tlsreplay.cli.options import Reading, reading_options
from tlsreplay.formats.capture import magic
from tlsreplay.report import captures

T = TypeVar("T")

_RECORDS_TO_A_STEP = 4096  # of the progress bar


def _parse_hosts(
    context: click.Context, option: object, values: tuple[str, ...]
) -> frozenset[bytes]:
    try:
        return frozenset(ip_address(value.strip("[]")).packed for value in values)
    except ValueError as error:
        raise click.BadParameter(f"{error}; for a name, use --sni") from None


@click.command("import")
@click.argument("path", metavar="FILE")
@click.option("--output", "-o", required=True, metavar="FOLDER", help="Where transcripts go.")
@click.option(
    "--host",
    "hosts",
    multiple=True,
    metavar="ADDRESS",
    callback=_parse_hosts,
    help="Only connections to or from this IP address.",
)
@click.option(
    "--port",
    "ports",
    multiple=True,
    type=click.IntRange(0, 65535),
    metavar="PORT",
    help="Only connections to or from this port.",
)
@click.option(
    "--sni", "names", multiple=True, metavar="GLOB", help="Only connections to this server name."
)
@reading_options
def command(
    path: str,
    output: str,
    hosts: frozenset[bytes],
    ports: tuple[int, ...],
    names: tuple[str, ...],
    reading: Reading,
) -> int:
    """Turn each TLS connection of a packet capture or a log into a transcript.

    FILE is a pcap or pcapng capture; the debug log of OpenSSL, Java, mbedTLS, wolfSSL, Erlang or
    curl; the output of `tcpdump -X`, `tshark -x` or Wireshark's Follow Stream; or a hello, as hex,
    raw bytes or a literal. It may be gzipped, and - is standard input.

    A connection's secrets, from FILE or the options, go beside it as NAME.keylog. Whoever can read
    that file can read the connection's application data.

    \b
      tlsreplay import broken.pcap --keylog sslkeys.log --sni example.com -o flows
      tlsreplay import bug.log -o flows
    """
    signals.interrupt_on_sigterm()
    secrets, keyring = given_secrets(reading)
    with ExitStack() as stack:
        raw = FileIO(sys.stdin.fileno() if path == "-" else path)
        file: BufferedReader = stack.enter_context(BufferedReader(raw, buffer_size=1 << 20))
        if os.path.exists(output) and not os.path.isdir(output):
            raise NotADirectoryError(errno.ENOTDIR, os.strerror(errno.ENOTDIR), output)
        os.makedirs(output, exist_ok=True)
        folder = stack.enter_context(Folder(output, reading.exclude))
        importer = Importer(path, secrets, folder, keyring, bool(reading.keys or reading.psks))
        search = _search(file, Selection(hosts, frozenset(ports), names), secrets, importer)
        # On one terminal, the lines of the files are the progress.
        hidden = sys.stdout.isatty() or not sys.stderr.isatty()
        with click.progressbar(
            importer.publish(search),
            importer.kept,
            label="Naming",
            file=StringIO() if hidden else sys.stderr,
            update_min_steps=1 + importer.kept // 100,
        ) as bar:
            for written in bar:
                print(captures.written_line(written))
    sys.stdout.flush()
    remarks = search.remarks + importer.remarks
    for remark in remarks:
        click.echo(captures.remark_line(path, remark), err=True)
    click.echo(captures.import_summary(importer, search, bool(reading.keylogs)))
    levels = {remark.level for remark in remarks}
    return 1 if "error" in levels or not importer.written else 3 if "unchecked" in levels else 0


def _search(
    file: BufferedReader, selection: Selection, secrets: KeyLogIndex, importer: Importer
) -> Search:
    path = importer.source
    if magic.may_be_capture(file):
        from tlsreplay.captures.scan import Scan  # these two load scapy
        from tlsreplay.formats.capture.files import read_capture

        scan = Scan(selection, secrets, importer.keep)
        scan.read(_with_progress(read_capture(file, path), file))
        return scan

    from tlsreplay.captures.logs.text import search_text  # slow to import

    return search_text(magic.read_other(file, path), path, selection, secrets, importer.keep)


def _with_progress(records: Iterator[T], file: BufferedReader) -> Iterator[T]:
    if not sys.stderr.isatty() or not file.seekable():
        return records

    def shown() -> Iterator[T]:
        size = os.fstat(file.fileno()).st_size
        with click.progressbar(length=size, label="Reading", file=sys.stderr) as bar:
            for count, record in enumerate(records):
                if count % _RECORDS_TO_A_STEP == 0:
                    bar.update(file.tell() - bar.pos)
                yield record
            bar.update(size - bar.pos)

    return shown()
