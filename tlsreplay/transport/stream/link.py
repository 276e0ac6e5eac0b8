"""TLS over a stream, which loses nothing and so needs no timers."""

from collections.abc import Iterable, Iterator

from tlsreplay.protocol.conversation import Conversation
from tlsreplay.protocol.keys.secrets import TrafficKeys
from tlsreplay.sides import Side, peer_of
from tlsreplay.transport.events import Event
from tlsreplay.transport.link import Link, LinkSettings
from tlsreplay.transport.sealable import Sealable
from tlsreplay.transport.stream.reader import StreamReader
from tlsreplay.transport.stream.writer import StreamWriter


class StreamLink(Link):
    def __init__(self, conversation: Conversation, side: Side, settings: LinkSettings) -> None:
        super().__init__(conversation, side, settings)
        self._reader = StreamReader(conversation, peer_of(side))
        self._writer = StreamWriter(settings.choose)

    def receive(self, data: bytes, now: float) -> Iterator[Event]:
        return self._reader.feed(data)

    @property
    def is_within_record(self) -> bool:
        return bool(self._reader.buffer)

    def can_seal(self, keys: TrafficKeys) -> bool:
        return self._writer.sealer(keys) is not None

    def send(self, message: Sealable) -> bytes:
        return self._writer.write(message)

    def rehearse(self, messages: Iterable[Sealable]) -> list[bytes]:
        return self._writer.rehearse(messages)

    def to_send(self, now: float) -> list[bytes]:
        return [data] if (data := self._writer.take()) else []
