"""Each scenario between our own two sides: it breaks its rule and no other, and is refused."""

from collections import Counter

import pytest

import tlsreplay
from tests.support import one_of_each
from tlsreplay.analysis.policy import make_policy
from tlsreplay.analysis.verify import analyse
from tlsreplay.double.connection import converse
from tlsreplay.double.factory import DoubleFactory, make_factory
from tlsreplay.double.options import checked
from tlsreplay.double.profile import make_profile
from tlsreplay.double.scenarios import Mark, scenarios
from tlsreplay.double.scenarios.dtls import dtls_scenarios
from tlsreplay.keyring.keyring import Keyring
from tlsreplay.keyring.sources import PrivateKeys
from tlsreplay.live.peerfiles import ca_pem
from tlsreplay.pki import seeds
from tlsreplay.protocol.rules.catalogue import RULES, Level
from tlsreplay.sides import peer_of

TRUST_RULES = ("certificate-trusted", "certificate-dates", "certificate-name", "certificate-status")
# A second rule that says the same thing more narrowly.
IMPLIED = {
    "extension-offered-quic": "quic-parameters-transport",
    "root-appended": "certificate-chain-order",
}


@pytest.fixture(scope="module")
def ca(tmp_path_factory):
    path = tmp_path_factory.mktemp("ca") / "ca.pem"
    path.write_text(ca_pem(make_factory("server", None)))
    return path


def play(scenario, trust):
    """The double's result, and what `verify --strict` says of the conversation."""
    side, (options, faults) = scenario.side, scenario.peer_setup
    faults = list(map(str, faults))
    ours = DoubleFactory(
        side,
        make_profile(side, checked(scenario.setup.options)),
        None,
        scenario.setup.faults + scenario.faults,
    )
    theirs = make_factory(peer_of(side), None, strict=True, trust=trust, faults=faults, **options)
    client, server = (ours, theirs) if side == "client" else (theirs, ours)
    if client.resumes:
        converse(client.connection(faults=False), server.connection(faults=False))
    results = converse(client.connection(), server.connection())
    keylog = [
        entry
        for result in results[:: 1 if side == "client" else -1]
        for entry in result.transcript.keylog
    ]
    transcript = tlsreplay.Transcript(results[1].transcript.flows, keylog)
    keys = (
        [seeds.private_key(None, "server", "RSA")]
        if scenario.name.endswith("premaster-version")
        else []
    )
    keyring = Keyring(ours.sessions, PrivateKeys(keys))
    return results[side == "server"], analyse(
        transcript, keyring, make_policy(True, (), trust)
    ).report


@pytest.mark.parametrize(
    "scenario",
    one_of_each(
        [each for each in scenarios() + dtls_scenarios() if Mark.SEVERAL not in each.marks],
        lambda each: each.rule_id or each.faults[0].kind(),
    ),
    ids=lambda s: f"{s.side}:{s.name}",
)
@pytest.mark.whole  # so that each rule is broken
def test_a_scenario(scenario, ca):
    rule = scenario.rule
    result, report = play(scenario, ca if rule and rule.id in TRUST_RULES else None)
    assert result.unapplied_faults == []
    found = {finding.rule for finding in report.findings} - {None}
    if scenario.name == "tls13/application-data/legal-flood-of-warnings":
        # A receiver reads on after user_canceled, though RFC 9846 tells the sender to close.
        assert (found, result.reaction) == ({"user-canceled-closes"}, "accepted")
        return
    if "unanswerable" in scenario.marks:
        # It is the server that would break the rule. A hello with only suites that are too new for
        # its version does break one of its own, as does one that lacks its session's suite.
        too_new = rule.id == "suite-version" and scenario.name.partition("/")[0][-2:] < "12"
        own = {"resumption-offer"} if scenario.name.endswith("of-session") else set()
        assert found == ({"suite-offer-version"} if too_new else own)
    elif rule and rule.id == "premaster-padding":
        # RSA decryption hides wrong padding, even from who has the key. Only its effect shows.
        assert found == {"key-schedule"}
        if "alone" in scenario.name:  # no Finished follows, so a right server says nothing
            assert (result.reaction, result.peer_alert) == ("untested", None)
            return
    elif scenario.name.startswith("dtls13") and scenario.name.endswith("legal-overlapping"):
        # RFC 9147 §5.5 forbids a sender to do so, and yet makes a receiver cope.
        assert found <= {"fragment-overlap"} and result.reaction == "accepted"
        return
    elif found == {"datagram-opens"}:  # which is all that is said of a record that was dropped
        assert rule.id in ("record-header", "record-epoch", "fragment-bounds")
    else:
        implied = {other for end, other in IMPLIED.items() if scenario.name.endswith(end)}
        assert found - implied == ({rule.id} if rule else set())
    if rule is None:
        assert (result.reaction, report.status, report.outcome) == (
            "accepted",
            "verified",
            "completed",
        )
    elif scenario.marks >= {"unanswerable", "may-decline"}:
        assert (result.reaction, result.resumed) == ("accepted", False)
    elif scenario.in_check:
        assert result.reaction == "refused"
        if "dtls" in scenario.setup.options and not result.peer_alert:
            # A ChangeCipherSpec has no number, so what is left out before it may be on its way.
            assert scenario.faults[0].kind() == "drop"
            assert not result.peer_data
            return
        assert result.peer_alert in scenario.alerts or "*" in scenario.alerts
        assert report.status != "failed" or rule.level is Level.PROOF or "key-schedule" in found


@pytest.mark.parametrize(
    "name",
    [
        "tls12/client-hello/suite-offered-of-session",
        "tls12/server-hello/message-decodes-long-server-name",
        "tls13/encrypted-extensions/message-decodes-long-server-name",
    ],
)
def test_a_peer_may_go_on_where_the_rfc_binds_only_the_sender(name):
    [scenario] = [each for each in scenarios() if each.name == name]
    assert scenario.rule.must_abort and not scenario.must_abort


def test_names_are_unique():
    counts = Counter((scenario.side, scenario.name) for scenario in scenarios() + dtls_scenarios())
    assert [name for name, count in counts.items() if count > 1] == []


def test_every_rule_can_be_broken_on_purpose():
    unbroken = RULES.keys() - {scenario.rule_id for scenario in scenarios() + dtls_scenarios()}
    # No double speaks what these are about. tests/protocol/test_legacy_rules.py breaks them.
    legacy = {rule.id for rule in RULES.values() if rule.topic == RULES["raw-key-count"].topic}
    legacy -= {"raw-key-negotiated", "raw-key-encoding", "certificate-type-offered"}
    # These take a whole run: see tests/conformance/test_violations.py.
    legacy |= {rule.id for rule in RULES.values() if rule.topic == RULES["random-fresh"].topic}
    # Recordings break these, in tests/transport.
    datagrams = {rule.id for rule in RULES.values() if rule.topic == "QUIC"}
    datagrams |= {"ack-epoch", "ack-records", "connection-id", "connection-id-update"}
    datagrams |= {"datagram-opens", "dtls-suite", "message-seq", "hello-verify-number"}
    datagrams |= {"ack-awaited", "ack-flight", "retransmission-epoch", "fragment-overlap"}
    datagrams |= {"connection-id-immediate", "connection-id-request"}
    # Forgeries break these, in tests/protocol/test_strict.py and tests/analysis/test_agreement.py.
    forged = {"key-schedule", "legacy-pkcs1-signer", "post-handshake-auth-psk"}
    assert unbroken == legacy | datagrams | forged | {"resumption-compression"}
