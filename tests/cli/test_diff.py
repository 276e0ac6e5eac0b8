import json

import pytest

from tests.support import TRANSCRIPTS, call, corpus, run
from tests.support.ssl_recordings import record, saved, without_secrets
from tlsreplay import dumps

RENAMED = 'ClientHello: extension server_name.name: "localhost" -> "other"'


def result_of(*arguments):
    result = call("diff", *arguments)
    return result.returncode, result.stdout.splitlines()


def test_two_files(tmp_path):
    old, same = saved(record(), tmp_path / "old"), saved(record(), tmp_path / "same")
    assert result_of(old, same) == (0, ["no difference"])
    assert result_of(old, same, "--strict")[0] == 1
    assert result_of(old, saved(record(sni="other"), tmp_path / "new")) == (1, [RENAMED])


def test_what_cannot_be_decrypted_exits_3_unless_the_bytes_are_the_same(tmp_path):
    first, second = without_secrets(record()), without_secrets(record())
    old, new = saved(first, tmp_path / "old"), saved(second, tmp_path / "new")
    code, lines = result_of(old, new)
    assert code == 3
    assert lines[0] == "unchecked: client records that could not be decrypted were not compared"
    assert all(json.loads(line)["unchecked"] for line in result_of(old, new, "--json")[1])
    assert result_of(old, new, "--allow-partial")[0] == 0
    piped = run("diff", old, "-", input=dumps(first))
    assert (piped.returncode, piped.stdout) == (0, "no difference\n")


def test_folders_are_grouped_by_change_commonest_first(tmp_path):
    old, new = tmp_path / "old", tmp_path / "new"
    for name in ("a", "sub/b", "same", "gone", "spoilt", "skipped"):
        saved(record(), old / name)
    for name in ("a", "sub/b"):
        saved(record(sni="other"), new / name)
    saved(record(), new / "same")
    saved(record(), new / "added")
    (new / "spoilt").touch()
    code, lines = result_of(old, new, "--json", "--exclude", "skipped")
    assert code == 1
    assert list(map(json.loads, lines)) == [
        {"change": RENAMED, "paths": ["a", "sub/b"]},
        {"change": "file added", "paths": ["added"]},
        {"change": "file removed", "paths": ["gone"]},
        {"change": "the new file is unreadable: the file is empty", "paths": ["spoilt"]},
    ]
    lines = result_of(old, new)[1]
    assert lines[0] == f"  2 files  {RENAMED}"
    assert lines[-1] == "7 transcripts: 6 different, 1 the same, 0 undecided"


def test_wrong_usage(tmp_path):
    file = saved(record(), tmp_path / "flow.txt")
    (tmp_path / "empty").mkdir()
    for pair in ((file, tmp_path), (file, tmp_path / "missing"), (tmp_path / "empty",) * 2):
        result = call("diff", *pair)
        assert (result.returncode, len(result.stderr.splitlines())) == (2, 1)


def test_the_change_that_added_extended_master_secret():
    folder = corpus("change-extended-master-secret")
    code, lines = result_of(folder / "before", folder / "after")
    changes = [line.strip() for line in lines[::2]]
    assert code == 1
    assert len(lines) <= 40
    assert changes[:3] == [
        "74 files  ServerHello: extension extended_master_secret added",
        "56 files  ClientHello: extension extended_master_secret added",
        "11 files  ClientHello: extension server_name removed",
    ]
    assert any(line.startswith("2 files  ServerHello: cipher_suite: ") for line in changes)


@pytest.mark.parametrize(
    ("old", "new", "change"),
    [
        ("corrupt:CertificateVerify", "corrupt:Finished", "-> failed at the server's Finished"),
        ("fragment:9000", "cert:self-signed", "issuer O=tlsreplay, CN=tlsreplay test CA -> "),
    ],
)
def test_two_faults_differ(tmp_path, old, new, change):
    for name, fault in (("old", old), ("new", new)):
        call("record", tmp_path / name, "--fault", fault)
    assert change in call("diff", tmp_path / "old", tmp_path / "new").stdout


def test_a_lost_key_log_changes_the_verdict(tmp_path):
    old = TRANSCRIPTS / "tls13-chacha20.txt"
    (tmp_path / "new").write_bytes(old.read_bytes())
    result = call("diff", old, tmp_path / "new")
    assert result.returncode == 1 and result.stdout.startswith("verdict: verified -> partial\n")


def test_two_unreadable_files_are_not_called_the_same(tmp_path):
    for folder in "old", "new":
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "flow").write_text(">>> Flow 1 (client to server)\n00000000  1x\n")
    files = call("diff", "old/flow", "new/flow", cwd=tmp_path)
    folders = call("diff", "old", "new", cwd=tmp_path)
    assert (files.returncode, folders.returncode) == (1, 3)
    assert "unreadable" in files.stdout and "unreadable" in folders.stdout
