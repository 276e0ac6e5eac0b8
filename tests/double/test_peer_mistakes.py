"""A double names its peer's mistake, and saves what `verify` needs to name it again."""

import json
import os

import pytest
from cryptography.hazmat.primitives.asymmetric import x25519
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

import tlsreplay
from tests.support import call
from tests.support import forger as f
from tests.support.forger import expand, sha256, share, u16, vec


def connect(server, context=sha256(b""), has_additional_data=True):  # noqa: B008
    """A client that gives up after the ServerHello. Returns the result, and the shared secret."""
    key, random = x25519.X25519PrivateKey.generate(), os.urandom(32)
    extensions = {
        f.VERSIONS: vec(1, u16(f.TLS13)),
        f.GROUPS: vec(2, u16(f.X25519)),
        f.SCHEMES: vec(2, u16(f.ECDSA_SHA256, f.RSA_PSS)),
        f.KEY_SHARE: vec(2, share(f.X25519, key.public_key().public_bytes_raw())),
    }
    body = u16(f.TLS12) + random + b"\0" + vec(2, u16(0x1301)) + b"\1\0"
    hello = b"\1" + vec(3, body + f.Forger.block(extensions.items()))
    connection = server.in_memory()
    flight = connection.exchange(b"\x16\3\1" + vec(2, hello))
    answer = flight[5 : 5 + int.from_bytes(flight[3:5])]
    public = answer.partition(u16(f.KEY_SHARE, 36, f.X25519, 32))[2][:32]
    shared = key.exchange(x25519.X25519PublicKey.from_public_bytes(public))
    salt = expand(f.extract(None, bytes(32)), "derived", context)
    secret = expand(f.hmac.digest(salt, shared, "sha256"), "c hs traffic", sha256(hello + answer))
    head, cipher = b"\x17\3\3\0\x13", AESGCM(expand(secret, "key", size=16))
    alert = cipher.encrypt(expand(secret, "iv", size=12), b"\2\x14\x15", head * has_additional_data)
    connection.exchange(head + alert)
    return connection.close(), shared


@pytest.mark.parametrize(
    ("mistake", "cause", "words"),
    [
        ({"context": b""}, "wrong-context", "an empty context in place of the hash of no messages"),
        ({"has_additional_data": False}, "no-additional-data", "no additional data"),
    ],
)
def test_a_server_names_the_mistake(mistake, cause, words, tmp_path):
    server = tlsreplay.Server()
    result, _ = connect(server, **mistake)
    assert f"cause: it is right for {words}" in result.problem
    with pytest.raises(AssertionError, match=words):
        server.check()
    tlsreplay.dump(result.transcript, tmp_path / "flow.txt")
    report = json.loads(call("verify", "--json", tmp_path / "flow.txt").stdout)
    assert report["findings"][0]["cause"] == cause


def test_a_right_client_gets_no_cause_and_the_shared_secret_is_saved_as_a_comment(tmp_path):
    result, shared = connect(tlsreplay.Server())
    assert "cause" not in result.problem
    tlsreplay.dump(result.transcript, tmp_path / "flow.txt")
    lines = (tmp_path / "flow.txt.keylog").read_text().splitlines()
    assert [line[:2] for line in lines if shared.hex() in line] == ["# "]
    assert shared.hex() in call("show", "--trace", tmp_path / "flow.txt").stdout
    assert shared.hex() not in call("show", "--keys", tmp_path / "flow.txt").stdout
