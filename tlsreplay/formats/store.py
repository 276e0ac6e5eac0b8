"""A transcript on disk, with its secrets beside it as NAME.keylog."""

import os
import sys
from collections.abc import Iterable
from contextlib import suppress

from tlsreplay import limits
from tlsreplay.errors import FormatError
from tlsreplay.formats import hexdump
from tlsreplay.formats.keylog import (
    KeyLogEntry,
    KeyLogFile,
    format_keylog,
    load_keylog,
    parse_keylog,
)
from tlsreplay.formats.locking import locked
from tlsreplay.formats.parser import parse
from tlsreplay.formats.text import StrPath, read_file
from tlsreplay.formats.transcript import Transcript
from tlsreplay.sides import SIDES

KEYLOG_SUFFIX = ".keylog"
TOO_LARGE = (
    f"the conversation is over the limit of one file, which is {limits.FILE_BYTES >> 20} MiB"
    f" of text or {limits.FLOWS} flows"
)


def load(path: StrPath) -> Transcript:
    """Read a transcript, and the key log beside it if there is one."""
    return _with_keylog(parse(read_file(path), os.fspath(path)), _keylog_beside(path))


def loads(text: str | bytes, *, keylog: str = "") -> Transcript:
    """Read a transcript from text. `keylog` counts as the key log beside it."""
    transcript = parse(text.encode("utf-8", "replace") if isinstance(text, str) else text)
    return _with_keylog(transcript, parse_keylog(keylog.encode(), "keylog"))


def _with_keylog(transcript: Transcript, keylog: KeyLogFile) -> Transcript:
    transcript.keylog = tuple(keylog.entries)
    transcript.notes += tuple((None, warning) for warning in keylog.warnings)
    return transcript


def dumps(transcript: Transcript) -> str:
    """The transcript byte for byte as Go would write it."""
    return b"".join(hexdump.write(transcript.flows)).decode("ascii")


def within_limits(transcript: Transcript) -> Transcript:
    """The transcript itself if `load` could read it back, or else as much of it as could be."""
    flows = tuple(hexdump.readable_start(transcript.flows))
    return transcript if flows == transcript.flows else Transcript(flows, transcript.keylog)


def dump(transcript: Transcript, path: StrPath) -> None:
    """Write a transcript and its key log. One that is too large to read back is refused."""
    if within_limits(transcript) is not transcript:
        raise FormatError(f"not written: {TOO_LARGE}", os.fspath(path))
    if _is_stream(path):
        write_atomically(path, hexdump.write(transcript.flows))
        return
    with locked(os.path.dirname(path) or "."):
        _replace_pair(transcript, path)


def _replace_pair(transcript: Transcript, path: StrPath) -> None:
    """Replace a transcript and its key log.

    Two files cannot be renamed in one step. So the key log first gains the new secrets and only
    loses the old ones last: whichever transcript an interruption leaves, its secrets are there.
    """
    try:
        old = tuple(_keylog_beside(path).entries)
    except FormatError:
        old = ()
    new = transcript.keylog
    keylog = os.fspath(path) + KEYLOG_SUFFIX
    if new:
        write_atomically(keylog, [format_keylog(old + new).encode()], private=True)
    write_atomically(path, hexdump.write(transcript.flows))
    if new and old:
        write_atomically(keylog, [format_keylog(new).encode()], private=True)
    elif not new and not _speaks_of(old, transcript):
        with suppress(FileNotFoundError):
            os.unlink(keylog)


def write_atomically(path: StrPath, pieces: Iterable[bytes], *, private: bool = False) -> None:
    """Replace a file whole or not at all. A `private` file is readable by its owner alone."""
    if _is_stream(path):
        with open(path, "ab") as stream:
            stream.writelines(pieces)
        return
    target = os.path.realpath(path)
    # A dotfile, so that a folder's run skips one that a kill left behind.
    temporary = os.path.join(os.path.dirname(target), f".tlsreplay-{os.urandom(6).hex()}.tmp")
    mode = 0o600 if private else 0o666
    try:
        with open(temporary, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            file.writelines(pieces)
            file.flush()
            os.fsync(file.fileno())
        if not private and os.path.exists(target):
            os.chmod(temporary, os.stat(target).st_mode & 0o777)
        os.replace(temporary, target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
    finally:
        with suppress(OSError):
            os.unlink(temporary)


def write_output(path: str, pieces: Iterable[bytes], *, private: bool = False) -> None:
    """Write a file that a command names, or for `-` its standard output."""
    if path == "-":
        sys.stdout.flush()
        sys.stdout.buffer.writelines(pieces)
    else:
        write_atomically(path, pieces, private=private)


def _keylog_beside(path: StrPath) -> KeyLogFile:
    keylog = os.fspath(path) + KEYLOG_SUFFIX
    return load_keylog(keylog) if os.path.isfile(keylog) else KeyLogFile([], [], None)


def _speaks_of(keylog: Iterable[KeyLogEntry], transcript: Transcript) -> bool:
    """A peer may have written its own key log there, and then that is the only copy."""
    opening = b"".join(transcript.stream(side)[: limits.PRELUDE_BYTES] for side in SIDES)
    return any(entry.client_random and entry.client_random in opening for entry in keylog)


def _is_stream(path: StrPath) -> bool:
    """A rename would replace a device or a pipe, or the log that /dev/stdout is appending to."""
    if os.path.abspath(path).startswith(("/dev/std", "/dev/fd/")):
        return True
    return os.path.exists(path) and not os.path.isfile(path)
