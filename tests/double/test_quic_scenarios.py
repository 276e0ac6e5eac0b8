"""Each scenario of QUIC between our own two sides: it breaks its rule, and is refused."""

import pytest

from tests.double.test_scenarios import TRUST_RULES, ca, play  # noqa: F401
from tests.support import sampled
from tlsreplay.double.scenarios import Mark
from tlsreplay.double.scenarios.quic import quic_scenarios

# Their receiver discards the packet, so `verify` sees one that it did without.
DISCARDED = ("record-mac", "quic-retry-tag", "quic-retry", "quic-initial-size")
# test_families.py has those that break several rules.
SINGLE = [each for each in quic_scenarios() if Mark.SEVERAL not in each.marks]


@pytest.mark.parametrize("scenario", sampled(SINGLE, 25), ids=lambda s: f"{s.side}:{s.name}")
def test_a_scenario(scenario, ca):  # noqa: F811
    rule = scenario.rule_id
    result, report = play(scenario, ca if rule in TRUST_RULES else None)
    found = {finding.rule for finding in report.findings} - {None}
    assert result.unapplied_faults == []
    if rule is None:
        assert found <= {"datagram-opens"}
        assert (result.reaction, report.outcome) == ("accepted", "completed")
    elif rule in DISCARDED:
        assert (result.reaction, result.peer_data) == ("refused", b"")
    else:
        # With no ServerHello, nothing in a recording shows that a hello was the last.
        is_unseen = scenario.name == "quic/client-hello/quic-crypto-level-left-over"
        own = set() if is_unseen or "unanswerable" in scenario.marks else {rule}
        assert found - {"post-handshake-auth-offered"} == own
        if scenario.in_check:
            assert result.reaction == "refused"
            assert result.peer_alert in scenario.alerts or "*" in scenario.alerts


def test_there_are_enough_for_each_side_under_names_of_their_own():
    for side in "client", "server":
        names = [each.name for each in quic_scenarios() if each.side == side and each.in_check]
        assert len(set(names)) == len(names) > 200
