"""`show --trace` against the values that the RFCs print."""

import json
from pathlib import Path

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, x25519

import tlsreplay
from tests.support import TRANSCRIPTS, call, sampled
from tests.support.forger import SSL3, TLS10, TLS12, C, Forger, S
from tests.transport import test_quic_vectors as quic

LINES = Path(__file__).with_name("rfc8448.values").read_text().splitlines()
VALUES = [line.split() for line in LINES if not line.startswith("#")]
SECTIONS = "34567"
LOGGED = {
    f"{side[0]}_{stage}_traffic": f"{side.upper()}_{label}"
    for side in (C, S)
    for stage, label in (
        ("e", "EARLY_TRAFFIC_SECRET"),
        ("hs", "HANDSHAKE_TRAFFIC_SECRET"),
        ("ap", "TRAFFIC_SECRET_0"),
    )
}


def values(section, *kinds):
    return [(side, value) for at, side, kind, value in VALUES if at == section and kind in kinds]


def write(folder, section):
    records = [(side, bytes.fromhex(data)) for side, data in values(section, "complete_record")]
    tlsreplay.dump(tlsreplay.Transcript.from_chunks(records), path := folder / f"{section}.txt")
    return path, records[0][1][11:43].hex()


def trace(*arguments, code=0):
    result = call("show", "--trace", "--json", *arguments)
    assert result.returncode == code, result.stderr
    return [json.loads(line) for line in result.stdout.splitlines()]


def printed(steps):
    return {value for step in steps for value in (step["value"], *step["inputs"].values())}


def named(steps, name):
    return next(step for step in steps if step["name"] == name)


@pytest.mark.parametrize("side", [C, S])
@pytest.mark.parametrize("section", SECTIONS)
def test_every_value_of_rfc_8448_follows_from_either_sides_private_key(section, side, tmp_path):
    write(tmp_path, "3")  # which issues the ticket of section 4
    keys = [key for at in ("3", section) for who, key in values(at, "private_key") if who == side]
    (tmp_path / "keys.hex").write_text("\n".join(keys))
    steps = trace(write(tmp_path, section)[0], "--key", tmp_path / "keys.hex")
    kinds = {kind for _, _, kind, _ in VALUES} - {"complete_record", "private_key"}
    expected = {value for _, value in values(section, *kinds)}
    assert len(expected) > 35 and expected - printed(steps) == set()
    assert all(step["value"] for step in steps)


@pytest.mark.parametrize("section", SECTIONS)
def test_the_keys_and_ivs_of_rfc_8448_follow_from_a_key_log(section, tmp_path):
    path, random = write(tmp_path, section)
    lines = (
        f"{label} {random} {v}\n" for k, label in LOGGED.items() for _, v in values(section, k)
    )
    (tmp_path / "log").write_text("".join(lines))
    steps = trace(path, "--keylog", tmp_path / "log")
    keys = {step["value"] for step in steps if step["name"].endswith(("_write_key", "_write_iv"))}
    assert keys == {value for _, value in values(section, "key_expanded", "iv_expanded")}
    assert {value for _, value in values(section, "finished")[section == "4" :]} <= printed(steps)
    unknown = named(steps, "handshake_secret")
    assert unknown["value"] is None and unknown["reason"]
    assert "key log" in named(steps, "client_handshake_traffic_secret")["note"]


@pytest.mark.parametrize("section", ["3", "5"])
def test_an_ephemeral_key_may_be_pem(section, tmp_path):
    raw = bytes.fromhex(values(section, "private_key")[-1][1])
    key = x25519.X25519PrivateKey.from_private_bytes(raw)
    if section == "5":
        key = ec.derive_private_key(int.from_bytes(raw), ec.SECP256R1())
    form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    (tmp_path / "key").write_bytes(key.private_bytes(*form, serialization.NoEncryption()))
    steps = trace(write(tmp_path, section)[0], "--key", tmp_path / "key")
    assert named(steps, "shared_secret")["value"] == values(section, "IKM")[1][1]


def test_the_text_has_each_step_under_its_message(tmp_path):
    key = bytes.fromhex(values("3", "private_key")[0][1])
    (tmp_path / "key").write_text(f"{key[:13].hex(' ')}\r\n  {key[13:].hex(' ')}\r\n")
    text = call("show", "--trace", write(tmp_path, "3")[0], "--key", tmp_path / "key").stdout
    steps = text.partition("{server}  ServerHello")[2].partition("{server}")[0]
    assert 'client_handshake_traffic_secret: HKDF-Expand-Label "tls13 c hs traffic"' in steps
    assert "ClientHello, ServerHello" in steps and values("3", "c_hs_traffic")[0][1] in steps


def test_the_values_of_rfc_9001_appendix_a(tmp_path):
    rfc, x = quic.RFC9001, bytes.fromhex
    aead = quic.initial_keys(rfc.version, quic.CONNECTION_ID, C).cipher(0)
    nonce = aead.nonce((2).to_bytes(8))
    sealed = aead.cipher.encrypt(nonce, quic.CLIENT_FRAMES, x(rfc.client_header))
    flows = (C, x(rfc.client_start) + sealed), (S, x(rfc.server_packet))
    tlsreplay.dump(tlsreplay.Transcript.from_datagrams(flows), path := tmp_path / "quic.txt")
    steps = trace(path, code=1)  # its hello names another connection id than its packet has
    expected = {
        "initial_secret": "7db5df06e7a69e432496adedb00851923595221596ae2ae9fb8115c1e9ed0a44",
        "client_initial_secret": x(rfc.client_secret).hex(),
        "client_write_key": "1f369613dd76d5467730efcbe3b1a22d",
        "client_write_iv": "fa044b2f42a3fd3b46fb255c",
        "client_hp_key": "9f50449e04a0e810283a1e9933adedd2",
        "server_initial_secret": x(rfc.server_secret).hex(),
        "server_write_key": "cf3a5331653c364c88f0f379b6067e37",
        "server_write_iv": "0ac1493ca1905853b0bba03e",
        "server_hp_key": "c206b8d9b9f0f37644430b490eeaa314",
        "additional_data": x(rfc.client_header).hex(),
    }
    assert {name: named(steps, name)["value"] for name in expected} == expected
    assert named(steps, "client_hp_key")["inputs"]["info"] == "00100d746c733133207175696320687000"
    masks = [step["value"] for step in steps if step["name"] == "header_mask"]
    assert masks == ["437b9aec36", "2ec0d8356a"]


@pytest.mark.parametrize("version", [SSL3, TLS10, TLS12])
def test_older_versions_against_the_second_tls(version, tmp_path):
    forger = Forger(version, go=True, client_auth=True)
    tlsreplay.dump(forger.transcript(keylog=False), path := tmp_path / "flow.txt")
    steps = trace(path)
    block = forger.prf(forger.master, b"key expansion", forger.random[S] + forger.random[C], 72)
    assert named(steps, "shared_secret")["value"] == forger.shared().hex()
    assert named(steps, "master_secret")["value"] == forger.master.hex()
    assert block.hex().startswith(named(steps, "key_block")["value"])
    server_key = block[16:32] if version == TLS12 else block[56:]
    assert named(steps, "server_write_key")["value"] == server_key.hex()
    finished = [step["value"] for step in steps if step["name"] == "verify_data"]
    assert finished == [forger.verify_data[side].hex() for side in (C, S)]
    assert named(steps, "signed_content")["value"].startswith(forger.random[C].hex())


@pytest.mark.parametrize("path", sampled(sorted(TRANSCRIPTS.rglob("*.txt")), 40), ids=str)
def test_every_step_has_a_value_or_a_reason(path):
    result = call("show", "--trace", "--json", path)
    steps = [json.loads(line) for line in result.stdout.splitlines()]
    assert all((step["value"] is None) != (step["reason"] is None) for step in steps)
    if tlsreplay.verify(tlsreplay.load(path)).finished:
        assert named(steps, "verify_data")["value"]
        assert {"nonce", "MAC_header"} & {step["name"] for step in steps}
    assert call("show", "--trace", path).returncode == result.returncode
