"""Test certificates: look-alikes of recorded ones, under a CA made for this run."""

import threading
import warnings
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import cache
from ipaddress import ip_address
from typing import Any, NamedTuple

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import padding
from cryptography.hazmat.primitives.serialization import Encoding
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from tlsreplay.endpoint import seeds
from tlsreplay.endpoint.identity import Identity

_LOOPBACK: list[x509.GeneralName] = [
    x509.DNSName("localhost"),
    x509.IPAddress(ip_address("127.0.0.1")),
    x509.IPAddress(ip_address("::1")),
]
_WRONG_HOST = "wrong-host.invalid"
_USAGES = (
    "digital_signature",
    "content_commitment",
    "key_encipherment",
    "data_encipherment",
    "key_agreement",
    "key_cert_sign",
    "crl_sign",
    "encipher_only",
    "decipher_only",
)


class Request(NamedTuple):
    """What a certificate should be like."""

    kind: str
    curve: str = ""
    like: bytes = b""  # a certificate whose names it copies
    host: str | None = None
    faults: frozenset[str] = frozenset()
    role: str = "server"


class _Issuer(NamedTuple):
    name: x509.Name
    key: Any


def _name(common_name: str) -> x509.Name:
    organisation = x509.NameAttribute(NameOID.ORGANIZATION_NAME, "tlsreplay")
    return x509.Name([organisation, x509.NameAttribute(NameOID.COMMON_NAME, common_name)])


class Authority:
    def __init__(self, seed: str | None) -> None:
        self.seed = seed
        self._root = self._issuer("tlsreplay test CA")
        self.certificate = self._sign_authority(self._root, self._root)
        self._issued: dict[Request, Identity] = {}
        self._lock = threading.Lock()

    def identity(self, request: Request) -> Identity:
        with self._lock:
            if request not in self._issued:
                self._issued[request] = self._mint(request)
            return self._issued[request]

    def _issuer(self, name: str) -> _Issuer:
        return _Issuer(_name(name), seeds.private_key(self.seed, name, "ECDSA", "SECP256R1"))

    def _mint(self, request: Request) -> Identity:
        key = seeds.private_key(self.seed, request.role, request.kind, request.curve)
        subject, names = _names(request)
        issuer, chain = self._root, []
        if "self-signed" in request.faults:
            issuer = _Issuer(subject, key)
        elif "missing-intermediate" in request.faults:
            issuer = self._issuer("tlsreplay missing intermediate CA")
        elif "untrusted-root" in request.faults:
            issuer = self._issuer("tlsreplay untrusted CA")
            chain = [self._sign_authority(issuer, issuer)]
        usages = ["digital_signature", *(["key_encipherment"] if request.kind == "RSA" else [])]
        purposes = [ExtendedKeyUsageOID.SERVER_AUTH, ExtendedKeyUsageOID.CLIENT_AUTH]
        builder = (
            self._builder(_Issuer(subject, key), issuer, usages, request)
            .add_extension(x509.SubjectAlternativeName(names), critical=False)
            .add_extension(x509.ExtendedKeyUsage(purposes), critical=False)
        )
        return Identity((_signed(builder, issuer.key), *chain), key)

    def _sign_authority(self, subject: _Issuer, issuer: _Issuer) -> bytes:
        usages = ["key_cert_sign", "crl_sign"]
        return _signed(
            self._builder(subject, issuer, usages, Request("ECDSA", role="CA")), issuer.key
        )

    def _builder(
        self, subject: _Issuer, issuer: _Issuer, usages: list[str], request: Request
    ) -> x509.CertificateBuilder:
        public = subject.key.public_key()
        label = f"serial/{subject.name.public_bytes().hex()}/{request.role}/{request.kind}"
        start, end = self._validity(request)
        return (
            x509.CertificateBuilder()
            .subject_name(subject.name)
            .issuer_name(issuer.name)
            .public_key(
                public, **({"rsa_padding": padding.PSS} if request.kind == "RSA-PSS" else {})
            )
            .serial_number(int.from_bytes(b"\1" + seeds.derive(self.seed, label, 15)))
            .not_valid_before(start)
            .not_valid_after(end)
            .add_extension(x509.BasicConstraints(request.role == "CA", None), critical=True)
            .add_extension(x509.KeyUsage(*(usage in usages for usage in _USAGES)), critical=True)
            .add_extension(x509.SubjectKeyIdentifier.from_public_key(public), critical=False)
            .add_extension(
                x509.AuthorityKeyIdentifier.from_issuer_public_key(issuer.key.public_key()),
                critical=False,
            )
        )

    def _validity(self, request: Request) -> tuple[datetime, datetime]:
        """Seeded dates never look at the clock."""
        if "expired" in request.faults:
            return datetime(2020, 1, 1, tzinfo=UTC), datetime(2021, 1, 1, tzinfo=UTC)
        if "not-yet-valid" in request.faults:
            return datetime(2120, 1, 1, tzinfo=UTC), datetime(2121, 1, 1, tzinfo=UTC)
        if self.seed is not None:
            return datetime(2020, 1, 1, tzinfo=UTC), datetime(2120, 1, 1, tzinfo=UTC)
        now = datetime.now(UTC)
        return now - timedelta(days=1), now + timedelta(days=90)


@cache
def authority(seed: str | None) -> Authority:
    """One for each process and seed, so that every double of a test run has the same CA."""
    return Authority(seed)


def _signed(builder: x509.CertificateBuilder, key: Any) -> bytes:
    algorithm = hashes.SHA256() if hasattr(key, "key_size") else None
    deterministic = True if hasattr(key, "curve") else None
    return builder.sign(key, algorithm, ecdsa_deterministic=deterministic).public_bytes(
        Encoding.DER
    )


def _names(request: Request) -> tuple[x509.Name, list[x509.GeneralName]]:
    if "wrong-host" in request.faults:
        return _name(_WRONG_HOST), [x509.DNSName(_WRONG_HOST)]
    subject = _name("localhost" if request.role == "server" else "tlsreplay client")
    hosts = [request.host] if request.host else []
    names: list[x509.GeneralName] = []
    # A sloppy certificate that cannot be read just lends no names.
    with suppress(ValueError, TypeError, x509.InvalidVersion, x509.DuplicateExtension):
        with warnings.catch_warnings(action="ignore"):
            recorded = x509.load_der_x509_certificate(request.like)
            subject = recorded.subject or subject
            for extension in recorded.extensions:
                if isinstance(extension.value, x509.SubjectAlternativeName):
                    names += extension.value
        if not names:  # clients no longer look at the common name
            common = (str(n.value) for n in subject.get_attributes_for_oid(NameOID.COMMON_NAME))
            hosts += (name for name in common if "." in name)
    for host in hosts:
        try:
            names.append(x509.IPAddress(ip_address(host)))
        except ValueError:
            if host.isascii() and host.isprintable() and " " not in host:
                names.append(x509.DNSName(host))
    return subject, list(dict.fromkeys([*names, *_LOOPBACK]))
