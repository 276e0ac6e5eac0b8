"""Server and Client as Python objects, with no help from the pytest plugin."""

import os
import socket
import ssl
import threading
from contextlib import closing

import pytest

import tlsreplay
from tests.support import TRANSCRIPTS
from tests.support.programs import DEADLINE, unused_port
from tests.support.ssl_peer import InMemory, ssl_client, ssl_server
from tlsreplay import Client, Server, UsageError

TLS12 = TRANSCRIPTS / "tls12-ecdhe-rsa-aes-gcm.txt"
TLS13 = TRANSCRIPTS / "tls13-alpn-sni.txt"


def connected(server, context=None):
    raw = socket.create_connection(server.address, DEADLINE)
    return (context or server.client_context()).wrap_socket(raw, server_hostname=server.hostname)


def our_threads():
    return [thread for thread in threading.enumerate() if thread.name.startswith("tlsreplay")]


def test_a_result_tells_what_the_client_offered_and_sent():
    with Server(alpn="h2", sni="shop.test") as server:
        context = server.client_context()
        context.set_alpn_protocols(["http/1.1", "h2"])
        context.minimum_version = context.maximum_version = ssl.TLSVersion.TLSv1_2
        context.set_ciphers("ECDHE-ECDSA-AES256-GCM-SHA384")
        context.set_ecdh_curve("prime256v1")
        ssl_client(server.address, context, hostname="shop.test")
        result = server.wait()
    offer = result.offer
    assert (offer.server_name, offer.alpn) == ("shop.test", ["http/1.1", "h2"])
    assert (offer.versions[0], offer.groups, offer.key_shares) == ("TLSv1.2", ["secp256r1"], [])
    assert (
        offer.cipher_suites[0] == result.cipher_suite == "TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384"
    )
    assert "extended_master_secret" in offer.extensions and "ed25519" in offer.signature_schemes
    assert (result.ok, result.version, result.alpn, result.resumed) == (
        True,
        "TLSv1.2",
        "h2",
        False,
    )
    assert (result.peer_data, result.peer_alert) == (b"hello\n", None)
    assert [message.name for message in result.peer_messages] == [
        *("ClientHello", "ClientKeyExchange", "ChangeCipherSpec", "Finished"),
        *("ApplicationData", "Alert"),
    ]
    assert server.results == [result]
    assert tlsreplay.verify(result.transcript).status == "verified"


def test_the_offer_is_the_first_hello_s_after_a_retry():
    with Server(group="secp521r1") as server:
        ssl_client(server.address, server.client_context())
        result = server.wait()
    assert [message.name for message in result.peer_messages].count("ClientHello") == 2
    assert result.offer.key_shares and "secp521r1" not in result.offer.key_shares


def test_a_connection_that_says_nothing_has_an_empty_result():
    with Server(TLS12) as server:
        socket.create_connection(server.address, DEADLINE).close()
        result = server.wait()
    assert "closed the connection while we waited for the client's ClientHello" in result.problem
    assert (result.offer, result.version, result.peer_alert, result.alpn) == (None,) * 4
    assert (result.peer_messages, result.peer_data, result.resumed) == ([], b"", False)


@pytest.mark.parametrize("path", [TLS12, TLS13, TRANSCRIPTS / "tls12-client-auth.txt"])
def test_the_contexts_fit_the_recording(path):
    recorded = tlsreplay.verify(tlsreplay.load(path))
    with Server(path) as server:
        ssl_client(server.address, server.client_context(), hostname=server.hostname)
    with Client(path) as client, ssl_server(client.server_context()) as (address, _):
        client.connect(address).wait()
    for [result] in (server.results, client.results):
        assert result.ok, result
        assert (result.version, result.cipher_suite) == (recorded.version, recorded.cipher_suite)


def test_the_files_serve_a_context_of_the_user_s_and_go_at_the_end():
    with Server(client_auth=True) as server:
        ca, certificate = server.ca_file, server.peer_cert_file
        context = ssl.create_default_context(cafile=ca)
        context.load_cert_chain(certificate)
        ssl_client(server.address, context)
        assert server.wait().ok
        assert os.stat(os.path.dirname(certificate)).st_mode & 0o777 == 0o700
    assert not os.path.exists(ca) and not os.path.exists(certificate)


@pytest.mark.parametrize("source", [None, TLS12, TLS13])
@pytest.mark.parametrize("kind", [Server, Client])
def test_in_memory_with_no_socket_or_thread(monkeypatch, kind, source):
    monkeypatch.delattr(socket, "socket")
    with kind(source) as double:
        connection = double.in_memory()
        if kind is Server:
            peer = InMemory(connection, double.client_context(), server_hostname=double.hostname)
            peer.call("write", b"hello\n")
            assert peer.call("read") == b"hello\n"
        else:
            peer = InMemory(connection, double.server_context(), server_side=True)
            peer.call("write", peer.call("read"))
        peer.call("unwrap")
        assert connection.done and not our_threads()
        assert connection.close() is double.wait()
    assert [(result.ok, result.peer_data) for result in double.results] == [(True, b"hello\n")]


def test_more_data_than_the_sockets_hold_goes_both_ways_at_once():
    data = os.urandom(12_000_000)

    def echo(tls):
        size = 0
        while size < len(data):
            piece = tls.recv(1 << 16)
            size += len(piece)
            tls.sendall(piece)

    with (
        Client(send=data, timeout=120) as client,
        socket.create_server(("127.0.0.1", 0)) as listener,
    ):
        client.connect(listener.getsockname())
        with client.server_context().wrap_socket(listener.accept()[0], server_side=True) as tls:
            tls.settimeout(DEADLINE)
            echo(tls)
            tls.unwrap()
        assert client.wait().peer_data == data


@pytest.mark.thorough
def test_a_peer_that_does_not_read_ends_at_the_timeout():
    with Server(send=bytes(30_000_000), timeout=3) as server, connected(server) as tls:
        tls.sendall(b"?")
        assert server.wait(DEADLINE).problem == "timed out after 3 s waiting for the peer to read"


def test_close_ends_every_kind_of_open_connection():
    server = Server(timeout=3600)
    with socket.create_connection(server.address, DEADLINE), connected(server) as idle:
        idle.sendall(b"x")
        assert idle.recv(1) == b"x"
        server.close()
        assert idle.recv(1) == b""
    assert {result.problem for result in server.results} == {
        None,
        "the double was closed while it waited for the client's ClientHello",
    }
    assert not our_threads()
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(server.address, DEADLINE)


def test_close_ends_a_peer_that_never_stops_sending():
    def flood():
        with pytest.raises(OSError):
            while not done.wait(0.005):
                tls.sendall(b"x")

    server, done = Server(data="any", timeout=3600), threading.Event()
    with connected(server) as tls:
        thread = threading.Thread(target=flood)
        thread.start()
        server.close()
        thread.join(DEADLINE)
        done.set()
    assert [result.ok for result in server.results] == [True]


@pytest.mark.thorough
def test_close_gives_up_on_a_hook_that_never_returns(monkeypatch):
    monkeypatch.setattr("tlsreplay.double.connection.PATIENCE", 0.1)
    entered, release = threading.Event(), threading.Event()

    def stuck(message):
        entered.set()
        release.wait(DEADLINE)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        client = Client(address=listener.getsockname(), faults=stuck)
        assert entered.wait(DEADLINE)
        with pytest.raises(tlsreplay.Error, match="a connection did not end"):
            client.check()
        release.set()
    for thread in our_threads():
        thread.join(DEADLINE)


def test_what_the_peer_sent_just_before_close_counts():
    for _ in range(20):
        with Server(data="any") as server, connected(server) as tls:
            tls.sendall(b"last words")
        assert [result.peer_data for result in server.results] == [b"last words"]


def test_check_raises_with_the_ladder_if_the_peer_strayed():
    server = Server(TLS12)
    ssl_client(server.address, server.client_context(), [("client", b"other\n")])
    with pytest.raises(AssertionError, match=r"(?s)differs at byte 0.*client --> server  Finished"):
        server.check()


def test_a_block_does_not_judge_the_peer_but_raises_for_a_fault_that_never_applied():
    with Server(TLS12) as server:
        ssl_client(server.address, server.client_context(), [("client", b"other\n")])
    assert not server.wait().ok
    with (
        pytest.raises(AssertionError, match="drop:KeyUpdate never applied"),
        Server(TLS12, faults=["drop:KeyUpdate"]) as server,
    ):
        ssl_client(server.address, server.client_context())


def test_a_fault_need_apply_in_only_one_connection():
    with Server(faults=["fragment:100"]) as server:
        socket.create_connection(server.address, DEADLINE).close()
        ssl_client(server.address, server.client_context())
    assert sorted(result.ok for result in server.results) == [False, True]


def test_a_fault_for_the_resumed_connection_is_missed_if_there_is_none():
    with closing(Client(resume=True, faults=["corrupt:ClientHello"])) as client:
        context = client.server_context()
        context.num_tickets = 0
        with ssl_server(context) as (address, _):
            result = client.connect(address).wait()
    assert result.unapplied_faults == ["corrupt:ClientHello"] and not result.ok


@pytest.mark.parametrize(
    ("fault", "reaction", "resumed"),
    [("corrupt:Finished@1", "refused", False), ("fragment:100@1", "accepted", True)],
)
def test_a_fault_in_the_connection_that_gets_the_session_counts(fault, reaction, resumed):
    with (
        closing(Client(resume=True, faults=[fault])) as client,
        ssl_server(client.server_context(), connections=2) as (address, _),
    ):
        result = client.connect(address).wait()
    assert (result.applied_faults, result.unapplied_faults) == ([fault], [])
    assert (result.reaction, result.resumed) == (reaction, resumed)


@pytest.mark.parametrize(
    ("faults", "reaction"),
    [(["fragment:100@1"], "accepted"), (["fragment:100@1", "fragment:50@2"], "refused")],
)
def test_the_reaction_is_from_the_last_connection_that_had_a_fault(faults, reaction):
    answers = iter([None, ssl.ALERT_DESCRIPTION_HANDSHAKE_FAILURE])
    with closing(Client(resume=True, faults=faults)) as client:
        context = client.server_context()
        context.sni_callback = lambda *_: next(answers)
        with ssl_server(context, connections=2) as (address, _):
            result = client.connect(address).wait()
    assert (result.reaction, result.applied_faults) == (reaction, faults)
    assert (result.ok, result.peer_alert) == (False, "handshake_failure")


def test_a_hook_s_exception_is_raised_once_by_wait_or_else_by_the_block():
    def broken(message):
        raise ZeroDivisionError

    with closing(Server(faults=broken)) as server:
        with pytest.raises(OSError):
            connected(server)
        with pytest.raises(ZeroDivisionError):
            server.wait()
    with pytest.raises(ZeroDivisionError), Server(faults=broken) as server, pytest.raises(OSError):
        connected(server)


def test_the_block_s_own_exception_wins():
    with pytest.raises(KeyError), Server(faults=["drop:Finished"]):
        raise KeyError


def test_wait_has_a_deadline_and_reports_a_refused_connection():
    with Server() as server, pytest.raises(tlsreplay.Error, match=r"timed out after 0\.01 s"):
        server.wait(0.01)
    with Client() as client, pytest.raises(tlsreplay.Error, match="Connection refused"):
        client.connect(f"127.0.0.1:{unused_port()}").wait()


def test_a_closed_double_says_so():
    server, client = Server(), Client()
    for _ in range(2):
        server.close()
        client.close()
    for use in (server.wait, server.in_memory, lambda: server.address, lambda: client.connect("1")):
        with pytest.raises(UsageError, match="closed"):
            use()


def test_a_server_listens_where_it_is_told():
    port = unused_port()
    with Server(listen=f"127.0.0.1:{port}") as server:
        ssl_client(("127.0.0.1", port), server.client_context())
        assert (server.wait().ok, server.url) == (True, f"https://127.0.0.1:{port}")
        with pytest.raises(UsageError, match="Address already in use"):
            Server(listen=server.address)


def test_one_key_log_stands_for_a_list_of_one():
    bare = tlsreplay.loads(TLS13.read_text())
    with Server(bare, keylogs=f"{TLS13}.keylog") as server:
        ssl_client(server.address, server.client_context(), [("client", b"other\n")])
    assert "recorded b'hello\\n'" in server.wait().problem


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"fault": "drop:Finished"}, "unknown option fault; choose from .*faults"),
        ({"timeout": 0}, "a timeout is over 0"),
        ({"data": "ignore"}, "data is one of recorded, echo, any"),
        ({"tls": "1.4"}, "is one of ssl3"),
        ({"listen": "nowhere"}, "is not HOST:PORT"),
    ],
)
def test_a_wrong_option_is_named(options, complaint):
    with pytest.raises(UsageError, match=complaint):
        Server(**options)


@pytest.mark.parametrize("options", [{"timeout": None}, {"cipher": 0x1301}])
def test_an_option_of_the_wrong_type(options):
    with pytest.raises(tlsreplay.UsageError, match=next(iter(options))):
        tlsreplay.Server(**options)


def test_a_hook_whose_value_does_not_fit_its_field():
    def enlarge(message):
        return message.replace(version=1 << 20)

    with pytest.raises(tlsreplay.UsageError, match="returned a ClientHello with a field"):
        tlsreplay.Client(faults=[enlarge]).in_memory().exchange()


@pytest.mark.parametrize("data", ["recorded", "any", "echo"])
def test_a_server_whose_recorded_reply_is_unknown_echoes(data):
    flows = tlsreplay.load(TRANSCRIPTS / "tls13-chacha20.txt").flows
    with tlsreplay.Server(tlsreplay.Transcript(flows), data=data) as server:
        assert ssl_client(server.address, server.client_context()).data == b"hello\n"
        assert "application data is echoed" in server.wait().notes


def test_a_prelude_in_bytes_is_sent_as_it_is():
    request = b"\0\0\0\x08\x04\xd2\\n:"
    with tlsreplay.Client(prelude=[b"client:" + request, b"server:S"]) as client:
        assert client.in_memory().exchange() == request
