"""Where a scenario's flaw is in its connection: the message, the field and the bytes."""

from collections.abc import Iterator
from typing import NamedTuple

from cryptography import x509

from tlsreplay.analysis.placing import Placed, place_findings
from tlsreplay.analysis.policy import Policy
from tlsreplay.analysis.reading import Entry, with_inner_hellos
from tlsreplay.analysis.trust import Trust
from tlsreplay.analysis.verify import Analysis, analyse
from tlsreplay.analysis.view import Field, summary, view
from tlsreplay.conformance.judge import Outcome
from tlsreplay.double.faults.content import Cert
from tlsreplay.double.faults.fault import Fault
from tlsreplay.double.faults.fields import FieldEdit
from tlsreplay.double.faults.records import Framing
from tlsreplay.pki.certificates import authority
from tlsreplay.sides import Side, peer_of

_SHOWN_ITEMS = 8


class Evidence(NamedTuple):
    number: int  # of the message, counted from 1
    title: str
    remark: str  # what is wrong with it
    data: bytes
    marked: range
    field: Field | None = None
    certificates: tuple[Field, ...] = ()  # of a chain that has the flaw

    @property
    def value(self) -> str | None:
        return self.field and f"{self.field.name or 'item'}: {summary(self.field, _SHOWN_ITEMS)}"


def analysis_of(outcome: Outcome, seed: str | None) -> Analysis | None:
    """The connection as `verify --strict` sees it, with the CA if a certificate is under test."""
    result = outcome.attempt.result
    if not result or not result.transcript.flows:
        return None
    trust = None
    if any(fault.subject == "Certificate" for fault in outcome.scenario.faults):
        trust = Trust([x509.load_der_x509_certificate(authority(seed).certificate)])
    return analyse(result.transcript, policy=Policy(strict=True, trust=trust))


def evidence_of(outcome: Outcome, analysis: Analysis) -> Evidence | None:
    """What our own rules find, or else the message that the first fault names."""
    scenario = outcome.scenario
    is_theirs = "/sent-" in scenario.name
    sender = peer_of(scenario.side) if is_theirs else scenario.side
    entries = with_inner_hellos(analysis.report.messages)
    placed, _ = place_findings(analysis.report)
    found = [
        (entry, each)
        for entry in entries
        for each in placed.get(entry, ())
        if entry.sender == sender and each.finding.rule and each.finding.rule == scenario.rule_id
    ]
    fault = None if is_theirs else next(iter(scenario.faults), None)
    if found:
        entry, place = found[0]
    elif fault and (named := _named_by(fault, entries, sender)):
        entry, place = named, None
    else:
        return None
    return _evidence(entries.index(entry) + 1, entry, place, fault, analysis)


def _named_by(fault: Fault, entries: list[Entry], sender: Side) -> Entry | None:
    ours = [entry for entry in entries if entry.sender == sender]
    named = [entry for entry in ours if fault.subject in entry.name] or ours
    return named[min(fault.nth_message or 1, len(named)) - 1] if named else None


def _evidence(
    number: int, entry: Entry, place: Placed | None, fault: Fault | None, analysis: Analysis
) -> Evidence:
    title, root = f"{entry.name} from the {entry.sender}", view(entry.message)
    remark = place.finding.message if place else f"It was sent with the fault {fault}."
    if entry.event.fragments and (isinstance(fault, Framing) or entry.is_undecrypted):
        record = entry.event.fragments[0].record
        data = analysis.transcript.stream(entry.sender)[record.start : record.end]
        # What does not open is wrong in its MAC or padding, and anything else in its header.
        start, end = (
            (record.body, record.end) if entry.is_undecrypted else (record.start, record.body)
        )
        marked = range(start - record.start, end - record.start)
        return Evidence(number, f"The record of {title}", remark, data, marked)
    data = entry.message.encode()
    start, end = (place.offset, place.end) if place else _bounds(entry, fault, len(data))
    field = next((f for f in list(root.walk())[1:] if (f.start, f.end) == (start, end)), None)
    chain = tuple(_certificates(root)) if isinstance(fault, Cert) else ()
    return Evidence(number, title, remark, data, range(start, end), field, chain)


def _bounds(entry: Entry, fault: Fault | None, size: int) -> tuple[int, int]:
    if isinstance(fault, FieldEdit):
        node = entry.message.layout().find(str(fault.path))
        return node.start, node.end
    return 0, size


def _certificates(root: Field) -> Iterator[Field]:
    return (field for field in root.walk() if field.kind == "certificate")
