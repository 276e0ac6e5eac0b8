"""Each of DTLS's own rules, broken alone by a forger that shares no code with tlsreplay."""

import pytest

import tlsreplay
from tests.support import sampled
from tests.support.dtls_forger import (
    ACK,
    ALERT,
    CHANGE,
    CONNECTION_ID,
    DATA,
    DTLS10,
    DTLS12,
    DTLS13,
    HANDSHAKE,
    USE_SRTP,
    DtlsForger,
    ack,
    fragment,
)
from tests.support.forger import C, S, u16, vec
from tlsreplay.protocol.rules.catalogue import RULES

TICKET = (3600).to_bytes(4) + b"age!\0" + vec(2, b"ticket") + vec(2, b"")
IDS = {"offer": {CONNECTION_ID: vec(1, b"to client")}, "answer": {CONNECTION_ID: vec(1, b"srv")}}


def flip(index):
    def lie(forger, body):
        changed = bytearray(body)
        changed[index] ^= 1
        return bytes(changed)

    return lie


def srtp(*profiles, mki=b""):
    return {USE_SRTP: vec(2, b"".join(map(u16, profiles))) + vec(1, mki)}


def after(action):
    return {"then": action}


def before(label, action):
    return {"lies": {label: lambda forger, body: action(forger, body) or body}}


def renegotiate(forger):
    forger.message_seq.clear()
    forger.handshake()


def new_id(forger):
    forger.message(S, "NewConnectionId", vec(2, vec(1, b"a longer one")) + b"\0")
    acknowledge(forger, C)
    forger.ids[C] = b"a longer one"


def unwanted_id(forger):
    forger.message(S, "NewConnectionId", b"\0\0\1")
    acknowledge(forger, C)


def acknowledge(forger, side):
    """The last record of its peer."""
    peer = S if side == C else C
    epoch = forger.epoch[peer]
    forger.record(side, ACK, ack((epoch, forger.sequence[peer, epoch] - 1)))


def in_one_datagram(*ids):
    def send(forger):
        for cid in ids:
            forger.record(C, DATA, b"", cid=cid)
        forger.flows[-len(ids) :] = [(C, b"".join(data for _, data in forger.flows[-len(ids) :]))]

    return IDS | after(send)


def ask_twice(acknowledged, fulfilled):
    def ask(forger):
        for _ in range(2):
            forger.message(C, "RequestConnectionId", b"\1")
            if acknowledged:
                acknowledge(forger, S)
            if fulfilled:
                forger.message(S, "NewConnectionId", vec(2, vec(1, b"spare")) + b"\1")
                acknowledge(forger, C)

    return IDS | after(ask)


def hello_again(forger, body):
    forger.record(C, HANDSHAKE, forger.flows[0][1][13:], epoch=0)
    return body


def in_overlapping_fragments(forger, body):
    for start, end in (200, None), (0, 0), (50, 220), (0, 60), (10, 20):
        forger.record(
            S, HANDSHAKE, fragment("Certificate", body, forger.message_seq[S], start, end)
        )


def in_fragments(*ranges):
    def send(forger, body):
        for each in ranges:
            forger.record(S, HANDSHAKE, fragment("Certificate", body, forger.message_seq[S], *each))

    return {"lies": {"server Certificate": send}}


def many_short_headers(forger):
    for _ in range(300):
        forger.record(C, DATA, b"", short=True)


def many_key_updates(forger):
    for _ in range(6):
        forger.update_keys(C)
        forger.record(C, DATA, b"", epoch=forger.epoch[C] - 1)
        forger.record(C, DATA, b"")


LEGAL = {
    "1.2": (DTLS12, {}),
    "1.3": (DTLS13, {}),
    "1.2 with no cookie": (DTLS12, {"verifies": False}),
    "1.2 with a cookie from before": (DTLS12, {"cookie": b"old"}),
    "1.2 with connection ids": (DTLS12, IDS),
    "1.3 with connection ids": (DTLS13, IDS),
    "a new connection id": (DTLS13, IDS | after(new_id)),
    "srtp": (DTLS12, {"offer": srtp(1, 7, mki=b"k"), "answer": srtp(7, mki=b"k")}),
    "a session id that is not echoed": (DTLS13, {"session_id": bytes(32)}),
    "fragments in 1.2": (DTLS12, {"lies": {"server Certificate": in_overlapping_fragments}}),
    "fragments in 1.3": (DTLS13, {"lies": {"server Certificate": in_overlapping_fragments}}),
    "sequence numbers of 8 bits": (DTLS13, after(many_short_headers)),
    "more epochs than a header can tell": (DTLS13, after(many_key_updates)),
    "renegotiation": (DTLS12, after(renegotiate)),
    "one key update": (DTLS13, after(lambda forger: forger.update_keys(C))),
    "one connection id in a datagram": (DTLS13, in_one_datagram(b"", b"srv", b"")),
    "two requests for ids": (DTLS13, ask_twice(True, True)),
    "a hello that is repeated before its limit is known": (
        DTLS12,
        {
            "verifies": False,
            "offer": {1: b"\1", 21: bytes(600)},
            "answer": {1: b"\1"},
            "lies": {"server ServerHelloDone": hello_again},
        },
    ),
}


@pytest.mark.parametrize("name", LEGAL)
def test_what_is_legal_has_no_finding(name):
    version, options = LEGAL[name]
    report = tlsreplay.verify(DtlsForger(version, **options).transcript(), strict=True)
    assert report.findings == ()
    assert (report.status, report.outcome, report.transport) == ("verified", "completed", "dtls")
    assert (report.data(C), report.data(S)) == (b"ping", b"pong")


@pytest.mark.parametrize("name", sampled([name for name in LEGAL if "8 bits" not in name], 8))
def test_a_missing_or_late_datagram_breaks_no_rule(name):
    version, options = LEGAL[name]
    forger = DtlsForger(version, **options)
    keylog, flows = forger.transcript().keylog, forger.flows
    # Past a gap in the handshake, ids of two lengths or epochs that wrap are not told apart.
    is_ambiguous = name in ("a new connection id", "more epochs than a header can tell")
    for at in range(8 if is_ambiguous else 1, len(flows)):
        without = flows[:at] + flows[at + 1 :]
        late = [*without[: at + 3], flows[at], *without[at + 3 :]]
        for changed in [without] if is_ambiguous else [without, late]:
            report = tlsreplay.verify(tlsreplay.Transcript.from_datagrams(changed, keylog))
            broken = {finding.rule for finding in report.findings} - {None, "datagram-opens"}
            assert not broken, (at, report.findings)


def renumbered(name, number):
    def send(forger, body):
        whole = fragment(name, body, forger.message_seq[S])
        forger.record(S, HANDSHAKE, whole, sequence=number)
        forger.sequence[S, 0] += 1

    return {"lies": {f"server {name}": send}}


def unacknowledged(action):
    def send(forger):
        action(forger)
        del forger.flows[-1]
        forger.sequence[S, 3] -= 1

    return after(send)


def ticket_in_two_epochs(forger):
    body = (60).to_bytes(4) + b"age!" + b"\0" + vec(2, b"ticket") + u16(0)
    first = fragment("NewSessionTicket", body, forger.message_seq[S])
    forger.message(S, "NewSessionTicket", body)
    forger.update_keys(S)
    forger.record(S, HANDSHAKE, first)


def ignore_new_id(forger):
    new_id(forger)
    forger.ids[C] = b"srv"


def reuse_number(forger):
    forger.record(C, DATA, b"one")
    forger.record(C, DATA, b"two", sequence=forger.sequence[C, forger.epoch[C]] - 1)


def acknowledge_data(forger):
    forger.record(C, DATA, b"one")
    forger.record(S, ACK, ack((3, 0)))


def finished_in_clear(forger, body):
    forger.record(C, HANDSHAKE, fragment("Finished", body, forger.message_seq[C]), epoch=0)
    forger.stop()


def overlong_fragment(forger, body):
    whole = fragment("Certificate", body, forger.message_seq[S])
    forger.record(S, HANDSHAKE, whole[:8] + b"\1" + whole[9:])
    forger.stop()


def other_copy(forger, body):
    forger.record(S, HANDSHAKE, fragment("Certificate", body, forger.message_seq[S]))
    forger.record(S, HANDSHAKE, fragment("Certificate", body[::-1], forger.message_seq[S], 5, 50))


def after_close(forger):
    forger.record(C, ALERT, b"\1\0")
    forger.record(C, DATA, b"more")
    forger.stop()


BROKEN = [
    ("record-epoch", DTLS12, {"lies": {"client Finished": finished_in_clear}}),
    ("record-epoch", DTLS13, {"lies": {"client Finished": finished_in_clear}}),
    ("record-number-unique", DTLS12, after(reuse_number)),
    ("record-number-unique", DTLS13, after(reuse_number)),
    ("fragment-bounds", DTLS12, {"lies": {"server Certificate": overlong_fragment}}),
    ("fragment-bounds", DTLS13, {"lies": {"server Certificate": overlong_fragment}}),
    ("copies-agree", DTLS12, {"lies": {"server Certificate": other_copy}}),
    ("copies-agree", DTLS13, {"lies": {"server Certificate": other_copy}}),
    ("message-seq", DTLS12, after(DtlsForger.handshake)),
    ("hello-verify-version", DTLS12, {"lies": {"server HelloVerifyRequest": flip(0)}}),
    ("hello-verify-cookie", DTLS12, {"lies": {"server HelloVerifyRequest": flip(-1)}}),
    ("hello-verify-parameters", DTLS12, {"lies": {"client ClientHello": flip(5)}}),
    ("legacy-cookie", DTLS13, {"cookie": b"old"}),
    ("legacy-cookie", DTLS13, {"verifies": True}),
    ("dtls-session-id", DTLS13, {"session_id": bytes(32), "echo": bytes(32)}),
    ("session-id-echo", DTLS13, {"echo": bytes(32)}),
    ("dtls-suite", DTLS12, {"suite": 0xC007}),
    ("ack-records", DTLS13, after(acknowledge_data)),
    ("ack-epoch", DTLS13, before("client Finished", lambda f, _: f.record(C, ACK, ack((2, 0)), 0))),
    ("connection-id", DTLS12, IDS | after(lambda f: f.record(C, DATA, b"x", cid=b""))),
    ("connection-id", DTLS12, IDS | after(lambda f: f.record(C, DATA, b"x", cid=b"SRV"))),
    ("connection-id", DTLS13, IDS | after(lambda f: f.record(C, DATA, b"x", cid=b""))),
    ("connection-id-update", DTLS13, after(unwanted_id)),
    ("connection-id-update", DTLS13, after(lambda f: f.message(C, "RequestConnectionId", b"\1"))),
    ("connection-id", DTLS13, in_one_datagram(b"", b"")),
    ("connection-id-request", DTLS13, ask_twice(True, False)),
    ("connection-id-immediate", DTLS13, IDS | after(ignore_new_id)),
    ("ack-awaited", DTLS13, ask_twice(False, True)),
    ("ack-awaited", DTLS13, unacknowledged(lambda forger: forger.update_keys(C))),
    ("ack-flight", DTLS13, unacknowledged(lambda forger: None)),
    ("ack-flight", DTLS13, after(lambda f: f.message(C, "KeyUpdate", b"\0"))),
    ("ack-flight", DTLS13, after(lambda f: f.message(S, "NewSessionTicket", TICKET))),
    ("fragment-overlap", DTLS13, in_fragments((0, 30), (30, 60), (40, None))),
    ("record-epoch", DTLS13, after(lambda f: f.record(C, DATA, b"x", epoch=2))),
    ("user-canceled-closes", DTLS13, after(lambda f: f.record(C, ALERT, b"\1\x5a"))),
    ("retransmission-epoch", DTLS13, after(ticket_in_two_epochs)),
    ("hello-verify-number", DTLS12, renumbered("HelloVerifyRequest", 9)),
    ("hello-verify-number", DTLS12, renumbered("ServerHello", 0)),
    ("srtp-profile", DTLS12, {"offer": srtp(1), "answer": srtp(7)}),
    ("srtp-profile", DTLS12, {"offer": srtp(1, 7), "answer": srtp(1, 7)}),
    ("srtp-mki", DTLS12, {"offer": srtp(1, mki=b"a"), "answer": srtp(1, mki=b"b")}),
    # The rules of TLS hold too.
    ("record-version", DTLS12, after(lambda f: f.record(C, DATA, b"x", version=DTLS10))),
    ("record-content-type", DTLS13, after(lambda f: f.record(C, CHANGE, b"\1"))),
    ("record-content-type", DTLS12, after(lambda f: f.record(C, ACK, ack()))),
    ("record-size", DTLS13, after(lambda f: f.record(C, DATA, bytes(16385)))),
    ("message-after-close", DTLS13, after(after_close)),
    ("message-order", DTLS13, before("client Finished", lambda f, _: f.record(C, DATA, b"x"))),
    ("message-order", DTLS12, before("client Finished", lambda f, _: f.record(C, DATA, b"x"))),
    ("version-offered", DTLS12, {"lies": {"server ServerHello": lambda f, b: b"\3\3" + b[2:]}}),
]


@pytest.mark.parametrize(("rule", "version", "options"), BROKEN, ids=[row[0] for row in BROKEN])
def test_a_rule_that_alone_is_broken(rule, version, options):
    transcript = DtlsForger(version, **options).transcript()
    findings = tlsreplay.verify(transcript, strict=True).findings
    assert next(finding for finding in findings if finding.level != "note").rule == rule
    # An error hides what follows it, unless it is ignored.
    findings = tlsreplay.verify(transcript, strict=True, ignore=rule).findings
    assert {finding.rule for finding in findings} - {None} == {rule}


def ticket_crosses_close(forger):
    forger.message(S, "NewSessionTicket", TICKET)
    forger.record(C, DATA, b"goodbye")
    forger.record(C, ALERT, b"\1\0")
    forger.stop()


@pytest.mark.parametrize(
    "options",
    [
        after(ticket_crosses_close),
        in_fragments((0, 60), (0, 40), (40, 80), (70, None)),
        in_fragments((0, 60), (60, None), (40, None)),
    ],
)
def test_what_loss_or_delay_explains_breaks_no_rule(options):
    report = tlsreplay.verify(DtlsForger(DTLS13, **options).transcript(), strict=True)
    assert (report.status, [each.rule for each in report.findings if each.rule]) == ("verified", [])


def test_each_rule_of_dtls_is_broken_above():
    own = {rule.id for rule in RULES.values() if rule.topic == "DTLS"}
    assert own <= {rule for rule, _, _ in BROKEN}


@pytest.mark.parametrize(
    ("version", "label", "rule"),
    [
        (DTLS12, "server ServerKeyExchange", "signature"),
        (DTLS12, "client Finished", "finished"),
        (DTLS12, "server Finished", "finished"),
        (DTLS13, "server CertificateVerify", "signature"),
        (DTLS13, "server Finished", "finished"),
        (DTLS13, "client Finished", "finished"),
    ],
)
def test_a_wrong_proof_that_is_sealed_correctly_fails_with_its_line(version, label, rule, tmp_path):
    flow = []

    def lie(forger, body):
        flow.append(len(forger.flows) + 1)
        return flip(-1)(forger, body)

    tlsreplay.dump(DtlsForger(version, {label: lie}).transcript(), path := tmp_path / "flow.txt")
    report = tlsreplay.verify(tlsreplay.load(path))
    found, lines = report.findings[0], path.read_text().splitlines()
    assert (report.status, found.rule, [found.flow]) == ("failed", rule, flow)
    header = next(line for line in reversed(lines[: found.line]) if line.startswith(">>>"))
    assert header.startswith(f">>> Flow {flow[0]} ")
    assert int(lines[found.line - 1][:8], 16) == found.offset & ~15 > 0
