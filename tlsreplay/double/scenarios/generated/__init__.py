"""The scenarios of `check --deep`: whole families, generated from the codec and the order tables.

Each module writes lines in the syntax of the text files. Where the RFCs give no single right
answer, or that depends on what the peer implements, a line is `may` or `survives`.
"""

from functools import cache

from tlsreplay.double.scenarios import Mark, Scenario, as_written, read_lines
from tlsreplay.double.scenarios.dtls import over_dtls
from tlsreplay.double.scenarios.generated import extensions, keys, lengths, order


@cache
def deep_scenarios(transport: str = "tls") -> list[Scenario]:
    """One that the text files have already is left out."""
    if transport == "tls":
        return [each for each in _all() if Mark.DTLS not in each.marks]
    return over_dtls(_all()) if transport == "dtls" else []


@cache
def _all() -> list[Scenario]:
    families = extensions, keys, lengths, order
    generated = read_lines(f"{line} deep" for family in families for line in family.lines())
    written = {_what_is_sent(each) for each in as_written() if Mark.DTLS not in each.marks}
    names = {(each.side, each.name) for each in as_written()}
    return [each for each in as_written() if Mark.DEEP in each.marks] + [
        each
        for each in generated
        if _what_is_sent(each) not in written and (each.side, each.name) not in names
    ]


def _what_is_sent(scenario: Scenario) -> str:
    return repr((scenario.side, scenario.faults, scenario.setup))
