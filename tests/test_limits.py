"""Each limit, passed in a process that is capped at 1 GiB and 60 s of processor time.

The slow ones are passed at their real size only with --thorough. Those on logs, nested headers,
warnings and UDP_BYTES are passed in the tests of their readers.
"""

import json
import os
import resource
import struct
import zlib
from functools import cache

import brotli
import pytest
import zstandard

import tlsreplay
from tests.support import ROOT, TRANSCRIPTS, call, run
from tests.support import capture_support as capture
from tests.support import quic_forger as q
from tests.support.capabilities import linux_only
from tests.support.dtls_forger import DTLS12, DtlsForger
from tests.support.forger import TLS12, TLS13, C, Forger, S, u16, vec
from tests.support.quic_forger import Quic
from tlsreplay import limits

pytestmark = linux_only  # other systems do not enforce a cap on address space

MIB = limits.MIB
MEMORY, CPU_SECONDS = 1024 * MIB, 60
HEADER = b">>> Flow 1 (client to server)\n"
ROW = b"00000000  " + b"00 " * 16 + b"\n"


def capped(*arguments):
    def cap():
        resource.setrlimit(resource.RLIMIT_AS, (MEMORY, MEMORY))
        resource.setrlimit(resource.RLIMIT_CPU, (CPU_SECONDS, CPU_SECONDS))

    return run(*arguments, preexec_fn=cap, timeout=600)


def assert_refused(path, status, reason, *options, runner=capped):
    report = json.loads(runner("verify", "--json", path, *options).stdout)
    assert report["status"] == status
    assert any(reason in finding["message"] for finding in report["findings"]), report


@pytest.fixture
def path(tmp_path):
    """Removed at once, because pytest would keep it and it may be large."""
    yield tmp_path / "flow.txt"
    for file in tmp_path.rglob("*.txt"):
        file.unlink()


@pytest.fixture(params=["lowered", pytest.param("real", marks=pytest.mark.thorough)])
def pass_limit(request, monkeypatch, path):
    """For the limits that take many seconds to reach. `write` makes a file that is past one."""

    def pass_limit(name, write, status, unit):
        if request.param == "lowered":
            monkeypatch.setattr(limits, name, 50)
        limit = getattr(limits, name)
        write(limit)
        runner = call if request.param == "lowered" else capped
        assert_refused(path, status, f"{limit} {unit}", runner=runner)

    return pass_limit


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (lambda: HEADER + b"\n" * limits.LINES, f"{limits.LINES} lines"),
        (lambda: HEADER + b"0" * 50 * MIB, f"{limits.LINE_BYTES} bytes"),
        (lambda: HEADER + ROW + b"*\nfffffff0\n", "expand past the limit of 32 MiB"),
        (lambda: (HEADER + ROW + b"*\n00100000\n") * 9999, "expand past the limit of 32 MiB"),
    ],
    ids=["lines", "line length", "one star", "many stars"],
)
def test_text(path, text, reason):
    path.write_bytes(text())
    assert_refused(path, "unreadable", reason)


def test_number_of_flows(path, pass_limit):
    def write(limit):
        path.write_bytes((HEADER + b"00000000  16\n") * (limit + 1))

    pass_limit("FLOWS", write, "unreadable", "flows")


def test_file_size(path):
    path.write_bytes(HEADER)
    os.truncate(path, 4 * MEMORY)
    assert_refused(path, "unreadable", "over the limit of 256 MiB")


def test_an_endless_file():
    assert_refused("/dev/zero", "unreadable", "over the limit of 256 MiB")


def test_message_size(path):
    chunks = [(C, b"\x16\3\1" + vec(2, b"\1\xff\xff\xff" + bytes(100)))]
    tlsreplay.dump(tlsreplay.Transcript.from_chunks(chunks), path)
    assert_refused(path, "failed", f"over the limit of {limits.MESSAGE_BYTES}")


def test_number_of_records(path, pass_limit):
    def write(limit):
        def flood(forger):
            forger.raw(S, b"\x15\3\3\0\2\1\x70" * limit)
            forger.stop()

        tlsreplay.dump(Forger(TLS12, {"server ServerHello": {"after": flood}}).transcript(), path)

    pass_limit("MESSAGES", write, "partial", "records or messages")


def test_number_of_handshakes(path, pass_limit):
    def write(limit):
        def renegotiate(forger):
            for _ in range(limit + 1):
                forger.tls12(resume=forger)

        forger = Forger(TLS12, {"server ApplicationData": {"after": renegotiate}})
        tlsreplay.dump(forger.transcript(), path)

    pass_limit("HANDSHAKES", write, "partial", "handshakes")


def dtls_flood(path, send):
    def flood(forger, body):
        send(forger)
        forger.stop()

    tlsreplay.dump(DtlsForger(DTLS12, {"server Certificate": flood}).transcript(), path)


def fragments_of_a_mebibyte(places):
    """Each is one byte long, at the given message_seq and offset."""
    head = b"\x0b" + MIB.to_bytes(3)
    return b"".join(head + u16(seq) + offset.to_bytes(3) + vec(3, b"x") for seq, offset in places)


@pytest.mark.parametrize(
    ("place", "reason"),
    [
        (lambda n: (2, 2 * n + 1), "fragments that wait for a gap"),
        (lambda n: (3 + n, MIB - 1), "messages that wait for earlier ones"),
    ],
    ids=["gaps in one message", "messages"],
)
def test_dtls_fragments_that_never_add_up(path, place, reason):
    def send(forger):
        for start in range(0, 2 * limits.WAITING_FRAGMENTS, 512):
            forger.record(S, 22, fragments_of_a_mebibyte(map(place, range(start, start + 512))))

    dtls_flood(path, send)
    assert_refused(path, "partial", reason)


def test_dtls_records_whose_keys_never_come(path):
    record = b"\x17\xfe\xfd\0\1" + bytes(6) + vec(2, bytes(30))
    dtls_flood(path, lambda forger: forger.flows.extend([(S, record * 1000)] * 5))
    assert_refused(path, "partial", f"limit of {limits.WAITING_FRAGMENTS} records")


def test_number_of_dtls_records(path, pass_limit):
    def write(limit):
        def send(forger):
            for _ in range(limit // 1000 + 1):
                forger.record(S, 22, fragments_of_a_mebibyte([(2, 0)] * 1000))

        dtls_flood(path, send)

    pass_limit("MESSAGES", write, "partial", "records or fragments")


def test_quic_frames_that_never_add_up(path):
    quic = Quic().client_hello().server_hello()
    for start in range(0, 2 * limits.WAITING_FRAGMENTS, 512):
        offsets = (2 * n + 1 for n in range(start, start + 512))
        quic.send(S, q.HANDSHAKE, b"".join(q.crypto(offset, b"x") for offset in offsets))
    tlsreplay.dump(quic.send(S, q.HANDSHAKE, q.crypto(2**61, b"x")).transcript(), path)
    assert_refused(path, "partial", f"limit of {limits.WAITING_FRAGMENTS} fragments")


def test_number_of_quic_frames(path, pass_limit):
    def write(limit):
        quic = Quic().handshake()
        for _ in range(limit // 1000 + 1):
            quic.send(C, q.DATA, q.PING * 1000)
        tlsreplay.dump(quic.transcript(), path)

    pass_limit("QUIC_FRAMES", write, "partial", "frames and ACK ranges")


def test_quic_packets_that_do_not_open(path, pass_limit):
    """Wherever the connection id comes again, a packet may end, and so is tried once more."""

    def write(limit):
        quic = Quic().connect()
        quic.flows += [(C, (b"\x40" + quic.ids[S]) * 130)] * (limit // 100 + 1)
        tlsreplay.dump(quic.transcript(), path)

    pass_limit("QUIC_FAILED_OPENS", write, "partial", "tries to open")


def test_a_quic_client_that_begins_again_and_again(path):
    flows = [Quic().client_hello().flows[0] for _ in range(2 * limits.QUIC_LOOKAHEAD)]
    tlsreplay.dump(tlsreplay.Transcript.from_datagrams(flows), path)
    findings = json.loads(capped("verify", "--json", path).stdout)["findings"]
    assert (findings[0]["level"], findings[0]["flow"]) == ("unchecked", limits.QUIC_ATTEMPTS + 1)


def zlib_bomb():
    """zlib shrinks by a thousand at best, and a larger message would pass another limit first."""
    mebibytes = 900
    # After a full flush the compressor starts afresh, so one block can stand for each mebibyte.
    compressor = zlib.compressobj(wbits=-zlib.MAX_WBITS)
    block = compressor.compress(bytes(MIB)) + compressor.flush(zlib.Z_FULL_FLUSH)
    adler32_of_zeros = u16(mebibytes * MIB % 65521) + u16(1)
    return b"\x78\x9c" + block * mebibytes + compressor.flush() + adler32_of_zeros


@cache
def bomb(algorithm):
    """Twice the memory cap of zeros, or as near to that as the algorithm comes."""
    if algorithm == 1:
        return zlib_bomb()
    if algorithm == 2:
        compressor = brotli.Compressor(quality=1)
        more, finish = compressor.process, compressor.finish
    else:
        compressor = zstandard.ZstdCompressor().compressobj()
        more, finish = compressor.compress, compressor.flush
    return b"".join(more(bytes(MIB)) for _ in range(2 * MEMORY // MIB)) + finish()


@pytest.mark.parametrize(
    ("algorithm", "declared", "status", "reason"),
    [
        *((code, 1000, "failed", "decompress to the declared 1000") for code in (1, 2, 3)),
        (3, 0xFFFFFF, "partial", f"over the limit of {limits.DECOMPRESSED_BYTES}"),
    ],
)
@pytest.mark.thorough
def test_decompression(path, algorithm, declared, status, reason):
    def compressed(forger):
        body = u16(algorithm) + declared.to_bytes(3) + vec(3, bomb(algorithm))
        message = b"\x19" + vec(3, body)
        for start in range(0, len(message), 16000):
            forger.record(S, 22, message[start : start + 16000])
        forger.stop()

    lies = {
        "client ClientHello": {"set": {27: vec(1, u16(algorithm))}},
        "server EncryptedExtensions": {"after": compressed},
    }
    tlsreplay.dump(Forger(TLS13, lies).transcript(), path)
    assert_refused(path, status, reason)


def der(tag, *parts):
    return bytes([tag, 0x82]) + vec(2, b"".join(parts))


@pytest.mark.parametrize(("modulus", "exponent"), [(8000, 3), (2048, 2000)])
def test_rsa_size(path, modulus, exponent):
    numbers = der(0x30, der(2, b"\x7f" * modulus), der(2, b"\1" * exponent))
    algorithm = der(0x30, der(6, bytes.fromhex("2a864886f70d010101")))
    fields = *[der(5)] * 5, der(0x30, algorithm, der(3, b"\0", numbers))
    lies = {"server Certificate": {"chain": [der(0x30, der(0x30, *fields))]}}
    tlsreplay.dump(Forger(TLS12, lies, key="rsa").transcript(), path)
    assert_refused(path, "partial", f"over the limit of {limits.RSA_BITS} bits")


def test_dh_size(path):
    """Only a client has to compute with the server's prime."""

    def enlarge(message):
        if message.name == "ServerKeyExchange":
            return message.replace(dh=message.dh.replace(p=b"\xff" * 60_000))
        return None

    suite = "TLS_DHE_RSA_WITH_AES_128_GCM_SHA256"
    with tlsreplay.Server(cipher=suite, faults=[enlarge]) as server:
        address = "{}:{}".format(*server.address)
        result = capped("connect", address, "--cipher", suite, "--record", path)
    assert result.returncode == 1
    assert f"over the limit of {limits.DH_BITS}" in result.stdout


@pytest.mark.thorough
def test_key_log_candidates(path):
    transcript = tlsreplay.load(TRANSCRIPTS / "tls12-ecdhe-chacha20.txt")
    random = transcript.keylog[0].client_random.hex()
    tlsreplay.dump(tlsreplay.Transcript(transcript.flows), path)
    log = path.with_name("keys.txt")
    lines = [f"CLIENT_RANDOM {random} {n:096x}\n" for n in range(limits.KEYLOG_CANDIDATES)]
    log.write_text("".join(lines))
    assert_refused(path, "partial", "is not among those given", "--keylog", log)
    log.write_text("".join(lines) + f"CLIENT_RANDOM {random} {'f' * 96}\n")
    assert_refused(path, "partial", f"limit of {limits.KEYLOG_CANDIDATES}", "--keylog", log)


def test_capture_block_size(path):
    path.write_bytes(capture.pcapng([]) + struct.pack("<II", 6, 0xFFFFFFF0) + bytes(100))
    result = capped("import", path, "-o", path.parent / "out")
    assert result.returncode == 1 and "over the limit of 64 MiB" in result.stderr


@pytest.mark.thorough
def test_size_of_a_captured_connection(path):
    opening = capture.chunks_of(tlsreplay.load(TRANSCRIPTS / "tls13-aes128-gcm.txt"))
    flood = (b"\x17\3\3" + vec(2, bytes(1 << 14))) * (limits.CONNECTION_BYTES >> 14)
    path.write_bytes(capture.pcap(capture.packets([*opening, (S, flood)], mss=60_000)))
    result = capped("import", path, "-o", path.parent / "out")
    assert result.returncode == 1 and "the limit of 48 MiB" in result.stdout + result.stderr


@pytest.mark.thorough
def test_what_a_live_peer_may_send():
    with tlsreplay.Server(send=bytes(limits.CONNECTION_BYTES)) as server:
        result = capped("connect", "{}:{}".format(*server.address), "--data", "any")
    assert "the peer sent more than the limit of 48 MiB" in result.stdout


@pytest.mark.thorough
def test_a_capture_that_passes_every_bound_on_waiting(path):
    """A port scan, fragments that never add up, and connections that never come to a hello."""
    scan = range(2 * limits.SILENT_CONNECTIONS)
    sent = [capture.Packet(("10.0.0.3", n), ("10.0.0.2", 1), 1, 0, capture.SYN) for n in scan]
    for n in range(2 * limits.FRAGMENTED_PACKETS):
        first = capture.Packet(("10.0.0.4", 1), ("10.0.0.2", 1), n, 0, capture.ACK, bytes(1004))
        sent.append(bytes(12) + b"\x08\0" + first.ip(fragment=0x2000))
    tls = capture.chunks_of(tlsreplay.load(TRANSCRIPTS / "tls13-aes128-gcm.txt"))
    late = [(S, b"x" * 2 * limits.UNDECIDED_BYTES), *tls]
    sent += capture.packets(late, ("10.0.0.5", 1), mss=9000)
    sent += capture.packets(late, ("10.0.0.5", 2), mss=9000)[3:]
    path.write_bytes(capture.pcap([*sent, *capture.packets(tls)]))
    result = capped("import", path, "-o", path.parent / "out")
    assert result.returncode == 3 and "fragment" in result.stderr
    assert len(list((path.parent / "out").iterdir())) == 1


def test_how_far_a_file_in_a_folder_is_searched(path):
    path.write_bytes(b"\n" * 2 * limits.SEARCHED_BYTES + HEADER + ROW)
    assert "(other files skipped: 1)" in capped("verify", path.parent).stderr


def test_the_manual_has_the_right_figures():
    names = """
        FILE_BYTES FLOWS MESSAGE_BYTES MESSAGES HANDSHAKES DH_BITS RSA_BITS WAITING_FRAGMENTS
        QUIC_FRAMES QUIC_IN_FLIGHT CONNECTION_BYTES OUTPUT_BYTES LOG_BYTES BISECT_CONNECTIONS
    """
    rows = (ROOT / "docs" / "limits.md").read_text().partition("---|\n")[2].split("\n\n")[0]
    for name, row in zip(names.split(), rows.splitlines(), strict=True):
        value = getattr(limits, name)
        spellings = f"| {value:,} ", f"| {value >> 10} KiB ", f"| {value >> 20} MiB "
        assert any(spelling in row for spelling in spellings), row
