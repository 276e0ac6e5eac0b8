"""Seeded properties of whole transcripts."""

import random
from itertools import groupby

import pytest

import tlsreplay
from scripts.mutation_sweep import passes, sweep
from tests.support import TRANSCRIPTS, sampled
from tlsreplay.analysis.batch import Batch
from tlsreplay.analysis.verify import analyse, make_keyring
from tlsreplay.endpoint import replay as replaying
from tlsreplay.endpoint.script import RecordBoundary, RecordedSteps
from tlsreplay.wire import messages as m

EVERY = sorted(str(path.relative_to(TRANSCRIPTS)) for path in TRANSCRIPTS.rglob("*.txt"))
STREAMS = [name for name in EVERY if not name.startswith(("dtls", "quic"))]
# One of each version and cipher family.
SWEPT = """
    ssl3-rsa-3des ssl3-rsa-rc4-md5 tls10-ecdhe-aes-cbc tls10-rsa-rc4 tls11-rsa-aes-cbc
    tls11-ecdhe-encrypt-then-mac tls12-aes-cbc-sha384 tls12-aes-ccm tls12-camellia-cbc
    tls12-ecdhe-chacha20 tls12-ecdhe-rsa-aes-gcm tls12-null-cipher tls13-aes128-gcm
    tls13-aes-ccm8 tls13-chacha20 tls13-hello-retry
""".split()  # noqa: SIM905


def analysed(name):
    return Batch(make_keyring()).analyse_among_siblings(str(TRANSCRIPTS / name))


def verdict(report):
    data = report.data("client"), report.data("server")
    return report.status, report.outcome, report.signatures, report.finished, data


def again(analysis, chunks):
    transcript = tlsreplay.Transcript.from_chunks(chunks, analysis.transcript.keylog)
    return analyse(transcript, analysis.conversation.keys.keyring)


def pieces(data, rng):
    while data:
        size = rng.choice([1, 2, 3, 5, 50, 500])
        yield data[:size]
        data = data[size:]


@pytest.mark.parametrize("name", STREAMS)
def test_flows_may_be_cut_anywhere(name):
    analysis, rng = analysed(name), random.Random(name)
    flows = [
        tlsreplay.Flow(flow.sender, piece)
        for flow in analysis.transcript.flows
        for piece in (pieces(flow.data, rng) if "starttls" not in name else [flow.data])
    ]
    transcript = tlsreplay.Transcript(flows, analysis.transcript.keylog)
    report = analyse(transcript, analysis.conversation.keys.keyring).report
    assert verdict(report) == verdict(analysis.report)


def recut(step, rng):
    """Other record boundaries. A message may share a record where the keys stay the same."""
    if step.kind is m.ApplicationData:
        parts = pieces(step.message.data, rng)
        return [
            step._replace(message=m.ApplicationData(part), boundaries=(RecordBoundary(),))
            for part in parts
        ]
    if not isinstance(step.message, m.HandshakeMessage):
        return [step._replace(boundaries=(RecordBoundary(),))]  # its nonce may now be taken
    size = len(step.message.encode())
    cuts = [RecordBoundary(end) for end in sorted({rng.randrange(1, size) for _ in range(5)})]
    shares = step.kind in (m.Certificate, m.EncryptedExtensions) and rng.random() < 0.5
    return [step._replace(boundaries=(*cuts, *[RecordBoundary()] * (not shares)))]


@pytest.mark.parametrize("name", sampled(STREAMS, every=3))
def test_any_fragmentation_of_records_keeps_the_verdict(name):
    analysis, rng = analysed(name), random.Random(name)
    for _ in range(3):
        script = RecordedSteps(analysis)
        script.steps = [new for step in script.steps for new in recut(step, rng)]
        sides = {side: replaying.endpoint_for(script, side) for side in ("client", "server")}
        chunks, data = [], b""
        for side in [*sides] * 12:
            data = sides[side].exchange(data)
            chunks.append((side, data))
        result = again(analysis, chunks)
        assert result.transcript != analysis.transcript
        assert verdict(result.report) == verdict(analysis.report)


@pytest.mark.parametrize("name", sampled(STREAMS, every=12))
def test_truncation_anywhere_gives_a_finding(name):
    analysis, rng = analysed(name), random.Random(name)
    stream = [(flow.sender, byte) for flow in analysis.transcript.flows for byte in flow.data]
    # Only a cut between records, after the handshake or its refusal, can go for a whole file.
    for size in [*rng.sample(range(len(stream)), 25), *range(len(stream) - 8, len(stream))]:
        runs = groupby(stream[:size], key=lambda item: item[0])
        cut = again(analysis, [(side, bytes(byte for _, byte in run)) for side, run in runs])
        report = cut.report
        if report.status == "verified":
            assert report.outcome in ("completed", "aborted")
            last = report.messages[-1]
            assert last.event.fragments[-1].record.end == len(cut.transcript.stream(last.sender))
        assert report.findings or report.outcome == "aborted", size
        for side in ("client", "server"):
            assert replaying.replay(cut, side).status != "diverged" or report.status == "failed"


@pytest.mark.parametrize("every", sampled([61, 13], every=2))
@pytest.mark.parametrize("name", sampled(SWEPT, every=16))
def test_a_sample_of_the_mutation_sweep(name, every):
    transcript = tlsreplay.load(TRANSCRIPTS / f"{name}.txt")
    assert passes(tlsreplay.verify(transcript))
    flips = list(sweep(transcript, make_keyring(), masks=[0x01, 0x80], every=every))
    assert [flip for flip in flips if flip.violation] == []
    assert sum(flip.result == "failed" for flip in flips) > len(flips) / 2


@pytest.mark.thorough
def test_the_mutation_sweep_of_quic():
    transcript = tlsreplay.load(TRANSCRIPTS / "quic" / "ngtcp2-ngtcp2.txt")
    flips = list(sweep(transcript, make_keyring(), masks=[0x01], every=7))
    assert [flip for flip in flips if flip.violation] == []
    assert {flip.result for flip in flips} <= {"failed", "partial", "noted"}
    assert sum(flip.result == "failed" for flip in flips) > len(flips) / 2
