"""The connection from a double to the plain server that answers in its place."""

from tlsreplay.addresses import Address
from tlsreplay.double.scripted import ScriptedConnection
from tlsreplay.errors import Error
from tlsreplay.live import sockets
from tlsreplay.live.channel import Interest
from tlsreplay.live.tcp import TcpChannel


class Forwarding:
    """It dials once the handshake is complete, so the plain server meets no refused client."""

    def __init__(self, connection: ScriptedConnection, server: Address, timeout: float) -> None:
        self._connection, self._server, self._timeout = connection, server, timeout
        self._channel: TcpChannel | None = None

    @property
    def interest(self) -> Interest:
        return self._channel.interest if self._channel and self._is_open else {}

    @property
    def _is_open(self) -> bool:
        return self._connection.is_established and not (self._channel and self._channel.ended)

    def exchange(self, now: float) -> None:
        if not self._is_open:
            return
        try:
            self._channel = channel = self._channel or sockets.dial_tcp(self._server, self._timeout)
        except Error as error:
            self._connection.fail(f"--forward: {error}", now)
            return
        channel.send(self._connection.take_data())
        if (data := channel.read()) or channel.ended:
            self._connection.give_data(data or b"", now)

    def close(self) -> None:
        """What the TLS peer sent just before it closed still gets a moment to be delivered."""
        if self._channel:
            with self._channel:
                self._channel.drain(sockets.PATIENCE)
