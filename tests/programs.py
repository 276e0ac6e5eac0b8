"""Child processes that a test talks to."""

import os
import select
import socket
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

from click.testing import CliRunner

from tests.support import COMMAND, program
from tlsreplay.cli import cli

DEADLINE = 60


def invoke(*arguments):
    """Run `tlsreplay` in this process, which is quick. Gives its exit code and what it printed."""
    with mock.patch("signal.signal"):
        result = CliRunner().invoke(cli, list(map(str, arguments)), catch_exceptions=False)
    return result.exit_code, result.output


@contextmanager
def started(*command, **options):
    """A child with unbuffered pipes, which is killed if it outlives the block."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(list(map(str, command)), bufsize=0, **pipes | options) as child:
        try:
            yield child
        finally:
            child.kill()


def read_until(child, text):
    """What the child prints, up to and including `text`."""
    seen = b""
    while not seen.endswith(text.encode()):
        assert select.select([child.stdout], [], [], DEADLINE)[0], f"silence after {seen}"
        byte = child.stdout.read(1)
        assert byte, f"it ended before {text!r}, after {seen}"
        seen += byte
    return seen.decode()


def finished(child):
    """Its exit code, and the rest of what it prints."""
    output = child.communicate(timeout=DEADLINE)[0].decode()
    assert "Traceback" not in output, output
    return child.returncode, output


def port_after(child, text):
    read_until(child, text)
    return int(read_until(child, "\n").rpartition(":")[2])


@contextmanager
def listening(*arguments):
    """A tlsreplay command that listens, and its address."""
    with started(*COMMAND, *arguments, "--listen", "127.0.0.1:0") as child:
        yield child, ("127.0.0.1", port_after(child, "listening on "))


@contextmanager
def s_server(*flags):
    """OpenSSL's server, and its HOST:PORT."""
    with started(program("openssl"), "s_server", "-accept", "127.0.0.1:0", *flags) as child:
        yield child, f"127.0.0.1:{port_after(child, 'ACCEPT ')}"


def unused_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def eventually(condition):
    deadline = time.monotonic() + DEADLINE
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return result


def is_running(pid):
    """A killed orphan stays a zombie where nothing reaps it."""
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def snapshot(folder):
    """Enough of every file to tell whether it was written."""
    files = (path for path in sorted(folder.rglob("*")) if path.is_file())
    return {path: (path.read_bytes(), os.stat(path).st_ino) for path in files}
