"""The scripts of the built-in client and server.

They list only what is optional: the ScriptRunner supplies what else the handshake requires. Each
step is drawn once the one before is done, so it can depend on what was negotiated.
"""

from collections.abc import Iterator

from tlsreplay.double.profile import Profile
from tlsreplay.endpoint.plugs import FatalAlert
from tlsreplay.endpoint.script import Step
from tlsreplay.protocol.conversation import Conversation
from tlsreplay.protocol.keys.secrets import Epoch
from tlsreplay.sides import CLIENT, SERVER, Side
from tlsreplay.wire import messages as m
from tlsreplay.wire.registry import KEY_UPDATE_REQUESTS, SSL3

GREETING = b"hello\n"


def say(side: Side, data: bytes) -> Step:
    return Step(side, m.ApplicationData, m.ApplicationData(data), after_handshake=True)


def client_steps(profile: Profile, conversation: Conversation) -> Iterator[Step]:
    yield Step(CLIENT, m.ClientHello)
    compatibility = [Step(CLIENT, m.ChangeCipherSpec)]  # RFC 8446 §D.4
    if not conversation.handshake.transport.has_compatibility_mode:
        compatibility.clear()
    if profile.early_data and conversation.keys.early:
        yield from compatibility
        compatibility.clear()
        yield Step(
            CLIENT, m.ApplicationData, m.ApplicationData(profile.early_data), epoch=Epoch.EARLY
        )
    yield Step(SERVER, m.ServerHelloDone)
    if conversation.handshake.version == SSL3 and conversation.handshake.request:
        yield Step(CLIENT, m.Certificate)  # which only there is optional
    yield Step(SERVER, m.Finished)
    if conversation.handshake.is_tls13:
        yield from compatibility
    yield from _actions(CLIENT, profile, conversation)


def server_steps(profile: Profile, conversation: Conversation) -> Iterator[Step]:
    yield Step(CLIENT, m.ClientHello)
    yield Step(SERVER, m.ServerHello)
    h = conversation.handshake
    if (
        h.is_tls13
        and h.client_hello.session_id
        and not h.retry
        and h.transport.has_compatibility_mode
    ):
        yield Step(SERVER, m.ChangeCipherSpec)
    asks = profile.client_auth or profile.request_cert or profile.srtp  # RFC 5764 §4.1
    if asks and "post-handshake-auth" not in profile.then and not h.resumed:
        yield Step(SERVER, m.CertificateRequest)
    yield Step(CLIENT, m.Finished)
    if h.is_tls13:
        yield from [Step(SERVER, m.NewSessionTicket)] * profile.tickets
    yield from _actions(SERVER, profile, conversation)


def _actions(side: Side, profile: Profile, conversation: Conversation) -> Iterator[Step]:
    for action in profile.then:
        if action == "post-handshake-auth" and side == CLIENT:
            continue
        if action == "key-update" and not profile.transport.has_key_update:
            continue  # the link makes it, with no message
        yield from action_steps(side, action, conversation)


def action_steps(side: Side, action: str, conversation: Conversation) -> Iterator[Step]:
    if conversation.handshake.is_tls13 == (action == "renegotiate"):
        needs = "TLS 1.2 or older" if action == "renegotiate" else "TLS 1.3"
        raise FatalAlert("internal_error", f"{action} needs {needs}")
    if action == "key-update":
        update = m.KeyUpdate(KEY_UPDATE_REQUESTS["update_requested"])
        yield Step(side, m.KeyUpdate, update, after_handshake=True)
    elif action == "post-handshake-auth":
        yield Step(SERVER, m.CertificateRequest, after_handshake=True)
    elif side == CLIENT:
        yield Step(CLIENT, m.ClientHello, after_handshake=True)
    else:
        yield Step(SERVER, m.HelloRequest, after_handshake=True)
        yield Step(CLIENT, m.ClientHello, after_handshake=True)
