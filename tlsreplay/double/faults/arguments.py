"""Reading the arguments of a fault: each word in capitals of its syntax."""

import re
from collections.abc import Callable
from typing import Any, NamedTuple

from tlsreplay.double.faults.computed import COMPUTED
from tlsreplay.double.faults.fields import LENGTHS
from tlsreplay.double.faults.oracles import CBC_FORMS, PREMASTER_FORMS
from tlsreplay.double.faults.signatures import FORMS
from tlsreplay.endpoint.outgoing import Inserted
from tlsreplay.endpoint.script import BrokenRecord
from tlsreplay.errors import UsageError
from tlsreplay.names import one_of
from tlsreplay.pki import certificates
from tlsreplay.pki.flaws import FLAWS
from tlsreplay.wire import messages as m
from tlsreplay.wire import paths, quic, registry
from tlsreplay.wire.codec import Int, Opaque, Vector
from tlsreplay.wire.paths import FieldPath, from_hex, number
from tlsreplay.wire.registry import ALERTS, HANDSHAKE_TYPES, MAX_PLAINTEXT

_OTHER_MESSAGES = (
    "HelloRetryRequest",
    "ChangeCipherSpec",
    "ApplicationData",
    "Alert",
    "Heartbeat",
    "Ack",
    "Retry",
)
MESSAGES: dict[str, type[m.Message]] = {
    name: getattr(m, name) for name in (*HANDSHAKE_TYPES.codes, *_OTHER_MESSAGES)
}
KEYS = {(curve or kind).lower(): (kind, curve) for kind, curve in certificates.KINDS}
_MOST_INSERTED = 100_000


class Insertion(NamedTuple):
    times: int
    ready: Inserted | None = None  # or else a message, whose layout depends on the handshake
    kind: type[m.Message] = m.Message
    body: bytes | None = None


def _size(text: str) -> int:
    if not re.fullmatch("[0-9]{1,5}", text) or not 1 <= int(text) <= MAX_PLAINTEXT:
        raise UsageError(f"BYTES is a number from 1 to {MAX_PLAINTEXT}")
    return int(text)


def _insertion(text: str) -> Insertion:
    """[Nx] and then a message, a warning alert, `record-TYPE`, or `raw`; and then [=HEX]."""
    found = re.fullmatch(r"(?:([0-9]{1,9})x)?([^=]*)(?:=(.*))?", text, re.DOTALL)
    assert found is not None
    count, name = number(found[1] or "1", _MOST_INSERTED, what="a count"), found[2]
    body = None if found[3] is None else from_hex(found[3])
    if name.startswith("record-"):
        return Insertion(
            count, Inserted(None, _content_type(name.removeprefix("record-")), body or b"")
        )
    if name == "raw" or (body is None and re.fullmatch("(?:0x)?[0-9a-fA-F]{10,}", name)):
        return Insertion(
            count, Inserted(BrokenRecord(body or b"" if name == "raw" else from_hex(name)))
        )
    if name in ALERTS.codes or name.isdecimal():
        return Insertion(count, Inserted(m.Alert(registry.WARNING, _alert(name))))
    kind = MESSAGES[
        one_of(name, [*MESSAGES, *ALERTS.codes], "a message, an alert, record-TYPE or raw")
    ]
    if kind in (m.Alert, m.ChangeCipherSpec) and body is not None:
        raise UsageError(f"{name} takes no body; record-{kind.content_type}=HEX sends any bytes")
    return Insertion(count, None, kind, body)


def _alert(text: str) -> int:
    return number(text, 0xFF, ALERTS, "an alert")


def _content_type(text: str) -> int:
    return number(text, 0xFF, registry.CONTENT_TYPES, "a content type")


def _value(text: str, path: FieldPath) -> Any:
    wire = path.wire
    if text in COMPUTED and COMPUTED[text].fits(wire):
        return COMPUTED[text]
    is_plain = isinstance(wire.item if isinstance(wire, Vector) else wire, Int | Opaque)
    if path.is_extension and not is_plain:
        try:
            return paths.RawBody(from_hex(text))
        except UsageError as error:
            ends = " or ".join(paths.fields_within(wire))
            advice = f"; to set one of its fields, add {ends} to the path" if ends else ""
            raise UsageError(f"{error}{advice}") from None
    return _fitting(paths.value_of(text, wire), path)


def _more(text: str, path: FieldPath) -> Any:
    if not isinstance(path.wire, Vector | Opaque):
        raise UsageError(f"{path} is neither a list nor bytes")
    return _fitting(paths.value_of(text, path.wire), path)


def _fitting(value: Any, path: FieldPath) -> Any:
    try:
        path.wire.write(value)
    except OverflowError:
        raise UsageError(f"the value is too long for {path}") from None
    return value


PLAIN: dict[str, Callable[[str], Any]] = {
    "ALGORITHM": lambda text: number(text, 3, registry.CERTIFICATE_COMPRESSION, "an algorithm"),
    "BITS": lambda text: number(text, 0x7F, what="a mask of bits"),
    "SIZE": lambda text: int(one_of(text, ["512", "1024"], "a size of key")),
    "BYTES": _size,
    "CHANGE": lambda text: one_of(text, LENGTHS, "a wrong length"),
    "DEFECT": lambda text: one_of(text, CBC_FORMS, "a defect of a CBC record"),
    "DESCRIPTION": _alert,
    "ENCODING": lambda text: one_of(text, PREMASTER_FORMS, "an encoding of a premaster secret"),
    "FORM": lambda text: one_of(text, FORMS, "a form of signature"),
    "HEX": from_hex,
    "KEY": lambda text: KEYS[one_of(text, KEYS, "a kind of key")],
    "KIND": lambda text: one_of(text, FLAWS, "a certificate fault"),
    "LENGTH": lambda text: number(text, 0xFFFFFF, what="a length"),
    "NAME": paths.extension_type,
    "NEXT": lambda text: number(text, 0xFF, HANDSHAKE_TYPES, "a handshake message"),
    "PARAMETER": lambda text: number(text, quic.LARGEST_NUMBER, quic.PARAMETERS, "a parameter"),
    "SECRET": lambda text: None if text == "certificate" else from_hex(text),
    "TYPE": _content_type,
    "VERSION": lambda text: number(text, 0xFFFF, registry.VERSIONS, "a version"),
    "WHAT": _insertion,
}
OF_A_FIELD: dict[str, Callable[[str, FieldPath], Any]] = {"VALUE": _value, "MORE": _more}
