"""Rules for a ClientHello. Each function sees the handshake as it stood before its message."""

from tlsreplay.crypto.hashing import size_of
from tlsreplay.crypto.signatures import scheme_of
from tlsreplay.crypto.suites import suite_of
from tlsreplay.protocol.problems import Problems, broken, unchecked
from tlsreplay.protocol.rules import extensions, permitted
from tlsreplay.protocol.state import Handshake
from tlsreplay.sides import Side
from tlsreplay.wire import ech, registry
from tlsreplay.wire import extensions as ext
from tlsreplay.wire import messages as m
from tlsreplay.wire.registry import FALLBACK_SCSV, GROUPS, SSL3, TLS12, TLS13, is_grease

_MAY_CHANGE_ON_RETRY = "key_share early_data cookie pre_shared_key padding encrypted_client_hello"


def check(h: Handshake, sender: Side, hello: m.ClientHello) -> Problems:
    yield from extensions.offered(hello)
    if hello.compression_methods and 0 not in hello.compression_methods:
        yield broken("compression-null-offered", "compression_methods", "must include null")
    yield from _versions(hello)
    yield from _key_shares(hello)
    yield from _legacy_pkcs1(hello)
    yield from _pre_shared_key(hello)
    secure = h.previous and h.previous.server_extensions.has("renegotiation_info")
    if secure and registry.EMPTY_RENEGOTIATION_INFO_SCSV in hello.cipher_suites:
        text = "a renegotiation may not send TLS_EMPTY_RENEGOTIATION_INFO_SCSV"
        yield broken("renegotiation-scsv", "cipher_suites", text)
    yield from renegotiation_info(h, sender, hello)
    if retry := h.retry:
        yield from _second_hello(h.client_hello, retry, hello)
    elif hello.has("cookie"):
        yield broken("cookie-first-hello", "extensions.cookie", "answers no HelloRetryRequest")


def refused(h: Handshake, alert: m.Alert) -> Problems:
    """What a server that answers with an alert may have found wrong with the ClientHello.

    These rules hold only for some of the server's choices, which an alert does not show.
    """
    hello = h.client_hello
    if TLS13 in hello.versions:
        yield from permitted.tls13_hello(hello)
        for share in hello.get(ext.CLIENT_SHARES) or ():
            yield from permitted.key_share(share, first=True)
    if any(SSL3 <= version <= TLS12 for version in hello.versions):
        yield from permitted.tls12_hello(h, alert.reason == "inappropriate_fallback")


def _versions(hello: m.ClientHello) -> Problems:
    if TLS13 in hello.versions:
        if FALLBACK_SCSV in hello.cipher_suites:
            text = "signals a fallback, though it offers the latest version"
            yield broken("fallback-highest", "cipher_suites", text)
    elif max(hello.versions, default=TLS12) < TLS12:
        for suite in filter(None, map(suite_of, hello.cipher_suites)):
            if suite.bulk and suite.bulk.tag_size and TLS12 in suite.versions:
                yield broken("suite-offer-version", "cipher_suites", f"{suite.name} needs TLS 1.2")
                return


def _legacy_pkcs1(hello: m.ClientHello) -> Problems:
    schemes = filter(None, map(scheme_of, hello.get(ext.SIGNATURE_ALGORITHMS) or ()))
    if legacy := next((scheme for scheme in schemes if scheme.is_legacy_pkcs1), None):
        text = f"lists {legacy.name}, with which no server may sign"
        yield broken("legacy-pkcs1-offer", "extensions.signature_algorithms", text)


def _key_shares(hello: m.ClientHello) -> Problems:
    shares, groups = hello.get(ext.CLIENT_SHARES), hello.get(ext.SUPPORTED_GROUPS)
    if not shares or not groups:
        return
    remaining, field = iter(dict.fromkeys(groups)), "extensions.key_share"
    for share in shares:
        if share.group not in remaining:  # which consumes those before it
            text = (
                f"{GROUPS.name(share.group)} is repeated, out of order or not in supported_groups"
            )
            yield broken("key-share-groups", field, text)
            return
    keys = [share.key_exchange for share in shares if not is_grease(share.group)]
    if len(set(keys)) < len(keys):
        yield broken("key-share-groups", field, "holds the same key for two groups")


def _pre_shared_key(hello: m.ClientHello) -> Problems:
    if psks := hello.get(ext.OFFERED_PSKS):
        field = "extensions.pre_shared_key"
        if hello.all_extensions[-1].form is not ext.OFFERED_PSKS:
            yield broken("psk-last", field, "must be the last extension")
        if psks.binders and psks.identities and len(psks.binders) != len(psks.identities):
            text = f"{len(psks.identities)} identities, {len(psks.binders)} binders"
            yield broken("binder-count", field, text)
        if not hello.has("psk_key_exchange_modes"):
            yield broken("extension-required", field, "needs psk_key_exchange_modes")
    elif hello.has("early_data"):
        yield broken("early-data-psk", "extensions.early_data", "needs pre_shared_key")


def renegotiation_info(h: Handshake, sender: Side, hello: ext.Extensible) -> Problems:
    """RFC 5746 §3.4 to §3.7, for either hello."""
    sent, field = hello.get(ext.RENEGOTIATION_INFO), "extensions.renegotiation_info"
    if not h.previous:
        if sent:
            yield broken("renegotiation-info", field, "must be empty in a first handshake")
    elif h.previous.server_extensions.has("renegotiation_info"):
        if sent != h.renegotiation_info(sender):
            wrong = "is missing" if sent is None else "is not the previous handshake's Finished"
            yield broken("renegotiation-info", field, wrong)
    elif sent is not None and isinstance(hello, m.ServerHello):
        yield broken("renegotiation-insecure", field, "was not in the previous ServerHello")
    elif isinstance(hello, m.ClientHello):
        before, now = (one.offers("renegotiation_info") for one in (h.previous.client_hello, hello))
        if before and not now:
            text = "is missing, and so is TLS_EMPTY_RENEGOTIATION_INFO_SCSV"
            yield broken("renegotiation-signal", field, text)


def _second_hello(first: m.ClientHello, retry: m.ServerHello, second: m.ClientHello) -> Problems:
    changed = "differs from the first ClientHello"
    for name in ("version", "random", "session_id", "cipher_suites", "compression_methods"):
        if getattr(first, name) != getattr(second, name):
            yield broken("second-hello", name, changed)
    old, new = ({e.name: e.value for e in hello.all_extensions} for hello in (first, second))
    for name in old | new:
        if old.get(name) == new.get(name) or name in _MAY_CHANGE_ON_RETRY.split():
            continue
        if retry.has(name) and retry.has_unknown_extension:
            text = f"{changed}, as the HelloRetryRequest's unsupported extension may allow"
            yield unchecked(text, f"extensions.{name}")
        else:
            yield broken("second-hello", f"extensions.{name}", changed)
    if ech.NAME in new.keys() - old.keys():
        yield broken("second-hello", f"extensions.{ech.NAME}", "was not in the first ClientHello")
    kept = (old.keys() & new.keys()) - set(_MAY_CHANGE_ON_RETRY.split())
    if [name for name in old if name in kept] != [name for name in new if name in kept]:
        yield broken("second-hello-order", "extensions", "are not in the first ClientHello's order")
    group, shares = retry.get(ext.RETRY_GROUP), second.get(ext.CLIENT_SHARES)
    if group is None:
        if shares != first.get(ext.CLIENT_SHARES):
            yield broken("second-hello", "extensions.key_share", changed)
    elif [share.group for share in shares or () if not is_grease(share.group)] != [group]:
        text = f"must hold just the share for {GROUPS.name(group)} that the server asked for"
        yield broken("second-hello", "extensions.key_share", text)
    elif len(shares or ()) > 1:
        text = f"holds a GREASE share beside that for {GROUPS.name(group)}"
        yield broken("second-hello-grease", "extensions.key_share", text)
    if second.get(ext.COOKIE) != retry.get(ext.COOKIE):
        yield broken("cookie-echo", "extensions.cookie", "does not echo the HelloRetryRequest's")
    if second.has("early_data"):
        text = "is not allowed after a HelloRetryRequest"
        yield broken("second-hello", "extensions.early_data", text)
    # With Encrypted Client Hello, the outer hello's identities are random.
    if not (first.has("pre_shared_key") and first.ech_offer):
        yield from _second_psks(first, retry, second)


def _second_psks(first: m.ClientHello, retry: m.ServerHello, second: m.ClientHello) -> Problems:
    field = "extensions.pre_shared_key"
    if second.psk_identities - first.psk_identities:
        yield broken("second-hello", field, "holds a PSK that was not in the first ClientHello")
    elif (old := first.get(ext.OFFERED_PSKS)) and (suite := suite_of(retry.cipher_suite)):
        offers = zip(old.identities, old.binders, strict=False)
        usable = [psk.identity for psk, binder in offers if len(binder) == size_of(suite.hash)]
        new, known = second.get(ext.OFFERED_PSKS), set(usable)
        kept = [psk.identity for psk in new.identities if psk.identity in known] if new else []
        if list(dict.fromkeys(kept)) != list(dict.fromkeys(usable)):
            text = f"drops or moves a PSK that fits {suite.name}"
            yield broken("second-hello-psks", field, text)
