"""The folder that an import writes to. Nothing that is there already is lost."""

import os
import sys
from collections import Counter
from collections.abc import Sequence
from fnmatch import fnmatchcase
from functools import partial
from itertools import count
from tempfile import TemporaryDirectory
from typing import Self

from tlsreplay.analysis.captures.writers import Writers
from tlsreplay.errors import FormatError
from tlsreplay.formats import hexdump
from tlsreplay.formats.keylog import KeyLogEntry, format_keylog
from tlsreplay.formats.store import KEYLOG_SUFFIX, load, write_atomically
from tlsreplay.formats.transcript import Transcript

KeyLog = tuple[KeyLogEntry, ...]


class Folder:
    """All files that were published are there once the `with` block ends, and no draft is."""

    def __init__(self, path: str, exclude: Sequence[str] = ()) -> None:
        self.path, self._exclude = path, exclude
        self._drafts = TemporaryDirectory(prefix=".tlsreplay-", dir=path)
        self._numbers = count()
        self._tried: Counter[str] = Counter()
        self._writers = Writers()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        with self._drafts:
            self._writers.close()

    def excludes(self, stem: str) -> bool:
        return any(fnmatchcase(f"{stem}.txt", pattern) for pattern in self._exclude)

    def draft(self, transcript: Transcript) -> str:
        """Start to write a transcript to a hidden place. It is there after `wait`."""
        path = os.path.join(self._drafts.name, str(next(self._numbers)))
        size = sum(len(flow.data) for flow in transcript.flows)
        self._writers.add(partial(_write_draft, transcript, path), size)
        return path

    def wait(self) -> None:
        self._writers.wait()

    def publish(self, draft: str, stem: str, keylog: KeyLog) -> tuple[str, KeyLog]:
        """The path, and the secrets now beside it. The same transcript keeps its name."""
        while True:
            self._tried[stem] += 1
            tried = self._tried[stem]
            path = os.path.join(self.path, f"{stem}{f'_{tried}' if tried > 1 else ''}.txt")
            if not os.path.lexists(path) and not os.path.lexists(path + KEYLOG_SUFFIX):
                self._writers.add(partial(_move, draft, path, keylog))
                return path, keylog
            if (old := _transcript_at(path)) and old == load(draft):
                keylog = tuple(dict.fromkeys(old.keylog + keylog))
                if len(keylog) > len(set(old.keylog)):
                    _write_keylog(path, keylog)
                return path, keylog


def _write_draft(transcript: Transcript, path: str) -> None:
    try:
        with open(path, "xb", buffering=1 << 20) as file:
            file.writelines(hexdump.write(transcript.flows))
            file.flush()
            os.fsync(file.fileno())
            if sys.platform == "linux":  # gigabytes that nobody reads would crowd out the cache
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    except OSError as error:  # a full disk names no file
        raise OSError(error.errno, error.strerror, os.path.dirname(os.path.dirname(path))) from None


def _move(draft: str, path: str, keylog: KeyLog) -> None:
    if keylog:  # first, so that no transcript is ever without its secrets
        _write_keylog(path, keylog)
    os.replace(draft, path)


def _write_keylog(path: str, keylog: KeyLog) -> None:
    write_atomically(path + KEYLOG_SUFFIX, [format_keylog(keylog).encode()], private=True)


def _transcript_at(path: str) -> Transcript | None:
    if not os.path.isfile(path) or os.path.islink(path + KEYLOG_SUFFIX):
        return None
    try:
        return load(path)
    except (FormatError, OSError):
        return None
