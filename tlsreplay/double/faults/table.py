"""Faults as they are written, and which of them go together."""

import re
from collections.abc import Iterable
from typing import Any

from tlsreplay.double.faults import (
    arguments,
    content,
    datagrams,
    fields,
    following,
    oracles,
    quic,
    records,
    sequence,
    signatures,
    starttls,
)
from tlsreplay.double.faults.fault import KINDS, Edit, Fault
from tlsreplay.double.options import Hook, flag
from tlsreplay.errors import UsageError
from tlsreplay.names import one_of
from tlsreplay.sides import CLIENT, SERVER, Side
from tlsreplay.wire import paths

_DECLARED_IN = (
    starttls,
    content,
    datagrams,
    fields,
    following,
    oracles,
    quic,
    records,
    sequence,
    signatures,
)
_OF_CONTENT = Edit | fields.Truncate | fields.Overrun
_CORRUPTIBLE = ("ServerKeyExchange", "CertificateVerify", "Finished", "Certificate", "ClientHello")
_PATTERNS = {
    "MESSAGE": r"[^:.=]*",
    "PATH": r"[^:=]*",
    "NAME": r"[^:=]*",
    "PARAMETER": r"[^:=]*",
    "WHAT": r".*",
    "VALUE": r".*",
    "MORE": r".*",
}


def only_sender(name: str) -> Side | None:
    """The side that alone sends a message."""
    if name.startswith(("Client", "EncodedClient", "EndOfEarlyData", "NextProtocol")):
        return CLIENT
    servers = ("Server", "Hello", "Retry", "NewSession", "CertificateRequest", "CertificateStatus")
    return SERVER if name.startswith(servers) else None


def parse_fault(spec: str | Hook, side: Side) -> Fault:
    """Any fault but `break:`, which stands for several. Raises UsageError."""
    if not isinstance(spec, str):
        return content.CallHook(spec, spec=f"{getattr(spec, '__name__', type(spec).__name__)}()")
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
            one_of(message, _CORRUPTIBLE, "a message with a proof to corrupt")
        one_of(message, arguments.MESSAGES, "a message")
        if message.endswith("Inner") and not issubclass(kind, _OF_CONTENT):
            raise UsageError(f"{message} is sent within the ClientHello, in no record of its own")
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
    return kind(
        *values, spec=spec, message=message, nth_message=nth_message, nth_connection=nth_connection
    )


def certificate_faults_of(faults: Iterable[Fault]) -> frozenset[str]:
    """What is to be wrong with the certificate."""
    return frozenset(fault.defect for fault in faults if isinstance(fault, content.Cert))


def check_transport(faults: Iterable[Fault], transport: str) -> None:
    for fault in faults:
        if transport not in fault.transports:
            reason = f"is not offered for {transport.upper()}"
            if transport == "tls":
                options = " or ".join(map(flag, sorted(fault.transports)))
                reason = f"is for datagrams, so it needs {options}"
            raise UsageError(f"fault {fault}: {fault.kind()} {reason}")


def check_together(faults: Iterable[Fault]) -> None:
    """Refuse two faults of which one would hide the other."""
    seen: dict[object, Fault] = {}
    for fault in (fault for fault in faults if fault.excludes):
        if (other := seen.setdefault((fault.excludes, fault.nth_connection), fault)) != fault:
            raise UsageError(f"the faults {other} and {fault} exclude each other")
