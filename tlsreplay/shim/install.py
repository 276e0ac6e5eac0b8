"""Running a command with the stand-in first on its PATH, for that command only."""

import os
import shlex
import signal
import sys
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from tlsreplay.errors import UsageError
from tlsreplay.live.process import Process
from tlsreplay.shim import start
from tlsreplay.shim.workers import Workers

_POLL = 0.02
# -I -S skips the slow part of Python's start.
_SCRIPT = r"""#!/bin/sh
[ "$*" = version ] && printf '%s\n' {version} && exit
[ "$1" = s_server ] && printf '%s\000' $# $$ "$PWD" "$@" > {notices}
exec {python} -I -S {start} {calls} "$@"
"""


def run_with_stand_in(command: Sequence[str], version_prefix: str, seed: str) -> int:
    if os.name != "posix":
        raise UsageError("shim needs a POSIX system, such as Linux, macOS or WSL")
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="tlsreplay-"))
        workers, script = Workers(stack, folder, seed), Path(folder, "openssl")
        words = {
            "version": f"{version_prefix} (tlsreplay stand-in)",
            "notices": workers.notices_path,
            "calls": workers.calls_path,
            "python": sys.executable,
            "start": start.__file__,
        }
        text = _SCRIPT.format_map({name: shlex.quote(word) for name, word in words.items()})
        script.write_bytes(os.fsencode(text))
        script.chmod(0o700)
        if not os.access(script, os.X_OK):  # or else the command would find the real one
            raise UsageError(f"programs may not run in {folder}; set TMPDIR to where they may")
        path = os.pathsep.join([folder, os.environ.get("PATH", os.defpath)])
        # The command decides how long it runs, and what a signal means.
        received: list[int] = []
        for number in signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM:
            signal.signal(number, lambda number, frame: received.append(number))
        child = stack.enter_context(Process("the command", command, {"PATH": path}))
        while (code := child.exit_code) is None:
            workers.serve(_POLL)
            while received:
                child.send_signal(received.pop(0))
    return code if code >= 0 else 128 - code
