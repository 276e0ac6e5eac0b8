"""`replay` of DTLS and QUIC, and `edit`, `serve FILE` and `connect FILE` of DTLS."""

import pytest

import tlsreplay
from tests.support import TRANSCRIPTS, call, corpus, corpus_rows, sampled
from tlsreplay.analysis.verify import analyse
from tlsreplay.double.factory import make_factory
from tlsreplay.edit.changes import changes_by_side
from tlsreplay.edit.reseal import edit
from tlsreplay.endpoint.endpoint import Endpoint
from tlsreplay.endpoint.replay import replay
from tlsreplay.formats.transcript import Flow, Transcript
from tlsreplay.live.recording import in_memory
from tlsreplay.messages import Finished
from tlsreplay.sides import SIDES

DTLS = sorted((TRANSCRIPTS / "dtls").rglob("*.txt"))
QUIC = sorted((TRANSCRIPTS / "quic").rglob("*.txt"))
LOSSY = ["recorded/dtls12-gnutls-openssl-loss.txt", "recorded/dtls13-openssl-lost-flight.txt"]
ONE_OF_EACH = [*(TRANSCRIPTS / "dtls" / name for name in LOSSY), QUIC[0]]


def name_of(path):
    return path.name


def statuses(transcript):
    analysis = analyse(transcript)
    return [replay(analysis, side).status for side in SIDES]


def edited(transcript, *changes):
    analysis = analyse(transcript)
    return edit(analysis, changes_by_side(changes, analysis), [])


@pytest.mark.parametrize("path", DTLS + QUIC, ids=name_of)
def test_every_file_replays_from_both_sides(path):
    assert statuses(tlsreplay.load(path)) == ["identical"] * 2


@pytest.mark.thorough
@pytest.mark.parametrize("folder", ["dtls", "quic"])
def test_the_corpus_replays_from_both_sides(folder, tmp_path):
    rows = corpus_rows(folder)
    for row in rows:
        capture = corpus(folder, f"{row['name']}.pcap")
        keylog = ("--keylog", log) if (log := capture.with_suffix(".pcap.keylog")).exists() else ()
        assert call("import", capture, *keylog, "-o", tmp_path / row["name"]).returncode == 0
    assert f": {2 * len(rows)} identical, 0 diverged, 0 partial" in call("replay", tmp_path).stdout


@pytest.mark.parametrize("path", ONE_OF_EACH, ids=name_of)
def test_finished_is_computed_and_not_copied(path, monkeypatch):
    right = Endpoint._with_right_proof

    def wrong(endpoint, message, step):
        message = right(endpoint, message, step)
        return Finished(message.verify_data[::-1]) if isinstance(message, Finished) else message

    monkeypatch.setattr(Endpoint, "_with_right_proof", wrong)
    assert statuses(tlsreplay.load(path)) == ["diverged"] * 2


@pytest.mark.parametrize("path", ONE_OF_EACH, ids=name_of)
def test_with_no_secrets_it_is_partial(path):
    assert statuses(Transcript(tlsreplay.load(path).flows)) == ["partial"] * 2


@pytest.mark.parametrize("name", LOSSY)
def test_only_the_sender_of_a_wrong_finished_diverges(name):
    wrong = edited(tlsreplay.load(TRANSCRIPTS / "dtls" / name), "client:corrupt:Finished")
    assert statuses(wrong.transcript) == ["diverged", "identical"]


def test_a_repeat_that_differs_from_its_first_copy_diverges():
    recorded = tlsreplay.load(TRANSCRIPTS / "dtls" / "dtls12-lost-finished.txt")
    flows = list(recorded.flows)
    data = bytearray(flows[5].data)
    data[30] ^= 1  # in the repeated ClientKeyExchange
    flows[5] = Flow("client", bytes(data), 6)
    changed = Transcript(flows, recorded.keylog)
    assert tlsreplay.verify(changed).findings[0].rule == "copies-agree"
    assert statuses(changed) == ["diverged", "identical"]


@pytest.mark.parametrize("path", sampled(DTLS, every=5), ids=name_of)
def test_an_edit_keeps_the_datagrams(path):
    before = tlsreplay.load(path)
    assert edited(before).transcript == before
    after, notes = edited(before, "add-extension:ClientHello:0x7777=00112233")
    assert [flow.sender for flow in after.flows] == [flow.sender for flow in before.flows]
    assert after != before and tlsreplay.verify(after).status == "verified"
    assert not any("new datagrams" in note for note in notes)


@pytest.mark.parametrize("path", sampled(DTLS, every=5), ids=name_of)
def test_a_change_of_the_records_gets_new_datagrams(path):
    before = tlsreplay.verify(recorded := tlsreplay.load(path))
    transcript, notes = edited(recorded, "fragment:50")
    after = tlsreplay.verify(transcript)
    assert (after.status, after.outcome, after.finished) == (
        "verified",
        "completed",
        before.finished,
    )
    assert [after.data(side) for side in SIDES] == [before.data(side) for side in SIDES]
    assert any("new datagrams" in note for note in notes)
    assert ("Ack" in {entry.name for entry in after.messages}) == (after.version == "DTLSv1.3")


def test_edit_on_the_command_line(tmp_path):
    result = call("edit", ONE_OF_EACH[0], "-o", tmp_path / "new.txt", "drop:ServerHelloDone")
    assert result.returncode == 3 and "ServerHelloDone removed" in result.stdout


@pytest.mark.parametrize("path", sampled(DTLS, every=4), ids=name_of)
def test_each_side_of_a_file_can_be_played(path):
    recorded = tlsreplay.verify(tlsreplay.load(path))
    take = in_memory(*(make_factory(side, path) for side in SIDES))
    live = tlsreplay.verify(take.transcript)
    assert (take.problem, live.status, live.outcome) == (None, "verified", "completed")
    assert (live.version, live.cipher_suite) == (recorded.version, recorded.cipher_suite)
    assert [live.data(side) for side in SIDES] == [recorded.data(side) for side in SIDES]


def test_a_played_file_keeps_its_small_datagrams():
    path = TRANSCRIPTS / "dtls" / "dtls12-client-auth-small-mtu.txt"
    take = in_memory(*(make_factory(side, path) for side in SIDES))
    live, recorded = (
        max(len(flow.data) for flow in each.flows)
        for each in (take.transcript, tlsreplay.load(path))
    )
    assert live <= recorded < 1200


def test_exact_play_sends_each_datagram_apart():
    path = TRANSCRIPTS / "dtls" / "dtls12-client-auth-small-mtu.txt"
    with tlsreplay.Server(path, exact=True) as server:
        with tlsreplay.Client(path, server.address, exact=True) as client:
            result = client.wait()
        assert (result.problem, server.wait().problem) == (None, None)
    assert result.transcript == tlsreplay.load(path)
