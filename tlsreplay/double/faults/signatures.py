"""Signatures that only a careless check takes, and keys that do not go with them.

The RSA ones are made with the private key, so they show a loose parser and forge nothing.
"""

from collections.abc import Callable
from typing import Any

from cryptography.hazmat.primitives.asymmetric.utils import decode_dss_signature
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from tlsreplay.crypto import rawrsa, signatures
from tlsreplay.crypto.hashing import digest
from tlsreplay.crypto.publickeys import der_items, der_value, public_key_of
from tlsreplay.double.faults.fault import Edit, Fault
from tlsreplay.double.negotiate.values import NewValues
from tlsreplay.endpoint.outgoing import Outgoing
from tlsreplay.errors import Unsupported
from tlsreplay.pki.certificates import Request, authority
from tlsreplay.protocol.keys.schedule import Signed
from tlsreplay.wire import messages as m
from tlsreplay.wire.registry import SIGNATURE_SCHEMES

_INTEGER, _OCTETS, _NULL, _SEQUENCE = 0x02, 0x04, 0x05, 0x30
_PKCS1 = SIGNATURE_SCHEMES["rsa_pkcs1_sha256"]
_GARBAGE = b"\x5a" * 8
_ED25519_ORDER = 2**252 + 27742317777372353535851937790883648493


def _integer(value: int, zeros: int = 0) -> bytes:
    return der_value(_INTEGER, value.to_bytes(value.bit_length() // 8 + 1 + zeros))


def _pair(r: int, s: int) -> bytes:
    return der_value(_SEQUENCE, _integer(r) + _integer(s))


def _in_long_form(content: bytes, high_bytes: bytes) -> bytes:
    length = high_bytes + len(content).to_bytes(4)
    return bytes([_SEQUENCE, 0x80 + len(length)]) + length + content


# From r, s and the order of the curve.
_ECDSA: dict[str, Callable[[int, int, int], bytes]] = {
    "zero": lambda r, s, n: _pair(0, 0),
    "zero-s": lambda r, s, n: _pair(r, 0),
    "order": lambda r, s, n: _pair(n, n),
    "unreduced": lambda r, s, n: _pair(r, s + n),
    "padded-integer": lambda r, s, n: der_value(_SEQUENCE, _integer(r, 1) + _integer(s)),
    "third-integer": lambda r, s, n: der_value(_SEQUENCE, _integer(r) + _integer(s) * 2),
    "long-length": lambda r, s, n: _in_long_form(_integer(r) + _integer(s), b""),
}
# From the size of the modulus, and what follows the padding (RFC 8017 §9.2).
_PKCS1_PADDING: dict[str, Callable[[int, bytes], bytes]] = {
    "trailing-garbage": lambda size, t: _padded(size, t + _GARBAGE),
    "garbage-padding": lambda size, t: b"\0\1" + (b"\0" + t).rjust(size - 2, _GARBAGE[:1]),
    "short-padding": lambda size, t: _padded(len(t) + 11, t).ljust(size, b"\0"),
    "block-type": lambda size, t: b"\0\2" + _padded(size, t)[2:],
}
# A DigestInfo, from its algorithm's OID and the digest.
_DIGEST_INFO: dict[str, Callable[[bytes, bytes], bytes]] = {
    "garbage-parameters": lambda oid, h: der_value(_SEQUENCE, _fields(oid, h, _GARBAGE)),
    "garbage-field": lambda oid, h: der_value(
        _SEQUENCE, _fields(oid, h) + der_value(_OCTETS, _GARBAGE)
    ),
    "garbage-length": lambda oid, h: _in_long_form(_fields(oid, h), _GARBAGE),
    "long-length": lambda oid, h: _in_long_form(_fields(oid, h), b""),
    "empty-digest": lambda oid, h: der_value(_SEQUENCE, _fields(oid, b"")),
    "bare-digest": lambda oid, h: h,
}
_PSS_SALTS = {"no-salt": 0, "long-salt": 100}
FORMS = list({**_ECDSA, **_PKCS1_PADDING, **_DIGEST_INFO, **_PSS_SALTS})


def _padded(size: int, content: bytes) -> bytes:
    return b"\0\1" + (b"\0" + content).rjust(size - 2, b"\xff")


def _fields(oid: bytes, hashed: bytes, parameters: bytes = b"") -> bytes:
    return der_value(_SEQUENCE, oid + der_value(_NULL, parameters)) + der_value(_OCTETS, hashed)


class BadSignature(Fault):
    syntax = "bad-signature:MESSAGE:FORM"
    unapplied = "no {} was signed with a scheme that has that form"
    form: str

    def before_signing(self, out: Outgoing, message: m.Message) -> m.Message:
        """For a form of PKCS #1 it takes that in place of PSS, if the peer allows."""
        h = out.conversation.handshake
        if not isinstance(message, Signed) or h.is_tls13 or self.form in _PSS_SALTS:
            return message
        is_pss = SIGNATURE_SCHEMES.name(message.algorithm or 0).startswith("rsa_pss_rsae")
        has_form = self.form == "zero" or self.form in _PKCS1_PADDING | _DIGEST_INFO
        may_change = is_pss and has_form and _PKCS1 in h.offered_schemes(out.side)
        return message.replace(algorithm=_PKCS1) if may_change else message

    def after_signing(self, out: Outgoing, message: m.Message) -> m.Message:
        identity = out.values.identity if isinstance(out.values, NewValues) else None
        if not identity or not isinstance(message, Signed) or not message.signature:
            return message
        code, public = message.algorithm, identity.public
        scheme = signatures.unnamed_scheme(public) if code is None else signatures.scheme_of(code)
        if not scheme or not scheme.fits(public, tls13=False):
            return message
        try:
            if scheme.is_pss:
                return self._pss(out, message, scheme, identity.key)
            return message.replace(signature=self._of(public.kind, identity.key, message.signature))
        except (ValueError, OverflowError):  # another fault has changed the signature
            return message

    def _pss(self, out: Outgoing, message: Signed, scheme: signatures.Scheme, key: Any) -> Signed:
        contents = out.conversation.schedule.signed_contents(out.side, message, scheme)
        if self.form not in _PSS_SALTS or not contents:
            return message
        hashed, salt = digest(scheme.hash, contents[0].value), bytes(_PSS_SALTS[self.form])
        return message.replace(signature=rawrsa.sign_pss(key, scheme.hash, hashed, salt))

    def _of(self, kind: str, key: Any, right: bytes) -> bytes:
        if kind == "ECDSA" and self.form in _ECDSA:
            return _ECDSA[self.form](*decode_dss_signature(right), key.curve.group_order)
        if kind == "Ed25519" and self.form == "zero":
            return bytes(len(right))
        if kind == "Ed25519" and self.form == "unreduced":
            s = int.from_bytes(right[32:], "little") + _ED25519_ORDER
            return right[:32] + s.to_bytes(32, "little")
        return self._pkcs1(key, right) if kind == "RSA" else right

    def _pkcs1(self, key: Any, right: bytes) -> bytes:
        public, size = key.public_key().public_numbers(), len(right)
        block = pow(int.from_bytes(right), public.e, public.n).to_bytes(size)
        content = block[block.index(0, 2) + 1 :]
        if self.form in _PKCS1_PADDING:
            return rawrsa.sign_block(key, _PKCS1_PADDING[self.form](size, content))
        if self.form not in _DIGEST_INFO or len(content) == 36:  # MD5 and SHA-1, in no DigestInfo
            return bytes(size) if self.form == "zero" else right
        (_, algorithm), (_, hashed) = der_items(der_items(content)[0][1])
        content = _DIGEST_INFO[self.form](der_value(*der_items(algorithm)[0]), hashed)
        return rawrsa.sign_block(key, _padded(size, content))


class OtherKey(Edit):
    """A valid certificate with this kind of key, while we go on signing with the usual one."""

    syntax, usual_subject = "other-key:KEY", "Certificate"
    unapplied = "no certificate with another kind of key was sent"
    key: tuple[str, str]  # its kind and its curve

    @property
    def bypasses(self) -> str:
        return "Anyone can pose as the holder of a certificate, with a key of another kind."

    def edit(self, out: Outgoing, message: m.Message) -> m.Message:
        match message, out.values:
            case m.Certificate(certificate_list=[leaf, *rest]), NewValues(ca_seed=seed):
                request = Request(*self.key, like=leaf.cert_data, role=out.side)
                other = authority(seed).identity(request)
                if other.key.public_key() != _key_in(leaf.cert_data) or self.key[0] == "RSA-PSS":
                    leaf = leaf.replace(cert_data=other.chain[0])
                return message.replace(certificate_list=(leaf, *rest))
        return message


class RawPublicKey(Edit):
    """The certificate's key alone (RFC 7250 §3), whatever was negotiated."""

    syntax, usual_subject = "raw-public-key", "Certificate"
    unapplied = "no certificate was sent"

    def edit(self, out: Outgoing, message: m.Message) -> m.Message:
        match message:
            case m.Certificate(certificate_list=[leaf, *_]) if key := _key_in(leaf.cert_data):
                info = key.public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo)
                is_tls13 = leaf.extensions is not None
                entry = m.CertificateEntry(info, ()) if is_tls13 else m.RawPublicKey(info)
                return message.replace(certificate_list=(entry,))
        return message


def _key_in(certificate: bytes) -> Any:
    try:
        key = public_key_of(certificate)
    except Unsupported:
        return None
    return None if key.kind == "DH" else key.key
