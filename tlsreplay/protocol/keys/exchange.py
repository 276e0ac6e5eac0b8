"""The secret that a key exchange gives, as a step of the schedule."""

from dataclasses import dataclass

from tlsreplay.crypto.groups import Group
from tlsreplay.crypto.steps import Given, NoValue, Step
from tlsreplay.keyring.keyring import Agreement
from tlsreplay.sides import SIDES

NO_PRIVATE_KEY = "it needs either side's private key: pass that with --key"


@dataclass(eq=False, repr=False)
class SharedSecret(Step):
    group: Group
    agreed: bytes | None

    @property
    def operation(self) -> str:
        return " and ".join(part.name for part in self.group.parts)

    def compute(self) -> bytes:
        if self.agreed is None:
            raise NoValue(NO_PRIVATE_KEY)
        return self.agreed


class WithoutLeadingZeros(Step):
    """RFC 5246 §8.1.2."""

    @property
    def operation(self) -> str:
        return "leading zeros are dropped"

    def compute(self) -> bytes:
        return self["shared_secret"].lstrip(b"\0")


def shared_secret(agreement: Agreement, agreed: bytes | None) -> Step:
    shares: dict[str, Step] = {f"{side} share": Given(agreement.public[side]) for side in SIDES}
    return SharedSecret("shared_secret", shares, agreement.group, agreed)
