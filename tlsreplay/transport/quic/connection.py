"""What the packets that have opened say: frames, connection ids and acknowledgements."""

from collections import defaultdict

from tlsreplay import limits
from tlsreplay.errors import Unsupported
from tlsreplay.protocol.conversation import Conversation
from tlsreplay.protocol.problems import Problem, Problems, broken, note
from tlsreplay.sides import CLIENT, SERVER, SIDES, Side, peer_of
from tlsreplay.transport.events import Event, Fragment, ReceivedRecord, StreamPart
from tlsreplay.transport.protection import Plaintext
from tlsreplay.transport.quic import frames, rules
from tlsreplay.transport.quic.attempts import Attempts
from tlsreplay.transport.quic.handshake import EPOCHS, CryptoStreams
from tlsreplay.transport.quic.messages import ConnectionClose, OpenedPacket
from tlsreplay.transport.quic.packets import SMALLEST_DATAGRAM, TAG_BYTES, Kind, Packet
from tlsreplay.transport.quic.protection import Unprotected
from tlsreplay.transport.quic.spaces import Space
from tlsreplay.transport.reassembly import Reassembly
from tlsreplay.wire import messages as m
from tlsreplay.wire.codec import DecodeError, Node
from tlsreplay.wire.quic import PARAMETERS
from tlsreplay.wire.registry import HANDSHAKE, QUIC_V1, QUIC_VERSIONS

_SERVER_ONLY = "NEW_TOKEN", "HANDSHAKE_DONE"


class QuicState:
    def __init__(self, conversation: Conversation, attempts: Attempts) -> None:
        self.conversation, self.attempts = conversation, attempts
        self.crypto = CryptoStreams(conversation, self._check)
        self.version = QUIC_V1  # the negotiated one, once there is a ServerHello
        self.closed_at: int | None = None
        self.is_refused = False
        # Each by the side that issued them.
        self.ids: dict[Side, dict[bytes, None]] = {side: {} for side in SIDES}
        self.id_sizes: dict[Side, set[int]] = {side: set() for side in SIDES}
        self.reset_tokens: dict[Side, set[bytes]] = {side: set() for side in SIDES}
        self._first: dict[Side, Packet] = {}
        self._has_extensions = dict.fromkeys(SIDES, True)  # until its parameters show otherwise
        self._spaces: dict[tuple[Side, Kind], Space] = defaultdict(Space)
        self._times: dict[tuple[Side, int], int] = {}  # of the packets with an ACK, by their start
        self._before_retry = Reassembly()
        self._frames = 0

    def space(self, sender: Side, kind: Kind) -> Space:
        return self._spaces[sender, Kind.ONE_RTT if kind is Kind.ZERO_RTT else kind]

    def close(self, time: int) -> None:
        self.closed_at = min(time, self.closed_at or time)

    def take(self, time: int, packet: Packet, opened: Unprotected) -> list[Event]:
        """The packet's event, and that of a CONNECTION_CLOSE in it. Raises Unsupported."""
        sender, size = packet.sender, len(opened.data)
        plain = Plaintext(HANDSHAKE, packet.version or self.version, opened.data)
        end = packet.start + size + TAG_BYTES
        epoch = EPOCHS[packet.kind]
        record = ReceivedRecord(packet.start, packet.start, end, plain, epoch, opened.frames_at)
        found, problems = self._frames_of(packet, opened)
        problems[:0] = self._header_problems(packet, opened)
        whole = (Fragment(record, 0, size),)
        event = Event(sender, OpenedPacket(packet, opened), whole, problems, is_incidental=True)
        if not self._counts(packet):
            self._set_aside(packet, record, found)
            return [event]
        problems += self.space(sender, packet.kind).add(time, opened)
        parts, closes = [], []
        for frame in found:
            values = frames.values(frame)
            if frame.name == "STREAM":
                offset = values.get("offset", 0)
                parts.append(StreamPart(values["stream_id"], offset, values["stream_data"]))
            elif frame.name == "ACK":
                self._times[sender, packet.start] = time
                ranges = frames.acknowledged(frame, opened.data)
                self.space(peer_of(sender), packet.kind).acknowledge(time, ranges)
            elif frame.name == "CRYPTO":
                offset, data = values["offset"], _crypto_data(record, frame)
                problems += filter(None, [self.crypto.add(sender, packet.kind, offset, data)])
            elif frame.name == "NEW_CONNECTION_ID":
                self._issue(sender, values["connection_id"], values["stateless_reset_token"])
            elif frame.name == "CONNECTION_CLOSE":
                closes += self._close_events(time, sender, record, frame)
        return [event._replace(streams=tuple(parts)), *closes]

    def _counts(self, packet: Packet) -> bool:
        """False for one of an abandoned attempt, or one that RFC 9000 §7.2 has discarded."""
        if packet.kind is not Kind.INITIAL:
            return True
        if self.attempts.is_abandoned(packet):
            return False
        if packet.sender not in self._first:
            self._first[packet.sender] = packet
            self._issue(packet.sender, packet.source)
        return packet.source == self._first[packet.sender].source

    def _set_aside(self, packet: Packet, record: ReceivedRecord, found: list[Node]) -> None:
        """Keep the ClientHello that a Retry answers, to compare the next one with."""
        first = self.attempts.before_retry
        if first and (packet.version, packet.destination) == (first.version, first.destination):
            for frame in found:
                if frame.name == "CRYPTO":
                    self._before_retry.add(frame.children[0].value, _crypto_data(record, frame))

    def _issue(self, sender: Side, connection_id: bytes, token: bytes | None = None) -> None:
        self.ids[sender][connection_id] = None
        self.id_sizes[sender].add(len(connection_id))
        if token:
            self.reset_tokens[sender].add(token)

    def _header_problems(self, packet: Packet, opened: Unprotected) -> Problems:
        kind, size = packet.kind, len(packet.datagram.data)
        if opened.data[0] & (0x18 if kind is Kind.ONE_RTT else 0x0C):
            yield broken("quic-header", "flags", "its reserved bits are not 0")
        if packet.token and packet.sender == SERVER:
            yield broken("quic-header", "token", "is not empty")
        if kind is Kind.HANDSHAKE and packet.version != self.version:
            text = f"is not the negotiated {QUIC_VERSIONS.name(self.version)}"
            yield broken("quic-version", "version", text)
        if kind is not Kind.INITIAL or packet.sender == SERVER:
            return
        if size < SMALLEST_DATAGRAM:
            yield broken("quic-initial-size", None, f"its datagram has only {size} bytes")
        retry, last = self.attempts.followed_retry, self.attempts.last
        if retry and last and packet.start == last.start:
            if packet.token != retry.token:
                yield broken("quic-retry", "token", "is not that of the Retry packet")
            if packet.source != retry.destination:
                yield broken("quic-retry", "source_connection_id", "has changed since the Retry")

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
                if frames.may_hold(packet.kind, frame) and not is_servers:
                    found.append(frame)
                elif frame.name not in problems:
                    text = f"is not allowed in the {packet.sender}'s {packet.kind} packets"
                    problems[frame.name] = broken("quic-frame-place", f"frames.{frame.name}", text)
        except DecodeError as error:
            problem = broken("quic-frame-encoding", "frames", error.reason)
            if isinstance(error, frames.UnknownFrame) and self._may_be_extension(packet):
                problem = note(f"{error.reason}, so the rest of it is not decoded", "frames")
            return found, [*problems.values(), problem]
        return found, list(problems.values())

    def _may_be_extension(self, packet: Packet) -> bool:
        is_data = packet.kind in (Kind.ZERO_RTT, Kind.ONE_RTT)
        return is_data and self._has_extensions[peer_of(packet.sender)]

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
        return [Event(sender, close, place, [])] if is_news else []

    def _check(self, event: Event) -> list[Problem]:
        sender, message = event.sender, event.message
        if isinstance(message, m.ServerHello):
            self.version = event.fragments[-1].record.plain.version
        if CLIENT not in self._first:
            return []
        headers = rules.Headers(self._first, self.attempts.before_retry, self.version)
        problems = list(rules.of_message(self.conversation.first, sender, message, headers))
        if isinstance(message, m.ClientHello) and not self.conversation.first.retry:
            earlier = self._before_retry.data
            if earlier != message.encode()[: len(earlier)]:
                problems.append(broken("quic-retry-hello", None, "is not the one before the Retry"))
        if isinstance(message, m.ClientHello | m.EncryptedExtensions) and (
            sent := rules.parameters_of(message)
        ):
            self._take_parameters(sender, sent)
        return problems

    def _take_parameters(self, sender: Side, sent: dict[str, Node]) -> None:
        unknown = sent.keys() - PARAMETERS.codes.keys()
        self._has_extensions[sender] = any(not name.startswith("GREASE") for name in unknown)
        if token := sent.get("stateless_reset_token"):
            self.reset_tokens[sender].add(token.value)
        if (node := sent.get("preferred_address")) and (address := rules.preferred(node.value)):
            self._issue(sender, *address)

    def judged(self, event: Event) -> Event:
        """For an event that opened, once the whole conversation has been read."""
        if not isinstance(message := event.message, OpenedPacket):
            return event
        packet = message.packet
        if packet.kind is Kind.ZERO_RTT and not self.conversation.first.early_data_accepted:
            return event._replace(streams=())
        absences = self.space(peer_of(packet.sender), packet.kind).absences
        if absences and absences[0] == self._times.get((packet.sender, packet.start)):
            event.problems.append(note("acknowledges a packet that is missing", "frames.ACK"))
        return event


def _crypto_data(record: ReceivedRecord, frame: Node) -> Fragment:
    return Fragment(record, frame.end - len(frame.children[1].value), frame.end)
