"""Under --strict: one rule in each version, message and direction, and what only looks wrong."""

import hmac
import os
import zlib

import pytest
from cryptography.hazmat.primitives.asymmetric.padding import PKCS1v15
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from tests.support import forger as t
from tests.support import legacy_forger as f
from tests.support.forger import TLS10, TLS12, TLS13, C, Forger, S, identity, share, u16, vec
from tests.support.legacy_forger import Legacy
from tlsreplay.analysis.policy import make_policy
from tlsreplay.analysis.verify import analyse, make_keyring
from tlsreplay.crypto.groups import ffdhe
from tlsreplay.keyring.keyring import Keyring, Session
from tlsreplay.keyring.sources import PrivateKeys, Sessions

CH, SH, EE = "client ClientHello", "server ServerHello", "server EncryptedExtensions"
CH2, CERT, CR = f"{CH} 2", "server Certificate", "server CertificateRequest"
SKE, CKE, DATA = "server ServerKeyExchange", "client ClientKeyExchange", "client ApplicationData"
TRUSTED_CAS, FORMATS, STATUS_V2, SCT, PADDING, COMPRESS = 3, 11, 17, 18, 21, 27
EXTERNAL = (b"device", bytes(range(32)), "ext")
OCSP = b"\1" + bytes(4)
MLKEM512, SECP224R1 = 512, 21
FFDHE2048 = ffdhe(2048).p
SHORT_RECORDS = {t.MAX_FRAGMENT: b"\1"}


def both(version, kind, offer, answer, lies=(), **options):
    """An extension that the client offers and the server answers."""
    label = EE if version == TLS13 else SH
    hellos = {CH: {"set": {kind: offer}}, label: {"set": {kind: answer}}}
    return Forger(version, hellos | dict(lies), **options)


def offering(version, kind, body, **options):
    return Forger(version, {CH: {"set": {kind: body}}}, **options)


def in_certificate(kind, offer, answer):
    return Forger(TLS13, {CH: {"set": {kind: offer}}, CERT: {"set": {kind: answer}}})


def saying(*messages):
    def say(forger):
        for sender, name, body in messages:
            forger.send(sender, name, body)
            if name == "KeyUpdate":
                forger.rekey(sender, t.expand(forger.secret[sender], "traffic upd"))

    return say


def before_data(version, *messages):
    return Forger(version, {DATA: {"before": saying(*messages)}})


def beat(sender, kind, payload=b"hi"):
    return sender, "Heartbeat", bytes([kind]) + vec(2, payload) + bytes(16)


def heartbeats(version, *messages):
    return both(version, t.HEARTBEAT, b"\1", b"\1", {DATA: {"before": saying(*messages)}})


def update(sender, requested):
    return sender, "KeyUpdate", bytes([requested])


def named(host, name_type=0):
    return offering(TLS13, t.SNI, vec(2, bytes([name_type]) + vec(2, host)))


def stapled(body, kind=t.STATUS, offer=OCSP):
    status = {CERT: {"after": saying((S, "CertificateStatus", body))}}
    return both(TLS12, kind, offer, b"", status)


def with_record_version(version, label, code):
    forger = Forger(version)
    flow, start, _ = forger.spans[label]
    data = forger.flows[flow][1]
    forger.flows[flow][1] = data[: start + 1] + u16(code) + data[start + 3 :]
    return forger


def sealed_as(outer_type, version, label=DATA, **options):
    """The first record under some client keys has another header, and authenticates with it."""

    def send(forger):
        secret = forger.secret[C]
        head = bytes([outer_type]) + u16(version, 18)
        cipher = AESGCM(t.expand(secret, "key", size=16))
        sealed = cipher.encrypt(t.expand(secret, "iv", size=12), b"x\x17", head)
        forger.seal[C](23, b"")
        forger.raw(C, head + sealed, label)

    return Forger(TLS13, {label: {"skip": True, "before": send}}, **options)


def coalesced(version, kind, offer, answer):
    """The message that agrees to a limit shares its record with a long Certificate."""
    label = EE if version == TLS13 else SH
    lies = {label: {"set": {kind: answer}, "hold": 999}, CERT: {"chain": lambda chain: chain * 3}}
    forger = both(version, kind, offer, answer, lies)
    forger.spans[label] = forger.spans[CERT]
    return forger


def compressed(change, algorithm=1, compress=zlib.compress):
    class Compressor(Forger):
        def put(self, sender, name, body, label, lie):
            if name != "Certificate":
                return super().put(sender, name, body, label, lie)
            body = change(body)
            message = b"\x19" + vec(3, u16(algorithm) + vec(3, body)[:3] + vec(3, compress(body)))
            self.hashed += message
            return self.record(sender, 22, message, label)

    return Compressor(TLS13, {CH: {"set": {COMPRESS: vec(1, u16(algorithm))}}})


def zstd(data):
    return pytest.importorskip("zstandard").compress(data)


def chain(version, change):
    return Forger(version, {CERT: {"chain": lambda old: change(old[0])}})


def rsa_exchange(size):
    return Legacy(TLS12, 0x009C, identity("rsa")[1], None, vec(2, b"\1" * size))


def dhe(groups, p=FFDHE2048, g=2):
    offer = vec(2, p.to_bytes(256)) + vec(2, bytes([g])) + vec(2, b"\7")
    lies = {CH: {"set": {t.GROUPS: vec(2, u16(*groups))}}}
    return Legacy(TLS12, 0x009E, identity("rsa")[1], offer, vec(2, b"\5"), lies)


def mlkem512(key, ciphertext):
    offer = {t.GROUPS: vec(2, u16(MLKEM512)), t.KEY_SHARE: vec(2, share(MLKEM512, key))}
    answer = {t.KEY_SHARE: share(MLKEM512, ciphertext)}
    return Forger(TLS13, {CH: {"set": offer}, SH: {"set": answer}})


def resumed(first=(), second=()):
    issuer = Forger(TLS12, first)
    forger = Forger(TLS12, second, resume=issuer)
    forger.sessions = analyse(issuer.transcript()).conversation.sessions()
    return forger


def declined(suites):
    """A session is offered, and the server makes a new one."""
    issuer = Forger(TLS12)
    offer = {"set": {t.TICKET: issuer.ticket}, "session_id": bytes(32), "suites": suites}
    forger = Forger(TLS12, {CH: offer}, key="rsa")
    forger.sessions = analyse(issuer.transcript()).conversation.sessions()
    return forger


def ticket_of(suite):
    forger = Forger(TLS13, psk=(b"ticket", bytes(32), "res"))
    forger.sessions = [Session(b"ticket", bytes(32), TLS13, suite, is_ticket=True)]
    return forger


def by_key_log(lies=(), ticket=(), early="accepted"):
    """The ticket can be read, but nothing gives its PSK."""
    issuer = Forger(TLS13, {"server NewSessionTicket": dict(ticket)})
    forger = Forger(TLS13, lies, psk=issuer.psk, early=early)
    forger.sessions = analyse(issuer.transcript()).conversation.sessions()
    return forger


def early_request(forger):
    body = vec(1, b"context") + forger.block([(t.SCHEMES, vec(2, u16(t.ECDSA_SHA256)))])
    forger.record(S, 22, b"\x0d" + vec(3, body), CR)


def signed_with(version, oid):
    return Forger(version, {CERT: {"chain": certified(signer=oid)}})


def unknown_psks(*names, size=32):
    identities = b"".join(vec(2, name) + bytes(4) for name in names)
    return vec(2, identities) + vec(2, vec(1, bytes(size)) * len(names))


def psks_on_retry(first, second):
    return Forger(TLS13, {CH: {"set": {t.PSK: first}}, CH2: {"set": {t.PSK: second}}}, retry=True)


def long_binder():
    lies = {CH: {"set": {t.PSK: unknown_psks(b"other", size=40)}}}
    return Forger(TLS13, lies, psk=EXTERNAL)


def sentinel(last):
    return {SH: {"random": lambda random: random[:24] + b"DOWNGRD" + last}}


def certified(info=None, usage=None, signer=f.SIGNED_WITH_ECDSA):
    """A certificate for the forger's key, with another key algorithm or a key usage."""
    algorithm, empty = f.der(0x30, f.der(6, bytes.fromhex(signer))), f.der(0x30)
    issuer = f.der(0x30, f.der(0x31))
    fields = [f.der(0xA0, f.integer(2)), f.integer(1), algorithm, issuer, empty, empty]
    fields.append(info or f.key_info(identity("ecdsa")[0]))
    if usage:
        value = f.der(6, bytes.fromhex("551d0f")), f.der(4, f.der(3, bytes([0, usage])))
        fields.append(f.der(0xA3, f.der(0x30, f.der(0x30, *value))))
    return [f.der(0x30, f.der(0x30, *fields), algorithm, f.der(3, b"\0"))]


def pss_key(last_of_hash):
    """An RSASSA-PSS key that is bound to a SHA-2 hash, and signs with SHA-256."""
    hashed = f.der(0x30, f.der(6, bytes.fromhex("6086480165030402") + bytes([last_of_hash])))
    algorithm = f.der(6, bytes.fromhex("2a864886f70d01010a")), f.der(0x30, f.der(0xA0, hashed))
    info = f.der(0x30, f.der(0x30, *algorithm), f.key_info(identity("rsa")[0])[19:])
    lies = {
        CH: {"set": {t.SCHEMES: vec(2, u16(t.RSA_PSS_PSS))}},
        CERT: {"chain": certified(info)},
        "server CertificateVerify": {"scheme": t.RSA_PSS_PSS},
    }
    return Forger(TLS13, lies, key="rsa")


def client_usage(version, usage):
    lies = {"client Certificate": {"chain": certified(usage=usage)}}
    return Forger(version, lies, client_auth=True)


def requesting(kind, body):
    return Forger(TLS13, {CR: {"set": {kind: body}}}, client_auth=True)


def before_hello(version, name, body):
    return Forger(version, {SH: {"before": saying((S, name, body))}})


def ending(version, *alerts):
    def end(forger):
        saying(*((C, "Alert", alert) for alert in alerts))(forger)
        forger.stop()

    return Forger(version, {"server ApplicationData": {"after": end}})


class Cbc(Forger):
    """TLS 1.2 with AES-128-CBC-SHA. It can chain its IVs, and add whole blocks of padding."""

    def __init__(self, limit=None, chained=False, blocks=0):
        self.chained, self.blocks = chained, blocks
        limits = {"set": {t.RECORD_LIMIT: limit and u16(limit)}}
        super().__init__(TLS12, {CH: limits | {"suites": [0xC009]}, SH: limits | {"suite": 0xC009}})

    def sealer12(self, side):
        block = self.prf(self.master, b"key expansion", self.random[S] + self.random[C], 72)
        n, sent = int(side == S), []

        def seal(content_type, data):
            is_odd = side == C and content_type == 23
            head = len(sent).to_bytes(8) + bytes([content_type]) + u16(TLS12, len(data))
            data += hmac.digest(block[20 * n :][:20], head + data, "sha1")
            count = 16 - len(data) % 16 + 16 * self.blocks * is_odd
            iv = sent[-1][-16:] if self.chained and is_odd else os.urandom(16)
            cipher = Cipher(algorithms.AES(block[40 + 16 * n :][:16]), modes.CBC(iv))
            sent.append(iv + cipher.encryptor().update(data + bytes([count - 1]) * count))
            return content_type, sent[-1]

        return seal


LONG_DATA = {DATA: {"body": lambda _: bytes(513)}}
LIMITED = {CH: {"set": SHORT_RECORDS}, SH: {"set": SHORT_RECORDS}}
NAME = vec(2, b"\0" + vec(2, b"example.test"))
NO_ID = {CH: {"session_id": b"", "set": {t.SNI: NAME}}, SH: {"set": {t.SNI: b""}}}
OFF_CURVE = {CH: {"set": {t.GROUPS: None}}, SKE: {"group": SECP224R1, "public": b"\4" + bytes(56)}}
SHA1_WITH_RSA, SHA512_WITH_RSA = "2a864886f70d010105", "2a864886f70d01010d"
NO_EARLY_DATA = {"set": {t.EARLY: None}}
OLD_TICKET = {CH: {"body": lambda body: body[:-39] + b"\x7f" + body[-38:]}}
NO_SIGNAL = {label: {"set": {t.RENEGOTIATION: None}} for label in (SH, CH2, f"{SH} 2")}
GREASE_FIRST = {t.GROUPS: vec(2, u16(0x0A0A, 0x1A1A, 29))}
SHARES = {t.KEY_SHARE: vec(2, share(0x0A0A, b"\0") + share(29, b"\x09" * 32))}
GREASE_AGAIN = {CH: {"set": GREASE_FIRST}, CH2: {"set": GREASE_FIRST | SHARES}}
ANY_PURPOSE = vec(1, f.der(6, b"\x55\x1d\x25")) + vec(2, f.der(0x30, f.der(6, b"\x55\x1d\x25\0")))
ANONYMOUS = {"body": lambda body: body.replace(u16(t.RSA_PSS), u16(0x0400))}
MOVED = {"set": {t.ALPN: None}, "append": [(t.ALPN, t.protocols(b"h2", b"http/1.1"))]}
GREASE_SHARES = {t.KEY_SHARE: vec(2, share(0x0A0A, b"\0") + share(0x1A1A, b"\0"))}
GREASED = {CH: {"set": GREASE_FIRST | GREASE_SHARES}, CH2: {"set": GREASE_FIRST}}

# The rule, the message that breaks it, and the conversation.
BROKEN = [
    # Records
    ("record-content-type", DATA, lambda: sealed_as(22, TLS12)),
    ("record-content-type", DATA, lambda: sealed_as(21, TLS12)),
    ("record-version", DATA, lambda: sealed_as(23, TLS13)),
    ("record-version", DATA, lambda: sealed_as(23, TLS10, psk=EXTERNAL, early="accepted")),
    ("record-version", CH, lambda: with_record_version(TLS13, CH, TLS13)),
    ("record-version", CH, lambda: with_record_version(TLS13, CH, t.SSL3)),
    ("record-version", SH, lambda: with_record_version(TLS13, SH, TLS10)),
    ("record-version", CKE, lambda: with_record_version(TLS12, CKE, TLS10)),
    ("record-size", EE, lambda: coalesced(TLS13, t.RECORD_LIMIT, u16(512), u16(512))),
    ("record-size", EE, lambda: coalesced(TLS13, t.MAX_FRAGMENT, b"\1", b"\1")),
    ("record-size", SH, lambda: coalesced(TLS12, t.MAX_FRAGMENT, b"\1", b"\1")),
    ("record-size", DATA, lambda: both(TLS12, t.RECORD_LIMIT, u16(999), u16(512), LONG_DATA)),
    ("record-size", DATA, lambda: both(TLS13, t.RECORD_LIMIT, u16(999), u16(513), LONG_DATA)),
    ("record-size", DATA, lambda: resumed(LIMITED, LONG_DATA)),
    ("record-size-limit-padding", DATA, lambda: Cbc(limit=64, blocks=5)),
    ("cbc-iv-unique", DATA, lambda: Cbc(chained=True)),
    # Alerts, key updates and heartbeats
    ("message-order", "server HelloRequest", lambda: before_hello(TLS13, "HelloRequest", b"")),
    ("error-alert-fatal", "server Alert", lambda: before_hello(TLS13, "Alert", b"\1\x70")),
    ("alert-severity", "server Alert", lambda: before_hello(TLS12, "Alert", b"\1\x78")),
    ("alert-after-close", "client Alert 2", lambda: ending(TLS13, b"\1\0", b"\1\0")),
    ("alert-after-close", "client Alert 2", lambda: ending(TLS12, b"\2\x50", b"\1\0")),
    (
        "key-update-answered",
        DATA,
        lambda: before_data(TLS13, update(S, 1), update(C, 1), update(S, 0)),
    ),
    ("heartbeat-in-flight", "client Heartbeat 2", lambda: heartbeats(TLS12, *[beat(C, 1)] * 2)),
    ("heartbeat-in-flight", "server Heartbeat 2", lambda: heartbeats(TLS13, *[beat(S, 1)] * 2)),
    ("heartbeat-type", "client Heartbeat", lambda: heartbeats(TLS12, beat(C, 3))),
    (
        "heartbeat-response",
        "server Heartbeat",
        lambda: heartbeats(TLS13, beat(C, 1), beat(S, 2, b"")),
    ),
    # Hellos
    ("downgrade-sentinel-value", SH, lambda: Forger(TLS12, sentinel(b"\0"))),
    ("downgrade-sentinel-value", SH, lambda: Forger(TLS10, sentinel(b"\1"))),
    ("second-hello", CH2, lambda: Forger(TLS13, {CH2: {"set": {t.ECH: b"\1"}}}, retry=True)),
    ("second-hello-grease", CH2, lambda: Forger(TLS13, GREASE_AGAIN, retry=True)),
    ("second-hello-order", CH2, lambda: Forger(TLS13, {CH2: MOVED}, retry=True)),
    ("second-hello-psks", CH2, lambda: psks_on_retry(unknown_psks(b"a"), None)),
    (
        "second-hello-psks",
        CH2,
        lambda: psks_on_retry(unknown_psks(b"a", b"b"), unknown_psks(b"b", b"a")),
    ),
    # Extensions
    ("message-decodes", CH, lambda: offering(TLS12, t.STATUS, b"\1")),
    ("message-decodes", CH, lambda: offering(TLS13, t.STATUS, OCSP + b"\0")),
    ("vector-length", CH, lambda: offering(TLS12, t.STATUS, b"\1" + vec(2, bytes(2)) + bytes(2))),
    ("vector-length", CH, lambda: offering(TLS12, STATUS_V2, bytes(2))),
    ("message-decodes", CH, lambda: offering(TLS12, TRUSTED_CAS, vec(2, b"\1short"))),
    ("vector-length", SH, lambda: both(TLS12, SCT, b"", bytes(2))),
    ("message-decodes", SH, lambda: both(TLS12, SCT, b"", b"")),
    ("vector-length", CERT, lambda: in_certificate(SCT, b"", vec(2, bytes(2)))),
    ("extension-empty", SH, lambda: both(TLS12, STATUS_V2, vec(2, b"\1" + vec(2, bytes(4))), b"x")),
    ("extension-empty", CR, lambda: requesting(t.STATUS, OCSP)),
    ("extension-placement", CR, lambda: requesting(t.GROUPS, vec(2, u16(29)))),
    ("status-type", CERT, lambda: in_certificate(t.STATUS, OCSP, b"\2" + vec(3, b"x"))),
    ("status-type", "server CertificateStatus", lambda: stapled(b"\2" + vec(3, b"x"))),
    ("extension-placement", CERT, lambda: in_certificate(58, b"\1\1", b"\1")),
    ("server-groups", SH, lambda: Forger(TLS12, {SH: {"set": {t.GROUPS: vec(2, u16(29))}}})),
    ("oid-filters-purpose", CR, lambda: requesting(48, vec(2, ANY_PURPOSE))),
    ("server-name-form", CH, lambda: named(b"example.test\0other.test")),
    ("server-name-form", CH, lambda: named(b"example.test:443")),
    ("server-name-form", CH, lambda: named(b"example..test")),
    ("server-name-form", CH, lambda: named(b"a" * 64 + b".test")),
    ("server-name-form", CH, lambda: named(b"a." * 150 + b"test")),
    ("server-name-form", CH, lambda: named(b"::1")),
    ("point-formats", CH, lambda: offering(TLS13, FORMATS, b"\1\1")),
    (
        "point-formats",
        CH,
        lambda: Forger(TLS12, {CH: {"set": {FORMATS: b"\1\1", t.GROUPS: None}}}),
    ),
    (
        "signature-algorithms-anonymous",
        CR,
        lambda: Forger(TLS12, {CR: ANONYMOUS}, client_auth=True),
    ),
    # Key exchange and certificates
    ("premaster-length", CKE, lambda: rsa_exchange(0)),
    ("premaster-length", CKE, lambda: rsa_exchange(128)),
    ("premaster-length", CKE, lambda: rsa_exchange(257)),
    ("public-value", SKE, lambda: dhe([256], g=1)),
    ("public-value", SKE, lambda: dhe([256], p=1 << 2047)),
    ("public-value", CH, lambda: mlkem512(b"\xff" * 800, bytes(768))),
    ("public-value", CH, lambda: mlkem512(bytes(799), bytes(768))),
    ("public-value", SH, lambda: mlkem512(bytes(800), bytes(767))),
    ("public-value", SKE, lambda: Forger(TLS12, OFF_CURVE, SKE)),
    ("dh-group-offered", SKE, lambda: dhe([257])),
    (
        "group-version",
        SKE,
        lambda: Forger(TLS12, {CH: {"set": {t.GROUPS: None}}, SKE: {"group": 0xFF01}}),
    ),
    ("certificate-signature-hash", CERT, lambda: signed_with(TLS12, SHA1_WITH_RSA)),
    (
        "post-handshake-auth-early",
        CR,
        lambda: Forger(TLS13, {"client ChangeCipherSpec": {"before": early_request}}),
    ),
    ("scheme-key", "server CertificateVerify", lambda: pss_key(2)),
    ("certificate-x509", CERT, lambda: chain(TLS13, lambda leaf: [leaf, b"junk"])),
    ("certificate-x509", CERT, lambda: chain(TLS12, lambda leaf: [leaf + bytes(2)])),
    ("certificate-key-usage", "client Certificate", lambda: client_usage(TLS12, 0x08)),
    ("certificate-key-usage", "client Certificate", lambda: client_usage(TLS13, 0x08)),
    ("vector-length", CERT, lambda: compressed(lambda body: b"\0" + vec(3, body[4:] + bytes(5)))),
    ("certificate-decompresses", CERT, lambda: compressed(bytes, 3, lambda b: zstd(b) + b"junk")),
    ("certificate-decompresses", CERT, lambda: compressed(bytes, 3, lambda b: zstd(b)[:-1])),
    # Resumption
    ("psk-selection", SH, lambda: ticket_of(0x1302)),
    ("psk-selection", SH, long_binder),
    ("resumption-extensions", SH, lambda: resumed((), NO_ID)),
    ("early-data-size", DATA, lambda: by_key_log({DATA: {"body": lambda _: bytes(0x90A)}})),
    ("early-data-parameters", EE, lambda: by_key_log({EE: {"set": {t.ALPN: None}}})),
    ("early-data-parameters", EE, lambda: by_key_log({DATA: {"skip": True}}, NO_EARLY_DATA)),
    ("ticket-age", CH, lambda: by_key_log(OLD_TICKET, early=None)),
    ("renegotiation-signal", CH2, lambda: Forger(TLS12, NO_SIGNAL, renegotiate=True)),
    ("resumption-offer", CH, lambda: declined([0xC02F])),
]

LEGAL = {
    "a TLS 1.2 hello in an SSLv3 record": lambda: with_record_version(TLS12, CH, t.SSL3),
    "a TLS 1.3 hello in a TLS 1.0 record": lambda: with_record_version(TLS13, CH, TLS10),
    "a long record in the clear": lambda: coalesced(TLS12, t.RECORD_LIMIT, u16(512), u16(512)),
    "a record that just fits": lambda: both(TLS13, t.RECORD_LIMIT, u16(999), u16(514), LONG_DATA),
    "padding up to the limit": lambda: Cbc(limit=64, blocks=4),
    "a session with no limit": lambda: resumed((), LONG_DATA),
    "HelloRequest before TLS 1.2": lambda: before_hello(TLS12, "HelloRequest", b""),
    "a warning before TLS 1.2": lambda: before_hello(TLS12, "Alert", b"\1\x70"),
    "user_canceled, then close_notify": lambda: ending(TLS13, b"\1\x5a", b"\1\0"),
    "requests for an update that cross": lambda: before_data(
        TLS13, update(S, 1), update(C, 1), update(S, 0), update(C, 0)
    ),
    "the same heartbeat again": lambda: heartbeats(TLS12, *[beat(C, 1), beat(S, 2)] * 2),
    "heartbeats that cross": lambda: heartbeats(
        TLS13, beat(C, 1), beat(S, 1), beat(S, 2), beat(C, 2)
    ),
    "a sentinel for a TLS 1.2 client": lambda: Forger(TLS12, sentinel(b"\1")),
    "a sentinel for a TLS 1.0 client": lambda: Forger(TLS10, sentinel(b"\0")),
    "a sentinel by chance in TLS 1.3": lambda: Forger(TLS13, sentinel(b"\1")),
    "padding on retry": lambda: Forger(TLS13, {CH2: {"set": {PADDING: bytes(9)}}}, retry=True),
    "a PSK of another hash dropped": lambda: psks_on_retry(unknown_psks(b"a", size=48), None),
    "two GREASE shares": lambda: Forger(TLS13, GREASED, retry=True),
    "a responder id": lambda: offering(TLS12, t.STATUS, b"\1" + vec(2, vec(2, b"x")) + bytes(2)),
    "an unknown status type": lambda: offering(TLS13, t.STATUS, b"\x09any"),
    "a stapled response": lambda: stapled(b"\1" + vec(3, b"x")),
    "several stapled responses": lambda: stapled(
        b"\2" + vec(3, vec(3, b"x")), STATUS_V2, vec(2, b"\2" + vec(2, bytes(4)))
    ),
    "trusted CAs": lambda: offering(
        TLS12, TRUSTED_CAS, vec(2, b"\0\1" + bytes(20) + b"\2" + vec(2, b"x"))
    ),
    "a timestamp": lambda: in_certificate(SCT, b"", vec(2, vec(2, b"x"))),
    "odd host names": lambda: named(b"_a.XN--80A.0-.9z"),
    "an unknown type of name": lambda: named(b"\0", 7),
    "an RSA ciphertext": lambda: rsa_exchange(256),
    "an offered DH group": lambda: dhe([257, 256]),
    "a named DH group for a client that names none": lambda: dhe([29]),
    "the server's own DH group": lambda: dhe([257], p=(1 << 2047) + 1),
    "ML-KEM-512": lambda: mlkem512(bytes(800), bytes(768)),
    "a key that is bound to the scheme's hash": lambda: pss_key(1),
    "a client's key that may sign": lambda: client_usage(TLS12, 0x80),
    "zstd": lambda: compressed(bytes, 3, zstd),
    "zstd in two frames": lambda: compressed(bytes, 3, lambda b: zstd(b[:99]) + zstd(b[99:])),
    "a ticket of another suite with the same hash": lambda: ticket_of(0x1303),
    "all the early data that a ticket allows": lambda: by_key_log(
        {DATA: {"body": lambda _: bytes(0x909)}}
    ),
    "a TLS 1.3 chain that falls back": lambda: signed_with(TLS13, SHA512_WITH_RSA),
    "SHA-1 where no scheme can be offered": lambda: signed_with(TLS10, SHA1_WITH_RSA),
    "a declined session": lambda: declined([0xC02F, 0xC02B]),
}


def strictly(forger):
    sessions = Sessions(getattr(forger, "sessions", ()))
    keyring = Keyring(make_keyring(psks={"device": EXTERNAL[1]}), sessions)
    return analyse(forger.transcript(), keyring, make_policy(strict=True)).report


@pytest.mark.parametrize(("rule", "label", "build"), BROKEN, ids=[case[0] for case in BROKEN])
def test_one_rule_is_broken(rule, label, build):
    forger = build()
    report = strictly(forger)
    (found,) = (finding for finding in report.findings if finding.rule)
    assert (found.rule, found.sender) == (rule, label.split()[0])
    assert found.line in forger.lines(label)
    assert report.status == ("verified" if forger.refused else "failed")


@pytest.mark.parametrize("name", LEGAL)
def test_an_oddity_is_legal(name):
    report = strictly(LEGAL[name]())
    assert (report.status, report.outcome) == ("verified", "completed"), report
    assert [found for found in report.findings if found.rule] == []


def test_a_heartbeat_that_is_sent_twice_may_be_answered_twice():
    report = heartbeats(TLS12, *[beat(C, 1)] * 2, *[beat(S, 2)] * 2).verify()
    assert [(found.rule, found.level) for found in report.findings] == [
        ("heartbeat-in-flight", "note")
    ]


@pytest.mark.parametrize(("size", "rules"), [(48, []), (47, ["premaster-length"])])
def test_the_length_of_a_premaster_secret_that_both_sides_use(size, rules):
    (key, certificate), premaster = identity("rsa"), u16(TLS12).ljust(size, b"x")

    def derive(forger):
        forger.master = forger.prf(premaster, b"extended master secret", forger.digest(), 48)

    answer = vec(2, key.public_key().encrypt(premaster, PKCS1v15()))
    forger = Legacy(TLS12, 0x009C, certificate, None, answer, {CKE: {"after": derive}})
    report = analyse(forger.transcript(keylog=False), PrivateKeys([key])).report
    assert ([found.rule for found in report.findings], report.finished) == (rules, 2)
