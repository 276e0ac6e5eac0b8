"""NSS key logs (RFC 9850): one `LABEL client_random secret` a line."""

import io
import os
import re
from collections.abc import Iterable
from typing import NamedTuple

from tlsreplay.errors import FormatError, UsageError
from tlsreplay.formats.text import StrPath, checked_line, normalised, read_file

_LABEL = re.compile(r"RSA|(?:PMS_)?CLIENT_RANDOM|[A-Z_]+_SECRET(?:_\w+)?", re.IGNORECASE)


class KeyLogEntry(NamedTuple):
    label: str
    client_random: bytes  # on an `RSA` line, the first 8 bytes of the encrypted premaster secret
    secret: bytes


def read_keylog(path: StrPath) -> list[KeyLogEntry]:
    return parse_keylog(read_file(path), os.fspath(path))


def parse_keylog(data: bytes, path: str | None = None) -> list[KeyLogEntry]:
    """Every entry, in order: Go's tests reuse one client random for many connections.

    Lines without a known label are skipped, as RFC 9850 asks, but a damaged entry is an error.
    """
    entries, stray = [], None
    for number, raw in enumerate(io.BytesIO(normalised(data, path)), 1):
        words = checked_line(raw, path, number).partition("#")[0].split()
        if not words or (
            words[0] == "RSA" and len(words) > 1 and words[1].startswith("Session-ID")
        ):
            continue
        if _LABEL.fullmatch(words[0]):
            entries.append(_entry(words, path, number))
        else:
            stray = stray or number
    if stray and not entries:
        raise FormatError("not a key log: expected `LABEL CLIENT_RANDOM SECRET`", path, stray)
    return entries


def _entry(words: list[str], path: str | None, number: int) -> KeyLogEntry:
    label = words[0].upper()
    try:
        client_random, secret = map(bytes.fromhex, words[1:])
    except ValueError:
        reason = f"{label} needs two values in hex; the line is cut or damaged"
        raise FormatError(reason, path, number) from None
    if len(client_random) != (8 if label == "RSA" else 32):
        raise FormatError(
            f"{label} has a client random of {len(client_random)} bytes", path, number
        )
    if "TRAFFIC" in label or label == "CLIENT_RANDOM":
        sizes = (32, 48) if "TRAFFIC" in label else (48,)
        if len(secret) not in sizes:
            reason = f"{label} has a secret of {len(secret)} bytes; the line is cut or damaged"
            raise FormatError(reason, path, number)
    return KeyLogEntry(label, client_random, secret)


def format_keylog(entries: Iterable[KeyLogEntry]) -> str:
    return "".join(
        f"{label} {client_random.hex()} {secret.hex()}\n"
        for label, client_random, secret in dict.fromkeys(entries)
    )


def parse_psk(text: str) -> tuple[str, bytes]:
    """An external PSK written as IDENTITY:HEX."""
    identity, _, digits = text.rpartition(":")
    if not identity or not re.fullmatch("(?:[0-9a-fA-F]{2}){1,512}", digits):
        raise UsageError("a PSK is written IDENTITY:HEX, such as client1:0a1b2c3d")
    return identity, bytes.fromhex(digits)
