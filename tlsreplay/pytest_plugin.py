"""The fixtures `tls_server`, `tls_client` and `tls_golden`.

pytest loads this module for every test run, so it imports nothing until a fixture is used.
"""

from collections.abc import Callable, Generator, Iterator
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from tlsreplay.endpoint.connection import Result
    from tlsreplay.formats.text import StrPath
    from tlsreplay.formats.transcript import Transcript
    from tlsreplay.live.doubles import Client, Double, Server
    from tlsreplay.live.sockets import Address

# A test's doubles, each with whether its peer is expected to stray.
_DOUBLES = pytest.StashKey[list[tuple["Double", bool]]]()


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("tlsreplay").addoption(
        "--tlsreplay-update", action="store_true", help="write the transcripts of tls_golden"
    )


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, None, None]:
    """Judge the doubles as part of the test, so that a stray is a failure and not an error."""
    try:
        yield
    except BaseException:
        if complaints := _close(item):
            item.add_report_section("call", "tlsreplay", complaints)
        raise
    if complaints := _close(item):
        pytest.fail(complaints, pytrace=False)


def _close(item: pytest.Item) -> str:
    complaints = []
    doubles = item.stash.get(_DOUBLES, [])
    while doubles:
        from tlsreplay.report.results import explanation

        double, may_stray = doubles.pop()
        double.close()
        complaints += [f"the double failed: {error!r}" for error in double._errors]
        for result in double.results:
            if not result.ok and (not may_stray or result._fault_missed):
                complaints.append(f"the TLS {double._side} double: {explanation(result)}")
    return "\n\n".join(complaints)


@pytest.fixture
def _tls_doubles(request: pytest.FixtureRequest) -> Iterator[list[tuple["Double", bool]]]:
    yield request.node.stash.setdefault(_DOUBLES, [])
    _close(request.node)  # if the test was never called


@pytest.fixture
def tls_server(_tls_doubles: list[tuple["Double", bool]]) -> Callable[..., "Server"]:
    """`tls_server(transcript=None, **options)` gives a tlsreplay.Server.

    A client that strays fails the test, unless there are `faults` or `expect_failure=True`.
    """
    from tlsreplay.live.doubles import Server

    def start(
        transcript: "Transcript | StrPath | None" = None,
        *,
        expect_failure: bool = False,
        **options: Any,
    ) -> Server:
        server = Server(transcript, **options)
        _tls_doubles.append((server, expect_failure or bool(options.get("faults"))))
        return server

    return start


@pytest.fixture
def tls_client(_tls_doubles: list[tuple["Double", bool]]) -> Callable[..., "Client"]:
    """`tls_client(transcript=None, address=None, **options)` gives a tlsreplay.Client.

    With an address it connects at once. A server that strays fails the test, unless there are
    `faults` or `expect_failure=True`.
    """
    from tlsreplay.live.doubles import Client

    def start(
        transcript: "Transcript | StrPath | None" = None,
        address: "Address | str | None" = None,
        *,
        expect_failure: bool = False,
        **options: Any,
    ) -> Client:
        client = Client(transcript, **options)
        _tls_doubles.append((client, expect_failure or bool(options.get("faults"))))
        return client.connect(address) if address else client

    return start


@pytest.fixture
def tls_golden(
    request: pytest.FixtureRequest,
) -> Callable[["StrPath", "Result | Transcript"], None]:
    """`tls_golden(path, result)` compares a conversation with a stored one, ignoring randomness."""
    from tlsreplay.endpoint.connection import Result
    from tlsreplay.live.golden import check_golden

    def check(path: "StrPath", conversation: "Result | Transcript") -> None:
        transcript = conversation.transcript if isinstance(conversation, Result) else conversation
        if complaint := check_golden(
            path, transcript, request.config.getoption("tlsreplay_update")
        ):
            pytest.fail(complaint, pytrace=False)

    return check
