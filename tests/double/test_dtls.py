"""The built-in sides over DTLS, in memory. tests/interop/test_dtls.py has the real peers."""

import hashlib
import socket

import pytest

import tlsreplay
from tests.support import TRANSCRIPTS, call, one_of_each
from tlsreplay import UsageError
from tlsreplay.double.connection import converse
from tlsreplay.double.factory import make_factory
from tlsreplay.double.scenarios import scenarios
from tlsreplay.double.scenarios.dtls import dtls_scenarios
from tlsreplay.live.recording import in_memory
from tlsreplay.sides import SIDES

FOR_DTLS_TOO = {(each.side, each.name) for each in dtls_scenarios()}
VERSIONS = ["1.0", "1.2", "1.3"]


def talk(version, client=(), server=()):
    sides = ("client", dict(client)), ("server", dict(server))
    factories = [make_factory(side, None, dtls=version, **options) for side, options in sides]
    return converse(*(factory.connection() for factory in factories))


def verdict(result):
    return result.problem, result.report.status, result.report.outcome, result.peer_data


WELL = None, "verified", "completed", b"hello\n"


def names(result, sender):
    return [entry.name for entry in result.report.messages if entry.sender == sender]


@pytest.mark.parametrize("version", VERSIONS)
@pytest.mark.parametrize("mtu", [128, 1200])
def test_no_datagram_is_larger_than_the_mtu(version, mtu):
    options = {"mtu": mtu, "client_auth": True, "retry": True, "cert_type": "rsa"}
    for result in talk(version, options, options):
        assert verdict(result) == WELL
        assert (result.version, result.report.signatures) == (f"DTLSv{version}", 2)
        assert mtu * 0.7 < max(len(flow.data) for flow in result.transcript.flows) <= mtu


@pytest.mark.parametrize("version", ["1.2", "1.3"])
@pytest.mark.parametrize("side", ["client", "server"])
@pytest.mark.parametrize("fault", ["lose", "lose-flight", "duplicate", "reorder"])
def test_a_handshake_survives_the_network(version, side, fault):
    for message in f"{side.title()}Hello", "Certificate", "Finished":
        options = {"client": {"client_auth": True}, "server": {"client_auth": True}}
        options[side]["faults"] = f"{fault}:{message}"
        client, server = talk(version, **options)
        assert verdict(client) == verdict(server) == WELL
        assert {client.reaction, server.reaction} == {"accepted"}


def test_each_fault_of_the_network_has_its_effect():
    def sent(fault):
        return talk("1.2", server={"faults": fault})[0]

    plain = names(talk("1.2")[0], "server")
    repeated = [name for name in names(sent("lose:Certificate"), "server") if name not in plain]
    assert repeated[:2] == ["repeated ServerHello", "repeated ServerKeyExchange"]
    lost = sent("lose-flight:Certificate")
    assert names(lost, "server") == plain and "repeated ClientHello" in names(lost, "client")
    assert names(sent("duplicate:Finished"), "server").count("duplicate record") == 1
    flows = sent("reorder:Certificate").transcript.flows
    assert [flow.data[13] for flow in flows[1:6]] == [14, 12, 11, 11, 2]


@pytest.mark.parametrize("version", ["1.2", "1.3"])
@pytest.mark.parametrize("ids", [("c1c1", "5e5e5e5e5e"), ("", "5e"), ("c1" * 20, "")])
def test_each_side_puts_its_peers_connection_id_in_its_records(version, ids):
    client, server = talk(version, *({"connection_id": each, "mtu": 200} for each in ids))
    assert verdict(client) == verdict(server) == WELL
    assert max(len(flow.data) for flow in client.transcript.flows) <= 200
    for sender, theirs in zip(("server", "client"), ids, strict=True):
        last = [flow.data for flow in client.transcript.flows if flow.sender == sender][-1]
        has_id = last[0] == 25 if version == "1.2" else bool(last[0] & 0x10)
        assert has_id == bool(theirs)
        assert last[11 if version == "1.2" else 1 :].startswith(bytes.fromhex(theirs))


@pytest.mark.parametrize("size", [78, 90, 255])
def test_a_connection_id_may_leave_no_room_in_a_datagram(size):
    client, server = talk("1.2", {"mtu": 128, "connection_id": ""}, {"connection_id": "ab" * size})
    assert verdict(client) == verdict(server) == WELL


@pytest.mark.parametrize("side", ["client", "server"])
def test_a_connection_id_needs_both_sides(side):
    client, server = talk("1.2", **{side: {"connection_id": "abcd"}})
    assert verdict(client) == verdict(server) == WELL
    assert all(flow.data[0] != 25 for flow in client.transcript.flows)


GCM, SHA1 = "SRTP_AEAD_AES_256_GCM", "SRTP_AES128_CM_HMAC_SHA1_80"


@pytest.mark.parametrize("version", ["1.2", "1.3"])
def test_the_server_takes_its_first_srtp_profile_that_is_offered(version):
    client, server = talk(version, {"srtp": [SHA1, GCM]}, {"srtp": [GCM, SHA1]})
    assert (client.srtp_profile, len(client.srtp_keying_material)) == (GCM, 88)
    assert verdict(server) == WELL and server.report.signatures == 2


@pytest.mark.parametrize(
    "options",
    [{}, {"cert_type": "ed25519"}, {"sigalg": "rsa_pkcs1_sha256"}, {"cipher": "AES128-SHA"}],
)
def test_the_fingerprint_is_that_of_the_certificate_which_is_sent(options):
    with tlsreplay.Server(dtls="1.2", **options) as server:
        result = converse(make_factory("client", None, dtls="1.2").connection(), server.in_memory())
        sent = next(each for each in result[0].peer_messages if each.name == "Certificate")
        digest = hashlib.sha256(sent.certificate_list[0].cert_data).digest()
        assert server.fingerprint == digest.hex(":").upper()


def test_connect_prints_the_fingerprint_of_its_certificate():
    with tlsreplay.Server(dtls="1.2", srtp=GCM) as server:
        result = call("connect", f"127.0.0.1:{server.address[1]}", "--dtls", "1.2", "--srtp", GCM)
        sent = next(each for each in server.wait().peer_messages if each.name == "Certificate")
    digest = hashlib.sha256(sent.certificate_list[0].cert_data).digest()
    assert result.stdout.splitlines()[0] == f"fingerprint sha-256 {digest.hex(':').upper()}"


def test_a_peer_that_negotiates_no_srtp_profile_fails():
    assert talk("1.2", {"srtp": SHA1}, {"srtp": GCM})[0].peer_alert == "handshake_failure"
    assert talk("1.2", {"srtp": SHA1})[0].problem == "the server negotiated no SRTP profile"
    server = talk("1.2", server={"srtp": SHA1})[1]
    assert (server.ok, server.srtp_profile, server.srtp_keying_material) == (False, None, None)


def test_the_timer_doubles_and_stops_once_the_flight_is_answered():
    client, server = (make_factory(side, None, dtls="1.2").connection() for side in SIDES)
    client.receive(b"", 100)
    sent = {100: client.to_send(100)}
    for _ in range(3):
        now = client.next_timeout()
        client.on_timeout(now - 0.01)
        assert not client.to_send(now - 0.01)
        client.on_timeout(now)
        sent[now] = client.to_send(now)
    assert {now: len(datagrams) for now, datagrams in sent.items()} == {
        100: 1,
        101: 1,
        103: 1,
        107: 1,
    }
    server.receive(sent[107][0], 107)
    for datagram in server.to_send(107):
        client.receive(datagram, 108)
    assert client.to_send(108) and client.next_timeout() == 109


def test_lost_data_is_not_sent_again():
    client, server = talk("1.3", server={"faults": "lose:ApplicationData"})
    assert (client.peer_data, server.peer_data) == (b"", b"hello\n")


def test_a_hello_verify_request_has_the_record_number_of_its_hello():
    _, server = talk("1.2", {"faults": "lose:ClientHello#1"}, {"retry": True})
    hello, request = (flow.data for flow in server.transcript.flows[:2])
    assert request[13] == 3 and request[3:11] == hello[3:11] == (1).to_bytes(8)


def test_any_takes_the_latest_version_that_the_peer_has():
    for theirs in "1.2", "1.3":
        for versions in ("any", theirs), (theirs, "any"):
            sides = zip(("client", "server"), versions, strict=True)
            take = in_memory(*(make_factory(side, None, dtls=v) for side, v in sides))
            assert (take.problem, tlsreplay.verify(take.transcript).version) == (
                None,
                f"DTLSv{theirs}",
            )


def test_in_memory_a_call_with_no_bytes_is_a_timeout():
    with tlsreplay.Client(dtls="1.3") as one, tlsreplay.Server(dtls="1.3") as other:
        client, server = one.in_memory(), other.in_memory()
        lost, data = client.exchange(), client.exchange()
        assert data != lost and data[13:] == lost[13:]
        while data:
            data = client.exchange(server.exchange(data))
        assert verdict(other.wait()) == verdict(one.wait()) == WELL


def test_a_record_that_does_not_open_is_dropped_and_named_if_nothing_follows():
    server = make_factory("server", None, dtls="1.2").connection()
    client = make_factory("client", None, dtls="1.2", faults="bad-mac:Finished").connection()
    assert converse(client, server)[0].reaction == "refused"
    assert "bad record MAC" in server.endpoint.last_drop


def tls_faults():
    """Whatever a scenario of TLS does, unless DTLS refuses it by name."""
    for scenario in scenarios():
        options = dict(scenario.setup.options)
        version = {"1.2": "1.2", "1.3": "1.3"}.get(options.pop("tls", None))
        changes_bytes = scenario.faults[0].kind() != "watch"
        if version and changes_bytes and "ech" not in scenario.name + str(options):
            yield scenario, version, options


@pytest.mark.parametrize(
    "case",
    one_of_each(list(tls_faults()), lambda case: case[0].faults[0].kind()),
    ids=lambda case: f"{case[0].side}:{case[0].name}",
)
def test_any_fault_of_tls_is_sent_or_refused_by_name(case):
    scenario, version, options = case
    theirs = {**scenario.peer_setup.options, "faults": list(map(str, scenario.peer_setup.faults))}
    theirs["dtls"], options = theirs.pop("tls", "any"), options | {"dtls": version}
    setup, tested = (list(map(str, faults)) for faults in (scenario.setup.faults, scenario.faults))

    def play(faults):
        sides = {"client": theirs, "server": theirs, scenario.side: options | {"faults": faults}}
        client, server = (make_factory(s, None, seed="a", **sides[s]) for s in sides)
        if client.resumes:
            converse(client.connection(faults=False), server.connection(faults=False))
        return converse(client.connection(), server.connection())[scenario.side == "server"]

    if not all("dtls" in fault.transports for fault in scenario.faults):
        with pytest.raises(UsageError, match="is not offered for DTLS"):
            play(setup + tested)
        return
    result, control = play(setup + tested), play(setup)
    is_changed = result.transcript.flows != control.transcript.flows
    is_earlier = all(fault.nth_connection == 1 for fault in scenario.faults)
    is_applied = bool(set(result.applied_faults) & set(tested))
    assert is_changed == is_applied or (is_earlier and scenario.connections == 2)
    assert is_changed or (scenario.side, f"d{scenario.name}") not in FOR_DTLS_TOO
    assert result.report.status != "unreadable"


@pytest.mark.parametrize(
    ("words", "reason"),
    [
        ("serve --dtls 1.2 --tls 1.2", "--tls is not offered for DTLS"),
        ("serve --dtls 1.3 --ech", "--ech is not offered for DTLS"),
        ("serve --dtls 1.3 --forward OURS", "--forward is not offered for DTLS"),
        ("serve --dtls 1.2 --fault reset:Finished", "reset is not offered for DTLS"),
        ("serve --dtls 1.2 --fault break:key-change-boundary", "it is not offered for DTLS"),
        ("serve --dtls 1.2 --cipher RC4-SHA", "--dtls 1.2"),
        ("serve --dtls 1.2 --mtu 0", "--mtu is from 128 to 65000 bytes"),
        ("serve --mtu 500", "it needs --dtls"),
        ("serve --fault lose:Finished", "it needs --dtls"),
        ("serve --fault break:fragment-bounds", "with --dtls 1.3"),
        ("serve TLS --dtls 1.2", "--dtls cannot take effect"),
        ("serve DTLS TLS", "both DTLS and TLS files"),
        ("serve DTLS --dtls 1.3", "--dtls cannot take effect"),
        ("serve --srtp SRTP_AES128_CM_SHA1_80", "it needs --dtls"),
        ("serve --dtls 1.2 --srtp rot13", "choose from SRTP_AES128_CM_HMAC_SHA1_80"),
        ("serve --dtls 1.2 --connection-id abc", "0 to 255 bytes in hex"),
        ("record out.txt --dtls 1.2 --listen 0 --connect OURS", "for DTLS it takes --udp"),
    ],
)
def test_what_is_not_offered_is_refused_by_name(words, reason, tmp_path):
    files = {"TLS": "tls13-x448.txt", "DTLS": "dtls/dtls12-cookie.txt"}
    words = [TRANSCRIPTS / files[word] if word in files else word for word in words.split()]
    with socket.create_server(("127.0.0.1", 0)) as ours:
        port = ours.getsockname()[1]
        result = call(*(port if word == "OURS" else word for word in words), cwd=tmp_path)
    assert result.returncode == 2 and reason in result.stderr, result.output


@pytest.mark.parametrize("version", ["1.2", "any"])
@pytest.mark.parametrize("rule", ["signature", "hello-verify-cookie"])
def test_breaking_a_rule_by_its_name(rule, version, tmp_path):
    call("record", tmp_path / "a.txt", "--dtls", version, "--fault", f"break:{rule}")
    report = tlsreplay.verify(tlsreplay.load(tmp_path / "a.txt"))
    assert (report.transport, report.outcome, report.findings[0].rule) == ("dtls", "aborted", rule)


def test_regen_says_what_has_changed(tmp_path):
    case = 'version = 1\n[[case]]\nfile = "a.txt"\nclient.dtls = "1.2"\nserver.dtls = "1.2"\n'
    for text in case, case + "server.retry = true":
        (tmp_path / "manifest.toml").write_text(text)
        result = call("regen", tmp_path)
    assert "a.txt: updated" in result.stdout and "HelloVerifyRequest" in result.stdout


def test_there_is_no_ssl_context_for_it():
    with tlsreplay.Server(dtls="1.2") as server, pytest.raises(UsageError, match="no DTLS"):
        server.client_context()


def test_a_manifest_has_one_transport_in_a_case(tmp_path):
    case = 'version = 1\n[[case]]\nfile = "a.txt"\nclient = { dtls = "1.2" }\n'
    (tmp_path / "manifest.toml").write_text(case)
    result = call("regen", tmp_path)
    assert result.returncode == 2 and "the server needs dtls" in result.stderr
