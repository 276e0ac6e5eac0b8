"""A signature, Finished or binder that a file has wrong is under test, and stays wrong."""

import pytest

import tlsreplay
from tests.support import call
from tests.support.ssl_peer import ssl_client
from tlsreplay.analysis.verify import analyse
from tlsreplay.double.factory import DoubleFactory, make_factory
from tlsreplay.double.profile import Profile
from tlsreplay.keyring.keyring import Keyring
from tlsreplay.live.recording import in_memory

CASES = [
    ({"tls": "1.3"}, "server", "CertificateVerify", "signature"),
    ({"tls": "1.2"}, "server", "ServerKeyExchange", "signature"),
    ({"tls": "1.2", "client_auth": True}, "client", "CertificateVerify", "signature"),
    ({"tls": "1.3"}, "server", "Finished", "finished"),
    ({"tls": "1.2"}, "client", "Finished", "finished"),
    ({"dtls": "1.2"}, "server", "Finished", "finished"),
]


def recorded(options, side, fault):
    faults = {"client": [], "server": [], side: [fault]}
    return in_memory(
        *(make_factory(s, None, faults=faults[s], **options) for s in faults)
    ).transcript


def errors(transcript):
    report = tlsreplay.verify(transcript)
    return [(found.sender, found.rule) for found in report.findings if found.level == "error"]


@pytest.mark.parametrize(("options", "side", "message", "rule"), CASES)
def test_a_double_sends_it_wrong_again(options, side, message, rule):
    sources = {"client": None, "server": None, side: recorded(options, side, f"corrupt:{message}")}
    factories = (make_factory(s, file, **({} if file else options)) for s, file in sources.items())
    live = in_memory(*factories).transcript
    assert errors(live) == [(side, rule)]
    assert tlsreplay.verify(live).alert[1] == "decrypt_error"


@pytest.mark.parametrize(("options", "side", "message", "rule"), CASES)
def test_edit_leaves_it_wrong(options, side, message, rule, tmp_path):
    tlsreplay.dump(recorded(options, side, f"corrupt:{message}"), tmp_path / "old.txt")
    change = "add-extension:ClientHello:0x7777=00"
    result = call("edit", "old.txt", "-o", "new.txt", change, cwd=tmp_path)
    assert errors(tlsreplay.load(tmp_path / "new.txt")) == [(side, rule)]
    assert "more than the change differs" not in result.stderr


def test_a_real_client_refuses_it():
    with tlsreplay.Server(recorded({"tls": "1.3"}, "server", "corrupt:Finished")) as server:
        with pytest.raises(OSError, match="DIGEST_CHECK_FAILED"):
            ssl_client(server.address, server.client_context())
        result = server.wait()
    assert (result.ok, result.peer_alert) == (True, "decrypt_error")


def test_a_binder_stays_wrong():
    sides = make_factory("client", None, resume=True), make_factory("server", None)
    in_memory(*sides)
    faulty = make_factory("client", None, resume=True, faults="corrupt:ClientHello")
    faulty.sessions = sides[0].sessions
    recording = analyse(in_memory(faulty, sides[1]).transcript, Keyring(sides[1].sessions))
    again = DoubleFactory("client", Profile(), recording)
    again.sessions = sides[0].sessions
    live = in_memory(again, sides[1]).transcript
    assert tlsreplay.verify(live).alert == ("server", "decrypt_error")
