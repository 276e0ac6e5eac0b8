"""What we compute ourselves, against OpenSSL, Go, cryptography and tlslite-ng."""

import os
import subprocess
from functools import partial

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import mlkem, padding, rsa, x448, x25519
from tlslite import mathtls

from tests.support import capabilities
from tests.support.forger import identity
from tlsreplay.crypto import groups, rawrsa
from tlsreplay.crypto.hashing import digest
from tlsreplay.crypto.prf import prf_for
from tlsreplay.crypto.publickeys import der_items, public_key_of
from tlsreplay.crypto.steps import Given
from tlsreplay.crypto.suites import suite_of, usable_suites
from tlsreplay.errors import Unsupported
from tlsreplay.keyring import chacha8rand
from tlsreplay.protocol.keys.secrets import Secret, TrafficKeys
from tlsreplay.transport.cipher import protection
from tlsreplay.transport.protection import Plaintext
from tlsreplay.wire.registry import (
    CIPHER_SUITES,
    GROUPS,
    OPENSSL_SUITE_NAMES,
    SSL3,
    TLS10,
    TLS12,
    TLS13,
)


def openssl(command, data=None):
    words = [capabilities.openssl(), *command.split()]
    return subprocess.run(words, input=data, capture_output=True, check=True).stdout


@pytest.mark.parametrize("bits", [2048, 3072, 4096, 6144, 8192])
def test_ffdhe_primes_are_openssls(bits):
    pem = openssl(f"genpkey -genparam -algorithm DH -pkeyopt group:ffdhe{bits}")
    numbers = der_items(der_items(openssl("dhparam -outform DER", pem))[0][1])
    group = groups.ffdhe(bits)
    assert [int.from_bytes(number) for _, number in numbers[:2]] == [group.p, group.g]


def test_suites_are_named_and_understood_as_openssl_does():
    rows = openssl("ciphers -V -stdname ALL:COMPLEMENTOFALL:@SECLEVEL=0").decode().splitlines()
    understood = 0
    for row in rows:
        code, _, iana, _, name, _, exchange, _, cipher, _ = row.split()
        code = int(code.replace("0x", "").replace(",", ""), 16)
        assert (CIPHER_SUITES.name(code), OPENSSL_SUITE_NAMES[name]) == (iana, code)
        if (suite := suite_of(code)) and suite.bulk:
            understood += 1
            assert ("PSK" in exchange) == suite.psk
            assert cipher == "Enc=None" or f"({suite.bulk.key_size * 8})" in cipher
    assert understood > 80  # a build without DHE has 85


@pytest.mark.parametrize("level", [768, 1024])
def test_seeded_encapsulation_opens_in_cryptography(level):
    key = getattr(mlkem, f"MLKEM{level}PrivateKey").generate()
    (part,) = groups.group_of(GROUPS[f"MLKEM{level}"]).parts
    offer = key.public_key().public_bytes_raw()
    share = part.share(bytes(32), offer)
    assert key.decapsulate(share.public) == share.agree(offer)
    assert (
        part.share(bytes(32), offer).public == share.public != part.share(b"\1" * 32, offer).public
    )


@pytest.mark.parametrize("name", [n for c, n in GROUPS.names.items() if groups.is_supported(c)])
def test_shares_have_their_declared_size_and_pass_our_checks(name):
    group = groups.group_of(GROUPS[name])
    first = group.share(lambda part, offer: part.fresh_share(offer))
    second = group.share(lambda part, offer: part.fresh_share(offer), first.public)
    assert first.agree(second.public) == second.agree(first.public)
    assert group.flaw(first.public, False, True) is group.flaw(second.public, True, True) is None
    assert "needs" in group.flaw(second.public[1:], True, True)


@pytest.mark.parametrize(
    ("name", "private", "public"),
    [
        ("x25519", x25519.X25519PrivateKey, x25519.X25519PublicKey),
        ("x448", x448.X448PrivateKey, x448.X448PublicKey),
    ],
)
def test_the_points_that_we_call_small_give_no_secret(name, private, public):
    (part,) = groups.group_of(GROUPS[name]).parts
    for u in (*part.small_order, part.p, part.p + 1):
        point = u.to_bytes(part.size, "little")
        with pytest.raises(ValueError, match="small order"):
            part.check(point)
        with pytest.raises(ValueError, match="shared key"):
            private.generate().exchange(public.from_public_bytes(point))


def test_prfs_are_tlslites():
    secret, seed = os.urandom(47), os.urandom(64)  # of odd length, so that its halves overlap
    for version, suite, theirs in (
        (TLS10, 0x002F, mathtls.PRF),
        (TLS12, 0x002F, mathtls.PRF_1_2),
        (TLS12, 0x009D, mathtls.PRF_1_2_SHA384),
        (SSL3, 0x002F, lambda secret, _, seed, size: mathtls.PRF_SSL(secret, seed, size)),
    ):
        prf = prf_for(version, suite_of(suite), (b"", b""))
        ours = prf.expand("", Given(secret), "label", Given(seed), 137).value
        assert ours == theirs(bytearray(secret), b"label", bytearray(seed), 137)


def protections():
    kinds = {(suite.cipher, suite.mac, suite.versions): suite for suite in usable_suites()}
    for suite in kinds.values():
        for version in suite.versions:
            for etm in (False, True) if suite.bulk.mode == "CBC" and version > SSL3 else (False,):
                yield pytest.param(suite, version, etm, id=f"{suite.name}-{version:x}-{etm}")


@pytest.mark.parametrize(("suite", "version", "etm"), list(protections()))
def test_no_changed_byte_of_a_record_opens(suite, version, etm):
    def new():
        secret = Secret("", b"", tuple, ())
        if version == TLS13:
            return protection(TrafficKeys(None, secret, suite), suite, digest(suite.hash, b""))
        expand = partial(prf_for(version, suite, (b"", b"")).write_keys, sender="client")
        keys = TrafficKeys(None, secret, suite, expand, version, etm)
        return protection(keys, suite, bytes(range(256)))

    plain = new().choose(Plaintext(23, min(version, TLS12), b"eleven byte"), bytes)
    record = new().seal(plain)
    assert new().open(record)._replace(sealing=None) == plain
    replayed = new()
    assert replayed.open(record) and not replayed.open(record)
    for at in range(len(record.fragment)):
        changed = bytearray(record.fragment)
        changed[at] ^= 0x40
        assert not new().open(record._replace(fragment=record.fragment[:at]))
        # SSLv3 does not authenticate padding, but here the last block holds some of the MAC.
        assert not new().open(record._replace(fragment=bytes(changed)))
    assert not new().open(record._replace(content_type=22))


@pytest.mark.parametrize("bits", [1024, 1025, 1031])
def test_rsa_with_chosen_padding_opens_and_verifies_in_cryptography(bits):
    key = rsa.generate_private_key(65537, bits)
    public, sha256 = key.public_key(), hashes.SHA256()
    encrypted = rawrsa.encrypt(public, b"secret", b"\x42" * rawrsa.padding_size(public, 6))
    assert key.decrypt(encrypted, padding.PKCS1v15()) == b"secret"
    signature = rawrsa.sign_pss(key, "sha256", digest("sha256", b"signed"), bytes(32))
    assert len(signature) == len(encrypted)
    public.verify(signature, b"signed", padding.PSS(padding.MGF1(sha256), 32), sha256)


@pytest.mark.parametrize("kind", ["rsa", "ecdsa"])
def test_the_der_walk_finds_the_key_that_x509_does(kind):
    der = identity(kind)[1]
    assert public_key_of(der).key == x509.load_der_x509_certificate(der).public_key()
    for size in range(0, len(der), 7):
        with pytest.raises(Unsupported):
            public_key_of(der[:size])


def test_chacha8rand_is_gos(tmp_path):
    source = """package main
import ("math/rand/v2"; "os")
func main() {
    out := make([]byte, 3000)
    rand.NewChaCha8([32]byte{}).Read(out)
    os.Stdout.Write(out)
}
"""
    (tmp_path / "main.go").write_text(source)
    command = [capabilities.go(), "run", "-trimpath", "main.go"]
    theirs = subprocess.run(command, cwd=tmp_path, capture_output=True, check=True).stdout
    assert chacha8rand.stream(3000) == theirs
