"""What the readers of DTLS and QUIC share, above all the verdict on what does not open.

Real peers drop such a record or packet and go on, so only the rest of the conversation can tell a
harmless one from damage to the file. quic/dropped.py says which is which in QUIC.

A DTLS receiver did without a record if the handshake completed with no message missing, and:

- its header shows no data, and it was sent before its sender's Finished was whole; or
- it is in the clear, is rejected early data, or its header and size are those of the handshake; or
- its sender's data goes on after it, with no record number missing.

In a handshake that a fatal alert ended, it did only without a record in the clear, and only if no
message is missing. A server that keeps no state may answer each copy of a hello with another
cookie, so a copy that the client did not use is a note too, and not `copies-agree`.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import ClassVar, NamedTuple

from tlsreplay.formats.transcript import Flow
from tlsreplay.protocol.conversation import Conversation
from tlsreplay.protocol.keys.secrets import Epoch, TrafficKeys
from tlsreplay.protocol.problems import Problem, broken, unchecked
from tlsreplay.protocol.state import Transport
from tlsreplay.sides import SIDES, Side, peer_of
from tlsreplay.transport.events import Event, Fragment, ReceivedRecord, Unread
from tlsreplay.wire import messages as m


class Datagram(NamedTuple):
    sender: Side
    data: bytes
    start: int  # how many bytes its sender had sent before it


def datagrams_of(flows: Iterable[Flow]) -> Iterator[Datagram]:
    sent = dict.fromkeys(SIDES, 0)
    for flow in flows:
        if flow.data:
            yield Datagram(flow.sender, flow.data, sent[flow.sender])
            sent[flow.sender] += len(flow.data)


class DatagramReader:
    """Reads both sides. Once it has read every datagram, it is asked to judge each event.

    No two events of one sender may start at the same byte.
    """

    transport: ClassVar[Transport]

    def __init__(self, conversation: Conversation) -> None:
        self.conversation = conversation
        self._dropped: dict[tuple[Side, int], Problem] = {}

    def read(self, flows: Sequence[Flow]) -> Iterator[Event]:
        for datagram in datagrams_of(flows):
            yield from self.feed(datagram)
        yield from self.finish()

    def feed(self, datagram: Datagram) -> Iterator[Event]:
        """Yields each message as the conversation accepts it, which may be long after it came."""
        raise NotImplementedError

    def finish(self) -> Iterator[Event]:
        """Yields what still waits for its keys."""
        raise NotImplementedError

    def leftovers(self) -> Iterator[Event]:
        """The messages that lack bytes. Each has one `unchecked` problem, which says which."""
        raise NotImplementedError

    def did_without(self, event: Event) -> bool:
        """Whether the whole conversation shows that the receiver did without a dropped one."""
        raise NotImplementedError

    def traffic_keys(self) -> Iterable[TrafficKeys]:
        """All that either side has had."""
        raise NotImplementedError

    @cached_property
    def _lacks_secret(self) -> bool:
        needed = (keys for keys in self.traffic_keys() if keys.epoch is not Epoch.EARLY)
        return any(not keys.secret.known for keys in needed)

    def drop(self, sender: Side, record: ReceivedRecord, subject: str, problem: Problem) -> Event:
        """The event for bytes that do not open or parse.

        `problem` stands unless the receiver did without them. It is a broken rule, or `unchecked`
        if their secret is unknown.
        """
        data = record.plain.data
        whole = (Fragment(record, 0, len(data)),)
        event = Event(sender, m.Unreadable(data), whole, [], Unread.CIPHERTEXT, subject)
        self._dropped[sender, event.stream_offset(0)] = problem
        return event

    def judged(self, event: Event) -> Event:
        """The event with what only the end of the conversation could say of it."""
        if event.unread is not Unread.CIPHERTEXT:
            return event
        problem = self._dropped[event.sender, event.stream_offset(0)]
        if not self.did_without(event):
            self.conversation.report_gap(event.sender)
            if problem.is_violation and self._lacks_secret:
                hidden = (
                    f"whether the {peer_of(event.sender)} did without it is hidden by encryption"
                )
                problem = unchecked(f"{problem.text}; {hidden}")
            return event._replace(problems=[problem])
        text = problem.text
        if not any(alert.fatal for alert in self.conversation.ended.values()):
            text += f"; the {peer_of(event.sender)} did without it"
        if problem.is_violation:
            problem = broken("datagram-opens", None, text)
        else:
            problem = problem._replace(kind="note", text=text)
        return event._replace(problems=[problem], is_incidental=True)
