"""Whether a silent peer has dropped a flaw, or has taken it and keeps the connection open.

A peer acknowledges only what it has processed (RFC 9000 §13.1), and nothing once it has closed
(§10.2). So after the flaw is acknowledged, the answer to one PING tells which.
"""

from tlsreplay.transport.quic import frames
from tlsreplay.transport.quic.packets import Kind
from tlsreplay.transport.quic.writer import PacketWriter, Payload


class Probe:
    def __init__(self, writer: PacketWriter) -> None:
        self._writer = writer
        self._awaits_flaw = False
        self._flaw: Kind | None = None  # the kind of packet that has it
        self._ping: Kind | None = None

    def expect_flaw(self) -> None:
        self._awaits_flaw, self._flaw, self._ping = True, None, None

    def sent(self, kind: Kind | None) -> None:
        """A message. With None, no packet that can be acknowledged has it."""
        if self._awaits_flaw:
            self._awaits_flaw, self._flaw = False, kind

    @property
    def is_due(self) -> bool:
        return not self._ping and self._is_acknowledged(self._flaw)

    def send(self, kind: Kind) -> None:
        """It goes first, since a peer may drop what follows a packet that it cannot open."""
        self._ping = kind
        self._writer.queue.appendleft(Payload(kind, frames.PING))

    @property
    def is_answered(self) -> bool:
        return self._is_acknowledged(self._flaw) and self._is_acknowledged(self._ping)

    def _is_acknowledged(self, kind: Kind | None) -> bool:
        return kind is not None and self._writer.has_delivered(kind)
