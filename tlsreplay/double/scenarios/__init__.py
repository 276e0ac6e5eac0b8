"""For each rule, the faults that break it and no other. `check` and `break:RULE` both use them.

The text files beside this module have one line for each, which may go on in indented lines:

    SIDE VERSIONS RULE[/VARIANT] WORD...

SIDE is the double's: C, S or CS. VERSIONS is such as 13,12. The RULE `legal` is for something odd
that a peer has to accept. {A|B} gives a scenario for each of A and B. A WORD is:

    FAULT            what is under test
    +FAULT           a legal change that prepares for it, and that the control has too
    --OPTION[=X]     an option of the double
    peer:WORD        either of those for the other side, where that is built in too
    needs=A,B        the peer must show these in the control; conformance/features.py has them
    lacks=A,B        it must not show these
    alerts=A,B       right answers, besides those that the rule names
    past=A,B         alerts that show that the peer went past the flaw, and failed only later
    must, may        here the RFC does, or does not, demand that the peer aborts. With `legal`,
                     `may` says that the peer is free to refuse, and only must not hang or crash
    late             a refusal is right until the peer sends data. Without this, it has to come
                     before the end of the peer's next flight, or for a wrong proof before its start
    after-data       a refusal is right even after that
    mandatory        with `legal`: every peer has to support the setup, so the control may not fail
    guessed-keys     the double has the keys of a peer that lacks the check only half of the time
    must-if-required a server that takes no client without a certificate has to abort
    may-decline      a server may also answer with a full handshake
    may-drop         a DTLS peer may also drop what is wrong, and go on
    unanswerable     the hello breaks no rule, but to go on with what it offers would break this one
    no-check         `check` leaves it out, because no reaction of a peer would be wrong
    dtls             it is for DTLS alone; dtls.py says which of the others are for DTLS too

A line `$NAME WORD...` defines words that later lines of any file can use as $NAME.
"""

import os
import re
from collections.abc import Iterator
from functools import cache
from itertools import product
from typing import Any, NamedTuple

from tlsreplay.double.options import OPTIONS
from tlsreplay.protocol.rules.catalogue import RULES, Rule
from tlsreplay.sides import CLIENT, SERVER, Side
from tlsreplay.wire.registry import TLS10

VERSIONS = {"13": "1.3", "12": "1.2", "11": "1.1", "10": "1.0"}
_SIDES: dict[str, Side] = {"C": CLIENT, "S": SERVER}
_LISTS = ("needs=", "lacks=", "alerts=", "past=")
_MARKS: tuple[str, ...] = (
    "must",
    "may",
    "must-if-required",
    "may-decline",
    "unanswerable",
    "no-check",
)
_MARKS += ("dtls", "may-drop", "late", "after-data", "mandatory", "guessed-keys")
# The message that a fault is in, where it does not name one.
_MESSAGES = {
    "cert": "Certificate",
    "compress": "Certificate",
    "downgrade-sentinel": "Hello",
    "premaster-version": "ClientKeyExchange",
}


class Setup(NamedTuple):
    """The options and the legal faults of one side."""

    options: dict[str, Any]
    faults: list[str]


class Scenario(NamedTuple):
    name: str
    side: Side  # the one that the double plays
    rule: Rule | None  # None for what is legal
    faults: list[str]
    setup: Setup
    peer_setup: Setup
    needs: list[str]
    lacks: list[str]
    alerts: list[str]  # the right ones, where * stands for any
    later_alerts: list[str]  # those of a peer that went past the flaw
    marks: frozenset[str]  # the words that stand alone, such as `may`

    @property
    def rule_id(self) -> str | None:
        return self.rule.id if self.rule else None

    @property
    def citation(self) -> str | None:
        """Where its rule stands for the version that it is named after."""
        family = self.name.partition("/")[0]
        transport, version = family[:-2], TLS10 + int(family[-1])
        is_dtls10 = transport == "dtls" and version == TLS10  # which is based on TLS 1.1
        return self.rule and self.rule.citation(version + is_dtls10, transport)

    @property
    def must_abort(self) -> bool:
        by_rule = bool(self.rule and self.rule.must_abort)
        return "must" in self.marks or (by_rule and "may" not in self.marks)

    @property
    def must_refuse(self) -> bool:
        """Whether a refusal is the one right answer."""
        has_choice = self.marks & {"may-drop", "may-decline"}
        return self.must_abort and self.in_check and not has_choice

    @property
    def must_complete(self) -> bool:
        return self.rule is None and "may" not in self.marks

    @property
    def in_check(self) -> bool:
        """A rule with no alert is one that a receiver lets pass, so there is nothing to check."""
        return "no-check" not in self.marks and (self.rule is None or bool(self.rule.alerts))

    def allows(self, alert: str) -> bool:
        """Where the RFC does not demand a refusal, it names no alert either."""
        return alert in self.alerts or "*" in self.alerts or not self.must_abort

    @property
    def connections(self) -> int:
        """Two if the first is there to give the client a session."""
        options = self.setup.options | self.peer_setup.options
        return 2 if "resume" in options or "early_data" in options else 1

    @property
    def needs_resumption(self) -> bool:
        """Whether the control has to resume. A fault in the first connection may prevent that."""
        return self.connections > 1 and not any(spec.endswith("@1") for spec in self.setup.faults)

    @property
    def changes_data(self) -> bool:
        """Whether a fault is in the record of the application data, and not before it."""
        specs = (spec for spec in self.faults if not spec.startswith("insert:"))
        return any(_message_of(spec) in ("ApplicationData", "Records") for spec in specs)


@cache
def scenarios() -> list[Scenario]:
    """Those for TLS."""
    return [scenario for scenario in as_written() if "dtls" not in scenario.marks]


@cache
def as_written() -> list[Scenario]:
    return [each for line in _lines() for choice in _expanded(line) for each in _read(choice)]


def _lines() -> Iterator[str]:
    folder, definitions = os.path.dirname(__file__), {}
    for name in sorted(name for name in os.listdir(folder) if name.endswith(".txt")):
        with open(os.path.join(folder, name), encoding="utf-8") as file:
            lines = re.sub(r"\n +", " ", file.read()).splitlines()
        for line in lines:
            if line.startswith("$"):
                word, _, definitions[word] = line.partition(" ")
            elif line and not line.startswith("#"):
                yield re.sub(r"\$[a-z0-9-]+", lambda found: definitions[found[0]], line)


def _expanded(line: str) -> Iterator[str]:
    """All the braces of a line move together."""
    choices = [braces.split("|") for braces in re.findall(r"\{(.*?)\}", line)]
    template = re.sub(r"\{.*?\}", "{}", line)
    for picked in zip(*choices, strict=True) if choices else [()]:
        yield template.format(*picked)


def _read(line: str) -> Iterator[Scenario]:
    sides, versions, title, *words = line.split()
    rule_id = title.partition("/")[0]
    rule = None if rule_id == "legal" else RULES[rule_id]
    needs, lacks, alerts, later_alerts = (_listed(words, prefix) for prefix in _LISTS)
    faults = [
        w for w in words if not w.startswith(("-", "+", "peer:", *_LISTS)) and w not in _MARKS
    ]
    peer_words = [word.removeprefix("peer:") for word in words if word.startswith("peer:")]
    for side, version in product(sides, versions.split(",")):
        name = f"tls{version}/{_message_of(faults[0])}/{title.replace('/', '-')}"
        tls = f"--tls={VERSIONS[version]}"
        yield Scenario(
            re.sub(r"(?<=[a-z])(?=[A-Z])", "-", name).lower().replace("_", "-"),
            _SIDES[side],
            rule,
            faults,
            _setup([tls, *words]),
            _setup([tls, *peer_words] if version < "12" else peer_words),  # no default offers it
            needs,
            lacks,
            list(dict.fromkeys([*(rule.alerts if rule else ()), *alerts])),
            later_alerts,
            frozenset(_MARKS).intersection(words),
        )


def _listed(words: list[str], prefix: str) -> list[str]:
    lists = (word.removeprefix(prefix) for word in words if word.startswith(prefix))
    return [item for items in lists for item in items.split(",") if item]


def _setup(words: list[str]) -> Setup:
    options: dict[str, Any] = {}
    for word in words:
        if word.startswith("--"):
            flag, has_value, value = word[2:].partition("=")
            name = flag.replace("-", "_")
            options[name] = value.split(",") if OPTIONS[name].many else value if has_value else True
    given = {name: value for name, value in options.items() if value}  # `--tls=` takes it back
    return Setup(given, [word[1:] for word in words if word.startswith("+")])


def _message_of(fault: str) -> str:
    if named := re.match(r"[a-z-]+:([A-Z][a-z]\w+)", fault):
        return named[1]
    return _MESSAGES.get(re.split("[:@]", fault)[0], "Records")
