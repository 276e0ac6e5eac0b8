"""A ClientHello as a tree of parts that can be exchanged one by one.

A hello that a server refuses may well be malformed. So whatever does not decode stays bytes.
"""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from tlsreplay.analysis.view import field_of, in_hex, summary
from tlsreplay.transport.stream import records
from tlsreplay.wire import messages as m
from tlsreplay.wire.codec import Context, DecodeError, Reader, Vector, Wire, decoded, prefixed
from tlsreplay.wire.extensions import PADDING, ExtensionBlock
from tlsreplay.wire.registry import EXTENSIONS, HANDSHAKE, MAX_PLAINTEXT, VERSIONS

Path = tuple[str, ...]

EXTENSIONS_PATH = ("extensions",)
EXTENSION_HEADER = 4
_MESSAGE_HEADER = 4
_LISTED = 4
_RECORD_VERSION, _RECORDS = "record version", "records"


class Part(NamedTuple):
    text: str  # its value in words
    content: "bytes | Mapping[str, Part]"
    head: bytes = b""
    prefixes: tuple[int, ...] = ()  # the sizes of the lengths between the head and the content

    @property
    def children(self) -> Mapping[str, "Part"]:
        return {} if isinstance(self.content, bytes) else self.content

    def at(self, path: Path) -> "Part":
        return self.children[path[0]].at(path[1:]) if path else self

    def with_children(self, path: Path, children: Mapping[str, "Part"]) -> "Part":
        if path:
            inner = self.children[path[0]].with_children(path[1:], children)
            children = {**self.children, path[0]: inner}
        return self._replace(content=children)

    def encode(self) -> bytes:
        data = self.content
        if not isinstance(data, bytes):
            data = b"".join(child.encode() for child in data.values())
        for prefix in reversed(self.prefixes):
            data = prefixed(prefix, data)
        return self.head + data


def taken_apart(sent: list[records.Record]) -> Part:
    """From the records that hold a hello and no more. Raises DecodeError."""
    reader = Reader(b"".join(record.fragment for record in sent), _MESSAGE_HEADER)
    sizes = [len(record.fragment) for record in sent[:-1]]
    parts = {
        _RECORD_VERSION: Part(VERSIONS.name(sent[0].version), sent[0].version.to_bytes(2)),
        _RECORDS: Part(
            f"split after {', '.join(map(str, sizes))} bytes" if sizes else "one",
            b"".join(size.to_bytes(2) for size in sizes),
        ),
    }
    for name in "version", "random", "session_id", "cipher_suites", "compression_methods":
        wire = m.ClientHello.fields[name].wire
        parts[name] = _part(name, wire, wire.read(reader, Context()))
    parts["extensions"] = _extensions(reader.vector(0))
    return Part("", parts)


def _part(name: str, wire: Wire[Any], value: Any) -> Part:
    text = summary(field_of(wire.layout(name, value, 0)), _LISTED)
    if not isinstance(wire, Vector):
        return Part(text or in_hex(wire.write(value)), wire.write(value))
    layouts = field_of(wire.layout(name, value, 0)).children
    items = (Part("", wire.item.write(item)) for item in value)
    keyed = _keyed(zip(map(summary, layouts), items, strict=True))
    return Part(text, keyed, prefixes=(wire.prefix,))


def _extensions(data: bytes) -> Part:
    if data == b"\0\0":
        return Part("an empty list", data)
    reader, found = Reader(data), []
    try:
        block = reader.inner(2) if data else reader
        reader.finish()
        while block.position < block.end:
            code = int.from_bytes(block.take(2))
            found.append((EXTENSIONS.name(code), _extension(code, block.vector(2))))
    except DecodeError:
        return Part(f"malformed: {in_hex(data)}", data)
    return Part("a list" if found else "none", _keyed(found), prefixes=(2,))


def _extension(code: int, data: bytes) -> Part:
    part, wire = Part(in_hex(data), data), ExtensionBlock("CH").wire_of(code)
    with suppress(DecodeError):
        part = _part(EXTENSIONS.name(code), wire, decoded(wire, data))
    return part._replace(head=code.to_bytes(2), prefixes=(2, *part.prefixes))


def _keyed(named: Iterable[tuple[str, Part]]) -> dict[str, Part]:
    parts: dict[str, Part] = {}
    counts: dict[str, int] = {}
    for name, part in named:
        counts[name] = counts.get(name, 0) + 1
        parts[name if counts[name] == 1 else f"{name} #{counts[name]}"] = part
    return parts


def message_of(hello: Part) -> bytes:
    parts = {k: part for k, part in hello.children.items() if k not in (_RECORD_VERSION, _RECORDS)}
    if parts["extensions"].content == {}:
        del parts["extensions"]
    return Part("", parts, b"\1", (3,)).encode()


def records_of(hello: Part) -> bytes:
    version = int.from_bytes(hello.children[_RECORD_VERSION].encode())
    message, sizes, data = message_of(hello), hello.children[_RECORDS].encode(), b""
    while message:
        size, sizes = int.from_bytes(sizes[:2]) or MAX_PLAINTEXT, sizes[2:]
        data += records.Record(HANDSHAKE, version, message[:size]).encode()
        message = message[size:]
    return data


def padded(hello: Part, size: int) -> Part:
    """With the padding that makes its message so long, if any can (RFC 7685)."""
    block = hello.at(EXTENSIONS_PATH)
    lacking = size - len(message_of(hello))
    if lacking <= 0 or isinstance(block.content, bytes):
        return hello
    items = list(block.content.items())
    if old := block.content.get("padding"):
        lacking += len(old.encode())
    else:
        items.insert(len(items) // 2, ("padding", Part("", b"")))  # the first and the last stay so
        lacking -= 0 if block.content else 2
    if lacking < EXTENSION_HEADER:
        return hello
    padding = _extension(PADDING.type, bytes(lacking - EXTENSION_HEADER))
    return hello.with_children(EXTENSIONS_PATH, dict(items) | {"padding": padding})


def in_order(hello: Part, path: Path, keys: Iterable[str]) -> Part:
    children = hello.at(path).children
    return hello.with_children(path, {key: children[key] for key in keys})
