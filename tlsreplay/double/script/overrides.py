"""How a profile's options change a recording's steps. double/checks.py refuses the others."""

from tlsreplay.crypto import groups
from tlsreplay.double.negotiate.defaults import with_names
from tlsreplay.double.profile import Profile
from tlsreplay.endpoint.script import RecordedSteps, Step
from tlsreplay.sides import CLIENT, SERVER, Side
from tlsreplay.wire import extensions as ext
from tlsreplay.wire import messages as m
from tlsreplay.wire.extensions import KeyShareEntry
from tlsreplay.wire.registry import EMPTY_RENEGOTIATION_INFO_SCSV, FALLBACK_SCSV, TLS12, is_grease


def overridden(
    side: Side, profile: Profile, script: RecordedSteps, steps: list[Step]
) -> list[Step]:
    """A server's other options take effect as its messages are fitted to the client."""
    if side == SERVER:
        return _asking(steps, script) if profile.client_auth or profile.request_cert else steps
    if profile.client_auth or profile.identity:
        steps = list(map(_certified, steps))
    return [
        step._replace(message=_offer(step.message, profile))
        if isinstance(step.message, m.ClientHello)
        else step
        for step in steps
    ]


def _asking(steps: list[Step], script: RecordedSteps) -> list[Step]:
    """With a CertificateRequest, where the recording has none."""
    if any(step.kind is m.CertificateRequest for step in steps):
        return steps
    follows = m.Certificate if script.handshake.is_tls13 else m.ServerHelloDone
    own = (i for i, step in enumerate(steps) if step.sender == SERVER)
    at = next((i for i in own if steps[i].kind is follows or steps[i].is_undecrypted), len(steps))
    return [*steps[:at], Step(SERVER, m.CertificateRequest), *steps[at:]]


def _certified(step: Step) -> Step:
    """A certificate, where the recorded client said that it had none."""
    message = step.message
    empty = isinstance(message, m.Certificate) and not message.certificate_list
    if step.sender == CLIENT and (empty or message == m.Alert.named("no_certificate")):
        return Step(CLIENT, m.Certificate)
    return step


def _allows(profile: Profile, version: int) -> bool:
    has_suite = not profile.suites or any(version in suite.versions for suite in profile.suites)
    return has_suite and profile.version in (None, version)


def _offer(hello: m.ClientHello, profile: Profile) -> m.ClientHello:
    """The version and suites narrow what was offered. The other lists replace the recorded ones."""
    if profile.version or profile.suites:
        versions = [v for v in hello.versions if _allows(profile, v)]
        hello = hello.replace(version=min(max(versions, default=hello.version), TLS12))
        if listed := hello.get(ext.OFFERED_VERSIONS):
            kept = tuple(v for v in listed if v in versions or is_grease(v))
            hello = hello.with_extension(ext.OFFERED_VERSIONS(kept))
    if profile.suites:
        codes = {EMPTY_RENEGOTIATION_INFO_SCSV, FALLBACK_SCSV, *(s.code for s in profile.suites)}
        suites = tuple(code for code in hello.cipher_suites if code in codes or is_grease(code))
        hello = hello.replace(cipher_suites=suites)
    if profile.schemes:
        hello = hello.with_extension(ext.SIGNATURE_ALGORITHMS(profile.schemes))
    if profile.groups:
        hello = hello.with_extension(ext.SUPPORTED_GROUPS(profile.groups))
        if hello.has("key_share"):
            usable = [group for group in profile.groups if groups.fits_version(group, tls13=True)]
            shares = tuple(KeyShareEntry(group, b"") for group in usable[:1])
            hello = hello.with_extension(ext.CLIENT_SHARES(shares))
    return with_names(hello, profile)
