"""Defects that libraries have shipped: a peer with one fails its scenario, and others pass."""

import socket
import ssl
import threading
from contextlib import nullcontext
from functools import partial
from unittest import mock

import pytest

from tests.support import checked_peers, sampled
from tests.support.switches import OwnSide, around, switched_off
from tlsreplay.conformance.peer import Attempt
from tlsreplay.conformance.runner import battery
from tlsreplay.conformance.servers import RunningServer
from tlsreplay.conformance.severity import impact_of
from tlsreplay.conformance.trials import Trials
from tlsreplay.crypto.suites import Suite
from tlsreplay.double.factory import make_factory
from tlsreplay.double.negotiate.client import ClientNegotiator
from tlsreplay.double.script.runner import ScriptRunner
from tlsreplay.double.transports import Spoken
from tlsreplay.endpoint.endpoint import Endpoint
from tlsreplay.live.peerfiles import ca_pem
from tlsreplay.protocol.keys.tls12 import Tls12Schedule
from tlsreplay.wire import messages as m
from tlsreplay.wire.codec import DecodeError
from tlsreplay.wire.registry import GROUPS

implants = pytest.importorskip("tests.support.implants")


def outcome(peer, name):
    [scenario] = battery(peer.side, [name], over={"dtls": "1.2"} if name[0] == "d" else {})
    return Trials(peer).outcome(scenario)


def skips_lengths(block, info):
    return block.startswith(b"\0\1\xff") and block.endswith(info[2:])


# The peer's side and the scenario, and what gives tlslite-ng the defect.
IMPLANTED = {
    "Heartbleed": (
        "server tls12/application-data/heartbeat-length-no-padding",
        implants.answering_any_heartbeat,
    ),
    "Heartbleed in a client": (
        "client tls12/application-data/heartbeat-length-no-padding",
        implants.answering_any_heartbeat,
    ),
    "no key_share, and zeros": (
        "client tls13/server-hello/extension-required-key-share",
        partial(implants.with_no_key_share, "bytearray(prf_size)"),
    ),
    "no key_share, and nothing": (
        "client tls13/server-hello/extension-required-key-share-empty-secret",
        partial(implants.with_no_key_share, "bytearray()"),
    ),
    "no key_share, and a buffer": (
        "client tls13/server-hello/extension-required-key-share-long-secret",
        partial(implants.with_no_key_share, "bytearray(512)"),
    ),
    "BERserk": (
        "client tls12/server-key-exchange/signature-pkcs1-garbage-length",
        partial(implants.parsing_pkcs1, skips_lengths),
    ),
    "garbage after the digest": (
        "server tls12/certificate-verify/signature-pkcs1-trailing-garbage",
        partial(implants.parsing_pkcs1, lambda block, info: b"\xff\0" + info in block),
    ),
    "psychic signatures": (
        "client tls13/certificate-verify/signature-ecdsa-zero",
        implants.taking_zeros_for_ecdsa,
    ),
    "a scheme of another family": (
        "client tls12/certificate/signature-rsa-key-for-ecdsa",
        implants.skipping_a_scheme_of_another_family,
    ),
    "invalid curve, order 2": (
        "server tls12/client-key-exchange/public-value-order-two",
        implants.multiplying_any_point,
    ),
    "invalid curve, order 3": (
        "server tls12/client-key-exchange/public-value-order-three",
        implants.multiplying_any_point,
    ),
    "FREAK": (
        "client tls12/server-hello-done/message-order-temporary-rsa-key",
        implants.taking_a_temporary_rsa_key,
    ),
    "early ChangeCipherSpec": (
        "client tls12/server-hello-done/message-order-keys-from-nothing",
        implants.changing_keys_at_any_time,
    ),
    "SKIP-TLS": (
        "client tls12/server-key-exchange/message-order-finished-instead",
        implants.finishing_at_any_time,
    ),
}


@pytest.mark.parametrize("defect", sampled(IMPLANTED, 7))
def test_a_real_library_with_the_defect(defect, client_files, server_files):
    (side, name), implant = IMPLANTED[defect][0].split(), IMPLANTED[defect][1]
    with checked_peers.tlslite_peer(side, client_files, server_files) as peer:
        sound = outcome(peer, name)
        with implant():
            faulty = outcome(peer, name)
    assert sound.verdict in ("pass", "wrong-alert"), sound.detail
    assert faulty.verdict == "accepted", faulty.detail
    assert impact_of(faulty, requires_certificate=True).severity == "high"
    assert faulty.attempt.timeline.peer_sent_data  # so the double had its keys


def test_static_ecdh_where_the_server_key_exchange_is_missing():
    def exchange(original, negotiator, message):
        if negotiator.h.get("server", m.ServerKeyExchange):
            return original(negotiator, message)
        return m.ClientKeyExchange(ecdh_public=negotiator.share(GROUPS["secp256r1"]))

    def agreement(original, *given):
        with mock.patch.object(Suite, "is_static", True):
            return original(*given)

    name = "tls12/server-key-exchange/message-order-static-key-instead"
    assert outcome(OwnSide("client"), name).verdict == "pass"
    with (
        switched_off("message-order", "client"),
        around(ClientNegotiator, "_client_key_exchange", exchange),
        around(Tls12Schedule, "_agreement", agreement),
    ):
        faulty = outcome(OwnSide("client"), name)
    assert (faulty.verdict, faulty.attempt.result.peer_data) == ("accepted", b"hello\n"), (
        faulty.detail
    )


@pytest.mark.parametrize("side", ["client", "server"])
@pytest.mark.parametrize("variant", ["rsa-key-for-ecdsa", "ecdsa-key-for-rsa"])
def test_a_scheme_of_another_family_in_tls13(side, variant):
    """CVE-2022-25638: no branch verified a signature whose scheme did not fit the key."""

    def enforce(original, endpoint, event):
        is_misfit = any(each.rule and each.rule.id == "scheme-key" for each in event.problems)
        is_skipped = is_misfit and endpoint.side == side
        original(endpoint, event._replace(problems=[]) if is_skipped else event)

    name = f"tls13/certificate/signature-{variant}"
    peer = OwnSide(side)
    if side == "server":
        peer = OwnSide(side, client_auth=True, data="echo")
        peer.options["client_auth"] = True
    assert outcome(peer, name).verdict == "pass"
    with around(Endpoint, "_enforce_rules", enforce):
        faulty = outcome(peer, name)
    assert faulty.verdict == "accepted", faulty.detail
    assert impact_of(faulty, requires_certificate=True).severity == "high"


class Panic(BaseException):
    pass


class MayPanic(OwnSide):
    def attempt(self, factory, connections):
        try:
            return super().attempt(factory, connections)
        except Panic:
            return Attempt(crash="it panicked")


def test_a_crash_on_an_untimely_no_renegotiation():
    def received(original, runner, event):
        is_tls13 = runner.side == "client" and runner.conversation.handshake.is_tls13
        if is_tls13 and event.message == m.Alert.named("no_renegotiation"):
            raise Panic
        original(runner, event)

    name = "tls13/encrypted-extensions/error-alert-fatal-no-renegotiation"
    assert outcome(MayPanic("client"), name).verdict == "pass"
    with switched_off("error-alert-fatal", "client"), around(ScriptRunner, "received", received):
        assert outcome(MayPanic("client"), name).verdict == "crashed"


@pytest.mark.parametrize("how", ["empty", "version-alone", "overrun"])
def test_a_crash_on_a_short_hello_verify_request(how):
    def read(original, reader, context):
        try:
            return original(reader, context)
        except DecodeError:
            raise Panic from None

    def received(original, endpoint, *given):
        with (
            around(m.HelloVerifyRequest, "read", read)
            if endpoint.side == "client"
            else nullcontext()
        ):
            return original(endpoint, *given)

    name, peer = (
        f"dtls12/hello-verify-request/message-decodes-{how}",
        MayPanic("client", dtls="1.2"),
    )
    peer.transport = Spoken.by({"dtls": "1.2"}).transport
    assert outcome(peer, name).verdict == "pass"
    with around(Endpoint, "receive", received):
        assert outcome(peer, name).verdict == "crashed"


@pytest.mark.parametrize(
    "name",
    sampled(
        ["tls13/finished/change-cipher-spec-flood", "tls12/client-key-exchange/warning-flood"], 2
    ),
)
def test_a_flood(name, server_files):
    """No RFC sets a limit, so a server without one fails only a strict run."""
    with checked_peers.serving(
        checked_peers.ssl_echo(server_files.certificate_and_key())
    ) as address:
        sound = outcome(RunningServer(address, 30, {}), name)
    found = sound, outcome(OwnSide("server", data="echo"), name)
    assert [(each.verdict, each.fails(strict=True)) for each in found] == [
        ("pass", False),
        ("tolerated", True),
    ]


@pytest.mark.thorough
@pytest.mark.parametrize("version", ["tls13", "tls12"])
def test_a_loop_on_close_notify_in_the_handshake(version, server_files):
    echo, over = checked_peers.tlslite_echo(server_files.certificate_and_key()), threading.Event()
    name, found = f"{version}/client-hello/message-after-close-close-notify", []
    for defect in nullcontext(), implants.looping_on_an_early_alert(until=over):
        with checked_peers.serving(echo) as address, defect:
            found.append(outcome(RunningServer(address, 3, {}), name).verdict)
    over.set()
    assert found == ["pass", "hung"]


def two_hosts(files, other_ca, resumes_across):
    """Under other.test it trusts another CA than that of the double's certificate."""

    def context(**trusted):
        made = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        made.load_cert_chain(files.certificate_and_key())
        made.load_verify_locations(**trusted)
        made.verify_mode = ssl.CERT_OPTIONAL
        return made

    def choose(tls, name, _):
        if name == "other.test":
            tls.context = other  # the keys of the tickets stay those of the first context

    def handle(sock):
        is_apart = b"other.test" in sock.recv(4096, socket.MSG_PEEK) and not resumes_across
        with (other if is_apart else usual).wrap_socket(sock, server_side=True) as tls:
            tls.sendall(tls.recv(100))

    usual, other = context(cafile=files.ca()), context(cadata=other_ca)
    usual.sni_callback = choose
    return handle


@pytest.mark.parametrize(
    ("name", "verdict"),
    [
        ("tls13/client-hello/certificate-trusted-resumed-under-other-name", "accepted"),
        ("tls12/client-hello/certificate-trusted-resumed-under-other-name", "accepted"),
        ("tls12/client-hello/resumption-server-name-other-name", "tolerated"),
    ],
)
def test_a_session_that_is_resumed_where_its_ca_is_not_trusted(name, verdict, server_files):
    other_ca, found = ca_pem(make_factory("client", None, seed="another")), []
    for resumes_across in False, True:
        with checked_peers.serving(two_hosts(server_files, other_ca, resumes_across)) as address:
            found.append(outcome(RunningServer(address, 30, {}), name))
    assert [each.verdict for each in found] == ["pass", verdict], found[0].detail


def test_a_server_with_one_policy_may_resume_under_any_name():
    name = "tls13/client-hello/certificate-trusted-resumed-under-other-name"
    assert outcome(OwnSide("server", client_auth=True, data="echo"), name).verdict == "skipped"


def openssl_server(files, name, ciphers="DEFAULT", options=0):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(files.certificate_and_key())
    context.set_ciphers(ciphers)
    context.options |= options

    def handle(sock):
        with context.wrap_socket(sock, server_side=True) as tls:
            while data := tls.recv(100):
                tls.sendall(data)

    with checked_peers.serving(handle) as address:
        return outcome(RunningServer(address, 30, {}), name).verdict


@pytest.mark.parametrize(
    ("rule", "ciphers", "verdict"),
    [("suite-strength-null", "eNULL", "accepted"), ("suite-authenticated", "aNULL", "tolerated")],
)
def test_a_suite_that_protects_nothing(rule, ciphers, verdict, server_files):
    name = f"tls12/client-hello/{rule}"
    assert openssl_server(server_files, name) == "pass"
    assert openssl_server(server_files, name, f"ALL:{ciphers}:@SECLEVEL=0") == verdict


@pytest.mark.parametrize("rule", ["suite-strength-rc4", "legacy-version-ssl3-alone"])
def test_what_no_version_may_negotiate(rule, server_files):
    name = f"tls12/client-hello/{rule}"
    assert openssl_server(server_files, name) == "pass"
    assert outcome(OwnSide("server", data="echo"), name).verdict == "accepted"


def test_a_renegotiation_that_is_not_bound(server_files):
    name, from_clients, unsafe = "tls12/client-hello/renegotiation-bound", 0x100, 0x40000
    assert openssl_server(server_files, name, options=from_clients) == "pass"
    assert openssl_server(server_files, name, options=from_clients | unsafe) == "tolerated"
    unpatched = OwnSide("server", data="echo", faults="omit-extension:renegotiation_info")
    assert outcome(unpatched, f"{name}-never").verdict == "accepted"
