"""Clients and servers in this process, for `check` to be run on."""

import os
import socket
import ssl
import sys
import threading
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from unittest import mock

from tlsreplay.conformance.clients import FunctionClient
from tlsreplay.conformance.runner import Runner, battery
from tlsreplay.conformance.servers import RunningServer


def verdicts(peer, *names, jobs=1):
    """The result of each scenario that these globs match, by its name."""
    outcomes = Runner(peer, jobs).run(battery(peer.side, names), lambda: None)
    assert outcomes
    return {outcome.scenario.name: outcome.verdict for outcome in outcomes}


def ssl_connection(target, verify=True, version=None):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_verify_locations(target.ca_file)
    if not verify:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    if version:
        context.minimum_version = context.maximum_version = version
    context = target.state.setdefault("context", context)
    raw = socket.create_connection(target.address, 30)
    return context.wrap_socket(raw, server_hostname=target.hostname, session=target.state.get("id"))


def ssl_client(target, **options):
    with ssl_connection(target, **options) as tls:
        tls.sendall(b"hello\n")
        assert tls.recv(100)
        target.state["id"] = tls.session


@contextmanager
def serving(handle, threads=True):
    """The address of a server that gives each connection to `handle`."""

    def serve(sock):
        with sock, suppress(Exception):
            sock.settimeout(30)
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            handle(sock)

    def accept():
        with suppress(OSError):
            while True:
                sock = listener.accept()[0]
                threading.Thread(target=serve, args=[sock]).start() if threads else serve(sock)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=accept)
        thread.start()
        try:
            yield listener.getsockname()
        finally:
            with suppress(OSError):
                listener.shutdown(socket.SHUT_RDWR)
    thread.join(30)


def ssl_echo(cert_file, ca_file=None, verify=ssl.CERT_NONE):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(cert_file)
    if ca_file:
        context.load_verify_locations(ca_file)
    context.verify_mode = verify

    def handle(sock):
        with context.wrap_socket(sock, server_side=True) as tls:
            tls.sendall(tls.recv(1 << 16))

    return handle


# tlslite-ng, whose checks can be taken away while it runs


@cache
def tlslite_identity(path):
    from tlslite import X509CertChain, parsePEMKey

    pem, chain = Path(path).read_text(), X509CertChain()
    chain.parsePemList(pem)
    return {"certChain": chain, "privateKey": parsePEMKey(pem, private=True)}


def _settings():
    from tlslite import HandshakeSettings

    settings = HandshakeSettings()
    settings.keyShares, settings.ticketKeys = ["x25519"], [bytearray(os.urandom(32))]
    return settings


def tlslite_client(target):
    from tlslite import TLSConnection

    with socket.create_connection(target.address, 30) as sock:
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        tls = TLSConnection(sock)
        tls.handshakeClientCert(
            session=target.state.get("session"),
            settings=_settings(),
            serverName=target.hostname,
            alpn=[b"http/1.1"],
            **tlslite_identity(target.cert_file),
        )
        tls.write(b"hello\n")
        assert tls.read()
        target.state["session"] = tls.session
        tls.close()


def tlslite_echo(cert_file):
    from tlslite import TLSConnection

    settings = _settings()

    def handle(sock):
        tls = TLSConnection(sock)
        identity = tlslite_identity(cert_file)
        tls.handshakeServer(settings=settings, reqCert=True, alpn=[b"http/1.1"], **identity)
        tls.write(tls.read())
        tls.close()

    return handle


@contextmanager
def tlslite_without(function, message):
    """It goes on where `function` would abort with an error that holds `message`."""
    from tlslite.tlsrecordlayer import TLSRecordLayer

    send_error = TLSRecordLayer._sendError

    def weakened(self, alert, text=None):
        is_removed = sys._getframe(1).f_code.co_name == function and message in str(text)
        return () if is_removed else send_error(self, alert, text)

    with mock.patch.object(TLSRecordLayer, "_sendError", weakened):
        yield


@contextmanager
def tlslite_peer(side, client_files, server_files):
    if side == "client":
        yield FunctionClient(tlslite_client, client_files, 30)
    else:
        with serving(tlslite_echo(server_files.certificate_and_key())) as address:
            yield RunningServer(address, 30, {})
