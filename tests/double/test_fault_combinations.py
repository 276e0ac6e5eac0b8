"""Faults compose: in any set, each changes the bytes or is reported, or the set is refused."""

import random

import pytest

from tests.support import TRANSCRIPTS, call, sampled
from tlsreplay import UsageError
from tlsreplay.double.connection import converse
from tlsreplay.double.factory import make_factory
from tlsreplay.double.faults.fault import KINDS

CBC = {"cipher": "ECDHE-ECDSA-AES128-SHA"}
SETUPS = [
    {"tls": "1.3"},
    {"tls": "1.3", "retry": True},
    {"tls": "1.2"},
    {"tls": "1.2", **CBC},
    {"tls": "1.2", "cipher": "AES128-SHA"},
    {"tls": "1.0", **CBC},
    {"dtls": "1.3"},
    {"dtls": "1.2", **CBC},
]
FIELDS = {
    "ClientHello": "session_id cipher_suites extensions.key_share extensions.supported_groups",
    "ServerHello": "session_id cipher_suite extensions extensions.key_share",
    "Certificate": "certificate_list certificate_list.0.cert_data",
    "ServerKeyExchange": "ecdh.public signature",
    "ClientKeyExchange": "ecdh_public encrypted_pre_master_secret",
    "CertificateVerify": "algorithm signature",
    "ChangeCipherSpec": "type",
    "Finished": "verify_data",
    "ApplicationData": "data",
    "Alert": "description",
}
WORDS = {
    "ALGORITHM": "zlib",
    "BYTES": "1 8 40 16384",
    "CHANGE": "short long zero long-body",
    "FORM": "zero order trailing-garbage no-salt",
    "KEY": "rsa ed25519",
    "SIZE": "512",
    "DESCRIPTION": "close_notify decode_error",
    "HEX": "00 0102",
    "KIND": "expired self-signed",
    "LENGTH": "0 3 5000",
    "MORE": "01 0a0a",
    "NAME": "key_share extended_master_secret 0xfa00",
    "NEXT": "Finished Certificate",
    "TYPE": "22 23",
    "VALUE": "01 0017",
    "VERSION": "TLSv1.2 TLSv1.0",
    "WHAT": "ChangeCipherSpec Finished 2xuser_canceled record-22 raw= Alert ApplicationData=01",
}
# The manual says that these count as applied even where they change nothing.
ENSURING = {"mac-then-encrypt", "no-change-cipher-spec", "no-close-notify", "no-needless-cookie"}
ENSURING |= {"watch", "assume-secret"}


def random_fault(rng, message):
    kind = rng.choice(sorted(KINDS.keys() - ENSURING - {"deny-starttls", "hide-starttls"}))
    words = {"MESSAGE": message, "PATH": FIELDS[message], **WORDS}
    text = KINDS[kind].syntax
    text = text.partition("[")[0] if rng.random() < 0.5 else text.replace("[", "").replace("]", "")
    for word in sorted(words, key=len, reverse=True):
        text = text.replace(word, rng.choice(words[word].split()))
    return text


def played(side, faults, options):
    options = {"seed": "a", "client_auth": True, **options}
    client, server = (
        make_factory(each, None, faults=faults if each == side else [], **options)
        for each in ("client", "server")
    )
    return converse(client.connection(), server.connection())[side == "server"]


def wire(result):
    """With DTLS the boundaries of datagrams count too."""
    return [(flow.sender, flow.data) for flow in result.transcript.flows]


def random_set(rng, side, options):
    """Most are for one message, where they meet. Each is one that would be taken alone."""
    faults, message = [], rng.choice(sorted(FIELDS))
    for _ in range(rng.choice((2, 3))):
        while True:
            fault = random_fault(rng, message if rng.random() < 0.8 else rng.choice(sorted(FIELDS)))
            try:
                make_factory(side, None, faults=[fault], **options)
            except UsageError:
                continue
            faults.append(fault)
            break
    return list(dict.fromkeys(faults))


@pytest.mark.parametrize("seed", sampled(range(24), 24))
def test_each_fault_of_a_set_changes_the_bytes_or_is_reported(seed):
    rng, applied = random.Random(seed), 0
    for _ in range(20):
        side, options = rng.choice(("client", "server")), rng.choice(SETUPS)
        faults = random_set(rng, side, options)
        try:
            result = played(side, faults, options)
        except UsageError as error:
            assert "exclude each other" in str(error)
            continue
        assert result.report.status and result.reaction
        for fault in result.applied_faults:
            without = played(side, [other for other in faults if other != fault], options)
            assert wire(without) != wire(result), (fault, side, faults, options)
        for fault in result.unapplied_faults:
            assert f"the fault {fault} never applied" in result.problem
        applied += len(result.applied_faults)
    assert applied >= 10


@pytest.mark.parametrize("options", [{"tls": "1.3"}, {"tls": "1.2", **CBC}, {"dtls": "1.3"}])
@pytest.mark.parametrize("order", [1, -1])
def test_a_padded_record_keeps_its_wrong_mac(options, order):
    result = played("server", ["bad-mac:Finished", "pad:Finished:16"][::order], options)
    assert (result.unapplied_faults, result.reaction) == ([], "refused")


def test_a_fault_that_another_hides_is_reported():
    result = played("server", ["lengthen:Finished", "truncate:Finished:3"], {"tls": "1.3"})
    assert result.unapplied_faults == ["lengthen:Finished"]
    assert "lengthen:Finished never applied: another fault hides it" in result.problem


def test_an_extension_is_resized_twice():
    path = "ServerHello.extensions.key_share"
    result = played("server", [f"lengthen:{path}", f"cut:{path}"], {"tls": "1.3"})
    assert wire(result) == wire(played("server", [], {"tls": "1.3"}))


def test_a_delayed_message_keeps_its_other_faults():
    result = played("server", ["delay:Certificate", "bad-mac:Certificate"], {"tls": "1.3"})
    assert result.unapplied_faults == []
    assert "record-mac" in {finding.rule for finding in result.report.findings}


@pytest.mark.parametrize("what", ["ChangeCipherSpec", "Alert"])
def test_edit_inserts_a_message_that_it_has_no_copy_of(what, tmp_path):
    source, out = TRANSCRIPTS / "tls13-x448.txt", tmp_path / "out.txt"
    assert call("edit", source, f"insert:Finished:{what}", "-o", out).returncode == 0
    assert out.stat().st_size > source.stat().st_size
