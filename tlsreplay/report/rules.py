"""The catalogue of rules as text, as JSON and as the manual's tables."""

from collections.abc import Iterable, Iterator
from itertools import groupby

from tlsreplay.protocol.rules.catalogue import Level, Rule
from tlsreplay.protocol.rules.catalogue.sources import cited

_IN_VERIFY = {
    Level.PROOF: "an error, even if the peer refused it; it cannot be ignored",
    Level.ERROR: "an error, or a note if the peer refused it with a fatal alert",
    Level.NOTE: "a note, or with --strict an error",
}


def _level(rule: Rule) -> str:
    """The level of its finding by default."""
    return "note" if rule.level is Level.NOTE else "error"


def _named_alerts(rule: Rule) -> list[str]:
    return [alert for alert in rule.alerts if alert != "*"]


def duty(rule: Rule) -> str:
    """What the RFC asks of a side whose peer breaks the rule."""
    if not rule.alerts:
        return "goes on"
    alerts = " or ".join(_named_alerts(rule))
    how = f", such as with {alerts}" if "*" in rule.alerts else f" with {alerts}"
    return f"{'must' if rule.must_abort else 'may'} abort{how}"


def fields(rule: Rule) -> dict[str, object]:
    return {
        "id": rule.id,
        "rfc": rule.sources[0].rfc,
        "section": rule.sources[0].section,
        "sources": [source._asdict() for source in rule.sources],
        "level": _level(rule),
        "alert": next(iter(rule.alerts), None),
        "summary": rule.summary,
        "must_abort": rule.must_abort,
        "ignorable": rule.level is not Level.PROOF,
    }


def listing(rules: list[Rule]) -> Iterator[str]:
    width = max(len(rule.id) for rule in rules)
    for rule in rules:
        source = cited(rule.sources[:1])
        yield f"{rule.id:{width}}  {_level(rule):5}  {source:20}  {rule.summary}"


def explanation(rule: Rule) -> Iterator[str]:
    yield f"{rule.id}: {rule.summary}"
    yield f"  source:        {rule.reference}"
    yield f"  in verify:     {_IN_VERIFY[rule.level]}"
    yield f"  the receiver:  {duty(rule)}"


def tables(rules: Iterable[Rule]) -> Iterator[str]:
    """In Markdown, for docs/rules.md."""
    for topic, group in groupby(rules, lambda rule: rule.topic):
        yield f"## {topic}\n\n| Rule | What must hold | Source | Level | The receiver |"
        yield "|---|---|---|---|---|"
        for rule in group:
            cells = f"`{rule.id}`", rule.summary, cited(rule.sources[:1]), rule.level, duty(rule)
            yield f"| {' | '.join(cells)} |"
        yield ""
