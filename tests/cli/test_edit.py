import shutil
import subprocess

import pytest

import tlsreplay
from tests.support import TRANSCRIPTS, call, corpus, program, sampled

ADD = "add-extension:ClientHello:0xfa00=01"
SIGNED_WITH_DSA = {"ssl3-des-dss-client-auth.txt", "tls12-static-ecdh-deflate.txt"}
FILES = [
    path for path in sorted(TRANSCRIPTS.rglob("*.txt")) if {"quic", "dtls"}.isdisjoint(path.parts)
]
PEER = TRANSCRIPTS / "peers" / "tls13-gnutls-openssl-ed25519.txt"


def edited(tmp_path, source, *words):
    done = call("edit", source, "-o", tmp_path / "out.txt", *words)
    transcript = tlsreplay.load(tmp_path / "out.txt")
    assert done.returncode == (0 if transcript.is_derived else 3), done.output
    return done, tlsreplay.verify(transcript)


def sent(report, name, field):
    return [getattr(entry.message, field) for entry in report.messages if entry.name == name]


@pytest.mark.parametrize(
    "path",
    sampled([path for path in FILES if path.name not in SIGNED_WITH_DSA], 12),
    ids=lambda path: path.name,
)
def test_a_changed_hello_keeps_the_verdict_the_randoms_and_the_data(tmp_path, path):
    before = tlsreplay.verify(tlsreplay.load(path))
    done, after = edited(tmp_path, path, ADD)
    assert (after.status, after.outcome) == (before.status, before.outcome)
    for name in "ClientHello", "ServerHello":
        assert sent(after, name, "random") == sent(before, name, "random")
    assert after.data("client") == before.data("client")
    changes = call("diff", path, tmp_path / "out.txt").stdout.splitlines()
    assert changes[0].endswith("extension 0xfa00 added")
    assert all("certificate" in line and "replaced" in done.stderr for line in changes[1:])


@pytest.mark.parametrize("name", ["tls12-ecdhe-rsa-aes-gcm.txt", "tls11-rsa-aes-cbc.txt"])
def test_each_part_of_a_split_record_has_its_own_nonce(tmp_path, name):
    _, after = edited(tmp_path, TRANSCRIPTS / name, "split:Finished:1")
    assert (after.status, [f.rule for f in after.findings if f.rule]) == ("verified", [])


def test_a_change_after_the_signature_needs_no_key(tmp_path):
    done, report = edited(tmp_path, PEER, "set:NewSessionTicket#1.ticket_lifetime=604801")
    assert done.stderr == ""
    assert [finding.rule for finding in report.findings if finding.rule] == ["ticket-lifetime"]
    before = tlsreplay.load(PEER)
    assert tlsreplay.load(tmp_path / "out.txt").stream("client") == before.stream("client")


def test_a_certificate_is_replaced_only_if_its_key_is_unknown(tmp_path):
    source = tmp_path / "in.txt"
    assert call("record", source, "--seed", "known").returncode == 0
    original = sent(tlsreplay.verify(tlsreplay.load(source)), "Certificate", "certificate_list")
    done, report = edited(tmp_path, source, ADD)
    assert "replaced the server's certificate" in done.stderr
    assert sent(report, "Certificate", "certificate_list") != original
    done, report = edited(tmp_path, source, ADD, "--seed", "known")
    assert "certificate" not in done.stderr
    assert sent(report, "Certificate", "certificate_list") == original


def test_a_golden_of_go_is_signed_with_its_key_and_needs_no_key_log(tmp_path):
    source = corpus("utls", "Server-TLSv13-AES128-SHA256")
    done, report = edited(tmp_path, source, ADD, "--key", corpus("keys"))
    assert (done.stderr, report.status) == ("", "verified")
    assert not (tmp_path / "out.txt.keylog").exists()


@pytest.mark.parametrize(
    ("change", "rules"),
    [
        ("set:ServerHello.cipher_suite=TLS_AES_256_GCM_SHA384", ["suite-offered"]),
        ("client:corrupt:Finished", ["finished"]),
        ("corrupt:CertificateVerify", ["signature"]),
        ("break:session-id-echo", ["session-id-echo"]),
        ("fragment:7", []),
        ("cert:expired", []),
    ],
)
def test_a_change_breaks_nothing_but_what_it_is_to(tmp_path, change, rules):
    _, report = edited(tmp_path, TRANSCRIPTS / "tls13-aes128-gcm.txt", change)
    assert [finding.rule for finding in report.findings if finding.rule] == rules
    assert report.data("server") == b"hello\n"


def test_with_no_secret_the_protected_records_are_copied(tmp_path):
    shutil.copy(PEER, source := tmp_path / "in.txt")
    done, report = edited(tmp_path, source, ADD)
    assert done.returncode == 3
    assert report.status == "partial" and "copied the protected records" in done.stderr
    assert tlsreplay.load(tmp_path / "out.txt").stream("server") == tlsreplay.load(PEER).stream(
        "server"
    )


@pytest.mark.parametrize(
    ("change", "code", "complaint"),
    [
        ("drop:ServerKeyExchange", 1, "never applied"),
        ("set:ServerHello.sweet=1", 2, "sweet"),
        ("server:drop:ClientHello", 2, "a server never sends ClientHello"),
    ],
)
def test_a_change_that_cannot_be_made_writes_nothing(tmp_path, change, code, complaint):
    done = call("edit", PEER, "-o", tmp_path / "out.txt", change)
    assert (done.returncode, complaint in done.stderr) == (code, True)
    assert list(tmp_path.iterdir()) == []


def test_wireshark_opens_an_edited_conversation(tmp_path):
    edited(
        tmp_path, TRANSCRIPTS / "tls13-aes128-gcm.txt", "set:ApplicationData.data=6564697465640a"
    )
    assert call("export", tmp_path / "out.txt", "-o", tmp_path / "out.pcapng").returncode == 0
    command = [program("tshark"), "-r", tmp_path / "out.pcapng", "-qz", "follow,tls,ascii,0"]
    assert b"edited" in subprocess.run(command, capture_output=True, timeout=60).stdout


def test_diff_can_ignore_the_order_of_extensions_but_not_of_suites(tmp_path):
    source = TRANSCRIPTS / "tls13-aes128-gcm.txt"
    edited(tmp_path, source, "reverse:ClientHello.extensions")
    assert (
        call("diff", source, tmp_path / "out.txt").stdout == "ClientHello: extensions reordered\n"
    )
    assert call("diff", "--ignore-order", source, tmp_path / "out.txt").returncode == 0
    edited(tmp_path, source, "reverse:ClientHello.extensions.supported_groups")
    assert call("diff", "--ignore-order", source, tmp_path / "out.txt").returncode == 1


def test_two_hellos_of_chrome_are_the_same_but_for_their_order():
    files = corpus("troubles", "order-a.txt"), corpus("troubles", "order-b.txt")
    assert (call("diff", *files).returncode, call("diff", "--ignore-order", *files).returncode) == (
        1,
        0,
    )


@pytest.mark.parametrize(
    ("name", "change", "note"),
    [
        ("tls12-ecdhe-chacha20", "omit-extension:extended_master_secret", "kept the recorded"),
        ("tls12-no-extended-master-secret", "flip:ServerHello.random", "kept the recorded"),
        ("tls13-aes128-gcm", "set:ServerHello.cipher_suite=TLS_AES_256_GCM_SHA384", "made up"),
        ("tls13-aes128-gcm", "add-extension:ClientHello:padding=00", "diff --strict"),
    ],
)
def test_what_the_output_does_not_show_is_said(tmp_path, name, change, note):
    done, _ = edited(tmp_path, TRANSCRIPTS / f"{name}.txt", change, "--seed", "not its own")
    assert note in done.stderr


def test_a_master_secret_that_the_change_does_not_touch_is_not_mentioned(tmp_path):
    done, _ = edited(tmp_path, TRANSCRIPTS / "tls12-no-extended-master-secret.txt", ADD)
    assert done.stderr == ""


def test_a_record_of_another_length_keeps_its_iv(tmp_path):
    def last_ivs(path):
        flows = tlsreplay.load(path).flows
        return [flow.data[5:21] for flow in flows if flow.data[0] == 23]

    source = TRANSCRIPTS / "tls11-rsa-aes-cbc.txt"
    edited(tmp_path, source, "set:ApplicationData.data=61*40")
    assert last_ivs(tmp_path / "out.txt") == last_ivs(source) != []


def test_records_that_a_change_turns_into_cbc_get_different_ivs(tmp_path):
    change = "set:ServerHello.cipher_suite=TLS_ECDHE_RSA_WITH_AES_128_CBC_SHA"
    _, report = edited(tmp_path, TRANSCRIPTS / "tls12-ecdhe-rsa-aes-gcm.txt", change)
    assert report.finished == 2
    assert "cbc-iv-unique" not in [finding.rule for finding in report.findings]


def test_a_name_given_for_a_whole_extension_gets_the_right_path(tmp_path):
    source, path = TRANSCRIPTS / "tls13-alpn-sni.txt", "set:ClientHello.extensions.server_name"
    assert ".0.name" in call("edit", source, "-o", tmp_path / "x", f"{path}=a.test").stderr
    assert '"a.test"' in edited(tmp_path, source, f"{path}.0.name=a.test")[0].stdout
