"""What a double has to tell about one connection."""

from collections.abc import Iterator
from contextlib import contextmanager


class ConnectionLog:
    def __init__(self, recorded: bool) -> None:
        self.notes: list[str] = []  # what was adapted or made up
        self.deviation: str | None = None  # the first way in which the peer deviated
        self.awaiting = "the peer"
        self._noting = recorded  # a built-in side has no recording to differ from

    def note(self, text: str) -> None:
        if self._noting and text not in self.notes:
            self.notes.append(text)

    def deviate(self, text: str) -> None:
        self.deviation = self.deviation or text

    @contextmanager
    def muted(self) -> Iterator[None]:
        """For fitting a message that was never recorded, and so cannot depart from the record."""
        noting, self._noting = self._noting, False
        try:
            yield
        finally:
            self._noting = noting
