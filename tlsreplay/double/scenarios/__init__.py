"""For each rule, the faults that break it and no other. `check` and `break:RULE` both use them.

The text files beside this module have one line for each, which may go on in indented lines:

    SIDE VERSIONS RULE[/VARIANT] WORD...

SIDE is the double's: C, S or CS. VERSIONS is such as 13,12. The RULE `legal` is for something odd
that a peer has to accept, and `survives` for what it may take or refuse, but must not hang or crash
on. {A|B} gives a scenario for each of A and B. A WORD is:

    FAULT            what is under test
    +FAULT           a legal change that prepares for it, and that the control has too
    --OPTION[=X]     an option of the double
    peer:WORD        either of those for the other side, where that is built in too
    needs=A,B        the peer must show these in the control; conformance/features.py has them
    lacks=A,B        it must not show these
    alerts=A,B       right answers, besides those that the rule names
    past=A,B         alerts that show that the peer went past the flaw, and failed only later
    MARK             one of `Mark`

A line `$NAME WORD...` defines words that later lines of any file can use as $NAME.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cache
from importlib.resources import files
from itertools import product
from typing import Any

from tlsreplay.double.faults.fault import Fault
from tlsreplay.double.faults.table import parse_fault
from tlsreplay.double.options import OPTIONS
from tlsreplay.double.scenarios.scenario import Mark, Scenario, Setup
from tlsreplay.protocol.rules.catalogue import RULES
from tlsreplay.sides import CLIENT, SERVER, Side, peer_of

__all__ = ["VERSIONS", "Mark", "Scenario", "Setup", "as_written", "read_lines", "scenarios"]

VERSIONS = {"13": "1.3", "12": "1.2", "11": "1.1", "10": "1.0"}
_SIDES: dict[str, Side] = {"C": CLIENT, "S": SERVER}
_LISTS = ("needs=", "lacks=", "alerts=", "past=")
_MARKS = {mark.value: mark for mark in Mark}


@cache
def scenarios() -> list[Scenario]:
    """Those for TLS, without the deep ones."""
    return [each for each in as_written() if not each.marks & {Mark.DTLS, Mark.QUIC, Mark.DEEP}]


@cache
def as_written() -> list[Scenario]:
    paths = sorted(files(__name__).iterdir(), key=lambda path: path.name)
    return read_lines(path.read_text("utf-8") for path in paths if path.name.endswith(".txt"))


def read_lines(texts: Iterable[str]) -> list[Scenario]:
    lines = _lines("\n".join([files(__name__).joinpath("0-words.txt").read_text("utf-8"), *texts]))
    return [each for line in lines for choice in _expanded(line) for each in _read(choice)]


def _lines(text: str) -> Iterator[str]:
    definitions: dict[str, str] = {}
    for written in re.sub(r"\n +", " ", text).splitlines():
        word, _, rest = written.partition(" ")
        if word and not word.startswith("#"):
            rest = re.sub(r"\$[a-z0-9-]+", lambda found: definitions[found[0]], rest)
            if word.startswith("$"):
                definitions[word] = rest
            else:
                yield f"{word} {rest}"


def _expanded(line: str) -> Iterator[str]:
    """All the braces of a line move together."""
    choices = [braces.split("|") for braces in re.findall(r"\{(.*?)\}", line)]
    template = re.sub(r"\{.*?\}", "{}", line)
    for picked in zip(*choices, strict=True) if choices else [()]:
        yield template.format(*picked)


def _read(line: str) -> Iterator[Scenario]:
    sides, versions, title, *words = line.split()
    rule_id = title.partition("/")[0]
    rule = None if rule_id in ("legal", "survives") else RULES[rule_id]
    words += (Mark.MAY, Mark.SEVERAL) if rule_id == "survives" else ()
    needs, lacks, alerts, later_alerts = (_listed(words, prefix) for prefix in _LISTS)
    specs = [w for w in words if not w.startswith(("-", "+", "peer:", *_LISTS)) and w not in _MARKS]
    peer_words = [word.removeprefix("peer:") for word in words if word.startswith("peer:")]
    for side, version in product(map(_SIDES.__getitem__, sides), versions.split(",")):
        faults, tls = tuple(_fault(spec, side) for spec in specs), f"--tls={VERSIONS[version]}"
        name = f"tls{version}/{faults[0].subject}/{title.replace('/', '-')}"
        # No peer offers an older version by default.
        theirs = [tls, *peer_words] if version < "12" else peer_words
        yield Scenario(
            re.sub(r"(?<=[a-z])(?=[A-Z])", "-", name).lower().replace("_", "-"),
            side,
            rule,
            faults,
            _setup(side, [tls, *words]),
            _setup(peer_of(side), theirs),
            needs,
            lacks,
            list(dict.fromkeys([*(rule.alerts if rule else ()), *alerts])),
            later_alerts,
            frozenset(_MARKS[word] for word in words if word in _MARKS),
        )


@cache
def _fault(word: str, side: Side) -> Fault:
    if word.startswith("+"):
        return replace(parse_fault(word[1:], side), is_setup=True)
    return parse_fault(word, side)


def _listed(words: list[str], prefix: str) -> list[str]:
    lists = (word.removeprefix(prefix) for word in words if word.startswith(prefix))
    return [item for items in lists for item in items.split(",") if item]


def _setup(side: Side, words: list[str]) -> Setup:
    options: dict[str, Any] = {}
    for word in words:
        if word.startswith("--"):
            flag, has_value, value = word[2:].partition("=")
            name = flag.replace("-", "_")
            options[name] = value.split(",") if OPTIONS[name].many else value if has_value else True
    given = {name: value for name, value in options.items() if value}  # `--tls=` takes it back
    return Setup(given, tuple(_fault(word, side) for word in words if word.startswith("+")))
