"""Text to flows. Takes a transcript as people save or paste it, and refuses one that lost bytes.

A file or a flow in Go's exact form is read in bulk. Anything else is read a line at a time, and
there a line is skipped only if it cannot be a damaged row.
"""

import re
from typing import NoReturn

from tlsreplay import limits
from tlsreplay.errors import FormatError
from tlsreplay.formats.hexdump import read_exact, read_exact_rows
from tlsreplay.formats.rows import Row, holds_row, read_row
from tlsreplay.formats.text import CONFLICT, Margin, checked_line, normalised
from tlsreplay.formats.transcript import ROW_BYTES, Flow, Transcript
from tlsreplay.sides import CLIENT, SERVER, Side

_HEADER = re.compile(
    r">>>\s*Flow\s+(\d{1,9})\s*\(\s*(client\s+to\s+server|server\s+to\s+client)\s*\)", re.IGNORECASE
)
_LONGEST_MARGIN = 200
_SALVAGE = "`tlsreplay show --salvage` decodes what it can of an excerpt"
_CUT = "the file is cut short"
_JOINED = "two lines are joined into one"


def parse(data: bytes, path: str | None = None) -> Transcript:
    if flows := read_exact(data):
        return Transcript(flows, path=path)
    return _Parser(normalised(data, path), path).run()


def has_flow_header(data: bytes) -> bool:
    return re.search(_HEADER.pattern.encode(), data, re.IGNORECASE) is not None


class _OpenFlow:
    """The flow being read. BoringSSL's annotations may have rows too, but they have no sender."""

    def __init__(self, sender: Side | None, number: int, line: int) -> None:
        self.sender, self.number, self.line = sender, number, line
        self.data = bytearray()
        self.anchors = [(0, line + 1)]
        self.last_row = line
        self.star = 0  # the line of a `*` that waits for the next offset


class _Parser:
    def __init__(self, text: bytes, path: str | None) -> None:
        self.text, self.path = text, path
        self.position = self.line = 0
        self.flows: list[Flow] = []
        self.flow: _OpenFlow | None = None
        self.notes: dict[str, tuple[int, str]] = {}  # the first of each kind
        self.annotation = 0  # the number of one of BoringSSL's, if the last header was that
        self.repeated = 0
        self.next_header = 0
        # What the file has shown of its form:
        self.margin: Margin | None = None
        self.has_ascii = self.has_closing_offsets = False
        self.in_fence = False
        self.in_prose = True  # above the first header, or below a Markdown code block

    def run(self) -> Transcript:
        if not self.text or self.text.isspace():
            raise FormatError("the file is empty", self.path)
        while self.position < len(self.text):
            end = self.text.find(b"\n", self.position) + 1 or len(self.text)
            self.line += 1
            line = checked_line(self.text[self.position : end], self.path, self.line)
            self.position = end
            self.read_line(self.without_margin(line))
        if self.flow and self.flow.sender and not self.flow.data:
            self.fail(f"flow {self.flow.number} has no rows: {_CUT}", self.flow.line)
        self.end_flow()
        if not self.flows:
            raise FormatError(_what_it_is(self.text), self.path)
        return Transcript(self.flows, path=self.path, notes=sorted(self.notes.values()))

    def fail(self, reason: str, line: int = 0) -> NoReturn:
        raise FormatError(reason, self.path, line or self.line)

    def note(self, kind: str, text: str, line: int = 0) -> None:
        self.notes.setdefault(kind, (line or self.line, text))

    @property
    def at_cut(self) -> bool:
        """Whether this is a last line with no line end."""
        return self.position == len(self.text) and not self.text.endswith(b"\n")

    def without_margin(self, line: str) -> str:
        """What stands before the first header may stand before any line: `> `, `+`, a time."""
        if self.flow is None and not line.startswith((">>> Flow", "#")):
            header = _HEADER.search(line)
            if header and 0 < header.start() <= _LONGEST_MARGIN and header.end() == len(line):
                self.margin = Margin(line[: header.start()])
        if self.margin and not _HEADER.match(line):
            return self.margin.removed_from(line).lstrip()
        return line

    def read_line(self, line: str) -> None:
        if header := _HEADER.match(line):
            if header.end() < len(line) and holds_row(line[header.end() :].partition("#")[0]):
                self.fail(_JOINED)
            self.start_flow(CLIENT if header[2][0] in "cC" else SERVER, int(header[1]))
        elif not line or line.startswith("#"):
            pass
        elif line.startswith(("```", "~~~")):
            self.in_fence = not self.in_fence
            self.in_prose = not (self.in_fence and self.flow)
        elif line.startswith(">>>"):
            self.read_annotation(line)
        elif self.in_prose and not holds_row(line):
            pass
        elif self.flow is None:
            self.fail(f"hex rows with no flow header above them: this is an excerpt; {_SALVAGE}")
        elif line == "*":
            self.flow.star = self.line
        elif row := self.row_in(line):
            self.add_row(self.flow, row)
        elif not _is_wrapped_column(line, self.flow.data):
            self.fail(self.explain_line(line))

    def read_annotation(self, line: str) -> None:
        if numbered := re.fullmatch(r'>>>\s*Flow\s+(\d{1,9})\s+".*"', line):
            self.annotation = int(numbered[1])
        elif self.at_cut and re.fullmatch(r"(?i)>>>\s*(?:F|Fl|Flo|Flow\b[^)]*)?", line):
            self.fail(f"{_CUT} in a flow header")
        elif re.match(r"(?i)>>>\s*Flow\s*[\d(]", line):
            expected = "`>>> Flow N (client to server)` or `(server to client)`"
            self.fail(f"bad flow header: expected {expected}")

    def explain_line(self, line: str) -> str:
        if self.at_cut and re.fullmatch(r"[0-9a-fA-F]+|>+", line):
            return f"{_CUT} in this line"
        if line == "=======" or line.startswith("|||||||"):
            return CONFLICT
        if line.startswith("@@ ") or (line[0] in "+-" and holds_row(line)):
            return f"this is a diff, not a whole transcript; {_SALVAGE}"
        return f"neither a flow header nor a hex row: {line[:40]!r}; a comment starts with #"

    def start_flow(self, sender: Side, number: int) -> None:
        due = self.flow.number + 1 if self.flow else 1
        self.end_flow()
        if len(self.flows) >= limits.FLOWS:
            self.fail(f"the file is over the limit of {limits.FLOWS} flows")
        if number == 1 and due > 2 and self.flows and sender == self.flows[0].sender:
            self.fail("a second transcript starts here; a file holds one connection")
        if number not in (due, self.annotation + 1 if self.annotation else due):
            self.note("number", f"this flow is numbered {number}, not {due}")
        self.flow = _OpenFlow(sender, number, self.line)
        self.in_prose, self.annotation = False, 0
        self.read_in_bulk(self.flow)

    def read_in_bulk(self, flow: _OpenFlow) -> None:
        """Take the rows down to the next header at once, if they are just as Go writes them."""
        if self.next_header > self.position:
            return  # the last search ran past this header, which must be indented
        self.next_header = self.text.find(b"\n>>>", self.position - 1) + 1 or len(self.text)
        end = self.text.rfind(b"|\n", self.position, self.next_header) + 2
        if data := read_exact_rows(self.text, self.position, end):
            flow.data += data
            self.has_ascii = True
            self.position = end
            self.line = flow.last_row = self.line + -(-len(data) // ROW_BYTES)

    def end_flow(self) -> None:
        flow = self.flow
        if flow and flow.star:
            self.fail("a `*` has no offset after it to say how many rows it stands for", flow.star)
        if flow and flow.sender:
            if not flow.data:
                self.note("empty", f"flow {flow.number} has no rows; they may be lost", flow.line)
            self.flows.append(Flow(flow.sender, bytes(flow.data), flow.number, flow.anchors))

    def row_in(self, line: str) -> Row | None:
        try:
            row = read_row(line)
        except ValueError as error:
            cut = self.at_cut and re.search(r"\s[0-9a-fA-F]$", line)
            self.fail(f"{_CUT} in this row" if cut else str(error))
        if row is None:
            return None
        if self.at_cut and self.is_cut(row):
            self.fail(f"{_CUT} in this row")
        if len(row.column) > ROW_BYTES + 2 and holds_row(re.split(r".\|\s*#", row.column)[0]):
            self.fail(_JOINED)
        if row.is_stale:
            self.note("stale", "the ASCII column does not match the hex, which counts")
        self.has_ascii |= bool(row.column)
        self.has_closing_offsets |= not row.data
        return row

    def is_cut(self, row: Row) -> bool:
        """Whether a last row lacks what the rows above it have."""
        if row.column:
            return row.is_stale and (len(row.column) < 2 or not row.column.endswith("|"))
        if row.data:
            return self.has_ascii
        return not self.has_closing_offsets and row.offset % ROW_BYTES == 0

    def add_row(self, flow: _OpenFlow, row: Row) -> None:
        if self.annotation and flow.data and row.offset == 0:
            self.end_flow()
            flow = self.flow = _OpenFlow(None, self.annotation, self.line)
            self.annotation = 0
        if flow.star:
            self.repeat_until(flow, row.offset)
        if row.offset != len(flow.data):
            self.fail(_explain_offset(row.offset, len(flow.data)))
        if self.line != flow.last_row + 1 or row.offset % ROW_BYTES:
            flow.anchors.append((row.offset, self.line))
        flow.last_row = self.line
        flow.data += row.data

    def repeat_until(self, flow: _OpenFlow, offset: int) -> None:
        missing = offset - len(flow.data)
        if not flow.data or missing <= 0 or missing % ROW_BYTES or len(flow.data) % ROW_BYTES:
            self.fail(f"offset {offset:08x} does not fit the `*` above it")
        self.repeated += missing
        if self.repeated > limits.REPEATED_BYTES:
            self.fail(f"`*` lines expand past the limit of {limits.REPEATED_BYTES >> 20} MiB")
        flow.data += flow.data[-ROW_BYTES:] * (missing // ROW_BYTES)
        flow.star = 0


def _is_wrapped_column(line: str, above: bytearray) -> bool:
    """A mailer that wraps lines moves a row's ASCII column to the next one."""
    row = bytes(above[-(len(above) % ROW_BYTES or ROW_BYTES) :])
    return line.endswith("|") and not Row(0, row, line).is_stale


def _explain_offset(offset: int, have: int) -> str:
    found = f"offset {offset:08x} where {have:08x} was expected"
    if have == 0:
        return f"{found}: the flow's first rows are missing; {_SALVAGE}"
    if offset == 0 and have != ROW_BYTES:
        return f"{found}: a flow header is missing, or rows are repeated"
    if offset < have:
        return f"{found}: a row is repeated or out of order"
    if have % ROW_BYTES:
        return f"{found}: the row above has lost bytes"
    return f"{found}: a row is missing"


def _what_it_is(text: bytes) -> str:
    if re.search(rb"(?:CLIENT_RANDOM|_SECRET(?:_0)?) [0-9a-fA-F]{64} ", text):
        return "this is a key log, not a transcript; name it with --keylog"
    advice = "if it is a program's log, try `tlsreplay import`"
    return f"not a transcript: no `>>> Flow 1 (client to server)`; {advice}"
