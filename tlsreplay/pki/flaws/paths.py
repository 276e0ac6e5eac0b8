"""Chains that lead to no trusted root, or only through a CA that may not issue (RFC 5280 §6.1)."""

from dataclasses import replace
from ipaddress import ip_network

from cryptography import x509
from cryptography.x509 import DNSName
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from tlsreplay.pki.chain import WRONG_HOST, Chain, name_of, years
from tlsreplay.pki.flaws.contents import UNKNOWN_EXTENSION
from tlsreplay.pki.flaws.flaw import flaw
from tlsreplay.pki.flaws.names import upper_case
from tlsreplay.pki.signing import Draft, Holder

Names = list[x509.GeneralName]


# No trusted root


@flaw("issuer")
def self_signed(c: Chain) -> None:
    """Signed with its own key."""
    c.leaf.issuer = c.leaf.subject


@flaw("issuer")
def untrusted_root(c: Chain) -> None:
    """Signed by another root, which is sent with it."""
    c.issue_by(c.untrusted_root())


@flaw("issuer")
def missing_intermediate(c: Chain) -> None:
    """Signed by an issuer that is neither sent nor trusted."""
    c.leaf.issuer = c.issuing.holder("tlsreplay missing intermediate CA")


def _like_root(c: Chain) -> Holder:
    return c.issuing.holder("tlsreplay forged CA")._replace(name=c.root.subject.name)


@flaw("issuer")
def forged_root(c: Chain) -> None:
    """Signed by a root that is sent with it, and has the trusted root's name but another key."""
    forged = _like_root(c)
    c.issue_by(c.issuing.ca(forged, forged, "forged"))


@flaw("issuer")
def root_appended(c: Chain) -> None:
    """Signed by another root. The trusted root is sent too, at the end of the chain."""
    untrusted_root(c)
    c.others.append(c.root)


@flaw("issuer")
def forged_intermediate(c: Chain) -> None:
    """Its CA claims to be from the trusted root, which ends the chain, but is not signed by it."""
    ca = c.intermediate("forged")
    ca.issuer = _like_root(c)._replace(odd_key_info=c.root.subject.key_info)
    c.others.append(c.root)


@flaw("issuer")
def chain_appended(c: Chain) -> None:
    """Signed with its own key, and followed by the sound chain of another key."""
    other = c.issuing.holder("tlsreplay other leaf")._replace(name=c.leaf.subject.name)
    c.others += replace(c.leaf, subject=other, serial=c.leaf.serial + 1), c.root
    self_signed(c)


@flaw("issuer")
def issuer_loop(c: Chain) -> None:
    """Its two CAs have signed each other, and nobody else has."""
    upper = c.intermediate("loop-upper")
    upper.issuer = c.intermediate("loop-lower").subject


# A CA that may not issue it


@flaw("issuer")
def intermediate_expired(c: Chain) -> None:
    """Signed by an intermediate CA that has expired."""
    c.intermediate("intermediate-expired").validity = years(2020, 2021)


@flaw("issuer")
def intermediate_not_yet_valid(c: Chain) -> None:
    """Signed by an intermediate CA that is valid in 2120 only."""
    c.intermediate("intermediate-not-yet-valid").validity = years(2120, 2121)


@flaw("issuer")
def intermediate_not_ca(c: Chain) -> None:
    """Signed by a certificate whose basic constraints say that it is no CA."""
    c.intermediate("intermediate-not-ca", role="server").is_ca = False


@flaw("issuer")
def intermediate_unconstrained(c: Chain) -> None:
    """Signed by a certificate with neither basic constraints nor a key usage."""
    ca = c.intermediate("unconstrained")
    ca.is_ca = ca.usages = None


@flaw("issuer")
def intermediate_usage_only(c: Chain) -> None:
    """Signed by a certificate whose key usage allows that, but that has no basic constraints."""
    c.intermediate("usage-only").is_ca = None


@flaw("issuer")
def intermediate_v1(c: Chain) -> None:
    """Signed by a certificate of version 1, which cannot say that it is a CA."""
    c.intermediate("v1").edit = lambda fields: fields[1:-1]


@flaw("issuer")
def intermediate_key_usage(c: Chain) -> None:
    """Signed by an intermediate CA whose key usage does not allow that."""
    c.intermediate("intermediate-key-usage").usages = ["digital_signature"]


@flaw("issuer")
def intermediate_extension(c: Chain) -> None:
    """Signed by an intermediate CA with a critical extension that nobody knows."""
    c.intermediate("extension").more.append((UNKNOWN_EXTENSION, True))


@flaw("issuer")
def intermediate_purpose(c: Chain) -> None:
    """Signed by an intermediate CA whose extended key usage is only for signing code."""
    c.intermediate("purpose").purposes = [ExtendedKeyUsageOID.CODE_SIGNING]


@flaw("issuer")
def path_too_long(c: Chain) -> None:
    """Signed by a CA below one that allows no CA below it."""
    c.intermediate("last-ca").path_length = 0
    c.intermediate("path-too-long")


@flaw("issuer")
def alternative_chain(c: Chain) -> None:
    """Signed by a leaf. The chain as sent ends at an unknown CA, but a shorter one is trusted."""
    cross_signed(c)
    leaf = c.intermediate("alternative")
    leaf.is_ca, leaf.usages = False, None


# Name constraints (RFC 5280 §4.2.1.10)


def _constrain(ca: Draft, permitted: Names | None = None, excluded: Names | None = None) -> None:
    ca.more.append((x509.NameConstraints(permitted, excluded), True))


def _dns_names(c: Chain) -> list[str]:
    """Those of the leaf, as a constraint would have them."""
    names = (name.value for name in c.leaf.names if type(name) is DNSName)
    return [name.removeprefix("*.") for name in names] or [WRONG_HOST]


@flaw("issuer")
def name_constraint(c: Chain) -> None:
    """Signed by a CA that may issue only for wrong-host.invalid."""
    _constrain(c.intermediate("name-constraint"), [DNSName(WRONG_HOST)])


@flaw("issuer")
def name_constraint_above(c: Chain) -> None:
    """Its CA has no constraint, but the CA above that may issue only for wrong-host.invalid."""
    name_constraint(c)
    c.intermediate("below-constraint")


@flaw("issuer")
def name_constraint_one_met(c: Chain) -> None:
    """Its CA may issue for its first and its last name, but not for the host."""
    name_constraint(c)
    c.leaf.names = [DNSName(WRONG_HOST), *c.leaf.names, DNSName(f"www.{WRONG_HOST}")]


@flaw("issuer")
def name_constraint_suffix(c: Chain) -> None:
    """Its CA may issue only for a name that lacks the host's first letter."""
    _constrain(c.intermediate("suffix"), [DNSName(name[1:].lstrip(".")) for name in _dns_names(c)])


@flaw("issuer")
def name_constraint_ip(c: Chain) -> None:
    """Its CA may issue only for the addresses 192.0.2.0/24."""
    _constrain(c.intermediate("addresses"), [x509.IPAddress(ip_network("192.0.2.0/24"))])


@flaw("issuer")
def name_constraint_subject(c: Chain) -> None:
    """Its CA may issue only to another organisation."""
    other = x509.Name([x509.NameAttribute(NameOID.ORGANIZATION_NAME, "other")])
    _constrain(c.intermediate("organisation"), [x509.DirectoryName(other)])


@flaw("issuer")
def name_excluded(c: Chain) -> None:
    """Its CA may issue for any name but the host."""
    _constrain(c.intermediate("excluded"), excluded=list(map(DNSName, _dns_names(c))))


@flaw("issuer")
def name_excluded_upper_case(c: Chain) -> None:
    """Its CA may issue for any name but the host, which the certificate has in capitals."""
    name_excluded(c)
    upper_case(c)
    c.leaf.subject = c.leaf.subject._replace(name=name_of(WRONG_HOST))


# Each of these has a valid path.


@flaw("issuer")
def intermediate(c: Chain) -> None:
    """Signed by an intermediate CA, which is sent with it."""
    c.intermediate("intermediate")


@flaw("issuer")
def with_root(c: Chain) -> None:
    """Its chain has an intermediate CA, and ends with the trusted root."""
    intermediate(c)
    c.others.append(c.root)


@flaw("issuer")
def cross_signed(c: Chain) -> None:
    """Its chain ends with the trusted root's name and key, signed by an unknown CA."""
    c.issue_by(c.issuing.ca(c.root.subject, c.untrusted_root().subject, "cross"))


@flaw("issuer")
def cross_signed_expired(c: Chain) -> None:
    """Its chain ends with an expired cross-certificate of the trusted root."""
    cross_signed(c)
    c.others[0].validity, c.others[0].serial = years(2020, 2021), c.others[0].serial + 1


@flaw("issuer")
def unordered(c: Chain) -> None:
    """Its two CAs are in the wrong order, and an unrelated certificate is between them."""
    upper = c.intermediate("upper")
    c.others = [upper, c.untrusted_root(), c.intermediate("lower")]


@flaw("issuer")
def long_chain(c: Chain) -> None:
    """It has 20 intermediate CAs."""
    for number in range(20):
        c.intermediate(f"link {number}")
