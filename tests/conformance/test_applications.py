"""`check` with the options for an application, and with a device that keeps connecting."""

import json
import os
import shlex
import shutil
import socket
import ssl
import sys
import threading
from contextlib import suppress
from functools import cache
from itertools import count

import pytest

import tlsreplay
from tests.support import COMMAND, ROOT, call, checked_peers
from tests.support.applications import connected, trusting
from tests.support.programs import port_after, started
from tlsreplay.conformance.application import as_words, combined
from tlsreplay.conformance.devices import ListeningClient
from tlsreplay.conformance.runner import Runner, battery
from tlsreplay.live import sockets

FINISHED, NAME = "tls13/finished/finished", "tls13/certificate/certificate-name"
PROGRAM = "{python}", "-S", ROOT / "tests" / "support" / "applications.py"
PICKY, PING = ("picky_server", "{port}", "{cert}", "{key}"), r"--send=\0PING\\\r\n"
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
@pytest.mark.skipif(not shutil.which("curl"), reason="curl is not installed")
@pytest.mark.parametrize("protocol", ["smtp", "imap", "pop3", "ftp"])
@pytest.mark.parametrize(
    ("flags", "name", "withheld"),
    [(["--ssl-reqd"], "pass", "pass"), (["--ssl", "--insecure"], "accepted", "accepted")],
)
def test_curl_with_starttls(protocol, flags, name, withheld):
    url = f"{protocol}://localhost:{{port}}/"
    command = "curl", "-sS", "--cacert", "{ca}", "--user", "a:b", *flags, url
    only = NAME, FINISHED, "tls13/starttls/*"
    found = results("client", ["--starttls", protocol], only, *command)
    assert found == [name, "pass", withheld, withheld]


@thorough
@pytest.mark.skipif(not shutil.which("curl"), reason="curl is not installed")
@pytest.mark.parametrize(("flag", "name"), [("--silent", "pass"), ("--insecure", "accepted")])
def test_a_client_with_a_prelude_and_another_name(flag, name):
    options = [
        "--sni=broker.test",
        r"--prelude=client:CONNECT broker.test:443 HTTP/1.1\r\n\r\n",
        r"--prelude=server:HTTP/1.1 200 OK\r\n\r\n",
    ]
    command = "curl", flag, "--cacert", "{ca}", "--noproxy", "", "--proxy", "127.0.0.1:{port}"
    found = results("client", options, [NAME, FINISHED], *command, "https://broker.test/")
    assert found == [name, "pass"]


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
    assert results("server", [], [FINISHED], *PROGRAM, *PICKY) == ["untested"]
    assert results("server", [PING], [FINISHED], *PROGRAM, *PICKY) == ["pass"]


@thorough
def test_a_careless_server_that_needs_its_request(server_files):
    tlslite = pytest.importorskip("tlslite")
    identity = checked_peers.tlslite_identity(server_files.certificate_and_key())

    def handle(sock):
        tls = tlslite.TLSConnection(sock)
        tls.handshakeServer(**identity)
        if tls.read() == b"PING":
            tls.write(b"PONG")
        tls.close()

    with checked_peers.serving(handle) as (host, port):
        assert results("server", ["--send=PING"], [FINISHED], f"{host}:{port}") == ["pass"]
        with checked_peers.tlslite_without("_serverTLS13Handshake", "Finished value"):
            assert results("server", ["--send=PING"], [FINISHED], f"{host}:{port}") == ["accepted"]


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


@thorough
@pytest.mark.skipif(not shutil.which("openssl"), reason="openssl is not installed")
@pytest.mark.parametrize(
    ("flag", "result"), [("-verify_return_error", "skipped"), ("-brief", "accepted")]
)
def test_a_psk_client_may_not_take_any_certificate_instead(flag, result):
    name = "tls13/certificate/certificate-trusted-self-signed"
    command = "openssl", "s_client", "-connect", "127.0.0.1:{port}", "-psk", KEY, flag
    row = check("client", [f"--psk=Client_identity:{KEY}"], [name], *command)[1][name]
    assert row["result"] == result
    assert result == "skipped" or "--psk" not in row["command"]


# Python's ssl is under each of these programs, so each has to get the library's own results.


def sample(side):
    """`TLSREPLAY_EVERY=1` takes them all."""
    names = [each.name for each in battery(side, ["tls1[23]/*"])]
    return [NAME] * (side == "client") + names[:: int(os.environ.get("TLSREPLAY_EVERY", 25))]


@cache
def library_results(side):
    client, server = ("plain", "{port}", "{ca}"), (*PICKY, "any-request")
    rows = check(side, [], sample(side), *PROGRAM, *(client if side == "client" else server))[1]
    return refusals_alike(rows)


def refusals_alike(rows):
    """OpenSSL's alert for a bad record depends on the size of the application's data."""
    found = {name: row["result"].replace("wrong-alert", "pass") for name, row in rows.items()}
    assert list(found.values()).count("pass") > len(found) / 3
    return found


def differences(side, rows):
    usual = library_results(side)
    return {
        name: result
        for name, result in refusals_alike(rows).items()
        # An application that offers ALPN has more tested, and a device shows no exit status.
        if result != usual.get(name) and "skipped" not in (result, usual.get(name))
    }


@thorough
@pytest.mark.parametrize(("program", "option"), [("smtp", "--starttls=smtp"), ("h2", "--alpn=h2")])
def test_a_client_has_its_librarys_results_but_for_its_own_flaw(program, option):
    command = *PROGRAM, program, "{port}", "{ca}"
    assert results("client", [option], [NAME], *command) == ["pass"]
    rows = check("client", [option], sample("client"), *command, "any-name")[1]
    assert set(differences("client", rows).items()) == {
        (name, "accepted") for name, row in rows.items() if is_about_the_name(row)
    }


def is_about_the_name(row):
    return row["rule"] == "certificate-name" and row["result"] != "skipped"


@thorough
def test_a_server_has_its_librarys_results():
    rows = check("server", [PING], sample("server"), *PROGRAM, *PICKY)[1]
    assert differences("server", rows) == {}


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
        self.context, self.stop = trusting(ca, "any-name"), threading.Event()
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


def check_device(folder, only, habit):
    words = "check", "client", "--json", "--listen=127.0.0.1:0", "--ca-out", folder / "ca.pem"
    with started(*COMMAND, *words, *(f"--only={name}" for name in only)) as process:
        port = port_after(process, "listening on ")
        with started(sys.executable, *PROGRAM[1:], "device", port, folder / "ca.pem", habit):
            lines = process.communicate(timeout=500)[0].splitlines()
    return process.returncode, {row["scenario"]: row for row in map(json.loads, lines)}


@thorough
def test_a_device_has_its_librarys_results(tmp_path):
    rows = check_device(tmp_path, sample("client"), "careful")[1]
    assert differences("client", rows) == {}
    assert rows[NAME]["result"] == "pass"


@thorough
def test_a_careless_device_fails_the_run(tmp_path):
    code, rows = check_device(tmp_path, SAMPLE, "any-name")
    assert (code, [row["result"] for row in rows.values()]) == (1, ["pass", "accepted", "pass"])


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
