"""Playing the plain text that comes before TLS, such as STARTTLS."""

import re
from collections import deque
from collections.abc import Callable, Iterable

from tlsreplay import limits
from tlsreplay.sides import CLIENT, Side
from tlsreplay.transport.stream import prelude

# What a line of SMTP, FTP, POP3, IMAP or HTTP is about: its reply code, or its word in capitals.
_KEYWORD = re.compile(rb"\d{3}|\+OK|[A-Z]{2,}")


class Prelude:
    def __init__(self, side: Side, turns: Iterable[tuple[Side, bytes]]) -> None:
        self.side, self.turns = side, deque(turns)
        self.notes: list[str] = []
        self.deviation: str | None = None  # the first turn in which the peer said something else
        # Told of what a client says in the clear where it was to ask for TLS, or to start it.
        self.on_cleartext: Callable[[bytes], None] = lambda text: None
        self._heard, self._awaits_hello = b"", bool(self.turns) and side != CLIENT

    def exchange(self, data: bytes) -> tuple[bytes, bytes]:
        """Take the peer's bytes. Returns our answer, and those of its bytes that are TLS."""
        self._heard += data
        answer = b""
        while self.turns:
            sender, text = self.turns[0]
            if sender == self.side:
                answer += text
            elif (size := self._turn_size(text)) is None:
                return answer, b""
            else:
                said, self._heard = self._heard[:size], self._heard[size:]
                if said != text:
                    self._differs(sender, said, text)
            self.turns.popleft()
        rest, self._heard = self._heard, b""
        if rest and self._awaits_hello:
            self._awaits_hello = False
            if not prelude.starts_as_tls(rest):
                self.on_cleartext(rest)
        return answer, rest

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


def _means_the_same(said: bytes, recorded: bytes) -> bool:
    """A live peer has its own name, tag or salt, but has to give the same command or reply."""
    if not recorded.endswith(b"\n"):
        return 2 * sum(a == b for a, b in zip(said, recorded, strict=False)) > len(recorded)
    expected, heard = (re.split(rb"[\s-]+", text, maxsplit=2)[:2] for text in (recorded, said))
    keyword = next(filter(_KEYWORD.fullmatch, expected), expected[0])
    return keyword.upper() in (word.upper() for word in heard)
