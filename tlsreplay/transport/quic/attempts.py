"""A look ahead, at how often the client began (RFC 9000 §6.2 and §17.2.5).

After a Retry or a Version Negotiation packet a client starts again, often with a new ClientHello.
The handshake is that of the attempt which the server answered, or else of the last.
"""

from collections import Counter
from collections.abc import Iterable
from functools import cached_property
from itertools import islice

from tlsreplay import limits
from tlsreplay.protocol.problems import Problem, broken
from tlsreplay.sides import CLIENT, SERVER
from tlsreplay.transport.datagrams import Datagram
from tlsreplay.transport.quic.packets import TAG_BYTES, Kind, Packet, packets_in
from tlsreplay.transport.quic.protection import initial_keys, retry_tag
from tlsreplay.wire.registry import QUIC_VERSIONS


def opens_under(packet: Packet, connection_id: bytes) -> bool:
    """For an Initial packet near the start of a connection."""
    keys = initial_keys(packet.version, connection_id, packet.sender)
    return keys.open(packet.data, packet.fields[-1].end) is not None


class Attempts:
    """Each attempt is known by its first Initial packet that opens."""

    def __init__(self, datagrams: Iterable[Datagram]) -> None:
        packets = (packet for datagram in datagrams for packet in packets_in(datagram))
        ahead = [p for p in islice(packets, limits.QUIC_LOOKAHEAD) if p.fields]
        self._sent = [packet for packet in ahead if packet.sender == CLIENT]
        self._retries = [p for p in ahead if p.kind is Kind.RETRY and p.sender == SERVER]
        self._versions = Counter(packet.version for packet in ahead)
        attempts = _attempts(ahead)
        initials = (packet for packet in self._sent if packet.kind is Kind.INITIAL)
        self.lacks_start = not attempts and bool(ahead) and ahead[0].sender == SERVER
        self.last = attempts.pop() if attempts else next(initials, None)
        if self.last and _lacks_next_attempt(ahead, self.last):
            attempts.append(self.last)
            self.lacks_start, self.last = True, None
        self._abandoned = {(packet.version, packet.destination) for packet in attempts}
        same_version = (p for p in attempts if self.last and p.version == self.last.version)
        self.before_retry = next(same_version, None)

    def is_abandoned(self, packet: Packet) -> bool:
        return packet.sender == CLIENT and (packet.version, packet.destination) in self._abandoned

    def is_meant(self, version: int) -> bool:
        """Whether an unknown version seems to be what was sent, and no damage."""
        return self._versions[version] > 1 or self._versions[0] > 0 or len(self._versions) == 1

    @cached_property
    def followed_retry(self) -> Packet | None:
        """The valid Retry packet that the last attempt answers."""
        ids = self.last and self.last.destination
        valid = [p for p in self._retries if p.source == ids and not self.retry_problem(p)]
        with_token = (p for p in valid if self.last and p.token == self.last.token)
        return next(with_token, valid[0] if valid else None)

    @property
    def follows_second_retry(self) -> bool:
        """Whether the client had followed another Retry before."""
        first, last = self.before_retry, self.last
        if not first or not last:
            return False
        between = {id for version, id in self._abandoned if version == last.version}
        return any(p.source in between - {first.destination} for p in self._retries)

    def retry_with_token_of(self, packet: Packet) -> Packet | None:
        """A valid Retry whose token the last attempt has taken, but not its connection id."""
        if self.followed_retry or not packet.token:
            return None
        with_token = (retry for retry in self._retries if retry.token == packet.token)
        return next((retry for retry in with_token if not self.retry_problem(retry)), None)

    @property
    def has_changed_version(self) -> bool:
        return bool(self.last and self._sent[0].version != self.last.version)

    def retry_problem(self, retry: Packet) -> Problem | None:
        """Why a client must discard a Retry packet."""
        rest, tag = retry.data[:-TAG_BYTES], retry.data[-TAG_BYTES:]
        ids = dict.fromkeys(packet.destination for packet in self._sent)
        original = next((one for one in ids if retry_tag(retry.version, one, rest) == tag), None)
        if original is None or retry.sender == CLIENT:
            return broken("quic-retry-tag", None, "its tag fits no Initial packet of the client's")
        if not retry.token:
            return broken("quic-retry", None, "has no token")
        if retry.source == original:
            return broken("quic-retry", None, "has the connection id that the client chose")
        return None

    def negotiation_problem(self, packet: Packet) -> Problem | None:
        """Why a client must discard a Version Negotiation packet, or should not have gone on."""
        echoed, listed = (packet.destination, packet.source), packet.fields[-1].value
        answered = next((p for p in self._sent if (p.source, p.destination) == echoed), None)
        if not answered or packet.sender == CLIENT:
            text = "does not echo the connection ids of a packet of the client's"
        elif answered.version in listed:
            text = f"lists {QUIC_VERSIONS.name(answered.version)}, which the client has used"
        elif self.last and self.has_changed_version and self.last.version not in listed:
            text = f"does not list {QUIC_VERSIONS.name(self.last.version)}, which the client takes"
        else:
            return None
        return broken("quic-version-negotiation", None, text)


def _lacks_next_attempt(packets: list[Packet], last: Packet) -> bool:
    """Whether the server has told the client to begin anew, and answers a start that is missing."""
    is_told = False
    for packet in packets:
        if packet.sender == CLIENT and packet.kind is Kind.INITIAL:
            if is_told and (packet.version, packet.destination) != (last.version, last.destination):
                return False
        elif packet.kind is Kind.RETRY:
            is_told |= packet.source != last.destination
        elif packet.kind is Kind.VERSION_NEGOTIATION:
            is_told |= last.version not in packet.fields[-1].value
        elif packet.kind is Kind.INITIAL:
            answers = packet.version == last.version and opens_under(packet, last.destination)
            return is_told and not answers
    return False


def _attempts(packets: Iterable[Packet]) -> list[Packet]:
    found: dict[tuple[int, bytes], Packet] = {}
    refused: set[tuple[int, bytes]] = set()  # by a Version Negotiation packet
    for packet in packets:
        if packet.kind is Kind.VERSION_NEGOTIATION:
            listed = packet.fields[-1].value
            refused.update(key for key in found if key[1] == packet.source and key[0] not in listed)
        elif packet.kind is not Kind.INITIAL:
            continue
        elif packet.sender == SERVER:
            for count, key in reversed(list(enumerate(found, 1))):
                # A client may keep its id, so an answer to its next attempt would open here too.
                may_answer = key[0] == packet.version or key not in refused
                if may_answer and opens_under(packet, key[1]):
                    return list(found.values())[:count]
        elif len(found) < limits.QUIC_ATTEMPTS and opens_under(packet, packet.destination):
            found.setdefault((packet.version, packet.destination), packet)
    return list(found.values())
