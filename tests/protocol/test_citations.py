"""A rule cites the source of the version at hand."""

import json

import pytest

import tlsreplay
from tests.support import call
from tests.support.forger import MAX_FRAGMENT, SSL3, TLS10, TLS11, TLS12, TLS13, C, Forger, S, flip
from tlsreplay.double.scenarios import scenarios
from tlsreplay.protocol.rules.catalogue import RULES


@pytest.mark.parametrize(
    ("version", "source"),
    [
        (TLS13, "RFC 8446 §4.4.4"),
        (TLS12, "RFC 5246 §7.4.9"),
        (TLS11, "RFC 4346 §7.4.9"),
        (TLS10, "RFC 2246 §7.4.9"),
        (SSL3, "RFC 6101 §5.6.9"),
    ],
)
def test_every_report_of_a_wrong_finished(tmp_path, version, source):
    path, page, junit = tmp_path / "flow.txt", tmp_path / "page.html", tmp_path / "junit.xml"
    tlsreplay.dump(Forger(version, {"client Finished": {"body": flip}}).transcript(), path)
    assert f"; see {source} (finished)" in call("verify", path, "--junit", junit).stdout
    assert source in junit.read_text(encoding="utf-8")
    assert json.loads(call("verify", "--json", path).stdout)["findings"][0]["source"] == source
    call("show", path, "--html", page)
    text = page.read_text(encoding="utf-8")
    assert source in text or json.dumps(source) in text


@pytest.mark.parametrize(
    ("rule", "version", "transport", "source"),
    [
        ("record-header", TLS12, "dtls", "RFC 6347 §4.1"),
        ("record-header", TLS13, "dtls", "RFC 9147 §4"),
        ("record-mac", TLS13, "quic", "RFC 9001 §5.3"),
        ("finished", TLS12, "dtls", "RFC 5246 §7.4.9"),
        ("group-offered", TLS10, "tls", "RFC 8422 §5.1"),
        ("extension-offered", TLS10, "tls", "RFC 5246 §7.4.1.4"),
        ("downgrade-sentinel", TLS12, "tls", "RFC 8446 §4.1.3"),
        ("signature", TLS12, "tls", "RFC 5246 §7.4.3, §7.4.8"),
        ("certificate-name", TLS13, "tls", "RFC 6125 §6"),
    ],
)
def test_the_choice_among_sources(rule, version, transport, source):
    assert RULES[rule].citation(version, transport) == source


def test_older_versions_cite_tls13_only_for_what_it_lays_on_them():
    older = (s for s in scenarios() if s.rule and not s.name.startswith("tls13"))
    citing = {s.rule.id for s in older if s.citation.startswith(("RFC 8446", "RFC 9846"))}
    downgrades = {"downgrade-sentinel", "downgrade-sentinel-value", "early-data-version"}
    of_appendix_d5 = {"suite-strength", "legacy-version-ssl3"}  # which is about every version
    assert citing == downgrades | of_appendix_d5 | {"version-selection", "groups-duplicate"}


def test_a_negotiated_limit_on_records_cites_its_extension():
    hellos = {f"{side} {side.title()}Hello": {"set": {MAX_FRAGMENT: b"\1"}} for side in (C, S)}
    long_data = {"client ApplicationData": {"body": lambda _: bytes(513)}}
    found = Forger(TLS12, hellos | long_data).verify().findings[0]
    assert (found.rule, found.source) == ("record-size", "RFC 6066 §4")
