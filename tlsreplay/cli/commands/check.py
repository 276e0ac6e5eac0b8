import io
import os
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

import click

from tlsreplay import addresses
from tlsreplay.cli import appoptions, liveoptions, playing, signals
from tlsreplay.cli.options import warn
from tlsreplay.double.options import OPTIONS
from tlsreplay.errors import UsageError
from tlsreplay.live import sockets
from tlsreplay.live.peerfiles import PeerFiles
from tlsreplay.protocol.rules.catalogue import Severity
from tlsreplay.report.terminal import safe
from tlsreplay.sides import CLIENT, SIDES, Side

if TYPE_CHECKING:
    from tlsreplay.conformance.baseline import Baseline
    from tlsreplay.conformance.judge import Outcome
    from tlsreplay.conformance.peer import Peer
    from tlsreplay.conformance.report import CheckReport
    from tlsreplay.conformance.saved import SavedRun
    from tlsreplay.double.scenarios import Scenario


@click.command("check")
@click.argument("side", type=click.Choice(SIDES), metavar="{client|server}", required=False)
@click.argument("words", metavar="HOST:PORT | -- COMMAND...", nargs=-1)
@click.option("--only", metavar="GLOB", multiple=True, help="Just these scenarios, or a rule's.")
@click.option("--skip", metavar="GLOB", multiple=True, help="Leave these out.")
@click.option("--deep", is_flag=True, help="Also run the thousands of generated scenarios.")
@click.option(
    "--dtls",
    type=click.Choice(OPTIONS["dtls"].choices),
    help="Check this version of DTLS, over UDP.",
)
@click.option("--quic", is_flag=True, help="Check QUIC, over UDP.")
@click.option("--list", "list_only", is_flag=True, help="Print the scenarios, and run none.")
@click.option("--strict", is_flag=True, help="Fail on wrong-alert and tolerated too.")
@click.option(
    "--fail-on",
    type=click.Choice([severity.value for severity in Severity]),
    default=Severity.LOW.value,
    help="The least severity that fails the run.  [default: low]",
)
@click.option("--baseline", metavar="FILE", help="Known failures, which do not fail the run.")
@click.option("--update-baseline", is_flag=True, help="Write this run's failures to that file.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object for each scenario.")
@click.option("--junit", metavar="FILE", help="Also write a JUnit XML report.")
@click.option("--html", metavar="FILE", help="Also write a page.")
@click.option("--save", metavar="FOLDER", help="Keep each scenario's transcript here.")
@click.option(
    "--seed",
    metavar="TEXT",
    help="Derive all randomness from this. --save then adds the CA and an index.",
)
@click.option(
    "--files-out", metavar="FOLDER", help="Only write the {ca}, {cert} and {key} of --seed here."
)
@click.option("--jobs", type=click.IntRange(1, 256), metavar="N", help="Scenarios at a time.")
@click.option(
    "--timeout",
    type=float,
    default=10.0,
    callback=liveoptions.seconds,
    metavar="SECONDS",
    help="For each connection.  [default: 10]",
)
@click.option("--allow-remote", is_flag=True, help="The server is not on loopback, and is yours.")
@click.option("--listen", metavar="ADDR", help="Wait here for a client that keeps connecting.")
@click.option("--ca-out", metavar="FILE", help="Write the CA certificate here, before the run.")
@appoptions.app_options
@click.option("--verbose", "-v", is_flag=True, help="Print every result, and why for a skip.")
def command(side: Side | None, words: tuple[str, ...], **given: Any) -> int:
    """Tell which rules a TLS client or server fails to enforce.

    A client connects to localhost:{port}, trusts {ca}, sends something and reads the answer. A
    server listens on {port} with {cert} and {key}, and echoes or speaks HTTP. To have resumption
    tested, a client connects {connections} times, or keeps its session in the file {session}.

    \b
      tlsreplay check client -- curl -sS --cacert {ca} https://localhost:{port}/
      tlsreplay check server 127.0.0.1:8443
    """
    import shlex

    from tlsreplay.conformance.baseline import Baseline
    from tlsreplay.conformance.report import CheckReport
    from tlsreplay.conformance.rerun import write_files
    from tlsreplay.conformance.runner import battery

    if side is None:
        raise UsageError("say what to check: `check client` or `check server`")
    if given["dtls"] and given["quic"]:
        raise UsageError("--dtls and --quic are two transports; give only one of them")
    if given["files_out"]:
        write_files(side, given["files_out"], given["seed"])
        return 0
    signals.interrupt_on_sigterm()
    for glob in given["only"]:
        if not battery(side, [glob], over=given):
            raise UsageError(f"no scenario matches {glob}; `check {side} --list` prints them")
    if not (chosen := battery(side, given["only"], given["skip"], given)):
        raise UsageError("--skip leaves no scenario")
    if given["list_only"]:
        _list(chosen, given["as_json"])
        return 0
    appoptions.check_listen(side, words, given)
    baseline = _read_baseline(given["baseline"], given["update_baseline"])
    _check_outputs(given)
    saved = _saved_run(side, words, given, chosen) if given["save"] else None
    with ExitStack() as stack:
        peer = _peer(stack, side, words, given)
        outcomes = _run(peer, chosen, given["jobs"], bool(saved and saved.seed is not None))
    if given["update_baseline"]:
        baseline = Baseline.update(given["baseline"], outcomes, given["strict"])
    is_address = _is_address(side, words)
    report = CheckReport(
        shlex.join(words) or f"the client at {given['listen']}",
        outcomes,
        peer.options,
        words[0] if is_address else "HOST:PORT",
        given["strict"],
        baseline,
        Severity(given["fail_on"]),
        () if is_address else words,
    )
    _print(report, given)
    _write(report, given)
    if saved:
        saved.write(outcomes)
    return report.exit_code


def _list(chosen: Sequence["Scenario"], as_json: bool) -> None:
    import json

    for scenario in chosen:
        fields = {"scenario": scenario.name, "rule": scenario.rule_id}
        click.echo(json.dumps(fields) if as_json else scenario.name)


def _read_baseline(path: str | None, update: bool) -> "Baseline":
    from tlsreplay.conformance.baseline import Baseline

    if update and not path:
        raise UsageError("--update-baseline needs --baseline FILE")
    if not path or (update and not os.path.exists(path)):
        return Baseline()
    baseline = Baseline.read(path)
    unknown = list(baseline.unknown())
    if unknown and len({name for _, name in unknown}) == len(baseline.names):
        raise UsageError(f"{path}:{unknown[0][0]}: there is no scenario {unknown[0][1][:80]!r}")
    for number, name in unknown:  # it may be from another release
        click.echo(
            safe(f"tlsreplay: {path}:{number}: there is no scenario {name[:80]!r}"), err=True
        )
    return baseline


def _check_outputs(given: dict[str, Any]) -> None:
    """Before a run whose results could then not be kept."""
    inputs = given["baseline"], given["cert"], given["cert_key"]
    playing.check_apart(inputs, junit=given["junit"], html=given["html"], ca_out=given["ca_out"])
    if given["junit"] and given["junit"] == given["html"]:
        raise UsageError("--junit and --html need a file each")
    for path in given["junit"], given["html"], given["update_baseline"] and given["baseline"]:
        playing.check_writable(None if path == "-" else path)


def _saved_run(
    side: Side, words: Sequence[str], given: dict[str, Any], chosen: Sequence["Scenario"]
) -> "SavedRun":
    from tlsreplay.conformance.saved import SavedRun

    os.makedirs(given["save"], exist_ok=True)
    playing.check_writable(os.path.join(given["save"], "transcript.txt"))
    return SavedRun(given["save"], side, given["seed"], words, chosen)


def _is_address(side: Side, words: Sequence[str]) -> bool:
    return side != CLIENT and len(words) == 1 and "{port}" not in words[0]


def _is_name(host: str) -> bool:
    return ":" not in host and not host.replace(".", "").isdecimal()


def _peer(stack: ExitStack, side: Side, words: Sequence[str], given: dict[str, Any]) -> "Peer":
    from tlsreplay.conformance.clients import CommandClient
    from tlsreplay.conformance.devices import ListeningClient
    from tlsreplay.conformance.peer import files_for
    from tlsreplay.conformance.servers import CommandServer, RunningServer
    from tlsreplay.double.transports import Spoken

    options = appoptions.double_options(given)
    transport = Spoken.by(given).transport
    if not words and not given["listen"]:
        ways = (
            "-- COMMAND..., or --listen ADDR" if side == CLIENT else "HOST:PORT, or -- COMMAND..."
        )
        raise UsageError(f"name the {side}: {ways}")
    double = appoptions.plain_double(side, given)
    playing.write_ca(double, given["ca_out"], None)
    if given["listen"]:
        address = addresses.parse_address(given["listen"])
        listener = stack.enter_context(sockets.listen(address, transport))
        is_data = given["as_json"] or "-" in (given["junit"], given["html"])
        click.echo(f"listening on {addresses.format_address(listener.address)}", err=is_data)
        device = ListeningClient(listener, given["timeout"], transport)
        device.options |= options
        device.prepare()
        return device
    if _is_address(side, words):
        host, port = addresses.parse_address(words[0])
        if not given["allow_remote"] and not addresses.is_loopback(host):
            raise UsageError(f"{host} is not loopback; if the server is yours, pass --allow-remote")
        if _is_name(host):
            options.setdefault("sni", host)
        server = RunningServer((host, port), given["timeout"], options, transport)
    else:
        own = PeerFiles(double) if side == CLIENT else files_for(side, given["seed"])
        files = stack.enter_context(own)
        if side == CLIENT:
            client = CommandClient(list(words), files, given["timeout"], transport)
            client.options |= options
            return client
        server = CommandServer(stack, list(words), files, given["timeout"], options, transport)
    server.prepare()
    return server


def _run(
    peer: "Peer", chosen: Sequence["Scenario"], jobs: int | None, is_for_replay: bool
) -> list["Outcome"]:
    from tlsreplay.conformance.runner import Runner
    from tlsreplay.conformance.saved import NOT_REPEATABLE, is_repeatable

    runner = Runner(peer, jobs or (peer.default_jobs() if len(chosen) > 1 else 1))
    screen = sys.stderr if sys.stderr.isatty() else io.StringIO()
    with click.progressbar(chosen, file=screen, show_pos=True) as bar:
        outcomes = runner.run(chosen, lambda: bar.update(1))
    if is_for_replay and not runner.stopped and not is_repeatable(runner.trials):
        warn(NOT_REPEATABLE)
    return outcomes


def _print(report: "CheckReport", given: dict[str, Any]) -> None:
    import json

    if given["as_json"]:
        lines = [json.dumps(report.fields(outcome)) for outcome in report.outcomes]
    else:
        lines = list(report.text(given["verbose"]))
    click.echo("\n".join(lines), err="-" in (given["junit"], given["html"]))
    for line in report.untested():
        click.echo(line, err=True)


def _write(report: "CheckReport", given: dict[str, Any]) -> None:
    from tlsreplay.conformance.junit import junit
    from tlsreplay.conformance.page.html import page
    from tlsreplay.formats.store import write_output

    if given["junit"]:
        write_output(given["junit"], [junit(report)])
    if given["html"]:
        write_output(given["html"], [page(report)], private=True)
