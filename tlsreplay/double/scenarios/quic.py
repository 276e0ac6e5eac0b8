"""The scenarios for QUIC: its own, and those of TLS 1.3 that are about handshake messages."""

from functools import cache

from tlsreplay.double.faults import records, sequence
from tlsreplay.double.faults.fault import Fault
from tlsreplay.double.scenarios import Mark, Scenario, Setup, as_written
from tlsreplay.wire.registry import HANDSHAKE

# A peer may give any of these in place of the code that says more (RFC 9000 §11, RFC 9001 §4.8).
_GENERIC_CODES = "PROTOCOL_VIOLATION", "INTERNAL_ERROR", "handshake_failure", "internal_error"
_ONLY_TLS_MESSAGES = {"ChangeCipherSpec", "EndOfEarlyData", "KeyUpdate", "Alert", "Heartbeat"}
_ONLY_TLS_OPTIONS = {"ech", "ech_grease", "ech_config", "then"}
_ONLY_TLS_FEATURES = {"record_size_limit", "max_fragment_length", "heartbeat"}  # of records
# Parts of the names of those whose faults could be sent, but would mean something else.
_ONLY_TLS_NAMES = (
    # A hello has no session id, and offers nothing of TLS 1.2.
    *("echo-empty", "echo-last-byte", "second-hello-session-id", "legal-no-session-id"),
    *("placement-extended-master-secret", "placement-session-ticket", "server-hello/suite-version"),
    # It always offers these two extensions.
    *("placement-alpn", "extension-offered-alpn", "extension-offered-quic"),
    # QUIC has rules of its own for these.
    *("post-handshake-auth", "early-data-size", "/finished/message-order-skipped"),
)


@cache
def quic_scenarios() -> list[Scenario]:
    written = (each for each in as_written() if each.name.startswith("tls13/"))
    return [_over_quic(each) for each in written if Mark.QUIC in each.marks or _carries_over(each)]


def _carries_over(scenario: Scenario) -> bool:
    setups = scenario.setup, scenario.peer_setup
    faults = [*scenario.faults, *(fault for setup in setups for fault in setup.faults)]
    return not (
        scenario.marks & {Mark.DTLS, Mark.DEEP}
        or any(part in scenario.name for part in _ONLY_TLS_NAMES)
        or any(map(_is_only_for_tls, faults))
        or any(_ONLY_TLS_OPTIONS & setup.options.keys() for setup in setups)
        or _ONLY_TLS_FEATURES.intersection(scenario.needs)
    )


def _is_only_for_tls(fault: Fault) -> bool:
    if "quic" not in fault.transports or fault.message in _ONLY_TLS_MESSAGES:
        return True
    if isinstance(fault, sequence.Insert):
        kind = fault.what.kind
        return kind.content_type != HANDSHAKE or kind.__name__ in _ONLY_TLS_MESSAGES
    # 9-quic.txt has these two, under QUIC's own rule.
    return isinstance(fault, records.InClear | records.SpanKeys)


def _over_quic(scenario: Scenario) -> Scenario:
    # That one is for any failure to agree on an application protocol (RFC 9001 §8.1).
    for_alpn = ["no_application_protocol"] * ("alpn" in scenario.name)
    return scenario._replace(
        name=scenario.name.replace("tls13", "quic", 1),
        setup=_with_quic(scenario.setup),
        peer_setup=_with_quic(scenario.peer_setup, alpn=["hq-interop"]),
        alerts=list(dict.fromkeys([*scenario.alerts, *for_alpn, *_GENERIC_CODES])),
    )


def _with_quic(setup: Setup, **more: object) -> Setup:
    """Every connection has an application protocol, so none has to be asked for."""
    options = {name: value for name, value in setup.options.items() if name not in ("tls", "alpn")}
    return setup._replace(options={"quic": True, **options, **more})
