"""Coverage-guided fuzzing of every parser, seeded from transcripts/. Needs `pip install atheris`.

    python scripts/fuzz.py conversation --seconds 600 --out fuzzing
    python scripts/fuzz.py conversation fuzzing/conversation-KeyError-psk-40     once more

A target may refuse its input with one of our own errors. Any other exception is a bug, and so
is an input that takes seconds.
"""

import argparse
import io
import sys
import tempfile
import time
import traceback
from base64 import encodebytes
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cache
from itertools import product
from multiprocessing import get_context
from pathlib import Path
from typing import NamedTuple

import atheris

sys.path.append(str(Path(__file__).resolve().parent.parent))  # for the tests' QUIC, which seals

with atheris.instrument_imports(include=["tlsreplay"]):
    from cryptography.hazmat.primitives import serialization

    from tests.support.quic_forger import LABELS, Quic
    from tlsreplay.analysis import certificates
    from tlsreplay.analysis.salvage import salvage
    from tlsreplay.analysis.verify import Analysis, analyse
    from tlsreplay.captures import tds, trial
    from tlsreplay.captures.logs.excerpts import runs_in
    from tlsreplay.captures.logs.text import search_text
    from tlsreplay.captures.scan import Scan
    from tlsreplay.captures.search import Found
    from tlsreplay.captures.secrets import KeyLogIndex
    from tlsreplay.captures.selection import Selection
    from tlsreplay.captures.udp.connection import UdpConnection
    from tlsreplay.captures.udp.tracker import UdpTracker
    from tlsreplay.crypto.publickeys import public_key_of
    from tlsreplay.double.connection import converse
    from tlsreplay.double.factory import DoubleFactory, make_factory
    from tlsreplay.double.faults.quic import Frames
    from tlsreplay.double.faults.table import parse_fault
    from tlsreplay.double.scenarios.quic import quic_scenarios
    from tlsreplay.endpoint.replay import replay
    from tlsreplay.errors import Error
    from tlsreplay.formats.capture import links, synthesis
    from tlsreplay.formats.capture.datagrams import UdpDatagram
    from tlsreplay.formats.capture.files import CapturedConnection, read_capture, write_capture
    from tlsreplay.formats.capture.packets import Dissector
    from tlsreplay.formats.capture.skipped import Skipped
    from tlsreplay.formats.keylog import KeyLogEntry, format_keylog, parse_keylog, parse_psk
    from tlsreplay.formats.store import dumps, load, loads
    from tlsreplay.formats.transcript import Transcript
    from tlsreplay.keyring.keyfiles import private_keys_in
    from tlsreplay.keyring.keyring import Keyring
    from tlsreplay.keyring.sources import KeyLog
    from tlsreplay.live.recording import in_memory
    from tlsreplay.pki import seeds
    from tlsreplay.pki.identity import pem
    from tlsreplay.protocol.conversation import Conversation
    from tlsreplay.regen.manifest import parse_manifest
    from tlsreplay.report.ladder import ladder
    from tlsreplay.report.page.data import page_data
    from tlsreplay.report.stable import stable_text
    from tlsreplay.sides import CLIENT, SERVER, SIDES, Side
    from tlsreplay.transport.cipher import RecordCiphers
    from tlsreplay.transport.dtls import reader  # noqa: F401 - or it would not be instrumented
    from tlsreplay.transport.protection import Plaintext
    from tlsreplay.transport.stream.reader import StreamReader
    from tlsreplay.transport.stream.records import Record
    from tlsreplay.wire import messages as m
    from tlsreplay.wire.codec import Context, DecodeError
    from tlsreplay.wire.registry import HANDSHAKE, SSL3, TLS10, TLS12, TLS13

ROOT = Path(__file__).resolve().parent.parent
TRANSCRIPTS = ROOT / "transcripts"
SLOW_SECONDS = 5
SEPARATOR = b"<next>"  # between the flows, or the records, of one input
CONTEXTS = [
    Context(*parts)
    for parts in product(
        (SSL3, TLS10, TLS12, TLS13), ("", "RSA", "DHE", "ECDHE"), (False, True), (False, True)
    )
]


class Target(NamedTuple):
    run: Callable[[bytes], object]
    seeds: Callable[[], Iterable[bytes]]


@cache
def recordings() -> list[Analysis]:
    return [analyse(load(path)) for path in sorted(TRANSCRIPTS.glob("*.txt"))]


def texts() -> Iterator[bytes]:
    for analysis in recordings():
        text = dumps(analysis.transcript).encode()
        yield from (text[:2000], b"# title\r\n" + text[:800].replace(b"  ", b" ") + b"\n*\n")


def transcript(data: bytes) -> None:
    read = loads(data)
    assert loads(dumps(read)) == read


def keylog(data: bytes) -> None:
    """A key log, or the value of --psk."""
    with suppress(Error):
        parse_psk(data.decode(errors="replace"))
    entries = parse_keylog(data).entries
    again = parse_keylog(format_keylog(entries).encode())
    assert (set(again.entries), again.damaged) == (set(entries), [])


def keylogs() -> Iterator[bytes]:
    yield b"client1:0a1b2c3d"
    yield from map(Path.read_bytes, TRANSCRIPTS.rglob("*.keylog"))


def manifest(data: bytes) -> None:
    """A manifest, or the value of --fault."""
    for side in SIDES:
        with suppress(Error):
            parse_fault(data.decode(errors="replace"), side)
    parse_manifest(data, "manifest.toml")


def manifests() -> Iterator[bytes]:
    yield from (b"corrupt:Finished", b"alert:Certificate:unknown_ca", b"drop:ServerHello")
    yield from (b"fragment:7", b"omit-extension:43", b"cert:expired", b"no-close-notify")
    for path in TRANSCRIPTS.rglob("manifest.toml"):
        head, *cases = path.read_bytes().split(b"[[case]]")
        yield from (b"[[case]]".join([head, *cases[i : i + 2]]) for i in range(len(cases)))


def keys(data: bytes) -> None:
    """A file of private keys, or a certificate."""
    with suppress(Error):
        private_keys_in([data], "key")
    certificates.describe(data)
    public_key_of(data)


def key_seeds() -> Iterator[bytes]:
    for analysis in recordings():
        for entry in analysis.report.messages:
            if isinstance(entry.message, m.Certificate):
                yield from (item.cert_data for item in entry.message.certificate_list)
    for kind, curve in ("RSA", ""), ("ECDSA", "SECP256R1"), ("Ed25519", ""):
        der = seeds.private_key("fuzz", "key", kind, curve).private_bytes(
            serialization.Encoding.DER,
            serialization.PrivateFormat.PKCS8,
            serialization.NoEncryption(),
        )
        yield from (der, pem("PRIVATE KEY", der).encode(), f'fromHex("{der.hex()}")'.encode())


def message(data: bytes) -> None:
    """A context, a handshake type, and a body."""
    if len(data) < 2:
        return
    raw = data[1:2] + (len(data) - 2).to_bytes(3) + data[2:]
    with suppress(DecodeError):
        decoded = m.decode(HANDSHAKE, raw, CONTEXTS[data[0] % len(CONTEXTS)])
        assert decoded.encode() == raw
        assert decoded.layout().end == len(raw)


def messages() -> Iterator[bytes]:
    for analysis in recordings():
        context = analysis.conversation.first.context
        index = CONTEXTS.index(context) if context in CONTEXTS else 0
        for entry in analysis.report.messages:
            if isinstance(entry.message, m.HandshakeMessage):
                yield bytes([index, entry.message.msg_type]) + entry.message.write()


def _chunks(data: bytes) -> Iterator[tuple[Side, bytes]]:
    return ((SIDES[part[0] % 2], part[1:]) for part in data.split(SEPARATOR) if part)


def _judge(chunks: Iterable[tuple[Side, bytes]], like: Analysis) -> None:
    analysis = analyse(Transcript.from_chunks(chunks, like.transcript.keylog))
    report = analysis.report
    assert report.status == "verified" or report.findings[0].level != "note"
    if (report.status, report.outcome) == ("verified", "completed"):
        assert report.finished >= 2
    if report.status != "unreadable":
        for side in SIDES:
            replay(analysis, side)


def conversation(data: bytes) -> None:
    """Whose key log to use, and then flows."""
    if data:
        _judge(_chunks(data[1:]), recordings()[data[0] % len(recordings())])


def conversations() -> Iterator[bytes]:
    for index, analysis in enumerate(recordings()):
        flows = analysis.transcript.flows
        yield bytes([index]) + SEPARATOR.join(
            bytes([SIDES.index(flow.sender)]) + flow.data for flow in flows
        )


def plaintext(data: bytes) -> None:
    """Whose key log to use, and then records, which are sealed here to get past the MAC."""
    if not data:
        return
    like = recordings()[data[0] % len(recordings())]
    sealing = Conversation(Keyring(KeyLog(like.transcript.keylog, own=True)))
    receivers = {side: StreamReader(sealing, side) for side in SIDES}
    chunks, ciphers = [], RecordCiphers()
    for sender, content in _chunks(data[1:]):
        if not 0 < len(content) < 1 << 14:
            continue
        plain = Plaintext(content[0], min(sealing.handshake.version or TLS10, TLS12), content[1:])
        record = Record(*plain[:3])
        kind = m.ChangeCipherSpec() if content[0] == 20 else m.Finished()
        if (keys := sealing.sending_keys(sender, kind)) and (sealer := ciphers[keys].sealer()):
            record = sealer.seal(sealer.choose(plain, bytes))
        chunks.append((sender, record.encode()))
        list(receivers[sender].feed(record.encode()))
    _judge(chunks, like)


def plaintexts() -> Iterator[bytes]:
    for index, analysis in enumerate(recordings()):
        yield bytes([index]) + SEPARATOR.join(
            bytes([SIDES.index(e.sender), e.message.content_type]) + e.message.encode()
            for e in analysis.report.messages
        )


@cache
def quic_recordings() -> list[Analysis]:
    return [analyse(load(path)) for path in sorted(TRANSCRIPTS.glob("quic/*.txt"))]


def quic(data: bytes) -> None:
    """Whose key log to use, and then datagrams, which are verified, shown and imported."""
    if data:
        like = quic_recordings()[data[0] % len(quic_recordings())]
        _judge_quic(list(_chunks(data[1:])), like.transcript.keylog)


def _judge_quic(flows: list[tuple[Side, bytes]], keylog: Iterable[KeyLogEntry]) -> None:
    transcript = Transcript.from_datagrams([flow for flow in flows if flow[1]], keylog)
    analysis = analyse(transcript)
    report = analysis.report
    assert report.status == "verified" or report.findings[0].level != "note"
    if (report.status, report.outcome) == ("verified", "completed"):
        assert report.finished >= 2
    if report.status != "unreadable":
        page_data(analysis), ladder(report), stable_text(report)
    found: list[UdpConnection] = []
    tracker = UdpTracker(found.append, KeyLogIndex(keylog))
    for number, flow in enumerate(transcript.flows):
        ends = [b"client" + bytes([number // 6]), b"server"][:: 1 if flow.sender == CLIENT else -1]
        tracker.add(UdpDatagram(number, ends[0], ends[1], flow.data))
    tracker.finish()
    for connection in found:
        connection.hello()


def quic_datagrams() -> Iterator[bytes]:
    for index, analysis in enumerate(quic_recordings()):
        flows = analysis.transcript.flows
        yield bytes([index]) + SEPARATOR.join(
            bytes([SIDES.index(flow.sender)]) + flow.data for flow in flows
        )


def quic_frames(data: bytes) -> None:
    """Whose key log to use, and then the level, key updates and frames of packets to be sealed."""
    if not data:
        return
    keylog = quic_recordings()[data[0] % len(quic_recordings())].transcript.keylog
    sealer = Quic()
    secrets = {entry.label: entry.secret for entry in keylog}
    for side, level in sealer.secrets:
        label = LABELS[level].format(side.upper())
        sealer.secrets[side, level] = secrets.get(label, bytes(32))
    sealer.first_id = sealer.ids["client"] = sealer.ids["server"] = bytes(8)
    for sender, content in _chunks(data[1:]):
        if 0 < len(content) < 1 << 14:
            sealer.send(sender, content[0] % 4, content[1:], updates=content[0] >> 6)
    _judge_quic(sealer.flows, keylog)


def quic_frame_seeds() -> Iterator[bytes]:
    levels = "Initial packet", "0-RTT packet", "Handshake packet", "1-RTT packet"
    for index, analysis in enumerate(quic_recordings()):
        if analysis.report.cipher_suite == "TLS_AES_128_GCM_SHA256":  # the sealer's
            yield bytes([index]) + SEPARATOR.join(
                bytes([SIDES.index(entry.sender), levels.index(entry.name)])
                + entry.message.encode()[entry.event.fragments[0].record.packet_header :]
                for entry in analysis.report.messages
                if entry.name in levels and not entry.is_undecrypted
            )


def double(data: bytes) -> None:
    """A damaged transcript, played from each side against a built-in peer and against itself."""
    if not data:
        return
    like = recordings()[data[0] % len(recordings())]
    transcript = Transcript.from_chunks(_chunks(data[1:]), like.transcript.keylog)
    for scripted in (["client"], ["server"], SIDES):
        with suppress(Error):
            client, server = (
                make_factory(side, transcript if side in scripted else None) for side in SIDES
            )
            converse(client.connection(), server.connection())


@cache
def dtls_recordings() -> list[Transcript]:
    return [load(path) for path in sorted((TRANSCRIPTS / "dtls").rglob("*.txt"))]


def dtls(data: bytes) -> None:
    """Whose key log to use, and then datagrams."""
    if not data:
        return
    like = dtls_recordings()[data[0] % len(dtls_recordings())]
    report = analyse(Transcript.from_datagrams(_chunks(data[1:]), like.keylog)).report
    assert report.status == "verified" or report.findings[0].level != "note"
    if (report.status, report.outcome) == ("verified", "completed"):
        assert report.finished >= 2
    starts = {(entry.sender, entry.event.stream_offset(0)) for entry in report.messages}
    assert len(starts) == len(report.messages)
    ladder(report)


def dtls_conversations() -> Iterator[bytes]:
    for index, like in enumerate(dtls_recordings()):
        yield bytes([index]) + SEPARATOR.join(
            bytes([SIDES.index(flow.sender)]) + flow.data for flow in like.flows
        )


def dtls_double(data: bytes) -> None:
    """A seeded side, and then its peer's datagrams. An empty one stands for a timeout."""
    if data:
        connection = _dtls_sides(data[0] >> 1)[data[0] & 1].connection()
        for datagram in b"", *data[1:].split(SEPARATOR):
            connection.exchange(datagram)
        assert connection.close().report.status


def _dtls_sides(choice: int) -> list[DoubleFactory]:
    options = {"dtls": ("1.2", "1.3")[choice & 1], "retry": bool(choice & 2), "seed": "fuzz"}
    return [make_factory(side, None, **options, client_auth=bool(choice & 4)) for side in SIDES]


def dtls_peers() -> Iterator[bytes]:
    for choice in range(8):
        flows = in_memory(*_dtls_sides(choice)).transcript.flows
        for index, side in enumerate(SIDES):
            theirs = (flow.data for flow in flows if flow.sender != side)
            yield bytes([choice << 1 | index]) + SEPARATOR.join(theirs)


_QUIC_PLACES = {
    CLIENT: ("ClientHello", "Finished", "ApplicationData"),
    SERVER: ("ServerHello", "Finished", "NewSessionTicket", "ApplicationData", "Retry"),
}
_QUIC_FAULTS = "frames:{}:{}", "insert:{}:record-22={}", "insert:{}:raw={}", "packet:{}:{}"


def quic_double(data: bytes) -> None:
    """Two seeded sides. One adds frames, CRYPTO data or datagrams, as their first bytes say."""
    if len(data) < 2:
        return
    sender, faults = SIDES[data[0] & 1], []
    for part in filter(None, data[1:].split(SEPARATOR)[:6]):
        places = _QUIC_PLACES[sender]
        message, fault = places[part[0] % len(places)], _QUIC_FAULTS[part[0] // 8 % 4]
        faults.append(fault.format(message, part[1:].hex()))
    assert analyse(_quic_conversation(data[0] >> 1, {sender: faults})).report.status


def _quic_conversation(choice: int, faults: dict[Side, list[str]]) -> Transcript:
    options = {"quic": True, "seed": "fuzz", "validate_address": bool(choice & 1)}
    options |= {"alpn": "h3"} if choice & 2 else {}
    options |= {"then": "key-update"} if choice & 4 else {}
    sides = (make_factory(side, None, **options, faults=faults.get(side)) for side in SIDES)
    return in_memory(*sides).transcript


def quic_additions() -> Iterator[bytes]:
    for scenario in quic_scenarios():
        for fault in (each for each in scenario.faults if isinstance(each, Frames)):
            place = _QUIC_PLACES[scenario.side].index(fault.message or "")
            yield (
                bytes([SIDES.index(scenario.side) | len(fault.added) % 8 << 1, place]) + fault.added
            )
    for flow in _quic_conversation(1, {}).flows:
        yield bytes([SIDES.index(flow.sender) | 2, 16]) + flow.data


def _try_secrets(number: int, found: Found) -> None:
    assert all(data for _, data in found.flows)
    if found.sample and found.random:
        for like in recordings()[::9]:
            secrets = {entry.label: entry.secret for entry in like.transcript.keylog}
            trial.all_open(found.sample, found.random, secrets)


def capture(data: bytes) -> None:
    scan = Scan(Selection(), KeyLogIndex(()), _try_secrets)
    scan.read(read_capture(io.BufferedReader(io.BytesIO(data)), "fuzz.pcapng"))


def captures() -> Iterator[bytes]:
    for analysis in recordings()[::6]:
        secrets = {0: format_keylog(analysis.keylog)}
        parts = list(synthesis.connection(analysis.transcript.flows, secrets, 0))
        yield b"".join(write_capture([CapturedConnection("", parts)]))
        sent = (part for part in parts if isinstance(part, bytes))
        header = bytes.fromhex("a1b2c3d4 00020004 00000000 00000000 00040000 00000001")
        yield header + b"".join(bytes(8) + len(part).to_bytes(4) * 2 + part for part in sent)


def frame(data: bytes) -> None:
    """A link type, and a frame."""
    Dissector(Skipped()).packet(1, int.from_bytes(data[:2]), data[2:], len(data))


def frames() -> Iterator[bytes]:
    ip = bytes.fromhex("4500 0000 0000 0000 4011 0000 c0000201 c0000202")
    for link_type in range(300):
        yield link_type.to_bytes(2) + bytes(12) + b"\x08\0" + ip + bytes(60)
    for port in links.UDP_TUNNELS:
        yield (101).to_bytes(2) + ip + port.to_bytes(4) + bytes(4) + b"\x08" + bytes(60)


def in_tds(data: bytes) -> None:
    flows = [(SIDES.index(sender), part) for sender, part in _chunks(data)]
    assert sum(len(part) for _, part in tds.unwrapped(flows)) <= len(data)


def tds_conversations() -> Iterator[bytes]:
    for analysis in recordings()[::6]:
        yield SEPARATOR.join(
            bytes([SIDES.index(flow.sender), 0x12, 1])
            + (8 + len(flow.data)).to_bytes(2)
            + b"\0\0\1\0"
            + flow.data
            for flow in analysis.transcript.flows
        )


def log(data: bytes) -> None:
    search_text(data, "fuzz.log", Selection(), KeyLogIndex(()), _try_secrets)


def logs() -> Iterator[bytes]:
    for path in sorted((ROOT / "tests" / "captures" / "logs").glob("*.log")):
        text = path.read_bytes()
        yield from (text[start : start + 4000] for start in range(0, len(text), 3000))
    flows = [flow.data for flow in recordings()[0].transcript.flows]
    yield from (flows[0], flows[0][5:], b"".join(flows), b"".join(flows).hex().encode())
    yield b"Follow: tcp,raw\n" + b"\n\t".join(data.hex().encode() for data in flows)
    yield b"peers:\n" + b"".join(b"peer: 0\ndata: !!binary |\n" + encodebytes(d) for d in flows)
    yield b"00000000  16 03 01 00 40 01 00 00  3c 03 03 00 00 00 00 00\n*\n00000040\n"
    yield b"read from 0x01 [0x02] (5 bytes => 5 (0x5))\n0000 - 16 03 03\n0005 - <SPACES/NULS>\n"
    hello = dtls_recordings()[0].flows[0].data
    rows = (f"{at:04x} - {hello[at : at + 16].hex(' ')}\n" for at in range(0, len(hello), 16))
    size = len(hello)
    yield f"write to 0x01 [0x02] ({size} bytes => {size} (0x0))\n{''.join(rows)}".encode() * 2


TARGETS = {
    "transcript": Target(transcript, texts),
    "excerpt": Target(lambda data: salvage(runs_in(data)), lambda: [*texts(), *logs()]),
    "keylog": Target(keylog, keylogs),
    "manifest": Target(manifest, manifests),
    "keys": Target(keys, key_seeds),
    "message": Target(message, messages),
    "conversation": Target(conversation, conversations),
    "plaintext": Target(plaintext, plaintexts),
    "quic": Target(quic, quic_datagrams),
    "quic-frames": Target(quic_frames, quic_frame_seeds),
    "quic-double": Target(quic_double, quic_additions),
    "double": Target(double, conversations),
    "dtls": Target(dtls, dtls_conversations),
    "dtls-double": Target(dtls_double, dtls_peers),
    "capture": Target(capture, captures),
    "frame": Target(frame, frames),
    "tds": Target(in_tds, tds_conversations),
    "log": Target(log, logs),
}


def attempt(target: Target, data: bytes) -> None:
    start = time.process_time()
    with suppress(Error):
        target.run(data)
    assert time.process_time() - start < SLOW_SECONDS, "slow"


def fuzz(target: Target, corpus: Path, seconds: int) -> None:
    """Keep the first input that fails at each place in the code, and go on."""

    def run(data: bytes) -> None:
        try:
            attempt(target, data)
        except Exception as error:
            frames = traceback.extract_tb(error.__traceback__)
            last = [frame for frame in frames if frame.filename.startswith(str(ROOT))][-1]
            place = f"{type(error).__name__}-{Path(last.filename).stem}-{last.lineno}"
            if not (saved := Path(f"{corpus}.{place}")).exists():
                saved.write_bytes(data)
                traceback.print_exception(error)

    flags = [f"-max_total_time={seconds}", "-timeout=30", f"-artifact_prefix={corpus}."]
    atheris.Setup([sys.argv[0], str(corpus), *flags], run)
    atheris.Fuzz()


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("target", choices=TARGETS)
    parser.add_argument("inputs", nargs="*", type=Path, help="saved inputs to run again")
    parser.add_argument("--seconds", type=int, default=60)
    parser.add_argument("--out", type=Path, help="a folder for the corpus and for failing inputs")
    options = parser.parse_args()
    target = TARGETS[options.target]
    if options.inputs:
        for path in options.inputs:
            attempt(target, path.read_bytes())
        return 0

    out = options.out or Path(tempfile.mkdtemp(prefix="tlsreplay-fuzz-"))
    corpus = out / options.target
    corpus.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(dict.fromkeys(target.seeds())):
        (corpus / f"seed-{number}").write_bytes(seed)
    # libFuzzer ends by exiting, so it gets a process of its own.
    fuzzer = get_context("fork").Process(target=fuzz, args=(target, corpus, options.seconds))
    fuzzer.start()
    fuzzer.join()
    failures = sorted(out.glob(f"{options.target}.*"))
    print(f"{len(failures)} failing inputs", *failures, sep="\n")
    return 1 if failures or fuzzer.exitcode else 0


if __name__ == "__main__":
    sys.exit(main())
