"""What the test CA says of its certificates: OCSP responses to staple, and a CRL."""

import hashlib
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.serialization import Encoding
from cryptography.x509 import ocsp

from tlsreplay.crypto.publickeys import der_value
from tlsreplay.pki.certificates import KINDS, Authority, Request
from tlsreplay.pki.chain import Issuing, years
from tlsreplay.pki.signing import BIT_STRING, Holder, der_fields, der_sequence
from tlsreplay.sides import SIDES

_REVOKED_AT = datetime(2021, 1, 1, tzinfo=UTC)
_OCTETS, _GENERALIZED_TIME, _FIRST_TAG, _BY_NAME = 0x04, 0x18, 0xA0, 0xA1
_SUCCESSFUL, _BASIC_RESPONSE = bytes.fromhex("0a0100"), bytes.fromhex("06092b0601050507300101")


def stapled(recorded: bytes, certificate: bytes, authority: Authority, flaw: str | None) -> bytes:
    """A response about a minted certificate, since a recorded one is about another.

    With no flaw it has the recorded status, if there is one. A recorded response that gives none is
    kept, because it may be under test.
    """
    leaf = authority.drafts[certificate]
    answer = _Answer(leaf.serial, leaf.issuer, _dates(authority))
    if recorded and not flaw:
        try:
            old = next(ocsp.load_der_ocsp_response(recorded).responses)
        except (ValueError, StopIteration):
            return recorded
        answer = answer._replace(
            status=old.certificate_status,
            revoked_at=old.revocation_time_utc,
            reason=old.revocation_reason,
        )
    if flaw == "status-error":
        error = ocsp.OCSPResponseBuilder.build_unsuccessful(ocsp.OCSPResponseStatus.TRY_LATER)
        return error.public_bytes(Encoding.DER)
    revoked = answer._replace(status=ocsp.OCSPCertStatus.REVOKED, revoked_at=_REVOKED_AT)
    other = answer._replace(serial=answer.serial + 1)
    answers = {
        "revoked": [revoked],
        "status-revoked": [revoked],
        "status-second": [other, revoked],
        "status-stale": [answer._replace(dates=years(2020, 2021))],
        "status-other-serial": [other],
        "status-other-issuer": [answer._replace(issuer=Issuing(authority.seed).holder("other CA"))],
        "status-unknown": [answer._replace(status=ocsp.OCSPCertStatus.UNKNOWN)],
        "status-empty": [],
    }.get(flaw or "", [answer])
    return _response(answers, leaf.issuer, authority, flaw)


class _Answer(NamedTuple):
    serial: int
    issuer: Holder
    dates: tuple[datetime, datetime]
    status: ocsp.OCSPCertStatus = ocsp.OCSPCertStatus.GOOD
    revoked_at: datetime | None = None
    reason: x509.ReasonFlags | None = None


def _dates(authority: Authority) -> tuple[datetime, datetime]:
    now = datetime.now(UTC)
    is_seeded = authority.seed is not None
    return years(2021, 2120) if is_seeded else (now - timedelta(hours=1), now + timedelta(days=7))


def _response(
    answers: list[_Answer], signer: Holder, authority: Authority, flaw: str | None
) -> bytes:
    """cryptography's builder takes one answer, the time of day and only the responder's own key.

    So it encodes each answer, and the rest is put together here (RFC 6960 §4.2.1).
    """
    sent = b""
    if flaw in ("status-forged", "status-unauthorised"):
        other = authority.identity(Request("ECDSA", "SECP256R1", role="responder"))
        signer = signer._replace(key=other.key)
        if flaw == "status-unauthorised":
            signer = authority.drafts[other.chain[0]].subject
            sent = der_value(_FIRST_TAG, der_sequence(other.chain[0]))
    produced = (answers[0].dates if answers else _dates(authority))[0]
    content = der_sequence(
        der_value(_BY_NAME, signer.name.public_bytes()),
        der_value(_GENERALIZED_TIME, f"{produced:%Y%m%d%H%M%SZ}".encode()),
        der_sequence(*(_single_response(answer, authority) for answer in answers)),
    )
    signature = der_value(BIT_STRING, b"\0" + signer.sign(content, authority.seed is not None))
    basic = der_sequence(content, signer.algorithm, signature, sent)
    typed = der_sequence(_BASIC_RESPONSE, der_value(_OCTETS, basic))
    return der_sequence(_SUCCESSFUL, der_value(_FIRST_TAG, typed))


def _single_response(answer: _Answer, authority: Authority) -> bytes:
    ca = x509.load_der_x509_certificate(authority.certificate)
    builder = ocsp.OCSPResponseBuilder().add_response_by_hash(
        hashlib.sha1(answer.issuer.name.public_bytes(), usedforsecurity=False).digest(),
        answer.issuer.key_id,
        answer.serial,
        hashes.SHA1(),  # RFC 5019 §2.1.1
        answer.status,
        *answer.dates,
        answer.revoked_at,
        answer.reason,
    )
    builder = builder.responder_id(ocsp.OCSPResponderEncoding.NAME, ca)
    responses = der_fields(builder.sign(authority.key, hashes.SHA256()).tbs_response_bytes)[-1]
    return der_fields(responses)[0]


def crl_pem(authority: Authority) -> str:
    """It lists every certificate that this CA mints as revoked, and lasts as long as the CA."""
    issuer = x509.load_der_x509_certificate(authority.certificate)
    revoked = [
        x509.RevokedCertificateBuilder(authority.revoked_serial(side, *kind), _REVOKED_AT).build()
        for side in SIDES
        for kind in KINDS
    ]
    key_id = x509.AuthorityKeyIdentifier.from_issuer_public_key(authority.key.public_key())
    builder = (
        x509.CertificateRevocationListBuilder(revoked_certificates=revoked)
        .issuer_name(issuer.subject)
        .last_update(max(issuer.not_valid_before_utc, _REVOKED_AT))
        .next_update(issuer.not_valid_after_utc)
        .add_extension(key_id, critical=False)
        .add_extension(x509.CRLNumber(1), critical=False)
    )
    return builder.sign(authority.key, hashes.SHA256()).public_bytes(Encoding.PEM).decode()
