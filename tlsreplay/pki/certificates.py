"""Test certificates: look-alikes of recorded ones, under a CA made for this run."""

import threading
import warnings
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address
from typing import NamedTuple

from cryptography import x509
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from tlsreplay.crypto.publickeys import der_value
from tlsreplay.pki import seeds
from tlsreplay.pki.identity import Identity
from tlsreplay.pki.signing import Holder, signed

# For these the chain has an intermediate CA. The first is no flaw, and is there to compare with.
_INTERMEDIATES = (
    *("intermediate", "intermediate-expired", "intermediate-not-ca", "intermediate-key-usage"),
    *("path-too-long", "name-constraint"),
)
# Each flaw that a certificate can be given, with the part of it that the flaw decides.
CERTIFICATE_FAULTS = {
    **dict.fromkeys(("expired", "not-yet-valid"), "dates"),
    **dict.fromkeys(("wrong-host", "similar-host", "no-san"), "names"),
    **dict.fromkeys(("self-signed", "untrusted-root", "missing-intermediate"), "issuer"),
    **dict.fromkeys(("wrong-curve", "wrong-key-type"), "key"),  # Credentials picks such a key
    "weak-key": "key",
    **dict.fromkeys(("sha1", "revoked", "forged-root", *_INTERMEDIATES), "issuer"),
    "critical-extension": "extensions",
    "wrong-key-usage": "key usage",
    "wrong-purpose": "extended key usage",
}
_KINDS = """
    ECDSA:SECP256R1 RSA Ed25519 ECDSA:SECP384R1 ECDSA:SECP521R1 Ed448 RSA-PSS MLDSA44 MLDSA65
    MLDSA87 ECDSA:BrainpoolP256R1 ECDSA:BrainpoolP384R1 ECDSA:BrainpoolP512R1
"""
KINDS = [name.partition(":")[::2] for name in _KINDS.split()]  # of key, with its curve; best first
_LONGEST_COMMON_NAME = 64
_LOOPBACK = ("localhost", "127.0.0.1", "::1")
_WRONG_HOST = "wrong-host.invalid"
_UNKNOWN_EXTENSION = x509.ObjectIdentifier("1.3.6.1.4.1.32473.1")  # for examples: RFC 5612
_CA_USAGES = ["key_cert_sign", "crl_sign"]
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
_UNREADABLE = (
    ValueError,
    TypeError,
    KeyError,
    x509.InvalidVersion,
    x509.DuplicateExtension,
    x509.UnsupportedGeneralNameType,
)
# Connections mint on their own threads, and two CAs of one name would not verify each other.
_lock = threading.Lock()
_authorities: dict[str | None, "Authority"] = {}


class Request(NamedTuple):
    """What a certificate should be like."""

    kind: str
    curve: str = ""
    like: bytes = b""  # a certificate whose names it copies
    host: str | None = None
    faults: frozenset[str] = frozenset()
    role: str = "server"
    names: tuple[str, ...] = ()  # if there are any, it is valid for just these


def authority(seed: str | None) -> "Authority":
    """One for each process and seed, so that every double of a test run has the same CA."""
    with _lock:
        if seed not in _authorities:
            _authorities[seed] = Authority(seed)
        return _authorities[seed]


class Authority:
    def __init__(self, seed: str | None) -> None:
        self.seed = seed
        self._root = self._holder("tlsreplay test CA")
        self.certificate, self.key = self._root_certificate(self._root), self._root.key
        self._issued: dict[Request, Identity] = {}

    def identity(self, request: Request) -> Identity:
        with _lock:
            if request not in self._issued:
                self._issued[request] = self._mint(request)
            return self._issued[request]

    def _holder(self, name: str) -> Holder:
        return Holder(_name(name), seeds.private_key(self.seed, name, "ECDSA", "SECP256R1"))

    def _mint(self, request: Request) -> Identity:
        name, alternatives = _names(request)
        key = seeds.private_key(self.seed, request.role, request.kind, request.curve)
        if "weak-key" in request.faults:
            key = seeds.weak_rsa_key()
        subject, issuer, chain = Holder(name, key, request.kind), self._root, []
        if "self-signed" in request.faults:
            issuer = subject
        elif "missing-intermediate" in request.faults:
            issuer = self._holder("tlsreplay missing intermediate CA")
        elif "untrusted-root" in request.faults:
            issuer = self._holder("tlsreplay untrusted CA")
            chain = [self._root_certificate(issuer)]
        elif "forged-root" in request.faults:
            issuer = self._holder("tlsreplay forged CA")._replace(name=self._root.name)
            chain = [self._root_certificate(issuer, "forged")]
        elif kinds := request.faults.intersection(_INTERMEDIATES):
            issuer, chain = self._intermediate(min(kinds))
        usages = ["digital_signature", *(["key_encipherment"] if request.kind == "RSA" else [])]
        purposes = [ExtendedKeyUsageOID.SERVER_AUTH, ExtendedKeyUsageOID.CLIENT_AUTH]
        if "wrong-key-usage" in request.faults:
            usages = ["crl_sign"]
        if "wrong-purpose" in request.faults:
            purposes = [ExtendedKeyUsageOID.CODE_SIGNING]
        builder = self._builder(subject, issuer, usages, request)
        if alternatives:
            builder = builder.add_extension(x509.SubjectAlternativeName(alternatives), False)
        builder = builder.add_extension(x509.ExtendedKeyUsage(purposes), critical=False)
        if "critical-extension" in request.faults:
            unknown = x509.UnrecognizedExtension(_UNKNOWN_EXTENSION, der_value(0x05, b""))
            builder = builder.add_extension(unknown, critical=True)
        if "sha1" in request.faults:
            issuer = issuer._replace(kind="ECDSA-SHA1")
        return Identity((self._signed(builder, subject, issuer), *chain), key)

    def _root_certificate(self, root: Holder, label: str | None = None) -> bytes:
        request = Request("ECDSA", host=label, role="CA")
        return self._signed(self._builder(root, root, _CA_USAGES, request), root, root)

    def _intermediate(self, flaw: str) -> tuple[Holder, list[bytes]]:
        """A CA below the root, and the certificates that lead from it to the root."""
        ca = self._holder(f"tlsreplay CA ({flaw})")
        is_second = flaw == "path-too-long"
        issuer, chain = self._intermediate("last-ca") if is_second else (self._root, [])
        request = Request(
            "ECDSA",
            host=flaw,  # for a serial number of its own
            faults=frozenset([flaw.removeprefix("intermediate-")]),
            role="server" if flaw == "intermediate-not-ca" else "CA",
        )
        usages = ["digital_signature"] if flaw == "intermediate-key-usage" else _CA_USAGES
        builder = self._builder(ca, issuer, usages, request)
        if flaw == "name-constraint":
            permitted = list(_host_names(_WRONG_HOST))
            builder = builder.add_extension(x509.NameConstraints(permitted, None), critical=True)
        return ca, [self._signed(builder, ca, issuer), *chain]

    def _builder(
        self, subject: Holder, issuer: Holder, usages: list[str], request: Request
    ) -> x509.CertificateBuilder:
        start, end = self._validity(request)
        path_length = 0 if "last-ca" in request.faults else None
        return (
            x509.CertificateBuilder()
            .serial_number(self._serial(request))
            .not_valid_before(start)
            .not_valid_after(end)
            .add_extension(x509.BasicConstraints(request.role == "CA", path_length), critical=True)
            .add_extension(x509.KeyUsage(*(usage in usages for usage in _USAGES)), critical=True)
            .add_extension(x509.SubjectKeyIdentifier(subject.key_id), critical=False)
            .add_extension(x509.AuthorityKeyIdentifier(issuer.key_id, None, None), critical=False)
        )

    def _serial(self, request: Request) -> int:
        if "revoked" in request.faults:
            return self.revoked_serial(request.role, request.kind, request.curve)
        # NSS refuses two certificates that share an issuer and a serial number.
        parts = request.role, request.kind, request.curve, request.like.hex(), request.host or ""
        label = "/".join(("serial", *parts, *sorted(request.faults), *request.names))
        return int.from_bytes(b"\1" + seeds.derive(self.seed, label, 15))

    @staticmethod
    def revoked_serial(role: str, kind: str, curve: str) -> int:
        """It is known beforehand, so that a CRL can be written before any certificate is."""
        return int.from_bytes(b"\2" + seeds.derive("revoked", f"{role}/{kind}/{curve}", 15))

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

    def _signed(self, builder: x509.CertificateBuilder, subject: Holder, issuer: Holder) -> bytes:
        return signed(builder, subject, issuer, seeded=self.seed is not None)


def _name(common_name: str) -> x509.Name:
    organisation = x509.NameAttribute(NameOID.ORGANIZATION_NAME, "tlsreplay")
    return x509.Name([organisation, x509.NameAttribute(NameOID.COMMON_NAME, common_name)])


def _names(request: Request) -> tuple[x509.Name, list[x509.GeneralName]]:
    if "wrong-host" in request.faults:
        return _name(_WRONG_HOST), list(_host_names(_WRONG_HOST))
    if "similar-host" in request.faults:
        host = request.host or "localhost"
        similar = f"{host}.{_WRONG_HOST}", f"not{host}", f"www.{host}", host[:-1]
        return _name(_WRONG_HOST), list(_host_names(*similar))
    if "no-san" in request.faults:
        return _name((request.host or "localhost")[:_LONGEST_COMMON_NAME]), []
    if request.names:
        return _name(request.names[0][:_LONGEST_COMMON_NAME]), list(_host_names(*request.names))
    subject, names = _recorded_names(request.like)
    if subject and not names:  # clients no longer look at the common name
        common = (str(name.value) for name in subject.get_attributes_for_oid(NameOID.COMMON_NAME))
        names += _host_names(*(name for name in common if "." in name))
    names += _host_names(request.host or "", *_LOOPBACK)
    subject = subject or _name("localhost" if request.role == "server" else "tlsreplay client")
    return subject, list(dict.fromkeys(names))


def _recorded_names(certificate: bytes) -> tuple[x509.Name | None, list[x509.GeneralName]]:
    """A sloppy certificate lends the names that can be read, and written again."""
    subject = None
    names: list[x509.GeneralName] = []
    with suppress(*_UNREADABLE), warnings.catch_warnings(action="ignore"):
        recorded = x509.load_der_x509_certificate(certificate)
        recorded.subject.public_bytes()
        subject = recorded.subject
        for extension in recorded.extensions:
            if isinstance(extension.value, x509.SubjectAlternativeName):
                extension.value.public_bytes()
                names += extension.value
    return subject, names


def _host_names(*hosts: str) -> Iterator[x509.GeneralName]:
    for host in hosts:
        try:
            yield x509.IPAddress(ip_address(host))
        except ValueError:
            if host and host.isascii() and host.isprintable() and " " not in host:
                yield x509.DNSName(host)
