"""The scenarios for DTLS: its own, and those of TLS that mean the same over datagrams.

DTLS has the handshake of TLS, so what is wrong in a message stays wrong. But a receiver may drop an
invalid or misplaced record and go on (RFC 6347 §4.1.2.7), so most faults of records prove nothing.
"""

from collections.abc import Iterable, Iterator
from functools import cache

from tlsreplay.double.faults import content, fields, records, sequence
from tlsreplay.double.faults.computed import COMPUTED
from tlsreplay.double.faults.fault import Fault
from tlsreplay.double.scenarios import Mark, Scenario, Setup, as_written
from tlsreplay.wire.registry import EXTENSIONS, HANDSHAKE, SSL3, TLS13

_VERSIONS = {None: "any", "1.3": "1.3", "1.2": "1.2", "1.1": "1.0"}
_PREFIXES = {"tls13": "dtls13", "tls12": "dtls12", "tls11": "dtls10"}
# DTLS 1.3 has neither, and a ChangeCipherSpec is a record that may come at any time.
_ONLY_TLS_MESSAGES = {"EndOfEarlyData", "ChangeCipherSpec"}
_MOST_BYTES = 999  # of a value: a datagram holds little more, and a peer need not reassemble more
_ONLY_TLS_OPTIONS = {"ech", "ech_grease", "ech_config"}
# A DTLS 1.3 server echoes no session id, and a KeyUpdate waits until the last is acknowledged.
_ONLY_TLS_RULES = {"session-id-echo", "key-update-outstanding"}


@cache
def dtls_scenarios() -> list[Scenario]:
    """Without the deep ones."""
    return over_dtls(each for each in as_written() if Mark.DEEP not in each.marks)


def over_dtls(scenarios: Iterable[Scenario]) -> list[Scenario]:
    written = (each for each in scenarios if each.name.partition("/")[0] in _PREFIXES)
    return [_over_dtls(each) for each in written if Mark.DTLS in each.marks or _carries_over(each)]


def _carries_over(scenario: Scenario) -> bool:
    setups = scenario.setup, scenario.peer_setup
    faults = [*scenario.faults, *(fault for setup in setups for fault in setup.faults)]
    return not (
        Mark.QUIC in scenario.marks
        or any(map(_is_only_for_tls, faults))
        or any(_ONLY_TLS_OPTIONS & setup.options.keys() for setup in setups)
        or scenario.rule_id in _ONLY_TLS_RULES
    )


def _is_only_for_tls(fault: Fault) -> bool:
    if "dtls" not in fault.transports or fault.message in _ONLY_TLS_MESSAGES:
        return True
    match fault:
        case sequence.Insert(what=what):
            if what.kind.content_type != HANDSHAKE or what.kind.__name__ in _ONLY_TLS_MESSAGES:
                return True
            # Before the hellos and after the handshake, a message may pass for an old one.
            is_outside = fault.message in ("ClientHello", "ApplicationData")
            return is_outside and fault.place == "before" and not fault.nth_message
        case records.Split() | records.Coalesce():
            return isinstance(fault, records.Fragment) and fault.size == 1
        case records.Framing() | sequence.NoChangeCipherSpec() | content.PremasterVersion():
            return True
        case content.AddExtension() if fault.extension == EXTENSIONS["supported_versions"]:
            return True
        # A client has no session id, unless it has a session of DTLS 1.2.
        case fields.Mislabel() if fault.value is COMPUTED["echo"]:
            return True
        case fields.FieldEdit(message="ClientHello") if str(fault.path) == "session_id":
            return not getattr(fault, "value", None)
    return any(map(_is_value_of_tls, _values_in(fault)))


def _values_in(fault: Fault) -> Iterator[object]:
    for name in "value", "more", "body":
        value = getattr(fault, name, None)
        yield from value if isinstance(value, tuple) else [value]


def _is_value_of_tls(value: object) -> bool:
    is_version = isinstance(value, int) and SSL3 <= value <= TLS13 + 1
    return is_version or (isinstance(value, bytes) and len(value) > _MOST_BYTES)


def _over_dtls(scenario: Scenario) -> Scenario:
    prefix, _, rest = scenario.name.partition("/")
    # A cookie adds a ClientHello, so that a number would mean another one than is meant.
    counts_hellos = any(f.message == "ClientHello" and f.nth_message for f in scenario.faults)
    needs_no_cookie = counts_hellos and Mark.DTLS not in scenario.marks
    return scenario._replace(
        name=f"{_PREFIXES[prefix]}/{rest}",
        setup=_with_dtls(scenario.setup),
        peer_setup=_with_dtls(scenario.peer_setup),
        lacks=[*scenario.lacks, "a-cookie"] if needs_no_cookie else scenario.lacks,
    )


def _with_dtls(setup: Setup) -> Setup:
    options = dict(setup.options)
    version = _VERSIONS[options.pop("tls", None)]
    return setup._replace(options={"dtls": version, **options})
