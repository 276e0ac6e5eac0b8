"""Which certificate and signature scheme a side uses with the peer in front of it."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial

from tlsreplay.crypto.publickeys import PublicKey, public_key_of
from tlsreplay.crypto.signatures import scheme_of
from tlsreplay.crypto.suites import Suite
from tlsreplay.double.profile import Profile
from tlsreplay.errors import Unsupported
from tlsreplay.pki.certificates import KINDS, Request, authority
from tlsreplay.pki.identity import Identity
from tlsreplay.protocol.conversation import Conversation
from tlsreplay.protocol.rules import permitted
from tlsreplay.sides import CLIENT, SERVER, Side
from tlsreplay.wire.registry import SSL3, TLS12, TLS13


def minted(
    side: Side, profile: Profile, like: bytes = b"", faults: frozenset[str] = frozenset()
) -> Iterator[Identity]:
    """What a side could present, likest the recorded certificate first. Each is made on demand."""
    if profile.identity:
        yield profile.identity
        return
    wanted = "RSA" if "weak-key" in faults else profile.key_kind
    kinds = [kind for kind in KINDS if wanted in (None, kind[0])]
    with suppress(Unsupported):
        recorded = public_key_of(like)
        kinds.sort(key=lambda kind: (kind[0] != recorded.kind, kind[1] != recorded.curve))
    for kind, curve in kinds:
        yield authority(profile.seed).identity(
            Request(kind, curve, like, profile.sni, faults, side, profile.names)
        )


class Credentials:
    def __init__(
        self, side: Side, profile: Profile, conversation: Conversation, faults: frozenset[str]
    ) -> None:
        self.side, self.profile = side, profile
        self.conversation, self.faults = conversation, faults

    @property
    def has_any(self) -> bool:
        profile = self.profile
        asked_to = profile.client_auth or profile.srtp or "post-handshake-auth" in profile.then
        return bool(self.side == SERVER or asked_to or profile.identity or self.faults)

    def can_serve(self, suite: Suite, version: int) -> bool:
        return not suite.authentication or self.choose(b"", suite, version) is not None

    def choose(self, like: bytes, suite: Suite, version: int) -> Identity | None:
        profile, name = self.profile, self.conversation.handshake.client_hello.server_name
        if name and name in (key.config.public_name for key in profile.ech_keys):
            profile = profile._replace(sni=name.decode("latin-1"))  # RFC 9849 §6.1.7
        identities = minted(self.side, profile, like, self.faults)
        return next(
            (found for found in identities if self._fits(found.public, suite, version)), None
        )

    def _fits(self, key: PublicKey, suite: Suite, version: int) -> bool:
        """Whether the peer takes a key. What the user chose is presented if it can work at all."""
        h, profile = self.conversation.handshake, self.profile
        if self.side == SERVER and version < TLS13:
            wrong_curve = not profile.identity and any(permitted.server_curve(h, key))
            wrong_type = not permitted.key_fits_suite(key.kind, suite)
            if (wrong_curve, wrong_type) != (
                "wrong-curve" in self.faults,
                "wrong-key-type" in self.faults,
            ):
                return False
            if not suite.signed:
                return True
        if self.side == CLIENT and version < TLS13 and h.request and not profile.certificate_kind:
            undefined = version == SSL3 and not key.kind.startswith("RSA")  # SSLv3 has no ECDSA
            wrong_type = any(permitted.client_key(h.request, key))
            if undefined or wrong_type != ("wrong-key-type" in self.faults):
                return False
        if version < TLS12:
            return permitted.key_can_sign(key.kind, version) or profile.identity is not None
        return self.scheme(key, version) is not None

    def scheme(self, key: PublicKey, version: int, recorded: int | None = None) -> int | None:
        """The recorded scheme if the peer takes it, or else the peer's first that fits."""
        h = self.conversation.handshake
        ours = self.profile.schemes if self.side == SERVER else self.profile.client_schemes
        offered = (code for code in h.offered_schemes(self.side) if not ours or code in ours)
        known = {code: scheme for code in offered if (scheme := scheme_of(code))}
        usable = permitted.those(known, partial(permitted.scheme, h, version, self.side, key))
        if recorded in usable:
            return recorded
        # Some peers tie an ECDSA scheme to its curve before TLS 1.3 too.
        return min(usable, key=lambda code: not known[code].fits(key, tls13=True), default=None)
