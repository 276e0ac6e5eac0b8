"""Handshake signatures: which scheme fits which key, checking, and signing."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric import ec, padding, utils

from tlsreplay.crypto import rawrsa
from tlsreplay.crypto.hashing import HASHES, MD5_SHA1, digest, size_of
from tlsreplay.crypto.publickeys import PublicKey
from tlsreplay.crypto.steps import NoValue, Step
from tlsreplay.wire.registry import SIGNATURE_SCHEMES

_KEY_KINDS = {
    "rsa_pkcs1": "RSA",
    "rsa_pss_rsae": "RSA",
    "rsa_pss_pss": "RSA-PSS",
    "ecdsa": "ECDSA",
    "dsa": "DSA",
    "ed25519": "Ed25519",
    "ed448": "Ed448",
    "mldsa44": "MLDSA44",
    "mldsa65": "MLDSA65",
    "mldsa87": "MLDSA87",
}
_HASH_FIRST = ("RSA", "RSA-PSS", "DSA", "ECDSA")


class Scheme(NamedTuple):
    name: str
    key_kind: str
    hash: str = ""  # empty where the algorithm hashes for itself
    # How PSS pads. In TLS both follow from the hash, and only a mistake has others.
    salt_size: int | None = None
    mgf_hash: str = ""

    @property
    def is_pss(self) -> bool:
        return self.name.startswith("rsa_pss")

    @property
    def is_legacy_pkcs1(self) -> bool:
        """Those of RFC 9963, with which only a TLS 1.3 client signs."""
        return self.name.endswith("_legacy")

    @property
    def allowed_in_tls13(self) -> bool:
        """RFC 8446 §4.4.3."""
        old = self.name.startswith(("rsa_pkcs1", "dsa")) or self.hash in ("sha1", "sha224")
        return not old

    def fits(self, key: PublicKey, tls13: bool) -> bool:
        if key.kind != self.key_kind or key.only_hash not in ("", self.hash):
            return False
        if self.is_pss:
            return bool(key.key.key_size // 8 >= 2 * size_of(self.hash) + 2)
        # Only TLS 1.3 ties an ECDSA scheme to a curve.
        return not tls13 or key.curve.lower() in self.name.lower()


@cache
def scheme_of(code: int) -> Scheme | None:
    name = SIGNATURE_SCHEMES.name(code)
    kind = next((kind for prefix, kind in _KEY_KINDS.items() if name.startswith(prefix)), None)
    last = name.removesuffix("_legacy").rpartition("_")[2]
    return Scheme(name, kind, last if last in HASHES else "") if kind else None


def unnamed_scheme(key: PublicKey) -> Scheme:
    """Before TLS 1.2 none is named. RSA signs a pair of digests, and DSA and ECDSA its end."""
    return Scheme(key.kind, key.kind, MD5_SHA1 if key.kind in _HASH_FIRST else "")


def _arguments(scheme: Scheme, content: bytes, signing: bool = False) -> tuple[Any, ...]:
    """What cryptography's `sign` and `verify` take. MD5_SHA1 content is already hashed."""
    if not scheme.hash:
        return (content,)
    if scheme.key_kind == "ECDSA":
        if scheme.hash == MD5_SHA1:
            return content[16:], ec.ECDSA(utils.Prehashed(HASHES["sha1"]), signing)
        return content, ec.ECDSA(HASHES[scheme.hash], signing)
    if scheme.key_kind == "DSA":
        if scheme.hash == MD5_SHA1:
            return content[16:], utils.Prehashed(HASHES["sha1"])
        return content, HASHES[scheme.hash]
    if scheme.hash == MD5_SHA1:
        return content, padding.PKCS1v15(), utils.NoDigestInfo()
    algorithm = HASHES[scheme.hash]
    if scheme.is_pss:
        salt_size = algorithm.digest_size if scheme.salt_size is None else scheme.salt_size
        mask = padding.MGF1(HASHES[scheme.mgf_hash or scheme.hash])
        return content, padding.PSS(mask, salt_size), algorithm
    return content, padding.PKCS1v15(), algorithm


def is_bare_dss(key: PublicKey, signature: bytes) -> bool:
    """Whether it is r and s without DER. SSLv3 names no encoding, and NSS uses this one there."""
    if key.kind != "DSA":
        return False
    return bool(4 * len(signature) == key.key.public_numbers().parameter_numbers.q.bit_length())


def in_der(r_and_s: bytes) -> bytes:
    half = len(r_and_s) // 2
    return utils.encode_dss_signature(
        int.from_bytes(r_and_s[:half]), int.from_bytes(r_and_s[half:])
    )


def verify(scheme: Scheme, key: PublicKey, content: bytes, signature: bytes) -> bool:
    if is_bare_dss(key, signature):
        signature = in_der(signature)
    try:
        key.key.verify(signature, *_arguments(scheme, content))
    except (InvalidSignature, ValueError):
        return False
    return True


@dataclass(eq=False, repr=False)
class SignatureCheck(Step):
    scheme: Scheme
    key: PublicKey
    signature: bytes

    def compute(self) -> bytes:
        if not verify(self.scheme, self.key, self["content"], self.signature):
            raise NoValue("the signature does not verify")
        return self.signature


def sign(
    scheme: Scheme, key: Any, content: bytes, salt: Callable[[int], bytes] | None = None
) -> bytes:
    """Given a source of `salt`, equal inputs give equal signatures, except with ML-DSA."""
    if scheme.is_pss and salt:
        hashed = digest(scheme.hash, content)
        return rawrsa.sign_pss(key, scheme.hash, hashed, salt(len(hashed)))
    return bytes(key.sign(*_arguments(scheme, content, signing=True)))
