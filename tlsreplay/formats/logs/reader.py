"""From any text to the dumps of the logs in it.

People paste a log among prose, behind quote marks or times, and with parts left out. So a line
that means nothing here is passed over, and bytes that are missing are marked and never made up.
"""

import re
from collections.abc import Sequence
from itertools import pairwise

from tlsreplay import limits
from tlsreplay.errors import FormatError
from tlsreplay.formats.logs import bare, literals, rows, starts, tears
from tlsreplay.formats.logs.dumps import Dump, Log, Secret
from tlsreplay.formats.logs.frames import DumpedFrame, frames_in
from tlsreplay.formats.logs.programs import MASTER_SECRET, PROGRAMS, Holds, Program
from tlsreplay.formats.parser import has_flow_header
from tlsreplay.formats.text import Margin, normalised, without_invisible
from tlsreplay.formats.transcript import ROW_BYTES

_LONGEST_LINE = 1024  # of a header or a row, with its margin
# Before 1.1.1, OpenSSL could leave out the spaces and NULs that end a dump.
_LEFT_OUT = re.compile(r"\b([0-9a-f]{4}) - <SPACES/NULS>")
_MASTER_BYTES = 48


def is_raw(data: bytes) -> bool:
    """Whether these are the bytes of TLS themselves, and no text."""
    return starts.is_wire(data)


def read_text(data: bytes, path: str | None = None) -> tuple[list[Log], list[DumpedFrame]]:
    """A log for each program that has dumps here, or else any whole packets.

    A text that has neither, and is no transcript, may still hold bare hex or a literal.
    """
    if len(data) > limits.LOG_BYTES or data.count(b"\n") > limits.LOG_LINES:
        if has_flow_header(data):
            return [], []
        most = f"{limits.LOG_BYTES >> 20} MiB or {limits.LOG_LINES} lines"
        raise FormatError(f"not a capture, and over the limit of {most} for a log", path)
    if is_raw(data):
        dump = Dump(1, 0)
        dump.add(1, data)
        return [Log("raw bytes", Holds.WIRE, [dump], [], is_named=False)], []
    text = without_invisible(normalised(data, path).decode("utf-8", "replace"))
    text = text.replace("&lt;", "<").replace("&gt;", ">")  # from a web page
    text = text.replace("&quot;", '"').replace("&#39;", "'").replace("&amp;", "&")
    lines = text.split("\n")
    try:
        logs = [_read(program, lines) for program in PROGRAMS if program.sign in text]
        logs = [log for log in logs if any(dump.data for dump in log.dumps)]
        if logs or has_flow_header(data):
            return logs, []
        if frames := frames_in(lines):
            return [], frames
        return _unnamed(bare.read(lines), literals.read(text)), []
    except FormatError as error:
        raise FormatError(error.reason, path, error.line) from None


def _unnamed(in_hex: list[Log], in_literals: list[Log]) -> list[Log]:
    """Hex in quotes is both. Only `bare` follows it over lines that have a margin."""
    if not in_hex or not in_literals:
        return in_hex or in_literals
    first, literal = in_hex[0].dumps[0], in_literals[0].dumps[0].data
    goes_on = len(first.rows) > 1 and first.data.startswith(literal) and first.data != literal
    if in_hex[0].is_named or (goes_on and not starts.is_one_record(literal)):
        return in_hex
    return in_literals


def _read(program: Program, text: Sequence[str]) -> Log:
    lines = _lines(program, text)
    reader = _Reader(program, lines)
    while reader.index < len(lines):
        reader.read_line()
    log = reader.log
    for dump, after in pairwise(log.dumps):
        if dump.lacking:
            dump.gap = dump.gap or after.line
    whole = (dump for dump in reader.secrets if dump.lacking == 0)
    log.secrets.extend(Secret(s.line, s.label, bytes(s.data), s.connection) for s in whole)
    return log


def _lines(program: Program, text: Sequence[str]) -> list[tears.Line]:
    """Each with its number, and without the margin that the first header has."""
    half = _LONGEST_LINE // 2
    short = [line if len(line) <= _LONGEST_LINE else line[:half] + line[-half:] for line in text]
    signed = (line for line in short if program.sign in line)
    first = next(filter(None, map(re.compile(program.header).search, signed)), None)
    if not first:
        return []
    before = first.string[: first.start()] + first[0][: -len(first[0].lstrip())]
    lines = enumerate(map(Margin(before).removed_from, short), 1)
    return [
        line for line in (tears.without_errors(lines) if program.may_be_torn else lines) if line[1]
    ]


class _Reader:
    def __init__(self, program: Program, lines: list[tears.Line]) -> None:
        self.program, self.lines, self.index = program, lines, 0
        self.log = Log(program.name, program.holds, [], [])
        self.secrets: list[Dump] = []
        self._header = re.compile(program.header)
        self._dump: Dump | None = None  # the one that rows are added to
        self._connection: str | None = None
        self._filled = 0  # bytes that `<SPACES/NULS>` has stood for
        self._searched = 0  # the index up to which the end of a torn row has been looked for

    def read_line(self) -> None:
        program, log = self.program, self.log
        number, line = self.lines[self.index]
        if not tears.is_plain_row(line) and (header := self._header.search(line)):
            self._start(header.groupdict(), number)
        elif self._dump and self._dump.lacking != 0 and self._read_row(self._dump, number, line):
            pass
        elif program.master_secret and (secret := self._wrapped(program.master_secret)):
            log.secrets.append(Secret(number, MASTER_SECRET, bytes.fromhex(secret[1])))
        elif program.restart and re.search(program.restart, line):
            self._dump, self._connection = None, str(number)
        elif program.broken_header and re.search(program.broken_header, line):
            self._lose_header(number)
        elif program.full_row and self._dump and self._dump.data:
            self._dump = None
        self.index += 1

    def _lose_header(self, line: int) -> None:
        last = self.log.dumps[-1] if self.log.dumps else None
        if last and last.data:  # or else this is only the second half of its header
            self._dump, last.gap = None, last.gap or line

    def _wrapped(self, pattern: str) -> re.Match[str] | None:
        """A match that ends on this line. A mailer may have left its start on the line above."""
        above, line = self.lines[max(self.index - 1, 0)][1], self.lines[self.index][1]
        return re.search(pattern, line) or re.fullmatch(pattern, f"{above} {line}".strip())

    def _start(self, header: dict[str, str | None], line: int) -> None:
        if header.get("other") is not None:
            self._dump = None
            return
        size = _MASTER_BYTES if header.get("secret") else None
        if digits := header.get("size"):
            size = max(0, int(digits))  # a read that failed gives -1
        elif digits := header.get("hex_size"):
            size = int(digits, 16)
        self._connection = header.get("connection") or self._connection
        direction = 0 if header["out"] else 1
        self._dump = Dump(line, direction, size, self._connection, header.get("thread"))
        self._dump.label = header.get("label") or ""
        if secret := header.get("secret"):
            self._dump.label = self.program.secrets[secret]
            self.secrets.append(self._dump)
        elif size != 0:
            self.log.start(self._dump)

    def _read_row(self, dump: Dump, number: int, line: str) -> bool:
        """Whether the line is one."""
        lacking, offset = dump.lacking, len(dump.data)
        row = self.program.row(line, lacking)
        size = min(lacking or 0, ROW_BYTES)
        is_due = row is not None and row.offset in (None, offset)
        is_whole = row is not None and is_due and len(row.data) == size
        if lacking and not is_whole and (mended := self._mended(offset, size)):
            row, is_due = rows.Row(0, offset, mended), True
        if not row:
            return self._read_left_out(dump, number, line)
        if row.offset == 0 and offset:
            self._dump = None  # the rows of something else, such as a ticket or a plaintext
        elif not is_due or (lacking is not None and len(row.data) > lacking):
            self._dump, dump.gap = None, number
        else:
            dump.add(number, row.data)
            if len(row.data) < (self.program.full_row or 0):
                self._dump = None  # or any word after it would pass for a row
        return True

    def _mended(self, offset: int, size: int) -> bytes | None:
        """The row that is due, if it is torn. Reading then goes on after its second half."""
        if not self.program.may_be_torn or self.index < self._searched:
            return None
        self._searched = tears.next_row(self.lines, self.index)
        torn = tears.torn_row(self.lines[self.index : self._searched], offset, size)
        if torn:
            self.index += torn[1]
        return torn[0] if torn else None

    def _read_left_out(self, dump: Dump, number: int, line: str) -> bool:
        end = _LEFT_OUT.search(line)
        if not end or not dump.lacking or int(end[1], 16) != dump.size:
            return False
        self._filled += dump.lacking
        if self._filled <= limits.LOG_REPEATED_BYTES:
            dump.guess = number
            dump.add(number, bytes(dump.lacking))
        return True
