"""What QUIC asks of the handshake's messages, beyond the rules of TLS (RFC 9001 §4 and §8)."""

from typing import Any, NamedTuple

from tlsreplay.protocol.keys import psk
from tlsreplay.protocol.keys.schedule import Keys
from tlsreplay.protocol.problems import Problems, broken
from tlsreplay.protocol.state import Handshake, Transport
from tlsreplay.sides import CLIENT, SERVER, Side
from tlsreplay.transport.quic.frames import ERRORS
from tlsreplay.transport.quic.packets import LONGEST_ID, SMALLEST_DATAGRAM, Kind, Packet
from tlsreplay.wire import extensions as ext
from tlsreplay.wire import messages as m
from tlsreplay.wire import quic
from tlsreplay.wire.codec import DecodeError, Node
from tlsreplay.wire.registry import CIPHER_SUITES, QUIC_VERSIONS, TLS13, VERSIONS, is_grease

_FIELD = "extensions.quic_transport_parameters"
ANY_EARLY_DATA = 0xFFFFFFFF
_BOUNDS = {  # RFC 9000 §4.6 and §18.2
    "max_udp_payload_size": (SMALLEST_DATAGRAM, quic.LARGEST_NUMBER),
    "initial_max_streams_bidi": (0, quic.MOST_STREAMS),
    "initial_max_streams_uni": (0, quic.MOST_STREAMS),
    "ack_delay_exponent": (0, 20),
    "max_ack_delay": (0, (1 << 14) - 1),
    "active_connection_id_limit": (2, quic.LARGEST_NUMBER),
}
_SIZES = {"stateless_reset_token": 16, "disable_active_migration": 0, "grease_quic_bit": 0}
_SERVER_ONLY = (
    "original_destination_connection_id",
    "preferred_address",
    "retry_source_connection_id",
    "stateless_reset_token",
)
# What a server that accepts early data may not lower (RFC 9000 §7.4.1, RFC 9221 §3).
_REMEMBERED = "active_connection_id_limit", "initial_max_", "max_datagram_frame_size"
SHORT_TAG_SUITE = CIPHER_SUITES["TLS_AES_128_CCM_8_SHA256"]
_ADDRESS_BYTES = 24  # of a preferred_address, before its connection id


QUIC = Transport(
    "quic",
    oldest_version=TLS13,
    has_compatibility_mode=False,
    has_end_of_early_data=False,
    has_key_update=False,
    has_datagrams=True,
)


class Headers(NamedTuple):
    """The packets whose headers the transport parameters authenticate."""

    first: dict[Side, Packet]  # each side's first Initial packet in the attempt that counts
    before_retry: Packet | None
    version: int  # the negotiated one


def of_message(h: Handshake, sender: Side, message: m.Message, headers: Headers) -> Problems:
    """For a message that the conversation has taken."""
    if isinstance(message, m.ClientHello) and sender == CLIENT:
        if message.session_id:
            yield broken("quic-session-id", "session_id", "is not empty")
        if older := [v for v in message.versions if v < TLS13 and not is_grease(v)]:
            text = f"offers {VERSIONS.listed(older)}"
            yield broken("quic-tls-offer", "extensions.supported_versions", text)
        yield from _parameters(h, sender, message, headers)
    elif isinstance(message, m.ServerHello) and message.selected_version < TLS13:
        yield broken("quic-tls-version", "version", f"is {VERSIONS.name(message.selected_version)}")
    elif isinstance(message, m.ServerHello) and message.cipher_suite == SHORT_TAG_SUITE:
        yield broken("quic-suite", "cipher_suite", "has no header protection for QUIC")
    elif isinstance(message, m.EncryptedExtensions) and sender == SERVER and h.version:
        yield from _parameters(h, sender, message, headers)
        if h.client_hello.get(ext.ALPN) and message.get(ext.ALPN) is None:
            yield broken("quic-alpn", "extensions", "selects none of the client's protocols")
    elif isinstance(message, m.CertificateRequest) and sender == SERVER and h.has_finished(SERVER):
        yield broken("quic-post-handshake-auth", None, "comes after the handshake")
    elif isinstance(message, m.NewSessionTicket):
        size = message.get(ext.MAX_EARLY_DATA)
        if size not in (None, ANY_EARLY_DATA):
            text = f"is {size}, not {ANY_EARLY_DATA:#x}"
            yield broken("quic-early-data-size", "extensions.early_data", text)


def of_close(kind: Kind, values: dict[str, Any]) -> Problems:
    is_converted = values.get("error_code") == ERRORS["APPLICATION_ERROR"]
    if is_converted and values["reason_phrase"] and kind in (Kind.INITIAL, Kind.HANDSHAKE):
        text = f"gives the application's reason away in a {kind} packet"
        yield broken("quic-close-reason", "frames.CONNECTION_CLOSE", text)


def remembered_limits(h: Handshake, keys: Keys, message: m.EncryptedExtensions) -> Problems:
    """Against those of the connection that issued the ticket, if that is known."""
    session = psk.session_of(h, keys, 0) if h.early_data_accepted else None
    now = {name: node.value for name, node in parameters_of(message).items()}
    now.setdefault("active_connection_id_limit", 2)
    for name, node in _by_name(session.quic_parameters if session else b"").items():
        if name.startswith(_REMEMBERED) and now.get(name, 0) < node.value:
            text = f"lower {name} from {node.value} to {now.get(name, 0)}, yet accept early data"
            yield broken("quic-early-limits", _FIELD, text)


def parameters_of(message: ext.Extensible) -> dict[str, Node]:
    """Empty if they are absent or malformed."""
    return _by_name(message.get(ext.QUIC_PARAMETERS) or b"")


def _by_name(data: bytes) -> dict[str, Node]:
    try:
        return {node.name: node for node in quic.parameters(data)}
    except DecodeError:
        return {}


def preferred(value: bytes) -> tuple[bytes, bytes] | None:
    """The connection id and the stateless reset token of a well-formed preferred_address."""
    size, rest = value[_ADDRESS_BYTES : _ADDRESS_BYTES + 1], value[_ADDRESS_BYTES + 1 :]
    is_whole = size and 1 <= size[0] <= LONGEST_ID and len(rest) == size[0] + 16
    return (rest[:-16], rest[-16:]) if is_whole else None


def _parameters(h: Handshake, sender: Side, message: ext.Extensible, headers: Headers) -> Problems:
    if (data := message.get(ext.QUIC_PARAMETERS)) is None:
        yield broken("quic-parameters-present", "extensions", "lacks quic_transport_parameters")
        return
    try:
        sent = quic.parameters(data)
    except DecodeError as error:
        yield broken("quic-parameters-valid", _FIELD, ": ".join([*error.path, error.reason]))
        return
    named: dict[str, Node] = {}
    for node in sent:
        if text := "is sent twice" if node.name in named else _invalid(sender, node):
            yield broken("quic-parameters-valid", f"{_FIELD}.{node.name}", text)
        named[node.name] = node
    yield from _connection_ids(sender, {name: node.value for name, node in named.items()}, headers)
    if sender == SERVER and "preferred_address" in named and not headers.first[SERVER].source:
        text = "is sent, though the server's connection id is empty"
        yield broken("quic-parameters-valid", f"{_FIELD}.preferred_address", text)
    if sender == SERVER:
        yield from _server_version(named, parameters_of(h.client_hello), headers)
    elif not h.retry:  # a second hello may come in the negotiated version
        yield from _chosen_version(named, headers.first[CLIENT].version)


def _invalid(sender: Side, node: Node) -> str | None:
    name, value = node.name, node.value
    if sender == CLIENT and name in _SERVER_ONLY:
        return "is only for a server to send"
    if name in _BOUNDS and value < _BOUNDS[name][0]:
        return f"is {value}, below {_BOUNDS[name][0]}"
    if name in _BOUNDS and value > _BOUNDS[name][1]:
        return f"is {value}, over {_BOUNDS[name][1]}"
    if name in _SIZES and len(value) != _SIZES[name]:
        return f"holds {len(value)} bytes, not {_SIZES[name]}"
    if name == "preferred_address" and not preferred(value):
        return "does not hold two addresses, a connection id and a token"
    if name == "version_information":  # RFC 9368 §4
        chosen, available = value
        if 0 in (chosen, *available):
            return "holds the version 0"
        if sender == CLIENT and chosen not in available:
            return "does not list the version that it has chosen"
    return None


def _connection_ids(sender: Side, sent: dict[str, bytes], headers: Headers) -> Problems:
    """RFC 9000 §7.3."""
    first, original = headers.first[CLIENT], headers.before_retry
    expected: dict[str, bytes | None] = {
        "initial_source_connection_id": headers.first[sender].source
    }
    # With a token and no packet before it, the file may start after a Retry.
    starts_late = first.token and sent.get("retry_source_connection_id") == first.destination
    if sender == SERVER and (original or not starts_late):
        expected["original_destination_connection_id"] = (original or first).destination
        expected["retry_source_connection_id"] = first.destination if original else None
    for name, value in expected.items():
        if sent.get(name) == value:
            continue
        if value is None:
            yield broken("quic-connection-ids", f"{_FIELD}.{name}", "is sent with no Retry")
        elif name not in sent:
            yield broken("quic-connection-ids", _FIELD, f"lacks {name}")
        else:
            text = f"is {sent[name].hex() or 'empty'}, but the packet has {value.hex() or 'none'}"
            yield broken("quic-connection-ids", f"{_FIELD}.{name}", text).expecting(value)


def _chosen_version(sent: dict[str, Node], version: int) -> Problems:
    if (node := sent.get("version_information")) and node.value[0] != version:
        names = map(QUIC_VERSIONS.name, (node.value[0], version))
        text = "is {}, but the packets are {}".format(*names)
        yield broken("quic-version", f"{_FIELD}.version_information.chosen_version", text)


def _server_version(sent: dict[str, Node], offer: dict[str, Node], headers: Headers) -> Problems:
    yield from _chosen_version(sent, headers.version)
    node = offer.get("version_information")
    if headers.version not in (headers.first[CLIENT].version, *(node.value[1] if node else ())):
        text = f"comes in {QUIC_VERSIONS.name(headers.version)}, which the client did not offer"
        yield broken("quic-version", None, text)
