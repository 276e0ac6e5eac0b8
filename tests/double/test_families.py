"""The scenarios that may break several rules, which all the generated ones are among.

Each is played against our own side, and the verifier has to find the rule that it names.
"""

import pytest

from tests.double.test_scenarios import TRUST_RULES, ca, play  # noqa: F401
from tests.support import sampled
from tlsreplay.conformance.runner import battery
from tlsreplay.double.scenarios import Mark
from tlsreplay.double.scenarios.by_transport import all_scenarios
from tlsreplay.double.scenarios.generated import deep_scenarios

# What the verifier finds first in an empty extension, and in an alert that follows close_notify.
INSTEAD = {"extension-offered": "message-decodes", "message-after-close": "alert-after-close"}
# Chains on which cryptography's verifier has no verdict.
UNJUDGED = ("-intermediate-v1", "-pss-parameters", "-forged-generator", "-unknown-algorithm")
# A client that connects to an address sends no server_name, so a transcript does not show it.
BY_ADDRESS = ("-wildcard-ip", "-ip-as-name", "-wrong-ip")
WRITTEN = [each for each in all_scenarios() if Mark.SEVERAL in each.marks]


@pytest.mark.parametrize(
    "scenario",
    sampled(WRITTEN, 40) + sampled(deep_scenarios()[::11], 40),
    ids=lambda each: f"{each.side}:{each.name}",
)
def test_it_is_sent_and_breaks_its_rule(scenario, ca):  # noqa: F811
    result, report = play(scenario, ca if scenario.rule_id in TRUST_RULES else None)
    assert result.unapplied_faults == []
    is_judged = not scenario.marks & {Mark.UNANSWERABLE, Mark.UNANSWERED}
    if scenario.rule and is_judged and "trusted-raw" not in scenario.name:  # which has no issuer
        found = {finding.rule for finding in report.findings}
        if scenario.name.endswith(UNJUDGED):
            assert "its trust cannot be checked" in report.findings[0].message
        elif not scenario.name.endswith(BY_ADDRESS):
            assert found & {scenario.rule_id, INSTEAD.get(scenario.rule_id, "")}
    if scenario.must_refuse and scenario.rule_id != "renegotiation-bound":  # a double allows that
        assert result.reaction == "refused"


def test_names_are_unique():
    names = [(each.side, each.name) for each in all_scenarios(deep=True)]
    assert len(names) == len(set(names))


def test_a_deep_scenario_is_run_only_if_asked_for():
    name = "tls12/finished/message-order-inserted-server-hello"
    assert name not in {each.name for each in battery("server")}
    assert name in {each.name for each in battery("server", over={"deep": True})}
    assert [each.name for each in battery("server", [name])] == [name]
