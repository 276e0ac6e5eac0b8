"""Every rule, by its id. The text files beside this module declare them:

    ID  LEVEL  ANSWER  SOURCE §SECTION; SOURCE §SECTION
        What must hold, in one sentence.
        accepted  SEVERITY  What follows if a receiver goes on after a breach.
        violated  SEVERITY  What follows if a sender breaks it.

ANSWER is what the RFC asks of the receiver: `must:ALERT` to abort, `may:ALERT` where it need not,
or `-` to let it pass. Commas separate alerts that are equally right, of which a double sends the
first, and `*` allows any other. A rule has a source for each version that it holds in. `and older`
after one of TLS 1.2 or 1.1 adds the same section of each earlier version, back to SSLv3.
The last two lines are for a rule whose impact is not the usual one, which `Rule.impact` has.
A file's first line is its heading in the manual.
"""

import os
import re
from enum import StrEnum
from typing import Literal, NamedTuple

from tlsreplay.protocol.rules.catalogue.sources import Source, cited, for_version, parse


class Level(StrEnum):
    PROOF = "proof"  # a MAC, signature, binder or Finished: no refusal excuses a wrong one
    ERROR = "error"
    NOTE = "note"  # an error only when strict


class Severity(StrEnum):
    HIGH = "high"  # authentication or secrecy is lost, or the peer crashes or hangs
    MEDIUM = "medium"  # a correct peer is turned away, or a message is taken out of turn
    LOW = "low"  # something malformed or unasked for is overlooked

    @property
    def rank(self) -> int:
        """0 for the worst."""
        return list(Severity).index(self)


class Impact(NamedTuple):
    severity: Severity
    consequence: str


OVERLOOKED = Impact(
    Severity.LOW, "Something malformed or unasked for is overlooked, with no known loss."
)
_OUT_OF_TURN = Impact(Severity.MEDIUM, "A message is taken out of turn, with no known loss.")
_FORGEABLE = Impact(Severity.HIGH, "What should prove the sender or the content can be forged.")
_TURNED_AWAY = Impact(Severity.MEDIUM, "A correct peer may refuse what it sends.")
_IRREGULAR = Impact(Severity.LOW, "It sends something irregular, which most peers overlook.")


class Rule(NamedTuple):
    id: str
    level: Level
    must_abort: bool
    alerts: tuple[str, ...]
    sources: tuple[Source, ...]
    summary: str
    topic: str
    if_accepted: Impact | None = None
    if_violated: Impact | None = None

    def impact(self, how: Literal["accepted", "violated"]) -> Impact:
        """What the catalogue says, or else what follows from the rule's level and alert."""
        if how == "violated":
            return self.if_violated or (_IRREGULAR if self.level is Level.NOTE else _TURNED_AWAY)
        if self.level is Level.PROOF:
            return self.if_accepted or _FORGEABLE
        is_about_order = self.alerts[:1] == ("unexpected_message",)
        return self.if_accepted or (_OUT_OF_TURN if is_about_order else OVERLOOKED)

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
    return [_rule(topic, *entry.splitlines()) for entry in re.split(r"\n(?=\S)", "".join(lines))]


def _rule(topic: str, head: str, summary: str, *impacts: str) -> Rule:
    id, level, answer, reference = head.split(None, 3)
    duty, _, alerts = answer.partition(":")
    sources, listed = tuple(parse(reference)), tuple(alerts.split(",")) if alerts else ()
    stated = {
        f"if_{how}": Impact(Severity(severity), consequence)
        for how, severity, consequence in (line.split(None, 2) for line in impacts)
    }
    return Rule(id, Level(level), duty == "must", listed, sources, summary.strip(), topic, **stated)


_FOLDER = os.path.dirname(__file__)
_FILES = sorted(name for name in os.listdir(_FOLDER) if name.endswith(".txt"))
RULES = {rule.id: rule for name in _FILES for rule in _read(os.path.join(_FOLDER, name))}
