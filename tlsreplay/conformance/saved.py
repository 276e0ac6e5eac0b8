"""Keeping a run of `check` in a folder. With a seed, that has all it takes to replay it offline."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from tlsreplay.analysis.verify import Report, analyse, make_keyring
from tlsreplay.conformance.judge import NOT_RUN, Outcome
from tlsreplay.conformance.peer import files_for
from tlsreplay.conformance.trials import Trials
from tlsreplay.double.demands import demand_of
from tlsreplay.double.reaction import read
from tlsreplay.double.scenarios import Scenario
from tlsreplay.errors import FormatError, UsageError
from tlsreplay.formats.folders import check_inside, check_replaceable
from tlsreplay.formats.index import INDEX_NAME, Row, format_index, read_index
from tlsreplay.formats.store import KEYLOG_SUFFIX, dump, write_atomically
from tlsreplay.formats.transcript import Transcript
from tlsreplay.keyring.keyring import Keyring
from tlsreplay.keyring.sources import Sessions
from tlsreplay.live.placeholders import holds
from tlsreplay.sides import Side

NOT_REPEATABLE = (
    "the peer sends other bytes each time, so this run cannot be replayed offline. Fix its"
    " randomness and its clock, as the programs of `tlsreplay replayer` do"
)


def is_repeatable(trials: Trials) -> bool:
    """Whether the peer answers the same connection with the same bytes, in each of its versions."""
    for version in list(trials.worked_at):
        one, other = trials.plain(version).result, trials.probe(version).result
        side = trials.peer.side
        if one and other and one.transcript.stream(side) != other.transcript.stream(side):
            return False
    return True


class SavedRun:
    """Made before the run, since it raises UsageError if the results could not be kept."""

    def __init__(
        self,
        folder: str,
        side: Side,
        seed: str | None,
        command: Sequence[str],
        chosen: Sequence[Scenario],
        is_whole: bool = False,  # the folder is to keep no other scenario
    ) -> None:
        self.folder, self.side, self.seed, self._is_whole = folder, side, seed, is_whole
        try:
            self.old = {row["scenario"]: row for row in read_index(folder)}
        except FormatError as error:
            raise UsageError(str(error)) from None
        if self.old and seed is None:
            raise UsageError(f"{folder} holds a seeded run: give --seed, or another folder")
        if any(row["side"] != side for row in self.old.values()):
            raise UsageError(f"{folder} holds a run of the other side: a {side} needs its own")
        self.pems = {} if seed is None else _pems(side, seed, command)
        for scenario in chosen:
            for name in _names(scenario.name):
                check_replaceable(self._path(name), folder)
        for name, content in self.pems.items():
            check_inside(path := self._path(name), folder)
            is_ours = any(row.get(name.removesuffix(".pem")) for row in self.old.values())
            if os.path.exists(path) and not is_ours and Path(path).read_bytes() != content:
                raise UsageError(f"{path}: not replaced, since no saved run has written it")
        check_inside(self._path(INDEX_NAME), folder)

    def _path(self, name: str) -> str:
        return os.path.join(self.folder, name)

    def write(self, outcomes: Sequence[Outcome]) -> None:
        """A scenario that is now skipped loses its files. One that was not run keeps them."""
        if not (transcripts := dict(self.transcripts(outcomes))):
            return
        os.makedirs(self.folder, exist_ok=True)
        for name, transcript in transcripts.items():
            dump(transcript, self._path(name))
        if self.seed is None:
            return
        for name, content in self.pems.items():
            write_atomically(self._path(name), [content], private=name == "key.pem")
        skipped = {each.scenario.name for each in outcomes if each.verdict == "skipped"}
        if self._is_whole:
            skipped |= self.old.keys() - self.rows(outcomes).keys()
        kept = {
            name: row
            for name, row in self.old.items()
            if row["seed"] == self.seed and name not in skipped
        }
        rows = kept | self.rows(outcomes)
        write_atomically(self._path(INDEX_NAME), [format_index(rows.values())])
        for scenario in skipped & self.old.keys():
            for name in _names(scenario):
                for suffix in "", KEYLOG_SUFFIX:
                    with suppress(FileNotFoundError):
                        os.unlink(self._path(name + suffix))

    def transcripts(self, outcomes: Sequence[Outcome]) -> Iterator[tuple[str, Transcript]]:
        """Each with its file's name."""
        for outcome in filter(_is_saved, outcomes):
            attempt, (file, first) = outcome.attempt, _names(outcome.scenario.name)
            assert attempt.result is not None
            yield file, attempt.result.transcript
            if attempt.first:
                yield first, attempt.first

    def rows(self, outcomes: Sequence[Outcome]) -> dict[str, Row]:
        return {each.scenario.name: self._row(each) for each in filter(_is_saved, outcomes)}

    def _row(self, outcome: Outcome) -> Row:
        scenario, attempt = outcome.scenario, outcome.attempt
        assert attempt.result is not None
        file, first = _names(scenario.name)
        *earlier, report = _verdicts(*filter(None, [attempt.first, attempt.result.transcript]))
        return {
            "scenario": scenario.name,
            "file": file,
            "first": first if attempt.first else None,
            "expect": _right_answer(outcome),
            "alerts": _right_alerts(scenario),
            "result": outcome.verdict,
            "alert": outcome.alert,
            "rule": scenario.rule_id,
            "faults": list(map(str, scenario.faults)),
            "side": self.side,
            "transport": report.transport,
            **{n: f"{n}.pem" if f"{n}.pem" in self.pems else None for n in ("ca", "cert", "key")},
            "seed": self.seed,
            "status": report.status,
            "outcome": report.outcome,
            **{f"first_{n}": getattr(each, n) for each in earlier for n in ("status", "outcome")},
        }


def _names(scenario: str) -> tuple[str, str]:
    """Of its transcript, and of that of a connection before it."""
    stem = scenario.replace("/", "_")
    return f"{stem}.txt", f"{stem}.first.txt"


def _pems(side: Side, seed: str, command: Sequence[str]) -> dict[str, bytes]:
    with files_for(side, seed) as files:
        has_own = holds(command, "cert") or holds(command, "key")
        paths = [files.ca(), *([files.certificate(), files.key()] if has_own else [])]
        return {path.name: path.read_bytes() for path in map(Path, paths)}


def _verdicts(*transcripts: Transcript) -> Iterator[Report]:
    """As `verify` finds them from the files. The double knew more, such as a ticket's PSK."""
    sessions = Sessions()
    for transcript in transcripts:
        analysis = analyse(transcript, Keyring(make_keyring(), sessions))
        sessions.add(analysis.conversation.sessions())
        yield analysis.report


def _is_saved(outcome: Outcome) -> bool:
    result = outcome.attempt.result
    return outcome.verdict not in NOT_RUN and bool(result and result.transcript.flows)


def _right_answer(outcome: Outcome) -> str:
    """Where the RFC leaves a choice, and the peer has made a right one, it is that."""
    scenario = outcome.scenario
    if outcome.verdict == "pass" and not (scenario.must_refuse or scenario.must_complete):
        reading = read(outcome.attempt.timeline, demand_of(scenario))
        went_on = reading.reaction == "accepted" and outcome.attempt.succeeded is not False
        return "accepted" if went_on and not outcome.alert else "refused"
    return "refused" if scenario.rule else "accepted"


def _right_alerts(scenario: Scenario) -> list[str]:
    """* stands for any, as where the RFC does not demand a refusal."""
    if scenario.must_complete:
        return []
    return list(dict.fromkeys([*scenario.alerts, *([] if scenario.must_abort else ["*"])]))
