"""Matching what a live peer says with the steps that a script has for it.

A peer has to send the recorded data and refusals, and to start each renegotiation or post-handshake
authentication that the recorded peer started. A server also has to choose the recorded version and
suite. In all else the order tables decide whether one of its steps is still to be waited for.
"""

from collections import Counter
from collections.abc import Iterable

from tlsreplay.double.script.log import ConnectionLog
from tlsreplay.double.script.script import ConnectionScript
from tlsreplay.endpoint.plugs import FatalAlert
from tlsreplay.endpoint.script import Step, is_refusal, kind_of
from tlsreplay.protocol.conversation import Conversation
from tlsreplay.protocol.keys.secrets import Epoch
from tlsreplay.sides import Side
from tlsreplay.transport.events import Event
from tlsreplay.wire import messages as m
from tlsreplay.wire.registry import CIPHER_SUITES, VERSIONS

# Once the handshake is over, nothing makes a peer send these, but a script waits for them.
_HANDSHAKE_STARTS = (m.ClientHello, m.HelloRequest, m.CertificateRequest)
# A peer that sends one of these may still be about to refuse.
_NO_SIGN_OF_ACCEPTING = (m.ChangeCipherSpec, m.NewSessionTicket, m.KeyUpdate)


class PeerProgress:
    """How far the peer has got in the script. It reads steps, and never changes the queue."""

    def __init__(
        self, peer: Side, conversation: Conversation, script: ConnectionScript, log: ConnectionLog
    ) -> None:
        self.peer, self.conversation, self.log = peer, conversation, log
        self.data, self.recorded_server_hello = script.data, script.server_hello
        self._unmatched: Counter[type[m.Message]] = Counter()  # received, but matched with no step
        self._early = bytearray()
        self._declined = False  # a no_renegotiation has come, and is not yet matched
        self._prompted = False  # we have asked for a renegotiation

    @property
    def closing_alert(self) -> m.Alert | None:
        """The peer's close_notify or fatal alert."""
        return self.conversation.ended.get(self.peer)

    def received(self, event: Event, upcoming: Iterable[Step]) -> None:
        message, h = event.message, self.conversation.handshake
        end = m.EndOfEarlyData if h.transport.has_end_of_early_data else m.Finished
        if isinstance(message, end) and h.early_data_accepted and self._early:
            self._received_data(bytes(self._early))  # only now is it sure to have been accepted
            self._early.clear()
        if isinstance(message, m.ApplicationData):
            if event.fragments[0].record.epoch is Epoch.EARLY:
                self._early += message.data
            else:
                self._received_data(message.data)
        elif isinstance(message, m.Alert):
            if is_refusal(message):
                self._received_refusal(message, upcoming)
        else:
            self._unmatched[kind_of(message)] += 1
            if isinstance(message, m.ServerHello) and self.recorded_server_hello and not h.previous:
                _compare_choice(self.recorded_server_hello, message, h.transport.name)

    def _received_data(self, data: bytes) -> None:
        if wrong := self.data.receive(data):
            self.log.deviate(wrong)

    def we_sent(self, kind: type[m.Message]) -> None:
        if kind is m.ApplicationData:
            self.data.sent()
        elif kind is m.HelloRequest:
            self._prompted = True
        elif issubclass(kind, m.HandshakeMessage) and not self.conversation.between_handshakes:
            # What the peer said before this flight can no longer match a step after it.
            self._unmatched = Counter({m.HelloRequest: self._unmatched[m.HelloRequest]})
            self._prompted = False

    def waits_for(self, step: Step) -> bool:
        """Whether the script must stop at this step of the peer's. If not, the step is done.

        A step of data never stops it: `DataExchange` is told to expect those bytes, and the runner
        holds back our next reply until they have come.
        """
        conversation, kind, message = self.conversation, step.kind, step.message
        if step.is_undecrypted:
            due = conversation.cursor.due
            return bool(due and due.sender == self.peer)
        if isinstance(message, m.ApplicationData):
            self.data.expect(len(message.data))
            return False
        if isinstance(message, m.Alert):
            return is_refusal(message) and self._waits_for_refusal(message)
        self.log.awaiting = f"the {self.peer}'s {kind.__name__}"
        if self._unmatched[kind]:
            self._unmatched[kind] -= 1
            return False
        if step.breaks_rule:
            return False  # nobody is held to a mistake
        if conversation.cursor.admits(self.peer, kind):
            return True
        if step.after_handshake and kind in _HANDSHAKE_STARTS:
            return self._waits_for_handshake_start(kind)
        if kind is m.Certificate and conversation.requests:
            return True
        return conversation.cursor.lies_ahead(self.peer, kind)

    def has_started(self, step: Step) -> bool:
        """Whether a step starts a later handshake, and the peer has already sent it."""
        return (
            step.sender == self.peer
            and step.kind in _HANDSHAKE_STARTS
            and self._unmatched[step.kind] > 0
        )

    def _waits_for_handshake_start(self, kind: type[m.Message]) -> bool:
        if not self.conversation.between_handshakes:
            return True
        if self.data.is_ahead and not self._prompted:
            self.log.deviate(f"the {self.peer} went on with its data, and sent no {kind.__name__}")
            return False
        return self.conversation.admits(self.peer, kind)

    def _received_refusal(self, alert: m.Alert, upcoming: Iterable[Step]) -> None:
        own = (step.message for step in upcoming if step.sender == self.peer)
        recorded = next((a for a in own if isinstance(a, m.Alert) and is_refusal(a)), None)
        if recorded != alert:
            instead = f", not {recorded.reason}" if recorded else ""
            self.log.deviate(f"the {self.peer} sent the alert {alert.reason}{instead}")
        elif not alert.fatal:
            self._declined = True

    def _waits_for_refusal(self, alert: m.Alert) -> bool:
        self.log.awaiting = f"the alert {alert.reason}"
        if self._declined:
            self._declined = False
            return False
        if went_on := [kind for kind in +self._unmatched if kind not in _NO_SIGN_OF_ACCEPTING]:
            name = went_on[0].__name__
            self.log.deviate(f"the {self.peer} sent {name}, not the alert {alert.reason}")
            if self.data.mode == "recorded":
                self.data.mode = "until silence"  # let it see where accepting leads
            return False
        if self.closing_alert and not alert.fatal:  # RFC 5246 §7.4.1.1 lets it ignore the request
            self.log.note(f"the {self.peer} declined to renegotiate by closing, with no alert")
            return False
        return True


def _compare_choice(recorded: m.ServerHello, live: m.ServerHello, transport: str) -> None:
    if recorded.selected_version != live.selected_version:
        ours, theirs = (VERSIONS.name(hello.selected_version) for hello in (recorded, live))
        alert, option = "protocol_version", f"--{transport}"
    elif recorded.cipher_suite != live.cipher_suite:
        ours, theirs = (CIPHER_SUITES.name(hello.cipher_suite) for hello in (recorded, live))
        alert, option = "handshake_failure", f"--cipher {ours}"
    else:
        return
    raise FatalAlert(
        alert, f"recorded {ours}, but the server chose {theirs} ({option} narrows the offer)"
    )
