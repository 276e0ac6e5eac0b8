"""What a capture lacks, or holds besides TLS, is no fault of the connection."""

import pytest

import tlsreplay
from tests.support import TRANSCRIPTS, call, sampled
from tests.support import forger as t
from tests.support.forger import TLS12, TLS13, C, Forger, S, u16, vec
from tlsreplay.analysis.verify import analyse
from tlsreplay.endpoint.replay import replay
from tlsreplay.formats.folders import find_transcripts
from tlsreplay.formats.transcript import Flow
from tlsreplay.wire.messages import Prelude

FILES = find_transcripts([str(TRANSCRIPTS)]).paths
SSL2_HELLO = b"\x80\x1c\1\0\2" + u16(3, 0, 16) + b"\7\0\xc0" + bytes(16)
SSL2_SERVER_HELLO = b"\x80\x1e\4\0\1\0\2" + u16(0, 3, 16) + b"\7\0\xc0" + bytes(16)
SSL2_MASTER_KEY = b"\x80\x12\2\7\0\xc0" + u16(0, 0, 8) + bytes(8)


def verdict(*chunks):
    return tlsreplay.verify(tlsreplay.Transcript.from_chunks(chunks), strict=True)


def handshake(kind, body):
    return b"\x16\3\1" + vec(2, bytes([kind]) + vec(3, body))


@pytest.mark.parametrize("path", sampled(FILES, 9), ids=lambda path: path.rpartition("/")[2])
@pytest.mark.parametrize("side", [C, S])
def test_one_direction_only(path, side):
    whole = tlsreplay.load(path)
    flows = [flow for flow in whole.flows if flow.sender == side]
    if flows[0].data[0] == 21:  # a lone alert is also what a server sends that speaks first
        return
    for keylog in whole.keylog, ():
        report = tlsreplay.verify(tlsreplay.Transcript(flows, keylog))
        assert report.status == "partial", report
        assert report.data(side) in (b"", b"early")


@pytest.mark.parametrize("version", [TLS12, TLS13])
@pytest.mark.parametrize("keylog", [True, False])
def test_the_capture_ends_in_a_record_while_the_peer_closes(version, keylog):
    def cut(forger):
        forger.flows[-1][1] = forger.flows[-1][1][:-3]
        forger.record(C, 21, b"\1\0")
        forger.stop()

    report = Forger(version, {"server ApplicationData": {"after": cut}}).verify(keylog)
    assert report.status == "partial"


@pytest.mark.parametrize("version", [TLS12, TLS13])
@pytest.mark.parametrize("text", [b"PASV\r\n", b"OK\n"])
def test_plain_text_after_both_close_notify_alerts(version, text):
    forger = Forger(version)
    forger.flows += [[C, text], [S, b"227 Entering Passive Mode\r\n"]]
    report = forger.verify(strict=True)
    assert (report.status, report.outcome) == ("verified", "completed")
    assert "follows both close_notify alerts" in report.findings[0].message
    assert forger.verify(keylog=False).status == "partial"
    assert [replay(analyse(forger.transcript()), s).status for s in (C, S)] == ["identical"] * 2


@pytest.mark.parametrize("version", [TLS12, TLS13])
def test_plain_text_after_only_one(version):
    forger = Forger(version, {"server Alert": {"skip": True}})
    forger.flows += [[S, b"227 Entering Passive Mode\r\n"]]
    assert forger.verify().status == "failed"


@pytest.mark.parametrize("answer", [[(S, SSL2_SERVER_HELLO)], []])
def test_sslv2(answer):
    report = verdict((C, SSL2_HELLO), *answer, (C, SSL2_MASTER_KEY))
    assert report.status == "partial"
    assert [found.message for found in report.findings] == ["record: SSLv2 is not supported"]


def hello(version, extensions):
    offer = u16(version) + bytes(32) + vec(1, b"") + vec(2, u16(0x1301)) + b"\1\0"
    return C, handshake(1, offer + Forger.block(extensions))


def offering(draft, *others):
    return hello(TLS12, [(t.VERSIONS, vec(1, u16(draft))), *others])


def short_server_hello(version):
    """Up to draft 21 it has no session id and no compression method."""
    rest = b"\xff" * 32 + u16(0x1301) + Forger.block([(40, t.share(29, bytes(32)))])
    return S, handshake(2, u16(version) + rest) + b"\x17\3\1" + vec(2, bytes(40))


@pytest.mark.parametrize(
    ("chunks", "name"),
    [
        ([hello(TLS13, []), short_server_hello(TLS13)], "an early draft of TLS 1.3"),
        ([offering(0x7F12), short_server_hello(0x7F12)], "TLS 1.3 draft 18"),
        ([offering(0x7F10, (t.PSK, b"\0\1x")), short_server_hello(0x7F10)], "TLS 1.3 draft 16"),
        ([offering(0x7F12), (S, handshake(6, u16(0x7F12, 0)))], "TLS 1.3 draft 18"),
    ],
)
def test_drafts_of_tls13(chunks, name):
    report = verdict(*chunks)
    assert report.status == "partial"
    assert [found.message.partition(": ")[2] for found in report.findings] == [
        f"{name} is not supported"
    ]


@pytest.mark.parametrize("version", [TLS13, 0x7F12])
def test_a_draft_that_was_not_offered(version):
    assert verdict(offering(TLS13), short_server_hello(version)).status == "failed"


def test_an_error_alert_at_warning_level_binds_only_its_sender():
    forger = Forger(TLS13, {"client Alert": {"before": lambda f: f.record(C, 21, b"\1\x64")}})
    report = forger.verify()
    assert (report.status, report.outcome, report.alert) == (
        "verified",
        "aborted",
        (C, "no_renegotiation"),
    )
    assert forger.verify(strict=True).findings[0].rule == "error-alert-fatal"


def test_data_after_such_an_alert_is_wrong():
    lie = {"before": lambda f: f.record(C, 21, b"\1\x2a")}
    report = Forger(TLS13, {"client ApplicationData": lie}).verify()
    assert (report.status, report.findings[0].rule) == ("failed", "message-after-close")


@pytest.mark.parametrize("path", sampled(FILES, 30), ids=lambda path: path.rpartition("/")[2])
def test_a_capture_that_ends_in_any_flow(path):
    whole = tlsreplay.load(path)
    is_stream = tlsreplay.verify(whole).transport == "tls"
    for count, last in enumerate(whole.flows):
        # A capture holds a datagram whole, or not at all.
        flows = [*whole.flows[:count], Flow(last.sender, last.data[:-3]) if is_stream else last]
        for keylog in whole.keylog, ():
            report = tlsreplay.verify(tlsreplay.Transcript(flows, keylog))
            is_prelude = all(isinstance(entry.message, Prelude) for entry in report.messages)
            # The fault of a refused handshake counts until the refusal has begun.
            lacks_refusal = "refused" in path and count < len(whole.flows) - 1
            assert report.status != "failed" or is_prelude or lacks_refusal, (count, report)


def test_edit_keeps_the_plain_text(tmp_path):
    forger = Forger(TLS13)
    forger.flows += [[C, b"PASV\r\n"]]
    tlsreplay.dump(forger.transcript(), tmp_path / "old")
    call("edit", "old", "-o", "new", "split:Finished:1", cwd=tmp_path)
    assert tlsreplay.load(tmp_path / "new").stream(C).endswith(b"PASV\r\n")


def test_a_second_connection_after_the_plain_text_is_not_verified():
    forger = Forger(TLS13)
    forger.flows += [[C, b"AUTH TLS\r\n"], [S, b"234 Go on\r\n"], *Forger(TLS13).flows]
    assert forger.verify().status == "partial"
