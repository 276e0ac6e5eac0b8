import json
import os
import shutil
from contextlib import contextmanager

import pytest

from tests.support import TRANSCRIPTS, call, run
from tlsreplay.formats import folders

GOOD = (TRANSCRIPTS / "refused-alpn.txt").read_text()  # needs no key log


def find_transcripts(*arguments):
    found = folders.find_transcripts(*arguments)
    return found.paths, found.skipped


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def make(*names, content=GOOD):
    for name in names:
        os.makedirs(os.path.dirname(name), exist_ok=True)
        with open(name, "wb") as file:
            file.write(content if isinstance(content, bytes) else content.encode())


@contextmanager
def without_privilege():
    """Root may read anything, so it stands down for a while."""
    root = os.geteuid() == 0
    os.chmod(".", 0o755)
    if root:
        os.setresuid(65534, 65534, 0)
    try:
        yield
    finally:
        if root:
            os.setresuid(0, 0, 0)


@pytest.mark.parametrize(
    ("content", "is_transcript"),
    [
        (GOOD, True),
        ("", True),
        ("title\r" + GOOD.replace("\n", "\r"), True),
        ("\ufeff" + GOOD.upper(), True),
        (GOOD.replace(" ", "\xa0"), True),
        (GOOD.encode("utf-16"), True),
        ("> " + GOOD.replace("\n", "\n> "), True),
        ("<<<<<<< HEAD\n" + GOOD, True),
        (GOOD.splitlines()[3], True),
        ("Files start with `>>> Flow 1 (client to server)`.\n", False),
        ('fmt.Fprintf(w, ">>> Flow %d (%s to %s)\\n")\n', False),
        (">>> import tlsreplay\n", False),
        (bytes(range(256)), False),
    ],
    ids=lambda value: ascii(value)[:24],
)
def test_what_counts_as_a_transcript(content, is_transcript):
    make("d/file", content=content)
    assert find_transcripts(["d"]) == ((["d/file"], 0) if is_transcript else ([], 1))


def test_the_order_is_stable_and_all_else_is_counted():
    make("d/b", "d/a/z", "d/a/y/x", "d/c/w", "d/.hidden", "d/.git/a", "d/b.keylog")
    os.mkfifo("d/pipe")
    os.symlink("..", "d/a/loop")
    os.symlink("b", "d/link")
    assert find_transcripts(["d", "d/b"]) == (["d/b", "d/link", "d/a/z", "d/a/y/x", "d/c/w"], 5)


def test_a_named_file_is_taken_whatever_it_holds():
    make("d/.notes", "d/keys.keylog", content="hello")
    assert find_transcripts(["d", "d/.notes", "d/keys.keylog"]) == (
        ["d/.notes", "d/keys.keylog"],
        0,
    )


def test_a_key_log_named_with_its_transcript_is_skipped():
    make("d/a", "d/a.keylog")
    assert find_transcripts(["d/a", "d/a.keylog"]) == (["d/a"], 1)


@pytest.mark.parametrize(
    ("pattern", "left"),
    [
        ("old", ["Client-RSA", "Server-test"]),
        ("old/", ["Client-RSA", "Server-test"]),
        ("./testdata/old", ["Client-RSA", "Server-test"]),
        ("Client-*", ["Server-test"]),
        ("old/Client-*", ["Client-RSA", "Server-test"]),
        ("*test*", ["Client-RSA", "old/Client-RSA"]),  # not the named folder itself
        ("o*RSA", ["Client-RSA", "Server-test", "old/Client-RSA"]),
    ],
)
def test_exclude(pattern, left):
    make("testdata/Client-RSA", "testdata/Server-test", "testdata/old/Client-RSA")
    found = find_transcripts(["testdata"], [pattern])
    assert found == ([f"testdata/{name}" for name in left], 3 - len(left))


def test_exclude_applies_to_named_files():
    make("vendor/a", "ours/a")
    assert find_transcripts(["vendor/a", "ours/a"], ["vendor"]) == (["ours/a"], 1)


def test_what_may_not_be_read_is_kept_for_the_report():
    make("d/open", "d/closed", "d/locked/a")
    os.chmod("d/closed", 0)
    os.chmod("d/locked", 0)
    with without_privilege():
        assert find_transcripts(["d"]) == (["d/closed", "d/open", "d/locked"], 0)
        for named in "d/closed", "d/locked", "d/locked/a":
            with pytest.raises(PermissionError, match=named):
                find_transcripts([named])
    os.chmod("d/locked", 0o700)


def test_no_file_stops_a_run_and_jobs_change_nothing():
    make("d/a", "d/z", os.fsdecode(b"d/latin-\xe9"))
    make("d/cut", content=GOOD[:200])
    make("d/empty", content="")
    os.symlink("nowhere", "d/dangling")
    os.symlink("self", "d/self")
    os.mkfifo("d/pipe")
    os.mkfifo("d/z.keylog")
    one, three = (run("verify", "d", "--json", "--jobs", jobs) for jobs in (1, 3))
    assert (one.returncode, one.stdout) == (1, three.stdout)
    statuses = [json.loads(line)["status"] for line in one.stdout.splitlines()]
    assert statuses == ["verified", *["unreadable"] * 3, "verified", "unreadable", "verified"]


def test_nothing_to_verify_is_an_error():
    make("d/README", content="hello")
    result = run("verify", "d")
    assert (result.returncode, "no transcript found" in result.stderr) == (2, True)
    shutil.rmtree("d")
    result = run("verify", "d")
    assert (result.returncode, "d: No such file" in result.stderr) == (2, True)


@pytest.mark.parametrize("suffix", [".txt", ".txt.keylog"])
def test_check_saves_through_no_link_that_leaves_its_folder(tmp_path, suffix):
    name, saved = "tls13/certificate/certificate-name", tmp_path / "saved"
    saved.mkdir()
    (saved / f"{name.replace('/', '_')}{suffix}").symlink_to(tmp_path / "outside")
    done = call("check", "client", "--only", name, "--save", saved, "--", "true", "{port}")
    assert done.returncode == 2 and "a link leads it out of" in done.stderr


def test_record_saves_through_no_link_that_leaves_its_folder(tmp_path):
    (flows := tmp_path / "flows").mkdir()
    (flows / "connection-0001.txt.keylog").symlink_to(tmp_path / "outside")
    done = call("record", flows, "--", "true", "{port}")
    assert done.returncode == 2 and "a link leads it out of" in done.stderr
