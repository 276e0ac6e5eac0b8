"""Taking one connection's secrets from the key logs of live peers.

Such a log is shared with other connections, and may still be being written. Nothing that is wrong
with it may cost the recording, so its faults are returned and not raised.
"""

import os
import time
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from tlsreplay.analysis.verify import Analysis, Report, analyse
from tlsreplay.captures.secrets import KeyLogIndex
from tlsreplay.errors import FormatError
from tlsreplay.formats.keylog import KeyLogEntry, parse_keylog
from tlsreplay.formats.text import STDIN, read_file, read_input
from tlsreplay.formats.transcript import Transcript
from tlsreplay.keyring.keyring import Keyring, Source
from tlsreplay.keyring.sources import KeyLog

_WAIT_SECONDS = 3.0  # some peers flush their log only as they exit
_POLL = 0.05


class _Log(NamedTuple):
    entries: list[KeyLogEntry]
    complaint: str  # to be made if a secret turns out to be missing


def with_secrets(
    transcript: Transcript, paths: Sequence[str], keyring: Source
) -> tuple[Analysis, list[str]]:
    """The transcript with its own lines, verified; and why each log lacks those still missing."""
    deadline = time.monotonic() + _WAIT_SECONDS
    logs = [_read(path) for path in paths]
    analysis = _analyse(transcript, logs, keyring)
    while paths and lacks_secrets(analysis.report):
        if time.monotonic() > deadline:
            return analysis, [log.complaint for log in logs]
        time.sleep(_POLL)
        if (newer := [_read(path) for path in paths]) != logs:
            logs, analysis = newer, _analyse(transcript, newer, keyring)
    return analysis, []


def logged(paths: Sequence[str]) -> list[KeyLogEntry]:
    """What the logs hold so far."""
    return [entry for path in paths for entry in _read(path).entries]


def lacks_secrets(report: Report) -> bool:
    return report.status == "partial" and any(entry.is_undecrypted for entry in report.messages)


def _analyse(transcript: Transcript, logs: list[_Log], keyring: Source) -> Analysis:
    logged = [entry for log in logs for entry in log.entries]
    if logs:
        keyring = Keyring(KeyLog(logged), keyring)
    opened = analyse(transcript, keyring)
    # What our own side derived stands even where a bad record seems to contradict it.
    own = dict.fromkeys([*transcript.keylog, *KeyLogIndex(logged).own_lines(opened, shared=False)])
    if any(finding.diagnosis for finding in opened.report.findings):  # both sides' lines show it
        randoms = {entry.client_random for entry in own}
        own |= dict.fromkeys(entry for entry in logged if entry.client_random in randoms)
    return analyse(Transcript(transcript.flows, own), keyring)


@cache
def _piped() -> bytes:
    return read_input(STDIN)


def _read(path: str) -> _Log:
    if path != STDIN and not os.path.isfile(path):
        return _Log([], f"{path}: no peer wrote a key log there")
    try:
        log = parse_keylog(_piped() if path == STDIN else read_file(path), path)
    except FormatError as error:
        return _Log([], str(error))
    except OSError as error:
        return _Log([], f"{path}: {error.strerror}")
    lacks = f"{path}: the key log lacks secrets of this connection"
    return _Log(log.entries, str(log.damaged[-1]) if log.damaged else lacks)
