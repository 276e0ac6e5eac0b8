"""Programs that use TLS in their own way, for `check`. Run one as NAME PORT ARGUMENT..."""

import imaplib
import smtplib
import socket
import ssl
import sys
from contextlib import suppress


def trusting(ca, habit="careful"):
    context = ssl.create_default_context(cafile=ca)
    context.check_hostname = habit != "any-name"
    return context


def plain(port, ca, habit="careful"):
    with connected(port, trusting(ca, habit)) as tls:
        tls.sendall(b"hello\n")
        assert tls.recv(100)


def device(port, ca, habit="careful"):
    while True:
        with suppress(OSError, AssertionError):
            plain(port, ca, habit)


def smtp(port, ca, habit="careful"):
    with smtplib.SMTP("localhost", port, "a.test") as client:
        client.ehlo()
        if habit == "garbage":
            client.docmd("XYZZY")
        if habit != "if-offered" or client.has_extn("starttls"):
            with suppress(*[smtplib.SMTPException] * (habit == "logs-in-anyway")):
                client.starttls(context=trusting(ca, habit))
        if not isinstance(client.sock, ssl.SSLSocket):
            client.login("user", "secret")
        assert client.ehlo()[0] == 250
        client.close()


def imap(port, ca):
    imaplib.IMAP4("localhost", port).starttls(trusting(ca))


def h2(port, ca, habit="careful"):
    """As gRPC does, it insists on h2, and then on the server's SETTINGS."""
    context = trusting(ca, habit)
    context.set_alpn_protocols(["h2"])
    with connected(port, context) as tls:
        assert tls.selected_alpn_protocol() == "h2"
        tls.sendall(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\4\0\0\0\0\0")
        assert tls.makefile("rb").read(9)[3:4] == b"\4"


def mqtt(port, ca):
    with connected(port, trusting(ca)) as tls:
        tls.sendall(b"\x10\x0c\0\4MQTT\4\2\0\x3c\0\0")
        assert tls.makefile("rb").read(4) == b"\x20\2\0\0"


def connected(port, context):
    sock = socket.create_connection(("127.0.0.1", port), 20)
    return context.wrap_socket(sock, server_hostname="localhost")


def picky_server(port, cert, key, habit="careful"):
    """It hangs up on any request but one."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(cert, key)
    with socket.create_server(("127.0.0.1", port)) as listener:
        while True:
            with suppress(OSError), context.wrap_socket(listener.accept()[0], True) as tls:
                with tls.makefile("rb") as stream:
                    request = stream.readline()
                if request == b"\0PING\\\r\n" or (request and habit == "any-request"):
                    tls.sendall(b"+PONG\r\n")


if __name__ == "__main__":
    globals()[sys.argv[1]](int(sys.argv[2]), *sys.argv[3:])
