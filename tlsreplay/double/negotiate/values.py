"""New values for a live connection: fresh, or derived from a seed."""

import os
from collections import Counter
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from tlsreplay.crypto import hpke, rawrsa, signatures
from tlsreplay.crypto.groups import Group, Part, Share, group_of
from tlsreplay.crypto.publickeys import PublicKey
from tlsreplay.endpoint.plugs import Values
from tlsreplay.keyring.keyring import Agreement, Candidate, EchSecret, KeyTransport, Source
from tlsreplay.keyring.sources import PrivateKeys
from tlsreplay.pki import seeds
from tlsreplay.pki.identity import Identity
from tlsreplay.protocol.conversation import Conversation
from tlsreplay.protocol.keys.schedule import Signed
from tlsreplay.sides import SERVER, Side, peer_of
from tlsreplay.transport.protection import Plaintext, Protection
from tlsreplay.wire import extensions as ext
from tlsreplay.wire import messages as m
from tlsreplay.wire.ech import ConfigContents
from tlsreplay.wire.registry import GROUPS


class NewValues(Values, Source):
    """Also the keyring's source for the secrets that follow from them.

    With a seed, each value comes from its own label, so a change to one moves no other.
    """

    conversation: Conversation

    def __init__(self, side: Side, seed: str | None, connection: int = 0) -> None:
        self.side, self.seed, self.connection = side, seed, connection
        self.ca_seed = seed  # for a certificate that a fault makes
        self.identity: Identity | None = None  # the certificate that we last sent
        self.temporary_key: Any = None  # an RSA key that a fault has sent
        self.assumed_secret: Callable[[Agreement], bytes | None] | None = None  # by a fault
        self._uses: Counter[str] = Counter()
        self._shares: dict[bytes, Share] = {}
        self._premasters: dict[bytes, bytes] = {}
        self._ech_secrets: list[EchSecret] = []

    def random(self, label: str, size: int) -> bytes:
        if self.seed is None:
            return os.urandom(size)
        self._uses[label] += 1
        path = f"{self.side}/{self.connection}/{label}/{self._uses[label]}"
        return seeds.derive(self.seed, path, size)

    def _source(self, label: str) -> Callable[[int], bytes]:
        return partial(self.random, label)

    def share(self, name: str, group: Group, peer_share: bytes | None = None) -> bytes:
        """The public value of a new key share. Raises ValueError for a bad peer_share."""

        def make(part: Part, piece: bytes | None) -> Share:
            if self.seed is None:
                return part.fresh_share(piece)
            size = part.seed_sizes[piece is not None]
            return part.share(self.random(f"key share/{name}/{part.name}", size), piece)

        share = group.share(make, peer_share)
        self._shares[share.public] = share
        return share.public

    def encapsulate(self, config: ConfigContents) -> tuple[bytes, EchSecret]:
        """The `enc` of an ECH offer, and its secret."""
        enc, secret = hpke.KEMS[config.kem_id].encapsulate(config.public_key, self._source("ECH"))
        self._ech_secrets.append(EchSecret(config, secret))
        return enc, self._ech_secrets[-1]

    def with_dependent_values(self, original: m.Message, edited: m.Message) -> m.Message:
        """A changed group gets a key of its own, and a changed key a secret to go with it."""
        sent = original.exchange if isinstance(original, m.ClientKeyExchange) else b""
        if sent in self._premasters and isinstance(edited, m.ClientKeyExchange):
            self._premasters.setdefault(edited.exchange, self._premasters[sent])
        for (old_group, old), (group, new) in zip(
            _publics(original), _publics(edited), strict=False
        ):
            known = group_of(group) if group else None
            if new == old and group != old_group and known:
                edited = _with_public(edited, old, self.share(GROUPS.name(group or 0), known))
            elif new not in self._shares and old in self._shares:
                self._shares[new] = Share(new, partial(self._agree, self._shares[old], new))
        return edited

    def _agree(self, share: Share, sent: bytes, peer: bytes) -> bytes:
        """What a peer that does not check `sent` derives, as far as that can be known.

        An X25519 or X448 point of small order gives zeros, and a DH value of 0 or 1 gives itself.
        The value p - 1 gives 1 or itself, by the peer's exponent, so there we have to guess. So
        we do for the points (x, 0) and (3, 4), which have order 2 and 3 on curves other than
        NIST's. For any other value it is the secret of the share that `sent` replaces.
        """
        secret, value = share.agree(peer), int.from_bytes(sent)
        if len(sent) in (32, 56) and int.from_bytes(sent, "little") <= 1:
            return bytes(len(secret))
        size = len(secret)
        if (
            sent[:1] == b"\4"
            and len(sent) == 1 + 2 * size
            and int.from_bytes(sent[-size:]) in (0, 4)
        ):
            return sent[1:-size]
        exchange = self.conversation.handshake.get(SERVER, m.ServerKeyExchange)
        if exchange and exchange.dh and sent == exchange.dh.g:  # so our exponent is 1
            return peer
        if exchange and exchange.dh and value == int.from_bytes(exchange.dh.p) - 1:
            return sent if secret[-1] % 2 else (1).to_bytes(len(secret))
        is_zero = value == 0 and exchange is not None and exchange.dh is not None
        return value.to_bytes(len(secret)) if value == 1 or is_zero else secret

    def encrypted_premaster(self, public_key: Any, version: int) -> bytes:
        premaster = version.to_bytes(2) + self.random("premaster", 46)
        padding = self.random("RSA padding", rawrsa.padding_size(public_key, len(premaster)))
        encrypted = rawrsa.encrypt(public_key, premaster, padding.replace(b"\0", b"\1"))
        self._premasters[encrypted] = premaster
        return encrypted

    def keep_premaster(self, encrypted: bytes, premaster: bytes) -> None:
        """For a ciphertext that a fault has made."""
        self._premasters[encrypted] = premaster

    def with_premaster_version(self, message: m.ClientKeyExchange, version: int) -> m.Message:
        key = self.conversation.handshake.public_key(peer_of(self.side)).key
        return message.replace(encrypted_pre_master_secret=self.encrypted_premaster(key, version))

    def sign(self, message: Signed) -> Signed:
        identity = self.identity
        return self.signed_by(identity.public, identity.key, message) if identity else message

    def signed_by(self, public: PublicKey, key: Any, message: Signed) -> Signed:
        code = message.algorithm
        scheme = signatures.unnamed_scheme(public) if code is None else signatures.scheme_of(code)
        if not scheme or not scheme.fits(public, tls13=False):
            return message  # a recorded or edited scheme that our key cannot sign with
        contents = self.conversation.schedule.signed_contents(self.side, message, scheme)
        if not contents:
            return message
        content = contents[0].value
        if self.seed is not None and seeds.is_mldsa(key):
            return message.replace(signature=seeds.sign_mldsa(key, content))
        salt = None if self.seed is None else self._source("PSS salt")
        return message.replace(signature=signatures.sign(scheme, key, content, salt))

    def with_nonce_and_padding(self, protection: Protection, plain: Plaintext) -> Plaintext:
        return protection.choose(plain, self._source("IV"))

    def shared_secret(self, agreement: Agreement) -> bytes | None:
        if self.assumed_secret:
            return self.assumed_secret(agreement)
        share = self._shares.get(agreement.public[self.side])
        return share and share.agree(agreement.public[peer_of(self.side)])

    def ech_secrets(self, enc: bytes, client_random: bytes) -> Iterable[EchSecret]:
        return self._ech_secrets

    def premasters(self, transport: KeyTransport) -> Iterable[Candidate]:
        if premaster := self._premasters.get(transport.encrypted):
            return [Candidate(premaster, True)]
        if (key := self.temporary_key) and len(transport.encrypted) * 8 == key.key_size:
            return PrivateKeys([key]).premasters(transport._replace(key=None))
        found = PrivateKeys([self.identity.key] if self.identity else []).premasters(transport)
        # With another version the keys differ, and Finished fails (RFC 5246 §7.4.7.1).
        version = transport.client_version.to_bytes(2)
        return [candidate._replace(value=version + candidate.value[2:]) for candidate in found]


def _publics(message: m.Message) -> list[tuple[int | None, bytes]]:
    """Each public value of a message, with its group where the message names that."""
    match message:
        case m.ClientHello():
            return [
                (share.group, share.key_exchange) for share in message.get(ext.CLIENT_SHARES) or ()
            ]
        case m.ServerHello() if share := message.get(ext.SERVER_SHARE):
            return [(share.group, share.key_exchange)]
        case m.ServerKeyExchange() if params := message.ecdh or message.dh:
            return [(message.ecdh.group if message.ecdh else None, params.public)]
        case m.ClientKeyExchange():
            return [(None, message.exchange)]
    return []


def _with_public(message: m.Message, old: bytes, new: bytes) -> m.Message:
    def renewed(share: ext.KeyShareEntry) -> ext.KeyShareEntry:
        return share.replace(key_exchange=new) if share.key_exchange == old else share

    match message:
        case m.ClientHello():
            shares = tuple(map(renewed, message.get(ext.CLIENT_SHARES) or ()))
            return message.with_extension(ext.CLIENT_SHARES(shares))
        case m.ServerHello() if share := message.get(ext.SERVER_SHARE):
            return message.with_extension(ext.SERVER_SHARE(renewed(share)))
        case m.ServerKeyExchange() if message.ecdh:
            return message.replace(ecdh=message.ecdh.replace(public=new))
    return message
