"""The fixtures: the doubles, `tls_golden`, and the scenarios of `check`.

pytest loads this module for every test run, so it imports nothing until a fixture is used, and
names nothing that an old pytest or pluggy lacks.
"""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterator
from typing import TYPE_CHECKING, Any, TypeVar
from weakref import WeakKeyDictionary

import pytest

if TYPE_CHECKING:
    from tlsreplay import Client, Result, Server, Transcript
    from tlsreplay.conformance.fixture import ClientScenario, ServerScenario
    from tlsreplay.formats.text import StrPath
    from tlsreplay.sides import Side

_D = TypeVar("_D", "Server", "Client")
_doubles: WeakKeyDictionary[pytest.Item, list[Server | Client]] = WeakKeyDictionary()


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("tlsreplay").addoption(
        "--tlsreplay-update", action="store_true", help="write the transcripts of tls_golden"
    )


@pytest.hookimpl(trylast=True)
def pytest_runtest_call(item: pytest.Item) -> None:
    """Judge the doubles as part of the test, so that a deviation is a failure and not an error."""
    if complaints := "\n\n".join(filter(None, map(_complaint, _taken(item)))):
        pytest.fail(complaints, pytrace=False)


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(
    item: pytest.Item, call: pytest.CallInfo[None]
) -> Generator[None, None, None]:
    """If a test has failed by itself, what its doubles saw may tell why."""
    failures = Exception, pytest.fail.Exception
    has_failed = call.when == "call" and call.excinfo and call.excinfo.errisinstance(failures)
    if has_failed and (seen := "\n\n".join(filter(None, map(_what_it_saw, _taken(item))))):
        item.add_report_section("call", "tlsreplay", seen)
    yield


def _taken(item: pytest.Item) -> Iterator[Server | Client]:
    """The latest first: it may be a client that is talking to an earlier server."""
    doubles = _doubles.get(item, [])
    while doubles:
        yield doubles.pop()


def _complaint(double: Server | Client) -> str:
    from traceback import format_exc

    from tlsreplay.errors import Error
    from tlsreplay.live.doubles import Complaint

    try:
        double.check()
    except (Complaint, Error) as error:
        return str(error)
    except (Exception, pytest.fail.Exception):
        return f"a double's connection raised an exception:\n{format_exc()}"
    return ""


def _what_it_saw(double: Server | Client) -> str:
    from tlsreplay.report.results import explanation

    return _complaint(double) or next((explanation(r) for r in double.results if not r.ok), "")


def _starter(request: pytest.FixtureRequest, kind: type[_D]) -> Iterator[Callable[..., _D]]:
    def start(*arguments: Any, **options: Any) -> _D:
        __tracebackhide__ = True
        double = kind(*arguments, **options)
        _doubles.setdefault(request.node, []).append(double)
        return double

    yield start
    for double in _taken(request.node):  # if the test was skipped, or never called
        double.close()


@pytest.fixture
def tls_server(request: pytest.FixtureRequest) -> Iterator[Callable[..., Server]]:
    """`tls_server(transcript=None, **options)` gives a tlsreplay.Server, checked after the test.

    A client that deviates fails the test. With `faults`, it has to do as the RFC demands.
    """
    from tlsreplay import Server

    yield from _starter(request, Server)


@pytest.fixture
def tls_client(request: pytest.FixtureRequest) -> Iterator[Callable[..., Client]]:
    """`tls_client(transcript=None, address=None, **options)` gives a tlsreplay.Client, likewise.

    A server that deviates fails the test. With `faults`, it has to do as the RFC demands.
    """
    from tlsreplay import Client

    yield from _starter(request, Client)


@pytest.fixture
def tls_golden(
    request: pytest.FixtureRequest,
) -> Callable[[StrPath, Result | Transcript], None]:
    """`tls_golden(path, result)` compares a conversation with a stored one, ignoring randomness."""
    from tlsreplay import Result
    from tlsreplay.regen.golden import check_golden

    def check(path: StrPath, conversation: Result | Transcript) -> None:
        transcript = conversation.transcript if isinstance(conversation, Result) else conversation
        if complaint := check_golden(
            path, transcript, request.config.getoption("tlsreplay_update")
        ):
            pytest.fail(complaint, pytrace=False)

    return check


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    """A test that takes a scenario runs once for each."""
    for side in "client", "server":
        for transport in "tls", "dtls", "quic":
            over = {transport: "any"}
            if (name := f"{transport}_{side}_scenario") in metafunc.fixturenames:
                from tlsreplay.conformance.runner import battery

                metafunc.parametrize(
                    name, battery(side, over=over), ids=lambda each: each.name, indirect=True
                )


def _scenario(request: pytest.FixtureRequest, side: Side) -> Iterator[Any]:
    from tlsreplay.conformance.fixture import ClientScenario, ServerScenario
    from tlsreplay.conformance.peer import files_for

    with files_for(side) as files:
        yield (ClientScenario if side == "client" else ServerScenario)(request.param, files)


@pytest.fixture
def tls_client_scenario(request: pytest.FixtureRequest) -> Iterator[ClientScenario]:
    """Each scenario of `tlsreplay check client`. Its `run` takes the client, as a function."""
    yield from _scenario(request, "client")


@pytest.fixture
def tls_server_scenario(request: pytest.FixtureRequest) -> Iterator[ServerScenario]:
    """Each scenario of `tlsreplay check server`. Its `run` takes the server's address."""
    yield from _scenario(request, "server")


@pytest.fixture
def dtls_client_scenario(request: pytest.FixtureRequest) -> Iterator[ClientScenario]:
    """As `tls_client_scenario`, for `tlsreplay check client --dtls any`."""
    yield from _scenario(request, "client")


@pytest.fixture
def dtls_server_scenario(request: pytest.FixtureRequest) -> Iterator[ServerScenario]:
    """As `tls_server_scenario`, for `tlsreplay check server --dtls any`."""
    yield from _scenario(request, "server")


@pytest.fixture
def quic_client_scenario(request: pytest.FixtureRequest) -> Iterator[ClientScenario]:
    """As `tls_client_scenario`, for `tlsreplay check client --quic`."""
    yield from _scenario(request, "client")


@pytest.fixture
def quic_server_scenario(request: pytest.FixtureRequest) -> Iterator[ServerScenario]:
    """As `tls_server_scenario`, for `tlsreplay check server --quic`."""
    yield from _scenario(request, "server")
