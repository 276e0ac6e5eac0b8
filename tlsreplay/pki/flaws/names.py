"""Names that a careless comparison takes for the host's (RFC 6125 §6.4, RFC 2818 §3.1)."""

from cryptography import x509
from cryptography.x509 import DNSName

from tlsreplay.pki.chain import LOOPBACK, WRONG_HOST, Chain, host_names
from tlsreplay.pki.flaws.flaw import flaw

_ADDRESS = LOOPBACK[1]


def _only(c: Chain, *names: str) -> None:
    """As DNS names, whatever they hold."""
    c.name(WRONG_HOST, *(DNSName(name) for name in dict.fromkeys(names) if name.isascii()))


@flaw("names")
def wrong_host(c: Chain) -> None:
    """Valid for wrong-host.invalid only."""
    _only(c, WRONG_HOST)


@flaw("names")
def similar_host(c: Chain) -> None:
    """Valid only for similar names: longer at either end, a subdomain, or one letter short."""
    similar = f"{c.host}.{WRONG_HOST}", f"not{c.host}", f"www.{c.host}", c.host[:-1]
    c.name(WRONG_HOST, *host_names(*similar))


@flaw("names")
def no_san(c: Chain) -> None:
    """The host is only in its common name. It has no subjectAltName."""
    c.name(c.host)


@flaw("names")
def common_name(c: Chain) -> None:
    """The host is its common name, but its subjectAltName has only another host."""
    c.name(c.host, DNSName(WRONG_HOST))


@flaw("names")
def nul_in_name(c: Chain) -> None:
    """Its DNS name is the host's, a NUL byte, and another domain."""
    _only(c, *(f"{host}\0.{WRONG_HOST}" for host in (c.host, _ADDRESS)))


@flaw("names")
def nul_in_common_name(c: Chain) -> None:
    """It has no subjectAltName, and its common name is the host's, a NUL byte and a domain."""
    c.name(f"{c.host[:44]}\0.{WRONG_HOST}")


@flaw("names")
def other_name_type(c: Chain) -> None:
    """The host is there only as an email address and as a URI."""
    host = c.host if c.host.isascii() and "@" not in c.host else LOOPBACK[0]
    c.name(WRONG_HOST, x509.RFC822Name(host), x509.UniformResourceIdentifier(host))


@flaw("names")
def name_in_unit(c: Chain) -> None:
    """It has no subjectAltName, and `CN=` and the host are text within another attribute."""
    c.name(WRONG_HOST, unit=f"/CN={c.host}/, CN={c.host},"[:64])


@flaw("names")
def wildcard_parent(c: Chain) -> None:
    """Valid for `*.` and the host, which does not cover the host itself."""
    _only(c, f"*.{c.host}")


@flaw("names")
def wildcard_two_labels(c: Chain) -> None:
    """Its wildcard would have to stand for two labels of the host."""
    _only(c, ".".join(["*", *(c.host.split(".")[2:] or [WRONG_HOST])]))


@flaw("names")
def wildcard_inner(c: Chain) -> None:
    """It has a wildcard in the second label, and not in the first."""
    first, *rest = c.host.split(".")
    _only(c, ".".join([first, "*", *rest[1:]]))


@flaw("names")
def wildcard_everything(c: Chain) -> None:
    """Its names are nothing but wildcards, such as `*` and `*.*`."""
    _only(c, *(".".join("*" * labels) for labels in range(1, 5)))


@flaw("names")
def wildcard_ip(c: Chain) -> None:
    """Valid for the DNS name `*.0.0.1`."""
    _only(c, "*.0.0.1")


@flaw("names")
def ip_as_name(c: Chain) -> None:
    """It has 127.0.0.1 as a DNS name, and not as an address."""
    _only(c, _ADDRESS)


@flaw("names")
def wrong_ip(c: Chain) -> None:
    """Valid for addresses like 127.0.0.1, among them one of IPv6 that starts with its bytes."""
    c.name(WRONG_HOST, *host_names("127.0.0.2", "127.0.0.10", "1.0.0.127", "7f00:1::", "::2"))


@flaw("issuer")
def name_of_issuer(c: Chain) -> None:
    """Only its issuer is valid for the host."""
    c.intermediate("name-of-issuer").names = c.leaf.names
    wrong_host(c)


# These have no flaw.


@flaw("names")
def upper_case(c: Chain) -> None:
    """Its DNS names are in capitals."""
    c.leaf.names = [DNSName(n.value.upper()) if type(n) is DNSName else n for n in c.leaf.names]


@flaw("names")
def many_names(c: Chain) -> None:
    """The host comes after 100 other names."""
    c.leaf.names[:0] = (DNSName(f"{number}.{WRONG_HOST}") for number in range(100))


@flaw("names")
def empty_subject(c: Chain) -> None:
    """Its subject is empty, and its subjectAltName critical."""
    c.leaf.subject = c.leaf.subject._replace(name=x509.Name([]))
