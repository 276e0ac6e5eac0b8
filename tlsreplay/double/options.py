"""The options of a double, each declared once.

A row gives the Python argument, the command line's flag, the manifest's key and the check of a
value's type. This module imports nothing slow, because `--help` needs it.
"""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from enum import Enum
from typing import TYPE_CHECKING, Annotated, Any, Literal, NamedTuple, TypedDict

from tlsreplay.arguments import listed
from tlsreplay.errors import UsageError

if TYPE_CHECKING:
    from tlsreplay.wire.extensions import Extension
    from tlsreplay.wire.messages import Message

Names = str | Sequence[str]
Path = str | os.PathLike[str]
Handler = Callable[[bytes], bytes | str | None]
Hook = Callable[["Message"], "Message | None"]


class Kind(Enum):
    """What one value of an option is: its Python types, and how a message names them."""

    SWITCH = (bool, int), "true or false"
    NUMBER = (int,), "a number"
    WORD = (str,), "a string with no NUL"
    TEXT = (str,), "a string"
    DATA = (str, bytes, bytearray), "a string"
    PATH = (str, os.PathLike), "a path"  # in a manifest, relative to it
    ADDRESS = (str, tuple), "HOST:PORT"
    FUNCTION = (Callable,), "a function"
    FAULT = (str, Callable), "a string or a function"


class Option(NamedTuple):
    kind: Kind
    metavar: str | None = None
    help: str | None = None  # None if it has no flag, or has one of those of `verify`
    many: bool = False
    choices: tuple[str, ...] = ()

    def admits(self, value: Any) -> bool:
        return all(map(self._admits_one, listed(value) if self.many else [value]))

    def _admits_one(self, value: Any) -> bool:
        if self.choices:
            return value in self.choices
        if self.kind is Kind.ADDRESS and isinstance(value, tuple):
            return [type(part) for part in value[:2]] == [str, int]
        has_nul = self.kind in (Kind.WORD, Kind.PATH) and "\0" in str(value)
        return isinstance(value, self.kind.value[0]) and not has_nul

    @property
    def expected(self) -> str:
        """What it admits, in words."""
        one = f"one of {', '.join(self.choices)}" if self.choices else self.kind.value[1]
        return f"{one}, or a list of them" if self.many else one


def _choice(choices: str, help: str, many: bool = False) -> Option:
    return Option(Kind.WORD, None, help, many, tuple(choices.split()))


def _names(help: str) -> Option:
    return Option(Kind.WORD, "NAME", help, many=True)


def _switch(help: str) -> Option:
    return Option(Kind.SWITCH, None, help)


class Options(TypedDict, total=False):
    tls: Annotated[str | None, _choice("ssl3 1.0 1.1 1.2 1.3", "The version.")]
    dtls: Annotated[str | None, _choice("1.0 1.2 1.3 any", "Speak this version of DTLS, over UDP.")]
    quic: Annotated[bool, _switch("Speak QUIC, over UDP.")]
    quic_version: Annotated[str | None, _choice("1 2", "Speak only this version of QUIC.")]
    validate_address: Annotated[bool, _switch("Make a QUIC server send a Retry packet.")]
    mtu: Annotated[int | None, Option(Kind.NUMBER, "BYTES", "The largest datagram to send.")]
    srtp: Annotated[
        Names, Option(Kind.WORD, "PROFILE", "Negotiate this SRTP profile, as in WebRTC.", many=True)
    ]
    connection_id: Annotated[
        str | None, Option(Kind.WORD, "HEX", "Ask a DTLS peer to put this id in its records.")
    ]
    cipher: Annotated[Names, _names("A suite, by its IANA or OpenSSL name.")]
    group: Annotated[Names, _names("A key exchange group, such as X25519MLKEM768.")]
    sigalg: Annotated[Names, _names("A signature scheme, such as ed25519.")]
    alpn: Annotated[Names, Option(Kind.DATA, "NAME", "An application protocol.", many=True)]
    sni: Annotated[str | None, Option(Kind.TEXT, "NAME", "The server's name.")]
    cert_type: Annotated[str | None, _choice("rsa ecdsa ed25519", "The key to mint.")]
    san: Annotated[Names, _names("Mint a certificate for just these names.")]
    staple: Annotated[bool, _switch("Staple an OCSP response, for a client that asks.")]
    cert: Annotated[Path | None, Option(Kind.PATH, "FILE", "A certificate chain to present.")]
    cert_key: Annotated[Path | None, Option(Kind.PATH, "FILE", "Its private key.")]
    client_auth: Annotated[bool, _switch("Ask for, or have, a client certificate.")]
    client_ca: Annotated[
        Path | None, Option(Kind.PATH, "FILE", "Require a client certificate from this CA.")
    ]
    request_cert: Annotated[bool, _switch("Ask for a client certificate, but go on without one.")]
    retry: Annotated[
        bool, _switch("Make the server send a HelloRetryRequest, or in DTLS 1.2 its cookie.")
    ]
    ech: Annotated[bool, _switch("Speak Encrypted Client Hello, with --key's key or a minted one.")]
    ech_config: Annotated[
        Path | None, Option(Kind.PATH, "FILE", "The client offers ECH for this ECHConfigList.")
    ]
    ech_grease: Annotated[bool, _switch("The client sends GREASE ECH.")]
    seed: Annotated[str | None, Option(Kind.TEXT, "TEXT", "Derive all randomness from this.")]
    send: Annotated[
        str | bytes | Sequence[str | bytes] | None,
        Option(Kind.DATA, "TEXT", "What a built-in side says; repeat it for each turn.", many=True),
    ]
    forward: Annotated[
        str | tuple[Any, ...] | None,
        Option(Kind.ADDRESS, "HOST:PORT", "Let this plain server answer the decrypted data."),
    ]
    handler: Annotated[Handler | None, Option(Kind.FUNCTION)]
    resume: Annotated[bool, _switch("The client connects twice, and resumes.")]
    early_data: Annotated[
        str | bytes | None, Option(Kind.DATA, "TEXT", "Resume, and send this as 0-RTT.")
    ]
    then: Annotated[
        Names,
        _choice("key-update renegotiate post-handshake-auth", "Do this after the handshake.", True),
    ]
    prelude: Annotated[
        str | bytes | Sequence[str | bytes],
        Option(Kind.DATA, "SIDE:TEXT", "Plain text before TLS, in order.", many=True),
    ]
    starttls: Annotated[
        str | None, _choice("smtp imap pop3 ftp ldap postgres", "Start TLS as this protocol does.")
    ]
    faults: Annotated[
        str | Hook | Iterable[str | Hook],
        Option(Kind.FAULT, "SPEC", "Misbehave, as in corrupt:Finished.", many=True),
    ]
    strict: Annotated[bool, _switch("Refuse a peer also for the rules that are notes.")]
    trust: Annotated[
        Path | None, Option(Kind.PATH, "CA.pem", "Refuse a certificate that this CA did not issue.")
    ]
    exact: Annotated[bool, _switch("Play and expect the recorded bytes.")]
    data: Annotated[
        Literal["recorded", "echo", "any", "answer"],
        _choice("recorded echo any answer", "What to do about application data."),
    ]
    keys: Annotated[Path | Iterable[Path], Option(Kind.PATH, many=True)]
    keylogs: Annotated[Path | Iterable[Path], Option(Kind.PATH, many=True)]
    psks: Annotated[Mapping[str, bytes], Option(Kind.WORD, many=True)]


class ShimOptions(Options, total=False):
    """With those that only the flags of the stand-in for `openssl` set."""

    client_sigalg: Sequence[str]
    tickets: int  # how many a TLS 1.3 server sends
    no_tls12_tickets: bool
    extensions: Sequence["Extension"]  # further answers, for a client that asks
    fallback: bool  # a client sends TLS_FALLBACK_SCSV
    clients_order: bool  # a server takes the client's first suite, and not its own
    until_close: bool  # it sends no data of its own, and stays until the peer closes


OPTIONS: dict[str, Option] = {
    name: hint.__metadata__[0] for name, hint in Options.__annotations__.items()
}


def flag(name: str) -> str:
    """An option's name on the command line."""
    return "--fault" if name == "faults" else f"--{name.replace('_', '-')}"


def checked(options: Mapping[str, Any]) -> Options:
    """The options that are set. Raises UsageError for an unknown name or a wrong type."""
    given: Any = {}
    for name, value in options.items():
        if not (option := OPTIONS.get(name)):
            raise UsageError(f"unknown option {name}; choose from {', '.join(OPTIONS)}")
        if name == "psks":
            if not isinstance(value or {}, Mapping) or not all(map(_is_psk, (value or {}).items())):
                raise UsageError(f"psks maps identities to bytes, but is {value!r:.60}")
        elif option.many:
            value = listed(value)  # an iterator can be read only once
        elif option.choices and type(value) in (float, int):
            value = str(value)  # a version
        if value is not None and not option.admits(value):
            subject = "a fault" if name == "faults" else name
            raise UsageError(f"{subject} is {option.expected}, not {value!r:.60}")
        if value or value in (b"", "") or (option.kind is Kind.NUMBER and value is not None):
            given[name] = value
    result: Options = given
    return result


def _is_psk(item: tuple[object, object]) -> bool:
    return isinstance(item[0], str) and isinstance(item[1], bytes | bytearray)
