"""File names for imported connections. An SNI is the peer's to choose, so little of it is kept."""

import os
import re
from collections import Counter, deque
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from fnmatch import fnmatchcase
from typing import Self

from tlsreplay.errors import FormatError
from tlsreplay.formats.capture.packets import host_of, port_of
from tlsreplay.formats.keylog import KeyLogEntry, format_keylog
from tlsreplay.formats.store import KEYLOG_SUFFIX, dump, load, write_atomically
from tlsreplay.formats.transcript import Transcript

_LONGEST_HOST = 80
_WRITERS = 4


def file_stem(server_name: bytes | None, client: bytes, server: bytes, damaged: bool) -> str:
    """HOST-PORT-CLIENTPORT, whatever else the capture holds and whichever filter is used."""
    address = host_of(server)
    host = _plain((server_name or b"").decode("latin-1"))
    host = host or _plain(f"ipv6:{address}" if ":" in address else address)
    return f"{host}-{port_of(server)}-{port_of(client)}{'-damaged' if damaged else ''}"


def _plain(text: str) -> str:
    text = re.sub(r"[^a-z0-9.-]+|\.{2,}", "_", text.lower())
    return text[:_LONGEST_HOST].strip("._-")


class Folder:
    """Where transcripts go. Nothing that is there already is lost.

    Files are written by threads, since most of that time is spent waiting for the disk. All are
    there once the `with` block ends.
    """

    def __init__(self, path: str, exclude: Sequence[str] = ()) -> None:
        self.path, self._exclude = path, exclude
        self._tried: Counter[str] = Counter()
        self._pool = ThreadPoolExecutor(_WRITERS)
        self._writing: deque[Future[None]] = deque()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._pool.shutdown()
        for write in self._writing:
            write.result()

    def excludes(self, stem: str) -> bool:
        return any(fnmatchcase(f"{stem}.txt", pattern) for pattern in self._exclude)

    def store(self, stem: str, transcript: Transcript) -> tuple[str, tuple[KeyLogEntry, ...]]:
        """The path, and the secrets now beside it. The same transcript keeps its name."""
        while True:
            self._tried[stem] += 1
            count = self._tried[stem]
            path = os.path.join(self.path, f"{stem}{f'_{count}' if count > 1 else ''}.txt")
            if not os.path.lexists(path) and not os.path.lexists(path + KEYLOG_SUFFIX):
                if len(self._writing) >= _WRITERS:
                    self._writing.popleft().result()
                self._writing.append(self._pool.submit(dump, transcript, path))
                return path, transcript.keylog
            if (old := _transcript_at(path)) and old == transcript:
                keylog = tuple(dict.fromkeys(old.keylog + transcript.keylog))
                if len(keylog) > len(set(old.keylog)):
                    text = format_keylog(keylog).encode()
                    write_atomically(path + KEYLOG_SUFFIX, [text], private=True)
                return path, keylog


def _transcript_at(path: str) -> Transcript | None:
    if not os.path.isfile(path) or os.path.islink(path + KEYLOG_SUFFIX):
        return None
    try:
        return load(path)
    except (FormatError, OSError):
        return None
