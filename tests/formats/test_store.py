"""Writing a transcript never loses the old one, or leaves either without its secrets."""

import errno
import os
import stat
import subprocess
import sys

import pytest

import tlsreplay
from tests.support import TRANSCRIPTS
from tlsreplay.formats.store import write_atomically
from tlsreplay.formats.transcript import Transcript

OLD = tlsreplay.load(TRANSCRIPTS / "tls12-rsa-aes-gcm.txt")
NEW = tlsreplay.load(TRANSCRIPTS / "tls13-aes128-gcm.txt")
BARE = Transcript(NEW.flows)


def mode_of(path):
    return stat.S_IMODE(os.stat(path).st_mode)


@pytest.fixture
def path(tmp_path):
    tlsreplay.dump(OLD, tmp_path / "flow")
    return tmp_path / "flow"


def test_the_key_log_is_private_and_holds_only_the_new_secrets(path):
    os.chmod(f"{path}.keylog", 0o644)
    path.chmod(0o640)
    tlsreplay.dump(NEW, path)
    assert (tlsreplay.load(path), tlsreplay.load(path).keylog) == (NEW, NEW.keylog)
    assert (mode_of(path), mode_of(f"{path}.keylog")) == (0o640, 0o600)
    assert sorted(os.listdir(path.parent)) == ["flow", "flow.keylog"]


KILLED = """
import os, sys, tlsreplay
source, target, steps = sys.argv[1], sys.argv[2], int(sys.argv[3])
transcript = tlsreplay.load(source)
def die_at_step(event, arguments):
    global steps
    if event in ("os.rename", "os.remove"):
        if steps == 0:
            os._exit(9)
        steps -= 1
sys.addaudithook(die_at_step)
tlsreplay.dump(transcript, target)
"""


def test_a_kill_at_any_step_leaves_a_transcript_that_verifies(path):
    left = []
    for steps in range(20):
        tlsreplay.dump(OLD, path)
        command = [sys.executable, "-c", KILLED, NEW.path, path, str(steps)]
        code = subprocess.run(command, timeout=120).returncode
        left.append(tlsreplay.load(path))
        assert tlsreplay.verify(left[-1]).status == "verified"
        for name in os.listdir(path.parent):
            if b"SECRET" in (path.parent / name).read_bytes():
                assert mode_of(path.parent / name) == 0o600
        if code == 0:
            break
    assert (code, left[0], left[-2]) == (0, OLD, NEW)


def test_a_failed_write_keeps_the_old_file_and_names_it(path):
    def pieces():
        yield b"half"
        raise OSError(errno.ENOSPC, "No space left on device")

    with pytest.raises(OSError, match="No space") as caught:
        write_atomically(path, pieces())
    assert caught.value.filename == str(path)
    assert tlsreplay.load(path) == OLD
    assert sorted(os.listdir(path.parent)) == ["flow", "flow.keylog"]


def test_the_secrets_of_a_replaced_transcript_go_with_it(path):
    tlsreplay.dump(BARE, path)
    assert os.listdir(path.parent) == ["flow"]


def test_a_key_log_that_a_peer_wrote_for_this_connection_stays(path):
    text = "# from the peer\n" + (TRANSCRIPTS / "tls13-aes128-gcm.txt.keylog").read_text()
    path.with_suffix(".keylog").write_text(text)
    tlsreplay.dump(BARE, path)
    assert path.with_suffix(".keylog").read_text() == text


def test_a_damaged_key_log_is_replaced(path):
    path.with_suffix(".keylog").write_text("CLIENT_RANDOM 00\n")
    tlsreplay.dump(NEW, path)
    assert tlsreplay.load(path).keylog == NEW.keylog


def test_a_link_is_written_through(path):
    link = path.with_name("link")
    link.symlink_to(path)
    tlsreplay.dump(NEW, link)
    assert link.is_symlink()
    assert tlsreplay.load(path) == NEW


def test_a_pipe_gets_the_text_and_no_key_log_beside_it(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with open(os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK)) as reader:
        tlsreplay.dump(NEW, tmp_path / "pipe")
        assert reader.read() == tlsreplay.dumps(NEW)
    assert os.listdir(tmp_path) == ["pipe"]


def test_a_log_behind_a_descriptor_is_appended_to(tmp_path):
    with open(tmp_path / "log", "a") as log:
        print("before", file=log, flush=True)
        write_atomically(f"/dev/fd/{log.fileno()}", [b"report\n"])
    assert (tmp_path / "log").read_text() == "before\nreport\n"


def test_a_name_with_no_room_for_a_suffix_is_read(path):
    longest = path.rename(path.with_name("n" * 255))
    assert tlsreplay.load(longest) == OLD
