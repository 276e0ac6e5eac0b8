"""Whether a peer accepted or refused a fault: one pure function of a connection's timeline.

The first event that decides, decides. So a peer that goes on and objects later has accepted, and
whatever follows our own alert is no evidence.
"""

from collections.abc import Collection, Iterator, Sequence
from enum import IntEnum, auto
from typing import Literal, NamedTuple

from tlsreplay.double.timeline import Entry, Kind, Timeline
from tlsreplay.sides import CLIENT, Side

Reaction = Literal["accepted", "refused", "untested"]

_RETRIES = ("HelloRetryRequest", "HelloVerifyRequest")
_LAST_OF_A_FLIGHT = ("ClientHello", *_RETRIES, "ServerHelloDone", "Finished")
# A peer sends these when it likes, or before it has looked at our hello.
_UNPROMPTED = ("NewSessionTicket", "KeyUpdate", "HelloRequest", "HelloVerifyRequest")
_CLOSES = (Kind.CLOSE_NOTIFY, Kind.END_OF_STREAM, Kind.SILENCE)
_FAULT, _OUR_FINISHED = Entry(Kind.FAULT), Entry(Kind.WE_SENT, "Finished")
_ITS_CERTIFICATE, _ITS_FINISHED = (Entry(Kind.MESSAGE, n) for n in ("Certificate", "Finished"))
_OF_A_BROKEN_RULE = ("illegal_parameter", "decode_error", "unexpected_message")


class Progress(IntEnum):
    """How far a peer has gone since it read the flaw."""

    NONE = auto()
    MESSAGE = auto()  # it has begun its next flight
    FLIGHT = auto()  # it has sent all of that, and so asks us to go on
    DATA = auto()
    END = auto()  # it has used the connection, and never objected


class Demand(NamedTuple):
    """How to read a peer's reaction to one flaw."""

    too_far: Progress  # a correct peer never gets this far once it has read the flaw
    later_alerts: Collection[str] = ()  # those of a peer that went past it, and failed only later
    follows_message: bool = False  # the flaw comes after the message that has the fault
    # The peer may send data before it has read our flight, as in False Start or with a greeting.
    may_speak_first: bool = True


LEGAL = Demand(Progress.END)


class Reading(NamedTuple):
    reaction: Reaction
    evidence: Entry | None = None  # the event that decided it
    # The flaw came too late to keep a client from sending its request, and it sent no alert. It may
    # close in the same way after an answer as after an error, so only the client itself knows.
    is_unclear: bool = False

    @property
    def alert(self) -> str | None:
        """The one that decided it."""
        return (self.evidence.name or None) if self.is_by(Kind.ALERT) and self.evidence else None

    def is_by(self, *kinds: Kind) -> bool:
        return self.evidence is not None and self.evidence.kind in kinds


def read(timeline: Timeline, demand: Demand) -> Reading:
    """With no fault, the whole connection is what is under test."""
    start = _flaw_position(timeline, demand)
    if start is None:
        return Reading("untested")
    before, after = timeline.entries[:start], timeline.entries[start:]
    if any(entry.kind in (Kind.ALERT, Kind.WE_ABORTED, *_CLOSES) for entry in before):
        return Reading("untested")

    progress, last_sign = Progress.NONE, None
    perhaps_data = None  # data that the peer may have sent before it read the flaw
    for entry, shown, past in _signs(timeline.peer, before, after):
        if shown is None and demand.may_speak_first:
            perhaps_data = entry
        elif shown is not Progress.NONE:
            progress, last_sign = max(progress, shown or Progress.DATA), entry
        if progress >= demand.too_far:
            return Reading("accepted", entry)
        data = last_sign if progress is Progress.DATA else perhaps_data

        if entry.kind is Kind.ALERT and not _we_gave_up(past):
            # An alert that we cannot decrypt says what bad_record_mac does: the keys differ.
            went_past = (entry.name or "bad_record_mac") in demand.later_alerts
            return Reading("accepted" if went_past else "refused", entry)
        if entry.kind in (Kind.ALERT, Kind.WE_ABORTED):
            # If we refuse a certificate, that is our policy and no effect of the fault.
            is_policy = last_sign == _ITS_CERTIFICATE and entry.name not in _OF_A_BROKEN_RULE
            went_on = timeline.has_faults and last_sign and not is_policy
            if (went_on or data) and not (last_sign and last_sign.kind is Kind.CLEARTEXT):
                return Reading("accepted", data or entry)
            return Reading("untested", entry)
        if entry.kind is Kind.KEPT_OPEN and demand.too_far < Progress.END:
            return Reading("accepted", entry)
        if entry.kind in _CLOSES:
            if data:
                is_unclear = timeline.peer == CLIENT and data is perhaps_data
                return Reading("accepted", data, is_unclear and _OUR_FINISHED in before)
            if entry.kind is Kind.SILENCE and _began_forbidden_flight(progress, demand):
                return Reading("accepted", last_sign)
            return _by_its_close(timeline.peer, entry, past, _OUR_FINISHED in before)

    if data := last_sign if progress is Progress.DATA else perhaps_data:
        return Reading("accepted", data)
    if _began_forbidden_flight(progress, demand):
        return Reading("accepted", last_sign)
    return Reading("untested")


def _flaw_position(timeline: Timeline, demand: Demand) -> int | None:
    entries = timeline.entries
    if not timeline.has_faults:
        return 0
    if _FAULT not in entries:
        return None
    start = entries.index(_FAULT)
    # A server may ask for a second hello before it looks at the rest. That has the flaw again.
    for index in range(start + 1, len(entries) - 1):
        if entries[index].kind is Kind.MESSAGE:
            if entries[index].name not in _RETRIES:
                break
            if entries[index + 1] == _FAULT:
                start = index + 1
    follows = demand.follows_message and entries[start + 1 :]
    return start + 2 if follows and entries[start + 1].kind is Kind.WE_SENT else start


def _signs(
    peer: Side, before: Sequence[Entry], after: Sequence[Entry]
) -> Iterator[tuple[Entry, Progress | None, list[Entry]]]:
    """Each entry after the flaw, with the progress that it shows, and all that came before it.

    None stands for data that shows progress only if the peer does not speak first.
    """
    past, owes_flight, is_prompted = list(before), _owes_flight(before), False
    we_asked = has_finished = False
    is_late = _OUR_FINISHED in before
    had_our_data = Entry(Kind.WE_SENT_DATA) in before
    for entry in after:
        shown: Progress | None = Progress.NONE
        if entry.kind is Kind.MESSAGE and entry.name not in _UNPROMPTED:
            ends_flight = entry.name in _LAST_OF_A_FLIGHT
            if not owes_flight:
                shown = Progress.FLIGHT if ends_flight else Progress.MESSAGE
                # A TLS 1.3 server's Finished comes first, and its data need not wait for ours.
                has_finished |= entry == _ITS_FINISHED and (peer == CLIENT or _OUR_FINISHED in past)
                is_prompted = True
            owes_flight &= not ends_flight
        elif entry.kind is Kind.UNREADABLE and not owes_flight and not is_late:
            shown = Progress.FLIGHT if is_prompted else Progress.MESSAGE
        elif entry.kind is Kind.CLEARTEXT:
            shown = Progress.DATA
        elif entry.kind in (Kind.DATA, Kind.ANSWER):
            answers = entry.kind is Kind.ANSWER and peer != CLIENT and we_asked and not had_our_data
            if has_finished or answers:
                shown = Progress.DATA
            elif we_asked or (_OUR_FINISHED in past and not is_late):
                shown = None if _OUR_FINISHED in past else Progress.NONE
        we_asked |= entry.kind is Kind.WE_SENT_DATA
        yield entry, shown, past
        past.append(entry)


def _owes_flight(before: Sequence[Entry]) -> bool:
    """Whether the peer has yet to answer a flight that we sent before the flaw."""
    ends = [
        entry
        for entry in before
        if entry.kind in (Kind.WE_SENT, Kind.MESSAGE) and entry.name in _LAST_OF_A_FLIGHT
    ]
    is_over = ends[-2:] == [_ITS_FINISHED, _OUR_FINISHED]
    return bool(ends) and ends[-1].kind is Kind.WE_SENT and not is_over


def _began_forbidden_flight(progress: Progress, demand: Demand) -> bool:
    return progress > Progress.NONE and demand.too_far <= Progress.FLIGHT


def _we_gave_up(past: Sequence[Entry]) -> bool:
    """A close that follows the flaw at once does not keep the peer from objecting to the flaw."""
    return Entry(Kind.WE_WAITED) in past and Entry(Kind.WE_CLOSED) in past


def _by_its_close(peer: Side, close: Entry, past: Sequence[Entry], is_late: bool) -> Reading:
    """A client has used the connection by sending data, and a server by leaving it open."""
    we_closed = Entry(Kind.WE_CLOSED) in past
    sent_data = Entry(Kind.DATA) in past or Entry(Kind.ANSWER) in past
    is_unclear = peer == CLIENT and is_late and sent_data
    was_used = sent_data if peer == CLIENT else we_closed
    is_complete = _OUR_FINISHED in past and _ITS_FINISHED in past
    if close.kind is Kind.CLOSE_NOTIFY and is_complete and was_used:
        return Reading("accepted", close, is_unclear)
    return Reading("untested" if we_closed else "refused", close, is_unclear)
