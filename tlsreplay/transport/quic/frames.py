"""The frames of a packet, each as a Node (RFC 9000 §19, RFC 9221 §4)."""

import re
from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Any, NamedTuple

from tlsreplay.transport.quic.packets import LONGEST_ID, Kind
from tlsreplay.wire.codec import DecodeError, Node
from tlsreplay.wire.quic import LARGEST_NUMBER, MOST_STREAMS, Fields, varint, varints
from tlsreplay.wire.registry import ALERTS, Registry

CRYPTO_ERROR = 0x100  # plus an alert (RFC 9001 §4.8)
TRANSPORT_CLOSE = 0x1C
PING, HANDSHAKE_DONE = b"\x01", b"\x1e"
ERRORS = Registry(
    """
    0x00 NO_ERROR  0x01 INTERNAL_ERROR  0x02 CONNECTION_REFUSED  0x03 FLOW_CONTROL_ERROR
    0x04 STREAM_LIMIT_ERROR  0x05 STREAM_STATE_ERROR  0x06 FINAL_SIZE_ERROR
    0x07 FRAME_ENCODING_ERROR  0x08 TRANSPORT_PARAMETER_ERROR  0x09 CONNECTION_ID_LIMIT_ERROR
    0x0a PROTOCOL_VIOLATION  0x0b INVALID_TOKEN  0x0c APPLICATION_ERROR
    0x0d CRYPTO_BUFFER_EXCEEDED  0x0e KEY_UPDATE_ERROR  0x0f AEAD_LIMIT_REACHED
    0x10 NO_VIABLE_PATH  0x11 VERSION_NEGOTIATION_ERROR
    """
    + " ".join(f"{CRYPTO_ERROR + code} {name}" for code, name in ALERTS.names.items())
)
_ZEROS = re.compile(rb"\0*")


class UnknownFrame(DecodeError):
    """It has no length, so the frames after it cannot be found."""


def _numbers(*names: str) -> Callable[[int, Fields], object]:
    return lambda code, frame: [frame.number(name) for name in names]


def _padding(code: int, frame: Fields) -> None:
    """A run of them counts as one."""
    zeros = _ZEROS.match(frame.data, frame.position)
    frame.position = zeros.end() if zeros else frame.position


def _ack(code: int, frame: Fields) -> None:
    largest = frame.number("largest_acknowledged")
    frame.number("ack_delay", fresh=True)
    count, ranges = frame.number("ack_range_count"), Fields(frame.data, frame.position)
    if _ranges(largest, count, ranges)[-1].start < 0:
        raise DecodeError(frame.position, "it acknowledges a packet number below 0")
    frame.number("first_ack_range")
    if count:
        frame.opaque("ack_ranges", ranges.position - frame.position)
    if code & 1:
        _numbers("ect0_count", "ect1_count", "ecn_ce_count")(code, frame)


def _ranges(largest: int, count: int, reader: Fields) -> list[range]:
    ranges = [range(largest - varint(reader), largest + 1)]
    for _ in range(count):
        largest = ranges[-1].start - varint(reader) - 2
        ranges.append(range(largest - varint(reader), largest + 1))
    return ranges


def acknowledged(ack: Node, data: bytes) -> list[range]:
    """The packet numbers of an ACK frame, given the packet that holds it."""
    largest, _, count, first, *_ = ack.children
    return _ranges(largest.value, count.value, Fields(data, first.start))


def _crypto(code: int, frame: Fields) -> None:
    _within_stream(frame.number("offset"), frame.opaque("crypto_data"))


def _within_stream(offset: int, data: bytes) -> None:
    if offset + len(data) > LARGEST_NUMBER:
        raise DecodeError(0, "its data ends past the largest offset")


def _stream_count(code: int, frame: Fields) -> None:
    if frame.number("maximum_streams") > MOST_STREAMS:
        raise DecodeError(0, "it counts more than 2^60 streams")


def _new_token(code: int, frame: Fields) -> None:
    if not frame.opaque("token"):
        raise DecodeError(frame.position - 1, "its token is empty")


def _stream(code: int, frame: Fields) -> None:
    frame.number("stream_id")
    offset = frame.number("offset") if code & 4 else 0
    size = None if code & 2 else frame.left
    _within_stream(offset, frame.opaque("stream_data", size, "text", fresh=False))
    if code & 1:
        frame.nodes.append(Node("fin", "number", 1, frame.position, frame.position))


def _new_connection_id(code: int, frame: Fields) -> None:
    start = frame.position
    if frame.number("sequence_number") < frame.number("retire_prior_to"):
        raise DecodeError(start, "it retires the connection id that it brings")
    if not 1 <= len(frame.connection_id("connection_id")) <= LONGEST_ID:
        raise DecodeError(start, f"its connection id is not of 1 to {LONGEST_ID} bytes")
    frame.opaque("stateless_reset_token", 16)


def _path(code: int, frame: Fields) -> None:
    frame.opaque("data", 8)


def _close(code: int, frame: Fields) -> None:
    if code == TRANSPORT_CLOSE:
        frame.number("error_code", ERRORS)
        frame.number("frame_type")
    else:
        frame.number("application_error_code")
    frame.opaque("reason_phrase", form="text", fresh=False)


def _datagram(code: int, frame: Fields) -> None:
    frame.opaque("datagram_data", None if code & 1 else frame.left, "text", fresh=False)


class FrameType(NamedTuple):
    name: str
    packets: str  # that may hold it, by their first letters, as in RFC 9000 §12.4
    read: Callable[[int, Fields], object] = _numbers()


TYPES = {
    0x00: FrameType("PADDING", "IH01", _padding),
    0x01: FrameType("PING", "IH01"),
    **dict.fromkeys((0x02, 0x03), FrameType("ACK", "IH1", _ack)),
    0x04: FrameType("RESET_STREAM", "01", _numbers("stream_id", "error_code", "final_size")),
    0x05: FrameType("STOP_SENDING", "01", _numbers("stream_id", "error_code")),
    0x06: FrameType("CRYPTO", "IH1", _crypto),
    0x07: FrameType("NEW_TOKEN", "1", _new_token),
    **dict.fromkeys(range(0x08, 0x10), FrameType("STREAM", "01", _stream)),
    0x10: FrameType("MAX_DATA", "01", _numbers("maximum_data")),
    0x11: FrameType("MAX_STREAM_DATA", "01", _numbers("stream_id", "maximum_stream_data")),
    **dict.fromkeys((0x12, 0x13), FrameType("MAX_STREAMS", "01", _stream_count)),
    0x14: FrameType("DATA_BLOCKED", "01", _numbers("maximum_data")),
    0x15: FrameType("STREAM_DATA_BLOCKED", "01", _numbers("stream_id", "maximum_stream_data")),
    **dict.fromkeys((0x16, 0x17), FrameType("STREAMS_BLOCKED", "01", _stream_count)),
    0x18: FrameType("NEW_CONNECTION_ID", "01", _new_connection_id),
    0x19: FrameType("RETIRE_CONNECTION_ID", "01", _numbers("sequence_number")),
    0x1A: FrameType("PATH_CHALLENGE", "01", _path),
    0x1B: FrameType("PATH_RESPONSE", "1", _path),
    0x1C: FrameType("CONNECTION_CLOSE", "IH01", _close),
    0x1D: FrameType("CONNECTION_CLOSE", "01", _close),
    0x1E: FrameType("HANDSHAKE_DONE", "1"),
    **dict.fromkeys((0x30, 0x31), FrameType("DATAGRAM", "01", _datagram)),
}


def may_hold(kind: Kind, frame: Node) -> bool:
    return kind[0] in TYPES[frame.value].packets


def elicit_ack(found: list[Node]) -> bool:
    return any(frame.name not in ("ACK", "PADDING", "CONNECTION_CLOSE") for frame in found)


def frames_in(data: bytes, start: int) -> Iterator[Node]:
    """The value of each is its type. Raises DecodeError."""
    while start < len(data):
        frame = Fields(data, start)
        if (code := varint(frame)) not in TYPES:
            raise UnknownFrame(start, f"holds a frame of the unknown type {code:#x}")
        name, _, read = TYPES[code]
        try:
            read(code, frame)
        except DecodeError as error:
            raise DecodeError(start, f"its {name} frame is malformed: {error.reason}") from None
        yield Node(name, "struct", code, start, frame.position, tuple(frame.nodes))
        start = frame.position


def values(frame: Node) -> dict[str, Any]:
    return {field.name: field.value for field in frame.children}


# Writing


def ack(ranges: list[range]) -> bytes:
    """The ranges go from the newest to the oldest. No delay is claimed."""
    frame = varints(0x02, ranges[0][-1], 0, len(ranges) - 1, len(ranges[0]) - 1)
    gaps = (varints(new.start - old.stop - 1, len(old) - 1) for new, old in pairwise(ranges))
    return frame + b"".join(gaps)


def crypto(offset: int, data: bytes) -> bytes:
    return varints(0x06, offset, len(data)) + data


def stream(number: int, offset: int, data: bytes, fin: bool) -> bytes:
    return varints(0x0E | fin, number, offset, len(data)) + data


def retire(sequence: int) -> bytes:
    return varints(0x19, sequence)


def path_response(challenge: Node) -> bytes:
    return b"\x1b" + bytes(values(challenge)["data"])


def close(error: int) -> bytes:
    return varints(TRANSPORT_CLOSE, error, 0, 0)


def application_close(error: int) -> bytes:
    return varints(TRANSPORT_CLOSE + 1, error, 0)
