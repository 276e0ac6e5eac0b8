"""The stand-in's -verify_return_error: is the peer's chain in date, and from a given CA?"""

from contextlib import suppress
from datetime import UTC, datetime

from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm

from tlsreplay.errors import UsageError


class VerifyOptions:
    """`depth` is how many certificates may stand between the peer's own and the CA."""

    def __init__(self, files: list[bytes], at: int | None, depth: int) -> None:
        self.depth = depth
        try:
            self.roots = [c for f in files for c in x509.load_pem_x509_certificates(f)]
        except ValueError:
            raise UsageError("-CAfile and -verifyCAfile take certificates in PEM") from None
        try:
            self.time = datetime.now(UTC) if at is None else datetime.fromtimestamp(at, UTC)
        except (ValueError, OverflowError, OSError):
            raise UsageError(f"-attime {at} is not a date in seconds since 1970") from None

    def objection(self, chain: list[bytes]) -> str | None:
        """The alert that the chain deserves, if any."""
        try:
            certificates = [x509.load_der_x509_certificate(der) for der in chain[: self.depth + 1]]
        except (ValueError, x509.InvalidVersion):
            return "bad_certificate"
        for certificate, issuer in zip(certificates, [*certificates[1:], None], strict=True):
            if not certificate.not_valid_before_utc <= self.time <= certificate.not_valid_after_utc:
                return "certificate_expired"
            if certificate in self.roots or any(_issued(certificate, root) for root in self.roots):
                return None
            if issuer is None or not _issued(certificate, issuer):
                break
        return "unknown_ca"


def _issued(certificate: x509.Certificate, issuer: x509.Certificate) -> bool:
    with suppress(ValueError, TypeError, InvalidSignature, UnsupportedAlgorithm):
        certificate.verify_directly_issued_by(issuer)
        return True
    return False
