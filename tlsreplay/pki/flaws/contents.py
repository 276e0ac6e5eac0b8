"""What is wrong within the leaf: its dates, key, extensions and signature."""

import hashlib
from datetime import UTC, datetime

from cryptography import x509
from cryptography.x509.oid import ExtendedKeyUsageOID as Purpose

from tlsreplay.crypto import rawrsa
from tlsreplay.crypto.publickeys import der_items, der_value
from tlsreplay.pki import seeds
from tlsreplay.pki.chain import Chain, years
from tlsreplay.pki.flaws.flaw import flaw
from tlsreplay.pki.signing import SIGNATURE, VALIDITY, Draft, der_fields, der_integer, der_sequence

_EXAMPLE_OID = x509.ObjectIdentifier("1.3.6.1.4.1.32473.1")  # RFC 5612
UNKNOWN_EXTENSION = x509.UnrecognizedExtension(_EXAMPLE_OID, der_value(0x05, b""))
_UTC_TIME, _EXTENSIONS = 0x17, 0xA3
_SHA256_DIGEST_INFO = bytes.fromhex("3031300d060960864801650304020105000420")
# AlgorithmIdentifiers
_ECDSA_SHA384 = bytes.fromhex("300a06082a8648ce3d040303")
_UNKNOWN_ALGORITHM = bytes.fromhex("300b06092b0601040181fd5902")
_PSS_WITH_BARE_MGF1 = bytes.fromhex("301c06092a864886f70d01010a300fa10d300b06092a864886f70d010108")


def _set_field(draft: Draft, index: int, encoded: bytes) -> None:
    before = draft.edit
    draft.edit = lambda fields: before([*fields[:index], encoded, *fields[index + 1 :]])


@flaw("dates")
def expired(c: Chain) -> None:
    """Valid in 2020 only."""
    c.leaf.validity = years(2020, 2021)


@flaw("dates")
def not_yet_valid(c: Chain) -> None:
    """Valid in 2120 only."""
    c.leaf.validity = years(2120, 2121)


@flaw("dates")
def last_century(c: Chain) -> None:
    """It expired in 1999, which has two digits and can be misread as 2099."""
    times = (der_value(_UTC_TIME, text) for text in (b"200101000000Z", b"991231000000Z"))
    _set_field(c.leaf, VALIDITY, der_sequence(*times))


@flaw("dates")
def malformed_date(c: Chain) -> None:
    """The end of its validity is no time: it stops within a fraction of a second."""
    times = (der_value(_UTC_TIME, text) for text in (b"200101000000Z", b"210101000000.9999"))
    _set_field(c.leaf, VALIDITY, der_sequence(*times))


@flaw("dates")
def never_expires(c: Chain) -> None:
    """It is valid until the end of the year 9999."""
    c.leaf.validity = c.leaf.validity[0], datetime(9999, 12, 31, 23, 59, 59, tzinfo=UTC)


@flaw("key")
def weak_key(c: Chain) -> None:
    """Its key is RSA with 1024 bits."""
    c.leaf.subject = c.leaf.subject._replace(key=seeds.weak_rsa_key())


# For these two, Credentials picks such a key.
@flaw("key")
def wrong_curve(c: Chain) -> None:
    """Up to TLS 1.2: its key is on a curve that the client did not offer."""


@flaw("key")
def wrong_key_type(c: Chain) -> None:
    """Up to TLS 1.2: its kind of key does not fit the suite, or the server's request."""


@flaw("key usage")
def wrong_key_usage(c: Chain) -> None:
    """Its key usage allows only the signing of CRLs."""
    c.leaf.usages = ["crl_sign"]


@flaw("key usage")
def encipher_only(c: Chain) -> None:
    """Its key usage allows key exchange, but no signature."""
    c.leaf.usages = ["key_encipherment" if c.leaf.subject.kind == "RSA" else "key_agreement"]


@flaw("purpose")
def wrong_purpose(c: Chain) -> None:
    """Its extended key usage allows only the signing of code."""
    c.leaf.purposes = [Purpose.CODE_SIGNING]


@flaw("purpose")
def other_side(c: Chain) -> None:
    """Its extended key usage is only for the other side of TLS."""
    c.leaf.purposes = [Purpose.CLIENT_AUTH if c.role == "server" else Purpose.SERVER_AUTH]


@flaw("extensions")
def critical_extension(c: Chain) -> None:
    """It has a critical extension that nobody knows."""
    c.leaf.more.append((UNKNOWN_EXTENSION, True))


@flaw("extensions")
def unknown_extension(c: Chain) -> None:
    """It has an extension that nobody knows, but that is not critical."""
    c.leaf.more.append((UNKNOWN_EXTENSION, False))


@flaw("extensions")
def duplicate_extension(c: Chain) -> None:
    """It has each extension twice."""
    before = c.leaf.edit

    def doubled(fields: list[bytes]) -> list[bytes]:
        extensions = der_fields(der_items(fields[-1])[0][1]) * 2
        return [*before(fields)[:-1], der_value(_EXTENSIONS, der_sequence(*extensions))]

    c.leaf.edit = doubled


@flaw("issuer")
def sha1(c: Chain) -> None:
    """Its issuer signed it with SHA-1."""
    c.leaf.issuer = c.leaf.issuer._replace(kind="ECDSA-SHA1")


@flaw("issuer")
def md5(c: Chain) -> None:
    """Its issuer signed it with MD5."""
    c.leaf.issuer = c.rsa_intermediate("md5").subject._replace(kind="RSA-MD5")


@flaw("issuer")
def zero_signature(c: Chain) -> None:
    """Its issuer's ECDSA signature has r = s = 0."""
    c.leaf.sign = lambda content: der_sequence(der_integer(0), der_integer(0))


@flaw("issuer")
def empty_signature(c: Chain) -> None:
    """Its issuer's signature has no bytes."""
    c.leaf.sign = lambda content: b""


@flaw("issuer")
def loose_padding(c: Chain) -> None:
    """Its issuer's PKCS #1 signature has short padding, and garbage after the digest."""
    key = c.rsa_intermediate("loose-padding").subject.key

    def sign(content: bytes) -> bytes:
        start = b"\0\1" + b"\xff" * 8 + b"\0" + _SHA256_DIGEST_INFO
        block = start + hashlib.sha256(content).digest()
        return rawrsa.sign_block(key, block.ljust(key.key_size // 8, b"\x5a"))

    c.leaf.sign = sign


def _unsigned_with(c: Chain, algorithm: bytes, size: int) -> None:
    _set_field(c.leaf, SIGNATURE, algorithm)
    c.leaf.outer_algorithm, c.leaf.sign = algorithm, lambda content: b"\x5a" * size


@flaw("issuer")
def unknown_algorithm(c: Chain) -> None:
    """It names a signature algorithm that nobody knows, and the signature is garbage."""
    _unsigned_with(c, _UNKNOWN_ALGORITHM, 64)


@flaw("issuer")
def pss_parameters(c: Chain) -> None:
    """It names RSA-PSS with a mask function that lacks its hash, and the signature is garbage."""
    _unsigned_with(c, _PSS_WITH_BARE_MGF1, c.rsa_intermediate("pss").subject.key.key_size // 8)


@flaw("issuer")
def algorithm_mismatch(c: Chain) -> None:
    """The signature algorithm within the signed part is not the one that was used."""
    _set_field(c.leaf, SIGNATURE, _ECDSA_SHA384)
