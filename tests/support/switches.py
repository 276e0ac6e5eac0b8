"""Our own side as a peer in memory, and ways to take one check out of it."""

from contextlib import ExitStack, contextmanager
from itertools import takewhile
from unittest import mock

from tlsreplay.analysis.trust import Trust
from tlsreplay.conformance.peer import Attempt, Peer
from tlsreplay.crypto import groups
from tlsreplay.double.connection import converse
from tlsreplay.double.factory import make_factory
from tlsreplay.double.negotiate import server
from tlsreplay.double.negotiate.values import NewValues
from tlsreplay.double.result import timeline_of
from tlsreplay.double.timeline import Kind
from tlsreplay.endpoint.endpoint import Endpoint
from tlsreplay.keyring.sources import PrivateKeys
from tlsreplay.protocol.conversation import Conversation
from tlsreplay.transport import events, protection


class OwnSide(Peer):
    """`given` are its options."""

    def __init__(self, side, recording=None, **given):
        super().__init__(timeout=30)
        self.side, self.recording, self.given = side, recording, given

    def attempt(self, factory, connections):
        own = make_factory(self.side, self.recording, **self.given)
        for number in range(1, connections + 1):
            has_faults = self.side == "client" or number == connections
            ours, theirs = factory.connection(faults=has_faults), own.connection()
            if self.side == "server":
                result, its_result = converse(ours, theirs)
            else:
                its_result, result = converse(theirs, ours)
        entries = timeline_of(result).entries
        if not timeline_of(result).has(Kind.ALERT, Kind.CLOSE_NOTIFY):
            # It was still waiting, and only `converse` has ended the stream.
            entries[:] = takewhile(lambda entry: entry.kind is not Kind.END_OF_STREAM, entries)
        succeeded = bool(its_result.ok and its_result.peer_data)
        return Attempt(result, succeeded=succeeded, output=[its_result.problem or "ok"])


def around(owner, name, replacement):
    """`replacement` is called with the original function, and then its arguments."""
    original = getattr(owner, name)
    return mock.patch.object(owner, name, lambda *a, **k: replacement(original, *a, **k))


@contextmanager
def switched_off(rule_id, side):
    """`side` takes no notice of what breaks the rule, and goes on as a careless library would."""

    def others(problems):
        return [each for each in problems if not each.rule or each.rule.id != rule_id]

    def enforce(original, endpoint, event):
        kept = others(event.problems) if endpoint.side == side else event.problems
        original(endpoint, event._replace(problems=kept))

    patches = [
        around(Endpoint, "_enforce_rules", enforce),
        around(Trust, "problems", lambda original, *given: others(original(*given))),
        around(Trust, "status_problems", lambda original, *given: others(original(*given))),
        around(server, "_refuse", lambda original, problems: original(iter(others(problems)))),
        *_reading_what_was_meant(side),
        *(_opening_any_record() if rule_id == "record-mac" else ()),
        *([_taking_any_premaster()] if rule_id == "premaster-version" else ()),
        *(_taking_any_value() if rule_id == "public-value" else ()),
    ]
    with ExitStack() as stack:
        for patch in patches:
            stack.enter_context(patch)
        yield


def _reading_what_was_meant(side):
    """In place of a parser that overlooks a wrong length or an unknown code."""
    meant = {}

    def accept(original, conversation, sender, message, hashed, *rest):
        if sender != side and hashed:
            meant.setdefault(hashed, message)
        return original(conversation, sender, message, hashed, *rest)

    def decoded(original, content_type, raw, context):
        if raw in meant and meant[raw].encode() != raw:
            return meant[raw], []
        return original(content_type, raw, context)

    return around(Conversation, "accept", accept), around(events, "_decoded", decoded)


def _opening_any_record():
    """In place of one that decrypts, and overlooks a wrong MAC, tag or padding."""
    sealed = {}

    def seal(original, self, plain):
        record = original(self, plain)
        sealed[record.fragment[:16]] = plain
        return record

    def opened(original, self, record):
        return original(self, record) or sealed.get(record.fragment[:16])

    for kind in protection.Block, protection.Aead12, protection.Aead13:
        yield from (around(kind, "seal", seal), around(kind, "open", opened))


def _taking_any_premaster():
    def premasters(original, values, transport):
        keys = [values.identity.key] if values.identity and values.side == "server" else []
        return PrivateKeys(keys).premasters(transport) if keys else original(values, transport)

    return around(NewValues, "premasters", premasters)


def _taking_any_value():
    def share(original, part, *given):
        def agree(peer):
            return bytes(part.size) if not any(peer) else own.agree(peer)

        own = original(part, *given)
        return own._replace(agree=agree)

    for kind in groups.Montgomery, groups.FiniteField:
        yield mock.patch.object(kind, "check", lambda part, public: None)
    yield around(groups.Montgomery, "share", share)
