"""What tests share: where things are, how to run the command, and when to skip."""

import csv
import os
import shutil
import subprocess
import sys
from contextlib import chdir
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import pytest
from click.testing import CliRunner

from tlsreplay.cli import cli

ROOT = Path(__file__).resolve().parents[2]
TRANSCRIPTS = ROOT / "transcripts"
CORPUS = Path(os.environ.get("TLSREPLAY_CORPUS", ROOT.parent / "shared" / "corpus"))
# A conda prefix with OpenSSL 3.5 and Go 1.26. `.ci/run` makes one.
PEERS = Path(os.environ.get("TLSREPLAY_PEERS", ROOT / ".peers"))
# Another with OpenSSL 4, which alone has ECH.
OPENSSL4 = Path(os.environ.get("TLSREPLAY_OPENSSL4", f"{PEERS}-openssl4"))
IN_PEERS = {"openssl", "go"}
COMMAND = [sys.executable, "-m", "tlsreplay"]

programs_used = set()  # by the test that is running


def corpus(*parts):
    """A path in the outside corpus. Skips the test where there is none."""
    if not CORPUS.is_dir():
        pytest.skip("needs the outside corpus; set TLSREPLAY_CORPUS")
    return CORPUS.joinpath(*parts)


def corpus_rows(folder):
    with corpus(f"{folder}.tsv").open() as table:
        return list(csv.DictReader(table, delimiter="\t"))


def program(name, prefix=PEERS):
    """The path of an outside program. Skips the test where it is absent.

    For OpenSSL and Go, whose versions matter, ask capabilities.py instead.
    """
    path = shutil.which(name, path=f"{prefix / 'bin'}{os.pathsep}{os.environ['PATH']}")
    if path is None:
        pytest.skip(f"needs {name}")
    programs_used.add(name)
    return path


def sampled(values, every):
    """Parameters of which one in `every` always runs, and the others with --thorough."""
    return [
        pytest.param(value, marks=pytest.mark.thorough) if index % every else value
        for index, value in enumerate(values)
    ]


def one_of_each(values, key):
    """Parameters of which the first with each key always runs, and the others with --thorough."""
    firsts = {key(value): value for value in reversed(values)}
    return [
        value if firsts[key(value)] is value else pytest.param(value, marks=pytest.mark.thorough)
        for value in values
    ]


class Called(NamedTuple):
    returncode: int
    stdout: str
    stderr: str
    output: str  # both, in the order in which they were printed


def call(*arguments, cwd=".", env=None):
    """Run `tlsreplay` in this process, which is far quicker than `run`."""
    runner = CliRunner(env={"GITHUB_ACTIONS": None} | (env or {}))
    with chdir(cwd), mock.patch("signal.signal"):
        result = runner.invoke(cli, list(map(str, arguments)), catch_exceptions=False)
    return Called(result.exit_code, result.stdout, result.stderr, result.output)


def run(*arguments, env=None, text=True, timeout=120, **options):
    """Run `tlsreplay` as a child. No input may ever end in a traceback.

    This is for tests of its standard streams, its imports, its limits and the workers it forks.
    """
    environment = {k: v for k, v in os.environ.items() if k != "GITHUB_ACTIONS"} | (env or {})
    command = [*COMMAND, *map(str, arguments)]
    result = subprocess.run(
        command, capture_output=True, text=text, timeout=timeout, env=environment, **options
    )
    assert "Traceback" not in str(result.stderr), result.stderr
    return result
