import os
from collections.abc import Sequence

import click

from tlsreplay.analysis.batch import Batch
from tlsreplay.captures.exporting import Exporter
from tlsreplay.cli import signals
from tlsreplay.cli.given_secrets import given_secrets
from tlsreplay.cli.options import Reading, reading_options
from tlsreplay.errors import UsageError
from tlsreplay.formats.capture.files import write_capture
from tlsreplay.formats.store import write_output
from tlsreplay.keyring.keyring import Keyring
from tlsreplay.keyring.sources import KeyLog
from tlsreplay.report import captures, verdicts


@click.command("export")
@click.argument("paths", metavar="PATH...", nargs=-1, required=True)
@click.option("--output", "-o", required=True, metavar="OUT.pcapng", help="The capture to write.")
@click.option("--split", is_flag=True, help="Write a capture for each transcript; -o is a folder.")
@reading_options
def command(paths: tuple[str, ...], output: str, split: bool, reading: Reading) -> int:
    """Write transcripts as a capture that Wireshark opens decrypted.

    Each PATH is a transcript, a folder of them, or - for standard input. Every secret that is
    known is embedded, so whoever can read the capture can read the application data.

    \b
      tlsreplay export testdata/ -o flows.pcapng
    """

    if output == "-" and split:
        raise UsageError("with --split, -o names a folder")
    signals.interrupt_on_sigterm()
    reading.check_output("-o", output)
    found = reading.find(paths)
    secrets, keyring = given_secrets(reading)
    batch = Batch(Keyring(KeyLog(secrets), keyring))
    readable = []
    for path, report in zip(found.paths, batch.verify(found.paths), strict=True):
        if report.status == "unreadable":
            click.echo(verdicts.text(report), err=True)
        else:
            readable.append(path)
    if not readable:
        return 1
    exporter = Exporter(batch, secrets)
    if split:
        os.makedirs(output, exist_ok=True)
    for target, sources in (
        _a_file_each(readable, output) if split else {output: readable}
    ).items():
        recordings = (exporter.recording(path, index) for index, path in enumerate(sources))
        # The mode is set before the secrets are known, so every export gets the strict one.
        write_output(target, write_capture(recordings), private=True)
    summary = captures.export_summary(output, len(readable), exporter, split)
    click.echo(summary, err=not split and not os.path.isfile(output))  # it may be standard output
    return 0 if len(readable) == len(found.paths) else 1


def _a_file_each(paths: Sequence[str], folder: str) -> dict[str, list[str]]:
    targets: dict[str, list[str]] = {}
    for path in paths:
        stem = "stdin" if path == "-" else os.path.basename(path).removesuffix(".txt")
        target, count = os.path.join(folder, f"{stem}.pcapng"), 1
        while target in targets:
            count += 1
            target = os.path.join(folder, f"{stem}_{count}.pcapng")
        targets[target] = [path]
    return targets
