"""The built-in sides against real DTLS libraries, also on a path that loses datagrams."""

from contextlib import nullcontext
from typing import NamedTuple

import pytest

import tlsreplay
from tests.support import TRANSCRIPTS, call, capabilities, sampled
from tests.support.peers import dtls
from tests.support.peers.common import REQUEST, Setup, self_signed

PEERS = [("openssl", "1.2"), ("gnutls", "1.2"), ("dtls13", "1.3")]


class Case(NamedTuple):
    name: str
    options: dict
    loses: object = None  # which of the peer's datagrams


def first(datagram):
    return True


def encrypted(datagram):
    """Whether it holds a ChangeCipherSpec or starts with a record of DTLS 1.3."""
    return datagram[0] & 0xE0 == 0x20 or b"\x14\xfe\xfd\0\0" in datagram


def faults(*specs):
    return [Case(spec, {"faults": spec}) for spec in specs]


def cases(hello, *more):
    always = [
        Case("plain", {}),
        Case("small-datagrams", {"mtu": 256, "client_auth": True}),
        *faults(f"lose-flight:{hello}#1"),
        Case("its-first-datagram-is-lost", {}, first),
    ]
    others = [
        *faults("lose-flight:Finished", "lose:Finished", "reorder:Finished", "duplicate:Finished"),
        Case("its-finished-is-lost", {}, encrypted),
        *more,
    ]
    every = always + [pytest.param(case, marks=pytest.mark.thorough) for case in others]
    return pytest.mark.parametrize("case", every, ids=lambda case: case.name)


def assert_completed(result, version, signatures=1):
    report = result.report
    assert result.problem is None
    assert (report.status, report.outcome, report.finished) == ("verified", "completed", 2)
    assert (result.version, result.peer_data) == (f"DTLSv{version}", REQUEST)
    assert report.signatures == signatures


def path_to(server, sender, case):
    return dtls.losing(server, sender, case.loses) if case.loses else nullcontext(server)


@pytest.mark.parametrize(("peer", "version"), PEERS)
@cases("ServerHello", Case("cookie", {"retry": True}), *faults("reorder:Certificate"))
def test_a_real_client(peer, version, case):
    with tlsreplay.Server(dtls=version, data="echo", **case.options) as server:
        with path_to(server.address, "client", case) as address:
            getattr(dtls, f"{peer}_client")(address, Setup(server.ca_file))
            result = server.wait()
        assert_completed(result, version, 1 + ("client_auth" in case.options))


@pytest.mark.parametrize(("peer", "version"), PEERS)
@cases("ClientHello")
def test_a_real_server(peer, version, case):
    with tlsreplay.Client(dtls=version, trust=self_signed("RSA"), **case.options) as client:
        setup = Setup(client.ca_file, client_auth="client_auth" in case.options)
        with (
            getattr(dtls, f"{peer}_server")(setup) as server,
            path_to(server, "server", case) as address,
        ):
            assert_completed(client.connect(address).wait(), version, 1 + setup.client_auth)


FILES = [
    ("openssl", "dtls12-mbedtls-connection-id.txt"),
    pytest.param("gnutls", "dtls12-mbedtls-lost-cookie.txt", marks=pytest.mark.thorough),
    pytest.param("dtls13", "dtls13-openssl-lost-flight.txt", marks=pytest.mark.thorough),
]


@pytest.mark.parametrize(("peer", "name"), FILES)
def test_a_real_client_and_a_file(peer, name):
    with tlsreplay.Server(TRANSCRIPTS / "dtls" / "recorded" / name, data="echo") as server:
        getattr(dtls, f"{peer}_client")(server.address, Setup(server.ca_file))
        result = server.wait()
    assert (result.problem, result.report.status, result.peer_data) == (None, "verified", REQUEST)


@pytest.mark.parametrize("version", sampled(["1.2", "1.3"], every=2))
def test_a_real_server_and_a_file(version):
    with tlsreplay.Client(dtls=version) as first, dtls.dtls13_server(Setup(first.ca_file)) as to:
        recorded = first.connect(to).wait().transcript
        with tlsreplay.Client(recorded, to) as again:
            result = again.wait()
    assert_completed(result, version)
    assert result.transcript != recorded


def test_dtls_1_0_with_openssl():
    with tlsreplay.Server(dtls="1.0", data="echo") as server:
        dtls.openssl_client(server.address, Setup(server.ca_file))
        assert_completed(server.wait(), "1.0")
    with tlsreplay.Client(dtls="1.0") as client, dtls.openssl_server(Setup(client.ca_file)) as to:
        assert_completed(client.connect(to).wait(), "1.0")


@pytest.mark.parametrize("version", ["1.2", "1.3"])
def test_resumption_in_both_roles(version):
    with tlsreplay.Server(dtls=version, data="echo") as server:
        dtls.dtls13_client(server.address, Setup(server.ca_file, connections=2))
        assert sorted(server.wait().resumed for _ in range(2)) == [False, True]
    client = tlsreplay.Client(dtls=version, resume=True)
    with client, dtls.dtls13_server(Setup(client.ca_file)) as address:
        result = client.connect(address).wait()
        assert result.resumed
        assert_completed(result, version, signatures=0)


@pytest.mark.thorough
def test_post_handshake_authentication_in_both_roles():
    with tlsreplay.Server(dtls="1.3", data="echo", then="post-handshake-auth") as server:
        dtls.dtls13_client(server.address, Setup(server.ca_file), "--late-auth")
        reports = [server.wait().report]
    with tlsreplay.Client(dtls="1.3", client_auth=True) as client:
        setup = Setup(client.ca_file, client_auth=True)
        with dtls.dtls13_server(setup, "--late-auth") as address:
            reports.append(client.connect(address).wait().report)
    for report in reports:
        assert (report.status, report.alert) == ("verified", None)
        assert (report.signatures, report.finished) == (2, 3)


@pytest.mark.thorough
def test_early_data_in_both_roles():
    with tlsreplay.Server(dtls="1.3", data="echo", early_data=b"early\n") as server:
        dtls.dtls13_client(server.address, Setup(server.ca_file, connections=2), "--early")
        results = [max((server.wait() for _ in range(2)), key=lambda result: result.resumed)]
    client = tlsreplay.Client(dtls="1.3", early_data=b"early\n", group="X25519MLKEM768")
    with client, dtls.dtls13_server(Setup(client.ca_file), "--early") as address:
        results.append(client.connect(address).wait())
    for result in results:
        assert (result.report.status, result.report.outcome) == ("verified", "completed")
        assert result._analysis.conversation.first.early_data_accepted
        assert result.report.data("client").startswith(b"early\n")


def test_key_updates_in_both_roles():
    options = {"dtls": "1.3", "then": "key-update"}
    with tlsreplay.Server(data="echo", **options) as server:
        dtls.dtls13_client(server.address, Setup(server.ca_file))
        assert_completed(server.wait(), "1.3")
    with tlsreplay.Client(**options) as client, dtls.dtls13_server(Setup(client.ca_file)) as to:
        assert_completed(client.connect(to).wait(), "1.3")


@pytest.mark.parametrize("commands", sampled(["server", "client", "client server"], every=2))
def test_regen_records_commands_over_udp(commands, tmp_path):
    program = dtls.dtls13_program()
    sides = {
        "client": [*program, "client", "{port}", "--ca", "{ca}"],
        "server": [*program, "server", "{port}", "--cert", "{cert}", "--key", "{key}"],
    }
    lines = ["version = 1", "[[case]]", 'file = "a.txt"', "udp = true"]
    for side, command in sides.items():
        lines.append(f"{side}.command = {command}" if side in commands else f'{side}.dtls = "1.3"')
    (tmp_path / "manifest.toml").write_text("\n".join(lines))
    result = call("regen", tmp_path)
    assert result.returncode == 0, result.output
    assert "1 unchanged" in call("regen", "--check", tmp_path).stdout
    report = tlsreplay.verify(tlsreplay.load(tmp_path / "a.txt"))
    assert (report.status, report.outcome, report.version) == ("verified", "completed", "DTLSv1.3")


@pytest.mark.parametrize(
    ("flag", "verdict"), [("-verify_return_error", "pass"), ("-4", "accepted")]
)
def test_check_tells_whether_a_client_verifies(flag, verdict):
    client = [capabilities.openssl(), "s_client", "-dtls", "-connect", "127.0.0.1:{port}", flag]
    only = "--only", "*/certificate-dates-expired"
    result = call("check", "client", "--dtls", "1.2", "-v", *only, "--", *client, "-CAfile", "{ca}")
    assert f"dtls12/certificate/certificate-dates-expired: {verdict}" in result.stdout
    assert result.returncode == (verdict != "pass")


@pytest.mark.thorough
def test_check_starts_a_server_and_takes_its_silence_for_a_refusal():
    server = [*dtls.dtls13_program(), "server", "{port}", "--cert", "{cert}", "--key", "{key}"]
    only = "--only", "*/finished/record-mac", "--only", "*/finished/finished"
    result = call("check", "server", "--dtls", "1.3", "-v", *only, "--", *server)
    assert result.stdout.splitlines()[-3:] == [
        "dtls13/finished/finished: pass: it refused with decrypt_error",
        "dtls13/finished/record-mac: pass: it did not go on, and sent no alert",
        "2 scenarios: 2 pass",
    ]
