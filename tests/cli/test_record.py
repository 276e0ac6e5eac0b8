import signal
import socket
import ssl
import stat
import struct
import time
from contextlib import contextmanager, suppress

import pytest

import tlsreplay
from tests.support import call, capabilities
from tests.support.identities import server_pem
from tests.support.programs import (
    DEADLINE,
    accept_from,
    finished,
    listening,
    s_server,
    snapshot,
    started,
    unused_port,
)
from tests.support.ssl_peer import ssl_client, ssl_server
from tlsreplay.double.connection import converse
from tlsreplay.formats.keylog import load_keylog

VERSIONS = {"TLSv1.2": ssl.TLSVersion.TLSv1_2, "TLSv1.3": ssl.TLSVersion.TLSv1_3}
TURNS = [("client", b"ping\n"), ("server", b"pong\n" * 20_000)]
both_versions = pytest.mark.parametrize("version", VERSIONS)


@pytest.fixture
def out(tmp_path):
    (tmp_path / "out").mkdir()
    return tmp_path / "out" / "flow.txt"


@pytest.fixture
def golden(out):
    """What is on disk, with a good recording at `out`."""
    client, server = tlsreplay.Client(), tlsreplay.Server()
    tlsreplay.dump(converse(client.in_memory(), server.in_memory())[0].transcript, out)
    return snapshot(out.parent)


@pytest.fixture
def server_context(tmp_path):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(server_pem(tmp_path))
    return context


def client_context(ca, version="TLSv1.3", keylog=None):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_verify_locations(ca)
    context.maximum_version, context.keylog_filename = VERSIONS[version], keylog
    return context


def report_of(path):
    return tlsreplay.verify(tlsreplay.load(path))


def target(address):
    return "{}:{}".format(*address)


def is_intact(golden):
    return golden.items() <= snapshot(next(iter(golden)).parent).items()


# Both sides built in


def test_with_no_peer_it_writes_a_verified_transcript_and_a_private_key_log(out):
    result = call("record", out, "--tls", "1.2", "--cipher", "RC4-SHA", "--send", r"hi\r\n")
    assert result.returncode == 0
    assert result.stdout.startswith(f"{out}: verified, completed, TLSv1.2, TLS_RSA_WITH_RC4_128")
    assert report_of(out).data("client") == report_of(out).data("server") == b"hi\r\n"
    assert stat.S_IMODE(out.with_name("flow.txt.keylog").stat().st_mode) == 0o600


@pytest.mark.parametrize(
    ("fault", "code", "verdict", "alert"),
    [
        ("corrupt:CertificateVerify", 1, "failed", ("client", "decrypt_error")),
        ("client:corrupt:Finished", 1, "failed", ("server", "decrypt_error")),
        ("alert:ServerHello:access_denied", 0, "verified", ("server", "access_denied")),
        ("stall:Finished", 3, "partial", None),
    ],
)
def test_a_fault_is_recorded_and_the_exit_code_is_the_verdict(
    out, golden, fault, code, verdict, alert
):
    assert call("record", out, "--fault", fault).returncode == code
    assert (report_of(out).status, report_of(out).alert) == (verdict, alert)


def test_a_fault_that_never_happens_is_an_error(out, golden):
    result = call("record", out, "--tls", "1.3", "--fault", "corrupt:ServerKeyExchange")
    assert result.returncode == 1
    assert "corrupt:ServerKeyExchange never applied" in result.stderr
    assert is_intact(golden)


def test_options_on_which_the_built_in_sides_fail_are_an_error(out):
    result = call("record", out, "--tls", "1.2", "--then", "key-update")
    assert result.returncode != 0
    assert "TLS 1.3" in result.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["-"], "OUT must be a file"),
        (["/dev/null"], "/dev/null"),
        (["no/such/folder/flow.txt"], "cannot write a file there"),
        (["f.txt", "--cipher", "ROT13"], "ROT13"),
        (["f.txt", "--connect", "localhost"], "is not HOST:PORT"),
        (["f.txt", "--listen", ":0", "--connect", ":1", "--tls", "1.2"], "a relay"),
    ],
)
def test_wrong_usage_writes_nothing(tmp_path, arguments, message):
    result = call("record", *arguments, cwd=tmp_path)
    assert (result.returncode, list(tmp_path.iterdir())) == (2, [])
    assert message in result.stderr


# One real peer


@both_versions
def test_the_built_in_client_records_ssl(out, tmp_path, server_context, version):
    server_context.keylog_filename = tmp_path / "theirs.log"
    with ssl_server(server_context) as (address, (seen,)):
        result = call("record", out, "--connect", target(address), "--tls", version[4:])
        assert seen.result(DEADLINE).data == b"hello\n"
    report = report_of(out)
    assert (result.returncode, report.status, report.version) == (0, "verified", version)
    *standard, shared = tlsreplay.load(out).keylog
    assert set(standard) == set(load_keylog(tmp_path / "theirs.log").entries)
    assert shared.label == "SHARED_SECRET"


@both_versions
def test_the_built_in_server_records_ssl(out, tmp_path, version):
    with listening("record", out, "--ca-out", tmp_path / "ca.pem") as (child, address):
        seen = ssl_client(address, client_context(tmp_path / "ca.pem", version))
        assert finished(child)[0] == 0
    report = report_of(out)
    assert (seen.data, report.status, report.version) == (b"hello\n", "verified", version)


def test_openssl_accepts_a_seeded_post_quantum_server(out, tmp_path):
    openssl = capabilities.openssl_with_ml_kem()
    options = ["--seed", "s", "--sigalg", "mldsa65", "--ca-out", tmp_path / "ca.pem"]
    with listening("record", out, *options) as (child, address):
        flags = ["-groups", "X25519MLKEM768", "-CAfile", tmp_path / "ca.pem"]
        flags += ["-verify_return_error", "-connect", target(address)]
        with started(openssl, "s_client", *flags) as peer:
            code, output = finished(peer)
        assert code == 0, output
        assert finished(child)[0] == 0
    assert "Peer signature type: mldsa65" in output
    assert report_of(out).signatures == 1


def test_the_built_in_client_resumes_with_openssl(out, tmp_path):
    with s_server("-cert", server_pem(tmp_path), "-rev") as (_, address):
        assert call("record", out, "--connect", address, "--resume").returncode == 0
    report = report_of(out)
    assert (report.status, report.signatures, report.data("server")) == ("verified", 0, b"olleh\n")


def test_a_missing_peer_leaves_the_old_file(out, golden):
    address = f"127.0.0.1:{unused_port()}"
    result = call("record", out, "--connect", address)
    assert (result.returncode, snapshot(out.parent)) == (1, golden)
    assert f"cannot connect to {address}" in result.stderr
    result = call("record", out, "--listen", ":0", "--timeout", "0.1")
    assert (result.returncode, snapshot(out.parent)) == (1, golden)
    assert "timed out after 0.1 s waiting for a client" in result.stderr


@pytest.mark.parametrize("options", [[], ["--fault", "corrupt:Finished"]])
def test_a_silent_peer_leaves_the_old_file(out, golden, options):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        address = target(silent.getsockname())
        result = call("record", out, "--connect", address, "--timeout", "0.2", *options)
    assert result.returncode == 1
    assert "timed out after 0.2 s waiting for the server's" in result.stderr
    assert is_intact(golden)
    assert report_of(out.with_name("flow.txt.new")).outcome == "incomplete"


def test_a_refusal_is_recorded_but_never_over_a_completed_handshake(out, golden, tmp_path):
    refusal = tmp_path / "refusal.txt"
    with s_server("-cert", server_pem(tmp_path)) as (_, address):
        options = ["--connect", address, "--cipher", "RC4-SHA"]
        result = call("record", out, *options)
        assert [call("record", refusal, *options).returncode for _ in range(2)] == [0, 0]
    assert result.returncode == 1
    assert "handshake_failure" in result.stderr
    assert f"{out} is left as it was" in result.stderr
    assert is_intact(golden)
    assert report_of(refusal).alert == ("server", "handshake_failure")


def test_an_interrupt_leaves_the_old_file(out, golden):
    with listening("record", out) as (child, _):
        child.send_signal(signal.SIGINT)
        assert finished(child) == (130, "tlsreplay: interrupted; nothing was written\n")
    assert snapshot(out.parent) == golden


# The relay


@both_versions
@pytest.mark.thorough
def test_the_relay_keeps_only_its_own_lines_of_a_shared_log(out, tmp_path, server_context, version):
    log = tmp_path / "shared.log"
    log.write_text("CLIENT_RANDOM 0123 cut short by a crash\n")
    context = client_context(tmp_path / "server.pem", version, log)
    with ssl_server(server_context, TURNS, connections=2) as (upstream, _):
        ssl_client(upstream, context, TURNS)
        earlier = log.read_text().splitlines()
        with listening("record", out, "--connect", target(upstream), "--keylog", log) as (
            child,
            at,
        ):
            assert ssl_client(at, context, TURNS).data == TURNS[1][1]
            code, output = finished(child)
    assert (code, output.partition(", TLS_")[0]) == (0, f"{out}: verified, completed, {version}")
    own = log.read_text().splitlines()[len(earlier) :]
    assert sorted(out.with_name("flow.txt.keylog").read_text().splitlines()) == sorted(own)
    assert [report_of(out).data(side) for side, _ in TURNS] == [data for _, data in TURNS]
    assert report_of(out).findings == ()  # so both close_notify alerts are there


def test_the_relay_waits_for_the_last_lines_of_a_late_log(out, tmp_path, server_context):
    private, log = tmp_path / "private.log", tmp_path / "late.log"
    context = client_context(tmp_path / "server.pem", keylog=private)
    with (
        ssl_server(server_context) as (upstream, _),
        listening("record", out, "--connect", target(upstream), "--keylog", log) as (child, at),
    ):
        ssl_client(at, context)
        lines = sorted(private.read_text().splitlines(True), key=lambda s: "HANDSHAKE" not in s)
        log.write_text("".join(lines[:2]) + lines[2][:20])
        time.sleep(0.5)
        log.write_text("".join(lines))
        assert finished(child)[0] == 0
    assert report_of(out).data("server") == b"hello\n"


@pytest.mark.parametrize(
    ("name", "complaint"), [("absent.log", "no peer wrote"), ("server.pem", "not a key log")]
)
@pytest.mark.thorough
def test_a_wrong_key_log_does_not_cost_the_recording(
    out, tmp_path, server_context, name, complaint
):
    log = tmp_path / name
    with (
        ssl_server(server_context) as (upstream, _),
        listening("record", out, "--connect", target(upstream), "--keylog", log) as (child, at),
    ):
        ssl_client(at, client_context(tmp_path / "server.pem"))
        code, output = finished(child)
    assert (code, report_of(out).status) == (3, "partial")
    assert f"tlsreplay: {log}" in output
    assert complaint in output


@both_versions
def test_the_relay_records_the_alert_of_a_client_that_refuses(
    out, tmp_path, server_context, version
):
    server_context.keylog_filename = log = tmp_path / "server.log"
    distrustful = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    distrustful.maximum_version = VERSIONS[version]
    with (
        ssl_server(server_context) as (upstream, (served,)),
        listening("record", out, "--connect", target(upstream), "--keylog", log) as (child, at),
    ):
        with pytest.raises(ssl.SSLCertVerificationError):
            ssl_client(at, distrustful)
        assert "UNKNOWN_CA" in str(served.exception(DEADLINE))
        assert finished(child)[0] == 0
    assert report_of(out).alert == ("client", "unknown_ca")


def test_the_relay_records_openssl_with_openssl(out, tmp_path):
    log = tmp_path / "keys.log"
    with (
        s_server("-cert", server_pem(tmp_path), "-rev", "-keylogfile", log) as (_, upstream),
        listening("record", out, "--connect", upstream, "--keylog", log) as (child, at),
        started(capabilities.openssl(), "s_client", "-connect", target(at), "-ign_eof") as client,
    ):
        client.stdin.write(b"ping\nCLOSE\n")
        code, output = finished(client)
        assert code == 0, output
        assert finished(child)[0] == 0
    assert (report_of(out).status, report_of(out).data("server")) == ("verified", b"gnip\n")


@contextmanager
def relayed(out, *options):
    """The relay, and the two plain sockets that it joins."""
    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        listening("record", out, "--connect", target(listener.getsockname()), *options) as (c, at),
        socket.create_connection(at, DEADLINE) as client,
        accept_from(c, listener) as server,
    ):
        server.settimeout(DEADLINE)
        yield c, {"client": client, "server": server}


ALERT = bytes.fromhex("15030300020228")
each_side = pytest.mark.parametrize(("first", "last"), [("client", "server"), ("server", "client")])


@each_side
@pytest.mark.thorough
def test_an_alert_just_before_a_reset_is_recorded_and_passed_on(out, first, last):
    with relayed(out) as (child, peers):
        peers[first].sendall(b"unread")
        peers[last].recv(1, socket.MSG_PEEK)
        peers[last].setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        peers[last].sendall(ALERT)
        peers[last].close()
        assert peers[first].recv(100) == ALERT
        peers[first].close()
        finished(child)
    assert tlsreplay.load(out).stream(last) == ALERT


@each_side
@pytest.mark.thorough
def test_an_alert_long_after_a_half_close_is_recorded_and_passed_on(out, first, last):
    with relayed(out) as (child, peers):
        peers[first].sendall(b"bye")
        peers[first].shutdown(socket.SHUT_WR)
        assert (peers[last].recv(100), peers[last].recv(100)) == (b"bye", b"")
        time.sleep(1.5)
        peers[last].sendall(ALERT)
        peers[last].close()
        assert peers[first].recv(100) == ALERT
        finished(child)
    assert [(f.sender, f.data) for f in tlsreplay.load(out).flows] == [
        (first, b"bye"),
        (last, ALERT),
    ]


@pytest.mark.thorough
def test_a_client_that_holds_its_socket_does_not_hold_the_relay(out):
    with relayed(out, "--timeout", "3600") as (child, peers):
        peers["server"].sendall(ALERT)
        peers["server"].close()
        assert "timed out" not in finished(child)[1]
    assert tlsreplay.load(out).stream("server") == ALERT


@pytest.mark.thorough
def test_the_relay_says_when_its_deadline_cuts_a_peer_off(out):
    with relayed(out, "--timeout", "2") as (child, peers):
        peers["client"].shutdown(socket.SHUT_WR)
        with suppress(OSError):
            while child.poll() is None:
                peers["server"].sendall(b"more")
                time.sleep(0.02)
        code, output = finished(child)
    assert code == 1
    assert "timed out after 2 s with the server still sending" in output


def test_an_interrupted_relay_saves_what_had_passed(out):
    with relayed(out) as (child, peers):
        peers["client"].sendall(b"so far")
        peers["server"].recv(100)
        child.send_signal(signal.SIGINT)
        code, output = finished(child)
    assert (code, tlsreplay.load(out).stream("client")) == (1, b"so far")
    assert "interrupted" in output


@pytest.mark.parametrize("version", ["1.2", "1.3"])
def test_a_secret_is_kept_though_its_first_record_is_bad(out, version):
    result = call("record", out, "--tls", version, "--fault", "client:bad-mac:Finished")
    assert result.returncode == 1 and "bad record MAC" in result.stdout
    assert tlsreplay.verify(tlsreplay.load(out)).status == "failed"


def through_the_relay(out, tmp_path, server_context, keylog):
    with (
        ssl_server(server_context) as (server, _),
        listening("record", out, "--connect", target(server)) as (child, address),
    ):
        ssl_client(address, client_context(tmp_path / "server.pem", keylog=keylog))
        return finished(child)


@pytest.mark.thorough
def test_a_take_without_secrets_does_not_replace_one_with(out, golden, tmp_path, server_context):
    code, output = through_the_relay(out, tmp_path, server_context, None)
    assert code == 1 and "is left as it was" in output and is_intact(golden)


def test_a_peer_may_log_straight_to_the_file_beside(out, tmp_path, server_context):
    code, output = through_the_relay(out, tmp_path, server_context, f"{out}.keylog")
    assert code == 0, output


def test_an_interrupt_keeps_what_a_real_client_has_said(out, tmp_path):
    ca = tmp_path / "ca.pem"
    with listening("record", out, "--ca-out", ca) as (child, address):
        raw = socket.create_connection(address, DEADLINE)
        with client_context(ca).wrap_socket(raw, server_hostname="localhost") as tls:
            tls.sendall(b"ping")
            assert tls.recv(4) == b"ping"
            child.send_signal(signal.SIGINT)
            assert "interrupted; what had passed" in finished(child)[1]
    assert tlsreplay.verify(tlsreplay.load(out)).data("client") == b"ping"


@pytest.mark.parametrize("name", ["signature_algorithms", "supported_groups", "key_share"])
def test_the_built_in_server_names_a_missing_extension(out, name):
    result = call("record", out, "--tls", "1.3", "--fault", f"client:omit-extension:{name}")
    assert "aborted (missing_extension from the server)" in result.stdout
