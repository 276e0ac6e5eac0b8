"""The test doubles as Python objects: a Server and a Client. docs/python.md describes them."""

import queue
import ssl
import threading
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import ClassVar, Protocol, Self, Unpack

from tlsreplay.addresses import LOOPBACK, Address, format_address, parse_address
from tlsreplay.arguments import listed
from tlsreplay.double.expectation import Expectation
from tlsreplay.double.factory import DoubleFactory, make_factory, make_server_factory
from tlsreplay.double.options import Options
from tlsreplay.double.result import Result
from tlsreplay.double.resuming import NoSecondConnection, after_first_connection
from tlsreplay.errors import Error, UsageError
from tlsreplay.formats.text import StrPath
from tlsreplay.formats.transcript import Transcript
from tlsreplay.live import running, sockets
from tlsreplay.live.background import Background, ResultOrError
from tlsreplay.live.channel import Channel
from tlsreplay.live.peerfiles import PeerFiles, valid_hostname
from tlsreplay.report.results import explanation, reaction
from tlsreplay.sides import CLIENT, SERVER, Side

_MOST_LADDERS = 3


class DoubleSettings(Options, total=False):
    timeout: float
    expect_failure: bool | None
    expect: str | None


class Complaint(AssertionError):
    """What a double has against a test. Its text is the whole report."""


class Connection(Protocol):
    """One connection of a double with no socket: bytes in, bytes out."""

    @property
    def done(self) -> bool:
        """Whether it has sent all that it will, which over a socket the peer would see as EOF."""

    def exchange(self, data: bytes = b"") -> bytes:
        """Take bytes from the peer, or none to begin with. Returns the bytes to send to it."""

    def close(self) -> Result:
        """Say that nothing more comes from the peer."""


class _Double:
    _side: ClassVar[Side]

    def __init__(self, make: Callable[..., DoubleFactory], settings: DoubleSettings) -> None:
        known = DoubleSettings.__annotations__
        if unknown := settings.keys() - known:
            raise UsageError(f"unknown option {min(unknown)}; choose from {', '.join(known)}")
        self._timeout = sockets.checked_timeout(settings.pop("timeout", 30))
        self._expect_failure = settings.pop("expect_failure", None)
        expect = settings.pop("expect", None)
        self._expectation = None if expect is None else Expectation.parse(expect)
        if self._expectation and self._expect_failure is not None:
            raise UsageError("expect takes the place of expect_failure; pass only one of them")
        self._factory = make(**settings)
        self._files = PeerFiles(self._factory)
        self._background = Background(self._keep)
        self._in_memory: list[Connection] = []
        self._results: list[Result] = []
        self._unread: queue.SimpleQueue[ResultOrError] = queue.SimpleQueue()  # for `wait`

    @property
    def hostname(self) -> str:
        """A name that the server's certificate is valid for."""
        return valid_hostname(self._factory)

    @property
    def ca_file(self) -> str:
        """A PEM file with the CA that signs this double's certificate."""
        return self._files.ca()

    @property
    def fingerprint(self) -> str:
        """The SHA-256 of this double's certificate, as SDP writes it."""
        return self._factory.fingerprint

    @property
    def crl_file(self) -> str:
        """A PEM file with that CA's CRL, which lists the certificates of `cert:revoked`."""
        return self._files.crl()

    @property
    def peer_cert_file(self) -> str:
        """A PEM file with a certificate and its key, for the peer to present."""
        return self._files.certificate_and_key()

    @property
    def results(self) -> list[Result]:
        """Of the connections that have ended, in that order."""
        return list(self._results)

    def in_memory(self) -> Connection:
        """A connection with no socket."""
        self._check_open()
        if self._factory.profile.forward:
            raise UsageError("forward needs a socket; in memory, use a handler")
        self._in_memory.append(connection := self._factory.connection())
        return connection

    def wait(self, timeout: float | None = None) -> Result:
        """The result of the next connection to end. It ends one that is in memory."""
        if self._in_memory and self._unread.empty():
            self._end_in_memory()
        if timeout is None:  # a client that resumes connects twice
            timeout = self._timeout * (1 + self._factory.resumes) + 2 * sockets.PATIENCE
        if self._background.stopping.is_set() and self._unread.empty():
            raise UsageError("the double is closed, and has no further result")
        try:
            outcome = self._unread.get(timeout=timeout)
        except queue.Empty:
            raise Error(f"timed out after {timeout:g} s waiting for a connection to end") from None
        if isinstance(outcome, BaseException):
            raise outcome
        return outcome

    def close(self) -> None:
        """End every connection, after reading what its peer has already sent. Never hangs."""
        self._background.close()
        while self._in_memory:
            self._end_in_memory()
        self._files.remove()

    def check(self) -> None:
        """Close, and raise AssertionError with the decoded conversation if a peer deviated."""
        __tracebackhide__ = True
        self._check_own_part()
        if self._expectation:
            return
        if self._expect_failure is None:
            self._check_reactions()
        failed = [result for result in self._results if not result.ok]
        if self._expect_failure and not failed:
            raise Complaint(
                f"the TLS {self._side} double: expect_failure=True, but no connection failed"
            )
        excused = (
            bool(self._factory.faults) if self._expect_failure is None else self._expect_failure
        )
        if failed and not excused:
            advice = "If the test is about this failure, pass expect_failure=True."
            raise Complaint(f"{self._explained(failed)}\n{advice}")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *rest: object) -> None:
        __tracebackhide__ = True
        if kind is None:
            self._check_own_part()
        else:
            self.close()

    def _check_own_part(self) -> None:
        """Close, and raise if the double did not do what the test asked of it."""
        __tracebackhide__ = True
        self.close()
        unread = [self._unread.get() for _ in range(self._unread.qsize())]
        for outcome in unread:
            if isinstance(outcome, Result):
                self._unread.put(outcome)
        for outcome in unread:
            if isinstance(outcome, BaseException):
                raise outcome
        for fault in self._factory.faults:
            if not self._results:
                raise Complaint(fault.never_applied("no connection was made"))
            if not any(fault.spec in result.applied_faults for result in self._results):
                raise Complaint(f"{fault.never_applied()}\n{self._explained(self._results)}")
        if self._expectation:
            self._check_reactions(self._expectation)

    def _check_reactions(self, given: Expectation | None = None) -> None:
        """With no expectation given, each connection is held to what the RFC demands."""
        __tracebackhide__ = True
        tested = [r for r in self._results if r.applied_faults or not self._factory.faults]
        if given and not tested:
            raise Complaint(
                f"the TLS {self._side} double expected {given}, but no connection was made"
            )
        expected = ((result, given or Expectation.by_default(result)) for result in tested)
        if unmet := {result: each for result, each in expected if each and each.exit_code(result)}:
            first, expectation = next(iter(unmet.items()))
            raise Complaint(
                f"expected {expectation}, but {reaction(first, expectation)}\n"
                + self._explained(list(unmet))
            )

    def _explained(self, results: list[Result]) -> str:
        texts = [f"the TLS {self._side} double: {explanation(r)}" for r in results[:_MOST_LADDERS]]
        if len(results) > len(texts):
            texts.append(f"and {len(results) - len(texts)} more connections")
        return "\n\n".join(texts)

    def _check_open(self) -> None:
        if self._background.stopping.is_set():
            raise UsageError("the double is closed")

    def _end_in_memory(self) -> None:
        try:
            self._keep(self._in_memory.pop(0).close())
        except Exception as error:  # a hook's
            self._keep(error)

    def _keep(self, outcome: ResultOrError) -> None:
        if isinstance(outcome, Result):
            self._results.append(outcome)
        self._unread.put(outcome)


class Server(_Double):
    """Plays the server of a transcript, or a built-in one, for any number of clients.

    Without `listen` it takes a free loopback port, once `address` or `url` is read.
    """

    _side = SERVER

    def __init__(
        self,
        transcript: Transcript | StrPath | Sequence[Transcript | StrPath] | None = None,
        *,
        listen: Address | str | None = None,
        **settings: Unpack[DoubleSettings],
    ) -> None:
        sources = [transcript] if isinstance(transcript, Transcript) else listed(transcript)
        super().__init__(partial(make_server_factory, sources), settings)
        self._wanted = parse_address(listen or (LOOPBACK, 0))
        if listen:
            _ = self.address

    @cached_property
    def address(self) -> Address:
        """The host and port that it listens on."""
        self._check_open()
        listener = sockets.listen(self._wanted, self._factory.profile.transport)
        self._background.serve(listener, self._factory, self._timeout)
        return listener.address

    @property
    def url(self) -> str:
        """`address` as an https URL, with no path."""
        return f"https://{format_address(self.address)}"

    @property
    def ech_config_list(self) -> bytes:
        """The ECHConfigList with which a client can offer this server ECH."""
        if not self._factory.profile.ech_keys:
            raise UsageError("this server has no ECH key; pass ech=True, or one in keys")
        return self._factory.profile.ech_config_list

    def client_context(self) -> ssl.SSLContext:
        """A new context that verifies this server, and can negotiate what it does."""
        return self._files.context()


class Client(_Double):
    """Plays the client of a transcript, or a built-in one. With an address it connects at once."""

    _side = CLIENT

    def __init__(
        self,
        transcript: Transcript | StrPath | None = None,
        address: Address | str | None = None,
        **settings: Unpack[DoubleSettings],
    ) -> None:
        super().__init__(partial(make_factory, CLIENT, transcript), settings)
        if address:
            self.connect(address)

    def connect(self, address: Address | str) -> Self:
        """Start a connection in the background; `wait` gives its result."""
        self._check_open()
        target, timeout = parse_address(address), self._timeout
        self._background.start(
            lambda: play_client(
                self._factory,
                lambda: sockets.dial(target, timeout, self._factory.profile.transport),
                timeout,
                self._background.stopping,
            )
        )
        return self

    def server_context(self) -> ssl.SSLContext:
        """A new context with a certificate, that can negotiate what this client does."""
        return self._files.context()


def play_client(
    factory: DoubleFactory,
    dial: Callable[[], Channel],
    timeout: float,
    stop: threading.Event | None = None,
) -> Result:
    """A client that resumes first needs a session, so it may connect twice."""
    results: list[Result] = []

    def play(is_last: bool) -> Result:
        results.append(running.run(dial(), factory.connection(faults=is_last), timeout, stop))
        return results[-1]

    def resume(is_last: bool) -> Result:
        if not is_last:
            return play(False)
        if not results[0].ok:
            raise NoSecondConnection("the connection that was to get a session failed")
        if not factory.session:
            raise NoSecondConnection("the server issued no session")
        try:
            second = play(True)
        except Error as error:
            raise NoSecondConnection(error) from None
        if not factory.faults and not second.ok and not second.transcript.stream(SERVER):
            raise NoSecondConnection("the server took no second connection")
        return second

    return after_first_connection(resume, factory.faults) if factory.needs_session else play(True)
