"""What a built-in client or server will negotiate, from options that are checked once.

The command line, the manifest and the Python interface all use the same option names.
"""

import codecs
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache
from ipaddress import ip_address
from typing import Any, NamedTuple

from tlsreplay.addresses import Address, parse_address
from tlsreplay.arguments import listed
from tlsreplay.crypto import groups
from tlsreplay.crypto.signatures import scheme_of
from tlsreplay.crypto.suites import Suite, suite_of, usable_suites
from tlsreplay.double import srtp
from tlsreplay.double.options import Handler, Options, Path, flag
from tlsreplay.double.script.data import Mode
from tlsreplay.double.transports import TRANSPORTS, Spoken
from tlsreplay.endpoint.starttls import PROTOCOLS, Protocol
from tlsreplay.errors import UsageError
from tlsreplay.formats.text import read_file
from tlsreplay.keyring.keyring import EchKey, Session
from tlsreplay.pki.identity import Identity, read_identity
from tlsreplay.protocol.rules.permitted import key_can_sign, key_fits_suite
from tlsreplay.protocol.state import TLS, Transport
from tlsreplay.sides import CLIENT, SERVER, Side
from tlsreplay.transport.link import DEFAULT_MTU
from tlsreplay.transport.quic.rules import QUIC, SHORT_TAG_SUITE
from tlsreplay.wire import registry
from tlsreplay.wire.ech import ConfigContents, config_list
from tlsreplay.wire.extensions import Extension
from tlsreplay.wire.registry import GROUPS, SIGNATURE_SCHEMES, SSL3, TLS12, TLS13

_QUIC_VERSIONS = {"1": registry.QUIC_V1, "2": registry.QUIC_V2}
_QUIC_PROTOCOLS = b"hq-interop", b"h3"  # a client has to offer one, and a server takes any
CERT_TYPES = {"ecdsa": "ECDSA", "rsa": "RSA", "ed25519": "Ed25519"}
# The options that are fields of a profile as they stand.
_AS_GIVEN = (
    *("mtu", "request_cert", "staple", "retry", "strict", "exact", "seed", "handler", "ech"),
    *("ech_grease", "tickets", "fallback", "clients_order", "validate_address"),
)
_HOST_NAME = re.compile(r"[\w*-]+(\.[\w*-]+)*", re.ASCII)
_GROUP_ALIASES = {"p-256": 23, "prime256v1": 23, "p-384": 24, "p-521": 25}
_DEFAULT_GROUPS = "x25519 secp256r1 secp384r1 secp521r1 x448 X25519MLKEM768 ffdhe2048"
_DEFAULT_SCHEMES = """
    ecdsa_secp256r1_sha256 ecdsa_secp384r1_sha384 ecdsa_secp521r1_sha512 ed25519 ed448
    rsa_pss_rsae_sha256 rsa_pss_rsae_sha384 rsa_pss_rsae_sha512
    rsa_pss_pss_sha256 rsa_pss_pss_sha384 rsa_pss_pss_sha512
    rsa_pkcs1_sha256 rsa_pkcs1_sha384 rsa_pkcs1_sha512 ecdsa_sha1 rsa_pkcs1_sha1
"""
DEFAULT_GROUPS = tuple(GROUPS[name] for name in _DEFAULT_GROUPS.split())
DEFAULT_SCHEMES = tuple(SIGNATURE_SCHEMES[name] for name in _DEFAULT_SCHEMES.split())


class Profile(NamedTuple):
    """The options of a double, as the code reads them. An empty tuple stands for the defaults."""

    given: tuple[str, ...] = ()  # the names of the options that were set, to refuse combinations
    transport: Transport = TLS
    mtu: int = DEFAULT_MTU
    quic_version: int | None = None
    validate_address: bool = False
    srtp: tuple[int, ...] = ()  # the profiles
    connection_id: bytes | None = None  # for the records that we receive
    version: int | None = None
    suites: tuple[Suite, ...] = ()
    groups: tuple[int, ...] = ()
    schemes: tuple[int, ...] = ()  # for the server's signatures
    client_schemes: tuple[int, ...] = ()
    alpn: tuple[bytes, ...] = ()
    sni: str | None = None
    names: tuple[str, ...] = ()  # the only ones that a minted certificate is to have
    key_kind: str | None = None
    identity: Identity | None = None
    client_auth: bool = False  # a server asks for a certificate, a client has one
    request_cert: bool = False  # a server asks for one, but goes on without
    trust: Path | None = None  # the CA that must have issued the peer's certificate
    staple: bool = False
    retry: bool = False
    strict: bool = False
    exact: bool = False
    seed: str | None = None
    send: tuple[bytes, ...] = ()  # one for each turn
    forward: Address | None = None
    handler: Handler | None = None
    early_data: bytes | None = None
    resume: bool = False
    then: tuple[str, ...] = ()
    prelude: tuple[tuple[Side, bytes], ...] = ()
    starttls: Protocol | None = None
    tickets: int = 1  # how many a TLS 1.3 server sends
    tls12_tickets: bool = True
    extensions: tuple[Extension, ...] = ()  # further answers, for a client that asks
    fallback: bool = False
    psks: tuple[Session, ...] = ()  # the external ones
    data: Mode = "recorded"
    clients_order: bool = False  # a server takes the client's first suite, and not its own
    ech: bool = False
    ech_grease: bool = False
    ech_config_file: Path | None = None
    ech_keys: tuple[EchKey, ...] = ()  # a server's
    ech_config: ConfigContents | None = None  # for which a client encrypts its hello

    @property
    def ech_config_list(self) -> bytes:
        return config_list(list(dict.fromkeys(key.config for key in self.ech_keys)))

    @property
    def certificate_kind(self) -> str | None:
        return self.identity.public.kind if self.identity else self.key_kind

    def versions(self, side: Side) -> list[int]:
        """Best first. A client offers an old version only when nothing else will do."""
        fitting = [v for v in range(TLS13, SSL3 - 1, -1) if self.suites_for(v, side)]
        if self.version:
            return [version for version in fitting if version == self.version]
        return fitting if side == SERVER else [v for v in fitting if v >= TLS12] or fitting[:1]

    def suites_for(self, version: int, side: Side) -> list[Suite]:
        kind = self.certificate_kind
        if version < self.transport.oldest_version:
            return []
        if kind and side == SERVER and not key_can_sign(kind, version):
            return []
        schemes = filter(None, map(scheme_of, self.schemes))
        if version == TLS13 and self.schemes and not any(s.allowed_in_tls13 for s in schemes):
            return []
        return [
            suite
            for suite in self.suites or self._default_suites(side)
            if version in suite.versions
            and (side == CLIENT or not kind or key_fits_suite(kind, suite))
            and self._has_group_for(suite, version)
            and not (self.transport.has_datagrams and suite.cipher.startswith("RC4"))
            and not (self.transport is QUIC and suite.code == SHORT_TAG_SUITE)
        ]

    def _default_suites(self, side: Side) -> list[Suite]:
        """A client that may speak TLS 1.3 offers its PSK in that version alone."""
        uses_psk = self.psks and (side == SERVER or self.version)
        return (psk_suites() if uses_psk else []) + default_suites(side)

    def _has_group_for(self, suite: Suite, version: int) -> bool:
        if not self.groups:
            return True
        if version == TLS13 or suite.key_exchange == "ECDHE":
            return any(groups.fits_version(group, version == TLS13) for group in self.groups)
        return bool(self.suites) or (
            suite.key_exchange == "DHE" and any(map(groups.is_ffdhe, self.groups))
        )


@cache
def default_suites(side: Side) -> list[Suite]:
    """Best first. Anonymous and NULL suites are only used when named."""
    exchanges = ["", "ECDHE", "DHE", "RSA"]
    ciphers = ["AES_128_GCM", "AES_256_GCM", "CHACHA20_POLY1305", "AES_128_CBC", "AES_256_CBC"]
    if side == SERVER:
        ciphers += ["AES_128_CCM", "AES_256_CCM", "AES_128_CCM_8", "AES_256_CCM_8"]
        ciphers += ["CAMELLIA_128_CBC", "CAMELLIA_256_CBC"]
    ciphers += ["3DES_EDE_CBC", "RC4_128"]
    suites = [
        suite
        for suite in usable_suites()
        if suite.cipher in ciphers
        and not suite.psk
        and (suite.authentication or TLS13 in suite.versions)
    ]
    return sorted(
        suites,
        key=lambda s: (
            exchanges.index(s.key_exchange),
            ciphers.index(s.cipher),
            s.authentication,
            -s.code,
        ),
    )


@cache
def psk_suites() -> list[Suite]:
    """Best first."""
    exchanges = ["ECDHE", "DHE", "", "RSA"]
    suites = [s for s in usable_suites() if s.psk and s.cipher.startswith(("AES", "CHACHA20"))]
    return sorted(suites, key=lambda s: (exchanges.index(s.key_exchange), "CBC" in s.cipher))


def suite_named(name: str) -> Suite:
    names = registry.CIPHER_SUITES.codes | registry.OPENSSL_SUITE_NAMES
    code = next((code for known, code in names.items() if known.upper() == name.upper()), None)
    if code is None:
        raise UsageError(f"{name!r} is not the IANA or OpenSSL name of a cipher suite")
    if (suite := suite_of(code)) not in usable_suites() or not suite:
        raise UsageError(f"the cipher suite {name} is not supported")
    return suite


def _code_named(
    name: str, codes: dict[str, int], supported: Callable[[int], object], what: str
) -> int:
    code = {known.lower(): code for known, code in codes.items()}.get(name.lower())
    if code is None or not supported(code):
        usable = ", ".join(known for known, code in codes.items() if supported(code))
        raise UsageError(f"the {what} {name} is not supported; choose from {usable}")
    return code


def group_named(name: str) -> int:
    return _code_named(name, GROUPS.codes | _GROUP_ALIASES, groups.is_supported, "group")


def scheme_named(name: str) -> int:
    def can_sign(code: int) -> bool:
        scheme = scheme_of(code)
        return bool(scheme and scheme.key_kind != "DSA" and not scheme.is_legacy_pkcs1)

    return _code_named(name, SIGNATURE_SCHEMES.codes, can_sign, "signature scheme")


def _as_bytes(text: str | bytes | None) -> bytes | None:
    return text.encode("utf-8", "surrogateescape") if isinstance(text, str) else text


def unescaped(text: str) -> bytes:
    r"""Text from a command line, where \r, \n and \xNN stand for bytes."""
    try:
        return codecs.escape_decode(text.encode("utf-8", "surrogateescape"))[0]  # type: ignore[return-value,unused-ignore]
    except ValueError as error:
        raise UsageError(f"{text!r}: {error}") from None


def _in_ascii(name: str) -> str:
    """An international name as its A-labels (RFC 6066 §3). What is no name is kept, to be sent."""
    try:
        return name.encode("idna").decode()
    except UnicodeError:
        return name


def certifiable(name: str) -> str | None:
    """An IP address or host name as a certificate holds it. None if it can hold no such name."""
    with suppress(ValueError):
        return str(ip_address(name))
    return name if _HOST_NAME.fullmatch(name) else None


def _certifiable(name: str) -> str:
    if not (found := certifiable(_in_ascii(name))):
        raise UsageError(f"--san takes a host name, a wildcard or an IP address, not {name!r}")
    return found


def _data_mode(given: Mapping[str, Any]) -> Mode:
    mode: Mode = "until close" if given.get("until_close") else given.get("data", "recorded")
    if "forward" not in given and "handler" not in given:
        return mode
    rivals = [name for name in ("forward", "handler", "send") if name in given]
    if mode != "recorded":
        rivals.append("data")
    if len(rivals) > 1:
        raise UsageError(f"{rivals[0]} and {rivals[1]} both say what to answer; give only one")
    return "forward" if "forward" in given else "handler"


def _connection_id(text: str | None) -> bytes | None:
    if text is not None and not re.fullmatch("([0-9A-Fa-f]{2}){0,255}", text):
        raise UsageError(f"a connection id is 0 to 255 bytes in hex, not {text!r:.60}")
    return None if text is None else bytes.fromhex(text)


def _turn(text: str | bytes) -> tuple[Side, bytes]:
    """A string may hold escapes. Bytes stand for themselves."""
    name, _, said = (unescaped(text) if isinstance(text, str) else bytes(text)).partition(b":")
    side = name.decode("latin-1")
    if side not in (CLIENT, SERVER) or not said:
        raise UsageError(f"a prelude is written client:TEXT or server:TEXT, not {text!r}")
    return (CLIENT if side == CLIENT else SERVER), said


class NoHandshakeFits(UsageError):
    """The options leave no version that has a suite and a group."""


def make_profile(side: Side, options: Options, read: Callable[[Any], bytes] = read_file) -> Profile:
    """Raises UsageError for an option, or a combination, that no handshake can meet."""
    given: Mapping[str, Any] = options
    sni, cert, cert_key = given.get("sni"), given.get("cert"), given.get("cert_key")
    if bool(cert) != bool(cert_key):
        raise UsageError("--cert and --cert-key go together")
    alpn = tuple(_as_bytes(name) or b"" for name in given.get("alpn", ()))
    if not all(0 < len(name) < 256 for name in alpn) or len(_as_bytes(sni) or b"") > 255:
        raise UsageError("an ALPN or SNI name has 1 to 255 bytes")
    schemes, spoken = tuple(map(scheme_named, given.get("sigalg", ()))), Spoken.by(given)
    profile = Profile(
        given=tuple(given),
        transport=spoken.transport,
        quic_version=_QUIC_VERSIONS.get(given.get("quic_version", "")),
        srtp=tuple(dict.fromkeys(map(srtp.profile_named, given.get("srtp", ())))),
        connection_id=_connection_id(given.get("connection_id")),
        version=spoken.code,
        suites=tuple(map(suite_named, given.get("cipher", ()))),
        groups=tuple(dict.fromkeys(map(group_named, given.get("group", ())))),
        schemes=schemes,
        client_schemes=tuple(map(scheme_named, given.get("client_sigalg", ()))) or schemes,
        alpn=alpn or (_QUIC_PROTOCOLS if spoken.transport is QUIC and side == CLIENT else ()),
        sni=_in_ascii(sni) if sni else None,
        key_kind=CERT_TYPES.get(given.get("cert_type", "")),
        identity=read_identity(cert, cert_key, read) if cert and cert_key else None,
        client_auth=bool(given.get("client_auth") or given.get("client_ca")),
        trust=given.get("trust") or given.get("client_ca"),
        ech_config_file=given.get("ech_config"),
        tls12_tickets=not given.get("no_tls12_tickets"),
        extensions=tuple(given.get("extensions", ())),
        send=tuple(_as_bytes(text) or b"" for text in given.get("send", ())),
        forward=parse_address(given["forward"]) if "forward" in given else None,
        names=tuple(dict.fromkeys(map(_certifiable, given.get("san", ())))),
        early_data=_as_bytes(given.get("early_data")),
        resume=bool(given.get("resume") or given.get("early_data")),
        then=tuple(given.get("then", ())),
        psks=tuple(Session(name.encode(), key) for name, key in given.get("psks", {}).items()),
        data=_data_mode(given),
        starttls=PROTOCOLS.get(given.get("starttls", "")),
        prelude=tuple(map(_turn, given.get("prelude", ()))),
        **{name: given[name] for name in _AS_GIVEN if name in given},
    )
    if profile.identity and profile.key_kind not in (None, profile.certificate_kind):
        kind = given["cert_type"]
        raise UsageError(f"--cert-type is {kind}, but {cert} has {profile.identity.public}")
    if not profile.versions(side):
        names = [*TRANSPORTS, "cipher", "group", "sigalg"]
        if side == SERVER:
            names += "cert_type", "cert"
        named = (" ".join([flag(n), *map(str, listed(given[n]))]) for n in names if given.get(n))
        raise NoHandshakeFits(f"no handshake fits {', '.join(named)}")
    return profile
