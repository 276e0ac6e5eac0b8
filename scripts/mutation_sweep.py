"""Flip each byte of a transcript in turn, and check what `verify` says of the result.

    python scripts/mutation_sweep.py transcripts/tls13-aes128-gcm.txt --mask 01 --mask ff

Four things must hold. Nothing raises. No flip leaves the result both verified and completed,
unless TLS itself does not authenticate that byte, or it is in a datagram and gets a note. An error
in an encrypted record points inside that record. No flip is taken for a programmer's mistake.
"""

import argparse
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tlsreplay.analysis.reading import Entry
from tlsreplay.analysis.verify import Report, analyse, make_keyring
from tlsreplay.formats.store import load
from tlsreplay.formats.transcript import Flow, Transcript
from tlsreplay.keyring.keyring import Source
from tlsreplay.sides import Side
from tlsreplay.transport.events import ReceivedRecord
from tlsreplay.wire import messages as m


class Record(NamedTuple):
    """A record of the untouched transcript. Offsets are in its sender's stream."""

    span: range
    encrypted: bool
    unauthenticated: dict[str, range]


class Flip(NamedTuple):
    flow: int
    offset: int  # in the flow
    mask: int
    result: str  # a status, or which unauthenticated byte it is
    violation: str = ""


def records_of(report: Report) -> dict[tuple[Side, int], Record]:
    """The record of each byte. What may go unnoticed is listed in docs/robustness.md."""
    ssl3 = report.version == "SSLv3"
    records: dict[tuple[Side, int], Record] = {}
    for entry in report.messages:
        for piece in entry.event.fragments:
            opened = piece.record
            span, encrypted = range(opened.start, opened.end), bool(opened.epoch)
            free = {}
            if report.transport == "dtls":
                free = _free_in_dtls(entry, opened)
            elif isinstance(entry.message, m.Prelude):
                free["text before TLS"] = span
            elif entry.is_undecrypted:
                free["skipped early data"] = span
            elif ssl3 or not encrypted:
                free["record version"] = span[1:3]
            if isinstance(entry.message, m.Alert) and not encrypted:
                free["alert in the clear"] = span[5:]
            if ssl3 and len(opened.plain.padding) in (8, 16):
                free["SSLv3 padding"] = span[-len(opened.plain.padding) :]
            records |= dict.fromkeys(
                ((entry.sender, at) for at in span), Record(span, encrypted, free)
            )
    return records


def _free_in_dtls(entry: Entry, record: ReceivedRecord) -> dict[str, range]:
    span = range(record.start, record.end)
    if isinstance(entry.message, m.Repeat) and entry.event.problems:
        return {"cookie that the client did not use": span}
    return {} if record.epoch else {"record version": span[2:3]}


def sweep(
    transcript: Transcript, keyring: Source, masks: Sequence[int], every: int = 1
) -> Iterator[Flip]:
    """With `every` above 1, a sample: all of each record's header, and every so many bytes."""
    original = analyse(transcript, keyring).report
    if not passes(original):
        raise ValueError(f"it is {original.status} and {original.outcome} before any flip")
    is_quic = original.transport == "quic"
    records = datagrams_of(transcript, original) if is_quic else records_of(original)
    starts, sent = {}, Counter[Side]()
    for flow in transcript.flows:
        starts[flow.number] = sent[flow.sender]
        sent[flow.sender] += len(flow.data)

    def judge(mutant: Transcript, sender: Side, at: int) -> tuple[str, str]:
        try:
            report = analyse(mutant, keyring).report
        except Exception as error:
            return "raised", repr(error)
        if mistake := next((found for found in report.findings if found.cause), None):
            return "diagnosed", mistake.message
        record = records[sender, at]
        if passes(report) and report.transport != "tls" and _notes(report) - _notes(original):
            return "noted", ""
        if passes(report):
            free = [name for name, span in record.unauthenticated.items() if at in span]
            return (free[0], "") if free else ("unnoticed", "still verified and completed")
        first = report.findings[0] if report.findings else None
        if record.encrypted and first and first.level == "error":
            blamed = starts[first.flow or 1] + (first.offset or 0)
            if first.sender != sender or blamed not in record.span:
                return "misplaced", f"the error is at line {first.line}: {first.message}"
        return report.outcome if report.status == "verified" else report.status, ""

    for index, flow in enumerate(transcript.flows):
        for offset in range(len(flow.data)):
            at = starts[flow.number] + offset
            if at % every and at not in records[flow.sender, at].span[:5]:
                continue
            for mask in masks:
                mutant = flipped(transcript, index, offset, mask)
                yield Flip(flow.number, offset, mask, *judge(mutant, flow.sender, at))


def datagrams_of(transcript: Transcript, report: Report) -> dict[tuple[Side, int], Record]:
    """For QUIC, where damage to one packet's header may hide the others of its datagram."""
    records: dict[tuple[Side, int], Record] = {}
    sent = Counter[Side]()
    for flow in transcript.flows:
        span = range(sent[flow.sender], sent[flow.sender] + len(flow.data))
        sent[flow.sender] = span.stop
        records |= dict.fromkeys(((flow.sender, at) for at in span), Record(span, True, {}))
    for entry in report.messages:
        if entry.is_undecrypted or entry.name == "Version Negotiation":
            packet = entry.event.fragments[0].record
            name = "packet that did not open before" if entry.is_undecrypted else entry.name
            record = records[entry.sender, packet.start]
            record.unauthenticated[name] = range(packet.start, packet.end)
    return records


def flipped(transcript: Transcript, index: int, offset: int, mask: int) -> Transcript:
    flows = list(transcript.flows)
    data = bytearray(flows[index].data)
    data[offset] ^= mask
    flows[index] = Flow(flows[index].sender, bytes(data))
    return Transcript(flows, transcript.keylog)


def _notes(report: Report) -> set[tuple[int | None, str]]:
    return {(finding.flow, finding.message) for finding in report.findings}


def passes(report: Report) -> bool:
    return (report.status, report.outcome) == ("verified", "completed")


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("paths", metavar="FILE", nargs="+")
    parser.add_argument(
        "--mask",
        action="append",
        type=lambda text: int(text, 16),
        help="the bits to flip, in hex; 01 unless given",
    )
    parser.add_argument("--key", action="append", default=[], help="as for tlsreplay verify")
    parser.add_argument("--every", type=int, default=1, help="flip only every so many bytes")
    options = parser.parse_args()
    keyring = make_keyring(options.key)
    total, violations = Counter[str](), 0
    for path in options.paths:
        results = Counter[str]()
        try:
            for flip in sweep(load(path), keyring, options.mask or [1], options.every):
                results[flip.result] += 1
                if flip.violation:
                    violations += 1
                    place = f"flow {flip.flow}, byte {flip.offset:#x} ^ {flip.mask:02x}"
                    print(f"{path}: {place}: {flip.violation}")
        except (OSError, ValueError) as error:
            parser.exit(2, f"{path}: {error}\n")
        print(f"{path}: {summary(results)}", flush=True)
        total += results
    print(f"{summary(total)}; {violations} violations")
    return 1 if violations else 0


def summary(results: Counter[str]) -> str:
    counts = ", ".join(f"{count} {name}" for name, count in results.most_common())
    return f"{results.total()} flips: {counts}"


if __name__ == "__main__":
    sys.exit(main())
