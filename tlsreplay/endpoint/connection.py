"""One connection of a double, in memory: bytes in, bytes out, and a result at the end."""

from functools import cached_property

from tlsreplay import limits
from tlsreplay.analysis.verify import Analysis, Report, analyse
from tlsreplay.endpoint.endpoint import State
from tlsreplay.endpoint.parties import Conclusion, Party
from tlsreplay.formats.transcript import Transcript
from tlsreplay.keyring.keyring import Source
from tlsreplay.sides import CLIENT, Side, peer_of
from tlsreplay.wire import messages as m


class Result:
    """How a connection went."""

    def __init__(
        self,
        side: Side,
        transcript: Transcript,
        conclusion: Conclusion,
        keyring: Source,
        script: Analysis | None,
    ) -> None:
        self._side, self._keyring, self._script = side, keyring, script
        self.transcript = transcript  # with its secrets
        self.problem = conclusion.problem  # how the peer strayed, or why we broke off
        self.notes = conclusion.notes  # what was adapted or made up
        # A test whose fault never happened has tested nothing.
        self._fault_missed = bool(conclusion.unapplied_faults) and not self.problem
        if self._fault_missed:
            spec = conclusion.unapplied_faults[0]
            self.problem = f"the fault {spec} never applied: no message that it fits was sent"

    @property
    def ok(self) -> bool:
        """Whether the peer did as recorded, or completed the handshake with a built-in side."""
        return self.problem is None

    @cached_property
    def _analysis(self) -> Analysis:
        return analyse(self.transcript, self._keyring)

    @property
    def report(self) -> Report:
        """What `verify` says of the conversation."""
        return self._analysis.report

    @property
    def version(self) -> str | None:
        return self.report.version

    @property
    def cipher_suite(self) -> str | None:
        return self.report.cipher_suite

    @property
    def alpn(self) -> str | None:
        name = self._analysis.conversation.first.alpn
        return None if name is None else name.decode("utf-8", "backslashreplace")

    @property
    def resumed(self) -> bool:
        return self._analysis.conversation.first.resumed

    @property
    def peer_messages(self) -> list[m.Message]:
        return [entry.message for entry in self.report.messages if entry.sender != self._side]

    @property
    def client_hello(self) -> m.ClientHello | None:
        """What the client offered."""
        return self._analysis.conversation.first.get(CLIENT, m.ClientHello)

    @property
    def peer_data(self) -> bytes:
        return self.report.data(peer_of(self._side))

    @property
    def peer_alert(self) -> str | None:
        """The peer's fatal alert, such as "decrypt_error"."""
        alerts = (message for message in self.peer_messages if isinstance(message, m.Alert))
        return next((alert.reason for alert in alerts if alert.fatal), None)

    @property
    def differences(self) -> list[str]:
        """What `tlsreplay diff` says of the recording and this conversation."""
        from tlsreplay.analysis.diff import compare

        return compare(self._script.report, self.report) if self._script else []

    def _noting(self, text: str) -> "Result":
        self.notes.append(text)
        return self

    def __repr__(self) -> str:
        return f"<Result: {self.problem or 'ok'}>"


class Connection:
    """Give it the peer's bytes with `exchange`, send what it returns, and `close` it at the end."""

    def __init__(
        self,
        side: Side,
        party: Party,
        chunks: list[tuple[Side, bytes]],
        keyring: Source,
        script: Analysis | None,
    ) -> None:
        self._side, self._party, self._chunks = side, party, chunks
        self._keyring, self._script = keyring, script
        self._size = 0
        self._problem: str | None = None
        self._result: Result | None = None

    @property
    def done(self) -> bool:
        """Whether it has sent all that it will."""
        return self.state in ("closing", "closed", "reset")

    @property
    def state(self) -> State:
        return "closed" if self._problem else self._party.state

    def exchange(self, data: bytes = b"") -> bytes:
        """Take bytes from the peer, or none to begin with. Returns the bytes to send to it."""
        self._size += len(data)
        if self._size > limits.CONNECTION_BYTES:
            self._abort(f"the peer sent more than the limit of {limits.CONNECTION_BYTES >> 20} MiB")
            return b""
        self._chunks.append((peer_of(self._side), data))
        return self._sent(self._party.exchange(data))

    def close(self) -> Result:
        """Say that nothing more comes from the peer."""
        if self._result is None:
            if not self.done:
                self._party.end_of_stream()
            conclusion = self._party.conclude()
            conclusion = conclusion._replace(problem=conclusion.problem or self._problem)
            transcript = Transcript.from_chunks(self._chunks, conclusion.keylog)
            self._result = Result(self._side, transcript, conclusion, self._keyring, self._script)
        return self._result

    def _sent(self, data: bytes) -> bytes:
        self._chunks.append((self._side, data))
        return data

    def silence(self) -> bytes:
        return self._sent(self._party.silence())

    def end_of_stream(self) -> bytes:
        return self._sent(self._party.end_of_stream())

    def _abort(self, reason: str) -> None:
        self._problem = self._problem or reason

    def time_out(self, seconds: float) -> None:
        self._abort(f"timed out after {seconds:g} s waiting for {self._party.awaiting}")


def converse(client: Connection, server: Connection) -> tuple[Result, Result]:
    """Let two doubles talk with no socket, until neither has more to say."""
    to_server, to_client = client.exchange(), server.exchange()
    while True:
        if to_server:
            to_server, to_client = b"", to_client + server.exchange(to_server)
        elif to_client:
            to_client, to_server = b"", client.exchange(to_client)
        elif client.state == "listening":
            to_server = client.silence()
        elif server.state == "listening":
            to_client = server.silence()
        else:
            return client.close(), server.close()
