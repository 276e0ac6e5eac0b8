"""The faults of one connection: which of them a message gets, and which have applied.

A fault that never applied has tested nothing. One has applied if its message would have been other
bytes without it, so each message is rehearsed with all its faults, and then without each.
"""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import replace

from tlsreplay.double.faults.content import Compress
from tlsreplay.double.faults.fault import Fault
from tlsreplay.endpoint.outgoing import FaultInjector, Outgoing, Rehearser, Transform
from tlsreplay.endpoint.script import kind_of
from tlsreplay.transport.sealable import Sealable

# What a message is written as: with all its faults under None, and without each under that fault.
_Variants = dict[Fault | None, list[Sealable]]


class Faults(FaultInjector):
    """A fault applies each time that its message is sent."""

    def __init__(self, faults: Iterable[Fault]) -> None:
        self.all = list(faults)
        self.unapplied = list(self.all)
        self.on_applied: Callable[[], None] = lambda: None  # each time one applies, once all have
        self._by_rank = sorted(self.all, key=lambda fault: fault.rank)
        self._sent: Counter[str] = Counter()
        self._record: list[_Variants] = []  # the messages that may share a record with the next

    def transforms_for(self, out: Outgoing) -> tuple[Transform, ...]:
        names = {out.message.name, kind_of(out.message).__name__}
        names |= {f.before_signing(out, out.message).name for f in self.all if type(f) is Compress}
        self._sent.update(names)
        return tuple(
            fault
            for fault in self._by_rank
            if fault.message is None
            or (fault.message in names and fault.nth_message in (None, self._sent[fault.message]))
        )

    def sending(self, out: Outgoing, sender: Rehearser) -> None:
        due = [fault for fault in self.all if fault in out.transforms]
        for fault in due:
            fault.prepare(out)
        if not due and not self._record:
            return
        variants: _Variants = {None: sender.preview(out)}
        for fault in due:
            others = tuple(each for each in out.transforms if each != fault)
            variants[fault] = sender.preview(replace(out, transforms=others))
            if others and fault in self.unapplied and _has_effect(fault, out, sender):
                marked = replace(fault, is_hidden=True)  # which is why, if it does not apply
                self.unapplied = [marked if each == fault else each for each in self.unapplied]
            if fault.counts_as_applied(out) and out.order().is_sent:
                self.applied(fault)
        self._record.append(variants)
        if not any(message.shares_record for message in variants[None][-1:]):
            self.end_of_flight(sender)

    def end_of_flight(self, sender: Rehearser) -> None:
        messages, self._record = self._record, []

        def without(fault: Fault | None) -> list[bytes]:
            return sender.link.rehearse(s for v in messages for s in v.get(fault, v[None]))

        due = [fault for fault in self.all if any(fault in each for each in messages)]
        sent = without(None) if due else []
        for fault in due:
            if without(fault) != sent:
                self.applied(fault)

    def applied(self, fault: Fault) -> None:
        self.unapplied = [other for other in self.unapplied if other != fault]
        if not fault.is_setup and all(other.is_setup for other in self.unapplied):
            self.on_applied()


def _has_effect(fault: Fault, out: Outgoing, sender: Rehearser) -> bool:
    """If it is the message's only fault."""
    alone, plain = (replace(out, transforms=each) for each in ((fault,), ()))
    rehearse = sender.link.rehearse
    is_changed = rehearse(sender.preview(alone)) != rehearse(sender.preview(plain))
    return is_changed or fault.counts_as_applied(alone)
