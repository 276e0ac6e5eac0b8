"""Several turns, a handler, a plain server behind the double, and several recordings."""

import socket
import subprocess
import sys
import threading
from contextlib import contextmanager

import pytest

import tlsreplay
from tests.support import call, run
from tests.support.programs import DEADLINE, finished, listening
from tlsreplay.double.script.data import DataExchange

CLIENT = """
import socket, ssl, sys
context = ssl.create_default_context(cafile=sys.argv[2])
session = None
for word in sys.argv[3:]:
    with socket.create_connection(("127.0.0.1", int(sys.argv[1]))) as raw:
        tls = context.wrap_socket(raw, server_hostname="localhost", session=session)
        tls.sendall(f"GET /{word} HTTP/1.0\\r\\nHost: localhost:{sys.argv[1]}\\r\\n\\r\\n".encode())
        print(tls.recv(100)[:15].decode(), tls.session_reused, flush=True)
        session = tls.session
        tls.unwrap()
"""


def connected(server):
    raw = socket.create_connection(server.address, DEADLINE)
    return server.client_context().wrap_socket(raw, server_hostname=server.hostname)


@contextmanager
def plain_server(serve):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(DEADLINE)

        def accept():
            with listener.accept()[0] as sock:
                serve(sock)

        (thread := threading.Thread(target=accept)).start()
        yield listener.getsockname()
        thread.join(DEADLINE)


def read_all(sock):
    return b"".join(iter(lambda: sock.recv(1 << 16), b""))


@pytest.mark.parametrize("version", ["1.2", "1.3"])
def test_a_plain_server_may_speak_first_and_say_much(tls_server, version):
    def serve(sock):
        sock.sendall(b"220 ready\r\n")
        sock.sendall(sock.recv(100) * 1_000_000)

    with plain_server(serve) as address:
        server = tls_server(tls=version, forward=address)
        with connected(server) as tls:
            assert tls.recv(100) == b"220 ready\r\n"
            tls.sendall(b"ab")
            assert read_all(tls) == b"ab" * 1_000_000
    assert server.wait().report.status == "verified"


def test_what_a_client_sends_just_before_it_closes_reaches_the_plain_server(tls_server):
    got = []
    with plain_server(lambda sock: got.append(read_all(sock))) as address:
        tls = connected(tls_server(forward=address))
        tls.sendall(b"x" * 3_000_000)
        tls.unwrap().close()
    assert got == [b"x" * 3_000_000]


def test_a_plain_server_that_is_not_there_is_named(tls_server):
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        server = tls_server(forward=bound.getsockname(), expect_failure=True)
        with connected(server) as tls, pytest.raises(OSError, match="INTERNAL_ERROR"):
            tls.recv(1)
    assert server.wait().problem.startswith("--forward: cannot connect to 127.0.0.1:")


def test_replies_that_nobody_asked_for_are_not_sent(tls_server):
    server = tls_server(send=["one", "two", "three"])
    with connected(server) as tls:
        tls.sendall(b"?")
        assert tls.recv(100) == b"one"
        tls.unwrap()
    assert server.wait().report.data("server") == b"one"


def test_a_client_waits_for_each_reply_before_its_next_turn(tls_server, tls_client):
    server = tls_server(handler=bytes.upper)
    result = tls_client(address=server.address, send=["a", "b"]).wait()
    data = [
        entry.message.data for entry in result.report.messages if entry.name == "ApplicationData"
    ]
    assert data == [b"a", b"A", b"b", b"B"]


def test_the_exception_of_a_handler_reaches_the_test():
    with tlsreplay.Server(handler=lambda data: 1 / 0) as server, connected(server) as tls:
        tls.sendall(b"?")
        with pytest.raises(ZeroDivisionError):
            server.wait()


@pytest.mark.parametrize(
    ("make", "complaint"),
    [
        (lambda: tlsreplay.Server(forward="1", send="a"), "give only one"),
        (lambda: tlsreplay.Server(handler=print, data="echo"), "give only one"),
        (lambda: tlsreplay.Server(forward="nowhere"), "is not HOST:PORT"),
        (lambda: tlsreplay.Server(forward=("a",)), "forward is HOST:PORT"),
        (lambda: tlsreplay.Server(handler="a"), "handler is a function"),
        (lambda: tlsreplay.Client(handler=print), "an option of a server"),
        (lambda: tlsreplay.Server(forward="1").in_memory(), "needs a socket"),
    ],
)
def test_wrong_usage(make, complaint):
    with pytest.raises(tlsreplay.UsageError, match=complaint):
        make()


@pytest.mark.parametrize("size", [1, 5, 1000])
def test_only_the_loopback_port_of_a_host_header_may_differ(size):
    request = b"GET / HTTP/1.1\r\nHost: %s\r\n\r\n1"

    def differs(recorded, live):
        data, sent = DataExchange("recorded", request % recorded * 2), request % live * 2
        data.expect(len(data.expected))
        wrong = any(data.receive(sent[at : at + size]) for at in range(0, len(sent), size))
        return wrong or data.missing(peer_closed=False) is not None

    assert not differs(b"localhost:443", b"localhost:54321")
    assert not differs(b"[::1]:54321", b"[::1]:1")
    assert differs(b"example.test:443", b"example.test:444")
    assert differs(b"localhost:443", b"127.0.0.1:443")
    assert differs(b"localhost:443", b"localhost:443x")


@pytest.mark.thorough
def test_a_command_is_recorded_through_the_relay_and_then_replayed(tmp_path, tls_server):
    real, flows = tls_server(data="answer"), tmp_path / "flows"
    client = sys.executable, "-c", CLIENT
    target = "{}:{}".format(*real.address)
    done = run("record", flows, "--connect", target, "--", *client, "{port}", real.ca_file, *"ab")
    assert done.returncode == 0, done.stderr
    said = ["HTTP/1.1 200 OK False", "HTTP/1.1 200 OK True"]
    assert done.stdout.splitlines()[:2] == said
    assert "2 verified" in call("verify", flows).stdout

    for words, code in ("ab", 0), ("aa", 1):
        with listening("serve", flows, "--once", "--ca-out", tmp_path / "ca") as (child, address):
            output = run_client(*client, str(address[1]), tmp_path / "ca", *words)
            assert finished(child)[0] == code
        assert (output == said) == (code == 0)


def run_client(*command):
    return subprocess.run(
        command, capture_output=True, text=True, timeout=DEADLINE
    ).stdout.splitlines()


@pytest.mark.thorough
def test_a_command_that_writes_no_key_log_is_told_how_to(tmp_path, tls_server):
    real = tls_server(data="answer")
    # With -E, Python ignores SSLKEYLOGFILE.
    client = sys.executable, "-E", "-c", CLIENT, "{port}", real.ca_file, "a"
    done = run("record", tmp_path, "--connect", "{}:{}".format(*real.address), "--", *client)
    assert done.returncode == 3 and "set that to {keylog}" in done.stderr


def test_a_command_meets_the_built_in_server_and_its_failure_is_told(tmp_path):
    client = sys.executable, "-c", CLIENT + "sys.exit(7)", "{port}", "{ca}", *"ab"
    done = run("record", tmp_path / "flow.txt", "--send", "HTTP/1.1", "--", *client)
    assert (done.returncode, done.stderr) == (1, "tlsreplay: the client exited with status 7\n")
    assert {path.name for path in tmp_path.glob("*.txt")} == {"flow.txt", "flow-2.txt"}


@pytest.mark.parametrize(
    ("words", "code", "complaint"),
    [
        (["true"], 2, "must hold {port}"),
        (["no-such-program", "{port}"], 2, "cannot run the client"),
        (["{python}", "-c", "", "{port}"], 1, "nothing was recorded"),
        (["{python}", "-c", "import time; time.sleep(99)", "{port}"], 1, "neither connected nor"),
    ],
)
def test_a_command_that_does_not_connect(tmp_path, words, code, complaint):
    done = call(
        "record",
        tmp_path / "flow.txt",
        "--timeout",
        0.5 if "sleep" in str(words) else 30,
        "--",
        *words,
    )
    assert (done.returncode, complaint in done.stderr) == (code, True)
    assert list(tmp_path.iterdir()) == []
