"""Rules for Encrypted Client Hello. Most need the inner hello, and so a key that opens it."""

from collections.abc import Callable
from typing import Any

from tlsreplay.protocol.keys import ech as ech_keys
from tlsreplay.protocol.problems import Problem, Problems, broken
from tlsreplay.protocol.rules import permitted
from tlsreplay.protocol.rules.catalogue import RULES
from tlsreplay.protocol.state import Handshake
from tlsreplay.sides import CLIENT, SERVER, Side
from tlsreplay.wire import ech
from tlsreplay.wire import extensions as ext
from tlsreplay.wire import messages as m
from tlsreplay.wire.codec import DecodeError, Nested, decoded
from tlsreplay.wire.registry import EXTENSIONS, TLS13, VERSIONS, is_grease

_ABOUT_CERTIFICATES = (
    "bad_certificate",
    "unsupported_certificate",
    "certificate_revoked",
    "certificate_expired",
    "certificate_unknown",
    "unknown_ca",
    "bad_certificate_status_response",
)
UNBOUND = broken(
    "ech-binding", ech.FIELD, "decrypts, but does not authenticate together with this outer hello"
)


def form(hello: m.ClientHello) -> Problems:
    """For a hello in the clear. The inner type is sent so to the backend server of split mode."""
    value = hello.get(ext.ENCRYPTED_CLIENT_HELLO)
    if value is None or value == ech.INNER:
        return
    try:
        if (kind := decoded(Nested(ech.ECHClientHello), value).type) != ech.OUTER:
            yield broken("ech-offer-form", ech.FIELD, f"has an offer under the type {kind}")
    except DecodeError as error:
        yield broken("ech-offer-form", ech.FIELD, f"does not decode: {error.reason}")


def for_outer_hello(problem: Problem, message: m.Message) -> Problem:
    """A problem that decoding found, allowing for a binder that may be only for show."""
    is_binder = (problem.field or "").startswith("extensions.pre_shared_key.binders.")
    is_short_binder = is_binder and problem.rule is RULES["vector-length"]
    if is_short_binder and isinstance(message, m.ClientHello) and message.ech_offer:
        return broken("ech-outer-binder", problem.field, problem.text)
    return problem


def second_offer(first: ech.ECHClientHello, hello: m.ClientHello) -> Problems:
    if not hello.has(ech.NAME):
        text = f"lacks {ech.NAME}, though the HelloRetryRequest accepted it"
        yield broken("ech-second-offer", "extensions", text)
    elif not (offer := hello.ech_offer):
        yield broken("ech-second-parameters", ech.FIELD, "is not a well-formed offer")
    elif (offer.cipher_suite, offer.config_id) != (first.cipher_suite, first.config_id):
        text = "has another cipher_suite or config_id than in the first ClientHello"
        yield broken("ech-second-parameters", ech.FIELD, text)
    elif offer.enc:
        yield broken("ech-second-parameters", ech.FIELD, "has an enc, which must be empty here")


def suite(config: ech.ConfigContents, offer: ech.ECHClientHello) -> Problems:
    if offer.cipher_suite not in config.cipher_suites:
        text = f"uses {offer.cipher_suite}, which the ECHConfig does not list"
        yield broken("ech-cipher-suite", ech.FIELD, text)


def encoding(encoded: m.EncodedClientHelloInner, outer: m.ClientHello) -> Problems:
    """What the inner hello itself no longer shows, so these are problems of the outer one."""
    if any(encoded.zeros):
        yield broken("ech-padding", ech.FIELD, "pads the inner hello with other bytes than zeros")
    if encoded.session_id:
        yield broken("ech-inner-session-id", ech.FIELD, "encodes the inner hello with a session id")
    lists = [e.value for e in encoded.all_extensions if e.form is ext.OUTER_EXTENSIONS]
    if len(lists) > 1:
        yield broken("ech-outer-extensions", ech.FIELD, "holds ech_outer_extensions twice")
    remaining = (extension.type for extension in outer.all_extensions)
    for code in lists[0] if lists else ():
        name = EXTENSIONS.name(code)
        if name == ech.NAME:
            why = "may not be copied"
        elif not outer.has(name):
            why = "the outer hello lacks"
        elif code not in remaining:  # which consumes those before it
            why = "is repeated, or out of the outer hello's order"
        else:
            continue
        text = f"its ech_outer_extensions names {name}, which {why}"
        yield broken("ech-outer-extensions", ech.FIELD, text)
        return


def inner_hello(inner: m.ClientHello) -> Problems:
    if (value := inner.get(ext.ENCRYPTED_CLIENT_HELLO)) != ech.INNER:
        text = "is missing" if value is None else "is not of type inner"
        yield broken("ech-inner-extension", ech.FIELD, text)
    if older := [v for v in inner.versions if v < TLS13 and not is_grease(v)]:
        rule = "ech-inner-older-version" if TLS13 in inner.versions else "ech-inner-version"
        yield broken(rule, "extensions.supported_versions", f"offers {VERSIONS.listed(older)}")
    if inner.get(ext.SESSION_TICKET):
        yield broken("ech-inner-ticket", "extensions.session_ticket", "holds a ticket")


def outer_hello(outer: m.ClientHello, inner: m.ClientHello) -> Problems:
    """For the first pair. A second outer hello has only to be well formed (§6.1.5)."""
    if TLS13 not in outer.versions:
        yield broken("ech-outer-version", "extensions.supported_versions", "lacks TLS 1.3")
    if outer.random == inner.random:
        yield broken("ech-outer-random", "random", "is that of the inner hello")
    if outer.psk_identities & inner.psk_identities:
        yield broken("ech-outer-psk", "extensions.pre_shared_key", "names the inner hello's PSK")
    both_offer = outer.has("pre_shared_key") and inner.has("pre_shared_key")
    if both_offer and outer.get(ext.PSK_MODES) != inner.get(ext.PSK_MODES):
        field = "extensions.psk_key_exchange_modes"
        yield broken("ech-outer-psk", field, "differs from the inner hello's")
    if inner.has("early_data") and not outer.has("early_data"):
        text = "lacks early_data, which the inner hello has"
        yield broken("ech-outer-early-data", "extensions", text)


def unanswered_outer_hello(outer: m.ClientHello) -> Problems:
    """It is a ClientHello like any other, though a server that accepts ECH need not look."""
    for problem in permitted.tls13_hello(outer) if TLS13 in outer.versions else ():
        yield problem._replace(kind="lenient").about(outer)


def unconfirmed(hello: m.ServerHello, expected: bytes, why: str) -> Problem:
    is_retry = isinstance(hello, m.HelloRetryRequest)
    text = f"lacks the confirmation of ECH, {expected.hex()}, {why}"
    problem = broken("ech-confirmation", ech.FIELD if is_retry else "random", text)
    return problem if is_retry else problem.expecting(hello.random[: -len(expected)] + expected)


def _client_hello(h: Handshake, sender: Side, hello: m.ClientHello) -> Problems:
    if not isinstance(hello, m.ClientHelloInner):
        yield from form(hello)
        yield from _after_retry(h, hello)


def _after_retry(h: Handshake, hello: m.ClientHello) -> Problems:
    """For an offer that was rejected, or that no key opens. GREASE is copied whole."""
    first, offer = h.client_hello.ech_offer if h.retry else None, hello.ech_offer
    if (
        first
        and offer
        and (first.cipher_suite, first.config_id) != (offer.cipher_suite, offer.config_id)
    ):
        text = "has another cipher_suite or config_id than in the first ClientHello"
        yield broken("ech-retry-offer", ech.FIELD, text)


def _backend(h: Handshake, hello: m.ServerHello) -> Problems:
    """In split mode, the inner hello reaches the backend server in the clear."""
    inner = h.client_hello
    if h.uses_inner_hello or inner.get(ext.ENCRYPTED_CLIENT_HELLO) != ech.INNER:
        return
    expected = None if h.transcript.has_gap else ech_keys.confirmation(h, inner, hello)
    if expected and expected != ech_keys.signal_in(hello):
        problem = unconfirmed(hello, expected, "though the ClientHello has the inner type")
        field = problem.field if hello.has(ech.NAME) or problem.expected else "extensions"
        yield broken("ech-backend-confirmation", field, problem.text)


def _retry_request(h: Handshake, sender: Side, retry: m.HelloRetryRequest) -> Problems:
    yield from _backend(h, retry)
    value = retry.get(ext.ECH_CONFIRMATION)
    if value is not None and len(value) != ech.CONFIRMATION_BYTES:
        text = f"holds {len(value)} bytes, not {ech.CONFIRMATION_BYTES}"
        yield broken("ech-answer-decodes", ech.FIELD, text)


def _server_hello(h: Handshake, sender: Side, hello: m.ServerHello) -> Problems:
    yield from _backend(h, hello)
    if h.ech and not h.uses_inner_hello and hello.has("pre_shared_key"):
        text = "selects a PSK, though ECH is rejected"
        yield broken("ech-rejected-psk", "extensions.pre_shared_key", text)


def _encrypted_extensions(h: Handshake, sender: Side, message: m.EncryptedExtensions) -> Problems:
    if sender != SERVER or (configs := message.get(ext.RETRY_CONFIGS)) is None:
        return
    if h.client_hello.get(ext.ENCRYPTED_CLIENT_HELLO) == ech.INNER:
        yield broken("ech-retry-configs", ech.FIELD, "has retry_configs, though ECH is accepted")
    elif h.client_hello.has(ech.NAME):
        try:
            for config in ech.configs_in(configs):
                if len({each.type for each in config.extensions}) < len(config.extensions):
                    text = f"its config {config.config_id} has two extensions of one type"
                    yield broken("ech-config-extensions", ech.FIELD, text)
        except DecodeError as error:
            yield broken("ech-answer-decodes", ech.FIELD, f"is no ECHConfigList: {error.reason}")


def _certificate(h: Handshake, sender: Side, message: m.Certificate) -> Problems:
    if sender == CLIENT and h.is_ech_rejected and message.certificate_list:
        text = "is not empty, though ECH is rejected"
        yield broken("ech-rejected-certificate", "certificate_list", text)


def _data(h: Handshake, sender: Side, message: m.ApplicationData) -> Problems:
    if sender == CLIENT and h.is_ech_rejected:
        yield broken("ech-rejected-data", None, "is sent though ECH is rejected")


def _alert(h: Handshake, sender: Side, alert: m.Alert) -> Problems:
    is_last = not isinstance(h.traffic.last.get(CLIENT), m.ApplicationData)
    # A client may check the certificate only now, and a later message may deserve any alert.
    is_plain_end = alert.reason != "ech_required" and alert.reason not in _ABOUT_CERTIFICATES
    is_unprovoked = isinstance(h.traffic.last.get(SERVER), m.Finished | m.NewSessionTicket)
    closes = alert.reason == "close_notify" or (is_plain_end and is_unprovoked)
    if sender == CLIENT and h.is_ech_rejected and h.is_complete and is_last and closes:
        yield broken("ech-required", "description", f"is {alert.reason}, though ECH is rejected")


BY_MESSAGE: dict[type[m.Message], Callable[[Handshake, Side, Any], Problems]] = {
    m.ClientHello: _client_hello,
    m.HelloRetryRequest: _retry_request,
    m.ServerHello: _server_hello,
    m.EncryptedExtensions: _encrypted_extensions,
    m.Certificate: _certificate,
    m.ApplicationData: _data,
    m.Alert: _alert,
}
