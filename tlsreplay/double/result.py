"""How a live connection went. The class is public: docs/python.md describes it."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

from tlsreplay.analysis.diff.compare import compare
from tlsreplay.analysis.verify import Analysis, Report, analyse
from tlsreplay.double import srtp
from tlsreplay.double.demands import Requirement, requirement
from tlsreplay.double.faults.fault import Fault
from tlsreplay.double.offer import Offer, as_text, offer_of
from tlsreplay.double.reaction import Demand, Reaction, Reading, read
from tlsreplay.double.timeline import Timeline
from tlsreplay.formats.keylog import KeyLogEntry
from tlsreplay.formats.transcript import Transcript
from tlsreplay.keyring.keyring import Source
from tlsreplay.sides import CLIENT, Side, peer_of
from tlsreplay.wire import messages as m
from tlsreplay.wire.registry import SRTP_PROFILES


class Summary(NamedTuple):
    """What a connection knows at its end, beyond its bytes."""

    problem: str | None
    notes: list[str]
    keylog: list[KeyLogEntry]
    faults: Sequence[Fault] = ()  # those that were meant for this connection
    unapplied: Sequence[Fault] = ()
    timeline: Timeline | None = None  # None where only bytes are compared


class Result:
    """How one connection of a double went."""

    def __init__(
        self,
        side: Side,
        transcript: Transcript,
        summary: Summary,
        keyring: Source,
        recording: Analysis | None,
    ) -> None:
        self._side, self._keyring, self._recording = side, keyring, recording
        self._summary = summary
        self.transcript = transcript  # with its secrets
        self.notes = summary.notes  # what was adapted or made up
        self._faults, self._unapplied = summary.faults, summary.unapplied
        self._timeline = summary.timeline

    @property
    def unapplied_faults(self) -> list[str]:
        return list(dict.fromkeys(fault.spec for fault in self._unapplied))

    @property
    def applied_faults(self) -> list[str]:
        specs = dict.fromkeys(fault.spec for fault in self._faults)
        return [spec for spec in specs if spec not in self.unapplied_faults]

    @property
    def reaction(self) -> Reaction:
        """Whether the peer went on after the fault, refused it, or never met it."""
        return reading_of(self).reaction

    @property
    def ok(self) -> bool:
        """Whether the peer did as the transcript or the protocol asks, and each fault applied."""
        return self.problem is None

    @property
    def problem(self) -> str | None:
        """Why it is not ok."""
        reasons = [self._summary.problem, *(fault.never_applied() for fault in self._unapplied)]
        return "; ".join(filter(None, reasons)) or None

    @cached_property
    def _analysis(self) -> Analysis:
        return analyse(self.transcript, self._keyring)

    @cached_property
    def _requirement(self) -> Requirement:
        return requirement(self._side, self._faults, self._analysis, self._recording)

    @property
    def report(self) -> Report:
        """What `verify` says of the conversation."""
        return self._analysis.report

    @property
    def version(self) -> str | None:
        return self.report.version

    @property
    def cipher_suite(self) -> str | None:
        return self.report.cipher_suite

    @property
    def alpn(self) -> str | None:
        name = self._analysis.conversation.first.alpn
        return None if name is None else as_text(name)

    @property
    def srtp_profile(self) -> str | None:
        code = srtp.negotiated(self._analysis.conversation.first)
        return None if code is None else SRTP_PROFILES.name(code)

    @property
    def srtp_keying_material(self) -> bytes | None:
        """The client's key, the server's key, the client's salt and the server's salt."""
        return srtp.keying_material(self._analysis.conversation)

    @property
    def resumed(self) -> bool:
        return self._analysis.conversation.first.resumed

    @property
    def offer(self) -> Offer | None:
        """What the first ClientHello offered, if there was one."""
        for entry in self.report.messages:
            if entry.sender == CLIENT and isinstance(entry.message, m.SSLv2ClientHello):
                return offer_of(entry.message.upgraded())
            if entry.sender == CLIENT and isinstance(entry.message, m.ClientHello):
                return offer_of(entry.message)
        return None

    @property
    def peer_messages(self) -> list[m.Message]:
        return [entry.message for entry in self.report.messages if entry.sender != self._side]

    @property
    def peer_data(self) -> bytes:
        return self.report.data(peer_of(self._side))

    @property
    def peer_alert(self) -> str | None:
        """The peer's fatal alert, such as "decrypt_error"."""
        if self._timeline and self._timeline.alert not in (None, "no_renegotiation"):
            return self._timeline.alert  # a fault may keep `report` from reading it
        alerts = (message for message in self.peer_messages if isinstance(message, m.Alert))
        return next((alert.reason for alert in alerts if alert.fatal), None)

    @property
    def differences(self) -> list[str]:
        """What `tlsreplay diff` says of the recording and this conversation."""
        return compare(self._recording.report, self.report) if self._recording else []

    def __repr__(self) -> str:
        return f"<Result: {self.problem or 'ok'}>"


# What lies behind `reaction`. These are for the package, and no part of the public class.


def summary_of(result: Result) -> Summary:
    return result._summary


def revised(result: Result, **changes: Any) -> Result:
    """With other fields in its summary."""
    summary = result._summary._replace(**changes)
    return Result(result._side, result.transcript, summary, result._keyring, result._recording)


def timeline_of(result: Result) -> Timeline:
    """Exact play follows no messages, so there it knows only which side the peer is."""
    return result._timeline or Timeline(peer_of(result._side), has_faults=False)


def analysis_of(result: Result) -> Analysis:
    return result._analysis


def requirement_of(result: Result) -> Requirement:
    return result._requirement


def reading_of(result: Result, demand: Demand | None = None) -> Reading:
    """By default it goes by what the RFCs demand of a peer that meets the connection's faults."""
    if result._unapplied or not result.transcript.flows:
        return Reading("untested")
    if result._timeline:
        return read(result._timeline, demand or result._requirement.demand)
    return Reading("refused" if result.peer_alert else "accepted" if result.ok else "untested")
