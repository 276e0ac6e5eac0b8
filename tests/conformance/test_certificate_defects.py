"""A verifier with one published kind of defect fails a scenario that it passes without it."""

from contextlib import nullcontext
from ipaddress import ip_address
from unittest import mock

import pytest
from cryptography import x509
from cryptography.exceptions import InvalidSignature

from tests.conformance.test_own_sides import able
from tests.support.switches import OwnSide
from tlsreplay.analysis import stapling
from tlsreplay.analysis.trust import Trust
from tlsreplay.conformance.report import CheckReport
from tlsreplay.conformance.runner import Runner, battery
from tlsreplay.conformance.trials import Trials
from tlsreplay.pki.certificates import authority
from tlsreplay.protocol.problems import broken
from tlsreplay.protocol.rules.certificates import ocsp_response_in

ROOT = x509.load_der_x509_certificate(authority(None).certificate)


def extension(certificate, kind):
    return next((each.value for each in certificate.extensions if type(each.value) is kind), None)


def has_issued(issuer, certificate):
    try:
        certificate.verify_directly_issued_by(issuer)
    except (ValueError, InvalidSignature):
        return False
    return True


def is_trusted(chain, defect):
    """It tries the chain as it was sent, and then each shorter one."""
    if defect == "looks only at the last certificate" and chain[-1] == ROOT:
        return True
    for length in range(len(chain), 0, -1):
        path = [*chain[:length], ROOT]
        constraints = [extension(each, x509.BasicConstraints) for each in path[1:]]
        if defect == "forgets the CA flag in a second chain" and length < len(chain):
            constraints = []
        if defect == "takes no constraints for a CA's":
            constraints = list(filter(None, constraints))
        if all(map(has_issued, path[1:], path)) and all(each and each.ca for each in constraints):
            return True
    return False


def is_named(leaf, host, defect):
    alternatives = extension(leaf, x509.SubjectAlternativeName) or []
    is_address = host[0].isdigit()
    kind = x509.IPAddress if is_address else x509.DNSName
    if defect == "takes any type of name":
        kind = x509.GeneralName
    names = [each.value for each in alternatives if isinstance(each, kind)]
    if defect == "prefers the common name":
        names += [each.value for each in leaf.subject.get_attributes_for_oid(x509.OID_COMMON_NAME)]
    if defect == "cuts a name at NUL":
        names = [name.partition("\0")[0] for name in names]
    if defect == "lets a wildcard span labels":
        return any(host.endswith(name.removeprefix("*")) for name in names)
    wildcard = "*." + host.partition(".")[2]
    return (ip_address(host) if is_address else host) in names or wildcard in names


def outcome(side, name, defect, **given):
    def problems(trust, sender, chain, host):
        chain = list(map(x509.load_der_x509_certificate, chain))
        if not is_trusted(chain, defect):
            yield broken("certificate-trusted", None, "is not trusted")
        elif sender == "server" and not is_named(chain[0], host.decode(), defect):
            yield broken("certificate-name", None, "is for another host")

    [scenario] = battery(side, [name])
    peer = OwnSide(side, **given | scenario.peer_setup.options)
    peer.options |= (
        {"client_auth": True} if side == "server" else {"sni": peer.given.get("sni", "localhost")}
    )
    with mock.patch.object(Trust, "problems", problems):
        found = Trials(peer).outcome(scenario)
    return CheckReport("", [], peer.options).fields(found)


BOTH, CLIENT = ("client", "server"), ("client",)
DEFECTS = [
    ("forgets the CA flag in a second chain", BOTH, "trusted-alternative-chain", "CVE-2015-1793"),
    ("cuts a name at NUL", CLIENT, "name-nul", "CVE-2009-2408"),
    ("looks only at the last certificate", BOTH, "trusted-root-appended", ""),
    ("takes no constraints for a CA's", BOTH, "trusted-intermediate-v1", ""),
    ("prefers the common name", CLIENT, "name-common-name", ""),
    ("takes any type of name", CLIENT, "name-other-type", "CVE-2020-36477"),
    ("lets a wildcard span labels", CLIENT, "name-wildcard-two-labels", ""),
]


@pytest.mark.parametrize("version", ["tls13", pytest.param("tls12", marks=pytest.mark.thorough)])
@pytest.mark.parametrize(("defect", "sides", "variant", "precedent"), DEFECTS)
def test_a_defect_fails_and_its_absence_passes(
    defect, sides, variant, precedent, version, client_files
):
    name = f"{version}/certificate/certificate-{variant}"
    for side in sides:
        given = {"trust": client_files.ca()} | ({"data": "echo"} if side == "server" else {})
        sound = outcome(side, name, None, **given)
        assert sound["result"] == "pass", sound["detail"]
        row = outcome(side, name, defect, **given)
        assert (row["result"], row["severity"]) == ("accepted", "high")
        assert precedent in "".join(row["precedents"])


@pytest.mark.parametrize(
    ("requires", "checks_serial", "result"),
    [(True, True, "pass"), (True, False, "accepted"), (False, False, "tolerated")],
)
def test_a_response_for_another_serial_fails_a_client_that_requires_one(
    requires, checks_serial, result, client_files
):
    class Client(OwnSide):
        def attempt(self, factory, connections):
            attempt = super().attempt(factory, connections)
            is_stapled = any(ocsp_response_in(e.message) for e in attempt.result.report.messages)
            return attempt._replace(error="no staple") if requires and not is_stapled else attempt

    [scenario] = battery("client", ["tls13/certificate/certificate-status-other-serial"])
    peer = Client("client", **able(scenario, client_files.ca()))
    careless = mock.patch.object(stapling, "_is_about", lambda *given: True)
    with nullcontext() if checks_serial else careless:
        [found] = Runner(peer).run([scenario])
    row = CheckReport("", [], peer.options, strict=True).fields(found)
    assert row["result"] == result
    assert row["severity"] == {"accepted": "high", "tolerated": "low"}.get(result)
