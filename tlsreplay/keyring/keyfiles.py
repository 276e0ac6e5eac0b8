"""Private keys from PEM, DER, folders of them, and the Go source files that hold test keys."""

import base64
import os
import re
import warnings
from codecs import BOM_UTF8
from contextlib import suppress
from typing import Any

from cryptography.exceptions import InternalError, UnsupportedAlgorithm
from cryptography.hazmat.primitives.serialization import load_der_private_key

from tlsreplay import limits
from tlsreplay.crypto import rawrsa
from tlsreplay.errors import UsageError
from tlsreplay.formats.text import StrPath, read_file
from tlsreplay.keyring.agreementkeys import AgreementKeys, private_value
from tlsreplay.keyring.echkeys import EchKeys, ech_keys_in
from tlsreplay.keyring.keyring import Keyring
from tlsreplay.keyring.sources import PrivateKeys

# Go labels its PEM blocks TESTING KEY, to keep them from secret scanners.
_PEM = re.compile(rb"-----BEGIN [A-Z ]*(?:PRIVATE|TESTING) KEY-----([\w\s+/=]*)-----END")
_GO_HEX = re.compile(rb'fromHex\(\s*"((?:[0-9a-fA-F]{2})+)"')
# A key share's private value as a program prints it, with or without spaces and colons.
_HEX_KEY = re.compile(rb"(?:0x)?((?:[0-9a-fA-F]{2}){20,1024})")
# Up to Go 1.12.
_GO_NUMBERS = re.compile(
    rb'N:\s*bigFromString\("(\d{1,4000})"\),\s*E:\s*(\d{1,9}),[\s},]*'
    rb'D:\s*bigFromString\("(\d{1,4000})"\),\s*Primes:[^(]{1,80}\("([1-9]\d{0,3999})"'
)


def read_any_keys(path: StrPath) -> list[Any]:
    """Every key at `path`. There may be none, as in a file of hex."""
    return [key for content in _contents(path) for key in _keys_in(content)]


def read_keys(path: StrPath) -> Keyring:
    """The same as sources of secrets, with the ECH keys among them."""
    contents = _contents(path)
    values = [value for content in contents for value in _hex_keys_in(content)]
    keys = (
        [key for c in contents for key in _keys_in(c)]
        if values
        else private_keys_in(contents, path)
    )
    values += filter(None, map(private_value, keys))
    ech_keys = EchKeys(ech_keys_in(contents, keys, path))
    return Keyring(PrivateKeys(keys), AgreementKeys(values), ech_keys)


def _hex_keys_in(content: bytes) -> list[bytes]:
    """A file of nothing but hex holds a key on each line, or one that runs over its lines."""
    lines = re.sub(rb"[ \t:]", b"", content.removeprefix(BOM_UTF8)).split()
    each = [_HEX_KEY.fullmatch(line) for line in lines]
    found = [*(each if all(each) else ()), _HEX_KEY.fullmatch(b"".join(lines))]
    return list(dict.fromkeys(bytes.fromhex(match[1].decode()) for match in found if match))


def _contents(path: StrPath) -> list[bytes]:
    files = [os.fspath(path)]
    if os.path.isdir(path):
        files = sorted(os.path.join(root, n) for root, _, names in os.walk(path) for n in names)
        files = [file for file in files if os.path.isfile(file)]
    return [read_file(file) for file in files]


def private_keys_in(contents: list[bytes], path: StrPath) -> list[Any]:
    if keys := [key for content in contents for key in _keys_in(content)]:
        return keys
    if any(b"ENCRYPTED" in content for content in contents):
        raise UsageError(f"{path}: the key is encrypted; `openssl pkey` removes a passphrase")
    raise UsageError(
        f"{path}: no private key found; expected PEM, DER, hex or a Go source file with test keys"
        f" (RSA up to {limits.RSA_BITS} bits)"
    )


def _keys_in(content: bytes) -> list[Any]:
    encodings = [content, *(bytes.fromhex(digits.decode()) for digits in _GO_HEX.findall(content))]
    for body in _PEM.findall(content):
        with suppress(ValueError):
            encodings.append(base64.b64decode(body))
    keys = []
    for der in encodings:
        with (
            suppress(ValueError, TypeError, UnsupportedAlgorithm, InternalError),
            warnings.catch_warnings(action="ignore"),  # cryptography deprecates DH and DSA
        ):
            # Validation costs 40 ms a key, and a key is only used if a public value proves it.
            keys.append(load_der_private_key(der, None, unsafe_skip_rsa_key_validation=True))
    for numbers in _GO_NUMBERS.findall(content):
        n, e, d, p = map(int, numbers)
        with suppress(ValueError, ZeroDivisionError):
            keys.append(rawrsa.private_key(p, n // p, d, e))
    return [key for key in keys if getattr(key, "key_size", 0) <= limits.RSA_BITS]
