"""A second, small TLS that plays both sides and lies on request.

It shares no code with tlsreplay's codec, cryptography or rules. It hashes and seals whatever it
sends, so only the check under test can catch a lie.

`lies` maps a label such as "server Finished" or "client ClientHello 2" to changes:

    FIELD=value     another value for a field; a function is given the true one
    set={type: body}, append=[(type, body)]     edit extensions; a body of None removes one
    skip, repeat    leave it out, or send it twice
    before, after   functions of the forger, to say something else around it
    hold=N          keep its last N bytes for the sender's next handshake record
"""

import datetime
import hashlib
import hmac
import os
from collections import Counter
from contextlib import suppress
from functools import cache

from cryptography import x509
from cryptography.hazmat.decrepit.ciphers.algorithms import ARC4
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec, padding, rsa, utils, x25519
from cryptography.hazmat.primitives.ciphers import Cipher
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.serialization import Encoding

import tlsreplay

C, S = "client", "server"
SSL3, TLS10, TLS11, TLS12, TLS13 = range(0x300, 0x305)
X25519, P256, P384 = 29, 23, 24
ECDSA_SHA256, ECDSA_SHA384, RSA_SHA256, RSA_PSS, RSA_PSS_PSS = 0x403, 0x503, 0x401, 0x804, 0x809
RSA_SHA256_LEGACY = 0x420
SNI, MAX_FRAGMENT, STATUS, GROUPS, SCHEMES, HEARTBEAT, ALPN = 0, 1, 5, 10, 13, 15, 16
EMS, RECORD_LIMIT, TICKET, PSK, EARLY, VERSIONS, COOKIE, MODES = 23, 28, 35, 41, 42, 43, 44, 45
POST_AUTH, KEY_SHARE, ECH, RENEGOTIATION = 49, 51, 0xFE0D, 0xFF01
TYPES = {
    "HelloRequest": 0,
    "ClientHello": 1,
    "ServerHello": 2,
    "HelloRetryRequest": 2,
    "NewSessionTicket": 4,
    "EndOfEarlyData": 5,
    "EncryptedExtensions": 8,
    "Certificate": 11,
    "ServerKeyExchange": 12,
    "CertificateRequest": 13,
    "ServerHelloDone": 14,
    "CertificateVerify": 15,
    "ClientKeyExchange": 16,
    "Finished": 20,
    "CertificateStatus": 22,
    "KeyUpdate": 24,
}
CONTENT = {"ChangeCipherSpec": 20, "Alert": 21, "ApplicationData": 23, "Heartbeat": 24}


def u16(*numbers):
    return b"".join(number.to_bytes(2) for number in numbers)


def vec(size, data):
    return len(data).to_bytes(size) + data


def share(group, public):
    return u16(group) + vec(2, public)


def protocols(*names):
    return vec(2, b"".join(vec(1, name) for name in names))


def flip(data):
    return data[:-1] + bytes([data[-1] ^ 1])


@cache
def identity(kind):
    """A private key and its certificate."""
    key = rsa.generate_private_key(65537, 2048) if kind == "rsa" else None
    key = key or ec.generate_private_key(ec.SECP256R1())
    name, day = x509.Name.from_rfc4514_string("CN=forger"), datetime.datetime(2001, 1, 1)
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, day, day)
    return key, builder.sign(key, hashes.SHA256()).public_bytes(Encoding.DER)


def sha256(data):
    return hashlib.sha256(data).digest()


def md5_sha1(data):
    return hashlib.md5(data).digest() + hashlib.sha1(data).digest()


def p_hash(name, secret, seed, size):
    out, a = b"", seed
    while len(out) < size:
        a = hmac.digest(secret, a, name)
        out += hmac.digest(secret, a + seed, name)
    return out[:size]


def ssl3_hash(name, key, before_key=b"", after_pad=b""):
    size = 48 if name == "md5" else 40
    inner = hashlib.new(name, before_key + key + b"\x36" * size + after_pad).digest()
    return hashlib.new(name, key + b"\x5c" * size + inner).digest()


def expand(secret, label, context=b"", size=32):
    info = u16(size) + vec(1, b"tls13 " + label.encode()) + vec(1, context)
    return hmac.digest(secret, info + b"\1", "sha256")[:size]


def extract(stage, key):
    salt = expand(stage, "derived", sha256(b"")) if stage else bytes(32)
    return hmac.digest(salt, key, "sha256")


class Stop(Exception):
    pass


class Forger:
    """After the message labelled `refused`, its receiver's next word is a fatal alert.

    With `go`, the client's key is all zeros as in Go's tests, so no key log is needed.
    """

    def __init__(self, version, lies=(), refused=None, *, key="ecdsa", go=False, **options):
        self.version, self.lies, self.refused = version, dict(lies), refused
        self.key_kind, self.options = key, options
        self.private = {C: bytes(32) if go else os.urandom(32), S: os.urandom(32)}
        self.flows, self.spans, self.log, self.said = [], {}, [], Counter()
        self.seal, self.held = {C: None, S: None}, {C: b"", S: b""}
        self.hashed, self.verify_data, self.refuser = b"", {C: b"", S: b""}, None
        with suppress(Stop):
            (self.tls13 if version == TLS13 else self.tls12)(**options)
            self.send(C, "ApplicationData", b"ping")
            self.send(S, "ApplicationData", b"pong")
            self.send(C, "Alert", b"\1\0")
            self.send(S, "Alert", b"\1\0")
            self.send(C, "end", b"")
        unused = [label for label in self.lies if label not in self.spans]
        assert refused or not unused, unused

    # Results

    @property
    def keylog(self):
        return "".join(f"{label} {r.hex()} {secret.hex()}\n" for label, r, secret in self.log)

    def transcript(self, keylog=True):
        text = tlsreplay.dumps(tlsreplay.Transcript.from_chunks(self.flows))
        return tlsreplay.loads(text, keylog=self.keylog if keylog else "")

    def verify(self, keylog=True, **options):
        return tlsreplay.verify(self.transcript(keylog), **options)

    def lines(self, label):
        """The lines of the file that hold the (last) record of a message."""
        flow, start, end = self.spans[label]
        first = 2 + sum(1 + (len(data) + 15) // 16 for _, data in self.flows[:flow])
        return range(first + start // 16, first + (end - 1) // 16 + 1)

    # Sending

    def stop(self):
        raise Stop

    def raw(self, sender, data, label="raw"):
        if not self.flows or self.flows[-1][0] != sender:
            self.flows.append([sender, b""])
        start = len(self.flows[-1][1])
        self.flows[-1][1] += data
        self.spans[label] = len(self.flows) - 1, start, start + len(data)

    def record(self, sender, content_type, data, label="record", clear=False):
        seal = self.seal[sender]
        if seal and not clear:
            content_type, data = seal(content_type, data)
        version = u16(min(self.version, TLS12))
        self.raw(sender, bytes([content_type]) + version + vec(2, data), label)

    def send(self, sender, name, build, **fields):
        """`build` is a body, or a function of the fields. Returns the fields as they were sent."""
        if self.refuser and (sender == self.refuser or name == "end"):
            self.record(self.refuser, 21, b"\2\x2f", "refusal")
            raise Stop
        if name == "end":
            return None
        self.said[sender, name] += 1
        count = self.said[sender, name]
        label = f"{sender} {name}" + f" {count}" * (count > 1)
        lie = self.lies.get(label, {})
        self.spans.setdefault(label, None)
        lie.get("before", id)(self)
        for field, true in fields.items():
            value = lie.get(field, true)
            fields[field] = value(true) if field in lie and callable(value) else value
        if "extensions" in fields:
            merged = (fields["extensions"] | lie.get("set", {})).items()
            pairs = sorted(merged, key=lambda pair: pair[0] == PSK) + lie.get("append", [])
            fields["extensions"] = [pair for pair in pairs if pair[1] is not None]
        body = lie.get("body", bytes)(build(**fields) if callable(build) else build)
        for _ in range(0 if lie.get("skip") else 2 if lie.get("repeat") else 1):
            self.put(sender, name, body, label, lie)
        lie.get("after", id)(self)
        if label == self.refused:
            self.refuser = S if sender == C else C
        return fields

    def put(self, sender, name, body, label, lie):
        if name in CONTENT:
            clear = lie.get("clear", name == "ChangeCipherSpec" and self.version == TLS13)
            self.record(sender, CONTENT[name], body, label, clear)
            return
        message = bytes([TYPES[name]]) + vec(3, body)
        after_handshake = self.version == TLS13 and name in ("NewSessionTicket", "KeyUpdate")
        if not after_handshake and name != "HelloRequest":
            self.hashed += message
        data = self.held[sender] + message
        cut = len(data) - min(len(data), lie.get("hold", 0))
        self.held[sender] = data[cut:]
        if cut:
            self.record(sender, 22, data[:cut], label, lie.get("clear", False))

    # Messages of every version

    @staticmethod
    def block(extensions):
        return vec(2, b"".join(u16(kind) + vec(2, body) for kind, body in extensions))

    def client_hello(self, session_id, suites, extensions, psk=None):
        def build(version, random, session_id, suites, compression, extensions, binder):
            head = u16(version) + random + vec(1, session_id) + vec(2, u16(*suites))
            body = head + vec(1, compression) + self.block(extensions)
            if not psk or extensions[-1][0] != PSK:
                return body
            key = expand(extract(None, psk[1]), f"{psk[2]} binder", sha256(b""))
            covered = self.hashed + (b"\1" + vec(3, body))[:-35]
            return body[:-32] + binder[0](self.mac(key, covered))

        common = {
            GROUPS: vec(2, u16(X25519, P256)),
            SCHEMES: vec(2, u16(ECDSA_SHA256, RSA_PSS, RSA_SHA256)),
            ALPN: protocols(b"h2", b"http/1.1"),
        }
        if self.version < TLS12:
            del common[SCHEMES]
        if psk:
            extensions[PSK] = vec(2, vec(2, psk[0]) + bytes(4)) + vec(2, vec(1, bytes(32)))
        return self.send(
            C,
            "ClientHello",
            build,
            version=min(self.version, TLS12),
            random=self.random[C],
            session_id=session_id,
            suites=suites,
            compression=b"\0",
            extensions=common | extensions,
            binder=[bytes],
        )

    def server_hello(self, session_id, suite, extensions, name="ServerHello"):
        def build(version, random, session_id, suite, compression, extensions):
            head = u16(version) + random + vec(1, session_id) + u16(suite)
            return head + compression + self.block(extensions)

        return self.send(
            S,
            name,
            build,
            version=min(self.version, TLS12),
            random=self.random[S] if name == "ServerHello" else sha256(b"HelloRetryRequest"),
            session_id=session_id,
            suite=suite,
            compression=b"\0",
            extensions=extensions,
        )

    def certificate(self, sender, context=b""):
        def build(context, chain, extensions):
            if self.version < TLS13:
                return vec(3, b"".join(vec(3, der) for der in chain))
            entries = b"".join(vec(3, der) + self.block(extensions) for der in chain)
            return vec(1, context) + vec(3, entries)

        chain = [identity(self.key_kind)[1]]
        self.send(sender, "Certificate", build, context=context, chain=chain, extensions={})

    def signed(self, sender, name, content, prefix=lambda: b"", **fields):
        """`content` gives what is signed: before TLS 1.2, already as MD5 and SHA-1."""

        def build(scheme, signature, **fields):
            key, data = identity(self.key_kind)[0], content(**fields)
            digest = hashes.SHA384() if scheme == ECDSA_SHA384 else hashes.SHA256()
            if self.version < TLS12 and self.key_kind == "rsa":
                value = key.sign(data, padding.PKCS1v15(), utils.NoDigestInfo())
            elif self.version < TLS12:
                value = key.sign(data[16:], ec.ECDSA(utils.Prehashed(hashes.SHA1())))
            elif self.key_kind == "ecdsa":
                value = key.sign(data, ec.ECDSA(digest))
            else:
                pss = padding.PSS(padding.MGF1(digest), 32)
                is_pkcs1 = scheme in (RSA_SHA256, RSA_SHA256_LEGACY)
                value = key.sign(data, padding.PKCS1v15() if is_pkcs1 else pss, digest)
            named = u16(scheme) * (self.version >= TLS12)
            return prefix(**fields) + named + vec(2, signature[0](value))

        scheme = RSA_PSS if self.key_kind == "rsa" else ECDSA_SHA256
        self.send(sender, name, build, scheme=scheme, signature=[bytes], **fields)

    def public(self, side):
        key = x25519.X25519PrivateKey.from_private_bytes(self.private[side])
        return key.public_key().public_bytes_raw()

    def shared(self):
        peer = x25519.X25519PublicKey.from_public_bytes(self.public(S))
        return x25519.X25519PrivateKey.from_private_bytes(self.private[C]).exchange(peer)

    # SSLv3 to TLS 1.1 with RC4, and TLS 1.2 with AES-GCM

    def tls12(self, client_auth=False, resume=None, renegotiate=False):
        self.random, self.hashed = {C: os.urandom(32), S: os.urandom(32)}, b""
        suite = {"rsa": (0xC011, 0xC02F), "ecdsa": (0xC007, 0xC02B)}[self.key_kind]
        extensions = {TICKET: b""} | ({EMS: b""} if self.version > SSL3 else {})
        offer = extensions | {RENEGOTIATION: vec(1, self.verify_data[C])}
        if resume:
            offer[TICKET] = resume.ticket
        session_id = os.urandom(32)
        suites = [0xC011, 0xC02F, 0xC007, 0xC02B] if self.version == TLS12 else [0xC011, 0xC007]
        hello = self.client_hello(session_id if resume else b"", suites, offer)
        extensions[RENEGOTIATION] = vec(1, self.verify_data[C] + self.verify_data[S])
        extensions[ALPN] = protocols(b"h2")
        session_id = hello["session_id"] if resume else session_id
        hello = self.server_hello(session_id, suite[self.version == TLS12], extensions)
        self.random[S], answered = hello["random"], dict(hello["extensions"])
        if resume:
            self.master = resume.master
        else:
            self.key_exchange(client_auth, EMS in answered)
        self.log.append(("CLIENT_RANDOM", self.random[C], self.master))
        for side in (S, C) if resume else (C, S):
            if side == S:
                self.ticket = os.urandom(40)
                self.send(S, "NewSessionTicket", bytes(4) + vec(2, self.ticket))
            self.send(side, "ChangeCipherSpec", b"\1")
            self.seal[side] = self.sealer12(side)
            self.verify_data[side] = self.finished12(side)
            self.send(side, "Finished", self.verify_data[side])
        if renegotiate:
            self.send(S, "HelloRequest", b"")
            self.tls12()

    def key_exchange(self, client_auth, extended):
        def params(curve_type, group, public):
            return bytes([curve_type]) + u16(group) + vec(1, public)

        def prehash(data):
            return data if self.version == TLS12 else md5_sha1(data)

        randoms = self.random[C] + self.random[S]
        self.certificate(S)
        self.signed(
            S,
            "ServerKeyExchange",
            lambda **fields: prehash(randoms + params(**fields)),
            params,
            curve_type=3,
            group=X25519,
            public=self.public(S),
        )
        if client_auth:
            schemes = vec(2, u16(ECDSA_SHA256, RSA_PSS)) * (self.version == TLS12)
            self.send(S, "CertificateRequest", vec(1, b"\x01\x40") + schemes + vec(2, b""))
        self.send(S, "ServerHelloDone", b"")
        if client_auth:
            self.certificate(C)
        self.send(C, "ClientKeyExchange", lambda public: vec(1, public), public=self.public(C))
        if extended:
            self.master = self.prf(self.shared(), b"extended master secret", self.digest(), 48)
        else:
            self.master = self.prf(self.shared(), b"master secret", randoms, 48)
        if client_auth:
            content = self.ssl3_digest(b"") if self.version == SSL3 else prehash(self.hashed)
            self.signed(C, "CertificateVerify", lambda: content)

    def digest(self):
        return sha256(self.hashed) if self.version == TLS12 else md5_sha1(self.hashed)

    def ssl3_digest(self, sender):
        return b"".join(ssl3_hash(h, self.master, self.hashed + sender) for h in ("md5", "sha1"))

    def finished12(self, side):
        if self.version == SSL3:
            return self.ssl3_digest(b"CLNT" if side == C else b"SRVR")
        return self.prf(self.master, f"{side} finished".encode(), self.digest(), 12)

    def prf(self, secret, label, seed, size):
        if self.version == TLS12:
            return p_hash("sha256", secret, label + seed, size)
        if self.version == SSL3:
            salts = (b"A", b"BB", b"CCC", b"DDDD", b"EEEEE")
            inner = (hashlib.sha1(salt + secret + seed).digest() for salt in salts)
            return b"".join(hashlib.md5(secret + part).digest() for part in inner)[:size]
        half = len(secret) // 2
        left = p_hash("md5", secret[:half], label + seed, size)
        right = p_hash("sha1", secret[half:], label + seed, size)
        return bytes(a ^ b for a, b in zip(left, right, strict=True))

    def sealer12(self, side):
        block = self.prf(self.master, b"key expansion", self.random[S] + self.random[C], 72)
        n, sequence = int(side == S), (i.to_bytes(8) for i in range(1 << 20))
        rc4 = Cipher(ARC4(block[40 + 16 * n :][:16]), None).encryptor()

        def seal(content_type, data):
            number = next(sequence)
            version = u16(self.version) * (self.version > SSL3)
            head = number + bytes([content_type]) + version + u16(len(data))
            if self.version == TLS12:
                cipher, salt = AESGCM(block[16 * n :][:16]), block[32 + 4 * n :][:4]
                return content_type, number + cipher.encrypt(salt + number, data, head)
            key = block[20 * n :][:20]
            if self.version == SSL3:
                return content_type, rc4.update(data + ssl3_hash("sha1", key, b"", head + data))
            return content_type, rc4.update(data + hmac.digest(key, head + data, "sha1"))

        return seal

    # TLS 1.3 with AES-128-GCM

    def tls13(self, client_auth=False, retry=False, psk=None, early=None, later=False):
        """`psk` is (identity, key, "ext" or "res"). `early` is "accepted" or "rejected"."""
        self.random, self.secret = {C: os.urandom(32), S: os.urandom(32)}, {}
        stage = extract(None, psk[1] if psk else bytes(32))
        self.hellos(stage, retry, psk, early)
        stage = extract(stage, self.shared())
        handshake = {side: self.derive(stage, side, "hs") for side in (C, S)}
        if not retry:
            self.send(S, "ChangeCipherSpec", b"\1")
        self.rekey(S, handshake[S])
        answers = {ALPN: protocols(b"h2")} | ({EARLY: b""} if early == "accepted" else {})
        self.send(S, "EncryptedExtensions", self.block, extensions=answers)
        if client_auth:
            self.request(b"")
        self.authenticate(S, not psk)
        stage = extract(stage, bytes(32))
        application = {side: self.derive(stage, side, "ap") for side in (C, S)}
        self.rekey(S, application[S])
        self.send(C, "ChangeCipherSpec", b"\1")
        if early == "accepted":
            self.send(C, "EndOfEarlyData", b"")
        self.rekey(C, handshake[C])
        self.authenticate(C, client_auth)
        self.rekey(C, application[C])
        self.issue(expand(stage, "res master", sha256(self.hashed)))
        if later:
            self.request(b"later")
            self.authenticate(C, True, b"later")
            self.send(C, "KeyUpdate", b"\0")
            self.rekey(C, expand(self.secret[C], "traffic upd"))

    def hellos(self, stage, retry, psk, early):
        session_id, suites = os.urandom(32), [0x1301, 0x1302, 0x1303]
        offer = {VERSIONS: vec(1, u16(TLS13, TLS12)), MODES: b"\1\1", POST_AUTH: b""}
        shares = {KEY_SHARE: vec(2, share(X25519, self.public(C)))}
        if retry:
            self.client_hello(session_id, suites, offer | {KEY_SHARE: vec(2, b"")}, psk)
            self.hashed = b"\xfe" + vec(3, sha256(self.hashed))
            offer[COOKIE] = vec(2, b"cookie")
            asked = {VERSIONS: u16(TLS13), KEY_SHARE: u16(X25519), COOKIE: offer[COOKIE]}
            self.server_hello(session_id, 0x1301, asked, "HelloRetryRequest")
            self.send(S, "ChangeCipherSpec", b"\1")
        self.client_hello(session_id, suites, offer | shares | {EARLY: early and b""}, psk)
        if early:
            self.rekey(C, self.derive(stage, C, "e"))
            self.send(C, "ApplicationData", b"early")
        chosen = {VERSIONS: u16(TLS13), KEY_SHARE: share(X25519, self.public(S))}
        self.server_hello(session_id, 0x1301, chosen | {PSK: psk and u16(0)})

    def request(self, context):
        def build(context, extensions):
            return vec(1, context) + self.block(extensions)

        schemes = {SCHEMES: vec(2, u16(ECDSA_SHA256, RSA_PSS))}
        self.send(S, "CertificateRequest", build, context=context, extensions=schemes)

    def authenticate(self, side, with_certificate, context=b""):
        if with_certificate:
            self.certificate(side, context)
            purpose = b" " * 64 + f"TLS 1.3, {side} CertificateVerify\0".encode()
            self.signed(side, "CertificateVerify", lambda: purpose + sha256(self.hashed))
        self.send(side, "Finished", lambda: self.mac(self.secret[side], self.hashed))

    def issue(self, resumption):
        def build(lifetime, extensions):
            head = lifetime.to_bytes(4) + bytes(4) + vec(1, b"n")
            return head + vec(2, self.psk[0]) + self.block(extensions)

        self.psk = os.urandom(40), expand(resumption, "resumption", b"n"), "res"
        self.send(
            S, "NewSessionTicket", build, lifetime=60, extensions={EARLY: bytes([0, 0, 9, 9])}
        )

    @staticmethod
    def mac(secret, covered):
        return hmac.digest(expand(secret, "finished"), sha256(covered), "sha256")

    def derive(self, stage, side, step):
        secret = expand(stage, f"{side[0]} {step} traffic", sha256(self.hashed))
        label = {"e": "EARLY_", "hs": "HANDSHAKE_", "ap": ""}[step] + "TRAFFIC_SECRET"
        self.log.append((f"{side.upper()}_{label}" + "_0" * (step == "ap"), self.random[C], secret))
        return secret

    def rekey(self, side, secret):
        self.secret[side], sequence = secret, iter(range(1 << 20))
        cipher = AESGCM(expand(secret, "key", size=16))
        iv = int.from_bytes(expand(secret, "iv", size=12))

        def seal(content_type, data):
            nonce, head = (iv ^ next(sequence)).to_bytes(12), b"\x17\3\3" + u16(len(data) + 17)
            return 23, cipher.encrypt(nonce, data + bytes([content_type]), head)

        self.seal[side] = seal
