"""The table in docs/check.md: `tlsreplay check` on real libraries, as client and as server.

    python scripts/check_libraries.py [--only NAME]... [--keep FOLDER] [--audit]

It takes the programs on PATH, and builds the peers in C with `cc`: Mbed TLS is in the conda prefix
$TLSREPLAY_MBEDTLS or .peers-mbedtls, and wolfSSL is the system's. gnutls-serv cannot be told where
to bind, so it is run in a network namespace that has only loopback, which takes Linux's `unshare`
and `ip`.
"""

import json
import os
import shlex
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import takewhile
from pathlib import Path
from typing import Any, get_args

import click

import tlsreplay
from tlsreplay.conformance.judge import Verdict
from tlsreplay.double.scenarios import Scenario, scenarios
from tlsreplay.double.scenarios.quic import quic_scenarios
from tlsreplay.wire.messages import Unreadable

PEERS = Path(__file__).resolve().parent / "peers"
MBEDTLS = Path(os.environ.get("TLSREPLAY_MBEDTLS", PEERS.parents[1] / ".peers-mbedtls"))
LIBRARIES = {
    "mbedtls": [
        f"-I{MBEDTLS}/include",
        f"-L{MBEDTLS}/lib",
        f"-Wl,-rpath,{MBEDTLS}/lib",
        "-lmbedtls",
        "-lmbedx509",
        "-lmbedcrypto",
    ],
    "wolfssl": ["-lwolfssl"],
}
CLIENT = "client {port} {ca} {cert} {key} {connections}"
SERVER = "server {port} {ca} {cert} {key}"
IN_A_NAMESPACE = ["unshare", "-rn", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
S_CLIENT = (
    "openssl s_client -connect localhost:{port} -quiet -CAfile {ca} -verify_return_error"
    " -verify_hostname localhost -cert {cert} -key {key} -alpn http/1.1 -sess_out {session}"
    " $(test -s {session} && echo -sess_in {session})"
)
JAVA = "java -XX:TieredStopAtLevel=1 -XX:+UseSerialGC -cp BUILT Peer"
AIOQUIC = "{python} PEERS/../../tests/support/peers/aioquic_peer.py"
COMMANDS = {
    "openssl-client": f"sh -c 'exec {S_CLIENT}'",
    "openssl-server": "openssl s_server -accept 127.0.0.1:{port} -rev -cert {cert} -key {key}"
    " -CAfile {ca} -verify 1 -verify_return_error -alpn http/1.1 -client_renegotiation",
    "go-client": f"BUILT/peer {CLIENT} {{ech_config}}",
    "go-server": f"BUILT/peer {SERVER} {{ech_key}}",
    "gnutls-client": "gnutls-cli localhost -p {port} --x509cafile {ca} --x509certfile {cert}"
    " --x509keyfile {key} --alpn http/1.1 --post-handshake-auth",
    "gnutls-server": "gnutls-serv --echo -p {port} --x509cafile {ca} --x509certfile {cert}"
    " --x509keyfile {key} --alpn http/1.1 --alpn-fatal --verify-client-cert",
    "node-client": f"node PEERS/peer.js {CLIENT}",
    "node-server": f"node PEERS/peer.js {SERVER}",
    "java-client": f"{JAVA} {CLIENT}",
    "java-server": f"{JAVA} {SERVER}",
    "curl-client": "curl -sS --cacert {ca} --cert {cert} --key {key} https://localhost:{port}/",
    "python-client": f"{{python}} -S PEERS/peer.py {CLIENT}",
    "python-server": f"{{python}} -S PEERS/peer.py {SERVER}",
    "mbedtls-client": f"BUILT/mbedtls {CLIENT}",
    "mbedtls-server": f"BUILT/mbedtls {SERVER}",
    "wolfssl-client": f"BUILT/wolfssl {CLIENT}",
    "wolfssl-server": f"BUILT/wolfssl {SERVER}",
    "aioquic-client-quic": f"{AIOQUIC} client {{port}} --ca {{ca}} --cert {{cert}} --key {{key}}"
    " --early --connections {connections}",
    "aioquic-server-quic": f"{AIOQUIC} server {{port}} --ca {{ca}} --cert {{cert}} --key {{key}}",
    "ngtcp2-client-quic": "gtlsclient -q --exit-on-all-streams-close --cert {cert} --key {key}"
    " --session-file {session} --tp-file {session}.tp 127.0.0.1 {port} https://localhost/",
    "ngtcp2-server-quic": "gtlsserver -q -d BUILT --verify-client 127.0.0.1 {port} {key} {cert}",
}


def build_go(folder: Path, *flags: str) -> Path:
    command = ["go", "build", "-trimpath", *flags, "-o", str(folder / "peer")]
    subprocess.run([*command, str(PEERS / "peer.go")], check=True, timeout=900)
    return folder / "peer"


def command_of(name: str, built: Path) -> list[str]:
    """Builds the program, if it needs that."""
    if name.startswith("go") and not (built / "peer").exists():
        build_go(built)
    if name.startswith("java") and not (built / "Peer.class").exists():
        subprocess.run(["javac", "-d", built, PEERS / "Peer.java"], check=True, timeout=900)
    if (library := name.partition("-")[0]) in LIBRARIES and not (built / library).exists():
        compiler = ["cc", "-O1", "-o", str(built / library), str(PEERS / f"{library}.c")]
        subprocess.run([*compiler, *LIBRARIES[library]], check=True, timeout=900)
    words = shlex.split(COMMANDS[name])
    return [word.replace("BUILT", str(built)).replace("PEERS", str(PEERS)) for word in words]


def check(name: str, built: Path, *options: str) -> list[dict[str, Any]]:
    command = [sys.executable, "-m", "tlsreplay", "check", name.split("-")[1], "--json"]
    command += ["--quic", "--jobs", "6"] * name.endswith("-quic")
    command += *options, "--"
    if name == "gnutls-server":
        command = IN_A_NAMESPACE + command
    run = subprocess.run(command + command_of(name, built), stdout=subprocess.PIPE, timeout=3600)
    return [json.loads(line) for line in run.stdout.splitlines()]


def doubts(side: str, rows: Iterable[dict[str, Any]], saved: Path) -> Iterator[str]:
    """A second opinion on the passes, from the transcripts in `saved` and with no timeline.

    It finds the flaw as `verify` does, and looks at what the peer sent after it.
    """
    known = {each.name: each for each in (*scenarios(), *quic_scenarios()) if each.side != side}
    for row in rows:
        scenario = known.get(row["scenario"])
        if not scenario or row["result"] != "pass" or not scenario.must_refuse:
            continue
        transcript = tlsreplay.load(saved / f"{scenario.name.replace('/', '_')}.txt")
        if doubt := _doubt(side, scenario, tlsreplay.verify(transcript, strict=True)):
            yield f"{scenario.name}: {doubt}"


def _doubt(side: str, scenario: Scenario, report: tlsreplay.Report) -> str | None:
    ours = [entry for entry in report.messages if entry.sender != side]
    flawed = [e for e in ours if any(p.rule == scenario.rule for p in e.event.problems)]
    # `verify` cannot see what takes a CA or a private key, nor a hello that has no right answer.
    name = scenario.name.split("/")[1].replace("-", "").replace("hello", "clienthello", 1)
    named = [entry for entry in ours if name.endswith(entry.name.lower())]
    if not (flaws := flawed or named[-1:] or ours[-1:]):
        return "the double sent nothing"
    line = flaws[0].line
    later = [
        # Far more than an alert takes: it went on, with keys that the transcript does not have.
        "Finished" if isinstance(e.message, Unreadable) and len(e.message.data) > 50 else e.name
        for e in takewhile(lambda e: e.name != "CONNECTION_CLOSE", report.messages)
        if e.sender == side and e.line > line
    ]
    # What was on its way before the peer could read the flaw shows nothing.
    had_finished = any(entry.name == "Finished" and entry.line < line for entry in ours)
    if "after-data" in scenario.marks:
        signs = set()
    elif "late" in scenario.marks:
        signs = {"ApplicationData"}
    else:
        signs = {"ApplicationData", "ServerHelloDone", "Finished"}
    if side == "client" and had_finished:
        signs.discard("ApplicationData")
    went_on = [name for name in later if name in signs]
    return f"after line {line} the {side} sent {', '.join(went_on)}" if went_on else None


@click.command(help=__doc__)
@click.option("--only", type=click.Choice(list(COMMANDS)), multiple=True)
@click.option("--keep", type=click.Path(file_okay=False, exists=True, path_type=Path))
@click.option("--audit", is_flag=True, help="List each pass in which the peer went on.")
def main(only: tuple[str, ...], keep: Path | None, audit: bool) -> None:
    verdicts, doubtful = get_args(Verdict), list[str]()
    click.echo(f"| | {' | '.join(verdicts)} |")
    with tempfile.TemporaryDirectory() as built:
        for name in only or COMMANDS:
            saved = (keep or Path(built)) / f"{name}-transcripts"
            rows = check(name, Path(built), *(["--save", str(saved)] if audit else []))
            counts = Counter(row["result"] for row in rows)
            click.echo(f"| {name} | {' | '.join(str(counts[each]) for each in verdicts)} |")
            if keep:
                (keep / f"{name}.json").write_text(json.dumps(rows, indent=1))
            side = name.split("-")[1]
            doubtful += (f"{name}: {doubt}" for doubt in doubts(side, rows, saved)) if audit else ()
    if audit:
        click.echo("\n".join([*doubtful, f"{len(doubtful)} passes in which the peer went on"]))
        sys.exit(1 if doubtful else 0)


if __name__ == "__main__":
    main()
