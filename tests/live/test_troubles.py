"""What goes wrong around the core: hangs, lost files, runaway work and silent wrong results."""

import json
import os
import resource
import signal
import socket
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from types import SimpleNamespace
from xml.etree import ElementTree

import pytest

import tlsreplay
from tests.support import COMMAND, TRANSCRIPTS, run
from tests.support.programs import DEADLINE, eventually, finished, invoke, port_after, started
from tlsreplay import Client, Server, Transcript, UsageError, limits
from tlsreplay.messages import ClientHello, Extension, KeyUpdate, ServerKeyExchange

GOLDEN = TRANSCRIPTS / "tls12-ecdhe-rsa-aes-gcm.txt"


def hello_record():
    return tlsreplay.load(GOLDEN).flows[0].data


def converse(client, server):
    ours, theirs = client.in_memory(), server.in_memory()
    data = ours.exchange()
    while data:
        data = ours.exchange(theirs.exchange(data))
    return ours.close(), theirs.close()


def with_little_time(*arguments):
    return run(*arguments, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_CPU, (20, 20)))


@pytest.mark.parametrize("at", [43, 0], ids=["session id", "record type"])
def test_a_hello_that_does_not_decode_is_sent_as_it_is(tmp_path, at):
    damaged = bytearray(hello_record())
    damaged[at] = 96 if at else 23
    tlsreplay.dump(Transcript.from_chunks([("client", bytes(damaged))]), tmp_path / "bad.txt")
    with Server() as server:
        result = with_little_time("connect", server.address[1], tmp_path / "bad.txt")
        assert server.wait().transcript.flows[0].data == damaged
    assert result.returncode == 1
    assert "the server sent the alert" in result.stdout


def test_a_later_message_that_does_not_decode_is_not_sent_a_second_time():
    longer = lambda m: m.replace(psk_identity_hint=b"x") if type(m) is ServerKeyExchange else None  # noqa: E731
    recorded, _ = converse(Client(tls="1.2"), Server(faults=[longer]))
    live, _ = converse(Client(tls="1.2"), Server(recorded.transcript))
    names = [entry.name for entry in live.report.messages if entry.sender == "server"]
    assert sum(name.startswith("ServerKeyExchange") for name in names) == 1


def test_a_hello_that_is_cut_short_is_refused_at_the_start():
    with pytest.raises(UsageError, match="stops after 60 of"):
        Client(Transcript.from_chunks([("client", hello_record()[:60])]))


def test_the_timeout_holds_while_the_double_computes():
    pause = threading.Event()
    with Server(timeout=0.2, faults=[lambda m: pause.wait(0.1) or None, "fragment:999"]) as server:
        Client(address=server.address).wait()
        result = server.wait()
        assert "timed out after 0.2 s while the double was still computing" in result.problem
        server._factory.faults.clear()  # the hook changes nothing


def test_what_is_too_large_to_read_is_not_written(tmp_path, monkeypatch):
    path = tmp_path / "flow.txt"
    assert invoke("record", path)[0] == 0
    before = path.read_bytes()
    monkeypatch.setattr(limits, "FILE_BYTES", 50_000)
    with pytest.raises(tlsreplay.FormatError, match="over the limit"):
        tlsreplay.dump(Transcript.from_chunks([("client", bytes(20_000))]), path)
    code, output = invoke("record", path, "--send", "x" * 9000)
    assert (code, path.read_bytes()) == (1, before)
    assert "over the limit of one file" in output
    assert tlsreplay.verify(tlsreplay.load(f"{path}.new")).finished == 2
    with Server() as server:
        code, output = invoke("connect", server.address[1], "--send", "x" * 9000, "--record", path)
    assert (code, path.read_bytes()) == (1, before)


def test_an_import_cuts_what_is_too_large_to_read(tmp_path, monkeypatch):
    invoke("record", tmp_path / "flow.txt", "--send", "x" * 9000)
    invoke("export", tmp_path / "flow.txt", "-o", tmp_path / "flow.pcapng")
    monkeypatch.setattr(limits, "FILE_BYTES", 50_000)
    assert invoke("import", tmp_path / "flow.pcapng", "-o", tmp_path / "out")[0] == 1
    (written,) = (tmp_path / "out").glob("*.txt")
    assert tlsreplay.verify(tlsreplay.load(written)).finished == 2


def test_two_writers_leave_a_transcript_beside_its_own_key_log(tmp_path):
    both = [converse(Client(), Server())[0].transcript for _ in range(2)]
    with ThreadPoolExecutor(2) as pool:
        for _ in range(30):
            list(pool.map(lambda transcript: tlsreplay.dump(transcript, tmp_path / "f"), both))
            assert tlsreplay.verify(tlsreplay.load(tmp_path / "f")).status == "verified"


@pytest.mark.thorough
def test_two_imports_into_one_folder_keep_every_connection(tmp_path, monkeypatch):
    """The second runs after the first has chosen its names, and before it has used them."""
    for name in "ab":
        tlsreplay.dump(converse(Client(), Server())[0].transcript, tmp_path / name)
        invoke("export", tmp_path / name, "-o", tmp_path / f"{name}.pcapng")
    out, replace = tmp_path / "out", os.replace
    with started(*COMMAND, "import", "-", "-o", out) as second:
        eventually(lambda: out.is_dir() and os.listdir(out))

        def overtaken(*paths):
            monkeypatch.setattr(os, "replace", replace)
            with suppress(subprocess.TimeoutExpired):
                second.communicate((tmp_path / "b.pcapng").read_bytes(), timeout=2)
            replace(*paths)

        monkeypatch.setattr(os, "replace", overtaken)
        assert invoke("import", tmp_path / "a.pcapng", "-o", out)[0] == 0
        assert second.wait(DEADLINE) == 0
    assert "2 verified" in invoke("verify", out)[1]


def test_sigterm_to_an_import_leaves_nothing(tmp_path):
    with started(*COMMAND, "import", "-", "-o", tmp_path) as child:
        eventually(lambda: os.listdir(tmp_path))
        child.stdin.write(bytes.fromhex("a1b2c3d4 00020004" + "00" * 8 + "00040000 00000001"))
        child.send_signal(signal.SIGTERM)
        assert finished(child)[0] == 130
    assert os.listdir(tmp_path) == []


@pytest.mark.parametrize("count", [8, pytest.param(1500, marks=pytest.mark.thorough)])
def test_diff_reports_changed_flags_as_changes(tmp_path, count):
    for name, first in ("old", 0), ("new", 1):
        flags = iter(range(first, first + count))
        hook = lambda m, f=flags: KeyUpdate(next(f) % 2) if type(m) is KeyUpdate else None  # noqa: E731
        result, _ = converse(Client(then=["key-update"] * count, faults=[hook]), Server())
        tlsreplay.dump(result.transcript, tmp_path / name)
    changes = with_little_time("diff", tmp_path / "old", tmp_path / "new").stdout.splitlines()
    ours = [change for change in changes if change.startswith("client")]
    assert len(ours) == 2
    assert all("request_update" in change for change in ours)


@pytest.mark.parametrize("extension", [13, 10], ids=["signature_algorithms", "supported_groups"])
@pytest.mark.thorough
def test_a_long_list_costs_the_server_little(extension):
    def lengthen(message):
        if isinstance(message, ClientHello):
            ours = b"\4\3" if extension == 13 else b"\0\x1d\0\x17"
            codes = b"".join(code.to_bytes(2) for code in range(0x3000, 0xA800)) + ours
            return message.with_extension(Extension(extension, len(codes).to_bytes(2) + codes))

    cap = lambda: resource.setrlimit(resource.RLIMIT_CPU, (10, 10))  # noqa: E731
    with started(*COMMAND, "serve", "--once", preexec_fn=cap) as child:
        Client(address=("127.0.0.1", port_after(child, "on ")), tls="1.2", faults=[lengthen]).wait()
        assert finished(child)[0] == 0


def test_a_large_request_is_read_whole_before_the_reply():
    with Server(send=b"ok") as server:
        for _ in range(5):
            raw = socket.create_connection(server.address)
            with server.client_context().wrap_socket(raw, server_hostname="localhost") as tls:
                tls.sendall(bytes(300_000))
                assert tls.recv(2) == b"ok"
            assert len(server.wait().peer_data) == 300_000


@pytest.mark.parametrize(
    ("sni", "asked"),
    [
        ("*.example.test", "any.example.test"),
        ("under_score.test", "under_score.test"),
        ("bücher.test", "bücher.test"),
    ],
)
def test_the_certificate_holds_the_given_name(sni, asked):
    with Server(sni=sni) as server:
        for name in asked, server.hostname:
            raw = socket.create_connection(server.address)
            with server.client_context().wrap_socket(raw, server_hostname=name) as tls:
                assert ("DNS", sni.encode("idna").decode()) in tls.getpeercert()["subjectAltName"]


def test_a_name_that_no_certificate_can_hold_is_noted():
    _, result = converse(Client(), Server(sni="two words"))
    assert any("cannot hold the name 'two words'" in note for note in result.notes)


@pytest.mark.parametrize(
    "option",
    [{"sni": ["a", "b"]}, {"send": print}, {"seed": 7}, {"alpn": [2]}, {"psks": {"a": "00"}}],
    ids=str,
)
def test_an_option_of_the_wrong_type_is_refused_at_the_start(option):
    with pytest.raises(UsageError, match=next(iter(option))):
        Server(**option)


@pytest.mark.thorough
def test_out_of_descriptors_serve_leaves_clients_in_the_backlog():
    cap = lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (32, 32))  # noqa: E731
    with started(*COMMAND, "serve", preexec_fn=cap) as child:
        address = "127.0.0.1", port_after(child, "on ")
        clients = [socket.create_connection(address, 30) for _ in range(60)]
        for client in clients:
            with client:
                client.sendall(hello_record())
                assert client.recv(1) == b"\x16"


def test_junit_on_standard_output_is_only_xml():
    result = run("verify", GOLDEN, "--junit", "-")
    assert ElementTree.fromstring(result.stdout.encode()).find("testsuite").get("tests") == "1"
    assert "1 verified" in result.stderr


def test_a_dash_is_a_standard_stream_even_where_dev_cannot_open_it(tmp_path):
    """/dev/stdin cannot be opened for a socket, as it cannot on a system with no /dev."""
    (tmp_path / "flow.txt").write_bytes(GOLDEN.read_bytes())
    ours, theirs = socket.socketpair()
    with ours, theirs:
        ours.sendall(GOLDEN.with_suffix(".txt.keylog").read_bytes())
        ours.shutdown(socket.SHUT_WR)
        result = run("verify", "--json", tmp_path / "flow.txt", "--keylog", "-", stdin=theirs)
    assert json.loads(result.stdout)["status"] == "verified"


def test_without_posix_the_shim_says_so(monkeypatch):
    monkeypatch.setattr("tlsreplay.shim.install.os", SimpleNamespace(name="nt"))
    code, output = invoke("shim", "--", "true")
    assert code == 2
    assert "needs a POSIX system" in output
