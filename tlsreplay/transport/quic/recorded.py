"""The packets of a QUIC recording, with the handshake messages that are sent now."""

from collections.abc import Iterator
from functools import cached_property

from tlsreplay.protocol.keys.secrets import Epoch, TrafficKeys
from tlsreplay.sides import CLIENT
from tlsreplay.transport.cipher import suites_to_try
from tlsreplay.transport.events import Event, ReceivedRecord, Unread
from tlsreplay.transport.quic.messages import OpenedPacket
from tlsreplay.transport.quic.protection import PacketKeys
from tlsreplay.transport.recorded import RecordedLink
from tlsreplay.wire import messages as m


class RecordedQuicLink(RecordedLink):
    """Its messages have to keep their lengths, so it serves `replay` and not `edit`."""

    @cached_property
    def _levels(self) -> dict[Epoch, TrafficKeys]:
        return {}

    @cached_property
    def _packet_keys(self) -> dict[tuple[Epoch, int], PacketKeys | None]:
        return {}

    @staticmethod
    def is_step(event: Event) -> bool:
        return isinstance(event.message, m.HandshakeMessage) or event.unread is Unread.MESSAGE

    def can_seal(self, keys: TrafficKeys) -> bool:
        if secret := keys.secret.known:
            keys.secret.tried(secret)
        return secret is not None

    def note_keys(self) -> None:
        keys = self.conversation.keys
        for each in keys.current.get(self.side), keys.early if self.side == CLIENT else None:
            if each:
                self._levels.setdefault(each.epoch, each)

    def sealed_again(self) -> Iterator[tuple[ReceivedRecord, bytes]]:
        contents: dict[int, bytearray] = {}
        for event, data in self.sent:
            for record, start, end in event.fragments:
                content = contents.setdefault(record.start, bytearray(record.plain.data))
                content[start:end], data = (
                    data[: end - start].ljust(end - start),
                    data[end - start :],
                )
        for event in self.events:
            if isinstance(event.message, OpenedPacket):
                record, opened = event.fragments[0].record, event.message.opened
                # Those of Initial packets follow from a connection id, and not from the handshake.
                keys = (
                    self._keys(record.epoch, record.plain.version) if record.epoch else opened.keys
                )
                data = bytes(contents.get(record.start, opened.data))
                header, frames = data[: opened.frames_at], data[opened.frames_at :]
                yield (
                    record,
                    keys.seal(header, frames, opened.number, opened.generation) if keys else b"",
                )

    def _keys(self, epoch: Epoch, version: int) -> PacketKeys | None:
        keys = self._levels.get(epoch)
        if (epoch, version) not in self._packet_keys and keys and (secret := keys.secret.known):
            suite, step = suites_to_try(keys, secret)[0], keys.secret.step(secret.value)
            self._packet_keys[epoch, version] = PacketKeys(version, suite, step, self.side)
        return self._packet_keys.get((epoch, version))
