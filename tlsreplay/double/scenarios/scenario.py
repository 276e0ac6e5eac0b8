"""One way to break a rule, or to be odd but legal, and the right answers to it."""

from enum import StrEnum
from typing import Any, NamedTuple

from tlsreplay.double.faults.fault import Fault
from tlsreplay.double.faults.sequence import Insert
from tlsreplay.protocol.rules.catalogue import Rule
from tlsreplay.sides import Side
from tlsreplay.wire.registry import TLS10


class Mark(StrEnum):
    MUST = "must"  # here the RFC demands that the peer aborts, though the rule alone does not
    # Here it does not. With `legal`, the peer is free to refuse, and only must not hang or crash.
    MAY = "may"
    # Of a server that requires a certificate, or a client that requires a stapled response.
    MUST_IF_REQUIRED = "must-if-required"
    MAY_DECLINE = "may-decline"  # a server may also answer with a full handshake
    HARMLESS = "harmless"  # to overlook this flaw loses nothing, though others of its rule do
    MAY_DROP = "may-drop"  # the peer may also drop what is wrong, and go on
    # A refusal is right until the peer sends data. Without this, it has to come before the end of
    # the peer's next flight, or for a wrong proof before its start.
    LATE = "late"
    AFTER_DATA = "after-data"  # a refusal is right even after that
    MANDATORY = "mandatory"  # every peer has to support the setup, so the control may not fail
    # The double has the keys of a peer that lacks the check only half of the time.
    GUESSED_KEYS = "guessed-keys"
    # The hello breaks no rule, but to go on with what it offers would break this one.
    UNANSWERABLE = "unanswerable"
    UNANSWERED = "unanswered"  # the peer may drop the heartbeat or abort, but must not answer it
    MAY_ABORT = "may-abort"  # with `legal`: the peer may send an alert, but not fall silent
    # It counts only if the server refuses our certificate in a full handshake with the same faults.
    IF_FULL_REFUSED = "if-full-refused"
    SEVERAL = "several"  # it breaks other rules too, so `break:RULE` does not use it
    DEEP = "deep"  # only `check --deep` runs it
    NO_CHECK = "no-check"  # `check` leaves it out, because no reaction of a peer would be wrong
    DTLS = "dtls"  # it is for DTLS alone; dtls.py says which of the others are for DTLS too
    QUIC = "quic"  # the same for QUIC, and quic.py


class Setup(NamedTuple):
    """The options and the legal faults of one side."""

    options: dict[str, Any]
    faults: tuple[Fault, ...] = ()


class Scenario(NamedTuple):
    name: str
    side: Side  # the one that the double plays
    rule: Rule | None  # None for what is legal
    faults: tuple[Fault, ...]
    setup: Setup
    peer_setup: Setup
    needs: list[str]
    lacks: list[str]
    alerts: list[str]  # the right ones, where * stands for any
    later_alerts: list[str]  # those of a peer that went past the flaw
    marks: frozenset[Mark]

    @property
    def rule_id(self) -> str | None:
        return self.rule.id if self.rule else None

    @property
    def citation(self) -> str | None:
        """Where its rule stands for the version that it is named after."""
        family = self.name.partition("/")[0]
        family += "13" * (family == "quic")
        transport, version = family[:-2], TLS10 + int(family[-1])
        is_dtls10 = transport == "dtls" and version == TLS10  # which is based on TLS 1.1
        return self.rule and self.rule.citation(version + is_dtls10, transport)

    @property
    def must_abort(self) -> bool:
        by_rule = bool(self.rule and self.rule.must_abort)
        return Mark.MUST in self.marks or (by_rule and Mark.MAY not in self.marks)

    @property
    def must_refuse(self) -> bool:
        """Whether a refusal is the one right answer."""
        has_choice = self.marks & {Mark.MAY_DROP, Mark.MAY_DECLINE}
        return self.must_abort and self.in_check and not has_choice

    @property
    def must_complete(self) -> bool:
        return self.rule is None and Mark.MAY not in self.marks

    @property
    def in_check(self) -> bool:
        """A rule with no alert is one that a receiver lets pass, so there is nothing to check."""
        has_answer = self.rule is None or self.rule.alerts or Mark.UNANSWERED in self.marks
        return Mark.NO_CHECK not in self.marks and bool(has_answer)

    def allows(self, alert: str) -> bool:
        """Where the RFC does not demand a refusal, it names no alert either."""
        return alert in self.alerts or "*" in self.alerts or not self.must_abort

    @property
    def connections(self) -> int:
        """Two if the first is there to give the client a session."""
        options = self.setup.options | self.peer_setup.options
        return 2 if "resume" in options or "early_data" in options else 1

    @property
    def needs_resumption(self) -> bool:
        """Whether the control has to resume. A fault in the first connection may prevent that."""
        return self.connections > 1 and all(each.nth_connection != 1 for each in self.setup.faults)

    @property
    def changes_data(self) -> bool:
        """Whether a fault is in the record of the application data, and not before it."""
        within = (fault for fault in self.faults if type(fault) is not Insert)
        return any(fault.subject in ("ApplicationData", "Records") for fault in within)
