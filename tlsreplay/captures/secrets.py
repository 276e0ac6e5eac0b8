"""Which lines of a key log belong to one connection.

A client random ties a line to its connection, whether or not the secret was ever used or can be.
Only where connections share a random, as Go's tests do, must a secret prove itself.
"""

from collections import Counter
from collections.abc import Iterable, Iterator

from tlsreplay.analysis.reading import with_inner_hellos
from tlsreplay.analysis.verify import Analysis
from tlsreplay.formats.keylog import SESSION_ID, KeyLogEntry
from tlsreplay.wire import messages as m

_OTHER_IDENTIFIER = ("RSA", SESSION_ID)  # labels whose lines have no client random


class KeyLogIndex:
    def __init__(self, entries: Iterable[KeyLogEntry] = ()) -> None:
        self._lines: dict[bytes, dict[KeyLogEntry, None]] = {}
        self.has_rsa_lines = False  # which name a ClientKeyExchange or a session, not a random
        self.add(entries)

    def add(self, entries: Iterable[KeyLogEntry]) -> None:
        for entry in entries:
            self._lines.setdefault(entry.client_random, {})[entry] = None
            self.has_rsa_lines |= entry.label in _OTHER_IDENTIFIER

    def __iter__(self) -> Iterator[KeyLogEntry]:
        return (entry for lines in self._lines.values() for entry in lines)

    def lines_for(self, random: bytes) -> list[KeyLogEntry]:
        return list(self._lines.get(random, ()))

    def own_lines(self, analysis: Analysis, shared: bool) -> list[KeyLogEntry]:
        """With recovered secrets. `shared` says that another connection has the same random."""
        known = analysis.keylog
        if not shared and any(found.rule == "key-schedule" for found in analysis.report.findings):
            # The rival lines are those of the other side, and they are the evidence.
            lines = [line for random in _identifiers(analysis) for line in self.lines_for(random)]
            return list(dict.fromkeys(lines + known))
        settled = {(entry.label, entry.client_random) for entry in known}
        own = []
        for random in _identifiers(analysis):
            lines = self.lines_for(random)
            if (shared or is_contested(lines)) and not analysis.conversation.unsupported:
                lines = _unrivalled(lines, known)
            own += [e for e in lines if e in known or (e.label, random) not in settled]
        return list(dict.fromkeys(own + known))


def wrong_lines(analysis: Analysis, lines: list[KeyLogEntry]) -> list[KeyLogEntry]:
    """Those that were tried and opened nothing, with the rest of a handshake that none opened."""
    secrets = analysis.conversation.keys.secrets.values()
    failed = {(s.label, s.client_random) for s in secrets if s.is_contradicted and s.candidates}
    closed = {random for _, random in failed} - {s.client_random for s in secrets if s.proven}
    return [
        line
        for line in lines
        if (line.label, line.client_random) in failed
        or line.client_random in closed
        or (line.label in _OTHER_IDENTIFIER and closed)
    ]


def is_contested(lines: list[KeyLogEntry]) -> bool:
    """Whether the lines for one random cannot all be of one connection."""
    labels = [line.label for line in lines if not line.label.endswith("_N")]  # one a KeyUpdate
    return len(set(labels)) < len(labels) or len(set(map(_is_tls13, lines))) > 1


def _is_tls13(line: KeyLogEntry) -> bool:
    return "SECRET" in line.label or line.label == "ECH_CONFIG"


def _unrivalled(lines: list[KeyLogEntry], known: list[KeyLogEntry]) -> list[KeyLogEntry]:
    """The lines that are alone with their label, if the connection is seen to use their like."""
    counts = Counter(line.label for line in lines)
    kinds = {_is_tls13(line) for line in lines if line in known}
    return [line for line in lines if counts[line.label] == 1 and _is_tls13(line) in kinds]


def _identifiers(analysis: Analysis) -> Iterator[bytes]:
    for entry in with_inner_hellos(analysis.report.messages):
        message = entry.message
        if isinstance(message, m.SSLv2ClientHello):
            yield message.upgraded().random
        elif isinstance(message, m.ClientHello):
            yield message.random
        elif isinstance(message, m.ClientKeyExchange):
            yield message.exchange[:8]
        elif isinstance(message, m.ServerHello):
            yield message.session_id
