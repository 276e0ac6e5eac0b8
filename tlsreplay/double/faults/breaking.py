"""`break:RULE`, which stands for the faults and options of one of that rule's scenarios."""

from dataclasses import replace
from typing import Any

from tlsreplay.analysis.policy import rule_named
from tlsreplay.double.faults.fault import Fault
from tlsreplay.double.faults.table import numbered, parse_fault
from tlsreplay.double.options import Hook, flag
from tlsreplay.double.scenarios import Mark, Scenario, scenarios
from tlsreplay.double.scenarios.dtls import dtls_scenarios
from tlsreplay.errors import UsageError
from tlsreplay.sides import Side, peer_of

PREFIX = "break:"


def is_break(spec: object) -> bool:
    return isinstance(spec, str) and spec.startswith(PREFIX)


def scenarios_of(spec: str, side: Side | None, options: dict[str, Any]) -> list[Scenario]:
    """Those that break the rule on this side, and go with these options."""
    rule = rule_named(numbered(spec, "@")[0].removeprefix(PREFIX))
    if options.get("dtls") == "any":
        options = {name: value for name, value in options.items() if name != "dtls"}
        known = dtls_scenarios()
    else:
        known = dtls_scenarios() if options.get("dtls") else scenarios()
    return [
        scenario
        for scenario in known
        if scenario.rule == rule
        and Mark.UNANSWERABLE not in scenario.marks
        and side in (None, scenario.side)
        and all(options.get(name, value) == value for name, value in scenario.setup.options.items())
    ]


def scenario_for(
    spec: str, side: Side | None, options: dict[str, Any], recorded: bool = False
) -> Scenario:
    """The first that fits. With a recording, only one that needs no option but its version does."""
    fitting = scenarios_of(spec, side, options)
    if recorded:
        fitting = [
            scenario for scenario in fitting if scenario.setup.options.keys() <= {"tls", "dtls"}
        ]
    if fitting:
        return fitting[0]
    over_tls, over_dtls = (scenarios_of(spec, side, each) for each in ({}, {"dtls": "any"}))
    if options.get("dtls") and over_tls and not over_dtls:
        reason = "it is not offered for DTLS"
    elif others := over_dtls if options.get("dtls") else over_tls or over_dtls:
        needed = others[0].setup.options.items()
        words = " ".join(f"{flag(name)} {value}".removesuffix(" True") for name, value in needed)
        reason = f"it needs a built-in side with {words}"
    elif side and any(scenarios_of(spec, peer_of(side), each) for each in ({}, {"dtls": "any"})):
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
            if options.get("dtls") == "any":
                del options["dtls"]  # the scenario says which
            options = options if recorded else scenario.setup.options | options
        else:
            faults.append(parse_fault(spec, side))
    return faults, options
