"""`check` with the options for an application, and with a device that keeps connecting."""

import json
import shlex
import shutil
import socket
import ssl
import threading
from contextlib import suppress
from itertools import count

import pytest

import tlsreplay
from tests.support import COMMAND, ROOT, call
from tests.support.applications import connected, trusting
from tests.support.programs import started
from tlsreplay.conformance.application import as_words, combined
from tlsreplay.conformance.devices import ListeningClient
from tlsreplay.conformance.runner import Runner, battery
from tlsreplay.live import sockets

FINISHED, NAME = "tls13/finished/finished", "tls13/certificate/certificate-name"
PROGRAM = "{python}", "-S", ROOT / "tests" / "support" / "applications.py"
KEY = "1a" * 32
thorough = pytest.mark.thorough


def check(side, options, only, *command):
    run = call("check", side, "--json", *options, *(f"--only={n}" for n in only), "--", *command)
    return run, {row["scenario"]: row for row in map(json.loads, run.stdout.splitlines())}


def results(*arguments):
    return [row["result"] for row in check(*arguments)[1].values()]


@thorough
@pytest.mark.parametrize(
    ("program", "denied", "hidden"),
    [
        (["smtp", "careful"], "pass", "pass"),
        (["imap"], "pass", "pass"),
        (["smtp", "if-offered"], "pass", "accepted"),
        (["smtp", "logs-in-anyway"], "accepted", "accepted"),
    ],
)
def test_a_client_may_not_log_in_without_tls(program, denied, hidden):
    (name, *habit), only = program, [FINISHED, "tls13/starttls/*"]
    command = *PROGRAM, name, "{port}", "{ca}", *habit
    assert results("client", ["--starttls", name], only, *command) == ["pass", denied, hidden]


@thorough
def test_a_client_that_says_garbage_before_tls_passes_nothing():
    command = *PROGRAM, "smtp", "{port}", "{ca}", "garbage"
    run, rows = check("client", ["--starttls=smtp"], [FINISHED], *command)
    assert (run.returncode, rows[FINISHED]["result"]) == (3, "untested")
    assert "XYZZY" in run.stderr


@thorough
def test_a_client_that_insists_on_h2():
    only, command = [FINISHED, "tls13/*/alpn-selection-two"], (*PROGRAM, "h2", "{port}", "{ca}")
    assert results("client", [], only, *command) == ["untested"] * 2
    assert results("client", ["--alpn=h2"], only, *command) == ["pass"] * 2


@thorough
def test_a_client_that_needs_its_answer():
    only, command = ["tls13/*/legal-*padding*", FINISHED], (*PROGRAM, "mqtt", "{port}", "{ca}")
    assert set(results("client", [r"--send=\x20\x02\0\0"], only, *command)) == {"pass"}


@thorough
def test_a_server_that_needs_its_request():
    command = *PROGRAM, "picky_server", "{port}", "{cert}", "{key}"
    assert results("server", [], [FINISHED], *command) == ["untested"]
    assert results("server", [r"--send=\0PING\\\r\n"], [FINISHED], *command) == ["pass"]


@thorough
def test_a_client_that_trusts_only_its_own_certificate(tmp_path):
    assert call("check", "server", "--seed=a", "--files-out", tmp_path).returncode == 0
    options = "--cert", tmp_path / "cert.pem", "--cert-key", tmp_path / "key.pem", "--alpn=h2"
    command = *PROGRAM, "h2", "{port}", tmp_path / "ca.pem"
    assert results("client", options, [NAME, FINISHED], *command) == ["skipped", "pass"]


@thorough
@pytest.mark.skipif(not shutil.which("openssl"), reason="openssl is not installed")
@pytest.mark.parametrize(
    ("side", "words"),
    [
        ("client", "s_client -connect 127.0.0.1:{port} -verify_return_error -cipher PSK"),
        ("server", "s_server -accept 127.0.0.1:{port} -nocert -rev"),
    ],
)
def test_a_peer_with_only_a_psk(side, words):
    only = "tls1[23]/finished/finished", "tls12/finished/record-mac-cbc"
    command = "openssl", *words.split(), "-psk_identity", "me", "-psk", KEY
    run, rows = check(side, [f"--psk=me:{KEY}"], only, *command)
    assert [row["result"] for row in rows.values()] == ["pass"] * 3, run.stderr
    assert f"me:{KEY}" in shlex.split(rows[FINISHED]["command"])
    assert set(results(side, ["--psk=me:00"], only, *command)) == {"untested"}


def test_the_users_protocol_takes_the_place_of_the_usual_one():
    options = combined({"alpn": ["http/1.0", "http/1.1"]}, {"alpn": ["h2"], "send": [b"\0\\\n"]})
    assert " ".join(as_words(options)) == r"--alpn http/1.0 --alpn h2 --send \x00\\\n"


@pytest.mark.parametrize(("password", "reaction"), [(b"PASS a\r\n", "accepted"), (b"", "refused")])
@pytest.mark.parametrize("fault", ["deny-starttls", "hide-starttls"])
def test_a_double_that_withholds_tls(fault, password, reaction):
    server = tlsreplay.Server(starttls="pop3", faults=fault)
    connection = server.in_memory()
    assert (b"STLS" in connection.exchange(b"CAPA\r\n")) == (fault == "deny-starttls")
    assert connection.exchange(b"STLS\r\n").startswith(b"-ERR")
    connection.exchange(password + b"QUIT\r\n")
    assert server.wait().reaction == reaction


# A device

SAMPLE = "tls12/finished/finished", NAME, FINISHED


class Device:
    """It checks no name. `before` is called with the number of each connection."""

    def __init__(self, port, ca, before=lambda device, number: None):
        self.port, self.before, self.has_failed = port, before, False
        self.context, self.stop = trusting(ca), threading.Event()
        self.context.check_hostname = False
        self._thread = threading.Thread(target=self._run)

    def _run(self):
        for number in count():
            with suppress(OSError):
                self.before(self, number)
            if self.stop.is_set():
                return
            self.has_failed = True
            with suppress(OSError), connected(self.port, self.context) as tls:
                tls.sendall(b"hello\n")
                self.has_failed = not tls.recv(100)

    def __enter__(self):
        self._thread.start()

    def __exit__(self, *error):
        self.stop.set()
        self._thread.join()


def verdicts(files, before, timeout=10):
    listener = sockets.listen(("127.0.0.1", 0))
    with Device(listener.address[1], files.ca(), before), listener:
        peer = ListeningClient(listener, timeout)
        peer.prepare()
        return [outcome.verdict for outcome in Runner(peer).run(battery("client", SAMPLE))]


def checks_health(device, number):
    socket.create_connection(("127.0.0.1", device.port)).close()


def falls_back(device, number):
    version = ssl.TLSVersion.TLSv1_2 if device.has_failed else ssl.TLSVersion.TLSv1_3
    device.context.maximum_version = version


def gives_up_at_times(device, number):
    """It sends a hello and leaves, which is no refusal of whatever it would have got."""
    if number > 1 and number % 2:
        outgoing = ssl.MemoryBIO()
        with suppress(ssl.SSLWantReadError):
            device.context.wrap_bio(ssl.MemoryBIO(), outgoing).do_handshake()
        with socket.create_connection(("127.0.0.1", device.port)) as sock:
            sock.sendall(outgoing.read())


@pytest.mark.parametrize("habit", [checks_health, falls_back, gives_up_at_times])
def test_each_reaction_goes_to_its_own_scenario(client_files, habit):
    assert verdicts(client_files, habit) == ["pass", "accepted", "pass"]


@thorough
def test_a_device_that_stops_has_not_passed(client_files):
    def stops_at_a_failure(device, number):
        if device.has_failed:
            device.stop.set()

    assert verdicts(client_files, stops_at_a_failure, timeout=1) == ["untested"] * 3


@thorough
def test_listen(tmp_path):
    only = [f"--only={name}" for name in SAMPLE]
    words = "check", "client", "--listen=127.0.0.1:0", "--ca-out", tmp_path / "ca.pem", *only
    with started(*COMMAND, *words) as process:
        port = int(process.stdout.readline().rpartition(b":")[2])
        with Device(port, tmp_path / "ca.pem"):
            output = process.communicate(timeout=60)[0].decode()
    assert process.returncode == 1
    assert "2 pass, 1 accepted" in output and NAME in output


@thorough
@pytest.mark.parametrize(
    ("words", "error"),
    [
        ("server --listen 0", "--listen is for `check client`"),
        ("client --listen 0 -- true {port}", "in place of a COMMAND"),
        ("client --listen 0 --jobs 2", "takes no --jobs"),
        ("client --starttls smtp --prelude server:a -- true {port}", "give only one"),
        ("client --starttls smtp --dtls 1.2 -- true {port}", "not offered for DTLS"),
        ("client --psk me:xyz -- true {port}", "--psk"),
    ],
)
def test_options_that_do_not_go_together(words, error):
    run = call("check", *words.split())
    assert (run.returncode, error in run.stderr) == (2, True)
