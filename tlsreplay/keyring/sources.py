"""Secrets that are handed to us: key logs, private keys, PSKs and the sessions of other files."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice, product
from typing import Any

from cryptography.hazmat.primitives.asymmetric.padding import PKCS1v15

from tlsreplay import limits
from tlsreplay.errors import Unsupported
from tlsreplay.formats.keylog import SHARED_SECRET, KeyLogEntry, exchange_id
from tlsreplay.keyring.keyring import Agreement, Candidate, EchSecret, KeyTransport, Session, Source
from tlsreplay.sides import SIDES
from tlsreplay.wire import ech
from tlsreplay.wire.codec import DecodeError, prefixed


class KeyLog(Source):
    """`own` marks the log beside a transcript, which speaks of that connection and no other."""

    def __init__(
        self, entries: Iterable[KeyLogEntry], own: bool = False, name: str | None = None
    ) -> None:
        self.own, self._name = own, name
        self._by_random: dict[bytes, dict[bytes, None]] = {}
        self.secrets: dict[tuple[str, bytes | None], dict[bytes, None]] = {}
        for label, client_random, secret in entries:
            self.secrets.setdefault((label, client_random), {})[secret] = None
            self._by_random.setdefault(client_random, {})[secret] = None
            if own:
                self.secrets.setdefault((label, None), {})[secret] = None

    @property
    def has_named_keylog(self) -> bool:
        return not self.own

    @property
    def own_keylog_name(self) -> str | None:
        return self._name

    def logged_under(self, client_random: bytes) -> Iterable[bytes]:
        return islice(self._by_random.get(client_random, ()), limits.KEYLOG_CANDIDATES)

    def logged(self, label: str, client_random: bytes | None) -> Iterable[Candidate]:
        found = self.secrets.get((label, client_random), {})
        if len(found) > limits.KEYLOG_CANDIDATES:
            raise Unsupported(
                f"the key log has {len(found)} {label} lines for this client random,"
                f" over the limit of {limits.KEYLOG_CANDIDATES}"
            )
        return [Candidate(secret, self.own and client_random is not None) for secret in found]

    def premasters(self, transport: KeyTransport) -> Iterable[Candidate]:
        saved = self.logged(SHARED_SECRET, exchange_id(transport.encrypted))
        return [*saved, *self.logged("RSA", transport.encrypted[:8])]

    def shared_secret(self, agreement: Agreement) -> bytes | None:
        shares = exchange_id(*(agreement.public[side] for side in SIDES))
        return next(iter(self.secrets.get((SHARED_SECRET, shares), ())), None)

    def ech_secrets(self, enc: bytes, client_random: bytes) -> Iterator[EchSecret]:
        # The log beside a file still counts if the hello's random is damaged.
        is_listed = ("ECH_SECRET", client_random) in self.secrets
        random = None if self.own and not is_listed else client_random
        pairs = product(self.logged("ECH_CONFIG", random), self.logged("ECH_SECRET", random))
        for logged, secret in islice(pairs, limits.KEYLOG_CANDIDATES):
            with suppress(DecodeError, OverflowError):
                configs = ech.configs_in(prefixed(2, logged.value))
                yield from (EchSecret(config, secret.value) for config in configs)


class PrivateKeys(Source):
    """RSA keys, which decrypt a premaster secret. Keys of other kinds are passed over."""

    def __init__(self, keys: Iterable[Any]) -> None:
        self.keys = [key for key in keys if hasattr(key, "decrypt")]

    def premasters(self, transport: KeyTransport) -> Iterator[Candidate]:
        for key in self.keys:
            # With a certificate that cannot be read, any key may be the one.
            if transport.key is None or key.public_key() == transport.key.key:
                premaster = b""  # a ciphertext of the wrong size fails as bad padding does
                with suppress(ValueError):
                    premaster = key.decrypt(transport.encrypted, PKCS1v15())
                yield Candidate(premaster, transport.key is not None)


class Sessions(Source):
    """External PSKs, and sessions that other connections issued. Threads may share one."""

    def __init__(self, sessions: Iterable[Session] = ()) -> None:
        self.known: dict[bytes, dict[Session, None]] = {}
        self.latest: Session | None = None
        self.add(sessions)

    def add(self, sessions: Iterable[Session]) -> set[bytes]:
        """Returns the identities for which something is new."""
        changed = set()
        for session in sessions:
            same = self.known.setdefault(session.identity, {})
            if session not in same:
                same[session] = None
                changed.add(session.identity)
                self.latest = session
        return changed

    def all(self) -> list[Session]:
        """The latest last, so that adding them elsewhere keeps it so."""
        every = (session for same in list(self.known.values()) for session in same)
        return sorted(every, key=lambda session: session == self.latest)

    def sessions(self, identity: bytes) -> Iterable[Session]:
        return list(self.known.get(identity, ()))
