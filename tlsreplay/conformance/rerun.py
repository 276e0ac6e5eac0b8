"""The commands that play one scenario again: the double's half, and the peer's."""

import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tlsreplay.conformance.application import as_words, combined
from tlsreplay.conformance.judge import DECLINED, Outcome
from tlsreplay.conformance.peer import files_for
from tlsreplay.double.demands import demand_of
from tlsreplay.double.factory import make_factory
from tlsreplay.double.reaction import read
from tlsreplay.double.scenarios import Mark
from tlsreplay.errors import UsageError
from tlsreplay.formats.store import write_atomically
from tlsreplay.live.placeholders import Placeholders, holds
from tlsreplay.sides import SERVER, Side, peer_of

SEED = "check"  # with a seed the CA stays the same, so that the peer can be given it beforehand
_PORT = 4433


class _Files:
    """Stands in for PeerFiles, with the names that `check --files-out` writes."""

    def __init__(self, folder: str) -> None:
        self.ca = lambda: f"{folder}ca.pem"
        self.certificate = lambda: f"{folder}cert.pem"
        self.key = lambda: f"{folder}key.pem"
        self.ech_key = lambda: f"{folder}ech.pem"


def write_files(side: Side, folder: str, seed: str | None) -> None:
    """For a peer that is to meet `serve` or `connect` with the same seed."""
    if seed is None:
        raise UsageError("--files-out needs --seed: without one, each run has another CA")
    with files_for(side, seed) as files:
        made = [Path(files.ca()), Path(files.certificate()), Path(files.key())]
        made += [Path(files.ech_key())] if side == SERVER else []
        contents = {Path(folder, path.name): path.read_bytes() for path in made}
    for path, content in contents.items():
        if path.exists() and path.read_bytes() != content:
            raise UsageError(f"{path}: not replaced, since it holds something else")
    Path(folder).mkdir(parents=True, exist_ok=True)
    for path, content in contents.items():
        write_atomically(str(path), [content], private=path.name in ("key.pem", "ech.pem"))


def double_command(outcome: Outcome, options: dict[str, Any], address: str) -> str:
    """It exits 0 once the peer does as it should. `options` are those that every double had."""
    options = combined(outcome.scenario.setup.options, options)
    if outcome.scenario.side == SERVER:
        return _double(outcome, options, "--ca-out", "ca.pem")
    if options.get("client_auth") and not options.get("cert") and "seed" not in options:
        return _double(outcome, {"seed": SEED} | options, address, "--ca-out", "ca.pem")
    return _double(outcome, options, address)


def both_halves(
    outcome: Outcome, options: dict[str, Any], command: Sequence[str], address: str
) -> list[str]:
    """In the order in which to start them. `command` is the peer's, if we started that."""
    scenario = outcome.scenario
    if not command:
        return [double_command(outcome, options, address)]
    options, serves = combined(scenario.setup.options, options), scenario.side == SERVER
    # `serve` writes the CA itself, but any other file has to be there before the double starts.
    needs_step = any(holds(command, name) for name in ("cert", "key", "ech_key"))
    needs_step |= holds(command, "ca") and not serves
    steps, folder = [], f"{peer_of(scenario.side)}-files"
    if needs_step or holds(command, "fingerprint") or holds(command, "ech_config"):
        options = {"seed": SEED} | options
    if needs_step:
        words = "check", peer_of(scenario.side), "--seed", options["seed"], "--files-out", folder
        steps.append(shlex.join(["tlsreplay", *words]))
    files: Any = _Files(f"{folder}/" if needs_step else "")
    values = Placeholders(_PORT, files, session="session", connections=scenario.connections)
    if holds(command, "ech_config"):
        values = values._replace(double=make_factory(scenario.side, None, **options))
    theirs = shlex.join(values.fill([w.replace("{fingerprint}", "FINGERPRINT") for w in command]))
    if not serves:
        return [*steps, theirs, _double(outcome, options, f"127.0.0.1:{_PORT}")]
    ca_out = () if needs_step else ("--ca-out", "ca.pem")
    runs = 1 if holds(command, "connections") else scenario.connections
    return [*steps, _double(outcome, options, "--listen", str(_PORT), *ca_out), *[theirs] * runs]


def _double(outcome: Outcome, options: dict[str, Any], *first: str) -> str:
    scenario = outcome.scenario
    once = ["--once"] if scenario.connections == 1 else []
    words = ["serve", *once, *first] if scenario.side == SERVER else ["connect", *first]
    words += as_words(options)
    for spec in map(str, scenario.setup.faults + scenario.faults):
        words += "--fault", spec
    return shlex.join(["tlsreplay", *words, *_expectation(outcome)])


def _expectation(outcome: Outcome) -> list[str]:
    scenario, attempt = outcome.scenario, outcome.attempt
    if outcome.verdict == "violated" or "/sent-" in scenario.name:
        return ["--strict"]  # what matters is what the peer sends, not how it reacts
    if scenario.rule is None and outcome.verdict == "pass" and outcome.alert:
        return ["--expect", "refused"]  # it is free to do either
    may_drop = Mark.UNANSWERED in scenario.marks and outcome.verdict == "pass" and not outcome.alert
    if scenario.rule is None or outcome.detail == DECLINED or may_drop:
        return ["--expect", "accepted"]
    # `serve` cannot see a client's exit status, so a silent close tells it nothing.
    went_on_silently = (
        outcome.verdict in ("accepted", "tolerated")
        and attempt.result
        and read(attempt.timeline, demand_of(scenario)).reaction != "accepted"
    )
    needs_alert = scenario.alerts and (went_on_silently or outcome.verdict == "wrong-alert")
    return ["--expect", f"refused:{scenario.alerts[0]}" if needs_alert else "refused"]
