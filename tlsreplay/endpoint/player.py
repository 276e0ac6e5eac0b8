"""Following a script with a live peer, which may legally do things another way.

The order tables decide what can be sent when. A step that has no place with this peer is left
out, a message that the tables require and the script lacks is made up, and both are noted.
"""

from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator

from tlsreplay.endpoint.compose import Composer
from tlsreplay.endpoint.data import Data
from tlsreplay.endpoint.endpoint import Plan, Refusal
from tlsreplay.endpoint.fitting import Fitter
from tlsreplay.endpoint.script import Step
from tlsreplay.protocol.receiver import Event
from tlsreplay.sides import CLIENT, SERVER, peer_of
from tlsreplay.wire import messages as m
from tlsreplay.wire.registry import CIPHER_SUITES, VERSIONS

_CLOSE = m.Alert.named("close_notify")
# Once the handshake is over, these are the peer's own initiative, which a script waits for.
_INITIATIVES = (m.ClientHello, m.HelloRequest, m.KeyUpdate, m.CertificateRequest)
_ANSWERS: dict[type[m.Message], type[m.Message]] = {
    m.HelloRequest: m.ClientHello,
    m.KeyUpdate: m.KeyUpdate,
}


class Player(Plan):
    def __init__(
        self,
        fitter: Fitter,
        composer: Composer,
        data: Data,
        steps: Iterable[Step],
        more: Iterator[Step],
        notes: list[str],
    ) -> None:
        self.fitter, self.composer, self.data, self.notes = fitter, composer, data, notes
        self.side, self.conversation = fitter.side, fitter.conversation
        self.peer = peer_of(self.side)
        fitter.note = self.note
        self.steps, self.more = deque(steps), more
        self.recorded = bool(self.steps)
        self.chosen: m.ServerHello | None = None  # what a client must get, if it is scripted
        self.says_close = True
        self.needs_certificate = False
        self.check_certificate: Callable[[list[bytes]], None] | None = None  # may raise Refusal
        self.issues_session = False  # so that the next connection can resume, as recorded
        self.deviation: str | None = None  # how the peer strayed from the script
        self.awaiting = "the peer"
        self.impatient = False  # the peer has been silent for a moment
        self._heard: Counter[type[m.Message]] = Counter()
        self._owed: deque[type[m.Message]] = deque()
        self._declined = self._said_close = False

    def note(self, text: str) -> None:
        if self.recorded and text not in self.notes:
            self.notes.append(text)

    def stray(self, text: str) -> None:
        self.deviation = self.deviation or text

    # What the peer says

    def heard(self, event: Event) -> None:
        message, h = event.message, self.conversation.handshake
        if isinstance(message, m.ApplicationData):
            early = event.pieces[0].record.epoch == "early"
            if wrong := self.data.hear(message.data, early):
                self.stray(wrong)
                self.steps.clear()
        elif isinstance(message, m.Alert):
            self._heard_alert(message)
        else:
            kind = m.Certificate if isinstance(message, m.CompressedCertificate) else type(message)
            self._heard[m.ClientHello if kind is m.SSLv2ClientHello else kind] += 1
            if kind in _ANSWERS and getattr(message, "request_update", True):
                self._owed.append(_ANSWERS[kind])
            if isinstance(message, m.ServerHello) and self.chosen and not h.previous:
                _compare_choice(self.chosen, message)
            if kind is m.Certificate and (certificate := h.get(self.peer, m.Certificate)):
                self._heard_chain([entry.cert_data for entry in certificate.certificate_list])

    def _heard_chain(self, chain: list[bytes]) -> None:
        if chain and self.check_certificate:
            self.check_certificate(chain)
        elif not chain and self.needs_certificate:
            alert = (
                "certificate_required"
                if self.conversation.handshake.is_tls13
                else "handshake_failure"
            )
            raise Refusal(alert, "the client sent no certificate")
        elif not chain:
            self.note("the client sent no certificate")

    def _heard_alert(self, alert: m.Alert) -> None:
        if not _is_refusal(alert):
            return
        recorded = [s for s in self.steps if s.sender == self.peer and _is_refusal(s.message)]
        if not recorded or recorded[0].message != alert:
            expected = f", not {getattr(recorded[0].message, 'reason', '')}" if recorded else ""
            self.stray(f"the {self.peer} sent the alert {alert.reason}{expected}")
        if alert.fatal or self.deviation:
            self.steps.clear()
        self._declined = not alert.fatal

    @property
    def _peer_end(self) -> m.Alert | None:
        return self.conversation.ended.get(self.peer)

    # What we say

    def next(self) -> Step | None:
        if any(alert.fatal for alert in self.conversation.ended.values()):
            self.state = "closing" if self._peer_end is None else "closed"
            return None
        self.state = "waiting"
        if step := self._reflex():
            return step
        while self.steps or self._draw():
            step = self.steps[0]
            waits = self._waits_for_peer(step) if step.sender == self.peer else self._waits(step)
            if waits:
                return self._echo() or self._meanwhile()
            if not self.steps or self.steps[0] is not step:
                continue
            if step.sender == self.peer or not self._has_place(step):
                self.steps.popleft()
            elif preface := self._preface(step):
                return preface
            elif fitted := self._fitted(self.steps.popleft()):
                return fitted
        return self._echo() or self._finish()

    def _draw(self) -> bool:
        if not self.deviation and (step := next(self.more, None)):
            self.steps.append(step)
        return bool(self.steps)

    def _reflex(self) -> Step | None:
        """Answers that are owed, unless the script gives them later."""
        conversation = self.conversation
        if not conversation.is_settled or self.side in conversation.ended:
            return None
        asked = [m.Certificate] if conversation.requests and self.side == CLIENT else []
        for kind in (*self._owed, *asked):
            own = (step for step in self.steps if step.sender == self.side)
            if not any(step.kind is kind or _is_refusal(step.message) for step in own):
                return self._made_up(kind)
        h = conversation.handshake
        if self.issues_session and h.is_tls13 and not h.resumed:
            self.issues_session = False
            return self._made_up(m.NewSessionTicket)
        return None

    def _echo(self) -> Step | None:
        conversation = self.conversation
        if not conversation.is_settled or self.side in conversation.ended:
            return None
        echo = self.data.take_echo(conversation.handshake.early_data_accepted)
        return Step(self.side, m.ApplicationData, m.ApplicationData(echo)) if echo else None

    def _waits_for_peer(self, step: Step) -> bool:
        conversation, kind, message = self.conversation, step.kind, step.message
        if isinstance(message, m.ApplicationData):
            self.data.expect(0 if step.epoch == "early" else len(message.data))
            return False
        if isinstance(message, m.Alert):
            return _is_refusal(message) and self._waits_for_refusal(message)
        self.awaiting = f"the {self.peer}'s {kind.__name__}"
        if self._heard[kind]:
            self._heard[kind] -= 1
            return False
        if step.flaws or conversation.cursor.admits(self.peer, kind):
            return not step.flaws
        if step.settled and kind in _INITIATIVES:
            return not conversation.is_settled or conversation.admits(self.peer, kind)
        if kind is m.Certificate and conversation.requests:
            return True
        return conversation.cursor.lies_ahead(self.peer, kind)

    def _waits_for_refusal(self, alert: m.Alert) -> bool:
        if self._declined:
            self._declined = False
            return False
        self.awaiting = f"the alert {alert.reason}"
        asides = (m.ChangeCipherSpec, m.NewSessionTicket)
        if went_on := [kind for kind in +self._heard if kind not in asides]:
            self.stray(f"the {self.peer} sent {went_on[0].__name__}, not the alert {alert.reason}")
            self.steps.clear()
            self.data.mode = "echo" if self.side == SERVER else "brief"
        return not went_on

    def _waits(self, step: Step) -> bool:
        """Whether something else has to happen before our own step."""
        conversation = self.conversation
        if step.epoch == "early" and step.kind is not m.EndOfEarlyData:
            return False
        if step.settled and not step.flaws:
            if not self._is_quiet():
                return True
        elif step.kind is m.ApplicationData and not step.flaws:
            return not conversation.is_settled and not conversation.admits(self.side, step.kind)
        if "" in step.flaws or conversation.admits(self.side, step.kind):
            return False
        return conversation.cursor.lies_ahead(self.side, step.kind)

    def _is_quiet(self) -> bool:
        """Whether no handshake is under way, and all that the peer had to send has come."""
        conversation = self.conversation
        if due := conversation.cursor.due:
            self.awaiting = str(due)
        elif self.side == SERVER and conversation.requests:
            self.awaiting = "the client's Certificate"
        elif missing := self.data.missing(peer_closed=self._peer_end is not None):
            self.awaiting = missing
        else:
            return True
        return False

    def _has_place(self, step: Step) -> bool:
        conversation, kind = self.conversation, step.kind
        if step.message == _CLOSE or kind is m.ApplicationData:
            if step.epoch == "early" and not conversation.keys.early:
                self.note("left out the early data: we hold no session that allows it")
                return False
            return self.data.mode != "echo" or step.epoch == "early"
        if "" in step.flaws or conversation.admits(self.side, kind):
            return True
        if kind not in (m.ChangeCipherSpec, m.Finished):
            self.note(f"left out {kind.__name__}: it has no place in this handshake")
        return False

    def _meanwhile(self) -> Step | None:
        """While the script waits, send what the handshake requires of us."""
        due = self.conversation.cursor.due
        refused = self.steps and self.steps[0].sender == self.peer and self.steps[0].kind is m.Alert
        if due and due.sender == self.side and not refused and self._peer_end is None:
            return self._made_up(due.kind)
        if self._peer_end:
            self.stray(f"the {self.peer} closed the connection while we waited for {self.awaiting}")
            return self._close()
        if due:
            self.awaiting = self.awaiting if refused else str(due)
        return None

    def _made_up(self, kind: type[m.Message]) -> Step | None:
        self.note(f"made up {kind.__name__}")
        step = Step(self.side, kind, self.composer.compose(kind))
        return self._preface(step) or self._fitted(step)

    def _preface(self, step: Step) -> Step | None:
        if step.kind is not m.ServerHello:
            return None
        self.fitter.flaws = step.flaws
        retry = self.fitter.preface(step.message or self.composer.compose(step.kind))
        if retry:
            self.note("added a HelloRetryRequest: the client sent no share that we can use")
        return self._fitted(Step(self.side, type(retry), retry)) if retry else None

    def _fitted(self, step: Step) -> Step | None:
        kind = step.kind
        self.fitter.flaws = step.flaws
        message = self.fitter.fit(step.message or self.composer.compose(kind))
        if kind in self._owed:
            self._owed.remove(kind)
        elif _is_refusal(message):
            self._owed.clear()
        if message == _CLOSE:
            self._said_close = True
        elif kind is m.ApplicationData:
            self.data.sent()
        elif issubclass(kind, m.HandshakeMessage) and not self.conversation.is_settled:
            # What the peer said before this flight can no longer match a step after it.
            kept = (m.KeyUpdate, m.HelloRequest, m.NewSessionTicket)
            self._heard = Counter({k: n for k, n in self._heard.items() if k in kept})
        return step._replace(message=message) if message else None

    def _finish(self) -> Step | None:
        """The script is over: end the handshake if need be, stay as the data mode asks, close."""
        mode = self.data.mode
        if self.deviation and mode == "recorded":
            return self._close()
        if not self._is_quiet():
            return self._meanwhile()
        if self._peer_end is None and self.side not in self.conversation.ended:
            if mode in ("echo", "open"):
                self.awaiting = f"the {self.peer} to close"
                return None
            if mode == "brief" and not self.data.received and not self.impatient:
                self.state = "listening"
                return None
        return self._close()

    def _close(self) -> Step | None:
        if not self._said_close and (self.says_close or self._peer_end):
            return self._fitted(Step(self.side, m.Alert, _CLOSE))
        self.state = "closed" if self._peer_end else "closing"
        return None

    def peer_gone(self) -> None:
        """The peer has ended its stream without an alert."""
        if self.state == "waiting" and not self._peer_end:
            self.conversation.ended[self.peer] = _CLOSE
            self.note(f"the {self.peer} sent no close_notify")
        self.impatient = True


def _is_refusal(message: m.Message | None) -> bool:
    return isinstance(message, m.Alert) and (message.fatal or message.reason == "no_renegotiation")


def _compare_choice(recorded: m.ServerHello, live: m.ServerHello) -> None:
    for names, alert, option, ours, theirs in (
        (VERSIONS, "protocol_version", "tls", recorded.selected_version, live.selected_version),
        (CIPHER_SUITES, "handshake_failure", "cipher", recorded.cipher_suite, live.cipher_suite),
    ):
        if ours != theirs:
            text = f"recorded {names.name(ours)}, but the server chose {names.name(theirs)}"
            raise Refusal(alert, f"{text} (--{option} narrows the recorded offer)")
