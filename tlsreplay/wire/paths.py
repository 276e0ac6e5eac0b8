"""Fields by their dotted paths, as findings name them, and their values written as text."""

import re
from collections.abc import Callable
from typing import Any, NamedTuple

from tlsreplay.errors import UsageError
from tlsreplay.names import one_of
from tlsreplay.wire import extensions as ext
from tlsreplay.wire.codec import (
    Context,
    DecodeError,
    Holding,
    Int,
    Nested,
    Opaque,
    Reader,
    Struct,
    Vector,
    Wire,
    decoded,
)
from tlsreplay.wire.registry import EXTENSIONS, TLS13, Registry

_ALIASES = {"alpn": "application_layer_protocol_negotiation", "sni": "server_name"}
_MOST_BYTES = 1 << 20
Change = Callable[[Any], Any]


class Absent(Exception):
    """This message has no such field, in this version or from this peer."""


class FieldPath(NamedTuple):
    names: tuple[str, ...]
    wire: Wire[Any]  # of the field at its end
    is_extension: bool = False  # that field is the whole body of an extension

    def __str__(self) -> str:
        return ".".join(self.names)

    def changed(self, message: Struct, change: Change) -> Any:
        """The message with `change` applied to the field's value. Raises Absent."""

        def of_its_type(old: Any) -> Any:
            if isinstance(old, bytes) and not isinstance(self.wire, Opaque):
                raise Absent  # the extension was replaced by its bytes
            return change(old)

        return _changed(message, self.names, of_its_type)

    def with_body(self, message: Struct, change: Callable[[bytes], bytes]) -> Any:
        """The same for the bytes of a whole extension, which is then sent as those."""

        def changed(extensions: tuple[ext.Extension, ...]) -> tuple[ext.Extension, ...]:
            for index, old in enumerate(extensions):
                if old.name == self.names[-1]:
                    new = ext.Extension(old.type, change(old.wire.write(old.value)))
                    return (*extensions[:index], new, *extensions[index + 1 :])
            raise Absent

        return _changed(message, self.names[:-1], changed)


class RawBody(NamedTuple):
    """An extension's body, to be sent as it is."""

    data: bytes


def number(text: str, most: int, registry: Registry | None = None, what: str = "a number") -> int:
    """Decimal, 0x and hex, or a name from the registry."""
    if re.fullmatch("[0-9]{1,10}|0x[0-9a-fA-F]{1,8}", text):
        if (value := int(text, 16 if text.startswith("0x") else 10)) <= most:
            return value
    elif registry:
        return registry[one_of(text, registry.codes, what)]
    raise UsageError(f"{text[:40]!r} is not {what} from 0 to {most}")


def extension_type(text: str) -> int:
    return number(_ALIASES.get(text, text), 0xFFFF, EXTENSIONS, "an extension")


def from_hex(text: str) -> bytes:
    """Runs of hex joined by +, each of which *N repeats, as in 04+00*64."""
    data = b""
    for run in text.split("+"):
        found = re.fullmatch(r"(?:0x)?((?:[0-9a-fA-F]{2})*)(?:\*([0-9]{1,7}))?", run)
        if not found:
            raise UsageError(f"{text[:40]!r} is not hex")
        if len(data) + len(found[1]) // 2 * int(found[2] or 1) > _MOST_BYTES:
            raise UsageError(f"a value has at most {_MOST_BYTES} bytes")
        data += bytes.fromhex(found[1]) * int(found[2] or 1)
    return data


def resolve(kind: type[Struct], names: list[str]) -> FieldPath:
    """Raises UsageError for a path that no such message can have."""
    wire: Wire[Any] = Nested(kind)
    resolved: list[str] = []
    is_extension = False
    for name in names:
        is_extension = isinstance(wire, ext.ExtensionBlock)
        wire = wire.inner if isinstance(wire, Holding) else wire
        if isinstance(wire, ext.ExtensionBlock):
            code = extension_type(name)
            name, wire = EXTENSIONS.name(code), wire.wire_of(code)
        elif isinstance(wire, Nested):
            wire = wire.kind.fields[one_of(name, wire.kind.fields, "a field here")].wire
        elif isinstance(wire, Vector):
            name, wire = str(number(name, 0xFFFF, what="an index")), wire.item
        else:
            raise UsageError(f"{'.'.join(resolved)} has no field {name}")
        resolved.append(name)
    return FieldPath(tuple(resolved), wire, is_extension)


def fields_within(wire: Wire[Any]) -> list[str]:
    """What may follow a path that ends in a structure, or in a list of them."""
    if isinstance(wire, Vector):
        return [f".0{name}" for name in fields_within(wire.item)]
    return [f".{name}" for name in wire.kind.fields] if isinstance(wire, Nested) else []


def value_of(text: str, wire: Wire[Any]) -> Any:
    """A number or its name, hex or text, a list of those, or the hex of any other encoding."""
    if isinstance(wire, Int):
        return number(text, 256**wire.size - 1, wire.registry, "a value of this field")
    if isinstance(wire, Opaque):
        try:
            return from_hex(text)
        except UsageError:
            if wire.form != "text":
                raise
            return text.encode("utf-8", "surrogateescape")
    if isinstance(wire, Vector):
        return tuple(value_of(item, wire.item) for item in text.split(",") if text)
    try:
        reader = Reader(from_hex(text))
        value = wire.read(reader, Context(TLS13))
        reader.finish()
    except DecodeError as error:
        raise UsageError(f"{text[:40]!r} is not the hex of such a value: {error.reason}") from None
    return value


def _changed(value: Any, names: tuple[str, ...], change: Change) -> Any:
    if value is None:
        raise Absent
    if not names:
        return change(value)
    name, rest = names[0], names[1:]
    if isinstance(value, Struct):
        return value.replace(**{name: _changed(getattr(value, name, None), rest, change)})
    if not isinstance(value, tuple):
        raise Absent  # the extension was replaced by its bytes
    keys = [
        item.name if isinstance(item, ext.Extension) else str(i) for i, item in enumerate(value)
    ]
    if name not in keys:
        raise Absent
    index = keys.index(name)
    item = value[index]
    if isinstance(item, ext.Extension) and isinstance(item.wire, Holding) and rest:
        try:
            held = decoded(item.wire.inner, item.value)
        except DecodeError:
            raise Absent from None
        item = item._replace(value=item.wire.inner.write(_changed(held, rest, change)))
    elif isinstance(item, ext.Extension):
        item = item._replace(value=_changed(item.value, rest, change))
    else:
        item = _changed(item, rest, change)
    return (*value[:index], item, *value[index + 1 :])
