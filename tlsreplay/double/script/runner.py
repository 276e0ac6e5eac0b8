"""Following a script with a live peer, which may legally do things another way.

The order tables decide what can be sent when. A step that has no place with this peer is left
out, a default stands in for a required message that the script lacks, and both are noted.
"""

from base64 import b64encode
from collections import deque
from collections.abc import Callable, Iterable

from tlsreplay.double.negotiate.negotiator import Negotiator
from tlsreplay.double.script.choices import PeerChoices
from tlsreplay.double.script.peer import PeerProgress
from tlsreplay.double.script.script import ConnectionScript
from tlsreplay.endpoint.plugs import FatalAlert, StepSource
from tlsreplay.endpoint.script import CLOSE, BrokenRecord, Step, is_refusal, kind_of
from tlsreplay.protocol.rules.certificates import ocsp_response_in
from tlsreplay.sides import CLIENT, SERVER, peer_of
from tlsreplay.transport.events import Event
from tlsreplay.wire import extensions as ext
from tlsreplay.wire import messages as m

_ECH_REQUIRED = m.Alert.named("ech_required")


class ScriptRunner(StepSource):
    """The one owner of a connection's queue of steps."""

    def __init__(self, script: ConnectionScript, negotiator: Negotiator) -> None:
        self.script, self.data, self.negotiator = script, script.data, negotiator
        self.side, self.peer = negotiator.side, peer_of(negotiator.side)
        self.conversation, self.log = negotiator.conversation, negotiator.log
        self.needs_certificate = self.side == SERVER and negotiator.profile.client_auth
        self.check_certificate: Callable[[list[bytes]], None] | None = None  # raises FatalAlert
        self.check_status: Callable[[list[bytes], bytes], None] | None = None  # as does this
        self._queue = deque(script.steps)
        self._progress = PeerProgress(self.peer, self.conversation, script, self.log)
        self._peer_choices = PeerChoices()
        self._has_waited_briefly = False  # the peer has had its chance to reply
        self._owes_update = self._owes_hello = self._sent_close = False
        self._owes_change_cipher_spec = self._skips_change_cipher_spec = False
        self._owes_ticket = script.issues_session
        self.waits_for_close = False  # nothing else is left of the script
        self._last_default: object = None
        self._early_data: list[Step] = []  # to be sent again, if the server does not take it

    def enqueue(self, steps: Iterable[Step]) -> None:
        self._queue += steps

    def example(self, kind: type[m.Message]) -> m.Message | None:
        return self.negotiator.example(kind)

    # What the peer does

    def received(self, event: Event) -> None:
        message, h = event.message, self.conversation.handshake
        self._peer_choices.add(event)
        self._progress.received(event, self._queue)
        if self.conversation.abandoned and isinstance(message, m.HandshakeMessage):
            reason = f"the {self.peer} went on with {message.name}, after a hello that is not legal"
            raise FatalAlert("internal_error", reason)
        if isinstance(message, m.HelloRequest):
            self._owes_hello = self.conversation.between_handshakes  # RFC 5246 §7.4.1.1
        elif isinstance(message, m.KeyUpdate) and message.request_update:
            self._owes_update = True
        elif kind_of(message) is m.Certificate and (sent := h.get(self.peer, m.Certificate)):
            self._received_chain([entry.cert_data for entry in sent.certificate_list])
        sent = h.get(self.peer, m.Certificate)
        response = ocsp_response_in(sent if sent and kind_of(message) is m.Certificate else message)
        if self.check_status and sent and response:
            self.check_status([entry.cert_data for entry in sent.certificate_list], response)
        unanswered = h.request and not h.get(CLIENT, m.Certificate)
        if unanswered and isinstance(message, m.ClientKeyExchange):  # SSLv3 allows that
            self._received_chain([])

    def _received_chain(self, chain: list[bytes]) -> None:
        if chain and self.check_certificate:
            self.check_certificate(chain)
        elif not chain and self.needs_certificate:
            tls13 = self.conversation.handshake.is_tls13
            alert = "certificate_required" if tls13 else "handshake_failure"
            raise FatalAlert(alert, "the client sent no certificate")
        elif bool(chain) != self.script.client_has_certificate and self.side == SERVER:
            self.log.note(f"the client sent {'a' if chain else 'no'} certificate")

    def peer_is_silent(self) -> None:
        self._has_waited_briefly |= self.state == "waiting briefly"
        self.data.peer_may_send_more = False

    def peer_is_gone(self) -> None:
        if (
            self.state in ("waiting", "waiting for a pause")
            and not self._progress.closing_alert
            and not self._is_aborted
        ):
            self.conversation.report_end_of_stream(self.peer)
            self.log.note(f"the {self.peer} sent no close_notify")
        self._has_waited_briefly, self.data.peer_may_send_more = True, False

    def closed_too_soon(self, awaited: str) -> None:
        self.log.deviate(f"the {self.peer} closed the connection while we waited for {awaited}")

    def legal_differences(self) -> list[str]:
        """What the peer chose to do otherwise than in the recording."""
        recorded = self.script.peer_choices
        ways = self._peer_choices.unlike(recorded) if recorded else ()
        return [f"the {self.peer} {way}" for way in ways]

    # What we send

    def next(self) -> Step | None:
        if self._is_aborted:
            self.state = "closed" if self._progress.closing_alert else "closing"
            return None
        self.state, self.waits_for_close = "waiting", False
        if step := self._take_owed_answer():
            return step
        while step := self._head():
            if (
                self._progress.waits_for(step)
                if step.sender == self.peer
                else self._holds_back(step)
            ):
                if self._bring_forward():
                    continue
                return self._reply() or self._required_step()
            if step.sender == self.peer or not self._decide_to_send(step):
                self._queue.popleft()
            elif retry := self._retry_before(step):
                return retry
            elif adapted := self._adapted(self._queue.popleft()):
                return adapted
        return self._reply() or self._finish()

    def _head(self) -> Step | None:
        """The next step of either side. There is none once the peer has left the script."""
        if self.log.deviation:
            self._queue.clear()
        elif not self._queue and (step := next(self.script.later, None)):
            self._queue.append(step)
        return self._queue[0] if self._queue else None

    def _bring_forward(self) -> bool:
        """If the peer starts a handshake that the script has after some data, play that first."""
        queue = self._queue
        start = _first(queue, lambda step: step.kind not in (m.ApplicationData, m.NewSessionTicket))
        if not 0 < start < len(queue) or not self._progress.has_started(queue[start]):
            return False
        steps = list(queue)
        end = start + _first(
            steps[start:], lambda s: s.kind is m.ApplicationData or s.message == CLOSE
        )
        self.log.note(f"the {self.peer} sent {steps[start].kind.__name__} sooner than recorded")
        self._queue = deque([*steps[start:end], *steps[:start], *steps[end:]])
        return True

    @property
    def _is_aborted(self) -> bool:
        return any(alert.fatal for alert in self.conversation.ended.values())

    @property
    def _is_established(self) -> bool:
        """Whether we may send what is no part of a handshake."""
        return self.conversation.between_handshakes and self.side not in self.conversation.ended

    def _take_owed_answer(self) -> Step | None:
        """An answer that the peer has a right to, whatever the script says."""
        h = self.conversation.handshake
        if self._owes_change_cipher_spec:
            self._owes_change_cipher_spec, self._skips_change_cipher_spec = False, bool(self._queue)
            return Step(self.side, m.ChangeCipherSpec, m.ChangeCipherSpec())
        if self.negotiator.staples and self._may_add(m.CertificateStatus):
            return self._adapted(Step(self.side, m.CertificateStatus))
        if not self._is_established:
            return None
        is_rejected = self.side == CLIENT and h.is_ech_rejected
        if is_rejected and all(step.message != _ECH_REQUIRED for step in self._queue):
            self.log.deviate(_rejection(h.server_extensions.get(ext.RETRY_CONFIGS)))
            return Step(self.side, m.Alert, _ECH_REQUIRED)  # RFC 9849 §6.1.6
        if self._owes_update:  # RFC 8446 §4.6.3
            self._owes_update = False
            return Step(self.side, m.KeyUpdate, m.KeyUpdate())
        if self._early_data and not h.early_data_accepted:
            self.log.note("sent the early data after the handshake: it was not taken as 0-RTT")
            return self._early_data.pop(0)._replace(epoch=None)
        if self._owes_hello and not self._will_answer(m.ClientHello):
            return self._default(m.ClientHello)
        asked = self.side == CLIENT and self.conversation.requests
        if asked and not self._will_answer(m.Certificate):
            return self._default(m.Certificate)
        if self._owes_ticket and h.is_tls13 and not h.resumed:
            self._owes_ticket = False
            return self._default(m.NewSessionTicket)
        return None

    def _may_add(self, kind: type[m.Message]) -> bool:
        """Whether an optional message has its place now, and the script has none."""
        return self.conversation.admits(self.side, kind) and not self._will_answer(kind)

    def _will_answer(self, kind: type[m.Message]) -> bool:
        own = (step for step in self._queue if step.sender == self.side and not self.log.deviation)
        return any(step.kind is kind or is_refusal(step.message) for step in own)

    def _reply(self) -> Step | None:
        if self._progress.closing_alert:
            self.data.peer_may_send_more = False
        if self.data.mode == "answer" and (self._queue or self.conversation.requests):
            return None  # a client that has its answer would not stay for the rest of the script
        reply = self._is_established and self.data.take_reply()
        return Step(self.side, m.ApplicationData, m.ApplicationData(reply)) if reply else None

    def _holds_back(self, step: Step) -> bool:
        """Whether something else has to happen before our own step."""
        conversation, kind = self.conversation, step.kind
        if step.is_undecrypted:
            due = conversation.cursor.due
            return bool(due and due.sender == self.side)
        if step.is_early_data or kind is BrokenRecord:
            return False
        if issubclass(kind, m.ServerHello) and not conversation.handshake.messages:
            return True  # even one that was out of turn needs a hello to answer
        if self._answers_request(step):
            return not conversation.between_handshakes
        if step.after_handshake and not step.breaks_rule:
            if not self._has_all_due():
                return True
        elif kind is m.ApplicationData and not step.breaks_rule:
            return not conversation.between_handshakes and not conversation.admits(self.side, kind)
        if step.is_illegal_as_a_whole or conversation.admits(self.side, kind):
            return False
        return conversation.cursor.lies_ahead(self.side, kind)

    def _answers_request(self, step: Step) -> bool:
        """Whether the server has asked for this step. It may hold back its data until it has it."""
        if step.kind is m.Certificate:
            return self.side == CLIENT and bool(self.conversation.requests) and step.after_handshake
        return self._owes_hello and (step.kind is m.ClientHello or is_refusal(step.message))

    def _has_all_due(self) -> bool:
        """Whether no handshake is under way, and all that the peer had to send has come.

        If not, it records what we are waiting for.
        """
        if due := self.conversation.cursor.due:
            self.log.awaiting = str(due)
        elif self.side == SERVER and self.conversation.requests:
            self.log.awaiting = "the client's Certificate"
        elif missing := self.data.missing(peer_closed=self._progress.closing_alert is not None):
            self.log.awaiting = missing
        elif self.data.peer_may_send_more and not self._progress.closing_alert:
            self.state = "waiting for a pause"
        else:
            return True
        return False

    def _decide_to_send(self, step: Step) -> bool:
        """Whether our step has a place with this peer. What is left out is noted."""
        conversation, kind = self.conversation, step.kind
        if step.is_undecrypted:
            return False
        if step.is_early_data:
            if self.script.resends_early_data:
                self._early_data.append(step)
            return conversation.keys.early is not None
        if (
            kind is m.ApplicationData
            and self._progress.closing_alert
            and self.data.peer_wants_no_reply
        ):
            return False
        if step.message == CLOSE or kind is m.ApplicationData:
            return not self.data.replies_live
        if kind is m.ChangeCipherSpec and self._skips_change_cipher_spec:
            self._skips_change_cipher_spec = False  # it was sent after the HelloRetryRequest
            return False
        before_any_hello = self.side == SERVER and not conversation.handshake.version
        if kind is m.ChangeCipherSpec and before_any_hello and not step.breaks_rule:
            return False  # it went with a HelloRetryRequest that was left out
        if step.is_illegal_as_a_whole or conversation.admits(self.side, kind):
            return True
        if kind not in (m.ChangeCipherSpec, m.Finished):
            self.log.note(f"left out {kind.__name__}: it has no place in this handshake")
        return False

    def _required_step(self) -> Step | None:
        """The message that the handshake requires of us while the script waits, if any."""
        if self._progress.closing_alert:
            self.closed_too_soon(self.log.awaiting)
            return self._close()
        h, due = self.conversation.handshake, self.conversation.cursor.due
        head = self._queue[0] if self._queue else None
        sent_early_data = self.side == SERVER and h.traffic.early_records and not h.is_tls13
        if sent_early_data and due and due.sender == CLIENT and h.version:
            raise FatalAlert("unexpected_message", "the client sent data before the handshake")
        would_replace_hello = self.side == CLIENT and not self.conversation.first.messages
        if self.conversation.abandoned or would_replace_hello:
            self.log.awaiting = f"the {self.peer} to react"
            return None
        if not due or (head and head.sender == self.peer and head.kind is m.Alert):
            return None  # nothing is due, or the script expects the peer's alert next
        if due.sender == self.side:
            return self._default(due.kind)
        self.log.awaiting = str(due)
        return None

    def _default(self, kind: type[m.Message]) -> Step | None:
        cursor = self.conversation.cursor
        place = kind, cursor, cursor.position, len(self.conversation.requests)
        if place == self._last_default:
            raise FatalAlert("internal_error", f"the handshake does not get past {kind.__name__}")
        self._last_default = place
        self.log.note(f"made up {kind.__name__}")
        step = Step(self.side, kind)
        return self._retry_before(step) or self._adapted(step)

    def _retry_before(self, step: Step) -> Step | None:
        if not (retry := self.negotiator.retry_before(step)):
            return None
        if isinstance(retry, m.ServerHello):
            self.log.note("added a HelloRetryRequest: the client sent no share that we can use")
        h = self.conversation.handshake
        in_compatibility_mode = h.transport.has_compatibility_mode and h.client_hello.session_id
        self._owes_change_cipher_spec = bool(in_compatibility_mode)  # RFC 8446 §D.4
        return self._adapted(Step(self.side, type(retry), retry))

    def _adapted(self, step: Step) -> Step | None:
        message = self.negotiator.message_for(step)
        if step.kind is m.ClientHello or is_refusal(message):
            self._owes_hello = False
        self._sent_close |= message == CLOSE
        self._progress.we_sent(step.kind)
        return self.negotiator.with_ech(step._replace(message=message)) if message else None

    def _finish(self) -> Step | None:
        """The script is over: end the handshake if need be, stay as the data mode asks, close."""
        if self.log.deviation and self.data.mode == "recorded":
            return self._close()
        if not self._has_all_due():
            return self._required_step()
        if not self.conversation.ended:
            if self.data.waits_for_close:
                self._wait_for_close()
                return None
            if self.data.may_get_reply and not self._has_waited_briefly:
                self.state = "waiting briefly"
                return None
        return self._close()

    def _wait_for_close(self) -> None:
        self.log.awaiting, self.waits_for_close = f"the {self.peer} to close", True

    def _close(self) -> Step | None:
        owes_close = self.script.sends_close_notify or self._progress.closing_alert
        if self.conversation.first.messages and owes_close and not self._sent_close:
            return self._adapted(Step(self.side, m.Alert, CLOSE))
        if self.data.has_answered and not self._progress.closing_alert:
            # How it closes tells whether it took the answer, so a slow one has to be waited for.
            self._wait_for_close()
        else:
            self.state = "closed" if self._progress.closing_alert else "closing"
        return None


def _rejection(retry_configs: bytes | None) -> str:
    if not retry_configs:
        return "the server rejected ECH, and sent no retry_configs"
    return f"the server rejected ECH; its retry_configs are {b64encode(retry_configs).decode()}"


def _first(steps: deque[Step] | list[Step], test: Callable[[Step], bool]) -> int:
    return next((index for index, step in enumerate(steps) if test(step)), len(steps))
