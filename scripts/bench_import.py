"""How fast `tlsreplay import` reads large captures, and in how much memory.

    python scripts/bench_import.py [FOLDER]
    python scripts/bench_import.py [FOLDER] --beside CHECKOUT     short connections, in both trees

Each capture holds real TLS 1.3 connections, 50 open at a time, with their secrets embedded. Each
import is a process of its own, with its progress bar on a terminal. It needs 1.5 GB of disk.
"""

import argparse
import datetime
import os
import pty
import resource
import shutil
import ssl
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, count, zip_longest
from pathlib import Path
from statistics import median

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tlsreplay.formats.capture.files import CapturedConnection, write_capture
from tlsreplay.formats.capture.synthesis import connection
from tlsreplay.formats.transcript import Transcript
from tlsreplay.sides import CLIENT, SERVER, SIDES, Side, peer_of

MB = 1_000_000
OPEN_AT_ONCE, RUNS = 50, 5
# A process starts with its parent's peak memory as its own, so a small one stands between.
LAUNCHER = """
import os, subprocess, sys
child = subprocess.Popen(sys.argv[1:], stdout=subprocess.DEVNULL)
_, status, usage = os.wait4(child.pid, 0)
print(usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024))
sys.exit(os.waitstatus_to_exitcode(status))
"""


def measure(folder: Path) -> list[tuple[str, str]]:
    """Labels and figures. Works in `folder`, and leaves nothing there."""
    rows = []
    with tempfile.TemporaryDirectory(dir=folder) as name:
        work = Path(name)
        for size, response, selections in (
            (200, 250_000, [(), ("--sni", "*0.example")]),
            (50, 250_000, [()]),
            (10, 2_000, [()]),
        ):
            capture, packets, connections = _build(work, size * MB, response)
            os.sync()
            for selection in selections:
                runs = sorted(_import(capture, work / "out", selection) for _ in range(RUNS))
                seconds, memory, text = runs[RUNS // 2]
                which = "a tenth picked by --sni" if selection else "all written"
                label = f"import {size} MB, {connections:,} TLS connections, {which}"
                speed = f"{packets / seconds:,.0f} packets/s ({packets:,} in {seconds:.1f} s)"
                sizes = f"peak memory {memory / MB:.0f} MB, {text / MB:.0f} MB written"
                rows.append((label, f"{speed}, {sizes}"))
    return rows


def compare(folder: Path, other: Path) -> list[tuple[str, str]]:
    """Many short connections, imported by this checkout and by another in turn."""
    rows = []
    with tempfile.TemporaryDirectory(dir=folder) as name:
        work, trees = Path(name).resolve(), (Path(__file__).resolve().parent.parent, other)
        for size in (10, 50):
            capture, packets, connections = _build(work, size * MB, 2_000)
            runs = [[_times(tree, capture, work) for tree in trees] for _ in range(RUNS)]
            for index, clock in enumerate(("elapsed", "processor")):
                ours, theirs = (packets / median(run[i][index] for run in runs) for i in (0, 1))
                speeds = f"{ours:,.0f} packets/s, {ours / theirs:.2f} times {theirs:,.0f}"
                rows.append((f"import {connections:,} short connections, {clock} time", speeds))
    return rows


def _times(tree: Path, capture: Path, work: Path) -> tuple[float, float]:
    """Elapsed seconds, and those of the processor in all the import's processes."""
    command = [sys.executable, "-m", "tlsreplay", "import", str(capture), "-o", str(work / "out")]
    environment = os.environ | {"PYTHONPYCACHEPREFIX": str(work / "bytecode")}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    start, before = time.perf_counter(), resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run(command, cwd=tree, env=environment, stdout=subprocess.DEVNULL, check=True)
    elapsed, after = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN)
    shutil.rmtree(work / "out")
    os.sync()
    return elapsed, after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def _build(folder: Path, size: int, response: int) -> tuple[Path, int, int]:
    """A capture, and how many packets and connections it holds."""
    contexts, numbers = _contexts(folder), count()
    packets = written = 0

    def groups() -> Iterator[CapturedConnection]:
        nonlocal packets
        while written < size:
            indexes = [next(numbers) for _ in range(OPEN_AT_ONCE)]
            made = [_converse(contexts, f"host{i}.example", response) for i in indexes]
            each = (connection(t.flows, {}, i) for t, i in zip(made, indexes, strict=True))
            frames = list(filter(None, chain.from_iterable(zip_longest(*each))))
            packets += len(frames)
            yield CapturedConnection("", frames)
        yield CapturedConnection("", [(folder / "keylog").read_text()])

    path = folder / "capture.pcapng"
    with path.open("wb") as file:
        for piece in write_capture(groups()):
            written += file.write(piece)
    return path, packets, next(numbers)


def _contexts(folder: Path) -> dict[Side, ssl.SSLContext]:
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    name = x509.Name.from_rfc4514_string("CN=benchmark")
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now, now)
    pem, plain = serialization.Encoding.PEM, serialization.NoEncryption()
    (folder / "server.pem").write_bytes(
        builder.sign(key, hashes.SHA256()).public_bytes(pem)
        + key.private_bytes(pem, serialization.PrivateFormat.PKCS8, plain)
    )
    client = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    client.check_hostname, client.verify_mode = False, ssl.CERT_NONE
    (folder / "keylog").unlink(missing_ok=True)
    client.keylog_filename = str(folder / "keylog")
    server = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    server.load_cert_chain(folder / "server.pem")
    return {CLIENT: client, SERVER: server}


def _converse(contexts: dict[Side, ssl.SSLContext], host: str, response: int) -> Transcript:
    inbox = {side: ssl.MemoryBIO() for side in SIDES}
    outbox = ssl.MemoryBIO()
    peers = {
        CLIENT: contexts[CLIENT].wrap_bio(inbox[CLIENT], outbox, server_hostname=host),
        SERVER: contexts[SERVER].wrap_bio(inbox[SERVER], outbox, server_side=True),
    }
    chunks = []
    for side, size in zip(SIDES * 2, (0, 0, 300, response), strict=True):
        with suppress(ssl.SSLWantReadError):
            peers[side].do_handshake()
        if size:
            peers[side].write(bytes(size))
        data = outbox.read()
        inbox[peer_of(side)].write(data)
        chunks.append((side, data))
    return Transcript.from_chunks(chunks)


def _import(capture: Path, output: Path, selection: tuple[str, ...]) -> tuple[float, int, int]:
    """Seconds, bytes of peak memory and bytes written."""
    command = [sys.executable, "-m", "tlsreplay", "import", str(capture), "-o", str(output)]
    screen, terminal = pty.openpty()
    start = time.perf_counter()
    launcher = [sys.executable, "-c", LAUNCHER, *command, *selection]
    with subprocess.Popen(launcher, stdout=subprocess.PIPE, stderr=terminal) as child:
        os.close(terminal)
        shown = b""
        with suppress(OSError):  # how Linux ends a terminal's output
            while text := os.read(screen, 4096):
                shown += text
        memory = int(child.communicate()[0])
    seconds = time.perf_counter() - start
    os.close(screen)
    if child.returncode or b"100%" not in shown:
        raise RuntimeError(f"the import failed, or showed no progress: {shown[-500:]!r}")
    written = sum(path.stat().st_size for path in output.iterdir())
    shutil.rmtree(output)
    os.sync()  # or the next run would pay for that
    return seconds, memory, written


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", nargs="?", type=Path, default=Path(tempfile.gettempdir()))
    parser.add_argument("--beside", type=Path, metavar="CHECKOUT")
    options = parser.parse_args()
    figures = compare(options.folder, options.beside) if options.beside else measure(options.folder)
    for label, figure in figures:
        print(f"{label}: {figure}")
