import json

import click

from tlsreplay.analysis.policy import rule_named
from tlsreplay.protocol.rules.catalogue import RULES
from tlsreplay.report import rules


@click.command("rules")
@click.argument("rule_id", metavar="[ID]", required=False)
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object for each rule.")
def command(rule_id: str | None, as_json: bool) -> int:
    """List the rules that verify checks, or explain one."""

    chosen = list(RULES.values()) if rule_id is None else [rule_named(rule_id)]
    if as_json:
        click.echo("\n".join(json.dumps(rules.fields(rule)) for rule in chosen))
    else:
        click.echo(
            "\n".join(rules.listing(chosen) if rule_id is None else rules.explanation(*chosen))
        )
    return 0
