"""Encrypted Client Hello between the built-in sides and Go or OpenSSL 4, in both roles."""

import base64
import subprocess

import pytest

import tlsreplay
from tests.support import capabilities, ech_keys
from tests.support.ech_keys import PUBLIC_NAME, ech_key
from tests.support.peers import go
from tests.support.peers.common import REPLY, REQUEST, Process, Setup, self_signed

ECHOED = (("client", REQUEST), ("server", REQUEST))
FLOWS = {"plain": {}, "retry": {"retry": True}, "resumed": {"resume": True}}


def assert_accepted(result, options):
    """From its own key log alone."""
    report = result.report
    assert result.problem is None
    assert (report.status, report.outcome) == ("verified", "completed"), report
    outer = report.messages[0]
    assert outer.message.server_name == PUBLIC_NAME.encode()
    assert outer.inner.message.server_name == b"localhost"
    assert result._analysis.conversation.first.uses_inner_hello
    assert result.resumed == bool(options.get("resume") or options.get("early_data"))
    assert any(entry.name == "HelloRetryRequest" for entry in report.messages) == (
        "retry" in options
    )
    if options.get("early_data"):
        assert any(entry.name == "EndOfEarlyData" for entry in report.messages)


def assert_rejected(result):
    report = result.report
    assert (report.status, report.alert) == ("verified", ("client", "ech_required")), report


# Go

GO_CASES = [
    *(pytest.param(ech_keys.X25519, (1, 1), flow, id=name) for name, flow in FLOWS.items()),
    pytest.param(ech_keys.P384, (2, 2), {"retry": True, "resume": True}, id="P-384"),
    pytest.param(ech_keys.MLKEM768, (0x11, 3), {"retry": True}, id="ML-KEM and SHAKE"),
]


@pytest.mark.parametrize(("kem", "suite", "options"), GO_CASES)
def test_go_is_the_client(kem, suite, options, tmp_path):
    key, connections = ech_key(kem, [suite]), 1 + ("resume" in options)
    group = {"group": "secp384r1"} if "retry" in options else {}
    with tlsreplay.Server(keys=key.saved(tmp_path), strict=True, send=REPLY, **group) as server:
        setup = Setup(server.ca_file, connections=connections)
        go.client(server.address, setup, "-ech-configs", key.config_list.hex())
        results = [server.wait() for _ in range(connections)]
    assert_accepted(max(results, key=lambda result: result.resumed), options)


def client_of(path, options):
    """Either server would ask for a post-quantum share, if the client's groups allowed it."""
    group = {} if "retry" in options else {"group": "x25519"}
    return tlsreplay.Client(ech_config=path, sni="localhost", **group, **options)


def go_server(client, key, **options):
    setup = Setup(client.ca_file, ECHOED, **options)
    return go.server(setup, "-ech-configs", key.config_list.hex(), "-ech-key", key.private.hex())


@pytest.mark.parametrize(("kem", "suite", "options"), GO_CASES)
def test_go_is_the_server(kem, suite, options, tmp_path):
    key = ech_key(kem, [suite], longest_name=64)
    with (
        client_of(key.saved(tmp_path), options) as client,
        go_server(client, key, connections=1 + ("resume" in options)) as address,
    ):
        assert_accepted(client.connect(address).wait(), options)


@pytest.mark.thorough
@pytest.mark.parametrize("options", [{"group": "x25519"}, {"retry": True}], ids=str)
def test_go_confirms_as_a_backend_server(options):
    inner = "add-extension:ClientHello#1:encrypted_client_hello=01"
    client = tlsreplay.Client(tls="1.3", faults=inner, expect="accepted", **options)
    with client, go_server(client, ech_key()) as address:
        report = tlsreplay.verify(client.connect(address).wait().transcript, strict=True)
    assert (report.status, report.outcome) == ("verified", "completed"), report


def test_go_checks_the_public_name_and_then_requires_ech():
    """With a certificate for another name it would send bad_certificate."""
    with tlsreplay.Server(ech=True) as server:
        with pytest.raises(AssertionError, match="server rejected ECH"):
            stale = ech_key().config_list.hex()
            go.client(server.address, Setup(server.ca_file), "-ech-configs", stale)
        assert_rejected(server.wait())


def test_go_rejects_a_stale_config_and_sends_its_own():
    key = ech_key()
    with (
        tlsreplay.Client(ech=True) as client,
        pytest.raises(AssertionError, match="encrypted client hello required"),
        go_server(client, key) as address,
    ):
        result = client.connect(address).wait()
    assert_rejected(result)
    assert result.problem.endswith(base64.b64encode(key.config_list).decode())


# OpenSSL

OPENSSL_CASES = [
    *(pytest.param("x25519,1,1", flow, id=name) for name, flow in FLOWS.items()),
    pytest.param("x25519,1,1", {"early_data": "early\n"}, id="0-RTT"),
    pytest.param("x448,3,3", {"retry": True, "resume": True}, id="X448"),
    pytest.param("p-521,2,2", {}, id="P-521"),
]


def openssl_key(folder, suite="x25519,1,1"):
    """The file that `openssl ech` writes, and its ECHConfigList in base64."""
    path = folder / "ech.pem"
    command = [capabilities.openssl_with_ech(), "ech", "-public_name", PUBLIC_NAME]
    subprocess.run([*command, "-suite", suite, "-out", path], check=True, timeout=60)
    return path, "".join(path.read_text().split("-----")[-3].split())


def s_client(server, *flags):
    command = capabilities.openssl_with_ech(), "s_client", "-CAfile", server.ca_file
    command += "-connect", "{}:{}".format(*server.address), "-servername", "localhost"
    return Process(*command, "-verify_return_error", *flags, ready=rb"CONNECTED")


@pytest.mark.parametrize(("suite", "options"), OPENSSL_CASES)
def test_openssl_is_the_client(suite, options, tmp_path):
    path, configs = openssl_key(tmp_path, suite)
    session, early = tmp_path / "session", tmp_path / "early"
    connections = [["-sess_out", session]]
    if "resume" in options:
        connections.append(["-sess_in", session])
    if "early_data" in options:
        early.write_text(options["early_data"])
        connections.append(["-sess_in", session, "-early_data", early])
    group = {"group": "secp384r1"} if "retry" in options else {}
    with tlsreplay.Server(keys=path, **group) as server:
        for flags in connections:
            with s_client(server, "-ech_config_list", configs, *flags) as process:
                process.expect(rb"ECH: success: 1")
                process.take_turns("client", ECHOED)
                process.process.stdin.close()
                result = server.wait()
    assert_accepted(result, options)


def s_server(path, connections, *flags):
    command = capabilities.openssl_with_ech(), "s_server", "-accept", "127.0.0.1:0"
    command += "-cert", self_signed("RSA"), "-ech_key", path, "-naccept", connections
    return Process(*command, *flags, ready=rb"ACCEPT")


def address_of(process):
    return "127.0.0.1", int(process.expect(rb"ACCEPT 127.0.0.1:(\d+)\n")[1])


@pytest.mark.parametrize(("suite", "options"), OPENSSL_CASES)
def test_openssl_is_the_server(suite, options, tmp_path):
    path, _ = openssl_key(tmp_path, suite)
    # It cannot both answer by itself and take early data, so there the client only says its part.
    flags = ["-early_data"] if "early_data" in options else ["-rev"]
    with (
        s_server(path, 2, *flags) as process,
        client_of(path, options) as client,
    ):
        assert_accepted(client.connect(address_of(process)).wait(), options)


def test_openssl_takes_our_retry_configs():
    with tlsreplay.Server(ech=True) as server:
        stale = base64.b64encode(ech_key().config_list).decode()
        with s_client(server, "-ech_config_list", stale) as process:
            process.expect(rb"Got 1 retry-configs")
        assert_rejected(server.wait())


@pytest.mark.parametrize("flags", [[], ["-ech_greaseretries"]], ids=["real", "GREASE"])
def test_openssl_rejects_a_stale_config_and_passes_over_grease(flags, tmp_path):
    with s_server(openssl_key(tmp_path)[0], 2, "-rev", *flags) as process:
        address = address_of(process)
        with tlsreplay.Client(address=address, ech=True) as client:
            assert_rejected(client.wait())
        with tlsreplay.Client(address=address, ech_grease=True) as client:
            result = client.wait()
    assert (result.problem, result.report.status) == (None, "verified")
