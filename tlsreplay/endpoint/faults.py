"""Faults: how they are written, and what each does to a message on its way out."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from tlsreplay.errors import UsageError
from tlsreplay.protocol.hellos import downgrade_sentinel
from tlsreplay.sides import CLIENT, SERVER, Side
from tlsreplay.wire import extensions as ext
from tlsreplay.wire import messages as m
from tlsreplay.wire.extensions import Extensible
from tlsreplay.wire.records import MAX_PLAINTEXT
from tlsreplay.wire.registry import ALERTS, EXTENSIONS, FALLBACK_SCSV, FATAL, HANDSHAKE_TYPES, TLS13

Hook = Callable[[m.Message], m.Message | None]

CERTIFICATE_FAULTS = (
    "expired",
    "not-yet-valid",
    "wrong-host",
    "self-signed",
    "untrusted-root",
    "missing-intermediate",
)
_ACTIONS = ("drop", "repeat", "bad-mac", "stall", "close", "reset", "alert")
_FORMS = (
    "corrupt:MESSAGE, drop:MESSAGE, repeat:MESSAGE, bad-mac:MESSAGE, stall:MESSAGE, close:MESSAGE,"
    " reset:MESSAGE, alert:MESSAGE:DESCRIPTION, fragment:BYTES, omit-extension:NAME,"
    " downgrade-sentinel, no-close-notify, cert:KIND"
)
_MESSAGES = (
    *HANDSHAKE_TYPES.codes,
    "HelloRetryRequest",
    "ChangeCipherSpec",
    "ApplicationData",
    "Alert",
)
_CORRUPTIBLE = ("ServerKeyExchange", "CertificateVerify", "Finished", "Certificate", "ClientHello")
_EXTENSION_ALIASES = {"alpn": "application_layer_protocol_negotiation", "sni": "server_name"}


class Fault(NamedTuple):
    spec: str
    kind: str
    target: str = ""
    detail: str = ""


def only_sender(name: str) -> Side | None:
    """The side that alone sends a message."""
    if name.startswith(("Client", "EndOfEarlyData", "NextProtocol")):
        return CLIENT
    servers = ("Server", "Hello", "NewSession", "CertificateRequest", "CertificateStatus")
    return SERVER if name.startswith(servers) else None


def parse_fault(spec: str, side: Side) -> Fault:
    def one_of(value: str, choices: Iterable[str], what: str) -> str:
        if value not in choices:
            raise UsageError(f"fault {spec}: {value!r} is not {what}: {', '.join(choices)}")
        return value

    kind, *arguments = spec.split(":")
    match kind, arguments:
        case (("downgrade-sentinel" | "no-close-notify"), []):
            return Fault(spec, kind)
        case "cert", [which]:
            return Fault(spec, kind, one_of(which, CERTIFICATE_FAULTS, "one of"))
        case "fragment", [size]:
            if not (size.isdecimal() and 1 <= int(size) <= MAX_PLAINTEXT):
                raise UsageError(f"fault {spec}: BYTES is a number from 1 to {MAX_PLAINTEXT}")
            return Fault(spec, kind, size)
        case "omit-extension", [name]:
            if name.isdecimal():
                return Fault(spec, kind, EXTENSIONS.name(int(name)))
            name = _EXTENSION_ALIASES.get(name, name)
            return Fault(spec, kind, one_of(name, EXTENSIONS.codes, "an extension"))
        case "corrupt", [name]:
            fault = Fault(spec, kind, one_of(name, _CORRUPTIBLE, "a message with a proof to spoil"))
        case "alert", [name, alert]:
            name = one_of(name, _MESSAGES, "a message")
            fault = Fault(spec, kind, name, one_of(alert, ALERTS.codes, "an alert"))
        case _, [name] if kind in _ACTIONS and kind != "alert":
            fault = Fault(spec, kind, one_of(name, _MESSAGES, "a message"))
        case _:
            raise UsageError(f"fault {spec}: expected one of {_FORMS}")
    if only_sender(fault.target) not in (None, side):
        raise UsageError(f"fault {spec}: a {side} never sends {fault.target}")
    return fault


def _flipped(data: bytes) -> bytes:
    """The last byte is part of the value in every encoding, so the rest stays well formed."""
    return data[:-1] + bytes([data[-1] ^ 1])


class Faults:
    """The faults of one connection. A fault applies each time that its message is sent."""

    def __init__(self, side: Side, faults: Iterable[Fault | Hook]) -> None:
        self.side = side
        self.named = [fault for fault in faults if isinstance(fault, Fault)]
        self.hooks = [fault for fault in faults if not isinstance(fault, Fault)]
        self.applied: set[Fault] = set()

    @property
    def unapplied(self) -> list[str]:
        return [fault.spec for fault in self.named if fault not in self.applied]

    def edit(self, message: m.Message) -> m.Message:
        for fault in self.named:
            edited = self._edit(fault, message)
            if edited != message or (fault.kind == "cert" and _holds_certificate(message)):
                self.applied.add(fault)
            message = edited
        for hook in self.hooks:
            message = hook(message) or message
        return message

    def _edit(self, fault: Fault, message: m.Message) -> m.Message:
        if fault.kind == "omit-extension" and isinstance(message, Extensible):
            return message.without(fault.target)
        if fault.kind != "downgrade-sentinel":
            return message
        if isinstance(message, m.ClientHello):  # a client's way to admit a downgrade (RFC 7507)
            return message.replace(cipher_suites=(*message.cipher_suites, FALLBACK_SCSV))
        if isinstance(message, m.ServerHello) and message.selected_version < TLS13:
            self.applied.add(fault)
            return message.replace(random=message.random[:24] + downgrade_sentinel(message.version))
        return message

    def corrupt(self, message: m.Message) -> m.Message:
        spoilt = message
        for fault in self.named:
            if fault.kind == "corrupt" and fault.target == message.name:
                spoilt = _corrupted(message)
                if spoilt is not message:
                    self.applied.add(fault)
        return spoilt

    def action(self, message: m.Message) -> str | m.Alert | None:
        """What happens in place of simply sending a message."""
        name = "Certificate" if isinstance(message, m.CompressedCertificate) else message.name
        for fault in self.named:
            if fault.kind == "no-close-notify" and message == m.Alert.named("close_notify"):
                self.applied.add(fault)
                return "drop"
            if fault.kind in _ACTIONS and fault.target in (name, message.name):
                if fault.kind != "bad-mac":
                    self.applied.add(fault)
                return m.Alert(FATAL, ALERTS[fault.detail]) if fault.detail else fault.kind
        return None

    def spoil(self, output: bytearray, message: m.Message, protected: bool) -> None:
        """Break the record just written. One in the clear has no MAC to break."""
        if protected:
            output[-1] ^= 1
            self.applied.update(
                f for f in self.named if (f.kind, f.target) == ("bad-mac", message.name)
            )

    def record_limit(self, limit: int) -> int:
        for fault in self.named:
            if fault.kind == "fragment":
                self.applied.add(fault)
                limit = min(limit, int(fault.target))
        return limit


def _holds_certificate(message: m.Message) -> bool:
    return isinstance(message, m.CompressedCertificate) or bool(
        getattr(message, "certificate_list", 0)
    )


def _corrupted(message: m.Message) -> m.Message:
    if isinstance(message, m.Finished) and message.verify_data:
        return m.Finished(_flipped(message.verify_data))
    if isinstance(message, m.ServerKeyExchange | m.CertificateVerify) and message.signature:
        return message.replace(signature=_flipped(message.signature))
    if isinstance(message, m.Certificate) and message.certificate_list:
        leaf, *rest = message.certificate_list
        return message.replace(
            certificate_list=(leaf.replace(cert_data=_flipped(leaf.cert_data)), *rest)
        )
    if isinstance(message, m.ClientHello) and (psks := message.get(ext.OFFERED_PSKS)):
        binders = tuple(map(_flipped, psks.binders))
        return message.with_extension(ext.OFFERED_PSKS(psks.replace(binders=binders)))
    return message
