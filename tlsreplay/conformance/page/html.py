"""The page itself. What the peer sent or printed stays text, and the page asks for nothing."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from html import escape
from importlib.resources import files

from tlsreplay import limits
from tlsreplay.analysis.verify import Analysis
from tlsreplay.conformance.judge import FAILING_IF_STRICT, Outcome
from tlsreplay.conformance.page.evidence import Evidence, analysis_of, evidence_of
from tlsreplay.conformance.report import CheckReport, Entry, printed
from tlsreplay.double.faults.content import Cert
from tlsreplay.report.ladder import ladder
from tlsreplay.report.page import html as viewer
from tlsreplay.report.page.data import page_data
from tlsreplay.report.terminal import safe
from tlsreplay.report.verdicts import counted

_MEANINGS = {
    "pass": "It refused the flaw, or completed what is legal.",
    "accepted": "It went on where the RFC says to abort.",
    "refused": "It refused what is legal.",
    "violated": "What it sent itself breaks a rule, in one connection or over the run.",
    "hung": "It neither went on nor closed in time.",
    "crashed": "It died, reported a bug, or stopped answering.",
    "wrong-alert": "It refused, with another alert than the RFC's. This fails only with --strict.",
    "tolerated": "It went on where the RFC lets it. This fails only with --strict.",
    "skipped": "It lacks the feature.",
    "untested": "It had stopped working, so this could not be run.",
    "high": "Authentication or secrecy is lost, or the peer crashes or hangs.",
    "medium": "A correct peer is turned away, or a message is taken out of turn.",
    "low": "Something malformed or unasked for is overlooked.",
}
_ROW, _MOST_ROWS = 16, 6
# Which of a certificate's words show each part that a flaw can be in.
_WORDS_OF_PART = {
    "dates": ("valid",),
    "names": ("subject", "names"),
    "issuer": ("issuer",),
    "key": ("key",),
    "status": ("serial",),
}


def page(report: CheckReport) -> bytes:
    return "\n".join(_Page(report).parts()).encode()


class _Page:
    def __init__(self, report: CheckReport) -> None:
        self.report = report
        self._views_left = limits.PAGE_VIEWS

    def parts(self) -> Iterator[str]:
        report, style, script = self.report, _asset("page.css"), _asset("page.js")
        word, why = report.headline()
        sections = {
            "Failures": "".join(map(self._entry, report.entries)),
            "Untested": _lines(report.untested()),
            "Baseline": "".join(self._baseline()),
            "Skipped": "".join(self._skips()),
            "Other results": "".join(self._others()),
            "What the words mean": self._words(),
        }
        anchors = {title: title.lower().replace(" ", "-") for title in sections if sections[title]}
        links = "".join(f'<a href="#{anchor}">{title}</a>' for title, anchor in anchors.items())
        yield '<!doctype html>\n<html lang="en">\n<meta charset="utf-8">'
        yield '<meta name="viewport" content="width=device-width, initial-scale=1">'
        policy = viewer.policy(style, script)
        yield f'<meta http-equiv="Content-Security-Policy" content="{policy}">'
        yield f"<title>{word}: tlsreplay check</title>\n<style>{style}</style>"
        yield f'<h1 class="{word}"><span class="word">{word}</span>: {why}</h1>'
        yield f"<p><code>{_text(report.subject)}</code></p>\n<p>{report.summary()}</p>"
        yield f"<nav>{links}</nav>"
        for title, anchor in anchors.items():
            yield f'<h2 id="{anchor}">{title}</h2>\n{sections[title]}'
        if self._views_left < limits.PAGE_VIEWS:
            shell = viewer.embedded(viewer.filled("@TITLE@", "", "@DATA@"))
            yield f'<script id="viewer" type="application/json">{shell}</script>'
            yield f"<script>{script}</script>"
        yield "</html>\n"

    def _entry(self, entry: Entry) -> str:
        spared = "" if self.report.fails(entry.outcomes[0]) else ", which --fail-on lets pass"
        title = f"{entry.title}, in {counted(len(entry.outcomes), 'scenario')}{spared}"
        is_open = entry.severity != "low" or entry is self.report.entries[0]
        return "\n".join(
            [
                f'<section class="entry {entry.severity}">',
                f"<h3>{_word(entry.severity)}: {title}</h3>",
                *(f'<p class="consequence">{_text(text)}</p>' for text in entry.consequences),
                _facts({"rule": [entry.demand], "like": entry.precedents}),
                *(self._failure(o, is_open and not i) for i, o in enumerate(entry.outcomes)),
                "</section>",
            ]
        )

    def _failure(self, outcome: Outcome, is_open: bool = False, about: str = "") -> str:
        body = about + _facts(self.report.facts(outcome))
        if analysis := analysis_of(outcome, self.report.options.get("seed")):
            body += self._connection(outcome, analysis)
        if output := outcome.attempt.output:
            body += _folded("What it printed", _lines(printed(output)))
        name = _text(outcome.scenario.name)
        summary = f'<span class="name">{name}</span>: {_word(outcome.verdict)}'
        return _folded(summary, body, f' id="{name}"' + " open" * is_open)

    def _connection(self, outcome: Outcome, analysis: Analysis) -> str:
        evidence = evidence_of(outcome, analysis)
        body = _figure(evidence, outcome) if evidence else ""
        if self._views_left:
            self._views_left -= 1
            place = (
                f"message={evidence.number}&amp;byte={evidence.marked.start}" if evidence else ""
            )
            body += (
                f'<button class="view" hidden data-name="{_text(outcome.scenario.name)}"'
                f' data-place="{place}">Open the annotated view</button>'
                f'<script type="application/json">{viewer.embedded(page_data(analysis))}</script>'
            )
        # The ladder's last line is a verdict on the transcript, and not on the peer.
        return body + _folded("Messages", _lines(ladder(analysis.report).splitlines()[:-1]))

    def _alone(self, outcome: Outcome) -> str:
        """A result that is in no entry."""
        severity, consequence = self.report.impact(outcome)
        about = _facts({severity: [consequence], "rule": [self.report.demand(outcome)]})
        return self._failure(outcome, about=about)

    def _baseline(self) -> Iterator[str]:
        report = self.report
        if fixed := list(filter(report.is_fixed, report.outcomes)):
            yield "<p>These now pass, so their lines can leave the baseline.</p>"
            yield _listed(fixed)
        if known := list(filter(report.is_known_failure, report.outcomes)):
            yield f"<p>It excuses {counted(len(known), 'known failure')}.</p>"
            yield from map(self._alone, known)

    def _skips(self) -> Iterator[str]:
        for skip, outcomes, error in self.report.skip_groups():
            yield _folded(f"{len(outcomes)} skipped: {_text(skip.cause)}", _listed(outcomes))
            yield _facts({"error": [error] if error else [], "cure": [skip.cure]}, "cure")

    def _others(self) -> Iterator[str]:
        report = self.report
        rest = [outcome for outcome in report.outcomes if not outcome.fails(report.strict)]
        for verdict in *FAILING_IF_STRICT, "untested", "pass":
            if group := [outcome for outcome in rest if outcome.verdict == verdict]:
                is_odd = verdict in FAILING_IF_STRICT
                body = "".join(map(self._alone, group)) if is_odd else _listed(group)
                yield _folded(f"{len(group)} {_word(verdict)}", body)

    def _words(self) -> str:
        counts = Counter[str](outcome.verdict for outcome in self.report.outcomes)
        counts.update(entry.severity for entry in self.report.entries for _ in entry.outcomes)
        rows = (
            f"<tr><th>{word}<td>{counts[word]}<td>{_text(meaning)}"
            for word, meaning in _MEANINGS.items()
        )
        return f"<table>{''.join(rows)}</table>"


def _figure(evidence: Evidence, outcome: Outcome) -> str:
    parts = [f"<figcaption><b>{_text(evidence.title)}</b></figcaption>"]
    flaws = [fault for fault in outcome.scenario.faults if isinstance(fault, Cert)]
    parts += (f"<p>{_text(fault.description)}</p>" for fault in flaws)
    parts.append(f"<p>{_text(evidence.remark)}</p>")
    marked = {word for fault in flaws for word in _WORDS_OF_PART.get(fault.part, ())}
    for index, certificate in enumerate(evidence.certificates):
        rows = (
            f"<dt>{word.name}</dt><dd>{_marked(word.text, not index and word.name in marked)}</dd>"
            for word in certificate.children
            if word.name != "sha256"
        )
        parts.append(f"<dl>{''.join(rows)}</dl>")
    if evidence.value and not evidence.certificates:
        parts.append(f"<p><code>{_marked(evidence.value, True)}</code></p>")
    return f"<figure>{''.join(parts)}<pre>{_dump(evidence.data, evidence.marked)}</pre></figure>"


def _dump(data: bytes, marked: range) -> str:
    """The rows in which the marked bytes start and end, and one before and after them."""
    first = max(marked.start - _ROW, 0) // _ROW * _ROW
    starts: Sequence[int | None] = range(first, min(marked.stop + _ROW, len(data)), _ROW)
    if len(starts) > _MOST_ROWS:
        starts = [*starts[: _MOST_ROWS // 2], None, *starts[-_MOST_ROWS // 2 :]]

    def row(start: int) -> str:
        offsets = range(start, min(start + _ROW, len(data)))
        return f"{start:04x}  " + " ".join(_marked(f"{data[i]:02x}", i in marked) for i in offsets)

    rows = "\n".join("..." if start is None else row(start) for start in starts)
    return rows.replace("</mark> <mark>", " ")


def _facts(facts: dict[str, list[str]], kind: str = "facts") -> str:
    def item(label: str, text: str) -> str:
        tag = "code" if label in ("sent", "rerun") else "div"
        return f"<{tag}>{_text(text)}</{tag}>"

    rows = (
        f'<dt>{label}</dt><dd class="{label}">{"".join(item(label, t) for t in texts)}</dd>'
        for label, texts in facts.items()
        if texts
    )
    return f'<dl class="{kind}">{"".join(rows)}</dl>'


def _listed(outcomes: Iterable[Outcome]) -> str:
    return _lines(f"{outcome.scenario.name}: {outcome.detail}" for outcome in outcomes)


def _folded(summary: str, body: str, attributes: str = "") -> str:
    return f"<details{attributes}><summary>{summary}</summary>{body}</details>\n"


def _lines(lines: Iterable[str]) -> str:
    text = "\n".join(map(_text, lines))
    return text and f"<pre>{text}</pre>"


def _word(word: str) -> str:
    return f'<span class="word" title="{_text(_MEANINGS[word])}">{word}</span>'


def _marked(text: str, is_marked: bool) -> str:
    return f"<mark>{_text(text)}</mark>" if is_marked else _text(text)


def _text(text: str) -> str:
    return escape(safe(text))


def _asset(name: str) -> str:
    return files(__package__).joinpath(name).read_text(encoding="utf-8")
