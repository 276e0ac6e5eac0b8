"""The loop that runs a double's connection: it moves bytes and time, and has the only clock."""

import threading
import time
from contextlib import closing
from typing import Protocol

from tlsreplay.double.connection import DoubleConnection
from tlsreplay.double.result import Result
from tlsreplay.double.scripted import ScriptedConnection
from tlsreplay.endpoint.endpoint import Interrupted
from tlsreplay.live import sockets
from tlsreplay.live.channel import Channel, Interest
from tlsreplay.live.forwarding import Forwarding

_MOMENT = 0.05  # how soon we notice that we are told to stop


class Application(Protocol):
    """What takes and gives a connection's data while it runs: a plain server, or a terminal."""

    @property
    def interest(self) -> Interest:
        """What the loop is to wake for, besides the peer."""

    def exchange(self, now: float) -> None:
        """Move the data that is ready, in both directions."""


def run(
    channel: Channel,
    connection: DoubleConnection,
    timeout: float,
    stop: threading.Event | None = None,
    application: Application | None = None,
) -> Result:
    """Play a whole connection within `timeout` seconds, and close the channel.

    Once `stop` is set, it takes what the peer has already sent and hangs up.
    """
    deadline = _Deadline(timeout, stop)
    connection.limit_work(deadline.is_overdue)
    with channel:
        try:
            if isinstance(connection, ScriptedConnection) and (target := connection.forwards_to):
                with closing(Forwarding(connection, target, timeout)) as forwarding:
                    _play(channel, connection, deadline, forwarding)
            else:
                _play(channel, connection, deadline, application)
        except Interrupted:
            why = f"timed out after {timeout:g} s" if deadline.has_passed else "it was closed"
            connection.abort(f"{why} while the double was still computing")
        if connection.state == "reset":
            channel.reset()
    connection.limit_work(lambda: False)
    return connection.close()


def _play(
    channel: Channel,
    connection: DoubleConnection,
    deadline: "_Deadline",
    application: Application | None,
) -> None:
    def send() -> None:
        for data in connection.to_send(time.monotonic()):
            channel.send(data)

    connection.receive(b"", time.monotonic())
    while True:
        send()
        if application:
            application.exchange(time.monotonic())
            send()
        if channel.is_backed_up:
            connection.restart_silence()  # the peer cannot answer what it has not got
        elif channel.ended or connection.state in ("closed", "reset"):
            return
        if deadline.has_passed:
            awaiting = "the peer to read" if channel.is_backed_up else None
            connection.time_out(deadline.timeout, awaiting)
            return send()
        if connection.state == "closing":
            channel.finish()  # closing with the peer's bytes unread would lose our last alert
        stopping, now, timer = deadline.since_stop(), time.monotonic(), connection.next_timeout()
        seconds = _MOMENT if timer is None or stopping else min(max(timer - now, 0), _MOMENT)
        others = application.interest if application else {}
        if (stopping or 0) < sockets.PATIENCE and channel.wait(seconds, others):
            _read(channel, connection)
            connection.on_timeout(now)
        elif stopping is None:
            connection.on_timeout(now + seconds)
        else:
            connection.hang_up()
            return send()


def _read(channel: Channel, connection: DoubleConnection) -> None:
    had_ended = channel.ended
    if data := channel.read():
        connection.receive(data, time.monotonic())
    elif channel.ended and not had_ended:
        connection.end_of_stream()


class _Deadline:
    """The end of a connection's time: its timeout, or a little after it is told to stop."""

    def __init__(self, timeout: float, stop: threading.Event | None) -> None:
        self.timeout, self._stop = timeout, stop
        self._end = time.monotonic() + timeout
        self._stopped_at: float | None = None

    @property
    def has_passed(self) -> bool:
        return time.monotonic() >= self._end

    def since_stop(self) -> float | None:
        """The seconds since it noticed that it was told to stop, if it was."""
        if self._stopped_at is None and self._stop and self._stop.is_set():
            self._stopped_at = time.monotonic()
        return None if self._stopped_at is None else time.monotonic() - self._stopped_at

    def is_overdue(self) -> bool:
        return self.has_passed or (self.since_stop() or 0) > 2 * sockets.PATIENCE
