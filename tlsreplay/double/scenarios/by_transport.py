"""The scenarios of each transport."""

from collections.abc import Callable

from tlsreplay.double.scenarios import Scenario, scenarios
from tlsreplay.double.scenarios.dtls import dtls_scenarios
from tlsreplay.double.scenarios.generated import deep_scenarios
from tlsreplay.double.scenarios.quic import quic_scenarios
from tlsreplay.double.transports import Spoken

_LISTS: dict[str, Callable[[], list[Scenario]]] = {
    "tls": scenarios,
    "dtls": dtls_scenarios,
    "quic": quic_scenarios,
}


def scenarios_for(spoken: Spoken, deep: bool = False) -> list[Scenario]:
    known = _LISTS[spoken.transport.name]() + (
        deep_scenarios(spoken.transport.name) if deep else []
    )
    return [each for each in known if not spoken.version or Spoken.by(each.setup.options) == spoken]


def all_scenarios(deep: bool = False) -> list[Scenario]:
    more = [each for name in _LISTS for each in deep_scenarios(name)] if deep else []
    return [scenario for listed in _LISTS.values() for scenario in listed()] + more
