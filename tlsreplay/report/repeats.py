"""Which earlier entry each of a datagram transport's entries sends again."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from contextlib import suppress

from tlsreplay.analysis.reading import Entry
from tlsreplay.errors import Unsupported
from tlsreplay.protocol.keys.secrets import Epoch
from tlsreplay.report.dtls import fragment_header
from tlsreplay.transport.events import Fragment
from tlsreplay.transport.quic import frames
from tlsreplay.transport.quic.messages import ClearPacket, OpenedPacket
from tlsreplay.transport.reassembly import Reassembly
from tlsreplay.wire import messages as m
from tlsreplay.wire.registry import CHANGE_CIPHER_SPEC


def originals(entries: Sequence[Entry]) -> dict[Entry, Entry]:
    """A QUIC packet counts as a repeat if one of its CRYPTO or STREAM frames has nothing new."""
    return dict(_resent_frames(entries)) | dict(_copies(entries))


def _copies(entries: Sequence[Entry]) -> Iterator[tuple[Entry, Entry]]:
    known = [(entry, (entry.sender, key)) for entry in entries if (key := _identity(entry))]
    # A DTLS message that waits for an earlier one is listed after its repeats.
    first = {key: entry for entry, key in reversed(known) if not _is_dtls_repeat(entry)}
    for entry, key in known:
        if not _is_dtls_repeat(entry) and fragment_header(entry):
            first[key] = entry  # after a declined renegotiation, numbers are used again
        elif first.get(key, entry) is not entry:
            yield entry, first[key]


def _is_dtls_repeat(entry: Entry) -> bool:
    return isinstance(entry.message, m.Repeat)


def _identity(entry: Entry) -> Hashable:
    """What all copies have in common."""
    record = entry.event.fragments[0].record
    if entry.is_undecrypted or isinstance(entry.message, OpenedPacket | ClearPacket):
        return record.epoch, entry.message.encode()
    if not record.form:
        return None
    number = record.form.number
    if header := fragment_header(entry):
        # In DTLS 1.3 a copy may come after a KeyUpdate, and message_seq never starts again.
        epoch = number.epoch if record.epoch is Epoch.ENCRYPTED else record.epoch
        return epoch, header["msg_type"], header["message_seq"]
    if record.plain.content_type == CHANGE_CIPHER_SPEC:
        return number.epoch, CHANGE_CIPHER_SPEC
    return number, record.plain.data


def _resent_frames(entries: Sequence[Entry]) -> Iterator[tuple[Entry, Entry]]:
    streams: dict[Hashable, Reassembly] = defaultdict(Reassembly)
    packets: dict[tuple[str, int], Entry] = {}
    for entry in entries:
        if not isinstance(entry.message, OpenedPacket):
            continue
        record = entry.event.fragments[0].record
        packets[entry.sender, record.start] = entry
        for frame in entry.message.frames():
            values = frames.values(frame)
            if not (data := values.get("crypto_data") or values.get("stream_data")):
                continue
            key = entry.sender, values.get("stream_id", record.epoch)
            offset = values.get("offset", 0)
            known = streams[key].fragments(offset, offset + len(data))
            piece = Fragment(record, frame.end - len(data), frame.end)
            with suppress(Unsupported):
                if streams[key].add(offset, piece):  # other bytes, as of a client that begins anew
                    streams[key] = Reassembly()
                    streams[key].add(offset, piece)
                elif sum(end - start for _, start, end in known) == len(data):
                    first = packets[entry.sender, known[0].record.start]
                    if first is not entry:
                        yield entry, first
