"""Clients of many styles get the same results, or `skipped` where nothing can show one."""

import socket
import ssl
from contextlib import suppress

import pytest

from tests.support.checked_peers import ssl_client, ssl_connection, verdicts
from tests.support.switches import around
from tlsreplay.conformance.clients import CommandClient, FunctionClient
from tlsreplay.double.factory import make_factory
from tlsreplay.endpoint.endpoint import Endpoint
from tlsreplay.endpoint.plugs import FatalAlert
from tlsreplay.live import running, sockets

# Faults that come after the client's request, and what OpenSSL does about each.
WARNED = "tls12/application-data/alert-severity"  # it reads on
ALERTED = "tls13/application-data/error-alert-fatal"  # it stops, and sends nothing
SPOILT = "tls13/application-data/record-mac"  # it sends an alert
PADDED = "tls13/application-data/legal-padded"  # it takes the answer
LATE = {WARNED: "tolerated", ALERTED: "pass", SPOILT: "pass", PADDED: "pass"}


@pytest.fixture
def check(client_files):
    def run(client, *names, timeout=30):
        return verdicts(FunctionClient(client, client_files, timeout), *names)

    return run


def swallowing(client):
    def quiet(target):
        with suppress(OSError, AssertionError):
            client(target)

    return quiet


def closes_in_order(target):
    with ssl_connection(target) as tls:
        tls.sendall(b"hello\n")
        assert tls.recv(100)
        tls.unwrap()


def reads_http_to_the_end(target):
    with ssl_connection(target) as tls:
        for part in b"GET / HTTP/1.1\r\n", b"Host: localhost\r\n", b"\r\n":
            tls.sendall(part)
        assert tls.makefile("rb").read().startswith(b"HTTP/1.1 200 OK\r\n")


def sends_no_newline(target):
    with ssl_connection(target) as tls:
        tls.sendall(b"ping")
        assert tls.recv(100) == b"ping"


def never_reads(target):
    with ssl_connection(target) as tls:
        tls.sendall(b"hello\n")
        socket.socket.shutdown(tls, socket.SHUT_WR)
        while socket.socket.recv(tls, 1 << 16):
            pass


@pytest.mark.parametrize(
    "client",
    [ssl_client, reads_http_to_the_end, sends_no_newline, swallowing(closes_in_order)],
    ids=["by its status", "HTTP", "no newline", "by its close_notify"],
)
def test_a_late_fault_is_judged_by_how_the_client_ends(check, client):
    assert check(client, *LATE) == LATE


def test_a_client_that_always_ends_alike_is_asked_again(check):
    assert check(swallowing(ssl_client), *LATE) == LATE | {PADDED: "skipped"}


def test_a_client_that_never_reads_passes_nothing_that_it_did_not_read(check):
    assert set(check(never_reads, *LATE).values()) == {"skipped"}


def test_only_certificates_fail_a_client_that_does_not_verify(check):
    names = "tls13/certificate/certificate-name", "tls13/finished/finished"
    assert list(check(ssl_client, *names).values()) == ["pass", "pass"]
    careless = check(lambda target: ssl_client(target, verify=False), *names)
    assert list(careless.values()) == ["accepted", "pass"]


def test_to_close_after_the_handshake_is_to_refuse(check):
    """As curl and Node do, which look at the name only then."""

    def checks_afterwards(target):
        with ssl_connection(target, verify=False) as tls:
            if b"wrong-host" not in tls.getpeercert(binary_form=True):
                tls.sendall(b"hello\n")
                tls.recv(100)
            tls.unwrap()

    assert set(check(checks_afterwards, "tls1[23]/*/certificate-name").values()) == {"pass"}


def test_a_client_that_never_connects_is_waited_for_only_twice(client_files):
    peer = CommandClient(["sh", "-c", "exec sleep 600", "{port}"], client_files, 0.05)
    verdicts(peer, "tls1[01]/finished/finished")
    peer.timeout = 600  # which a third wait would take
    assert set(verdicts(peer, "tls13/finished/finished").values()) == {"untested"}


def test_a_version_that_it_lacks_is_skipped(check):
    def only_tls12(target):
        ssl_client(target, version=ssl.TLSVersion.TLSv1_2)

    assert check(only_tls12, "tls1[23]/finished/finished", "tls12/hello/downgrade-sentinel") == {
        "tls12/finished/finished": "pass",
        "tls12/hello/downgrade-sentinel": "skipped",
        "tls13/finished/finished": "skipped",
    }


def test_resumption_is_tested_only_if_it_resumes(check):
    def forgets(target):
        target.state.clear()
        ssl_client(target)

    assert set(check(ssl_client, "tls1[23]/*/finished-resumed").values()) == {"pass"}
    assert set(check(forgets, "tls1[23]/*/finished-resumed").values()) == {"skipped"}


def test_to_refuse_what_is_legal_fails_unless_it_may(check):
    def wants_a_ticket(target):
        with ssl_connection(target) as tls:
            assert tls.session.has_ticket
            tls.sendall(b"hello\n")
            assert tls.recv(100)

    names = "tls12/*/legal-empty-ticket", "tls12/*/legal-flood-of-warnings"
    assert list(check(wants_a_ticket, *names).values()) == ["pass", "refused"]


def test_a_client_that_neither_goes_on_nor_closes_has_hung(check):
    def lingers(target):
        context = ssl.create_default_context(cafile=target.ca_file)
        incoming, outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        tls = context.wrap_bio(incoming, outgoing, server_hostname="localhost")
        with socket.create_connection(target.address, 30) as raw, suppress(ssl.SSLError):
            while True:
                try:
                    tls.write(b"hello\n")
                    raw.sendall(outgoing.read())
                    return raw.recv(1 << 16)
                except ssl.SSLWantReadError:
                    raw.sendall(outgoing.read())
                    incoming.write(raw.recv(1 << 16))
                except ssl.SSLError:
                    return raw.recv(1)

    assert list(check(lingers, "tls13/finished/finished", timeout=1.5).values()) == ["hung"]


@pytest.mark.parametrize("at_once", [True, False])
def test_a_client_may_give_up_on_a_flawed_session(check, at_once):
    name = "tls13/new-session-ticket/survives-longest-ticket-offered-again"

    def client(target):
        if target.state.get("is_spoilt"):
            raise ssl.SSLError("the ticket is too long")
        own = target.state.setdefault("own", make_factory("client", None, resume=True))
        result = running.run(sockets.dial(target.address, 30), own.connection(), 30)
        target.state["is_spoilt"] = any(map(is_long, result.peer_messages))

    def is_long(message):
        return message.name == "NewSessionTicket" and len(message.ticket) > 60_000

    def refuse(original, endpoint, event):
        if at_once and endpoint.side == "client" and is_long(event.message):
            raise FatalAlert("illegal_parameter", "the ticket is too long")
        original(endpoint, event)

    with around(Endpoint, "_enforce_rules", refuse):
        assert check(client, name) == {name: "pass"}
