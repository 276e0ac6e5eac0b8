"""TCP: whatever happens to the packets, the same flows come out, or the damage is named."""

import random
import ssl
import tracemalloc

import pytest

import tlsreplay
from tests.support import capture_support as c
from tests.support import sampled
from tests.support.capture_support import ACK, FIN, RST, SYN
from tests.support.ssl_recordings import Peers
from tlsreplay import limits
from tlsreplay.captures.scan import Scan
from tlsreplay.captures.secrets import KeyLogIndex
from tlsreplay.captures.selection import Selection
from tlsreplay.formats.capture.files import Frame

RECORD = b"\x17\3\3\x40\0" + bytes(0x4000)


@pytest.fixture(scope="module")
def transcripts(tmp_path_factory):
    folder = tmp_path_factory.mktemp("peers")
    new, old = Peers(folder), Peers(folder, ssl.TLSVersion.TLSv1_2)
    return [new.talk(), old.talk(), new.talk(prelude=c.SMTP), old.talk(resume=True)]


@pytest.fixture(scope="module")
def chunks(transcripts):
    return c.chunks_of(transcripts[0])


def only(capture):
    (found,) = c.scan(capture)
    return found


def mangled(chunks, rng):
    """The connection cut up anew, with repeats that overlap and carry later ACKs, and shuffled."""
    starts = [rng.choice([rng.randrange(2**32), 2**32 - rng.randrange(1, 3000)]) for _ in "cs"]
    sent = []
    for packet in c.packets(chunks, starts=starts, mss=10**6):
        cuts = {rng.randrange(len(packet.data) + 1) for _ in range(rng.randrange(8))}
        edges = sorted(cuts | {0, len(packet.data)})
        sent += [
            packet._replace(seq=packet.seq + a, data=packet.data[a:b])
            for a, b in zip(edges, edges[1:] or [0], strict=False)
        ]
    for _ in range(rng.randrange(12)):
        later = rng.choice(sent[2:])
        side = "client" if later.source == c.CLIENT_END else "server"
        first = starts[side == "server"] + 1
        so_far = b"".join(data for sender, data in chunks if sender == side)[: later.seq - first]
        a, b = sorted(rng.randrange(len(so_far) + 1) for _ in "ab")
        sent.append(later._replace(seq=first + a, flags=ACK, data=so_far[a:b]))
    sent += rng.choices(sent, k=rng.randrange(10))
    if rng.random() < 0.3:
        sent = [packet for packet in sent if not packet.flags & rng.choice([SYN, SYN | FIN])]
    rng.shuffle(sent)
    return sent


@pytest.mark.parametrize("which", range(4), ids=["1.3", "1.2", "STARTTLS", "resumed"])
@pytest.mark.parametrize("first_seed", sampled(range(0, 250, 50), every=5))
def test_any_duplication_overlap_reordering_and_resegmentation(transcripts, which, first_seed):
    original = transcripts[which]
    expected = tlsreplay.verify(original)
    assert (expected.status, expected.outcome) == ("verified", "completed")
    for seed in range(first_seed, first_seed + 50):
        (flows,) = c.whole(c.pcap(mangled(c.chunks_of(original), random.Random(seed))))
        imported = tlsreplay.Transcript.from_chunks(flows, original.keylog)
        assert imported == original, f"seed {seed}"
    assert tlsreplay.verify(imported)._replace(messages=()) == expected._replace(messages=())


def test_the_loss_of_any_data_packet_is_reported(transcripts):
    for transcript in transcripts:
        sent = c.packets(c.chunks_of(transcript), mss=200)
        for lost in range(3, len(sent) - 3):
            found = only(c.pcap(sent[:lost] + sent[lost + 1 :]))
            assert found.is_damaged
            assert f"lacks {len(sent[lost].data)} byte" in found.remarks[0].text
            kept = tlsreplay.Transcript.from_chunks(found.flows)
            assert all(transcript.stream(side).startswith(kept.stream(side)) for side in c.PEER)


def test_a_gap_names_its_packet_and_offset(chunks):
    sent = c.packets(chunks, mss=100)
    found = only(c.pcap(sent[:4] + sent[5:]))
    assert found.flows == [("client", chunks[0][1][:100])]
    assert found.remarks[0].text == (
        "packet 5: 10.0.0.1:50000 to 10.0.0.2:8443: it shows a gap:"
        " the capture lacks 100 bytes from 10.0.0.1:50000 at offset 100"
    )


def test_an_ack_alone_gives_away_a_gap_at_the_end(chunks):
    *sent, last, _, _, _ = c.packets(chunks)
    ack = c.Packet(last.destination, last.source, last.ack, last.seq + len(last.data), ACK)
    assert f"lacks {len(last.data)} bytes" in only(c.pcap([*sent, ack])).remarks[0].text


def test_a_lost_fin_is_no_gap(chunks):
    assert c.whole(c.pcap(p for p in c.packets(chunks) if not p.flags & FIN)) == [chunks]


def test_a_capture_that_stops_within_a_record_says_so(chunks):
    (remark,) = only(c.pcap(c.packets(chunks, mss=100)[:4])).remarks
    assert remark.level == "unchecked" and "stops within a TLS record" in remark.text


@pytest.mark.parametrize("first", [0, 3], ids=["SYN", "no SYN"])
@pytest.mark.parametrize("snap", [54, 57, 96, 200])
def test_a_short_snap_length(chunks, snap, first):
    found = only(c.pcap(c.packets(chunks)[first:], snap=snap))
    assert found.is_damaged
    assert found.remarks[0].text.startswith(f"packet {4 - first}: ")
    assert "the frame is cut" in found.remarks[0].text


def test_a_retransmission_mends_a_cut_frame(chunks):
    sent = c.packets(chunks)
    assert c.whole(c.pcap([*sent[:3], c.ethernet(sent[3])[:80], *sent[3:]])) == [chunks]


def test_packets_that_disagree(chunks):
    sent = c.packets(chunks)
    found = only(c.pcap([*sent, sent[3]._replace(data=sent[3].data[:9] + b"\xff\xff")]))
    assert found.is_damaged and "disagrees with another packet about byte 9" in str(found.remarks)


def test_keep_alives_and_the_text_of_a_reset_are_no_data(chunks):
    sent = c.packets(chunks)[:-3]
    last = sent[-1]
    probe = last._replace(seq=last.seq + len(last.data) - 1, data=bytes([last.data[-1] ^ 1]))
    reset = probe._replace(seq=probe.seq + 1, flags=RST | ACK, data=b"go away")
    assert c.whole(c.pcap([probe, *sent, probe, reset])) == [chunks]


def test_data_in_the_syn(chunks):
    syn, answer, _, hello, *rest = c.packets(chunks, mss=10**4)
    sent = [syn._replace(data=hello.data), answer._replace(ack=answer.ack + len(hello.data)), *rest]
    assert c.whole(c.pcap(sent)) == [chunks]


@pytest.mark.parametrize("ack", [0, 1, 3_000_000_000])
def test_without_ack_numbers_the_capture_gives_the_order(chunks, ack):
    sent = [p._replace(ack=ack) if p.data else p for p in c.packets(chunks)]
    assert c.whole(c.pcap(sent)) == [chunks]


def test_a_retransmission_whose_original_is_lost(chunks):
    sent = c.packets(chunks, mss=10**4)
    late = sent[3]._replace(ack=sent[5].ack)
    assert c.whole(c.pcap([*sent[:3], sent[4], late, *sent[5:]])) == [chunks]


def test_flows_that_cross_come_out_alike_in_any_order(chunks):
    sent = c.packets([*chunks, ("client", RECORD), ("server", RECORD)], mss=10**5)
    sent[-4] = sent[-4]._replace(ack=sent[-5].seq)
    assert c.whole(c.pcap(sent)) == c.whole(c.pcap(sent[::-1]))


@pytest.mark.parametrize("step", [100_000, -100_000, 2**31])
@pytest.mark.parametrize("dropped", [0, SYN, FIN], ids=["whole", "no SYN", "no FIN"])
def test_port_reuse(transcripts, step, dropped):
    expected = [c.chunks_of(transcript) for transcript in transcripts[:2]]
    sent = c.packets(expected[0])
    if dropped != SYN:
        sent = [packet for packet in sent if not packet.flags & dropped]
    again = c.packets(expected[1], starts=(1000 + step, 900_000 + step))
    late_duplicate = sent[4]
    sent += [packet for packet in again if not packet.flags & dropped]
    assert c.whole(c.pcap([*sent, late_duplicate])) == expected


def test_one_port_used_many_times(chunks):
    sent = [p for i in range(30) for p in c.packets(chunks, starts=(i * 10**5, i * 10**8))]
    assert c.whole(c.pcap(sent)) == [chunks] * 30


def test_the_client_is_who_sends_the_hello(chunks):
    swapped = [(c.PEER[side], data) for side, data in chunks]
    found = only(c.pcap(c.packets(swapped)))
    assert found.flows == chunks and found.ends[0][-2:] == (8443).to_bytes(2)


def test_tls_that_began_before_the_capture(chunks):
    found = only(c.pcap(c.packets(chunks, mss=10**4)[5:]))
    assert found.flows == [] and found.remarks[0].level == "unchecked"
    assert "its ClientHello is not in the capture" in found.remarks[0].text


@pytest.mark.parametrize(
    "data",
    [b"GET / HTTP/1.1\r\n\r\n", b"\x80\0\1\0 an RPC call", b"file: \x16\3\1\0\5\1 by chance"],
)
def test_other_protocols_are_counted_and_left(data):
    result = c.scan(c.pcap(c.packets([("client", data), ("server", b"an answer")])))
    assert (list(result), result.not_tls) == ([], 1)


def test_a_server_that_refuses_plain_http_is_tls():
    chunks = [("client", b"GET / HTTP/1.1\r\n\r\n"), ("server", b"\x15\3\3\0\2\2\x0a")]
    assert c.whole(c.pcap(c.packets(chunks))) == [chunks]


def test_a_connection_over_the_limit_is_cut_and_reported(chunks, monkeypatch):
    monkeypatch.setattr(limits, "CONNECTION_BYTES", limits.MIB)
    found = only(c.pcap(c.packets([*chunks, ("server", RECORD * 200)], mss=9000)))
    assert found.is_damaged and "passes the limit of 1 MiB" in found.remarks[0].text


def test_a_retransmission_long_after_the_fins(chunks):
    sent = c.packets(chunks)
    between = c.packets([("client", bytes(5 * limits.MIB))], client=("10.0.0.9", 1), mss=9000)
    assert c.whole(c.pcap([*sent[:4], *sent[5:], *between, sent[4]])) == [chunks]


def test_a_connection_that_goes_on_after_a_reset(chunks):
    chunks = [*chunks, ("client", RECORD * 400)]
    sent = c.packets(chunks, mss=9000)
    assert c.whole(c.pcap([*sent[:3], sent[2]._replace(flags=RST), *sent[3:]])) == [chunks]


def peak_memory(sent, keep=lambda number, found: None):
    frames = (Frame(n, 1, f, len(f)) for n, f in enumerate(map(c.ethernet, sent), 1))
    result = Scan(Selection(), KeyLogIndex(), keep)
    tracemalloc.start()
    try:
        result.read(frames)
        return result, tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("first", [0, 3], ids=["SYN", "no SYN"])
def test_a_large_connection_without_tls_is_not_held(first):
    sent = c.packets([("client", b"GET /"), ("server", bytes(40 * limits.MIB))], mss=30_000)
    result, peak = peak_memory(sent[first:])
    assert result.not_tls == 1 and peak < 8 * limits.MIB


@pytest.mark.thorough
def test_connections_that_have_ended_are_not_held(chunks):
    chunks = [*chunks, ("client", RECORD * 12)]
    sent = (p for port in range(200) for p in c.packets(chunks, ("10.0.0.1", port), mss=30_000))
    numbers = []
    _, peak = peak_memory(sent, lambda number, found: numbers.append(number))
    assert len(numbers) == 200 and peak < 8 * limits.MIB


@pytest.mark.thorough
def test_a_port_scan_is_not_held(monkeypatch):
    monkeypatch.setattr(limits, "SILENT_CONNECTIONS", 100)
    sent = (c.Packet(c.CLIENT_END, ("10.0.0.2", port), 1, 0, SYN) for port in range(10_000))
    result, peak = peak_memory(sent)
    assert result.segments == 10_000 and peak < limits.MIB
