"""A client that we cannot start, such as a device. It connects to one address again and again.

Nothing ties a connection to the one before, so a scenario is played on whichever comes next. What
could then be taken for a reaction to the flaw, but has another cause, is played again.
"""

import time

from tlsreplay.conformance.clients import starts_with_flaw
from tlsreplay.conformance.peer import Attempt, Peer, Plan
from tlsreplay.double.factory import DoubleFactory
from tlsreplay.double.scenarios import Setup
from tlsreplay.double.timeline import Kind
from tlsreplay.live import running
from tlsreplay.live.channel import BACKLOG, Channel, Listener
from tlsreplay.protocol.state import TLS, Transport
from tlsreplay.sides import CLIENT

_TIMEOUTS_TO_WAIT = 3  # for the next connection, since a device may pause or have to start again
_POLL_SECONDS = 0.05
_STALE_SECONDS = 0.5  # a client that may have waited so long for us may be about to give up
_MOST_TRIES = 5


class ListeningClient(Peer):
    """One scenario is played at a time, whatever the number of jobs."""

    side, is_device = CLIENT, True
    batch_size = 1  # a plain connection after each scenario shows that it still works

    def __init__(self, listener: Listener, timeout: float, transport: Transport = TLS) -> None:
        super().__init__(timeout, transport)
        self._listener, self._looked_at = listener, time.monotonic()
        self._absence: str | None = None  # once it has stopped connecting
        self._last_faults = ""
        self._usual_offer: object = None

    def default_jobs(self) -> int:
        return 1

    def prepare(self) -> None:
        """Learn what it offers after a connection that went well."""
        if not self._settle().failure:
            self._usual_offer = _offer(self._settle())

    def play(self, plan: Plan) -> Attempt:
        has_closed_before = False
        for _ in range(_MOST_TRIES):
            attempt = self._with_client(plan)
            if not attempt.result or self.stop.is_set():
                break
            if self._has_fallen_back(attempt):
                self._settle()
            elif _closed_silently(attempt) and not has_closed_before:
                has_closed_before = True  # it may have left for a reason of its own
            else:
                break
        return attempt

    def _settle(self) -> Attempt:
        """A connection that asks nothing of it, not even a version."""
        return self._with_client(Plan(Setup(self.speaking(None))))

    def _with_client(self, plan: Plan) -> Attempt:
        """A connection in which nothing is said, such as a health check, is passed over."""
        deadline = time.monotonic() + _TIMEOUTS_TO_WAIT * self.timeout
        while _is_empty(attempt := super().play(plan)):
            if time.monotonic() >= deadline:
                return Attempt(error="the client connects, but sends nothing")
        return attempt

    def _has_fallen_back(self, attempt: Attempt) -> bool:
        """Whether it offered something else, as some do after a failure, and so met no flaw."""
        assert attempt.result is not None
        never_met = attempt.result.unapplied_faults or not attempt.timeline.has(Kind.WE_SENT)
        return bool(never_met) and self._usual_offer not in (None, _offer(attempt))

    def attempt(self, factory: DoubleFactory, connections: int) -> Attempt:
        for number in range(1, connections + 1):
            if not (channel := self._accept()):
                return Attempt(error=self._absence or "the run was interrupted")
            attempt = Attempt(running.run(channel, factory.connection(), self.timeout, self.stop))
            self._last_faults = " and ".join(map(str, factory.faults))
            if number < connections and attempt.failure:
                if _is_empty(attempt) or starts_with_flaw(factory):
                    break
                return Attempt(error=f"the first connection failed: {attempt.failure}")
        return attempt

    def _accept(self) -> Channel | None:
        if time.monotonic() - self._looked_at > _STALE_SECONDS:
            self._drop_waiting()
        seconds = _TIMEOUTS_TO_WAIT * self.timeout
        deadline = time.monotonic() + seconds
        while not self._absence and not self.stop.is_set():
            channel, self._looked_at = self._listener.accept(_POLL_SECONDS), time.monotonic()
            if channel:
                return channel
            if self._looked_at >= deadline:
                after = f" of a connection with {self._last_faults}" if self._last_faults else ""
                self._absence = f"the client did not connect within {seconds:g} s{after}"
        return None

    def _drop_waiting(self) -> None:
        for _ in range(BACKLOG):
            if not (channel := self._listener.accept(0)):
                return
            channel.close()


def _is_empty(attempt: Attempt) -> bool:
    said_nothing = attempt.result and not attempt.result.transcript.stream(CLIENT)
    return bool(said_nothing) and not attempt.timeline.has(Kind.FAULT)


def _offer(attempt: Attempt) -> object:
    offer = attempt.result.offer if attempt.result else None
    # Their numbers, since GREASE values differ each time.
    return offer and (len(offer.versions), len(offer.cipher_suites))


def _closed_silently(attempt: Attempt) -> bool:
    timeline = attempt.timeline
    said_why = timeline.has(Kind.ALERT, Kind.WE_ABORTED) or timeline.peer_sent_data
    return timeline.has_ended and not said_why
