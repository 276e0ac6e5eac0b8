"""Loss, repeats, reordering and damage, in recordings of real DTLS libraries."""

import random
import subprocess
import sys

import pytest

import tlsreplay
from scripts.mutation_sweep import sweep
from tests.support import TRANSCRIPTS, call, corpus, corpus_rows, program, sampled
from tests.support.dtls_forger import DATA, DTLS12, DTLS13, HANDSHAKE, DtlsForger
from tests.support.forger import C, S
from tlsreplay.analysis.verify import make_keyring

RECORDED = TRANSCRIPTS / "dtls" / "recorded"
NAMES = sorted(path.stem for path in RECORDED.glob("*.txt"))
BOTH = ["dtls12-pion-srtp", "dtls13-openssl-client-auth"]


def load(name):
    transcript = tlsreplay.load(RECORDED / f"{name}.txt")
    return [(flow.sender, flow.data) for flow in transcript.flows], transcript.keylog


def verify(datagrams, keylog, **options):
    return tlsreplay.verify(tlsreplay.Transcript.from_datagrams(datagrams, keylog), **options)


def verdict(report):
    data = report.data(C), report.data(S)
    return report.status, report.outcome, report.signatures, report.finished, data


def rules(report):
    return [finding.rule for finding in report.findings if finding.rule]


@pytest.mark.parametrize("name", NAMES)
def test_any_order_and_any_repeats_keep_the_verdict(name):
    (datagrams, keylog), rng = load(name), random.Random(name)
    original = verify(datagrams, keylog, strict=True)
    assert verdict(original)[:2] == ("verified", "completed") and original.data(C)
    for _ in range(5):
        mixed = datagrams + rng.choices(datagrams, k=5)
        rng.shuffle(mixed)
        assert verdict(verify([datagrams[0], *mixed], keylog)) == verdict(original)


@pytest.mark.parametrize("name", sampled([n for n in NAMES if "cookie" not in n], every=3))
def test_a_datagram_that_the_file_lacks_is_no_error_and_never_goes_unsaid(name):
    datagrams, keylog = load(name)
    original = verify(datagrams, keylog)
    for index in range(len(datagrams)):
        report = verify(datagrams[:index] + datagrams[index + 1 :], keylog)
        assert report.status != "failed"
        assert verdict(report) == verdict(original) or report.findings


@pytest.mark.parametrize("name", BOTH)
def test_without_its_secrets_it_is_partial(name):
    report = verify(load(name)[0], [])
    assert (report.status, report.outcome, report.finished) == ("partial", "unknown", 0)
    assert all("is unknown" in finding.message for finding in report.findings)


def test_a_recording_may_start_after_the_cookie_exchange():
    datagrams, keylog = load("dtls12-pion-srtp")
    assert verdict(verify(datagrams[2:], keylog)) == verdict(verify(datagrams, keylog))


def damaged(datagram):
    sender, data = datagram
    return sender, data[:-1] + bytes([data[-1] ^ 1])


def forged(version):
    """Its last six datagrams are two of data, and the same again, and two close_notify."""

    def talk(forger):
        forger.record(C, DATA, b"one")
        forger.record(S, DATA, b"two")

    transcript = DtlsForger(version, then=talk).transcript()
    report = tlsreplay.verify(transcript)
    finished = next(e.flow for e in report.messages if (e.sender, e.name) == (C, "Finished")) - 1
    return [(flow.sender, flow.data) for flow in transcript.flows], transcript.keylog, finished


@pytest.mark.parametrize("version", [DTLS12, DTLS13])
def test_a_record_that_does_not_open_is_a_note_only_if_its_receiver_did_without(version):
    datagrams, keylog, finished = forged(version)
    for index in finished, len(datagrams) - 6:
        start, rest = [*datagrams[:index], damaged(datagrams[index])], datagrams[index:]
        with_copy = verify(start + rest, keylog)
        assert (with_copy.status, rules(with_copy)) == ("verified", ["datagram-opens"])
        assert verify(start + rest, keylog, strict=True).status == "failed"
        alone = verify(start + rest[1:], keylog)
        assert (alone.status, rules(alone)) == ("failed", ["record-mac"])
        assert alone.findings[0].flow == index + 1
    last = verify([*datagrams[:-1], damaged(datagrams[-1])], keylog)
    assert (last.status, rules(last)) == ("failed", ["record-mac"])


@pytest.mark.parametrize("version", [DTLS12, DTLS13])
def test_what_anyone_could_have_sent_is_dropped(version):
    def inject(forger):
        forger.record(C, DATA, b"in the clear", epoch=0)
        forger.record(S, 21, b"\2\x28", epoch=0)
        forger.record(S, HANDSHAKE, b"\1", epoch=0)
        forger.flows.append((S, b"no record at all"))

    report = tlsreplay.verify(DtlsForger(version, then=inject).transcript())
    assert verdict(report) == ("verified", "completed", 1, 2, (b"ping", b"pong"))
    assert rules(report) == ["datagram-opens"] * 4


def test_stun_and_srtp_between_the_same_ports_are_notes():
    datagrams, keylog = load("dtls12-pion-srtp")
    stun, rtp = (C, bytes.fromhex("000100002112a442") + bytes(12)), (S, b"\x80\x60" + bytes(30))
    report = verify([stun, *datagrams, rtp], keylog, strict=True)
    assert verdict(report) == verdict(verify(datagrams, keylog))
    assert {"STUN datagram", "SRTP datagram"} < {entry.name for entry in report.messages}


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.thorough
def test_a_sample_of_the_mutation_sweep(name):
    transcript = tlsreplay.load(RECORDED / f"{name}.txt")
    flips = list(sweep(transcript, make_keyring(), masks=[0x01], every=41))
    assert [flip for flip in flips if flip.violation] == []
    assert sum(flip.result == "failed" for flip in flips) > len(flips) / 4


def test_diff_takes_no_notice_of_timing(tmp_path):
    datagrams, keylog = load(name := "dtls13-openssl-client-auth")
    again = tlsreplay.Transcript.from_datagrams([*datagrams[:1], *datagrams[::-1]], keylog)
    tlsreplay.dump(again, tmp_path / "again.txt")
    assert call("diff", RECORDED / f"{name}.txt", tmp_path / "again.txt").returncode == 0
    other = call("diff", RECORDED / f"{name}.txt", RECORDED / "dtls13-openssl-lost-flight.txt")
    assert other.returncode == 1 and "CertificateRequest" in other.stdout


def test_show_names_the_versions_and_fields_of_dtls():
    shown = call("show", RECORDED / "dtls12-pion-srtp.txt").stdout
    assert "HelloVerifyRequest" in shown and "version: DTLSv1.2" in shown
    assert "SRTP_AEAD_AES_128_GCM" in shown


def test_a_file_of_tls_loads_nothing_of_dtls():
    code = "import sys, tlsreplay as t; t.verify(t.load(sys.argv[1])); print(*sys.modules)"
    command = [sys.executable, "-c", code, TRANSCRIPTS / "tls13-aes128-gcm.txt"]
    loaded = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert "tlsreplay.transport.stream" in loaded and "dtls" not in loaded


def finished_in_tshark(capture, *options):
    command = [program("tshark"), "-n", "-r", capture, *options, "-V"]
    shown = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    return shown.count("Handshake Type: Finished")


def test_tshark_decrypts_an_export(tmp_path):
    call("export", RECORDED / "dtls12-pion-srtp.txt", "-o", tmp_path / "out.pcapng")
    assert finished_in_tshark(tmp_path / "out.pcapng") == 2


def imported(row, folder):
    capture = corpus("dtls", f"{row['name']}.pcap")
    call("import", capture, "--keylog", f"{capture}.keylog", "-o", folder / row["name"])
    (path,) = (folder / row["name"]).glob("*.txt")
    return capture, path


def test_each_capture_of_the_corpus(tmp_path):
    for row in corpus_rows("dtls"):
        report = tlsreplay.verify(tlsreplay.load(imported(row, tmp_path)[1]))
        found = [report.status, report.outcome, report.cipher_suite or "-"]
        found += (report.data(side).hex() or "-" for side in (C, S))
        facts = (row[name] for name in ("outcome", "cipher_suite", "client_data", "server_data"))
        assert found == ["verified", *facts], row["name"]
        assert report.version == row["version"], row["name"]


@pytest.mark.thorough
def test_an_export_opens_in_tshark_wherever_the_original_did(tmp_path):
    for row in corpus_rows("dtls"):
        capture, path = imported(row, tmp_path)
        call("export", path, "-o", out := tmp_path / f"{row['name']}.pcapng")
        original = finished_in_tshark(capture, f"-otls.keylog_file:{capture}.keylog")
        assert finished_in_tshark(out) >= original, row["name"]
