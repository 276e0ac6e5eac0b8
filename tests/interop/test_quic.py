"""The built-in sides against real QUIC libraries, also on a path that loses datagrams."""

from contextlib import nullcontext

import pytest

import tlsreplay
from tests.support import call
from tests.support.peers import dtls, quic
from tests.support.peers.common import REQUEST, Setup, self_signed

pytestmark = pytest.mark.thorough


def first(datagram):
    return True


def with_handshake_packet(datagram):
    """In version 1. It may follow an Initial packet."""
    return any(part and part[-1] & 0xB0 == 0xA0 for part in datagram.split(b"\0\0\0\1")[:-1])


def cases(hello, **more):
    """Each has the double's options, and which of the peer's datagrams is lost."""
    named = {
        "plain": ({}, None),
        "client-auth": ({"client_auth": True}, None),
        "key-update": ({"then": "key-update"}, None),
        "hello-retry": ({"retry": True}, None),
        "our-hello-is-lost": ({"faults": f"lose-flight:{hello}#1"}, None),
        "our-finished-is-lost": ({"faults": "lose-flight:Finished"}, None),
        "its-first-datagram-is-lost": ({}, first),
        "its-handshake-packet-is-lost": ({}, with_handshake_packet),
        **{name: (options, None) for name, options in more.items()},
    }
    return pytest.mark.parametrize(("options", "loses"), named.values(), ids=named)


def path_to(server, sender, loses):
    return dtls.losing(server, sender, loses) if loses else nullcontext(server)


def assert_completed(result, options=(), signatures=1):
    report = result.report
    assert result.problem is None
    assert (report.status, report.outcome, report.transport) == ("verified", "completed", "quic")
    assert (report.signatures, report.finished) == (signatures + ("client_auth" in options), 2)
    assert REQUEST in result.peer_data or (result.alpn == "h3" and result.peer_data)
    own = [found for found in report.findings if found.rule and found.sender == result._side]
    assert own == []
    updated = {e.sender for e in report.messages if "key update 1" in (e.message.caption or "")}
    assert len(updated) == 2 * ("then" in options)


@pytest.mark.parametrize("peer", ["aioquic", "ngtcp2", "openssl"])
@cases("ServerHello", retry={"validate_address": True})
def test_a_real_client(peer, options, loses):
    with tlsreplay.Server(quic=True, data="echo", **options) as server:
        with path_to(server.address, "client", loses) as address:
            getattr(quic, f"{peer}_client")(address, Setup(server.ca_file))
            result = server.wait()
        assert_completed(result, options)


@pytest.mark.parametrize("peer", ["aioquic", "ngtcp2"])
@cases("ClientHello")
def test_a_real_server(peer, options, loses):
    with tlsreplay.Client(quic=True, trust=self_signed("RSA"), **options) as client:
        setup = Setup(client.ca_file, client_auth="client_auth" in options)
        with (
            getattr(quic, f"{peer}_server")(setup) as server,
            path_to(server, "server", loses) as address,
        ):
            assert_completed(client.connect(address).wait(), options)


@pytest.mark.parametrize(("peer", "flag"), [("aioquic", "--retry"), ("ngtcp2", "-V")])
def test_a_server_that_sends_a_retry(peer, flag):
    client = tlsreplay.Client(quic=True)
    with client, getattr(quic, f"{peer}_server")(Setup(client.ca_file), flag) as address:
        result = client.connect(address).wait()
    assert_completed(result)
    assert "Retry" in [entry.name for entry in result.report.messages]


def test_version_2_in_both_roles():
    with tlsreplay.Server(quic=True, data="echo", validate_address=True) as server:
        quic.aioquic_client(server.address, Setup(server.ca_file), "--versions", "2")
        results = [server.wait()]
    client = tlsreplay.Client(quic=True, quic_version=2)
    with client, quic.aioquic_server(Setup(client.ca_file), "--retry") as address:
        results.append(client.connect(address).wait())
    for result in results:
        assert_completed(result)
        assert result.transcript.flows[0].data[1:5].hex() == "6b3343cf"


def test_a_client_follows_our_version_negotiation():
    with tlsreplay.Server(quic=True, data="echo", quic_version=2) as server:
        quic.aioquic_client(server.address, Setup(server.ca_file), "--versions", "12")
        result = server.wait()
    assert_completed(result)
    assert "Version Negotiation" in [entry.name for entry in result.report.messages]


def test_early_data_in_both_roles():
    with tlsreplay.Server(quic=True, data="echo") as server:
        quic.aioquic_client(server.address, Setup(server.ca_file, connections=2), "--early")
        results = [max((server.wait() for _ in range(2)), key=lambda result: result.resumed)]
    for peer in quic.aioquic_server, quic.ngtcp2_server:
        client = tlsreplay.Client(quic=True, early_data=REQUEST, group="x25519")
        with client, peer(Setup(client.ca_file)) as address:
            results.append(client.connect(address).wait())
    for result in results:
        assert_completed(result, signatures=0)
        assert result._analysis.conversation.first.early_data_accepted


def test_more_data_than_the_peer_s_limits_allow_at_first():
    text = REQUEST * 300_000
    client = tlsreplay.Client(quic=True, send=text, timeout=60)
    with client, quic.aioquic_server(Setup(client.ca_file)) as address:
        result = client.connect(address).wait()
    assert (result.problem, result.report.status) == (None, "verified")
    assert result.report.data("client") == text


@pytest.mark.parametrize("commands", ["server", "client"])
def test_regen_records_a_command_with_a_built_in_side(commands, tmp_path):
    program = quic.aioquic_program()
    sides = {
        "client": [*program, "client", "{port}", "--ca", "{ca}"],
        "server": [*program, "server", "{port}", "--cert", "{cert}", "--key", "{key}"],
    }
    lines = ["version = 1", "[[case]]", 'file = "a.txt"']
    for side, command in sides.items():
        lines.append(f"{side}.command = {command}" if side in commands else f"{side}.quic = true")
    (tmp_path / "manifest.toml").write_text("\n".join(lines))
    result = call("regen", tmp_path)
    assert result.returncode == 0, result.output
    assert "1 unchanged" in call("regen", "--check", tmp_path).stdout
    assert tlsreplay.verify(tlsreplay.load(tmp_path / "a.txt")).transport == "quic"
