"""The QUIC client and server against each other, on a path that loses, repeats and reorders."""

import random

import pytest

import tlsreplay
from tests.support import call, sampled
from tlsreplay import limits
from tlsreplay.double.connection import converse
from tlsreplay.double.factory import make_factory
from tlsreplay.transport.quic import frames
from tlsreplay.transport.quic.acks import Acks
from tlsreplay.transport.quic.packets import Kind


def connections(client=(), server=(), **both):
    sides = ("client", client), ("server", server)
    return [make_factory(s, None, quic=True, **both, **dict(own)).connection() for s, own in sides]


def talk(client=(), server=(), **both):
    return converse(*connections(client, server, **both))


def packets(result, sender):
    entries = (e for e in result.report.messages if e.sender == sender and e.message.caption)
    return [f"{entry.name} {entry.message.caption}" for entry in entries]


def assert_clean(*results):
    for result in results:
        report = tlsreplay.verify(result.transcript, strict=True)
        assert (result.problem, report.status, report.outcome) == (None, "verified", "completed")


@pytest.mark.parametrize(
    ("options", "sign"),
    [
        ({}, "QUICv1"),
        ({"quic_version": 2}, "QUICv2"),
        ({"then": "key-update"}, "key update 1"),
        ({"validate_address": True, "retry": True, "client_auth": True}, "QUICv1"),
        ({"group": "X25519MLKEM768", "cipher": "TLS_CHACHA20_POLY1305_SHA256"}, "QUICv1"),
    ],
    ids=str,
)
def test_a_request_and_its_answer(options, sign):
    client, server = talk({"send": "ping"}, {"send": "pong"}, **options)
    assert_clean(client, server)
    assert (server.peer_data, client.peer_data, client.alpn) == (b"ping", b"pong", "hq-interop")
    assert all(sign in " ".join(packets(client, side)) for side in ("client", "server"))


def test_each_request_has_a_stream_of_its_own():
    client, server = talk({"send": ["a", "b", "c"]}, {"handler": bytes.upper})
    assert_clean(client, server)
    parts = [part for entry in server.report.messages for part in entry.event.streams if part.data]
    assert [(part.stream, part.data) for part in parts[1::2]] == [(0, b"A"), (4, b"B"), (8, b"C")]


def test_in_http3_a_line_stands_for_the_headers():
    requests = []
    assert_clean(*talk({"send": "body"}, {"handler": lambda r: requests.append(r) or r}, alpn="h3"))
    assert requests == [b"HTTP/3\nbody"]


def test_a_seed_gives_the_same_bytes_and_they_replay(tmp_path):
    for name in "ab":
        assert call("record", tmp_path / name, "--quic", "--seed", "s").returncode == 0
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()
    assert call("replay", tmp_path / "a").stdout.count("identical") >= 1


def test_a_client_gives_up_at_a_version_negotiation():
    client, _ = talk({"quic_version": 1}, {"quic_version": 2})
    assert client.problem == "the server has QUICv2, and not QUICv1"


def test_a_server_sends_at_most_three_times_what_it_has_got():
    client, server = connections(server={"faults": "add-extension:Certificate:5=00*5000"})
    server.receive(client.exchange(), 0)
    assert 2400 < sum(map(len, server.to_send(0))) <= 3600


def test_data_waits_for_acknowledgements():
    client, server = connections({"send": bytes(200_000)})
    for datagram in server.exchange(client.exchange()), b"":
        client.receive(datagram, 0)
    assert len(client.to_send(0)) <= limits.QUIC_IN_FLIGHT + 1
    results = talk({"send": bytes(200_000)})
    assert results[1].peer_data == bytes(200_000)


@pytest.mark.parametrize("seed", sampled(range(60), 15))
def test_any_loss_repeats_and_order(seed):
    rng, now = random.Random(seed), 0
    options = {"validate_address": seed % 2, "retry": seed % 3 == 0, "client_auth": True}
    sides = connections({"send": b"x" * 3000}, {"data": "echo"}, **options)
    on_the_way = []
    sides[0].receive(b"", now)
    while not all(side.done for side in sides) and now < 300:
        for side, peer in sides, sides[::-1]:
            copies = [d for d in side.to_send(now) for _ in range(rng.choice([0, 1, 1, 1, 2]))]
            on_the_way += ((peer, datagram) for datagram in copies)
        if on_the_way:
            receiver, datagram = on_the_way.pop(rng.randrange(len(on_the_way)))
            receiver.receive(datagram, now)
        else:
            now += 0.5
            for side in sides:
                side.on_timeout(now)
    client, server = (side.close() for side in sides)
    assert server.peer_data == b"x" * 3000
    for result in client, server:
        assert (result.report.status, result.report.outcome) == ("verified", "completed")
        assert result.peer_alert is None


def test_an_ack_has_the_ranges_of_what_came():
    acks = Acks()
    for number in 9, 0, 2, 1, 5, 8:
        acks.add(Kind.ONE_RTT, number, True)
    (payload,) = acks.take({Kind.ONE_RTT})
    (frame,) = frames.frames_in(payload.frames, 0)
    assert frames.acknowledged(frame, payload.frames) == [range(8, 10), range(5, 6), range(3)]
    assert list(acks.take({Kind.ONE_RTT})) == []


@pytest.mark.parametrize(
    ("command", "reason"),
    [
        ("serve --quic --dtls 1.2", "give only one of them"),
        ("check client --quic --dtls any --list", "give only one of them"),
        ("serve --quic --tls 1.3", "--tls is not offered for QUIC"),
        ("serve --quic --mtu 500", "at least 1200 bytes"),
        ("serve --quic --then post-handshake-auth", "which forbids it"),
        ("serve --quic --cipher TLS_AES_128_CCM_8_SHA256", "no handshake fits"),
        ("serve --quic --fault bad-mac:Finished", "is not offered for QUIC"),
        ("serve --validate-address", "it needs --quic"),
        ("serve --fault frames:Finished:01", "it needs --quic"),
    ],
)
def test_what_is_not_offered_is_refused_by_name(command, reason):
    result = call(*command.split())
    assert result.returncode == 2 and reason in result.stderr, result.output
