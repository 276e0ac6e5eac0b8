"""A keyring asks its sources for candidates. Which one is right, only the conversation can tell."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from tlsreplay.crypto.groups import Group
from tlsreplay.crypto.publickeys import PublicKey
from tlsreplay.sides import Side
from tlsreplay.wire.ech import ConfigContents


class Candidate(NamedTuple):
    value: bytes
    # A record that a trusted secret does not open is wrong. Otherwise the secret may be.
    trusted: bool
    suite: int = 0  # if known, for early data, which is sent before a suite is chosen


class Session(NamedTuple):
    """What a later connection needs to resume: a master secret, or in TLS 1.3 a PSK."""

    identity: bytes  # a ticket, a session id or the name of an external PSK
    secret: bytes  # empty for a TLS 1.3 ticket whose PSK is unknown
    version: int = 0  # 0 for an external PSK
    suite: int = 0
    is_ticket: bool = False
    extended_master_secret: bool = False
    alpn: bytes | None = None
    age_add: int = 0
    max_early_data: int = 0
    declined_extended: bool = False  # its server was offered extended_master_secret, and lacks it
    lifetime: int | None = None  # in seconds, of a TLS 1.3 ticket
    server_name: bytes | None = None  # before TLS 1.3, if the server used it
    compression: int = 0
    max_fragment_length: int = 0  # before TLS 1.3, as the extension encodes it
    quic_parameters: bytes = b""  # the server's, which bind early data


class Agreement(NamedTuple):
    """The public values of a key agreement. `first` is the side whose share was sent first."""

    group: Group
    first: Side
    public: dict[Side, bytes]
    random: dict[Side, bytes]


class KeyTransport(NamedTuple):
    """The public values of an RSA key exchange."""

    key: PublicKey | None
    encrypted: bytes
    client_version: int
    client_random: bytes


class EchKey(NamedTuple):
    config: ConfigContents
    private: bytes  # as HPKE serialises it


class EchSecret(NamedTuple):
    """What may open an inner hello: the ECH_CONFIG and ECH_SECRET of a key log."""

    config: ConfigContents
    value: bytes  # the KEM's shared secret


class Source:
    """Somewhere that secrets come from. Each kind answers the questions that it can."""

    @property
    def has_named_keylog(self) -> bool:
        """Whether it holds a key log that the user named, so that to advise one would not help."""
        return False

    @property
    def own_keylog_name(self) -> str | None:
        """The name under which a key log beside the transcript is read, if that is a file."""
        return None

    def logged(self, label: str, client_random: bytes | None) -> Iterable[Candidate]:
        """A secret by its key log label. With no random, those of this connection alone."""
        return ()

    def logged_under(self, client_random: bytes) -> Iterable[bytes]:
        """Every secret that a key log has for this random, whatever its label."""
        return ()

    def shared_secret(self, agreement: Agreement) -> bytes | None:
        """Only from a private value that reproduces its public one."""
        return None

    def premasters(self, transport: KeyTransport) -> Iterable[Candidate]:
        return ()

    def sessions(self, identity: bytes) -> Iterable[Session]:
        return ()

    def ech_secrets(self, enc: bytes, client_random: bytes) -> Iterable[EchSecret]:
        """For the outer hello with this encapsulated key and random."""
        return ()

    def ech_keys(self) -> list[EchKey]:
        """Those that a server could use."""
        return []


class Keyring(Source):
    def __init__(self, *sources: Source) -> None:
        self.sources = sources

    @property
    def has_named_keylog(self) -> bool:
        return any(source.has_named_keylog for source in self.sources)

    @property
    def own_keylog_name(self) -> str | None:
        return next(filter(None, (source.own_keylog_name for source in self.sources)), None)

    def logged(self, label: str, client_random: bytes | None) -> Iterator[Candidate]:
        for source in self.sources:
            yield from source.logged(label, client_random)

    def logged_under(self, client_random: bytes) -> Iterator[bytes]:
        for source in self.sources:
            yield from source.logged_under(client_random)

    def shared_secret(self, agreement: Agreement) -> bytes | None:
        secrets = (source.shared_secret(agreement) for source in self.sources)
        return next((secret for secret in secrets if secret is not None), None)

    def premasters(self, transport: KeyTransport) -> Iterator[Candidate]:
        for source in self.sources:
            yield from source.premasters(transport)

    def sessions(self, identity: bytes) -> Iterator[Session]:
        for source in self.sources:
            yield from source.sessions(identity)

    def ech_secrets(self, enc: bytes, client_random: bytes) -> Iterator[EchSecret]:
        for source in self.sources:
            yield from source.ech_secrets(enc, client_random)

    def ech_keys(self) -> list[EchKey]:
        return [key for source in self.sources for key in source.ech_keys()]
