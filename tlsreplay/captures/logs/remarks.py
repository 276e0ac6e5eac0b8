"""What an import says about a line of a log."""

from tlsreplay.captures.search import Remark
from tlsreplay.formats.logs.dumps import Dump

SEALED = (
    "imported up to here, since the log lacks the ciphertext of what follows;"
    " `tlsreplay show --salvage` decodes all of its messages"
)


def at(line: int, text: str) -> Remark:
    return Remark("unchecked", f"line {line}: {text}")


def gap_in(dump: Dump) -> Remark:
    if dump.cut:
        return at(dump.line, f"imported up to here, since {dump.cut}; ask for a capture")
    text = f"rows of the dump at line {dump.line} are missing or damaged"
    return Remark("error", f"line {dump.gap or dump.line}: {text}")
