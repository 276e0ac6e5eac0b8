"""Every figure in docs/benchmarks.md, with scapy's TLS layer and tshark beside us in the same run.

    python scripts/benchmark.py GOLDENS KEYS [--only SECTION]... [--beside CHECKOUT]

GOLDENS is a folder of transcripts, such as crypto/tls/testdata, and KEYS is what --key takes for
it. Times are the median of several runs, and of the whole process unless a label says otherwise.
"""

import compileall
import json
import os
import shutil
import socket
import ssl
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import bench_import
import check_libraries
import click

import tlsreplay
from tlsreplay.analysis.batch import Batch
from tlsreplay.analysis.verify import make_keyring
from tlsreplay.double.connection import converse
from tlsreplay.double.factory import make_factory
from tlsreplay.formats.folders import find_transcripts
from tlsreplay.formats.keylog import format_keylog
from tlsreplay.live.recording import in_memory

Rows = Iterator[tuple[str, str]]
Command = Sequence[str | Path]

HERE = Path(__file__).resolve().parent
TLSREPLAY = Path(sys.executable).with_name("tlsreplay")
MB = 1_000_000
GO_TESTS = (
    "^Test(HandshakeClient|HandshakeServer|ClientAuth$|ClientKeyUpdate$|FallbackSCSV$"
    "|HandshakClientSCTs$|Renegotiat(e|ionRejected)|ServerResumption)"
)


def output_of(command: Command, cwd: Path | None = None) -> str:
    return subprocess.run(command, capture_output=True, text=True, timeout=600, cwd=cwd).stdout


def seconds(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def race(*commands: Command, runs: int = 9, cwd: Path | None = None) -> list[float]:
    """The commands take turns, so that a busy moment slows them alike. The first turn warms up."""
    turns = [
        [seconds(lambda c=command: output_of(c, cwd)) for command in commands]  # type: ignore[misc]
        for _ in range(runs + 1)
    ]
    return [statistics.median(times) for times in zip(*turns[1:], strict=True)]


def peers(work: Path, goldens: Path, keys: Path) -> Rows:
    """The peers are handed the secrets. We recover them, and check far more."""
    batch = Batch(make_keyring([keys]))
    reports = batch.verify(find_transcripts([str(goldens)]).paths)
    analyses = [batch.analyse(r.path) for r in reports if r.path and r.status != "unreadable"]
    handed = [
        {
            "flows": [(flow.sender, flow.data.hex()) for flow in analysis.transcript.flows],
            "keylog": format_keylog(analysis.keylog),
        }
        for analysis in analyses
    ]
    (work / "handed.json").write_text(json.dumps(handed))
    one = next(a.report.path for a in analyses if a.report.version == "TLSv1.3") or ""
    output_of([TLSREPLAY, "export", goldens, "--key", keys, "-o", work / "all.pcapng"])
    output_of([TLSREPLAY, "export", one, "-o", work / "one.pcapng"])

    ours: Command = [TLSREPLAY, "verify", goldens, "--key", keys]
    scapy: Command = [sys.executable, HERE / "bench_scapy.py", work / "handed.json"]
    us, them, shark = race(ours, scapy, ["tshark", "-r", work / "all.pcapng"])
    verified = sum(report.status == "verified" for report in reports)
    yield f"verify {len(analyses)} files", f"{us:.2f} s, {verified} verified"
    yield (
        "scapy's TLS layer",
        f"{them:.2f} s, {them / us:.1f} times ours; {output_of(scapy).strip()}",
    )
    yield "tshark, one run over our export", f"{shark:.2f} s, {shark / us:.2f} times ours"
    us, shark = race([TLSREPLAY, "verify", one], ["tshark", "-r", work / "one.pcapng"], runs=31)
    yield "verify one file", f"{us:.3f} s, {us / shark:.2f} of tshark's {shark:.3f} s"


def scaling(work: Path, goldens: Path, keys: Path) -> Rows:
    for copy in range(10):
        shutil.copytree(goldens, work / "ten" / str(copy))
    verify: Command = [TLSREPLAY, "verify", "--jobs", "1", "--key", keys]
    one, ten = race([*verify, goldens], [*verify, work / "ten"], runs=3)
    yield "ten times the files, in one process", f"{ten:.2f} s, {ten / one:.1f} times the time"
    for size in (2, 20):
        client = make_factory("client", None, send=os.urandom(size * MB))
        server = make_factory("server", None, data="any")
        result, _ = converse(client.connection(), server.connection())
        tlsreplay.dump(result.transcript, work / f"{size}.txt")
    small, large = race([*verify, work / "2.txt"], [*verify, work / "20.txt"], runs=3)
    yield "ten times the payload, 2 MB to 20 MB", f"{large / small:.1f} times the time"
    launch: Command = [sys.executable, "-c", bench_import.LAUNCHER]
    memory = int(output_of([*launch, TLSREPLAY, "verify", work / "20.txt"]))
    yield "verify 20 MB of payload", f"{large:.2f} s, peak memory {memory / MB:.0f} MB"


def quic(work: Path, goldens: Path, keys: Path) -> Rows:
    """The download is a recording of ngtcp2, made through the relay. Needs its two programs."""
    one = HERE.parent / "transcripts" / "quic" / "ngtcp2-ngtcp2.txt"
    (work / "body").write_bytes(os.urandom(20 * MB))
    with tlsreplay.Client() as double, socket.socket(type=socket.SOCK_DGRAM) as free:
        pem = shutil.copy(double.peer_cert_file, work / "server.pem")
        free.bind(("127.0.0.1", 0))
        port = str(free.getsockname()[1])
    client = "gtlsclient -q --exit-on-all-streams-close 127.0.0.1 {port} https://localhost/body"
    record: Command = [TLSREPLAY, "record", work / "large.txt", "--udp", "--connect", port, "--"]
    with subprocess.Popen(["gtlsserver", "-q", "127.0.0.1", port, pem, pem], cwd=work) as server:
        try:
            output_of([*record, *client.split()])
        finally:
            server.kill()
    yield from _beside_tshark(
        work, {"one QUIC handshake": one, "a QUIC download": work / "large.txt"}
    )


def dtls(work: Path, goldens: Path, keys: Path) -> Rows:
    """The upload is between the built-in sides. All is DTLS 1.2, since tshark 4.0 opens no 1.3."""
    one = HERE.parent / "transcripts" / "dtls" / "recorded" / "dtls12-pion-srtp.txt"
    client = make_factory("client", None, dtls="1.2", send=os.urandom(20 * MB))
    server = make_factory("server", None, dtls="1.2", data="any")
    tlsreplay.dump(in_memory(client, server).transcript, work / "upload.txt")
    yield from _beside_tshark(
        work, {"one DTLS handshake": one, "a DTLS upload": work / "upload.txt"}
    )


def _beside_tshark(work: Path, transcripts: dict[str, Path]) -> Rows:
    for label, path in transcripts.items():
        report = json.loads(output_of([TLSREPLAY, "verify", "--json", path]))
        output_of([TLSREPLAY, "export", path, "-o", work / "datagrams.pcapng"])
        tshark: Command = ["tshark", "-r", work / "datagrams.pcapng"]
        us, shark = race([TLSREPLAY, "verify", path], tshark, runs=5)
        size = f"{sum(report['application_bytes'].values()) / MB:.0f} MB, {report['status']}"
        yield f"verify {label}", f"{size}: {us:.3f} s, {us / shark:.2f} of tshark's {shark:.3f} s"


def doubles(work: Path, goldens: Path, keys: Path) -> Rows:
    """Each server is a process of its own, with the same certificate and one ticket."""
    with tlsreplay.Client() as double:
        pem = shutil.copy(double.peer_cert_file, work / "server.pem")
        context = ssl.create_default_context(cafile=double.ca_file)
    context.set_ecdh_curve("X25519")
    ours: Command = [TLSREPLAY, "serve", "--cert", pem, "--cert-key", pem]
    theirs: Command = [sys.executable, HERE / "bench_ssl_server.py", pem]
    servers = [subprocess.Popen(c, stdout=subprocess.PIPE, text=True) for c in (ours, theirs)]
    try:
        ports = [int(s.stdout.readline().rpartition(":")[2]) for s in servers if s.stdout]
        turns = [[_handshake(context, port) for port in ports] for _ in range(300)]
    finally:
        for server in servers:
            server.kill()
            server.communicate()
    us, them = (1000 * statistics.median(times) for times in zip(*turns, strict=True))
    label = "a TLS 1.3 handshake with X25519 of Python's ssl client"
    yield label, f"{us:.2f} ms with serve, {us / them:.1f} times the {them:.2f} ms with ssl"

    def start() -> None:
        with tlsreplay.Server(HERE.parent / "transcripts" / "tls13-rsa-pss.txt") as server:
            server.address, server.client_context()

    later = [1000 * seconds(start) for _ in range(51)][1:]
    yield "start a double, make its client context, stop it", f"{statistics.median(later):.1f} ms"
    code = "import pytest, time; t = time.perf_counter(); import tlsreplay.pytest_plugin"
    code += "; print(time.perf_counter() - t)"
    loads = [float(output_of([sys.executable, "-c", code])) for _ in range(5)]
    yield "load the pytest plugin", f"{1000 * statistics.median(loads):.1f} ms"


def _handshake(context: ssl.SSLContext, port: int) -> float:
    with socket.create_connection(("127.0.0.1", port), 10) as raw:
        raw.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with context.wrap_socket(
            raw, server_hostname="localhost", do_handshake_on_connect=False
        ) as tls:
            taken = seconds(tls.do_handshake)
            tls.unwrap()
    time.sleep(0.01)  # the server reports on a connection once it has ended
    return taken


def shim(work: Path, goldens: Path, keys: Path) -> Rows:
    (taken,), count = _shim_times(work, HERE.parent)
    yield "regenerate Go's goldens, without compiling", f"{count} files in {taken:.1f} s"


def _shim_times(work: Path, *checkouts: Path) -> tuple[list[float], int]:
    """The time for each checkout, and how many files are written. Needs Go 1.26 on PATH."""
    subprocess.run(["go", "test", "-c", "-o", work / "tls.test", "crypto/tls"], check=True)
    # Go records only the goldens that fail, so each run starts with none.
    afresh = ["sh", "-c", 'rm -rf testdata && mkdir testdata && exec "$@"', "sh"]
    update = ["shim", "--", "./tls.test", "-update", "-test.run", GO_TESTS]
    times = race(*([*afresh, *_command_of(path), *update] for path in checkouts), runs=3, cwd=work)
    return times, len(list((work / "testdata").iterdir()))


def _command_of(checkout: Path) -> Command:
    return ["env", f"PYTHONPATH={checkout}", sys.executable, "-P", "-m", "tlsreplay"]


def comparison(work: Path, goldens: Path, keys: Path, other: Path) -> Rows:
    """This checkout and another take turns."""
    compileall.compile_dir(other / "tlsreplay", quiet=1)
    checkouts = HERE.parent, other
    us, them = race(*([*_command_of(path), "verify", goldens, "--key", keys] for path in checkouts))
    yield "verify the folder", f"{us:.3f} s, {them / us:.2f} times as fast as {them:.3f} s"
    (us, them), count = _shim_times(work, *checkouts)
    yield f"shim, {count} files", f"{us:.1f} s, {them / us:.2f} times as fast as {them:.1f} s"
    yield from bench_import.compare(work, other)
    yield _check_rates(work, checkouts)


def _check_rates(work: Path, checkouts: tuple[Path, Path]) -> tuple[str, str]:
    """Each has its own scenarios, so it counts those that are not skipped. Needs Go on PATH."""
    server = check_libraries.command_of("go-server", work)
    commands: list[Command] = [
        [*_command_of(path), "check", "server", "--json", "--", *server] for path in checkouts
    ]
    rows = (map(json.loads, output_of(command).splitlines()) for command in commands)
    counts = [sum(row["result"] != "skipped" for row in each) for each in rows]
    us, them = (n / taken for n, taken in zip(counts, race(*commands, runs=3), strict=True))
    return "check Go's server", f"{us:.0f} scenarios a second, {us / them:.2f} times {them:.0f}"


def check(work: Path, goldens: Path, keys: Path) -> Rows:
    """Needs Go 1.26 on PATH."""
    for side in "client", "server":
        peer = check_libraries.command_of(f"go-{side}", work)
        command: Command = [TLSREPLAY, "check", side, "--", *peer]
        summary = output_of(command).splitlines()[-1]
        [taken] = race(command, runs=3)
        yield f"check Go's {side}", f"{taken:.1f} s for {summary}"


def captures(work: Path, goldens: Path, keys: Path) -> Rows:
    yield from bench_import.measure(work)


SECTIONS = {
    section.__name__: section
    for section in (peers, scaling, dtls, quic, doubles, shim, check, captures)
}


@click.command(help=__doc__)
@click.argument("goldens", type=click.Path(exists=True, path_type=Path))
@click.argument("keys", type=click.Path(exists=True, path_type=Path))
@click.option("--only", type=click.Choice(list(SECTIONS)), multiple=True)
@click.option("--beside", type=click.Path(exists=True, resolve_path=True, path_type=Path))
def main(goldens: Path, keys: Path, only: tuple[str, ...], beside: Path | None) -> None:
    compileall.compile_dir(Path(tlsreplay.__file__).parent, quiet=1)  # as installing it would
    sections = [SECTIONS[name] for name in only or SECTIONS]
    if beside:
        sections.append(lambda work, goldens, keys: comparison(work, goldens, keys, beside))
    for section in sections:
        with tempfile.TemporaryDirectory() as work:
            for label, figure in section(Path(work), goldens, keys):
                click.echo(f"| {label} | {figure} |")


if __name__ == "__main__":
    main()
