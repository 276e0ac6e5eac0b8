"""Rules for what is outside the order tables: alerts, tickets, key updates, heartbeats and data."""

from tlsreplay.keyring.keyring import Session
from tlsreplay.protocol.problems import Problem, Problems, broken, note
from tlsreplay.protocol.rules import client_hello, extensions
from tlsreplay.protocol.state import Handshake
from tlsreplay.sides import CLIENT, SERVER, Side, peer_of
from tlsreplay.wire import extensions as ext
from tlsreplay.wire import messages as m
from tlsreplay.wire.registry import ALERT_LEVELS, KEY_UPDATE_REQUESTS, TLS12, TLS13

_FLOOD = 256
_SEVEN_DAYS = 604_800
_ALWAYS_FATAL = {10, 20, 22, 30, 40, 47, 48, 49, 50, 51, 70, 71, 80, 86, 110, 113, 114, 120}
_RESERVED = ("decryption_failed", "no_certificate", "export_restriction")
_CLOSURE_ALERTS = ("close_notify", "user_canceled")
_NOT_ALLOWED_TO_SEND = 2


def alert(h: Handshake, sender: Side, message: m.Alert) -> Problems:
    reason = message.reason
    if message.level not in ALERT_LEVELS.names:
        yield broken("alert-level", "level", f"is {message.level}, neither warning nor fatal")
    elif message.fatal:
        if reason in ("close_notify", "no_renegotiation"):
            yield broken("alert-severity", "level", f"{reason} is always a warning")
        if sender == SERVER and isinstance(hello := h.traffic.last.get(CLIENT), m.ClientHello):
            is_taken = h.get(CLIENT, m.ClientHello) is hello or h.uses_inner_hello
            answers_hello = is_taken and not h.get(SERVER, m.ServerHello)
            found = client_hello.refused(h, message) if answers_hello else ()
            yield from (problem.about(h.client_hello) for problem in found)
    elif h.is_tls13 and reason not in _CLOSURE_ALERTS:
        yield _warned_of_error(message)
    elif message.description in _ALWAYS_FATAL:
        yield broken("alert-severity", "level", f"{reason} is always fatal")
    elif reason != "close_notify":
        yield note(f"warning {reason}")
    if h.traffic.warning_counts[sender] == _FLOOD:
        yield broken("warning-flood", None, f"follows {_FLOOD} warnings")
    if reason in _RESERVED and h.version >= TLS12:
        yield broken("alert-reserved", "description", f"{reason} may no longer be sent")


def _warned_of_error(message: m.Alert) -> Problem:
    text = f"{message.reason} is an error, but is sent as a warning"
    return broken("error-alert-fatal", "level", text)


def before_server_hello(h: Handshake, message: m.Message) -> Problems:
    """For a message that came before the version was chosen, once it is. No alert is a closure."""
    if isinstance(message, m.Alert):
        if h.is_tls13:
            yield _warned_of_error(message).about(message)
    elif isinstance(message, m.HelloRequest if h.version >= TLS13 else m.ChangeCipherSpec):
        text = f"comes before a ServerHello that is {'' if h.is_tls13 else 'not '}TLS 1.3"
        yield broken("message-order", None, text).about(message)


def change_cipher_spec(h: Handshake, sender: Side, message: m.ChangeCipherSpec) -> Problems:
    if message.type != 1:
        yield broken("change-cipher-spec-value", "type", f"is {message.type}, not 1")
    if h.traffic.change_cipher_specs[sender] == _FLOOD:
        yield broken("change-cipher-spec-flood", None, f"follows {_FLOOD} others in one handshake")


def after_first_server_message(h: Handshake, message: m.Message) -> Problems:
    """For each message of a TLS 1.3 server. An extension that we do not know may waive this."""
    first = h.retry or h.get(SERVER, m.ServerHello)
    if first and h.traffic.last.get(SERVER) is first and not first.has_unknown_extension:
        in_mode = h.transport.has_compatibility_mode and h.client_hello.session_id
        if in_mode and not isinstance(message, m.ChangeCipherSpec):
            text = f"follows the {first.name} with no ChangeCipherSpec between them"
            yield broken("compatibility-change-cipher-spec", None, text)


def ticket(h: Handshake, sender: Side, message: m.NewSessionTicket) -> Problems:
    if not h.is_tls13:
        return
    yield from extensions.in_message(message, "NST")
    if not message.ticket:
        yield broken("vector-length", "ticket", "holds 0 bytes, but needs at least 1")
    if message.ticket_lifetime > _SEVEN_DAYS:
        yield broken("ticket-lifetime", "ticket_lifetime", "is over seven days")
    for field in ("ticket_nonce", "ticket_age_add"):
        if getattr(message, field) in h.traffic.ticket_values:
            yield broken("ticket-unique", field, "is that of an earlier ticket")
    if h.request and not h.has_finished(CLIENT) and CLIENT not in h.undecrypted:
        text = "comes before the Finished of a client that was asked for a certificate"
        yield broken("ticket-before-authentication", None, text)


def offered_ticket(session: Session, index: int, psk: ext.PskIdentity) -> Problems:
    seconds = (psk.obfuscated_ticket_age - session.age_add) % (1 << 32) // 1000
    if session.lifetime is not None and seconds > (most := min(session.lifetime, _SEVEN_DAYS)):
        text = f"gives an age of {seconds} s, and the ticket's lifetime is {most} s"
        yield broken("ticket-age", f"extensions.pre_shared_key.identities.{index}", text)


def early_data(h: Handshake, session: Session, message: m.ApplicationData) -> Problems:
    """For each record of early data, once it is counted. Only a ticket states a limit."""
    size, most = h.traffic.early_bytes, session.max_early_data
    if session.is_ticket and size - len(message.data) <= most < size:
        text = f"makes {size} bytes of early data, and the ticket allows {most}"
        yield broken("early-data-size", None, text)


def key_update(h: Handshake, sender: Side, message: m.KeyUpdate) -> Problems:
    if message.request_update not in KEY_UPDATE_REQUESTS.names:
        text = f"is {message.request_update}, not 0 or 1"
        yield broken("key-update-value", "request_update", text)
    elif message.request_update and peer_of(sender) in h.traffic.owes_update - h.undecrypted:
        text = "asks again, before the last request is answered"
        yield broken("key-update-outstanding", "request_update", text)


def at_end(h: Handshake) -> Problems:
    """Data may cross a request for a key update, so only the end shows that none came."""
    for sender, data in h.traffic.data_while_owing.items():
        if sender not in h.undecrypted:
            text = f"follows a request for a KeyUpdate, which the {sender} never answers"
            yield broken("key-update-answered", None, text).about(data)


def after_warnings(h: Handshake) -> Problems:
    """In TLS 1.3 no side goes on after an alert of any level. Datagrams have no certain order."""
    if not h.is_tls13 or h.transport.has_datagrams:
        return
    for (sender, reason), message in h.traffic.after_warning.items():
        if reason == "user_canceled":
            text = "follows user_canceled, where close_notify is due"
            yield broken("user-canceled-closes", None, text).about(message)
        else:
            text = f"sent after the {sender}'s {reason} alert"
            yield broken("message-after-close", None, text).about(message)


def later_request(h: Handshake, session: Session | None) -> Problems:
    """For a CertificateRequest after the handshake, with the session that the server selected."""
    if session and not session.is_ticket and not h.has_certificate(SERVER):
        yield broken("post-handshake-auth-psk", None, "follows a handshake with an external PSK")


def heartbeat(h: Handshake, sender: Side, message: m.Heartbeat) -> Problems:
    peer, agreed = peer_of(sender), h.previous if h.previous and not h.version else h
    if message.data[:1] == b"\2":
        unanswered = message.payload in h.traffic.heartbeats[peer] or peer in h.undecrypted
        if not unanswered:
            yield broken("heartbeat-response", None, "copies no well-formed request")
    elif message.payload is None:
        text = "its payload_length leaves no room for 16 bytes of padding"
        yield broken("heartbeat-length", None, text)
    elif not message.is_request:
        yield broken("heartbeat-type", None, f"its type is {message.data[0]}, not 1 or 2")
    elif h.traffic.heartbeats[sender] and not (h.transport.has_datagrams or peer in h.undecrypted):
        yield broken("heartbeat-in-flight", None, "comes before the last request is answered")
    hello = agreed.client_hello if peer == CLIENT else agreed.server_extensions
    if message.is_request and hello.get(ext.HEARTBEAT) == _NOT_ALLOWED_TO_SEND:
        yield broken("heartbeat-allowed", None, f"the {peer} allows no requests")
