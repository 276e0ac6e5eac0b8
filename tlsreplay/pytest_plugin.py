"""The fixtures: the doubles, `tls_golden`, and the scenarios of `check`.

pytest loads this module for every test run, so it imports nothing until a fixture is used.
"""

from collections.abc import Callable, Generator, Iterator
from typing import TYPE_CHECKING, Any, TypeVar

import pytest

if TYPE_CHECKING:
    from tlsreplay import Client, Result, Server, Transcript
    from tlsreplay.conformance.fixture import ClientScenario, ServerScenario
    from tlsreplay.formats.text import StrPath

_D = TypeVar("_D", "Server", "Client")
_DOUBLES = pytest.StashKey["list[Server | Client]"]()


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("tlsreplay").addoption(
        "--tlsreplay-update", action="store_true", help="write the transcripts of tls_golden"
    )


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, object, object]:
    """Judge the doubles as part of the test, so that a deviation is a failure and not an error."""
    try:
        returned = yield
    except (Exception, pytest.fail.Exception):
        # The test has failed already, and what its doubles saw may tell why.
        if seen := "\n\n".join(filter(None, map(_what_it_saw, _taken(item)))):
            item.add_report_section("call", "tlsreplay", seen)
        raise
    if complaints := "\n\n".join(filter(None, map(_complaint, _taken(item)))):
        pytest.fail(complaints, pytrace=False)
    return returned


def _taken(item: pytest.Item) -> "Iterator[Server | Client]":
    """The latest first: it may be a client that is talking to an earlier server."""
    doubles = item.stash.get(_DOUBLES, [])
    while doubles:
        yield doubles.pop()


def _complaint(double: "Server | Client") -> str:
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


def _what_it_saw(double: "Server | Client") -> str:
    from tlsreplay.report.results import explanation

    return _complaint(double) or next((explanation(r) for r in double.results if not r.ok), "")


def _starter(request: pytest.FixtureRequest, kind: type[_D]) -> Iterator[Callable[..., _D]]:
    def start(*arguments: Any, **options: Any) -> _D:
        __tracebackhide__ = True
        double = kind(*arguments, **options)
        request.node.stash.setdefault(_DOUBLES, []).append(double)
        return double

    yield start
    for double in _taken(request.node):  # if the test was skipped, or never called
        double.close()


@pytest.fixture
def tls_server(request: pytest.FixtureRequest) -> Iterator[Callable[..., "Server"]]:
    """`tls_server(transcript=None, **options)` gives a tlsreplay.Server, checked after the test.

    A client that deviates fails the test, unless there are `faults` or `expect_failure=True`.
    """
    from tlsreplay import Server

    yield from _starter(request, Server)


@pytest.fixture
def tls_client(request: pytest.FixtureRequest) -> Iterator[Callable[..., "Client"]]:
    """`tls_client(transcript=None, address=None, **options)` gives a tlsreplay.Client, likewise.

    A server that deviates fails the test, unless there are `faults` or `expect_failure=True`.
    """
    from tlsreplay import Client

    yield from _starter(request, Client)


@pytest.fixture
def tls_golden(
    request: pytest.FixtureRequest,
) -> Callable[["StrPath", "Result | Transcript"], None]:
    """`tls_golden(path, result)` compares a conversation with a stored one, ignoring randomness."""
    from tlsreplay import Result
    from tlsreplay.regen.golden import check_golden

    def check(path: "StrPath", conversation: "Result | Transcript") -> None:
        transcript = conversation.transcript if isinstance(conversation, Result) else conversation
        if complaint := check_golden(
            path, transcript, request.config.getoption("tlsreplay_update")
        ):
            pytest.fail(complaint, pytrace=False)

    return check


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    """A test that takes a scenario runs once for each."""
    for side in "client", "server":
        for name, dtls in (f"tls_{side}_scenario", None), (f"dtls_{side}_scenario", "any"):
            if name in metafunc.fixturenames:
                from tlsreplay.conformance.runner import battery

                metafunc.parametrize(
                    name, battery(side, dtls=dtls), ids=lambda each: each.name, indirect=True
                )


@pytest.fixture
def tls_client_scenario(request: pytest.FixtureRequest) -> "ClientScenario":
    """Each scenario of `tlsreplay check client`. Its `run` takes the client, as a function."""
    from tlsreplay.conformance.fixture import ClientScenario
    from tlsreplay.conformance.peer import files_for

    return ClientScenario(request.param, files_for("client"))


@pytest.fixture
def tls_server_scenario(request: pytest.FixtureRequest) -> "ServerScenario":
    """Each scenario of `tlsreplay check server`. Its `run` takes the server's address."""
    from tlsreplay.conformance.fixture import ServerScenario
    from tlsreplay.conformance.peer import files_for

    return ServerScenario(request.param, files_for("server"))


@pytest.fixture
def dtls_client_scenario(request: pytest.FixtureRequest) -> "ClientScenario":
    """As `tls_client_scenario`, for `tlsreplay check client --dtls any`."""
    from tlsreplay.conformance.fixture import ClientScenario
    from tlsreplay.conformance.peer import files_for

    return ClientScenario(request.param, files_for("client"))


@pytest.fixture
def dtls_server_scenario(request: pytest.FixtureRequest) -> "ServerScenario":
    """As `tls_server_scenario`, for `tlsreplay check server --dtls any`."""
    from tlsreplay.conformance.fixture import ServerScenario
    from tlsreplay.conformance.peer import files_for

    return ServerScenario(request.param, files_for("server"))
