"""A transcript in memory: who sent which bytes, and on which line of the file they stand."""

from bisect import bisect_right
from collections.abc import Iterable, Sequence

from tlsreplay.errors import UsageError
from tlsreplay.formats.keylog import NOT_DERIVED, KeyLogEntry
from tlsreplay.sides import Side

ROW_BYTES = 16


class Flow:
    """One datagram, or what a side sent before the other spoke. Equal if sender and data are."""

    __slots__ = ("_anchors", "data", "number", "sender")

    def __init__(
        self, sender: Side, data: bytes, number: int = 0, anchors: Sequence[tuple[int, int]] = ()
    ) -> None:
        self.sender, self.data, self.number = sender, data, number
        # (offset, line) wherever a row does not simply follow the row above it.
        self._anchors = anchors

    def line_of(self, offset: int) -> int:
        """The line of the file that holds the byte at `offset`."""
        index = bisect_right(self._anchors, offset, key=lambda anchor: anchor[0])
        start, line = self._anchors[index - 1]
        line += (offset - start) // ROW_BYTES
        # Rows that a `*` stands for have no lines of their own.
        return min(line, self._anchors[index][1] - 1) if index < len(self._anchors) else line

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Flow) and (self.sender, self.data) == (other.sender, other.data)

    def __repr__(self) -> str:
        return f"<Flow {self.number} from the {self.sender}, {len(self.data)} bytes>"


class Transcript:
    """The flows of one connection, and the secrets of the key log beside it."""

    def __init__(
        self,
        flows: Iterable[Flow],
        keylog: Iterable[KeyLogEntry] = (),
        path: str | None = None,
        notes: Iterable[tuple[int | None, str]] = (),
    ) -> None:
        self.keylog = tuple(keylog)
        self.path = path
        self.notes = tuple(notes)  # (line, text): harmless oddities of the file
        self.flows = tuple(flows)
        if not all(flow._anchors for flow in self.flows):
            self.flows = _as_written(self.flows)

    @classmethod
    def from_chunks(
        cls, chunks: Iterable[tuple[Side, bytes]], keylog: Iterable[KeyLogEntry] = ()
    ) -> "Transcript":
        """Join what was read or written, in order, into alternating flows."""
        runs: list[tuple[Side, list[bytes]]] = []
        for sender, data in chunks:
            if not data:
                continue
            if not runs or runs[-1][0] != sender:
                runs.append((sender, []))
            runs[-1][1].append(data)
        return cls((Flow(sender, b"".join(parts)) for sender, parts in runs), keylog)

    @classmethod
    def from_datagrams(
        cls, datagrams: Iterable[tuple[Side, bytes]], keylog: Iterable[KeyLogEntry] = ()
    ) -> "Transcript":
        """A flow for each, so that flows of one sender may follow each other."""
        return cls((Flow(sender, data) for sender, data in datagrams), keylog)

    @property
    def is_derived(self) -> bool:
        """False if `edit` has sealed it with secrets that its handshake does not give."""
        return NOT_DERIVED not in self.keylog

    def require_derived(self, option: str) -> None:
        """Raises UsageError if a library that is fed its bytes would fail for that reason."""
        if not self.is_derived:
            raise UsageError(
                f"{option} cannot use {self.path or 'the transcript'}: it was edited without its"
                " private keys, so no library can follow its bytes; edit the original with --seed"
                " or --key, or play this one with `serve` or `connect` and no --exact"
            )

    def stream(self, sender: Side) -> bytes:
        """Everything that one side sent."""
        return b"".join(flow.data for flow in self.flows if flow.sender == sender)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Transcript) and self.flows == other.flows

    def __repr__(self) -> str:
        return f"<Transcript of {len(self.flows)} flows from {self.path or 'memory'}>"


def _as_written(flows: Iterable[Flow]) -> tuple[Flow, ...]:
    """Give flows the numbers and lines that they will have in a file."""
    placed, line = [], 2
    for number, flow in enumerate(flows, 1):
        placed.append(Flow(flow.sender, flow.data, number, [(0, line)]))
        line += 1 + -(-len(flow.data) // ROW_BYTES)
    return tuple(placed)
