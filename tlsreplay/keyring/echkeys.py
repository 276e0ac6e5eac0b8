"""A server's ECH keys, and the files that hold them and their configurations (RFC 9934)."""

import base64
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from tlsreplay.crypto.hpke import KEMS
from tlsreplay.errors import UsageError
from tlsreplay.formats.text import StrPath, read_file
from tlsreplay.keyring.keyring import EchKey, EchSecret, Source
from tlsreplay.wire import ech
from tlsreplay.wire.codec import DecodeError

_PEM = re.compile(rb"-----BEGIN ECHCONFIG-----([\w\s+/=]*)-----END")


class EchKeys(Source):
    def __init__(self, keys: Iterable[EchKey]) -> None:
        self.keys = list(keys)

    def ech_keys(self) -> list[EchKey]:
        return self.keys

    def ech_secrets(self, enc: bytes, client_random: bytes) -> Iterator[EchSecret]:
        for config, private in self.keys:
            with suppress(ValueError):  # this `enc` is for another KEM
                yield EchSecret(config, KEMS[config.kem_id].key_pair(private).agree(enc))


def ech_keys_in(contents: list[bytes], private_keys: list[Any], path: StrPath) -> list[EchKey]:
    """Each ECHCONFIG with the private key of its public one. A file of its own must have one."""
    blocks = [block for content in contents for block in _PEM.findall(content)]
    privates = list(filter(None, map(_serialised, private_keys))) if blocks else []
    keys: list[EchKey] = []
    for block in blocks:
        with suppress(ValueError):
            configs = ech.configs_in(base64.b64decode(block))
            keys += (EchKey(c, key) for c in configs for key in privates if _fits(c, key))
    if blocks and not keys and len(contents) == 1:
        raise UsageError(f"{path}: its ECHCONFIG is damaged, or is not that of its private key")
    return keys


def _serialised(key: Any) -> bytes | None:
    if hasattr(key, "curve"):
        return int.to_bytes(key.private_numbers().private_value, (key.key_size + 7) // 8)
    return key.private_bytes_raw() if hasattr(key, "private_bytes_raw") else None


def _fits(config: ech.ConfigContents, private: bytes) -> bool:
    with suppress(KeyError, ValueError):
        return KEMS[config.kem_id].key_pair(private).public == config.public_key
    return False


def read_ech_configs(path: StrPath) -> list[ech.ConfigContents]:
    """An ECHConfigList as PEM, as base64 like that of a DNS record, or as its bytes."""
    content = read_file(path)
    with suppress(DecodeError):
        return ech.configs_in(content)
    try:
        lists = map(base64.b64decode, _PEM.findall(content) or [content])
        return [config for each in lists for config in ech.configs_in(each)]
    except ValueError:
        raise UsageError(f"{path}: not an ECHConfigList in PEM, base64 or binary") from None
