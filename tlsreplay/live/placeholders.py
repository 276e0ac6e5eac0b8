"""The placeholders of a peer's command, such as {port}."""

import os
import re
import sys
from base64 import b64encode
from collections.abc import Callable, Sequence
from typing import NamedTuple

from tlsreplay.double.factory import DoubleFactory
from tlsreplay.errors import UsageError
from tlsreplay.live.peerfiles import PeerFiles
from tlsreplay.sides import CLIENT, Side


class Placeholders(NamedTuple):
    port: int
    files: PeerFiles | None  # a relay has none
    keylog: str = os.devnull
    session: str | None = None
    connections: int | None = None
    double: DoubleFactory | None = None  # if it is another than the one that `files` are for

    def fill(self, command: Sequence[str]) -> list[str]:
        """Other braces stay as they are, since an argument may be a program's source."""
        table: dict[str, Callable[[], object]] = {
            "{port}": lambda: self.port,
            "{ca}": lambda: self._files().ca(),
            "{cert}": lambda: self._files().certificate(),
            "{key}": lambda: self._files().key(),
            "{fingerprint}": lambda: (self.double or self._files().factory).fingerprint,
            "{ech_key}": lambda: self._files().ech_key(),
            "{ech_config}": self._ech_config,
            "{keylog}": lambda: self.keylog,
            "{session}": lambda: self.session or "{session}",
            "{connections}": lambda: self.connections or "{connections}",
            "{python}": lambda: sys.executable,
        }
        known = re.compile("|".join(map(re.escape, table)))
        return [known.sub(lambda found: str(table[found[0]]()), word) for word in command]

    def _ech_config(self) -> str:
        """Empty unless the double is a server that takes ECH."""
        profile = (self.double or self._files().factory).profile
        return b64encode(profile.ech_config_list).decode() if profile.ech_keys else ""

    def _files(self) -> PeerFiles:
        if not self.files:
            raise UsageError("a relay has no {ca}, {cert}, {key} or {fingerprint}: give your own")
        return self.files


def holds(command: Sequence[str], placeholder: str) -> bool:
    return any(f"{{{placeholder}}}" in word for word in command)


def require_port(command: Sequence[str], side: Side) -> None:
    if not holds(command, "port"):
        verb = "connect to" if side == CLIENT else "listen on"
        raise UsageError(f"COMMAND must hold {{port}}, the port that the {side} is to {verb}")
