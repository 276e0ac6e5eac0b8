"""Mbed TLS and Go replay saved runs offline, and fail them once they lack a check."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import COMMAND, ROOT, call, program, replayers
from tlsreplay.formats.index import read_index

pytestmark = pytest.mark.thorough

FINISHED = "tls13/finished/finished"
SOME = [
    "*/finished/*",
    "tls13/*/psk*",
    "tls1[23]/*/legal-*ticket*",
    "tls13/application-data/*",
]


def replay(binary, folder):
    done = subprocess.run([binary, folder], capture_output=True, text=True, timeout=300)
    return done.returncode, done.stdout + done.stderr


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def arguments(binary, side, folder, jobs):
    options = "--seed", "golden", "--save", folder, "--jobs", str(jobs)
    return (
        "check",
        side,
        *options,
        *(f"--only={glob}" for glob in SOME + ["tls13/*/binder*"] * (side == "server")),
        "--",
        *replayers.command(binary, side),
    )


@pytest.mark.slow
def test_the_commands_of_the_manual_replay_hundreds_of_scenarios(tmp_path):
    script = re.search(r"```sh\n(.*?)```", (ROOT / "docs" / "offline.md").read_text(), re.DOTALL)[1]
    install, *commands = script.splitlines()
    assert len(commands) == 4 and "-p ./mbedtls" in install
    (tmp_path / "mbedtls").symlink_to(replayers.mbedtls_prefix())
    environment = os.environ | {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    }
    done = subprocess.run(
        ["sh", "-c", "\n".join(commands)],
        cwd=tmp_path,
        env=environment,
        capture_output=True,
        text=True,
        timeout=900,
    )
    counts = re.search(r"replayed: (\d+) right, \d+ with a known fault, 0 failed\n$", done.stdout)
    assert done.returncode == 0 and int(counts[1]) >= 200, done.stdout[-2000:] + done.stderr
    assert call("verify", tmp_path / "saved").returncode == 0


@pytest.mark.parametrize("side", ["client", "server"])
@pytest.mark.parametrize("build", [replayers.mbedtls, replayers.go])
def test_a_saved_run(tmp_path, build, side):
    saved, again = tmp_path / "saved", tmp_path / "again"
    result = call(*arguments(build(), side, saved, jobs=1))
    assert result.returncode in (0, 1) and not result.stderr
    rows = read_index(str(saved))
    assert any(row["first"] for row in rows) and len(rows) > 20
    assert call("verify", saved).returncode == 0

    later = program("faketime"), "-f", "+400d", *COMMAND
    subprocess.run(
        [*later, *arguments(build(), side, again, jobs=5)], capture_output=True, timeout=600
    )
    assert contents(again) == contents(saved)

    code, output = replay(build(), saved)
    assert code == 0 and f"{len(rows)} scenarios replayed" in output, output
    code, output = replay(build(checks_finished=False), saved)
    assert code == 1 and f"FAIL {FINISHED}: expected refused; it " in output, output

    # The bytes alone are not enough: the library's answer has to be the one in the index.
    (row,) = (row for row in rows if row["scenario"] == FINISHED)
    (saved / "index.jsonl").write_text(json.dumps(row | {"expect": "accepted"}))
    code, output = replay(build(), saved)
    assert code == 1 and "with the recorded bytes" in output
    (saved / row["file"]).write_text("no transcript\n")
    assert replay(build(), saved)[0] == 2
    (saved / "index.jsonl").write_text("")
    assert replay(build(), saved)[0] == 2


@pytest.mark.parametrize("side", ["client", "server"])
def test_regen_keeps_a_saved_run_up_to_date(tmp_path, side):
    def regen(*options, binary=None, only=(FINISHED, "tls12/finished/finished")):
        command = json.dumps(replayers.command(binary or replayers.mbedtls(), side))
        (tmp_path / "manifest.toml").write_text(
            'version = 1\n[[check]]\nfolder = "saved"\n'
            f"only = {json.dumps(only)}\n{side}.command = {command}"
        )
        result = call("regen", tmp_path, *options)
        return result.returncode, result.stdout

    saved = tmp_path / "saved"
    assert regen("--check")[0] == 1 and not saved.exists()
    assert "saved: created" in regen()[1]
    files = contents(saved)
    assert regen("--check") == (0, "[1/1] saved: unchanged\n1 case: 1 unchanged\n")

    code, output = regen(binary=replayers.mbedtls(checks_finished=False))
    assert code == 1 and f"{FINISHED}: pass -> accepted" in output
    assert "is untested" in regen(binary=program("false"))[1]
    assert contents(saved) == files

    # A known fault stays one, and is stale once the library has mended it.
    (saved / "index.jsonl").write_bytes(files["index.jsonl"].replace(b'"pass"', b'"accepted"'))
    assert "result accepted -> pass" in regen("--check")[1]
    assert regen(binary=replayers.mbedtls(checks_finished=False))[0] == 0
    assert regen()[0] == 0 and contents(saved) == files

    (saved / "tls13_finished_finished.txt").unlink()
    assert "tls13_finished_finished.txt: differs" in regen("--check")[1]
    assert "tls12/finished/finished: is no longer run" in regen(only=[FINISHED])[1]
    assert not list(saved.glob("tls12*")) and replay(replayers.mbedtls(), saved)[0] == 0
