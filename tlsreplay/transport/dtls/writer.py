"""From one side's messages to datagrams, and the flight that it may have to send again."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from tlsreplay.crypto.hashing import size_of
from tlsreplay.protocol.keys.secrets import Epoch, TrafficKeys
from tlsreplay.protocol.transcript_hash import Hashed
from tlsreplay.transport.dtls import fragments, records
from tlsreplay.transport.dtls.epochs import Dtls13, EpochCipher, Epochs
from tlsreplay.transport.dtls.records import HeaderForm, Number
from tlsreplay.transport.protection import Plaintext, Protection
from tlsreplay.transport.sealable import (
    Choose,
    Content,
    Network,
    RecordTransform,
    Sealable,
    seal,
    with_fixed_nonce,
)
from tlsreplay.wire.registry import CHANGE_CIPHER_SPEC, HANDSHAKE

_LARGEST_DATAGRAM = 65_000


@dataclass(eq=False)
class Pending:
    """The content of one record. Each time that it is sent, it is sealed with a new number."""

    plain: Plaintext
    cipher: EpochCipher | None
    transforms: tuple[RecordTransform, ...] = ()
    reuses_number: bool = False
    numbers: list[Number] = field(default_factory=list)

    @property
    def keys(self) -> TrafficKeys | None:
        return self.cipher.keys if self.cipher else None

    @property
    def epoch(self) -> Epoch:
        return self.keys.epoch if self.keys else Epoch.PLAINTEXT


class DatagramWriter:
    def __init__(self, choose: Choose, epochs: Epochs, mtu: int) -> None:
        self._choose, self._epochs, self.mtu = choose, epochs, mtu
        self.flight: list[Pending] = []  # what the peer may not have yet
        self.last_written: list[Pending] = []  # the records of the last message
        self.message_seq = 0  # of the next handshake message
        self._sequences: dict[int, int] = {}  # the next of each epoch
        self._queue: list[Pending | bytes] = []
        self._networks: list[tuple[Network, list[Pending]]] = []
        self._joins_next = False

    def sealer(self, keys: TrafficKeys) -> Protection | None:
        return self._epochs[keys].sealer()

    def _room(self, cipher: EpochCipher | None) -> int:
        """The most content that a record can have, and fit a datagram.

        A peer may choose a connection id that leaves no room. That one comes on top of the MTU.
        """
        size = self.mtu - records.HEADER_BYTES
        if not cipher:
            return size
        if (suite := cipher.keys.suite) and (bulk := suite.bulk):
            size -= bulk.tag_size + 8 if bulk.tag_size else size_of(suite.mac) + 2 * bulk.block_size
        else:  # early data has no suite yet
            size -= 16
        # With an id, the content type moves inside.
        beside_id = size - len(cipher.connection_ids[0]) - 1 if cipher.connection_ids else size
        return beside_id if beside_id > fragments.HEADER_BYTES else size

    def write(self, message: Sealable) -> Hashed:
        if message.content_type is None:
            self._queue.append(message.data)
            return message.data
        cipher = self._epochs[message.keys] if message.keys else None
        plain = Plaintext(message.content_type, message.version, b"")
        parts = [
            Pending(plain._replace(data=data), cipher, message.records, reuses_number)
            for data, reuses_number in self._contents(message, cipher)
        ]
        joined = self._join_last(parts[0]) if self._joins_next else []
        new, self.last_written = parts[len(joined) :], joined + parts[len(joined) :]
        self._joins_next = message.shares_record and message.is_handshake
        self._queue += new
        self.flight += new if message.content_type in (HANDSHAKE, CHANGE_CIPHER_SPEC) else ()
        self._networks += ((network, self.last_written) for network in message.networks)
        if not message.is_handshake:
            return message.data
        self.message_seq += 1
        return fragments.hashed(message.data, self.message_seq - 1)

    def rehearse(self, messages: Iterable[Sealable]) -> list[bytes]:
        scratch = DatagramWriter(with_fixed_nonce, self._epochs, self.mtu)
        scratch._sequences = dict(self._sequences)
        for message in messages:
            scratch.write(message)
        first = scratch.take()
        scratch.send_again()
        return [*first, b"", *scratch.take()]

    def _contents(self, message: Sealable, cipher: EpochCipher | None) -> list[Content]:
        data = message.data
        most = min(self._room(cipher), message.limit) if message.limit else _LARGEST_DATAGRAM
        most -= fragments.HEADER_BYTES if message.is_handshake else 0
        most = min(most, message.fragment_size or most)
        if message.is_handshake:
            offsets = range(0, len(data) - fragments.TLS_HEADER_BYTES or 1, most)
            parts = [fragments.fragment_of(data, self.message_seq, at, most) for at in offsets]
        else:
            parts = [data[at : at + most] for at in range(0, len(data) or 1, most)]
        contents = [Content(part) for part in parts]
        for transform in message.contents:
            contents = transform(contents)
        return contents

    def _join_last(self, part: Pending) -> list[Pending]:
        """Put a fragment in the record before it, if that has room. Returns that record if so."""
        last = self._queue[-1] if self._queue else None
        if not isinstance(last, Pending) or _kind(last) != _kind(part):
            return []
        data = last.plain.data + part.plain.data
        if len(data) > self._room(part.cipher):
            return []
        last.plain = last.plain._replace(data=data)
        return [last]

    def skip_to(self, number: Number) -> None:
        """The next record of that epoch has this number, unless it has been used."""
        self._sequences[number.epoch] = max(number.sequence, self._sequences.get(number.epoch, 0))

    def send_again(self) -> None:
        self._queue += (part for part in self.flight if part not in self._queue)

    def acknowledge(self, numbers: set[Number]) -> None:
        self.flight = [part for part in self.flight if numbers.isdisjoint(part.numbers)]

    def take(self) -> list[bytes]:
        """What has been written since the last call. After a fault each record has a datagram."""
        queue, self._queue = self._queue, []
        sent = [self._seal(item) if isinstance(item, Pending) else item for item in queue]
        sealed = dict(zip(queue, sent, strict=True))
        networks = [
            (entry, [sealed[part] for part in entry[1] if part in sealed])
            for entry in self._networks
            if any(part in sealed for part in entry[1])
        ]
        # A network that loses the whole flight leaves the others for its retransmission.
        networks = [
            (entry, own) for entry, own in networks if not entry[0]([b"another record"], [])
        ][:1] or networks
        for entry, own in networks:
            self._networks.remove(entry)
            sent = entry[0](sent, own)
        if networks or any(isinstance(item, bytes) for item in queue):
            return list(filter(None, sent))
        datagrams: list[bytes] = []
        for record in sent:
            if datagrams and len(datagrams[-1]) + len(record) <= self.mtu:
                datagrams[-1] += record
            else:
                datagrams.append(record)
        return datagrams

    def _seal(self, part: Pending) -> bytes:
        epoch, plain = part.cipher.number if part.cipher else 0, part.plain
        sequence = max(0, self._sequences.get(epoch, 0) - part.reuses_number)
        self._sequences[epoch] = sequence + 1
        part.numbers.append(number := Number(epoch, sequence))
        ids = part.cipher.connection_ids if part.cipher else []
        form = HeaderForm(number, ids[0] if ids else b"")
        return sealed_record(plain, form, part.cipher, self._choose, part.transforms)


def sealed_record(
    plain: Plaintext,
    form: HeaderForm,
    cipher: EpochCipher | None,
    choose: Choose,
    transforms: tuple[RecordTransform, ...] = (),
) -> bytes:
    if not cipher or not (protection := cipher.sealer()):
        return form.plain(plain.content_type, plain.version, len(plain.data)) + plain.data
    epoch, sequence = form.number
    if isinstance(protection, Dtls13):
        protection.sequence, protection.form = sequence, form
        _, body = seal(protection, choose(protection, plain), transforms)
        return form.unified(protection.masked(form.short_sequence, body), len(body)) + body
    protection.sequence, protection.connection_id = epoch << 48 | sequence, form.connection_id
    if form.connection_id:  # RFC 9146 §4
        inner = plain.data + bytes([plain.content_type]) + bytes(plain.zeros)
        plain = plain._replace(content_type=records.TLS12_CID, data=inner)
    _, body = seal(protection, choose(protection, plain), transforms)
    return form.plain(plain.content_type, plain.version, len(body)) + body


def _kind(part: Pending) -> object:
    return part.cipher, part.plain.content_type, part.plain.version, part.transforms
