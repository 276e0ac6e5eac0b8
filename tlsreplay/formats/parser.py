"""Text to flows. Takes a transcript as people save or paste it, and refuses one that lost bytes."""

import re
from typing import NoReturn

from tlsreplay import limits
from tlsreplay.errors import FormatError
from tlsreplay.formats.hexdump import PRINTABLE, read_exact_rows
from tlsreplay.formats.text import checked_line, normalised
from tlsreplay.formats.transcript import ROW_BYTES, Flow, Transcript
from tlsreplay.sides import CLIENT, SERVER, Side

_HEADER = re.compile(
    r">>>\s*Flow\s+(\d{1,9})\s*\(\s*(client\s+to\s+server|server\s+to\s+client)\s*\)", re.IGNORECASE
)
# These are only needed for a file that is not in Go's exact form, so `re` compiles them on use.
_ANNOTATION = r'>>>\s*(?:Flow\s+(\d{1,9})\s+"|(?!Flow)\S.{4})'
_ROW = r"([0-9a-fA-F]{8}):?(?:\s+([^|#]*)(\|.*)?(?:#.*)?)?"
_ROW_START = r"[-+]?\s*[0-9a-fA-F]{8}:?(?:\s+[0-9a-fA-F]{2}\b)+"
_SALVAGE = "`tlsreplay show --salvage` decodes what it can of an excerpt"
_CUT = "the file is cut short"


def parse(data: bytes, path: str | None = None) -> Transcript:
    return _Parser(normalised(data, path), path).run()


class _Parser:
    def __init__(self, text: bytes, path: str | None) -> None:
        self.text, self.path = text, path
        self.position = 0
        self.line = 0
        self.flows: list[Flow] = []
        self.notes: list[tuple[int, str]] = []
        self.number = 0
        self.repeated = 0
        self.has_ascii = self.stale = False
        # The flow being read:
        self.sender: Side | None = None
        self.flow_number = 0
        self.data = bytearray()
        self.anchors: list[tuple[int, int]] = []
        self.last_row = 0
        self.star = False

    def run(self) -> Transcript:
        if not self.text or self.text.isspace():
            raise FormatError("the file is empty", self.path)
        while self.position < len(self.text):
            end = self.text.find(b"\n", self.position) + 1 or len(self.text)
            self.line += 1
            line = checked_line(self.text[self.position : end], self.path, self.line)
            self.position = end
            self.read_line(line)
        self.end_flow()
        if not self.flows:
            raise FormatError("not a transcript: no `>>> Flow 1 (client to server)`", self.path)
        if not self.flows[-1].data:
            self.fail(f"flow {self.flows[-1].number} has no rows: {_CUT}")
        return Transcript(self.flows, path=self.path, notes=self.notes)

    def fail(self, reason: str) -> NoReturn:
        raise FormatError(reason, self.path, self.line)

    @property
    def at_cut(self) -> bool:
        """Whether this is a last line with no line end."""
        return self.position == len(self.text) and not self.text.endswith(b"\n")

    def read_line(self, line: str) -> None:
        if header := _HEADER.match(line):
            self.start_flow(int(header[1]), CLIENT if header[2][0] in "cC" else SERVER)
        elif not line or line.startswith(("#", "```")):
            pass
        elif annotation := re.match(_ANNOTATION, line):
            self.number = int(annotation[1] or self.number)  # BoringSSL numbers its annotations
        elif line.startswith(">>>"):
            expected = "expected `>>> Flow N (client to server)` or `(server to client)`"
            self.fail(f"{_CUT} in a flow header" if self.at_cut else f"bad flow header: {expected}")
        elif self.sender is None:
            if re.match(_ROW_START, line):
                self.fail(
                    f"hex rows with no flow header above them: this is an excerpt; {_SALVAGE}"
                )
        elif line == "*":
            self.star = True
        elif row := re.fullmatch(_ROW, line):
            self.read_row(int(row[1], 16), row[2] or "", row[3])
        elif self.at_cut and re.fullmatch(r"[0-9a-fA-F]+|>+", line):
            self.fail(f"{_CUT} in this line")
        else:
            self.fail(f"neither a flow header nor a hex row: {line[:40]!r}; {_SALVAGE}")

    def start_flow(self, number: int, sender: Side) -> None:
        self.end_flow()
        if len(self.flows) >= limits.FLOWS:
            self.fail(f"the file is over the limit of {limits.FLOWS} flows")
        if number != self.number + 1 and not self.notes:
            self.notes.append((self.line, f"this flow is numbered {number}, not {self.number + 1}"))
        self.sender, self.number, self.flow_number = sender, number, number
        self.anchors, self.last_row = [(0, self.line + 1)], self.line
        end = self.text.find(b"\n>>>", self.position - 1) + 1 or len(self.text)
        if data := read_exact_rows(self.text, self.position, end):
            self.data += data
            self.has_ascii = True
            self.position = end
            self.line = self.last_row = self.line + -(-len(data) // ROW_BYTES)

    def end_flow(self) -> None:
        if self.star:
            self.fail("a `*` has no offset after it to say how many rows it stands for")
        if self.sender is not None:
            self.flows.append(Flow(self.sender, bytes(self.data), self.flow_number, self.anchors))
            self.data.clear()

    def read_row(self, offset: int, digits: str, letters: str | None) -> None:
        if self.star:
            self.repeat_until(offset)
        if offset != len(self.data):
            self.fail(self.explain_offset(offset))
        words = digits.split()
        try:
            row = bytes.fromhex(" ".join(words))
        except ValueError:
            bad = next(word for word in words if not re.fullmatch("(?:[0-9a-fA-F]{2})+", word))
            self.fail(f"{_CUT} in this row" if self.at_cut else f"{bad[:20]!r} is not a hex byte")
        if len(row) > ROW_BYTES:
            self.fail(f"the row holds {len(row)} bytes; at most {ROW_BYTES} fit")
        if not row:
            return  # the closing offset of `hexdump -C`
        if letters:
            self.check_ascii(row, letters)
        elif self.has_ascii and self.at_cut:
            self.fail(f"{_CUT} in this row")
        if self.line != self.last_row + 1 or offset % ROW_BYTES:
            self.anchors.append((offset, self.line))
        self.last_row = self.line
        self.data += row

    def repeat_until(self, offset: int) -> None:
        self.star = False
        missing = offset - len(self.data)
        if not self.data or missing <= 0 or missing % ROW_BYTES or len(self.data) % ROW_BYTES:
            self.fail(f"offset {offset:08x} does not fit the `*` above it")
        self.repeated += missing
        if self.repeated > limits.REPEATED_BYTES:
            self.fail(f"`*` lines expand past the limit of {limits.REPEATED_BYTES >> 20} MiB")
        self.data += self.data[-ROW_BYTES:] * (missing // ROW_BYTES)
        self.anchors.append((offset, self.line))

    def explain_offset(self, offset: int) -> str:
        have = len(self.data)
        found = f"offset {offset:08x} where {have:08x} was expected"
        if have == 0:
            return f"{found}: the flow's first rows are missing; {_SALVAGE}"
        if offset == 0 and have > ROW_BYTES:
            return f"{found}: a flow header is missing, or rows are repeated"
        if offset < have:
            return f"{found}: a row is repeated or out of order"
        if have % ROW_BYTES:
            return f"{found}: the row above has lost bytes"
        return f"{found}: a row is missing"

    def check_ascii(self, row: bytes, letters: str) -> None:
        self.has_ascii = True
        # Editors that fold spaces or case change this column too.
        found = "".join(letters.lower().split())
        expected = f"|{row.translate(PRINTABLE).decode().lower().replace(' ', '')}|"
        if found.startswith(expected):
            return
        if self.at_cut and expected.startswith(found):
            self.fail(f"{_CUT} in this row")
        if not self.stale:
            self.stale = True
            self.notes.append((self.line, "the ASCII column does not match the hex, which counts"))
