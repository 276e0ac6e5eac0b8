"""The doubles against aiortc, which trusts a fingerprint and insists on an SRTP profile."""

import json
import sys
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

import pytest

import tlsreplay
from tests.support import call, sampled
from tests.support.peers import dtls
from tests.support.peers.common import Process
from tlsreplay.conformance.controls import PINNED_CERTIFICATE

pytestmark = pytest.mark.skipif(not find_spec("aiortc"), reason="needs aiortc")

AIORTC = sys.executable, str(Path(__file__).parents[1] / "support" / "peers" / "webrtc.py")
KEY_BYTES = {
    "SRTP_AES128_CM_HMAC_SHA1_80": 16,
    "SRTP_AEAD_AES_128_GCM": 16,
    "SRTP_AEAD_AES_256_GCM": 32,
}


def keys_of(result):
    """Each side's key and salt, as libsrtp takes them."""
    size, material = KEY_BYTES[result.srtp_profile], result.srtp_keying_material
    keys, salts = material[: 2 * size], material[2 * size :]
    half = len(salts) // 2
    return {"client": keys[:size] + salts[:half], "server": keys[size:] + salts[half:]}


def printed_keys(process):
    found = process.expect(rb"receives (\w+)\nsends (\w+)\n")
    return [bytes.fromhex(key.decode()) for key in found.groups()]


@pytest.mark.parametrize("profile", sampled(KEY_BYTES, every=3))
def test_its_client_has_the_same_keys(profile):
    with tlsreplay.Server(dtls="1.2", srtp=profile) as server:
        command = *AIORTC, "client", server.address[1], server.fingerprint
        with Process(*command, ready=rb"receives") as client:
            theirs, result = printed_keys(client), server.wait()
    assert (result.problem, result.srtp_profile, result.peer_data) == (None, profile, b"ping\n")
    assert theirs == [keys_of(result)["server"], keys_of(result)["client"]]


@pytest.mark.thorough
@pytest.mark.parametrize("profile", KEY_BYTES)
def test_its_server_has_the_same_keys(profile):
    with (
        tlsreplay.Client(dtls="1.2", srtp=profile) as client,
        Process(*AIORTC, "server", 0, client.fingerprint, ready=rb"listening") as server,
    ):
        result = client.connect(("127.0.0.1", int(server.expect(rb"on (\d+)\n")[1]))).wait()
        theirs = printed_keys(server)
    assert (result.problem, result.srtp_profile, result.peer_data) == (None, profile, b"hello\n")
    assert theirs == [keys_of(result)["client"], keys_of(result)["server"]]


@pytest.mark.thorough
@pytest.mark.parametrize("side", ["client", "server"])
@pytest.mark.parametrize("flags", [[], ["--any-certificate"]])
def test_check_tells_whether_it_compares_the_fingerprint(side, flags):
    globs = "*/certificate-trusted-self-signed", "*/certificate-dates-expired", "*/signature-ecdsa"
    words = "--dtls", "1.2", "--srtp", "SRTP_AES128_CM_SHA1_80", "--json"
    words += tuple(word for glob in globs for word in ("--only", glob))
    result = call("check", side, *words, "--", *AIORTC, side, "{port}", "{fingerprint}", *flags)
    rows = map(json.loads, result.stdout.splitlines())
    assert {row["scenario"].rpartition("/")[2]: row["result"] for row in rows} == {
        "certificate-trusted-self-signed": "accepted" if flags else "pass",
        "certificate-dates-expired": "skipped",
        "signature-ecdsa": "pass",
    }


@pytest.mark.thorough
def test_a_server_is_not_said_to_lack_rsa_for_refusing_another_fingerprint():
    words = "--dtls", "1.2", "--srtp", "SRTP_AES128_CM_SHA1_80", "--only", "*/signature-rsa"
    server = *AIORTC, "server", "{port}", "{fingerprint}"
    result = call("check", "server", *words, "--timeout", "5", "--", *server)
    assert f"1 skipped: {PINNED_CERTIFICATE.cause}" in result.stdout


@pytest.mark.thorough
def test_a_client_that_drops_a_bad_record_and_waits_on_has_not_hung():
    words = "--dtls", "1.2", "--srtp", "SRTP_AES128_CM_SHA1_80", "--only", "*/finished/record-mac"
    client = *AIORTC, "client", "{port}", "{fingerprint}"
    assert "1 pass" in call("check", "client", *words, "--timeout", "4", "--", *client).stdout


def test_openssl_exports_the_same_keys_in_dtls_1_3():
    dtls.dtls13_program()  # which skips the test where pyOpenSSL has no DTLS 1.3
    from OpenSSL import SSL

    context = SSL.Context(SSL.DTLS_METHOD)
    context.set_tlsext_use_srtp(b"SRTP_AEAD_AES_128_GCM")
    client = SSL.Connection(context)
    client.set_connect_state()
    with tlsreplay.Server(dtls="1.3", srtp="SRTP_AEAD_AES_128_GCM", mtu=9000) as server:
        connection = server.in_memory()
        for _ in range(2):
            with suppress(SSL.WantReadError):
                client.do_handshake()
            client.bio_write(connection.exchange(client.bio_read(65536)))
        theirs = client.export_keying_material(b"EXTRACTOR-dtls_srtp", 56)
        assert server.wait().srtp_keying_material == theirs


def test_stun_and_srtp_on_the_same_port_do_not_disturb_even_a_strict_double():
    options = {"dtls": "1.2", "srtp": "SRTP_AEAD_AES_128_GCM", "strict": True}
    with tlsreplay.Client(**options) as one, tlsreplay.Server(**options) as other:
        client, server = one.in_memory(), other.in_memory()
        data = server.exchange(client.exchange())
        for foreign in b"\0\1\0\0\x21\x12\xa4\x42" + bytes(12), b"\x80" + bytes(40):
            assert not server.exchange(foreign)
        while data:
            data = server.exchange(client.exchange(data))
        result = other.wait()
    assert (result.problem, result.report.status) == (None, "verified")
