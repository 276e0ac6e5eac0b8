"""Playing the plain text that comes before TLS, such as STARTTLS."""

import re
from collections import deque
from collections.abc import Callable, Iterable

from tlsreplay import limits
from tlsreplay.endpoint.starttls import Protocol
from tlsreplay.sides import CLIENT, SERVER, Side
from tlsreplay.transport.stream import prelude

# What a line of SMTP, FTP, POP3, IMAP or HTTP is about: its reply code, or its word in capitals.
_KEYWORD = re.compile(rb"\d{3}|\+OK|[A-Z]{2,}")


class Prelude:
    """Turns that are given one by one, as a recording has them."""

    def __init__(self, side: Side, turns: Iterable[tuple[Side, bytes]] = ()) -> None:
        self.side, self.turns = side, deque(turns)
        self.has_failed = False  # TLS will never start
        self.notes: list[str] = []
        self.deviation: str | None = None  # the first turn in which the peer said something else
        # Told of what a client says in the clear where it was to ask for TLS, or to start it.
        self.on_cleartext: Callable[[bytes], None] = lambda text: None
        self._heard, self._awaits_hello = b"", bool(self.turns) and side != CLIENT

    @property
    def awaiting(self) -> str | None:
        """What the peer has yet to say before TLS can start."""
        return f"{self.turns[0][1][:40]!r}, before TLS" if self.turns else None

    def exchange(self, data: bytes) -> tuple[bytes, bytes]:
        """Take the peer's bytes. Returns our answer, and those of its bytes that are TLS."""
        self._heard += data
        answer = self._play()
        if self.awaiting:
            return answer, b""
        rest, self._heard = self._heard, b""
        if rest and self._awaits_hello:
            self._awaits_hello = False
            if not prelude.starts_as_tls(rest):
                self.on_cleartext(rest)
        return answer, rest

    def _play(self) -> bytes:
        answer = b""
        while self.turns:
            sender, text = self.turns[0]
            if sender == self.side:
                answer += text
            elif (size := self._turn_size(text)) is None:
                break
            else:
                said, self._heard = self._heard[:size], self._heard[size:]
                if said != text:
                    self._differs(sender, said, text)
            self.turns.popleft()
        return answer

    def _differs(self, sender: Side, said: bytes, recorded: bytes) -> None:
        text = f"before TLS the {sender} sent {said[:80]!r}, not {recorded[:80]!r}"
        if _means_the_same(said, recorded):
            self.notes.append(text)
            return
        self.deviation = self.deviation or text
        if sender == CLIENT and said:
            self.on_cleartext(said)

    def _turn_size(self, recorded: bytes) -> int | None:
        """A live peer has its own name and greeting, so its turn ends with a line, not a count."""
        heard = self._heard
        if heard.startswith(recorded) or not recorded.endswith(b"\n"):
            return len(recorded) if len(heard) >= len(recorded) else None
        if (hello := prelude.find_hello(heard)) is not None:
            return hello
        if len(heard) > limits.LINE_BYTES:
            return len(heard)
        if recorded.startswith(heard) or not heard.endswith(b"\n"):
            return None
        if recorded.endswith(b"\r\n\r\n"):  # an HTTP request or response, as for CONNECT
            return len(heard) if heard.endswith(b"\r\n\r\n") else None
        continues = re.match(rb"\d{3}-", heard.splitlines()[-1])  # RFC 5321 §4.2.1
        return None if continues else len(heard)


class _Starttls(Prelude):
    """The turns come from a protocol's table, so the peer may vary as the protocol allows."""

    def __init__(self, side: Side, protocol: Protocol) -> None:
        super().__init__(side)
        self.protocol, self._size = protocol, 0

    def _take(self, size: int | None) -> bytes | None:
        """The peer's next command or reply, once all of it has come."""
        if self._size + min(size or len(self._heard), len(self._heard)) > limits.PRELUDE_BYTES:
            self._fail(f"more than the limit of {limits.PRELUDE_BYTES >> 10} KiB came before TLS")
        if self.has_failed or size is None or size > len(self._heard):
            return None
        said, self._heard, self._size = self._heard[:size], self._heard[size:], self._size + size
        return said

    def _fail(self, reason: str) -> None:
        self.deviation, self.has_failed = self.deviation or reason, True


class StarttlsClient(_Starttls):
    def __init__(self, protocol: Protocol) -> None:
        super().__init__(CLIENT, protocol)
        self._questions = deque(protocol.questions)
        self._unsent = self._questions[0].command

    @property
    def awaiting(self) -> str | None:
        if not self._questions:
            return None
        command = self._questions[0].command
        return f"the reply to {command!r}" if command else f"the {self.protocol.name} greeting"

    def _play(self) -> bytes:
        answer, self._unsent = self._unsent, b""
        while self._questions and (said := self._take(self._questions[0].framing(self._heard))):
            if re.match(self._questions[0].consent, said):
                self._questions.popleft()
                answer += self._questions[0].command if self._questions else b""
            else:
                self._fail(f"the server does not start TLS: {self.awaiting} is {said[:80]!r}")
        return answer


class StarttlsServer(_Starttls):
    def __init__(self, protocol: Protocol) -> None:
        super().__init__(SERVER, protocol)
        self._awaits_hello, self._has_greeted, self._has_consented = True, False, False
        self.on_greeting: Callable[[], None] = lambda: None
        self.on_denial: Callable[[], None] = lambda: None

    @property
    def awaiting(self) -> str | None:
        return None if self._has_consented else f"a request for TLS in {self.protocol.name}"

    def _play(self) -> bytes:
        answer = b""
        if not self._has_greeted:
            answer, self._has_greeted = self.protocol.greeting, True
            self.on_greeting()
        while self.awaiting and self._heard:
            if prelude.find_hello(self._heard) == 0:
                self._fail(f"the client started TLS while we waited for {self.awaiting}")
            if not (said := self._take(self.protocol.framing(self._heard))):
                break
            answer += self._reply(said)
        return answer

    def _reply(self, said: bytes) -> bytes:
        protocol = self.protocol
        if reply := protocol.reply(said, {protocol.request: protocol.consent or protocol.denial}):
            self._has_consented = bool(protocol.consent)
            if not self._has_consented:
                self.on_denial()
            return reply
        if (reply := protocol.reply(said, protocol.harmless)) is not None:
            return reply
        reason = f"the client sent {said[:80]!r} in the clear, in place of {self.awaiting}"
        self.deviation = self.deviation or reason
        self.on_cleartext(said)
        if not (rejection := protocol.reply(said, protocol.rejection)):
            self._fail(reason)
        return rejection or b""


def _means_the_same(said: bytes, recorded: bytes) -> bool:
    """A live peer has its own name, tag or salt, but has to give the same command or reply."""
    if not recorded.endswith(b"\n"):
        return 2 * sum(a == b for a, b in zip(said, recorded, strict=False)) > len(recorded)
    expected, heard = (re.split(rb"[\s-]+", text, maxsplit=2)[:2] for text in (recorded, said))
    keyword = next(filter(_KEYWORD.fullmatch, expected), expected[0])
    return keyword.upper() in (word.upper() for word in heard)
