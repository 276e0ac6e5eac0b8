"""What tests share: where things are, how to run the command, and when to skip."""

import csv
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent
TRANSCRIPTS = ROOT / "transcripts"
CORPUS = Path(os.environ.get("TLSREPLAY_CORPUS", ROOT.parent / "shared" / "corpus"))
# A conda prefix with OpenSSL 3.5 and Go 1.26. `.ci/run` makes one.
PEERS = Path(os.environ.get("TLSREPLAY_PEERS", ROOT / ".peers"))
COMMAND = [sys.executable, "-m", "tlsreplay"]


def corpus(*parts):
    """A path in the outside corpus. Skips the test where there is none."""
    if not CORPUS.is_dir():
        pytest.skip("needs the outside corpus; set TLSREPLAY_CORPUS")
    return CORPUS.joinpath(*parts)


def corpus_rows(folder):
    with corpus(f"{folder}.tsv").open() as table:
        return list(csv.DictReader(table, delimiter="\t"))


def program(name):
    """The path of an outside program. Skips the test where it is absent."""
    path = shutil.which(name, path=f"{PEERS / 'bin'}{os.pathsep}{os.environ['PATH']}")
    if path is None:
        pytest.skip(f"needs {name}")
    return path


def run(*arguments, env=None, text=True, timeout=120, **options):
    """Run `tlsreplay`. No input may ever end in a traceback."""
    environment = {k: v for k, v in os.environ.items() if k != "GITHUB_ACTIONS"} | (env or {})
    command = [*COMMAND, *map(str, arguments)]
    result = subprocess.run(
        command, capture_output=True, text=text, timeout=timeout, env=environment, **options
    )
    assert "Traceback" not in str(result.stderr), result.stderr
    return result
