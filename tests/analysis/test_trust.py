"""What cryptography's verifier cannot judge is neither trusted nor called untrusted."""

from datetime import UTC, datetime

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, padding, rsa
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
from cryptography.x509.oid import ExtendedKeyUsageOID

import tlsreplay
from tests.support import call
from tests.support.legacy_forger import der, integer, key_info
from tlsreplay.analysis.trust import Trust
from tlsreplay.double.connection import converse
from tlsreplay.double.factory import make_factory
from tlsreplay.shim.trust import VerifyOptions

P256, EDDSA = ec.generate_private_key(ec.SECP256R1()), ed25519.Ed25519PrivateKey.generate()
CA, HOST = (x509.Name.from_rfc4514_string(name) for name in ("CN=ca", "CN=a.test"))
NAMES = x509.SubjectAlternativeName([x509.DNSName("a.test")])
IS_CA, IS_NO_CA = (x509.BasicConstraints(ca, None) for ca in (True, False))
ELSEWHERE = x509.NameConstraints([x509.DNSName("b.test")], None)
UNKNOWN = x509.UnrecognizedExtension(x509.ObjectIdentifier("1.3.6.1.4.1.32473.1"), b"\5\0")
FOR_CLIENTS = x509.ExtendedKeyUsage([ExtendedKeyUsageOID.CLIENT_AUTH])


def year(number):
    return datetime(number, 1, 1, tzinfo=UTC)


def issued(key, subject, *extensions, until=2040, digest=hashes.SHA256):
    builder = x509.CertificateBuilder(CA, subject, key.public_key(), 1, year(2020), year(until))
    for extension in extensions:
        builder = builder.add_extension(extension, critical=extension is not NAMES)
    return builder.sign(key, None if key is EDDSA else digest())


def refuses(root, leaf, name=b"a.test"):
    encoded = leaf if isinstance(leaf, bytes) else leaf.public_bytes(Encoding.DER)
    return bool(Trust([root], year(2030)).objection("server", [encoded], name))


def judged(root, leaf, name=b"a.test"):
    encoded = leaf if isinstance(leaf, bytes) else leaf.public_bytes(Encoding.DER)
    problems = Trust([root], year(2030)).problems("server", [encoded], name)
    return [problem.rule.id if problem.rule else problem.kind for problem in problems]


@pytest.mark.parametrize(
    ("of_ca", "of_leaf", "ca_until", "rules"),
    [
        ([IS_CA], [], 2040, []),
        ([IS_CA, ELSEWHERE], [], 2040, ["certificate-trusted"]),
        ([IS_CA], [UNKNOWN], 2040, ["certificate-trusted"]),
        ([IS_NO_CA], [], 2040, ["certificate-trusted"]),
        ([IS_CA], [FOR_CLIENTS], 2040, ["certificate-trusted"]),
        ([IS_CA], [], 2025, ["certificate-dates"]),
    ],
)
def test_one_chain_under_a_ca_that_the_verifier_takes_and_one_that_it_does_not(
    of_ca, of_leaf, ca_until, rules
):
    ecdsa, eddsa = (
        judged(issued(key, CA, *of_ca, until=ca_until), issued(key, HOST, NAMES, *of_leaf))
        for key in (P256, EDDSA)
    )
    assert ecdsa == rules
    root, leaf = issued(EDDSA, CA, *of_ca, until=ca_until), issued(EDDSA, HOST, NAMES, *of_leaf)
    assert refuses(root, leaf) == bool(rules)
    assert eddsa == ["unchecked"] or (rules and eddsa == rules)  # some faults show before the key


def version_1(key=P256, digest=hashes.SHA256):
    is_rsa = isinstance(key, rsa.RSAPrivateKey)
    ecdsa = {hashes.SHA224: "2a8648ce3d040301", hashes.SHA256: "2a8648ce3d040302"}[digest]
    identifier = der(6, bytes.fromhex("2a864886f70d01010b" if is_rsa else ecdsa))
    algorithm = der(0x30, identifier, der(5) * is_rsa)
    how = (padding.PKCS1v15(), digest()) if is_rsa else (ec.ECDSA(digest()),)
    dates = der(0x30, der(0x17, b"200101000000Z"), der(0x17, b"400101000000Z"))
    fields = integer(1), algorithm, CA.public_bytes(), dates, HOST.public_bytes(), key_info(P256)
    signed = der(0x30, *fields)
    return der(0x30, signed, algorithm, der(3, b"\0", key.sign(signed, *how)))


def test_other_things_that_the_verifier_lacks():
    root, short = issued(P256, CA, IS_CA), rsa.generate_private_key(65537, 1024)
    assert judged(root, version_1()) == ["unchecked"]
    assert judged(root, issued(P256, HOST, NAMES, digest=hashes.SHA224)) == ["unchecked"]
    assert judged(issued(short, CA, IS_CA), issued(short, HOST, NAMES)) == ["unchecked"]
    by_uri = x509.NameConstraints([x509.UniformResourceIdentifier(".test")], None)
    uri = x509.SubjectAlternativeName([x509.UniformResourceIdentifier("https://a.test")])
    assert judged(issued(P256, CA, IS_CA, by_uri), issued(P256, HOST, uri)) == ["unchecked"]


def test_an_endpoint_takes_an_unjudged_certificate_only_from_its_ca_and_for_its_name():
    root, other = (issued(key, CA, IS_CA) for key in (P256, ec.generate_private_key(P256.curve)))
    assert (refuses(root, version_1(), None), refuses(other, version_1(), None)) == (False, True)
    assert refuses(root, issued(EDDSA, HOST, NAMES))
    assert refuses(issued(EDDSA, CA, IS_CA), issued(EDDSA, HOST, NAMES), b"b.test")
    assert refuses(root, issued(P256, HOST, NAMES, digest=hashes.SHA224))


def test_version_1_does_not_excuse_a_weak_signature():
    short, long = (rsa.generate_private_key(65537, bits) for bits in (1024, 2048))
    small = ec.generate_private_key(ec.SECP224R1())
    for key, is_refused in (short, True), (small, True), (long, False):
        assert refuses(issued(key, CA, IS_CA), version_1(key), None) == is_refused
    assert refuses(issued(P256, CA, IS_CA), version_1(digest=hashes.SHA224), None)


def test_the_stand_in_takes_no_issuer_that_is_no_ca():
    for constraint, alert in (IS_CA, None), (IS_NO_CA, "unknown_ca"):
        options = VerifyOptions([issued(P256, CA, constraint).public_bytes(Encoding.PEM)], None, 1)
        leaf = issued(P256, HOST, NAMES).public_bytes(Encoding.DER)
        assert options.objection("server", [leaf]) == alert


def test_a_wrong_name():
    root, leaf = issued(P256, CA, IS_CA), issued(P256, HOST, NAMES)
    assert (judged(root, leaf, b"A.test"), judged(root, leaf, b"b.test")) == (
        [],
        ["certificate-name"],
    )


def test_verify_is_partial_and_a_double_refuses_a_broken_constraint(tmp_path):
    ca, cert, flow = tmp_path / "ca.pem", tmp_path / "cert.pem", tmp_path / "flow.txt"
    ca.write_bytes(issued(EDDSA, CA, IS_CA, ELSEWHERE).public_bytes(Encoding.PEM))
    cert.write_bytes(issued(EDDSA, HOST, NAMES).public_bytes(Encoding.PEM))
    key = tmp_path / "key.pem"
    key.write_bytes(EDDSA.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()))
    server = make_factory("server", None, cert=cert, cert_key=key)
    careless, careful = (make_factory("client", None, sni="a.test", trust=t) for t in (None, ca))
    tlsreplay.dump(converse(careless.connection(), server.connection())[0].transcript, flow)
    done = call("verify", flow, "--trust", ca, "--at", "2030-01-01")
    assert (done.returncode, "such as Ed25519 [unchecked]" in done.stdout) == (3, True)
    _, served = converse(careful.connection(), server.connection())
    assert served.peer_alert == "unsupported_certificate"
