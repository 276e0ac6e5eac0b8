"""What the packets that have opened say, and the rules that they break.

Each packet goes through `take`, whichever side has sent it. `judged` adds what only the end of a
recording can show.
"""

from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from typing import Any

from tlsreplay import limits
from tlsreplay.errors import Unsupported
from tlsreplay.protocol.conversation import Conversation
from tlsreplay.protocol.problems import Problem, Problems, broken, note
from tlsreplay.protocol.rules import checks
from tlsreplay.sides import CLIENT, SERVER, SIDES, Side, peer_of
from tlsreplay.transport.events import Event, Fragment, ReceivedRecord, StreamPart
from tlsreplay.transport.protection import Plaintext
from tlsreplay.transport.quic import frames, headers, rules
from tlsreplay.transport.quic.attempts import Attempts
from tlsreplay.transport.quic.closing import Closing
from tlsreplay.transport.quic.established import Established
from tlsreplay.transport.quic.handshake import EPOCHS, CryptoStreams
from tlsreplay.transport.quic.ledger import Ledger, Sent
from tlsreplay.transport.quic.messages import ConnectionClose, OpenedPacket
from tlsreplay.transport.quic.packets import TAG_BYTES, Kind, Packet
from tlsreplay.transport.quic.protection import Unprotected
from tlsreplay.transport.quic.spaces import Space
from tlsreplay.transport.quic.timing import Timing
from tlsreplay.transport.reassembly import Reassembly
from tlsreplay.wire import messages as m
from tlsreplay.wire.codec import DecodeError, Node
from tlsreplay.wire.quic import PARAMETERS
from tlsreplay.wire.registry import HANDSHAKE, QUIC_V1

_SERVER_ONLY = "NEW_TOKEN", "HANDSHAKE_DONE"


class QuicState:
    def __init__(
        self, conversation: Conversation, attempts: Attempts, own: Side | None = None
    ) -> None:
        """`own` is the side of a live endpoint, whose own packets are all known."""
        self.conversation, self.attempts = conversation, attempts
        self.crypto = CryptoStreams(conversation, self._check, is_live=own is not None)
        self._own = own
        self.version = QUIC_V1  # the negotiated one, once there is a ServerHello
        self.closed_at: int | None = None
        self.is_refused = False
        self.first: dict[Side, Packet] = {}  # each side's first Initial packet that counts
        self._spaces: dict[tuple[Side, Kind], Space] = defaultdict(Space)
        spaces = {side: self.space(side, Kind.ONE_RTT) for side in SIDES}
        self.ledger = Ledger(spaces, own)
        self.established = Established(conversation, self.ledger, spaces)
        self.ids, self.parameters = self.established.ids, self.established.parameters
        self.timing = Timing(conversation, self._spaces)
        self._closing = Closing(self.ledger, spaces)
        self._times: dict[tuple[Side, int], int] = {}  # of the packets with an ACK, by their start
        self._before_retry = Reassembly()
        self._last_before_retry = -1  # a packet number
        self._frames = 0

    def space(self, sender: Side, kind: Kind) -> Space:
        return self._spaces[sender, Kind.ONE_RTT if kind is Kind.ZERO_RTT else kind]

    def close(self, time: int) -> None:
        self.closed_at = min(time, self.closed_at or time)

    def catch_up(self) -> None:
        """With the messages that a live endpoint has sent, which did not come through here."""
        h = self.conversation.first
        self.crypto.keep_keys()
        if CLIENT not in self.parameters and h.get(SERVER, m.ServerHello):
            self._take_parameters(CLIENT, h.client_hello)
        if SERVER not in self.parameters and (message := h.get(SERVER, m.EncryptedExtensions)):
            self._take_parameters(SERVER, message)
            self.established.settle_early_data()

    def take(self, time: int, packet: Packet, opened: Unprotected) -> list[Event]:
        """The packet's event, and that of a CONNECTION_CLOSE in it. Raises Unsupported."""
        sender, size = packet.sender, len(opened.data)
        plain = Plaintext(HANDSHAKE, packet.version or self.version, opened.data)
        end = packet.start + size + TAG_BYTES
        epoch = EPOCHS[packet.kind]
        record = ReceivedRecord(packet.start, packet.start, end, plain, epoch, opened.frames_at)
        found, problems = self._frames_of(packet, opened)
        problems[:0] = self._header_problems(packet, opened, frames.elicit_ack(found))
        whole = (Fragment(record, 0, size),)
        event = Event(sender, OpenedPacket(packet, opened), whole, problems, is_incidental=True)
        if not self._counts(packet):
            self._set_aside(packet, opened, record, found)
            return [event]
        sent = Sent(packet, opened.number)
        problems += self.space(sender, packet.kind).add(time, packet, opened)
        parts, closes = [], []
        for frame in found:
            values = frames.values(frame)
            if frame.name == "STREAM":
                offset = values.get("offset", 0)
                parts.append(StreamPart(values["stream_id"], offset, values["stream_data"]))
            elif frame.name == "ACK":
                self._times[sender, packet.start] = time
                ranges = frames.acknowledged(frame, opened.data)
                self.space(sent.receiver, packet.kind).acknowledge(time, ranges, opened.number)
            elif frame.name == "CRYPTO" and sender != self._own:  # which has taken its own messages
                offset, data = values["offset"], _crypto_data(record, frame)
                problems += self.crypto.add(sender, packet.kind, offset, data)
            elif frame.name == "CONNECTION_CLOSE":
                closes += self._close_events(time, sender, record, frame)
                problems += rules.of_close(packet.kind, values)
        if packet.kind in (Kind.ZERO_RTT, Kind.ONE_RTT):
            self.established.take(sent, opened, found, problems)
        problems += self._id_problems(sent, opened)
        self.timing.take(packet, found)
        self._closing.take(sent, found)
        return [event._replace(streams=tuple(parts)), *closes]

    def _counts(self, packet: Packet) -> bool:
        """False for one of an abandoned attempt, or one that RFC 9000 §7.2 has discarded."""
        if packet.kind is not Kind.INITIAL:
            return True
        if self.attempts.is_abandoned(packet):
            return False
        if packet.sender not in self.first:
            self.first[packet.sender] = packet
            self.ids.issue(packet.sender, 0, packet.source, None)
        self.ids.allow(packet.sender, packet.source)  # its peer may have had another one first
        return packet.source == self.first[packet.sender].source

    def _set_aside(
        self, packet: Packet, opened: Unprotected, record: ReceivedRecord, found: list[Node]
    ) -> None:
        """Keep what a Retry answers, to compare the next attempt with."""
        first = self.attempts.before_retry
        if first and (packet.version, packet.destination) == (first.version, first.destination):
            self._last_before_retry = max(self._last_before_retry, opened.number)
            for frame in found:
                if frame.name == "CRYPTO":
                    self._before_retry.add(frame.children[0].value, _crypto_data(record, frame))

    def _header_problems(self, packet: Packet, opened: Unprotected, elicits_ack: bool) -> Problems:
        attempts = self.attempts
        yield from headers.of_packet(packet, opened, self.version, elicits_ack)
        if not opened.data[0] & headers.FIXED_BIT:
            receivers = self.parameters.get(peer_of(packet.sender))
            yield from headers.cleared_fixed_bit(packet, attempts, receivers)
        if packet.kind is not Kind.INITIAL or packet.sender == SERVER:
            return
        if (original := attempts.before_retry or attempts.last) and packet.start == original.start:
            yield from headers.of_first_packet(packet, attempts)
        if not attempts.is_abandoned(packet):
            yield from headers.of_client_initial(packet, attempts)
            if attempts.followed_retry and opened.number <= self._last_before_retry:
                text = f"is {opened.number}, though {self._last_before_retry} came before the Retry"
                yield broken("quic-retry-numbers", "packet_number", text)

    def _id_problems(self, sent: Sent, opened: Unprotected) -> Problems:
        packet, chosen = sent.packet, self.attempts.last
        first, destination = self.first.get(sent.sender), headers.destination_of(packet, opened)
        if packet.kind is Kind.HANDSHAKE and first and packet.source != first.source:
            text = "is not that of its sender's Initial packets"
            yield broken("quic-source-id", "source_connection_id", text)
        may_be_unanswered = sent.sender == CLIENT and packet.kind in (Kind.INITIAL, Kind.ZERO_RTT)
        if not (may_be_unanswered and chosen and destination == chosen.destination):
            yield from self.ids.destination(sent, destination)

    def _frames_of(self, packet: Packet, opened: Unprotected) -> tuple[list[Node], list[Problem]]:
        """Those that may stand there."""
        found: list[Node] = []
        problems: dict[str, Problem] = {}
        if opened.frames_at == len(opened.data):
            return [], [broken("quic-frame-encoding", None, "holds no frame")]
        try:
            for frame in frames.frames_in(opened.data, opened.frames_at):
                self._count(frame)
                is_servers = frame.name in _SERVER_ONLY and packet.sender == CLIENT
                if opened.data[frame.start] != frame.value:
                    text = "its type is not in the shortest encoding"
                    problems[""] = broken("quic-frame-type", f"frames.{frame.name}", text)
                if frames.may_hold(packet.kind, frame) and not is_servers:
                    found.append(frame)
                elif frame.name not in problems:
                    text = f"is not allowed in the {packet.sender}'s {packet.kind} packets"
                    problems[frame.name] = broken("quic-frame-place", f"frames.{frame.name}", text)
        except DecodeError as error:
            self.space(packet.sender, packet.kind).undecoded.add(opened.number)
            problem = broken("quic-frame-encoding", "frames", error.reason)
            if isinstance(error, frames.UnknownFrame) and self._may_be_extension(packet):
                problem = note(f"{error.reason}, so the rest of it is not decoded", "frames")
            return found, [*problems.values(), problem]
        return found, list(problems.values())

    def _may_be_extension(self, packet: Packet) -> bool:
        """Whether its receiver may have announced one, in a parameter that we do not know."""
        if packet.kind not in (Kind.ZERO_RTT, Kind.ONE_RTT):
            return False
        if (sent := self.parameters.get(peer_of(packet.sender))) is None:
            return True
        return any(not name.startswith("GREASE") for name in sent.keys() - PARAMETERS.codes.keys())

    def _count(self, frame: Node) -> None:
        self._frames += 1 + (frame.children[2].value if frame.name == "ACK" else 0)
        if self._frames > limits.QUIC_FRAMES:
            raise Unsupported(
                f"the conversation is over the limit of {limits.QUIC_FRAMES} frames and ACK ranges"
            )

    def _close_events(
        self, time: int, sender: Side, record: ReceivedRecord, frame: Node
    ) -> list[Event]:
        """Timing decides at which levels and how often it is sent, so only the first counts."""
        close = ConnectionClose(record.plain.data, frame)
        is_news = self.closed_at is None or (close.fatal and not self.is_refused)
        self.is_refused |= close.fatal
        self.close(time)
        place = (Fragment(record, frame.start, frame.end),)
        if not is_news:
            return []
        # An alert shows what is wrong with a hello that it refuses.
        problems = checks.of(self.conversation.first, sender, close.alert) if close.alert else ()
        return [Event(sender, close, place, [p for p in problems if p.earlier])]

    def _check(self, event: Event) -> list[Problem]:
        sender, message, h = event.sender, event.message, self.conversation.first
        if isinstance(message, m.ServerHello):
            self.version = event.fragments[-1].record.plain.version
        if CLIENT not in self.first:
            return []
        ids = rules.Headers(self.first, self.attempts.before_retry, self.version)
        problems = list(rules.of_message(h, sender, message, ids))
        if isinstance(message, m.ClientHello) and not h.retry:
            earlier = self._before_retry.data
            if earlier != message.encode()[: len(earlier)]:
                problems.append(broken("quic-retry-hello", None, "is not the one before the Retry"))
        if isinstance(message, m.ServerHello) and h.get(CLIENT, m.ClientHello):
            self._take_parameters(CLIENT, h.client_hello)  # with ECH, only now is it known which
        elif isinstance(message, m.EncryptedExtensions) and sender == SERVER and h.version:
            self._take_parameters(SERVER, message)
            problems += rules.remembered_limits(h, self.conversation.keys, message)
            self.established.settle_early_data()
        return problems

    def _take_parameters(
        self, sender: Side, message: m.ClientHello | m.EncryptedExtensions
    ) -> None:
        values: dict[str, Any] = {n: node.value for n, node in rules.parameters_of(message).items()}
        if values:
            self.established.take_parameters(sender, values)

    def judged(self, event: Event) -> Event:
        """For an event that opened, once the whole conversation has been read."""
        if not isinstance(message := event.message, OpenedPacket):
            return event
        packet = message.packet
        if packet.kind is Kind.ZERO_RTT and not self.conversation.first.early_data_accepted:
            return event._replace(streams=())
        event.problems.extend(self._in_hindsight.get((packet.sender, packet.start), ()))
        absences = self.space(peer_of(packet.sender), packet.kind).absences
        if absences and absences[0] == self._times.get((packet.sender, packet.start)):
            event.problems.append(note("acknowledges a packet that is missing", "frames.ACK"))
        return event

    @cached_property
    def _in_hindsight(self) -> dict[tuple[Side, int], list[Problem]]:
        """By the sender and the start of a packet."""
        problems = defaultdict(list)
        for sender, start, problem in self._settled():
            problems[sender, start].append(problem)
        return problems

    def _settled(self) -> Iterator[tuple[Side, int, Problem]]:
        ended_well = self.closed_at is not None and not self.is_refused
        yield from self.established.settled(ended_well)
        yield from self.timing.settled()
        yield from self._closing.settled()


def _crypto_data(record: ReceivedRecord, frame: Node) -> Fragment:
    return Fragment(record, frame.end - len(frame.children[1].value), frame.end)
