"""What a log is read into."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from tlsreplay import limits
from tlsreplay.errors import FormatError
from tlsreplay.formats.logs.programs import Holds


@dataclass(eq=False, slots=True)
class Dump:
    """The bytes of one read or write."""

    line: int  # of its header, or else of its first row
    direction: int  # 0 or 1: the log does not say which is the client's
    size: int | None = None  # as its header declares
    connection: str | None = None
    thread: str | None = None
    data: bytearray = field(default_factory=bytearray)
    rows: list[tuple[int, int]] = field(default_factory=list)  # each one's line, and start in data
    gap: int | None = None  # the line which shows that bytes are missing after `data`
    guess: int | None = None  # the line that leaves open whether `data` ends in spaces or NULs
    label: str = ""  # what its header calls it
    cut: str = ""  # why the program itself has printed no more of it

    @property
    def lacking(self) -> int | None:
        return None if self.size is None else self.size - len(self.data)

    def add(self, line: int, data: bytes | bytearray) -> None:
        self.rows.append((line, len(self.data)))
        self.data += data

    def each_row(self) -> Iterator[tuple[int, int, bytes]]:
        """Its line, its start in `data`, and its bytes."""
        ends = [*(start for _, start in self.rows[1:]), len(self.data)]
        for (line, start), end in zip(self.rows, ends, strict=False):
            yield line, start, bytes(self.data[start:end])

    def joined(self, rest: "Dump") -> "Dump":
        """One dump of a header and of what follows it."""
        if self.lacking:
            return self
        whole = self.part(0, len(self.data))
        for line, _, data in rest.each_row():
            whole.add(line, data)
        whole.size = len(whole.data) + (rest.lacking or 0)
        whole.gap, whole.cut = rest.gap, rest.cut
        return whole

    def part(self, start: int, end: int) -> "Dump":
        part = Dump(self.line, self.direction, None, self.connection, self.thread)
        for line, at, data in self.each_row():
            if at < end and at + len(data) > start:
                part.add(line, data[max(start - at, 0) : end - at])
        if end >= len(self.data):
            part.gap, part.guess = self.gap, self.guess
        return part


class Secret(NamedTuple):
    line: int
    label: str  # as a key log has it
    value: bytes
    connection: str | None = None


class Log(NamedTuple):
    """What one program wrote into a text."""

    name: str
    holds: Holds
    dumps: list[Dump]
    secrets: list[Secret]
    is_named: bool = True  # the text has the program's own words, and not only hex

    def start(self, dump: Dump) -> Dump:
        if len(self.dumps) >= limits.LOG_DUMPS:
            reason = f"the log is over the limit of {limits.LOG_DUMPS} reads and writes"
            raise FormatError(reason, line=dump.line)
        self.dumps.append(dump)
        return dump
