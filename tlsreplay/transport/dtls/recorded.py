"""The records of a DTLS recording, with the messages that are sent now."""

from collections.abc import Iterator
from functools import cached_property

from tlsreplay.protocol.keys.secrets import Epoch, TrafficKeys
from tlsreplay.protocol.transcript_hash import Hashed
from tlsreplay.transport.dtls import fragments
from tlsreplay.transport.dtls.epochs import Epochs
from tlsreplay.transport.dtls.fragments import TLS_HEADER_BYTES
from tlsreplay.transport.dtls.writer import sealed_record
from tlsreplay.transport.events import Event, ReceivedRecord, Unread
from tlsreplay.transport.recorded import RecordedLink
from tlsreplay.wire.codec import DecodeError
from tlsreplay.wire.registry import CHANGE_CIPHER_SPEC, HANDSHAKE, code_of


class RecordedDtlsLink(RecordedLink):
    @cached_property
    def _epochs(self) -> Epochs:
        return Epochs(self.conversation, self.side)

    def can_seal(self, keys: TrafficKeys) -> bool:
        return self._epochs[keys].sealer() is not None

    def note_keys(self) -> None:
        self._epochs.update()

    def hashed(self, recorded: Event, data: bytes) -> Hashed:
        record, start, _ = recorded.fragments[0]
        if record.plain.content_type != HANDSHAKE:
            return data
        return fragments.hashed(data, int.from_bytes(record.plain.data[start + 4 : start + 6]))

    def sealed_again(self) -> Iterator[tuple[ReceivedRecord, bytes]]:
        changes = {
            _identity(*event.fragments[0][:2]): (event.message.encode(), data)
            for event, data in self.sent
        }
        opened = (event for event in self.events if event.unread is not Unread.CIPHERTEXT)
        records = {part.record.start: part.record for event in opened for part in event.fragments}
        for record in records.values():
            if not (form := record.form):
                continue  # a datagram of another protocol
            plain, cipher = record.plain, self._epochs.numbered(form.number.epoch)
            if plain.content_type == HANDSHAKE:
                data = b"".join(_fragments(record, changes))
            else:
                data = changes.get(_identity(record, 0), (b"", plain.data))[1]
            has_keys = not form.number.epoch or (cipher and cipher.sealer())
            plain = plain._replace(version=code_of(plain.version), data=data)
            is_left = has_keys and (data or not record.plain.data)
            yield (
                record,
                sealed_record(plain, form, cipher, self.settings.choose) if is_left else b"",
            )


def _identity(record: ReceivedRecord, start: int) -> object:
    """What the copies of a message have in common, by the fragment that starts there."""
    plain, number = record.plain, record.form.number if record.form else None
    epoch = number.epoch if number and record.epoch is Epoch.ENCRYPTED else record.epoch
    if plain.content_type == HANDSHAKE:
        return epoch, plain.data[start : start + 6]  # its type, length and message_seq
    return epoch if plain.content_type == CHANGE_CIPHER_SPEC else number


def _fragments(
    record: ReceivedRecord, changes: dict[object, tuple[bytes, bytes]]
) -> Iterator[bytes]:
    """Each keeps its place in its message, and the last one takes up a change of length."""
    content = record.plain.data
    try:
        found = list(fragments.fragments_in(content))
    except DecodeError:
        yield content
        return
    for part in found:
        old, new = changes.get(_identity(record, part.start), (b"", b""))
        start, size = TLS_HEADER_BYTES + part.offset, len(part.data)
        if not old or old[start : start + size] != part.data:
            yield content[part.start : part.end]  # such as a copy with another cookie
        elif start < len(new) or not part.offset or new == old:
            is_last = start + size == len(old)
            yield fragments.fragment_of(
                new, part.message_seq, part.offset, None if is_last else size
            )
