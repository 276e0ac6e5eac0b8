import json
import os
import shutil
import signal
import subprocess
import sys

import pytest

import tlsreplay
from tests.support import COMMAND, TRANSCRIPTS, call, capabilities, program
from tests.support.programs import eventually, finished, invoke, is_running, snapshot, started
from tlsreplay.analysis.diff.compare import compare

TWO_CASES = """
[[case]]
file = "a.txt"
client = { tls = "1.2", alpn = "h2" }

[[case]]
file = "sub/b.txt"
"""
# It starts a child of its own, says something, and then accepts a connection but never answers.
SILENT_SERVER = """
import os, socket, subprocess, sys, time
child = subprocess.Popen(["sleep", "600"])
print("about to hang", flush=True)
listener = socket.create_server(("127.0.0.1", {port}))
with open("pids.tmp", "w") as file: print(os.getpid(), child.pid, file=file)
os.rename("pids.tmp", ".pids")
time.sleep(600)
"""
# Runs the command line, and is killed as it is about to rename its nth file.
KILLED_WHILE_WRITING = """
import os, signal, sys
from tlsreplay.cli import main
renames = [int(sys.argv.pop(1))]
def watch(event, arguments):
    if event == "os.rename":
        renames[0] -= 1
        if not renames[0]: os.kill(os.getpid(), signal.SIGKILL)
sys.addaudithook(watch)
main()
"""


class Folder:
    def __init__(self, path):
        self.path = path

    def write(self, cases):
        (self.path / "manifest.toml").write_text(f"version = 1\n{cases}")

    def regen(self, *options, cases=None):
        if cases:
            self.write(cases)
        return invoke("regen", self.path / "manifest.toml", *options)

    def report(self, name="a.txt"):
        return tlsreplay.verify(tlsreplay.load(self.path / name))

    def files(self):
        return {p: v for p, v in snapshot(self.path).items() if ".txt" in p.name}


@pytest.fixture
def folder(tmp_path):
    return Folder(tmp_path)


@pytest.fixture
def golden(folder):
    """The folder's files, with an earlier recording as a.txt."""
    for suffix in ("", ".keylog"):
        shutil.copy(TRANSCRIPTS / f"tls13-aes128-gcm.txt{suffix}", folder.path / f"a.txt{suffix}")
    return folder.files()


def case(*lines, file="a.txt"):
    return "\n".join(["[[case]]", f'file = "{file}"', *lines, ""])


def command(side, *words):
    return f"{side}.command = {json.dumps(words)}"


def s_server(*flags):
    where = "-accept", "127.0.0.1:{port}", "-cert", "{cert}", "-key", "{key}"
    return command("server", capabilities.openssl(), "s_server", *where, "-rev", *flags)


def s_client(*flags):
    where = "-connect", "127.0.0.1:{port}", "-CAfile", "{ca}", "-verify_return_error"
    return command("client", capabilities.openssl(), "s_client", *where, *flags)


# Built-in cases


def test_it_creates_files_once_and_shows_progress(folder):
    created = "[1/2] a.txt: created\n[2/2] sub/b.txt: created\n2 cases: 2 created\n"
    assert folder.regen(cases=TWO_CASES) == (0, created)
    assert (folder.report().version, folder.report("sub/b.txt").status) == ("TLSv1.2", "verified")
    before = folder.files()
    assert folder.regen() == folder.regen("--check") == (0, created.replace("created", "unchanged"))
    assert folder.files() == before


def test_progress_is_shown_before_a_case_ends(folder):
    folder.write(case(command("server", "sleep", "600")))
    buffered = {k: v for k, v in os.environ.items() if k != "PYTHONUNBUFFERED"}
    with started(*COMMAND, "regen", folder.path, env=buffered) as child:
        assert child.stdout.read(13) == b"[1/1] a.txt: "
        assert child.poll() is None


def test_the_default_manifest(tmp_path):
    result = call("regen", cwd=tmp_path)
    assert result.returncode == 2
    assert "transcripts/manifest.toml: No such file" in result.stderr
    (tmp_path / "transcripts").mkdir()
    Folder(tmp_path / "transcripts").write(case())
    assert call("regen", cwd=tmp_path).returncode == 0
    assert (tmp_path / "transcripts" / "a.txt").exists()


def test_a_bad_manifest_runs_no_case(folder):
    code, output = folder.regen(cases=case() + case('client.cipher = "ROT13"', file="b.txt"))
    assert (code, folder.files()) == (2, {})
    assert f"{folder.path}/manifest.toml:6: case b.txt: client.cipher: " in output


def test_check_names_what_is_stale_missing_or_has_no_case_and_writes_nothing(folder):
    folder.regen(cases=TWO_CASES)
    folder.write(case('client = { tls = "1.2", alpn = "h3" }') + case(file="new/c.txt"))
    before = sorted(folder.path.rglob("*")), snapshot(folder.path)
    code, output = folder.regen("--check")
    assert (code, (sorted(folder.path.rglob("*")), snapshot(folder.path))) == (1, before)
    lines = output.splitlines()
    assert lines[0] == "[1/2] a.txt: stale"
    assert lines[1].startswith("    ClientHello: extension application_layer_protocol_negotiation")
    assert "h3" in lines[1]
    assert lines[-3:] == [
        "[2/2] new/c.txt: missing",
        "sub/b.txt: no case",
        "2 cases: 1 missing, 1 stale; 1 file with no case",
    ]
    assert folder.regen()[0] == 0
    assert (folder.path / "sub" / "b.txt").exists()
    assert folder.regen("--check")[0] == 1


def test_files_that_need_no_case(folder):
    for name in ("played.txt", "imported/x.txt", "other/y.txt"):
        (folder.path / name).parent.mkdir(exist_ok=True)
        tlsreplay.dump(tlsreplay.load(TRANSCRIPTS / "tls13-aes128-gcm.txt"), folder.path / name)
    (folder.path / "other" / "manifest.toml").write_text("version = 1")
    (folder.path / "README").write_text("Not a transcript.")
    folder.regen(cases='exclude = "imported/*"\n' + case('server.transcript = "played.txt"'))
    assert folder.regen("--check") == (0, "[1/1] a.txt: unchanged\n1 case: 1 unchanged\n")


@pytest.mark.parametrize(
    ("name", "edit", "reason"),
    [
        ("a.txt", lambda text: text[:-30], "unreadable"),
        ("a.txt", lambda text: text.replace("Flow 2", "Flow  2"), "was edited"),
        ("a.txt.keylog", lambda text: "", "the key log differs"),
        ("manifest.toml", lambda text: text + 'seed = "other"', "only fresh values"),
    ],
)
def test_what_makes_a_file_stale(folder, name, edit, reason):
    folder.regen(cases=case())
    (folder.path / name).write_text(edit((folder.path / name).read_text()))
    code, output = folder.regen()
    assert code == 0
    assert output.startswith("[1/1] a.txt: updated\n")
    assert reason in output
    assert folder.regen("--check")[0] == 0


def test_what_a_git_checkout_does_makes_nothing_stale(folder):
    folder.regen(cases=case())
    for path in folder.files():
        path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
        path.chmod(0o644)
    assert folder.regen("--check")[0] == 0


def test_only(folder):
    assert folder.regen("--only", "b.*", cases=TWO_CASES)[1].endswith("1 case: 1 created\n")
    assert [path.name for path in folder.files()] == ["b.txt", "b.txt.keylog"]
    assert folder.regen("--check", "--only", "sub/*")[0] == 0
    code, output = folder.regen("--only", "z*")
    assert code == 2
    assert "no case's file matches z*" in output


def test_a_resumption_gives_the_same_bytes_alone_as_with_the_rest(folder):
    chain = case() + case('resume = "a.txt"', file="b.txt") + case('resume = "b.txt"', file="c.txt")
    assert folder.regen("--only", "c.txt", cases=chain)[0] == 0
    assert folder.regen()[1].endswith("c.txt: unchanged\n3 cases: 2 created, 1 unchanged\n")
    a, b, c = (folder.report(f"{name}.txt") for name in "abc")
    assert [report.signatures for report in (a, b, c)] == [1, 0, 0]
    tickets = (entry.message for entry in b.messages if entry.name == "NewSessionTicket")
    assert next(tickets).ticket in c.messages[0].message.encode()


def test_faults_with_their_expected_verdicts(folder):
    cases = (
        case('server.faults = "corrupt:Finished"', 'status = "failed"', 'outcome = "aborted"')
        + case('server.faults = "stall:Certificate"', 'outcome = "incomplete"', file="b.txt")
        + case('server.faults = "close:ApplicationData"', file="c.txt")
    )
    assert folder.regen(cases=cases)[0] == 0
    assert folder.report().alert == ("client", "decrypt_error")
    assert folder.report("b.txt").outcome == "incomplete"
    assert folder.report("c.txt").data("server") == b""


@pytest.mark.parametrize(
    ("lines", "reason"),
    [
        (['client.alpn = "a"', 'server.alpn = "b"'], "we have 'b', but the client offered 'a'"),
        (['outcome = "aborted"'], "expected verified and aborted, but it is verified and comp"),
        (['server.faults = "corrupt:Finished"', 'outcome = "aborted"'], "server: Finished"),
        (['server.faults = "corrupt:ServerKeyExchange"'], "never applied"),
        (['server.transcript = "absent.txt"'], "absent.txt: No such file"),
        (["resumed = true"], "it did not resume"),
    ],
)
def test_a_case_that_goes_otherwise_fails_and_the_next_still_runs(folder, golden, lines, reason):
    code, output = folder.regen(cases=case(*lines) + case(file="b.txt"))
    assert (code, output.splitlines()[0]) == (1, "[1/2] a.txt: failed")
    assert reason in output
    assert golden.items() < folder.files().items()


@pytest.mark.parametrize("side", ["client", "server"])
def test_a_side_plays_a_real_library_s_transcript_repeatably(folder, side):
    source = TRANSCRIPTS / "peers" / "tls12-curl-node-https.txt"
    other = "server" if side == "client" else "client"
    cases = case(f'{side}.transcript = "{source}"', f'{other}.transcript = "{source}"')
    cases += case(f'{side}.transcript = "{source}"', f'{side}.data = "any"', file="b.txt")
    assert folder.regen(cases=cases)[0] == folder.regen("--check")[0] == 0
    original = tlsreplay.verify(tlsreplay.load(source))
    assert folder.report().data("client") == original.data("client")
    assert compare(original, folder.report()) == []
    assert folder.report("b.txt").data(side) == original.data(side)


@pytest.mark.parametrize("renames", [1, 2, 3])
@pytest.mark.thorough
def test_a_kill_during_a_write_leaves_a_whole_transcript_with_its_secrets(folder, golden, renames):
    old = (folder.path / "a.txt").read_bytes()
    folder.write(case('client.tls = "1.2"'))
    killed = [sys.executable, "-B", "-c", KILLED_WHILE_WRITING, str(renames), "regen", folder.path]
    assert subprocess.run(killed, capture_output=True, timeout=120).returncode == -signal.SIGKILL
    assert ((folder.path / "a.txt").read_bytes() == old) == (renames < 3)
    assert folder.report().status == "verified"
    assert folder.regen()[0] == folder.regen("--check")[0] == 0


# External peers


def test_external_recordings_are_only_rewritten_for_a_real_change(folder):
    def cases(*flags):
        talk = 'client.input = "ping\\nCLOSE\\n"'
        return (
            case(s_server(*flags))
            + case(s_client(*flags), 'client.input = "ping\\n"', file="b.txt")
            + case(
                s_client("-ign_eof", *flags),
                talk,
                s_server("-keylogfile", "{keylog}"),
                file="c.txt",
            )
        )

    assert folder.regen(cases=cases())[0] == 0
    data = [folder.report(name).data("server") for name in ("a.txt", "b.txt", "c.txt")]
    assert data == [b"olleh\n", b"ping\n", b"gnip\n"]
    before = folder.files()
    assert folder.regen()[1].endswith("3 cases: 3 unchanged\n")
    assert folder.files() == before
    code, output = folder.regen(cases=cases("-ciphersuites", "TLS_CHACHA20_POLY1305_SHA256"))
    assert (code, output.splitlines()[-1]) == (0, "3 cases: 3 updated")
    assert "ServerHello: cipher_suite: TLS_AES_128_GCM_SHA256 -> TLS_CHACHA20" in output


def test_a_client_that_names_the_port_is_not_always_stale(folder):
    url = "https://127.0.0.1:{port}/"
    curl = command("client", program("curl"), "--noproxy", "*", "--cacert", "{ca}", url)
    cases = case(curl, r'server.send = "HTTP/1.0 204 No Content\r\n\r\n"', file="curl.txt")
    assert folder.regen(cases=cases)[0] == folder.regen("--check")[0] == 0
    assert b"Host: 127.0.0.1:" in folder.report("curl.txt").data("client")


def test_an_external_server_s_certificate_fits_the_client_unless_its_type_is_given(folder):
    cases = case('client.cipher = "ECDHE-RSA-AES128-GCM-SHA256"', s_server())
    assert folder.regen(cases=cases)[0] == 0
    assert "no shared cipher" in folder.regen(cases=cases + 'server.cert_type = "ecdsa"')[1]


def test_resuming_with_external_peers(folder):
    new, old = ("-tls1_2", "-sess_out", "{session}"), ("-tls1_2", "-sess_in", "{session}")
    cases = (
        case(s_server())
        + case(s_server(), 'resume = "a.txt"', file="b.txt")
        + case(s_server(), 'resume = "b.txt"', file="c.txt")
        + case(s_client(*new), file="d.txt")
        + case(s_client(*old), 'resume = "d.txt"', file="e.txt")
    )
    code, output = folder.regen(cases=cases)
    assert code == 0, output
    assert [folder.report(f"{name}.txt").signatures for name in "abcde"] == [1, 0, 0, 1, 0]


def test_two_external_peers_find_the_key_log_in_the_environment(folder):
    client = command("client", program("gnutls-cli"), "--insecure", "-p", "{port}", "127.0.0.1")
    assert folder.regen(cases=case(client, s_server()))[0] == 0
    assert folder.report().status == "verified"


@pytest.mark.thorough
def test_two_external_peers_that_log_no_secrets(folder, golden):
    client = command("client", "env", "-i", capabilities.openssl(), "s_client", "127.0.0.1:{port}")
    server = s_server().replace("[", '["env", "-i", ', 1)
    code, output = folder.regen(cases=case(client, server))
    assert (code, folder.files()) == (1, golden)
    assert "a peer must write its secrets to {keylog}" in output


def test_a_long_input_reaches_the_peer_whole(folder):
    text = ("x" * 999 + "\n") * 200
    given = f'client.input = """\n{text}"""'
    assert folder.regen(cases=case(s_client("-nocommands"), given, 'server.data = "any"'))[0] == 0
    assert folder.report().data("client") == text.encode()


@pytest.mark.parametrize(
    ("lines", "messages"),
    [
        ([command("server", "no-such-peer")], ["cannot run the server 'no-such-peer': No such"]),
        (
            [command("client", "sh", "-c", r"printf 'bad \033[2J flag' >&2; exit 7")],
            ["exited with status 7", "the client printed:\n      bad \\x1b[2J flag\n"],
        ),
        (
            [command("server", "sleep", "600"), "timeout = 0.3"],
            ["timed out after 0.3 s waiting for the server to listen"],
        ),
        (
            [command("client", "sleep", "600"), "timeout = 0.3"],
            ["timed out after 0.3 s waiting for the client to connect"],
        ),
    ],
)
def test_a_missing_peer(folder, golden, lines, messages):
    code, output = folder.regen(cases=case(*lines))
    assert (code, folder.files()) == (1, golden)
    assert all(message in output for message in messages), output


def test_a_peer_that_lacks_the_suite(folder, golden):
    code, output = folder.regen(cases=case('client.cipher = "RC4-SHA"', s_server()))
    assert (code, folder.files()) == (1, golden)
    assert "the server sent the alert handshake_failure" in output
    assert "no shared cipher" in output


def pids_in(folder):
    path = folder.path / ".pids"
    return eventually(lambda: path.exists() and path.read_text().split())


@capabilities.linux_only
@pytest.mark.thorough
def test_a_silent_peer(folder, golden):
    silent = command("server", "{python}", "-I", "-S", "-c", SILENT_SERVER)
    code, output = folder.regen(cases=case(silent, "timeout = 3"))
    assert (code, folder.files()) == (1, golden)
    assert "timed out after 3 s waiting for the server's" in output
    assert "about to hang" in output
    eventually(lambda: not any(map(is_running, pids_in(folder))))


@capabilities.linux_only
@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGKILL"])
@pytest.mark.thorough
def test_an_interrupt_ends_the_peer_and_its_children(folder, golden, name):
    folder.write(case(command("server", "{python}", "-c", SILENT_SERVER), "timeout = 600"))
    scratch = os.environ | {"TMPDIR": str(folder.path)}
    with started(*COMMAND, "regen", folder.path, env=scratch) as child:
        pids = pids_in(folder)
        assert all(map(is_running, pids))
        child.send_signal(getattr(signal, name))
        ending = finished(child)
    if name != "SIGKILL":
        shown = "[1/1] a.txt: interrupted\n    the server printed:\n      about to hang\n"
        assert ending == (130, shown)
        assert not list(folder.path.glob("tlsreplay-*"))
    eventually(lambda: not any(map(is_running, pids)))
    assert folder.files() == golden


def test_a_case_may_not_play_its_own_file(folder):
    code, output = folder.regen(cases='[[case]]\nfile = "a.txt"\nserver.transcript = "./a.txt"')
    assert code == 2 and "manifest.toml:4: case a.txt: it plays its own file" in output


def test_a_client_that_exits_with_an_error_is_reported(folder):
    program("curl")
    command = ["curl", "-sS", "--cacert", "{ca}", "https://localhost:{port}/"]
    code, output = folder.regen(cases=f'[[case]]\nfile = "a.txt"\nclient.command = {command}')
    assert code == 0 and "the client exited with status" in output and "curl: (" in output


@pytest.mark.parametrize("link", ["sub", "sub/a.txt", "sub/a.txt.keylog"])
def test_nothing_is_written_through_a_link_that_leaves_the_folder(folder, tmp_path_factory, link):
    outside = tmp_path_factory.mktemp("outside")
    (folder.path / link).parent.mkdir(exist_ok=True)
    (folder.path / link).symlink_to(outside / os.path.relpath(link, "sub"))
    code, output = folder.regen(cases=case(file="sub/a.txt"))
    assert (code, list(outside.iterdir())) == (1, [])
    assert "a link leads it out of" in output


def test_links_that_stay_inside_the_folder_are_followed(folder, tmp_path_factory):
    (folder.path / "a.txt").symlink_to("b.txt")
    (door := tmp_path_factory.mktemp("elsewhere") / "door").symlink_to(folder.path)
    folder.write(case())
    invoke("regen", door)
    assert folder.report("b.txt").outcome != "aborted" and (folder.path / "a.txt").is_symlink()


@pytest.mark.parametrize(
    ("text", "is_replaced"),
    [
        ("import setuptools\n", False),
        ("# only a comment\n", False),
        ("# Notes\n\nIt sends this:\n\n```\n{}```\n", False),
        ('GOLDEN = """\n{}"""\n', False),
        ("", True),
        ("\ufeff# A comment\r\n{}", True),
        ("<<<<<<< HEAD\n{}=======\n>>>>>>> main\n", True),
    ],
)
def test_only_a_transcript_is_replaced(folder, text, is_replaced):
    text = text.format(">>> Flow 1 (client to server)\n00000000  16 03 01 00 00  |.....|\n")
    (path := folder.path / "setup.py").write_bytes(text.encode())
    code, output = folder.regen(cases=case(file="setup.py"))
    assert (code == 0, path.read_bytes() != text.encode()) == (is_replaced, is_replaced)
    assert is_replaced or "it does not start as a transcript does" in output


def test_a_key_log_that_is_a_link_to_another_kind_of_file_is_not_replaced(folder):
    (folder.path / "a.txt.keylog").symlink_to("manifest.toml")
    code, output = folder.regen(cases=case())
    assert code == 1 and "a link to another kind of file" in output
    assert (folder.path / "manifest.toml").read_text().startswith("version")
