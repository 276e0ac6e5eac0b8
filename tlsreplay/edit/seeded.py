"""The private values that our own sides chose, if they made a recording with a known seed."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import product

from tlsreplay import limits
from tlsreplay.crypto import groups
from tlsreplay.double.negotiate.values import NewValues
from tlsreplay.keyring.keyring import Agreement, Candidate, KeyTransport, Source
from tlsreplay.keyring.sources import PrivateKeys
from tlsreplay.pki import seeds
from tlsreplay.sides import CLIENT, SERVER, SIDES, Side, peer_of
from tlsreplay.wire.registry import GROUPS

_USES = 3  # of one group in a connection: a retry and a renegotiation each take a new share


class SeededSecrets(Source):
    """It chooses again as a double does, and keeps only what gives the recorded public value."""

    def __init__(self, seed: str) -> None:
        self.seed = seed
        self._found: dict[tuple[bytes, ...], bytes | None] = {}

    def _choosers(self, sides: tuple[Side, ...]) -> Iterator[NewValues]:
        for connection, side in product(range(limits.SEEDED_CONNECTIONS), sides):
            yield from [NewValues(side, self.seed, connection)] * _USES

    def shared_secret(self, agreement: Agreement) -> bytes | None:
        shares = tuple(agreement.public.values())
        if shares not in self._found:
            self._found[shares] = self._search(agreement)
        return self._found[shares]

    def _search(self, agreement: Agreement) -> bytes | None:
        group = agreement.group
        named = (c for c in GROUPS.names if groups.is_supported(c) and not groups.is_ffdhe(c))
        names = [GROUPS.name(code) for code in named if groups.group_of(code) is group]
        if isinstance(part := group.parts[0], groups.FiniteField):
            names = [f"ffdhe{part.p.bit_length()}" if agreement.first == CLIENT else "DH"]
        for name, values in ((n, v) for n in names for v in self._choosers(SIDES)):
            side = values.side
            offer = None if side == agreement.first else agreement.public[peer_of(side)]
            with suppress(ValueError):  # the peer's share is no valid one
                if values.share(name, group, offer) == agreement.public[side]:
                    return values.shared_secret(agreement)
        return None

    def premasters(self, transport: KeyTransport) -> Iterator[Candidate]:
        if not transport.key or transport.key.kind != "RSA":
            return
        servers = PrivateKeys([seeds.private_key(self.seed, SERVER, "RSA")])
        # What was encrypted to another key decrypts to noise.
        version = transport.client_version.to_bytes(2)
        yield from (found for found in servers.premasters(transport) if found.value[:2] == version)
        for values in self._choosers((CLIENT,)):
            with suppress(ValueError, OverflowError):  # the key is too short to hold one
                sent = values.encrypted_premaster(transport.key.key, transport.client_version)
                if sent == transport.encrypted:
                    yield from values.premasters(transport)
                    return
