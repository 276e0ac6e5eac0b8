"""Loss, repeats and reordering are normal. What does not open is never passed over in silence."""

import os
import random

import pytest

import tlsreplay
from tests.support import TRANSCRIPTS, call
from tests.support import quic_forger as q
from tests.support.forger import C, S
from tests.support.quic_forger import DATA, HANDSHAKE, INITIAL, Quic


def verdict(quic, **options):
    report = quic.verify(**options)
    return report.status, [(f.level, f.rule, f.flow) for f in report.findings]


@pytest.mark.parametrize("seed", range(10))
def test_any_order_and_any_repeats(seed):
    quic, rng = Quic().connect(), random.Random(seed)
    first, *rest = quic.flows
    rest += rng.sample(quic.flows, 4)
    rng.shuffle(rest)
    quic.flows = [first, *rest]
    report = quic.verify(strict=True)
    assert (report.status, report.outcome, report.findings) == ("verified", "completed", ())
    assert (report.finished, report.application_bytes) == (2, {C: 4, S: 4})


def test_a_hello_in_overlapping_pieces_keeps_the_place_of_each_byte():
    quic = Quic().client_hello(session_id=b"x")
    hello, quic.flows = quic.hashed, []
    quic.send(C, INITIAL, q.crypto(30, hello[30:])).send(C, INITIAL, q.crypto(0, hello[:50]))
    report = quic.server_hello().verify()
    assert next(e for e in report.messages if e.name == "ClientHello").flow == 2
    assert (report.findings[0].rule, report.findings[0].flow) == ("quic-session-id", 1)


@pytest.mark.parametrize("index", [*range(9), 10])
def test_damage_to_a_packet_that_was_needed_is_an_error(index):
    status, findings = verdict(Quic().connect().damage(index))
    assert (status, findings[0]) == ("failed", ("error", "record-mac", index + 1))


@pytest.mark.parametrize("index", range(11))
def test_a_damaged_copy_before_a_good_one_is_a_note(index):
    quic = Quic().connect()
    quic.flows.insert(index, quic.flows[index])
    assert verdict(quic.damage(index)) == ("verified", [("note", "datagram-opens", index + 1)])


def test_a_packet_that_its_receiver_passed_over_is_a_note():
    quic = Quic().handshake().send(C, DATA, q.stream(b"ping")).damage(7)
    quic.send(C, DATA, q.stream(b"ping")).send(S, DATA, q.ack(1, 1)).send(C, DATA, q.close())
    assert verdict(quic) == ("verified", [("note", "datagram-opens", 8)])


def test_the_note_is_printed_for_a_folder_too(tmp_path):
    quic = Quic().connect()
    quic.flows += [(S, b"\x40" + os.urandom(40)), (S, b"\xc0\0\0")]
    for name in "ab":
        tlsreplay.dump(quic.transcript(), tmp_path / name)
    assert call("verify", tmp_path).stdout.count("(datagram-opens) [note]") == 4


def test_the_initial_packet_that_a_retry_answers_was_needed():
    assert verdict(Quic().retry().connect().damage(0))[1][0] == ("error", "record-mac", 1)


def test_a_file_may_start_after_the_retry():
    quic = Quic().retry().connect()
    del quic.flows[:2]
    assert verdict(quic) == ("verified", [])


@pytest.mark.parametrize("level", [HANDSHAKE, DATA])
def test_an_unknown_secret_leaves_it_unchecked(level):
    report = Quic().connect().verify(without=[level])
    assert (report.status, report.outcome) == ("partial", "unknown")
    assert [f.level for f in report.findings] == ["unchecked", "unchecked"]


@pytest.mark.parametrize("index", range(7))
def test_a_handshake_datagram_that_the_capture_missed_leaves_it_partial(index):
    quic = Quic().connect()
    del quic.flows[index]
    assert quic.verify().status == "partial"


def test_missing_data_and_a_missing_end_are_notes():
    quic = Quic().connect()
    del quic.flows[10], quic.flows[7]
    assert verdict(quic) == ("verified", [("note", None, 8), ("note", None, 9)])


def test_stream_data_is_counted_once():
    quic = Quic().handshake().send(C, DATA, q.stream(b"ng!!", 2) + q.stream(b"abc", number=4))
    assert quic.end().verify().application_bytes == {C: 9, S: 4}


def test_key_updates_with_a_late_packet():
    quic = Quic().handshake()
    for updates in 0, 1, 2, 3:
        quic.send(C, DATA, q.stream(b"x", updates), updates=updates)
    quic.flows[-2:] = quic.flows[:-3:-1]
    report = quic.send(C, DATA, q.close(), updates=3).verify()
    assert (report.findings, report.application_bytes[C]) == ((), 4)


@pytest.mark.parametrize("client_id", [b"", b"12345678"])
@pytest.mark.parametrize("size", [30, 1300])
def test_datagrams_that_offloading_has_joined(client_id, size):
    quic = Quic(client_id=client_id).handshake()
    parts = [quic.packet(S, DATA, q.stream(bytes(size), number=n)) for n in (1, 5, 9)]
    quic.flows.append((S, b"".join(parts)))
    report = quic.end().verify()
    assert (report.findings, report.application_bytes[S]) == ((), 3 * size + 4)


def test_a_connection_id_of_another_length():
    quic = Quic().handshake().send(S, DATA, q.new_id(b"short"))
    quic.ids[S] = b"short"
    assert verdict(quic.end()) == ("verified", [])


def test_a_stateless_reset():
    quic = Quic().handshake(parameters={q.RESET_TOKEN: b"0123456789abcdef"})
    quic.flows.append((S, b"\x40" + os.urandom(20) + b"0123456789abcdef"))
    assert verdict(quic) == ("verified", [("note", None, 8)])
    assert quic.verify().messages[-1].name == "Stateless Reset"


def test_a_hello_alone_shows_the_version():
    assert Quic().client_hello().verify().version == "TLSv1.3"


def test_another_version_is_named():
    packet = b"\xc0\xff\0\0\x1d\x08" + bytes(range(1, 100))
    report = tlsreplay.verify(tlsreplay.Transcript.from_datagrams([(C, packet)]))
    assert (report.transport, report.status) == ("quic", "partial")
    assert "0xff00001d" in report.findings[0].message


@pytest.mark.parametrize(("answer", "transport"), [(0x709A50C4, "quic"), (0x709A50C5, "tls")])
def test_a_version_that_nobody_lists_is_quic_if_it_comes_again(answer, transport):
    quic = Quic().client_hello().server_hello()
    versions = zip(quic.flows, (0x709A50C4, answer), strict=True)
    quic.flows = [(side, data[:1] + q.versions(v) + data[5:]) for (side, data), v in versions]
    report = quic.verify()
    assert report.transport == transport
    assert (report.status == "partial") == (transport == "quic")
    assert ("0x709a50c4" in report.findings[0].message) == (transport == "quic")


def test_an_answer_that_overtakes_the_hello_after_a_version_negotiation():
    quic = Quic().negotiate(q.V1).connect()
    quic.flows[2], quic.flows[3] = quic.flows[3], quic.flows[2]
    assert verdict(quic) == ("verified", [])


def test_early_data_without_its_secret_matters_only_if_it_was_accepted():
    accepted = tlsreplay.load(TRANSCRIPTS / "quic" / "ngtcp2-quicgo-early-data.txt")
    rejected = tlsreplay.load(TRANSCRIPTS / "quic" / "aioquic-aioquic-early-data-rejected.txt")
    for transcript, status in (accepted, "partial"), (rejected, "verified"):
        lines = [line for line in transcript.keylog if "EARLY" not in line.label]
        report = tlsreplay.verify(tlsreplay.Transcript(transcript.flows, lines))
        assert report.status == status
        assert any("CLIENT_EARLY_TRAFFIC_SECRET" in found.message for found in report.findings)
    assert tlsreplay.verify(rejected).application_bytes[C] == len("ping\n")
