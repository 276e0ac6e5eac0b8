"""`record --udp`, between peers that play a forged conversation, and between real ones."""

import socket
import subprocess
import threading

import pytest

import tlsreplay
from tests.support import COMMAND, call, program
from tests.support.forger import C, S
from tests.support.identities import server_pem
from tests.support.programs import finished, started
from tests.support.quic_forger import Quic
from tlsreplay.errors import Error
from tlsreplay.formats.keylog import format_keylog
from tlsreplay.live.relay import DatagramRelay

LOOPBACK = "127.0.0.1", 0


@pytest.fixture
def peers():
    with (
        socket.socket(type=socket.SOCK_DGRAM) as client,
        socket.socket(type=socket.SOCK_DGRAM) as server,
    ):
        for sock in client, server:
            sock.bind(LOOPBACK)
            sock.settimeout(20)
        yield {C: client, S: server}


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr("tlsreplay.live.relay._SILENCE", 0.05)


def play(flows, peers, relay):
    """Each datagram must arrive, whole, before the next is sent."""
    targets = {C: relay}
    for sender, data in flows:
        peers[sender].sendto(data, targets[sender])
        received, source = peers[S if sender == C else C].recvfrom(0xFFFF)
        assert received == data
        targets.setdefault(S, source)


def test_everything_is_passed_on_and_each_connection_is_recorded(peers):
    first, second, done = Quic().connect(), Quic().retry().connect(), threading.Event()
    with DatagramRelay(LOOPBACK, peers[S].getsockname()) as relay:
        relay.has_client_left = done.is_set
        thread = threading.Thread(target=relay.run, args=(20,))
        thread.start()
        try:
            play([(C, b"not QUIC"), (C, b""), *first.flows, *second.flows], peers, relay.address)
        finally:
            done.set()
            thread.join()
        found = [recording.transcript for recording in relay.recordings([])]
    assert found == [first.transcript(), second.transcript()]


@pytest.mark.parametrize(
    ("data", "is_listening", "reason"),
    [
        (None, True, "waiting for a client"),
        (b"not QUIC", True, "no DTLS or QUIC hello"),
        (b"anything", False, "nothing listens"),
    ],
)
def test_nothing_to_record(peers, data, is_listening, reason):
    with (
        DatagramRelay(LOOPBACK, peers[S].getsockname()) as relay,
        pytest.raises(Error, match=reason),
    ):
        if not is_listening:
            peers[S].connect(peers[C].getsockname())  # the port stays ours, and refuses the relay
        if data:
            peers[C].sendto(data, relay.address)
        relay.run(5 if data else 0.05)
        relay.recordings([])


def test_udp_is_only_for_a_relay(tmp_path):
    result = call("record", tmp_path / "flow.txt", "--udp")
    assert result.returncode == 2 and "--udp is for a relay" in result.stderr


@pytest.mark.thorough
def test_the_command_ends_once_the_peers_are_silent(peers, tmp_path):
    quic, server = Quic().connect(), "{}:{}".format(*peers[S].getsockname())
    (tmp_path / "keys").write_text(format_keylog(quic.transcript().keylog))
    words = f"record flow.txt --udp --listen 127.0.0.1:0 --connect {server} --keylog keys".split()
    with subprocess.Popen([*COMMAND, *words], cwd=tmp_path, stdout=subprocess.PIPE) as relay:
        port = int(relay.stdout.readline().rpartition(b":")[2])
        play(quic.flows, peers, ("127.0.0.1", port))
        assert relay.wait(30) == 0
    assert tlsreplay.verify(tlsreplay.load(tmp_path / "flow.txt")).status == "verified"


def test_ngtcp2_with_a_retry_a_key_update_and_a_migration(peers, tmp_path):
    client, pem = program("gtlsclient"), server_pem(tmp_path)
    port = str(peers[S].getsockname()[1])
    peers[S].close()
    command = [program("gtlsserver"), "-q", "--validate-addr", "127.0.0.1", port, pem, pem]
    options = "-q --exit-on-all-streams-close --initial-rtt=20ms --key-update=50ms"
    options += " --change-local-addr=100ms --delay-stream=300ms 127.0.0.1 {port} https://localhost/"
    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.DEVNULL) as server:
        try:
            result = call(
                "record",
                tmp_path / "flow.txt",
                "--udp",
                "--connect",
                port,
                "--",
                client,
                *options.split(),
            )
        finally:
            server.kill()
    assert result.returncode == 0, result.output
    shown = call("show", tmp_path / "flow.txt").stdout
    for part in (
        "Retry",
        "key update 1",
        "PATH_CHALLENGE",
        "CONNECTION_CLOSE",
        "verified, completed",
    ):
        assert part in shown


PAUSING_CLIENT = """
import socket, sys, time
for hello in sys.argv[1:]:
    client = socket.socket(type=socket.SOCK_DGRAM)
    client.sendto(bytes.fromhex(hello), ("127.0.0.1", {port}))
    client.recv(0xFFFF)
    time.sleep(1.5)
"""


@pytest.mark.thorough
def test_a_command_may_go_on_connecting_for_longer_than_the_timeout(peers, tmp_path):
    first, second = Quic().connect().flows[:2]
    client = "{python}", "-S", "-c", PAUSING_CLIENT, *[first[1].hex()] * 4
    server = "{}:{}".format(*peers[S].getsockname())
    words = f"record flow.txt --udp --timeout 4 --connect {server} --".split()
    with started(*COMMAND, *words, *client, cwd=tmp_path) as relay:
        for _ in range(4):
            peers[S].sendto(second[1], peers[S].recvfrom(0xFFFF)[1])
        output = finished(relay)[1]
    assert "did not exit" not in output and (tmp_path / "flow.txt").exists()
