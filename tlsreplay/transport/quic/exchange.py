"""As much of streams as requests and their answers need.

A client sends each request on a stream of its own, and ends that. A server allows one such stream
at a time, answers on it, and ends it once the client has. To the script, all is one run of bytes.
"""

from collections import defaultdict, deque
from typing import Any

from tlsreplay import limits
from tlsreplay.sides import CLIENT, SERVER, Side
from tlsreplay.transport.events import Fragment
from tlsreplay.transport.quic import frames, http3
from tlsreplay.transport.quic.connection import QuicState
from tlsreplay.transport.quic.packets import Kind
from tlsreplay.transport.quic.writer import PacketWriter, Payload
from tlsreplay.transport.reassembly import Reassembly
from tlsreplay.wire.quic import varints

_CONTROL_STREAM = {CLIENT: 2, SERVER: 3}
_MAX_STREAMS_BIDI = 0x12
_FRAME_HEADER_BYTES = 25


class _Stream:
    def __init__(self) -> None:
        self.received, self.taken = Reassembly(), 0
        self.final_size: int | None = None
        self.sent = 0
        self.has_answer = self.is_finished = False  # from us

    @property
    def is_whole(self) -> bool:
        return len(self.received.data) == self.final_size


class Exchange:
    def __init__(self, side: Side) -> None:
        self._side = side
        self.is_http3 = False
        self._streams: dict[int, _Stream] = defaultdict(_Stream)
        self._current = -4 if side == CLIENT else 0  # the stream of the latest request
        self._total = 0  # of the bytes that we have sent
        # Each a stream, data, whether that ends it, and a payload that its frames are put into.
        self.unsent: deque[tuple[int, memoryview, bool, Payload]] = deque()

    def receive(self, values: dict[str, Any], place: Fragment) -> bytes:
        """What a STREAM frame adds to the peer's data. Raises Unsupported."""
        if (number := values["stream_id"]) % 4:
            return b""  # only a client's bidirectional streams hold requests and answers
        stream, offset = self._streams[number], values.get("offset", 0)
        stream.received.add(offset, place)
        if "fin" in values:
            stream.final_size = offset + len(values["stream_data"])
        self._current = max(self._current, number)
        data = bytes(stream.received.data[stream.taken :])
        data, size = http3.content(data, not stream.taken) if self.is_http3 else (data, len(data))
        stream.taken += size
        return data

    def send(self, data: bytes, template: Payload, host: bytes) -> None:
        if self.is_http3 and (control := _CONTROL_STREAM[self._side]) not in self._streams:
            self._add(control, http3.CONTROL_STREAM, False, Payload(template.kind, b""))
        if self._side == CLIENT:
            self._current += 4
            request = http3.request(data, host) if self.is_http3 else data
            self._add(self._current, request, True, template)
        elif not (stream := self._streams[self._current]).is_finished:
            answer = http3.response(data, not stream.has_answer) if self.is_http3 else data
            stream.has_answer = True
            self._add(self._current, answer, False, template)

    def end_answer(self, even_if_open: bool = False) -> None:
        """A server ends its answer once the request is whole, and lets the client ask again."""
        stream = self._streams.get(self._current)
        if self._side == CLIENT or not stream or stream.is_finished or not stream.has_answer:
            return
        if stream.is_whole or even_if_open:
            more = varints(_MAX_STREAMS_BIDI, self._current // 4 + 2)
            self._add(self._current, b"", True, Payload(Kind.ONE_RTT, more))

    def _add(self, stream: int, data: bytes, fin: bool, template: Payload) -> None:
        self._streams[stream].is_finished = fin
        self.unsent.append((stream, memoryview(data), fin, template))

    def write(self, writer: PacketWriter, state: QuicState) -> None:
        """Queue what the peer's limits allow. Early data goes by none, since it is small."""
        while self.unsent and writer.unacknowledged < limits.QUIC_IN_FLIGHT:
            number, data, fin, template = self.unsent[0]
            stream = self._streams[number]
            room = max(1, writer.room(template.kind) - len(template.frames) - _FRAME_HEADER_BYTES)
            if template.kind is Kind.ONE_RTT:
                credit = state.established.streams.credit(
                    self._side, number, stream.sent, self._total
                )
                if credit is None or (data and credit <= 0):
                    return
                room = min(room, credit)
            part, rest = data[:room], data[room:]
            frame = frames.stream(number, stream.sent, bytes(part), fin and not rest)
            writer.queue.append(template._replace(frames=template.frames + frame))
            stream.sent, self._total = stream.sent + len(part), self._total + len(part)
            self.unsent.popleft()
            if rest:
                self.unsent.appendleft((number, rest, fin, template._replace(frames=b"")))
