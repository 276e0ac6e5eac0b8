"""One side of a connection: bytes in, bytes out, and no I/O.

The link, what to send and which values to choose are plugged in. Everything else is computed
here, for `replay` and the doubles alike, by the same rules that `verify` uses.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace

from tlsreplay.endpoint.obsolete import obsolete_choice
from tlsreplay.endpoint.outgoing import FaultInjector, Outgoing
from tlsreplay.endpoint.plugs import FatalAlert, State, StepSource, Values
from tlsreplay.endpoint.prelude import Prelude
from tlsreplay.endpoint.script import InnerStep, Step, Tolerance
from tlsreplay.endpoint.sender import MissingSecret, Sender
from tlsreplay.errors import Unsupported
from tlsreplay.protocol.keys import ech as ech_keys
from tlsreplay.protocol.keys import psk
from tlsreplay.protocol.keys.schedule import Signed
from tlsreplay.protocol.problems import Problem
from tlsreplay.protocol.rules.catalogue import RULES, Rule
from tlsreplay.sides import peer_of
from tlsreplay.transport.events import Event, Unread
from tlsreplay.transport.link import Link
from tlsreplay.wire import extensions as ext
from tlsreplay.wire import messages as m


class Interrupted(Exception):
    """The caller's deadline has passed in the middle of an exchange."""


class Endpoint:
    def __init__(
        self,
        link: Link,
        steps: StepSource,
        values: Values,
        tolerance: Tolerance,
        faults: FaultInjector | None = None,
        prelude: Prelude | None = None,
    ) -> None:
        self.link, self.side, self.conversation = link, link.side, link.conversation
        self.steps, self.values = steps, values
        self.tolerance, self.faults = tolerance, faults or FaultInjector()
        self.prelude = prelude or Prelude(self.side)
        self.sender = Sender(link, self.faults, self._sent)
        self.failure: str | None = None  # why we broke off, if we did
        self.refused_for: Problem | None = None  # of the peer's, if that was why
        self.last_drop: str | None = None  # why the link last dropped a record
        self.excused: dict[Rule, str] = {}  # what the peer broke just as the recording does
        self.on_sent: list[Callable[[m.Message], None]] = []
        self.on_received: list[Callable[[Event], None]] = []
        self.is_overdue: Callable[[], bool] = lambda: False  # asked before each message
        self._stop_state: State | None = None  # once set, nothing more is sent, whatever the state
        self._plain_text = b""  # of the prelude, to be sent

    @property
    def is_stalled(self) -> bool:
        """Whether a fault has left us nothing more to send."""
        return self._stop_state == "waiting"

    @property
    def state(self) -> State:
        peer_has_ended = peer_of(self.side) in self.conversation.ended
        if (self._stop_state in ("waiting", "closing") and peer_has_ended) or self.link.is_over:
            return "closed"
        is_held = self.prelude.awaiting or self.link.blocked_on
        return self._stop_state or ("waiting" if is_held else self.steps.state)

    def receive(self, data: bytes, now: float) -> None:
        """Take the peer's bytes, or none to begin with, and make ready all that can be sent."""
        answer, data = self.prelude.exchange(data)
        self._plain_text += answer
        if self.prelude.has_failed:
            self._stop("closing")
        if self.prelude.awaiting:
            return
        with self._refusing_on_error():
            for event in self.link.receive(data, now):
                # It reads on after a refusal, so that it does not matter how the bytes were cut.
                with self._refusing_on_error():
                    (self._receive_incidental if event.is_incidental else self._receive)(event)
            self.send_owed()
            while not (self._stop_state or self.link.blocked_on) and (step := self.steps.next()):
                self._send(step)
            self.send_owed()
        self.faults.end_of_flight(self.sender)

    def to_send(self, now: float) -> list[bytes]:
        text, self._plain_text = self._plain_text, b""
        return [text] * bool(text) + self.link.to_send(now)

    def exchange(self, data: bytes = b"") -> bytes:
        """Both of those, where no time passes."""
        self.receive(data, 0)
        return b"".join(self.to_send(0))

    @contextmanager
    def _refusing_on_error(self) -> Iterator[None]:
        try:
            yield
        except FatalAlert as refusal:
            self.refuse(refusal.alert, str(refusal))
        except Unsupported as reason:
            self.refuse("handshake_failure", str(reason))

    def _stop(self, state: State | None) -> None:
        """Unless it has stopped already."""
        self._stop_state = self._stop_state or state
        self.link.is_stopped = self._stop_state is not None

    def send_owed(self) -> None:
        for message in self.link.owed():
            self._send(Step(self.side, type(message), message))

    def _sent(self, message: m.Message) -> None:
        for observe in self.on_sent:
            observe(message)

    def _receive_incidental(self, event: Event) -> None:
        """A repeat, an acknowledgement or a dropped record is no step of the script."""
        if event.unread is not Unread.CIPHERTEXT:
            if not self._stop_state:
                self._enforce_rules(event)
            return
        problem = event.problems[0]
        self.last_drop = _described(event, problem)
        # Under a fault of ours, a record that does not open shows that the keys differ.
        differs = self.tolerance.faulty_side and problem.rule in (None, RULES["record-mac"])
        if self.tolerance.strict or (differs and event.fragments[0].record.epoch):
            self._receive(event._replace(is_incidental=False))

    def _receive(self, event: Event) -> None:
        if self.is_overdue():
            raise Interrupted
        for observe in self.on_received:
            observe(event)
        if self._stop_state != "closing":
            self._enforce_rules(event)
        self.steps.received(event)
        if isinstance(event.message, m.ServerHello | m.EncryptedExtensions):
            choice = obsolete_choice(self.conversation.handshake)
            if choice and not self.tolerance.obsolete:
                raise Unsupported(f"the server chose {choice}, which a double does not speak")

    def _enforce_rules(self, event: Event) -> None:
        if isinstance(event.message, m.Alert) and event.message.fatal:
            return  # there is nothing left to refuse
        stuck = self.conversation.unsupported or isinstance(event.message, m.Unreadable)
        for problem in event.problems:
            matters = self.tolerance.refuses(problem, is_own=event.sender == self.side)
            matters = matters or (problem.kind == "unchecked" and stuck)
            # A flaw of our own hello may show only in the peer's answer to it.
            is_ours = (
                self._sent_earlier(problem.earlier) and self.tolerance.faulty_side == self.side
            )
            excused = is_ours or self.tolerance.excuses(event.sender, event.name, problem)
            if matters and not excused:
                alert = "internal_error" if event.sender == self.side else problem.alert
                if event.sender != self.side and not self.failure:
                    self.refused_for = problem
                raise FatalAlert(alert, _described(event, problem))
            if matters and problem.rule and event.sender != self.side and not is_ours:
                self.excused.setdefault(problem.rule, _described(event, problem))

    def _sent_earlier(self, message: m.Message | None) -> bool:
        return bool(message and self.conversation.handshake.get(self.side, type(message)))

    def refuse(self, alert: str, reason: str) -> None:
        """Break off with a fatal alert, which `to_send` then returns."""
        self.failure = self.failure or reason
        if not self._stop_state and self.side not in self.conversation.ended:
            step, message = Step(self.side, m.Alert), self.link.alert_for(alert)
            out = Outgoing(self.conversation, step, message, self.steps, self.values)
            list(self.sender.send(out, message))
        self._stop_state, self.link.is_stopped = "closing", True

    def abandon(self, reason: str) -> None:
        """Tell a silent peer to stop waiting."""
        was_told = self.side in self.conversation.ended
        self.refuse("handshake_failure", reason)
        if not was_told:
            self.link.abandon(m.Alert.named("handshake_failure"))

    def _send(self, step: Step) -> None:
        assert step.message is not None
        if self.is_overdue():
            raise Interrupted
        self.conversation.prepare(self.side, step.message)
        message = self._with_proof(
            self._with_renegotiation_info(self.link.completed(step.message), step), step
        )
        out = self._outgoing(step, message)
        edited, order = out.before_signing(), out.order()
        if step.inner and isinstance(message, m.ClientHello):
            edited = self._with_edited_inner_hello(message, edited, step.inner)
        try:
            self.sender.send_before(out)
            if not step.inner and (edited != message or order.before):
                edited = self._repaired(message, edited, step)
            for event in self.sender.send(out, out.after_signing(edited)):
                self._enforce_rules(event)
        except MissingSecret as reason:
            self.failure = self.failure or str(reason)
            self._stop("waiting")
        self._stop(order.stop_state)
        if self.conversation.unsupported and self.tolerance.faulty_side and not step.breaks_rule:
            self._stop("waiting")

    def _outgoing(self, step: Step, message: m.Message) -> Outgoing:
        out = Outgoing(self.conversation, step, message, self.steps, self.values)
        return replace(out, transforms=self.faults.transforms_for(out))

    def _repaired(self, original: m.Message, edited: m.Message, step: Step) -> m.Message:
        """The edited message with all else valid. A proof that was itself edited stays so."""
        keeps_proof = _proof(edited) != _proof(original)
        edited = self.values.with_dependent_values(original, edited)
        return edited if keeps_proof else self._with_proof(edited, step)

    def _with_edited_inner_hello(
        self, outer: m.ClientHello, edited: m.Message, plan: InnerStep
    ) -> m.Message:
        """Let the faults change the inner hello and then its encoding, and seal it again."""
        if not isinstance(edited, m.ClientHello) or _payload(edited) != _payload(outer):
            return edited  # a fault has replaced the payload
        step, (inner, encoded) = Step(self.side, m.ClientHello), self._inner_hello(outer, plan)
        first = self._outgoing(step, inner)
        if (edited, changed := first.before_signing()) != (outer, inner):
            changed = self._repaired(inner, changed, step)  # they may no longer share extensions
            encoded = m.EncodedClientHelloInner.of(changed).replace(zeros=encoded.zeros)
        second = self._outgoing(step, encoded)
        both = replace(second, transforms=first.transforms + second.transforms)
        raw = both.encode(second.before_signing())
        self.faults.sending(first, self.sender)
        self.faults.sending(second, self.sender)
        return ech_keys.sealed(self.conversation.handshake, plan.secret, edited, raw[4:])

    def _inner_hello(
        self, outer: m.ClientHello, plan: InnerStep
    ) -> tuple[m.ClientHello, m.EncodedClientHelloInner]:
        """The inner hello and its encoding, with their binders."""
        h, encoded = self.conversation.handshake, plan.encoded
        inner = psk.with_binders(h, self.conversation.keys, encoded.expanded(outer))
        if encoded.has("pre_shared_key") and (psks := inner.get(ext.OFFERED_PSKS)):
            encoded = encoded.with_extension(ext.OFFERED_PSKS(psks))
        return inner, encoded

    def _with_renegotiation_info(self, message: m.Message, step: Step) -> m.Message:
        h = self.conversation.handshake
        keeps_own = "extensions.renegotiation_info" in step.wrong_fields
        if not h.previous or keeps_own or not isinstance(message, m.ClientHello | m.ServerHello):
            return message
        if message.get(ext.RENEGOTIATION_INFO) is None:
            return message
        return message.with_extension(ext.RENEGOTIATION_INFO(h.renegotiation_info(self.side)))

    def _with_proof(self, message: m.Message, step: Step) -> m.Message:
        message = self._with_right_proof(message, step)
        return step.wrong_proof.put_in(message) if step.wrong_proof else message

    def _with_right_proof(self, message: m.Message, step: Step) -> m.Message:
        """The message with the binders, ECH values, signature or verify_data that it needs now."""
        conversation, h = self.conversation, self.conversation.handshake
        if isinstance(message, m.ClientHello) and step.inner:
            _, encoded = self._inner_hello(message, step.inner)
            return ech_keys.sealed(h, step.inner.secret, message, encoded.write())
        if isinstance(message, m.ClientHello):
            return psk.with_binders(h, conversation.keys, message)
        if isinstance(message, m.ServerHello) and step.confirms_ech and h.ech and h.ech.hellos:
            signal = ech_keys.confirmation(h, h.ech.hellos[0].hello, message)
            return ech_keys.with_signal(message, signal) if signal else message
        if isinstance(message, m.Finished):
            if keys := conversation.sending_keys(self.side, message):
                self.link.can_seal(keys)  # settles which candidate is the secret
            return m.Finished(conversation.schedule.verify_data(self.side) or b"")
        if isinstance(message, Signed) and message.signature is not None:
            return self.values.sign(message)
        return message


def _described(event: Event, problem: Problem) -> str:
    name = problem.earlier.name if problem.earlier else event.name
    subject = ".".join(filter(None, (name, problem.field)))
    return f"the {event.sender}'s {subject}: {problem.text}"


def _payload(hello: m.ClientHello) -> bytes | None:
    return offer.payload if (offer := hello.ech_offer) else None


def _proof(message: m.Message) -> object:
    if isinstance(message, m.ClientHello):
        return (psks := message.get(ext.OFFERED_PSKS)) and psks.binders[:1]
    if isinstance(message, m.ServerHello):
        return ech_keys.signal_in(message)
    return getattr(message, "signature", getattr(message, "verify_data", None))
