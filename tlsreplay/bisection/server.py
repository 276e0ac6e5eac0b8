"""The server under test: what it answers to a hello, and whether it always does."""

import time
from typing import NamedTuple

from tlsreplay import limits
from tlsreplay.addresses import Address
from tlsreplay.bisection.hellos import Part, records_of
from tlsreplay.errors import Error
from tlsreplay.formats.transcript import Transcript
from tlsreplay.live import sockets
from tlsreplay.live.channel import Channel
from tlsreplay.sides import CLIENT, SERVER, Side
from tlsreplay.transport.stream import records
from tlsreplay.wire import messages as m
from tlsreplay.wire.registry import ALERT, ALERTS, FATAL, HANDSHAKE, HANDSHAKE_TYPES

Chunks = list[tuple[Side, bytes]]

WORKS = "answers with its hello"
_CUT_SHORT = " within its first flight"
_MESSAGE_HEADER = 4


class Inconclusive(Exception):
    """Why no cause can be named."""


class Answer(NamedTuple):
    text: str  # what the server does
    transcript: Transcript

    @property
    def has_hello(self) -> bool:
        """A stub that sends a ServerHello and no more has taken the client's, too."""
        return self.text == WORKS or self.text.endswith(_CUT_SHORT)


class Server:
    """`prelude` is the plain text before each hello, as for STARTTLS."""

    def __init__(self, address: Address, prelude: Chunks, timeout: float) -> None:
        self.address, self.prelude, self.timeout = address, prelude, timeout
        self.connections = 0
        self._answers: dict[bytes, Answer] = {}

    def answer(self, hello: Part) -> Answer:
        """It is asked only about a hello that it has not seen."""
        return self._answers.get(records_of(hello)) or self.ask(hello)

    def ask(self, hello: Part) -> Answer:
        if self.connections >= limits.BISECT_CONNECTIONS:
            raise Inconclusive(f"no cause was found in {self.connections} connections, the limit")
        data = records_of(hello)
        try:
            channel = sockets.dial(self.address, self.timeout)
        except Error as error:
            if not self.connections:
                raise
            raise Inconclusive(f"the server stopped after {self.connections}: {error}") from None
        self.connections += 1
        with channel:
            answer = _Attempt(channel, self.timeout).run(self.prelude, data)
        if (before := self._answers.setdefault(data, answer)).text != answer.text:
            both = f"to one hello it {before.text}, and then to the same it {answer.text}"
            raise Inconclusive(f"the server is unsteady: {both}")
        return answer


class _Attempt:
    def __init__(self, channel: Channel, timeout: float) -> None:
        self._channel, self._end = channel, time.monotonic() + timeout
        self._chunks: Chunks = []

    def run(self, prelude: Chunks, hello: bytes) -> Answer:
        for sender, data in prelude:
            if sender == CLIENT:
                self._send(data)
            else:
                self._await_like(data)
        self._send(hello)
        received, text = b"", None
        while text is None:
            data = self._receive() if len(received) < limits.BISECT_ANSWER_BYTES else b""
            received += data
            text = _meaning(received, has_ended=not data, is_closed=self._channel.ended)
        return Answer(text, Transcript.from_chunks(self._chunks))

    def _await_like(self, recorded: bytes) -> None:
        """A greeting may hold the time, so it is over when it has as many lines."""
        received = b""
        while data := self._receive():
            received += data
            if recorded.endswith(b"\n"):
                if received.count(b"\n") >= recorded.count(b"\n"):
                    return
            elif len(received) >= len(recorded):
                return

    def _send(self, data: bytes) -> None:
        self._chunks.append((CLIENT, data))
        self._channel.send(data)

    def _receive(self) -> bytes:
        """No bytes once the server has closed, or the time is up."""
        while not self._channel.ended and (left := self._end - time.monotonic()) > 0:
            if self._channel.wait(left, {}) and (data := self._channel.read()):
                self._chunks.append((SERVER, data))
                return data
        return b""


def _meaning(received: bytes, has_ended: bool, is_closed: bool) -> str | None:
    """What the server's first flight comes to, or None while more of it may come."""
    position, messages = 0, b""
    try:
        while record := records.read_record(received, position):
            position += records.HEADER_BYTES + len(record.fragment)
            if record.content_type == HANDSHAKE:
                messages += record.fragment
            elif record.content_type != ALERT:  # what follows is encrypted
                return WORKS if messages else "answers with no hello"
            elif len(record.fragment) == 2 and record.fragment[0] == FATAL:
                return f"sends the alert {ALERTS.name(record.fragment[1])}"
            if _ends_a_flight(messages):
                return WORKS
    except records.BadHeader:
        return "answers with something other than TLS"
    if not has_ended:
        return None
    if is_closed:
        return "closes the connection" + (_CUT_SHORT if messages else "")
    return "stalls" + _CUT_SHORT if messages else "does not answer"


def _ends_a_flight(messages: bytes) -> bool:
    position = 0
    while len(head := messages[position : position + _MESSAGE_HEADER]) == _MESSAGE_HEADER:
        end = position + _MESSAGE_HEADER + int.from_bytes(head[1:])
        is_retry = messages[position:end][6:38] == m.RETRY_RANDOM
        if end <= len(messages) and (is_retry or head[0] == HANDSHAKE_TYPES["ServerHelloDone"]):
            return True
        position = end
    return False
