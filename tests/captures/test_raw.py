import tlsreplay
from tests.support import TRANSCRIPTS, call

FULL = TRANSCRIPTS / "tls12-psk.txt"


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_each_side_has_a_file_and_equal_names_stay_apart(tmp_path):
    twin, damaged = tmp_path / FULL.name, tmp_path / "damaged.txt"
    twin.write_text(">>> Flow 1 (client to server)\n00000000  16 03 01 00 00  |.....|\n")
    damaged.write_text(">>> Flow 1 (client to server)\nnonsense\n")
    result = call("export", FULL, twin, damaged, "--raw", "-o", tmp_path / "out")
    assert result.returncode == 1 and "damaged.txt" in result.stderr
    assert "3 files from 2 transcripts" in result.stdout
    assert contents(tmp_path / "out") == {
        "tls12-psk.client.bin": tlsreplay.load(FULL).stream("client"),
        "tls12-psk.server.bin": tlsreplay.load(FULL).stream("server"),
        "tls12-psk_2.client.bin": b"\x16\3\1\0\0",
    }


def test_each_datagram_has_a_file(tmp_path):
    path = TRANSCRIPTS / "quic" / "openssl-ngtcp2-refused.txt"
    assert call("export", path, "--raw", "-o", tmp_path).returncode == 0
    written = sorted(contents(tmp_path).items())
    flows = tlsreplay.load(path).flows
    assert [(name.split(".")[2], data) for name, data in written] == [
        (flow.sender, flow.data) for flow in flows
    ]


def test_it_needs_a_folder(tmp_path):
    (tmp_path / "file").write_text("mine")
    for output in "-", tmp_path / "file":
        result = call("export", FULL, "--raw", "-o", output)
        assert result.returncode == 2 and "-o names a folder" in result.stderr
    assert call("export", FULL, "--raw", "--split", "-o", tmp_path).returncode == 2
