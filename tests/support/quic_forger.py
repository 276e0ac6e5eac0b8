"""A second, small QUIC that plays both sides and lies on request. It shares no code with tlsreplay.

Its secrets are arbitrary and go into the key log. It hashes, signs and seals whatever it sends, so
only the check under test can catch a lie. `Quic().connect(...)` is a whole connection, and its
steps can be called one by one.
"""

import os
from collections import Counter
from hmac import digest

from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

import tlsreplay
from tests.support import forger as tls
from tests.support.capture_support import PEER
from tests.support.forger import C, S, expand, sha256, u16, vec
from tests.support.identities import IDENTITY, der

V1, V2 = 1, 0x6B3343CF
INITIAL, EARLY, HANDSHAKE, DATA = range(4)
PARAMETERS = 57
ORIGINAL_ID, RESET_TOKEN, SOURCE_ID, RETRY_ID, VERSION_INFORMATION = 0x00, 0x02, 0x0F, 0x10, 0x11
MAX_DATA, BIDI_LOCAL, BIDI_REMOTE, UNI, STREAMS_BIDI, STREAMS_UNI = range(4, 10)
LIMITS = {code: (0x80 << 24 | 10_000).to_bytes(4) for code in range(4, 10)}
PING, HANDSHAKE_DONE = b"\x01", b"\x1e"
SALTS = {
    V1: "38762cf7f55934b34d179ae6a4c80cadccbb7f0a",
    V2: "0dede3def700a6db819381be6e269dcbf9bd2ed9",
}
RETRY_KEY, RETRY_NONCE = "be0c690b9f66575a1d766b54e368c84e", "461599d35d632bf2239825bb"
LABELS = {
    EARLY: "{}_EARLY_TRAFFIC_SECRET",
    HANDSHAKE: "{}_HANDSHAKE_TRAFFIC_SECRET",
    DATA: "{}_TRAFFIC_SECRET_0",
}


def varint(*numbers):
    return b"".join(bytes([n]) if n < 64 else (3 << 62 | n).to_bytes(8) for n in numbers)


def crypto(offset, data):
    return b"\x06" + varint(offset, len(data)) + data


def stream(data, offset=0, number=0, fin=False):
    return varint(0x0E | fin, number, offset, len(data)) + data


def ack(largest, smallest=0):
    return b"\x02" + varint(largest, 0, 0, largest - smallest)


def close(code=0):
    return b"\x1c" + varint(code, 0, 0)


def frame(*numbers):
    """One that holds only numbers, the first of which is its type."""
    return varint(*numbers)


def new_id(connection_id, token=None, sequence=1, retire=0):
    return varint(0x18, sequence, retire) + vec(1, connection_id) + (token or os.urandom(16))


def versions(*numbers):
    return b"".join(number.to_bytes(4) for number in numbers)


def extensions(bodies):
    return vec(2, b"".join(u16(t) + vec(2, body) for t, body in bodies.items() if body is not None))


def message(name, body):
    return bytes([tls.TYPES[name]]) + vec(3, body)


class Quic:
    def __init__(self, version=V1, client_id=None):
        self.version, self.token, self.random = version, b"", os.urandom(32)
        self.first_id = os.urandom(8)  # from which the Initial keys follow
        self.ids = {C: os.urandom(8) if client_id is None else client_id, S: os.urandom(8)}
        self.vouched = {ORIGINAL_ID: self.first_id}
        self.secrets = {(side, level): os.urandom(32) for side in PEER for level in LABELS}
        self.flows, self.hashed, self.is_answered = [], b"", False
        self.numbers, self.offsets = Counter(), Counter()

    def transcript(self, without=()):
        """`without` has the levels whose secrets are not logged."""
        lines = (
            f"{LABELS[level].format(side.upper())} {self.random.hex()} {secret.hex()}\n"
            for (side, level), secret in self.secrets.items()
            if level not in without and (side, level) != (S, EARLY)
        )
        text = tlsreplay.dumps(tlsreplay.Transcript.from_datagrams(self.flows))
        return tlsreplay.loads(text, keylog="".join(lines))

    def verify(self, without=(), **options):
        return tlsreplay.verify(self.transcript(without), **options)

    def packet(self, side, level, frames, number=None, updates=0, flags=0, version=None):
        """`flags` has the bits to flip in the first byte."""
        version, space = version or self.version, (side, DATA if level == EARLY else level)
        if number is None:
            number = self.numbers[space]
            self.numbers[space] += 1
        to = self.ids[PEER[side]] if self.is_answered or side == S else self.first_id
        if level == DATA:
            header = bytes([0x43 ^ flags | updates % 2 << 2]) + to
        else:
            kind = (level + (version == V2)) % 4
            header = bytes([0xC3 ^ flags | kind << 4]) + versions(version)
            header += vec(1, to) + vec(1, self.ids[side])
            token = self.token if side == C else b""
            header += varint(len(token)) + token if level == INITIAL else b""
            header += varint(4 + len(frames) + 16)
        return self._protect(side, level, version, updates, header, number, frames)

    def _protect(self, side, level, version, updates, header, number, frames):
        label, secret = "quic" if version == V1 else "quicv2", self.secrets.get((side, level))
        if level == INITIAL:
            initial = digest(bytes.fromhex(SALTS[version]), self.first_id, "sha256")
            secret = expand(initial, f"{side} in")
        masker = Cipher(algorithms.AES(expand(secret, f"{label} hp", size=16)), modes.ECB())
        for _ in range(updates):
            secret = expand(secret, f"{label} ku")
        nonce = (int.from_bytes(expand(secret, f"{label} iv", size=12)) ^ number).to_bytes(12)
        cipher = AESGCM(expand(secret, f"{label} key", size=16))
        size = (header[0] & 3) + 1
        sent = number.to_bytes(4)[-size:]
        sealed = cipher.encrypt(nonce, frames, header + sent)
        mask = masker.encryptor().update((sent + sealed)[4:20])
        first = header[0] ^ mask[0] & (0x1F if level == DATA else 0x0F)
        masked = bytes(a ^ b for a, b in zip(sent, mask[1:], strict=False))
        return bytes([first]) + header[1:] + masked + sealed

    def send(self, side, level, frames, pad=True, **options):
        """One datagram, with one packet."""
        if pad and level == INITIAL:
            frames = frames.ljust(1200, b"\0")
        self.flows.append((side, self.packet(side, level, frames, **options)))
        self.is_answered |= (side, level) == (S, INITIAL)
        return self

    def say(self, side, level, name, body, **options):
        data = message(name, body)
        self.send(side, level, crypto(self.offsets[side, level], data), **options)
        self.offsets[side, level] += len(data)
        self.hashed += data
        return self

    def parameters(self, side, changes):
        values = {
            SOURCE_ID: self.ids[side],
            **(self.vouched if side == S else {}),
            **LIMITS,
            **changes,
        }
        return b"".join(varint(k, len(v)) + v for k, v in values.items() if v is not None)

    def client_hello(self, parameters=(), set=(), session_id=b"", **options):
        self.session_id = session_id
        bodies = {
            tls.SNI: vec(2, b"\0" + vec(2, b"localhost")),
            tls.GROUPS: vec(2, u16(tls.X25519)),
            tls.SCHEMES: vec(2, u16(tls.ECDSA_SHA256)),
            tls.ALPN: tls.protocols(b"ping"),
            tls.VERSIONS: vec(1, u16(tls.TLS13)),
            tls.MODES: b"\1\1",
            tls.KEY_SHARE: vec(2, tls.share(tls.X25519, sha256(self.random))),
            PARAMETERS: self.parameters(C, dict(parameters)),
            **dict(set),
        }
        start = (
            u16(tls.TLS12) + self.random + vec(1, session_id) + vec(2, u16(0x1301, 0x1305, 0xC02B))
        )
        return self.say(C, INITIAL, "ClientHello", start + b"\1\0" + extensions(bodies), **options)

    def server_hello(self, suite=0x1301, set=(), **options):
        share = tls.share(tls.X25519, os.urandom(31) + b"\1")
        bodies = {tls.VERSIONS: u16(tls.TLS13), tls.KEY_SHARE: share, **dict(set)}
        start = u16(tls.TLS12) + os.urandom(32) + vec(1, self.session_id) + u16(suite) + b"\0"
        return self.say(S, INITIAL, "ServerHello", start + extensions(bodies), **options)

    def server_flight(
        self, parameters=(), set=(), level=HANDSHAKE, signature=bytes, finished=bytes, resumes=False
    ):
        own = self.parameters(S, dict(parameters))
        bodies = {tls.ALPN: tls.protocols(b"ping"), PARAMETERS: own, **dict(set)}
        self.say(S, level, "EncryptedExtensions", extensions(bodies))
        if resumes:
            return self.finished(S)
        self.say(S, HANDSHAKE, "Certificate", b"\0" + vec(3, vec(3, der(IDENTITY[1])) + b"\0\0"))
        signed = b" " * 64 + b"TLS 1.3, server CertificateVerify\0" + sha256(self.hashed)
        value = signature(IDENTITY[0].sign(signed, ec.ECDSA(hashes.SHA256())))
        self.say(S, HANDSHAKE, "CertificateVerify", u16(tls.ECDSA_SHA256) + vec(2, value))
        return self.finished(S, finished)

    def finished(self, side, change=bytes):
        key = expand(self.secrets[side, HANDSHAKE], "finished")
        return self.say(
            side, HANDSHAKE, "Finished", change(digest(key, sha256(self.hashed), "sha256"))
        )

    def handshake(self, hello=(), **flight):
        """Seven datagrams: the two hellos, and then one for each message."""
        return self.client_hello(**dict(hello)).server_hello().server_flight(**flight).finished(C)

    def end(self):
        """Four datagrams."""
        self.send(C, DATA, stream(b"ping"))
        self.send(S, DATA, ack(self.numbers[C, DATA] - 1) + HANDSHAKE_DONE + stream(b"pong"))
        return self.send(C, DATA, ack(self.numbers[S, DATA] - 1)).send(C, DATA, close())

    def connect(self, hello=(), **flight):
        return self.handshake(hello, **flight).end()

    def resume(self, early, accepts=True, ticket=b"ticket", **flight):
        """A handshake with one 0-RTT packet, which has the frames `early`."""
        psk = vec(2, vec(2, ticket) + bytes(4)) + vec(2, vec(1, bytes(32)))
        self.client_hello(set={tls.EARLY: b"", tls.PSK: psk}).send(C, EARLY, early)
        self.server_hello(set={tls.PSK: u16(0)})
        self.server_flight(set={tls.EARLY: b"" if accepts else None}, resumes=True, **flight)
        return self.finished(C)

    def retry(self, token=b"token", tag=bytes):
        """In version 1: a first hello, and a Retry that the client then follows."""
        new = os.urandom(8)
        self.client_hello()
        packet = b"\xf0" + versions(V1) + vec(1, self.ids[C]) + vec(1, new) + token
        cipher, pseudo = AESGCM(bytes.fromhex(RETRY_KEY)), vec(1, self.first_id) + packet
        self.flows.append(
            (S, packet + tag(cipher.encrypt(bytes.fromhex(RETRY_NONCE), b"", pseudo)))
        )
        self.first_id = self.vouched[RETRY_ID] = new
        self.token, self.hashed, self.offsets = token, b"", Counter()
        return self

    def negotiate(self, *listed):
        """A hello in version 2 and a Version Negotiation. The client goes on in version 1."""
        self.version = V2
        self.client_hello()
        ids = vec(1, self.ids[C]) + vec(1, self.first_id)
        self.flows.append((S, b"\xc0" + versions(0) + ids + versions(*listed)))
        self.version, self.hashed, self.offsets = V1, b"", Counter()
        return self

    def damage(self, index, at=-1):
        side, data = self.flows[index]
        changed = bytearray(data)
        changed[at] ^= 1
        self.flows[index] = side, bytes(changed)
        return self
