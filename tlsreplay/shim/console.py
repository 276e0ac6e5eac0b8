"""One connection of the stand-in: a built-in side that its standard input can steer.

A harness records whatever each of its reads returns, so nothing here may depend on timing: each
flight goes out in one write, and the peer is left to close first.
"""

import os
import time
from collections.abc import Callable
from selectors import EVENT_READ

from tlsreplay.double.factory import DoubleFactory
from tlsreplay.double.script import builtin
from tlsreplay.endpoint.plugs import FatalAlert
from tlsreplay.endpoint.script import Step
from tlsreplay.errors import Error
from tlsreplay.live import running, sockets
from tlsreplay.live.channel import READ_BYTES, Channel, Interest
from tlsreplay.shim.call import IDLE_SECONDS, Call
from tlsreplay.shim.flags import Flags
from tlsreplay.shim.trust import VerifyOptions
from tlsreplay.sides import CLIENT, SERVER, peer_of
from tlsreplay.transport.events import Event
from tlsreplay.wire import messages as m

_PARTING_SECONDS = 3.0  # for which a client with nothing left to say waits for the server to close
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


class Console:
    def __init__(self, call: Call, factory: DoubleFactory, flags: Flags, channel: Channel) -> None:
        self.call, self.side, self.flags, self.channel = call, factory.side, flags, channel
        self.connection = factory.scripted_connection()
        self.runner, self.conversation = (
            self.connection.runner,
            self.connection.endpoint.conversation,
        )
        self.runner.check_certificate = self._certificate_check()
        self.runner.needs_certificate = "-Verify" in flags
        self.connection.endpoint.on_sent.append(self._sent)
        self.connection.endpoint.on_received.append(self._received)
        self._active = time.monotonic()  # when the peer or the input last had something
        self._lines: list[str] = []  # for standard error
        self._typed = b""  # the start of a line
        self._input_is_open = True
        self._shown = 0  # how much of the peer's data has been printed
        self._mid_line = False
        self._has_asked = factory.profile.client_auth  # for a certificate

    def _certificate_check(self) -> Callable[[list[bytes]], None] | None:
        flags = self.flags
        if not flags.keys() & {"-CAfile", "-verifyCAfile", "-attime", "-verify_return_error"}:
            return None
        files = [flags.files[flags[name]] for name in ("-CAfile", "-verifyCAfile") if name in flags]
        depth = int(flags.get("-Verify", flags.get("-verify", 100)))
        trust = VerifyOptions(files, int(flags["-attime"]) if "-attime" in flags else None, depth)

        def check(chain: list[bytes]) -> None:
            if alert := trust.objection(peer_of(self.side), chain):
                if "-verify_return_error" in flags:
                    raise FatalAlert(alert, f"verify error: {alert}")
                self._lines.append(f"verify error: {alert}")

        return check

    def _sent(self, message: m.Message) -> None:
        if isinstance(message, m.Finished) and "-state" in self.flags:
            self._lines.append(_WROTE_FINISHED[self.side])

    def _received(self, event: Event) -> None:
        self._active = time.monotonic()
        if isinstance(event.message, m.KeyUpdate) and "-state" in self.flags:
            self._lines.append(_READ_KEY_UPDATE[self.side])

    def run(self) -> bool:
        """Whether the connection went well."""
        result = running.run(self.channel, self.connection, sockets.LONGEST_TIMEOUT, None, self)
        if result.problem:
            self._lines.append(f"ERROR: {result.problem}")
        self._print()
        return result.ok

    @property
    def interest(self) -> Interest:
        return dict.fromkeys([self.call.link, *self._input], EVENT_READ)

    @property
    def _input(self) -> list[int]:
        """Typed lines wait until there is a connection that can carry them."""
        can_carry = self.conversation.first.is_complete and not self.channel.is_backed_up
        return [self.call.stdin] * (can_carry and self._input_is_open)

    def exchange(self, now: float) -> None:
        """The loop calls it after it has sent, so no state line is printed before its bytes."""
        self._print()
        if self.call.wait(self._input, 0):
            self._active = now
            self._type(os.read(self.call.stdin, READ_BYTES))
            self.connection.receive(b"", now)
        elif self.side == CLIENT and not self._input_is_open and not self.channel.is_backed_up:
            if now - self._active > _PARTING_SECONDS:
                self.connection.end_of_stream()
        elif now - self._active > IDLE_SECONDS:
            awaited = "a reader" if self.channel.is_backed_up else self.connection.awaiting
            raise Error(f"timed out after {IDLE_SECONDS:g} s waiting for {awaited}")

    def _type(self, typed: bytes) -> None:
        self._input_is_open = bool(typed)
        *whole, self._typed = (self._typed + typed).split(b"\n")
        lines = [line + b"\n" for line in whole] if typed else [self._typed]
        for line in filter(None, lines):
            try:
                if action := _COMMANDS.get(line.rstrip(b"\r\n")):
                    self.runner.enqueue(builtin.action_steps(self.side, action, self.conversation))
                    if action == "renegotiate":
                        self._ask_for_certificate()
                else:
                    self.runner.enqueue([builtin.say(self.side, line)])
            except FatalAlert as reason:
                self._lines.append(f"ERROR: {reason}")

    def _ask_for_certificate(self) -> None:
        """As s_server does when R renegotiates, unless it has asked before."""
        if self.side == SERVER and not self._has_asked:
            self.runner.enqueue([Step(SERVER, m.CertificateRequest)])
        self._has_asked = True

    def _print(self) -> None:
        if received := self.runner.data.received[self._shown :]:
            self._shown, self._mid_line = self._shown + len(received), not received.endswith(b"\n")
            self.call.write(self.call.stdout, received)
        if self._lines:
            # A harness reads both streams as one, and looks for whole lines.
            text = "\n" * self._mid_line + "".join(f"{line}\n" for line in self._lines)
            self.call.write(self.call.stderr, text)
            self._lines, self._mid_line = [], False
