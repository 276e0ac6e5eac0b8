"""`serve` and `connect` as processes: many peers, bad peers, signals, exit codes and --record."""

import fcntl
import os
import random
import re
import signal
import socket
import ssl
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress

import pytest

import tlsreplay
from tests.support import COMMAND, TRANSCRIPTS, call
from tests.support.capabilities import linux_only
from tests.support.programs import DEADLINE, accept_from, finished, read_until, started, unused_port
from tests.support.ssl_peer import GREETING, ssl_client, ssl_server, talk

TLS12 = TRANSCRIPTS / "tls12-ecdhe-rsa-aes-gcm.txt"
TLS13 = TRANSCRIPTS / "tls13-aes128-gcm.txt"


@pytest.fixture
def serve(tmp_path):
    @contextmanager
    def start(*arguments):
        """The process, its address, and a context that trusts it."""
        ca = tmp_path / "ca.pem"
        with started(*COMMAND, "serve", "--ca-out", ca, *arguments) as child:
            port = re.fullmatch(r"listening on 127\.0\.0\.1:(\d+)\n", read_until(child, "\n"))[1]
            yield child, ("127.0.0.1", int(port)), ssl.create_default_context(cafile=ca)

    return start


def stopped(child, number=signal.SIGINT):
    child.send_signal(number)
    return finished(child)


def until_closed(sock):
    with suppress(ConnectionError):
        while sock.recv(4096):
            pass


def client_hello():
    with tlsreplay.Client() as client:
        return client.in_memory().exchange()


@pytest.mark.parametrize("source", [[], [TLS12]], ids=["built-in", "transcript"])
@pytest.mark.thorough
def test_fifty_connections_at_once(serve, source):
    everyone = threading.Barrier(50)

    def visit(_):
        raw = socket.create_connection(address, DEADLINE)
        with context.wrap_socket(raw, server_hostname="localhost") as tls:
            everyone.wait(DEADLINE)  # so all 50 are open, and past their handshakes
            return talk(tls, "client", GREETING).data

    with (
        serve(*source, "--timeout", 120) as (child, address, context),
        ThreadPoolExecutor(50) as pool,
    ):
        assert list(pool.map(visit, range(50))) == [b"hello\n"] * 50
        code, output = stopped(child)
    assert code == 0
    numbers = re.findall(r"^connection (\d+): ok, TLSv1", output, re.MULTILINE)
    assert sorted(map(int, numbers)) == list(range(1, 51))


@pytest.mark.thorough
def test_bad_peers_end_at_the_timeout_and_hold_nobody_up(serve):
    def trickle(sock, data):
        """Slower than the timeout allows, but never silent for as long."""
        sock.settimeout(0.2)
        for byte in data:
            try:
                sock.send(bytes([byte]))
                if not sock.recv(4096):
                    return True
            except TimeoutError:
                continue
            except ConnectionError:
                return True
        return False

    with (
        serve("--timeout", 4) as (child, address, context),
        ExitStack() as stack,
        ThreadPoolExecutor(1) as pool,
    ):
        silent, slow, halted, garbage, http = (
            stack.enter_context(socket.create_connection(address, DEADLINE)) for _ in range(5)
        )
        cut_off = pool.submit(trickle, slow, client_hello())
        halted.sendall(client_hello())
        garbage.sendall(random.Random(0).randbytes(3000))
        http.sendall(b"GET / HTTP/1.1\r\n\r\n")
        assert ssl_client(address, context).data == b"hello\n"
        for sock in (silent, halted, garbage, http):
            until_closed(sock)
        assert cut_off.result(DEADLINE)
        assert ssl_client(address, context).data == b"hello\n"
        code, output = stopped(child)
    assert code == 0
    assert output.count(": ok, ") == 2
    assert output.count("timed out after 4 s waiting for the client's ClientHello") == 2
    assert output.count("timed out after 4 s waiting for the client's Finished") == 1
    assert output.count("  the client's record: ") == 2
    assert "plain HTTP was sent to a TLS port" in output


@pytest.mark.thorough
def test_damaged_hellos_end_only_their_own_connections(serve):
    chance, hello = random.Random(0), client_hello()
    with serve() as (child, address, context):
        for _ in range(150):
            damaged = bytearray(hello)
            for _ in range(chance.randint(1, 3)):
                damaged[chance.randrange(len(damaged))] = chance.choice([0, 1, 2, 255])
            with socket.create_connection(address, DEADLINE) as sock:
                sock.sendall(damaged)
                sock.shutdown(socket.SHUT_WR)
                until_closed(sock)
        assert ssl_client(address, context).data == b"hello\n"
        code, output = stopped(child)
    # An exception inside a connection would be reported as `failed: TYPE: ...`.
    assert (code, output.count(": failed, "), output.count(": ok, ")) == (0, 150, 1), output


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.thorough
def test_a_signal_ends_open_connections_and_reports_them(serve, tmp_path, number):
    with serve("--record", tmp_path / "out") as (child, address, _):
        with socket.create_connection(address, DEADLINE) as sock:
            sock.sendall(client_hello())
            assert sock.recv(1)
            code, output = stopped(child, number)
        with pytest.raises(ConnectionRefusedError):
            socket.create_connection(address, DEADLINE)
    assert code == 0
    assert "the double was closed while it waited for the client's Finished" in output
    assert len(tlsreplay.load(tmp_path / "out" / "connection-0001.txt").flows) >= 2


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_before_the_one_connection(serve, number):
    with serve("--once") as (child, _, _):
        assert stopped(child, number) == (130, "")


def test_a_signal_during_the_one_connection_saves_it(serve, tmp_path):
    with (
        serve("--once", "--record", tmp_path / "out") as (child, address, _),
        socket.create_connection(address, DEADLINE) as sock,
    ):
        sock.sendall(client_hello())
        assert sock.recv(1)
        assert stopped(child)[0] == 130
    assert tlsreplay.verify(tlsreplay.load(tmp_path / "out")).version == "TLSv1.3"


def test_once_exits_0_and_records_a_file_with_its_key_log(serve, tmp_path):
    out = tmp_path / "out.txt"
    with serve(TLS13, "--once", "--record", out) as (child, address, context):
        ssl_client(address, context)
        code, output = finished(child)
    assert (code, output.splitlines()[0]) == (
        0,
        "connection 1: ok, TLSv1.3, TLS_AES_128_GCM_SHA256",
    )
    assert os.stat(f"{out}.keylog").st_mode & 0o777 == 0o600
    report = tlsreplay.verify(tlsreplay.load(out))
    assert (report.status, report.data("client")) == ("verified", b"hello\n")


def test_once_exits_1_with_the_semantic_diff_if_the_client_strays(serve):
    with serve(TLS13, "--once") as (child, address, context):
        ssl_client(address, context, [("client", b"other\n")])
        code, output = finished(child)
    assert code == 1
    assert "application data differs at byte 0" in output
    changes = re.findall(r"^  differs: (.*)", output, re.MULTILINE)
    assert changes[0] == r'client application data: "hello\n" -> "other\n"'
    assert max(map(len, changes)) <= 160


def test_once_says_which_fault_applied_and_which_did_not(serve):
    faults = "--fault", "corrupt:CertificateVerify", "--fault", "corrupt:ServerKeyExchange"
    with serve("--once", *faults) as (child, address, context):
        with pytest.raises(ssl.SSLError):
            ssl_client(address, context)
        code, output = finished(child)
    assert code == 1
    assert "aborted (decrypt_error from the client)" in output
    assert "  applied: corrupt:CertificateVerify\n" in output
    assert "the fault corrupt:ServerKeyExchange never applied" in output


def test_once_exits_1_if_its_fault_never_applied(serve):
    with serve("--once", "--fault", "drop:KeyUpdate") as (child, address, context):
        ssl_client(address, context)
        assert finished(child)[0] == 1


def test_once_gives_up_on_a_client_that_never_comes():
    result = call("serve", "--once", "--timeout", 0.2)
    assert result.returncode == 1
    assert result.stderr == "tlsreplay: timed out after 0.2 s waiting for a client to connect\n"


def test_once_fails_for_a_connection_that_broke_before_the_fault(serve):
    with serve(TLS12, TLS12, "--once", "--fault", "fragment:100") as (child, address, context):
        with socket.create_connection(address, DEADLINE) as sock:
            sock.shutdown(socket.SHUT_WR)
            sock.recv(100)
        ssl_client(address, context)
        code, output = finished(child)[:2]
    assert code == 1 and "connection 2: ok" in output, output


def test_a_folder_gains_a_file_for_each_connection_and_loses_none(serve, tmp_path):
    out = tmp_path / "out"
    out.mkdir()
    (out / "connection-0001.txt").write_text("earlier")
    with serve("--record", out) as (child, address, context):
        for _ in range(2):
            ssl_client(address, context)
        socket.create_connection(address, DEADLINE).close()
        assert "not saved: the client sent nothing" in stopped(child)[1]
    assert (out / "connection-0001.txt").read_text() == "earlier"
    assert "2 transcripts: 2 verified" in call("verify", out).stdout


def test_a_recording_that_cannot_be_saved_stops_no_other_connection(serve, tmp_path):
    with serve("--record", tmp_path / "out") as (child, address, context):
        (tmp_path / "out").rmdir()
        ssl_client(address, context)
        read_until(child, "cannot save")
        assert ssl_client(address, context).data == b"hello\n"


def test_what_a_peer_sends_stays_text(serve):
    with serve(TLS13, "--once") as (child, address, context):
        ssl_client(address, context, [("client", b"\x1b[2J\n::error::x")])
        output = finished(child)[1]
    assert "\x1b" not in output and "\n::error" not in output


def test_a_port_in_use_leaves_the_ca_of_its_server_alone(tmp_path):
    (tmp_path / "ca.pem").write_text("the first server's")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = "{}:{}".format(*taken.getsockname())
        result = call("serve", "--listen", address, "--ca-out", tmp_path / "ca.pem")
    assert (result.returncode, result.stdout) == (2, "")
    assert result.stderr == f"tlsreplay: cannot listen on {address}: Address already in use\n"
    assert (tmp_path / "ca.pem").read_text() == "the first server's"


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ("serve --listen localhost", "'localhost' is not HOST:PORT"),
        ("serve --listen 127.0.0.1:65536", "is not HOST:PORT"),
        ("serve --timeout nan", "a timeout is over 0"),
        ("serve --fault corrupt:Finsihed", "did you mean Finished?"),
        ("serve missing.txt", "missing.txt: No such file"),
        ("serve --cert missing.pem --cert-key file", "missing.pem: No such file"),
        ("serve --ca-out missing/ca.pem", "missing/ca.pem: No such file"),
        ("serve --record file", "several connections need a folder"),
        ("serve --once --record .", "cannot write a file there"),
        ("serve --exact", "--exact needs a FILE"),
        ("connect https://localhost:1", "is not HOST:PORT"),
        ("connect 127.0.0.1:1 --record missing/out", "cannot write a file there"),
    ],
)
def test_wrong_usage_is_said_before_anything_starts(tmp_path, arguments, complaint):
    (tmp_path / "file").touch()
    result = call(*arguments.split(), cwd=tmp_path)
    assert (result.returncode, result.stdout) == (2, "")
    assert complaint in result.stderr


def test_exact_against_exact_needs_no_keys(serve, tmp_path):
    bare = tmp_path / "bare.txt"
    bare.write_bytes(TLS13.read_bytes())
    with serve(bare, "--exact", "--once") as (child, address, _):
        again = tmp_path / "again.txt"
        result = call("connect", "{}:{}".format(*address), bare, "--exact", "--record", again)
        assert (result.returncode, finished(child)[0]) == (0, 0)
    assert again.read_bytes() == bare.read_bytes()


def test_exact_names_where_a_client_with_its_own_randomness_differs(serve):
    with serve(TLS13, "--exact", "--once") as (child, address, context):
        with pytest.raises((ssl.SSLError, ConnectionError)):
            ssl_client(address, context)
        code, output = finished(child)
    assert code == 1
    assert f"{TLS13}:2: flow 1, client: ClientHello.random: the client sent " in output


@pytest.mark.parametrize("file_first", [False, True])
def test_connect_plays_a_file_and_records(tmp_path, file_first):
    with tlsreplay.Client(TLS12) as double, ssl_server(double.server_context()) as (address, _):
        where = "{}:{}".format(*address)
        arguments = (TLS12, where) if file_first else (where, TLS12)
        result = call("connect", *arguments, "--record", tmp_path / "out")
    assert result.returncode == 0
    assert result.stdout.startswith(f"{where}: ok, TLSv1.2, TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256")
    assert tlsreplay.verify(tlsreplay.load(tmp_path / "out")).status == "verified"


def test_connect_exits_0_if_the_server_refuses_a_flaw():
    with tlsreplay.Client() as double, ssl_server(double.server_context()) as (address, _):
        result = call("connect", "{}:{}".format(*address), "--fault", "corrupt:Finished")
    assert result.returncode == 0
    assert "the server sent the alert decrypt_error" in result.stdout


def test_connect_is_refused():
    address = f"127.0.0.1:{unused_port()}"
    result = call("connect", address)
    assert result.returncode == 1
    assert result.stderr == f"tlsreplay: cannot connect to {address}: Connection refused\n"


def test_connect_gives_up_on_a_silent_server():
    with socket.create_server(("127.0.0.1", 0)) as silent:
        result = call("connect", "{}:{}".format(*silent.getsockname()), "--timeout", 0.5)
    assert result.returncode == 1
    assert re.search(r"timed out after 0\.5 s waiting for the server's ServerHello", result.stdout)


def test_a_signal_ends_connect_in_order(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        command = "connect", "{}:{}".format(*listener.getsockname()), "--record", tmp_path / "out"
        with started(*COMMAND, *command) as child, accept_from(child, listener) as sock:
            assert sock.recv(1)
            assert stopped(child, signal.SIGTERM)[0] == 130
    assert tlsreplay.verify(tlsreplay.load(tmp_path / "out")).messages[0].name == "ClientHello"


def test_it_serves_on_when_its_output_is_closed(serve):
    with serve() as (child, address, context):
        child.stdout.close()
        assert [ssl_client(address, context).data for _ in range(4)] == [b"hello\n"] * 4
        child.terminate()
        assert child.wait(DEADLINE) == 0


@linux_only
@pytest.mark.thorough
def test_it_saves_and_stops_when_nobody_reads_its_output(serve, tmp_path):
    with serve(TLS12, "--record", tmp_path / "out") as (child, address, _):
        fcntl.fcntl(child.stdout, fcntl.F_SETPIPE_SZ, 4096)
        for _ in range(30):
            with socket.create_connection(address, DEADLINE) as sock:
                sock.sendall(client_hello())
                sock.recv(1)
        child.terminate()
        assert child.wait(DEADLINE) == 0
    assert len(list((tmp_path / "out").glob("*.txt"))) == 30


@pytest.mark.parametrize("option", ["--record", "--ca-out"])
@pytest.mark.parametrize("command", [["serve", "--once"], ["connect", "127.0.0.1:1"]])
def test_an_output_never_replaces_an_input(tmp_path, command, option):
    path = tmp_path / "flow.txt"
    path.write_bytes(TLS12.read_bytes())
    result = call(*command, path, option, path)
    assert result.returncode == 2 and f"{option} would overwrite an input" in result.stderr
    assert path.read_bytes() == TLS12.read_bytes()


@pytest.mark.parametrize(
    ("command", "reason"),
    [
        (("serve", "--once"), "--once exits after connection 1"),
        (("connect", "127.0.0.1:9"), "connect exits after connection 1"),
        (("connect", "127.0.0.1:9", "--resume"), "connect exits after connection 2"),
    ],
)
def test_a_fault_for_a_connection_that_never_comes(command, reason):
    refused = call(*command, "--fault", "corrupt:Finished@3")
    assert refused.returncode == 2
    assert f"corrupt:Finished@3 is for connection 3, but {reason}" in refused.output
