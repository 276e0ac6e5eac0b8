"""How faults are written, what they hash, and that one which never applies is said."""

import hashlib
import hmac
import json
import re
import ssl
from contextlib import closing, suppress

import pytest

import tlsreplay
from tests.support import ROOT, TRANSCRIPTS, call, corpus
from tests.support.ssl_peer import InMemory
from tlsreplay import UsageError, messages
from tlsreplay.double.faults.computed import COMPUTED
from tlsreplay.double.faults.fault import KINDS
from tlsreplay.double.faults.table import parse_fault
from tlsreplay.endpoint.outgoing import Outgoing
from tlsreplay.endpoint.script import Step
from tlsreplay.keyring.keyring import Keyring
from tlsreplay.pki.flaws import FLAWS
from tlsreplay.protocol.conversation import Conversation
from tlsreplay.wire import compression


def shake(faults, transcript=None, **options):
    """The result of Python's client trying a handshake with a faulty server."""
    with closing(tlsreplay.Server(transcript, faults=faults, **options)) as server:
        peer = InMemory(server.in_memory(), server.client_context(), server_hostname="localhost")
        with suppress(ssl.SSLError):
            peer.call("do_handshake")
        return server.wait()


def sent(result):
    return [entry.message for entry in result.report.messages if entry.sender == "server"]


@pytest.mark.parametrize(
    ("faults", "complaint"),
    [
        ("corupt:Finished", "fault corupt:Finished: 'corupt' is not a kind of fault; did you"),
        ("", "choose from add-extension, alert"),
        ("drop", "expected the form drop:MESSAGE"),
        ("break", "break:RULE"),
        ("drop:Finished:twice", "expected the form"),
        ("no-close-notify:Finished", "expected the form"),
        ("alert:Finished", "expected the form"),
        ("drop:Finshed", "'Finshed' is not a message; did you mean Finished"),
        ("drop:x", "choose from HelloRequest, ClientHello"),
        ("corrupt:ServerHelloDone", "not a message with a proof to corrupt"),
        ("alert:Finished:bad-certificate", "did you mean bad_certificate"),
        ("alert:Finished:256", "'256' is not an alert"),
        ("omit-extension:keyshare", "did you mean key_share"),
        ("omit-extension:65536", "not an extension"),
        ("cert:expird", "did you mean expired"),
        ("fragment:0", "from 1 to 16384"),
        ("fragment:16385", "from 1 to 16384"),
        ("fragment:\N{SUPERSCRIPT TWO}", "from 1 to 16384"),
        ("fragment:" + "9" * 5000, "from 1 to 16384"),
        ("drop:ClientKeyExchange", "a server never sends ClientKeyExchange"),
        (["drop:Finished", "repeat:Finished"], "drop:Finished and repeat:Finished exclude"),
        (["cert:self-signed", "cert:untrusted-root"], "exclude each other"),
        ([b"drop:Finished"], "a fault is a string or a function"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_misspelt_fault_is_refused_before_any_connection(faults, complaint):
    with pytest.raises(UsageError, match=complaint):
        tlsreplay.Server(faults=faults)


def test_a_client_never_sends_a_server_s_message():
    with pytest.raises(UsageError, match="a client never sends ServerKeyExchange"):
        tlsreplay.Client(faults=["corrupt:ServerKeyExchange"])


@pytest.mark.parametrize(
    ("fault", "version", "why"),
    [
        (
            "corrupt:ServerKeyExchange",
            "1.3",
            "no ServerKeyExchange with a proof to corrupt was sent",
        ),
        (
            "corrupt:CertificateVerify",
            "1.2",
            "no CertificateVerify with a proof to corrupt was sent",
        ),
        ("drop:KeyUpdate", "1.3", "no KeyUpdate was due"),
        ("alert:HelloRetryRequest:access_denied", "1.2", "no HelloRetryRequest was due"),
        ("bad-mac:Certificate", "1.2", "no Certificate was sent encrypted"),
        ("omit-extension:alpn", "1.3", "no message held that extension"),
        ("downgrade-sentinel", "1.3", "no hello for TLS 1.2 or older was sent"),
    ],
)
def test_a_fault_that_never_applied_is_a_problem(fault, version, why):
    result = shake([fault], tls=version)
    assert result.report.outcome == "completed"
    assert (result.ok, result.unapplied_faults) == (False, [fault])
    assert result.problem == f"the fault {fault} never applied: {why}"


def test_another_failure_does_not_hide_a_fault_that_never_applied():
    result = shake(["cert:expired", "corrupt:ServerKeyExchange"], tls="1.3")
    assert result.peer_alert == "certificate_expired"
    assert "corrupt:ServerKeyExchange never applied" in result.problem


def test_no_close_notify_applies_to_a_recording_that_has_none():
    whole = tlsreplay.load(TRANSCRIPTS / "tls12-ecdhe-rsa-aes-gcm.txt")
    unclosed = tlsreplay.Transcript(whole.flows[:4], whole.keylog)
    assert shake(["no-close-notify"], unclosed).ok


@pytest.mark.parametrize(
    ("fault", "flight"),
    [
        ("drop:CertificateVerify", "EncryptedExtensions Certificate"),
        ("repeat:Certificate", "EncryptedExtensions Certificate Certificate CertificateVerify"),
        ("corrupt:CertificateVerify", "EncryptedExtensions Certificate CertificateVerify"),
    ],
)
def test_finished_covers_exactly_what_was_sent(fault, flight):
    """Worked out here by RFC 8446 §4.4.4, with none of the product's cryptography."""
    result = shake([fault], cipher="TLS_AES_128_GCM_SHA256", group=["secp384r1", "x25519"])
    entries = [e for e in result.report.messages if e.name not in ("ChangeCipherSpec", "Alert")]
    *before, finished = (entry.message for entry in entries)
    assert [message.name for message in before] == f"ClientHello ServerHello {flight}".split()
    secrets = {entry.label: entry.secret for entry in result.transcript.keylog}
    info = b"\0\x20\x0etls13 finished\0"
    key = hmac.digest(secrets["SERVER_HANDSHAKE_TRAFFIC_SECRET"], info + b"\1", "sha256")
    digest = hashlib.sha256(b"".join(message.encode() for message in before)).digest()
    assert finished.verify_data == hmac.digest(key, digest, "sha256")


@pytest.mark.parametrize(
    ("description", "alert"),
    [("handshake_failure", (2, 40)), ("close_notify", (1, 0)), ("40", (2, 40)), ("199", (2, 199))],
)
def test_an_alert_by_name_or_number(description, alert):
    assert sent(shake([f"alert:ServerHello:{description}"])) == [messages.Alert(*alert)]


def test_an_extension_by_number():
    hello = sent(shake(["omit-extension:23"], tls="1.2"))[0]
    assert hello.has("renegotiation_info") and not hello.has("extended_master_secret")


def test_a_client_omits_the_signalling_suite_with_renegotiation_info():
    def offered(*faults):
        with tlsreplay.Client(tls="1.2", faults=faults) as client:
            client.in_memory().exchange()
            return client.wait().offer.cipher_suites

    signal = "TLS_EMPTY_RENEGOTIATION_INFO_SCSV"
    assert signal in offered()
    assert signal not in offered("omit-extension:renegotiation_info")


def test_faults_reach_into_a_compressed_certificate():
    stapled = messages.CertificateEntry(b"leaf", (messages.Extension(5, b"\1\0\0\0"),))
    packed = compression.compress(messages.Certificate(b"", (stapled,)), 1)
    specs = "omit-extension:status_request", "corrupt:Certificate"
    faults = tuple(parse_fault(spec, "server") for spec in specs)
    step = Step("server", messages.Certificate)
    out = Outgoing(Conversation(Keyring()), step, packed, None, None, faults)
    changed = compression.decompress(out.after_signing(out.before_signing()))
    assert changed.certificate_list == (messages.CertificateEntry(b"leag", ()),)


@pytest.mark.parametrize("scheme", ["ed25519", "ecdsa_secp521r1_sha512", "rsa_pss_rsae_sha256"])
def test_corrupt_breaks_every_kind_of_signature(scheme):
    assert shake([], sigalg=scheme).ok
    assert shake(["corrupt:CertificateVerify"], sigalg=scheme).peer_alert == "decrypt_error"


@pytest.mark.parametrize(
    ("name", "fault"),
    [
        ("Client-TLSv12-ECDHE-RSA-AES", "corrupt:ServerKeyExchange"),
        ("Client-TLSv12-ECDHE-ECDSA-AES-GCM", "corrupt:Finished"),
        ("Client-TLSv13-HelloRetryRequest", "corrupt:CertificateVerify"),
    ],
)
def test_a_fault_on_one_of_go_s_goldens(name, fault):
    assert shake([], corpus("utls", name)).report.outcome == "completed"
    assert shake([fault], corpus("utls", name)).peer_alert == "decrypt_error"


def test_a_hook_adds_an_extension_that_was_not_offered():
    def unasked(message):
        if isinstance(message, messages.ServerHello):
            return message.with_extension(messages.Extension(16, b"\0\3\2h2"))

    assert shake([unasked], tls="1.2").peer_alert == "unsupported_extension"


def test_a_hook_that_changes_nothing_is_said():
    def misspelt(message):
        return message.replace(version=0) if message.name == "ServerHelo" else message

    assert shake([misspelt]).problem == "the fault misspelt() never applied: it changed no message"


def test_a_hook_must_return_a_message():
    with pytest.raises(UsageError, match=r"<lambda>\(\) returned b.\\x02.*not a message or None"):
        shake([lambda message: message.encode()])


def test_the_manual_has_every_fault():
    page = (ROOT / "docs" / "faults.md").read_text()
    names = [kind.syntax for kind in KINDS.values()]
    assert [name for name in (*names, *COMPUTED) if f"`{name}`" not in page] == []
    assert f"all {len(FLAWS)} kinds" in page


def test_the_command_lists_every_certificate_with_its_right_answer():
    rows = {r["fault"]: r for r in map(json.loads, call("flaws", "--json").stdout.splitlines())}
    assert rows.keys() == {f"cert:{flaw}" for flaw in FLAWS}
    assert all(row["description"] for row in rows.values())
    answers = [rows[f"cert:{flaw}"]["expect"] for flaw in ("expired", "intermediate", "sha1")]
    assert answers == ["refused", "accepted", None]
    assert re.search(r"(?s)refuses.*cert:expired +Valid in 2020.*accepts", call("flaws").stdout)
