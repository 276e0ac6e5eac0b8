"""SSLv2 and the drafts of TLS 1.3, whose messages have other layouts, so that no rule applies."""

from tlsreplay.analysis.reading import Entry
from tlsreplay.protocol.problems import Problem, unchecked
from tlsreplay.sides import CLIENT, SERVER
from tlsreplay.transport.events import Unread
from tlsreplay.wire import messages as m
from tlsreplay.wire.registry import HANDSHAKE, SSL2, TLS13, code_of

_SERVER_HELLO, _DRAFT_RETRY_REQUEST = b"\2", b"\6"
_SSL2_SERVER_MESSAGES = (b"\0", b"\4")  # ERROR and SERVER-HELLO
_SSL2_CLIENT_MASTER_KEY = b"\2"
# The first byte of a draft's version: the IETF's, Chrome's experiments and Facebook's.
_DRAFTS = (0x7F, 0x7E, 0xFB)


def unsupported(entries: list[Entry]) -> tuple[Entry, Problem] | None:
    """The message which shows that the connection is in such a protocol."""
    said = [e for e in entries if not (e.is_incidental or isinstance(e.message, m.Prelude))]
    if len(said) < 2 or said[0].sender != CLIENT:
        return None
    answer = next((entry for entry in said if entry.sender == SERVER), said[1])
    name = _ssl2(said[0], answer) or _draft(said[0], answer)
    if not name:
        return None
    answer.event = answer.event._replace(subject=answer.name.partition(".")[0], offset=0)
    return answer, unchecked(f"{name} is not supported")


def _ssl2(hello: Entry, answer: Entry) -> str | None:
    if hello.event.fragments[0].record.plain.version != SSL2:
        return None
    data = answer.message.encode()
    if answer.event.unread is not Unread.RECORD or data[:1] < b"\x80":
        return None
    kinds = _SSL2_SERVER_MESSAGES if answer.sender == SERVER else (_SSL2_CLIENT_MASTER_KEY,)
    return "SSLv2" if data[2:3] in kinds else None


def _draft(hello: Entry, answer: Entry) -> str | None:
    if answer.sender != SERVER or answer.event.fragments[0].record.plain.content_type != HANDSHAKE:
        return None
    decoded = answer.message if isinstance(answer.message, m.ServerHello) else None
    if decoded and code_of(decoded.selected_version) >> 8 not in _DRAFTS:
        return None
    offer, data = hello.message.encode(), answer.message.encode()
    if data[:1] not in (_SERVER_HELLO, _DRAFT_RETRY_REQUEST):
        return None
    version = code_of(decoded.selected_version) if decoded else int.from_bytes(data[4:6])
    if version == TLS13:  # up to draft 15, which had no supported_versions
        is_early = offer[4:6] == data[4:6] and _lacks_versions(hello.message)
        return "an early draft of TLS 1.3" if is_early else None
    if isinstance(hello.message, m.ClientHello):
        is_offered = version in hello.message.versions and not _lacks_versions(hello.message)
    else:  # some drafts gave its extensions other layouts
        is_offered = version.to_bytes(2) in offer
    return f"TLS 1.3 draft {version & 0xFF}" if is_offered and version >> 8 in _DRAFTS else None


def _lacks_versions(hello: m.Message) -> bool:
    return not (isinstance(hello, m.ClientHello) and hello.has("supported_versions"))
