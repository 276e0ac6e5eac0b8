"""Faults of DTLS. The first four, for QUIC too, are the network's, and touch no retransmission."""

from tlsreplay.double.faults.fault import ONLY_DTLS, WITH_DATAGRAMS, Fault, flipped
from tlsreplay.double.faults.records import in_fragments
from tlsreplay.endpoint.outgoing import Outgoing
from tlsreplay.transport.dtls.fragments import HEADER_BYTES, TLS_HEADER_BYTES
from tlsreplay.transport.sealable import Content, Sealable
from tlsreplay.wire.registry import CHANGE_CIPHER_SPEC, HANDSHAKE


class OfTheNetwork(Fault):
    is_harmless = True
    transports = WITH_DATAGRAMS

    def arriving(self, flight: list[bytes], own: list[bytes]) -> list[bytes]:
        """Of all the records that are sent at once, among which are the message's own."""
        raise NotImplementedError

    def framing(self, out: Outgoing, message: Sealable) -> Sealable:
        return message._replace(networks=(*message.networks, self.arriving))


class Lose(OfTheNetwork):
    syntax = "lose:MESSAGE"

    def arriving(self, flight: list[bytes], own: list[bytes]) -> list[bytes]:
        return [record for record in flight if record not in own]


class LoseFlight(OfTheNetwork):
    syntax = "lose-flight:MESSAGE"

    def arriving(self, flight: list[bytes], own: list[bytes]) -> list[bytes]:
        return []


class Duplicate(OfTheNetwork):
    syntax = "duplicate:MESSAGE"

    def arriving(self, flight: list[bytes], own: list[bytes]) -> list[bytes]:
        return [record for record in flight for _ in range(2 if record in own else 1)]


class Reorder(OfTheNetwork):
    """Its flight arrives backwards. The message is cut in two, in case it is all of that."""

    syntax = "reorder:MESSAGE"

    def arriving(self, flight: list[bytes], own: list[bytes]) -> list[bytes]:
        return flight[::-1]

    def framing(self, out: Outgoing, message: Sealable) -> Sealable:
        half = max(1, (len(message.data) - TLS_HEADER_BYTES + 1) // 2)
        return super().framing(
            out, in_fragments(message, half) if message.is_handshake else message
        )

    def counts_as_applied(self, out: Outgoing) -> bool:
        """These are never alone in their flight, or are cut in two."""
        return out.message.content_type in (HANDSHAKE, CHANGE_CIPHER_SPEC)


class OfFragments(Fault):
    unapplied = "no {} was sent as a handshake message"
    transports = ONLY_DTLS

    def changed(self, fragments: list[Content]) -> list[Content]:
        raise NotImplementedError

    def framing(self, out: Outgoing, message: Sealable) -> Sealable:
        contents = (*message.contents, self.changed)
        return message._replace(contents=contents) if message.is_handshake else message


class AlterCopy(OfFragments):
    """Each fragment is followed by a copy that differs in its last byte."""

    syntax = "alter-copy:MESSAGE"
    unapplied = "no {} was sent as a handshake message with a body"

    def changed(self, fragments: list[Content]) -> list[Content]:
        if len(fragments[0].data) == HEADER_BYTES:
            return fragments
        return [copy for each in fragments for copy in (each, Content(flipped(each.data)))]


class Shift(OfFragments):
    """The last fragment's offset is one too large, so that it ends beyond its message."""

    syntax = "shift:MESSAGE"

    def changed(self, fragments: list[Content]) -> list[Content]:
        *others, (last, reuses_number) = fragments
        offset = int.from_bytes(last[6:9]) + 1
        return [*others, Content(last[:6] + offset.to_bytes(3) + last[9:], reuses_number)]


def _part(fragment: bytes, start: int, end: int, longer_by: int = 0) -> Content:
    """Of a fragment's data. It can claim that its message is longer, and hold those bytes too."""
    data = fragment[HEADER_BYTES:][start:end] + bytes(longer_by)
    length, offset = (
        int.from_bytes(fragment[1:4]) + longer_by,
        int.from_bytes(fragment[6:9]) + start,
    )
    header = length.to_bytes(3) + fragment[4:6] + offset.to_bytes(3) + len(data).to_bytes(3)
    return Content(fragment[:1] + header + data)


class EmptyFragment(OfFragments):
    syntax = "empty-fragment:MESSAGE"

    def changed(self, fragments: list[Content]) -> list[Content]:
        return [_part(fragments[0].data, 0, 0), *fragments]


class Overlap(OfFragments):
    """The last fragment becomes two, which both hold its middle third."""

    syntax = "overlap:MESSAGE"
    is_harmless = True

    def changed(self, fragments: list[Content]) -> list[Content]:
        *others, (last, _) = fragments
        size = len(last) - HEADER_BYTES
        return [*others, _part(last, 0, size - size // 3), _part(last, size // 3, size)]


class OtherLength(OfFragments):
    """Between the halves of the last fragment comes one that claims a longer message."""

    syntax = "other-length:MESSAGE"

    def changed(self, fragments: list[Content]) -> list[Content]:
        *others, (last, _) = fragments
        size = len(last) - HEADER_BYTES
        longer = _part(last, size // 2, size, longer_by=256)
        return [*others, _part(last, 0, size // 2), longer, _part(last, size // 2, size)]


class ReuseNumber(Fault):
    """Its last record is followed by one with the same number and another last byte."""

    syntax = "reuse-number:MESSAGE"
    transports = ONLY_DTLS

    def framing(self, out: Outgoing, message: Sealable) -> Sealable:
        def with_twin(contents: list[Content]) -> list[Content]:
            return [*contents, Content(flipped(contents[-1].data), reuses_number=True)]

        return (
            message._replace(contents=(*message.contents, with_twin)) if message.data else message
        )
