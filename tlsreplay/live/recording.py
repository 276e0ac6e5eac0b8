"""Recording a conversation, whichever of its sides are ours."""

from typing import Any, NamedTuple

from tlsreplay.double.connection import converse
from tlsreplay.double.factory import DoubleFactory
from tlsreplay.double.faults.breaking import is_break, scenario_for
from tlsreplay.double.faults.table import only_sender
from tlsreplay.double.result import Result
from tlsreplay.double.resuming import after_first_connection
from tlsreplay.errors import UsageError
from tlsreplay.formats.transcript import Transcript
from tlsreplay.sides import CLIENT, SERVER, Side, peer_of

INTERRUPTED = "interrupted; what had passed until then is saved"
_ONLY_THE_SERVERS = ("cert", "cert_key", "client_ca", "san", "staple", "then")


class Recording(NamedTuple):
    """A conversation as it was recorded, and what went wrong in it."""

    transcript: Transcript
    problem: str | None
    fault_missed: bool = False
    cut: bool = False  # it was too large for a file, and this is its start

    @classmethod
    def of(cls, result: Result) -> "Recording":
        return cls(result.transcript, result.problem, bool(result.unapplied_faults))


def share_settings(given: dict[str, Any]) -> dict[Side, dict[str, Any]]:
    """One set of options for two built-in sides. What only one can do goes to the server."""
    if given["forward"]:
        raise UsageError("--forward is for a real client, so it needs --listen or a COMMAND")
    faults: dict[Side, list[str]] = {CLIENT: [], SERVER: []}
    needed: dict[Side, dict[str, Any]] = {CLIENT: {}, SERVER: {}}
    for spec in given["faults"]:
        prefix, _, rest = spec.partition(":")
        side: Side | None = CLIENT if prefix == CLIENT else SERVER if prefix == SERVER else None
        spec = rest if side else spec
        if is_break(spec):
            scenario = scenario_for(
                spec, side, {name: value for name, value in given.items() if value}
            )
            side, peer = scenario.side, peer_of(scenario.side)
            needed[peer] |= scenario.peer_setup.options
            faults[peer] += map(str, scenario.peer_setup.faults)
        faults[side or only_sender(spec.partition(":")[2]) or SERVER].append(spec)
    has_certificate = given["client_auth"] or "post-handshake-auth" in given["then"]
    has_certificate = has_certificate or bool(given["client_ca"])
    client = dict.fromkeys(_ONLY_THE_SERVERS) | {"client_auth": has_certificate}
    return {
        CLIENT: given | client | {"faults": faults[CLIENT]} | needed[CLIENT],
        SERVER: given | {"faults": faults[SERVER], "send": None} | needed[SERVER],
    }


def in_memory(client: DoubleFactory, server: DoubleFactory) -> Recording:
    """The conversation of two of our own sides."""
    results: list[Result] = []

    def play(is_last: bool) -> Result:
        results[:] = converse(*(each.connection(faults=is_last) for each in (client, server)))
        return results[0]

    results[0] = after_first_connection(play) if client.needs_session else play(True)
    # With a fault, each side may know secrets that the other never derived.
    keylog = dict.fromkeys(entry for result in results for entry in result.transcript.keylog)
    # A fault that never applied matters most; after that, the side that sent an alert knows why.
    telling = min(results, key=lambda r: (not r.unapplied_faults, r.ok, bool(r.peer_alert)))
    return Recording.of(telling)._replace(
        transcript=Transcript(results[1].transcript.flows, keylog)
    )
