import os
from collections.abc import Iterable, Mapping

import click

from tlsreplay.analysis.batch import Batch, open_transcript
from tlsreplay.analysis.verify import Report
from tlsreplay.captures.exporting import Exporter
from tlsreplay.captures.raw import raw_files
from tlsreplay.cli import signals
from tlsreplay.cli.given_secrets import given_secrets
from tlsreplay.cli.options import Reading, reading_options
from tlsreplay.errors import UsageError
from tlsreplay.formats.capture.files import write_capture
from tlsreplay.formats.store import write_output
from tlsreplay.keyring.keyring import Keyring
from tlsreplay.keyring.sources import KeyLog
from tlsreplay.report import captures, verdicts
from tlsreplay.report.terminal import safe


@click.command("export")
@click.argument("paths", metavar="PATH...", nargs=-1, required=True)
@click.option("--output", "-o", required=True, metavar="OUT.pcapng", help="The capture to write.")
@click.option("--split", is_flag=True, help="Write a capture for each transcript; -o is a folder.")
@click.option("--raw", is_flag=True, help="Write each side's bytes as a file; -o is a folder.")
@reading_options
def command(paths: tuple[str, ...], output: str, split: bool, raw: bool, reading: Reading) -> int:
    """Write transcripts as a capture that Wireshark opens decrypted, or as plain bytes.

    Each PATH is a transcript, a folder of them, or - for standard input. Every secret that is
    known is embedded, so whoever can read the capture can read the application data.

    \b
      tlsreplay export testdata/ -o flows.pcapng
      tlsreplay export testdata/ --raw -o seeds
    """

    if split and raw:
        raise UsageError("--split is for captures, so it does not go with --raw")
    if (split or raw) and (output == "-" or os.path.isfile(output)):
        raise UsageError(f"with {'--raw' if raw else '--split'}, -o names a folder")
    signals.interrupt_on_sigterm()
    reading.check_output("-o", output)
    found = reading.find(paths)
    secrets, keyring = given_secrets(reading)
    batch = Batch(Keyring(KeyLog(secrets), keyring))
    readable: dict[str, Report] = {}
    for path, report in zip(found.paths, batch.verify(found.paths), strict=True):
        if report.status == "unreadable":
            click.echo(verdicts.text(report), err=True)
        else:
            readable[path] = report
    if not readable:
        return 1
    for path in readable if raw else ():
        open_transcript(path).require_derived("--raw")
    if split or raw:
        os.makedirs(output, exist_ok=True)
    if raw:
        _write_raw(readable, output)
    else:
        _write_captures(Exporter(batch, secrets), list(readable), output, split)
    return 0 if len(readable) == len(found.paths) else 1


def _write_raw(reports: Mapping[str, Report], folder: str) -> None:
    count = 0
    for stem, path in _stems(reports, folder).items():
        for ending, data in raw_files(open_transcript(path), reports[path].transport != "tls"):
            write_output(stem + ending, [data])
            count += 1
    sources = verdicts.counted(len(reports), "transcript")
    click.echo(safe(f"{folder}: {verdicts.counted(count, 'file')} from {sources}"))


def _write_captures(exporter: Exporter, paths: list[str], output: str, split: bool) -> None:
    a_file_each = {f"{stem}.pcapng": [path] for stem, path in _stems(paths, output).items()}
    for target, sources in (a_file_each if split else {output: paths}).items():
        recordings = (exporter.recording(path, index) for index, path in enumerate(sources))
        # The mode is set before the secrets are known, so every export gets the strict one.
        write_output(target, write_capture(recordings), private=True)
    summary = captures.export_summary(output, len(paths), exporter, split)
    click.echo(summary, err=not split and not os.path.isfile(output))  # it may be standard output


def _stems(paths: Iterable[str], folder: str) -> dict[str, str]:
    """A name of its own in `folder` for each path, without a suffix."""
    stems: dict[str, str] = {}
    for path in paths:
        name = "stdin" if path == "-" else os.path.basename(path).removesuffix(".txt")
        stem, count = os.path.join(folder, name), 1
        while stem in stems:
            count += 1
            stem = os.path.join(folder, f"{name}_{count}")
        stems[stem] = path
    return stems
