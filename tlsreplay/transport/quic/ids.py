"""The connection ids that each side has issued, and the rules for them (RFC 9000 §5.1, §7.2)."""

from collections.abc import Iterator
from typing import Any

from tlsreplay.protocol.problems import Problem, Problems, broken
from tlsreplay.sides import SIDES, Side
from tlsreplay.transport.quic.ledger import IN_HANDSHAKE, Ledger, Sent

_NEW, _RETIRE = "frames.NEW_CONNECTION_ID", "frames.RETIRE_CONNECTION_ID"
_DEFAULT_LIMIT = 2


class Issued:
    """One side's ids, to which its peer sends."""

    def __init__(self) -> None:
        self.by_sequence: dict[int, tuple[bytes, bytes | None]] = {}  # each with its reset token
        self.sequences: dict[bytes, int] = {}
        self.sizes: set[int] = set()
        self.reset_tokens: set[bytes] = set()
        self.retire_prior_to = 0
        self.retired: dict[int, int] = {}  # by the peer, each with the number of the packet
        self.most_active: int | None = None  # as the peer's parameters have it
        self.frames: dict[int, Sent] = {}  # the packet that brought each one
        self.latest: Sent | None = None  # of those

    @property
    def is_empty(self) -> bool:
        return b"" in self.sequences


class ConnectionIds:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self.of = {side: Issued() for side in SIDES}

    def issue(
        self,
        side: Side,
        sequence: int,
        value: bytes,
        token: bytes | None,
        number: int = IN_HANDSHAKE,
    ) -> None:
        issued = self.of[side]
        issued.by_sequence.setdefault(sequence, (value, token))
        issued.sequences.setdefault(value, sequence)
        issued.sizes.add(len(value))
        if token:
            issued.reset_tokens.add(token)
        self.allow(side, value, number)
        self._ledger.tell(side, number, ("issued",), sequence + 1)

    def allow(self, side: Side, value: bytes, number: int = IN_HANDSHAKE) -> None:
        """Let packets be sent to an id of a side's."""
        self._ledger.tell(side, number, ("id", value))

    def limit(self, side: Side, peers_parameters: dict[str, Any]) -> None:
        most = peers_parameters.get("active_connection_id_limit", _DEFAULT_LIMIT)
        self.of[side].most_active = max(most, _DEFAULT_LIMIT)

    def destination(self, sent: Sent, value: bytes) -> Problems:
        issued, field = self.of[sent.receiver], "destination_connection_id"
        if issued.sequences and self._ledger.lacks(sent, ("id", value)):
            text = f"is {value.hex() or 'empty'}, which the {sent.receiver} has not issued"
            problem = broken("quic-destination-id", field, text)
            yield from self._ledger.need(sent, ("id", value), 1, problem)
        retired_in = issued.retired.get(issued.sequences.get(value, -1))
        if retired_in is not None and not sent.packet.version and retired_in <= sent.number:
            text = f"is an id that the {sent.sender} retires in its packet {retired_in}"
            yield broken("quic-retired-id", field, text)

    def new(self, sent: Sent, values: dict[str, Any]) -> Problems:
        issued, sequence = self.of[sent.sender], values["sequence_number"]
        value, token = values["connection_id"], values["stateless_reset_token"]
        if issued.is_empty:
            text = f"is not allowed, since the {sent.sender}'s connection id is empty"
            yield broken("quic-id-frames", _NEW, text)
            return
        if issued.by_sequence.get(sequence, (value, token)) != (value, token):
            text = f"has another id or token for the sequence number {sequence} than before"
            yield broken("quic-new-id", _NEW, text)
        elif issued.sequences.get(value, sequence) != sequence:
            text = f"issues the id of the sequence number {issued.sequences[value]} again"
            yield broken("quic-new-id", _NEW, text)
        elif sequence not in issued.by_sequence and token in issued.reset_tokens:
            yield broken("quic-reset-token", _NEW, "has the stateless reset token of another id")
        self.issue(sent.sender, sequence, value, token, sent.number)
        issued.frames.setdefault(sequence, sent)
        if values["retire_prior_to"] > issued.retire_prior_to:
            issued.retire_prior_to = values["retire_prior_to"]
            last = issued.retire_prior_to - 1
            text = f"is sent, but the id number {last} is never retired as its peer has demanded"
            self._ledger.demand(sent, ("retired", last), broken("quic-answer", None, text))
        if not issued.latest or issued.latest.number <= sent.number:
            issued.latest = sent
        if most := issued.most_active:
            excess = len(issued.by_sequence) - issued.retire_prior_to - most
            text = f"gives the {sent.receiver} more active ids than its limit of {most}"
            problem = broken("quic-id-limit", _NEW, text)
            yield from self._ledger.need(issued.latest, ("retired",), excess, problem)

    def retire(self, sent: Sent, sequence: int) -> Problems:
        issued, ledger = self.of[sent.receiver], self._ledger
        if issued.is_empty:
            text = f"is not allowed, since the {sent.receiver}'s connection id is empty"
            yield broken("quic-id-frames", _RETIRE, text)
            return
        issued.retired[sequence] = min(sent.number, issued.retired.get(sequence, sent.number))
        ledger.tell(sent.sender, sent.number, ("retired",), len(issued.retired))
        ledger.tell(sent.sender, sent.number, ("retired", sequence))
        text = f"retires the id number {sequence}, which the {sent.receiver} has not issued"
        problem = broken("quic-id-frames", _RETIRE, text)
        yield from ledger.need(sent, ("issued",), sequence + 1, problem)

    def skipped(self, side: Side) -> Iterator[tuple[Side, int, Problem]]:
        """At the end, for a side whose packets are all there."""
        issued = self.of[side]
        for sequence, sent in issued.frames.items():
            if sequence and sequence - 1 not in issued.by_sequence:
                text = f"has the sequence number {sequence}, but no id has {sequence - 1}"
                yield side, sent.packet.start, broken("quic-id-sequence", _NEW, text)
