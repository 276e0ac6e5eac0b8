"""The stand-in's `s_server` and `s_client`: a built-in side that its standard input can steer."""

import os
import select
import socket
import sys
from collections.abc import Callable

from tlsreplay.endpoint import builtin
from tlsreplay.endpoint.endpoint import Refusal
from tlsreplay.endpoint.role import Role
from tlsreplay.errors import Error, UsageError
from tlsreplay.live import sockets
from tlsreplay.live.shim import flags as flag_reader
from tlsreplay.live.shim import sessionfile
from tlsreplay.live.shim.flags import Flags
from tlsreplay.sides import CLIENT, SERVER, Side
from tlsreplay.wire import messages as m

_IDLE_SECONDS = 30.0
_STDIN = 0
_COMMANDS = {b"R": "renegotiate", b"K": "key-update"}
# The lines of -state that harnesses wait for.
_WROTE_FINISHED = {
    SERVER: "SSL_accept:SSLv3/TLS write finished",
    CLIENT: "SSL_connect:SSLv3/TLS write finished",
}
_READ_KEY_UPDATE = {
    SERVER: "SSL_accept:TLSv1.3 read client key update",
    CLIENT: "SSL_connect:TLSv1.3 read server key update",
}


def run(arguments: list[str], seed: str, files: dict[str, bytes], listener: int | None) -> int:
    try:
        if listener is not None:
            return _serve(
                flag_reader.parse(SERVER, arguments[1:], files),
                seed,
                socket.socket(fileno=listener),
            )
        if arguments[:1] == ["s_client"]:
            return _connect(flag_reader.parse(CLIENT, arguments[1:], files), seed)
        raise UsageError(f"it offers version, s_server and s_client, not {' '.join(arguments)!r}")
    except (Error, OSError) as error:
        print(f"openssl (tlsreplay stand-in): {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130


def _role(side: Side, flags: Flags, seed: str) -> Role:
    return Role(side, flag_reader.profile_of(side, flags, seed), data="open")


def _serve(flags: Flags, seed: str, listener: socket.socket) -> int:
    role = _role(SERVER, flags, seed)
    print("ACCEPT", flush=True)
    for _ in range(int(flags.get("-naccept", sys.maxsize))):
        _Console(role, flags).run(sockets.accept(listener, _IDLE_SECONDS))
    return 0


def _connect(flags: Flags, seed: str) -> int:
    role = _role(CLIENT, flags, seed)
    if "-sess_in" in flags:
        role.sessions.add([sessionfile.read(flags["-sess_in"])])
    before, console = role.sessions.latest, _Console(role, flags)
    address = sockets.parse_address(flags.get("-connect", "4433"))
    succeeded = console.run(sockets.dial(address, _IDLE_SECONDS))
    if "-sess_out" in flags and (session := role.sessions.latest or before):
        sessionfile.write(flags["-sess_out"], session)
    return 0 if succeeded else 1


class _Console:
    """One connection. It never closes first: what a harness records must not depend on timing."""

    def __init__(self, role: Role, flags: Flags) -> None:
        self.side, self.flags = role.side, flags
        self.party = role.party()
        self.player, self.conversation = self.party.player, self.party.endpoint.conversation
        self.player.check_certificate = self._certificate_check()
        self.player.needs_certificate = "-Verify" in flags
        self.lines: list[str] = []
        if "-state" in flags:
            self.party.endpoint.observe = self._observe
        self.typed, self.shown = b"", 0

    def _certificate_check(self) -> Callable[[list[bytes]], None] | None:
        flags = self.flags
        if not flags.keys() & {"-CAfile", "-verifyCAfile", "-attime", "-verify_return_error"}:
            return None
        from tlsreplay.live.shim.trust import Trust  # slow to import

        files = [flags.files[flags[name]] for name in ("-CAfile", "-verifyCAfile") if name in flags]
        trust = Trust(files, int(flags["-attime"]) if "-attime" in flags else None)

        def check(chain: list[bytes]) -> None:
            if alert := trust.objection(chain):
                if "-verify_return_error" in flags:
                    raise Refusal(alert, f"verify error: {alert}")
                self.lines.append(f"verify error: {alert}")

        return check

    def _observe(self, sender: Side, message: m.Message) -> None:
        if sender == self.side and isinstance(message, m.Finished):
            self.lines.append(_WROTE_FINISHED[self.side])
        elif sender != self.side and isinstance(message, m.KeyUpdate):
            self.lines.append(_READ_KEY_UPDATE[self.side])

    def run(self, sock: socket.socket) -> bool:
        sources: list[socket.socket | int] = [sock, _STDIN]
        with sock:
            sockets.without_delay(sock)
            self._send(sock, self.party.exchange(b""))
            while self.party.state not in ("closed", "reset"):
                # Typed lines wait until there is a connection that can carry them.
                watched = sources if self.conversation.first.is_complete else [sock]
                ready = select.select(watched, [], [], _IDLE_SECONDS)[0]
                if not ready:
                    raise Error(f"timed out after {_IDLE_SECONDS:g} s of silence")
                if sock in ready:
                    data = sockets.receive(sock, _IDLE_SECONDS)
                    self._send(
                        sock, self.party.exchange(data) if data else self.party.end_of_stream()
                    )
                    if not data:
                        break
                elif typed := os.read(_STDIN, sockets.READ_BYTES):
                    self._type(typed)
                    self._send(sock, self.party.exchange(b""))
                else:
                    sources.remove(_STDIN)
        if problem := self.party.conclude()[0]:
            print(f"ERROR: {problem}", file=sys.stderr)
        return not problem

    def _type(self, typed: bytes) -> None:
        *lines, self.typed = (self.typed + typed).split(b"\n")
        for line in lines:
            try:
                action = _COMMANDS.get(line.rstrip(b"\r"))
                if action:
                    self.player.steps += builtin.action_steps(self.side, action, self.conversation)
                else:
                    self.player.steps.append(builtin.say(self.side, line + b"\n"))
            except Refusal as reason:
                self.lines.append(f"ERROR: {reason}")

    def _send(self, sock: socket.socket, data: bytes) -> None:
        """A state line is printed once its bytes are on their way, and on a line of its own."""
        sockets.send(sock, data, _IDLE_SECONDS)
        received = self.player.data.received[self.shown :]
        self.shown += len(received)
        if self.lines and received and not received.endswith(b"\n"):
            received += b"\n"
        os.write(sys.stdout.fileno(), received)
        os.write(sys.stderr.fileno(), "".join(f"{line}\n" for line in self.lines).encode())
        self.lines.clear()
