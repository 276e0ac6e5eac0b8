"""The doubles against Mbed TLS, which fails on a record that lacks its connection id."""

import os
import subprocess
from pathlib import Path

import pytest

import tlsreplay
from tests.support import PEERS, program
from tests.support.peers.common import Process

pytestmark = pytest.mark.thorough

MBEDTLS = Path(os.environ.get("TLSREPLAY_MBEDTLS", f"{PEERS}-mbedtls"))
OPTIONS = {"dtls": "1.2", "psks": {"id": b"key"}, "connection_id": b"ours".hex()}
SUITES = ["PSK-AES128-GCM-SHA256", "PSK-AES128-CBC-SHA"]


@pytest.fixture(scope="module")
def peer(tmp_path_factory):
    if not (MBEDTLS / "include").is_dir():
        pytest.skip("needs Mbed TLS; set TLSREPLAY_MBEDTLS")
    source = Path(__file__).parents[1] / "support" / "peers" / "mbedtls_cid.c"
    path = tmp_path_factory.mktemp("mbedtls") / "peer"
    flags = [f"-I{MBEDTLS}/include", f"-L{MBEDTLS}/lib", f"-Wl,-rpath,{MBEDTLS}/lib"]
    flags += ["-lmbedtls", "-lmbedx509", "-lmbedcrypto"]
    subprocess.run([program("cc"), source, "-o", path, *flags], check=True)
    return path


def assert_ids_were_used(result, process):
    assert (result.problem, result.report.status, result.peer_data) == (
        None,
        "verified",
        b"hello\n",
    )
    assert process.expect(rb"id is (\w*)\n")[1] == b"ours"
    ids = {flow.data[11:14] for flow in result.transcript.flows if flow.data[0] == 25}
    assert ids == {b"abc", b"our"}


@pytest.mark.parametrize("suite", SUITES)
def test_its_client(peer, suite):
    with (
        tlsreplay.Server(cipher=suite, **OPTIONS) as server,
        Process(peer, "client", server.address[1], ready=rb"id is") as process,
    ):
        assert_ids_were_used(server.wait(), process)


@pytest.mark.parametrize("suite", SUITES)
def test_its_server(peer, suite):
    with Process(peer, "server", 0, ready=rb"listening") as process:
        address = "127.0.0.1", int(process.expect(rb"on (\d+)\n")[1])
        with tlsreplay.Client(None, address, cipher=suite, **OPTIONS) as client:
            assert_ids_were_used(client.wait(), process)
