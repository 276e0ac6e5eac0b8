"""What each command makes of a QUIC transcript."""

import json
import shutil
import sys
from subprocess import check_output

import pytest

import tlsreplay
from tests.support import ROOT, TRANSCRIPTS, call
from tests.support import quic_forger as q
from tests.support.forger import C, S
from tests.support.quic_forger import DATA, V2, Quic

FOLDER = TRANSCRIPTS / "quic"
ONE = FOLDER / "aioquic-aioquic-v2-retry.txt"


@pytest.fixture
def saved(tmp_path):
    def saved(quic, name="flow.txt"):
        tlsreplay.dump(quic.transcript(), tmp_path / name)
        return tmp_path / name

    return saved


def test_the_recordings_verify():
    reports = list(map(json.loads, call("verify", "--json", FOLDER).stdout.splitlines()))
    assert len(reports) == len(list(FOLDER.glob("*.txt")))
    for report in reports:
        assert (report["transport"], report["status"]) == ("quic", "verified")
        assert report["outcome"] == ("aborted" if "refused" in report["path"] else "completed")


def test_show_names_packets_frames_and_parameters():
    text = call("show", ONE).stdout
    for part in "Retry", "number 0, QUICv2: CRYPTO", "HANDSHAKE_DONE", "max_idle_timeout: 60000":
        assert part in text
    assert 'stream 0 at 0: "pong\\n"' in text


def test_show_json_has_each_frame(saved):
    lines = call("show", "--json", saved(Quic().connect())).stdout.splitlines()
    *_, data, _, _, _, close = map(json.loads, lines)
    stream = {"stream_id": 0, "offset": 0, "stream_data": "ping"}
    assert data["fields"]["frames"] == [{"name": "STREAM", "value": stream}]
    assert (close["message"], close["fields"]["error_code"]) == ("CONNECTION_CLOSE", "NO_ERROR")


def test_a_reason_phrase_stays_text(saved):
    quic = Quic().handshake().send(S, DATA, b"\x1c\x01\x00\x05\x1b[2J\n")
    assert "INTERNAL_ERROR: \\x1b[2J\\" in call("show", saved(quic)).stdout


def test_diff_sees_no_loss_repeat_or_fresh_value(saved):
    lossy = Quic().handshake({"parameters": {27: b"a"}}).send(C, DATA, q.stream(b"pi")).end()
    lossy.flows[3:3] = lossy.flows[1:5]
    paths = saved(Quic().connect({"parameters": {58: b"b"}}), "a"), saved(lossy.damage(3), "b")
    assert call("diff", *paths).returncode == 0
    old, new = (call("show", "--stable", p, "--keylog", f"{p}.keylog").stdout for p in paths)
    assert old == new and "client stream 0" in old


def test_diff_sees_a_version_a_parameter_and_data(saved):
    new = Quic(V2).handshake(parameters={0x01: b"\x05"}).send(C, DATA, q.stream(b"!", 4)).end()
    result = call("diff", saved(Quic().connect(), "a"), saved(new, "b"))
    assert result.returncode == 1
    for change in "QUICv1 -> QUICv2", "max_idle_timeout added", 'stream 0: "ping" -> "ping!"':
        assert change in result.stdout


@pytest.mark.parametrize(
    "words",
    [
        "serve FILE",
        "connect FILE 127.0.0.1:9",
        "edit FILE -o out.txt drop:Finished",
        "show FILE --data client",
    ],
)
def test_what_is_not_offered_is_refused_by_name(words, tmp_path):
    result = call(*(ONE if word == "FILE" else word for word in words.split()), cwd=tmp_path)
    assert result.returncode == 2 and f"{ONE.name} is QUIC" in result.stderr


def test_regen_leaves_it_alone(tmp_path):
    shutil.copy(ONE, tmp_path / "flow.txt")
    (tmp_path / "manifest.toml").write_text('version = 1\n[[case]]\nfile = "flow.txt"\n')
    result = call("regen", tmp_path / "manifest.toml")
    assert result.returncode == 1 and "is QUIC" in result.output
    assert (tmp_path / "flow.txt").read_bytes() == ONE.read_bytes()


def test_tls_loads_nothing_of_datagrams():
    code = "import sys, tlsreplay as t; t.verify(t.load(sys.argv[1])); print(*sys.modules)"
    command = [sys.executable, "-c", code, TRANSCRIPTS / "tls13-x448.txt"]
    loaded = check_output(command, cwd=ROOT, text=True, timeout=60)
    assert "transport.stream" in loaded
    for word in "quic", "dtls", "datagrams", "recognition", "reassembly":
        assert word not in loaded
