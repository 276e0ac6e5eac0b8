"""Packet and header protection (RFC 9001 §5 and §6, RFC 9369 §3.3)."""

from collections.abc import Callable
from copy import copy
from functools import lru_cache
from typing import NamedTuple

from cryptography.hazmat.primitives.ciphers import Cipher, aead, algorithms, modes

from tlsreplay.crypto.hashing import xor
from tlsreplay.crypto.hkdf import Hkdf
from tlsreplay.crypto.steps import Computed, Given, Step
from tlsreplay.crypto.suites import Suite, suite_of
from tlsreplay.sides import CLIENT, Side
from tlsreplay.transport.protection import Aead13
from tlsreplay.transport.record_steps import nonce_step
from tlsreplay.wire.codec import prefixed
from tlsreplay.wire.registry import CIPHER_SUITES, QUIC_V1, QUIC_V2

_SAMPLE_AT, _SAMPLE_BYTES = 4, 16  # from the start of the packet number
_KEY_PHASE = 0x04


class _Version(NamedTuple):
    label: str
    salt: str
    retry_key: str
    retry_nonce: str


_VERSIONS = {
    QUIC_V1: _Version(
        "quic",
        "38762cf7f55934b34d179ae6a4c80cadccbb7f0a",
        "be0c690b9f66575a1d766b54e368c84e",
        "461599d35d632bf2239825bb",
    ),
    QUIC_V2: _Version(
        "quicv2",
        "0dede3def700a6db819381be6e269dcbf9bd2ed9",
        "8fb4b01b56ac48e260fbcbcead7ccc92",
        "d86969bc2d7c6d9990efb04a",
    ),
}


class Unprotected(NamedTuple):
    data: bytes  # the header and then the frames, without the tag
    number_at: int
    frames_at: int
    number: int
    generation: int  # how many key updates came before it
    keys: "PacketKeys"
    sample: bytes  # of the ciphertext, for header protection

    def steps(self) -> list[Step]:
        """For a trace."""
        cipher, header = self.keys.cipher(self.generation), self.data[: self.frames_at]
        nonce = nonce_step(cipher.keys["iv"], Given(self.number.to_bytes(8)))
        inputs = {"key": self.keys.header_key, "sample": Given(self.sample)}
        mask = Computed("header_mask", inputs, "header protection", self.keys.mask)
        return [*cipher.keys.values(), nonce, Given(header, "additional_data"), mask]


class PacketKeys:
    """What follows from one sender's secret at one encryption level."""

    def __init__(self, version: int, suite: Suite, secret: Step, sender: Side = CLIENT) -> None:
        assert suite.bulk is not None
        self._family, self._sender = f"{_VERSIONS[version].label} ", sender
        self._bulk, self._hkdf = suite.bulk, Hkdf(suite.hash)
        self.secrets = [secret]  # by generation
        self._ciphers: dict[int, Aead13] = {}
        self.header_key = self._expand(f"{sender}_hp_key", secret, "hp", suite.bulk.key_size)
        self._mask = _masker(suite.bulk.algorithm, self.header_key.value)

    def _expand(self, name: str, secret: Step, label: str, size: int = 0) -> Step:
        return self._hkdf.expand_label(name, secret, self._family + label, size=size)

    def mask(self, key: bytes, sample: bytes) -> bytes:
        return _masker(self._bulk.algorithm, key)(sample)[:5]

    def cipher(self, generation: int) -> Aead13:
        while (count := len(self.secrets)) <= generation:
            name = f"{self._sender}_application_traffic_secret_{count}"
            self.secrets.append(self._expand(name, Given(self.secrets[-1].value), "ku"))
        if generation not in self._ciphers:
            secret, size = self.secrets[generation], self._bulk.key_size
            steps = self._hkdf.write_keys(self._sender, secret, size, self._family)
            self._ciphers[generation] = Aead13(self._bulk, steps["key"].value, steps["iv"].value)
            self._ciphers[generation].keys = steps
        return self._ciphers[generation]

    def check(self, packet: bytes, number_at: int) -> Step:
        """A step that has a value only if a sender's first packet opens under these keys."""

        def opens(key: bytes, iv: bytes, header_key: bytes) -> bytes | None:
            other = copy(self)
            other._ciphers = {0: Aead13(self._bulk, key, iv)}
            other._mask = _masker(self._bulk.algorithm, header_key)
            opened = other.open(packet, number_at)
            return opened.data if opened else None

        return Computed("", {**self.cipher(0).keys, "hp": self.header_key}, "the tag", opens)

    def seal(self, header: bytes, frames: bytes, number: int, generation: int = 0) -> bytes:
        """The header ends in as many bytes of the packet number as its first byte says."""
        cipher, number_at = self.cipher(generation), len(header) - (header[0] & 3) - 1
        body = cipher.cipher.encrypt(cipher.nonce(number.to_bytes(8)), frames, header)
        mask = self._mask((header + body)[number_at + _SAMPLE_AT :][:_SAMPLE_BYTES])
        flags = header[0] ^ mask[0] & (0x0F if header[0] & 0x80 else 0x1F)
        truncated = xor(header[number_at:], mask[1 : 1 + len(header) - number_at])
        return bytes([flags]) + header[1:number_at] + truncated + body

    def open(
        self, packet: bytes, number_at: int, largest: int = -1, generation: int = 0
    ) -> Unprotected | None:
        """`largest` and `generation` are the highest that have opened so far."""
        sample = packet[number_at + _SAMPLE_AT : number_at + _SAMPLE_AT + _SAMPLE_BYTES]
        if len(sample) < _SAMPLE_BYTES:
            return None
        mask, is_long = self._mask(sample), packet[0] & 0x80
        flags = packet[0] ^ mask[0] & (0x0F if is_long else 0x1F)
        size = (flags & 3) + 1
        truncated = xor(packet[number_at : number_at + size], mask[1 : 1 + size])
        header = bytes([flags]) + packet[1:number_at] + truncated
        number = full_number(truncated, largest)
        for tried in (0,) if is_long else _generations(generation, bool(flags & _KEY_PHASE)):
            cipher = self.cipher(tried)
            frames = cipher.decrypt(cipher.nonce(number.to_bytes(8)), packet[len(header) :], header)
            if frames is not None:
                return Unprotected(
                    header + frames, number_at, len(header), number, tried, self, sample
                )
        return None


def _generations(current: int, key_phase: bool) -> list[int]:
    """Those near the current one that have this key phase, the likeliest first."""
    near = (current + step for step in (0, 1, -1, 2, -2))
    return [generation for generation in near if generation >= 0 and generation % 2 == key_phase]


def _masker(algorithm: str, key: bytes) -> Callable[[bytes], bytes]:
    if algorithm == "AES":
        return Cipher(algorithms.AES(key), modes.ECB()).encryptor().update
    return lambda sample: (
        Cipher(algorithms.ChaCha20(key, sample), None).encryptor().update(bytes(5))
    )


def full_number(truncated: bytes, largest: int) -> int:
    """The number with these last bytes that is nearest to the next one (RFC 9000 §A.3)."""
    window = 1 << 8 * len(truncated)
    lowest = max(0, largest + 2 - window // 2)
    return lowest + (int.from_bytes(truncated) - lowest) % window


@lru_cache(maxsize=64)
def initial_keys(version: int, connection_id: bytes, sender: Side) -> PacketKeys:
    """`connection_id` is the destination of the client's first Initial packet."""
    suite = suite_of(CIPHER_SUITES["TLS_AES_128_GCM_SHA256"])
    assert suite is not None
    hkdf, salt = Hkdf(suite.hash), Given(bytes.fromhex(_VERSIONS[version].salt))
    initial = hkdf.extract("initial_secret", salt, Given(connection_id))
    secret = hkdf.expand_label(f"{sender}_initial_secret", initial, f"{sender} in")
    return PacketKeys(version, suite, secret, sender)


def retry_tag(version: int, original_destination: bytes, without_tag: bytes) -> bytes:
    key, nonce = map(bytes.fromhex, (_VERSIONS[version].retry_key, _VERSIONS[version].retry_nonce))
    return aead.AESGCM(key).encrypt(nonce, b"", prefixed(1, original_destination) + without_tag)
