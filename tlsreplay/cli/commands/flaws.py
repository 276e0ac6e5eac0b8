import json

import click

from tlsreplay.double.demands import certificate_reaction
from tlsreplay.pki.flaws import FLAWS

_HEADINGS = {
    "refused": "A correct client refuses these",
    "accepted": "It accepts these",
    None: "These depend on its settings, or the RFCs leave them to it",
}


@click.command("flaws")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object for each kind.")
def command(as_json: bool) -> int:
    """List the certificates that --fault cert:KIND presents. Each is a host of serve --hosts too.

    \b
      tlsreplay flaws --json
    """
    formatter = click.HelpFormatter()
    for reaction, heading in _HEADINGS.items():
        kinds = sorted(kind for kind in FLAWS if certificate_reaction(kind) == reaction)
        rows = [(f"cert:{kind}", FLAWS[kind].description) for kind in kinds]
        with formatter.section(heading):
            formatter.write_dl(rows, col_max=40)
        for fault, description in rows if as_json else ():
            click.echo(json.dumps({"fault": fault, "expect": reaction, "description": description}))
    if not as_json:
        click.echo(formatter.getvalue(), nl=False)
    return 0
