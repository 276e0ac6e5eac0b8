"""With no `expect`, a double expects what the RFC demands. STARTTLS is held to its turns."""

import ssl
from contextlib import closing, suppress

import pytest

import tlsreplay
from tests.double.test_reaction import between, visit
from tests.support import call
from tests.support.ssl_peer import InMemory
from tlsreplay.double.expectation import Expectation


@pytest.mark.parametrize(
    ("side", "fault", "expected"),
    [
        ("server", "cert:wrong-host", "refused"),
        ("server", "corrupt:Finished", "refused"),
        ("server", "break:session-id-echo", "refused"),
        ("server", "set:ServerHello.session_id=0102", "refused"),  # no scenario has this one
        ("server", "fragment:100", "accepted"),
        ("server", "cert:intermediate", "accepted"),
        ("server", "cert:sha1", None),
        ("server", "stall:Finished", None),
        ("server", "set:NewSessionTicket.ticket_lifetime=604801", None),
        (
            "server",
            lambda message: (
                message.replace(verify_data=b"1") if message.name == "Finished" else None
            ),
            None,
        ),
        ("client", "set:ClientHello.cipher_suites=0xfa00", "refused"),
        ("client", "set:ClientHello.cipher_suites=0xfa02", None),  # legal, and of no use
        ("client", "prepend:ClientHello.cipher_suites=0x0a0a", "accepted"),
    ],
)
def test_what_is_expected(side, fault, expected):
    given = {"faults": fault}
    result = between(given, {})[0] if side == "client" else between({}, given)[1]
    default = Expectation.by_default(result)
    assert (default and default.reaction) == expected


def test_the_check_of_a_fixture_fails_a_client_that_does_not_verify():
    sound, careless, excused = (
        tlsreplay.Server(faults="cert:wrong-host", **given)
        for given in ({}, {}, {"expect_failure": False})
    )
    visit(sound), visit(careless, verify=False), visit(excused, verify=False)
    sound.check(), excused.check()
    with pytest.raises(AssertionError, match="as the RFC demands, but the client accepted"):
        careless.check()
    assert [server.results[0].ok for server in (sound, careless)] == [False, True]


@pytest.mark.parametrize(
    ("fault", "code"), [("corrupt:Finished", 0), ("fragment:9", 0), ("cert:expired", 1)]
)
def test_the_exit_code(fault, code):
    with closing(tlsreplay.Server()) as server:  # it asks for no certificate
        assert call("connect", server.address[1], "--fault", fault).returncode == code


def test_a_client_that_sends_its_password_and_then_objects_has_accepted():
    server = tlsreplay.Server(faults="cert:wrong-host", tls="1.2", data="any")
    context = server.client_context()
    context.check_hostname = False
    peer = InMemory(connection := server.in_memory(), context)
    peer.call("do_handshake")
    with suppress(ssl.SSLError):
        peer.call("write", b"password\n")
    connection.exchange(bytes.fromhex("1503030012") + bytes(18))
    assert server.wait().reaction == "accepted"


ASKED = ["server:220 ready\r\n", "client:EHLO a.test\r\n", "server:250 STARTTLS\r\n"]
ASKED += ["client:STARTTLS\r\n"]


def starttls(answer, *lines):
    server = tlsreplay.Server(prelude=[*ASKED, f"server:{answer}\r\n"])
    connection = server.in_memory()
    for line in b"", b"ehlo b.test\r\n", *lines:
        connection.exchange(line)
    return server, connection


@pytest.mark.parametrize(("request_", "ok"), [(b"starttls\r\n", True), (b"xyzzy\r\n", False)])
def test_a_client_has_to_ask_for_tls(request_, ok):
    server, connection = starttls("220 go on", request_)
    peer = InMemory(connection, server.client_context(), server_hostname="localhost")
    with suppress(ssl.SSLError):
        peer.call("do_handshake")
        peer.call("unwrap")
    assert server.wait().ok == ok


@pytest.mark.parametrize(
    ("last", "reaction"),
    [(b"AUTH PLAIN AGEAYg==\r\n", "accepted"), (b"QUIT\r\n", "refused"), (b"", "refused")],
)
def test_a_client_that_is_denied_tls_may_only_leave(last, reaction):
    server, _ = starttls("454 not now", b"STARTTLS\r\n", last)
    result = server.wait()
    assert (result.reaction, result.ok) == (reaction, False)
    assert Expectation.parse("accepted").exit_code(result) == 1
