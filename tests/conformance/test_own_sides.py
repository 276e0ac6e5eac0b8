"""Our own strict sides pass every scenario over sockets, and its printed command says the same."""

import shlex

import pytest

import tlsreplay
from tests.support import call, sampled
from tlsreplay.conformance.clients import FunctionClient
from tlsreplay.conformance.report import CheckReport
from tlsreplay.conformance.runner import Runner, battery
from tlsreplay.conformance.servers import RunningServer
from tlsreplay.double.connection import converse
from tlsreplay.double.factory import make_factory
from tlsreplay.live import running, sockets
from tlsreplay.live.peerfiles import ca_pem

# Our server answers these only if it plays a recording that does: each with its offer and answer.
ANSWERS = {
    "heartbeat": ("01", "01"),
    "max_fragment_length": ("04", "04"),
    "server_name": ("000c000009" + b"localhost".hex(), ""),
}


def able(scenario, ca):
    """The options with which the other side has all that the scenario needs."""
    options, faults = scenario.peer_setup
    return {
        "strict": True,
        "trust": ca,
        "faults": list(map(str, faults)),
        "sni": "localhost",
    } | options


def insisted_on(scenario):
    """What every double needs for a client that asks for ECH, or for another name."""
    options = scenario.peer_setup.options
    return {
        name: options[name]
        for name in ("sni", "ech")
        if options.get(name, "localhost") != "localhost" and scenario.side == "server"
    }


# A double renegotiates with an old peer, and resumes under any name, so that recordings of those
# can be played. It has one CA for all names.
LENIENT = ["renegotiation-bound", "*/resumption-server-name-other-name", "*-under-other-name"]


def scenarios_for(side):
    chosen = sampled(battery(side, skip=LENIENT), 65)
    return pytest.mark.parametrize("scenario", chosen, ids=lambda each: each.name)


def recording_for(scenario):
    """One in which the server answers the extension that the scenario needs, if it needs one."""
    for name in ANSWERS.keys() & scenario.needs:
        (offer, answer), tls = ANSWERS[name], scenario.setup.options["tls"]
        holder = "EncryptedExtensions" if tls == "1.3" else "ServerHello"
        offering = f"add-extension:ClientHello:{name}={offer}"
        client = make_factory("client", None, tls=tls, faults=offering)
        faults = f"add-extension:{holder}:{name}={answer}"
        server = make_factory("server", None, tls=tls, faults=faults)
        return converse(client.connection(), server.connection())[1].transcript
    return None


@scenarios_for("client")
def test_our_client(scenario, client_files):
    options = able(scenario, client_files.ca())
    if "server_name" in scenario.lacks:
        del options["sni"]

    def client(target):
        factory = target.state.setdefault("factory", make_factory("client", None, **options))
        result = running.run(sockets.dial(target.address, 30), factory.connection(), 30)
        assert result.peer_data and not result.peer_alert

    peer = FunctionClient(client, client_files, 30)
    peer.options |= insisted_on(scenario)
    outcome = Runner(peer).run_one(scenario)
    assert outcome.verdict == "pass", outcome.detail


@scenarios_for("server")
def test_our_server(scenario, tmp_path):
    # Its seed stands for the user who has the server trust the CA of the printed command.
    authorities = (make_factory("client", None, seed=seed) for seed in (None, "check"))
    (tmp_path / "trusted.pem").write_text("".join(map(ca_pem, authorities)))
    recording = recording_for(scenario)
    options = able(scenario, tmp_path / "trusted.pem") | ({"data": "echo"} if recording else {})
    server = tlsreplay.Server(recording, **options, expect_failure=False)
    try:
        peer = RunningServer(server.address, 30, {})
        peer.prepare()
        outcome = Runner(peer).run_one(scenario)
        assert outcome.verdict == "pass", outcome.detail
        report = CheckReport("", [outcome], peer.options, "{}:{}".format(*server.address))
        rerun = call(*shlex.split(report.reproduction(outcome))[1:], cwd=tmp_path)
        assert rerun.returncode == 0, rerun.output
    finally:
        server.close()
