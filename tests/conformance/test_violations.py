"""`violated`: what the peer itself sends, and flaws that it must not tell apart."""

import multiprocessing
from contextlib import ExitStack, nullcontext
from hashlib import sha256
from itertools import count
from unittest import mock

import pytest
from cryptography.hazmat.primitives.asymmetric import ec, utils

from tests.support import ROOT
from tests.support.checked_peers import serving, ssl_client, ssl_echo
from tests.support.switches import OwnSide, around
from tlsreplay.conformance.baseline import Baseline
from tlsreplay.conformance.clients import FunctionClient
from tlsreplay.conformance.peer import Plan
from tlsreplay.conformance.report import CheckReport
from tlsreplay.conformance.runner import Runner, battery
from tlsreplay.conformance.servers import CommandServer, RunningServer
from tlsreplay.crypto import rawrsa, signatures
from tlsreplay.double.negotiate.values import NewValues
from tlsreplay.double.scenarios import Setup
from tlsreplay.endpoint.endpoint import Endpoint
from tlsreplay.endpoint.plugs import FatalAlert
from tlsreplay.transport.protection import Block

SOME = "tls1[23]/finished/finished", "tls13/finished/finished-zeros", "tls12/*/record-mac-last-bit"
CBC = "tls12/application-data/record-mac-like-*"
RSA = "tls12/client-key-exchange/premaster-padding-*"


def violated(peer, *globs):
    outcomes = Runner(peer).run(battery(peer.side, globs))
    assert "untested" not in {outcome.verdict for outcome in outcomes}
    return {each.scenario.name for each in outcomes if each.verdict == "violated"}


def own(side, *faults):
    return OwnSide(side, faults=faults, **({"data": "echo"} if side == "server" else {}))


def with_values(side, prefix, value):
    """That side's random bytes, for each label that starts so."""

    def random(original, values, label, size):
        is_meant = values.side == side and label.startswith(prefix)
        return value(size) if is_meant else original(values, label, size)

    return around(NewValues, "random", random)


def test_sound_peers_violate_nothing(client_files, server_files):
    assert violated(FunctionClient(ssl_client, client_files, 30), *SOME) == set()
    with serving(ssl_echo(server_files.certificate_and_key())) as address:
        assert violated(RunningServer(address, 30, {}), *SOME) == set()


def test_a_defective_hello_fails_the_run_once():
    peer = own("client", "double:ClientHello.extensions.supported_groups")
    outcomes = Runner(peer).run(battery("client", ["tls13/finished/finished*"]))
    [found] = [outcome for outcome in outcomes if outcome.verdict == "violated"]
    assert found.scenario.name == "tls13/client-hello/sent-groups-duplicate"
    assert CheckReport("", outcomes, {}).exit_code == 1
    baseline = Baseline([f"{found.scenario.name}  # violated"])
    assert CheckReport("", outcomes, {}, baseline=baseline).exit_code == 0
    assert not list(baseline.unknown())


@pytest.mark.parametrize(("second", "rules"), [("0100", []), ("0250", ["alert-after-close"])])
def test_only_close_notify_may_follow_its_own_fatal_alert(second, rules):
    peer = own("client", "insert:Finished:record-21=0228", f"insert:Finished:record-21={second}")
    breaches = peer.play(Plan(Setup({"tls": "1.3"}))).seen.breaches
    assert [each.rule_id for each in breaches if each.message == "Alert"] == rules


NUMBERS = count()
CONSTANT = lambda size: bytes(range(1, size + 1))  # noqa: E731


@pytest.mark.parametrize(
    ("side", "label", "value", "name"),
    [
        ("client", "", CONSTANT, "tls13/client-hello/sent-random-fresh"),
        ("client", "", CONSTANT, "tls13/client-hello/sent-session-id-fresh"),
        ("server", "", CONSTANT, "tls12/server-hello/sent-session-id-fresh"),
        ("server", "", CONSTANT, "tls13/new-session-ticket/sent-ticket-unique"),
        # CVE-2022-23408: IVs that are not random. These never repeat, since they count.
        (
            "server",
            "IV",
            lambda size: CONSTANT(size)[:-1] + bytes([next(NUMBERS) % 256])[:size],
            "tls12/application-data/sent-cbc-iv-unique",
        ),
        ("client", "IV", bytes, "tls12/finished/sent-cbc-iv-unique"),
    ],
)
def test_values_that_are_not_fresh(side, label, value, name):
    with with_values(side, label, value):
        assert name in violated(own(side), *SOME)


def with_fixed_shares():
    shares = {}

    def share(original, values, name, group, offer=None):
        if values.side == "client":
            return original(values, name, group, offer)
        with mock.patch.object(values, "seed", "fixed"):
            return shares.setdefault(name, original(values, name, group, offer))

    return around(NewValues, "share", share)


def test_a_key_share_that_is_used_again():
    with with_fixed_shares():
        assert violated(own("server"), *SOME) == {"tls13/server-hello/sent-key-share-fresh"}


def test_a_dhe_value_that_is_used_again_is_only_advised_against():
    def tolerated():
        outcomes = Runner(own("server")).run(battery("server", ["tls12/*/public-value-dh-one"]))
        return {each.scenario.name for each in outcomes if each.verdict == "tolerated"}

    assert tolerated() == set()
    with with_fixed_shares():
        assert tolerated() == {"tls12/server-key-exchange/sent-dh-value-fresh"}


def test_an_ecdsa_nonce_that_is_used_again():

    def sign(original, scheme, key, content, salt):
        order, nonce = key.curve.group_order, 12345
        r = ec.derive_private_key(nonce, key.curve).public_key().public_numbers().x
        hashed = int.from_bytes(sha256(content).digest())
        s = (hashed + r * key.private_numbers().private_value) * pow(nonce, -1, order) % order
        return utils.encode_dss_signature(r, s)

    with around(signatures, "sign", sign):
        found = violated(own("server"), *SOME)
    assert "tls13/certificate-verify/sent-signature-nonce-fresh" in found


def test_a_limit_that_is_agreed_to_and_not_kept():
    name = "tls13/client-hello/legal-record-size-limit"
    assert violated(own("server"), name) == set()
    found = violated(own("server", "one-record:ApplicationData"), name)
    assert found == {"tls13/application-data/sent-record-size"}


def telling_a_missing_mac():
    """CVE-2016-2107: padding that leaves no room for the MAC drew another alert."""

    def decrypt(original, block, body):
        parts = original(block, body)
        if parts and len(parts[0]) < block.mac_size:
            raise FatalAlert("record_overflow", "no room for a MAC")
        return parts

    return around(Block, "decrypt", decrypt)


@pytest.mark.parametrize("side", ["server", pytest.param("client", marks=pytest.mark.thorough)])
def test_a_padding_oracle(side):
    assert violated(own(side), CBC) == set()
    with telling_a_missing_mac():
        found = {name.partition("like-")[2] for name in violated(own(side), CBC)}
    assert {"no-room-for-mac", "only-padding"} <= found and "middle-byte" not in found


def telling_a_wrong_block(alert):
    """CVE-2017-1000385: a block that did not start with 00 02 drew an alert at once."""

    def enforce(original, endpoint, event):
        if endpoint.side == "server" and event.name == "ClientKeyExchange":
            key, encrypted = endpoint.values.identity.key, event.message.encrypted_pre_master_secret
            if encrypted and rawrsa.sign_block(key, encrypted)[:2] != b"\0\2":
                raise FatalAlert(alert, "a wrong block")
        original(endpoint, event)

    return around(Endpoint, "_enforce_rules", enforce)


@pytest.mark.parametrize(
    ("alert", "names"),
    [
        (None, set()),
        ("decrypt_error", {"block-type", "alone-block-type"}),
        ("bad_record_mac", {"alone-block-type"}),  # the right alert, but a step too soon
    ],
)
def test_a_premaster_oracle(alert, names):
    with telling_a_wrong_block(alert) if alert else nullcontext():
        found = violated(own("server"), f"{RSA}block-type", f"{RSA}version")
    assert {name.partition("padding-")[2] for name in found} == names


@pytest.mark.thorough
def test_other_processes_give_the_same_results(server_files):
    command = ["{python}", "-S", str(ROOT / "scripts" / "peers" / "peer.py"), "server", "{port}"]
    command += "{ca}", "{cert}", "{key}"
    chosen, results = battery("server", ["tls13/client-hello/*"]), []
    for jobs in 1, 3:
        with ExitStack() as stack:
            peer = CommandServer(stack, command, server_files, 30, {})
            outcomes = Runner(peer, jobs).run(chosen)
            assert bool(multiprocessing.active_children()) == (jobs > 1)
        results.append([(each.scenario.name, each.verdict) for each in outcomes])
    assert results[0] == results[1] and not multiprocessing.active_children()


def test_a_flaw_in_the_first_connection_excuses_the_second():
    name = "tls13/new-session-ticket/survives-longest-ticket-offered-again"
    peer = own("client", "insert:ClientHello:user_canceled@2")
    peer.given["resume"] = True
    factory = peer.factory(Plan(Setup({}), 2, battery("client", [name])[0].faults))
    peer.attempt(factory, 2)
    assert not factory.seen.breaches
    factory = peer.factory(Plan(Setup({}), 2))
    peer.attempt(factory, 2)
    assert [breach.rule_id for breach in factory.seen.breaches] == ["hello-first"]
