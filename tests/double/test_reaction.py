"""`reaction` and `expect=`: whether the peer accepted a fault, refused it, or never met it."""

import ssl
from contextlib import closing, suppress

import pytest

import tlsreplay
from tests.support.ssl_peer import InMemory
from tlsreplay.double.connection import converse
from tlsreplay.double.factory import make_factory


def visit(server, verify=True, sends=True):
    context = server.client_context()
    if not verify:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    peer = InMemory(server.in_memory(), context, server_hostname="localhost")
    with suppress(ssl.SSLError):
        peer.call("do_handshake")
        if sends:
            peer.call("write", b"hello\n")
            peer.call("read", 100)
        peer.call("unwrap")


@pytest.mark.parametrize(
    ("fault", "client", "reaction"),
    [
        ("cert:wrong-host", {}, "refused"),
        ("cert:wrong-host", {"verify": False}, "accepted"),
        ("cert:wrong-host", {"verify": False, "sends": False}, "refused"),
        ("bad-mac:ApplicationData", {}, "refused"),
        ("pad:ApplicationData:100", {}, "accepted"),
        ("corrupt:ServerKeyExchange", {}, "untested"),
        ([], {}, "accepted"),
    ],
)
def test_a_client_s_reaction(fault, client, reaction):
    with closing(tlsreplay.Server(faults=fault, tls="1.3")) as server:
        visit(server, **client)
        assert server.wait().reaction == reaction


def test_nobody_came():
    assert tlsreplay.Server(faults="corrupt:Finished").in_memory().close().reaction == "untested"


def between(client, server):
    factories = make_factory("client", None, **client), make_factory("server", None, **server)
    return converse(*(factory.connection() for factory in factories))


def test_a_server_s_reaction():
    assert between({"faults": "corrupt:Finished"}, {})[0].reaction == "refused"
    assert between({"faults": "fragment:1"}, {})[0].reaction == "accepted"


def test_a_peer_that_we_refuse_has_shown_nothing():
    _, server = between({}, {"faults": "cert:expired", "client_auth": True})
    assert (server.applied_faults, server.reaction) == (["cert:expired"], "untested")


def test_a_peer_that_goes_on_under_other_keys_has_accepted():
    fault = "flip:ServerKeyExchange.ecdh.public"  # any 32 bytes are an X25519 value
    assert between({}, {"faults": fault, "tls": "1.2"})[1].reaction == "accepted"


@pytest.mark.parametrize("expect", ["refused", "refused:decrypt_error", "refused:51"])
def test_an_expectation_that_is_met(expect):
    with tlsreplay.Server(faults="corrupt:Finished", expect=expect) as server:
        visit(server)
    assert [result.peer_alert for result in server.results] == ["decrypt_error"]


@pytest.mark.parametrize(
    ("expect", "fault", "complaint"),
    [
        ("accepted", "corrupt:Finished", "expected accepted, but the client refused"),
        ("refused:decode_error", "corrupt:Finished", "refused the fault, with decrypt_error"),
        ("refused", "fragment:1", "but the client accepted"),
        ("refused", "drop:KeyUpdate", "never applied"),
    ],
)
def test_an_expectation_that_is_not(expect, fault, complaint):
    server = tlsreplay.Server(faults=fault, expect=expect)
    visit(server)
    with pytest.raises(AssertionError, match=complaint):
        server.check()


@pytest.mark.parametrize("expect", ["yes", "accepted:close_notify", "refused:", "refused:nope", 1])
def test_an_expectation_that_means_nothing(expect):
    with pytest.raises(tlsreplay.UsageError):
        tlsreplay.Server(expect=expect)


@pytest.mark.parametrize("cut", [0, 3, 8])
def test_the_reaction_does_not_depend_on_how_the_bytes_are_cut(cut):
    early_data_and_alert = bytes.fromhex("1703030003616263 15030300020228")
    server = make_factory("server", None, tls="1.2").connection()
    server.exchange(make_factory("client", None, tls="1.2").connection().exchange())
    server.exchange(early_data_and_alert[:cut])
    server.exchange(early_data_and_alert[cut:])
    assert (server.state, server.close().reaction) == ("closed", "untested")  # we refused first
