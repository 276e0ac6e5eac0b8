"""The doubles against aiortc, which trusts a fingerprint and insists on an SRTP profile."""

import json
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

import tlsreplay
from tests.support import call, sampled
from tests.support.peers.common import Process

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
