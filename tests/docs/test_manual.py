"""The examples in `--help` parse, and those of the manual that need no peer print what is shown."""

import re
import shlex

import click
import pytest

from tests.support import ROOT, TRANSCRIPTS, call, run
from tlsreplay.cli import cli

CONTEXT = click.Context(cli)


@pytest.mark.parametrize("name", [name for name in cli.list_commands(CONTEXT) if name != "rules"])
def test_help_has_examples_that_parse(name):
    examples = re.findall(rf"^ +tlsreplay {name} (.*)", call(name, "--help").stdout, re.MULTILINE)
    assert examples
    for example in examples:
        cli.get_command(CONTEXT, name).make_context(name, shlex.split(example))


@pytest.mark.parametrize("page", ["verify", "show", "regen", "edit", "ech", "shim", "datagrams"])
@pytest.mark.thorough
def test_the_first_example_prints_what_is_shown(tmp_path, page):
    text = (ROOT / "docs" / f"{page}.md").read_text()
    command, shown = re.search(
        r"```console\n\$ tlsreplay (.*?)\n(.*?)```", text, re.DOTALL
    ).groups()
    (tmp_path / "transcripts").symlink_to(TRANSCRIPTS)
    result = run(*shlex.split(command), cwd=tmp_path)
    start, is_cut, _ = shown.partition("...\n")
    assert (result.returncode, result.stdout[: len(start) if is_cut else None]) == (0, start)
