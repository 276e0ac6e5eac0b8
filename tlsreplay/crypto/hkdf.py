"""Key derivation in TLS 1.3 (RFC 8446 §7). Inputs have the names that RFC 8448 gives them."""

from dataclasses import dataclass
from typing import NamedTuple

from cryptography.hazmat.primitives.kdf.hkdf import HKDFExpand

from tlsreplay.crypto.hashing import HASHES, size_of
from tlsreplay.crypto.steps import Given, Hash, Hmac, Inputs, Step, hash_of
from tlsreplay.wire.codec import prefixed

NOTHING = Given(b"")


class Extract(Hmac):
    @property
    def operation(self) -> str:
        return "HKDF-Extract"


@dataclass(eq=False, repr=False)
class Zeros(Step):
    """What stands for a secret that is not available."""

    hash: str

    def compute(self) -> bytes:
        return bytes(size_of(self.hash))


@dataclass(eq=False, repr=False)
class Expand(Step):
    hash: str
    prefix: bytes
    label: str
    size: int  # 0 for that of the hash

    @property
    def operation(self) -> str:
        return f'HKDF-Expand-Label "{self.prefix.decode()}{self.label}"'

    def _info(self, context: bytes) -> bytes:
        size = self.size or size_of(self.hash)
        return (
            size.to_bytes(2) + prefixed(1, self.prefix + self.label.encode()) + prefixed(1, context)
        )

    def compute(self) -> bytes:
        secret, size = self["PRK"], self.size or size_of(self.hash)
        return HKDFExpand(HASHES[self.hash], size, self._info(self["hash"])).derive(secret)

    @property
    def shown_inputs(self) -> Inputs:
        context = self.inputs["hash"]
        info = context if context.known is None else Given(self._info(context.value))
        return self.inputs | {"info": info}


class Hkdf(NamedTuple):
    hash: str
    prefix: bytes = b"tls13 "

    @property
    def zeros(self) -> Step:
        return Zeros("", {}, self.hash)

    def extract(self, name: str, salt: Step, input_key: Step) -> Step:
        return Extract(name, {"salt": salt, "IKM": input_key}, self.hash)

    def expand_label(
        self, name: str, secret: Step, label: str, context: Step = NOTHING, size: int = 0
    ) -> Step:
        return Expand(name, {"PRK": secret, "hash": context}, self.hash, self.prefix, label, size)

    def derive_secret(
        self, name: str, secret: Step, label: str, hashed: Step | None = None
    ) -> Step:
        """`hashed` is a handshake hash, and by default that of no messages."""
        context = hashed or Hash("", {"messages": NOTHING}, self.hash)
        return self.expand_label(name, secret, label, context)

    def early_secret(self, psk: Step | None) -> Step:
        return self.extract("early_secret", self.zeros, psk or self.zeros)

    def next_stage(self, name: str, secret: Step, input_key: Step | None = None) -> Step:
        """The handshake secret from the early secret, or the master secret from that."""
        salt = self.derive_secret(f"{name}_salt", secret, "derived")
        return self.extract(name, salt, input_key or self.zeros)

    def verify_data(self, base_key: Step, messages: Step, name: str = "verify_data") -> Step:
        key = self.expand_label("finished_key", base_key, "finished")
        return Hmac(name, {"key": key, "hash": hash_of(self.hash, messages)}, self.hash)

    def binder(self, psk: Step, external: bool, messages: Step) -> Step:
        label = "ext binder" if external else "res binder"
        key = self.derive_secret("binder_key", self.early_secret(psk), label)
        return self.verify_data(key, messages, "binder")

    def write_keys(self, sender: str, secret: Step, key_size: int, family: str = "") -> Inputs:
        """RFC 8446 §7.3. QUIC's labels start with a `family`, such as "quic "."""
        return {
            name: self.expand_label(f"{sender}_write_{name}", secret, family + name, size=size)
            for name, size in (("key", key_size), ("iv", 12))
        }
