"""`tlsreplay check client`: its output, its files, its exit code and its children."""

import json
import signal
from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest

import tlsreplay
from tests.support import COMMAND, ROOT, call
from tests.support.capabilities import linux_only
from tests.support.programs import eventually, finished, is_running, started

NAME, FINISHED = "tls13/certificate/certificate-name", "tls13/finished/finished"
WARNED, RESUMED = "tls12/application-data/alert-severity", "tls13/finished/finished-resumed"
HOSTILE = "<script>alert(1)</script>]]>\x1b[2J\x00&"
# It verifies no certificate. With an argument, it prints that and dies at a handshake's failure.
CARELESS = """
import os, socket, ssl, sys
context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
try:
    tls = context.wrap_socket(socket.create_connection(("127.0.0.1", int(sys.argv[1]))))
except ssl.SSLError:
    if sys.argv[2:]:
        print(bytes.fromhex(sys.argv[2]).decode(), flush=True)
        os.kill(os.getpid(), 9)
    raise
tls.sendall(b"hello\\n")
assert tls.recv(100)
"""


def check(*options, only=(NAME, FINISHED), arguments=(), cwd="."):
    client = "{python}", "-S", "-c", CARELESS, "{port}", *arguments
    globs = (f"--only={name}" for name in only)
    return call("check", "client", *globs, *options, "--", *client, cwd=cwd)


def test_a_failure_is_explained_and_saved(tmp_path):
    run = check("--save", tmp_path, only=(NAME, FINISHED, RESUMED))
    assert run.returncode == 1
    lines = run.stdout.splitlines()
    assert lines[:3] == ["FAILED: 1 failure (1 high)", "", "high: certificate-name, in 1 scenario"]
    assert "pose as the server" in lines[3] and "(RFC 6125 §6)" in lines[4]
    assert lines[5] == f"  {NAME}: accepted" and "cert:wrong-host" in lines[6]
    assert lines[8].startswith("    rerun: tlsreplay serve ") and "--listen 4433" in lines[8]
    assert lines[-1] == "3 scenarios: 1 pass, 1 accepted, 1 skipped"
    report = tlsreplay.verify(tlsreplay.load(tmp_path / "tls13_finished_finished.txt"))
    assert {finding.rule for finding in report.findings} - {None} == {"finished"}
    assert len(list(tmp_path.glob("*.txt"))) == 2


def test_json_and_strict():
    run = check("--json", only=(WARNED, FINISHED))
    rows = [json.loads(line) for line in run.stdout.splitlines()]
    assert [list(row.values())[:4] for row in rows] == [
        [WARNED, "alert-severity", "tolerated", None],
        [FINISHED, "finished", "pass", "decrypt_error"],
    ]
    assert list(rows[0])[:4] == ["scenario", "rule", "result", "alert"]
    assert (run.returncode, check("--strict", only=[WARNED]).returncode) == (0, 1)


def test_a_baseline(tmp_path):
    path = tmp_path / "known.txt"
    path.write_bytes(f"\ufeff# ours\r\n{FINISHED}\r\n{RESUMED}  # later\r\ngone\r\n".encode())
    run = check("--baseline", path)
    assert run.returncode == 1
    assert f"{FINISHED}: now passes" in run.stdout
    assert "known.txt:4: there is no scenario 'gone'" in run.stderr

    run = check("--baseline", path, "--update-baseline", "--junit", tmp_path / "out.xml")
    assert path.read_text() == f"# ours\n{RESUMED}  # later\ngone\n{NAME}  # accepted\n"
    assert (run.returncode, run.stdout.endswith("; 1 known failure\n")) == (0, True)
    suite = ElementTree.parse(tmp_path / "out.xml").find("testsuite")
    assert [suite.get(count) for count in ("tests", "failures", "skipped")] == ["2", "0", "1"]


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.text = set(), ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        assert all(value.startswith("#") for name, value in attributes if name in ("href", "src"))

    def handle_data(self, data):
        self.text += data


def test_what_a_client_prints_stays_text(tmp_path):
    options = "--junit", "out.xml", "--html", "out.html"
    run = check(*options, arguments=[HOSTILE.encode().hex(), "<img>"], cwd=tmp_path)
    shown = "<script>alert(1)</script>]]>\\x1b[2J\\x00&"
    assert f"{FINISHED}: crashed" in run.stdout and shown in run.stdout
    failures = ElementTree.parse(tmp_path / "out.xml").findall(".//failure")
    assert [failure.get("type") for failure in failures] == ["accepted", "crashed"]
    assert shown in failures[1].text
    page = Page((tmp_path / "out.html").read_text())
    assert shown in page.text and "<img>" in page.text and "ClientHello" in page.text
    assert not page.tags & {"img", "link"}
    assert "<script>alert" not in (tmp_path / "out.html").read_text()


@pytest.mark.parametrize(
    ("printed", "result"),
    [
        ("panic: runtime error: index out of range [4] with length 4", "crashed"),
        ("panic: remote error: tls: handshake failure", "pass"),
    ],
)
def test_a_memory_error_is_a_crash_even_with_no_signal(printed, result):
    client = CARELESS.replace("os.kill(os.getpid(), 9)", "sys.exit(2)")
    command = "{python}", "-S", "-c", client, "{port}", printed.encode().hex()
    run = call("check", "client", "--json", "--only", FINISHED, "--", *command)
    assert json.loads(run.stdout)["result"] == result


def test_a_failure_before_tls13_cites_the_rfc_of_its_version():
    assert "(RFC 5246 §7.4.1.4)" in check(only=["tls12/*/extension-offered-unknown"]).stdout


def test_nothing_could_be_tested():
    run = call("check", "client", "--", "sh", "-c", "echo cannot parse {port}; exit 2")
    assert run.returncode == 3
    assert "ended without connecting" in run.stderr and "cannot parse" in run.stderr


def test_the_list():
    every = call("check", "server", "--list").stdout.split()
    assert len(every) == len(set(every)) > 300
    chosen = call("check", "client", "--list", "--only", "session-id-echo", "--skip", "*retry*")
    assert "tls13/server-hello/session-id-echo" in chosen.stdout.split()
    assert "retry" not in chosen.stdout


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ("--list", "say what to check"),
        ("client", "name the client"),
        ("client --junit out --html out -- true {port}", "a file each"),
        ("client -- true", "{port}"),
        ("server -- sleep 1", "{port}"),
        ("server no-port", "is not HOST:PORT"),
        ("client -- ./absent {port}", "cannot run the client"),
        ("client --only finished --only finishd -- true {port}", "no scenario matches finishd"),
        ("client --skip * -- true {port}", "leaves no scenario"),
        ("client --update-baseline -- true {port}", "needs --baseline"),
        ("client --baseline absent.txt -- true {port}", "absent.txt"),
        (f"client --baseline {ROOT}/pyproject.toml -- true {{port}}", "pyproject.toml:1"),
        ("client --html absent/out.html -- true {port}", "cannot write"),
    ],
)
def test_wrong_usage(arguments, complaint, tmp_path):
    run = call("check", *arguments.split(), cwd=tmp_path)
    assert run.returncode == 2
    assert complaint in run.stderr


def sleepers(folder):
    """A command that starts a child, notes both their ids, and waits."""
    return "sh", "-c", f"sleep 600 & echo $$ $! >> {folder}/ids; : {{port}}; wait"


def assert_all_end(folder):
    ids = (folder / "ids").read_text().split()
    assert ids
    eventually(lambda: not any(map(is_running, ids)))


@linux_only
def test_no_child_outlives_a_timeout(tmp_path):
    run = call("check", "client", "--only", NAME, "--timeout=0.2", "--", *sleepers(tmp_path))
    assert run.returncode == 3
    assert_all_end(tmp_path)


@linux_only
@pytest.mark.parametrize(
    ("side", "number", "code"),
    [
        ("client", signal.SIGINT, 130),
        pytest.param("server", signal.SIGTERM, 130, marks=pytest.mark.thorough),
        pytest.param("client", signal.SIGKILL, -9, marks=pytest.mark.thorough),
    ],
)
def test_no_child_outlives_an_interruption(side, number, code, tmp_path, monkeypatch):
    (tmp_path / "scratch").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "scratch"))
    with started(*COMMAND, "check", side, "--timeout=600", "--", *sleepers(tmp_path)) as child:
        eventually(lambda: (tmp_path / "ids").exists() and (tmp_path / "ids").read_text())
        child.send_signal(number)
        assert finished(child)[0] == code
    assert_all_end(tmp_path)
    assert number == signal.SIGKILL or not list((tmp_path / "scratch").iterdir())
