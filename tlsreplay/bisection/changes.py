"""How two hellos differ, and the hello that has only some of those changes."""

from collections.abc import Collection, Iterator
from enum import Enum, auto
from typing import NamedTuple

from tlsreplay.analysis.verify import verify
from tlsreplay.bisection.hellos import Part, Path, message_of, padded, records_of
from tlsreplay.formats.transcript import Transcript
from tlsreplay.sides import CLIENT

_LAST = "pre_shared_key"  # RFC 8446 §4.2.11


class Kind(Enum):
    """In the order of the search. What is added comes before what is removed, so that a mixture
    has something in common with the server if either hello has."""

    SIZE = auto()
    ADDED = auto()
    REPLACED = auto()
    REMOVED = auto()
    REORDERED = auto()


class Change(NamedTuple):
    kind: Kind
    path: Path = ()


SIZE = Change(Kind.SIZE)  # padding, up to the size of the bad hello


class Difference:
    """With none of `changes` a mixture is the good hello, and with all of them the bad one."""

    def __init__(self, good: Part, bad: Part) -> None:
        self.good, self.bad = good, bad
        self.bad_size = len(message_of(bad))
        self.changes = sorted(_changes(good, bad, ()), key=lambda change: change.kind.value)
        if self.bad_size > len(message_of(good)):
            self.changes.insert(0, SIZE)
        self._broken_anyway = _broken_rules(good) | _broken_rules(bad)

    def mixture(self, changes: Collection[Change]) -> Part:
        hello = _mixed(self.good, self.bad, (), changes)
        return padded(hello, self.bad_size) if SIZE in changes else hello

    def newly_broken(self, hello: Part) -> set[str]:
        """A server may refuse a mixture for that alone, as for a key share without its group."""
        return _broken_rules(hello) - self._broken_anyway

    def completed(self, changes: list[Change]) -> list[Change]:
        """With the further changes that these need, if the mixture is to break no rule."""
        while broken := self.newly_broken(self.mixture(changes)):
            more = ([*changes, change] for change in self.changes if change not in changes)
            better = (each for each in more if not broken <= self.newly_broken(self.mixture(each)))
            if (found := next(better, None)) is None:
                break
            changes = found
        return changes

    def describe(self, change: Change) -> str:
        kind, path = change
        if kind is Kind.REORDERED:
            return f"{name_of(path)} reordered"
        if kind is Kind.REPLACED:
            old, new = self.good.at(path).text, self.bad.at(path).text
            return f"{name_of(path)}: {old} -> {new}" if old != new else f"{name_of(path)} changed"
        verb, hello = ("added", self.bad) if kind is Kind.ADDED else ("removed", self.good)
        if path[:-1] != ("extensions",):
            return f"{name_of(path[:-1])}: {path[-1]} {verb}"
        return f"{name_of(path)} {verb} ({hello.at(path).text})"


def name_of(path: Path) -> str:
    """As `diff` has it."""
    if len(path) > 1 and path[0] == "extensions":
        return "extension " + ": ".join(path[1:])
    return ": ".join(path)


def _are_lists(good: Part, bad: Part) -> bool:
    return not isinstance(good.content, bytes) and not isinstance(bad.content, bytes)


def _changes(good: Part, bad: Part, path: Path) -> Iterator[Change]:
    if not _are_lists(good, bad):
        if good.encode() != bad.encode():
            yield Change(Kind.REPLACED, path)
        return
    old, new = good.children, bad.children
    for key in new:
        if key in old:
            yield from _changes(old[key], new[key], (*path, key))
        else:
            yield Change(Kind.ADDED, (*path, key))
    yield from (Change(Kind.REMOVED, (*path, key)) for key in old if key not in new)
    if [key for key in _appended(good, bad) if key in new] != list(new):
        yield Change(Kind.REORDERED, path)


def _appended(good: Part, bad: Part) -> list[str]:
    """The order of a list until it is reordered: what is new comes after what was there."""
    return sorted({**good.children, **bad.children}, key=lambda key: key == _LAST)


def _mixed(good: Part, bad: Part, path: Path, changes: Collection[Change]) -> Part:
    if not _are_lists(good, bad):
        return bad if Change(Kind.REPLACED, path) in changes else good
    old, new, keys = good.children, bad.children, _appended(good, bad)
    if Change(Kind.REORDERED, path) in changes:
        in_new_order = iter(new)
        keys = [next(in_new_order) if key in new else key for key in keys]
    children = {}
    for key in keys:
        inner = (*path, key)
        if key in old and key in new:
            children[key] = _mixed(old[key], new[key], inner, changes)
        elif key in old and Change(Kind.REMOVED, inner) not in changes:
            children[key] = old[key]
        elif Change(Kind.ADDED, inner) in changes:
            children[key] = new[key]
    return good._replace(content=children)


def _broken_rules(hello: Part) -> set[str]:
    report = verify(Transcript.from_chunks([(CLIENT, records_of(hello))]))
    return {finding.rule for finding in report.findings if finding.rule}
