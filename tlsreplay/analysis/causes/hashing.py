"""Mistakes in the handshake hash."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import combinations

from tlsreplay.analysis.causes.mistake import Change, Mistake, Ways, instead, row, setting
from tlsreplay.crypto.hkdf import NOTHING
from tlsreplay.crypto.steps import Hash, Step
from tlsreplay.protocol.transcript_hash import (
    ByVersion,
    HashedMessage,
    MessageHash,
    Messages,
    form_of,
)
from tlsreplay.sides import CLIENT, SIDES
from tlsreplay.transport.stream.records import header
from tlsreplay.wire.registry import APPLICATION_DATA, CHANGE_CIPHER_SPEC, HANDSHAKE, TLS10, TLS12

_THAT = "a handshake hash that"
_HELLOS = ("ClientHello", "HelloRetryRequest", "ServerHello")
_TYPE_AND_TAG_BYTES = 17
_HELLO_REQUEST = bytes(4)
_CHANGE_CIPHER_SPEC = b"\1"


def _spliced(step: Messages, start: int, stop: int, *new: HashedMessage) -> Change:
    return setting(messages=(*step.messages[:start], *new, *step.messages[stop:]))


def _other(data: bytes) -> HashedMessage:
    return HashedMessage(CLIENT, "", data)


def _listed(messages: tuple[HashedMessage, ...]) -> str:
    return " and ".join(map(str, messages))


def _left_out(step: Messages) -> Ways:
    messages = step.messages
    for size in (1, 2, 3):
        for start in range(len(messages) - size + 1):
            text = f"{_THAT} leaves out {_listed(messages[start : start + size])}"
            yield text, _spliced(step, start, start + size)
    for side in SIDES:
        kept = tuple(message for message in messages if message.sender != side)
        yield f"{_THAT} leaves out all of the {side}'s messages", setting(messages=kept)
    for name in dict.fromkeys(message.name for message in messages):
        kept = tuple(message for message in messages if message.name != name)
        if len(kept) < len(messages) - 1:
            yield f"{_THAT} leaves out each {name}", setting(messages=kept)
    hellos = tuple(message for message in messages if message.name in _HELLOS)
    if len(messages) > len(hellos) + 1:
        yield f"{_THAT} stops after the hellos", setting(messages=hellos)


def _twice(step: Messages) -> Ways:
    for index, message in enumerate(step.messages):
        yield f"{_THAT} has {message} twice", _spliced(step, index, index, message)
    for name, chosen in _groups(step):
        doubled = (each for m in step.messages for each in [m] * (1 + chosen(m)))
        yield f"{_THAT} has {name} twice", setting(messages=tuple(doubled))


def _late(step: Messages) -> Ways:
    end, later = len(step.messages), step.later()
    for count in range(1, min(len(later), 3) + 1):
        text = f"{_THAT} is taken too late, after {later[count - 1]}"
        yield text, _spliced(step, end, end, *later[:count])
    for proof in (message for message in later[:1] if message.name == "Finished"):
        data = form_of(proof.forms, step.is_before_tls13)
        head = data[: _header_size(step)]
        text = f"{_THAT} is taken too late, after the header of {proof}"
        yield text, _spliced(step, end, end, _other(head))
        yield f"{text} and zeros", _spliced(step, end, end, _other(head.ljust(len(data), b"\0")))


def _groups(step: Messages) -> Iterator[tuple[str, Callable[[HashedMessage], bool]]]:
    """The sets of messages that one piece of code may handle."""
    yield "every message", lambda message: True
    yield "the hellos", lambda message: message.name in _HELLOS
    yield "the client's messages", lambda message: message.sender == CLIENT
    yield "the server's messages", lambda message: message.sender != CLIENT


def _reframed(step: Messages, how: str, frame: Callable[[HashedMessage, bytes], bytes]) -> Ways:
    singles = ((str(message), message.__eq__) for message in step.messages)
    for name, chosen in (*singles, *_groups(step)):
        messages = tuple(
            m._replace(forms=frame(m, form_of(m.forms, step.is_before_tls13))) if chosen(m) else m
            for m in step.messages
        )
        yield f"{_THAT} has {name} {how}", setting(messages=messages)


def _with_record_header(step: Messages) -> Ways:
    def framed(message: HashedMessage, data: bytes, first: int) -> bytes:
        hello = next((m for m in step.messages if m.name == "ServerHello"), None)
        usual = int.from_bytes(form_of(hello.forms)[4:6]) if hello else TLS12
        version = first if first and message.name == "ClientHello" else usual
        return header(HANDSHAKE, version, len(data) & 0xFFFF) + data

    how = "with the record header"
    yield from _reframed(step, how, lambda message, data: framed(message, data, TLS10))
    yield from _reframed(step, how, lambda message, data: framed(message, data, 0))
    if not step.is_before_tls13:
        yield from _reframed(step, how, _as_sealed)
        yield from _reframed(step, "with the record's inner content type", _with_inner_type)


def _as_sealed(message: HashedMessage, data: bytes) -> bytes:
    if message.name in _HELLOS:
        return header(HANDSHAKE, TLS12, len(data) & 0xFFFF) + data
    return header(APPLICATION_DATA, TLS12, len(data) + _TYPE_AND_TAG_BYTES & 0xFFFF) + data


def _with_inner_type(message: HashedMessage, data: bytes) -> bytes:
    return data if message.name in _HELLOS else data + bytes([HANDSHAKE])


def _without_header(step: Messages) -> Ways:
    size = _header_size(step)
    return _reframed(step, "without the handshake header", lambda _, data: data[size:])


def _header_size(step: Messages) -> int:
    return 12 if step.is_before_tls13 and _is_dtls(step) else 4


def _is_dtls(step: Messages) -> bool:
    return any(isinstance(message.forms, ByVersion) for message in step.messages)


def _other_dtls_header(step: Messages) -> Ways:
    if _is_dtls(step):
        form = (
            "TLS's 4-byte header, as in DTLS 1.3" if step.is_before_tls13 else "DTLS 1.2's header"
        )
        yield (
            f"{_THAT} has each message with {form}",
            setting(is_before_tls13=not step.is_before_tls13),
        )


def _with_change_cipher_spec(step: Messages) -> Ways:
    """Each side's may stand after a hello, next to a Finished, or last."""
    names = [message.name for message in step.messages] + ["Finished"]
    follows = ("Finished",) if step.is_before_tls13 else ("Finished", *_HELLOS)
    places = [i for i in range(1, len(names)) if names[i] == "Finished" or names[i - 1] in follows]
    whole = header(CHANGE_CIPHER_SPEC, TLS12, 1) + _CHANGE_CIPHER_SPEC
    for chosen in (*combinations(places, 1), *combinations(places, 2)):
        after = _listed(tuple(step.messages[place - 1] for place in chosen))
        for name, data in (("", _CHANGE_CIPHER_SPEC), (" record", whole)):
            messages = list(step.messages)
            for place in reversed(chosen):
                messages.insert(place, _other(data))
            text = f"{_THAT} includes the ChangeCipherSpec{name} after {after}"
            yield text, setting(messages=tuple(messages))


def _with_hello_request(step: Messages) -> Ways:
    for place in range(len(step.messages) + 1) if step.is_before_tls13 else ():
        yield (
            f"{_THAT} includes a HelloRequest",
            _spliced(step, place, place, _other(_HELLO_REQUEST)),
        )


def _first_hello(step: MessageHash) -> Ways:
    yield f"{_THAT} keeps the first ClientHello, and not its message_hash", _content
    yield f"{_THAT} has no message_hash of the first ClientHello", instead(NOTHING)
    yield f"{_THAT} has message_hash without its header", lambda s: Hash("", s.inputs, s.hash)


def _not_from_first_hello(step: Messages) -> Ways:
    if step.inputs:
        text = f"{_THAT} starts again at the second ClientHello, with no message_hash"
        yield text, setting(inputs={}, messages=step.messages[1:])


def _content(step: Step) -> Step:
    return step.inputs["messages"]


def _other_hash(step: Hash) -> Ways:
    for name in ("sha256", "sha384") if step.inputs["messages"] is not NOTHING else ():
        if name != step.hash:
            yield f"{_THAT} uses {name}, and not {step.hash}", setting(hash=name)


MISTAKES = (
    Mistake("no-message-hash", MessageHash, _first_hello),
    Mistake("no-message-hash", Messages, _not_from_first_hello),
    Mistake("hash-omits-message", Messages, _left_out),
    row(
        "hash-omits-message",
        Messages,
        "handshake hashes that are each taken one message early",
        lambda step: replace(step, messages=step.messages[:-1]),
    ),
    Mistake("hash-taken-late", Messages, _late),
    Mistake("hash-repeats-message", Messages, _twice),
    Mistake("hash-wrong-dtls-header", Messages, _other_dtls_header),
    Mistake("hash-includes-record-header", Messages, _with_record_header),
    Mistake("hash-omits-header", Messages, _without_header),
    Mistake("hash-includes-change-cipher-spec", Messages, _with_change_cipher_spec),
    Mistake("hash-includes-hello-request", Messages, _with_hello_request),
    Mistake("wrong-hash", Hash, _other_hash),
    row(
        "hash-hashed-twice",
        Hash,
        f"{_THAT} is hashed once more",
        lambda step: Hash("", {"messages": step}, step.hash),
        where=lambda step: step.name == "handshake_hash",
    ),
    row(
        "messages-not-hashed",
        Hash,
        "the messages themselves in place of their hash",
        _content,
        where=lambda step: step.name == "handshake_hash",
    ),
)
