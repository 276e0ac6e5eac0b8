"""One seed and CA for a manifest's cases, and `verify` by what those cases expect."""

import json
import shutil

import pytest

from tests.support import call

MANIFEST = """version = 1
seed = "shared"
ca_out = "pki/ca.pem"

[[case]]
file = "full.txt"
client.tls = "1.2"
trust = "pki/ca.pem"

[[case]]
file = "sub/resumed.txt"
client = { tls = "1.2", trust = "pki/ca.pem" }
resume = "full.txt"

[[case]]
file = "forged.txt"
server = { tls = "1.2", faults = "corrupt:ServerKeyExchange" }
status = "failed"
outcome = "aborted"

[[case]]
file = "expired.txt"
server.faults = "cert:expired"
trust = "pki/ca.pem"
status = "failed"
"""


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("golden")
    (folder / "manifest.toml").write_text(MANIFEST)
    result = call("regen", folder)
    assert result.returncode == 0 and "5 created" in result.stdout, result.output
    return folder


@pytest.fixture
def folder(original, tmp_path):
    return shutil.copytree(original, tmp_path / "golden")


def replace(folder, target, source):
    for suffix in "", ".keylog":
        shutil.copy(folder / f"{source}{suffix}", folder / f"{target}{suffix}")


def test_the_written_ca_has_issued_every_case(folder):
    files = folder / "full.txt", folder / "sub" / "resumed.txt"
    assert call("verify", *files, "--trust", folder / "pki" / "ca.pem").returncode == 0
    assert call("regen", folder, "--check").returncode == 0


def test_a_new_seed_replaces_the_ca_but_no_other_file(folder):
    ca = folder / "pki" / "ca.pem"
    old = ca.read_bytes()
    (folder / "manifest.toml").write_text(MANIFEST.replace("shared", "other"))
    assert "ca.pem: stale" in call("regen", folder, "--check", "--only", "ca.pem").stdout
    assert ca.read_bytes() == old
    assert "ca.pem: updated" in call("regen", folder, "--only", "ca.pem").stdout
    ca.write_text("mine")
    result = call("regen", folder, "--only", "ca.pem")
    assert (result.returncode, ca.read_text()) == (1, "mine") and "not replaced" in result.stdout


@pytest.mark.parametrize(
    ("text", "error"),
    [
        (MANIFEST.replace('seed = "shared"', ""), ":3: ca_out needs a seed"),
        (MANIFEST.replace('= "pki/', '= "../', 1), ":3: ca_out must lie inside"),
        (MANIFEST + 'seed = "own"', ":26: case expired.txt: with a seed of its own"),
        (MANIFEST + '[[check]]\nfolder = "a"', ":26: check a: it needs either client.command or"),
        (MANIFEST + '[[check]]\nfolder = "a"\nclient.tls = "1.2"', ":28: check a: unknown key"),
    ],
    ids=range(5),
)
def test_mistakes_name_their_line(tmp_path, text, error):
    (tmp_path / "manifest.toml").write_text(text)
    result = call("regen", tmp_path)
    assert result.returncode == 2 and error in result.stderr


def test_an_expected_failure_does_not_fail_the_folder(folder):
    junit = folder.parent / "junit.xml"
    result = call(
        "verify", ".", "--junit", junit, cwd=folder.parent, env={"GITHUB_ACTIONS": "true"}
    )
    assert result.returncode == 0 and "2 failed or partial as expected" in result.stdout
    assert "::error" not in result.output and "<failure" not in junit.read_text()
    assert call("verify", folder / "forged.txt").returncode == 1


@pytest.mark.parametrize(
    ("target", "source"), [("forged.txt", "full.txt"), ("full.txt", "expired.txt")]
)
def test_another_verdict_fails_even_if_it_is_verified(folder, target, source):
    replace(folder, target, source)
    result = call("verify", folder, "--json", "--junit", junit := folder.parent / "junit.xml")
    rows = {row["path"]: row for row in map(json.loads, result.stdout.splitlines())}
    assert result.returncode == 1 and junit.read_text().count("<failure") == 1
    assert [path for path in rows if not rows[path]["expected"]["met"]] == [str(folder / target)]
    assert "manifest.toml expects" in rows[str(folder / target)]["findings"][-1]["message"]


def test_a_missing_secret_is_still_partial(folder):
    (folder / "sub" / "resumed.txt.keylog").unlink()
    (folder / "full.txt.keylog").unlink()
    assert call("verify", folder).returncode == 3


def test_only_another_tools_manifest_is_passed_over(folder):
    (folder / "manifest.toml").write_text('[package]\nname = "other"')
    (folder / "index.jsonl").write_text('{"id": 1}')
    assert call("verify", folder).returncode == 1
    (folder / "manifest.toml").write_text(MANIFEST + "timout = 1")
    result = call("verify", folder)
    assert result.returncode == 2 and "manifest.toml:26" in result.stderr
