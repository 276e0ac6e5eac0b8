"""Bringing a saved run of `check` up to date: run it, compare, and only then write."""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, chdir

from tlsreplay.conformance.baseline import Baseline
from tlsreplay.conformance.clients import CommandClient
from tlsreplay.conformance.judge import Outcome
from tlsreplay.conformance.peer import Peer, files_for
from tlsreplay.conformance.report import printed
from tlsreplay.conformance.runner import Runner, battery
from tlsreplay.conformance.saved import NOT_REPEATABLE, SavedRun, is_repeatable
from tlsreplay.conformance.servers import CommandServer
from tlsreplay.double.scenarios import Scenario
from tlsreplay.errors import FormatError
from tlsreplay.formats.folders import check_inside
from tlsreplay.formats.store import load
from tlsreplay.formats.text import normalised, read_file
from tlsreplay.formats.transcript import Transcript
from tlsreplay.regen.cases import CaseFailed
from tlsreplay.regen.manifest import Run
from tlsreplay.sides import CLIENT

_MOST_DETAILS = 20


def refresh(run: Run, top: str, may_write: bool) -> list[str]:
    """How the folder differed from a new run. `top` is the manifest's folder. Raises Error."""
    folder = os.path.join(top, run.folder)
    check_inside(folder, top)
    for glob in run.only:
        if not battery(run.side, [glob]):
            raise CaseFailed(f"no scenario matches {glob}")
    if not (chosen := battery(run.side, run.only, run.skip)):
        raise CaseFailed("skip leaves no scenario")
    saved = SavedRun(folder, run.side, run.seed, run.command, chosen, is_whole=True)
    with chdir(top or "."):
        outcomes = _play(run, chosen)
    # Otherwise a check that the library has lost would become a known fault, with nobody asked.
    if worse := list(_worse(saved, outcomes)):
        reason = "results got worse; to accept one, delete its line from index.jsonl"
        raise CaseFailed(reason, _shortened(worse))
    changes = list(_changes(saved, outcomes))
    if changes and may_write:
        saved.write(outcomes)
    return _shortened(changes) if saved.old else [f"{len(saved.rows(outcomes))} scenarios"]


def _play(run: Run, chosen: Sequence[Scenario]) -> list[Outcome]:
    with ExitStack() as stack:
        files, options = stack.enter_context(files_for(run.side, run.seed)), {"seed": run.seed}
        peer: Peer
        if run.side == CLIENT:
            peer = CommandClient(run.command, files, run.timeout)
            peer.options |= options
        else:
            peer = CommandServer(stack, run.command, files, run.timeout, options)
            peer.prepare()
        runner = Runner(peer, peer.default_jobs())
        outcomes = runner.run(chosen)
        if untested := next((each for each in outcomes if each.verdict == "untested"), None):
            reason = f"{untested.scenario.name} is untested: {untested.detail}"
            raise CaseFailed(reason, printed(untested.attempt.output))
        if all(each.verdict == "skipped" for each in outcomes):
            raise CaseFailed(f"nothing could be tested: {outcomes[-1].detail}")
        if not is_repeatable(runner.trials):
            raise CaseFailed(NOT_REPEATABLE)
    return outcomes


def _worse(saved: SavedRun, outcomes: Sequence[Outcome]) -> Iterator[str]:
    results = {name: row["result"] for name, row in saved.old.items()}
    known = Baseline([f"{name} # {was}" for name, was in results.items() if was != "pass"])
    for each in outcomes:
        name = each.scenario.name
        if name in results and each.fails(strict=True) and not known.excuses(each):
            yield f"{name}: {results[name]} -> {each.verdict}: {each.detail}"


def _changes(saved: SavedRun, outcomes: Sequence[Outcome]) -> Iterator[str]:
    """The results come first, since a change to a hello changes the bytes of every file."""
    rows = saved.rows(outcomes)
    for name in sorted(saved.old.keys() | rows.keys()):
        old, new = saved.old.get(name), rows.get(name)
        if not old or not new:
            yield f"{name}: {'is new' if new else 'is no longer run'}"
        elif fields := [
            f"{key} {old.get(key)} -> {new[key]}" for key in new if old.get(key) != new[key]
        ]:
            yield f"{name}: {', '.join(fields)}"
    for name, content in saved.pems.items():
        if not has_text(os.path.join(saved.folder, name), content):
            yield f"{name}: differs"
    for name, transcript in saved.transcripts(outcomes):
        if not _has_transcript(os.path.join(saved.folder, name), transcript):
            yield f"{name}: differs"


def has_text(path: str, content: bytes) -> bool:
    """Line ends are git's doing, and make nothing stale."""
    return os.path.isfile(path) and normalised(read_file(path), path) == content


def _has_transcript(path: str, transcript: Transcript) -> bool:
    try:
        stored = load(path)
    except (FormatError, FileNotFoundError):
        return False
    return stored == transcript and set(stored.keylog) == set(transcript.keylog)


def _shortened(lines: list[str]) -> list[str]:
    more = len(lines) - _MOST_DETAILS
    return lines if more <= 1 else [*lines[:_MOST_DETAILS], f"and {more} more"]
