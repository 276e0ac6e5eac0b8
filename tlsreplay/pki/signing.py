"""Putting any key and any signature into a certificate, with the same bytes for the same seed.

cryptography's builder refuses SHA-1, and signs ML-DSA only at random. Before version 49 it takes
neither an ML-DSA key nor an RSA-PSS one. So it only encodes the other fields.
"""

import hashlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, NamedTuple

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec, padding
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from tlsreplay.crypto.publickeys import der_items, der_value
from tlsreplay.pki import seeds

# The AlgorithmIdentifiers of the two kinds of RSA key.
RSA_KEY = bytes.fromhex("300d06092a864886f70d0101010500")
PSS_KEY = bytes.fromhex("300b06092a864886f70d01010a")
SEQUENCE, BIT_STRING = 0x30, 0x03
SIGNATURE, VALIDITY, PUBLIC_KEY = 2, 4, 6  # among the fields of a TBSCertificate
_SHA256 = hashes.SHA256()
# The AlgorithmIdentifier, and the arguments of `sign`. EdDSA and ML-DSA have their key's, and none.
_SCHEMES: dict[str, tuple[str, tuple[object, ...]]] = {
    "ECDSA": ("300a06082a8648ce3d040302", (ec.ECDSA(_SHA256, deterministic_signing=True),)),
    "ECDSA-SHA1": (
        "300906072a8648ce3d0401",
        (ec.ECDSA(hashes.SHA1(), deterministic_signing=True),),
    ),
    "RSA": ("300d06092a864886f70d01010b0500", (padding.PKCS1v15(), _SHA256)),
    "RSA-MD5": ("300d06092a864886f70d0101040500", (padding.PKCS1v15(), hashes.MD5())),
    "RSA-PSS": (
        "304106092a864886f70d01010a3034a00f300d06096086480165030402010500"
        "a11c301a06092a864886f70d010108300d06096086480165030402010500a203020100",
        (padding.PSS(padding.MGF1(_SHA256), salt_length=0), _SHA256),
    ),
}
_USAGES = (
    *("digital_signature", "content_commitment", "key_encipherment", "data_encipherment"),
    *("key_agreement", "key_cert_sign", "crl_sign", "encipher_only", "decipher_only"),
)
_STAND_IN = ec.derive_private_key(1, ec.SECP256R1())


class Holder(NamedTuple):
    """The subject or the issuer of a certificate."""

    name: x509.Name
    key: Any
    kind: str = "ECDSA"
    odd_key_info: bytes = b""  # in place of the usual encoding of its key

    @property
    def key_info(self) -> bytes:
        """The content of its SubjectPublicKeyInfo."""
        if self.odd_key_info:
            return self.odd_key_info
        der = self.key.public_key().public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo)
        content = der_items(der)[0][1]
        return content.replace(RSA_KEY, PSS_KEY, 1) if self.kind == "RSA-PSS" else content

    @property
    def key_id(self) -> bytes:
        """RFC 5280 §4.2.1.2, method 1."""
        return hashlib.sha1(der_items(self.key_info)[1][1][1:], usedforsecurity=False).digest()

    @property
    def algorithm(self) -> bytes:
        """The AlgorithmIdentifier of its signatures."""
        listed = _SCHEMES.get(self.kind)
        return bytes.fromhex(listed[0]) if listed else der_value(*der_items(self.key_info)[0])

    def sign(self, content: bytes, seeded: bool) -> bytes:
        if seeded and seeds.is_mldsa(self.key):
            return seeds.sign_mldsa(self.key, content)
        return bytes(self.key.sign(content, *_SCHEMES.get(self.kind, ("", ()))[1]))


@dataclass
class Draft:
    """A certificate that is not signed yet, so that a flaw can change any part of it."""

    subject: Holder
    issuer: Holder
    serial: int
    validity: tuple[datetime, datetime]
    usages: list[str] | None  # None leaves that extension out, as it does for the next two
    is_ca: bool | None = False
    purposes: list[x509.ObjectIdentifier] | None = None
    path_length: int | None = None
    names: list[x509.GeneralName] = field(default_factory=list)
    more: list[tuple[x509.ExtensionType, bool]] = field(default_factory=list)  # with `critical`
    edit: Callable[[list[bytes]], list[bytes]] = list  # of the encoded fields of TBSCertificate
    sign: Callable[[bytes], bytes] | None = None  # in place of the issuer's key
    outer_algorithm: bytes = b""  # if that is to differ from the one that is signed

    def signed(self, seeded: bool) -> bytes:
        fields = self._fields()
        fields[SIGNATURE] = self.issuer.algorithm
        fields[PUBLIC_KEY] = der_value(SEQUENCE, self.subject.key_info)
        outer = self.outer_algorithm or fields[SIGNATURE]
        content = der_value(SEQUENCE, b"".join(self.edit(fields)))
        signature = self.sign(content) if self.sign else self.issuer.sign(content, seeded)
        return der_value(SEQUENCE, content + outer + der_value(BIT_STRING, b"\0" + signature))

    def _fields(self) -> list[bytes]:
        builder = x509.CertificateBuilder(
            self.issuer.name, self.subject.name, _STAND_IN.public_key(), self.serial, *self.validity
        )
        for extension, is_critical in self._extensions():
            builder = builder.add_extension(extension, is_critical)
        return der_fields(builder.sign(_STAND_IN, _SHA256).tbs_certificate_bytes)

    def _extensions(self) -> Iterator[tuple[x509.ExtensionType, bool]]:
        if self.is_ca is not None:
            yield x509.BasicConstraints(self.is_ca, self.path_length), True
        if self.usages is not None:
            yield x509.KeyUsage(*(usage in self.usages for usage in _USAGES)), True
        yield x509.SubjectKeyIdentifier(self.subject.key_id), False
        yield x509.AuthorityKeyIdentifier(self.issuer.key_id, None, None), False
        if self.names:
            yield x509.SubjectAlternativeName(self.names), not self.subject.name.rdns
        if self.purposes:
            yield x509.ExtendedKeyUsage(self.purposes), False
        yield from self.more


def der_fields(sequence: bytes) -> list[bytes]:
    """The encoded items of a SEQUENCE."""
    return [der_value(*item) for item in der_items(der_items(sequence)[0][1])]


def der_sequence(*items: bytes) -> bytes:
    return der_value(SEQUENCE, b"".join(items))


def der_integer(value: int) -> bytes:
    return der_value(0x02, value.to_bytes(value.bit_length() // 8 + 1))
