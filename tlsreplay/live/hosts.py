"""Serving many hosts on one port: each client's hello is read first, to pick its server."""

import threading
import time
from functools import partial

from tlsreplay.double.hosts import Hosts
from tlsreplay.double.result import Result
from tlsreplay.keyring.keyring import Keyring
from tlsreplay.live import running
from tlsreplay.live.background import Background
from tlsreplay.live.channel import Channel, Listener
from tlsreplay.protocol.conversation import Conversation
from tlsreplay.sides import CLIENT
from tlsreplay.transport.stream.reader import StreamReader
from tlsreplay.wire import messages as m

_MOMENT = 0.05  # how soon we notice that we are told to stop


def serve_hosts(background: Background, listener: Listener, hosts: Hosts, timeout: float) -> None:
    def play(channel: Channel) -> Result:
        start = time.monotonic()
        with channel:
            opening, name = _read_hello(channel, start + timeout, background.stopping)
            connection, now = hosts.connection(name), time.monotonic()
            connection.receive(opening, now)
            if now - start < timeout:
                left = timeout - int(now - start)
                return running.run(channel, connection, left, background.stopping)
            connection.time_out(timeout)
            return connection.close()

    background.accept(listener, lambda channel: background.start(partial(play, channel)))


def _read_hello(channel: Channel, end: float, stop: threading.Event) -> tuple[bytes, str | None]:
    """What has come, and the server name in it. The connection will report whatever is wrong."""
    reader, opening = StreamReader(Conversation(Keyring()), CLIENT), bytearray()
    while not channel.ended and time.monotonic() < end:
        is_last_try = stop.is_set()
        data = channel.wait(_MOMENT, {}) and channel.read()
        opening += data or b""
        if event := next(reader.feed(data or b""), None):
            name = event.message.server_name if isinstance(event.message, m.ClientHello) else None
            return bytes(opening), name.decode("latin-1") if name else None
        if is_last_try:
            break
    return bytes(opening), None
