"""A user's command: what is kept of its output, and that nothing of it is left behind."""

import json
import os
import signal
import socket
import sys
import threading
import time

import pytest

from tests.support import COMMAND, call, capabilities
from tests.support.forger import C, S
from tests.support.programs import (
    DEADLINE,
    eventually,
    finished,
    is_running,
    read_until,
    started,
)
from tests.support.quic_forger import Quic
from tlsreplay import limits
from tlsreplay.errors import UsageError
from tlsreplay.live.placeholders import Placeholders
from tlsreplay.live.process import Process
from tlsreplay.live.relay import DatagramRelay

# It makes two connections, tells so in a file, and stays.
CLIENT = """
import socket, ssl, time
context = ssl.create_default_context(cafile="{ca}")
for _ in range(2):
    raw = socket.create_connection(("127.0.0.1", {port}))
    with context.wrap_socket(raw, server_hostname="localhost") as tls:
        tls.sendall(b"ping")
        tls.recv(100)
open("done", "w").close()
time.sleep(600)
"""
# Makes its standard input its controlling terminal, as a shell has done for what it runs.
IN_A_TERMINAL = "import os, sys; os.login_tty(0); os.execvp(sys.argv[1], sys.argv[1:])"


def test_the_start_and_the_end_of_a_long_output_are_kept():
    script = "echo first; head -c 5000000 /dev/zero; echo last >&2"
    with Process("the peer", ["sh", "-c", script], {}, text="") as process:
        process.wait(DEADLINE)
        printed = process.printed
    assert printed.startswith("first\n") and printed.endswith("last\n")
    gap = f"\n[{5_000_011 - limits.OUTPUT_BYTES} bytes left out]\n"
    assert gap in printed and len(printed) == limits.OUTPUT_BYTES + len(gap)


def test_a_peer_s_output_goes_to_no_file_and_its_start_is_shown(tmp_path):
    script = "test -f /dev/stdout || echo first; head -c 500000 /dev/zero | tr '\\0' x; echo last"
    words = "sh", "-c", script
    manifest = f'version = 1\n[[case]]\nfile = "a.txt"\nclient.command = {json.dumps(words)}'
    (tmp_path / "manifest.toml").write_text(manifest)
    output = call("regen", tmp_path).stdout
    assert "first\n" in output and "xlast\n" in output and len(output) < 5000


@capabilities.linux_only
def test_no_grandchild_outlives_record(tmp_path):
    script = f"sleep 600 >/dev/null 2>&1 & echo $! > {tmp_path}/pid # {{port}}"
    assert call("record", tmp_path / "flow.txt", "--", "sh", "-c", script).returncode == 1
    eventually(lambda: not is_running(int((tmp_path / "pid").read_text())))


def test_placeholders_are_filled_once_and_other_braces_stay():
    values = Placeholders(443, None, keylog="{port}")
    assert values.fill(["{port}:{keylog}", "{x} {session}"]) == ["443:{port}", "{x} {session}"]
    with pytest.raises(UsageError, match="a relay has no"):
        values.fill(["{ca}"])


def in_a_terminal(terminal, *words, **options):
    command = sys.executable, "-S", "-c", IN_A_TERMINAL, *COMMAND, *words
    return started(*command, stdin=terminal, **options)


@capabilities.linux_only
def test_closing_the_terminal_saves_each_connection_and_leaves_no_secret(tmp_path):
    (scratch := tmp_path / "scratch").mkdir()
    window, terminal = os.openpty()
    words = "record", "flows", "--send", "pong", "--", "{python}", "-S", "-c", CLIENT
    with in_a_terminal(
        terminal, *words, cwd=tmp_path, env=os.environ | {"TMPDIR": str(scratch)}
    ) as child:
        os.close(terminal)
        eventually((tmp_path / "done").exists)
        assert list(scratch.iterdir())
        os.close(window)
        assert child.wait(DEADLINE) == 1
    assert len(list(tmp_path.glob("flows/*.txt.keylog"))) == 2
    assert not list(scratch.iterdir())


@pytest.mark.thorough
def test_the_command_of_record_may_read_the_terminal(tmp_path):
    window, terminal = os.openpty()
    words = "record", "flow.txt", "--", "sh", "-c", "head -n 1 > typed # {port}"
    with open(window, "wb", 0) as keys, in_a_terminal(terminal, *words, cwd=tmp_path) as child:
        os.close(terminal)
        keys.write(b"hello\n")
        child.wait(DEADLINE)
    assert (tmp_path / "typed").read_text() == "hello\n"


@pytest.mark.thorough
def test_nohup_is_respected():
    with started("nohup", *COMMAND, "serve", "--listen", "127.0.0.1:0") as child:
        port = int(read_until(child, "\n").rpartition(":")[2])
        child.send_signal(signal.SIGHUP)
        time.sleep(0.5)
        socket.create_connection(("127.0.0.1", port), DEADLINE).close()
        assert child.poll() is None
        child.terminate()
        finished(child)


@pytest.mark.parametrize("is_answered", [True, False])
def test_over_udp_each_connection_of_a_command_has_the_whole_timeout(monkeypatch, is_answered):
    """A hello that is only repeated is no new connection."""
    now, done = [0.0], threading.Event()
    monkeypatch.setattr("tlsreplay.live.relay.time", Clock(now))
    flows = Quic().connect().flows
    hello, answer = (next(data for sender, data in flows if sender == side) for side in (C, S))
    with (
        socket.socket(type=socket.SOCK_DGRAM) as client,
        socket.socket(type=socket.SOCK_DGRAM) as server,
    ):
        server.bind(("127.0.0.1", 0))
        for sock in client, server:
            sock.settimeout(DEADLINE)
        with DatagramRelay(("127.0.0.1", 0), server.getsockname()) as relay:
            relay.has_client_left = done.is_set
            (thread := threading.Thread(target=relay.run, args=(10,))).start()
            for now[0] in 0, 8, 16:
                client.sendto(hello, relay.address)
                source = server.recvfrom(0xFFFF)[1]
                if is_answered:
                    server.sendto(answer, source)
                    client.recv(0xFFFF)
            thread.join(0.2 if is_answered else DEADLINE)
            assert thread.is_alive() == is_answered
            now[0] = 27  # and now it has been idle for too long
            thread.join(DEADLINE)
            assert not thread.is_alive()


class Clock:
    def __init__(self, now):
        self.monotonic = lambda: now[0]
