"""A QUIC peer: aioquic on a plain socket. It is a program.

    python aioquic_peer.py client PORT --ca PEM [--cert PEM] [--connections N]
    python aioquic_peer.py server PORT --cert PEM [--key PEM] [--ca PEM] [--retry]

The client sends a line on one stream and reads the answer, and the server echoes until it is ended.
Both use loopback. With `--without TEXT`, the check whose `raise` holds that text is taken out.
"""

import argparse
import ast
import inspect
import os
import select
import socket
import sys
import time

from aioquic import tls
from aioquic.buffer import Buffer
from aioquic.quic import connection, events
from aioquic.quic.configuration import QuicConfiguration
from aioquic.quic.packet import QuicPacketType, encode_quic_retry, pull_quic_header

DEADLINE = 20
VERSIONS = {"1": 1, "2": 0x6B3343CF}


class Weakener(ast.NodeTransformer):
    def __init__(self, text):
        self.text, self.count = text, 0

    def visit_Raise(self, node):
        if self.text not in ast.unparse(node):
            return node
        self.count += 1
        return ast.copy_location(ast.Pass(), node)


def take_out(text):
    weakener = Weakener(text)
    for module in tls, connection:
        tree = weakener.visit(ast.parse(inspect.getsource(module)))
        if weakener.count:
            exec(compile(tree, module.__file__, "exec"), vars(module))
            return
    sys.exit(f"aioquic has no check with {text!r}")


def configure(options):
    configuration = QuicConfiguration(
        is_client=options.side == "client",
        alpn_protocols=["hq-interop"],
        server_name="localhost",
        supported_versions=[VERSIONS[name] for name in options.versions],
    )
    if options.cert:
        configuration.load_cert_chain(options.cert, options.key)
    if options.ca:
        configuration.load_verify_locations(options.ca)
    return configuration


def pump(sock, peers):
    """Send what is ready, and wait for a datagram or a timer."""
    for peer in peers:
        for data, address in peer.datagrams_to_send(time.time()):
            sock.sendto(data, address)
    timers = [peer.get_timer() or time.time() + 1 for peer in peers]
    if select.select([sock], [], [], min(max(min(timers, default=1e99) - time.time(), 0), 1))[0]:
        return sock.recvfrom(65536)
    for peer in peers:
        if (peer.get_timer() or 1e99) <= time.time():
            peer.handle_timer(time.time())
    return None


def client(options, configuration):
    for _ in range(options.connections):
        with socket.socket(type=socket.SOCK_DGRAM) as sock:
            sock.bind(("127.0.0.1", 0))
            ask(sock, options, configuration)


def ask(sock, options, configuration, seconds=DEADLINE):
    def keep(ticket):
        configuration.session_ticket = ticket

    peer = connection.QuicConnection(configuration=configuration, session_ticket_handler=keep)
    peer.connect(("127.0.0.1", options.port), time.time())
    if options.early and configuration.session_ticket:
        peer.send_stream_data(0, b"hello\n", end_stream=True)
    answer, is_whole, deadline = b"", False, time.time() + seconds
    while not (peer._close_event or is_whole):
        assert time.time() < deadline, "timed out"
        if received := pump(sock, [peer]):
            peer.receive_datagram(*received, time.time())
        while event := peer.next_event():
            if isinstance(event, events.HandshakeCompleted) and 0 not in peer._streams:
                peer.send_stream_data(0, b"hello\n", end_stream=True)
            elif isinstance(event, events.StreamDataReceived) and event.stream_id == 0:
                answer, is_whole = answer + event.data, event.end_stream
    error = peer._close_event
    peer.close()
    for data, address in peer.datagrams_to_send(time.time()):
        sock.sendto(data, address)
    if not is_whole or (error and error.error_code):
        raise ConnectionError(error)
    print("answered", answer, flush=True)


def server(options, configuration):
    peers, tickets, original_ids = {}, {}, {}
    with socket.socket(type=socket.SOCK_DGRAM) as sock:
        sock.bind(("127.0.0.1", options.port))
        print(f"listening on {sock.getsockname()[1]}", flush=True)
        while True:
            if received := pump(sock, list(peers.values())):
                data, address = received
                if address not in peers and (header := initial_header(data)):
                    if options.retry and not header.token:
                        sock.sendto(retry_for(header, original_ids), address)
                        continue
                    peers[address] = accept(configuration, header, tickets, original_ids)
                    ask_for_certificate(peers[address], bool(options.ca))
                if address in peers:
                    peers[address].receive_datagram(data, address, time.time())
            for address, peer in list(peers.items()):
                if not echo(peer):
                    del peers[address]


def initial_header(data):
    """As aioquic's own server does, it drops a datagram that is too short."""
    try:
        header = pull_quic_header(Buffer(data=data), host_cid_length=8)
    except ValueError:
        return None
    return header if header.packet_type == QuicPacketType.INITIAL and len(data) >= 1200 else None


def retry_for(header, original_ids):
    new_id = os.urandom(8)
    original_ids[new_id] = header.destination_cid
    return encode_quic_retry(
        header.version, new_id, header.source_cid, header.destination_cid, new_id
    )


def accept(configuration, header, tickets, original_ids):
    return connection.QuicConnection(
        configuration=configuration,
        original_destination_connection_id=original_ids.get(header.token, header.destination_cid),
        retry_source_connection_id=header.token if header.token in original_ids else None,
        session_ticket_fetcher=tickets.get,
        session_ticket_handler=lambda ticket: tickets.update({ticket.ticket: ticket}),
    )


def ask_for_certificate(peer, asks):
    """aioquic has only a private switch for that, on an object that it makes later."""
    initialize = peer._initialize

    def and_ask(*given):
        initialize(*given)
        peer.tls._request_client_certificate = asks
        peer.tls.get_session_ticket_cb = resume

    def resume(identity):
        ticket = peer._session_ticket_fetcher(identity)
        peer.tls._request_client_certificate = asks and not ticket  # or it would await one
        return ticket

    peer._initialize = and_ask


def echo(peer):
    """Whether the connection goes on."""
    while event := peer.next_event():
        if isinstance(event, events.ConnectionTerminated):
            return False
        is_request = isinstance(event, events.StreamDataReceived) and not event.stream_id % 4
        if is_request and not peer._close_event:
            peer.send_stream_data(event.stream_id, event.data, event.end_stream)
    return True


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("side", choices=["client", "server"])
    parser.add_argument("port", type=int)
    for name in ("--cert", "--key", "--ca", "--without"):
        parser.add_argument(name)
    for name in ("--retry", "--early"):
        parser.add_argument(name, action="store_true")
    parser.add_argument("--connections", type=int, default=1)
    parser.add_argument("--versions", default="12")
    options = parser.parse_args()
    if options.without:
        take_out(options.without)
    (client if options.side == "client" else server)(options, configure(options))


if __name__ == "__main__":
    main()
