"""The rules for streams and their limits (RFC 9000 §2 to §4, §19.4 to §19.14)."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from tlsreplay.protocol.problems import Problem, Problems, broken
from tlsreplay.sides import CLIENT, SERVER, SIDES, Side, peer_of
from tlsreplay.transport.quic.ledger import IN_HANDSHAKE, Ledger, Sent, Topic

_FROM_SENDER = "STREAM", "RESET_STREAM", "STREAM_DATA_BLOCKED"
_FROM_RECEIVER = "MAX_STREAM_DATA", "STOP_SENDING"
FRAMES = (*_FROM_SENDER, *_FROM_RECEIVER, "MAX_DATA", "MAX_STREAMS")
_UNIDIRECTIONAL = 2  # a bit of a stream's id
_MAX_STREAMS_UNI = 0x13
_MAX_DATA: Topic = ("MAX_DATA",)


def initiator(stream: int) -> Side:
    return SERVER if stream & 1 else CLIENT


class _Half:
    """What one side has sent on a stream."""

    def __init__(self) -> None:
        self.end = 0
        self.final_size: int | None = None
        self.last_data = -1  # the number of the packet
        self.furthest: Sent | None = None  # the first packet that took it to its end
        self.stop: Sent | None = None  # the peer's first STOP_SENDING
        self.reset: tuple[int, int] | None = None  # its first packet's number, and its error code
        self.parts: list[tuple[int, int, bytes]] = []  # offset, its packet's start, and data


class Streams:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._limits: dict[Side, dict[str, Any]] = {}
        self._halves: dict[tuple[Side, int], _Half] = defaultdict(_Half)
        self._total = dict.fromkeys(SIDES, 0)
        self._latest: dict[Side, Sent] = {}  # of the packets that count in the total

    def take_parameters(self, side: Side, values: dict[str, Any]) -> None:
        self._limits[side], tell = values, self._ledger.tell
        tell(side, IN_HANDSHAKE, _MAX_DATA, values.get("initial_max_data", 0))
        for way in "bidi", "uni":
            most = values.get(f"initial_max_streams_{way}", 0)
            tell(side, IN_HANDSHAKE, ("MAX_STREAMS", way), most)

    def take(self, sent: Sent, name: str, code: int, values: dict[str, Any]) -> Problems:
        """One of FRAMES."""
        side, number, tell = sent.sender, sent.number, self._ledger.tell
        if name == "MAX_DATA":
            tell(side, number, _MAX_DATA, values["maximum_data"])
        elif name == "MAX_STREAMS":
            way = "uni" if code == _MAX_STREAMS_UNI else "bidi"
            tell(side, number, (name, way), values["maximum_streams"])
        elif problems := list(self._stream_id(sent, name, values["stream_id"])):
            yield from problems
        elif name == "MAX_STREAM_DATA":
            tell(side, number, (name, values["stream_id"]), values["maximum_stream_data"])
        elif name == "STOP_SENDING":
            half = self._halves[sent.receiver, values["stream_id"]]
            half.stop = half.stop or sent
        elif name == "STREAM_DATA_BLOCKED":
            reset = self._halves[side, values["stream_id"]].reset
            if reset and reset[0] < number:
                text = f"is for stream {values['stream_id']}, which is reset by then"
                yield broken("quic-stream-reset", f"frames.{name}", text)
        else:
            yield from self._data(sent, name, values)

    def credit(self, side: Side, stream: int, sent: int, total: int) -> int | None:
        """How many more bytes a side may send on a stream. None if it may not open that."""
        told, peer = self._ledger.told, peer_of(side)
        way = "uni" if stream & _UNIDIRECTIONAL else "bidi"
        if initiator(stream) == side and told(peer, ("MAX_STREAMS", way)) <= stream // 4:
            return None
        most = max(told(peer, ("MAX_STREAM_DATA", stream)), self._initial_limit(side, stream))
        return min(most - sent, told(peer, _MAX_DATA) - total)

    def _initial_limit(self, sender: Side, stream: int) -> int:
        bidi = "bidi_remote" if initiator(stream) == sender else "bidi_local"
        name = f"initial_max_stream_data_{'uni' if stream & _UNIDIRECTIONAL else bidi}"
        return int(self._limits.get(peer_of(sender), {}).get(name, 0))

    def _stream_id(self, sent: Sent, name: str, stream: int) -> Problems:
        field, count, ledger = f"frames.{name}", stream // 4 + 1, self._ledger
        is_own, way = (
            initiator(stream) == sent.sender,
            "uni" if stream & _UNIDIRECTIONAL else "bidi",
        )
        if way == "uni" and is_own != (name in _FROM_SENDER):
            text = f"is for stream {stream}, on which only the {initiator(stream)} sends"
            yield broken("quic-stream-state", field, text)
        elif not is_own:
            if ledger.lacks(sent, ("opened", way), count):
                text = f"is for stream {stream}, which the {sent.receiver} has not opened"
                problem = broken("quic-stream-state", field, text)
                yield from ledger.need(sent, ("opened", way), count, problem)
        else:
            ledger.tell(sent.sender, sent.number, ("opened", way), count)
            if sent.receiver in self._limits and ledger.lacks(sent, ("MAX_STREAMS", way), count):
                text = f"opens stream {stream}, but the {sent.receiver} allows {{}} of its kind"
                problem = broken("quic-stream-limit", field, text)
                yield from ledger.need(sent, ("MAX_STREAMS", way), count, problem)

    def _data(self, sent: Sent, name: str, values: dict[str, Any]) -> Problems:
        stream, field = values["stream_id"], f"frames.{name}"
        half = self._halves[sent.sender, stream]
        if name == "STREAM":
            offset, data = values.get("offset", 0), values["stream_data"]
            end, half.last_data = offset + len(data), max(half.last_data, sent.number)
            half.parts.append((offset, sent.packet.start, data))
            last_data = self._ledger.last_data
            last_data[sent.sender] = max(last_data[sent.sender], sent.number)
        else:
            end, reset = values["final_size"], (sent.number, values["error_code"])
            if half.reset and half.reset[1] != reset[1]:
                yield broken("quic-stream-reset", field, "has another error code than before")
            half.reset = min(reset, half.reset or reset)
        if half.reset and half.reset[0] < half.last_data:
            text = f"packet {half.last_data} has data for stream {stream}, which is reset by then"
            yield broken("quic-stream-reset", field, text)
        is_final = name == "RESET_STREAM" or "fin" in values
        if half.final_size is not None and end > half.final_size:
            text = f"takes stream {stream} to {end} bytes, past its final size of {half.final_size}"
            yield broken("quic-final-size", field, text)
        elif is_final and end < half.end:
            text = f"ends stream {stream} at {end} bytes, though it has {half.end}"
            yield broken("quic-final-size", field, text)
        elif is_final:
            half.final_size = end
        growth, half.end = end - half.end, max(end, half.end)
        if growth > 0 or (not growth and half.furthest and sent.number < half.furthest.number):
            half.furthest = sent
        if growth > 0 and sent.receiver in self._limits:
            yield from self._flow_control(sent, field, stream, end, growth)

    def _flow_control(self, sent: Sent, field: str, stream: int, end: int, growth: int) -> Problems:
        ledger, topic = self._ledger, ("MAX_STREAM_DATA", stream)
        if ledger.lacks(sent, topic, end):
            ledger.tell(
                sent.receiver, IN_HANDSHAKE, topic, self._initial_limit(sent.sender, stream)
            )
            text = f"takes stream {stream} to {end} bytes, but the {sent.receiver} allows {{}}"
            yield from ledger.need(sent, topic, end, broken("quic-flow-control", field, text))
        total = self._total[sent.sender] = self._total[sent.sender] + growth
        latest = self._latest.get(sent.sender)
        latest = self._latest[sent.sender] = (
            latest if latest and latest.number > sent.number else sent
        )
        if ledger.lacks(sent, _MAX_DATA, total):
            text = f"takes all streams to {total} bytes, but the {sent.receiver} allows {{}}"
            problem = broken("quic-flow-control", "frames", text)
            yield from ledger.need(latest, _MAX_DATA, total, problem)

    def unstopped(self) -> Iterator[tuple[Side, int, Problem]]:
        """At the end. New data shows that a stream was still in the state "Send" (§3.5)."""
        for (sender, stream), half in self._halves.items():
            if half.stop and half.furthest and not half.reset:
                since = self._ledger.taken_by(half.stop)
                if since is not None and since < half.furthest.number:
                    text = f"has new data for stream {stream}, which STOP_SENDING has asked to end"
                    problem = broken("quic-stop-sending", "frames.STREAM", text)
                    yield sender, half.furthest.packet.start, problem

    def changed_copies(self) -> Iterator[tuple[Side, int, Problem]]:
        """At the end: the sender and the start of each packet whose data differs from another's."""
        for (sender, stream), half in self._halves.items():
            known_at, known_in, known = 0, 0, b""  # the part that reaches furthest
            for offset, start, data in sorted(half.parts):
                shared = known[offset - known_at : offset - known_at + len(data)]
                if not data.startswith(shared):
                    text = f"has other bytes for stream {stream} than an earlier packet"
                    yield (
                        sender,
                        max(start, known_in),
                        broken("copies-agree", "frames.STREAM", text),
                    )
                    break
                if len(data) > len(shared):
                    known_at, known_in, known = offset, start, data
