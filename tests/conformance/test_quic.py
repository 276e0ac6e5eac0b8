"""`check --quic` on ngtcp2, and on aioquic whole and with one of its checks taken out."""

import json
import socket
from argparse import Namespace
from collections import Counter

import pytest

from scripts import check_libraries
from tests.support import call, program
from tests.support.peers import quic
from tlsreplay.conformance.clients import FunctionClient
from tlsreplay.conformance.runner import Runner, battery
from tlsreplay.transport.quic.rules import QUIC

pytestmark = pytest.mark.thorough

ARGUMENTS = {
    "client": ["client", "{port}", "--ca", "{ca}"],
    "server": ["server", "{port}", "--cert", "{cert}", "--key", "{key}", "--ca", "{ca}"],
}
# The side, a part of the `raise` that is taken out, and the scenario that is then accepted.
CHECKS = """
client | original_destination_connection_id does not | */quic-connection-ids-wrong-original
client | retry_source_connection_id does not | */quic-connection-ids-wrong-retry
client | Packet contains no frames | */finished/quic-frame-encoding-none
client | Stream is receive-only | */quic-stream-state-stop-on-receive-only
server | initial_source_connection_id does not | */quic-connection-ids-wrong-source
server | is not allowed for clients | */quic-parameters-valid-servers-reset-token
server | ack_delay_exponent must be | */quic-parameters-valid-ack-delay-exponent
server | Clients must not send NEW_TOKEN | */quic-frame-place-new-token
server | Unexpected frame type | */finished/quic-frame-place-max-data
server | Maximum Streams cannot exceed | */quic-frame-encoding-max-streams
server | Too many active connection IDs | */quic-id-limit
"""
OWN = "/sent-signature-algorithms-order"  # which each of its hellos breaks


def check(side, *options, without=()):
    command = [*quic.aioquic_program(), *ARGUMENTS[side], *without]
    done = call("check", side, "--quic", "--json", *options, "--", *command)
    rows = map(json.loads, done.stdout.splitlines())
    return {row["scenario"]: row["result"] for row in rows if not row["scenario"].endswith(OWN)}


def assert_sound(results):
    """It takes whatever is legal, and refuses every wrong proof."""
    counts = Counter(results.values())
    assert len(results) - counts["skipped"] >= 200 and counts["pass"] >= 200, counts
    assert not counts.keys() & {"refused", "hung", "crashed", "untested"}, counts
    assert all(name.endswith(OWN) for name in results if results[name] == "violated")
    proofs = ("/finished", "/binder", "/record-mac", "/signature-ecdsa", "/quic-retry-tag")
    assert {result for name, result in results.items() if name.endswith(proofs)} == {"pass"}


def test_every_scenario_against_its_server():
    assert_sound(check("server", "--jobs", "6", "--timeout", "6"))


def test_every_scenario_against_its_client(client_files):
    """In this process, since to start it anew each time takes minutes."""
    quic.aioquic_program()
    from tests.support.peers import aioquic_peer

    def connect(target):
        options = Namespace(side="client", port=target.address[1], versions="12", early=True)
        options.ca, options.cert, options.key = target.ca_file, target.cert_file, None
        if "configuration" not in target.state:
            target.state["configuration"] = aioquic_peer.configure(options)
        with socket.socket(type=socket.SOCK_DGRAM) as sock:
            sock.bind(("127.0.0.1", 0))
            aioquic_peer.ask(sock, options, target.state["configuration"], seconds=6)

    runner = Runner(FunctionClient(connect, client_files, 6, QUIC), jobs=4)
    outcomes = runner.run(battery("client", over={"quic": True}), lambda: None)
    results = {outcome.scenario.name: outcome.verdict for outcome in outcomes}
    # aioquic 1.10 raises OverflowError as it builds a hello with that ticket.
    results.pop("quic/new-session-ticket/survives-longest-ticket-offered-again")
    assert_sound(results)


@pytest.mark.parametrize("row", CHECKS.strip().splitlines())
def test_a_check_that_is_taken_out_is_missed(row):
    """That each passes with the check is part of the next test."""
    side, text, scenario = row.split(" | ")
    assert list(check(side, "--only", scenario, without=["--without", text]).values()) == [
        "accepted"
    ]


@pytest.mark.parametrize("side", ARGUMENTS)
def test_with_those_checks_they_pass(side):
    rows = [row.split(" | ") for row in CHECKS.strip().splitlines() if row.startswith(side)]
    results = check(side, *(f"--only={scenario}" for _, _, scenario in rows))
    assert list(results.values()) == ["pass"] * len(rows)


def test_the_fixtures(pytester):
    pytester.makepyfile(
        f"""
        import subprocess
        from tests.support.peers import common, quic

        def test_client(quic_client_scenario):
            def connect(target):
                command = [*{quic.aioquic_program()}, "client", str(target.address[1])]
                subprocess.run([*command, "--ca", target.ca_file], check=True, timeout=60)

            quic_client_scenario.run(connect)

        def test_server(quic_server_scenario):
            with quic.aioquic_server(common.Setup(quic_server_scenario.ca_file)) as address:
                quic_server_scenario.run(address)
        """
    )
    chosen = "finished/finished] or quic-frame-encoding-empty-token"  # aioquic takes the second
    pytester.runpytest_inprocess("-k", chosen).assert_outcomes(passed=2, failed=1)


def test_a_silent_server_that_has_taken_the_flaw_does_not_pass(tmp_path):
    """ngtcp2 may drop the second in silence (RFC 9000 §11.1). It acknowledges the first."""
    program("gtlsserver")
    names = "quic-crypto-level-left-over", "quic-frame-encoding-unknown"
    options = (f"--only=*/client-hello/{name}" for name in names)
    rows = check_libraries.check("ngtcp2-server-quic", tmp_path, *options)
    assert [(row["result"], row["alert"]) for row in rows] == [("accepted", None), ("pass", None)]
