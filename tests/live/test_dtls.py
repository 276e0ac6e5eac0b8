"""The doubles over UDP sockets, from Python and from the command line."""

import json
import socket

import pytest

import tlsreplay
from tests.support import COMMAND, call
from tests.support.programs import finished, read_until, started


def test_one_port_serves_many_clients_at_once_and_ignores_what_is_not_dtls(tls_server, tls_client):
    server = tls_server(dtls="any")
    with socket.socket(type=socket.SOCK_DGRAM) as stray:
        for data in b"", b"not DTLS":
            stray.sendto(data, server.address)
    versions = ["1.2", "1.3"] * 3
    clients = [
        tls_client(None, server.address, dtls=v, send=f"{n}") for n, v in enumerate(versions)
    ]
    assert [client.wait().version for client in clients] == [f"DTLSv{v}" for v in versions]
    assert sorted(server.wait().peer_data for _ in clients) == [b"%d" % n for n in range(6)]
    server.close()
    assert len(server.results) == 6


def test_the_port_is_free_once_the_server_is_closed():
    with tlsreplay.Server(dtls="1.2") as server:
        address = server.address
    with socket.socket(type=socket.SOCK_DGRAM) as sock:
        sock.bind(address)
        assert sock.getsockname() == address


def test_a_closed_port_and_a_silent_one_are_told_apart():
    with socket.socket(type=socket.SOCK_DGRAM) as sock:
        sock.bind(("127.0.0.1", 0))
        command = "connect", "{}:{}".format(*sock.getsockname()), "--dtls", "1.2", "--timeout"
        silent = call(*command, "0.2")
    assert silent.returncode == 1 and "waiting for the server's ServerHello" in silent.output
    assert "nothing listens on that UDP port" in call(*command, "30").output


@pytest.mark.parametrize(
    ("fault", "expected"), [("reorder:Certificate", "accepted"), ("corrupt:Finished", "refused")]
)
@pytest.mark.thorough
def test_serve_with_json_and_expect(fault, expected, tmp_path):
    command = "serve", "--once", "--dtls", "1.3", "--listen", "127.0.0.1:0", "--json"
    with started(*COMMAND, *command, "--fault", fault, "--expect", expected) as child:
        address = json.loads(read_until(child, "\n"))["listening"]
        call("connect", address, "--dtls", "1.3", "--record", tmp_path / "a.txt")
        code, output = finished(child)
    assert (code, json.loads(output)["reaction"]) == (0, expected)
    assert tlsreplay.verify(tlsreplay.load(tmp_path / "a.txt")).version == "DTLSv1.3"


def test_record_runs_a_client(tmp_path):
    client = *COMMAND, "connect", "127.0.0.1:{port}", "--dtls", "1.2", "--trust", "{ca}"
    assert call("record", tmp_path / "a.txt", "--dtls", "1.2", "--", *client).returncode == 0
    report = tlsreplay.verify(tlsreplay.load(tmp_path / "a.txt"))
    assert (report.status, report.outcome, report.transport) == ("verified", "completed", "dtls")
