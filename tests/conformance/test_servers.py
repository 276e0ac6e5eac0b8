"""Servers of many styles, among them those that hang or die."""

import json
import socket
import ssl
import threading
from unittest import mock

import pytest

from tests.support import call
from tests.support.checked_peers import serving, ssl_echo, verdicts
from tlsreplay.conformance.servers import RunningServer
from tlsreplay.double.factory import make_factory
from tlsreplay.live import running
from tlsreplay.live.peerfiles import chain_pem, key_pem
from tlsreplay.live.tcp import TcpChannel

FINISHED, EXPIRED = "tls13/finished/finished", "tls13/certificate/certificate-dates-expired"
SAMPLE = {
    "tls12/client-key-exchange/public-value-off-curve": "pass",
    "tls13/application-data/record-mac": "pass",
    "tls13/client-hello/binder": "pass",
    "tls13/client-hello/legal-grease-share": "pass",
    "tls13/client-hello/suite-offered-none-shared": "pass",
    FINISHED: "pass",
}
# It serves one client at a time, and meets a wrong Finished as its last argument says.
FRAGILE = """
import os, signal, socket, ssl, sys, time
port, cert, key, manner = sys.argv[1:]
context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
context.load_cert_chain(cert, key)
listener = socket.create_server(("127.0.0.1", int(port)))
while True:
    try:
        with context.wrap_socket(listener.accept()[0], server_side=True) as tls:
            tls.sendall(tls.recv(1000))
    except OSError as error:
        if "DIGEST_CHECK_FAILED" in str(error):
            print("a wrong Finished!", flush=True)
            if manner == "signal":
                os.kill(os.getpid(), signal.SIGKILL)
            time.sleep(600) if manner == "freeze" else sys.exit(7)
"""


def prepared(address, timeout=30, **given):
    server = RunningServer(address, timeout, given)
    server.prepare()
    return server


@pytest.mark.parametrize("threads", [True, False])
def test_an_echo_server(server_files, threads):
    with serving(ssl_echo(server_files.certificate_and_key()), threads) as address:
        assert verdicts(prepared(address), *SAMPLE, jobs=3) == SAMPLE


def test_a_wrong_answer_to_a_legal_hello_is_no_pass():
    name = "tls13/client-hello/legal-grease-suite"
    sound = make_factory("server", None)
    careless = make_factory("server", None, faults="mislabel:ServerHello.cipher_suite=0x0a0a")

    def selects_grease(sock):
        is_offered = b"\x0a\x0a\x13" in sock.recv(1 << 16, socket.MSG_PEEK)
        running.run(TcpChannel(sock), (careless if is_offered else sound).connection(), 30)

    with serving(selects_grease) as address:
        results = verdicts(prepared(address), name)
    assert results == {name: "refused", "tls13/server-hello/sent-grease-negotiated": "violated"}


def test_a_server_with_an_ecdsa_certificate_lacks_rsa_suites(tmp_path):
    identity = make_factory("server", None).identity("server")
    (tmp_path / "ec.pem").write_text(chain_pem(identity) + key_pem(identity))
    with serving(ssl_echo(tmp_path / "ec.pem")) as address:
        found = verdicts(prepared(address), FINISHED, "tls12/*/premaster-version")
    assert list(found.values()) == ["skipped", "pass"]


def test_a_server_that_needs_a_certificate_gets_one(server_files):
    with serving(
        ssl_echo(server_files.certificate_and_key(), server_files.ca(), ssl.CERT_REQUIRED)
    ) as address:
        assert verdicts(prepared(address), FINISHED, EXPIRED) == {EXPIRED: "pass", FINISHED: "pass"}


def test_a_server_that_asks_for_none_is_not_tested_with_one(server_files):
    with serving(ssl_echo(server_files.certificate_and_key())) as address:
        assert verdicts(prepared(address), EXPIRED) == {EXPIRED: "skipped"}


def test_the_user_s_certificate_is_never_spoilt(server_files):
    pem = server_files.certificate_and_key()
    with serving(ssl_echo(pem, server_files.ca(), ssl.CERT_REQUIRED)) as address:
        found = verdicts(prepared(address, cert=pem, cert_key=pem), FINISHED, EXPIRED)
    assert found == {EXPIRED: "skipped", FINISHED: "pass"}


def test_a_server_at_an_address_that_stops_answering(server_files):
    echo, has_stopped = ssl_echo(server_files.certificate_and_key()), threading.Event()

    def handle(sock):
        try:
            has_stopped.is_set() or echo(sock)
        except ssl.SSLError:
            has_stopped.set()

    with serving(handle, threads=False) as address:
        found = verdicts(prepared(address, timeout=1), FINISHED, "tls13/finished/record-mac")
    assert list(found.values()) == ["crashed", "untested"]


@pytest.mark.parametrize(
    ("manner", "detail"),
    [
        ("signal", "killed by signal 9"),
        pytest.param("exit", "exited with status 7", marks=pytest.mark.thorough),
        pytest.param("freeze", "stopped answering", marks=pytest.mark.thorough),
    ],
)
def test_only_the_scenario_that_kills_a_server_has_crashed(manner, detail):
    only = [f"--only={name}" for name in SAMPLE]
    server = "{python}", "-S", "-c", FRAGILE, "{port}", "{cert}", "{key}", manner
    run = call("check", "server", *only, "--json", "--jobs=4", "--timeout=3", "--", *server)
    rows = {row["scenario"]: row for row in map(json.loads, run.stdout.splitlines())}
    assert {name: row["result"] for name, row in rows.items()} == SAMPLE | {FINISHED: "crashed"}
    assert detail in rows[FINISHED]["detail"]
    assert run.returncode == 1


def test_a_command_that_never_listens():
    run = call("check", "server", "--", "sh", "-c", "echo no key for {port}; exit 4")
    assert run.returncode == 3
    assert "exited with status 4" in run.stderr and "no key for" in run.stderr


@pytest.mark.parametrize("host", ["192.0.2.1", "[2001:db8::1]", "example.invalid", "0.0.0.0"])
def test_a_server_that_is_not_on_loopback_needs_a_flag(host):
    with mock.patch("socket.socket") as opened, mock.patch("socket.getaddrinfo") as resolved:
        run = call("check", "server", f"{host}:443")
    assert (run.returncode, opened.called, resolved.called) == (2, False, False)
    assert "--allow-remote" in run.stderr


def test_the_flag_lets_it_dial():
    with mock.patch("socket.create_connection", side_effect=ConnectionRefusedError) as dialled:
        run = call("check", "server", "example.invalid:443", "--allow-remote", "--timeout=0.01")
    assert {each.args[0] for each in dialled.call_args_list} == {("example.invalid", 443)}
    assert run.returncode == 3
    assert "nothing could be tested: cannot connect to example.invalid:443" in run.stderr
