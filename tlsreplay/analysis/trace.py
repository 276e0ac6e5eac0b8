"""The key schedule of a transcript, step by step, each at the message that first needs it."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import NamedTuple

from tlsreplay.analysis.reading import Entry
from tlsreplay.crypto.steps import Given, Inputs, NoValue, Step
from tlsreplay.protocol.keys.secrets import SecretStep
from tlsreplay.transport import record_steps
from tlsreplay.transport.quic.messages import OpenedPacket

_OF_ONE_RECORD = ("nonce", "additional_data", "MAC_header", "explicit_iv", "header_mask")


class TracedStep(NamedTuple):
    name: str
    operation: str
    inputs: Inputs
    value: bytes | None
    reason: str | None = None  # why it has no value
    note: str | None = None  # where its value comes from, if not from its inputs


def trace(entries: Iterable[Entry]) -> Iterator[tuple[Entry, list[TracedStep]]]:
    """Each message with its steps. A value that an earlier step has given is not repeated."""
    walked: set[Step] = set()
    given: set[tuple[str, bytes | None]] = set()
    records: set[tuple[str, int]] = set()
    for entry in entries:
        steps = []
        for traced in _traced(_roots(entry, records), walked):
            key = traced.name, traced.value
            if key not in given:
                steps.append(traced)
            if traced.value and traced.name not in _OF_ONE_RECORD:
                given.add(key)
        yield entry, steps


def _roots(entry: Entry, records: set[tuple[str, int]]) -> Iterator[Step]:
    """Those of its records, and then its own."""
    if isinstance(entry.message, OpenedPacket):
        yield from entry.message.opened.steps()
    for record, _, _ in entry.event.fragments:
        if record.plain.sealing and (entry.sender, record.start) not in records:
            records.add((entry.sender, record.start))
            yield from record.plain.sealing.protection.keys.values()
            yield from record_steps.steps_of(record.plain)
    for problem in entry.event.problems if entry.is_undecrypted else ():
        # How the record should have been protected. Only the first that fails has its checks.
        if problem.failed_checks and (problem.text, 0) not in records:
            records.add((problem.text, 0))
            yield from islice(problem.failed_checks(), 1)
    for steps in entry.event.trace:
        yield from steps()


def _traced(roots: Iterable[Step], walked: set[Step]) -> Iterator[TracedStep]:
    for root in roots:
        steps = list(root.walk(walked))
        merged = {s.inputs.get("derivation") for s in steps if isinstance(s, SecretStep)}
        for step in steps:
            if isinstance(step, SecretStep):
                yield _secret(step)
            elif step.name and step not in merged:
                yield _plain(step)


def _plain(step: Step) -> TracedStep:
    traced = TracedStep(step.name, step.operation, step.shown_inputs, None)
    try:
        return traced._replace(value=step.value)
    except NoValue as reason:
        return traced._replace(reason=str(reason))


def _secret(step: SecretStep) -> TracedStep:
    """A secret and its derivation are one step to the reader."""
    derivation, label = step.inputs.get("derivation", Given(b"", step.name)), step.secret.label
    derived = _plain(derivation)
    if not step.known:
        return derived if derived.value else derived._replace(reason=_plain(step).reason)
    if not derived.value:
        note = f"it is the {label} of a key log or of an earlier session, and is not derived"
        return derived._replace(value=step.value, reason=None, note=note)
    if derived.value != step.value:
        return derived._replace(note=f"the {label} in use is another: {step.value.hex()}")
    return derived
