"""Whether a stapled OCSP response vouches for a certificate (RFC 6960 §3.2)."""

from contextlib import suppress
from datetime import datetime
from typing import Any

from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric import ec, padding, rsa
from cryptography.x509 import ocsp
from cryptography.x509.oid import ExtendedKeyUsageOID


def objection(
    der: bytes, leaf: x509.Certificate, issuer: x509.Certificate, time: datetime
) -> str | None:
    """Why it does not, if so."""
    try:
        response = ocsp.load_der_ocsp_response(der)
        if response.response_status is not ocsp.OCSPResponseStatus.SUCCESSFUL:
            return f"is the error {response.response_status.name.lower()}"
        answers = [each for each in response.responses if _is_about(each, leaf, issuer)]
        signers = [issuer, *(each for each in response.certificates if _is_delegate(each, issuer))]
    except ValueError:
        return "cannot be read"
    if not any(_has_signed(signer.public_key(), response) for signer in signers):
        return "is signed neither by the certificate's issuer nor by a responder of that"
    if not answers:
        return "is not about this certificate"
    for answer in answers:
        if answer.certificate_status is not ocsp.OCSPCertStatus.GOOD:
            return f"gives the certificate's status as {answer.certificate_status.name.lower()}"
        if answer.next_update_utc and answer.next_update_utc < time:
            return f"is valid until {answer.next_update_utc:%F}, and not on {time:%F}"
    return None


def _is_about(
    answer: ocsp.OCSPSingleResponse, leaf: x509.Certificate, issuer: x509.Certificate
) -> bool:
    asked = ocsp.OCSPRequestBuilder().add_certificate(leaf, issuer, answer.hash_algorithm).build()
    names = "serial_number", "issuer_name_hash", "issuer_key_hash"
    return all(getattr(answer, name) == getattr(asked, name) for name in names)


def _is_delegate(responder: x509.Certificate, issuer: x509.Certificate) -> bool:
    """RFC 6960 §4.2.2.2"""
    with suppress(x509.ExtensionNotFound, InvalidSignature, ValueError, TypeError):
        responder.verify_directly_issued_by(issuer)
        purposes = responder.extensions.get_extension_for_class(x509.ExtendedKeyUsage).value
        return ExtendedKeyUsageOID.OCSP_SIGNING in purposes
    return False


def _has_signed(key: Any, response: ocsp.OCSPResponse) -> bool:
    with suppress(InvalidSignature, UnsupportedAlgorithm, TypeError):
        hashed: Any = response.signature_hash_algorithm
        arguments: tuple[object, ...] = ()
        if isinstance(key, rsa.RSAPublicKey):
            arguments = padding.PKCS1v15(), hashed
        elif isinstance(key, ec.EllipticCurvePublicKey):
            arguments = (ec.ECDSA(hashed),)
        key.verify(response.signature, response.tbs_response_bytes, *arguments)
        return True
    return False
