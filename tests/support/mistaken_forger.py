"""The second TLS with one side that makes a mistake, as the author of a library would.

Each side derives its own keys. `wrong` maps the name of a step to what the mistaken side does
instead: a value, or a function of the right value and the forger.
"""

import hashlib
import hmac
import os
from collections import Counter

from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec, mlkem, padding
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from tests.support import forger as f
from tests.support.forger import C, Forger, S, u16, vec

HYBRID, PRIME = 0x11EC, 2**2203 - 1
AES256_SHA384, ECDHE_SHA384, ECDHE_CBC, DHE_RSA = 0x1302, 0xC02C, 0xC009, 0x9E
_ENCRYPT_THEN_MAC = 22


class Mistaken(Forger):
    def __init__(self, version, culprit, wrong, *, suite=None, exchange=None, etm=False, **options):
        self.culprit, self.wrong, self.suite, self.etm = culprit, wrong, suite, etm
        self.exchange, self.external = exchange, options.get("psk")
        self.hash = "sha384" if suite in (AES256_SHA384, ECDHE_SHA384) else "sha256"
        self.key_size = 32 if self.hash == "sha384" else 16
        self.history, self.sealed, self.own_log, self.actor = [], Counter(), [], None
        self.latest = {}  # each side's latest derivation
        self.kem_seed, self.kem_secret = os.urandom(64), b""
        super().__init__(version, self.hello_lies(version) | options.pop("lies", {}), **options)

    def hello_lies(self, version):
        client, server = {"set": {}}, {"set": {}}
        if self.suite:
            client["suites"], server["suite"] = [self.suite], self.suite
        if self.etm:
            client["set"][_ENCRYPT_THEN_MAC] = server["set"][_ENCRYPT_THEN_MAC] = b""
        if self.exchange == "hybrid":
            public = mlkem.MLKEM768PrivateKey.from_seed_bytes(self.kem_seed).public_key()
            self.kem_secret, ciphertext = public.encapsulate()
            client["set"][f.GROUPS] = vec(2, u16(HYBRID))
            client["extensions"] = lambda true: (
                true
                | {f.KEY_SHARE: vec(2, f.share(HYBRID, public.public_bytes_raw() + self.public(C)))}
            )
            server["extensions"] = lambda true: (
                true | {f.KEY_SHARE: f.share(HYBRID, ciphertext + self.public(S))}
            )
        return {"client ClientHello": client, "server ServerHello": server}

    def does(self, step, right):
        """What the side that is at work makes of a step."""
        if self.actor != self.culprit or step not in self.wrong:
            return right
        other = self.wrong[step]
        return other(right, self) if callable(other) else other

    @property
    def private_keys(self):
        """The client's, as the text of a file for --key."""
        return f"{self.private[C].hex()}\n{self.kem_seed.hex()}\n"

    def client_hello(self, *arguments):
        while self.exchange == "leading zero" and super().shared()[0]:
            self.private[S] = os.urandom(32)
        return super().client_hello(*arguments)

    def shared(self):
        if self.suite == DHE_RSA:
            return self.does("shared", self.dh.lstrip(b"\0"))
        return self.does("shared", self.kem_secret + super().shared())

    # The handshake hash

    def send(self, sender, name, build, **fields):
        self.actor = sender
        return super().send(sender, name, build, **fields)

    def put(self, sender, name, body, label, lie):
        if name == "ChangeCipherSpec":
            self.history.append((f"{sender} {name}", body))
        elif name in f.TYPES and (name != "NewSessionTicket" or self.version < f.TLS13):
            self.history.append((f"{sender} {name}", bytes([f.TYPES[name]]) + vec(3, body)))
        super().put(sender, name, body, label, lie)

    def covered(self, purpose, count=None):
        """The first `count` messages. `purpose` names the hash, for a mistake in only that one."""
        said = self.history[:count]
        kept = [(name, data) for name, data in said if "ChangeCipherSpec" not in name]
        self.said_so_far = said
        kept = self.does(f"{purpose} messages", self.does("messages", kept))
        if len(kept) > 1 and "HelloRetryRequest" in kept[1][0]:
            self.first_hello = kept[0][1]
            hashed = b"\xfe" + vec(3, hashlib.new(self.hash, self.first_hello).digest())
            kept[0] = "message_hash", self.does("message_hash", hashed)
        return b"".join(data for _, data in kept)

    def hashed_for(self, purpose, count=None):
        name = self.does("handshake hash", self.does("hash", self.hash))
        return self.does("digest", hashlib.new(name, self.covered(purpose, count)).digest())

    def signed(self, sender, name, content, prefix=lambda: b"", **fields):
        def build(scheme, **fields):
            if name == "ServerKeyExchange":
                randoms = self.does("signed randoms", self.random[C] + self.random[S])
                data = randoms + prefix(**fields)
            elif self.version < f.TLS13:
                data = self.covered("signature")
            else:
                context = self.does("context", f"TLS 1.3, {sender} CertificateVerify\0".encode())
                data = self.does("spaces", b" " * 64) + context + self.hashed_for("signature")
            key, digest = f.identity(self.key_kind)[0], self.does("signature hash", hashes.SHA256())
            data = self.does("signed", data)
            if self.key_kind == "ecdsa":
                value = self.does("signature", key.sign(data, ec.ECDSA(digest)))
            else:
                pss = padding.PSS(padding.MGF1(digest), self.does("salt", digest.digest_size))
                value = key.sign(data, self.does("padding", pss), digest)
            return prefix(**fields) + u16(scheme) + vec(2, value)

        scheme = f.RSA_PSS if self.key_kind == "rsa" else f.ECDSA_SHA256
        self.send(sender, name, build, scheme=scheme, **fields)

    # TLS 1.3

    def expand(self, secret, label, context=b"", size=None):
        name = self.does("hash", self.hash)
        size = size or hashlib.new(name).digest_size
        label = self.does("prefix", b"tls13 ") + self.does("label", label).encode()
        fields = self.does("hkdf label", [u16(size), vec(1, label), vec(1, context), b"\1"])
        return hmac.digest(secret, b"".join(fields), name)[:size]

    def stage(self, step):
        name = self.does("hash", self.hash)
        zeros = self.does("zeros", bytes(hashlib.new(name).digest_size))
        inputs = [self.shared(), zeros][: 1 if step == "hs" else self.does("stages", 2)]
        secret = hmac.digest(b"", self.external[1] if self.external else zeros, name)
        for key in inputs:
            nothing = self.does("hash of nothing", hashlib.new(name).digest())
            self.before = secret
            salt = self.does("salt of extract", self.expand(secret, "derived", nothing))
            secret = hmac.digest(salt, key, name)
        return secret

    def derive(self, stage, side, step):
        """It is derived when it is first used, so that a hash can be taken too late."""
        count = len(self.history)
        label = (
            f"{side.upper()}_{'HANDSHAKE_TRAFFIC_SECRET' if step == 'hs' else 'TRAFFIC_SECRET_0'}"
        )

        def secret(owner=side):
            hashed = self.hashed_for(step, self.does(f"{step} count", count))
            return self.expand(self.stage(step), f"{owner[0]} {step} traffic", hashed)

        self.actor, self.latest[side] = self.culprit, secret
        self.own_log.append((label, self.random[C], secret()))
        return secret

    def rekey(self, side, derive):
        self.actor, is_application = side, side in self.secret
        if is_application and self.does("keeps keys", False):
            return
        secret = self.secret[side] = self.does("derivation", derive)(self.does("owner", side))
        self.derivation, key_size = derive, self.does("key size", self.key_size)
        secret = self.does("secret of the records", secret)
        cipher = AESGCM(self.expand(self.does("secret of the key", secret), "key", size=key_size))
        iv = int.from_bytes(self.expand(secret, "iv", size=12))
        self.sealed[side] = self.does("first sequence", 0)

        def seal(content_type, data):
            self.actor = side
            number = self.does("sequence", self.sealed[side].to_bytes(8))
            self.sealed[side] += 1
            self.iv, self.number = iv, int.from_bytes(number)
            nonce = self.does("nonce", iv ^ self.number).to_bytes(12)
            head = b"\x17\3\3" + u16(self.does("length", len(data) + 17))
            body = cipher.encrypt(nonce, data + bytes([content_type]), self.does("aad", head))
            return 23, self.does("record", body)

        self.seal[side] = seal

    def authenticate(self, side, with_certificate, context=b""):
        def finished():
            key = self.does("finished key", self.expand(self.secret[side], "finished"))
            inputs = self.does("hmac inputs", (key, self.hashed_for("finished")))
            return hmac.digest(*inputs, self.does("hash", self.hash))

        if with_certificate:
            self.certificate(side, context)
            self.signed(side, "CertificateVerify", None)
        self.send(side, "Finished", finished)

    def mac(self, secret, covered):
        """Only binders are left to this."""
        key = f.expand(
            f.extract(None, self.external[1]), self.does("binder", "ext binder"), f.sha256(b"")
        )
        return super().mac(key, self.does("truncated hello", covered))

    # TLS 1.2

    def prf(self, secret, label, seed, size):
        return f.p_hash(self.does("hash", self.hash), secret, label + seed, size)

    def key_exchange(self, client_auth, extended):
        if self.suite == DHE_RSA:
            self.finite_field_exchange()
        else:
            super().key_exchange(client_auth, extended)
        self.masters = {}
        count = 1 + [name for name, _ in self.history].index("client ClientKeyExchange")
        for self.actor in C, S:
            if self.does("extended", extended):
                label, seed = b"extended master secret", self.hashed_for("session", count)
            else:
                label = b"master secret"
                seed = self.does("master randoms", self.random[C] + self.random[S])
            self.masters[self.actor] = self.prf(self.shared(), label, seed, 48)
        self.own_log.append(("CLIENT_RANDOM", self.random[C], self.masters[self.culprit]))

    def finite_field_exchange(self):
        """The server looks for a share that makes the secret start with a zero."""
        size, secret = 276, int.from_bytes(self.private[C])
        exponent = next(n for n in range(2, 999) if pow(3, secret * n, PRIME) >> 8 * size - 8 == 0)
        self.dh = pow(3, secret * exponent, PRIME).to_bytes(size)
        numbers = (PRIME.to_bytes(size), b"\3", pow(3, exponent, PRIME).to_bytes(size))
        self.certificate(S)
        self.signed(S, "ServerKeyExchange", None, lambda: b"".join(vec(2, n) for n in numbers))
        self.send(S, "ServerHelloDone", b"")
        self.send(C, "ClientKeyExchange", vec(2, pow(3, secret, PRIME).to_bytes(size)))
        self.master = b""

    def finished12(self, side):
        self.actor = side
        label = self.does("label", f"{side} finished").encode()
        return self.prf(self.masters[side], label, self.hashed_for("finished"), 12)

    def sealer12(self, side):
        self.actor, is_cbc = side, self.suite == ECDHE_CBC
        randoms = self.does("key randoms", self.random[S] + self.random[C])
        block, keys = self.prf(self.masters[side], b"key expansion", randoms, 200), {}
        sizes = {"mac": 20 * is_cbc, "key": self.does("key size", self.key_size)}
        sizes["iv"] = 16 if is_cbc else 4
        for part in self.does("cut", [(owner, name) for name in sizes for owner in (C, S)]):
            keys[part], block = block[: sizes[part[1]]], block[sizes[part[1]] :]
        mac_key, key, salt = (keys[self.does("owner", side), name] for name in sizes)
        self.sealed[side] = self.does("first sequence", 0)

        def seal(content_type, data):
            self.actor = side
            number = self.does("sequence", self.sealed[side].to_bytes(8))
            self.sealed[side] += 1

            def head(content):
                length = u16(self.does("length", len(content)))
                return self.does("aad", number + bytes([content_type]) + u16(f.TLS12) + length)

            def with_mac(content):
                return content + hmac.digest(mac_key, head(content) + content, "sha1")

            if not is_cbc:
                body = number + AESGCM(key).encrypt(salt + number, data, head(data))
                return content_type, self.does("record", body)
            if self.does("mac outside", self.etm):
                return content_type, with_mac(_cbc(key, data))
            return content_type, _cbc(key, with_mac(data), self.does("padding byte", -1))

        return seal


def _cbc(key, data, offset=-1):
    iv, count = os.urandom(16), 16 - len(data) % 16
    cipher = Cipher(algorithms.AES(key), modes.CBC(iv)).encryptor()
    return iv + cipher.update(data + bytes([count + offset]) * count)
