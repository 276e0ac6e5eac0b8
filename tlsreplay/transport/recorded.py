"""A link that puts a side's messages where a recording of datagrams has them.

Timing chose the datagrams, their repeats, numbers and acknowledgements, so those stay as they were
recorded. The messages in them are the ones that are sent now, and every record is sealed again.
"""

from collections.abc import Iterable, Iterator, Sequence

from tlsreplay.formats.transcript import Flow
from tlsreplay.protocol.conversation import Conversation
from tlsreplay.protocol.transcript_hash import Hashed
from tlsreplay.sides import Side
from tlsreplay.transport.datagrams import datagrams_of
from tlsreplay.transport.events import Event, ReceivedRecord, Unread, deliver
from tlsreplay.transport.link import Link, LinkSettings
from tlsreplay.transport.sealable import Sealable


class NoPlaceInRecording(Exception):
    """The messages are others than were recorded, or are to be put into records in another way."""


class RecordedLink(Link):
    """`to_send` has nothing. Once all is sent, `datagrams` has the whole of it."""

    def __init__(
        self, conversation: Conversation, side: Side, settings: LinkSettings, events: list[Event]
    ) -> None:
        """`events` are all those of the recording."""
        super().__init__(conversation, side, settings)
        self.events = [event for event in events if event.sender == side]
        self._places = list(filter(self.is_step, self.events))
        self.sent: list[tuple[Event, bytes]] = []  # each recorded message, and what it is now

    # For a subclass

    @staticmethod
    def is_step(event: Event) -> bool:
        """Whether an endpoint sends it, and not the link."""
        return not event.is_incidental and event.unread in (None, Unread.MESSAGE)

    def hashed(self, recorded: Event, data: bytes) -> Hashed:
        return data

    def note_keys(self) -> None:
        """Called between any two key changes, since records under older keys are sealed later."""
        raise NotImplementedError

    def sealed_again(self) -> Iterable[tuple[ReceivedRecord, bytes]]:
        """The new bytes of each record that had opened."""
        raise NotImplementedError

    # As a link

    def receive(self, data: bytes, now: float) -> Iterator[Event]:
        return iter(())

    def accept_recorded(self, event: Event) -> None:
        """Take a message of the peer's, as the recording has it."""
        self.note_keys()
        record, data = event.fragments[0].record, event.message.encode()
        hashed, content_type = self.hashed(event, data), record.plain.content_type
        deliver(self.conversation, event.sender, content_type, data, record.epoch, hashed)
        self.note_keys()

    def send(self, message: Sealable) -> Hashed:
        self.note_keys()
        self.rehearse([message])
        if len(self.sent) >= len(self._places):
            raise NoPlaceInRecording
        place = self._places[len(self.sent)]
        record = place.fragments[0].record
        is_alike = record.plain.content_type == message.content_type
        if not is_alike or bool(record.epoch) != bool(message.keys):
            raise NoPlaceInRecording
        self.sent.append((place, message.data))
        return self.hashed(place, message.data)

    def fitted(self, message: Sealable) -> Sealable:
        """The recording decides these two, so any other value is a fault's."""
        return message._replace(version=0, limit=1)

    def rehearse(self, messages: Iterable[Sealable]) -> list[bytes]:
        contents = []
        for each in messages:
            plain = Sealable(*each[:3], 0, 1, each.is_handshake, each.boundaries, each.kind)
            if each != plain:
                raise NoPlaceInRecording
            contents.append(repr((each.content_type, bool(each.keys))).encode() + each.data)
        return contents

    def to_send(self, now: float) -> list[bytes]:
        return []

    @property
    def unsent(self) -> list[Event]:
        return self._places[len(self.sent) :]

    def datagrams(self, flows: Sequence[Flow]) -> list[bytes]:
        """One for each of this side's flows. What had not opened is copied."""
        self.note_keys()
        records = sorted(self.sealed_again(), key=lambda each: each[0].start, reverse=True)
        datagrams = []
        for _, data, start in (each for each in datagrams_of(flows) if each.sender == self.side):
            new, position = b"", 0
            while records and records[-1][0].start < start + len(data):
                record, sealed = records.pop()
                new += data[position : record.start - start] + sealed
                position = record.end - start
            datagrams.append(new + data[position:])
        return datagrams
