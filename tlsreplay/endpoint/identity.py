"""A certificate chain with its private key, and reading one that the user supplies."""

import base64
import re
from collections.abc import Callable
from typing import Any, NamedTuple

from tlsreplay.crypto.publickeys import PublicKey, public_key_of
from tlsreplay.errors import Unsupported, UsageError
from tlsreplay.formats.text import StrPath, read_file


class Identity(NamedTuple):
    chain: tuple[bytes, ...]  # DER, the leaf first
    key: Any

    @property
    def public(self) -> PublicKey:
        return public_key_of(self.chain[0])


def pem_blocks(content: bytes, label: bytes) -> list[bytes]:
    pattern = rb"-----BEGIN " + label + rb"-----([\w\s+/=]*)-----END"
    return [base64.b64decode(body) for body in re.findall(pattern, content)]


def pem(label: str, der: bytes) -> str:
    return f"-----BEGIN {label}-----\n{base64.encodebytes(der).decode()}-----END {label}-----\n"


def read_identity(
    certificate: StrPath, key: StrPath, read: Callable[[Any], bytes] = read_file
) -> Identity:
    """A chain in PEM, or one certificate in DER, and the file that holds its key."""
    from tlsreplay.keyring.keyfiles import private_keys_in  # slow to import

    content = read(certificate)
    try:
        chain = tuple(pem_blocks(content, b"CERTIFICATE")) or (content,)
        public = public_key_of(chain[0])
    except (Unsupported, ValueError) as reason:
        raise UsageError(f"{certificate}: {reason}; expected a certificate in PEM or DER") from None
    for candidate in private_keys_in([read(key)], key):
        if candidate.public_key() == public.key:
            return Identity(chain, candidate)
    raise UsageError(f"{key}: this is not the key of {certificate}")
