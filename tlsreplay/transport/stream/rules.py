"""The rules for the records of one sender, once they are opened."""

from tlsreplay.protocol.keys.secrets import Epoch, TrafficKeys
from tlsreplay.protocol.problems import Problems, broken
from tlsreplay.protocol.rules.catalogue import RULES, Rule
from tlsreplay.protocol.state import Handshake
from tlsreplay.sides import Side
from tlsreplay.transport.events import Event, ReceivedRecord
from tlsreplay.wire import messages as m
from tlsreplay.wire.registry import (
    ALERT,
    CHANGE_CIPHER_SPEC,
    CONTENT_TYPES,
    FATAL,
    HANDSHAKE,
    MAX_PLAINTEXT,
    MIN_RECORD_LIMIT,
    TLS10,
    TLS12,
    TLS13,
    VERSIONS,
)

_COMPRESSION_GROWTH = 1024
_LARGEST_BLOCK = 16
_LAST_BLOCK_AND_MAC = _LARGEST_BLOCK + 48


def size(h: Handshake, sender: Side, record: ReceivedRecord) -> Problems:
    held = len(record.plain.data) + (len(record.plain.padding) if h.is_tls13 else 0)
    if held >= MIN_RECORD_LIMIT or len(record.plain.padding) > _LARGEST_BLOCK:
        limit = MAX_PLAINTEXT
        if record.epoch is not Epoch.EARLY:
            limit = h.record_limit(sender, record.epoch is not Epoch.PLAINTEXT)
        if held > limit:
            problem = broken("record-size", None, f"its record holds {held} bytes, over {limit}")
            yield problem._replace(rule=_limiting_rule(h)) if limit < MAX_PLAINTEXT else problem
        elif limit < MAX_PLAINTEXT and record.plain.padding and not h.is_tls13:
            yield from _cbc_padding(h, held + len(record.plain.padding), limit)
    compressed = len(record.plain.compressed)
    if compressed > held + _COMPRESSION_GROWTH and not record.plain.inflate_problem:
        is_too_long = compressed > MAX_PLAINTEXT + _COMPRESSION_GROWTH
        text = f"its record's {held} bytes have grown to {compressed} in compression"
        yield broken("record-size" if is_too_long else "record-compression-growth", None, text)


def _limiting_rule(h: Handshake) -> Rule:
    is_size_limit = h.server_extensions.has("record_size_limit")
    return RULES["record-size"].by("RFC 8449 §4" if is_size_limit else "RFC 6066 §4")


def _cbc_padding(h: Handshake, padded: int, limit: int) -> Problems:
    """A full record needs at most one block of padding, and no record may be longer than that."""
    block = h.suite.bulk.block_size if h.suite and h.suite.bulk else 0
    if block and padded > limit + block and h.server_extensions.has("record_size_limit"):
        text = f"its record is padded to {padded} bytes, and the limit is {limit}"
        yield broken("record-size-limit-padding", None, text)


def outer_type(content_type: int) -> Problems:
    """For a TLS 1.3 record that opened, though its header does not say application_data."""
    text = f"its encrypted record says {CONTENT_TYPES.name(content_type)}, not application_data"
    yield broken("record-content-type", None, text)


def framing(h: Handshake, record: ReceivedRecord, within_message: bool) -> Problems:
    """`within_message` says that the sender has begun a handshake message and not finished it."""
    content_type, data = record.plain.content_type, record.plain.data
    if within_message:
        gives_up = content_type == ALERT and data[:1] == bytes([FATAL])
        splits = content_type == CHANGE_CIPHER_SPEC or (h.is_tls13 and content_type != HANDSHAKE)
        if splits and not gives_up:
            yield broken("record-interleaved", None, "interrupts a handshake message")
    if h.is_tls13 and content_type == ALERT and len(data) not in (0, 2):
        yield broken("alert-record", None, f"its record holds {len(data)} bytes, not one alert")


def version(h: Handshake, event: Event) -> Problems:
    """For a message that has been accepted. An alert in the clear may refuse the very version."""
    allowed = (TLS12 if h.version > TLS12 else h.version,) if h.version else _at_first(h, event)
    for record, _, _ in event.fragments if allowed else ():
        if record.plain.version in allowed:
            continue
        if record.epoch is not Epoch.PLAINTEXT or not isinstance(event.message, m.Alert):
            names = VERSIONS.name(record.plain.version), VERSIONS.name(allowed[0])
            yield broken("record-version", None, "its record says {}, not {}".format(*names))
            return


def _at_first(h: Handshake, event: Event) -> tuple[int, ...]:
    """The versions that a record may have before a ServerHello. Empty if any will do."""
    if h.is_dtls:
        return ()
    if isinstance(event.message, m.ClientHello):
        return (TLS12, TLS10) if TLS13 in event.message.versions and not h.previous else ()
    if h.previous:
        return (h.previous.version,)
    return (TLS12,) if event.fragments[-1].record.epoch is Epoch.EARLY else ()


class Nonces:
    """The explicit nonces and IVs that one sender has used under its current keys."""

    def __init__(self) -> None:
        self._keys: TrafficKeys | None = None
        self._used: set[bytes] = set()
        self._last_bytes = b""  # of the record before

    def add(self, keys: TrafficKeys, record: ReceivedRecord, sealed: bytes = b"") -> Problems:
        if keys is not self._keys:
            self._keys, self._used = keys, set()
        nonce = record.plain.nonce
        if nonce in self._used and record.plain.padding:
            yield broken("cbc-iv-unique", None, "its record has the IV of an earlier one")
        elif nonce in self._used:
            yield broken("nonce-unique", None, f"its record reuses the nonce {nonce.hex()}")
        elif record.plain.padding and nonce in self._last_bytes:
            yield broken("cbc-iv-unique", None, "its record takes its IV from the one before")
        self._used.add(nonce)
        self._last_bytes = sealed[-_LAST_BLOCK_AND_MAC:]
