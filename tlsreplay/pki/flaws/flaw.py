"""The table that the modules beside this one fill."""

from collections.abc import Callable
from typing import Literal, NamedTuple

from tlsreplay.pki.chain import Chain

Part = Literal["dates", "names", "issuer", "key", "extensions", "key usage", "purpose", "status"]
Change = Callable[[Chain], None]


class Flaw(NamedTuple):
    part: Part  # two flaws of one part exclude each other
    description: str
    apply: Change


FLAWS: dict[str, Flaw] = {}


def flaw(part: Part) -> Callable[[Change], Change]:
    """Its kind is the function's name, with hyphens."""

    def register(change: Change) -> Change:
        description = " ".join((change.__doc__ or "").split())
        FLAWS[change.__name__.replace("_", "-")] = Flaw(part, description, change)
        return change

    return register
