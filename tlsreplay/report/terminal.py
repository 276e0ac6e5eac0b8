"""Text that is safe to print, and colour where it is wanted."""

import os

import click

_COLOURS = {
    "green": ("verified", "identical"),
    "yellow": ("partial", "unchecked", "aborted"),
    "red": ("failed", "unreadable", "diverged", "error"),
}


def safe(text: str) -> str:
    """Escape whatever a terminal or a CI log would act on."""
    if not text.isprintable():
        text = "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
    # GitHub Actions runs a line that starts with `::`, and `##[` anywhere.
    text = text.replace("##[", "##\\x5b")
    return text.replace("::", "\\x3a:", 1) if text.lstrip().startswith("::") else text


def paint(text: str, colour: str | None = None, **styles: bool) -> str:
    """Print the result with `click.echo`, which drops colour unless it writes to a terminal."""
    if os.environ.get("NO_COLOR"):
        return text
    return click.style(text, fg=colour, bold=styles.get("bold"), dim=styles.get("dim"))


def status_word(word: str) -> str:
    colour = next((colour for colour, words in _COLOURS.items() if word in words), None)
    return paint(word, colour) if colour else word
