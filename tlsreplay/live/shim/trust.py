"""The stand-in's -verify_return_error: is the peer's chain in date, and from a given CA?"""

from contextlib import suppress
from datetime import UTC, datetime

from cryptography import x509
from cryptography.exceptions import InvalidSignature

from tlsreplay.errors import UsageError


class Trust:
    def __init__(self, files: list[bytes], at: int | None) -> None:
        try:
            self.roots = [c for f in files for c in x509.load_pem_x509_certificates(f)]
            self.time = datetime.now(UTC) if at is None else datetime.fromtimestamp(at, UTC)
        except (ValueError, OverflowError) as error:
            raise UsageError(f"cannot use the CA file or -attime: {error}") from None

    def objection(self, chain: list[bytes]) -> str | None:
        """The alert that the chain deserves, if any."""
        try:
            certificates = [x509.load_der_x509_certificate(der) for der in chain]
        except ValueError:
            return "bad_certificate"
        for index, certificate in enumerate(certificates):
            if not certificate.not_valid_before_utc <= self.time <= certificate.not_valid_after_utc:
                return "certificate_expired"
            if certificate in self.roots or any(_issued(certificate, root) for root in self.roots):
                return None
            if not any(
                _issued(certificate, issuer) for issuer in certificates[index + 1 : index + 2]
            ):
                break
        return "unknown_ca"


def _issued(certificate: x509.Certificate, issuer: x509.Certificate) -> bool:
    with suppress(ValueError, TypeError, InvalidSignature):
        certificate.verify_directly_issued_by(issuer)
        return True
    return False
