"""Read a whole transcript through a Conversation, and place each message in the file."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator
from pkgutil import resolve_name
from typing import TYPE_CHECKING, NamedTuple

from tlsreplay.formats.transcript import Flow, Transcript
from tlsreplay.protocol.conversation import Conversation
from tlsreplay.protocol.keys.secrets import Epoch
from tlsreplay.protocol.problems import Problem, broken, unchecked
from tlsreplay.protocol.rules.catalogue import RULES
from tlsreplay.protocol.state import TLS, Transport
from tlsreplay.sides import CLIENT, SERVER, SIDES, Side, peer_of
from tlsreplay.transport.events import Event, Fragment, ReceivedRecord, Unread
from tlsreplay.transport.protection import Plaintext
from tlsreplay.transport.stream import prelude
from tlsreplay.transport.stream.reader import StreamReader
from tlsreplay.wire import messages as m
from tlsreplay.wire.registry import ALERT, APPLICATION_DATA

if TYPE_CHECKING:
    from tlsreplay.transport.datagrams import DatagramReader

PLAIN_TEXT = "plain text"
_SEALED_ALERT_BYTES = 19  # in TLS 1.3: two bytes, the content type and a tag
_READERS = {"dtls": "DtlsReader", "quic": "QuicReader"}


class Place(NamedTuple):
    flow: int  # as its header numbers it
    line: int
    offset: int  # in the flow


class Positions:
    """From an offset in a sender's stream to a place in the file."""

    def __init__(self, transcript: Transcript) -> None:
        self._flows: dict[Side, list[Flow]] = {side: [] for side in SIDES}
        self._starts: dict[Side, list[int]] = {side: [0] for side in SIDES}
        for flow in transcript.flows:
            if flow.data:
                self._flows[flow.sender].append(flow)
                self._starts[flow.sender].append(self._starts[flow.sender][-1] + len(flow.data))

    def place(self, sender: Side, offset: int) -> Place:
        starts = self._starts[sender]
        offset = min(offset, starts[-1] - 1)
        index = bisect_right(starts, offset) - 1
        flow, offset = self._flows[sender][index], offset - starts[index]
        return Place(flow.number, flow.line_of(offset), offset)


class Entry:
    """One message of a transcript. A record that could not be opened is an `Unreadable`."""

    __slots__ = ("_positions", "event", "inner", "is_cut", "overtakes", "turn")

    def __init__(
        self, event: Event, positions: Positions, turn: Side | None, is_cut: bool = False
    ) -> None:
        self.is_cut = is_cut  # the file ends before the message or its record does
        self.event, self._positions = event, positions
        self.turn = turn  # whose handshake message was due when it was sent
        self.overtakes: Entry | None = None  # if it is illegal, what its peer had left unfinished
        self.inner: Entry | None = None  # of an ECH hello that was opened, the ClientHelloInner

    @property
    def after_handshake(self) -> bool:
        """Whether no handshake was under way when it was sent."""
        return self.turn is None

    @property
    def sender(self) -> Side:
        return self.event.sender

    @property
    def message(self) -> m.Message:
        return self.event.message

    @property
    def name(self) -> str:
        return self.event.name

    @property
    def epoch(self) -> Epoch:
        return self.event.fragments[-1].record.epoch

    @property
    def is_protected(self) -> bool:
        return self.epoch is not Epoch.PLAINTEXT

    @property
    def keys(self) -> str | None:
        """Which keys it is under, as far as the file shows. None if it is in the clear."""
        if self.event.fragments[-1].record.packet_header or self.name == "Initial packet":
            return self.epoch or "initial"
        # Only QUIC's headers name the keys. DTLS 1.3's have two bits of the epoch, and TLS's none.
        is_hidden = self.is_undecrypted and self.is_protected and not self.is_packet
        return Epoch.ENCRYPTED if is_hidden else self.epoch or None

    @property
    def is_packet(self) -> bool:
        """Whether it is one of QUIC's."""
        return self.name.endswith(" packet")

    @property
    def is_undecrypted(self) -> bool:
        """Whether it is a record that could not be opened."""
        return self.event.unread is Unread.CIPHERTEXT

    @property
    def follows_tls(self) -> bool:
        """Whether it is plain text after both close_notify alerts."""
        return self.event.subject == PLAIN_TEXT

    @property
    def is_incidental(self) -> bool:
        return self.event.is_incidental

    @property
    def is_fatal_alert(self) -> bool:
        """In TLS 1.3 an error alert is fatal at any level (RFC 8446 §6)."""
        if not isinstance(self.message, m.Alert):
            return False
        rules = (problem.rule for problem in self.event.problems)
        return self.message.fatal or RULES["error-alert-fatal"] in rules

    @property
    def is_undecrypted_alert(self) -> bool:
        """Whether it is such a record, and its type or else its size is that of an alert."""
        if not self.is_undecrypted or self.is_incidental:
            return False
        plain = self.event.fragments[0].record.plain
        if self.epoch is Epoch.ENCRYPTED and plain.content_type != APPLICATION_DATA:
            return plain.content_type == ALERT
        return len(plain.data) <= _SEALED_ALERT_BYTES

    @property
    def flow(self) -> int:
        return self.place().flow

    @property
    def flows(self) -> set[int]:
        """Those in which its records start. In DTLS and QUIC, its datagrams."""
        starts = {fragment.record.start for fragment in self.event.fragments}
        return {self._positions.place(self.sender, start).flow for start in starts}

    @property
    def line(self) -> int:
        return self.place().line

    def place(self, offset: int = 0) -> Place:
        """Where a byte of the encoded message stands in the file."""
        return self._positions.place(self.sender, self.event.stream_offset(offset))

    def place_of(self, problem: Problem) -> Place:
        if problem.field:
            return self.place(self.message.layout().find(problem.field).start)
        return self.place(self.event.offset)

    def __repr__(self) -> str:
        return f"<{self.sender} {self.name} at line {self.line}>"


def stream_data(entries: Iterable[Entry], sender: Side) -> dict[int, bytearray]:
    """What a side sent on each QUIC stream. Repeated bytes are there once, and lost ones not."""
    parts = (part for entry in entries if entry.sender == sender for part in entry.event.streams)
    streams: dict[int, bytearray] = {}
    ends: dict[int, int] = {}
    for stream, offset, data in sorted(parts):
        end = ends.get(stream, 0)
        streams.setdefault(stream, bytearray()).extend(data[max(0, end - offset) :])
        ends[stream] = max(end, offset + len(data))
    return streams


def transport_of(transcript: Transcript) -> Transport:
    if not transcript.flows or prelude.starts_as_tls(transcript.flows[0].data):
        return TLS
    from tlsreplay.transport.recognition import transport_name  # TLS is to load nothing of these

    name = transport_name(flow.data for flow in transcript.flows)
    return TLS if name == TLS.name else _datagram_reader(name).transport


def _datagram_reader(name: str) -> "type[DatagramReader]":
    """Each is imported only for a file that needs it."""
    reader: type[DatagramReader] = resolve_name(
        f"tlsreplay.transport.{name}.reader:{_READERS[name]}"
    )
    return reader


def with_inner_hellos(entries: Iterable[Entry]) -> list[Entry]:
    return [each for entry in entries for each in (entry, entry.inner) if each]


def read(transcript: Transcript, conversation: Conversation) -> tuple[list[Entry], list[Entry]]:
    """Every message in order, and then what either side began but did not finish."""
    name = conversation.handshake.transport.name
    starts_with_alert = any(flow.data[:1] == bytes([ALERT]) for flow in transcript.flows[:1])
    if _missing_side(transcript) == CLIENT and not starts_with_alert:
        conversation.report_one_direction(CLIENT)
    if name == TLS.name:
        return _read_streams(transcript, conversation)
    return _read_datagrams(transcript, _datagram_reader(name)(conversation))


def _missing_side(transcript: Transcript) -> Side | None:
    """A capture may hold one direction only."""
    senders = {flow.sender for flow in transcript.flows if flow.data}
    return peer_of(senders.pop()) if len(senders) == 1 else None


def _read_datagrams(
    transcript: Transcript, reader: "DatagramReader"
) -> tuple[list[Entry], list[Entry]]:
    positions, seen = Positions(transcript), []
    turn: Side | None = CLIENT
    lacks_server = _missing_side(transcript) == SERVER
    for event in reader.read(transcript.flows):
        seen.append((event, turn))
        if lacks_server and isinstance(event.message, m.ClientHello):
            reader.conversation.report_one_direction(SERVER)
        if not event.is_incidental:
            due = reader.conversation.cursor.due
            turn = due.sender if due else None
    entries = [Entry(reader.judged(event), positions, then) for event, then in seen]
    if _missing_side(transcript) and (reason := reader.conversation.abandoned):
        # What looks wrong may follow from a Retry or a version that the other side sent.
        for entry in entries:
            is_wrong = any(problem.is_violation for problem in entry.event.problems)
            if is_wrong and not isinstance(entry.message, m.ClientHello):
                entry.event = entry.event._replace(problems=[reason])
    return entries, [Entry(event, positions, turn, is_cut=True) for event in reader.leftovers()]


def _read_streams(
    transcript: Transcript, conversation: Conversation
) -> tuple[list[Entry], list[Entry]]:
    positions = Positions(transcript)
    plain = _prelude_sizes(transcript)
    receivers = {side: StreamReader(conversation, side, sum(plain.get(side, ()))) for side in SIDES}
    offsets = dict.fromkeys(SIDES, 0)
    entries, all_legal, missing = [], True, _missing_side(transcript)
    turn: Side | None = CLIENT
    for flow in transcript.flows:
        sender = flow.sender
        size = plain[sender].pop(0) if plain.get(sender) else 0
        if size:
            event = plain_text_event(sender, flow.data[:size], offsets[sender])
            offsets[sender] += size
            entries.append(Entry(event, positions, turn))
        for event in receivers[sender].feed(flow.data[size:]):
            entries.append(Entry(event, positions, turn))
            if missing == SERVER and isinstance(event.message, m.ClientHello | m.SSLv2ClientHello):
                conversation.report_one_direction(SERVER)
            if event.problems and all_legal and any(p.kind == "illegal" for p in event.problems):
                all_legal = False
                if leftover := receivers[peer_of(sender)].leftover():
                    entries[-1].overtakes = Entry(leftover, positions, turn)
            due = conversation.cursor.due
            turn = due.sender if due else None
    leftovers = list(filter(None, (receivers[side].leftover() for side in SIDES)))
    if plain and not leftovers and all(isinstance(entry.message, m.Prelude) for entry in entries):
        _blame_prelude(entries, conversation)
    return entries, [Entry(event, positions, turn, is_cut=True) for event in leftovers]


def _prelude_sizes(transcript: Transcript) -> dict[Side, list[int]]:
    """How many bytes of each of a side's first flows come before the ClientHello."""
    flows = [flow for flow in transcript.flows if flow.data]
    if not flows or prelude.starts_as_tls(flows[0].data):
        return {}
    sizes: dict[Side, list[int]] = {side: [] for side in SIDES}
    is_wrapped = prelude.starts_as_tds(flows[0].data)
    for flow in transcript.flows:
        start = prelude.find_hello(flow.data) if flow.sender == CLIENT and not is_wrapped else None
        sizes[flow.sender].append(len(flow.data) if start is None else start)
        if start is not None:
            break
    return sizes


def plain_text_event(sender: Side, data: bytes, start: int) -> Event:
    record = ReceivedRecord(start, start, start + len(data), Plaintext(0, 0, data))
    return Event(sender, m.Prelude(data), (Fragment(record, 0, len(data)),), [])


def _blame_prelude(entries: list[Entry], conversation: Conversation) -> None:
    """With no ClientHello after it, plain text is no prelude."""
    texts: Iterator[Entry] = (entry for entry in entries if entry.sender == CLIENT)
    entry = next(texts, entries[0])
    if prelude.starts_as_tds(entry.message.encode()):
        text = "this is SQL Server's TDS, which wraps the handshake in packets of its own"
        advice = "to unwrap it, `export` this file and `import` that capture with --keylog"
        entry.event.problems.append(unchecked(f"{text}; {advice}"))
        return
    has_hello = any(prelude.holds_server_hello(each.message.encode()) for each in entries)
    if has_hello and conversation.abandoned:  # the client's direction is missing
        entry.event.problems.append(conversation.abandoned)
        return
    text = prelude.describe_plaintext(entry.message.encode())
    entry.event.problems.append(broken("record-header", None, f"{text}; no ClientHello follows"))
