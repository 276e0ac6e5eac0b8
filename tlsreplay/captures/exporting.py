"""Transcripts as connections that Wireshark decrypts with no set-up.

Wireshark keeps one secret for each client random, and Go's tests use one random for everything.
But it takes in secrets as it meets them, the newest replacing the last, and decrypts as it goes.
So connections follow one another, and each handshake's secrets stand just before it.
"""

from collections import Counter

from tlsreplay.analysis.batch import Batch
from tlsreplay.analysis.verify import Analysis
from tlsreplay.captures.secrets import KeyLogIndex
from tlsreplay.errors import FormatError
from tlsreplay.formats.capture import synthesis
from tlsreplay.formats.capture.files import CapturedConnection
from tlsreplay.formats.keylog import KeyLogEntry, format_keylog
from tlsreplay.wire import messages as m


class Exporter:
    """`batch` has seen every transcript, so that it knows the sessions they resume."""

    def __init__(self, batch: Batch, given: KeyLogIndex) -> None:
        self._batch, self._given = batch, given
        self.with_secrets = 0
        self.undecrypted: list[str] = []  # paths with records that none of the secrets opens
        self._randoms: Counter[bytes] = Counter()

    @property
    def sharing(self) -> int:
        """How many connections with secrets have the client random of another."""
        return sum(count for count in self._randoms.values() if count > 1)

    def recording(self, path: str, index: int) -> CapturedConnection:
        analysis = self._batch.analyse(path)
        keylog = self._secrets(analysis)
        self.with_secrets += bool(keylog)
        self._randoms.update({entry.client_random for entry in keylog})
        if any(
            entry.is_undecrypted and not entry.is_incidental for entry in analysis.report.messages
        ):
            self.undecrypted.append(path)
        flows, keylogs = analysis.transcript.flows, _by_flow(analysis, keylog)
        if analysis.report.transport == "tls":
            return CapturedConnection(path, synthesis.connection(flows, keylogs, index))
        for flow in flows:
            if len(flow.data) > synthesis.LARGEST_DATAGRAM:
                text = f"flow {flow.number} is too long for a UDP datagram"
                raise FormatError(text, path, flow.line_of(0))
        is_quic = analysis.report.transport == "quic"
        return CapturedConnection(path, synthesis.datagrams(flows, keylogs, index, is_quic))

    def _secrets(self, analysis: Analysis) -> list[KeyLogEntry]:
        beside = KeyLogIndex(analysis.transcript.keylog).own_lines(analysis, shared=False)
        # Nothing says that a general key log's random is this connection's alone.
        given = self._given.own_lines(analysis, shared=True)
        return list(dict.fromkeys(given + beside))


def _by_flow(analysis: Analysis, keylog: list[KeyLogEntry]) -> dict[int, str]:
    """A renegotiation's secret goes before its ServerHello, the others before the first flow."""
    index_of = {flow.number: index for index, flow in enumerate(analysis.transcript.flows)}
    hellos = [e for e in analysis.report.messages if isinstance(e.message, m.ServerHello)]
    masters = [entry for entry in analysis.keylog if entry.label == "CLIENT_RANDOM"]
    later = {
        index_of[hello.flow]: master for hello, master in zip(hellos[1:], masters[1:], strict=False)
    }
    placed = {index: [master] for index, master in later.items()}
    placed[0] = [entry for entry in keylog if entry in masters[:1] or entry not in later.values()]
    return {index: format_keylog(entries) for index, entries in placed.items() if entries}
