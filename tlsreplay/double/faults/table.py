"""Faults: how they are written, and which of them applies to a message on its way out.

A fault that never applied has tested nothing, so each connection keeps count of those that did.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any, NamedTuple

from tlsreplay.double.faults import arguments, content, datagrams, records, sequence
from tlsreplay.double.faults.kinds import KINDS, FaultKind, Stage
from tlsreplay.double.options import Hook
from tlsreplay.endpoint.plugs import FaultInjector, Outgoing
from tlsreplay.endpoint.script import kind_of
from tlsreplay.errors import UsageError
from tlsreplay.names import one_of
from tlsreplay.pki.certificates import CERTIFICATE_FAULTS
from tlsreplay.sides import CLIENT, SERVER, Side
from tlsreplay.wire import compression, paths
from tlsreplay.wire import messages as m
from tlsreplay.wire.codec import DecodeError

_DECLARED_IN = content, datagrams, records, sequence
_CORRUPTIBLE = ("ServerKeyExchange", "CertificateVerify", "Finished", "Certificate", "ClientHello")
_PATTERNS = {
    "MESSAGE": r"[^:.=]*",
    "PATH": r"[^:=]*",
    "NAME": r"[^:=]*",
    "WHAT": r".*",
    "VALUE": r".*",
    "MORE": r".*",
}


class Fault(NamedTuple):
    spec: str
    kind: FaultKind
    message: str | None = None  # the name of the only message that it applies to
    arguments: tuple[Any, ...] = ()  # for its effect
    nth_message: int | None = None  # counted from 1, as is the next
    nth_connection: int | None = None
    is_setup: bool = False  # it is legal, and only prepares for another fault

    def never_applied(self, why: str | None = None) -> str:
        subject = f"{self.message}#{self.nth_message}" if self.nth_message else self.message
        return f"the fault {self.spec} never applied: {why or self.kind.unapplied.format(subject)}"


def only_sender(name: str) -> Side | None:
    """The side that alone sends a message."""
    if name.startswith(("Client", "EncodedClient", "EndOfEarlyData", "NextProtocol")):
        return CLIENT
    servers = ("Server", "Hello", "NewSession", "CertificateRequest", "CertificateStatus")
    return SERVER if name.startswith(servers) else None


def parse_fault(spec: str | Hook, side: Side) -> Fault:
    """Any fault but `break:`, which stands for several. Raises UsageError."""
    if not isinstance(spec, str):
        return _hook(spec)
    try:
        fault = _parse(spec)
        if fault.message and only_sender(fault.message) not in (None, side):
            raise UsageError(f"a {side} never sends {fault.message}")
    except UsageError as error:
        raise UsageError(f"fault {spec[:200]}: {error}") from None
    return fault


def numbered(text: str, mark: str) -> tuple[str, int | None]:
    """Split off a selector, such as the #2 of a message or the @2 of a fault."""
    if not (found := re.fullmatch(f"(.*){mark}([0-9]{{1,6}})", text, re.DOTALL)):
        return text, None
    if not int(found[2]):
        raise UsageError(f"{mark} counts from 1")
    return found[1], int(found[2])


def _parse(spec: str) -> Fault:
    text, nth_connection = numbered(spec, "@")
    if not (kind := KINDS.get(name := text.partition(":")[0])):
        one_of(name, sorted([*KINDS, "break"]), "a kind of fault")
        raise UsageError("expected the form break:RULE")
    pattern = kind.syntax.replace(".", r"\.").replace("[", "(?:").replace("]", ")?")
    pattern = re.sub(
        "[A-Z]+", lambda word: f"(?P<{word[0]}>{_PATTERNS.get(word[0], '[^:]*')})", pattern
    )
    if not (found := re.fullmatch(pattern, text, re.DOTALL)):
        raise UsageError(f"expected the form {kind.syntax}")
    words, message, nth_message = found.groupdict(), None, None
    if "MESSAGE" in words:
        message, nth_message = numbered(words.pop("MESSAGE"), "#")
        if name == "corrupt":
            one_of(message, _CORRUPTIBLE, "a message with a proof to spoil")
        one_of(message, arguments.MESSAGES, "a message")
    values: list[Any] = []
    for word, given in words.items():
        if given is None:
            values.append(None)
        elif word == "PATH":
            values.append(paths.resolve(arguments.MESSAGES[message or ""], given.split(".")))
        elif word in arguments.OF_A_FIELD:
            values.append(arguments.OF_A_FIELD[word](given, values[0]))
        else:
            values.append(arguments.PLAIN[word](given))
    return Fault(spec, kind, message, tuple(values), nth_message, nth_connection)


def _hook(hook: Hook) -> Fault:
    name = f"{getattr(hook, '__name__', type(hook).__name__)}()"

    def effect(out: Outgoing) -> bool:
        edited = hook(out.message)
        if not isinstance(edited, m.Message | None):
            raise UsageError(f"{name} returned {edited!r:.40}, not a message or None")
        try:
            (edited or out.message).encode()
        except (OverflowError, TypeError, AttributeError) as error:
            reason = f"a {out.message.name} with a field that does not fit its type: {error}"
            raise UsageError(f"{name} returned {reason}") from None
        return out.change(edited or out.message)

    return Fault(name, FaultKind(name, Stage.HOOK, effect, "it changed no message"))


def certificate_faults_of(faults: Iterable[Fault]) -> frozenset[str]:
    """What is to be wrong with the certificate."""
    return frozenset(fault.arguments[0] for fault in faults if fault.kind is KINDS["cert"])


def check_transport(faults: Iterable[Fault], is_dtls: bool) -> None:
    for fault in faults:
        name = fault.kind.syntax.partition(":")[0]
        if name in (datagrams.ONLY_TLS if is_dtls else datagrams.ONLY_DTLS):
            reason = (
                "is not offered for DTLS" if is_dtls else "is for datagrams, so it needs --dtls"
            )
            raise UsageError(f"fault {fault.spec}: {name} {reason}")


def check_together(faults: Iterable[Fault]) -> None:
    """Refuse two faults of which one would hide the other."""
    seen: dict[object, Fault] = {}
    for fault in faults:
        if fault.kind is KINDS["cert"]:
            subject: object = CERTIFICATE_FAULTS[fault.arguments[0]]
        elif fault.kind.stage is Stage.SEND and fault.message:
            subject = fault.message, fault.nth_message
        else:
            continue
        if (other := seen.setdefault((subject, fault.nth_connection), fault)) != fault:
            raise UsageError(f"the faults {other.spec} and {fault.spec} exclude each other")


class Faults(FaultInjector):
    """The faults of one connection. A fault applies each time that its message is sent."""

    def __init__(self, faults: Iterable[Fault]) -> None:
        self.all = list(faults)
        self.unapplied = list(self.all)
        self._in_order = sorted(self.all, key=lambda fault: fault.kind.stage)
        self._sent: Counter[str] = Counter()
        self.on_applied: Callable[[], None] = lambda: None  # called when all have applied

    def before_signing(self, out: Outgoing) -> None:
        self._apply(out, range(Stage.FIRST, Stage.EDIT))
        self._sent.update({out.message.name, kind_of(out.message).__name__})
        self._apply(out, range(Stage.EDIT, Stage.CORRUPT))

    def after_signing(self, out: Outgoing) -> None:
        self._apply(out, range(Stage.CORRUPT, Stage.RECORDS + 1))

    def _selects(self, fault: Fault, message: m.Message) -> bool:
        if fault.message is None:
            return True
        is_named = fault.message in (message.name, kind_of(message).__name__)
        return is_named and fault.nth_message in (None, self._sent[fault.message])

    def _apply(self, out: Outgoing, stages: range) -> None:
        """A compressed certificate is changed as the Certificate that it holds."""
        packed = out.message
        faults = [f for f in self._in_order if f.kind.stage in stages and self._selects(f, packed)]
        as_packed = any(fault.message == packed.name for fault in faults)
        if faults and isinstance(packed, m.CompressedCertificate) and not as_packed:
            with suppress(DecodeError):  # a recorded one that is broken goes as it is
                out.message = compression.decompress(packed)
        before = out.message
        for fault in faults:
            if fault.kind.effect(out, *fault.arguments):
                self.unapplied = [other for other in self.unapplied if other != fault]
                if not fault.is_setup and all(other.is_setup for other in self.unapplied):
                    self.on_applied()
        if out.message == before:
            out.message = packed
        elif isinstance(packed, m.CompressedCertificate) and isinstance(out.message, m.Certificate):
            out.message = compression.compress(out.message, packed.algorithm)
