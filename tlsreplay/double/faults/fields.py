"""Faults that change any field of a message, or how it is encoded."""

from collections.abc import Callable
from typing import Any

from tlsreplay.double.faults.computed import Computed
from tlsreplay.double.faults.fault import Edit, Fault, Rank, flipped
from tlsreplay.endpoint.outgoing import Outgoing
from tlsreplay.wire import messages as m
from tlsreplay.wire.codec import Opaque, Vector, prefixed
from tlsreplay.wire.paths import Absent, FieldPath, RawBody

_NO_FIELD = "no {} was sent that has that field, and that it changes"


def if_encodable(message: m.Message, change: Callable[[], m.Message]) -> m.Message:
    """The changed message, unless it lacks the field or no longer fits its lengths."""
    try:
        (changed := change()).encode()
    except (Absent, OverflowError):
        return message
    return changed


class FieldEdit(Edit):
    unapplied = _NO_FIELD
    path: FieldPath

    def new_value(self, old: Any) -> Any:
        raise NotImplementedError

    def edit(self, out: Outgoing, message: m.Message) -> m.Message:
        return if_encodable(message, lambda: self.path.changed(message, self.new_value))


class Set(FieldEdit):
    syntax = "set:MESSAGE.PATH=VALUE"
    value: Any

    def edit(self, out: Outgoing, message: m.Message) -> m.Message:
        h, path, value = out.conversation.handshake, self.path, self.value

        def new(old: Any) -> Any:
            is_computed = isinstance(value, Computed)
            return value.compute(h, out.side, message, path, old) if is_computed else value

        if isinstance(value, RawBody):
            return if_encodable(message, lambda: path.with_body(message, lambda old: value.data))
        return if_encodable(message, lambda: path.changed(message, new))


class Mislabel(Set):
    """Send another value, and go on as a peer would that takes no notice of the field."""

    syntax = "mislabel:MESSAGE.PATH=VALUE"

    def before_signing(self, out: Outgoing, message: m.Message) -> m.Message:
        return message

    def before_encoding(self, out: Outgoing, message: m.Message) -> m.Message:
        return super().before_signing(out, message)


class Append(FieldEdit):
    syntax = "append:MESSAGE.PATH=MORE"
    more: Any

    def new_value(self, old: Any) -> Any:
        return old + self.more


class Prepend(Append):
    syntax = "prepend:MESSAGE.PATH=MORE"

    def new_value(self, old: Any) -> Any:
        return self.more + old


class Flip(FieldEdit):
    syntax = "flip:MESSAGE.PATH"

    def new_value(self, old: Any) -> Any:
        return old ^ 1 if isinstance(old, int) else flipped(old) if type(old) is bytes else old


class Double(FieldEdit):
    """Have the first item of a list twice."""

    syntax = "double:MESSAGE.PATH"

    def new_value(self, old: Any) -> Any:
        return old[:1] + old if type(old) is tuple else old


class Reverse(FieldEdit):
    syntax = "reverse:MESSAGE.PATH"

    def new_value(self, old: Any) -> Any:
        return old[::-1] if type(old) in (tuple, bytes) else old


def _with_body(message: m.Message, data: bytes, resize: Callable[[bytes], bytes]) -> bytes:
    is_handshake = isinstance(message, m.HandshakeMessage)
    return data[:1] + prefixed(3, resize(data[4:])) if is_handshake else resize(data)


class Cut(Edit):
    """Resize a field, an extension or the message. The lengths around it follow."""

    syntax = "cut:MESSAGE[.PATH]"
    unapplied = _NO_FIELD
    path: FieldPath | None

    def resize(self, data: bytes) -> bytes:
        return data[:-1]

    def edit(self, out: Outgoing, message: m.Message) -> m.Message:
        path = self.path
        if path and path.is_extension:
            return if_encodable(message, lambda: path.with_body(message, self.resize))
        if path and isinstance(path.wire, Opaque):
            return if_encodable(message, lambda: path.changed(message, self.resize))
        return message

    def encoding(self, out: Outgoing, message: m.Message, data: bytes) -> bytes:
        return data if self.path else _with_body(message, data, self.resize)


class Lengthen(Cut):
    syntax = "lengthen:MESSAGE[.PATH]"

    def resize(self, data: bytes) -> bytes:
        return data + b"\0"


class Truncate(Fault):
    syntax = "truncate:MESSAGE:LENGTH"
    unapplied = "no {} longer than that was sent"
    length: int

    def encoding(self, out: Outgoing, message: m.Message, data: bytes) -> bytes:
        return _with_body(message, data, lambda body: body[: self.length])


class Overrun(Fault):
    """Make the length before a field claim all that it can, which is more than there is."""

    syntax = "overrun:MESSAGE.PATH"
    unapplied = _NO_FIELD
    rank = Rank.FIRST  # while the bytes are still where the layout has them
    path: FieldPath

    def encoding(self, out: Outgoing, message: m.Message, data: bytes) -> bytes:
        return _with_length(self.path, message, data, lambda old: -1)


# Those of a body are for the length of a whole extension, and the others for that of its content.
LENGTHS: dict[str, Callable[[int], int]] = {
    "short": lambda old: old - 1,
    "long": lambda old: old + 1,
    "zero": lambda old: 0,
    "short-body": lambda old: old - 1,
    "long-body": lambda old: old + 1,
}


class WrongLength(Overrun):
    """Change only the length before a field."""

    syntax = "wrong-length:MESSAGE.PATH=CHANGE"
    change: str

    def encoding(self, out: Outgoing, message: m.Message, data: bytes) -> bytes:
        of_body = self.change.endswith("-body")
        return _with_length(self.path, message, data, LENGTHS[self.change], of_body)


def _with_length(
    path: FieldPath,
    message: m.Message,
    data: bytes,
    change: Callable[[int], int],
    of_body: bool = False,
) -> bytes:
    """A length below zero wraps around."""
    node = message.layout().find(str(path))
    size = path.wire.prefix if isinstance(path.wire, Opaque | Vector) else 0
    start = node.start + 4 if path.is_extension else node.start
    if of_body:
        start, size = node.start + 2, 2 if path.is_extension else 0
    if node.name != path.names[-1] or start + size > node.end:
        return data
    length: int = change(int.from_bytes(data[start : start + size])) % 256**size
    return data[:start] + length.to_bytes(size) + data[start + size :]
