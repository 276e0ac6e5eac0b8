"""The process that a harness takes for `openssl`. It lends its streams to a worker, and waits.

It is run as a script, and imports nothing slow. workers.py is the other end.
"""

import _socket
import marshal
import os
import sys

_FILE_FLAGS = ("-cert", "-key", "-serverinfo", "-CAfile", "-verifyCAfile")
_FILE_BYTES = 1 << 20
_REPLY_BYTES = 1 << 16


def flag_values(arguments: list[str]) -> dict[str, str]:
    """Each word with the one after it, and so each flag with its value."""
    return dict(zip(arguments, [*arguments[1:], ""], strict=False))


def named_files(arguments: list[str]) -> dict[str, str]:
    """The path that each flag names, for the flags that name a file to read."""
    return {flag: path for flag, path in flag_values(arguments).items() if flag in _FILE_FLAGS}


def content(path: str) -> bytes | str:
    """A string says why the file cannot be read."""
    try:
        with open(path, "rb") as file:
            return file.read(_FILE_BYTES)
    except OSError as error:
        return str(error.strerror)


def main() -> int:
    workers, *arguments = sys.argv[1:]
    files = {path: content(path) for path in set(named_files(arguments).values())}
    streams = b"".join(number.to_bytes(4, sys.byteorder) for number in (0, 1, 2))
    link = _socket.socket(_socket.AF_UNIX)
    try:
        link.connect(workers)
        link.sendmsg([os.getpid().to_bytes(8)], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, streams)])
        link.sendall(marshal.dumps((arguments, files, os.getcwd())))
        reply = link.recv(_REPLY_BYTES)  # an exit code, and then any complaint
        if complaint := reply[1:]:
            os.write(2, complaint)
        return reply[0]
    except (OSError, IndexError):
        reason = "`tlsreplay shim` has ended, or has too many calls running at once"
        print(f"openssl (tlsreplay stand-in): {reason}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130


if __name__ == "__main__":
    sys.exit(main())
