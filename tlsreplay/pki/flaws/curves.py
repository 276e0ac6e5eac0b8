"""Keys whose curve is spelt out (SEC 1 §C.2), where RFC 5480 §2.1.1 allows only its name."""

import hashlib

from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.asymmetric.utils import encode_dss_signature
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from tlsreplay.crypto.publickeys import der_value
from tlsreplay.pki.chain import Chain
from tlsreplay.pki.flaws.flaw import flaw
from tlsreplay.pki.signing import BIT_STRING, der_integer, der_sequence

_OCTETS = 0x04
_EC_KEY, _PRIME_FIELD, _BINARY_FIELD, _TRINOMIAL = map(
    bytes.fromhex,
    ("06072a8648ce3d0201", "06072a8648ce3d0101", "06072a8648ce3d0102", "06092a8648ce3d01020302"),
)
_P256 = ec.SECP256R1()
_P = 2**256 - 2**224 + 2**192 + 2**96 - 1
_B = 0x5AC635D8AA3A93E7B3EBBD55769886BC651D06B0CC53B0F63BCE3C3E27D2604B


def _point(key: ec.EllipticCurvePrivateKey) -> bytes:
    return key.public_key().public_bytes(Encoding.X962, PublicFormat.UncompressedPoint)


def _key_info(field: bytes, a: bytes, b: bytes, generator: bytes, order: int, key: bytes) -> bytes:
    curve = der_sequence(der_value(_OCTETS, a), der_value(_OCTETS, b))
    group = der_value(_OCTETS, generator), der_integer(order), der_integer(1)
    parameters = der_sequence(der_integer(1), field, curve, *group)
    return der_sequence(_EC_KEY, parameters) + der_value(BIT_STRING, b"\0" + key)


def _on_p256(generator: bytes, key: bytes) -> bytes:
    field, a, b = der_sequence(_PRIME_FIELD, der_integer(_P)), _P - 3, _B
    return _key_info(field, a.to_bytes(32), b.to_bytes(32), generator, _P256.group_order, key)


@flaw("issuer")
def explicit_curve(c: Chain) -> None:
    """Its CA's key spells out the parameters of P-256."""
    ca, generator = c.intermediate("explicit-curve"), _point(ec.derive_private_key(1, _P256))
    ca.subject = ca.subject._replace(odd_key_info=_on_p256(generator, _point(ca.subject.key)))


@flaw("issuer")
def forged_generator(c: Chain) -> None:
    """Its root has the trusted root's name and public point, on a curve with another generator."""
    real, order = c.root.subject, _P256.group_order
    forged = real._replace(odd_key_info=_on_p256(_point(real.key), _point(real.key)))

    def sign(content: bytes) -> bytes:
        """The generator is the public point, so the private key is 1."""
        hashed = int.from_bytes(hashlib.sha256(content).digest())
        nonce = hashed % (order - 1) + 1
        multiple = nonce * real.key.private_numbers().private_value % order
        r = ec.derive_private_key(multiple, _P256).public_key().public_numbers().x % order
        return encode_dss_signature(r, (hashed + r) * pow(nonce, -1, order) % order)

    c.leaf.sign = c.issue_by(c.issuing.ca(forged, forged, "generator")).sign = sign


@flaw("issuer")
def composite_curve(c: Chain) -> None:
    """Its CA's key is a compressed point modulo 697, which is no prime."""
    ca, point = c.intermediate("composite-curve"), b"\3\0\x08"
    field = der_sequence(_PRIME_FIELD, der_integer(17 * 41))
    key_info = _key_info(field, b"\0\x17", b"\0\0", point, 683, point)
    ca.subject = c.leaf.issuer = ca.subject._replace(odd_key_info=key_info)


@flaw("issuer")
def reducible_curve(c: Chain) -> None:
    """Its CA's key is a compressed point modulo x^4 + x^2 + 1, which gives no field."""
    ca, point = c.intermediate("reducible-curve"), b"\3\7"
    field = der_sequence(_BINARY_FIELD, der_sequence(der_integer(4), _TRINOMIAL, der_integer(2)))
    key_info = _key_info(field, b"\1", b"\1", point, 11, point)
    ca.subject = c.leaf.issuer = ca.subject._replace(odd_key_info=key_info)
