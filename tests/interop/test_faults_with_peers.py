"""Each fault, from each side, against real libraries: on a transcript and built in, 1.2 and 1.3."""

import itertools
import re
import socket
import ssl

import pytest
from tlslite import handshakehelpers, messages, recordlayer
from tlslite.utils.ecdsakey import ECDSAKey
from tlslite.utils.rsakey import RSAKey

import tlsreplay
from tests.support import capabilities
from tests.support.fault_peers import PEERS, PING, TURNS, meet, options_for
from tests.support.ssl_peer import ssl_client, ssl_server
from tlsreplay.messages import ClientHello, ServerHello

SIDES, VERSIONS, SOURCES = ("server", "client"), ("1.2", "1.3"), ("built-in", "transcript")
BOTH = "1.2 1.3"
NO_PKI = {"tlslite": ...}  # it has no way to check a certificate
OLDER_SSL = {"python": "missing_extension"} if ssl.OPENSSL_VERSION_INFO < (3, 5) else {}

# Our side, the fault, the versions, the alert that it earns, and the libraries that answer
# otherwise: with another alert, or with None if they break off without one.
REFUSED = [
    ("server", "corrupt:ServerKeyExchange", "1.2", "decrypt_error", {"go": "illegal_parameter"}),
    ("server", "corrupt:CertificateVerify", "1.3", "decrypt_error", {"tlslite": None}),
    ("server", "corrupt:Finished", "1.2", "decrypt_error", {"go": "handshake_failure"}),
    ("server", "corrupt:Finished", "1.3", "decrypt_error", {"tlslite": None}),
    ("server", "corrupt:Certificate", BOTH, "decrypt_error", {"go": "bad_certificate"} | NO_PKI),
    ("server", "drop:Certificate", BOTH, "unexpected_message", {}),
    ("server", "drop:ChangeCipherSpec", "1.2", "unexpected_message", {}),
    ("server", "drop:CertificateVerify", "1.3", "unexpected_message", {}),
    ("server", "repeat:Certificate", BOTH, "unexpected_message", {}),
    ("server", "bad-mac:Finished", BOTH, "bad_record_mac", {}),
    ("server", "bad-mac:ApplicationData", BOTH, "bad_record_mac", {}),
    ("server", "downgrade-sentinel", "1.2", "illegal_parameter", {}),
    (
        "server",
        "omit-extension:key_share",
        "1.3",
        "illegal_parameter",
        {"tlslite": None} | OLDER_SSL,
    ),
    ("client", "corrupt:CertificateVerify", BOTH, "decrypt_error", {}),
    ("client", "corrupt:Finished", "1.2", "decrypt_error", {"go": "handshake_failure"}),
    ("client", "corrupt:Finished", "1.3", "decrypt_error", {}),
    ("client", "corrupt:Certificate", BOTH, "decrypt_error", {"go": "unknown_ca"} | NO_PKI),
    ("client", "drop:CertificateVerify", BOTH, "unexpected_message", {}),
    ("client", "drop:ChangeCipherSpec", "1.2", "unexpected_message", {}),
    ("client", "repeat:Certificate", BOTH, "unexpected_message", {}),
    ("client", "bad-mac:Finished", BOTH, "bad_record_mac", {}),
    ("client", "bad-mac:ApplicationData", BOTH, "bad_record_mac", {}),
    ("client", "downgrade-sentinel", "1.2", "inappropriate_fallback", {}),
    (
        "client",
        "omit-extension:supported_groups",
        "1.3",
        "missing_extension",
        {"go": "handshake_failure"},
    ),
]
# What OpenSSL says of each, and what Go does.
CERTIFICATES = {
    "expired": ("certificate has expired", "certificate has expired or is not yet valid.*is after"),
    "not-yet-valid": ("certificate is not yet valid", "is not yet valid.*is before"),
    "wrong-host": ("(?i)hostname mismatch", "valid for wrong-host.invalid, not localhost"),
    "self-signed": ("self-signed certificate(?! in)", "unknown authority"),
    "untrusted-root": ("self-signed certificate in certificate chain", "unknown authority"),
    "missing-intermediate": ("unable to get local issuer certificate", "unknown authority"),
}

everywhere = pytest.mark.parametrize(
    ("side", "version", "source"), list(itertools.product(SIDES, VERSIONS, SOURCES))
)
every_peer = pytest.mark.parametrize("peer", PEERS)


def own_messages(result, side):
    return [entry.name for entry in result.report.messages if entry.sender == side]


def said(objection):
    return f"{type(objection).__name__}: {objection}"


@every_peer
@everywhere
def test_control_without_a_fault(peer, side, version, source):
    meeting = meet(peer, side, [], **options_for(side, version, source))
    assert meeting.succeeded, meeting
    assert (meeting.result.report.status, meeting.result.version) == ("verified", f"TLSv{version}")


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize(
    ("peer", "side", "fault", "version", "alert"),
    [
        (peer, side, fault, version, others.get(peer, alert))
        for side, fault, versions, alert, others in REFUSED
        for version in versions.split()
        for peer in PEERS
        if others.get(peer) is not ...
    ],
)
def test_the_peer_refuses(peer, side, fault, version, alert, source):
    if (peer, fault) == ("openssl", "omit-extension:key_share"):
        capabilities.openssl("3.5", "the alert that is expected")
    result, objection = meet(peer, side, [fault], **options_for(side, version, source))
    assert objection
    assert result.unapplied_faults == []
    assert result.peer_alert == alert


@pytest.mark.parametrize("peer", ["python", "openssl", "go"])
@pytest.mark.parametrize(("version", "source"), [("1.2", "transcript"), ("1.3", "built-in")])
@pytest.mark.parametrize(
    ("side", "which"),
    # No server checks a client's name.
    [pair for pair in itertools.product(SIDES, CERTIFICATES) if pair != ("client", "wrong-host")],
)
def test_a_bad_certificate_is_refused_for_its_own_reason(peer, side, which, version, source):
    result, objection = meet(peer, side, [f"cert:{which}"], **options_for(side, version, source))
    assert re.search(CERTIFICATES[which][peer == "go"], str(objection)), objection
    assert result.peer_alert and not result.unapplied_faults


@every_peer
@everywhere
def test_one_byte_records_are_reassembled(peer, side, version, source):
    meeting = meet(peer, side, ["fragment:1"], **options_for(side, version, source))
    assert meeting.succeeded, meeting
    ours = (e for e in meeting.result.report.messages if e.sender == side and e.name != "Alert")
    assert {len(p.record.plain.data) for entry in ours for p in entry.event.fragments} == {1}


@every_peer
@everywhere
def test_an_alert_comes_in_place_of_the_message(peer, side, version, source):
    fault = "alert:Certificate:access_denied"
    result, objection = meet(peer, side, [fault], **options_for(side, version, source))
    assert re.search("access.denied", str(objection)), objection
    assert result.report.alert == (side, "access_denied")
    assert "Certificate" not in own_messages(result, side)


@every_peer
@everywhere
@pytest.mark.parametrize(
    ("kind", "symptom"),
    [("close", r"EOF|eof|AbruptClose"), ("reset", r"(?i)reset|errno=104|broken pipe")],
)
def test_the_connection_ends_in_place_of_the_message(kind, symptom, peer, side, version, source):
    result, objection = meet(peer, side, [f"{kind}:Finished"], **options_for(side, version, source))
    if (kind, peer, side) == ("reset", "openssl", "client"):
        symptom = "SSL_accept:error"  # s_server does not say which error
    assert re.search(symptom, said(objection)), objection
    assert not {"Finished", "Alert"} & set(own_messages(result, side))
    assert not result.unapplied_faults


@pytest.mark.parametrize("version", VERSIONS)
@pytest.mark.parametrize("source", SOURCES)
def test_a_stalled_server_makes_a_client_time_out(version, source):
    options = options_for("server", version, source)
    with tlsreplay.Server(faults="stall:Certificate", **options) as server:
        with socket.create_connection(server.address, 0.3) as raw, pytest.raises(TimeoutError):
            server.client_context().wrap_socket(raw, server_hostname=server.hostname)
        assert "Certificate" not in own_messages(server.wait(), "server")


@pytest.mark.parametrize("version", VERSIONS)
@pytest.mark.parametrize("source", SOURCES)
def test_a_stalled_client_makes_a_server_time_out(version, source):
    options = options_for("client", version, source)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        client = tlsreplay.Client(
            address=listener.getsockname(), faults="stall:Finished", **options
        )
        with client, listener.accept()[0] as raw:
            raw.settimeout(0.5)
            with pytest.raises(TimeoutError):
                client.server_context().wrap_socket(raw, server_side=True)
            assert "Finished" not in own_messages(client.wait(), "client")


@pytest.mark.parametrize(("peer", "side"), [("go", "server"), ("openssl", "client")])
def test_a_stall_lasts_until_the_timeout(peer, side):
    options = options_for(side, "1.3", "built-in")
    result, objection = meet(peer, side, ["stall:Finished"], timeout=2, **options)
    assert objection
    assert result.problem == "timed out after 2 s waiting for the peer to react"


@everywhere
def test_a_missing_close_notify_is_a_truncation(side, version, source):
    def read_to_the_end(faults):
        # Asking for one more byte than comes makes ssl meet the end of the stream.
        turns = [*TURNS, (side, b"?")]
        if side == "server":
            with tlsreplay.Server(faults=faults, **options_for(side, version, source)) as server:
                return ssl_client(server.address, strict(server.client_context()), turns).data
        with (
            tlsreplay.Client(faults=faults, **options_for(side, version, source)) as client,
            ssl_server(strict(client.server_context()), turns) as (address, [served]),
        ):
            client.connect(address).wait()
            return served.result().data

    def strict(context):
        context.options &= ~ssl.OP_IGNORE_UNEXPECTED_EOF
        return context

    assert read_to_the_end([]) == PING
    with pytest.raises(ssl.SSLError, match="EOF"):
        read_to_the_end(["no-close-notify"])


@pytest.mark.parametrize("source", SOURCES)
def test_a_server_that_omits_renegotiation_info_is_refused_as_legacy(source):
    options = options_for("server", "1.2", source)
    _, objection = meet("python", "server", ["omit-extension:renegotiation_info"], **options)
    assert objection.reason == "UNSAFE_LEGACY_RENEGOTIATION_DISABLED"


@every_peer
@pytest.mark.parametrize("side", SIDES)
def test_an_optional_extension_is_omitted_from_the_keys_too(peer, side):
    options = options_for(side, "1.2", "transcript")
    meeting = meet(peer, side, ["omit-extension:extended_master_secret"], **options)
    assert meeting.succeeded, meeting
    hello = next(e.message for e in meeting.result.report.messages if e.name == "ServerHello")
    assert not hello.has("extended_master_secret")


@every_peer
def test_a_corrupt_binder_is_refused(peer):
    options = {"tls": "1.3", "send": PING, "client_auth": True, "resume": True, "connections": 2}
    control = meet(peer, "client", [], **options)
    assert control.succeeded and control.result.resumed
    result, objection = meet(peer, "client", ["corrupt:ClientHello"], **options)
    assert objection
    assert result.peer_alert in ("decrypt_error", "illegal_parameter")


@pytest.mark.parametrize("version", VERSIONS)
def test_a_dropped_request_asks_for_no_certificate(version):
    options = {"tls": version, "send": PING, "client_auth": True}
    assert meet("go", "server", ["drop:CertificateRequest"], **options).succeeded


# A library that skips one check


class AlwaysEqual(bytearray):
    def __ne__(self, other):
        return False


def skip_check(monkeypatch, check):
    """Takes one check out of tlslite-ng."""
    if check == "signature":
        for key in (RSAKey, ECDSAKey):
            monkeypatch.setattr(key, "verify", lambda *arguments, **options: True)
        return
    parse = messages.Finished.parse

    def lenient(self, parser):
        parse(self, parser)
        self.verify_data = AlwaysEqual(self.verify_data)
        return self

    monkeypatch.setattr(messages.Finished, "parse", lenient)


@everywhere
@pytest.mark.parametrize("corrupted", ["signature", "Finished"])
@pytest.mark.parametrize("skipped", ["signature", "Finished"])
def test_only_the_check_under_test_catches_corrupt(
    monkeypatch, corrupted, skipped, side, version, source
):
    signed = "ServerKeyExchange" if (side, version) == ("server", "1.2") else "CertificateVerify"
    fault = f"corrupt:{signed if corrupted == 'signature' else 'Finished'}"
    skip_check(monkeypatch, skipped)
    meeting = meet("tlslite", side, [fault], **options_for(side, version, source))
    assert meeting.succeeded == (corrupted == skipped), meeting
    assert meeting.result.report.status == "failed"


@everywhere
def test_a_library_that_checks_no_chain_accepts_a_corrupt_certificate(side, version, source):
    options = options_for(side, version, source)
    assert meet("tlslite", side, ["corrupt:Certificate"], **options).succeeded


def test_a_server_that_checks_no_binder_resumes(monkeypatch):
    skipped = staticmethod(lambda *arguments, **options: True)
    monkeypatch.setattr(handshakehelpers.HandshakeHelpers, "verify_binder", skipped)
    options = {"tls": "1.3", "send": PING, "client_auth": True, "resume": True, "connections": 2}
    meeting = meet("tlslite", "client", ["corrupt:ClientHello"], **options)
    assert meeting.succeeded and meeting.result.resumed


@pytest.mark.parametrize("version", ["1.0", "1.2"])
def test_bad_mac_leaves_cbc_padding_and_content_right(monkeypatch, version):
    faults = ["omit-extension:encrypt_then_mac", "bad-mac:Finished", "bad-mac:ApplicationData"]
    options = {"tls": version, "cipher": "ECDHE-RSA-AES128-SHA", "send": PING}
    assert meet("tlslite", "server", faults, **options).result.peer_alert == "bad_record_mac"
    monkeypatch.setattr(recordlayer, "ct_check_cbc_mac_and_pad", lambda *arguments: True)
    assert meet("tlslite", "server", faults, **options).objection is None


# Hooks


@every_peer
@everywhere
def test_a_hook_edits_a_message_and_all_else_stays_valid(peer, side, version, source):
    def own_random(message):
        if isinstance(message, ClientHello | ServerHello):
            return message.replace(random=b"edited" + message.random[6:])

    meeting = meet(peer, side, [own_random], **options_for(side, version, source))
    assert meeting.succeeded, meeting
    first = next(e.message for e in meeting.result.report.messages if e.sender == side)
    assert first.random.startswith(b"edited")


@pytest.mark.parametrize("peer", ["python", "openssl", "go"])
@pytest.mark.parametrize("source", SOURCES)
def test_a_hook_s_bad_key_is_signed_so_that_only_its_own_check_catches_it(peer, source):
    def off_the_curve(message):
        if message.name == "ServerKeyExchange":
            return message.replace(ecdh=message.ecdh.replace(group=23, public=b"\4" + b"\1" * 64))

    result, objection = meet(
        peer, "server", [off_the_curve], **options_for("server", "1.2", source)
    )
    assert objection and not re.search("(?i)signature", str(objection).replace("Signature ", ""))
    assert result.peer_alert == "illegal_parameter"
    assert not any("signature" in finding.message for finding in result.report.findings)
