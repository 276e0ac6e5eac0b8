import pytest

import tlsreplay
from tests.support.programs import snapshot
from tests.support.ssl_recordings import record, without_secrets
from tlsreplay.regen.golden import check_golden

TEST = """
import socket

def test_handshake(tls_server, tls_golden):
    server = tls_server()
    context = server.client_context()
    context.set_alpn_protocols([{alpn!r}])
    with socket.create_connection(server.address) as raw:
        with context.wrap_socket(raw, server_hostname=server.hostname) as tls:
            tls.sendall(b"ping")
            assert tls.recv(4) == b"ping"
            tls.unwrap()
    tls_golden("goldens/handshake.txt", server.wait())
"""


@pytest.mark.thorough
def test_the_life_of_a_golden(pytester):
    """Each run is a new process, so it has a new CA as well as new randoms."""

    def run(*options, alpn="h2", **outcomes):
        pytester.makepyfile(TEST.format(alpn=alpn))
        result = pytester.runpytest_subprocess("-p", "no:xdist", *options, timeout=120)
        result.assert_outcomes(**outcomes)
        return result.stdout.str()

    folder = pytester.path / "goldens"
    assert "the file is missing" in run(failed=1)
    assert not folder.exists()
    run("--tlsreplay-update", passed=1)
    assert tlsreplay.verify(tlsreplay.load(folder / "handshake.txt")).data("client") == b"ping"
    written = snapshot(folder)
    run(passed=1)
    shown = run(alpn="h3", failed=1)
    assert "ClientHello: extension application_layer_protocol_negotiation" in shown
    assert "--tlsreplay-update rewrites it" in shown
    assert snapshot(folder) == written
    run("--tlsreplay-update", alpn="h3", passed=1)
    assert b"\2h3" in tlsreplay.load(folder / "handshake.txt").stream("client")


@pytest.fixture
def golden(tmp_path):
    tlsreplay.dump(record(), tmp_path / "golden.txt")
    return tmp_path / "golden.txt"


def test_an_update_leaves_a_file_that_differs_only_in_randomness(golden):
    before = snapshot(golden.parent)
    assert check_golden(golden, record(), update=True) is None
    assert snapshot(golden.parent) == before


def test_a_change_under_encryption_is_shown_as_text(golden):
    complaint = check_golden(golden, record(writes=[b"pi\x1b[2Jng\n"]), update=False)
    assert "client application data" in complaint
    assert "\x1b" not in complaint


def test_a_golden_without_its_key_log_never_passes(golden):
    golden.with_name("golden.txt.keylog").unlink()
    assert "golden.txt.keylog belongs beside it" in check_golden(golden, record(), update=False)
    assert check_golden(golden, record(), update=True) is None
    assert check_golden(golden, record(), update=False) is None


def test_a_damaged_golden_is_named_and_can_be_rewritten(golden):
    golden.write_text(golden.read_text().replace(">>> Flow 2", "<<<<<<< ours\n>>> Flow 2"))
    assert "merge conflict" in check_golden(golden, record(), update=False)
    assert check_golden(golden, record(), update=True) is None
    assert check_golden(golden, record(), update=False) is None


@pytest.mark.parametrize("conversation", [without_secrets(record()), tlsreplay.Transcript([])])
def test_a_conversation_that_cannot_be_read_is_never_written(golden, conversation):
    before = snapshot(golden.parent)
    assert "cannot be compared" in check_golden(golden, conversation, update=True)
    assert snapshot(golden.parent) == before
