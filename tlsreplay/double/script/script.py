"""What a double is to send and expect on one connection, from a recording or a profile."""

from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain
from typing import NamedTuple

from tlsreplay.double.options import Handler
from tlsreplay.double.profile import Profile
from tlsreplay.double.script import answers, builtin
from tlsreplay.double.script.choices import PeerChoices
from tlsreplay.double.script.data import DataExchange, Mode
from tlsreplay.double.script.overrides import overridden
from tlsreplay.endpoint.script import CLOSE, RecordedSteps, SkippedEarlyData, Step
from tlsreplay.protocol.conversation import Conversation
from tlsreplay.sides import CLIENT, SERVER, Side, peer_of
from tlsreplay.wire import messages as m


class ConnectionScript(NamedTuple):
    steps: list[Step]  # of both sides
    later: Iterator[Step]  # drawn one at a time, once `steps` are done
    data: DataExchange
    notes: list[str]  # what is known beforehand to differ from the recording
    sends_close_notify: bool = True
    server_hello: m.ServerHello | None = None  # whose version and suite a client must get
    client_has_certificate: bool = True
    issues_session: bool = False  # so that the next connection can resume, as recorded
    resends_early_data: bool = False  # the recorded server took it, and so will wait for it
    peer_choices: PeerChoices | None = None  # the recorded peer's


def builtin_script(side: Side, profile: Profile, conversation: Conversation) -> ConnectionScript:
    opening = builtin.client_steps if side == CLIENT else builtin.server_steps
    greeting = profile.starttls.first_request if profile.starttls else builtin.GREETING
    data, closing = _default_data(side, profile.data, profile, greeting, conversation)
    return ConnectionScript([], chain(opening(profile, conversation), closing), data, [])


def script_from_recording(
    side: Side, profile: Profile, recorded: RecordedSteps
) -> ConnectionScript:
    h, report, mode = recorded.handshake, recorded.analysis.report, profile.data
    steps = overridden(side, profile, recorded, list(_live_steps(side, recorded)))
    theirs = [s for s in steps if s.sender != side and s.kind is m.ApplicationData]
    early = _joined(step for step in theirs if step.is_early_data)
    script = ConnectionScript(
        steps,
        iter(()),
        DataExchange(mode, _joined(theirs), len(early), handler=_handler(mode, profile)),
        list(_notes_on_wrong_proofs(side, recorded)),
        server_hello=h.get(SERVER, m.ServerHello) if side == CLIENT else None,
        client_has_certificate=any(
            s.sender == CLIENT and s.kind is m.CertificateVerify for s in steps
        ),
        issues_session=side == SERVER and recorded.offers_session,
        resends_early_data=h.early_data_accepted,
    )
    if recorded.is_whole:
        return script._replace(
            sends_close_notify=mode != "recorded" or any(step.message == CLOSE for step in steps),
            peer_choices=PeerChoices(e.event for e in recorded.entries if e.sender != side),
        )
    # A client may wait for a reply, and the recorded one is not known.
    mode = "recorded" if mode == "any" else mode
    data, closing = _default_data(side, mode, profile, b"", recorded.analysis.conversation)
    why = "its secrets are unknown" if report.outcome == "unknown" else "it ends early"
    notes = [f"the recording is followed as far as it can be read; {why}, so the rest is made up"]
    if data.mode == "echo":
        notes.append("application data is echoed")
    return script._replace(
        steps=[step for step in steps if step.kind is not m.ApplicationData or step.breaks_rule],
        later=iter(closing),
        data=data,
        notes=notes + script.notes,
    )


def _live_steps(side: Side, script: RecordedSteps) -> Iterator[Step]:
    """The recorded steps, without those that are the live peer's to decide.

    It updates its keys when it likes, and we answer when it does. Rejected early data is lost.
    Of a hello with ECH the inner one is kept, and the outer one is made anew.
    """
    asked = False
    for step in script.steps:
        if step.kind is SkippedEarlyData:
            continue
        if step.inner and isinstance(step.message, m.ClientHello):
            inner = step.inner.encoded.expanded(step.message).converted(m.ClientHello)
            step = step._replace(message=inner, inner=None)
        if isinstance(step.message, m.KeyUpdate) and not step.breaks_rule:
            if step.sender != side:
                asked = asked or bool(step.message.request_update)
                continue
            if asked and not step.message.request_update:
                asked = False
                continue
        if step.sender == side or not step.is_early_data or script.handshake.early_data_accepted:
            yield step


def _joined(steps: Iterable[Step]) -> bytes:
    return b"".join(step.message.encode() for step in steps if step.message)


def _notes_on_wrong_proofs(side: Side, script: RecordedSteps) -> Iterator[str]:
    for step in script.steps:
        if step.sender == side and step.wrong_proof:
            yield f"the proof in {step.kind.__name__} is wrong, as it is in the recording"


def _handler(mode: Mode, profile: Profile) -> Handler | None:
    return partial(answers.answer, profile) if mode == "answer" else profile.handler


def _default_data(
    side: Side, mode: Mode, profile: Profile, greeting: bytes, conversation: Conversation
) -> tuple[DataExchange, Iterable[Step]]:
    """With no recorded data, a client sends its requests and a server echoes or replies."""
    if side == CLIENT and mode == "answer":
        return DataExchange("await reply"), _request(profile, conversation)
    if mode not in ("recorded", "any"):
        return DataExchange(mode, handler=_handler(mode, profile)), []
    if side == CLIENT:
        turns = _turns(side, profile.send or (greeting,))
        return DataExchange("until silence", whole=bool(profile.send)), turns
    if profile.send:
        return DataExchange("any"), _turns(side, profile.send)
    if profile.starttls and mode == "recorded":
        return DataExchange("handler", handler=profile.starttls.answer), []
    return DataExchange("echo" if mode == "recorded" else "until close"), []


def _request(profile: Profile, conversation: Conversation) -> Iterator[Step]:
    """It is drawn once the application protocol is known."""
    yield builtin.say(CLIENT, answers.request(profile, conversation.first.alpn))


def _turns(side: Side, texts: Iterable[bytes]) -> Iterator[Step]:
    """Each text waits for some data from the peer, but for a client's first."""
    for number, text in enumerate(texts):
        if side == SERVER or number:
            yield Step(peer_of(side), m.ApplicationData, m.ApplicationData(b"?"))
        if text or side == SERVER:
            yield builtin.say(side, text)
