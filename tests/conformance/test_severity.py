"""The severity of each kind of failure, and the report that is ordered by it."""

import json
import re

import pytest

from tlsreplay.conformance.baseline import Baseline
from tlsreplay.conformance.judge import Outcome
from tlsreplay.conformance.junit import junit
from tlsreplay.conformance.precedents import precedents, precedents_of
from tlsreplay.conformance.report import CheckReport
from tlsreplay.conformance.runner import battery
from tlsreplay.conformance.violations import is_violation_name
from tlsreplay.double.scenarios import as_written
from tlsreplay.double.scenarios.by_transport import all_scenarios
from tlsreplay.protocol.rules.catalogue import RULES, Severity

SKIPPED_PROOF = "tls12/certificate-verify/message-order-skipped"
SPARE_BYTE = "tls12/client-hello/message-decodes-long-ec-point-formats"
REQUIRED = {"client_auth": True}


def outcome(name, verdict, side="server"):
    [scenario] = battery(side, [name])
    return Outcome(scenario, verdict, "it did so")


@pytest.mark.parametrize(
    ("name", "verdict", "options", "severity"),
    [
        (SKIPPED_PROOF, "accepted", {}, "high"),
        ("tls13/certificate/message-order-no-authentication", "accepted", REQUIRED, "high"),
        ("tls13/certificate/message-order-no-authentication", "accepted", {}, "medium"),
        ("tls12/certificate/message-order-repeated", "accepted", {}, "medium"),
        ("tls13/finished/finished", "accepted", {}, "high"),
        ("tls13/finished/finished", "wrong-alert", {}, "low"),
        ("tls13/finished/finished-length-cut", "accepted", {}, "high"),
        ("tls13/finished/finished-length-long", "accepted", {}, "low"),
        ("tls12/finished/record-mac-padding", "accepted", {}, "high"),
        ("tls12/finished/record-mac-encrypt-then-mac-padding", "accepted", {}, "low"),
        ("tls13/client-hello/public-value-off-curve", "accepted", {}, "high"),
        ("tls13/client-hello/public-value-compressed", "accepted", {}, "low"),
        ("tls13/certificate/certificate-dates-expired", "accepted", REQUIRED, "high"),
        ("tls13/certificate/certificate-dates-expired", "tolerated", {}, "low"),
        ("tls13/records/legal-one-byte-fragments", "refused", {}, "medium"),
        (SPARE_BYTE, "accepted", {}, "low"),
        (SPARE_BYTE, "crashed", {}, "high"),
        (SPARE_BYTE, "hung", {}, "high"),
    ],
)
def test_severity(name, verdict, options, severity):
    failure = outcome(name, verdict)
    row = json.loads(json.dumps(CheckReport("", [], options, strict=True).fields(failure)))
    assert row["severity"] == severity and re.fullmatch(r"[A-Z].*\.", row["consequence"])


@pytest.mark.parametrize("verdict", ["pass", "skipped", "untested", "tolerated", "wrong-alert"])
def test_what_is_no_failure_has_no_severity(verdict):
    assert CheckReport("", [], {}).fields(outcome(SKIPPED_PROOF, verdict))["severity"] is None


def test_a_rule_whose_alert_speaks_of_security_says_what_is_lost():
    """So that a new one is not `low` only because nobody gave it a thought."""
    alerts = {"unknown_ca", "certificate_expired", "certificate_revoked", "inappropriate_fallback"}
    alerts |= {"insufficient_security", "decrypt_error", "bad_record_mac"}
    rules = {each.rule for each in as_written() if each.rule and each.must_abort and each.in_check}
    serious = [rule for rule in rules if rule.alerts and rule.alerts[0] in alerts]
    assert [r.id for r in serious if not r.if_accepted and r.level != "proof"] == []
    assert RULES["certificate-trusted"] in serious


def test_each_precedent_is_about_some_scenario():
    known = all_scenarios()
    for precedent in precedents():
        for glob in precedent.globs:
            is_about = precedent._replace(globs=[glob]).is_about
            assert is_violation_name(glob) or any(map(is_about, known)), glob


@pytest.mark.parametrize(
    ("side", "name", "verdict", "published"),
    [
        ("client", "tls13/server-hello/survives-no-renegotiation-first", "crashed", "2020-24659"),
        ("client", "dtls12/hello-verify-request/message-decodes-empty", "crashed", "2023-1534"),
        ("server", "tls12/finished/record-mac-like-only-padding", "violated", "2016-2107"),
        ("server", "tls12/client-key-exchange/premaster-padding-long", "violated", "2017-1000385"),
    ],
)
def test_a_failure_names_its_precedent(side, name, verdict, published):
    [scenario] = battery(side, [name], over={"dtls": "1.2"} if name[0] == "d" else {})
    assert published in "".join(precedents_of(Outcome(scenario, verdict, "")))


FAILURES = [
    ("tls13/client-hello/message-decodes-long-alpn", "accepted"),
    (SPARE_BYTE, "accepted"),
    ("tls13/records/legal-one-byte-fragments", "refused"),
    ("tls13/finished/record-mac", "hung"),
    ("tls13/client-hello/vector-length-binders", "crashed"),
    ("tls13/certificate/certificate-dates-expired", "accepted"),
    ("tls12/certificate/certificate-dates-expired", "accepted"),
    ("tls12/certificate/message-order-repeated", "accepted"),
    (SKIPPED_PROOF, "accepted"),
]


def test_the_worst_comes_first_with_one_entry_for_a_rule():
    report = CheckReport("", [outcome(*each) for each in FAILURES], REQUIRED)
    lines = [re.sub(r"\x1b\[\d+m", "", line) for line in report.text(verbose=False)]
    assert lines[0] == "FAILED: 9 failures (5 high, 2 medium, 2 low)"
    assert [line for line in lines if re.match("high|medium|low", line)] == [
        "high: message-order, in 1 scenario",
        "high: certificate-dates, in 2 scenarios",
        "high: vector-length, in 1 scenario",
        "high: record-mac, in 1 scenario",
        "medium: legal, in 1 scenario",
        "medium: message-order, in 1 scenario",
        "low: message-decodes, in 2 scenarios",
    ]
    assert "without its key" in lines[3] and "CVE-2022-37026" in lines[5]


@pytest.mark.parametrize(
    ("count", "fail_on", "failing"),
    [(2, "low", 2), (2, "medium", 0), (3, "medium", 1), (3, "high", 0)],
)
def test_fail_on(count, fail_on, failing):
    outcomes = [outcome(*each) for each in FAILURES[:count]]
    report = CheckReport("", outcomes, {}, fail_on=Severity(fail_on))
    assert (report.exit_code, junit(report).count(b"<failure")) == (min(failing, 1), failing)
    assert report.headline()[0] == ("FAILED" if failing else "PASSED")
    assert SPARE_BYTE in "\n".join(report.text(verbose=False))


def test_a_known_failure_is_in_no_entry():
    outcomes = [outcome(SPARE_BYTE, "accepted")]
    report = CheckReport("", outcomes, {}, baseline=Baseline([SPARE_BYTE]))
    assert (report.entries, report.headline()) == ([], ("PASSED", "no new failure"))
