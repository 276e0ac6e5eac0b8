"""A chain of certificates in the making, and the steps with which a flaw changes it."""

from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address
from typing import NamedTuple

from cryptography import x509
from cryptography.x509.oid import NameOID

from tlsreplay.pki import seeds
from tlsreplay.pki.signing import Draft, Holder

LOOPBACK = ("localhost", "127.0.0.1", "::1")
WRONG_HOST = "wrong-host.invalid"
_LONGEST_COMMON_NAME = 64


def years(first: int, last: int) -> tuple[datetime, datetime]:
    return datetime(first, 1, 1, tzinfo=UTC), datetime(last, 1, 1, tzinfo=UTC)


def name_of(common_name: str, unit: str = "") -> x509.Name:
    attributes = {
        NameOID.ORGANIZATION_NAME: "tlsreplay",
        NameOID.ORGANIZATIONAL_UNIT_NAME: unit,
        NameOID.COMMON_NAME: common_name[:_LONGEST_COMMON_NAME],
    }
    return x509.Name(x509.NameAttribute(oid, text) for oid, text in attributes.items() if text)


def host_names(*hosts: str) -> list[x509.GeneralName]:
    """Without those that are neither an address nor could be a DNS name."""
    names: list[x509.GeneralName] = []
    for host in hosts:
        try:
            names.append(x509.IPAddress(ip_address(host)))
        except ValueError:
            if host and host.isascii() and host.isprintable() and " " not in host:
                names.append(x509.DNSName(host))
    return names


class Issuing(NamedTuple):
    """Keys, dates and serial numbers that follow from a seed, if there is one."""

    seed: str | None

    def holder(self, name: str) -> Holder:
        return Holder(name_of(name), seeds.private_key(self.seed, name, "ECDSA", "SECP256R1"))

    def validity(self) -> tuple[datetime, datetime]:
        if self.seed is not None:
            return years(2020, 2120)
        now = datetime.now(UTC)
        return now - timedelta(days=1), now + timedelta(days=90)

    def serial(self, *labels: str) -> int:
        """NSS refuses two certificates that share an issuer and a serial number."""
        return int.from_bytes(b"\1" + seeds.derive(self.seed, "/".join(("serial", *labels)), 15))

    def ca(self, subject: Holder, issuer: Holder, *labels: str, role: str = "CA") -> Draft:
        serial = self.serial(role, "ECDSA", "", "", *labels)
        return Draft(subject, issuer, serial, self.validity(), ["key_cert_sign", "crl_sign"], True)

    def root(self, name: str) -> Draft:
        holder = self.holder(name)
        return self.ca(holder, holder, "")


@dataclass
class Chain:
    issuing: Issuing
    root: Draft  # the trusted one. It is sent only if it is among `others`
    leaf: Draft
    host: str  # the name that the peer will look for
    role: str
    others: list[Draft] = field(default_factory=list)

    def issue_by(self, ca: Draft) -> Draft:
        """Have it sign the leaf, and send it next."""
        self.leaf.issuer = ca.subject
        self.others.insert(0, ca)
        return ca

    def intermediate(self, label: str, role: str = "CA") -> Draft:
        """A sound CA between the leaf and what has issued that so far."""
        holder = self.issuing.holder(f"tlsreplay CA ({label})")
        labels = label, label.removeprefix("intermediate-")
        return self.issue_by(self.issuing.ca(holder, self.leaf.issuer, *labels, role=role))

    def rsa_intermediate(self, label: str) -> Draft:
        ca = self.intermediate(label)
        key = seeds.private_key(self.issuing.seed, label, "RSA")
        ca.subject = self.leaf.issuer = Holder(ca.subject.name, key, "RSA")
        return ca

    def untrusted_root(self) -> Draft:
        return self.issuing.root("tlsreplay untrusted CA")

    def name(self, common_name: str, *names: x509.GeneralName, unit: str = "") -> None:
        """Give the leaf these names, and no others."""
        self.leaf.subject = self.leaf.subject._replace(name=name_of(common_name, unit))
        self.leaf.names = list(names)
