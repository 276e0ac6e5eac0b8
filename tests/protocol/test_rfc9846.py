"""What RFC 9846 and RFC 9963 add to TLS 1.3."""

import pytest

from tests.support import forger as t
from tests.support.forger import TLS10, TLS12, TLS13, C, Forger, u16, vec
from tlsreplay.double.scenarios import scenarios

CH, SH = "client ClientHello", "server ServerHello"
LEGACY = t.RSA_SHA256_LEGACY
OFFER = {"set": {t.SCHEMES: vec(2, u16(t.RSA_PSS, LEGACY))}}


def found(report):
    return report.status, [(each.rule, each.level) for each in report.findings if each.rule]


def test_a_client_signs_with_legacy_pkcs1_if_it_is_asked_to():
    signs = {"client CertificateVerify": {"scheme": LEGACY}}
    asked = Forger(TLS13, signs | {"server CertificateRequest": OFFER}, key="rsa", client_auth=True)
    report = asked.verify(strict=True)
    assert (found(report), report.signatures) == (("verified", []), 2)
    unasked = Forger(TLS13, signs, key="rsa", client_auth=True)
    assert found(unasked.verify()) == ("failed", [("scheme-offered", "error")])


@pytest.mark.parametrize(
    ("version", "message"), [(TLS13, "CertificateVerify"), (TLS12, "ServerKeyExchange")]
)
def test_a_server_never_does(version, message):
    report = Forger(version, {CH: OFFER, f"server {message}": {"scheme": LEGACY}}, key="rsa")
    rules = [("legacy-pkcs1-signer", "error"), ("legacy-pkcs1-offer", "note")]
    assert found(report.verify()) == ("failed", rules)


@pytest.mark.parametrize("legacy_version", [TLS10, TLS13])
def test_a_tls13_server_must_refuse_another_legacy_version(legacy_version):
    lies, rule = {CH: {"version": legacy_version}}, "client-legacy-version"
    assert found(Forger(TLS13, lies).verify()) == ("failed", [(rule, "error")])
    assert found(Forger(TLS13, lies, refused=CH).verify()) == ("verified", [(rule, "note")])


@pytest.mark.parametrize("name", ["server-hello", "hello-retry-request"])
def test_a_client_may_refuse_or_ignore_the_legacy_version_of_a_server(name):
    (scenario,) = (s for s in scenarios() if s.name == f"tls13/{name}/server-legacy-version")
    assert not (scenario.must_refuse or scenario.must_complete)


def test_an_older_server_need_not():
    lies = {CH: {"version": TLS13, "set": {t.VERSIONS: vec(1, u16(TLS13, TLS12))}}}
    assert found(Forger(TLS12, lies).verify()) == ("verified", [("client-legacy-version", "note")])


@pytest.mark.parametrize(("version", "rules"), [(TLS13, ["user-canceled-closes"]), (TLS12, [])])
def test_data_after_user_canceled(version, rules):
    lie = {"before": lambda forger: forger.record(C, 21, b"\1\x5a")}
    report = Forger(version, {"client ApplicationData": lie}).verify()
    assert found(report) == ("verified", [(rule, "note") for rule in rules])


def test_no_certificate_is_asked_for_after_an_external_psk():
    forger = Forger(TLS13, psk=(b"device", bytes(32), "ext"), later=True)
    report = forger.verify(psks={"device": bytes(32)})
    assert found(report) == ("verified", [("post-handshake-auth-psk", "note")])
    issuer = Forger(TLS13, go=True)
    resumed = Forger(TLS13, psk=issuer.psk, later=True, go=True)
    assert found(resumed.verify(issuers=issuer.transcript())) == ("verified", [])


def test_a_certificate_request_may_hold_server_name():
    named = {"server CertificateRequest": {"set": {t.SNI: vec(2, b"\0" + vec(2, b"a.test"))}}}
    assert found(Forger(TLS13, named, client_auth=True).verify(strict=True)) == ("verified", [])
