"""What a double keeps across connections: its recording or profile, its faults and its sessions."""

import os
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import count, cycle
from typing import Any

from tlsreplay.analysis.batch import Batch
from tlsreplay.analysis.trust import Trust, alert_for
from tlsreplay.analysis.verify import Analysis, analyse, make_keyring
from tlsreplay.arguments import listed
from tlsreplay.crypto.hashing import digest
from tlsreplay.crypto.signatures import scheme_of
from tlsreplay.double.checks import MTUS, check_options
from tlsreplay.double.connection import DoubleConnection
from tlsreplay.double.ech import with_ech
from tlsreplay.double.exact import ExactConnection
from tlsreplay.double.faults.active import Faults
from tlsreplay.double.faults.breaking import resolved
from tlsreplay.double.faults.content import DowngradeSentinel
from tlsreplay.double.faults.fault import Fault
from tlsreplay.double.faults.starttls import check_starttls, server_with
from tlsreplay.double.faults.table import certificate_faults_of, check_together, check_transport
from tlsreplay.double.negotiate.client import ClientNegotiator
from tlsreplay.double.negotiate.credentials import Credentials, minted
from tlsreplay.double.negotiate.server import ServerNegotiator
from tlsreplay.double.negotiate.values import NewValues
from tlsreplay.double.options import checked, flag
from tlsreplay.double.profile import (
    Profile,
    certifiable,
    make_profile,
)
from tlsreplay.double.script.log import ConnectionLog
from tlsreplay.double.script.runner import ScriptRunner
from tlsreplay.double.script.script import builtin_script, script_from_recording
from tlsreplay.double.scripted import ScriptedConnection
from tlsreplay.double.transports import Spoken
from tlsreplay.endpoint.endpoint import Endpoint
from tlsreplay.endpoint.plugs import FatalAlert
from tlsreplay.endpoint.prelude import Prelude, StarttlsClient
from tlsreplay.endpoint.script import RecordedSteps, Tolerance
from tlsreplay.errors import UsageError
from tlsreplay.formats.folders import in_playing_order
from tlsreplay.formats.text import StrPath
from tlsreplay.formats.transcript import Transcript
from tlsreplay.keyring.echkeys import EchKeys
from tlsreplay.keyring.keyring import Keyring, Session
from tlsreplay.keyring.sources import Sessions
from tlsreplay.pki.identity import Identity
from tlsreplay.protocol.conversation import Conversation
from tlsreplay.protocol.state import TLS
from tlsreplay.sides import CLIENT, SERVER, Side, peer_of
from tlsreplay.transport.link import LinkSettings
from tlsreplay.transport.links import link_for
from tlsreplay.wire import messages as m
from tlsreplay.wire.registry import TLS12, TLS13


def make_factory(side: Side, source: Transcript | StrPath | None, **given: Any) -> "DoubleFactory":
    """A double for a transcript, or with None a built-in one. Raises UsageError."""
    options, recording, warnings = checked(given), None, list[str]()
    keylogs = [] if source is None else listed(options.get("keylogs"))
    keyring = make_keyring(
        listed(options.get("keys")), keylogs, options.get("psks"), warnings.append
    )
    if isinstance(source, Transcript):
        recording = analyse(source, keyring)
    elif source is not None:
        recording = Batch(keyring).analyse_among_siblings(os.fspath(source))
    if recording:
        recording.require_transport(["tls", "dtls"], "play")
    known = Spoken.during(recording.conversation.first).options if recording else {}
    faults, needed = resolved(
        listed(options.get("faults")), side, known | dict(options), bool(recording)
    )
    profile = make_profile(side, options if recording else checked(needed))
    profile = profile._replace(ech_keys=tuple(keyring.ech_keys()))
    if recording:
        profile = _over_transport_of(recording, side, profile)
    return DoubleFactory(side, profile, recording, faults, warnings)


def _over_transport_of(recording: Analysis, side: Side, profile: Profile) -> Profile:
    """By default, a side that cut a message into fragments keeps to the size of its datagrams."""
    transport, path = recording.conversation.first.transport, recording.transcript.path
    if profile.transport not in (TLS, transport):
        option, name = flag(profile.transport.name), transport.name.upper()
        raise UsageError(f"{option} cannot take effect: {path or 'the transcript'} is {name}")
    if "mtu" not in profile.given and transport.has_datagrams:
        sizes = (len(flow.data) for flow in recording.transcript.flows if flow.sender == side)
        own = (entry.event for entry in recording.report.messages if entry.sender == side)
        was_cut = any(len({part.record.start for part in e.fragments}) > 1 for e in own)
        mtu = max([MTUS[0] if was_cut else profile.mtu, *sizes])
        profile = profile._replace(mtu=min(mtu, MTUS[-1]))
    return profile._replace(transport=transport)


def make_server_factory(sources: Iterable[Transcript | StrPath], **given: Any) -> "DoubleFactory":
    """A server that plays these transcripts, or those in these folders, one after another."""
    options, transcripts = checked(given), list[Transcript | StrPath]()
    for source in sources:
        if not isinstance(source, Transcript) and os.path.isdir(source):
            transcripts += in_playing_order(os.fspath(source))
        else:
            transcripts.append(source)
    if not transcripts:
        return make_factory(SERVER, None, **options)
    first, *others = (make_factory(SERVER, each, **options) for each in transcripts)
    first.take_turns_with(others)
    return first


class DoubleFactory:
    """Makes the connections of one double."""

    def __init__(
        self,
        side: Side,
        profile: Profile,
        recording: Analysis | None = None,
        faults: Iterable[Fault] = (),
        notes: Iterable[str] = (),  # for the result of each connection
    ) -> None:
        self.side, self.profile, self.recording = side, profile, recording
        self.recorded_steps = RecordedSteps(recording) if recording else None
        self.exact = profile.exact
        if recording and self.exact:
            recording.transcript.require_derived("--exact")
        self.faults, self._notes = list(faults), list(notes)
        self.certificate_faults = certificate_faults_of(self.faults)
        self.sessions = Sessions(profile.psks)
        self.recording_count = 1  # how many recordings it plays, one in each connection
        # Over datagrams, the seconds after a fault in which a peer has to go on.
        self.silence_limit: float | None = None
        self.values_seed = profile.seed  # for randoms and key shares, but not for certificates
        self._numbers = count()
        self._trust = Trust.from_file(profile.trust) if profile.trust else None
        self._in_turn: Iterator[DoubleFactory] = cycle([self])
        check_together(self.faults)
        check_starttls(self.faults, side, profile.starttls)
        check_transport(self.faults, profile.transport.name)
        check_options(side, profile, self.recorded_steps, mints=bool(self.certificate_faults))
        self.profile = profile = with_ech(side, profile, self.recorded_steps)
        downgrades = any(isinstance(fault, DowngradeSentinel) for fault in self.faults)
        if downgrades and not (recording or profile.version):
            self.profile = profile._replace(version=TLS12)  # or there would be no downgrade

    @property
    def resumes(self) -> bool:
        """Whether a client needs a session, and so a connection before the one that counts."""
        if self.side == SERVER or self.exact or self.profile.psks:
            return False
        return self.recorded_steps.offers_session if self.recorded_steps else self.profile.resume

    @property
    def session(self) -> Session | None:
        return self.sessions.latest if self.resumes else None

    @property
    def needs_session(self) -> bool:
        return self.resumes and not self.session

    @property
    def fingerprint(self) -> str:
        """Of the certificate that it presents by choice, as SDP writes one (RFC 8122 §5)."""
        return digest("sha256", self.identity(self.side).chain[0]).hex(":").upper()

    @property
    def hostname(self) -> str:
        """A name that a client can ask for, and that the minted certificate is valid for."""
        names = self.profile.names if self.side == SERVER else ()
        return next(iter(names), self._certified_name).replace("*", "www")

    @property
    def _certified_name(self) -> str:
        """The given or recorded server name, if a certificate can hold it."""
        hello = self.recorded_steps and self.recorded_steps.handshake.get(CLIENT, m.ClientHello)
        name = self.profile.sni or ((hello and hello.server_name) or b"").decode("latin-1")
        is_pattern = "*" in name.removeprefix("*.")
        return (not is_pattern and certifiable(name)) or "localhost"

    @property
    def _minting(self) -> Profile:
        return self.profile._replace(sni=self._certified_name)

    def identity(self, side: Side) -> Identity:
        """The certificate that a side would present by choice, free of faults."""
        sent = self.recorded_steps and self.recorded_steps.handshake.get(side, m.Certificate)
        like = sent.certificate_list[0].cert_data if sent and sent.certificate_list else b""
        profile = (
            self._minting if side == self.side else self._minting._replace(identity=None, names=())
        )
        suite = (
            self.recorded_steps.handshake.suite
            if self.recorded_steps
            else next(iter(profile.suites), None)
        )
        if side == SERVER and suite and not like and suite.authentication and not profile.key_kind:
            profile = profile._replace(key_kind=suite.authentication)
        schemes = list(filter(None, map(scheme_of, profile.schemes if side == self.side else ())))
        tls13 = profile.version in (None, TLS13)
        can_sign = (
            each
            for each in minted(side, profile, like)
            if not schemes or any(scheme.fits(each.public, tls13) for scheme in schemes)
        )
        return next(can_sign, None) or next(minted(side, profile, like))

    def warm_up(self) -> None:
        """Mint the likeliest certificate now, so that the first peer does not wait for it."""
        if not self.exact:
            self.identity(self.side)

    def _check_certificate(self, conversation: Conversation, chain: list[bytes]) -> None:
        assert self._trust is not None
        peer = peer_of(self.side)
        name = conversation.first.rejected_ech_public_name or self.hostname.encode()
        if problem := self._trust.objection(peer, chain, name):
            raise FatalAlert(alert_for(problem), f"the {peer}'s certificate: {problem.text}")

    def _check_status(self, chain: list[bytes], response: bytes) -> None:
        assert self._trust is not None
        for problem in self._trust.status_problems(chain, response):
            raise FatalAlert(problem.alert, problem.text)

    def connection(self, *, faults: bool = True) -> DoubleConnection:
        factory = next(self._in_turn)
        if factory.exact and factory.recording:
            return ExactConnection(self.side, self.sessions, factory.recording)
        return factory.scripted_connection(faults=faults)

    def take_turns_with(self, others: Sequence["DoubleFactory"]) -> None:
        """Let each of the others make one connection after ours, and then start again."""
        for other in others:
            if other.profile.transport is not self.profile.transport:
                names = (each.profile.transport.name.upper() for each in (self, other))
                raise UsageError("one server cannot play both {} and {} files".format(*names))
            other.sessions, other._numbers = self.sessions, self._numbers
        self._in_turn, self.recording_count = cycle([self, *others]), 1 + len(others)

    def _prelude(self, faults: Faults) -> Prelude:
        if protocol := self.profile.starttls:
            return (
                StarttlsClient(protocol) if self.side == CLIENT else server_with(faults, protocol)
            )
        recorded = self.recorded_steps.prelude if self.recorded_steps else ()
        return Prelude(self.side, self.profile.prelude or recorded)

    def scripted_connection(self, *, faults: bool = True) -> ScriptedConnection:
        side, recorded, profile = self.side, self.recorded_steps, self.profile
        number = next(self._numbers)
        chosen = [
            f
            for f in self.faults
            if f.nth_connection == number + 1 or (faults and not f.nth_connection)
        ]
        values = NewValues(side, self.values_seed, number)
        keyring = Keyring(values, self.sessions, EchKeys(profile.ech_keys))
        values.conversation = conversation = Conversation(keyring, profile.transport)
        kinds = certificate_faults_of(chosen)
        negotiator = (ClientNegotiator if side == CLIENT else ServerNegotiator)(
            profile,
            values,
            Credentials(side, self._minting, conversation, kinds),
            ConnectionLog(recorded is not None),
            recorded.handshake if recorded else None,
            self.session,
        )
        if recorded:
            script, tolerance = (
                script_from_recording(side, profile, recorded),
                recorded.tolerance(side),
            )
        else:
            script, tolerance = builtin_script(side, profile, conversation), Tolerance()
        if (
            side == SERVER
            and not profile.identity
            and profile.sni not in (None, self._certified_name)
        ):
            script.notes.append(f"a certificate cannot hold the name {profile.sni!r}")
        script.notes.extend(self._notes)
        runner, active = ScriptRunner(script, negotiator), Faults(chosen)
        if active.unapplied:
            tolerance = tolerance._replace(faulty_side=side)
        tolerance = tolerance._replace(strict=profile.strict)
        if self._trust:
            runner.check_certificate = partial(self._check_certificate, conversation)
            runner.check_status = self._check_status if profile.strict else None
        settings = LinkSettings(
            values.with_nonce_and_padding,
            profile.mtu,
            values.random,
            profile.quic_version,
            profile.validate_address,
            "key-update" in profile.then,
        )
        link = link_for(conversation, side, settings)
        endpoint = Endpoint(link, runner, values, tolerance, active, self._prelude(active))
        connection = ScriptedConnection(endpoint, runner, active, self.sessions, self.recording)
        connection.silence_limit = self.silence_limit
        return connection
