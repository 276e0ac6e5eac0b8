"""One self-contained page for a transcript.

What peers sent reaches the page as JSON, and the script only ever sets it as text. The content
security policy allows this one script and this one style, and no request at all.
"""

import hashlib
import json
from base64 import b64encode
from html import escape
from importlib.resources import files
from string import Template

from tlsreplay.analysis.verify import Analysis
from tlsreplay.report.ladder import ladder
from tlsreplay.report.page.data import page_data
from tlsreplay.report.terminal import safe

# They become one script, in which each may use what those before it declare.
_SCRIPTS = (
    "common",
    "message",
    "rows",
    "datagrams",
    "sequence",
    "tree",
    "dump",
    "about",
    "search",
    "address",
    "page",
)


def page(analysis: Analysis) -> str:
    title = safe(analysis.report.path or "transcript")
    return filled(title, ladder(analysis.report), embedded(page_data(analysis)))


def filled(title: str, without_script: str, data: str) -> str:
    """`without_script` is shown where scripts are off, and `data` is what `embedded` returns."""
    return Template(_asset("page.html")).substitute(
        policy=policy(),
        title=escape(title),
        style=_asset("page.css"),
        script=_script(),
        ladder=escape(without_script),
        data=data,
    )


def embedded(value: object) -> str:
    """As JSON for a script element, which only a `<` could end."""
    return json.dumps(value, separators=(",", ":")).replace("<", "\\u003c")


def policy(style: str = "", script: str = "") -> str:
    """A page that opens this one passes its policy on, and so adds its own style and script."""
    styles = " ".join(map(_hash, filter(None, (_asset("page.css"), style))))
    scripts = " ".join(map(_hash, filter(None, (_script(), script))))
    return f"default-src 'none'; style-src {styles}; script-src {scripts}"


def _script() -> str:
    return "\n".join(_asset(f"script/{name}.js") for name in _SCRIPTS)


def _asset(name: str) -> str:
    return files("tlsreplay.report").joinpath("page", name).read_text(encoding="utf-8")


def _hash(text: str) -> str:
    return f"'sha256-{b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
