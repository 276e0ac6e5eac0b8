"""The scenarios as pytest fixtures, by the examples in the manual."""

import re

import pytest

from tests.support import ROOT
from tlsreplay import UsageError
from tlsreplay.conformance.fixture import ClientScenario, ServerScenario
from tlsreplay.conformance.runner import battery

EXAMPLES = re.findall(r"(?ms)^```python\n(.*?)^```", (ROOT / "docs" / "check.md").read_text())


@pytest.mark.thorough
def test_the_manual_s_examples(pytester):
    client, server = EXAMPLES
    careless = client.replace("    with", "    context.check_hostname = False\n    with", 1)
    pytester.makepyfile(test_client=client, test_server=server, test_careless=careless)
    names = "tls13/certificate/certificate-name]", "tls13/finished/finished]", "finished-resumed]"
    chosen = " or ".join(names).replace("finished-resumed", "tls13/finished/finished-resumed")
    run = pytester.runpytest_inprocess("-k", chosen)
    run.assert_outcomes(passed=5, failed=1, skipped=2, deselected=None)
    run.stdout.fnmatch_lines(["*certificate-name: accepted", "*rerun: tlsreplay serve *"])


def test_a_client_that_cannot_connect_fails_rather_than_skips(client_files):
    scenario = ClientScenario(battery("client")[0], client_files)
    with pytest.raises(pytest.fail.Exception, match=r"(?s)nothing could be tested.*FileNotFound"):
        scenario.run(lambda target: open("/nonexistent/ca.pem"))  # noqa: SIM115


def test_a_server_has_to_be_on_loopback(server_files, monkeypatch):
    monkeypatch.delattr("socket.create_connection")
    with pytest.raises(UsageError, match="not loopback"):
        ServerScenario(battery("server")[0], server_files).run("192.0.2.1:443")
