"""Our own strict sides pass every scenario of DTLS, through the fixtures' objects."""

import pytest

import tlsreplay
from tests.conformance.test_own_sides import ANSWERS, LENIENT, able
from tests.support import call, sampled
from tlsreplay.conformance.fixture import ClientScenario, ServerScenario
from tlsreplay.conformance.runner import battery
from tlsreplay.double.factory import make_factory
from tlsreplay.live import running, sockets


def scenarios_for(side):
    chosen = battery(side, skip=LENIENT, over={"dtls": "any"})
    # The fixtures have no way to name another host.
    chosen = [e for e in chosen if e.peer_setup.options.get("sni", "localhost") == "localhost"]
    if side == "server":  # it would have to play a recording, as in test_own_sides.py
        chosen = [each for each in chosen if ANSWERS.keys().isdisjoint(each.needs)]
    return pytest.mark.parametrize("scenario", sampled(chosen, 70), ids=lambda each: each.name)


def passes(test, peer):
    try:
        return test.run(peer, strict=True, timeout=20) == "pass"
    except pytest.skip.Exception as reason:
        pytest.fail(f"it was skipped: {reason}")


@scenarios_for("client")
def test_our_client(scenario, client_files):
    options = able(scenario, client_files.ca())
    if "server_name" in scenario.lacks:
        del options["sni"]

    def client(target):
        factory = target.state.setdefault("factory", make_factory("client", None, **options))
        result = running.run(sockets.dial_udp(target.address), factory.connection(), 30)
        assert result.peer_data and not result.peer_alert

    assert passes(ClientScenario(scenario, client_files), client)


@scenarios_for("server")
def test_our_server(scenario, server_files):
    test = ServerScenario(scenario, server_files)
    server = tlsreplay.Server(**able(scenario, test.ca_file))
    try:
        assert passes(test, server.address)
    finally:
        server.close()


def test_the_list_has_only_the_version_that_is_asked_for():
    for version, prefixes in ("1.2", {"dtls12"}), ("any", {"dtls10", "dtls12", "dtls13"}):
        names = call("check", "client", "--list", "--dtls", version).stdout.split()
        assert {name.partition("/")[0] for name in names} == prefixes
    assert "dtls" not in call("check", "client", "--list").stdout


def test_the_fixtures_have_a_test_for_each_scenario(pytester):
    pytester.makepyfile(
        "def test_a(dtls_client_scenario): assert dtls_client_scenario.rule == 'finished'\n"
        "def test_b(dtls_server_scenario): assert dtls_server_scenario.rule == 'finished'\n"
    )
    pytester.runpytest_inprocess("-k", "dtls12/finished/finished]").assert_outcomes(passed=2)
