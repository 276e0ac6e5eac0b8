"""Recording a conversation, whichever of its sides are ours."""

import os
import time
from collections.abc import Iterable
from typing import Any, NamedTuple

from tlsreplay.analysis.captures.secrets import KeyLogIndex
from tlsreplay.analysis.verify import analyse
from tlsreplay.endpoint.connection import Result, converse
from tlsreplay.endpoint.faults import only_sender
from tlsreplay.endpoint.role import Role
from tlsreplay.errors import FormatError
from tlsreplay.formats.keylog import KeyLogEntry, read_keylog
from tlsreplay.formats.transcript import Transcript
from tlsreplay.keyring.keyring import Keyring, Source
from tlsreplay.keyring.sources import KeyLog
from tlsreplay.live import sockets
from tlsreplay.sides import CLIENT, SERVER, Side


class Take(NamedTuple):
    """A conversation as it was recorded, and what went wrong in it."""

    transcript: Transcript
    problem: str | None
    fault_missed: bool = False

    @classmethod
    def of(cls, result: Result) -> "Take":
        return cls(result.transcript, result.problem, result._fault_missed)


def share_settings(given: dict[str, Any]) -> dict[Side, dict[str, Any]]:
    """One set of options for two built-in sides. What only one can do goes to the server."""
    faults: dict[Side, list[str]] = {CLIENT: [], SERVER: []}
    for spec in given["faults"]:
        side, _, rest = spec.partition(":")
        if side in (CLIENT, SERVER):
            faults[CLIENT if side == CLIENT else SERVER].append(rest)
        else:
            faults[only_sender(rest.partition(":")[0]) or SERVER].append(spec)
    has_certificate = given["client_auth"] or "post-handshake-auth" in given["then"]
    client = {"cert": None, "cert_key": None, "then": (), "client_auth": has_certificate}
    return {
        CLIENT: given | client | {"faults": faults[CLIENT]},
        SERVER: given | {"faults": faults[SERVER], "send": None},
    }


def in_memory(client: Role, server: Role) -> Take:
    """The conversation of two of our own sides."""
    if client.resumes and not client.session:
        converse(client.connection(faults=False), server.connection(faults=False))
    results = converse(client.connection(), server.connection())
    # With a fault, each side may know secrets that the other never derived.
    keylog = dict.fromkeys(entry for result in results for entry in result.transcript.keylog)
    # The side that sent an alert knows why.
    telling = min(results, key=lambda result: (result.ok, bool(result.peer_alert)))
    return Take.of(telling)._replace(transcript=Transcript(results[1].transcript.flows, keylog))


def with_logged_secrets(
    transcript: Transcript, paths: Iterable[str], keyring: Source
) -> Transcript:
    """Add this connection's lines of the key logs, which a peer may still be writing."""
    deadline = time.monotonic() + sockets.PATIENCE
    while True:
        patient = time.monotonic() < deadline
        try:
            logged = [
                entry for path in paths if os.path.exists(path) for entry in read_keylog(path)
            ]
        except FormatError:
            if not patient:
                raise
            logged = []
        result = _with_own_lines(transcript, logged, keyring)
        if not (paths and patient and analyse(result, keyring).report.outcome == "unknown"):
            return result
        time.sleep(0.05)


def _with_own_lines(
    transcript: Transcript, logged: list[KeyLogEntry], keyring: Source
) -> Transcript:
    analysis = analyse(transcript, Keyring(KeyLog(logged), keyring))
    return Transcript(transcript.flows, KeyLogIndex(logged).own_lines(analysis, shared=False))
