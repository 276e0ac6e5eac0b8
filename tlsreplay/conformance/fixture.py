"""What the pytest fixtures `tls_client_scenario` and `tls_server_scenario` give a test."""

from collections.abc import Callable

import pytest

from tlsreplay import addresses
from tlsreplay.conformance.clients import FunctionClient, Target
from tlsreplay.conformance.peer import Peer
from tlsreplay.conformance.report import CheckReport, nothing_tested
from tlsreplay.conformance.runner import Runner
from tlsreplay.conformance.servers import RunningServer
from tlsreplay.double.scenarios import Scenario
from tlsreplay.double.transports import Spoken
from tlsreplay.errors import UsageError
from tlsreplay.live import sockets
from tlsreplay.live.peerfiles import PeerFiles


class _ScenarioTest:
    def __init__(self, scenario: Scenario, files: PeerFiles) -> None:
        self._scenario, self._files = scenario, files
        self._transport = Spoken.by(scenario.setup.options).transport
        self.name, self.rule = scenario.name, scenario.rule_id

    def _run(self, peer: Peer, strict: bool) -> str:
        __tracebackhide__ = True
        outcome = Runner(peer).run_one(self._scenario)
        if outcome.verdict == "untested":
            lines = nothing_tested(outcome.detail, outcome.attempt.output)
            pytest.fail("\n".join(lines), pytrace=False)
        if outcome.verdict == "skipped":
            pytest.skip(outcome.detail)
        if outcome.fails(strict):
            lines = CheckReport(self.name, [outcome], peer.options).explanation(outcome)
            pytest.fail("\n".join([f"{self.name}: {outcome.verdict}", *lines]), pytrace=False)
        return outcome.verdict


class ClientScenario(_ScenarioTest):
    """One scenario for a client."""

    def run(
        self, client: Callable[[Target], object], *, strict: bool = False, timeout: float = 10
    ) -> str:
        """Call `client` for each connection, and fail or skip the test by what it does."""
        __tracebackhide__ = True
        peer = FunctionClient(
            client, self._files, sockets.checked_timeout(timeout), self._transport
        )
        return self._run(peer, strict)


class ServerScenario(_ScenarioTest):
    """One scenario for a server, which may present `cert_file` and trust `ca_file`."""

    def __init__(self, scenario: Scenario, files: PeerFiles) -> None:
        super().__init__(scenario, files)
        self.cert_file, self.ca_file = files.certificate_and_key(), files.ca()

    def run(
        self, address: addresses.Address | str, *, strict: bool = False, timeout: float = 10
    ) -> str:
        """Connect to the server a few times, and fail or skip the test by what it does."""
        __tracebackhide__ = True
        target = addresses.parse_address(address)
        if not addresses.is_loopback(target[0]):
            raise UsageError(f"{target[0]} is not loopback; `tlsreplay check` has --allow-remote")
        server = RunningServer(target, sockets.checked_timeout(timeout), {}, self._transport)
        server.prepare()
        return self._run(server, strict)
