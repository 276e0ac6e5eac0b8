"""Which mixtures of two hellos to try. Each change of the result costs one binary search."""

from collections.abc import Callable
from typing import NamedTuple

from tlsreplay.bisection.changes import SIZE, Change, Difference, Kind, name_of
from tlsreplay.bisection.hellos import (
    EXTENSION_HEADER,
    Part,
    Path,
    in_order,
    message_of,
    padded,
)

Fails = Callable[[Part], bool]  # in the way that the bad hello does


class Cause(NamedTuple):
    changes: list[str]
    hello: Part  # the good one with those changes


def find_cause(difference: Difference, fails: Fails) -> Cause:
    changes = _needed(difference, difference.changes, fails)
    hello, texts = difference.mixture(changes), {}
    if SIZE in changes:
        unpadded = difference.mixture([change for change in changes if change != SIZE])
        if size := _least_size(unpadded, difference.bad_size, fails):
            hello = padded(unpadded, size)
            sizes = f"{len(message_of(difference.good))} -> {size} bytes"
            texts[SIZE] = f"size of the ClientHello: {sizes}; with {size - 1} it works"
        else:  # the server minds the padding itself, which is no more than our means
            changes = _needed(difference, difference.changes[1:], fails)
            hello = difference.mixture(changes)
    lists = (c.path if c.kind is Kind.REORDERED else c.path[:-1] for c in changes if c.path)
    for path in dict.fromkeys(lists):
        other = _other_order(difference, changes, hello, path)
        if other and not fails(in_order(hello, path, other)):
            hello, texts[Change(Kind.REORDERED, path)] = _least_move(hello, path, other, fails)
    listed = sorted({*changes, *texts}, key=lambda change: (change.kind.value, change.path))
    return Cause([texts.get(change) or difference.describe(change) for change in listed], hello)


def _first_failing(works: int, fails: int, is_failing: Callable[[int], bool]) -> int:
    """A number that fails while the one before it works, even if not all later ones fail."""
    while fails - works > 1:
        middle = (works + fails) // 2
        works, fails = (works, middle) if is_failing(middle) else (middle, fails)
    return fails


def _needed(difference: Difference, changes: list[Change], fails: Fails) -> list[Change]:
    """The shortest start of the list that fails ends in a change that is needed. The others that
    are needed come before it, and are found in the same way."""
    found: list[Change] = []

    def fails_with(count: int) -> bool:
        return fails(difference.mixture(difference.completed(found + changes[:count])))

    end = len(changes)
    while end and not fails_with(0):
        if changes[0] == SIZE and fails_with(1):  # a size is often a range, so it is tried alone
            end = 1
        elif len(found) < 2 or fails_with(end - 1):  # where many are needed, most are neighbours
            end = _first_failing(0, end, fails_with)
        end -= 1
        found.append(changes[end])
    found = difference.completed(found)
    for change in list(found):
        fewer = [each for each in found if each != change]
        hello = difference.mixture(fewer)
        if not difference.newly_broken(hello) and fails(hello):
            found = fewer
    return found


def _least_size(hello: Part, failing: int, fails: Fails) -> int | None:
    """None if even the least padding fails."""
    least = len(message_of(hello)) + EXTENSION_HEADER
    least += len(message_of(padded(hello, least))) < least and 2  # the length of a new list
    if least >= failing or fails(padded(hello, least)):
        return None
    return _first_failing(least, failing, lambda size: fails(padded(hello, size)))


def _other_order(
    difference: Difference, changes: list[Change], hello: Part, path: Path
) -> list[str] | None:
    """One in which a list may work: the good hello's, or with what was added at its start."""
    keys = list(hello.at(path).children)
    if (reordered := Change(Kind.REORDERED, path)) in changes:
        before = list(difference.mixture(set(changes) - {reordered}).at(path).children)
        other = [key for key in before if key in keys]
        for key in (key for key in keys if key not in before):  # padding
            other.insert(keys.index(key), key)
    else:
        added = [key for key in keys if Change(Kind.ADDED, (*path, key)) in changes]
        other = [*reversed(added), *(key for key in keys if key not in added)]
    is_useful = other != keys and not difference.newly_broken(in_order(hello, path, other))
    return other if is_useful else None


def _least_move(hello: Part, path: Path, working: list[str], fails: Fails) -> tuple[Part, str]:
    """Go from the working order to the failing one by swapping neighbours, up to the swap that
    matters. Then see whether that one move is enough."""
    orders, swaps = [working], [("", "")]
    for place, key in enumerate(hello.at(path).children):
        for index in range(orders[-1].index(key), place, -1):
            passed = orders[-1][index - 1]
            orders.append([*orders[-1][: index - 1], key, passed, *orders[-1][index + 1 :]])
            swaps.append((key, passed))
    step = _first_failing(0, len(orders) - 1, lambda n: fails(in_order(hello, path, orders[n])))
    first, second = swaps[step]
    for moved, other, shift in (first, second, 0), (second, first, 1):
        order = [key for key in working if key != moved]
        order.insert(order.index(other) + shift, moved)
        if fails(in_order(hello, path, order)):
            where = _place(first, second, order)
            return in_order(hello, path, order), f"order of {name_of(path)}: {where}"
    order = orders[step]
    text = f"order of {name_of(path)}: {_place(first, second, order)}, in {', '.join(order)}"
    return in_order(hello, path, order), text


def _place(first: str, second: str, order: list[str]) -> str:
    """A server may mind what is first or last, and not the pair."""
    first += " (the first)" if first == order[0] else ""
    second += " (the last)" if second == order[-1] else ""
    return f"{first} before {second}"
