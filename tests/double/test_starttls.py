"""--starttls, against Python's own clients and against what other programs say before TLS."""

import ftplib
import imaplib
import poplib
import smtplib
import ssl
from contextlib import suppress

import pytest

import tlsreplay
from tests.support import call
from tests.support.ssl_peer import InMemory
from tlsreplay import limits
from tlsreplay.double.options import OPTIONS
from tlsreplay.endpoint.starttls import PROTOCOLS

OID = b"1.3.6.1.4.1.1466.20037"
SSL_REQUEST, GSSENC_REQUEST = bytes.fromhex("0000000804d2162f"), bytes.fromhex("0000000804d21630")
BIND = bytes.fromhex("3011020101600c0201030404636e3d61800162")  # cn=a, with a password


def smtp(port, context):
    with smtplib.SMTP("localhost", port, "a.test", timeout=10) as client:
        client.starttls(context=context)
        client.login("user", "secret")
        client.sendmail("a@a.test", "b@b.test", "hello")


def imap(port, context):
    with imaplib.IMAP4("localhost", port, timeout=10) as client:
        client.starttls(context)
        client.login("user", "secret")


def pop3(port, context):
    client = poplib.POP3("localhost", port, timeout=10)
    client.stls(context)
    client.user("user")
    client.quit()


def ftp(port, context):
    with ftplib.FTP_TLS(context=context, timeout=10) as client:
        client.connect("localhost", port)
        client.login("user", "secret")


def test_the_option_names_every_protocol():
    assert OPTIONS["starttls"].choices == tuple(PROTOCOLS)


@pytest.mark.parametrize("client", [smtp, imap, pop3, ftp])
def test_pythons_clients_log_in_and_leave(client):
    with tlsreplay.Server(starttls=client.__name__) as server:
        client(server.address[1], server.client_context())
        result = server.wait()
    assert (result.problem, result.report.status) == (None, "verified")


def served(protocol, said, **options):
    """The server's last reply, and its result once a handshake has followed. Bytes come singly."""
    server = tlsreplay.Server(starttls=protocol, **options)
    connection = server.in_memory()
    connection.exchange(b"")
    for text in said:
        reply = b"".join(connection.exchange(bytes([byte])) for byte in text)
    peer = InMemory(connection, server.client_context(), server_hostname="localhost")
    with suppress(ssl.SSLError):
        peer.call("do_handshake")
        peer.call("unwrap")
    return reply, server.wait()


@pytest.mark.parametrize(
    ("protocol", "said", "consent"),
    [
        ("smtp", [b"ehlo [127.0.0.1]\r\n", b"NOOP\r\n", b"starttls\n"], b"220 "),
        ("smtp", [b"STARTTLS\r\n"], b"220 "),
        ("imap", [b". CAPABILITY\r\n", b'x ID ("name" "a")\r\n', b"A.7 StartTLS\r\n"], b"A.7 OK"),
        ("pop3", [b"CAPA\r\n", b"STLS\r\n"], b"+OK"),
        ("ftp", [b"FEAT\r\n", b"AUTH GSSAPI\r\n", b"AUTH SSL\r\n"], b"234 "),
        ("ldap", [b"0\x84\0\0\0\x22\2\2\1\\w\x84\0\0\0\x18\x80\x16" + OID], b"0%\2\2\1\\x"),
        ("postgres", [GSSENC_REQUEST, SSL_REQUEST], b"S"),
    ],
)
def test_clients_vary_in_what_they_say_first(protocol, said, consent):
    reply, result = served(protocol, said)
    assert reply.startswith(consent)
    assert (result.problem, result.report.status) == (None, "verified")


@pytest.mark.parametrize(
    ("protocol", "said"),
    [
        ("smtp", [b"xyzzy\r\n"]),
        ("smtp", [b"EHLO a\r\n"]),
        ("smtp", [b"EHLO a\r\n", b"AUTH PLAIN AGEAYg==\r\n", b"STARTTLS\r\n"]),
        ("imap", [b"a LOGIN user secret\r\n", b"b STARTTLS\r\n"]),
        ("imap", [b"STARTTLS\r\n"]),
        ("pop3", [b"PASS secret\r\n", b"STLS\r\n"]),
        ("ftp", [b"PASS secret\r\n", b"AUTH TLS\r\n"]),
        ("ldap", [BIND, PROTOCOLS["ldap"].questions[0].command]),
        ("ldap", [b"xyzzy"]),
        ("postgres", [PROTOCOLS["postgres"].first_request, SSL_REQUEST]),
    ],
)
def test_a_client_fails_unless_it_asks_for_tls_before_all_else(protocol, said):
    assert "a request for TLS" in served(protocol, said)[1].problem


def test_plain_text_has_a_limit():
    server = tlsreplay.Server(starttls="smtp")
    server.in_memory().exchange(b"x" * (limits.PRELUDE_BYTES + 1))
    assert "more than the limit" in server.wait().problem


@pytest.mark.parametrize(
    ("protocol", "replies", "starts"),
    [
        ("smtp", b"220-a\r\n220 b\r\n250-a\r\n250 STARTTLS\r\n220\r\n", True),
        ("smtp", b"220 a\r\n250 a\r\n454 no\r\n", False),
        ("smtp", b"SSH-2.0-a\r\n", False),
        ("ftp", b"220-a\r\n 220 b\r\nc\r\n220 d\r\n234 ok\r\n", True),
        ("imap", b"* OK a\r\n* CAPABILITY b\r\na1 OK c\r\n", True),
        ("imap", b"* PREAUTH a\r\n", False),
        ("imap", b"* OK a\r\n* OK b\r\na1 NO c\r\n", False),
        ("pop3", b"+OK\r\n-ERR\r\n", False),
        ("ldap", bytes.fromhex("3084000000100201017884000000070a010004000400"), True),
        ("ldap", bytes.fromhex("300c02010178070a010204000400"), False),
        ("postgres", b"N", False),
    ],
)
def test_our_client_starts_tls_only_once_the_server_consents(protocol, replies, starts):
    client = tlsreplay.Client(starttls=protocol)
    connection = client.in_memory()
    sent = [connection.exchange(b""), *(connection.exchange(bytes([byte])) for byte in replies)]
    assert [data.startswith(b"\x16\x03") for data in sent] == [False] * len(replies) + [starts]
    assert ("does not start TLS" in connection.close().problem) != starts


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_manifest_records_it_and_the_file_replays(protocol, tmp_path):
    side = f'{{ starttls = "{protocol}" }}'
    manifest = tmp_path / "manifest.toml"
    manifest.write_text(
        f'version = 1\n[[case]]\nfile = "a.txt"\nclient = {side}\nserver = {side}\n'
    )
    assert call("regen", manifest).returncode == 0
    assert call("replay", tmp_path / "a.txt").returncode == 0


def test_it_takes_the_place_of_a_prelude():
    with pytest.raises(tlsreplay.UsageError, match="give only one"):
        tlsreplay.Server(starttls="smtp", prelude="server:hi\n")
