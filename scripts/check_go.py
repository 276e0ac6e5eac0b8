"""How much of Go's crypto/tls the scenarios of `tlsreplay check` reach, and what they would catch.

    python scripts/check_go.py reach
    python scripts/check_go.py weaken [--only GLOB]...

It needs Go 1.26 on PATH. The peer is built once, with -overlay, so that each `if` that refuses
something logs that it was reached, and does nothing if an environment variable names it. `reach`
counts the distinct messages that stand after a sendAlert in the four handshake files. `weaken`
takes away each check that was reached, one at a time, and runs the scenarios that reached it.
"""

import json
import os
import re
import subprocess
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import ExitStack
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

import click

from tlsreplay.conformance.clients import CommandClient
from tlsreplay.conformance.judge import Outcome
from tlsreplay.conformance.peer import Peer, files_for
from tlsreplay.conformance.runner import Runner, battery
from tlsreplay.conformance.servers import CommandServer
from tlsreplay.double.scenarios import Scenario
from tlsreplay.sides import CLIENT, SIDES, Side

HANDSHAKE_FILES = [f"handshake_{side}{version}.go" for side in SIDES for version in ("", "_tls13")]
OTHER_FILES = ["conn.go", "auth.go", "key_agreement.go", "key_schedule.go", "handshake_messages.go"]
NOT_COUNTED = re.compile("(?i)quic|encrypted.?client.?hello|FIPS|accepted 0-RTT|alertInternalError")
REFUSAL = re.compile(r"sendAlert|errors\.New|fmt\.Errorf|return .*(err[A-Z]|alert[A-Z])")
SWITCH = """
func enforces(check string) bool {
	if log, err := os.OpenFile(os.Getenv("CHECKS_LOG"), os.O_APPEND|os.O_WRONLY, 0); err == nil {
		log.WriteString(check + "\\n")
		log.Close()
	}
	return os.Getenv("WITHOUT_CHECK") != check
}
"""


class Check(NamedTuple):
    name: str  # FILE:LINE
    text: str  # its condition and its body

    @property
    def message(self) -> str | None:
        """The one that it gives after an alert, if it is among those that are counted."""
        found = re.search(r'sendAlert\((\w+)\)\s+return [^"]*\.(?:New|Errorf)\("(.*?)"', self.text)
        is_counted = found and not NOT_COUNTED.search(found[0])
        return found[2] if found and is_counted and self.name.startswith("handshake_") else None


def _blocks(lines: list[str], is_parser: bool) -> Iterator[tuple[int, int]]:
    """The first line of each innermost block that refuses, and the line of its closing brace."""
    for end, line in enumerate(lines):
        if not line.lstrip().startswith(("}", "case ", "default:")):
            continue
        inner = "\t" * (len(line) - len(line.lstrip("\t")) + 1)
        start = end
        while lines[start - 1].startswith(inner) and not lines[start - 1].endswith(("{", "}")):
            start -= 1
        body = "\n".join(lines[start:end])
        refuses = body.endswith("return false") if is_parser else REFUSAL.search(body)
        if refuses and len(inner) > 1 and re.search(f"(?m)^{inner}return", body):
            yield start, end


def _instrumented(name: str, source: str) -> tuple[str, list[Check]]:
    lines, checks = source.split("\n"), []
    for start, end in list(_blocks(lines, name == "handshake_messages.go")):
        checks.append(Check(f"{name}:{start}", "\n".join(lines[start - 1 : end])))
        # A block that has to end in a return can only be logged.
        is_optional = lines[start - 1].endswith("{") and not lines[start - 1].endswith("else {")
        if is_optional:
            lines[start] = f'if enforces("{name}:{start}") {{ {lines[start]}'
            lines[end] = f"}}\n{lines[end]}"
        else:
            lines[start] = f'enforces("{name}:{start}"); {lines[start]}'
    return "\n".join(lines), checks


class GoPeer:
    def __init__(self, folder: Path, go: str = "go") -> None:
        self.folder, self.log, self.program = folder, folder / "log", folder / "peer"
        self.checks: dict[str, Check] = {}
        root = subprocess.check_output([go, "env", "GOROOT"], text=True, timeout=60).strip()
        package, overlay = Path(root, "src", "crypto", "tls"), {}
        (folder / "switch.go").write_text(f'package tls\nimport "os"\n{SWITCH}')
        for name in *HANDSHAKE_FILES, *OTHER_FILES:
            text, checks = _instrumented(name, (package / name).read_text())
            (folder / name).write_text(text)
            self.checks |= {check.name: check for check in checks}
        for name in *HANDSHAKE_FILES, *OTHER_FILES, "switch.go":
            overlay[str(package / name)] = str(folder / name)
        (folder / "overlay.json").write_text(json.dumps({"Replace": overlay}))
        build = [go, "build", "-trimpath", "-overlay", str(folder / "overlay.json")]
        source = Path(__file__).resolve().parent / "peers" / "peer.go"
        subprocess.run([*build, "-o", self.program, source], check=True, timeout=900)

    def run(
        self, side: Side, scenarios: list[Scenario], without: str = "none", timeout: float = 10
    ) -> Iterator[tuple[Outcome, set[str]]]:
        """Each scenario's outcome, with the checks that it reached."""
        command = ["env", f"CHECKS_LOG={self.log}", f"WITHOUT_CHECK={without}", str(self.program)]
        command += side, "{port}", "{ca}", "{cert}", "{key}", "{connections}"
        with ExitStack() as stack:
            files = stack.enter_context(files_for(side))
            peer: Peer = (
                CommandClient(command, files, timeout)
                if side == CLIENT
                else CommandServer(stack, command, files, timeout, {})
            )
            runner = Runner(peer)
            for scenario in scenarios:
                self.log.write_text("")
                outcome = runner.run_one(scenario)
                yield outcome, set(self.log.read_text().split())

    def reached(self) -> dict[tuple[Side, str], list[Outcome]]:
        """For each side and check, the scenarios that were not skipped and that reached it."""
        reached = defaultdict(list)
        for side in SIDES:
            for outcome, names in self.run(side, battery(side)):
                for name in names if outcome.verdict != "skipped" else ():
                    reached[side, name].append(outcome)
        return reached

    def messages_reached(self) -> set[str]:
        return set(filter(None, (self.checks[name].message for _, name in self.reached())))


@click.group(help=__doc__)
@click.pass_context
def main(context: click.Context) -> None:
    folder = context.with_resource(tempfile.TemporaryDirectory())
    context.obj = GoPeer(Path(os.path.realpath(folder)))


@main.command()
@click.pass_obj
def reach(go: GoPeer) -> None:
    messages = set(filter(None, (check.message for check in go.checks.values())))
    reached = go.messages_reached()
    for message in sorted(messages - reached):
        click.echo(f"not reached: {message}")
    click.echo(f"{len(reached)} of {len(messages)} messages reached")


@main.command()
@click.option("--only", metavar="GLOB", multiple=True, help="Such as 'conn.go:*'.")
@click.pass_obj
def weaken(go: GoPeer, only: tuple[str, ...]) -> None:
    totals: Counter[str] = Counter()
    for (side, name), before in sorted(go.reached().items()):
        if not any(fnmatchcase(name, glob) for glob in only or ["*"]):
            continue
        refusing = [each.scenario for each in before if each.verdict in ("pass", "wrong-alert")]
        after = {outcome.verdict for outcome, _ in go.run(side, refusing, name, timeout=2)}
        order = ("accepted", "crashed", "hung", "refused", "tolerated")
        found = next((verdict for verdict in order if verdict in after), "still refuses")
        totals[found] += 1
        click.echo(f"{side} {name}: {found}: {' '.join(go.checks[name].text.split())[:150]}")
    click.echo(", ".join(f"{count} {found}" for found, count in totals.most_common()))


if __name__ == "__main__":
    main()
