"""The printed `serve` command exits 0 just if the scenario passed. test_own_sides has `connect`."""

import json
import shlex
import subprocess
from base64 import b64decode
from contextlib import suppress

import pytest

from tests.support import COMMAND, call, program
from tests.support.checked_peers import ssl_client
from tests.support.programs import finished, port_after, read_until, started
from tlsreplay.conformance.clients import FunctionClient, Target
from tlsreplay.conformance.judge import Outcome
from tlsreplay.conformance.report import CheckReport
from tlsreplay.conformance.rerun import both_halves
from tlsreplay.conformance.runner import Runner, battery
from tlsreplay.live.external import free_port

THOROUGH = {
    "tls13/finished/finished": "pass",
    "tls13/finished/finished-resumed": "pass",
    "tls13/certificate/certificate-name": "accepted",
    "tls13/certificate/legal-coalesced": "pass",
    "tls12/application-data/record-size": "pass",
    "tls13/key-update/message-decodes-long": "wrong-alert",
}


def client(target):
    ssl_client(target, verify=False)


@pytest.mark.parametrize(
    ("name", "verdict"),
    [
        ("tls12/application-data/alert-severity", "tolerated"),
        *(pytest.param(*row, marks=pytest.mark.thorough) for row in THOROUGH.items()),
    ],
)
def test_serve(name, verdict, client_files, tmp_path):
    [scenario], peer = battery("client", [name]), FunctionClient(client, client_files, 30)
    outcome = Runner(peer).run_one(scenario)
    assert outcome.verdict == verdict
    words = shlex.split(CheckReport("", [outcome], peer.options).reproduction(outcome))
    with started(*COMMAND, *words[1:], cwd=tmp_path) as child:
        address, ca = ("127.0.0.1", port_after(child, "listening on ")), tmp_path / "ca.pem"
        target = Target(address=address, hostname="localhost", ca_file=ca, cert_file="", state={})
        for _ in range(scenario.connections):
            with suppress(OSError, AssertionError):
                client(target)
        if "--once" not in words:
            read_until(child, "the client refused")
            child.terminate()
        assert finished(child)[0] == (0 if verdict == "pass" else 1)


@pytest.mark.thorough
@pytest.mark.parametrize("side", ["client", "server"])
def test_both_halves_run_as_printed_with_their_certificates(side, tmp_path):
    """Neither peer checks dates, and each fails at once if one of its files is missing."""
    name, port = "tls13/certificate/certificate-dates-expired", str(free_port())
    peer = [program("openssl"), f"s_{side}", "-no_check_time", "-verify_return_error"]
    peer += "-CAfile", "{ca}", "-cert", "{cert}", "-key", "{key}"
    listens = "-accept", "127.0.0.1:{port}", "-Verify", "1", "-www"
    peer += listens if side == "server" else ("-connect", "127.0.0.1:{port}", "-quiet")
    row = json.loads(call("check", side, "--json", "--only", name, "--", *peer).stdout)
    assert row["result"] == "accepted"
    files, *halves = (shlex.split(line.replace("4433", port)) for line in row["rerun"])
    assert call(*files[1:], cwd=tmp_path).returncode == 0
    if side == "server":
        with started(*halves[0], cwd=tmp_path) as server:
            read_until(server, "ACCEPT")
            double = call(*halves[1][1:], cwd=tmp_path)
        code, said = double.returncode, double.stdout
    else:
        with started(*COMMAND, *halves[0][1:], cwd=tmp_path) as double:
            read_until(double, "listening on ")
            subprocess.run(halves[1], cwd=tmp_path, input=b"hi\n", capture_output=True, timeout=60)
            code, said = finished(double)[:2]
    assert code == 1 and "accepted" in said, said


def test_the_halves_of_a_peer_with_ech(tmp_path):
    [ours] = battery("server", ["tls13/client-hello/ech-binding"])
    [theirs] = battery("client", ["tls13/server-hello/ech-confirmation"])
    files, server, _ = both_halves(Outcome(ours, "accepted", ""), {}, ["peer", "{ech_key}"], "")
    assert call(*shlex.split(files)[1:], cwd=tmp_path).returncode == 0
    assert "ECHCONFIG" in (tmp_path / server.split()[1]).read_text()
    double, client = both_halves(Outcome(theirs, "accepted", ""), {}, ["peer", "{ech_config}"], "")
    assert "--seed" in double and b64decode(client.split()[1])[2:4] == b"\xfe\x0d"
