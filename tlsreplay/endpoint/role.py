"""One side's part, the same for every connection: a script or a profile, faults, and sessions."""

from collections.abc import Iterable, Iterator
from itertools import chain, count

from tlsreplay.analysis.verify import Analysis
from tlsreplay.crypto.suites import usable_suites
from tlsreplay.endpoint import builtin
from tlsreplay.endpoint.clienthello import ClientFitter
from tlsreplay.endpoint.compose import Composer
from tlsreplay.endpoint.connection import Connection
from tlsreplay.endpoint.credentials import Credentials, minted
from tlsreplay.endpoint.data import Data, Mode
from tlsreplay.endpoint.endpoint import Endpoint
from tlsreplay.endpoint.faults import Fault, Faults, Hook, parse_fault
from tlsreplay.endpoint.fitting import Fitter
from tlsreplay.endpoint.identity import Identity
from tlsreplay.endpoint.parties import ExactParty, LiveParty, Party
from tlsreplay.endpoint.player import Player
from tlsreplay.endpoint.profile import Profile
from tlsreplay.endpoint.script import Script, Step, Tolerance
from tlsreplay.endpoint.serverhello import ServerFitter
from tlsreplay.endpoint.values import NewValues
from tlsreplay.errors import UsageError
from tlsreplay.keyring.keyring import Keyring, Session
from tlsreplay.keyring.sources import Sessions
from tlsreplay.protocol.conversation import Conversation
from tlsreplay.sides import CLIENT, SERVER, Side, peer_of
from tlsreplay.wire import messages as m
from tlsreplay.wire.registry import TLS12, VERSIONS


class Role:
    def __init__(
        self,
        side: Side,
        profile: Profile,
        recording: Analysis | None = None,
        *,
        data: Mode = "recorded",
        faults: Iterable[str | Hook] = (),
        exact: bool = False,
        psks: dict[str, bytes] | None = None,
    ) -> None:
        self.side, self.recording, self.data, self.exact = side, recording, data, exact
        self.faults = [parse_fault(f, side) if isinstance(f, str) else f for f in faults]
        named = [fault for fault in self.faults if isinstance(fault, Fault)]
        self.certificate_faults = frozenset(fault.target for fault in named if fault.kind == "cert")
        self.external = [Session(name.encode(), key) for name, key in (psks or {}).items()]
        self.sessions = Sessions(self.external)
        self.script = Script(recording) if recording else None
        if (
            not recording
            and not profile.version
            and any(f.kind == "downgrade-sentinel" for f in named)
        ):
            profile = profile._replace(version=TLS12)
        self.profile = profile
        self._numbers = count()
        self._check()

    def _check(self) -> None:
        if self.exact and (self.faults or not self.recording or self.data != "recorded"):
            raise UsageError("--exact plays a FILE as it is, so it takes no --fault or --data")
        if self.certificate_faults and self.profile.identity:
            raise UsageError("a cert: fault mints its own certificate, so it takes no --cert")
        if any(suite.psk for suite in self.profile.suites) and not self.external:
            raise UsageError("a PSK suite needs --psk IDENTITY:HEX")
        if not self.script or self.exact:
            return
        h, path = self.script.handshake, self.script.analysis.transcript.path or "the transcript"
        hello = h.get(SERVER, m.ServerHello)
        if not any(step.sender == CLIENT for step in self.script.steps):
            raise UsageError(f"{path} holds no TLS handshake; --exact plays its bytes")
        if (
            self.script.analysis.conversation.unsupported
            and not self.script.tolerance(SERVER).faulty
        ):
            problems = (p for e in self.script.analysis.report.messages for p in e.event.problems)
            reason = next(problem.text for problem in problems if problem.kind == "unchecked")
            raise UsageError(f"{path} cannot be played live: {reason}")
        if hello and h.suite and h.suite.bulk and h.suite not in usable_suites():
            raise UsageError(f"{path} cannot be played live: {h.suite.name} is not supported")
        if h.context.psk and not self.external:
            raise UsageError(f"{path} uses a PSK suite, so it needs --psk IDENTITY:HEX")
        if hello and self.profile.version not in (None, h.version):
            raise UsageError(f"{path} is {VERSIONS.name(h.version)}; --tls cannot change that")
        if hello and self.profile.suites and h.suite not in self.profile.suites:
            raise UsageError(f"{path} uses {h.suite and h.suite.name}; --cipher cannot change that")

    @property
    def resumes(self) -> bool:
        """Whether a client needs a session, and so a connection before the one that counts."""
        if self.side == SERVER or self.exact or self.external:
            return False
        if not self.script:
            return self.profile.resume
        return self.script.handshake.resumed or any(s.epoch == "early" for s in self.script.steps)

    @property
    def session(self) -> Session | None:
        return self.sessions.latest if self.resumes else None

    @property
    def hostname(self) -> str:
        """The recorded or given server name, if a client can ask for it."""
        hello = self.script and self.script.handshake.get(CLIENT, m.ClientHello)
        name = self.profile.sni or ((hello and hello.server_name) or b"").decode("latin-1")
        usable = name.isascii() and all(part.replace("-", "").isalnum() for part in name.split("."))
        return name if usable else "localhost"

    def identity(self, side: Side) -> Identity:
        """The certificate that a side would present by choice, free of faults."""
        sent = self.script and self.script.handshake.get(side, m.Certificate)
        like = sent.certificate_list[0].cert_data if sent and sent.certificate_list else b""
        profile = self._minting if side == self.side else self._minting._replace(identity=None)
        suite = self.script.handshake.suite if self.script else next(iter(profile.suites), None)
        if side == SERVER and suite and not like and suite.authentication and not profile.key_kind:
            profile = profile._replace(key_kind=suite.authentication)
        return next(minted(side, profile, like))

    def warm_up(self) -> None:
        """Mint the likeliest certificate now, so that the first peer does not wait for it."""
        if not self.exact:
            self.identity(self.side)

    @property
    def _minting(self) -> Profile:
        return self.profile._replace(sni=self.hostname)

    def connection(self, *, faults: bool = True) -> Connection:
        chunks: list[tuple[Side, bytes]] = []
        party: Party
        if self.exact and self.recording:
            party = ExactParty(self.side, self.recording, chunks)
        else:
            party = self.party(faults=faults)
        return Connection(self.side, party, chunks, self.sessions, self.recording)

    def party(self, *, faults: bool = True) -> LiveParty:
        side, script = self.side, self.script
        values = NewValues(side, self.profile.seed, next(self._numbers))
        values.conversation = conversation = Conversation(Keyring(values, self.sessions))
        certificate_faults = self.certificate_faults if faults else frozenset()
        credentials = Credentials(side, self._minting, conversation, certificate_faults)
        notes: list[str] = []
        fitter = self._fitter(values, credentials)
        composer = Composer(self._composing(), conversation, credentials)
        player = Player(fitter, composer, *self._steps(conversation, notes), notes)
        tolerance = Tolerance()
        if script:
            tolerance = script.tolerance(side)
            player.chosen = script.handshake.get(SERVER, m.ServerHello) if side == CLIENT else None
            player.issues_session = side == SERVER and script.handshake.resumed
            closed = any(step.message == m.Alert.named("close_notify") for step in script.steps)
            player.says_close = closed or not script.is_whole or self.data != "recorded"
        player.needs_certificate = self.profile.client_auth and not script
        if faults and self.faults:
            tolerance = tolerance._replace(faulty=side)
        prelude = self.profile.prelude or (script.prelude if script else ())
        active = Faults(side, self.faults if faults else ())
        endpoint = Endpoint(side, conversation, player, values, tolerance, active, prelude)
        return LiveParty(endpoint, player, self.sessions)

    def _fitter(self, values: NewValues, credentials: Credentials) -> Fitter:
        if self.side == CLIENT:
            client = ClientFitter(self.profile, values, credentials, self.external)
            client.session = self.session
            return client
        server = ServerFitter(self.profile, values, credentials, self.external)
        if self.script:
            server.may_resume = self.script.handshake.resumed
            server.recorded = self.script.handshake.get(CLIENT, m.ClientHello)
        return server

    def _composing(self) -> Profile:
        """What a script lacks is made up with its version and suite."""
        h = self.script.handshake if self.script else None
        if not h or not h.suite:
            return self.profile
        return self.profile._replace(version=h.version, suites=(h.suite,))

    def _steps(
        self, conversation: Conversation, notes: list[str]
    ) -> tuple[Data, list[Step], Iterator[Step]]:
        side, script, profile = self.side, self.script, self.profile
        if script and script.is_whole:
            steps = list(script.readable_steps())
            said = [
                s for s in steps if s.sender != side and s.message and s.kind is m.ApplicationData
            ]
            early, later = (
                b"".join(
                    s.message.encode() for s in said if s.message and (s.epoch == "early") == flag
                )
                for flag in (True, False)
            )
            return Data(self.data, later, early), steps, iter(())
        mode: Mode = self.data
        closing: list[Step] = []
        if script:
            why = (
                "its secrets are unknown"
                if script.analysis.report.outcome == "unknown"
                else "it ends early"
            )
            notes.append(
                f"the recording is followed as far as it can be read; {why}, so the rest is made up"
            )
        if side == CLIENT and mode in ("recorded", "any"):
            text = (b"" if script else builtin.GREETING) if profile.send is None else profile.send
            mode, closing = "brief", [builtin.say(side, text)] * bool(text)
        elif profile.send is not None and mode != "echo":
            request = Step(peer_of(side), m.ApplicationData, m.ApplicationData(b"?"))
            mode, closing = "any", [request, builtin.say(side, profile.send)]
        elif mode in ("recorded", "any"):
            mode = "echo" if mode == "recorded" else "open"
        if script:
            steps = [step for step in script.readable_steps() if step.kind is not m.ApplicationData]
            return Data(mode), steps, iter(closing)
        opening = builtin.client_steps if side == CLIENT else builtin.server_steps
        return Data(mode), [], chain(opening(profile, conversation), closing)
