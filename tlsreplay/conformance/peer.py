"""What the runner needs of any peer under test, and the files that such a peer is given."""

import os
import threading
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

from tlsreplay.conformance.application import combined
from tlsreplay.conformance.repeatable import RepeatableFactory
from tlsreplay.conformance.witness import Seen, WatchedFactory
from tlsreplay.double.factory import DoubleFactory, make_factory
from tlsreplay.double.faults.fault import Fault
from tlsreplay.double.options import checked
from tlsreplay.double.profile import make_profile
from tlsreplay.double.result import Result, timeline_of
from tlsreplay.double.scenarios import Setup
from tlsreplay.double.timeline import Kind, Timeline
from tlsreplay.double.transports import VERSIONS, Spoken
from tlsreplay.formats.transcript import Transcript
from tlsreplay.live.peerfiles import PeerFiles
from tlsreplay.protocol.state import TLS, Transport
from tlsreplay.sides import SERVER, Side, peer_of

# A DTLS peer that lets this much of the timeout pass after a flaw has refused it.
_SILENT_SHARE = 0.25


class Plan(NamedTuple):
    """What a double is to play. Of two connections, the first gives the client a session."""

    setup: Setup
    connections: int = 1
    faults: Sequence[Fault] = ()
    is_legal: bool = False  # the peer has to take those faults
    guess: int = 0  # how often it has been played before, with keys that had to be guessed


class Attempt(NamedTuple):
    """One run of a double against the peer."""

    result: Result | None = None  # of its last connection, if that was made
    error: str | None = None  # why it was not made, or is of no use
    crash: str | None = None  # how the peer crashed, if it did
    succeeded: bool | None = None  # what a client says of itself, as by its exit status
    output: Sequence[str] = ()  # what the peer printed
    hang: str | None = None  # how it hung, if that was after the connection had ended
    timed_out: bool = False
    ended: float = 0  # by the monotonic clock
    first: Transcript | None = None  # in a seeded run, the connection that gave it a session
    seen: Seen = Seen()  # of what the peer itself sent

    @property
    def timeline(self) -> Timeline:
        assert self.result is not None
        return timeline_of(self.result)

    @property
    def failure(self) -> str | None:
        """Why a connection with no flaw in it did not get as far as the peer's data."""
        if self.crash or self.error or not self.result:
            return self.crash or self.error
        timeline = self.timeline
        if (
            timeline.peer_sent_data
            and not timeline.has(Kind.ALERT, Kind.CLEARTEXT)
            and not self.result.unapplied_faults
        ):
            return None
        return self.result.problem or f"the {timeline.peer} sent no data"


class Peer:
    """A subclass knows how to reach one kind of client or server."""

    side: Side
    can_resume = True
    is_pinning = False  # it trusts the double's certificate by its fingerprint
    is_device = False  # we do not start it, and a seed only keeps its CA the same
    can_restart = False  # whether `recover` starts it afresh
    batch_size = 8  # how many scenarios may be played before it has to show that it still works

    def __init__(self, timeout: float, transport: Transport = TLS) -> None:
        self.timeout, self.transport = timeout, transport
        self.options: dict[str, Any] = {"data": "answer"}  # what every double needs to talk to it
        self.first_crash: Attempt | None = None  # the first after which it was started again
        self.stop = threading.Event()  # set to end the connections that are under way

    def attempt(self, factory: DoubleFactory, connections: int) -> Attempt:
        """Play `factory` against the peer."""
        raise NotImplementedError

    def factory(self, plan: Plan) -> WatchedFactory:
        """Raises UsageError if the plan does not go with the user's options."""
        side = peer_of(self.side)
        profile = make_profile(side, checked(combined(plan.setup.options, self.options)))
        kind = WatchedFactory if profile.seed is None else RepeatableFactory
        factory = kind(side, profile, None, [*plan.setup.faults, *plan.faults])
        factory.has_legal_faults = plan.is_legal
        factory.silence_limit = None if plan.is_legal else self.timeout * _SILENT_SHARE
        if plan.guess and factory.values_seed is not None:  # or it would guess the same again
            factory.values_seed += f"/{plan.guess}"
        return factory

    def play(self, plan: Plan) -> Attempt:
        factory, start = self.factory(plan), time.monotonic()
        attempt = self.attempt(factory, plan.connections)
        return attempt._replace(
            timed_out=time.monotonic() - start >= self.timeout,
            first=factory.first_transcript if isinstance(factory, RepeatableFactory) else None,
            seen=factory.seen,
        )

    def expect_jobs(self, count: int) -> None:
        """So many threads are about to call `play`, for a long run."""

    @property
    def versions(self) -> Sequence[str | None]:
        """Those of its transport, from the latest on."""
        return [name for name in VERSIONS[self.transport] if name != "ssl3"] or [None]

    def speaking(self, version: str | None) -> dict[str, Any]:
        """The option with which a double asks for a version, or with None for any."""
        return Spoken(self.transport, version).options

    def default_jobs(self) -> int:
        """Most of a scenario's time is spent waiting for the other process."""
        return min(3 * (os.cpu_count() or 1), 24)

    def trouble(self, patience: float) -> Attempt | None:
        """How a peer that outlives its connections has crashed, if it does within so long."""
        return None

    def recover(self) -> Attempt | None:
        """Called while nothing else runs. Returns why the peer can take no connection, if so."""
        return None


def files_for(side: Side, seed: str | None = None) -> PeerFiles:
    """The CA of the doubles, and a certificate of that CA for the peer on `side`."""
    # With an RSA key a server can also take part in the scenarios for RSA and DHE suites.
    cert_type = "rsa" if side == SERVER else None
    return PeerFiles(make_factory(peer_of(side), None, cert_type=cert_type, seed=seed))
