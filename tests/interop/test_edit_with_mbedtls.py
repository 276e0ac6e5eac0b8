"""Mbed TLS answers an edited file, offline, as it answers that fault in a live connection."""

import json
import subprocess

import pytest

import tlsreplay
from tests.support import call, replayers
from tlsreplay.sides import peer_of

pytestmark = pytest.mark.thorough

SEED = "edited"
FILES = ("ca.pem", "cert.pem", "key.pem")
KEEP_FILES = 'cp "$3" ca.pem; cp "$4" cert.pem; cp "$5" key.pem; exec "$0" "$@"'
# For the library's side: the version, a change to its peer's messages, and how that ends live.
CHANGES = {
    "client": [
        ("1.2", "flip:ServerHello.random", "verified", "completed"),
        (
            "1.2",
            "add-extension:ServerHello:0xfa00=01",
            "failed",
            "completed",
        ),  # a flaw that it overlooks
        ("1.2", "remove-extension:ServerHello:extended_master_secret", "verified", "completed"),
        ("1.2", "corrupt:ServerKeyExchange", "failed", "aborted"),
        ("1.2", "corrupt:Finished", "failed", "aborted"),
        ("1.2", "insert:Certificate:ApplicationData", "verified", "aborted"),
        ("1.2", "other-key:rsa", "failed", "aborted"),
        ("1.3", "flip:ServerHello.random", "verified", "completed"),
        ("1.3", "set:ServerHello.cipher_suite=TLS_AES_256_GCM_SHA384", "verified", "completed"),
        ("1.3", "add-extension:EncryptedExtensions:0xfa00=01", "verified", "aborted"),
        ("1.3", "corrupt:CertificateVerify", "failed", "aborted"),
        ("1.3", "cert:expired", "verified", "aborted"),
    ],
    "server": [
        ("1.2", "add-extension:ClientHello:0xfa00=01", "verified", "completed"),
        ("1.2", "corrupt:Finished", "failed", "aborted"),
        ("1.3", "add-extension:ClientHello:0xfa00=01", "verified", "completed"),
        ("1.3", "flip:ClientHello.random", "verified", "completed"),
        ("1.3", "corrupt:Finished", "failed", "aborted"),
    ],
}


def answer(binary, side, path, folder):
    """`accepted`, or `refused` with the library's own error."""
    command = [binary, "file", side, path, *(folder / name for name in FILES)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    return (done.stdout + done.stderr).split(", and its bytes")[0].split(", with the")[0].strip()


def record(binary, side, version, path, fault=None, ends=("verified", "completed")):
    """Live, against a seeded double. It leaves the library's certificates beside the file."""
    command = ["sh", "-c", KEEP_FILES, *replayers.command(binary, side)]
    double = {"tls": version} | ({"faults": fault} if fault else {})
    lines = ["version = 1", "[[case]]", f'file = "{path.name}"', f'seed = "{SEED}"']
    lines += [f'status = "{ends[0]}"', f'outcome = "{ends[1]}"']
    lines += [f"{side}.command = {json.dumps(command).replace('{connections}', '1')}"]
    lines += [f'{peer_of(side)}.{name} = "{value}"' for name, value in double.items()]
    lines += ["client.client_auth = true"] * (side == "server")
    path.with_name("manifest.toml").write_text("\n".join(lines))
    done = call("regen", path.with_name("manifest.toml"))
    assert path.exists(), done.output


@pytest.mark.parametrize(
    ("side", "version", "change", "status", "outcome"),
    [(side, *row) for side, rows in CHANGES.items() for row in rows],
)
def test_the_same_answer_offline_as_live(side, version, change, status, outcome, tmp_path):
    binary = replayers.mbedtls()
    good, live, edited = (tmp_path / name for name in ("good.txt", "live.txt", "edited.txt"))
    record(binary, side, version, good)
    record(binary, side, version, live, change, (status, outcome))
    done = call("edit", good, "-o", edited, "--seed", SEED, f"{peer_of(side)}:{change}")
    assert done.returncode == 0, done.output
    offline = answer(binary, side, edited, tmp_path)
    assert offline.startswith("accepted" if outcome == "completed" else "refused (")
    assert offline == answer(binary, side, live, tmp_path)


def test_with_the_recorded_secrets_it_would_fail_at_a_mac(tmp_path):
    binary, good, edited = replayers.mbedtls(), tmp_path / "good.txt", tmp_path / "edited.txt"
    record(binary, "client", "1.3", good)
    good.with_name("manifest.toml").unlink()  # which has the seed
    transcript = tlsreplay.load(good)
    standard = [entry for entry in transcript.keylog if entry.label != "SHARED_SECRET"]
    tlsreplay.dump(tlsreplay.Transcript(transcript.flows, standard), good)
    assert call("edit", good, "-o", edited, "flip:ServerHello.random").returncode == 3
    assert "MAC" in answer(binary, "client", edited, tmp_path)
