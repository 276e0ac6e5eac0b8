import os
import pty
import socket
import ssl
import stat
import subprocess
import sys
from contextlib import suppress

import pytest
from cryptography.hazmat.primitives.asymmetric import rsa

import tlsreplay
from tests.support import COMMAND, TRANSCRIPTS, call, corpus, run
from tests.support import capture_support as c
from tests.support.identities import identity
from tests.support.ssl_recordings import Peers
from tlsreplay.captures.naming import file_stem
from tlsreplay.formats.keylog import KeyLogEntry, format_keylog

NAME = "example.com-8443-50000.txt"


@pytest.fixture(scope="module")
def peers(tmp_path_factory):
    return Peers(tmp_path_factory.mktemp("peers"))


@pytest.fixture(scope="module")
def one(peers):
    return peers.talk()


@pytest.fixture(scope="module")
def other(peers):
    return peers.talk("other.test")


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def import_(tmp_path, out):
    def import_(capture, *options):
        (tmp_path / "capture").write_bytes(capture)
        return call("import", tmp_path / "capture", "-o", out, *options)

    return import_


def sent(transcript, *ends, **options):
    return c.packets(c.chunks_of(transcript), *ends, **options)


def both(one, other):
    return sent(one) + sent(other, ("2001:db8::1", 50001), ("2001:db8::2", 993))


def names(folder):
    return sorted(path.name for path in folder.glob("*.txt"))


def test_each_connection_gets_its_own_secrets(import_, out, peers, one, other):
    result = import_(c.pcap(both(one, other)), "--keylog", peers.keylog)
    assert (result.returncode, result.stderr) == (0, "")
    assert "can decrypt the application data" in result.stdout
    assert len(os.listdir(out)) == 4
    for name, original in ((NAME, one), ("other.test-993-50001.txt", other)):
        imported = tlsreplay.load(out / name)
        assert (imported, imported.keylog) == (original, original.keylog)
        assert stat.S_IMODE((out / f"{name}.keylog").stat().st_mode) == 0o600
    assert call("verify", out).returncode == 0


def test_without_secrets_it_says_how_to_get_them(import_, out, one):
    result = import_(c.pcap(sent(one)))
    assert result.returncode == 0 and "--keylog" in result.stdout
    assert os.listdir(out) == [NAME]


def test_embedded_secrets_wherever_they_stand(import_, out, one):
    first, rest = format_keylog(one.keylog[:2]), format_keylog(one.keylog[2:])
    capture = c.pcapng(sent(one)) + c.secrets_block(first) + c.pcapng([]) + c.secrets_block(rest)
    assert import_(capture).returncode == 0
    assert tlsreplay.load(out / NAME).keylog == one.keylog


def test_a_bad_embedded_line_costs_no_others(import_, out, one):
    text = "CLIENT_RANDOM 0011\nNEW_LABEL 00 11\n" + format_keylog(one.keylog)
    result = import_(c.pcapng([]) + c.secrets_block(text) + c.pcapng(sent(one)))
    assert result.returncode == 3
    assert "before packet 1, an embedded secret is skipped" in result.stderr
    assert tlsreplay.load(out / NAME).keylog == one.keylog


def test_of_rival_secrets_only_the_proven_are_kept(import_, out, one):
    rivals = [entry._replace(secret=bytes(len(entry.secret))) for entry in one.keylog]
    rivals.append(KeyLogEntry("CLIENT_RANDOM", one.keylog[0].client_random, bytes(48)))
    text = format_keylog([*rivals, *one.keylog])
    assert import_(c.pcapng(sent(one)) + c.secrets_block(text)).returncode == 0
    imported = tlsreplay.load(out / NAME)
    assert set(imported.keylog) <= set(one.keylog)
    assert tlsreplay.verify(imported).status == "verified"


def flipped(entry):
    return entry._replace(secret=bytes([entry.secret[0] ^ 1]) + entry.secret[1:])


@pytest.mark.parametrize(
    "name",
    ["tls13-aes256-gcm", "tls13-hello-retry", "tls13-client-auth", "tls12-renegotiation",
     "tls12-encrypt-then-mac", "tls12-resumption", "ssl3-rsa-rc4-md5"],
)  # fmt: skip
def test_no_wrong_secret_condemns_a_healthy_connection(tmp_path, name):
    whole = tlsreplay.load(TRANSCRIPTS / f"{name}.txt")
    (tmp_path / "capture").write_bytes(c.pcap(sent(whole)))
    used = [entry for entry in whole.keylog if entry.label != "EXPORTER_SECRET"]
    for number, wrong in enumerate([*([entry] for entry in used), whole.keylog]):
        lines = [flipped(entry) if entry in wrong else entry for entry in whole.keylog]
        (tmp_path / "log").write_text(format_keylog(lines))
        result = call("import", "capture", "--keylog", "log", "-o", number, cwd=tmp_path)
        assert result.returncode == 3 and "open nothing" in result.stderr
        assert wrong[0].client_random.hex() in result.stderr and "--keylog" not in result.output
        (imported,) = map(tlsreplay.load, (tmp_path / str(number)).glob("*.txt"))
        assert set(imported.keylog) <= set(whole.keylog)
        assert tlsreplay.verify(imported).status == "partial"


def test_the_right_secrets_of_every_suite_are_kept(import_, out):
    wholes = [tlsreplay.load(path) for path in sorted(TRANSCRIPTS.glob("*.txt"))]
    packets = [p for port, whole in enumerate(wholes) for p in sent(whole, ("10.0.0.1", port))]
    secrets = format_keylog(entry for whole in wholes for entry in whole.keylog)
    assert import_(c.pcapng(packets) + c.secrets_block(secrets)).stderr == ""
    for port, whole in enumerate(wholes):
        (path,) = out.glob(f"*-{port}.txt")
        assert set(tlsreplay.load(path).keylog) >= set(whole.keylog)


def test_damage_after_a_proven_secret_still_fails(import_, out, peers, one):
    *chunks, (sender, last) = c.chunks_of(one)
    capture = c.pcap(c.packets([*chunks, (sender, last[:-1] + bytes([last[-1] ^ 1]))]))
    assert import_(capture, "--keylog", peers.keylog).returncode == 0
    assert tlsreplay.verify(tlsreplay.load(out / NAME)).status == "failed"


@pytest.mark.parametrize("name", ["tls13-chacha20", "tls12-aes-ccm", "tls10-dhe-3des"])
def test_right_secrets_are_proven_without_reading_the_handshake(import_, monkeypatch, name):
    monkeypatch.delattr("tlsreplay.captures.importing.analyse")
    path = TRANSCRIPTS / f"{name}.txt"
    assert import_(c.pcap(sent(tlsreplay.load(path))), "--keylog", f"{path}.keylog").returncode == 0


def test_a_key_log_without_the_connection_is_not_advised_again(import_, tmp_path, one, other):
    (tmp_path / "log").write_text("CLIENT_RANDOM 00\n" + format_keylog(other.keylog))
    result = import_(c.pcap(sent(one)), "--keylog", tmp_path / "log")
    assert one.keylog[0].client_random.hex() in result.stdout and "--keylog" not in result.stdout
    assert (result.returncode, "log:1: " in result.stderr) == (0, True)


def in_tds(data, kind=0x12):
    parts = [data[at : at + 100] for at in range(0, len(data), 100)]
    return b"".join(
        bytes([kind, part is parts[-1]]) + (8 + len(part)).to_bytes(2) + b"\0\0\1\0" + part
        for part in parts
    )


@pytest.mark.parametrize("response", [0x12, 0x04])
@pytest.mark.parametrize("only_login", [False, True])
def test_a_handshake_in_tds_packets(import_, out, response, only_login):
    path = TRANSCRIPTS / "tls12-ecdhe-chacha20.txt"
    chunks = c.chunks_of(tlsreplay.load(path))[: 5 if only_login else None]
    options = b"\0\0\6\0\1\xff\1"
    wrapped = [("client", in_tds(options)), ("server", in_tds(options, 4))]
    wrapped += [(side, in_tds(d, response if side == "server" else 0x12)) for side, d in chunks[:4]]
    plain = [("server", in_tds(b"\xe3" * 20, 4)), ("client", in_tds(b"SELECT 1", 1))]
    capture = c.pcap(c.packets(wrapped + chunks[4:] + (plain if only_login else [])))
    result = import_(capture, "--keylog", f"{path}.keylog")
    assert result.returncode == 0 and "unwrapped from TDS" in result.stdout
    (imported,) = map(tlsreplay.load, out.glob("*.txt"))
    assert c.chunks_of(imported) == chunks and tlsreplay.verify(imported).status == "verified"


def test_a_transcript_of_tds_packets_is_partial_and_its_advice_works(tmp_path):
    original = tlsreplay.load(TRANSCRIPTS / "tls12-ecdhe-chacha20.txt")
    chunks, options = c.chunks_of(original), b"\0\0\6\0\1\xff\1"
    wrapped = [("client", in_tds(options)), ("server", in_tds(options, 4))]
    wrapped += [(side, in_tds(data)) for side, data in chunks[:4]]
    relayed = tlsreplay.Transcript.from_chunks(wrapped + chunks[4:], original.keylog)
    report = tlsreplay.verify(relayed)
    assert report.status == "partial" and "TDS" in report.findings[0].message
    tlsreplay.dump(relayed, tmp_path / "tds.txt")
    call("export", "tds.txt", "-o", "tds.pcapng", cwd=tmp_path)
    call("import", "tds.pcapng", "--keylog", "tds.txt.keylog", "-o", "out", cwd=tmp_path)
    (imported,) = (tmp_path / "out").glob("*.txt")
    assert tlsreplay.verify(tlsreplay.load(imported)).status == "verified"


@pytest.mark.parametrize(
    ("capture", "log", "status"),
    [
        ("t13.pcap", "wrong13.log", "partial"),
        ("t13.pcap", "padded.log", "verified"),
        ("t12.pcap", "zero12.log", "partial"),
        ("t12.pcap", "one-bad-line.log", "verified"),
        ("tds.pcap", "t12.log", "verified"),
        ("vxlan.pcap", "t12.log", "verified"),
    ],
)
def test_troubles_from_outside(import_, out, capture, log, status):
    import_(corpus("troubles", capture).read_bytes(), "--keylog", corpus("troubles", log))
    assert [tlsreplay.verify(tlsreplay.load(path)).status for path in out.glob("*.txt")] == [status]


def test_a_private_key_recovers_secrets_and_those_of_resumptions(import_, out, tmp_path):
    key = rsa.generate_private_key(65537, 2048)
    peers = Peers(tmp_path, ssl.TLSVersion.TLSv1_2, identity(key=key), "AES128-GCM-SHA256")
    capture = c.pcap(sent(peers.talk()) + sent(peers.talk(resume=True), ("10.0.0.1", 40000)))
    assert import_(capture, "--key", peers.pem).returncode == 0
    reports = [tlsreplay.verify(tlsreplay.load(path)) for path in out.glob("*.txt")]
    assert [report.data("client") for report in reports] == [b"ping", b"ping"]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (["--host", "10.0.0.2"], [NAME]),
        (["--host", "[2001:DB8:0::1]"], ["other.test-993-50001.txt"]),
        (["--port", "50000"], [NAME]),
        (["--port", "993", "--port", "8443"], [NAME, "other.test-993-50001.txt"]),
        (["--sni", "*.COM"], [NAME]),
        (["--exclude", "other.*"], [NAME]),
        (["--sni", "example.com", "--port", "993"], []),
    ],
)
def test_filters(import_, out, one, other, options, expected):
    result = import_(c.pcap(both(one, other)), *options)
    assert names(out) == expected
    assert result.returncode == (not expected)
    assert ("no TLS connection that matches the filters" in result.stdout) == (not expected)


def test_a_capture_with_no_tls(import_):
    result = import_(c.pcap(c.packets([("client", b"GET / HTTP/1.0\r\n\r\n")])))
    assert result.returncode == 1
    assert "no TLS connection found; 1 TCP connection without TLS" in result.stdout


def test_a_damaged_connection_is_marked_and_stops_no_other(import_, out, one, other):
    capture = both(one, other)
    del capture[len(sent(one)) - 4]
    result = import_(c.pcap(capture))
    assert result.returncode == 1
    assert "packet " in result.stderr and "the capture lacks" in result.stderr
    assert names(out) == ["example.com-8443-50000-damaged.txt", "other.test-993-50001.txt"]


def test_a_hostile_server_name_reaches_neither_disk_nor_terminal(import_, out, one):
    chunks = c.chunks_of(one)
    chunks[0] = ("client", chunks[0][1].replace(b"example.com", b"../\x1b[2J\n/\0x"))
    result = import_(c.pcap(c.packets(chunks)))
    assert os.listdir(out) == ["2j_x-8443-50000.txt"]
    assert "SNI ../\\x1b[2J\\n/\\x00x" in result.stdout


@pytest.mark.parametrize(
    ("name", "host"),
    [(None, "10.0.0.2"), (b"..", "10.0.0.2"), (b"-rf", "rf"), (b"a" * 9999, "a" * 80)],
    ids=["none", "dots", "option", "long"],
)
def test_file_names(name, host):
    assert file_stem(name, b"\n\0\0\1\0\7", b"\n\0\0\2\1\xbb", False) == f"{host}-443-7"


def test_the_file_name_of_an_ipv6_server():
    end = bytes(15) + b"\1\1\xbb"
    assert file_stem(None, end, end, True) == "ipv6_1-443-443-damaged"


def test_a_different_file_is_never_overwritten(import_, out, one):
    out.mkdir()
    (out / NAME).write_text("mine")
    (out / "example.com-8443-50000_2.txt.keylog").write_text("mine too")
    for _ in range(2):
        assert "_3.txt" in import_(c.pcap(sent(one))).stdout
    assert (out / NAME).read_text() == "mine"
    assert len(os.listdir(out)) == 3


def test_importing_again_adds_secrets_and_loses_none(import_, out, peers, one):
    for options in ([], ["--keylog", peers.keylog], []):
        assert import_(c.pcap(sent(one)), *options).returncode == 0
    assert names(out) == [NAME]
    assert tlsreplay.load(out / NAME).keylog == one.keylog


def test_standard_input(out, one):
    capture = c.gzipped(c.pcapng(sent(one)) + c.secrets_block(format_keylog(one.keylog)))
    assert run("import", "-", "-o", out, input=capture, text=False).returncode == 0
    assert tlsreplay.verify(tlsreplay.load(out / NAME)).status == "verified"


def test_a_terminal_gets_a_progress_bar(tmp_path, out, one):
    (tmp_path / "capture").write_bytes(c.pcap(sent(one)))
    screen, terminal = pty.openpty()
    command = [*COMMAND, "import", tmp_path / "capture", "-o", out]
    with subprocess.Popen(command, stderr=terminal, stdout=subprocess.DEVNULL):
        os.close(terminal)
        shown = b""
        with suppress(OSError):
            while text := os.read(screen, 4096):
                shown += text
    os.close(screen)
    assert b"Reading" in shown and b"100%" in shown


def test_bad_input_gets_one_line(tmp_path, out, one):
    (tmp_path / "text").write_text("no capture and no key log")
    (tmp_path / "good").write_bytes(c.pcap(sent(one)))
    for arguments, code, reason in (
        (["absent", "-o", out], 2, "absent: No such file"),
        (["text", "-o", out], 1, "text: unknown form: not a pcap or pcapng capture"),
        (["good", "-o", "text"], 2, "text: Not a directory"),
        (["good", "-o", out, "--keylog", "text"], 2, "text:1: not a key log"),
    ):
        result = call("import", *arguments, cwd=tmp_path)
        assert (result.returncode, result.stderr.count("\n")) == (code, 1)
        assert reason in result.stderr
    assert "use --sni" in call("import", "good", "-o", out, "--host", "example.com").stderr


def test_help_imports_neither_scapy_nor_cryptography():
    code = "import sys, tlsreplay.cli as c; c.cli(['--help'], standalone_mode=False)"
    command = [sys.executable, "-c", f"{code}; print(*sys.modules)"]
    loaded = subprocess.check_output(command, text=True).split()
    assert "click" in loaded
    assert not {"scapy", "cryptography"} & set(loaded)


@pytest.mark.parametrize("name", ["illustrated-tls12", "illustrated-tls13"])
def test_captures_from_outside(out, name):
    capture, keylog = corpus("captures", f"{name}.pcap"), corpus("captures", f"{name}.keylog")
    assert call("import", capture, "--keylog", keylog, "-o", out).returncode == 0
    (report,) = [tlsreplay.verify(tlsreplay.load(path)) for path in out.glob("*.txt")]
    assert (report.status, report.outcome) == ("verified", "completed")
    assert (report.data("client"), report.data("server")) == (b"ping", b"pong")

    (path,) = out.glob("*.txt")
    with tlsreplay.Server(path) as server:
        context = server.client_context()
        context.set_ciphers("DEFAULT")  # Python's own list leaves out suites with SHA-1
        with (
            socket.create_connection(server.address, timeout=30) as raw,
            context.wrap_socket(raw, server_hostname=server.hostname) as client,
        ):
            client.sendall(b"ping")
            assert (client.recv(4), client.version()) == (b"pong", report.version)


@pytest.mark.thorough
def test_enough_connections_to_be_written_by_other_processes(peers, tmp_path):
    made = [peers.talk(f"host{n}.example", reply=bytes(n * 200 + 1)) for n in range(250)]
    sent = (c.packets(c.chunks_of(t), ("10.0.0.1", n), mss=9000) for n, t in enumerate(made))
    (tmp_path / "many.pcap").write_bytes(c.pcap(packet for some in sent for packet in some))
    out = tmp_path / "out"
    assert (
        run("import", tmp_path / "many.pcap", "--keylog", peers.keylog, "-o", out).returncode == 0
    )
    assert len(list(out.iterdir())) == 500
    for n, transcript in enumerate(made):
        imported = tlsreplay.load(out / f"host{n}.example-8443-{n}.txt")
        assert imported == transcript and set(imported.keylog) == set(transcript.keylog)
