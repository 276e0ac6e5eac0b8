"""Rules for Certificate and CertificateRequest. Trust is checked only on request, elsewhere."""

from collections.abc import Iterable
from itertools import pairwise

from tlsreplay.crypto import x509
from tlsreplay.crypto.signatures import scheme_of
from tlsreplay.errors import Unsupported
from tlsreplay.protocol.problems import Problems, broken, note
from tlsreplay.protocol.rules import extensions, permitted
from tlsreplay.protocol.rules.raw_keys import is_raw_key
from tlsreplay.protocol.state import Handshake
from tlsreplay.sides import CLIENT, SERVER, Side
from tlsreplay.wire import extensions as ext
from tlsreplay.wire import messages as m
from tlsreplay.wire.bodies import OCSP
from tlsreplay.wire.registry import (
    CERTIFICATE_COMPRESSION,
    STATUS_TYPES,
    TLS12,
    X509,
    is_grease,
)

_LIST = "certificate_list"


def certificate(h: Handshake, sender: Side, message: m.Certificate) -> Problems:
    if h.is_tls13 and not h.request_may_be_undecrypted(sender):
        yield from _answers(h.offer_to(sender), message)
    if not message.certificate_list:
        if sender == SERVER:
            yield broken("server-certificate-empty", _LIST, "is empty")
        return
    yield from _key(h, sender, message.certificate_list[0])
    if h.certificate_type(sender) == X509 and not is_raw_key(message.certificate_list[0]):
        yield from _chain(h, sender, [entry.cert_data for entry in message.certificate_list])


def _answers(asked: ext.Extensible, message: m.Certificate) -> Problems:
    if message.certificate_request_context != getattr(asked, "certificate_request_context", b""):
        field = "certificate_request_context"
        yield broken("certificate-context", field, "does not echo the request's")
    for index, entry in enumerate(message.certificate_list):
        for extension in entry.all_extensions:
            field = f"{_LIST}.{index}.extensions.{extension.name}"
            if not asked.has(extension.name):
                yield broken("extension-offered", field, "was not offered")
            elif is_grease(extension.type):
                yield broken("grease-negotiated", field, "may not be answered")
        if status := entry.get(ext.STATUS):
            yield from _status(asked, f"{_LIST}.{index}.extensions.status_request", status)
        for problem in extensions.in_message(entry, "CT"):
            yield problem._replace(field=f"{_LIST}.{index}.{problem.field}")


def status(h: Handshake, sender: Side, message: m.CertificateStatus) -> Problems:
    if not h.server_extensions.has("status_request_v2"):
        yield from _status(h.client_hello, "status_type", message)


def _status(asked: ext.Extensible, field: str, status: ext.Status) -> Problems:
    """A CertificateRequest names no type, and so asks for OCSP."""
    request = asked.get(ext.STATUS_REQUEST)
    offered = (request.status_type if request else OCSP,)
    yield from permitted.among("status-type", field, STATUS_TYPES, status.status_type, offered)


def _key(h: Handshake, sender: Side, leaf: m.CertificateEntry) -> Problems:
    try:
        key = h.key_in(sender, leaf)
    except Unsupported as reason:
        if sender == SERVER:
            yield note(str(reason), _LIST)
        return
    if h.is_tls13:
        return
    if sender == CLIENT:
        yield from permitted.client_key(h.request, key) if h.request else ()
    elif h.suite and not permitted.key_fits_suite(key.kind, h.suite):
        yield broken("certificate-suite", _LIST, f"its {key.kind} key does not fit {h.suite.name}")
    else:
        yield from permitted.server_curve(h, key)


def _chain(h: Handshake, sender: Side, certificates: list[bytes]) -> Problems:
    leaf = x509.facts_of(certificates[0])
    if certificates[0] and (not leaf or leaf.version != 3):
        yield broken("certificate-x509", f"{_LIST}.0", "is not an X.509 version 3 certificate")
    for index, der in enumerate(certificates[1:], 1):
        if der and not x509.facts_of(der):
            yield broken("certificate-x509", f"{_LIST}.{index}", "is not an X.509 certificate")
    if leaf and leaf.key_usage is not None:
        name, bit = _needed_usage(h, sender)
        if not leaf.key_usage & bit:
            yield broken("certificate-key-usage", f"{_LIST}.0", f"its key usage lacks {name}")
    chain = list(filter(None, map(x509.facts_of, certificates)))
    if not h.is_tls13 and any(one.issuer != issuer.subject for one, issuer in pairwise(chain)):
        text = "holds a certificate that did not issue the one before it"
        yield broken("certificate-chain-order", _LIST, text)
    if weak := {facts.weak_hash for facts in chain if facts.issuer != facts.subject} - {None}:
        offered = h.offer_to(sender).get(ext.SIGNATURE_ALGORITHMS_CERT) or h.offered_schemes(sender)
        taken = {scheme.hash for scheme in map(scheme_of, offered) if scheme}
        if h.version >= TLS12 and (weak := weak - (taken - {"md5"} if h.is_tls13 else taken)):
            text = f"holds a certificate signed with {'MD5' if 'md5' in weak else 'SHA-1'}"
            yield broken("certificate-signature-hash", _LIST, text)


def _needed_usage(h: Handshake, sender: Side) -> tuple[str, int]:
    if sender == CLIENT and not h.is_tls13:  # a fixed DH key agrees, where any other signs
        may_be_fixed = h.context.key_exchange in ("DHE", "DH", "ECDH")
        return "digitalSignature", x509.DIGITAL_SIGNATURE | x509.KEY_AGREEMENT * may_be_fixed
    if h.suite and h.suite.is_export and h.suite.key_exchange == "RSA":  # a short key may encrypt
        return "digitalSignature", x509.DIGITAL_SIGNATURE | x509.KEY_ENCIPHERMENT
    if h.is_tls13 or not h.suite or h.suite.signed:
        return "digitalSignature", x509.DIGITAL_SIGNATURE
    if h.suite.key_exchange == "RSA":
        return "keyEncipherment", x509.KEY_ENCIPHERMENT
    return "keyAgreement", x509.KEY_AGREEMENT


def compressed(
    h: Handshake, sender: Side, message: m.CompressedCertificate, requests: Iterable[ext.Extensible]
) -> Problems:
    """Only its content tells which of the unanswered `requests` it is for, so any may allow it."""
    asked = (list(requests) if sender == CLIENT else []) or [h.offer_to(sender)]
    lists = (each.get(ext.COMPRESS_CERTIFICATE) or () for each in asked if h.is_tls13)
    offered = tuple(code for codes in lists for code in codes)
    if sender == SERVER or SERVER not in h.undecrypted:
        rule, names = "certificate-compression-offered", CERTIFICATE_COMPRESSION
        yield from permitted.among(rule, "algorithm", names, message.algorithm, offered)


def request(h: Handshake, sender: Side, message: m.CertificateRequest) -> Problems:
    if not h.is_tls13:
        schemes = message.supported_signature_algorithms or ()
        yield from extensions.anonymous_schemes("supported_signature_algorithms", schemes)
        return
    yield from extensions.in_message(message, "CR")
    yield from extensions.oid_filters(message)
    if not message.has("signature_algorithms"):
        yield broken("extension-required", "extensions", "signature_algorithms is missing")
    context, field = message.certificate_request_context, "certificate_request_context"
    if not h.has_finished(SERVER):
        if context:
            yield broken("certificate-context", field, "must be empty during the handshake")
    elif not h.client_hello.has("post_handshake_auth"):
        text = "the client did not offer post_handshake_auth"
        yield broken("post-handshake-auth-offered", None, text)
    elif not h.has_finished(CLIENT) and CLIENT not in h.undecrypted:
        yield broken("post-handshake-auth-early", None, "comes before the client's Finished")
    elif context in h.traffic.request_contexts:
        yield broken("certificate-context-unique", field, "is that of an earlier request")


def ocsp_response_in(message: m.Message) -> bytes | None:
    """The one that is stapled for the sender's own certificate (RFC 6066 §8, RFC 8446 §4.4.2.1)."""
    status: ext.Status | None = message if isinstance(message, m.CertificateStatus) else None
    if isinstance(message, m.Certificate) and message.certificate_list:
        status = message.certificate_list[0].get(ext.STATUS)
    return status.response if status and status.status_type == OCSP else None
