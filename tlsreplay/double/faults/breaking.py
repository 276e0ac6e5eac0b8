"""`break:RULE`, which stands for the faults and options of one of that rule's scenarios."""

from dataclasses import replace
from typing import Any

from tlsreplay.analysis.policy import rule_named
from tlsreplay.double.faults.fault import Fault
from tlsreplay.double.faults.table import numbered, parse_fault
from tlsreplay.double.options import Hook, flag
from tlsreplay.double.scenarios import Mark, Scenario
from tlsreplay.double.scenarios.by_transport import all_scenarios, scenarios_for
from tlsreplay.double.transports import Spoken, without_transport
from tlsreplay.errors import UsageError
from tlsreplay.protocol.state import TLS
from tlsreplay.sides import Side, peer_of

PREFIX = "break:"


def is_break(spec: object) -> bool:
    return isinstance(spec, str) and spec.startswith(PREFIX)


def scenarios_of(spec: str, side: Side | None, options: dict[str, Any]) -> list[Scenario]:
    """Those that break the rule on this side, and go with these options."""
    given = without_transport(options)
    return [
        scenario
        for scenario in _breaking(spec, side, scenarios_for(Spoken.by(options)))
        if all(given.get(name, value) == value for name, value in scenario.setup.options.items())
    ]


def _breaking(spec: str, side: Side | None, known: list[Scenario]) -> list[Scenario]:
    rule = rule_named(numbered(spec, "@")[0].removeprefix(PREFIX))
    usable = (each for each in known if not each.marks & {Mark.UNANSWERABLE, Mark.SEVERAL})
    return [each for each in usable if each.rule == rule and side in (None, each.side)]


def scenario_for(
    spec: str, side: Side | None, options: dict[str, Any], recorded: bool = False
) -> Scenario:
    """The first that fits. With a recording, only one that needs no option but its version does."""
    for scenario in scenarios_of(spec, side, options):
        if not (recorded and without_transport(scenario.setup.options)):
            return scenario
    transport = Spoken.by(options).transport
    here = _breaking(spec, side, scenarios_for(Spoken(transport)))
    anywhere = _breaking(spec, side, all_scenarios())
    if anywhere and not here and transport is not TLS:
        reason = f"it is not offered for {transport.name.upper()}"
    elif anywhere:
        needed = (here or anywhere)[0].setup.options.items()
        words = " ".join(f"{flag(name)} {value}".removesuffix(" True") for name, value in needed)
        reason = f"it needs a built-in side with {words}"
    elif side and _breaking(spec, peer_of(side), all_scenarios()):
        reason = f"only a {peer_of(side)} can break that rule"
    else:
        reason = "no double can break that rule yet"
    raise UsageError(f"fault {spec}: {reason}")


def _under_one_name(scenario: Scenario, spec: str) -> list[Fault]:
    nth, faults = numbered(spec, "@")[1], scenario.setup.faults + scenario.faults
    return [replace(each, spec=spec, nth_connection=nth or each.nth_connection) for each in faults]


def resolved(
    specs: list[str | Hook], side: Side, options: dict[str, Any], recorded: bool
) -> tuple[list[Fault], dict[str, Any]]:
    """The faults that the specs stand for, and the options with those that they need."""
    faults, options = [], dict(options)
    for spec in specs:
        if isinstance(spec, str) and is_break(spec):
            scenario = scenario_for(spec, side, options, recorded)
            faults += _under_one_name(scenario, spec)
            needed = scenario.setup.options
            options = options if recorded else needed | options | Spoken.by(needed).options
        else:
            faults.append(parse_fault(spec, side))
    return faults, options
