"""From CRYPTO frames to the conversation, and from there back the keys of each level.

A message waits for its turn, since a capture may show it before those that it answers.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator

from tlsreplay import limits
from tlsreplay.errors import Unsupported
from tlsreplay.protocol.conversation import Conversation
from tlsreplay.protocol.keys.secrets import Epoch, TrafficKeys
from tlsreplay.protocol.problems import Problem, Problems, broken, unchecked
from tlsreplay.sides import CLIENT, SIDES, Side, peer_of
from tlsreplay.transport.events import Event, Fragment, Unread, deliver
from tlsreplay.transport.quic.packets import Kind
from tlsreplay.transport.reassembly import Reassembly
from tlsreplay.wire import messages as m
from tlsreplay.wire.registry import HANDSHAKE, HANDSHAKE_TYPES

EPOCHS = {
    Kind.INITIAL: Epoch.PLAINTEXT,  # its keys are no secret
    Kind.ZERO_RTT: Epoch.EARLY,
    Kind.HANDSHAKE: Epoch.HANDSHAKE,
    Kind.ONE_RTT: Epoch.APPLICATION,
}
KINDS = {epoch: kind for kind, epoch in EPOCHS.items()}
_HEADER_BYTES = 4


class _Stream(Reassembly):
    """One sender's CRYPTO frames at one level."""

    def __init__(self) -> None:
        super().__init__()
        self.taken = 0
        self.is_over = False  # its sender has gone on to later keys

    @property
    def next_size(self) -> int:
        """Of the next message, with its header; less if that header is not whole."""
        return _HEADER_BYTES + int.from_bytes(self.data[self.taken + 1 : self.taken + 4])

    @property
    def has_message(self) -> bool:
        return len(self.data) - self.taken >= self.next_size


class CryptoStreams:
    """`check` gives QUIC's own problems with a message that the conversation has taken."""

    def __init__(
        self, conversation: Conversation, check: Callable[[Event], list[Problem]], is_live: bool
    ) -> None:
        self.conversation, self._check, self._is_live = conversation, check, is_live
        self.keys: dict[tuple[Side, Kind], TrafficKeys] = {}
        self._streams: dict[tuple[Side, Kind], _Stream] = defaultdict(_Stream)
        self._count = 0

    def add(self, sender: Side, kind: Kind, offset: int, fragment: Fragment) -> Problems:
        """Raises Unsupported."""
        stream = self._streams[sender, kind]
        if problem := stream.add(offset, fragment):
            yield problem
        elif stream.is_over and offset + fragment.end - fragment.start > stream.taken:
            text = f"has new data, though the {sender} is done with {kind} packets"
            yield broken("quic-crypto-level", "frames.CRYPTO", text)

    def has_gap(self, sender: Side) -> bool:
        streams = (s for (side, _), s in self._streams.items() if side == sender)
        return any(stream.end > stream.taken for stream in streams)

    def messages(self, at_end: bool = False) -> Iterator[Event]:
        """Those that are ready. `at_end`, nothing is left to wait for. Raises Unsupported."""
        while ready := [key for key, stream in self._streams.items() if stream.has_message]:
            if key := next((key for key in ready if self._has_turn(*key)), None):
                yield self._deliver(*key)
            elif at_end:
                sender, kind = ready[0]
                missing = unchecked(f"{self.conversation.cursor.due} is not in the file before it")
                self.conversation.report_gap(peer_of(sender))
                event = self._deliver(sender, kind)
                yield event._replace(problems=[*event.problems, missing])
            else:
                return

    def _has_turn(self, sender: Side, kind: Kind) -> bool:
        due, h = self.conversation.cursor.due, self.conversation.handshake
        return (
            self._is_live
            or kind is Kind.ONE_RTT
            or not due
            or due.sender in (sender, *h.undecrypted)
        )

    def _deliver(self, sender: Side, kind: Kind) -> Event:
        stream, conversation = self._streams[sender, kind], self.conversation
        self._count += 1
        if self._count > limits.MESSAGES:
            raise Unsupported(f"the conversation is over the limit of {limits.MESSAGES} messages")
        if stream.next_size > limits.MESSAGE_BYTES:
            raise Unsupported(f"a message is over the limit of {limits.MESSAGE_BYTES} bytes")
        start, stream.taken = stream.taken, stream.taken + stream.next_size
        keys = conversation.keys.current.get(sender)
        due = KINDS.get(keys.epoch, kind) if keys else Kind.INITIAL
        raw = bytes(stream.data[start : stream.taken])
        event = deliver(conversation, sender, HANDSHAKE, raw, EPOCHS[kind])
        event = event._replace(fragments=stream.fragments(start, stream.taken))
        if kind is not due:
            text = f"is in {kind} packets, though its sender's keys are those of {due} packets"
            event.problems.append(broken("quic-crypto-level", None, text))
        elif conversation.keys.current.get(sender) is not keys and kind is not Kind.ONE_RTT:
            event.problems.extend(self._end_level(sender, kind))
        elif (
            self._is_live and isinstance(event.message, m.ClientHello) and stream.end > stream.taken
        ):
            text = "is followed by more data in Initial packets, before the server has answered"
            event.problems.append(broken("quic-crypto-level", None, text))
        event.problems.extend(self._check(event))
        self.keep_keys()
        return event

    def _end_level(self, sender: Side, kind: Kind) -> Problems:
        """RFC 9001 §4.1.3. The ServerHello ends the Initial data of both sides."""
        for side in SIDES if kind is Kind.INITIAL else (sender,):
            stream = self._streams[side, kind]
            stream.is_over = side not in self.conversation.handshake.undecrypted
            if stream.is_over and stream.end > stream.taken:
                text = f"changes the keys, but the {side} has more data in {kind} packets"
                yield broken("quic-crypto-level", None, text)

    def keep_keys(self) -> None:
        """A conversation holds only the current keys, but packets under older ones still come."""
        keys = self.conversation.keys
        for side, current in (*keys.current.items(), (CLIENT, keys.early)):
            if current and current.epoch in KINDS:
                self.keys.setdefault((side, KINDS[current.epoch]), current)

    def leftovers(self) -> Iterator[Event]:
        for side in SIDES:
            for (sender, _), stream in self._streams.items():
                if sender == side and stream.end > stream.taken and not stream.is_over:
                    yield _leftover(sender, stream)


def _leftover(sender: Side, stream: _Stream) -> Event:
    fragments = stream.fragments(stream.taken, stream.end)
    data = b"".join(record.plain.data[start:end] for record, start, end in fragments)
    name = "handshake message"
    if len(stream.data) > stream.taken:
        name = HANDSHAKE_TYPES.names.get(data[0], name)
    problem = unchecked(f"its CRYPTO frames lack the bytes from offset {len(stream.data)}")
    return Event(sender, m.Unreadable(data), fragments, [problem], Unread.MESSAGE, name)
