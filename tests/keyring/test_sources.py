"""Every way in which a secret reaches `verify`."""

import io
import itertools
import os

import pytest
from cryptography.hazmat.primitives import serialization as s
from cryptography.hazmat.primitives.asymmetric import padding, rsa

import tlsreplay
from tests.support.forger import SSL3, TLS12, TLS13, C, Forger, S, identity, u16, vec
from tlsreplay.analysis.batch import Batch
from tlsreplay.analysis.verify import make_keyring
from tlsreplay.keyring import chacha8rand
from tlsreplay.keyring.keyfiles import read_any_keys

KEY = identity("rsa")[0]
OTHER = rsa.generate_private_key(65537, 1024)
PREMASTER = u16(TLS12) + os.urandom(46)
ENCRYPTED = KEY.public_key().encrypt(PREMASTER, padding.PKCS1v15())


def forge(suite, premaster, exchange, without=()):
    lies = {
        "client ClientHello": {"suites": [suite]},
        "server ServerHello": {"suite": suite},
        "client ClientKeyExchange": {"body": lambda _: exchange},
    } | {f"server {name}": {"skip": True} for name in ("ServerKeyExchange", *without)}

    class Keyed(Forger):
        def shared(self):
            return premaster

    return Keyed(TLS12, lies, key="rsa")


RSA = forge(0x009C, PREMASTER, vec(2, ENCRYPTED))


def encoded(key, encoding="PEM", form="PKCS8", encryption=None):
    encryption = encryption or s.NoEncryption()
    return key.private_bytes(
        getattr(s.Encoding, encoding), getattr(s.PrivateFormat, form), encryption
    )


OLD_DER = encoded(KEY, "DER", "TraditionalOpenSSL")
OLD_PEM = encoded(KEY, "PEM", "TraditionalOpenSSL")
KEY_FILES = {
    "PEM": encoded(KEY),
    "PEM with CRLF": OLD_PEM.replace(b"\n", b"\r\n"),
    "PEM among others": encoded(identity("ecdsa")[0]) + encoded(OTHER) + b"text\n" + OLD_PEM,
    "DER": encoded(KEY, "DER"),
    "PKCS #1 DER": OLD_DER,
    "Go, in hex": b'var key, _ = x509.ParsePKCS1PrivateKey(fromHex("%s"))' % OLD_DER.hex().encode(),
    "Go, in PEM": b"var key = testingKey(`\n%s`)" % OLD_PEM.replace(b"PRIVATE", b"TESTING"),
}


@pytest.mark.parametrize("form", KEY_FILES)
def test_private_key(tmp_path, form):
    (tmp_path / "key").write_bytes(KEY_FILES[form])
    assert RSA.verify(keylog=False, keys=[tmp_path / "key"]).status == "verified"


def test_folder_of_keys(tmp_path):
    (tmp_path / "deeper").mkdir()
    (tmp_path / "README").write_text("no key")
    (tmp_path / "a.pem").write_bytes(encoded(OTHER))
    (tmp_path / "deeper" / "b.der").write_bytes(OLD_DER)
    assert RSA.verify(keylog=False, keys=str(tmp_path)).status == "verified"


def test_another_servers_key_is_partial(tmp_path):
    (tmp_path / "key").write_bytes(encoded(OTHER))
    report = RSA.verify(keylog=False, keys=tmp_path / "key")
    assert report.status == "partial"
    assert "the server's RSA private key with --key" in report.findings[0].message


@pytest.mark.parametrize("encrypted", [ENCRYPTED[::-1], ENCRYPTED[1:]])
def test_a_premaster_that_the_right_key_does_not_open_fails(tmp_path, encrypted):
    (tmp_path / "key").write_bytes(OLD_DER)
    forger = forge(0x009C, PREMASTER, vec(2, encrypted))
    assert forger.verify(keylog=False, keys=tmp_path / "key").status == "failed"


X448_WITH_32_BYTES = bytes.fromhex("302e020100300506032b656f04220420") + bytes(32)


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (b"", "no private key found"),
        (identity("rsa")[1], "no private key found"),
        (X448_WITH_32_BYTES, "no private key found"),
        (OLD_PEM[:500] + OLD_PEM[-40:], "no private key found"),
        (encoded(KEY, encryption=s.BestAvailableEncryption(b"x")), "the key is encrypted"),
    ],
    ids=["empty", "certificate", "wrong size", "cut", "encrypted"],
)
def test_a_file_with_no_usable_key_is_a_usage_error(tmp_path, content, reason):
    (tmp_path / "key").write_bytes(content)
    with pytest.raises(tlsreplay.UsageError, match=reason):
        RSA.verify(keys=tmp_path / "key")


@pytest.mark.parametrize(
    "line",
    [
        f"RSA {ENCRYPTED[:8].hex()} {PREMASTER.hex()}",
        f"PMS_CLIENT_RANDOM {RSA.random[C].hex()} {PREMASTER.hex()}",
    ],
    ids=["RSA", "PMS_CLIENT_RANDOM"],
)
def test_premaster_lines_of_a_key_log(tmp_path, line):
    (tmp_path / "log").write_text(line)
    assert RSA.verify(keylog=False, keylogs=tmp_path / "log").status == "verified"


@pytest.mark.parametrize("version", [SSL3, TLS12, TLS13])
@pytest.mark.parametrize("where", ["named", "beside"])
def test_the_right_one_of_many_secrets_for_a_random_wins(tmp_path, version, where):
    forger = Forger(version, client_auth=True, key="rsa")
    rivals = [(label, random, os.urandom(len(secret))) for label, random, secret in forger.log * 3]
    forger.log = rivals[::2] + forger.log + rivals[1::2]
    (tmp_path / "log").write_text(forger.keylog)
    named = [tmp_path / "log"] * (where == "named")
    assert forger.verify(where == "beside", keylogs=named).findings == ()


def test_a_key_log_of_other_connections_is_partial():
    forger = Forger(TLS13)
    forger.log = Forger(TLS13).log
    assert forger.verify().status == "partial"


@pytest.mark.parametrize(("key", "status"), [(b"right", "verified"), (b"wrong", "partial")])
def test_psk_of_tls12(key, status):
    forger = forge(0x00A8, vec(2, bytes(5)) + vec(2, b"right"), vec(2, b"me"), ["Certificate"])
    assert forger.verify(keylog=False, psks={"me": key}).status == status


@pytest.mark.parametrize("version", [TLS12, TLS13])
def test_gos_zero_key_needs_no_option(version):
    report = Forger(version, go=True).verify(keylog=False)
    assert (report.status, report.data(S)) == ("verified", b"pong")


@pytest.mark.parametrize("version", [TLS12, TLS13])
def test_a_chain_of_sessions_verifies_in_any_order(tmp_path, version):
    chain = [Forger(version, go=True)]
    for _ in range(2):
        session = {"psk": chain[-1].psk} if version == TLS13 else {"resume": chain[-1]}
        chain.append(Forger(version, go=True, **session))
    paths = [str(tmp_path / name) for name in "abc"]
    for forger, path in zip(chain, paths, strict=True):
        tlsreplay.dump(forger.transcript(keylog=False), path)
    for order in itertools.permutations(paths):
        assert [r.status for r in Batch(make_keyring()).verify(order)] == ["verified"] * 3
    assert [r.status for r in Batch(make_keyring()).verify(paths[::2])] == ["verified", "partial"]
    assert Batch(make_keyring()).analyse_among_siblings(paths[2]).report.status == "verified"


def test_a_go_source_that_gives_its_key_as_numbers(tmp_path):
    numbers = KEY.private_numbers()
    (tmp_path / "old_test.go").write_text(
        f"""var key = &rsa.PrivateKey{{
            PublicKey: rsa.PublicKey{{
                N: bigFromString("{numbers.public_numbers.n}"),
                E: 65537,
            }},
            D: bigFromString("{numbers.d}"),
            Primes: []*big.Int{{
                bigFromString("{numbers.q}"),
                bigFromString("{numbers.p}"),"""
    )
    (key,) = read_any_keys(tmp_path / "old_test.go")
    assert key.decrypt(ENCRYPTED, padding.PKCS1v15()) == PREMASTER


@pytest.mark.parametrize("sentinel", [b"", b"DOWNGRD\1"])
def test_a_seeded_go_server_reads_its_key_straight_after_its_random(sentinel):
    read = io.BytesIO(chacha8rand.stream(200)[64:]).read
    random, key = read(32 - len(sentinel)) + sentinel, read(32)
    lie = {"random": random, "before": lambda forger: forger.private.update({S: key})}
    assert Forger(TLS12, {"server ServerHello": lie}).verify(keylog=False).status == "verified"
