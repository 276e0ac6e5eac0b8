import base64
import os
import signal
import socket
import ssl
import subprocess
import sys
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import pytest

import tlsreplay
from tests.support import COMMAND, capabilities, run
from tests.support.identities import IDENTITY, der, identity, server_pem
from tests.support.programs import (
    DEADLINE,
    eventually,
    finished,
    port_after,
    read_until,
    s_server,
    started,
    unused_port,
)
from tests.support.ssl_peer import ssl_server
from tlsreplay.errors import UsageError
from tlsreplay.shim import flags

WROTE_FINISHED = "SSL_accept:SSLv3/TLS write finished\n"
READ_KEY_UPDATE = "SSL_accept:TLSv1.3 read client key update\n"
IN_DATE, TOO_LATE = "1700000000", "3000000000"


@pytest.fixture(scope="module")
def openssl():
    """The stand-in's path, for as long as the shim's command runs."""
    with started(*COMMAND, "shim", "--", "sh", "-c", "command -v openssl; read _") as shim:
        yield read_until(shim, "\n").strip()
        finished(shim)


@pytest.fixture
def pem(tmp_path):
    return server_pem(tmp_path)


def call(*command, **options):
    options = options or {"stdin": subprocess.DEVNULL}
    result = subprocess.run(
        list(map(str, command)), capture_output=True, text=True, timeout=DEADLINE, **options
    )
    assert "Traceback" not in result.stderr
    return result


@contextmanager
def serving(openssl, *arguments):
    with started(openssl, "s_server", "-accept", "0", *arguments) as child:
        yield child, ("127.0.0.1", port_after(child, "ACCEPT "))


@contextmanager
def connected(address, pem, prepare=lambda context: None):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_verify_locations(pem)
    prepare(context)
    raw = socket.create_connection(address, DEADLINE)
    with context.wrap_socket(raw, server_hostname="localhost") as tls:
        yield tls


# The command


def test_the_version_line():
    assert run("shim", "--", "openssl", "version").stdout == "OpenSSL 1.1.1 (tlsreplay stand-in)\n"
    result = run("shim", "--openssl-version", "OpenSSL 3.5 '$x", "--", "openssl", "version")
    assert result.stdout == "OpenSSL 3.5 '$x (tlsreplay stand-in)\n"


def test_the_stand_in_is_first_on_the_path_and_gone_afterwards():
    first, _, rest = run("shim", "--", "printenv", "PATH").stdout.strip().partition(os.pathsep)
    assert rest == os.environ["PATH"]
    assert "tlsreplay-" in first
    assert not Path(first).exists()


@pytest.mark.parametrize(("script", "code"), [("exit 0", 0), ("exit 7", 7), ("kill -9 $$", 137)])
def test_the_exit_code_is_the_command_s(script, code):
    assert run("shim", "--", "sh", "-c", script).returncode == code


def test_a_command_that_does_not_exist():
    result = run("shim", "--", "no-such-harness")
    assert result.returncode == 2
    assert "cannot run the command 'no-such-harness'" in result.stderr


def test_a_signal_is_passed_on():
    """The child sleeps in short steps, since Python handles a signal that comes just before a
    sleep only when that sleep has ended."""
    script = (
        "import signal, time\n"
        "signal.signal(signal.SIGTERM, lambda *_: exit(9))\n"
        "print('up', flush=True)\n"
        "for _ in range(9900): time.sleep(0.01)"
    )
    with started(*COMMAND, "shim", "--", sys.executable, "-c", script) as shim:
        read_until(shim, "up\n")
        shim.send_signal(signal.SIGTERM)
        assert finished(shim)[0] == 9


def test_it_listens_and_has_read_its_files_before_the_stand_in_has_started(openssl, pem):
    """The script's last line, which starts Python, is held back until the test has connected."""
    held, port = Path(openssl).with_name("held"), unused_port()
    held.write_text(Path(openssl).read_text().replace("exec ", "read _; exec "))
    context = ssl.create_default_context(cafile=pem)
    with started("sh", held, "s_server", "-accept", port, "-cert", pem) as child:
        raw = eventually(lambda: dialled(port))
        pem.unlink()
        child.stdin.write(b"\n")
        child.stdin.flush()
        with context.wrap_socket(raw, server_hostname="localhost") as tls:
            assert tls.version() == "TLSv1.3"


def dialled(port):
    with suppress(ConnectionRefusedError):
        return socket.create_connection(("127.0.0.1", port), DEADLINE)


def test_the_port_is_free_again_once_the_stand_in_is_killed(openssl):
    with serving(openssl) as (child, address):
        child.kill()
        finished(child)  # which waits for the end of its output, as Go does
    socket.create_server(address).close()


@pytest.mark.parametrize("make_stream", [os.pipe, os.openpty])
def test_the_port_is_free_again_though_nobody_read_the_stand_in_s_output(openssl, pem, make_stream):
    ours, theirs = make_stream()
    words = [openssl, "s_server", "-accept", "0", "-cert", pem]
    with ExitStack() as stack:
        output = stack.enter_context(open(ours, "rb"))
        child = stack.enter_context(subprocess.Popen(words, stdin=subprocess.PIPE, stdout=theirs))
        stack.callback(child.kill)
        os.close(theirs)
        port = int(output.readline().rpartition(b":")[2])
        tls = stack.enter_context(connected(("127.0.0.1", port), pem))
        tls.settimeout(0.3)
        with pytest.raises(TimeoutError):  # its output is full, so it has stopped reading
            for _ in range(1000):
                tls.sendall((b"x" * 70 + b"\n") * 1000)
        child.kill()
        child.wait()
        with started(openssl, "s_server", "-accept", port) as second:
            assert read_until(second, "\n") == "ACCEPT\n"


def test_a_file_may_be_a_pipe(openssl, pem):
    words = openssl, "s_server", "-accept", 0, "-naccept", 0, "-cert", "/dev/stdin"
    assert call(*words, input=pem.read_text()).stdout.startswith("ACCEPT")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("s_server -accept 0 -www", "unknown flag -www"),
        ("s_client -naccept 1", "unknown flag -naccept"),
        ("s_server -accept 0.0.0.0:0", "it binds loopback only"),
        ("s_server -accept [::]:0", "it binds loopback only"),
        ("s_server -accept 0 -cert absent", "-cert absent: No such file"),
        ("req -x509", "it offers version, s_server and s_client"),
    ],
)
def test_what_it_cannot_do_is_an_error(openssl, arguments, message):
    result = call(openssl, *arguments.split())
    assert (result.returncode, result.stdout) == (1, "")
    assert message in result.stderr


def test_a_port_in_use_is_named(openssl):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert (
            f"-accept {port}: Address already in use"
            in call(openssl, "s_server", "-accept", port).stderr
        )


# Flags


def profile(arguments, side="server"):
    return flags.profile_of(side, flags.parse(side, arguments.split(), {}), "seed")


def older_suites(cipher_list):
    return [suite.name for suite in profile(f"-cipher {cipher_list}").suites if suite.key_exchange]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("-cipher", "-cipher needs a value"),
        ("-cipher ROT13", "'ROT13' names no suite"),
        ("-cipher RC4-SHA:!RC4", "leaves no suite"),
        ("-curves P-255", "P-255 is not supported"),
        ("-sigalgs RSA+MD2", "RSA+MD2 is not supported"),
        ("-num_tickets many", "-num_tickets needs a number"),
        ("-provider fips", "-provider is one of"),
        ("-tls1 -tls1_2", "only one version flag"),
        ("-tls1 -cipher AES128-GCM-SHA256", "no handshake fits"),
    ],
)
def test_a_bad_value_is_named(arguments, message):
    with pytest.raises(UsageError) as caught:
        profile(arguments)
    assert message in str(caught.value)


@pytest.mark.parametrize(
    "cipher_list",
    [
        "AES128-SHA:ECDHE-RSA-AES256-SHA:@SECLEVEL=0",
        "ECDHE-RSA-CHACHA20-POLY1305@SECLEVEL=0",
        "ECDHE+AESGCM",
        "kRSA+AES128+SHA",
        "ECDHE+AESGCM:!aRSA:ECDHE-RSA-AES128-GCM-SHA256",
        "ECDHE+AESGCM:-aRSA:ECDHE-RSA-AES128-GCM-SHA256",
    ],
)
def test_a_cipher_list_selects_what_openssl_s_does(cipher_list):
    listed = call(capabilities.openssl(), "ciphers", "-stdname", "-ciphersuites", "", cipher_list)
    theirs = [line.split()[0] for line in listed.stdout.splitlines() if "PSK" not in line]
    assert sorted(older_suites(cipher_list)) == sorted(theirs) != []


def test_signature_schemes_by_either_kind_of_name():
    chosen = profile("-sigalgs RSA+SHA256:RSA-PSS+SHA384:ECDSA+SHA256 -client_sigalgs ed25519")
    assert (chosen.schemes, chosen.client_schemes) == ((0x0401, 0x0805, 0x0403), (0x0807,))


# s_server


def test_renegotiation_and_data_on_its_input(openssl, pem):
    given = "-cert", pem, "-tls1_2", "-state"
    with serving(openssl, *given) as (child, address), connected(address, pem) as tls:
        read_until(child, WROTE_FINISHED)
        before = tls.get_channel_binding()
        tls.sendall(b"no line end")
        read_until(child, "no line end")
        child.stdin.write(b"R\nafter\n")
        assert tls.recv(100) == b"after\n"
        assert read_until(child, WROTE_FINISHED) == f"\n{WROTE_FINISHED}"
        assert tls.get_channel_binding() != before


def test_key_update_and_a_last_line_with_no_end(openssl, pem):
    with serving(openssl, "-cert", pem, "-state", "-naccept", "1") as (child, address):
        with connected(address, pem) as tls:
            child.stdin.write(b"K\nafter")
            child.stdin.close()
            assert tls.recv(100) == b"after"
            tls.sendall(b"reply\n")
            assert read_until(child, READ_KEY_UPDATE).startswith(WROTE_FINISHED)
            tls.unwrap()
        assert child.wait(DEADLINE) == 0


def test_der_certificate_alpn_and_server_info(openssl, pem, tmp_path):
    (tmp_path / "der").write_bytes(der(IDENTITY[1]))
    extension = base64.b64encode(b"\0\x12\0\x07\0\x05\0\x03sct").decode()
    label = "SERVERINFO FOR EXTENSION 18"
    (tmp_path / "info").write_text(f"-----BEGIN {label}-----\n{extension}\n-----END {label}-----\n")
    given = "-cert", tmp_path / "der", "-certform", "DER", "-key", pem, "-alpn", "a,b", "-tls1_2"
    with serving(openssl, *given, "-serverinfo", tmp_path / "info") as (_, (host, port)):
        asks = "-serverinfo", "18", "-alpn", "b", "-CAfile", pem, "-verify_return_error"
        output = call(
            capabilities.openssl(), "s_client", "-connect", f"{host}:{port}", *asks
        ).stdout
    assert extension in output
    assert "ALPN protocol: b" in output


def test_the_flags_of_zcrypto(openssl, pem):
    real = capabilities.openssl_with_ml_kem()
    given = "-provider", "default", "-provider", "legacy", "-cipher", "ALL:@SECLEVEL=0"
    with serving(openssl, "-cert", pem, *given, "-curves", "SecP384r1MLKEM1024") as (
        _,
        (host, port),
    ):
        asks = "-connect", f"{host}:{port}", "-groups", "SecP384r1MLKEM1024"
        result = call(real, "s_client", *asks)
    assert result.returncode == 0
    assert "group: SecP384r1MLKEM1024" in result.stdout


@pytest.mark.parametrize(
    ("presents", "trusts", "time", "alert"),
    [
        (True, True, IN_DATE, None),
        (True, True, TOO_LATE, "CERTIFICATE_EXPIRED"),
        (True, False, IN_DATE, "UNKNOWN_CA"),
        (False, True, IN_DATE, "CERTIFICATE_REQUIRED"),
    ],
)
def test_the_server_flags_of_go_1_27(openssl, pem, tmp_path, presents, trusts, time, alert):
    stranger = tmp_path / "stranger.pem"
    stranger.write_text(ssl.DER_cert_to_PEM_cert(der(identity()[1])))
    given = ["-no_ticket", "-num_tickets", "0", "-naccept", "1", "-verify_return_error", "-Verify"]
    given += ["1", "-verifyCAfile", pem if trusts else stranger, "-attime", time, "-cert", pem]
    with serving(openssl, *given) as (child, address):
        child.stdin.write(b"welcome\n")
        with connected(address, pem, lambda c: presents and c.load_cert_chain(pem)) as tls:
            if alert:
                with pytest.raises(ssl.SSLError, match=alert):
                    tls.recv(100)
            else:
                assert tls.recv(100) == b"welcome\n"
        assert finished(child)[0] == 0


# s_client


@pytest.mark.parametrize(("time", "code"), [(IN_DATE, 0), (TOO_LATE, 1)])
def test_the_client_flags_of_go_1_27(openssl, pem, time, code):
    context, names = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), []
    context.load_cert_chain(pem)
    context.sni_callback = lambda tls, name, context: names.append(name)
    given = ["-no_ticket", "-verify", "1", "-verify_return_error", "-CAfile", pem, "-attime", time]
    with ssl_server(context, [("server", b"hi\n")]) as ((host, port), (served,)):
        result = call(
            openssl, "s_client", *given, "-servername", "a.test", "-connect", f"{host}:{port}"
        )
        assert ("CERTIFICATE_EXPIRED" in str(served.exception(DEADLINE))) == bool(code)
    assert (result.returncode, result.stdout) == (code, "" if code else "hi\n")
    assert set(names) == {"a.test"}  # a server that asks for a retry sees it twice


def test_a_chain_is_trusted_through_its_ca(openssl):
    given = "s_client", "-verify_return_error", "-CAfile"
    for fault, error in ([], ""), (["cert:untrusted-root"], "unknown_ca"):
        with tlsreplay.Server(faults=fault, send="hi") as server:
            address = "{}:{}".format(*server.address)
            result = call(openssl, *given, server.ca_file, "-connect", address, input="hi\n")
        assert result.returncode == bool(error)
        assert error in result.stderr


@pytest.mark.parametrize("version", ["-tls1_2", "-tls1_3"])
def test_sessions_pass_through_a_file(openssl, pem, tmp_path, version):
    with s_server("-cert", pem, "-www") as (_, address):
        connect, request = (openssl, "s_client", "-connect", address, version), "GET / HTTP/1.0\n\n"
        first = call(*connect, "-sess_out", "session", input=request, cwd=tmp_path)
        second = call(*connect, "-sess_in", tmp_path / "session", input=request)
        piped = call(*connect, "-sess_out", "/dev/stderr", input=request)
        foreign = call(*connect, "-sess_in", pem)
    assert "\nNew, " in first.stdout
    assert "\nReused, " in second.stdout
    assert piped.stderr.startswith("tlsreplay-session ")
    assert "not a session that the stand-in's -sess_out wrote" in foreign.stderr


@pytest.mark.thorough
def test_the_client_closes_if_the_server_will_not(openssl):
    with tlsreplay.Server() as server:
        address = "{}:{}".format(*server.address)
        result = call(openssl, "s_client", "-connect", address, input="echo\n")
        assert (result.returncode, result.stdout) == (0, "echo\n")
        assert server.wait().report.findings == ()
