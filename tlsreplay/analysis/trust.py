"""The opt-in check of a certificate's chain, dates and name, by cryptography's verifier."""

from contextlib import suppress
from datetime import UTC, datetime
from ipaddress import ip_address
from typing import Self

from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric import ec, ed448, ed25519, rsa
from cryptography.hazmat.primitives.hashes import SHA256, SHA384, SHA512
from cryptography.x509 import verification as v
from cryptography.x509.oid import ExtendedKeyUsageOID

from tlsreplay.analysis.stapling import objection
from tlsreplay.errors import UsageError
from tlsreplay.formats.text import StrPath, read_file
from tlsreplay.protocol.problems import Problem, Problems, broken, note, unchecked
from tlsreplay.sides import SERVER, Side

_FIELD = "certificate_list"
_LONGEST_CHAIN = 9  # the verifier follows eight intermediates
_SHORTEST_RSA_KEY = 2048
_UNREADABLE = (ValueError, x509.InvalidVersion, x509.DuplicateExtension, UnsupportedAlgorithm)
# The verifier has one exception, so only its words tell what it cannot judge from what is wrong.
_BEYOND_VERIFIER = {
    "Forbidden public key algorithm": "the kind of key that an issuer has, such as Ed25519",
    "Forbidden signature algorithm": "the algorithm of an issuer's signature, such as SHA-1",
    "RSA key is too weak": "an issuer with an RSA key of fewer than 2048 bits",
    "must be an X509v3": "certificates of version 1",
    "unsupported name constraint": "this kind of name constraint",
    "unsupported directoryName": "this kind of name constraint",
}
# Test certificates seldom follow the Web PKI's profile, so we ask only for RFC 5280's rules.
_ANY = v.ExtensionPolicy.permit_all()
_NAMED = _ANY.require_present(x509.SubjectAlternativeName, v.Criticality.AGNOSTIC, None)


def _may_sign(policy: v.Policy, issuer: x509.Certificate, usage: x509.KeyUsage | None) -> None:
    if usage and not usage.key_cert_sign:  # RFC 5280 §6.1.4 (n)
        raise ValueError("an issuer's key usage does not allow it to sign certificates")


_CA = _ANY.require_present(x509.BasicConstraints, v.Criticality.AGNOSTIC, None)
_CA = _CA.may_be_present(x509.KeyUsage, v.Criticality.AGNOSTIC, _may_sign)


class Trust:
    """`at` is the time of the check; None stands for the moment at which it is made."""

    def __init__(self, roots: list[x509.Certificate], at: datetime | None = None) -> None:
        self._roots, self._store, self.at = roots, v.Store(roots), at

    @classmethod
    def from_file(cls, path: StrPath, at: datetime | None = None) -> Self:
        return cls.parse(read_file(path), path, at)

    @classmethod
    def parse(cls, content: bytes, path: StrPath, at: datetime | None = None) -> Self:
        try:
            if b"-----BEGIN" in content:
                return cls(x509.load_pem_x509_certificates(content), at)
            return cls([x509.load_der_x509_certificate(content)], at)
        except _UNREADABLE:
            raise UsageError(f"{path}: no CA certificate found; expected PEM or DER") from None

    def problems(self, sender: Side, chain: list[bytes], name: bytes | None) -> Problems:
        """`name` is the one that the client asked the server for, if it named any."""
        try:
            yield from self._problems(
                sender, list(map(x509.load_der_x509_certificate, chain)), name
            )
        except _UNREADABLE as error:
            yield _cannot_judge(f"cannot read a certificate: {error}")

    def status_problems(self, chain: list[bytes], response: bytes) -> Problems:
        """Of the OCSP response that is stapled to a chain. With no issuer, `problems` objects."""
        with suppress(*_UNREADABLE):
            leaf, *others = map(x509.load_der_x509_certificate, chain)
            issuer = next((each for each in (*self._roots, *others) if _issued(each, leaf)), None)
            if why := issuer and objection(response, leaf, issuer, self.at or datetime.now(UTC)):
                yield broken("certificate-status", None, f"the stapled OCSP response {why}")

    def objection(self, sender: Side, chain: list[bytes], name: bytes | None) -> Problem | None:
        """For an endpoint, which has to go on or refuse. It refuses what cannot be judged."""
        found = next((p for p in self.problems(sender, chain, name) if p.kind != "note"), None)
        is_unjudged = found and not found.rule
        return None if is_unjudged and self._copy_passes(sender, chain[0], name) else found

    def _copy_passes(self, sender: Side, der: bytes, name: bytes | None) -> bool:
        """The openssl command makes certificates of version 1, and some test CAs sign with EdDSA.

        If a trusted CA has signed such a certificate, the verifier judges copies of the two, which
        differ only in version, serial number, key and signature.
        """
        with suppress(*_UNREADABLE):
            leaf, key = x509.load_der_x509_certificate(der), ec.generate_private_key(ec.SECP256R1())
            if leaf.version is x509.Version.v1 or leaf.signature_hash_algorithm is None:
                issuers = (root for root in self._roots if _issued(root, leaf))
                if roots := [_copy(root, key) for root in issuers if _is_strong(root, leaf)]:
                    problems = Trust(roots, self.at)._problems(sender, [_copy(leaf, key)], name)
                    return all(problem.kind == "note" for problem in problems)
        return False

    def _problems(
        self, sender: Side, chain: list[x509.Certificate], name: bytes | None
    ) -> Problems:
        leaf, *others = chain
        time = self.at or datetime.now(UTC)
        builder = v.PolicyBuilder().store(self._store).time(time)
        try:
            any_name = builder.extension_policies(ca_policy=_CA, ee_policy=_ANY)
            any_name.build_client_verifier().verify(leaf, others)
        except v.VerificationError as error:
            yield self._explained(str(error).partition(" (encountered")[0], chain, time)
            return
        if not _is_for(leaf, sender):
            text = f"its extended key usage is not for a {sender}"
            yield broken("certificate-trusted", _FIELD, text)
        if sender == SERVER and name is None:
            yield note("its name is not checked, because the client asked for none", _FIELD)
        elif sender == SERVER and name and not _verifies_for(builder, chain, name):
            yield broken("certificate-name", _FIELD, f"is not valid for {repr(name)[1:]}")

    def _explained(self, reason: str, chain: list[x509.Certificate], time: datetime) -> Problem:
        """What it means that the verifier has refused a chain."""
        for words, feature in _BEYOND_VERIFIER.items():
            if words in reason:
                return _cannot_judge(f"does not support {feature}")
        if (is_deep := "exceeds max depth" in reason) and len(chain) > _LONGEST_CHAIN:
            return _cannot_judge("does not support so long a chain")
        issuers = [root for root in self._roots if _issued(root, chain[0])]
        stale = [certificate for certificate in chain if not _is_in_date(certificate, time)]
        if not any(_is_in_date(root, time) for root in issuers):
            stale += issuers
        if stale:
            span = f"{stale[0].not_valid_before_utc:%F} to {stale[0].not_valid_after_utc:%F}"
            text = f"a certificate is valid from {span}, and not on {time:%F}"
            return broken("certificate-dates", _FIELD, text)
        # The verifier found no issuer, or went round in circles at a root that it does not know.
        if is_deep or reason.endswith("with no interior errors"):
            reason = "no chain leads from it to a trusted CA"
        return broken("certificate-trusted", _FIELD, f"is not trusted: {reason}")


def alert_for(objection: Problem) -> str:
    return objection.alert if objection.rule else "unsupported_certificate"


def _copy(original: x509.Certificate, key: ec.EllipticCurvePrivateKey) -> x509.Certificate:
    dates = original.not_valid_before_utc, original.not_valid_after_utc
    builder = x509.CertificateBuilder(
        original.issuer, original.subject, key.public_key(), 1, *dates, list(original.extensions)
    )
    return builder.sign(key, SHA256())


def _is_strong(issuer: x509.Certificate, leaf: x509.Certificate) -> bool:
    """What the verifier asks of a signature, and cannot see in a copy. EdDSA is as good."""
    key = issuer.public_key()
    if not isinstance(leaf.signature_hash_algorithm, SHA256 | SHA384 | SHA512):
        return isinstance(key, ed25519.Ed25519PublicKey | ed448.Ed448PublicKey)
    if isinstance(key, ec.EllipticCurvePublicKey):
        return isinstance(key.curve, ec.SECP256R1 | ec.SECP384R1 | ec.SECP521R1)
    return isinstance(key, rsa.RSAPublicKey) and key.key_size >= _SHORTEST_RSA_KEY


def _cannot_judge(why: str) -> Problem:
    return unchecked(f"its trust cannot be checked: cryptography's verifier {why}", _FIELD)


def _is_in_date(certificate: x509.Certificate, time: datetime) -> bool:
    return certificate.not_valid_before_utc <= time <= certificate.not_valid_after_utc


def _verifies_for(builder: v.PolicyBuilder, chain: list[x509.Certificate], name: bytes) -> bool:
    with suppress(v.VerificationError, ValueError):
        named = builder.extension_policies(ca_policy=_CA, ee_policy=_NAMED)
        named.build_server_verifier(_subject(name.decode())).verify(chain[0], chain[1:])
        return True
    return False


def _issued(root: x509.Certificate, leaf: x509.Certificate) -> bool:
    with suppress(ValueError, TypeError, InvalidSignature, UnsupportedAlgorithm):
        leaf.verify_directly_issued_by(root)
        return True
    return False


def _is_for(leaf: x509.Certificate, sender: Side) -> bool:
    purpose = (
        ExtendedKeyUsageOID.SERVER_AUTH if sender == SERVER else ExtendedKeyUsageOID.CLIENT_AUTH
    )
    with suppress(x509.ExtensionNotFound):
        usages = leaf.extensions.get_extension_for_class(x509.ExtendedKeyUsage).value
        return purpose in usages or ExtendedKeyUsageOID.ANY_EXTENDED_KEY_USAGE in usages
    return True


def _subject(name: str) -> v.Subject:
    with suppress(ValueError):
        return x509.IPAddress(ip_address(name))
    return x509.DNSName(name.removesuffix("."))
