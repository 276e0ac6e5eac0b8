"""A DTLS 1.3 peer: the OpenSSL that cryptography bundles, through pyOpenSSL. It is a program.

    python dtls13.py client PORT [--cert PEM] [--ca PEM] [--connections N]
    python dtls13.py server PORT --cert PEM [--ca PEM]

The client sends a line and reads the answer, and the server echoes until it is ended. Both use
loopback. SSLKEYLOGFILE names a key log. With --late-auth, the client's certificate is asked for
after the handshake. With --early, a resuming client sends early data, and a server takes it.
"""

import argparse
import os
import select
import socket
import time
from contextlib import suppress

from OpenSSL import SSL
from OpenSSL._util import ffi, lib  # pyOpenSSL wraps neither of those two features

DEADLINE = 20
NO_ANTI_REPLAY = 1 << 24


def make_context(options):
    context = SSL.Context(SSL.DTLS_METHOD)
    context.set_session_id(b"peer")
    context.set_options(SSL.OP_NO_QUERY_MTU | NO_ANTI_REPLAY * options.early)
    if options.cert:
        context.use_certificate_chain_file(options.cert)
        context.use_privatekey_file(options.key or options.cert)
    if options.ca:
        context.load_verify_locations(options.ca)
        is_late = options.late_auth and options.side == "server"
        context.set_verify(SSL.VERIFY_PEER | is_late * lib.SSL_VERIFY_POST_HANDSHAKE)
    lib.SSL_CTX_set_post_handshake_auth(context._context, options.late_auth)
    lib.SSL_CTX_set_max_early_data(context._context, 1024 * options.early)
    if options.suite:
        context.set_tls13_ciphersuites(options.suite.encode())
    if path := os.environ.get("SSLKEYLOGFILE"):

        def log(connection, line):
            with open(path, "ab") as file:
                file.write(line + b"\n")

        context.set_keylog_callback(log)
    return context


class Link:
    """Memory BIOs forget where a datagram ends, so each write is sent as one."""

    def __init__(self, context, send, mtu):
        self.tls, self._send = SSL.Connection(context), send
        self.tls.set_ciphertext_mtu(mtu)
        self.reads_early = self.asks_late = False

    def flush(self):
        with suppress(SSL.WantReadError):
            self._send(self.tls.bio_read(65507))

    def attempt(self, action, *arguments):
        """None if it has to wait for the peer."""
        try:
            return action(*arguments) or True
        except SSL.WantReadError:
            return None
        finally:
            self.flush()

    def write_early(self, data):
        assert lib.SSL_write_early_data(self.tls._ssl, data, len(data), ffi.new("size_t *"))

    def read_early(self):
        """Whether the early data is over. What there is of it is dropped."""
        buffer, result = ffi.new("char[]", 1024), 1
        while result == 1:
            result = lib.SSL_read_early_data(self.tls._ssl, buffer, 1024, ffi.new("size_t *"))
        self.flush()
        return result == 2

    def tick(self):
        if self.tls.DTLSv1_get_timeout() == 0:
            self.attempt(self.tls.DTLSv1_handle_timeout)


def client(options, context):
    session = None
    for _ in range(options.connections):
        with socket.socket(type=socket.SOCK_DGRAM) as sock:
            sock.connect(("127.0.0.1", options.port))
            link = Link(context, sock.send, options.mtu)
            link.tls.set_connect_state()
            link.tls.set_tlsext_host_name(b"localhost")
            if session:
                link.tls.set_session(session)
            if session and options.early:
                link.write_early(b"early\n")
            _run(sock, link, link.tls.do_handshake)
            _run(sock, link, link.tls.send, b"hello\n")
            print(link.tls.get_protocol_version_name(), _run(sock, link, link.tls.recv, 65536))
            session = link.tls.get_session()
            link.attempt(link.tls.shutdown)


def _run(sock, link, action, *arguments):
    deadline = time.monotonic() + DEADLINE
    while not (result := link.attempt(action, *arguments)):
        assert time.monotonic() < deadline, "timed out"
        if select.select([sock], [], [], 0.05)[0]:
            link.tls.bio_write(sock.recv(65536))
        link.tick()
    return result


def server(options, context):
    links = {}
    with socket.socket(type=socket.SOCK_DGRAM) as sock:
        sock.bind(("127.0.0.1", options.port))
        print(f"listening on {sock.getsockname()[1]}", flush=True)
        while True:
            if select.select([sock], [], [], 0.05)[0]:
                data, peer = sock.recvfrom(65536)
                if peer not in links:
                    links[peer] = Link(context, lambda d, to=peer: sock.sendto(d, to), options.mtu)
                    links[peer].tls.set_accept_state()
                    links[peer].reads_early, links[peer].asks_late = (
                        options.early,
                        options.late_auth,
                    )
                links[peer].tls.bio_write(data)
            for peer, link in list(links.items()):
                if not _echo(link):
                    del links[peer]


def _echo(link):
    """Whether the connection goes on."""
    try:
        link.tick()
        link.reads_early = link.reads_early and not link.read_early()
        while not link.reads_early and (data := link.attempt(link.tls.recv, 65536)):
            if link.asks_late:
                link.asks_late = not lib.SSL_verify_client_post_handshake(link.tls._ssl)
                link.attempt(link.tls.do_handshake)
            link.attempt(link.tls.send, data)
    except SSL.ZeroReturnError:
        link.attempt(link.tls.shutdown)
    except SSL.Error as error:
        print(error, flush=True)
    else:
        return True
    return False


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("side", choices=["client", "server"])
    parser.add_argument("port", type=int)
    for name in ("--cert", "--key", "--ca", "--suite"):
        parser.add_argument(name)
    for name in ("--late-auth", "--early"):
        parser.add_argument(name, action="store_true")
    parser.add_argument("--connections", type=int, default=1)
    parser.add_argument("--mtu", type=int, default=1200)
    options = parser.parse_args()
    (client if options.side == "client" else server)(options, make_context(options))


if __name__ == "__main__":
    main()
