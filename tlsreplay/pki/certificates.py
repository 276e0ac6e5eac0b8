"""Test certificates: look-alikes of recorded ones, under a CA made for this run."""

import threading
import warnings
from contextlib import suppress
from typing import NamedTuple

from cryptography import x509
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from tlsreplay.pki import seeds
from tlsreplay.pki.chain import LOOPBACK, Chain, Issuing, host_names, name_of
from tlsreplay.pki.flaws import FLAWS
from tlsreplay.pki.identity import Identity
from tlsreplay.pki.signing import Draft, Holder

_KINDS = """
    ECDSA:SECP256R1 RSA Ed25519 ECDSA:SECP384R1 ECDSA:SECP521R1 Ed448 RSA-PSS MLDSA44 MLDSA65
    MLDSA87 ECDSA:BrainpoolP256R1 ECDSA:BrainpoolP384R1 ECDSA:BrainpoolP512R1
"""
KINDS = [name.partition(":")[::2] for name in _KINDS.split()]  # of key, with its curve; best first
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
        self.seed, self._issuing = seed, Issuing(seed)
        self._root = self._issuing.root("tlsreplay test CA")
        self.certificate, self.key = self._root.signed(seed is not None), self._root.subject.key
        self._issued: dict[Request, Identity] = {}
        self.drafts: dict[bytes, Draft] = {}  # of the leaves that it has issued

    def identity(self, request: Request) -> Identity:
        with _lock:
            if request not in self._issued:
                self._issued[request] = self._mint(request)
            return self._issued[request]

    def _mint(self, request: Request) -> Identity:
        name, alternatives = _names(request)
        key = seeds.private_key(self.seed, request.role, request.kind, request.curve)
        leaf = Draft(
            Holder(name, key, request.kind),
            self._root.subject,
            self._serial(request),
            self._issuing.validity(),
            ["digital_signature", *(["key_encipherment"] if request.kind == "RSA" else [])],
            purposes=[ExtendedKeyUsageOID.SERVER_AUTH, ExtendedKeyUsageOID.CLIENT_AUTH],
            names=alternatives,
        )
        chain = Chain(self._issuing, self._root, leaf, request.host or "localhost", request.role)
        # A flaw of the issuer may depend on the rest, as a self-signed certificate does.
        for kind in sorted(request.faults, key=lambda kind: (FLAWS[kind].part == "issuer", kind)):
            FLAWS[kind].apply(chain)
        signed = tuple(draft.signed(self.seed is not None) for draft in (leaf, *chain.others))
        self.drafts[signed[0]] = leaf
        return Identity(signed, leaf.subject.key)

    def _serial(self, request: Request) -> int:
        if "revoked" in request.faults:
            return self.revoked_serial(request.role, request.kind, request.curve)
        parts = request.role, request.kind, request.curve, request.like.hex(), request.host or ""
        return self._issuing.serial(*parts, *sorted(request.faults), *request.names)

    @staticmethod
    def revoked_serial(role: str, kind: str, curve: str) -> int:
        """It is known beforehand, so that a CRL can be written before any certificate is."""
        return int.from_bytes(b"\2" + seeds.derive("revoked", f"{role}/{kind}/{curve}", 15))


def _names(request: Request) -> tuple[x509.Name, list[x509.GeneralName]]:
    if request.names:
        return name_of(request.names[0]), host_names(*request.names)
    subject, names = _recorded_names(request.like)
    if subject and not names:  # clients no longer look at the common name
        common = (str(name.value) for name in subject.get_attributes_for_oid(NameOID.COMMON_NAME))
        names += host_names(*(name for name in common if "." in name))
    names += host_names(request.host or "", *LOOPBACK)
    subject = subject or name_of("localhost" if request.role == "server" else "tlsreplay client")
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
