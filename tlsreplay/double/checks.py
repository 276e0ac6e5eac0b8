"""Refusing, before any peer comes, what cannot be played and options that would do nothing."""

from collections.abc import Iterator

from tlsreplay.analysis import ech
from tlsreplay.crypto import groups
from tlsreplay.crypto.signatures import scheme_of
from tlsreplay.crypto.suites import Suite, usable_suites
from tlsreplay.double.options import flag
from tlsreplay.double.profile import Profile
from tlsreplay.double.transports import TRANSPORTS
from tlsreplay.endpoint.obsolete import obsolete_choice
from tlsreplay.endpoint.script import RecordedSteps
from tlsreplay.errors import UsageError
from tlsreplay.protocol.rules.permitted import key_can_sign, key_fits_suite
from tlsreplay.sides import CLIENT, SERVER, Side
from tlsreplay.transport.dtls.rules import DTLS
from tlsreplay.transport.quic.packets import SMALLEST_DATAGRAM
from tlsreplay.transport.quic.rules import QUIC
from tlsreplay.wire import messages as m
from tlsreplay.wire.registry import TLS12, TLS13, VERSIONS

# The options that cannot take effect, and the fact about the recording that stands in their way.
Conflicts = Iterator[tuple[tuple[str, ...], str]]

_ONLY_FOR_A_SERVER = {"client_ca", "forward", "handler", "staple"}
_ONLY_FOR_A_STREAM = {"tls", "prelude", "starttls", "forward", "ech", "ech_config", "ech_grease"}
# The options that only one transport has.
_EXTENSIONS = {"srtp": DTLS, "connection_id": DTLS, "quic_version": QUIC, "validate_address": QUIC}
MTUS = range(128, 65_001)
_CERTIFICATE = ("--cert", "--cert-type", "--san", "--staple")
_CLIENT_AUTH = ("--client-auth", "--client-ca")
_VERSION = tuple(map(flag, TRANSPORTS))
_HELLO = (*_VERSION, "--srtp", "--connection-id", "--cipher", "--group", "--sigalg", "--alpn")


def check_options(side: Side, profile: Profile, script: RecordedSteps | None, mints: bool) -> None:
    """Raises UsageError. `mints` says that a fault needs a certificate of our own making."""
    _check_transport(profile)
    given = set(profile.given)
    if profile.exact:
        if not script:
            raise UsageError("--exact needs a FILE to play")
        given -= {"exact", "data", "keys", "keylogs", "psks"}
        if given or profile.data != "recorded":
            option = flag(min(given, default="data"))
            raise UsageError(f"--exact plays a FILE as it is, so it takes no {option}")
        return
    if mints and profile.identity:
        raise UsageError("a cert: fault mints its own certificate, so it takes no --cert")
    if profile.identity and (profile.names or profile.staple):
        raise UsageError("--san and --staple are for a minted certificate, so they take no --cert")
    if side == CLIENT and (misplaced := given & _ONLY_FOR_A_SERVER):
        raise UsageError(f"{min(misplaced)} is an option of a server, and this is a client")
    if given >= {"trust", "client_ca"}:
        raise UsageError("--client-ca takes the place of --trust; give only one of them")
    if profile.starttls and profile.prelude:
        raise UsageError("--starttls and --prelude both say what comes before TLS; give only one")
    if any(suite.psk for suite in profile.suites) and not profile.psks:
        raise UsageError("a PSK suite needs --psk IDENTITY:HEX")
    if profile.data == "echo" and profile.send:
        raise UsageError("--data echo sends only what it gets, so it takes no --send")
    if script:
        _check_recording(side, profile, script)


def _check_transport(profile: Profile) -> None:
    transport = profile.transport
    if "mtu" in profile.given and not transport.has_datagrams:
        raise UsageError("--mtu is the size of a datagram, so it needs --dtls or --quic")
    if transport is QUIC:
        _check_quic(profile)
    for name in profile.given:
        if (needed := _EXTENSIONS.get(name, transport)) is not transport:
            raise UsageError(
                f"{flag(name)} is not of {transport.name.upper()}: it needs --{needed.name}"
            )
    if profile.mtu not in MTUS:
        raise UsageError(f"--mtu is from {MTUS[0]} to {MTUS[-1]} bytes, not {profile.mtu}")
    if transport.has_datagrams and (given := _ONLY_FOR_A_STREAM.intersection(profile.given)):
        raise UsageError(f"{flag(min(given))} is not offered for {transport.name.upper()}")


def _check_quic(profile: Profile) -> None:
    if "dtls" in profile.given:
        raise UsageError("--dtls and --quic are two transports; give only one of them")
    if profile.mtu < SMALLEST_DATAGRAM:
        raise UsageError(f"--mtu is at least {SMALLEST_DATAGRAM} bytes for QUIC, not {profile.mtu}")
    if others := set(profile.then) - {"key-update"}:
        raise UsageError(f"--then {min(others)} is not offered for QUIC, which forbids it")


def _check_recording(side: Side, profile: Profile, script: RecordedSteps) -> None:
    path = script.analysis.transcript.path or "the transcript"
    own = (entry for entry in script.entries if entry.sender == side)
    if not any(step.sender == CLIENT for step in script.steps):
        raise UsageError(f"{path} holds no TLS handshake; --exact plays its bytes")
    if cut := next((entry for entry in own if entry.is_cut and not entry.after_handshake), None):
        raise UsageError(
            f"{path}:{cut.line}: the {side}'s {cut.name} {cut.event.problems[0].text}, and a"
            " double sends no other in its place; --exact plays the bytes that there are"
        )
    if reason := _unsupported(script):
        raise UsageError(f"{path} cannot be played live: {reason}")
    if script.handshake.context.psk and not profile.psks:
        raise UsageError(f"{path} uses a PSK suite, so it needs --psk IDENTITY:HEX")
    for options, fact in _conflicts(side, profile, script):
        if option := next((name for name in map(flag, profile.given) if name in options), None):
            raise UsageError(f"{option} cannot take effect: {path} {fact}")


def _unsupported(script: RecordedSteps) -> str | None:
    _, conversation, report = script.analysis
    if ech.lacks_key(conversation, list(report.messages)):
        return "its Encrypted Client Hello is accepted, so it needs the ECH key: pass --key"
    # A server that chose something impossible on purpose can do so again, and be refused again.
    faulty = script.tolerance(SERVER).faulty_side
    if conversation.unsupported and not faulty:
        problems = (problem for entry in report.messages for problem in entry.event.problems)
        return next(problem.text for problem in problems if problem.kind == "unchecked")
    if faulty and report.outcome == "aborted":
        return None
    for h in (schedule.h for schedule in (*conversation.earlier, conversation.schedule)):
        if choice := obsolete_choice(h):
            return f"{choice} is not supported"
        if h.suite and h.suite.bulk and h.suite not in usable_suites():
            return f"{h.suite.name} is not supported"
    return None


def _conflicts(side: Side, profile: Profile, script: RecordedSteps) -> Conflicts:
    h = script.handshake
    may_add_retry = h.is_tls13 or h.transport.has_datagrams
    if side == CLIENT or not may_add_retry or h.retry or h.get(SERVER, m.HelloVerifyRequest):
        yield ("--retry",), "decides whether there is a HelloRetryRequest"
    yield ("--then", "--early-data"), "says what is sent, and when"
    if script.is_whole:
        yield ("--send",), "has its own data (see --data)"
    if not script.offers_session:
        yield ("--resume",), "does not resume a session"
    if h.version and profile.version not in (None, h.version):
        yield _VERSION, f"is {VERSIONS.name(h.version)}"
    if h.suite and h.suite not in profile.suites:
        yield ("--cipher",), f"uses {h.suite.name}"
    if side == CLIENT:
        yield from _client_conflicts(profile, script)
    elif h.suite:
        yield from _server_conflicts(profile, h.suite, h.version, h.resumed)
    elif script.is_whole:
        yield (*_HELLO, *_CERTIFICATE, *_CLIENT_AUTH), "ends before the server chooses anything"


def _client_conflicts(profile: Profile, script: RecordedSteps) -> Conflicts:
    hello = next(step.message for step in script.steps if step.sender == CLIENT)
    if not isinstance(hello, m.ClientHello):
        yield (*_HELLO, "--sni"), "does not open with a ClientHello that can be changed"
        return
    if profile.version and profile.version not in hello.versions:
        yield _VERSION, f"offers only {VERSIONS.listed(hello.versions)}"
    for suite in profile.suites:
        if suite.code not in hello.cipher_suites:
            yield ("--cipher",), f"does not offer {suite.name}"
    if not any(_has_group(profile, script.handshake.suite, v) for v in _versions(script, hello)):
        yield ("--group",), "has a version or suite that takes none of those groups"


def _versions(script: RecordedSteps, hello: m.ClientHello) -> tuple[int, ...]:
    return (script.handshake.version,) if script.handshake.version else hello.versions


def _has_group(profile: Profile, suite: Suite | None, version: int) -> bool:
    """Whether the key exchange, if it needs a group, can have one of the profile's."""
    if suite and suite.key_exchange == "DHE":
        return any(map(groups.is_ffdhe, profile.groups))
    if suite and suite.key_exchange != "ECDHE" and version != TLS13:
        return True
    return any(groups.fits_version(group, version == TLS13) for group in profile.groups)


def _server_conflicts(profile: Profile, suite: Suite, version: int, resumed: bool) -> Conflicts:
    uses = f"uses {suite.name} in {VERSIONS.name(version)}"
    tls13 = version == TLS13

    def takes(kind: str) -> bool:
        return key_fits_suite(kind, suite) and key_can_sign(kind, version)

    if not (tls13 or "DHE" in suite.key_exchange) or not _has_group(profile, suite, version):
        yield ("--group",), f"{uses}, which takes none of those groups"
    if not (tls13 or suite.authentication):
        yield (*_CERTIFICATE, *_CLIENT_AUTH), f"{uses}, which has no certificates"
    if profile.certificate_kind and not takes(profile.certificate_kind):
        yield _CERTIFICATE, f"{uses}, which takes no {profile.certificate_kind} key"
    signs = version >= TLS12 and (tls13 or suite.signed)
    schemes = (
        s for s in map(scheme_of, profile.schemes) if s and (s.allowed_in_tls13 or not tls13)
    )
    if not (signs and any(takes(scheme.key_kind) for scheme in schemes)):
        yield ("--sigalg",), f"{uses}, which is signed with none of those schemes"
    if resumed:
        yield _CLIENT_AUTH, "resumes a session, and so has no certificates"
