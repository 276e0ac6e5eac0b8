"""What `show` and the page say of datagrams, repeats and keys. These tests need no browser."""

import json
from base64 import b64decode

import pytest

from tests.support import TRANSCRIPTS, sampled
from tests.support.ssl_recordings import without_secrets
from tlsreplay import Client, Server, Transcript, load, verify
from tlsreplay.analysis.verify import analyse
from tlsreplay.double.connection import converse
from tlsreplay.report.ladder import ladder
from tlsreplay.report.messages import message_lines
from tlsreplay.report.page.data import page_data
from tlsreplay.report.repeats import originals
from tlsreplay.wire.messages import Repeat

DTLS = sorted((TRANSCRIPTS / "dtls").rglob("*.txt"))


def recorded(name):
    return load(TRANSCRIPTS / f"{name}.txt")


def repeats(transcript):
    """As pairs of lines."""
    return {(a.line, b.line) for a, b in originals(verify(transcript).messages).items()}


@pytest.mark.parametrize("path", sampled(DTLS, every=4), ids=lambda path: path.name)
def test_just_the_repeats_of_dtls_have_an_original(path):
    entries = verify(load(path)).messages
    found = originals(entries)
    assert set(found) == {entry for entry in entries if isinstance(entry.message, Repeat)}
    for repeat, first in found.items():
        assert repeat.name in (f"repeated {first.name}", "duplicate record")
        assert repeat.sender == first.sender


def test_a_repeat_may_come_before_its_original_is_delivered():
    flows = recorded("dtls/dtls13-loss-and-reordering").flows
    chunks = [(flow.sender, flow.data) for flow in (*flows[:2], *flows[1:])]
    keylog = recorded("dtls/dtls13-loss-and-reordering").keylog
    entries = verify(Transcript(Transcript.from_chunks(chunks).flows, keylog)).messages
    repeat, first = next(iter(originals(entries).items()))
    assert (repeat.name, first.name) == ("duplicate record", "Finished")
    assert entries.index(repeat) < entries.index(first)


def test_a_quic_packet_repeats_the_one_that_first_had_its_data():
    lossy = recorded("quic/aioquic-aioquic-key-update-loss")
    assert repeats(lossy) == {(458, 2), (691, 306), (696, 311)}
    assert repeats(without_secrets(lossy)) == {(458, 2), (691, 306)}
    assert repeats(recorded("quic/ngtcp2-ngtcp2")) == set()


def test_the_text_has_datagrams_fragments_and_repeats():
    text = ladder(verify(recorded("dtls/dtls13-loss-and-reordering")), detail=True)
    lines = [" ".join(line.split()) for line in text.splitlines()]
    start = lines.index("--- datagrams 4, 5")
    assert lines[start + 1 : start + 4] == [
        "29 client <-- server Certificate [handshake keys]",
        "message_seq: 2, fragment_offset: 266, fragment_length: 265",
        "message_seq: 2, fragment_offset: 0, fragment_length: 266",
    ]
    assert "94 client <-- server repeated ServerHello 98 bytes, repeats line 73" in lines


def test_the_text_names_quic_and_its_initial_keys():
    text = ladder(verify(recorded("quic/ngtcp2-ngtcp2")), detail=True)
    assert "ClientHello  [initial keys]" in text and "completed, QUIC, TLSv1.3" in text


@pytest.mark.parametrize(
    ("name", "keys"),
    [
        ("tls13-aes128-gcm", {None, "encrypted"}),
        ("dtls/dtls13-key-update", {None, "encrypted"}),
        ("quic/ngtcp2-ngtcp2", {"initial", "handshake", "application"}),
    ],
)
def test_with_no_secrets_only_a_header_names_keys(name, keys):
    analysis = analyse(without_secrets(recorded(name)))
    assert {message["epoch"] for message in page_data(analysis)["messages"]} == keys
    assert {json.loads(line)["epoch"] for line in message_lines(analysis.report)} == keys


def test_epoch_6_is_not_taken_for_the_handshake():
    client = Client(dtls="1.3", then=["key-update"] * 3, send=b"ping")
    transcript = converse(client.in_memory(), Server(dtls="1.3").in_memory())[0].transcript
    own = [entry for entry in verify(transcript).messages if entry.sender == "client"]
    late = {entry.line for entry in own if entry.event.fragments[0].record.form.number.epoch == 6}
    blind = verify(without_secrets(transcript)).messages
    assert {entry.name for entry in blind if entry.line in late} == {"encrypted record"}


@pytest.mark.parametrize("path", sampled(DTLS, every=6), ids=lambda path: path.name)
def test_a_message_in_the_clear_is_the_bytes_that_the_page_points_to(path):
    data = page_data(analyse(load(path)))
    for message in (each for each in data["messages"] if each["epoch"] is None):
        stream, own = b64decode(data["streams"][message["sender"]]), b64decode(message["bytes"])
        for _, start, end, *unsent in message["pieces"]:
            assert own.startswith(stream[start:end])
            own = own[end - start + sum(unsent) :]
        assert not own
