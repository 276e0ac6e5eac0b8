"""QUIC's integers and its transport parameters (RFC 9000 §16 and §18, RFC 9368 §3)."""

from collections.abc import Iterable, Iterator

from tlsreplay.wire.codec import DecodeError, Form, Node, Reader
from tlsreplay.wire.registry import QUIC_VERSIONS, Registry

LARGEST_NUMBER, MOST_STREAMS = (1 << 62) - 1, 1 << 60
_NUMBERS = """
    0x01 max_idle_timeout  0x03 max_udp_payload_size  0x04 initial_max_data
    0x05 initial_max_stream_data_bidi_local  0x06 initial_max_stream_data_bidi_remote
    0x07 initial_max_stream_data_uni  0x08 initial_max_streams_bidi  0x09 initial_max_streams_uni
    0x0a ack_delay_exponent  0x0b max_ack_delay  0x0e active_connection_id_limit
    0x20 max_datagram_frame_size
"""
_FRESH = """
    0x00 original_destination_connection_id  0x02 stateless_reset_token  0x0d preferred_address
    0x0f initial_source_connection_id  0x10 retry_source_connection_id
"""
_OTHERS = "0x0c disable_active_migration  0x11 version_information  0x2ab2 grease_quic_bit"
PARAMETERS = Registry(_NUMBERS + _FRESH + _OTHERS)
_NUMBER_CODES, _FRESH_CODES = Registry(_NUMBERS).names, Registry(_FRESH).names


def varint(reader: Reader) -> int:
    first = reader.take(1)[0]
    if first < 0x40:
        return first
    more = (1 << (first >> 6)) - 1
    return (first & 0x3F) << 8 * more | int.from_bytes(reader.take(more))


def varints(*numbers: int) -> bytes:
    """Each in the fewest bytes."""
    sized = ((n, next(bits for bits in range(4) if n < 1 << (8 << bits) - 2)) for n in numbers)
    return b"".join((bits << (8 << bits) - 2 | n).to_bytes(1 << bits) for n, bits in sized)


class Fields(Reader):
    """A reader that keeps a Node for each field that it reads."""

    __slots__ = ("nodes",)

    def __init__(self, data: bytes, position: int = 0, end: int | None = None) -> None:
        super().__init__(data, position, end)
        self.nodes: list[Node] = []

    def number(self, name: str, registry: Registry | None = None, fresh: bool = False) -> int:
        start, value = self.position, varint(self)
        self.nodes.append(Node(name, "number", value, start, self.position, (), registry, fresh))
        return value

    def opaque(
        self, name: str, size: int | None = None, form: Form = "bytes", fresh: bool = True
    ) -> bytes:
        """With no `size`, its length comes first."""
        start, value = self.position, self.take(varint(self) if size is None else size)
        self.nodes.append(Node(name, form, value, start, self.position, fresh=fresh))
        return value

    def connection_id(self, name: str) -> bytes:
        start, value = self.position, self.vector(1)
        self.nodes.append(Node(name, "bytes", value, start, self.position, fresh=True))
        return value

    def version(self, name: str) -> int:
        start, value = self.position, int.from_bytes(self.take(4))
        is_reserved = value & 0x0F0F0F0F == 0x0A0A0A0A  # RFC 9000 §15
        node = Node(name, "number", value, start, self.position, (), QUIC_VERSIONS, is_reserved)
        self.nodes.append(node)
        return value

    def versions(self, name: str) -> tuple[int, ...]:
        """All that is left."""
        items = Fields(self.data, self.position, self.end)
        values = tuple(items.version(str(n)) for n in range((self.left + 3) // 4))
        self.nodes.append(Node(name, "list", values, self.position, self.end, tuple(items.nodes)))
        self.position = self.end
        return values

    @property
    def left(self) -> int:
        return self.end - self.position


def parameters(data: bytes) -> list[Node]:
    """Raises DecodeError."""
    reader, found = Reader(data), []
    while (start := reader.position) < reader.end:
        code, size = varint(reader), len(reader.take(varint(reader)))
        name = f"GREASE({code:#x})" if code % 31 == 27 else PARAMETERS.name(code)
        body = Fields(data, reader.position - size, reader.position)
        try:
            node = _parameter(name, code, body)
            body.finish()
        except DecodeError as error:
            raise error.within(name) from None
        found.append(node._replace(start=start))
    return found


def raw_parameters(data: bytes) -> Iterator[tuple[int, bytes]]:
    """Raises DecodeError."""
    reader = Reader(data)
    while reader.position < reader.end:
        yield varint(reader), reader.take(varint(reader))


def written_parameters(values: Iterable[tuple[int, bytes]]) -> bytes:
    return b"".join(varints(code, len(value)) + value for code, value in values)


def _parameter(name: str, code: int, body: Fields) -> Node:
    if name == "version_information":
        value = body.version("chosen_version"), body.versions("available_versions")
        return Node(name, "struct", value, 0, body.end, tuple(body.nodes))
    if code in _NUMBER_CODES:
        body.number(name)
    else:
        body.opaque(name, body.left, fresh=code in _FRESH_CODES)
    return body.nodes[0]


def moved(node: Node, by: int) -> Node:
    children = tuple(moved(child, by) for child in node.children)
    return node._replace(start=node.start + by, end=node.end + by, children=children)
