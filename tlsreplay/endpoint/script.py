"""The steps of a recording, ready to be sent again.

They hold decoded messages and their record layout. They hold no ciphertext, Finished or binder,
except early data or an ECH payload that cannot be opened, and a binder whose PSK is unknown or that
is in an inner hello.
"""

from collections.abc import Callable
from typing import NamedTuple

from tlsreplay.analysis.reading import Entry
from tlsreplay.analysis.verify import Analysis
from tlsreplay.endpoint.wrong_proofs import WrongProof, wrong_proof
from tlsreplay.keyring.keyring import EchSecret
from tlsreplay.protocol.keys import ech as ech_keys
from tlsreplay.protocol.keys.secrets import Epoch
from tlsreplay.protocol.problems import Problem, Topic
from tlsreplay.protocol.rules.catalogue import RULES, Rule
from tlsreplay.protocol.state import Handshake
from tlsreplay.sides import SERVER, Side
from tlsreplay.transport.events import Event, Unread
from tlsreplay.transport.sealable import RecordBoundary
from tlsreplay.wire import ech
from tlsreplay.wire import extensions as ext
from tlsreplay.wire import messages as m
from tlsreplay.wire.registry import ALERT, HANDSHAKE, SSL2

CLOSE = m.Alert.named("close_notify")
_RULES_FOR_THE_RECEIVER = ("early-data-version",)  # whose sender has done nothing wrong


class SkippedEarlyData(m.Unreadable):
    """A 0-RTT record that the server skipped and we cannot open, as it stands."""

    content_type = m.ApplicationData.content_type


class BrokenRecord(m.Unreadable):
    """Bytes that are no TLS record, to be sent as they stand."""


class InnerStep(NamedTuple):
    """What an outer hello is to carry as its ECH payload, and the secret to seal that with."""

    encoded: m.EncodedClientHelloInner
    secret: EchSecret


class Step(NamedTuple):
    """One message that a side sends."""

    sender: Side
    kind: type[m.Message]
    message: m.Message | None = None  # None stands for the default message of its kind
    boundaries: tuple[RecordBoundary, ...] = (RecordBoundary(),)
    after_handshake: bool = False  # it waits until no handshake is under way
    epoch: Epoch | None = None  # the keys that it was recorded under, if it was
    content_type: int | None = None  # for an Unreadable
    wrong_fields: frozenset[str] = frozenset()  # those that broke a rule in the recording
    is_illegal_as_a_whole: bool = False  # as by being out of order or undecodable
    inner: InnerStep | None = None  # for an outer hello
    confirms_ech: bool = False  # a server's hello is to hold the confirmation
    wrong_proof: WrongProof | None = None

    @property
    def breaks_rule(self) -> bool:
        return self.is_illegal_as_a_whole or bool(self.wrong_fields)

    @property
    def is_undecrypted(self) -> bool:
        """Whether it stands for a record that could not be opened."""
        return self.kind is m.Unreadable and self.content_type is None

    @property
    def is_early_data(self) -> bool:
        return self.epoch is Epoch.EARLY and self.kind is m.ApplicationData


def kind_of(message: m.Message) -> type[m.Message]:
    """The row of the order tables that a message fills."""
    if isinstance(message, m.CompressedCertificate):
        return m.Certificate
    return m.ClientHello if isinstance(message, m.SSLv2ClientHello) else type(message)


def is_refusal(message: m.Message | None) -> bool:
    return isinstance(message, m.Alert) and (message.fatal or message.reason == "no_renegotiation")


class Tolerance(NamedTuple):
    """Which problems an endpoint lets pass. Its own messages go through the rules too."""

    faulty_side: Side | None = None  # it breaks rules on purpose
    # The rules that the recording breaks, each with the sender and name of the message.
    recorded_problems: frozenset[tuple[Side, str, Rule | None]] = frozenset()
    strict: bool = False  # the peer is refused for each rule that has an alert, notes too
    obsolete: bool = False  # it goes on with what only `replay` can send

    def refuses(self, problem: Problem, is_own: bool) -> bool:
        """Whether a broken rule ends the connection, unless it is excused."""
        if not problem.rule or not problem.rule.alerts:
            return False
        if is_own:
            return problem.is_violation and problem.rule.id not in _RULES_FOR_THE_RECEIVER
        return problem.is_violation or problem.rule.must_abort or self.strict

    def excuses(self, sender: Side, name: str, problem: Problem) -> bool:
        return sender == self.faulty_side or (sender, name, problem.rule) in self.recorded_problems


class RecordedSteps:
    def __init__(
        self, analysis: Analysis, is_step: Callable[[Event], bool] = lambda e: not e.is_incidental
    ) -> None:
        self.analysis = analysis
        self.handshake = analysis.conversation.first
        entries = [entry for entry in analysis.report.messages if not entry.follows_tls]
        texts = [entry for entry in entries if isinstance(entry.message, m.Prelude)]
        self.prelude = [(entry.sender, entry.message.encode()) for entry in texts]
        self.entries = [entry for entry in entries[len(texts) :] if is_step(entry.event)]
        self.steps = [_with_ech(_step(e), e, self.handshake) for e in self.entries]
        self.problems = frozenset(
            (entry.sender, entry.name, problem.rule)
            for entry in entries
            for problem in entry.event.problems
            if problem.kind != "note"
        )

    @property
    def offers_session(self) -> bool:
        """Whether the client can only do as recorded if it holds a session."""
        wrong_binder = any(step.wrong_proof for step in self.steps if step.kind is m.ClientHello)
        early_data = any(step.epoch is Epoch.EARLY for step in self.steps)
        return self.handshake.resumed or early_data or wrong_binder

    @property
    def is_whole(self) -> bool:
        """Whether it shows how the connection went to its end."""
        return self.analysis.report.outcome in ("completed", "aborted")

    def tolerance(self, side: Side) -> Tolerance:
        faulty = any(step.breaks_rule for step in self.steps if step.sender == side)
        return Tolerance(side if faulty else None, self.problems)


def _step(entry: Entry) -> Step:
    message, problems = entry.message, entry.event.problems
    if isinstance(message, m.Finished):
        message = m.Finished()
    elif isinstance(message, m.ClientHello):
        message = _without_known_binders(message, problems)
    fields = {problem.field for problem in problems if problem.kind == "illegal"}
    step = Step(
        entry.sender,
        kind_of(message),
        message,
        _boundaries(entry),
        entry.after_handshake,
        entry.epoch,
        wrong_fields=frozenset(filter(None, fields)),
        is_illegal_as_a_whole=None in fields,
        wrong_proof=wrong_proof(entry.message, problems),
    )
    return _unreadable(step, entry, message.data) if isinstance(message, m.Unreadable) else step


def _with_ech(step: Step, entry: Entry, h: Handshake) -> Step:
    """The step with a payload or a confirmation left to be computed."""
    message = entry.message
    if entry.inner and h.ech and h.ech.is_bound:
        outer, encoded, _ = next(inner for inner in h.ech.hellos if inner.outer is message)
        blank = outer.with_ech_payload(b"\0")
        return step._replace(message=blank, inner=InnerStep(encoded, h.ech.secret))
    is_answer = message is h.retry or message is h.get(SERVER, m.ServerHello)
    if isinstance(message, m.ServerHello) and is_answer and h.uses_inner_hello:
        is_right = all(p.rule is not RULES["ech-confirmation"] for p in entry.event.problems)
        unconfirmed = ech_keys.with_signal(message, bytes(ech.CONFIRMATION_BYTES))
        return step._replace(message=unconfirmed, confirms_ech=True) if is_right else step
    return step


def _boundaries(entry: Entry) -> tuple[RecordBoundary, ...]:
    boundaries, done = [], 0
    for record, start, end in entry.event.fragments:
        done += end - start
        plain = record.plain
        if end == len(plain.data):
            chosen = plain.nonce, plain.padding, plain.compressed
            boundaries.append(RecordBoundary(done, plain.version, *chosen))
    if boundaries and boundaries[-1].end == done:
        boundaries[-1] = boundaries[-1]._replace(end=None)
    return tuple(boundaries)


def _unreadable(step: Step, entry: Entry, data: bytes) -> Step:
    """The step that sends what does not decode as its bytes, since that may be under test."""
    event, record = entry.event, entry.event.fragments[0].record
    if any(problem.topic is Topic.SKIPPED_EARLY_DATA for problem in event.problems):
        return Step(step.sender, SkippedEarlyData, SkippedEarlyData(data), step.boundaries)
    if event.unread is Unread.CIPHERTEXT or not step.breaks_rule:
        return step
    if event.unread is Unread.RECORD and record.start == record.body:  # it has no header
        return Step(step.sender, BrokenRecord, BrokenRecord(data), is_illegal_as_a_whole=True)
    if event.unread is Unread.RECORD and data and record.plain.content_type in (ALERT, HANDSHAKE):
        return step  # a later step has the message that this record is a part of
    is_sslv2 = record.plain.version == SSL2
    return step._replace(content_type=SSL2 if is_sslv2 else record.plain.content_type)


def _without_known_binders(hello: m.ClientHello, problems: list[Problem]) -> m.ClientHello:
    psks = hello.get(ext.OFFERED_PSKS)
    if not psks or hello.all_extensions[-1].form is not ext.OFFERED_PSKS:
        return hello
    unknown = {problem.field for problem in problems if problem.topic is Topic.UNKNOWN_PSK}
    binders = tuple(
        binder if f"extensions.pre_shared_key.binders.{index}" in unknown else bytes(len(binder))
        for index, binder in enumerate(psks.binders)
    )
    return hello.with_extension(ext.OFFERED_PSKS(psks.replace(binders=binders)))
