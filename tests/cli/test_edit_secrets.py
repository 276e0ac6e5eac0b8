"""An edited file is sealed with the secrets that its handshake gives, or else it is marked."""

import shutil

import pytest

import tlsreplay
from tests.support import TRANSCRIPTS, call, sampled
from tests.support.forger import TLS12, TLS13, C, Forger
from tlsreplay.double.connection import converse
from tlsreplay.double.factory import make_factory

NEW_RANDOM = "flip:ServerHello.random"
OPTIONS = [
    {"tls": "1.3"},
    {"tls": "1.3", "group": "X25519MLKEM768"},
    {"tls": "1.3", "group": "ffdhe2048"},
    {"tls": "1.2", "cipher": "TLS_RSA_WITH_AES_128_GCM_SHA256"},
    {"tls": "1.2", "cipher": "TLS_DHE_RSA_WITH_AES_128_GCM_SHA256"},
    {"tls": "1.2", "group": "secp384r1"},
    {"dtls": "1.3"},
]


def edit(folder, *words):
    return call("edit", "in.txt", "-o", "out.txt", *words, cwd=folder)


def secrets(path):
    return {entry.secret for entry in tlsreplay.load(path).keylog if entry.label != "SHARED_SECRET"}


@pytest.mark.parametrize("source", ["saved", "client", "server"])
@pytest.mark.parametrize("options", sampled(OPTIONS, 7), ids=str)
def test_the_saved_secret_and_either_sides_seed_give_the_same_new_secrets(
    options, source, tmp_path
):
    sides = (make_factory(side, None, seed=side, **options) for side in ("client", "server"))
    transcript = converse(*(factory.connection() for factory in sides))[0].transcript
    tlsreplay.dump(transcript, tmp_path / "in.txt")
    if source != "saved":
        (tmp_path / "in.txt.keylog").unlink()
    done = edit(tmp_path, NEW_RANDOM, *(() if source == "saved" else ("--seed", source)))
    assert done.returncode == 0, done.output
    assert secrets(tmp_path / "out.txt").isdisjoint(entry.secret for entry in transcript.keylog)
    shared = [entry for entry in transcript.keylog if entry.label == "SHARED_SECRET"]
    report = tlsreplay.verify(
        tlsreplay.Transcript(tlsreplay.load(tmp_path / "out.txt").flows, shared)
    )
    assert (report.status, report.finished) == ("verified", 2)


@pytest.fixture(params=[TLS12, TLS13])
def forger(request, tmp_path):
    forger = Forger(request.param)
    tlsreplay.dump(forger.transcript(), tmp_path / "in.txt")
    (tmp_path / "key.hex").write_text(forger.private[C].hex())
    return forger


def test_an_ephemeral_key_gives_the_new_secrets(forger, tmp_path):
    assert edit(tmp_path, NEW_RANDOM, "--key", "key.hex").returncode == 0
    (tmp_path / "out.txt.keylog").unlink()
    assert call("verify", "out.txt", "--key", "key.hex", cwd=tmp_path).returncode == 0


def test_without_one_the_file_is_marked_and_is_only_a_script(forger, tmp_path):
    done = edit(tmp_path, NEW_RANDOM)
    assert done.returncode == 3 and "kept the recorded secrets" in done.stderr
    assert (tmp_path / "out.txt.keylog").read_text().startswith("# NOT_DERIVED")
    for words in ("export out.txt --raw -o raw", "serve out.txt --exact"):
        refused = call(*words.split(), cwd=tmp_path)
        assert refused.returncode == 2 and "no library can follow its bytes" in refused.stderr
    assert not (tmp_path / "raw").exists()
    sides = (make_factory(side, tmp_path / "out.txt") for side in ("client", "server"))
    assert all(result.ok for result in converse(*(factory.connection() for factory in sides)))


def test_the_mark_stays_until_the_secrets_are_derived(forger, tmp_path):
    edit(tmp_path, NEW_RANDOM)
    again = ("edit", "out.txt", "-o", "out.txt", "set:ApplicationData.data=00")
    assert call(*again, cwd=tmp_path).returncode == 3
    assert (
        call(
            *again[:-1], "set:ApplicationData.data=01", "--key", "key.hex", cwd=tmp_path
        ).returncode
        == 0
    )
    assert "NOT_DERIVED" not in (tmp_path / "out.txt.keylog").read_text()


@pytest.mark.parametrize("change", ["set:ApplicationData.data=00", "client:corrupt:Finished"])
def test_a_change_that_moves_no_secret_needs_no_key(forger, change, tmp_path):
    assert edit(tmp_path, change).returncode == 0
    assert secrets(tmp_path / "out.txt") == secrets(tmp_path / "in.txt")


def test_a_saved_secret_is_not_that_of_another_key_share(tmp_path):
    sides = (make_factory(side, None, tls="1.3") for side in ("client", "server"))
    result = converse(*(factory.connection() for factory in sides))[0]
    tlsreplay.dump(result.transcript, tmp_path / "in.txt")
    assert edit(tmp_path, "flip:ServerHello.extensions.key_share.key_exchange").returncode == 3


def test_a_changed_rsa_ciphertext_moves_the_master_secret(tmp_path):
    for ending in ("", ".keylog"):
        shutil.copy(TRANSCRIPTS / f"tls11-rsa-aes-cbc.txt{ending}", tmp_path / f"in.txt{ending}")
    done = edit(tmp_path, "flip:ClientKeyExchange.encrypted_pre_master_secret")
    # The manifest is not there, but the RSA key is the published one, so the secret is derived.
    assert done.returncode == 0, done.output
    old, new = (tlsreplay.load(tmp_path / name).keylog for name in ("in.txt", "out.txt"))
    assert not {line.secret for line in old} & {line.secret for line in new}


MANIFEST = """
version = 1
seed = "one"
ca_out = "ca.pem"
case = [
    { file = "sub/full.txt" },
    { file = "sub/resumed.txt", resume = "sub/full.txt" },
    { file = "sub/rsa.txt", server = { tls = "1.2", cert_type = "rsa" } },
]
"""


@pytest.fixture(scope="module")
def goldens(tmp_path_factory):
    folder = tmp_path_factory.mktemp("goldens")
    (folder / "manifest.toml").write_text(MANIFEST)
    assert call("regen", folder).returncode == 0
    return folder


def edited(goldens, name, change, folder):
    done = call("edit", goldens / "sub" / name, "-o", folder / "out.txt", change)
    assert done.returncode == 0 and "replaced" not in done.stderr, done.output
    return tlsreplay.verify(tlsreplay.load(folder / "out.txt"), trust=goldens / "ca.pem")


def test_a_manifests_seed_keeps_the_certificate_trusted(goldens, tmp_path):
    assert edited(goldens, "full.txt", NEW_RANDOM, tmp_path).status == "verified"


def test_another_key_is_certified_by_the_same_ca(goldens, tmp_path):
    report = edited(goldens, "full.txt", "other-key:secp384r1", tmp_path)
    rules = {finding.rule for finding in report.findings}
    assert report.status == "failed" and not any(r and r.startswith("certificate") for r in rules)


@pytest.mark.parametrize(
    ("name", "form"),
    [("rsa.txt", "ServerKeyExchange:trailing-garbage"), ("full.txt", "CertificateVerify:zero")],
)
def test_a_malformed_signature_is_made(goldens, name, form, tmp_path):
    report = edited(goldens, name, f"bad-signature:{form}", tmp_path)
    assert report.status == "failed" and "signature" in {each.rule for each in report.findings}


def test_the_psk_comes_from_the_file_that_issued_the_ticket(goldens, tmp_path):
    edited(goldens, "resumed.txt", "flip:ClientHello.random", tmp_path)
    keylog = tmp_path / "out.txt.keylog"
    keylog.write_text(next(line for line in keylog.read_text().splitlines() if "SHARED" in line))
    assert call("verify", goldens / "sub" / "full.txt", tmp_path / "out.txt").returncode == 0


def test_an_inserted_message_has_the_body_that_a_double_gives_it(goldens, tmp_path):
    report = edited(goldens, "full.txt", "insert:Finished:ApplicationData", tmp_path)
    assert any(getattr(entry.message, "data", None) == b"inserted\n" for entry in report.messages)
