"""Each `cert:` kind has the flaw that it names, as OpenSSL sees it, and no other."""

import re
import subprocess

import pytest

from tests.support import capabilities
from tlsreplay.pki.certificates import Request, authority
from tlsreplay.pki.flaws import FLAWS
from tlsreplay.pki.flaws.status import STATUS_FLAWS
from tlsreplay.pki.identity import pem
from tlsreplay.pki.revocation import stapled

HOST = "www.test.localhost"
# By the first error of `openssl verify`.
KINDS = {
    "OK": "intermediate with-root unknown-extension upper-case never-expires cross-signed no-san"
    " cross-signed-expired unordered long-chain many-names empty-subject encipher-only sha1 md5"
    " weak-key wrong-curve wrong-key-type",
    "hostname mismatch": "wrong-host similar-host common-name nul-in-name nul-in-common-name"
    " other-name-type name-in-unit name-of-issuer wildcard-parent wildcard-two-labels"
    " wildcard-inner wildcard-everything wildcard-ip ip-as-name wrong-ip",
    "has expired": "expired last-century intermediate-expired",
    "not yet valid": "not-yet-valid intermediate-not-yet-valid",
    "format error": "malformed-date",
    "self.signed": "self-signed untrusted-root forged-root root-appended chain-appended",
    "local issuer": "missing-intermediate issuer-loop duplicate-extension unknown-algorithm",
    "signature failure": "forged-intermediate zero-signature empty-signature loose-padding"
    " pss-parameters algorithm-mismatch forged-generator",
    "invalid CA": "intermediate-not-ca intermediate-unconstrained intermediate-usage-only"
    " intermediate-v1 intermediate-key-usage alternative-chain",
    "path length": "path-too-long",
    "critical extension": "critical-extension intermediate-extension",
    "purpose": "wrong-purpose other-side wrong-key-usage intermediate-purpose",
    "permitted subtree": "name-constraint name-constraint-above name-constraint-one-met"
    " name-constraint-suffix name-constraint-ip name-constraint-subject",
    "excluded subtree": "name-excluded name-excluded-upper-case",
    "explicit": "explicit-curve",
    "local issuer|decode": "composite-curve reducible-curve",
}
ERRORS = {kind: error for error, kinds in KINDS.items() for kind in kinds.split()}
STATUSES = {
    None: "Response verify OK.*: good",
    "revoked": "Response verify OK.*: revoked",
    "status-revoked": "Response verify OK.*: revoked",
    "status-second": "Response verify OK.*: revoked",
    "status-unknown": "Response verify OK.*: unknown",
    "status-stale": "Response verify OK.*Status times invalid",
    "status-other-serial": "Response verify OK.*No Status found",
    "status-other-issuer": "No Status found",
    "status-empty": "No Status found",
    "status-forged": "Response Verify Failure.*signature failure",
    "status-unauthorised": "Response Verify Failure.*missing ocspsigning usage",
    "status-error": "trylater",
}


def chain_of(*kinds, seed=None):
    key = ("RSA", "") if "weak-key" in kinds else ("ECDSA", "SECP256R1")  # as Credentials picks
    request = Request(*key, host=HOST, faults=frozenset(filter(None, kinds)))
    return authority(seed).identity(request).chain


def openssl(folder, *words, **files):
    for name, chain in files.items():
        (folder / name).write_text("".join(pem("CERTIFICATE", der) for der in chain))
    command = [capabilities.openssl(), *words]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=60)
    return done.stderr + done.stdout


def test_every_kind_is_listed_here():
    assert ERRORS.keys() | STATUSES.keys() - {None} == FLAWS.keys()


@pytest.mark.thorough
@pytest.mark.parametrize("kind", ERRORS)
def test_openssl_finds_the_flaw(kind, tmp_path):
    chain = chain_of(kind)
    words = "verify", "-CAfile", "ca", "-untrusted", "chain", "-auth_level", "0"
    words += "-purpose", "sslserver", "-verify_hostname", HOST, "leaf"
    said = openssl(tmp_path, *words, ca=[authority(None).certificate], chain=chain, leaf=chain[:1])
    first = next(line for line in said.splitlines() if re.match(r"error \d+|leaf: OK", line))
    assert re.search(ERRORS[kind], first), said


@pytest.mark.thorough
def test_the_forged_generator_signs_for_the_trusted_point(tmp_path):
    """With its own root trusted, all that is left to object to is the explicit curve."""
    leaf, root = chain_of("forged-generator")
    words = "verify", "-CAfile", "ca", "leaf"
    said = openssl(tmp_path, *words, ca=[root], leaf=[leaf])
    assert "signature failure" not in said and ("explicit" in said or "OK" in said)
    assert authority(None).drafts[leaf].issuer.key_info[-65:] in authority(None).certificate


@pytest.mark.thorough
@pytest.mark.parametrize("seed", [None, "seed"])
@pytest.mark.parametrize("kind", STATUSES)
def test_openssl_reads_the_stapled_response(kind, seed, tmp_path):
    assert kind is None or kind in STATUS_FLAWS
    [leaf], ca = chain_of(kind, seed=seed), authority(seed)
    (tmp_path / "response").write_bytes(stapled(b"", leaf, ca, kind))
    words = "ocsp", "-respin", "response", "-issuer", "ca", "-cert", "leaf", "-CAfile", "ca"
    said = openssl(tmp_path, *words, "-no_nonce", ca=[ca.certificate], leaf=[leaf])
    assert re.search(STATUSES[kind], said, re.DOTALL), said


def test_a_seeded_response_holds_no_time_of_day():
    [leaf] = chain_of(seed="seed")
    response = stapled(b"", leaf, authority("seed"), None)
    assert set(re.findall(rb"\d{14}Z", response)) == {b"20210101000000Z", b"21200101000000Z"}


def test_flaws_of_different_parts_combine():
    for kind, flaw in FLAWS.items():
        others = {"dates": "expired", "names": "no-san", "issuer": "self-signed"}
        assert chain_of(kind, *(other for part, other in others.items() if part != flaw.part))
