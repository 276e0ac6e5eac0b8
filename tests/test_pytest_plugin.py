"""The fixtures as a user's tests meet them. test_golden.py has tls_golden."""

import shutil

import pytest

from tests.support import TRANSCRIPTS

HEADER = """
import socket, ssl
import pytest

def say(server, text, context=None):
    context = context or server.client_context()
    with socket.create_connection(server.address, 60) as raw:
        with context.wrap_socket(raw, server_hostname=server.hostname) as tls:
            tls.sendall(text)
            return tls.recv(100)

def serve_once(context, listener, reply):
    with context.wrap_socket(listener.accept()[0], server_side=True) as tls:
        tls.recv(100)
        tls.sendall(reply)
        tls.recv(100)
"""


@pytest.fixture
def outcome(pytester):
    """Runs the tests in some source, beside a TLS 1.2 flow.txt."""
    for suffix in ("", ".keylog"):
        source = TRANSCRIPTS / f"tls12-ecdhe-rsa-aes-gcm.txt{suffix}"
        shutil.copy(source, pytester.path / f"flow.txt{suffix}")

    def run(source, *arguments):
        pytester.makepyfile(test_user=HEADER + "if True:\n" + source)
        return pytester.runpytest_subprocess("-W", "error", "-vv", *arguments, timeout=300)

    return run


def verdicts(result):
    """Each test's name, without its prefix, and what became of it."""
    rows = (line.split() for line in result.outlines if line.startswith("test_user.py::"))
    return [(name.partition("::test_")[2], verdict) for name, verdict, *_ in rows]


def report_of(result, name):
    return result.stdout.str().split(f"_ test_{name} _")[1].split("\n___")[0].split("\n===")[0]


def test_the_documented_example(outcome):
    result = outcome("""
    import tlsreplay

    transcript = tlsreplay.load("flow.txt")        # .flows; tlsreplay.loads, dump, dumps
    report = tlsreplay.verify(transcript)          # .status, .outcome, .findings, .messages

    def test_rejects_bad_signature(tls_server):    # fixture from the plugin; tls_client is its twin
        server = tls_server("flow.txt", faults=["corrupt:ServerKeyExchange"])
        with socket.create_connection(server.address) as raw, pytest.raises(ssl.SSLError):
            server.client_context().wrap_socket(raw, server_hostname=server.hostname)
        assert server.wait().peer_alert == "decrypt_error"
    """)
    result.assert_outcomes(passed=1)


@pytest.mark.thorough
def test_a_peer_that_strays_fails_the_test_unless_that_is_expected(outcome):
    result = outcome("""
    def test_follows(tls_server):
        assert say(tls_server("flow.txt"), b"hello\\n") == b"hello\\n"

    def test_strays(tls_server):
        say(tls_server("flow.txt"), b"other\\n")

    def test_strays_and_waits(tls_server):
        server = tls_server("flow.txt")
        say(server, b"other\\n")
        server.wait()

    def test_expected(tls_server):
        server = tls_server("flow.txt", expect_failure=True)
        with pytest.raises(ssl.SSLError):
            say(server, b"hello\\n", ssl.create_default_context())
        assert server.wait().peer_alert == "unknown_ca"

    def test_expected_in_vain(tls_server):
        say(tls_server("flow.txt", expect_failure=True), b"hello\\n")

    def test_must_survive_a_fault(tls_server):
        say(tls_server("flow.txt", faults="fragment:9", expect_failure=False), b"other\\n")

    @pytest.mark.parametrize("reply", [b"hello\\n", b"other\\n"], ids=["follows", "strays"])
    def test_server(tls_client, reply):
        with socket.create_server(("127.0.0.1", 0)) as listener:
            client = tls_client("flow.txt", listener.getsockname())
            serve_once(client.server_context(), listener, reply)

    @pytest.fixture
    def prepared(tls_server):
        return tls_server("flow.txt")

    def test_through_a_fixture(prepared):
        say(prepared, b"other\\n")

    def test_asked_for_late(request):
        say(request.getfixturevalue("tls_server")("flow.txt"), b"other\\n")

    def test_in_memory(tls_server):
        tls_server("flow.txt").in_memory().exchange(b"GET / HTTP/1.1\\r\\n\\r\\n")
    """)
    assert verdicts(result) == [
        ("follows", "PASSED"),
        ("strays", "FAILED"),
        ("strays_and_waits", "FAILED"),
        ("expected", "PASSED"),
        ("expected_in_vain", "FAILED"),
        ("must_survive_a_fault", "FAILED"),
        ("server[follows]", "PASSED"),
        ("server[strays]", "FAILED"),
        ("through_a_fixture", "FAILED"),
        ("asked_for_late", "FAILED"),
        ("in_memory", "FAILED"),
    ]
    report = report_of(result, "strays")
    assert "the TLS server double: application data differs at byte 0" in report
    assert r'differs: client application data: "hello\n" -> "other\n"' in report
    assert "client --> server  ClientHello" in report and "client <-- server  Finished" in report
    assert "expect_failure=True" in report
    assert "the TLS client double" in report_of(result, "server[strays]")


@pytest.mark.thorough
def test_a_double_that_did_not_do_its_part_fails_the_test(outcome):
    result = outcome("""
    def test_wrong_version(tls_server):
        server = tls_server(tls="1.3", faults=["corrupt:ServerKeyExchange"])
        with pytest.raises(ssl.SSLError):  # but for want of the CA
            say(server, b"", ssl.create_default_context())

    def test_nobody_came(tls_server):
        tls_server(faults=["corrupt:Finished"])

    def test_misspelt(tls_server):
        tls_server(faults=["corrupt:Finsihed"])

    def test_broken_hook(tls_server):
        with pytest.raises(OSError):
            say(tls_server(faults=[lambda message: message.no_such_field]), b"")

    def test_hook_that_fails_the_test(tls_server):
        with pytest.raises(OSError):
            say(tls_server(faults=[lambda message: pytest.fail("from the hook")]), b"")

    def test_no_server(tls_client):
        with socket.socket() as unlistening:
            unlistening.bind(("127.0.0.1", 0))
            tls_client(address=unlistening.getsockname()).close()
    """)
    result.assert_outcomes(failed=6)
    for name, text in {
        "wrong_version": "the fault corrupt:ServerKeyExchange never applied",
        "nobody_came": "corrupt:Finished never applied: no connection was made",
        "misspelt": "did you mean Finished?",
        "broken_hook": "has no attribute 'no_such_field'",
        "hook_that_fails_the_test": "from the hook",
        "no_server": "Connection refused",
    }.items():
        assert text in report_of(result, name)


@pytest.mark.thorough
def test_a_failing_test_keeps_its_own_error_and_gains_the_ladder(outcome):
    result = outcome("""
    def test_refuses(tls_server):
        say(tls_server("flow.txt", faults=["cert:expired"]), b"hello\\n")

    def test_skips(tls_server):
        tls_server(faults=["drop:Finished"]).address
        pytest.skip()
    """)
    result.assert_outcomes(failed=1, skipped=1)
    result.stdout.fnmatch_lines(
        [
            "E *certificate has expired*",
            "*Captured tlsreplay call*",
            "*client <-- server  Certificate*",
        ]
    )


@pytest.mark.thorough
def test_teardown_ends_whatever_the_test_left_open(outcome):
    result = outcome("""
    import threading
    left = []

    def test_open_connection(tls_server):
        server = tls_server(timeout=3600)
        raw = socket.create_connection(server.address)
        left.append(server.client_context().wrap_socket(raw, server_hostname=server.hostname))

    def test_silent_server(tls_client):
        left.append(socket.create_server(("127.0.0.1", 0)))
        tls_client(address=left[-1].getsockname(), timeout=3600, expect_failure=True)

    @pytest.fixture
    def broken(tls_server):
        left.append(socket.create_connection(tls_server(timeout=3600).address))
        raise KeyError

    def test_never_called(broken):
        pass

    def test_no_thread_is_left():
        for sock in left:
            sock.close()
        assert threading.active_count() == 1
    """)
    result.assert_outcomes(passed=3, errors=1)


@pytest.mark.thorough
def test_under_xdist(outcome):
    source = """
    @pytest.mark.parametrize("number", range(8))
    def test_many(tls_server, number):
        say(tls_server("flow.txt"), b"other\\n" if number == 5 else b"hello\\n")
    """
    result = outcome(source, "-n", "2")
    result.assert_outcomes(passed=7, failed=1)
    assert "client --> server  ClientHello" in report_of(result, "many[5]")


def test_a_run_that_uses_no_fixture_imports_nothing_more(outcome):
    result = outcome("""
    import sys

    def test_modules(pytestconfig):
        assert pytestconfig.pluginmanager.has_plugin("tlsreplay")
        heavy = ("tlsreplay", "cryptography", "click", "scapy", "kyber_py")
        loaded = {name for name in sys.modules if name.startswith(heavy)}
        assert loaded == {"tlsreplay", "tlsreplay.pytest_plugin"}
    """)
    result.assert_outcomes(passed=1)
