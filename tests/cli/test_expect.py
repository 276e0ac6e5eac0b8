"""`--expect` and `--json` of `serve` and `connect`, and `record --fault break:RULE`."""

import json
import socket
import ssl
from contextlib import closing

import pytest

import tlsreplay
from tests.support import COMMAND, call, sampled
from tests.support.programs import finished, read_until, started, unused_port
from tlsreplay.double.faults.breaking import scenario_for
from tlsreplay.double.scenarios import scenarios


@pytest.mark.parametrize(
    ("fault", "expect", "code", "reaction"),
    [
        ("corrupt:Finished", "refused", 0, "refused"),
        ("corrupt:Finished", "refused:decrypt_error", 0, "refused"),
        ("corrupt:Finished", "refused:decode_error", 1, "refused"),
        ("corrupt:Finished", "accepted", 1, "refused"),
        ("fragment:9", "accepted", 0, "accepted"),
        ("fragment:9", "refused", 1, "accepted"),
        ("drop:KeyUpdate", "refused", 3, "untested"),
    ],
)
def test_connect(fault, expect, code, reaction):
    with closing(tlsreplay.Server()) as server:
        run = call("connect", server.address[1], "--fault", fault, "--expect", expect, "--json")
    assert (run.returncode, json.loads(run.stdout)["reaction"]) == (code, reaction)


def test_nobody_is_there_or_comes():
    assert call("connect", unused_port(), "--expect", "refused").returncode == 3
    run = call("serve", "--once", "--timeout", "0.05", "--expect", "refused", "--json")
    first, second = map(json.loads, run.stdout.splitlines())
    assert (run.returncode, list(first), second["reaction"]) == (3, ["listening"], "untested")


def test_serve_says_that_a_client_refused_after_the_handshake():
    """Without --expect this is `ok`, for the client did nothing wrong."""
    options = "--once", "--fault", "cert:wrong-host", "--expect", "accepted"
    with started(*COMMAND, "serve", *options) as child:
        port = int(read_until(child, "\n").rpartition(":")[2])
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        context.wrap_socket(socket.create_connection(("127.0.0.1", port), 30)).unwrap().close()
        code, output = finished(child)
    assert code == 1
    assert "the client refused the fault" in output


NOT_ALONE = {"unanswerable", "several"}
RULES = sorted({each.rule_id for each in scenarios() if each.rule and not each.marks & NOT_ALONE})
# One file does not show these: they take a CA, a private key, or the connection before.
NOT_IN_ONE_FILE = (
    "certificate-dates",
    "certificate-name",
    "certificate-status",
    "certificate-trusted",
    "premaster-padding",
    "premaster-version",
)


@pytest.mark.parametrize("rule", sampled(RULES, 20))
def test_record_breaks_a_rule(rule, tmp_path):
    run = call("record", "out.txt", "--fault", f"break:{rule}", cwd=tmp_path)
    assert run.returncode != 2 and "never applied" not in run.output
    if scenario_for(f"break:{rule}", None, {}).connections == 1 and rule not in NOT_IN_ONE_FILE:
        report = tlsreplay.verify(tlsreplay.load(tmp_path / "out.txt"), strict=True)
        assert {finding.rule for finding in report.findings} - {None} == {rule}
