"""Faults that change the records that carry a message."""

from copy import copy

from tlsreplay.double.faults.fault import (
    ANY_TRANSPORT,
    ONLY_QUIC,
    ONLY_TLS,
    WITH_RECORDS,
    Fault,
    Rank,
    flipped,
)
from tlsreplay.endpoint.outgoing import Outgoing
from tlsreplay.protocol.keys.secrets import TrafficKeys
from tlsreplay.transport.protection import Block, Plaintext, Protection
from tlsreplay.transport.sealable import RecordBoundary, RecordTransform, Sealable
from tlsreplay.wire.registry import APPLICATION_DATA, HANDSHAKE, TLS10

_NOT_ENCRYPTED = "no {} was sent encrypted"


class Framing(Fault):
    transports = WITH_RECORDS


def in_fragments(message: Sealable, size: int) -> Sealable:
    return message._replace(fragment_size=min(size, message.fragment_size or size))


class Split(Framing):
    syntax = "split:MESSAGE:BYTES"
    transports = ANY_TRANSPORT
    unapplied = "no {} longer than that was sent"
    is_harmless = True
    size: int

    def framing(self, out: Outgoing, message: Sealable) -> Sealable:
        return in_fragments(message, self.size)


class Fragment(Split):
    syntax = "fragment:BYTES"
    unapplied = "nothing longer than that was sent"

    def framing(self, out: Outgoing, message: Sealable) -> Sealable:
        may_be_split = message.is_handshake or message.content_type in (HANDSHAKE, APPLICATION_DATA)
        return in_fragments(message, self.size) if may_be_split else message


class OneRecord(Framing):
    syntax = "one-record:MESSAGE"
    unapplied = "no {} too long for one record was sent"

    def framing(self, out: Outgoing, message: Sealable) -> Sealable:
        return message._replace(limit=None)


class Coalesce(Framing):
    syntax = "coalesce:MESSAGE"
    unapplied = "no {} was sent that could share a record with the next message"
    is_harmless = True

    def framing(self, out: Outgoing, message: Sealable) -> Sealable:
        return message._replace(shares_record=True)


class SpanKeys(Framing):
    syntax = "span-keys:MESSAGE:NEXT"
    transports = ONLY_TLS | ONLY_QUIC
    msg_type: int

    def framing(self, out: Outgoing, message: Sealable) -> Sealable:
        return message._replace(next_byte=bytes([self.msg_type]))


class RecordType(Framing):
    syntax = "record-type:MESSAGE:TYPE"
    unapplied = "no {} was due in a record of another type"
    content_type: int

    def framing(self, out: Outgoing, message: Sealable) -> Sealable:
        return message._replace(content_type=self.content_type)


class RecordVersion(Framing):
    syntax = "record-version:MESSAGE:VERSION"
    unapplied = "no {} was due in a record of another version"
    version: int

    def framing(self, out: Outgoing, message: Sealable) -> Sealable:
        boundaries = tuple(each._replace(version=0) for each in message.boundaries)
        return message._replace(version=self.version, boundaries=boundaries)


class InClear(Framing):
    syntax = "in-clear:MESSAGE"
    transports = ANY_TRANSPORT  # QUIC has its Initial packets for that
    unapplied = _NOT_ENCRYPTED
    rank = Rank.FIRST

    def framing(self, out: Outgoing, message: Sealable) -> Sealable:
        return message._replace(keys=None)


def _mode(keys: TrafficKeys) -> str | None:
    """That of the cipher before TLS 1.3."""
    return keys.suite.bulk.mode if keys.expand and keys.suite and keys.suite.bulk else None


class Sealing(Framing, RecordTransform):
    """Changes each protected record of its message."""

    unapplied = "no {} was sent with CBC"

    def suits(self, keys: TrafficKeys) -> bool:
        return _mode(keys) == "CBC"

    def framing(self, out: Outgoing, message: Sealable) -> Sealable:
        if not message.keys or not self.suits(message.keys):
            return message
        return message._replace(records=(*message.records, self), boundaries=(RecordBoundary(),))


class FlipMac(Sealing):
    """The content and the padding stay right, and only the last bit of the MAC is wrong."""

    syntax = "flip-mac:MESSAGE"

    def wrong(self, block: Block, sequence: int, plain: Plaintext) -> bytes:
        """The MAC for a record with this content."""
        return flipped(plain.mac or _mac(block, sequence, plain))

    def before_sealing(self, protection: Protection, plain: Plaintext) -> Plaintext:
        # A flipped bit of CBC ciphertext would garble a whole block, and the padding with it.
        if not isinstance(protection, Block) or protection.mac_outside:
            return plain
        return plain._replace(mac=self.wrong(protection, protection.sequence, plain))

    def after_sealing(self, protection: Protection, plain: Plaintext, body: bytes) -> bytes:
        if not isinstance(protection, Block):
            return flipped(body)
        if not protection.mac_outside:
            return body
        data, mac = body[: -protection.mac_size], body[-protection.mac_size :]
        covered = plain._replace(data=data, mac=mac)
        return data + self.wrong(protection, protection.sequence - 1, covered)


class BadMac(FlipMac):
    """With CBC it changes every byte of the MAC, which a short comparison notices too."""

    syntax = "bad-mac:MESSAGE"
    unapplied = _NOT_ENCRYPTED
    rank = Rank.LAST

    def suits(self, keys: TrafficKeys) -> bool:
        return True

    def wrong(self, block: Block, sequence: int, plain: Plaintext) -> bytes:
        other = copy(block)
        other.mac_key = flipped(block.mac_key)
        return _mac(other, sequence, plain)


def _mac(block: Block, sequence: int, plain: Plaintext) -> bytes:
    return block.mac(sequence.to_bytes(8), plain.content_type, plain.version, plain.data)


class Pad(Sealing):
    syntax = "pad:MESSAGE:BYTES"
    unapplied = "no {} was sent in TLS 1.3, or with CBC and room for another block"
    is_harmless = True
    size: int

    def suits(self, keys: TrafficKeys) -> bool:
        return _mode(keys) in (None, "CBC")

    def before_sealing(self, protection: Protection, plain: Plaintext) -> Plaintext:
        if not isinstance(protection, Block):
            return plain._replace(padding=bytes(min(len(plain.padding) + self.size, 1 << 15)))
        count, block = len(plain.padding), protection.block_size
        count += min(self.size, 256 - count) // block * block
        return plain._replace(padding=bytes([count - 1]) * count)


class FillRecord(Framing):
    """Pad its TLS 1.3 record to the largest size that is legal."""

    syntax = "fill-record:MESSAGE"
    unapplied = "no {} was sent in TLS 1.3 with room for padding"
    transports, is_harmless = ONLY_TLS, True

    def framing(self, out: Outgoing, message: Sealable) -> Sealable:
        room = (message.limit or 0) - len(message.data)
        if room <= 0 or not out.conversation.handshake.is_tls13:
            return message
        return Pad(room, spec=self.spec).framing(out, message)


class BadPadding(Sealing):
    """Only the first byte is wrong, so the length and the MAC stay right."""

    syntax = "bad-padding:MESSAGE"
    rank = Rank.LAST

    def before_sealing(self, protection: Protection, plain: Plaintext) -> Plaintext:
        count = len(plain.padding)
        if isinstance(protection, Block) and count + protection.block_size <= 256:
            count += protection.block_size
        return plain._replace(padding=flipped(bytes([count - 1]) * count, 0))


class ReuseNonce(Sealing):
    """Use zeros, which with an AEAD is the nonce of the Finished before."""

    syntax = "reuse-nonce:MESSAGE"
    unapplied = "no {} was sent with an explicit nonce or IV other than zeros"

    def suits(self, keys: TrafficKeys) -> bool:
        return _mode(keys) in ("GCM", "CCM", "CBC") and keys.version > TLS10

    def before_sealing(self, protection: Protection, plain: Plaintext) -> Plaintext:
        return plain._replace(nonce=bytes(protection.nonce_size))
