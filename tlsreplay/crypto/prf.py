"""Key derivation before TLS 1.3. Each class holds just what its versions do differently."""

from dataclasses import dataclass

from tlsreplay.crypto.hashing import MD5_SHA1, digest, hmac_with, size_of, ssl3_pads, xor
from tlsreplay.crypto.steps import Computed, Given, Inputs, Join, Step, hash_of
from tlsreplay.crypto.suites import Bulk, Suite
from tlsreplay.sides import CLIENT, SIDES, Side
from tlsreplay.wire.registry import SSL3, TLS12

_SSL3 = "SSLv3"
# The order in which the key block is cut (RFC 5246 §6.3).
KEY_BLOCK = tuple((side, part) for part in ("MAC_key", "key", "iv") for side in SIDES)


def _p_hash(name: str, secret: bytes, seed: bytes, size: int) -> bytes:
    out, chain, mac = b"", seed, hmac_with(name, secret)
    while len(out) < size:
        chain = mac(chain)
        out += mac(chain + seed)
    return out[:size]


def _md5_sha1_prf(secret: bytes, seed: bytes, size: int) -> bytes:
    """RFC 2246 §5."""
    half = (len(secret) + 1) // 2
    return xor(
        _p_hash("md5", secret[:half], seed, size),
        _p_hash("sha1", secret[len(secret) - half :], seed, size),
    )


def _ssl3_prf(secret: bytes, seed: bytes, size: int) -> bytes:
    """RFC 6101 §6.1."""
    salts = (bytes([ord("A") + i]) * (i + 1) for i in range(-(-size // 16)))
    blocks = (digest("md5", secret + digest("sha1", salt + secret + seed)) for salt in salts)
    return b"".join(blocks)[:size]


@dataclass(eq=False, repr=False)
class PrfOutput(Step):
    hash: str
    label: str
    size: int

    @property
    def operation(self) -> str:
        return "SSLv3's MD5 of SHA-1" if self.hash == _SSL3 else f'PRF ({self.hash}) "{self.label}"'

    def compute(self) -> bytes:
        secret, seed = self["secret"], self["seed"]
        if self.hash == _SSL3:
            return _ssl3_prf(secret, seed, self.size)
        if self.hash == MD5_SHA1:
            return _md5_sha1_prf(secret, self.label.encode() + seed, self.size)
        return _p_hash(self.hash, secret, self.label.encode() + seed, self.size)


@dataclass(eq=False, repr=False)
class KeyBlockPart(Step):
    part: tuple[Side, str]
    sizes: dict[str, int]
    order: tuple[tuple[Side, str], ...] = KEY_BLOCK

    @property
    def start(self) -> int:
        return sum(self.sizes[name] for _, name in self.order[: self.order.index(self.part)])

    @property
    def operation(self) -> str:
        return f"the key block from offset {self.start}"

    def compute(self) -> bytes:
        return self["key_block"][self.start :][: self.sizes[self.part[1]]]


class Prf:
    """TLS 1.0 to 1.2 (RFC 2246 §5, RFC 5246 §5), for the handshake with these randoms."""

    def __init__(self, hash_name: str, suite: Suite, randoms: tuple[bytes, bytes]) -> None:
        self.hash, self.suite = hash_name, suite
        self._randoms = dict(zip(SIDES, map(Given, randoms), strict=True))

    def expand(self, name: str, secret: Step, label: str, seed: Step, size: int) -> Step:
        return PrfOutput(name, {"secret": secret, "seed": seed}, self.hash, label, size)

    def randoms(self, first: Side = CLIENT) -> Step:
        sides = SIDES if first == CLIENT else SIDES[::-1]
        return Join("", {f"{side}_random": self._randoms[side] for side in sides})

    def verify_data(self, master: Step, sender: Side, messages: Step) -> Step:
        hashed = hash_of(self.hash, messages)
        return self.expand("verify_data", master, f"{sender} finished", hashed, 12)

    def master_secret(self, premaster: Step) -> Step:
        return self.expand("master_secret", premaster, "master secret", self.randoms(), 48)

    def extended_master_secret(self, premaster: Step, messages: Step) -> Step:
        """RFC 7627 §4."""
        hashed = hash_of(MD5_SHA1 if self.hash == _SSL3 else self.hash, messages)
        return self.expand("master_secret", premaster, "extended master secret", hashed, 48)

    def key_block(self, master: Step) -> Step:
        size = 2 * sum(self._key_sizes().values())
        return self.expand("key_block", master, "key expansion", self.randoms("server"), size)

    def write_keys(self, key_block: Step, sender: Side) -> Inputs:
        """Of a MAC key, a key and an IV, those that the cipher has."""
        sizes = self._key_sizes()
        keys: Inputs = {
            part: KeyBlockPart(
                f"{sender}_write_{part}", {"key_block": key_block}, (sender, part), sizes
            )
            for part, size in sizes.items()
            if size
        }
        if self.suite.is_export:
            keys["key"] = self._export_key(keys["key"], sender)
            if self._bulk.block_size:
                keys["iv"] = self._export_iv(sender)
        return keys

    def _export_key(self, short_key: Step, sender: Side) -> Step:
        """RFC 2246 §6.3.

        Later versions have no export suites. OpenSSL used them anyway, with each version's PRF.
        """
        name, label = f"final_{sender}_write_key", f"{sender} write key"
        return self.expand(name, short_key, label, self.randoms(), self._bulk.key_size)

    def _export_iv(self, sender: Side) -> Step:
        size = self._bulk.block_size
        block = self.expand("iv_block", Given(b""), "IV block", self.randoms(), 2 * size)
        part = (sender, "iv")
        sizes = {"MAC_key": 0, "key": 0, "iv": size}
        return KeyBlockPart(f"{sender}_write_iv", {"key_block": block}, part, sizes)

    @property
    def _bulk(self) -> Bulk:
        assert self.suite.bulk is not None
        return self.suite.bulk

    def _key_sizes(self) -> dict[str, int]:
        bulk = self._bulk
        if bulk.tag_size:
            return {"MAC_key": 0, "key": bulk.key_size, "iv": 12 if bulk.mode == "Poly1305" else 4}
        key, iv = (
            (bulk.export_key_size, 0) if bulk.export_key_size else (bulk.key_size, bulk.block_size)
        )
        return {"MAC_key": size_of(self.suite.mac), "key": key, "iv": iv}


class Ssl3Prf(Prf):
    """SSLv3 (RFC 6101 §5.6.9 and §6)."""

    def verify_data(self, master: Step, sender: Side, messages: Step) -> Step:
        name = Given(b"CLNT" if sender == CLIENT else b"SRVR")
        return ssl3_keyed_hash("verify_data", master, messages, name)

    def _export_key(self, short_key: Step, sender: Side) -> Step:
        """RFC 6101 §6.2.2: the sender's own random comes first."""
        inputs = {"key": short_key, "randoms": self.randoms(sender)}
        return _md5(f"final_{sender}_write_key", inputs, self._bulk.key_size)

    def _export_iv(self, sender: Side) -> Step:
        return _md5(f"{sender}_write_iv", {"randoms": self.randoms(sender)}, self._bulk.block_size)


def _md5(name: str, inputs: Inputs, size: int) -> Step:
    return Computed(name, inputs, "md5", lambda *parts: digest("md5", b"".join(parts))[:size])


def ssl3_keyed_hash(name: str, master: Step, messages: Step, sender: Step | None = None) -> Step:
    """What SSLv3's Finished holds, and without a `sender` what its CertificateVerify signs."""

    def keyed_hash(master: bytes, *content: bytes) -> bytes:
        out = b""
        for each in ("md5", "sha1"):
            inner, outer = ssl3_pads(each)
            out += digest(each, master + outer + digest(each, b"".join(content) + master + inner))
        return out

    inputs = {"secret": master, "messages": messages} | ({"sender": sender} if sender else {})
    return Computed(name, inputs, "SSLv3's keyed MD5 and SHA-1", keyed_hash)


def prf_for(version: int, suite: Suite, randoms: tuple[bytes, bytes]) -> Prf:
    if version == SSL3:
        return Ssl3Prf(_SSL3, suite, randoms)
    return Prf(suite.hash if version == TLS12 else MD5_SHA1, suite, randoms)
