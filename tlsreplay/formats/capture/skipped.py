"""Packets that could not be used. A capture may hold millions, so they are kept by reason."""

from collections import Counter


class Skipped:
    def __init__(self) -> None:
        self._first: dict[str, int] = {}
        self._counts: Counter[str] = Counter()

    def add(self, number: int, reason: str) -> None:
        self._first.setdefault(reason, number)
        self._counts[reason] += 1

    def lines(self) -> list[str]:
        lines = []
        for reason, number in self._first.items():
            more = self._counts[reason] - 1
            lines.append(f"packet {number}{f' and {more} more' if more else ''} skipped: {reason}")
        return lines
