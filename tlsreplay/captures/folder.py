"""The folder that an import writes to. Nothing that is there already is lost."""

import os
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import BrokenExecutor
from contextlib import ExitStack
from fnmatch import fnmatchcase
from functools import partial
from itertools import count
from tempfile import TemporaryDirectory
from typing import Self

from tlsreplay.captures.writers import Writers
from tlsreplay.errors import Error, FormatError
from tlsreplay.formats import hexdump
from tlsreplay.formats.keylog import KeyLogEntry, format_keylog
from tlsreplay.formats.locking import locked
from tlsreplay.formats.store import KEYLOG_SUFFIX, load, write_atomically
from tlsreplay.formats.transcript import Flow, Transcript
from tlsreplay.sides import Side

KeyLog = tuple[KeyLogEntry, ...]


class Folder:
    """All files that were published are there once the `with` block ends, and no draft is."""

    def __init__(self, path: str, exclude: Sequence[str] = ()) -> None:
        self.path, self._exclude = path, exclude
        self.writers = Writers()
        self._drafts = TemporaryDirectory(prefix=".tlsreplay-", dir=path)
        self._numbers = count()
        self._tried: Counter[str] = Counter()
        self._taken: set[str] = set()  # in lower case, since some file systems ignore case
        self._lock = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        with self._drafts, self._lock:
            try:
                self.writers.close()
                if isinstance(error, BrokenExecutor):
                    raise error
            except BrokenExecutor:
                # With any other error, the signal that stops us has ended the workers.
                if error is None or isinstance(error, BrokenExecutor):
                    raise Error(f"{self.path}: a process that wrote files was killed") from None

    def excludes(self, stem: str) -> bool:
        return any(fnmatchcase(f"{stem}.txt", pattern) for pattern in self._exclude)

    def hidden_path(self) -> str:
        """A new one, for a file that goes when the import ends."""
        return f"{self._drafts.name}{os.sep}{next(self._numbers)}"

    def draft(self, flows: Sequence[tuple[Side, bytes]]) -> str:
        """Start to write a transcript to a hidden place. See `start_publishing`."""
        path = self.hidden_path()
        self.writers.add(partial(_write_draft, flows, path), sum(len(data) for _, data in flows))
        return path

    def start_publishing(self) -> None:
        """Wait for the drafts, and then keep other writers from taking the names that are free."""
        self.writers.wait()
        self._lock.enter_context(locked(self.path))
        self._taken = {name.lower().removesuffix(KEYLOG_SUFFIX) for name in os.listdir(self.path)}

    def publish(self, draft: str, stem: str, keylog: KeyLog) -> tuple[str, KeyLog]:
        """The path, and the secrets now beside it. The same transcript keeps its name."""
        while True:
            self._tried[stem] += 1
            tried = self._tried[stem]
            name = f"{stem}{f'_{tried}' if tried > 1 else ''}.txt"
            path = os.path.join(self.path, name)
            if name.lower() not in self._taken or not _exists(path):
                self.writers.add(partial(_move, draft, path, format_keylog(keylog)))
                return path, keylog
            if (old := _transcript_at(path)) and old == load(draft):
                keylog = tuple(dict.fromkeys(old.keylog + keylog))
                if len(keylog) > len(set(old.keylog)):
                    text = format_keylog(keylog).encode()
                    write_atomically(path + KEYLOG_SUFFIX, [text], private=True)
                return path, keylog


def _exists(path: str) -> bool:
    return os.path.lexists(path) or os.path.lexists(path + KEYLOG_SUFFIX)


def _write_draft(flows: Sequence[tuple[Side, bytes]], path: str) -> None:
    """A new file replaces nothing, and can be made again, so it need not wait for the disk."""
    try:
        with open(path, "xb", buffering=64 * 1024) as file:
            file.writelines(hexdump.write(Flow(*flow) for flow in flows))
    except OSError as error:
        raise blamed_on_folder(error, path) from None


def _move(draft: str, path: str, keylog: str) -> None:
    if keylog:  # first, so that no transcript is ever without its secrets
        try:
            with open(draft + KEYLOG_SUFFIX, "xb", buffering=4096, opener=_private) as file:
                file.write(keylog.encode())
        except OSError as error:
            raise blamed_on_folder(error, draft) from None
        os.replace(draft + KEYLOG_SUFFIX, path + KEYLOG_SUFFIX)
    os.replace(draft, path)


def _private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


def blamed_on_folder(error: OSError, hidden_path: str) -> OSError:
    """A full disk names no file, and a hidden file's name would mean nothing."""
    return OSError(error.errno, error.strerror, os.path.dirname(os.path.dirname(hidden_path)))


def _transcript_at(path: str) -> Transcript | None:
    if not os.path.isfile(path) or os.path.islink(path + KEYLOG_SUFFIX):
        return None
    try:
        return load(path)
    except (FormatError, OSError):
        return None
