"""Real DTLS peers. Each has one connection, in which the client sends a line and gets it back."""

import select
import socket
import sys
import threading
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.support import capabilities, program
from tests.support.peers import gnutls
from tests.support.peers.common import REQUEST, Process, process_server

TURNS = ("client", REQUEST), ("server", REQUEST)
_OPENSSL = "-dtls", "-cipher", "DEFAULT:@SECLEVEL=0", "-verify_return_error"


def openssl_client(address, setup):
    command = [capabilities.openssl(), "s_client", *_OPENSSL, "-connect", "{}:{}".format(*address)]
    command += ["-nbio"]  # or it would block on a record that it drops, and not read its input
    command += ["-CAfile", setup.ca, "-verify_hostname", "localhost", "-cert", setup.certificate]
    with Process(*command, ready=rb"CONNECTED") as process:
        process.take_turns("client", TURNS)
        process.process.stdin.close()
        process.wait()


def openssl_server(setup):
    command = [capabilities.openssl(), "s_server", *_OPENSSL, "-accept", "127.0.0.1:0"]
    command += ["-cert", setup.certificate, "-CAfile", setup.ca]
    process = Process(*command, *["-Verify", "1"] * setup.client_auth, ready=rb"ACCEPT")
    return process_server(
        process, rb"ACCEPT 127.0.0.1:(\d+)\n", lambda: process.take_turns("server", TURNS)
    )


def gnutls_client(address, setup):
    command = [program("gnutls-cli"), "--udp", address[0], "--port", address[1]]
    command += ["--x509cafile", setup.ca, "--verify-hostname", "localhost"]
    command += ["--x509certfile", setup.certificate, "--x509keyfile", setup.certificate]
    with Process(*command, ready=rb"Connecting to") as process:
        process.take_turns("client", TURNS)
        process.process.stdin.close()
        process.wait()


def gnutls_server(setup):
    return gnutls.dtls_server(setup._replace(turns=TURNS))


def dtls13_program():
    """The start of a command for the peer that dtls13.py describes."""
    ssl = pytest.importorskip("OpenSSL.SSL", reason="needs pyOpenSSL for DTLS 1.3")
    if ssl.OPENSSL_VERSION_NUMBER < 0x40100000:
        pytest.skip("needs a cryptography that bundles OpenSSL 4.1 or later for DTLS 1.3")
    return [sys.executable, str(Path(__file__).with_name("dtls13.py"))]


def dtls13_client(address, setup, *flags):
    command = [*dtls13_program(), "client", address[1], "--ca", setup.ca]
    command += ["--cert", setup.certificate, "--connections", setup.connections, *flags]
    with Process(*command, ready=rb"DTLSv") as process:
        process.wait()
        assert process.process.returncode == 0


def dtls13_server(setup, *flags):
    command = [*dtls13_program(), "server", 0, "--cert", setup.certificate, *flags]
    process = Process(*command, *["--ca", setup.ca] * setup.client_auth, ready=rb"listening")
    return process_server(process, rb"listening on (\d+)\n", lambda: None)


@contextmanager
def losing(server, sender, lost):
    """The address of a path to the server that loses the first datagram of `sender` that `lost`."""
    near, far = (socket.socket(type=socket.SOCK_DGRAM) for _ in range(2))
    stop, losses = threading.Event(), []

    def relay():
        client = None
        while not stop.is_set():
            for sock in select.select([near, far], [], [], 0.02)[0]:
                data, source = sock.recvfrom(65536)
                client = source if sock is near else client
                if (sock is near) == (sender == "client") and not losses and lost(data):
                    losses.append(data)
                else:
                    (far if sock is near else near).sendto(data, server if sock is near else client)

    with near, far:
        for sock in near, far:
            sock.bind(("127.0.0.1", 0))
        thread = threading.Thread(target=relay)
        thread.start()
        try:
            yield near.getsockname()
        finally:
            stop.set()
            thread.join()
    assert losses
