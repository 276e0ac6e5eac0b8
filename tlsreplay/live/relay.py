"""Recording two real peers by standing between them."""

import threading
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from selectors import EVENT_READ

from tlsreplay import limits
from tlsreplay.addresses import Address, format_address
from tlsreplay.captures.secrets import KeyLogIndex
from tlsreplay.captures.udp.connection import UdpConnection
from tlsreplay.captures.udp.tracker import UdpTracker, is_hello
from tlsreplay.errors import Error
from tlsreplay.formats.capture.datagrams import UdpDatagram
from tlsreplay.formats.transcript import Transcript
from tlsreplay.live import sockets
from tlsreplay.live.channel import READ_BYTES, Channel, Closing, Interest, wait
from tlsreplay.live.peersecrets import logged
from tlsreplay.live.recording import INTERRUPTED, Recording
from tlsreplay.sides import CLIENT, SERVER, SIDES, Side, peer_of

_POLL = 0.02
# A pooling client keeps its socket long after the server has gone; a slow one still owes an alert.
_LINGER_SECONDS = 5.0
_SILENCE = 3.0  # longer than the first two timeouts of a retransmission, which are 1 s and 2 s
_LAST_WORDS = 0.2  # how long a server has to answer a client that has exited
_MOST_CLIENTS = 256
_SERVER = b"server"


class Relay(Closing):
    """The loop. A subclass says how to pass bytes on, and when the peers have finished."""

    def __init__(self) -> None:
        self._sockets = ExitStack()
        self._channels: list[Channel] = []
        self._listening: Interest = {}
        self._problem: str | None = None
        self._started = self._last_heard = time.monotonic()

    def close(self) -> None:
        self._sockets.close()

    def run(self, timeout: float, stop: threading.Event | None = None) -> None:
        """Pass bytes on until both peers have finished, or `stop` is set."""
        self._started = time.monotonic()
        while not self._problem:
            interest = {s: events for c in self._channels for s, events in c.interest.items()}
            wait({**self._listening, **interest}, _POLL)
            self._pass_on()
            silence = time.monotonic() - self._last_heard
            if self._has_finished(silence):
                return
            if stop and stop.is_set():
                self._problem = INTERRUPTED
            elif self._is_overdue(timeout):
                timed_out, is_busy = f"timed out after {timeout:g} s", silence < sockets.PATIENCE
                self._problem = self._problem or self._cut_off(timed_out, is_busy)
                return

    def _is_overdue(self, timeout: float) -> bool:
        return time.monotonic() - self._started > timeout

    def _pass_on(self) -> None:
        raise NotImplementedError

    def _has_finished(self, silence: float) -> bool:
        raise NotImplementedError

    def _cut_off(self, timed_out: str, is_busy: bool) -> str | None:
        """The problem when the time is up, unless the peers may be taken to have finished."""
        raise NotImplementedError


class StreamRelay(Relay):
    """Each direction is read to its own end, so an alert that crosses a close is still recorded."""

    def __init__(self, client: Channel, server: Channel) -> None:
        super().__init__()
        self._channels = [self._sockets.enter_context(each) for each in (client, server)]
        self._ends: dict[Side, Channel] = {CLIENT: client, SERVER: server}
        self._chunks: list[tuple[Side, bytes]] = []
        self._sizes = dict.fromkeys(SIDES, 0)

    @property
    def recording(self) -> Recording:
        """What has passed so far."""
        return Recording(Transcript.from_chunks(self._chunks), self._problem)

    def record(self, timeout: float, stop: threading.Event | None = None) -> Recording:
        """Run, and close both channels."""
        with self:
            self.run(timeout, stop)
        return self.recording

    def _pass_on(self) -> None:
        for sender, source in self._ends.items():
            target, had_ended = self._ends[peer_of(sender)], source.ended
            if data := source.read():
                self._sizes[sender] += len(data)
                if self._sizes[sender] > limits.CONNECTION_BYTES:
                    limit = limits.CONNECTION_BYTES >> 20
                    self._problem = f"the {sender} sent more than the limit of {limit} MiB"
                    return
                self._chunks.append((sender, data))
                target.send(data)
            if source.ended:
                target.finish()
            if data or source.ended != had_ended:
                self._last_heard = time.monotonic()

    def _has_finished(self, silence: float) -> bool:
        if any(channel.is_backed_up for channel in self._channels):
            return False
        client, server = self._channels
        return server.ended and (client.ended or silence > _LINGER_SECONDS)

    def _cut_off(self, timed_out: str, is_busy: bool) -> str | None:
        """A peer that outlasts the other has finished if it has fallen silent."""
        remaining = [side for side, channel in self._ends.items() if not channel.ended]
        if len(remaining) == 2:
            return f"{timed_out} with both peers still connected"
        if is_busy and self._chunks and self._chunks[-1][0] in remaining:
            return f"{timed_out} with the {remaining[0]} still sending"
        return None


class DatagramRelay(Relay):
    """Passes on every datagram, and records those of DTLS and QUIC connections.

    UDP has no end of stream. So it runs until `has_client_left`, or with none until the peers
    have fallen silent.
    """

    def __init__(
        self, listen: Address, server: Address, dial: Callable[[], Channel] | None = None
    ) -> None:
        super().__init__()
        self._server, self._dial = server, dial or (lambda: sockets.dial_udp(server))
        self._port = self._sockets.enter_context(sockets.bind_udp(listen))
        self._port.setblocking(False)
        self.address: Address = self._port.getsockname()[:2]
        self.has_client_left: Callable[[], bool] | None = None
        self._listening = {self._port: EVENT_READ}
        self._upstream: dict[Address, Channel] = {}  # one for each address of a client
        self._datagrams: list[UdpDatagram] = []
        self._count = self._size = 0
        self._has_answer = self._may_restart = False
        self._refusal: Error | None = None

    def recordings(self, keylogs: Sequence[str]) -> list[Recording]:
        """One for each connection. Raises Error if there is none."""
        if self._refusal and not self._has_answer:
            raise self._refusal
        found: dict[int, Recording] = {}
        unanswered = None if self._has_answer else f"{format_address(self._server)} did not answer"

        def keep(connection: UdpConnection) -> None:
            transcript = Transcript.from_datagrams(connection.flows)
            found[connection.number] = Recording(transcript, self._problem or unanswered)

        tracker = UdpTracker(keep, KeyLogIndex(logged(keylogs)))
        for datagram in self._datagrams:
            tracker.add(datagram)
        tracker.finish()
        if not found:
            reason = "the client sent no DTLS or QUIC hello" if self._count else "nothing was sent"
            raise Error(f"nothing was recorded: {reason}")
        return [found[number] for number in sorted(found)]

    def _pass_on(self) -> None:
        with suppress(OSError):  # there is none, or it is lost, as it might be on any network
            request, source = self._port.recvfrom(READ_BYTES)
            self._keep(_end(source), _SERVER, request)
            self._upstream_of(source).send(request)
        for client, channel in self._upstream.items():
            try:
                if (data := channel.read()) is not None:
                    self._has_answer = True
                    self._keep(_SERVER, _end(client), data)
                    with suppress(OSError):
                        self._port.sendto(data, client)
            except Error as error:  # the client may yet try again, once the server is up
                self._refusal = error

    def _upstream_of(self, client: Address) -> Channel:
        if client not in self._upstream:
            if len(self._upstream) >= _MOST_CLIENTS:
                self._problem = f"the clients are over the limit of {_MOST_CLIENTS} addresses"
            self._upstream[client] = self._sockets.enter_context(self._dial())
            self._channels.append(self._upstream[client])
        return self._upstream[client]

    def _keep(self, source: bytes, destination: bytes, data: bytes) -> None:
        self._last_heard = time.monotonic()
        # Each connection has the whole timeout, but a hello that is only repeated gains no time.
        if source == _SERVER:
            self._may_restart = True
        elif not self._count or (self._may_restart and data and is_hello(data)):
            self._started, self._may_restart = self._last_heard, False
        self._count += 1
        self._size += len(data)
        if self._size > limits.CONNECTION_BYTES or self._count > limits.FLOWS:
            limit = f"{limits.CONNECTION_BYTES >> 20} MiB or {limits.FLOWS} datagrams"
            self._problem = f"the peers sent more than the limit of {limit}"
        elif data:
            self._datagrams.append(UdpDatagram(self._count, source, destination, data))

    def _has_finished(self, silence: float) -> bool:
        if self.has_client_left:
            return self.has_client_left() and silence > _LAST_WORDS
        return bool(self._count) and silence > _SILENCE

    def _is_overdue(self, timeout: float) -> bool:
        """A command may also pause for that long between two connections."""
        if not self.has_client_left:
            return super()._is_overdue(timeout)
        return max(self._last_heard - self._started, time.monotonic() - self._last_heard) > timeout

    def _cut_off(self, timed_out: str, is_busy: bool) -> str | None:
        if not self._count:
            raise Error(f"{timed_out} waiting for a client to send")
        return f"{timed_out} with the peers still sending" if is_busy else None


def _end(client: Address) -> bytes:
    return client[0].encode() + client[1].to_bytes(2)
