"""Putting any key and any signature into a certificate, with the same bytes for the same seed.

cryptography's builder refuses SHA-1, and signs ML-DSA only at random. Before version 49 it takes
neither an ML-DSA key nor an RSA-PSS one. So it only encodes the other fields.
"""

import hashlib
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
_SEQUENCE, _BIT_STRING = 0x30, 0x03
_SIGNATURE, _PUBLIC_KEY = 2, 6  # among the fields of a TBSCertificate
_SHA256 = hashes.SHA256()
# The AlgorithmIdentifier, and the arguments of `sign`. EdDSA and ML-DSA have their key's, and none.
_SCHEMES: dict[str, tuple[str, tuple[object, ...]]] = {
    "ECDSA": ("300a06082a8648ce3d040302", (ec.ECDSA(_SHA256, deterministic_signing=True),)),
    "ECDSA-SHA1": (
        "300906072a8648ce3d0401",
        (ec.ECDSA(hashes.SHA1(), deterministic_signing=True),),
    ),
    "RSA": ("300d06092a864886f70d01010b0500", (padding.PKCS1v15(), _SHA256)),
    "RSA-PSS": (
        "304106092a864886f70d01010a3034a00f300d06096086480165030402010500"
        "a11c301a06092a864886f70d010108300d06096086480165030402010500a203020100",
        (padding.PSS(padding.MGF1(_SHA256), salt_length=0), _SHA256),
    ),
}
_STAND_IN = ec.derive_private_key(1, ec.SECP256R1())


class Holder(NamedTuple):
    """The subject or the issuer of a certificate."""

    name: x509.Name
    key: Any
    kind: str = "ECDSA"

    @property
    def key_info(self) -> bytes:
        """The content of its SubjectPublicKeyInfo."""
        der = self.key.public_key().public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo)
        content = der_items(der)[0][1]
        return content.replace(RSA_KEY, PSS_KEY, 1) if self.kind == "RSA-PSS" else content

    @property
    def key_id(self) -> bytes:
        """RFC 5280 §4.2.1.2, method 1."""
        return hashlib.sha1(der_items(self.key_info)[1][1][1:], usedforsecurity=False).digest()


def signed(
    builder: x509.CertificateBuilder, subject: Holder, issuer: Holder, seeded: bool
) -> bytes:
    builder = builder.subject_name(subject.name).issuer_name(issuer.name)
    draft = builder.public_key(_STAND_IN.public_key()).sign(_STAND_IN, _SHA256)
    fields = [der_value(*part) for part in der_items(der_items(draft.tbs_certificate_bytes)[0][1])]
    algorithm, arguments = _SCHEMES.get(issuer.kind, ("", ()))
    fields[_SIGNATURE] = bytes.fromhex(algorithm) or der_value(*der_items(issuer.key_info)[0])
    fields[_PUBLIC_KEY] = der_value(_SEQUENCE, subject.key_info)
    content = der_value(_SEQUENCE, b"".join(fields))
    if seeded and seeds.is_mldsa(issuer.key):
        signature = seeds.sign_mldsa(issuer.key, content)
    else:
        signature = issuer.key.sign(content, *arguments)
    bits = der_value(_BIT_STRING, b"\0" + signature)
    return der_value(_SEQUENCE, content + fields[_SIGNATURE] + bits)
