"""Private keys of a key agreement: ephemeral ones, and a certificate's in a static exchange."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from tlsreplay.crypto.groups import Part
from tlsreplay.keyring.keyring import Agreement, Source
from tlsreplay.sides import SIDES, Side, peer_of


def private_value(key: Any) -> bytes | None:
    """The scalar, exponent or seed of a key that can agree on a secret."""
    if not (hasattr(key, "exchange") or hasattr(key, "decapsulate")):
        return None
    if hasattr(key, "private_bytes_raw"):
        return bytes(key.private_bytes_raw())
    numbers = key.private_numbers()
    value: int = numbers.x if hasattr(numbers, "x") else numbers.private_value
    return value.to_bytes((value.bit_length() + 7) // 8)


class AgreementKeys(Source):
    """Either side's will do, except for ML-KEM. A hybrid group needs one for each of its parts."""

    def __init__(self, values: Iterable[bytes]) -> None:
        self.values = list(values)

    def shared_secret(self, agreement: Agreement) -> bytes | None:
        group, secrets = agreement.group, []
        pieces = {
            side: group.split(agreement.public[side], side != agreement.first) for side in SIDES
        }
        for index, part in enumerate(group.parts):
            public = {side: pieces[side][index] for side in SIDES}
            if not (secret := self._agree(part, public, agreement.first)):
                return None
            secrets.append(secret)
        return b"".join(secrets)

    def _agree(self, part: Part, public: dict[Side, bytes], first: Side) -> bytes | None:
        for value in self.values:
            with suppress(ValueError):  # it is a key of another size
                share = part.share(value, None)
                for side in (first,) if part.is_kem else SIDES:
                    if int.from_bytes(share.public) == int.from_bytes(public[side]):
                        return share.agree(public[peer_of(side)])
        return None
