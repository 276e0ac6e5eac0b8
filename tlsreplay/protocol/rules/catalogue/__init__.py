"""Every rule, by its id. The text files beside this module declare them, two lines to a rule:

    ID  LEVEL  ANSWER  SOURCE §SECTION; SOURCE §SECTION
        What must hold, in one sentence.

ANSWER is what the RFC asks of the receiver: `must:ALERT` to abort, `may:ALERT` where it need not,
or `-` to let it pass. Commas separate alerts that are equally right, of which a double sends the
first, and `*` allows any other. A rule has a source for each version that it holds in. `and older`
after one of TLS 1.2 or 1.1 adds the same section of each earlier version, back to SSLv3.
A file's first line is its heading in the manual.
"""

import os
from enum import StrEnum
from typing import NamedTuple

from tlsreplay.protocol.rules.catalogue.sources import Source, cited, for_version, parse


class Level(StrEnum):
    PROOF = "proof"  # a MAC, signature, binder or Finished: no refusal excuses a wrong one
    ERROR = "error"
    NOTE = "note"  # an error only when strict


class Rule(NamedTuple):
    id: str
    level: Level
    must_abort: bool
    alerts: tuple[str, ...]
    sources: tuple[Source, ...]
    summary: str
    topic: str

    @property
    def reference(self) -> str:
        """Every source, for the list of rules. A report of one connection uses `citation`."""
        return cited(self.sources)

    def by(self, sources: str, *alerts: str) -> "Rule":
        """The rule for a case that another text governs, which may name other alerts."""
        return self._replace(sources=tuple(parse(sources)), alerts=alerts or self.alerts)

    def citation(self, version: int, transport: str = "tls") -> str:
        """Where the rule stands for this version, such as `RFC 5246 §7.4.9`."""
        return cited(for_version(self.sources, version, transport))


def _read(path: str) -> list[Rule]:
    with open(path, encoding="utf-8") as file:
        first, *rest = file
    topic = first.removeprefix("#").strip() if first.startswith("#") else "Other rules"
    lines = [line for line in (first, *rest) if line.strip() and not line.startswith("#")]
    rules = []
    for head, summary in zip(lines[::2], lines[1::2], strict=True):
        id, level, answer, reference = head.split(None, 3)
        duty, _, alerts = answer.partition(":")
        sources = tuple(parse(reference))
        listed = tuple(alerts.split(",")) if alerts else ()
        rules.append(
            Rule(id, Level(level), duty == "must", listed, sources, summary.strip(), topic)
        )
    return rules


_FOLDER = os.path.dirname(__file__)
_FILES = sorted(name for name in os.listdir(_FOLDER) if name.endswith(".txt"))
RULES = {rule.id: rule for name in _FILES for rule in _read(os.path.join(_FOLDER, name))}
