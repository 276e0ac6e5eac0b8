"""NSS key logs (RFC 9850): one `LABEL client_random secret` a line.

Many programs append to one log, so a bad line is skipped with a warning and costs no other line.
"""

import hashlib
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from tlsreplay import limits
from tlsreplay.errors import FormatError, UsageError
from tlsreplay.formats.text import StrPath, checked_line, normalised, read_input

SESSION_ID = "RSA Session-ID"  # the label of `RSA Session-ID:ID Master-Key:SECRET`
# What a key exchange gave, which no standard line holds. It is written as a comment, so that other
# programs pass it over.
SHARED_SECRET = "SHARED_SECRET"

_SHARED = re.compile(rb"\s*# ?SHARED_SECRET ([0-9a-f]{64}) ((?:[0-9a-f]{2}){1,1024})\s*")
_SECRET_SIZES = (32, 48)  # those of the hashes of TLS 1.3
_MASTER_BYTES = 48
_USED_LABEL = (
    r"(?:PMS_)?CLIENT_RANDOM|(?:EARLY_)?EXPORTER_SECRET|CLIENT_EARLY_TRAFFIC_SECRET|ECH_(?:SECRET|CONFIG)"
    r"|(?:CLIENT|SERVER)_(?:HANDSHAKE_TRAFFIC_SECRET|TRAFFIC_SECRET_\w{1,9})"
)
_LABEL = rf"(?i:RSA|{_USED_LABEL}|[A-Z_]{{1,40}}_SECRET(?:_\w+)?)"
# A whole entry at the end of a line, after a mail's quote mark, a diff's + or a log's time.
_AFTER_MARGIN = rf"(?i)\b({_LABEL}) ([0-9a-f]{{16,}}) ([0-9a-f]+)$"
# Where one writer has started its line before another ended its own.
_JOINT = rf"(?<=[0-9a-fA-F])(?=(?:{_USED_LABEL}) )"
_ANY_LABEL = r"[A-Za-z][\w.-]{0,59} [0-9a-fA-F]{64} [0-9a-fA-F]{64}(?:[0-9a-fA-F]{32})?"
_SESSION = r"(?i)\bRSA Session-ID: ?([0-9a-f]*)(?: ?Master-Key: ?(\S*))?"
_DAMAGED = "the line is cut or damaged"


class KeyLogEntry(NamedTuple):
    label: str
    # On an `RSA` line, the first 8 bytes of the encrypted premaster secret.
    # On an `RSA Session-ID` line, the session id.
    # On a `SHARED_SECRET` line, the `exchange_id`.
    client_random: bytes
    secret: bytes


# The mark of a file whose secrets are not those that its handshake gives. It is a comment too.
NOT_DERIVED = KeyLogEntry("NOT_DERIVED", b"", b"")
_NOT_DERIVED_LINE = (
    "# NOT_DERIVED: edited without its private keys, so no library can follow its bytes\n"
)


class KeyLogFile(NamedTuple):
    entries: list[KeyLogEntry]  # in order, and all: Go's tests use one random for everything
    damaged: list[FormatError]  # the first of each kind of fault in a line
    refusal: FormatError | None  # at the first line that is no entry, if there are no entries

    @property
    def warnings(self) -> list[str]:
        return [f"{error}; the rest of the key log is used" for error in self.damaged]


def exchange_id(*public_values: bytes) -> bytes:
    """Of both key shares, the client's first, or of an encrypted premaster secret."""
    return hashlib.sha256(b"".join(public_values)).digest()


def load_keylog(path: StrPath) -> KeyLogFile:
    """Raises FormatError only if the file is no key log at all."""
    return _checked(scan_keylog(read_input(path), os.fspath(path)))


def parse_keylog(data: bytes, path: str | None = None) -> KeyLogFile:
    """Raises FormatError only if the text is no key log at all."""
    return _checked(scan_keylog(data, path))


def _checked(log: KeyLogFile) -> KeyLogFile:
    if log.refusal:
        raise log.refusal
    return log


def scan_keylog(data: bytes, path: str | None = None) -> KeyLogFile:
    """The entries in any text. A line with an unknown label counts if it has a secret's form."""
    entries: list[KeyLogEntry] = []
    damaged: dict[str, FormatError] = {}
    first_other_line = None
    as_written = re.compile(rf"({_USED_LABEL}) ([0-9a-f]{{64}}) ([0-9a-f]+)".encode()).fullmatch
    for number, raw in enumerate(normalised(data, path).split(b"\n"), 1):
        try:
            if len(raw) <= limits.LINE_BYTES and (usual := as_written(raw)):
                entries.append(_entry(usual[0].decode().split()))
                continue
            if shared := _SHARED.fullmatch(raw):
                values = (bytes.fromhex(value.decode()) for value in shared.groups())
                entries.append(KeyLogEntry(SHARED_SECRET, *values))
                continue
            if raw.lstrip(b"# ").startswith(b"NOT_DERIVED:"):
                entries.append(NOT_DERIVED)
                continue
            line, known = checked_line(raw, path, number).partition("#")[0], len(entries)
            entries += _entries_in(line)
            if len(entries) == known and line.strip():
                first_other_line = first_other_line or number
        except FormatError as error:
            damaged.setdefault(error.reason, FormatError(error.reason, path, number))
    refusal = None
    if first_other_line and not entries and not any(_DAMAGED in reason for reason in damaged):
        refusal = FormatError(
            "not a key log: expected `LABEL CLIENT_RANDOM SECRET`", path, first_other_line
        )
    return KeyLogFile(entries, list(damaged.values())[: limits.KEYLOG_WARNINGS], refusal)


def _entries_in(line: str) -> Iterator[KeyLogEntry]:
    """The whole entries of a line. After them it raises FormatError if the line is damaged."""
    parts, fault = re.split(_JOINT, line), None
    for words in map(str.split, parts):
        try:
            if session := re.search(_SESSION, " ".join(words)):
                yield _entry((SESSION_ID, session[1], session[2] or ""))
            elif (words and _starts_entry(words)) or re.fullmatch(_ANY_LABEL, " ".join(words)):
                yield _entry((words[0].upper(), *words[1:]))
            elif quoted := re.search(_AFTER_MARGIN, " ".join(words[-3:])):
                yield _entry((quoted[1].upper(), quoted[2], quoted[3]))
            elif len(words) > 1 and re.fullmatch(_USED_LABEL, words[-2]) and _is_hex(words[-1]):
                yield _entry(words[-2:])  # which is refused: it is cut before its secret
        except FormatError as error:
            fault = error
    if len(parts) > 1:
        raise FormatError("two lines are joined into one")
    if fault:
        raise fault


def _is_hex(word: str) -> bool:
    return re.fullmatch("[0-9a-fA-F]+", word) is not None


def _starts_entry(words: list[str]) -> bool:
    if words[0].upper() == "RSA":  # as a title may start, too
        return len(words) == 1 or _is_hex(words[1])
    return re.fullmatch(_LABEL, words[0]) is not None


def _entry(words: Sequence[str]) -> KeyLogEntry:
    label = words[0]
    try:
        identifier, secret = map(bytes.fromhex, words[1:])
    except ValueError:
        raise FormatError(f"{label[:60]} needs two values in hex; {_DAMAGED}") from None
    if label == SESSION_ID:
        if not identifier:
            raise FormatError(f"{label} has no session id, so it names no connection")
    elif len(identifier) != (8 if label == "RSA" else 32):
        reason = f"has a client random of {len(identifier)} bytes"
        raise FormatError(f"{label[:60]} {reason}; {_DAMAGED}")
    if "TRAFFIC" in label:
        secret = _unpadded(label, secret, _SECRET_SIZES)
    elif label in ("CLIENT_RANDOM", "RSA", SESSION_ID):
        secret = _unpadded(label, secret, (_MASTER_BYTES,))
    return KeyLogEntry(label, identifier, secret)


def _unpadded(label: str, secret: bytes, sizes: Sequence[int]) -> bytes:
    """Some libraries log the whole buffer that holds a secret, with zeros after it."""
    used = len(secret.rstrip(b"\0")) or min(len(secret), sizes[-1])
    for size in sizes:
        if used <= size <= len(secret):
            return secret[:size]
    raise FormatError(f"{label[:60]} has a secret of {len(secret)} bytes; {_DAMAGED}")


def format_keylog(entries: Iterable[KeyLogEntry]) -> str:
    forms = {
        SESSION_ID: "{}:{} Master-Key:{}\n",
        SHARED_SECRET: "# {} {} {}\n",
        NOT_DERIVED.label: _NOT_DERIVED_LINE,
    }
    return "".join(
        forms.get(label, "{} {} {}\n").format(label, identifier.hex(), secret.hex())
        for label, identifier, secret in dict.fromkeys(entries)
    )


def parse_psk(text: str) -> tuple[str, bytes]:
    """An external PSK written as IDENTITY:HEX."""
    identity, _, digits = text.rpartition(":")
    if not identity or not re.fullmatch("(?:[0-9a-fA-F]{2}){1,512}", digits):
        raise UsageError("a PSK is written IDENTITY:HEX, such as client1:0a1b2c3d")
    return identity, bytes.fromhex(digits)
