"""The results of `check` as one HTML page, with no script. What the peer sent stays text."""

from html import escape

import click

from tlsreplay.conformance.judge import FAILING, FAILING_IF_STRICT, Outcome
from tlsreplay.conformance.report import CheckReport, printed
from tlsreplay.report.ladder import ladder
from tlsreplay.report.terminal import safe

_HEAD = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>tlsreplay check</title>
<style>
:root { color-scheme: light dark; font: 15px/1.45 system-ui, sans-serif }
body { max-width: 70rem; margin: 2rem auto; padding: 0 1rem; overflow-wrap: anywhere }
nav a { margin-right: 1rem }
h2 { margin-top: 2rem }
details { border-left: 4px solid #8886; margin: .2rem 0; padding: .1rem .6rem }
summary { cursor: pointer }
summary, .sent, .rerun { font-family: ui-monospace, monospace; font-size: 14px }
.rerun { user-select: all }
.pass { border-color: #2a5 }
.tolerated, .wrong-alert, .known { border-color: #d90 }
.fails { border-color: #d33 }
dl { display: grid; grid-template-columns: max-content 1fr; gap: .2rem 1rem }
dt { font-weight: 600 }
dd { margin: 0 }
pre { overflow-x: auto; font-size: 13px }
</style>
<h1>tlsreplay check</h1>"""


def page(report: CheckReport) -> bytes:
    groups = {
        verdict: group
        for verdict in (*FAILING, *FAILING_IF_STRICT, "untested", "pass", "skipped")
        if (group := [outcome for outcome in report.outcomes if outcome.verdict == verdict])
    }
    links = "".join(f'<a href="#{verdict}">{verdict}</a>' for verdict in groups)
    parts = [_HEAD, f"<p><code>{_text(report.subject)}</code></p>", f"<p>{report.summary()}</p>"]
    parts.append(f"<nav>{links}</nav>")
    for verdict, group in groups.items():
        parts.append(f'<h2 id="{verdict}">{verdict} ({len(group)})</h2>')
        parts += (_scenario(report, outcome) for outcome in group)
    return "\n".join([*parts, "</html>\n"]).encode()


def _scenario(report: CheckReport, outcome: Outcome) -> str:
    name, result = _text(outcome.scenario.name), outcome.attempt.result
    facts = report.facts(outcome).items()
    rows = "".join(f'<dt>{key}</dt><dd class="{key}">{_text(text)}</dd>' for key, text in facts)
    body = f"<dl>{rows}</dl>"
    if result and result.transcript.flows and outcome.fails(strict=True):
        body += _folded("messages", click.unstyle(ladder(result.report)).splitlines())
    if outcome.attempt.output and outcome.fails(strict=True):
        body += _folded("output", printed(outcome.attempt.output))
    if report.fails(outcome):
        attributes = 'class="fails" open'
    else:
        attributes = f'class="{"known" if report.is_known_failure(outcome) else outcome.verdict}"'
    return f'<details id="{name}" {attributes}><summary>{name}</summary>{body}</details>'


def _folded(title: str, lines: list[str]) -> str:
    text = "\n".join(map(_text, lines))
    return f"<details><summary>{title}</summary><pre>{text}</pre></details>"


def _text(text: str) -> str:
    return escape(safe(text))
