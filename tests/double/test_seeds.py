import hashlib
import os
import re
import subprocess
import sys

import pytest

import tlsreplay
from tests.support import ROOT, TRANSCRIPTS, program, run
from tests.support.every_choice import GROUP_CODES, OPTIONS, SCHEME_CODES, SUITES, record_all
from tests.support.programs import invoke
from tlsreplay.pki import seeds
from tlsreplay.wire import extensions as ext


@pytest.fixture(scope="module")
def recordings(tmp_path_factory):
    folder = tmp_path_factory.mktemp("seeded")
    record_all(folder)
    return folder


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def said(path):
    report = tlsreplay.verify(tlsreplay.load(path))
    return {(entry.sender, entry.name): entry.message for entry in report.messages}


def recorded(path, *options):
    assert invoke("record", path, *options)[0] == 0
    return said(path)


@pytest.mark.thorough  # test_transcripts.py always does this for the reference set
def test_another_process_ten_years_on_gives_the_same_bytes(recordings, tmp_path):
    later = [program("faketime"), "-f", "+10y", sys.executable]
    options = {"cwd": ROOT, "env": os.environ | {"PYTHONHASHSEED": "1", "TZ": "Asia/Tokyo"}}
    clock = [*later, "-c", "import time; print(time.time())"]
    now = os.path.getmtime(tmp_path)
    assert float(subprocess.check_output(clock, timeout=60)) > now + 9.9 * 365 * 86400
    subprocess.run(
        [*later, "-m", "tests.support.every_choice", tmp_path], check=True, timeout=600, **options
    )
    assert len(contents(tmp_path)) == 2 * len(OPTIONS) > 350
    assert contents(tmp_path) == contents(recordings)


@pytest.mark.thorough
def test_each_recording_uses_what_it_is_named_for(recordings):
    for name in SUITES:
        assert said(recordings / name)["server", "ServerHello"].cipher_suite == SUITES[name].code
    for name, code in GROUP_CODES.items():
        messages = said(recordings / name)
        share = messages["server", "ServerHello"].get(ext.SERVER_SHARE)
        assert (share or messages["server", "ServerKeyExchange"].ecdh).group == code
    for name, code in SCHEME_CODES.items():
        signed = [m for m in said(recordings / name).values() if getattr(m, "signature", None)]
        assert [message.algorithm for message in signed] == [code, code]


def decrypted_by_tshark(paths, work, logged=None):
    """What tshark reads in each file, given only the key logs beside those in `logged`."""
    capture, log = work / "all.pcapng", work / "all.keylog"
    logs = (path.with_name(f"{path.name}.keylog") for path in logged or paths)
    log.write_bytes(b"".join(path.read_bytes() for path in logs))
    bare = [work / f"{index:03}" for index in range(len(paths))]
    for path, copy in zip(paths, bare, strict=True):
        copy.write_bytes(path.read_bytes())
    assert run("export", *bare, "-o", capture).returncode in (0, 3)
    follow = [f"-zfollow,tls,raw,{index}" for index in range(len(paths))]
    command = [program("tshark"), "-nqr", capture, "-o", f"tls.keylog_file:{log}", *follow]
    shown = subprocess.run(command, capture_output=True, text=True, check=True, timeout=300).stdout
    found = {}
    for text in shown.split("Follow: ")[1:]:
        sides = ("".join(re.findall(rf"(?m)^{indent}([0-9a-f]+)$", text)) for indent in ("", "\t"))
        found[paths[int(re.search(r"eq (\d+)", text)[1])].name] = sorted(map(bytes.fromhex, sides))
    return found


@pytest.mark.thorough
def test_tshark_decrypts_every_suite_and_group(recordings, tmp_path):
    found = decrypted_by_tshark([recordings / name for name in OPTIONS], tmp_path)
    assert [name for name in OPTIONS if found[name] != [b"hello\n"] * 2] == []


@pytest.mark.thorough
def test_tshark_has_no_secrets_but_the_key_logs(recordings, tmp_path):
    paths = [recordings / name for name in ("x25519", "x448")]
    found = decrypted_by_tshark(paths, tmp_path, logged=paths[:1])
    assert found == {"x25519": [b"hello\n"] * 2, "x448": [b""] * 2}


@pytest.mark.thorough
def test_tshark_decrypts_the_reference_set(tmp_path):
    reports = {p: tlsreplay.verify(tlsreplay.load(p)) for p in sorted(TRANSCRIPTS.glob("*.txt"))}
    data = {p: sorted(map(r.data, ("client", "server"))) for p, r in reports.items()}
    paths = [path for path in reports if reports[path].outcome == "completed"]
    found = decrypted_by_tshark(paths, tmp_path)
    assert len(paths) > 50
    assert {p.name: found[p.name] for p in paths if found[p.name] != data[p]} == {}


@pytest.mark.parametrize("version", ["1.2", "1.3"])
def test_another_extension_moves_nothing_unrelated(tmp_path, version):
    options = "--tls", version, "--seed", "s", "--client-auth"
    old = recorded(tmp_path / "old", *options)
    new = recorded(tmp_path / "new", *options, "--alpn", "h2")
    assert old.keys() == new.keys()
    alpn = "application_layer_protocol_negotiation"
    bare = {k: m.without(alpn) if hasattr(m, "without") else m for k, m in new.items()}
    assert new["client", "ClientHello"] != old["client", "ClientHello"]
    moved = {name for (sender, name), m in old.items() if bare[sender, name] != m}
    # These cover the whole handshake, as does the secret that a TLS 1.3 ticket stands for.
    assert moved == {"CertificateVerify", "Finished", *["NewSessionTicket"] * (version == "1.3")}


def test_another_key_share_moves_nothing_unrelated(tmp_path):
    old = recorded(tmp_path / "old", "--seed", "s", "--group", "x25519")
    new = recorded(tmp_path / "new", "--seed", "s", "--group", "X25519MLKEM768")
    for key in ("client", "ClientHello"), ("server", "ServerHello"):
        assert (old[key].random, old[key].session_id) == (new[key].random, new[key].session_id)
    assert old["server", "Certificate"] == new["server", "Certificate"]


def test_other_seeds_and_no_seed_share_no_random(tmp_path):
    seeds = [["--seed", "a"], ["--seed", "b"], ["--seed", ""], [], []]
    runs = [recorded(tmp_path / "flow", *seed) for seed in seeds]
    randoms = {m.random for each in runs for m in each.values() if hasattr(m, "random")}
    assert len(randoms) == 2 * len(seeds)


def test_the_derivation_is_the_documented_one():
    assert seeds.derive("s", "label", 40) == hashlib.shake_256(b"tlsreplay\0label\0s").digest(40)


def test_a_scheme_that_cannot_be_seeded_is_refused_by_name(tmp_path):
    code, output = invoke("record", tmp_path / "flow", "--seed", "s", "--sigalg", "dsa_sha256")
    assert (code, list(tmp_path.iterdir())) == (2, [])
    assert "dsa_sha256 is not supported" in output
