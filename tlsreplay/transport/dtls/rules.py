"""DTLS's own rules for records and messages.

A rule for a message sees the handshake as it stood before that message.
"""

import re

from tlsreplay.crypto.suites import suite_of
from tlsreplay.protocol.keys.secrets import Epoch
from tlsreplay.protocol.problems import Problem, Problems, broken, note, unchecked
from tlsreplay.protocol.rules import permitted
from tlsreplay.protocol.state import Handshake, Transport
from tlsreplay.sides import CLIENT, SERVER, Side, peer_of
from tlsreplay.transport.events import Event, ReceivedRecord
from tlsreplay.wire import extensions as ext
from tlsreplay.wire import messages as m
from tlsreplay.wire import registry
from tlsreplay.wire.extensions import Extensible
from tlsreplay.wire.registry import (
    CONNECTION_ID_USAGES,
    SRTP_PROFILES,
    TLS11,
    TLS12,
    TLS13,
    VERSIONS,
    DtlsVersion,
)

_STUN = re.compile(rb"(?s)[\0-\3]...\x21\x12\xa4\x42")
_SRTP = range(128, 192)  # its first byte


def other_protocol(h: Handshake, datagram: bytes) -> str | None:
    """WebRTC sends these between the same two ports (RFC 7983 §7)."""
    if _STUN.match(datagram):
        return "STUN"
    return "SRTP" if datagram[0] in _SRTP and h.server_extensions.has("use_srtp") else None


def connection_id(h: Handshake, sender: Side) -> bytes:
    """What the hellos tell a side to put in its encrypted records (RFC 9146 §3)."""
    servers, clients = h.server_hello.get(ext.CONNECTION_ID), h.client_hello.get(ext.CONNECTION_ID)
    if servers is None or clients is None:
        return b""
    return servers if sender == CLIENT else clients


def content(h: Handshake, sender: Side, record: ReceivedRecord) -> Problem | None:
    """Why an open record cannot be read any further."""
    content_type, is_clear = record.plain.content_type, record.epoch is Epoch.PLAINTEXT
    name = registry.DTLS_CONTENT_TYPES.name(content_type)
    match content_type:
        case registry.HANDSHAKE:
            return None if record.plain.data else broken("record-empty", None, "is empty")
        case registry.CHANGE_CIPHER_SPEC if not h.is_tls13:
            return None
        case registry.ACK if h.is_tls13 or not h.version:
            return None
        case registry.ALERT | registry.APPLICATION_DATA | registry.HEARTBEAT:
            has_keys = h.previous or h.has_finished(sender)
            if is_clear and (has_keys or content_type == registry.APPLICATION_DATA):
                return broken("record-epoch", None, "is in the clear")
            is_data = content_type == registry.APPLICATION_DATA
            if is_data and has_keys and record.epoch is Epoch.HANDSHAKE:
                return broken("record-epoch", None, "holds data under the handshake keys")
            return None
    if not is_clear and h.server_extensions.has_unknown_extension:
        return unchecked(f"holds the content type {name}, which may be an unsupported extension's")
    return broken("record-content-type", None, f"holds the content type {name}")


def version(h: Handshake, event: Event) -> Problems:
    """For a message that has been accepted. What is sent before a version is chosen has either."""
    chosen = h.version or (h.previous.version if h.previous else 0)
    is_early = event.name.endswith(
        ("ClientHello", "HelloVerifyRequest", "Alert", "duplicate record")
    ) and not (h.retry and isinstance(event.message, m.ClientHello))  # RFC 9147 §4
    right = [min(chosen, TLS12)] if chosen and not is_early else [TLS11, TLS12]
    for record, _, _ in event.fragments:
        if record.plain.version not in right:
            names = (VERSIONS.name(DtlsVersion(v)) for v in (record.plain.version, right[-1]))
            yield broken("record-version", None, "its record says {}, not {}".format(*names))
            return


def _check(h: Handshake, sender: Side, message: m.Message) -> Problems:
    match message:
        case m.ClientHello() if (request := h.get(SERVER, m.HelloVerifyRequest)) and not h.retry:
            yield from _second_hello(h.client_hello, request, message)
        case m.ClientHello() if _offers_only_dtls13(message):
            yield from dtls13_hello(message)
        case m.HelloVerifyRequest() if message.version not in (TLS11, TLS12):
            text = f"is {VERSIONS.name(message.version)}, not DTLSv1.0 or DTLSv1.2"
            yield broken("hello-verify-version", "version", text)
        case m.ServerHello():
            yield from _server_hello(h, message)
            yield from _srtp(h, message)
        case m.EncryptedExtensions():
            yield from _srtp(h, message)
        case m.NewConnectionId():
            if not connection_id(h, peer_of(sender)):
                yield broken(
                    "connection-id-update", None, f"the {sender} receives no connection id"
                )
            elif message.usage not in CONNECTION_ID_USAGES.names:
                yield broken("message-decodes", "usage", f"is {message.usage}, not 0 or 1")
        case m.RequestConnectionId() if not connection_id(h, sender):
            yield broken("connection-id-update", None, f"the {sender} sends no connection id")


def _second_hello(
    first: m.ClientHello, request: m.HelloVerifyRequest, second: m.ClientHello
) -> Problems:
    if second.cookie != request.cookie:
        yield broken("hello-verify-cookie", "cookie", "does not echo the HelloVerifyRequest's")
    changed = "differs from the ClientHello before the HelloVerifyRequest"
    for name in ("version", "random", "session_id", "cipher_suites", "compression_methods"):
        if getattr(first, name) != getattr(second, name):
            yield broken("hello-verify-parameters", name, changed)
    # That is legal, but no Finished covers the first hello, so nothing else would show damage.
    if first.without("padding").all_extensions != second.without("padding").all_extensions:
        yield note(changed, "extensions")


def _offers_only_dtls13(hello: m.ClientHello) -> bool:
    return set(hello.versions) == {TLS13}


def dtls13_hello(hello: m.ClientHello) -> Problems:
    """Why DTLS 1.3 cannot answer a hello that has come with no HelloVerifyRequest."""
    if hello.cookie:
        yield broken("legacy-cookie", "cookie", "must be empty for DTLS 1.3")


def _server_hello(h: Handshake, hello: m.ServerHello) -> Problems:
    offer, suite = h.client_hello, suite_of(hello.cipher_suite)
    if suite and suite.bulk and suite.bulk.algorithm == "ARC4":
        yield broken("dtls-suite", "cipher_suite", f"{suite.name} cannot be used with DTLS")
    request = h.get(SERVER, m.HelloVerifyRequest)
    if request and request.version == TLS12 and hello.selected_version == TLS11:
        text = "is DTLSv1.0, though the HelloVerifyRequest has DTLSv1.2"
        yield broken("hello-verify-version", "version", text)
    if hello.selected_version != TLS13:
        return
    if request:
        text = "selects DTLS 1.3 after a HelloVerifyRequest"
        yield broken("legacy-cookie", "extensions.supported_versions", text)
    elif not _offers_only_dtls13(offer):  # or it has been checked already
        yield from (problem.about(offer) for problem in dtls13_hello(offer))
    if hello.session_id and hello.session_id == offer.session_id:
        yield broken("dtls-session-id", "session_id", "echoes the ClientHello's")


def _srtp(h: Handshake, message: Extensible) -> Problems:
    offer, answer = h.client_hello.get(ext.USE_SRTP), message.get(ext.USE_SRTP)
    if not offer or not answer:
        return
    field = "extensions.use_srtp.profiles"
    if len(answer.profiles) > 1:
        yield broken("srtp-profile", field, f"names {len(answer.profiles)} profiles, not one")
    elif answer.profiles:
        chosen = answer.profiles[0]
        yield from permitted.among("srtp-profile", field, SRTP_PROFILES, chosen, offer.profiles)
    if answer.mki not in (b"", offer.mki):
        yield broken("srtp-mki", "extensions.use_srtp.mki", "is not the one that was offered")


DTLS = Transport(
    "dtls",
    b"dtls13",
    oldest_version=TLS11,  # as which DTLS 1.0 counts
    version_type=DtlsVersion,
    has_hello_verify_request=True,
    echoes_session_id=False,
    has_ech=False,
    has_compatibility_mode=False,
    has_end_of_early_data=False,
    has_datagrams=True,
    rules=_check,
)
