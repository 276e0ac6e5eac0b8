"""Record protection. One object serves one sender under one key, for sealing or for opening."""

from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.decrepit.ciphers import algorithms as decrepit
from cryptography.hazmat.primitives.ciphers import Cipher, aead, algorithms, modes

from tlsreplay.crypto.hashing import digest, hmac, size_of, ssl3_pads, xor
from tlsreplay.crypto.steps import Step
from tlsreplay.crypto.suites import Bulk
from tlsreplay.protocol.problems import Problem
from tlsreplay.transport.stream.records import Record, header
from tlsreplay.wire.registry import APPLICATION_DATA, SSL3, TLS11

NONCE_BYTES = 12


class Sealing(NamedTuple):
    """How a record that opened was protected, for a trace."""

    protection: "Protection"
    sequence: bytes
    additional_data: bytes


class Plaintext(NamedTuple):
    """A record's content, and everything else that its sender was free to choose."""

    content_type: int
    version: int
    data: bytes
    nonce: bytes = b""  # an explicit IV or nonce
    padding: bytes = b""  # CBC padding with its length byte, or TLS 1.3's zeros
    compressed: bytes = b""  # `data` as it was sealed, where records are compressed
    inflate_problem: Problem | None = None  # why `compressed` gave no `data`
    zeros: int = 0  # after the content type, in a DTLS 1.2 record with a connection id
    mac: bytes = b""  # to be encrypted with the content, in place of the right one
    sealing: Sealing | None = None


class Protection:
    keys: Mapping[str, Step] = MappingProxyType({})  # the steps that gave its keys
    sequence = 0
    nonce_size = 0  # of the explicit part, which comes before the ciphertext
    connection_id = b""  # of the DTLS 1.2 record in hand

    def seal(self, plain: Plaintext) -> Record:
        raise NotImplementedError

    def open(self, record: Record) -> Plaintext | None:
        """None if the record does not authenticate. It still uses up a sequence number."""
        raise NotImplementedError

    def choose(self, plain: Plaintext, random: Callable[[int], bytes]) -> Plaintext:
        """Fill in a new nonce and padding."""
        return plain._replace(nonce=b"", padding=b"")

    def can_keep(self, plain: Plaintext) -> bool:
        """Whether its nonce and padding fit it."""
        return len(plain.nonce) == self.nonce_size

    def covered(self, sequence: bytes, content_type: int, version: int, length: int) -> bytes:
        """What a MAC covers besides the content, before TLS 1.3."""
        if cid := self.connection_id:  # RFC 9146 §5
            start = b"\xff" * 8 + bytes([content_type, len(cid), content_type])
            return start + version.to_bytes(2) + sequence + cid + length.to_bytes(2)
        return sequence + header(content_type, version, length)

    def next_sequence(self) -> bytes:
        self.sequence += 1
        return (self.sequence - 1).to_bytes(8)


def _algorithm(bulk: Bulk, key: bytes) -> Any:
    if bulk.algorithm == "AES":
        return algorithms.AES(key)
    if bulk.algorithm == "DES":
        return decrepit.TripleDES(key * 3)  # with equal keys, the first two steps cancel out
    return getattr(decrepit, bulk.algorithm)(key)


def record_mac(version: int, name: str, key: bytes, content: bytes) -> bytes:
    if version > SSL3:
        return hmac(name, key, content)
    inner, outer = ssl3_pads(name)  # RFC 6101 §5.2.3.1
    return digest(name, key + outer + digest(name, key + inner + content))


def record_nonce(iv: bytes, sequence: bytes, explicit: bytes = b"") -> bytes:
    return iv + explicit if len(iv) < NONCE_BYTES else xor(iv, sequence)


class _WithMac(Protection):
    def __init__(self, version: int, mac: str, mac_key: bytes) -> None:
        self.version, self.mac_name, self.mac_key = version, mac, mac_key
        self.mac_size = size_of(mac)

    def covered(self, sequence: bytes, content_type: int, version: int, length: int) -> bytes:
        if self.version == SSL3:
            return sequence + bytes([content_type]) + length.to_bytes(2)
        return super().covered(sequence, content_type, version, length)

    def mac(self, sequence: bytes, content_type: int, version: int, data: bytes) -> bytes:
        content = self.covered(sequence, content_type, version, len(data)) + data
        return record_mac(self.version, self.mac_name, self.mac_key, content)

    def sealing(self, sequence: bytes, record: Record, data: bytes) -> Sealing:
        head = self.covered(sequence, record.content_type, record.version, len(data))
        return Sealing(self, sequence, head)

    def with_mac(self, plain: Plaintext, data: bytes) -> bytes:
        right = self.mac(self.next_sequence(), plain.content_type, plain.version, data)
        return data + (plain.mac or right)

    def without_mac(self, sequence: bytes, record: Record, body: bytes) -> bytes | None:
        data, mac = body[: -self.mac_size], body[-self.mac_size :]
        return (
            data if mac == self.mac(sequence, record.content_type, record.version, data) else None
        )


class Stream(_WithMac):
    """RC4 or no cipher at all (RFC 5246 §6.2.3.1)."""

    def __init__(self, version: int, bulk: Bulk, mac: str, mac_key: bytes, key: bytes) -> None:
        super().__init__(version, mac, mac_key)
        self.crypt: Callable[[bytes], bytes] = bytes
        if key:
            self.crypt = Cipher(_algorithm(bulk, key), None).encryptor().update

    def seal(self, plain: Plaintext) -> Record:
        return Record(
            plain.content_type, plain.version, self.crypt(self.with_mac(plain, plain.data))
        )

    def open(self, record: Record) -> Plaintext | None:
        sequence = self.next_sequence()
        if (data := self.without_mac(sequence, record, self.crypt(record.fragment))) is None:
            return None
        sealing = self.sealing(sequence, record, data)
        return Plaintext(record.content_type, record.version, data, sealing=sealing)


class Block(_WithMac):
    """CBC (RFC 5246 §6.2.3.2), with the MAC inside or, by RFC 7366, outside."""

    def __init__(
        self, version: int, bulk: Bulk, mac: str, mac_key: bytes, key: bytes, iv: bytes, etm: bool
    ) -> None:
        super().__init__(version, mac, mac_key)
        self.algorithm, self.block_size = _algorithm(bulk, key), bulk.block_size
        self.chained_iv = iv  # before TLS 1.1, a record's IV is the last block of the one before
        self.nonce_size = bulk.block_size if version >= TLS11 else 0
        self.mac_outside = etm

    def choose(self, plain: Plaintext, random: Callable[[int], bytes]) -> Plaintext:
        count = self.block_size - self._unpadded_size(plain) % self.block_size
        return plain._replace(nonce=random(self.nonce_size), padding=bytes([count - 1]) * count)

    def can_keep(self, plain: Plaintext) -> bool:
        left_over = (self._unpadded_size(plain) + len(plain.padding)) % self.block_size
        return super().can_keep(plain) and bool(plain.padding) and not left_over

    def _unpadded_size(self, plain: Plaintext) -> int:
        return len(plain.data) + (0 if self.mac_outside else self.mac_size)

    def seal(self, plain: Plaintext) -> Record:
        content = plain.data if self.mac_outside else self.with_mac(plain, plain.data)
        cipher = Cipher(self.algorithm, modes.CBC(plain.nonce or self.chained_iv))
        body = plain.nonce + cipher.encryptor().update(content + plain.padding)
        self.chained_iv = body[-self.block_size :]
        fragment = self.with_mac(plain, body) if self.mac_outside else body
        return Record(plain.content_type, plain.version, fragment)

    def deciphered(self, body: bytes) -> bytes | None:
        """None unless the body is whole blocks."""
        nonce, blocks = body[: self.nonce_size], body[self.nonce_size :]
        if not blocks or len(blocks) % self.block_size:
            return None
        cipher = Cipher(self.algorithm, modes.CBC(nonce or self.chained_iv))
        self.chained_iv = blocks[-self.block_size :]
        return cipher.decryptor().update(blocks)

    def decrypt(self, body: bytes) -> tuple[bytes, bytes] | None:
        """The content and its padding. None if the padding is wrong."""
        if not (padded := self.deciphered(body)):
            return None
        count = padded[-1] + 1
        content, padding = padded[:-count], padded[-count:]
        # SSLv3 fixes only the padding's length (RFC 6101 §5.2.3.2).
        if count > self.block_size if self.version == SSL3 else padding != padded[-1:] * count:
            return None
        return content, padding

    def open(self, record: Record) -> Plaintext | None:
        sequence = self.next_sequence()
        body = record.fragment[: -self.mac_size] if self.mac_outside else record.fragment
        if not (decrypted := self.decrypt(body)):
            return None
        content, padding = decrypted
        covered = self.without_mac(
            sequence, record, record.fragment if self.mac_outside else content
        )
        if covered is None:
            return None
        data, nonce = content if self.mac_outside else covered, body[: self.nonce_size]
        sealing = self.sealing(sequence, record, covered)
        return Plaintext(record.content_type, record.version, data, nonce, padding, sealing=sealing)


class _Aead(Protection):
    def __init__(self, bulk: Bulk, key: bytes, iv: bytes) -> None:
        self.cipher: aead.AESGCM | aead.AESCCM | aead.ChaCha20Poly1305
        if bulk.mode == "CCM":
            self.cipher = aead.AESCCM(key, bulk.tag_size)
        else:
            self.cipher = aead.AESGCM(key) if bulk.mode == "GCM" else aead.ChaCha20Poly1305(key)
        self.iv, self.tag_size = iv, bulk.tag_size
        self.nonce_size = NONCE_BYTES - len(iv)

    def nonce(self, sequence: bytes, explicit: bytes = b"") -> bytes:
        return record_nonce(self.iv, sequence, explicit)

    def decrypt(self, nonce: bytes, body: bytes, associated: bytes) -> bytes | None:
        try:
            return self.cipher.decrypt(nonce, body, associated)
        except InvalidTag:
            return None


class Aead12(_Aead):
    """RFC 5246 §6.2.3.3, with the nonces of RFC 5288, RFC 6655 and RFC 7905."""

    def choose(self, plain: Plaintext, random: Callable[[int], bytes]) -> Plaintext:
        nonce = self.sequence.to_bytes(8) if self.nonce_size else b""
        return plain._replace(nonce=nonce, padding=b"")

    def seal(self, plain: Plaintext) -> Record:
        sequence = self.next_sequence()
        associated = self.covered(sequence, plain.content_type, plain.version, len(plain.data))
        body = self.cipher.encrypt(self.nonce(sequence, plain.nonce), plain.data, associated)
        return Record(plain.content_type, plain.version, plain.nonce + body)

    def open(self, record: Record) -> Plaintext | None:
        sequence = self.next_sequence()
        explicit, body = record.fragment[: self.nonce_size], record.fragment[self.nonce_size :]
        if len(body) < self.tag_size:
            return None
        head = self.covered(
            sequence, record.content_type, record.version, len(body) - self.tag_size
        )
        data = self.decrypt(self.nonce(sequence, explicit), body, head)
        if data is None:
            return None
        sealing = Sealing(self, sequence, head)
        return Plaintext(record.content_type, record.version, data, explicit, sealing=sealing)


class Aead13(_Aead):
    """RFC 8446 §5.2."""

    def choose(self, plain: Plaintext, random: Callable[[int], bytes]) -> Plaintext:
        return plain._replace(nonce=b"")

    def additional_data(self, content_type: int, version: int, length: int) -> bytes:
        return header(content_type, version, length)

    def seal(self, plain: Plaintext) -> Record:
        inner = plain.data + bytes([plain.content_type]) + plain.padding
        head = self.additional_data(APPLICATION_DATA, plain.version, len(inner) + self.tag_size)
        body = self.cipher.encrypt(self.nonce(self.next_sequence()), inner, head)
        return Record(APPLICATION_DATA, plain.version, body)

    def open(self, record: Record) -> Plaintext | None:
        head = self.additional_data(record.content_type, record.version, len(record.fragment))
        sequence = self.next_sequence()
        inner = self.decrypt(self.nonce(sequence), record.fragment, head)
        if inner is None:
            return None
        content = inner.rstrip(b"\0")
        content_type = content[-1] if content else 0
        padding, sealing = inner[len(content) :], Sealing(self, sequence, head)
        return Plaintext(content_type, record.version, content[:-1], b"", padding, sealing=sealing)
