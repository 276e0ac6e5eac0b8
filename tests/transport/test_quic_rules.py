"""Each of QUIC's rules, broken alone in packets that are sealed correctly."""

import pytest

import tlsreplay
from tests.support import call, sampled
from tests.support import forger as tls
from tests.support import quic_forger as q
from tests.support.forger import C, S, flip, u16, vec
from tests.support.quic_forger import DATA, EARLY, HANDSHAKE, INITIAL, V1, V2, Quic
from tlsreplay.protocol.rules.catalogue import RULES, Level


def after_handshake(side, frames, level=DATA, **options):
    return Quic().handshake().send(side, level, frames, **options).end()


def client_sends(parameters):
    return Quic().connect({"parameters": parameters})


def retry_without_token():
    quic = Quic().retry()
    quic.token = b"other"
    return quic.connect()


def retry_with_another_hello():
    quic = Quic().retry()
    quic.random = bytes(reversed(quic.random))
    return quic.connect()


def switch_version(offered, chosen):
    quic = Quic().client_hello({q.VERSION_INFORMATION: q.versions(V1, *offered)})
    quic.version = V2
    quic.server_hello().server_flight({q.VERSION_INFORMATION: q.versions(chosen, V1, V2)})
    return quic.finished(C).end()


def tls12_server():
    quic = Quic().client_hello(set={tls.VERSIONS: vec(1, u16(tls.TLS13, tls.TLS12))})
    return quic.say(S, INITIAL, "ServerHello", u16(tls.TLS12) + quic.random[::-1] + b"\0\xc0\x2b\0")


def ticket(size):
    body = (3600).to_bytes(4) + b"age!" + b"\0" + vec(2, b"ticket")
    body += q.extensions({tls.EARLY: size.to_bytes(4)})
    return Quic().handshake().say(S, DATA, "NewSessionTicket", body).end()


def late_request():
    body = vec(1, b"1") + q.extensions({tls.SCHEMES: vec(2, u16(tls.ECDSA_SHA256))})
    quic = Quic().handshake({"set": {tls.POST_AUTH: b""}})
    return quic.say(S, DATA, "CertificateRequest", body).end()


def twice():
    quic = Quic()
    return quic.connect({"set": {q.PARAMETERS: 2 * quic.parameters(C, {})}})


def talk(*packets, client=(), server=(), quic=None):
    """After a handshake with these parameters: each a side, its frames and perhaps options."""
    quic = (quic or Quic()).handshake({"parameters": client}, parameters=server)
    for side, frames, *options in packets:
        quic.send(side, DATA, frames, **dict(*options))
    return quic


def says(*packets, **options):
    return talk(*packets, **options).end()


def changed(quic=None, **attributes):
    quic = quic or Quic()
    vars(quic).update(attributes)
    return quic


def first_id(size):
    value = bytes(range(size))
    return changed(first_id=value, vouched={q.ORIGINAL_ID: value})


def with_id(side, value, quic):
    quic.ids[side] = value
    return quic


def coalesced(other_id):
    quic = Quic().client_hello().server_hello().server_flight()
    first = quic.packet(C, INITIAL, q.ack(0).ljust(1200, b"\0"))
    quic.send(S, DATA, q.new_id(other_id)).finished(C)
    with_id(S, other_id, quic).flows.append((C, first + quic.packet(C, DATA, q.PING)))
    return quic.end()


def amplified(size):
    quic = Quic().client_hello().server_hello().send(S, HANDSHAKE, bytes(size)).server_flight()
    return quic.send(C, INITIAL, q.ack(0)).finished(C).end()


def other_source():
    quic = Quic().client_hello().server_hello().server_flight()
    own = quic.ids[C]
    return with_id(C, own, with_id(C, b"other id", quic).finished(C)).end()


def late_token():
    quic = Quic().client_hello().server_hello()
    return changed(quic, token=b"late").send(C, INITIAL, q.ack(0)).server_flight().finished(C).end()


def retry_with_first_id():
    quic = Quic()
    first = quic.first_id
    return changed(quic.retry(), first_id=first, vouched={q.ORIGINAL_ID: first}).connect()


def retry_from_zero():
    quic = Quic().retry()
    quic.numbers.clear()
    return quic.connect()


def early_done():
    quic = Quic().client_hello().server_hello().server_flight()
    return quic.send(S, DATA, q.HANDSHAKE_DONE).finished(C).end()


def left_over():
    quic = Quic().client_hello()
    quic.send(C, INITIAL, q.crypto(quic.offsets[C, INITIAL], b"\1"))
    return quic.server_hello().server_flight().finished(C).end()


def updated(*packets):
    """A confirmed handshake, these packets, and a close under the last keys."""
    quic = talk((S, q.HANDSHAKE_DONE), *packets)
    return quic.send(S, DATA, q.close(), **packets[-1][-1])


def ones(*codes):
    return {code: q.varint(1) for code in codes}


def pad_to(size):
    """Many packets that nobody acknowledges, and then one with a number of one byte."""
    return says(*[(C, q.PING)] * size, (C, q.PING + bytes(3), {"flags": 3}))


def replaced_ids():
    quic = talk((S, q.new_id(b"one") + q.new_id(b"two", sequence=2, retire=1)))
    with_id(S, b"one", quic).send(C, DATA, q.frame(RETIRE, 0) + q.frame(RETIRE, 2))
    return quic.send(S, DATA, q.new_id(b"three", sequence=3)).end()


def confirmed(*packets, **options):
    """Data in both directions, all of it acknowledged, and then these packets."""
    first = (C, q.stream(b"ping")), (S, q.ack(0) + DONE + q.stream(b"pong")), (C, q.ack(0))
    return talk(*first, *packets, **options)


def stopped(*packets):
    return confirmed((S, q.frame(STOP, 0, 0)), (C, q.ack(1)), *packets, (C, q.close()))


def two_updates():
    return updated(
        (C, q.stream(b"ping"), ONE),
        (S, q.ack(0), ONE),
        (C, q.ack(1), TWO),
        (S, q.ack(1) + q.stream(b"pong"), TWO),
    )


PING, DONE, ONE, TWO = q.PING, q.HANDSHAKE_DONE, {"updates": 1}, {"updates": 2}
RESET, STOP, MAX_DATA, MAX_STREAM_DATA, MAX_STREAMS, BLOCKED, RETIRE = 4, 5, 16, 17, 18, 21, 25
SHORT_CHALLENGE, SHORT_RESPONSE = b"\x1a12345678", b"\x1b12345678"
CHALLENGE, RESPONSE = SHORT_CHALLENGE + bytes(1200), SHORT_RESPONSE + bytes(1200)
DATAGRAMS, GREASE_BIT, ID_LIMIT, PREFERRED = 0x20, 0x2AB2, 0x0E, 0x0D
ADDRESS = bytes(24) + vec(1, b"preferred") + bytes(16)
FOUR = q.varint(4)

BROKEN = {
    "quic-fixed-bit": [
        lambda: says((C, PING, {"flags": 0x40}), client={GREASE_BIT: b""}),
        lambda: Quic().connect({"flags": 0x40}, parameters={GREASE_BIT: b""}),
    ],
    "quic-path-size": [
        lambda: says((C, SHORT_CHALLENGE), (S, SHORT_RESPONSE)),
        lambda: says((C, CHALLENGE), (S, SHORT_RESPONSE)),
        lambda: says((S, CHALLENGE), (C, SHORT_RESPONSE)),
    ],
    "quic-stop-sending": [lambda: stopped((C, q.stream(b"more", 4)))],
    "quic-after-close": [
        lambda: Quic().connect().send(C, DATA, PING),
        lambda: Quic().connect().send(S, DATA, q.ack(2)),
    ],
    "quic-close-level": [
        lambda: confirmed().send(C, HANDSHAKE, q.close()),
        lambda: confirmed().send(S, INITIAL, q.close()),
    ],
    "quic-coalescing": [lambda: coalesced(b"other id")],
    "quic-amplification": [lambda: amplified(3000)],
    "quic-first-id": [lambda: first_id(7).connect(), lambda: first_id(0).retry().connect()],
    "quic-destination-id": [
        lambda: with_id(S, b"other id", Quic().handshake()).end(),
        lambda: with_id(C, b"other id", Quic().handshake()).end(),
    ],
    "quic-source-id": [other_source],
    "quic-token": [late_token],
    "quic-number-length": [lambda: pad_to(256)],
    "quic-early-key-update": [
        lambda: talk((C, PING, ONE), (S, q.ack(0) + DONE, ONE), (S, q.close(), ONE)),
        lambda: updated((C, PING, ONE), (C, PING, TWO), (S, q.ack(1), TWO)),
    ],
    "quic-key-update-answer": [lambda: updated((C, PING, ONE), (S, q.ack(0), {}))],
    "quic-handshake-done": [
        lambda: talk((C, q.stream(b"?")), (S, q.ack(0) + q.stream(b"!")), (C, q.close())),
        early_done,
    ],
    "quic-early-packets": [
        lambda: Quic().resume(PING).send(C, DATA, PING).send(C, EARLY, PING).end(),
        lambda: Quic().resume(PING, accepts=False).send(S, DATA, q.ack(0)).end(),
    ],
    "quic-frame-type": [lambda: says((C, b"\x40\x01"))],
    "quic-stream-state": [
        lambda: says((C, q.stream(b"x", number=3))),
        lambda: says((C, q.frame(RESET, 3, 0, 0))),
        lambda: says((C, q.frame(BLOCKED, 3, 0))),
        lambda: says((C, q.frame(STOP, 2, 0))),
        lambda: says((C, q.frame(MAX_STREAM_DATA, 2, 9))),
        lambda: says((C, q.stream(b"x", number=1))),
        lambda: says((S, q.frame(STOP, 4, 0))),
        lambda: says((S, q.frame(MAX_STREAM_DATA, 2, 9))),
    ],
    "quic-stream-limit": [
        lambda: says((C, q.stream(b"x", number=4)), server=ones(q.STREAMS_BIDI)),
        lambda: says((S, q.stream(b"x", number=3)), client={q.STREAMS_UNI: None}),
        lambda: Quic().resume(q.stream(b"x", number=4), parameters=ones(q.STREAMS_BIDI)).end(),
    ],
    "quic-flow-control": [
        lambda: says(server=ones(q.MAX_DATA)),
        lambda: says(server=ones(q.BIDI_REMOTE)),
        lambda: says(client=ones(q.BIDI_LOCAL)),
        lambda: says((C, q.frame(RESET, 2, 0, 2)), server=ones(q.UNI)),
        lambda: says((C, q.stream(b"x", number=4)), server={q.MAX_DATA: FOUR}),
        # The limit is raised, but only in answer to the packet that is over it.
        lambda: says(
            (C, q.stream(b"pi")), (S, q.ack(0) + q.frame(MAX_DATA, 9)), server=ones(q.MAX_DATA)
        ),
    ],
    "quic-final-size": [
        lambda: says((C, q.stream(b"pi", fin=True))),
        lambda: says((C, q.stream(b"ping") + q.stream(b"pi", fin=True))),
        lambda: says((C, q.frame(RESET, 4, 0, 2) + q.frame(RESET, 4, 0, 1))),
    ],
    "quic-stream-reset": [
        lambda: says((C, q.frame(RESET, 0, 0, 4))),
        lambda: says((C, q.frame(RESET, 4, 0, 0)), (C, q.frame(BLOCKED, 4, 0))),
        lambda: says((C, q.frame(RESET, 4, 0, 2) + q.frame(RESET, 4, 1, 2))),
    ],
    "quic-datagram-frame": [
        lambda: says((C, b"\x31\x02hi"), client={DATAGRAMS: FOUR}),
        lambda: says((C, b"\x31\x03hi!"), server={DATAGRAMS: FOUR}),
    ],
    "quic-id-frames": [
        lambda: says((C, q.new_id(b"new")), quic=Quic(client_id=b"")),
        lambda: says((S, q.frame(RETIRE, 0)), quic=Quic(client_id=b"")),
        lambda: says((C, q.frame(RETIRE, 1))),
    ],
    "quic-new-id": [
        lambda: says((S, q.new_id(b"one") + q.new_id(b"two"))),
        lambda: says((S, q.new_id(b"one") + q.new_id(b"one", sequence=2)), client={ID_LIMIT: FOUR}),
        lambda: says((S, q.new_id(b"one")), server={PREFERRED: ADDRESS}),
    ],
    "quic-id-sequence": [lambda: says((S, q.new_id(b"one", sequence=2)))],
    "quic-id-limit": [lambda: says((S, q.new_id(b"one") + q.new_id(b"two", sequence=2)))],
    "quic-retired-id": [lambda: says((S, q.new_id(b"one")), (C, q.frame(RETIRE, 0)))],
    "quic-reset-token": [
        lambda: says((S, q.new_id(b"one", b"t" * 16)), server={q.RESET_TOKEN: b"t" * 16})
    ],
    "quic-path-response": [
        lambda: says((C, CHALLENGE), (S, RESPONSE), (S, RESPONSE)),
        lambda: says((C, RESPONSE)),
    ],
    "quic-answer": [
        lambda: says((S, CHALLENGE)),
        lambda: says((S, q.new_id(b"new", retire=1))),
        lambda: says((C, CHALLENGE)),
        lambda: says((C, q.new_id(b"one", retire=1))),
    ],
    "quic-close-reason": [lambda: Quic().handshake().send(C, HANDSHAKE, b"\x1c\x0c\0\3why")],
    "quic-retry-numbers": [retry_from_zero],
    "quic-suite": [lambda: Quic().client_hello().server_hello(0x1305)],
    "datagram-opens": [lambda: after_handshake(C, q.PING, INITIAL).damage(7)],
    "copies-agree": [
        lambda: after_handshake(S, q.crypto(0, b"\x09"), HANDSHAKE),
        lambda: says((C, q.stream(b"on", 1))),
    ],
    "quic-header": [
        lambda: after_handshake(C, q.PING, flags=0x08),
        lambda: after_handshake(S, q.PING, HANDSHAKE, flags=0x04),
    ],
    "quic-initial-size": [
        lambda: Quic().connect({"pad": False}),
        lambda: Quic().client_hello().server_hello(pad=False).server_flight().finished(C).end(),
    ],
    "quic-packet-number": [lambda: after_handshake(C, q.PING, number=0)],
    "quic-key-update": [
        lambda: says((S, DONE), (C, PING, ONE), (C, PING)),
        lambda: Quic().handshake().send(C, DATA, q.PING, number=9).send(C, DATA, q.PING, updates=1),
    ],
    "quic-frame-encoding": [
        lambda: after_handshake(C, b""),
        lambda: after_handshake(C, b"\x3f"),
        lambda: after_handshake(C, q.stream(b"cut")[:-1]),
        lambda: after_handshake(C, b"\x02\x01\x00\x00\x02"),
        lambda: after_handshake(C, q.new_id(b"")),
        lambda: after_handshake(C, b"\x18\x01\x02\x01x" + bytes(16)),
        lambda: after_handshake(S, b"\x07\x00"),
        lambda: after_handshake(C, q.frame(MAX_STREAMS, 2**60 + 1)),
        lambda: after_handshake(C, q.frame(0x17, 2**60 + 1)),
        lambda: after_handshake(C, q.stream(b"x", 2**62 - 1)),
        lambda: after_handshake(S, q.crypto(2**62 - 1, b"x")),
    ],
    "quic-frame-place": [
        lambda: after_handshake(C, q.stream(b"early"), HANDSHAKE),
        lambda: after_handshake(C, q.HANDSHAKE_DONE),
    ],
    "quic-crypto-level": [
        lambda: Quic().connect(level=INITIAL),
        left_over,
        lambda: after_handshake(C, q.crypto(36, b"\1"), HANDSHAKE),
    ],
    "quic-retry-tag": [lambda: Quic().retry(tag=flip).connect()],
    "quic-retry": [
        retry_without_token,
        retry_with_first_id,
        lambda: Quic().retry(token=b"").connect(),
        lambda: Quic().retry().retry().connect(),
    ],
    "quic-retry-hello": [retry_with_another_hello],
    "quic-version-negotiation": [
        lambda: Quic().negotiate(V1, V2).connect(),
        lambda: Quic().negotiate(0x0A0A0A0A).connect(),
        lambda: Quic().negotiate(V1).connect().damage(1, at=8),
    ],
    "quic-version": [
        lambda: switch_version([V1], V2),
        lambda: switch_version([V1, V2], V1),
        lambda: client_sends({q.VERSION_INFORMATION: q.versions(V2, V1, V2)}),
        lambda: after_handshake(C, q.PING, HANDSHAKE, version=V2),
    ],
    "quic-parameters-present": [lambda: Quic().connect(set={q.PARAMETERS: None})],
    "quic-parameters-valid": [
        twice,
        lambda: client_sends({q.RESET_TOKEN: bytes(16)}),
        lambda: client_sends({0x03: q.varint(1199)}),
        lambda: client_sends({0x0A: q.varint(21)}),
        lambda: client_sends({0x01: b"\1\1"}),
        lambda: client_sends({0x0C: b"\1"}),
        lambda: client_sends({q.VERSION_INFORMATION: q.versions(V1, V2)}),
        lambda: client_sends({q.VERSION_INFORMATION: q.versions(V1, V1, 0)}),
        lambda: Quic().connect(parameters={PREFERRED: bytes(41)}),
        lambda: with_id(S, b"", Quic()).connect(parameters={PREFERRED: ADDRESS}),
    ],
    "quic-connection-ids": [
        lambda: client_sends({q.SOURCE_ID: b"other"}),
        lambda: Quic().connect(parameters={q.ORIGINAL_ID: None}),
        lambda: Quic().connect(parameters={q.RETRY_ID: b"no retry"}),
        lambda: Quic().retry().connect(parameters={q.RETRY_ID: None}),
        lambda: Quic().retry().connect(parameters={q.ORIGINAL_ID: b"other"}),
    ],
    "quic-tls-offer": [
        lambda: Quic().connect({"set": {tls.VERSIONS: vec(1, u16(tls.TLS13, tls.TLS12))}})
    ],
    "quic-tls-version": [tls12_server],
    "quic-session-id": [lambda: Quic().connect({"session_id": bytes(32)})],
    "quic-alpn": [lambda: Quic().connect(set={tls.ALPN: None})],
    "quic-early-data-size": [lambda: ticket(16384)],
    "quic-post-handshake-auth": [late_request],
}
LEGAL = {
    "version 1": lambda: Quic().connect(),
    "version 2": lambda: Quic(V2).connect(),
    "no connection id": lambda: Quic(client_id=b"").connect(),
    "a Retry": lambda: Quic().retry().connect(),
    "a Version Negotiation": lambda: Quic().negotiate(0x1A2A3A4A, V1).connect(),
    "a compatible version": lambda: switch_version([V2, V1], V2),
    "a ticket": lambda: ticket(0xFFFFFFFF),
    "no ALPN at all": lambda: Quic().connect({"set": {tls.ALPN: None}}, set={tls.ALPN: None}),
    "unknown parameters": lambda: client_sends({27: b"grease", 0x3129: b"unknown"}),
    "a DATAGRAM frame": lambda: says((C, b"\x31\x02hi" + PING), server={DATAGRAMS: FOUR}),
    "a greased fixed bit": lambda: says((C, PING, {"flags": 0x40}), server={GREASE_BIT: b""}),
    "that bit with a token": lambda: changed(token=b"from before").connect({"flags": 0x40}),
    "a short id from a Retry": lambda: changed(first_id(4), token=b"of a Retry").connect(),
    "three times the bytes": lambda: amplified(1000),
    "a short Initial that only acknowledges": lambda: after_handshake(
        S, q.ack(0), INITIAL, pad=False
    ),
    "a whole number in one byte": lambda: pad_to(255),
    "limits that are just met": lambda: says(server=dict.fromkeys(q.LIMITS, FOUR)),
    "limits that are raised": lambda: says(
        (S, q.frame(MAX_DATA, 4) + q.frame(MAX_STREAMS, 1)),
        (C, q.stream(b"p")),
        (S, q.frame(MAX_STREAM_DATA, 0, 4)),
        server={q.MAX_DATA: None, q.STREAMS_BIDI: None} | ones(q.BIDI_REMOTE),
    ),
    "ids in place of retired ones": replaced_ids,
    "a path that is validated": lambda: says((C, CHALLENGE), (S, RESPONSE)),
    "key updates": two_updates,
    "a short probe of a server's": lambda: says((S, SHORT_CHALLENGE), (C, RESPONSE)),
    "a probe that is repeated": lambda: says(*2 * [(C, CHALLENGE), (S, RESPONSE)]),
    "a probe that is lost further on": lambda: confirmed(
        (S, CHALLENGE), (S, PING), (C, q.ack(2, 2) + q.stream(b"ping")), (C, q.close())
    ),
    "a stream that is stopped": lambda: stopped((C, q.frame(RESET, 0, 0, 4))),
    "old data after STOP_SENDING": lambda: stopped((C, q.stream(b"ping"))),
    "a packet that crosses the close": lambda: Quic().connect().send(S, DATA, q.ack(1) + PING),
    "a close that is answered": lambda: Quic().connect().send(S, DATA, q.ack(2) + q.close()),
}


def test_every_rule_is_broken_here():
    topics = "Datagrams", "QUIC"
    own_tests = {"quic-early-limits", "quic-parameters-transport"}
    assert BROKEN.keys() | own_tests == {rule.id for rule in RULES.values() if rule.topic in topics}


@pytest.mark.parametrize(
    ("rule", "forge"), [(rule, forge) for rule, forges in BROKEN.items() for forge in forges]
)
def test_a_rule_that_is_broken_alone(rule, forge):
    quic = forge()
    # A server can only select a version that was offered.
    report = quic.verify(ignore=["quic-tls-offer"] if forge is tls12_server else [])
    counts = RULES[rule].level is not Level.NOTE
    found = {f.rule for f in report.findings if f.rule and (f.level == "error") == counts}
    assert found == {rule}
    assert report.status == ("failed" if counts else "verified")
    assert quic.verify(strict=True).status == "failed"


@pytest.mark.parametrize(
    ("rule", "frames"),
    [
        ("quic-flow-control", q.stream(b"xy", 9999)),
        ("quic-stream-limit", q.stream(b"x", number=40_000)),
        ("quic-stream-state", q.stream(b"x", number=1)),
        ("quic-id-frames", q.frame(RETIRE, 7)),
        ("quic-id-limit", q.new_id(b"one") + q.new_id(b"two", sequence=2)),
    ],
    ids=lambda value: value if isinstance(value, str) else "frames",  # whose tokens are random
)
def test_a_breach_that_is_never_acknowledged_fails_only_when_strict(rule, frames):
    quic = confirmed((C, frames), (C, q.close()))
    for strict, status in (False, "verified"), (True, "failed"):
        report = quic.verify(strict=strict)
        assert (report.status, {f.rule for f in report.findings} - {None}) == (status, {rule})
    # The leave may be in a packet that the client has had and the file lacks.
    assert confirmed((C, q.ack(1) + frames), (C, q.close())).verify(strict=True).status != "failed"


@pytest.mark.parametrize("name", LEGAL)
def test_what_is_legal(name):
    report = LEGAL[name]().verify(strict=True)
    assert (report.status, report.outcome, report.findings) == ("verified", "completed", ())
    assert (report.transport, report.version) == ("quic", "TLSv1.3")
    assert (report.signatures, report.finished) == (1, 2)
    assert report.application_bytes == {C: 4, S: 4}


@pytest.mark.parametrize("name", sampled([name for name in LEGAL if "one byte" not in name], 8))
def test_a_missing_or_late_datagram_breaks_no_rule(name):
    quic = LEGAL[name]()
    flows = quic.flows
    for at in range(1, len(flows)):
        without = flows[:at] + flows[at + 1 :]
        for quic.flows in without, [*without, flows[at]]:
            report = quic.verify(strict=True)
            assert report.status != "failed", (at, report.findings)


@pytest.mark.parametrize(("later", "rule"), [(10_000, None), (9_999, "quic-early-limits")])
def test_early_data_is_accepted_under_the_limits_of_its_ticket(later, rule, tmp_path):
    resumed = Quic().resume(PING, parameters={q.MAX_DATA: q.varint(later)}).end()
    for name, quic in ("a.txt", ticket(0xFFFFFFFF)), ("b.txt", resumed):
        tlsreplay.dump(quic.transcript(), tmp_path / name)
    done = call("verify", tmp_path)
    assert (done.returncode, "quic-early-limits" in done.stdout) == (bool(rule), bool(rule))


@pytest.mark.parametrize("message", ["client ClientHello", "server EncryptedExtensions"])
def test_transport_parameters_over_tcp(message):
    lie = {"set": {q.PARAMETERS: q.varint(1, 1, 9)}}
    report = tls.Forger(tls.TLS13, {"client ClientHello": lie, message: lie}).verify()
    rules = [finding.rule for finding in report.findings]
    assert rules == ["quic-parameters-transport"] * (1 + message.startswith("server"))


@pytest.mark.parametrize("filler", [b"\x40", b"\xe0\0\0\0\1", b"\xff"])
def test_an_invalid_packet_may_fill_the_datagram_of_an_initial_packet(filler):
    quic = Quic().connect({"pad": False})
    quic.flows[0] = C, (quic.flows[0][1] + filler).ljust(1200, b"\xaa")
    assert quic.verify(strict=True).status == "verified"
    assert quic.verify(without=[HANDSHAKE, DATA]).status == "partial"


def client_forges():
    return Quic().client_hello().server_hello().server_flight().finished(C, flip)


@pytest.mark.parametrize(
    ("forge", "rule", "flow", "before"),  # the bytes of the frame and the message before it
    [
        (lambda: Quic().connect(signature=flip), "signature", 5, 1 + 8 + 8 + 4 + 2),
        (lambda: Quic().connect(finished=flip), "finished", 6, 1 + 8 + 1 + 4),
        (client_forges, "finished", 7, 1 + 1 + 1 + 4),
    ],
)
def test_a_wrong_proof_fails_with_its_line(forge, rule, flow, before):
    quic = forge()
    error, datagram = quic.verify().findings[0], quic.transcript().flows[flow - 1]
    assert (error.level, error.rule, error.flow) == ("error", rule, flow)
    packet = next(e for e in quic.verify().messages if e.flow == flow).message
    assert error.offset == packet.layout().find("frames").start + before
    assert error.line == datagram.line_of(error.offset)


@pytest.mark.parametrize("name", ["KeyUpdate", "EndOfEarlyData"])
def test_messages_that_quic_does_without_break_the_rules_of_tls(name):
    body = b"\0" if name == "KeyUpdate" else b""
    report = Quic().handshake().say(C, DATA, name, body).end().verify()
    assert (report.status, report.findings[0].rule) == ("failed", "message-order")


@pytest.mark.parametrize(
    ("code", "reason"), [(0x08, "TRANSPORT_PARAMETER_ERROR"), (0x100 + 47, "illegal_parameter")]
)
def test_a_refusal_excuses_a_broken_rule(code, reason):
    quic = Quic().client_hello().server_hello().server_flight({q.ORIGINAL_ID: b"other"})
    report = quic.send(C, HANDSHAKE, q.ack(3)).send(C, HANDSHAKE, q.close(code)).verify()
    assert (report.status, report.outcome, report.alert) == ("verified", "aborted", (C, reason))
    assert [(f.level, f.rule) for f in report.findings] == [("note", "quic-connection-ids")]


def test_an_unknown_frame_may_be_of_an_extension_that_the_receiver_announced():
    report = Quic().handshake(parameters={0xFF04DE1B: b"\1"}).send(C, DATA, b"\x1f").end().verify()
    assert (report.status, [f.level for f in report.findings]) == ("verified", ["note"])
