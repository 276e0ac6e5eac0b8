"""`verify` and `replay` as a script sees them: output, exit codes and reports for CI."""

import json
import os
import subprocess
import sys
from xml.etree import ElementTree

import pytest

import tlsreplay
from tests.support import TRANSCRIPTS, call, run
from tests.support.forger import TLS12, TLS13, Forger, flip

FORGED = Forger(TLS13, {"server Finished": {"body": flip}})
FILES = {
    "good": Forger(TLS13).transcript(),
    "aborted": Forger(
        TLS12, {"server ServerHello": {"set": {0: b""}}}, "server ServerHello"
    ).transcript(),
    "partial": Forger(TLS12).transcript(keylog=False),
    "forged": FORGED.transcript(),
}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("GITHUB_ACTIONS", raising=False)
    for name, transcript in FILES.items():
        tlsreplay.dump(transcript, name)
    (tmp_path / "cut").write_text(tlsreplay.dumps(FILES["good"]).replace("00000010", "00000020", 1))
    (tmp_path / "README").write_text("not a transcript")
    return tmp_path


def call_line(line, **options):
    return call(*line.split(), **options)


def objects(result):
    return [json.loads(line) for line in result.stdout.splitlines()]


@pytest.mark.parametrize(
    ("line", "code"),
    [
        ("verify good aborted", 0),
        ("verify good partial", 3),
        ("verify good partial --allow-partial", 0),
        ("verify forged partial --allow-partial", 1),
        ("verify cut", 1),
        ("verify README", 1),
        ("verify good --require-completed", 0),
        ("verify aborted --require-completed", 1),
        ("verify partial --require-completed --allow-partial", 1),
        ("verify . --exclude forged --exclude cut --exclude part*", 0),
        ("replay good aborted", 0),
        ("replay partial", 3),
        ("replay partial --allow-partial", 0),
        ("replay forged", 1),
        ("replay cut", 1),
    ],
)
def test_exit_code(line, code):
    assert call_line(line).returncode == code


@pytest.mark.parametrize(
    ("line", "text"),
    [
        ("verify", "Missing argument"),
        ("verify good missing", "missing: No such file"),
        ("replay missing", "missing: No such file"),
        ("verify . --exclude *", "no transcript found"),
        ("verify good --key README", "README: no private key found"),
        ("verify good --key missing", "missing: No such file"),
        ("verify good --keylog README", "README:1: not a key log"),
        ("verify good --psk nohex", "IDENTITY:HEX"),
        ("verify good --jobs 0", "--jobs"),
        ("verify good --junit missing/out.xml", "missing/out.xml: No such file"),
        ("replay good --as both", "--as"),
    ],
)
def test_wrong_usage(line, text):
    result = call_line(line)
    assert result.returncode == 2 and text in result.stderr


def test_a_named_file_that_may_not_be_read_is_wrong_usage(monkeypatch):
    monkeypatch.setattr(os, "access", lambda path, mode: path != "good")  # root may read anything
    result = call_line("verify good")
    assert (result.returncode, result.stderr) == (2, "tlsreplay: good: Permission denied\n")


def test_text_names_the_place_and_counts_each_status():
    lines = call_line("verify .").stdout.splitlines()
    (finding,) = (line for line in lines if "verify_data" in line)
    path, line, place, subject = (part.strip() for part in finding.split(":")[:4])
    assert (path, place, subject) == ("./forged", "flow 2, server", "Finished.verify_data")
    assert int(line) in FORGED.lines("server Finished")
    assert any(
        line.startswith("./aborted: verified, aborted (illegal_parameter from the client)")
        for line in lines
    )
    assert lines[-1] == (
        "5 transcripts: 2 verified, 1 partial, 1 failed, 1 unreadable; 1 aborted;"
        " 3 other files skipped"
    )


def test_json_of_verify():
    good, forged, aborted, cut = objects(call_line("verify --json good forged aborted cut"))
    assert good == {
        "path": "good",
        "status": "verified",
        "outcome": "completed",
        "version": "TLSv1.3",
        "cipher_suite": "TLS_AES_128_GCM_SHA256",
        "signatures": 1,
        "finished": 2,
        "transport": "tls",
        "application_bytes": {"client": 4, "server": 4},
        "alert": None,
        "findings": [],
    }
    (finding,) = forged["findings"]
    assert finding.pop("line") in FORGED.lines("server Finished")
    assert finding.pop("message").startswith("Finished.verify_data: is ")
    assert finding.pop("source") == "RFC 8446 §4.4.4"
    assert finding.pop("cause") is None
    assert finding == {"level": "error", "flow": 2, "sender": "server", "rule": "finished"}
    assert aborted["alert"] == {"sender": "client", "description": "illegal_parameter"}
    assert list(cut) == list(good)
    assert (cut["status"], cut["version"], cut["findings"][0]["line"]) == ("unreadable", None, 3)


def test_json_of_replay():
    assert objects(call_line("replay --json good")) == [
        {"path": "good", "side": side, "status": "identical", "findings": []}
        for side in ("client", "server")
    ]
    results = objects(call_line("replay --json --as server forged partial cut"))
    assert [result["status"] for result in results] == ["diverged", "partial", "unreadable"]
    assert results[0]["findings"][0]["line"] in FORGED.lines("server Finished")


def test_replay_passes_on_what_verify_says_of_the_other_side():
    (result,) = objects(call_line("replay --json --as client forged"))
    assert result["status"] == "identical"
    assert result["findings"][0]["message"].startswith("verify says: Finished.verify_data")


@pytest.mark.parametrize("command", ["verify", "replay"])
def test_standard_input(folder, command):
    result = run(
        command, "-", "--json", "--keylog", "good.keylog", input=(folder / "good").read_text()
    )
    assert result.returncode == 0
    assert {found["path"] for found in objects(result)} == {"-"}


def test_no_unreadable_file_stops_a_folder(folder):
    (folder / "a-empty").touch()
    (folder / "b-dangling").symlink_to("nowhere")
    (folder / "c-loop").symlink_to("c-loop")
    (folder / "aborted.keylog").write_text("no key log")
    os.mkfifo(folder / "d-pipe")
    result = call_line("verify . --json")
    statuses = {found["path"][2:]: found["status"] for found in objects(result)}
    assert result.returncode == 1
    assert statuses == dict.fromkeys(
        ["a-empty", "aborted", "b-dangling", "c-loop", "cut"], "unreadable"
    ) | {
        "forged": "failed",
        "good": "verified",
        "partial": "partial",
    }


@pytest.mark.thorough
def test_jobs_change_neither_the_output_nor_its_order():
    issuer = Forger(TLS13, go=True)
    tlsreplay.dump(issuer.transcript(keylog=False), "z-issuer")
    tlsreplay.dump(Forger(TLS13, go=True, psk=issuer.psk).transcript(keylog=False), "a-resumed")
    one, three = (run("verify", ".", TRANSCRIPTS, "--json", "--jobs", n) for n in (1, 3))
    assert (one.returncode, one.stdout, one.stderr) == (three.returncode, three.stdout, "")
    assert (objects(three)[0]["path"], objects(three)[0]["status"]) == ("./a-resumed", "verified")


@pytest.mark.parametrize(
    ("flags", "partial", "aborted"),
    [
        ("", "failure", "system-out"),
        ("--allow-partial", "skipped", "system-out"),
        ("--allow-partial --require-completed", "failure", "failure"),
    ],
)
def test_junit(flags, partial, aborted):
    call_line(f"verify good forged cut partial aborted --junit out.xml {flags}")
    suite = ElementTree.parse("out.xml").find("testsuite")
    tags = {case.get("name"): [child.tag for child in case] for case in suite}
    assert tags == {
        "good": [],
        "forged": ["failure"],
        "cut": ["error"],
        "partial": [partial],
        "aborted": [aborted],
    }
    failures = 1 + [partial, aborted].count("failure")
    assert [suite.get(name) for name in ("tests", "failures", "errors")] == [
        "5",
        str(failures),
        "1",
    ]


def test_github_annotations():
    os.rename("cut", "a,b:c%")
    line, on = "verify forged partial good a,b:c%", {"GITHUB_ACTIONS": "true"}
    assert "::" not in call_line(line).stdout
    error, warning, odd = (
        t for t in call_line(line, env=on).stdout.splitlines() if t.startswith("::")
    )
    assert error.startswith("::error file=forged,line=") and "::flow 2, server: Finished" in error
    assert warning.startswith("::warning file=partial,line=")
    assert odd.startswith("::error file=a%2Cb%3Ac%25,line=3,")
    as_json = call_line(f"{line} --json", env=on)
    assert len(objects(as_json)) == 4 and error in as_json.stderr


@pytest.mark.parametrize("words", [["--help"], ["verify", "--help"], ["replay", "--help"]])
def test_help_imports_neither_cryptography_nor_scapy(words):
    command = [sys.executable, "-X", "importtime", "-m", "tlsreplay", *words]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {
        line.rpartition("|")[2].strip().partition(".")[0] for line in result.stderr.splitlines()
    }
    assert "click" in imported and not imported & {"cryptography", "scapy"}


def test_python_interface(folder):
    transcript = tlsreplay.load("good")
    text = (folder / "good").read_text()
    assert tlsreplay.dumps(transcript) == text and tlsreplay.loads(text) == transcript
    assert [flow.sender for flow in transcript.flows][:2] == ["client", "server"]
    report = tlsreplay.verify(transcript)
    assert isinstance(report, tlsreplay.Report)
    assert (report.path, report.status, report.outcome) == ("good", "verified", "completed")
    assert report.data("client") == b"ping"
    hello = report.messages[0]
    assert (hello.sender, hello.name, hello.flow, hello.line) == ("client", "ClientHello", 1, 2)
    assert hello.message.cipher_suites == (0x1301, 0x1302, 0x1303)
    assert tlsreplay.verify(tlsreplay.loads(text)).status == "partial"
    assert tlsreplay.verify(tlsreplay.loads(text), keylogs="good.keylog").status == "verified"
    with pytest.raises(tlsreplay.FormatError, match="cut:3"):
        tlsreplay.load("cut")
    with pytest.raises(TypeError, match="takes a Transcript"):
        tlsreplay.verify("good")


@pytest.mark.parametrize("victim", ["flow.txt", "flow.txt.keylog"])
@pytest.mark.parametrize("command", [["verify", "--junit"], ["show", "--html"]])
def test_a_report_never_replaces_a_transcript_or_its_secrets(tmp_path, command, victim):
    golden = TRANSCRIPTS / "tls13-chacha20.txt"
    tlsreplay.dump(tlsreplay.load(golden), tmp_path / "flow.txt")
    before = (tmp_path / victim).read_bytes()
    result = call(*command, tmp_path / victim, golden)
    assert result.returncode == 2 and (tmp_path / victim).read_bytes() == before
    assert [call(*command, tmp_path / "report", golden).returncode for _ in range(2)] == [0, 0]


def test_git_lfs_pointers_in_a_folder_are_named(tmp_path):
    for name in ("flow.txt", "flow.txt.keylog", "picture.png"):
        (tmp_path / name).write_text("version https://git-lfs.github.com/spec/v1\n")
    result = call("verify", tmp_path)
    assert result.returncode == 1 and "flow.txt: this is a Git LFS pointer" in result.stdout
    assert "Git LFS pointers skipped: 2" in result.stderr


def test_an_extra_argument_stays_text():
    result = call("show", "a", "x\x1b[31m\n::error::y")
    assert result.returncode == 2 and "\x1b" not in result.stderr and "\n::" not in result.stderr


def test_replay_reads_a_pipe_once():
    golden = TRANSCRIPTS / "tls13-chacha20.txt"
    result = run("replay", "/dev/stdin", "--keylog", f"{golden}.keylog", input=golden.read_text())
    assert result.returncode == 0, result.stdout


def test_the_key_log_of_another_connection_is_named(tmp_path):
    golden, other = (tlsreplay.load(TRANSCRIPTS / f"tls13-{n}.txt") for n in ("chacha20", "x448"))
    tlsreplay.dump(tlsreplay.Transcript(golden.flows, other.keylog), tmp_path / "flow.txt")
    result = call("verify", tmp_path / "flow.txt")
    assert result.returncode == 3 and "has no line for the client random" in result.stdout
    lines = (TRANSCRIPTS / "tls13-chacha20.txt.keylog").read_text()
    assert run("verify", tmp_path / "flow.txt", "--keylog", "-", input=lines).returncode == 0


def test_closed_standard_streams():
    assert "the file is empty" in run("verify", "-", preexec_fn=lambda: os.close(0)).stdout
    golden = TRANSCRIPTS / "tls13-chacha20.txt"
    assert run("verify", golden, preexec_fn=lambda: os.close(1)).returncode == 0
