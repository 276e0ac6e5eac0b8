"""The two parties. All state is indexed by sender, never by read/write or ours/theirs."""

from typing import Final, Literal

Side = Literal["client", "server"]

CLIENT: Final = "client"
SERVER: Final = "server"
SIDES: Final[tuple[Side, Side]] = (CLIENT, SERVER)


def peer_of(side: Side) -> Side:
    return SERVER if side == CLIENT else CLIENT
