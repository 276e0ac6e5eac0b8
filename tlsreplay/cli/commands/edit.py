import os

import click

from tlsreplay.analysis.batch import Batch
from tlsreplay.analysis.diff.compare import compare
from tlsreplay.analysis.verify import analyse
from tlsreplay.cli import playing
from tlsreplay.cli.expectations import stated_seed
from tlsreplay.cli.options import Reading, reading_options, warn
from tlsreplay.edit.changes import changes_by_side
from tlsreplay.edit.reseal import edit, seeded_keys
from tlsreplay.edit.seeded import SeededSecrets
from tlsreplay.errors import UsageError
from tlsreplay.formats.store import dump
from tlsreplay.formats.transcript import Transcript
from tlsreplay.keyring.keyfiles import read_any_keys
from tlsreplay.keyring.keyring import Keyring
from tlsreplay.report import verdicts
from tlsreplay.report.terminal import safe


@click.command("edit")
@click.argument("source", metavar="IN")
@click.argument("specs", metavar="CHANGE...", nargs=-1, required=True)
@click.option("--output", "-o", "out", metavar="OUT", required=True, help="The file to write.")
@click.option("--seed", metavar="TEXT", help="The seed that IN was recorded with, for its keys.")
@reading_options
def command(
    source: str, specs: tuple[str, ...], out: str, seed: str | None, reading: Reading
) -> int:
    """Change a transcript, and seal it again.

    A CHANGE is written like the --fault of `serve`. If both sides send the message, it applies to
    the server's, unless it starts with `client:`. Lengths, signatures, Finished and ciphertext are
    computed again. Everything else stays as recorded, the randoms too. The exit code is 3 if
    the new secrets cannot be derived, for want of the seed, a key or a double's own key log.

    \b
      tlsreplay edit flow.txt -o new.txt set:NewSessionTicket.ticket_lifetime=604801
      tlsreplay edit flow.txt -o new.txt remove-extension:ClientHello:server_name
    """

    playing.check_file(out)
    playing.check_apart([*reading.keys, *reading.keylogs], output=out)
    seed = stated_seed(source) if seed is None else seed
    # A case's seed is by default the name of its file, which may have been copied elsewhere.
    guess = os.path.basename(source) if seed is None else seed
    batch = Batch(Keyring(reading.keyring(), SeededSecrets(guess)))
    recording = batch.analyse_among_siblings(source, needs_psk=True)
    if recording.report.status == "unreadable":
        raise UsageError(f"{source}: {recording.report.findings[0].message}")
    recording.require_transport(["tls", "dtls"], "edit")
    keys = [key for path in reading.keys for key in read_any_keys(path)]
    keys += seeded_keys(recording, guess)
    transcript, notes = edit(recording, changes_by_side(specs, recording), keys, seed)
    bare = Transcript(transcript.flows, ())
    needs_none = transcript.is_derived and not recording.transcript.keylog
    if needs_none and analyse(bare).keylog == analyse(transcript).keylog:
        transcript = bare  # such as Go's goldens, whose secrets follow from their bytes
    report = analyse(transcript, recording.conversation.keys.keyring).report
    dump(transcript, out)
    for note in notes:
        warn(note)
    changes = compare(recording.report, report)
    if not changes and transcript != recording.transcript:
        warn("`diff` ignores a change of this kind; `diff --strict` shows it")
    for change in changes:
        click.echo(safe(change))
    click.echo(verdicts.text(report._replace(path=out)))
    return 0 if transcript.is_derived else 3
