"""How two conversations differ, one line for each change.

A line names no position in a file, so that the same change reads the same in every file. Lines
hold text from peers: escape them before printing.
"""

from collections import Counter
from collections.abc import Iterator

from tlsreplay.analysis.diff.alignment import aligned
from tlsreplay.analysis.diff.outline import (
    STREAMS,
    Outline,
    in_one_order,
    lacks_ech_key,
    outline,
    verdict_of,
)
from tlsreplay.analysis.difference import common_start
from tlsreplay.analysis.verify import Report
from tlsreplay.analysis.view import Field, quoted, summary
from tlsreplay.protocol.keys.secrets import Epoch
from tlsreplay.sides import SIDES, Side
from tlsreplay.transport.events import Unread
from tlsreplay.wire import messages as m

_EXCERPT_BYTES = 32
_LISTED = 8


def compare(
    old: Report, new: Report, strict: bool = False, ignore_order: bool = False
) -> list[str]:
    """Empty if only fresh values differ; but see `unchecked` for what was not compared."""
    changes = list(_verdict(old, new))
    if "unreadable" not in (old.status, new.status):
        for sender in SIDES:
            before, after = outline(old, sender, strict), outline(new, sender, strict)
            if ignore_order:
                before, after = in_one_order(before), in_one_order(after)
            changes += _messages(sender, before, after)
            changes += _streams(sender, before, after)
    # What the client offers is the likely cause of the rest, the verdict included.
    return sorted(dict.fromkeys(changes), key=lambda change: not change.startswith("ClientHello"))


def unchecked(old: Report, new: Report) -> list[str]:
    """The parts of which nobody can say whether they differ."""
    if "unreadable" in (old.status, new.status):
        return ["an unreadable file was not compared"]
    if _same_bytes(old, new):
        return []
    unread = (e for e in (*old.messages, *new.messages) if isinstance(e.message, m.Unreadable))
    reasons = {
        (entry.sender, "decrypted" if entry.is_undecrypted else "decoded")
        for entry in unread
        if not entry.is_incidental
    }
    parts = [
        f"{sender} records that could not be {verb} were not compared"
        for sender, verb in sorted(reasons)
    ]
    if lacks_ech_key(old) or lacks_ech_key(new):
        parts.append("an inner hello whose ECH key is missing was not compared")
    return parts


def _same_bytes(old: Report, new: Report) -> bool:
    # After a record that breaks the framing, the rest of a stream is in no entry.
    if any(entry.event.unread is Unread.RECORD for entry in old.messages):
        return False
    return all(
        [e.message for e in old.messages if e.sender == sender]
        == [e.message for e in new.messages if e.sender == sender]
        for sender in SIDES
    )


def _verdict(old: Report, new: Report) -> Iterator[str]:
    if old.status != new.status:
        yield f"verdict: {old.status} -> {new.status}"
    elif verdict_of(old) != verdict_of(new):
        yield f"verdict: {verdict_of(old)} -> {verdict_of(new)}"
    if old.outcome != new.outcome and "unknown" not in (old.outcome, new.outcome):
        yield f"outcome: {old.outcome} -> {new.outcome}"


def _messages(sender: Side, old: Outline, new: Outline) -> Iterator[str]:
    """A change to one of several like messages says which; one to all of them is said once."""
    seen: Counter[str] = Counter()
    compared: Counter[str] = Counter()
    found: dict[tuple[str, str], list[int]] = {}
    for before, after in aligned(old.messages, new.messages):
        if before and after:
            name = after.field.name
            compared[name] += 1
            changes = [f": {change}" for change in _children(before.field, after.field, "")]
        elif said := before or after:
            name = said.field.name
            if (new if before else old).may_hide(name, said.epoch):
                continue
            what = f" ({summary(said.field)})" if name == "Alert" else ""
            changes = [f"{what} {'removed' if before else 'added'}"]
        seen[name] += 1
        for change in changes:
            found.setdefault((name, change), []).append(seen[name])
    for (name, change), numbers in found.items():
        subject = name if name.lower().startswith((sender, "hello")) else f"{sender} {name}"
        to_all = compared[name] if change.startswith(":") else 1
        if len(numbers) != to_all or (seen[name] > 1 and not change.startswith(":")):
            more = f" and {len(numbers) - _LISTED} more" if len(numbers) > _LISTED else ""
            subject += " " + ", ".join(f"#{number}" for number in numbers[:_LISTED]) + more
        yield subject + change


def _streams(sender: Side, old: Outline, new: Outline) -> Iterator[str]:
    for name in dict.fromkeys([*STREAMS, *old.streams, *new.streams]):
        epoch = STREAMS.get(name, Epoch.APPLICATION)
        before, after = old.streams.get(name, b""), new.streams.get(name, b"")
        if before == after or old.may_hide(name, epoch) or new.may_hide(name, epoch):
            continue
        if before and after:
            yield f"{sender} {name}: {_bytes_change(before, after, text=True)}"
        else:
            data = quoted(before or after, _EXCERPT_BYTES)
            yield f"{sender} {name} {'removed' if before else 'added'}: {data}"


def _bytes_change(old: bytes, new: bytes, text: bool) -> str:
    if text and max(len(old), len(new)) <= _EXCERPT_BYTES:
        return f"{quoted(old)} -> {quoted(new)}"
    at = common_start(old, new)
    a, b = (
        quoted(data[at : at + _EXCERPT_BYTES]) if text else data[at : at + 8].hex() or "nothing"
        for data in (old, new)
    )
    sizes = f" ({len(old)} -> {len(new)} bytes)" if len(old) != len(new) else ""
    end = len(new) - common_start(old[at:][::-1], new[at:][::-1])
    more = f", and more up to byte {end - 1}" if text and end > at + _EXCERPT_BYTES else ""
    return f"from byte {at}, {a} -> {b}{more}{sizes}"


def _fields(old: Field, new: Field, path: str) -> Iterator[str]:
    if old.kind == new.kind == "certificate":
        yield from _certificate(old, new, path)
    elif old.kind == new.kind == "list":
        yield from _items(old, new, path)
    elif old.kind == new.kind == "struct":
        yield from _children(old, new, path)
    elif (old.text, old.value, old.kind) != (new.text, new.value, new.kind):
        if old.text == new.text and isinstance(old.value, bytes) and isinstance(new.value, bytes):
            yield f"{path}: {_bytes_change(old.value, new.value, old.kind == 'text')}"
        else:
            yield f"{path}: {summary(old, _LISTED)} -> {summary(new, _LISTED)}"


def _children(old: Field, new: Field, path: str) -> Iterator[str]:
    before, after = ({child.name: child for child in field.children} for field in (old, new))
    for name, field in (before | after).items():
        inner = f"{path}.{name}" if path else name
        if name in before and name in after:
            yield from _fields(before[name], after[name], inner)
        elif name == "extensions" and field.children:
            none = field._replace(children=())
            yield from _items(before.get(name, none), after.get(name, none), inner)
        else:
            value = "" if field.fresh else f" ({summary(field, _LISTED)})"
            yield f"{inner}{value} {'removed' if name in before else 'added'}"


def _items(old: Field, new: Field, path: str) -> Iterator[str]:
    before, after = _keyed(old), _keyed(new)
    gone = [item for key, item in before.items() if key not in after]
    come = [item for key, item in after.items() if key not in before]
    if any(item.name for item in (*gone, *come)):
        yield from (f"{_item_path(path, item)} added" for item in come)
        yield from (f"{_item_path(path, item)} removed" for item in gone)
    elif len(gone) == len(come) == 1 and old.children.index(gone[0]) == new.children.index(come[0]):
        yield from _fields(gone[0], come[0], path)
    else:
        for items, verb in ((come, "added"), (gone, "removed")):
            if items:
                yield f"{path}: {summary(Field('', 'list', children=tuple(items)))} {verb}"
    common = [key for key in before if key in after]
    for key in common:
        yield from _fields(before[key], after[key], _item_path(path, before[key]))
    if common != [key for key in after if key in before]:
        yield f"{path} reordered"


def _keyed(items: Field) -> dict[tuple[str, int], Field]:
    """Each item by what identifies it, and by how many like it came before."""
    seen: Counter[str] = Counter()
    keyed = {}
    for item in items.children:
        key = item.name or (item.children[0] if item.kind == "struct" else item).text
        seen[key] += 1
        keyed[key, seen[key]] = item
    return keyed


def _item_path(path: str, item: Field) -> str:
    return f"{path.removesuffix('s')} {item.name}" if item.name else path


def _certificate(old: Field, new: Field, path: str) -> Iterator[str]:
    before, after = ({child.name: child.text for child in field.children} for field in (old, new))
    if old.fresh != new.fresh and None in (old.value, new.value):
        yield f"certificate {summary(old)} -> {summary(new)}, of which tlsreplay minted one"
    elif before != after:
        differing = [name for name in before | after if before.get(name) != after.get(name)]
        # Those two differ whenever anything else does.
        telling = [name for name in differing if name not in ("serial", "sha256")] or differing[:1]
        words = (f"{n} {before.get(n, 'none')} -> {after.get(n, 'none')}" for n in telling)
        which = "" if "subject" in telling else f" {old.text}"
        yield f"certificate{which} changed: {'; '.join(words)}"
