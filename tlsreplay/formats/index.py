"""index.jsonl, which lists the scenarios of a saved run. docs/offline.md describes its fields."""

import json
import os
from collections.abc import Iterable
from typing import Any

from tlsreplay.errors import FormatError
from tlsreplay.formats.text import normalised, read_file

INDEX_NAME = "index.jsonl"
_TEXTS = ("scenario", "file", "expect", "result", "side", "seed", "status", "outcome")
_OF_FIRST = ("first", "first_status", "first_outcome")

Row = dict[str, Any]


def read_index(folder: str) -> list[Row]:
    """No rows if the folder has no index. Raises FormatError."""
    path, rows = os.path.join(folder, INDEX_NAME), []
    lines = normalised(read_file(path), path).splitlines() if os.path.exists(path) else []
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        try:
            row = json.loads(line)
        except (ValueError, RecursionError) as error:
            raise FormatError(f"not JSON: {error}", path, number) from None
        has_first = isinstance(row, dict) and row.get("first")
        for name in _TEXTS + (_OF_FIRST if has_first else ()):
            if not isinstance(row, dict) or not isinstance(row.get(name), str):
                raise FormatError(f"not a line of a saved run: it has no {name}", path, number)
        rows.append(row)
    return rows


def format_index(rows: Iterable[Row]) -> bytes:
    ordered = sorted(rows, key=lambda row: row["scenario"])
    return "".join(f"{json.dumps(row)}\n" for row in ordered).encode()
