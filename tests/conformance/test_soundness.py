"""Peers that crash, stop working or go on too far: none of them gives a green run."""

import json
import os
import ssl
import threading
from contextlib import contextmanager
from itertools import count
from unittest import mock
from xml.etree import ElementTree

import pytest

from tests.conformance.test_servers import FINISHED, SAMPLE, prepared
from tests.support import call
from tests.support.checked_peers import serving, ssl_client, ssl_echo, verdicts
from tests.support.switches import OwnSide, around
from tlsreplay.conformance.baseline import Baseline
from tlsreplay.conformance.clients import FunctionClient
from tlsreplay.conformance.crashes import find_report
from tlsreplay.conformance.judge import Outcome
from tlsreplay.conformance.report import CheckReport
from tlsreplay.conformance.runner import Runner, battery
from tlsreplay.crypto.groups import Weierstrass
from tlsreplay.double.negotiate.values import NewValues

HANDSHAKE_FAILURE = bytes.fromhex("15030300020228")
HELLOS = "tls13/client-hello/message-decodes-*"
ASAN = (
    """==7==ERROR: AddressSanitizer: heap-buffer-overflow on address 0x6
WRITE of size 1 at 0x6 thread T0
    #0 0x55 in parse_finished tls.c:12
"""
    + "  Shadow byte legend\n" * 40
)
CHATTER = "print('a line of a debug log\\n' * 20_000, flush=True)"  # more than is kept
TRACEBACK = 'Traceback (most recent call last):\n  File "c.py", line 1\n    f()\n'
# A thread serves each client. MANNER runs after a wrong Finished, and BEFORE at each connection.
SERVER = """
import os, socket, ssl, sys, threading, time
port, cert, key = sys.argv[1:]
context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
context.load_cert_chain(cert, key)
def serve(sock):
    try:
        with context.wrap_socket(sock, server_side=True) as tls:
            tls.sendall(tls.recv(1000))
    except OSError as error:
        if "DIGEST_CHECK_FAILED" in str(error):
            MANNER
listener = socket.create_server(("127.0.0.1", int(port)))
for number in range(10**9):
    sock = listener.accept()[0]
    BEFORE
    threading.Thread(target=serve, args=[sock]).start()
"""
CLIENT = """
import socket, ssl, sys, time
context = ssl.create_default_context(cafile=sys.argv[2])
raw = socket.create_connection(("127.0.0.1", int(sys.argv[1])))
try:
    tls = context.wrap_socket(raw, server_hostname="localhost")
except ssl.SSLError:
    MANNER
tls.sendall(b"hello\\n")
assert tls.recv(100)
"""


def check_server(*options, manner="pass", before="pass", start="", only=SAMPLE, cwd="."):
    source = start + SERVER.replace("MANNER", manner).replace("BEFORE", before)
    server = "{python}", "-S", "-c", source, "{port}", "{cert}", "{key}"
    only = (f"--only={name}" for name in only)
    run = call("check", "server", *only, "--json", *options, "--", *server, cwd=cwd)
    return run, {row["scenario"]: row["result"] for row in map(json.loads, run.stdout.splitlines())}


@pytest.mark.parametrize(
    ("printed", "headline"),
    [
        (ASAN, "heap-buffer-overflow"),
        ("==7==ERROR: LeakSanitizer: detected memory leaks", "LeakSanitizer"),
        ("tls.c:3:9: runtime error: signed integer overflow", "signed integer overflow"),
        (TRACEBACK + "IndexError: index out of range", "IndexError"),
        (TRACEBACK + "struct.error: unpack requires 2 bytes\n", "struct.error"),
        ('Exception in thread "main" java.lang.NullPointerException\n\tat A.b', "NullPointer"),
        ("TypeError: Cannot read properties of undefined\n    at parse (a.js:1)", "TypeError"),
        ("panic: runtime error: index out of range [4] with length 4", "index out of range"),
        ("panic: interface conversion: crypto.PublicKey is *rsa.PublicKey, not X", "conversion"),
        ("SIGSEGV: segmentation violation\nPC=0x40 m=0 sigcode=1", "SIGSEGV"),
        ("Segmentation fault", "Segmentation fault"),
        ("run.sh: line 3:  4711 Aborted                 ./client", "Aborted"),
        ("[alert] 7#0: worker process 8 exited on signal 11", "signal 11"),
        ("[notice] 7#0: worker process 8 exited on signal 15", None),
        ("D-Bus error: no session\nAborted: bad certificate", None),
        (TRACEBACK + "ssl.SSLError: [SSL: DIGEST_CHECK_FAILED]", None),
        (f"{TRACEBACK}KeyError: 9\n\nDuring handling of that\n\n{TRACEBACK}TLSError: no", None),
        ('Exception in thread "main" javax.net.ssl.SSLException\nCaused by: java.nio.Buf', None),
        ("panic: remote error: tls: handshake failure", None),
        ("called `Result::unwrap()` on an `Err` value: DecryptError", None),
    ],
)
def test_a_report_of_a_bug(printed, headline):
    report = find_report(f"connecting\n{printed}")
    assert headline in report.headline if headline else report is None


@pytest.mark.parametrize(
    ("manner", "result"),
    [
        (f"print({ASAN!r}); sys.exit(0)", "crashed"),
        (f"{CHATTER}; print({ASAN!r}); {CHATTER}; sys.exit(0)", "crashed"),
        pytest.param(f"{CHATTER}; raise", "pass", marks=pytest.mark.thorough),
        pytest.param("[][0]", "crashed", marks=pytest.mark.thorough),
        pytest.param("raise", "pass", marks=pytest.mark.thorough),
        pytest.param("time.sleep(600)", "hung", marks=pytest.mark.thorough),
    ],
    ids=["report", "report in a long log", "long log", "bug", "TLS error", "spins"],
)
def test_a_client_after_its_alert(manner, result, tmp_path):
    client = "{python}", "-S", "-c", CLIENT.replace("MANNER", manner), "{port}", "{ca}"
    options = "--only", FINISHED, "-v", "--timeout=4", "--html", tmp_path / "page.html"
    run = call("check", "client", *options, "--", *client)
    assert f"{FINISHED}: {result}" in run.stdout
    assert ("parse_finished" in run.stdout) == ("Sanitizer" in manner)
    assert (tmp_path / "page.html").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    ("script", "name"),
    [
        ('{ "$@"; } 2>/dev/null; exit $?', "SIGBUS"),
        pytest.param('"$@" || exit 1', "SIGSEGV", marks=pytest.mark.thorough),
    ],
)
def test_a_client_that_a_shell_runs(script, name):
    source = CLIENT.replace("MANNER", f"import signal; signal.raise_signal(signal.{name})")
    client = "sh", "-c", script, "sh", "{python}", "-S", "-c", source, "{port}", "{ca}"
    run = call("check", "client", "--only", FINISHED, "--", *client)
    assert f"{FINISHED}: crashed" in run.stdout


def test_a_crash_in_a_connection_that_only_serves_to_compare(client_files):
    def client(target):
        try:
            ssl_client(target)
        except ssl.SSLError as error:
            raise (IndexError() if "INTERNAL_ERROR" in str(error) else error) from None

    chosen = battery("client", ["tls1[23]/application-data/error-alert-fatal"])
    outcomes = Runner(FunctionClient(client, client_files, 30)).run(chosen)
    assert {each.verdict for each in outcomes} == {"crashed"}
    assert "alert:ApplicationData:internal_error" in outcomes[0].detail


def test_a_python_client_with_a_bug(client_files):
    def client(target):
        try:
            ssl_client(target)
        except ssl.SSLError as error:
            error.args[5]

    assert verdicts(FunctionClient(client, client_files, 30), FINISHED) == {FINISHED: "crashed"}


@pytest.mark.thorough
@pytest.mark.parametrize("jobs", [1, 4])
@pytest.mark.parametrize(
    "manner",
    [
        f"print({ASAN!r}, flush=True)",
        f"{CHATTER}; print({ASAN!r}); {CHATTER}",
        "time.sleep(0.1); os.abort()",
    ],
    ids=["a worker's report", "in a long log", "a moment later"],
)
def test_a_crash_is_blamed_on_its_own_scenario(manner, jobs):
    run, results = check_server(
        f"--jobs={jobs}", manner=manner, only=[*SAMPLE, "tls13/finished/rec*"]
    )
    assert [name for name, result in results.items() if result == "crashed"] == [FINISHED]
    assert "untested" not in results.values() and run.returncode == 1


@pytest.mark.thorough
def test_a_command_that_soon_refuses_everybody():
    before = f"if number >= 12: sock.sendall({HANDSHAKE_FAILURE!r}); sock.recv(9999); continue"
    run, results = check_server("--jobs=1", before=before, only=[HELLOS, "tls13/finished/*"])
    assert "untested" in results.values() and "crashed" not in results.values()
    assert run.returncode == 3 and "began to refuse" in run.stderr


def test_a_server_at_an_address_that_soon_refuses_everybody(server_files):
    echo, numbers = ssl_echo(server_files.certificate_and_key()), count()

    def handle(sock):
        if next(numbers) < 12:
            return echo(sock)
        sock.sendall(HANDSHAKE_FAILURE)
        return sock.recv(1 << 16), sock.recv(1)

    with serving(handle) as address:
        outcomes = Runner(prepared(address)).run(battery("server", [HELLOS]))
    results = [outcome.verdict for outcome in outcomes]
    assert "untested" not in results[:3] and set(results[6:]) == {"untested"}
    assert CheckReport("", outcomes, {}).exit_code == 3


@pytest.mark.parametrize("version", [None, ssl.TLSVersion.TLSv1_2], ids=["exits", "refuses"])
def test_a_client_that_stops_working(version, client_files):
    numbers = count()

    def client(target):
        if next(numbers) < 10:
            ssl_client(target)
        elif version:
            ssl_client(target, version=version)

    chosen = battery("client", ["tls13/server-hello/message-decodes-*"])
    outcomes = Runner(FunctionClient(client, client_files, 30)).run(chosen)
    results = [outcome.verdict for outcome in outcomes]
    assert results.count("untested") >= len(chosen) - 9 and "skipped" not in results
    assert CheckReport("", outcomes, {}).exit_code == 3


@pytest.mark.thorough
def test_a_server_that_cannot_start_again_keeps_its_results(tmp_path):
    start = f"open({str(tmp_path / 'lock')!r}, 'x')\n"
    only = [*SAMPLE, "tls13/key-update/record-mac"]
    options = "--jobs=1", "--junit", tmp_path / "out.xml"
    run, results = check_server(*options, manner="os.abort()", start=start, only=only)
    assert results["tls12/client-key-exchange/public-value-off-curve"] == "pass"
    assert results[FINISHED] != "pass" and run.returncode in (1, 3)
    assert len(ElementTree.parse(tmp_path / "out.xml").findall(".//testcase")) == len(only)


def outcome(verdict, name=FINISHED, side="server"):
    return Outcome(battery(side, [name])[0], verdict, "")


@pytest.mark.parametrize(
    ("line", "verdict", "code"),
    [
        ("# accepted", "accepted", 0),
        ("", "accepted", 0),
        ("# crashed: see our tracker", "accepted", 0),
        ("# accepted", "crashed", 1),
        ("", "hung", 1),
        ("# accepted (client)", "accepted", 1),
        ("# crashed", "untested", 3),
    ],
)
def test_a_baseline_excuses_no_worse_result(line, verdict, code):
    baseline = Baseline([f"{FINISHED} {line}"])
    assert CheckReport("", [outcome(verdict)], {}, baseline=baseline).exit_code == code


def test_updates_of_one_baseline_lose_no_line(tmp_path):
    path = str(tmp_path / "known.txt")
    failures = [Outcome(scenario, "accepted", "") for scenario in battery("server", [HELLOS])]
    threads = [threading.Thread(target=Baseline.update, args=(path, [f], False)) for f in failures]
    [thread.start() for thread in threads], [thread.join() for thread in threads]
    Baseline.update(path, [outcome("accepted")], False)
    Baseline.update(path, [outcome("crashed")], False)
    baseline = Baseline.update(path, [outcome("pass", side="client")], False)
    assert all(map(baseline.excuses, [*failures, outcome("crashed")]))


def test_a_client_that_fails_on_cookies_is_refused_once(client_files):
    peer = OwnSide("client", strict=True, faults="remove-extension:ClientHello#2:cookie")
    outcomes = Runner(peer).run(battery("client", ["tls13/hello-retry-request/*"]))
    by_name = {each.scenario.name.rpartition("/")[2]: each.verdict for each in outcomes}
    assert [name for name, verdict in by_name.items() if verdict == "refused"] == ["legal-cookie"]
    assert (by_name["session-id-echo"], by_name["legal-large-cookie"]) == ("pass", "skipped")
    text = "\n".join(CheckReport("", outcomes, {}).text(verbose=False))
    assert "skipped: the client completes no connection with --retry\n  error: " in text


def test_a_scheme_that_was_not_offered_is_always_there(client_files):
    name = "tls13/certificate-verify/scheme-offered"
    assert verdicts(FunctionClient(ssl_client, client_files, 30), name) == {name: "pass"}


def test_a_server_that_goes_on_with_a_random_secret_has_refused():
    name = "tls12/client-key-exchange/public-value-off-curve"
    with random_secret_for_a_bad_value():
        [found] = Runner(OwnSide("server", data="echo")).run(battery("server", [name]))
    assert (found.verdict, found.alert) == ("pass", "bad_record_mac")


@contextmanager
def random_secret_for_a_bad_value():
    def shared_secret(original, values, agreement):
        try:
            return original(values, agreement)
        except ValueError:
            return os.urandom(32)

    with (
        mock.patch.object(Weierstrass, "check", lambda part, public: None),
        around(NewValues, "shared_secret", shared_secret),
    ):
        yield


@pytest.mark.thorough
def test_a_death_before_the_first_scenario_is_told_and_hides_no_version(tmp_path):
    mark = repr(str(tmp_path / "died"))
    before = f"if number == 2 and not os.path.exists({mark}): open({mark}, 'x'); os.abort()"
    run, results = check_server("--jobs=1", before=before)
    assert [result for name, result in results.items() if result != SAMPLE[name]] == ["untested"]
    assert run.returncode == 3 and "killed by signal 6" in run.stderr
