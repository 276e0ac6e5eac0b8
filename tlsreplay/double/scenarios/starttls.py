"""The scenarios that `check --starttls` adds. Their rule is the application's, and not TLS's."""

from functools import cache

from tlsreplay.double.faults.table import parse_fault
from tlsreplay.double.scenarios.scenario import Scenario, Setup
from tlsreplay.protocol.rules.catalogue import Impact, Level, Rule, Severity
from tlsreplay.protocol.rules.catalogue.sources import parse
from tlsreplay.sides import SERVER

STARTTLS_REQUIRED = Rule(
    "starttls-required",
    Level.ERROR,
    must_abort=True,
    alerts=("*",),
    sources=tuple(parse("RFC 3207 §6; RFC 2595 §9")),
    summary="A client that is set to require TLS does not go on in the clear without it.",
    topic="STARTTLS",
    if_accepted=Impact(
        Severity.HIGH, "Whoever can change one reply reads its password and its data in the clear."
    ),
)


@cache
def starttls_scenarios() -> list[Scenario]:
    return [
        Scenario(
            f"tls{version.replace('.', '')}/starttls/{STARTTLS_REQUIRED.id}-{variant}",
            SERVER,
            STARTTLS_REQUIRED,
            (parse_fault(fault, SERVER),),
            setup=Setup({"tls": version}),
            peer_setup=Setup({}),
            needs=[],
            lacks=[],
            alerts=["*"],
            later_alerts=[],
            marks=frozenset(),
        )
        for version in ("1.3", "1.2")
        for variant, fault in (("denied", "deny-starttls"), ("hidden", "hide-starttls"))
    ]
