"""The scenarios of each transport."""

from collections.abc import Callable

from tlsreplay.double.scenarios import Scenario, scenarios
from tlsreplay.double.scenarios.dtls import dtls_scenarios
from tlsreplay.double.scenarios.quic import quic_scenarios
from tlsreplay.double.transports import Spoken

_LISTS: dict[str, Callable[[], list[Scenario]]] = {
    "tls": scenarios,
    "dtls": dtls_scenarios,
    "quic": quic_scenarios,
}


def scenarios_for(spoken: Spoken) -> list[Scenario]:
    known = _LISTS[spoken.transport.name]()
    return [each for each in known if not spoken.version or Spoken.by(each.setup.options) == spoken]


def all_scenarios() -> list[Scenario]:
    return [scenario for listed in _LISTS.values() for scenario in listed()]
