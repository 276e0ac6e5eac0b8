"""Real QUIC peers. Each has one connection, in which the client asks once and is answered."""

import socket
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.support import capabilities, program
from tests.support.peers.common import DEADLINE, REQUEST, Process, process_server


def aioquic_program():
    """The start of a command for the peer that aioquic_peer.py describes."""
    pytest.importorskip("aioquic", reason="needs aioquic")
    return [sys.executable, str(Path(__file__).with_name("aioquic_peer.py"))]


def aioquic_client(address, setup, *flags):
    command = [*aioquic_program(), "client", address[1], "--ca", setup.ca, *flags]
    command += ["--cert", setup.certificate, "--connections", setup.connections]
    with Process(*command, ready=rb"answered") as process:
        process.wait()
        assert process.process.returncode == 0


def aioquic_server(setup, *flags):
    command = [*aioquic_program(), "server", 0, "--cert", setup.certificate, *flags]
    process = Process(*command, *["--ca", setup.ca] * setup.client_auth, ready=rb"listening")
    return process_server(process, rb"listening on (\d+)\n", lambda: None)


def ngtcp2_client(address, setup, *flags):
    """It speaks HTTP/3, and checks no certificate."""
    command = [program("gtlsclient"), "--exit-on-all-streams-close", "--no-quic-dump", *flags]
    command += [f"--cert={setup.certificate}", f"--key={setup.certificate}"]
    with Process(*command, *address, "https://localhost/", ready=rb"QUIC handshake") as process:
        process.expect(rb"\[:status: 200\]")
        process.wait()


@contextmanager
def ngtcp2_server(setup, *flags):
    """It says nothing until a client comes, so we wait for its port to be taken."""
    with socket.socket(type=socket.SOCK_DGRAM) as sock:
        sock.bind(("127.0.0.1", 0))
        address = sock.getsockname()
    command = [program("gtlsserver"), "-q", *["--verify-client"] * setup.client_auth, *flags]
    with Process(*command, *address, setup.certificate, setup.certificate, ready=b""):
        deadline = time.monotonic() + DEADLINE
        while f":{address[1]:04X} " not in Path("/proc/net/udp").read_text():
            assert time.monotonic() < deadline, "gtlsserver does not listen"
            time.sleep(0.01)
        yield address


def openssl_client(address, setup):
    command = [capabilities.openssl(), "s_client", "-quic", "-alpn", "hq-interop"]
    command += ["-connect", "{}:{}".format(*address), "-cert", setup.certificate]
    command += ["-CAfile", setup.ca, "-verify_return_error", "-verify_hostname", "localhost"]
    with Process(*command, ready=rb"CONNECTED") as process:
        process.take_turns("client", [("client", REQUEST), ("server", REQUEST)])
        process.process.stdin.close()
        process.wait()
