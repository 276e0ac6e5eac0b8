"""A server with a planted intolerance, which reads hellos with none of our code."""

import itertools
import json
import socket
import ssl
import threading
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import pytest

import tlsreplay
from tests.support import TRANSCRIPTS, call
from tests.support import capture_support as c
from tlsreplay import limits
from tlsreplay.bisection.changes import Difference
from tlsreplay.bisection.hellos import records_of
from tlsreplay.bisection.inputs import built_in_hellos, read_opening

BROWSER = Path(__file__).parent / "chromium.txt"
HELLO = tlsreplay.load(BROWSER).flows[0].data
FLIGHT = tlsreplay.load(TRANSCRIPTS / "tls12-ecdhe-chacha20.txt").flows[1].data
REFUSAL = b"\x15\3\3\0\2\2\x28"
ALPN, SCT, ETM, GROUPS, SHARES, VERSIONS, PADDING, COMPRESS = 16, 18, 22, 10, 51, 43, 21, 27


class Hello(NamedTuple):
    size: int
    suites: list[bytes]
    extensions: dict[int, bytes]

    def has_before(self, first, second):
        types = list(self.extensions)
        return {first, second} <= set(types) and types.index(first) < types.index(second)


def parsed(message):
    def vector(data, prefix):
        end = prefix + int.from_bytes(data[:prefix])
        return data[prefix:end], data[end:]

    suites, rest = vector(vector(message[38:], 1)[1], 2)
    block, extensions = vector(vector(rest, 1)[1], 2)[0], {}
    while block:
        code = int.from_bytes(block[:2])
        extensions[code], block = vector(block[2:], 2)
    return Hello(len(message), [suites[n : n + 2] for n in range(0, len(suites), 2)], extensions)


@contextmanager
def server(minds, failure=REFUSAL, prelude=()):
    """`failure` is sent before it closes. With None it waits for the client to give up."""

    def answer(sock):
        with sock, sock.makefile("rb") as file, suppress(OSError):
            for sender, data in prelude:
                sock.sendall(data) if sender == "server" else file.readline()
            hello = parsed(file.read(int.from_bytes(file.read(5)[3:])))
            seen.append(hello)
            reply = failure if minds(hello) else FLIGHT
            file.read() if reply is None else sock.sendall(reply)

    def serve():
        with suppress(OSError):
            while True:
                answer(listener.accept()[0])

    seen = []
    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, daemon=True).start()
        yield f"127.0.0.1:{listener.getsockname()[1]}", seen
        listener.shutdown(socket.SHUT_RDWR)


def bisect(minds, *arguments, bad=BROWSER, **options):
    with server(minds, **options) as (address, seen):
        result = call("bisect", address, bad, "--json", *arguments)
    report = json.loads(result.stdout)
    assert report["connections"] == len(seen)
    return result, report["changes"], len(seen)


def swapped():
    """The pairs of extensions that the browser and the built-in client send in other orders."""
    (good, *_), bad = built_in_hellos(None), parsed(HELLO[5:])
    good = parsed(records_of(good)[5:])
    pairs = itertools.permutations(good.extensions, 2)
    return [pair for pair in pairs if bad.has_before(*pair) and not good.has_before(*pair)]


CAUSES = {
    "one extension": (
        lambda h: SCT in h.extensions,
        ["extension signed_certificate_timestamp added (empty)"],
    ),
    "one that is lacking": (
        lambda h: ETM not in h.extensions,
        ["extension encrypt_then_mac removed (empty)"],
    ),
    "two fields": (
        lambda h: COMPRESS in h.extensions and b"\0\x0a" not in h.suites,
        [
            "extension compress_certificate added (brotli)",
            "cipher_suites: TLS_RSA_WITH_3DES_EDE_CBC_SHA removed",
        ],
    ),
    "a key share": (
        lambda h: len(h.extensions.get(SHARES, b"")) > 1000,
        ["extension key_share: X25519MLKEM768 added"],
    ),
    "a size": (
        lambda h: h.size > 1400,
        ["size of the ClientHello: 309 -> 1401 bytes; with 1400 it works"],
    ),
    "a size and a field": (
        lambda h: h.size >= 512 and SCT in h.extensions,
        [
            "size of the ClientHello: 309 -> 512 bytes; with 511 it works",
            "extension signed_certificate_timestamp added (empty)",
        ],
    ),
    "padding too, which the bad hello lacks": (
        lambda h: PADDING in h.extensions or SCT in h.extensions,
        ["extension signed_certificate_timestamp added (empty)"],
    ),
}


@pytest.mark.parametrize(
    "name",
    [
        name if name in ("two fields", "a size") else pytest.param(name, marks=pytest.mark.thorough)
        for name in CAUSES
    ],
)
def test_a_planted_cause_is_found_from_a_browsers_hello(name):
    minds, expected = CAUSES[name]
    result, changes, connections = bisect(minds)
    assert (result.returncode, changes) == (0, expected)
    assert connections < 60


@pytest.mark.parametrize("every", [99, pytest.param(1, marks=pytest.mark.thorough)])
def test_the_order_of_two_extensions(every):
    for pair in swapped()[::every]:
        _, changes, connections = bisect(lambda hello, pair=pair: hello.has_before(*pair))
        first, second = (tlsreplay.messages.Extension(code).name for code in pair)
        plain = [
            change.replace(" (the first)", "").replace(" (the last)", "") for change in changes
        ]
        assert (plain, connections < 60) == (
            [f"order of extensions: {first} before {second}"],
            True,
        )


def test_the_place_of_something_new():
    _, (added, order), _ = bisect(lambda h: h.suites[0][0] & 15 == 10)
    assert added.startswith("cipher_suites: GREASE") and "(the first) before" in order


def test_a_mixture_has_the_group_of_its_key_share(tmp_path):
    with tlsreplay.Client(group="x25519") as client:
        (tmp_path / "good").write_text(client.in_memory().exchange().hex())
    with server(lambda h: len(h.extensions.get(SHARES, b"")) > 1000) as (address, seen):
        result = call("bisect", address, BROWSER, tmp_path / "good")
    assert result.stdout.splitlines() == [
        "extension key_share: X25519MLKEM768 added",
        "extension supported_groups: X25519MLKEM768 added",
    ]
    assert all(
        b"\x11\xec" in h.extensions[GROUPS] for h in seen if len(h.extensions[SHARES]) > 1000
    )


@pytest.mark.thorough
@pytest.mark.parametrize(
    "failure",
    [b"", FLIGHT[:200], b"HTTP/1.1 400\r\n", None],
    ids=["close", "after its hello", "HTTP", "hang"],
)
def test_other_ways_to_fail(failure):
    minds, expected = CAUSES["one extension"]
    timeout = "0.5" if failure is None else "10"
    assert bisect(minds, "--timeout", timeout, failure=failure)[1] == expected


def test_the_smallest_conversation_is_saved_and_diff_leads_with_the_hellos(tmp_path):
    good, out = TRANSCRIPTS / "tls12-ecdhe-chacha20.txt", tmp_path / "out.txt"
    assert bisect(CAUSES["one extension"][0], good, "-o", out)[0].returncode == 0
    assert tlsreplay.verify(tlsreplay.load(out)).alert == ("server", "handshake_failure")
    first, second, *_ = call("diff", good, out).stdout.splitlines()
    assert first == "ClientHello: extension signed_certificate_timestamp added"
    assert not second.startswith("ClientHello")


def test_a_capture_with_starttls(tmp_path):
    (tmp_path / "bad").write_bytes(c.pcap(c.packets([*c.SMTP, ("client", HELLO)])))
    minds, expected = CAUSES["one extension"]
    assert bisect(minds, bad=tmp_path / "bad", prelude=c.SMTP)[1] == expected


@pytest.mark.parametrize(
    ("minds", "reason"),
    [
        (lambda h: False, "behave alike"),
        (lambda h: True, "behave alike"),
        (lambda h: SCT not in h.extensions, "the good hello does not work"),
        (lambda h, turn=itertools.count(): next(turn) % 2 == 0, "unsteady"),  # noqa: B008
    ],
    ids=["works", "fails", "the other way round", "every other time"],
)
def test_no_cause_is_named_without_a_steady_difference(minds, reason):
    result, changes, connections = bisect(minds)
    assert (result.returncode, changes, reason in result.stderr) == (3, [], True)
    assert connections < 12


def test_a_name_that_the_built_in_client_would_not_send():
    assert list(built_in_hellos(b"\xff\0 " * 100))


def test_the_limit_on_connections(monkeypatch):
    monkeypatch.setattr(limits, "BISECT_CONNECTIONS", 9)
    result, changes, connections = bisect(CAUSES["two fields"][0])
    assert (result.returncode, changes, connections) == (3, [], 9)


def test_a_remote_server_needs_leave(monkeypatch):
    monkeypatch.setattr("tlsreplay.addresses.is_loopback", lambda host: False)
    with server(lambda h: True) as (address, seen):
        result = call("bisect", address, BROWSER)
    assert (result.returncode, "--allow-remote" in result.stderr, seen) == (2, True, [])


def test_a_real_server_that_wants_tls13(tmp_path):
    with tlsreplay.Client(tls="1.2", cipher="TLS_RSA_WITH_AES_128_CBC_SHA") as client:
        (tmp_path / "bad").write_bytes(client.in_memory().exchange())
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        context.load_cert_chain(client.peer_cert_file)
    context.minimum_version = ssl.TLSVersion.TLSv1_3

    def serve():
        with suppress(OSError):
            while True:
                sock = listener.accept()[0]
                with sock, suppress(OSError):
                    context.wrap_socket(sock, server_side=True).close()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, daemon=True).start()
        result = call("bisect", f"127.0.0.1:{listener.getsockname()[1]}", tmp_path / "bad")
        listener.shutdown(socket.SHUT_RDWR)
    assert result.stdout == "extension supported_versions removed (TLSv1.3, TLSv1.2)\n"


def test_all_the_changes_give_the_bad_hello_and_none_the_good():
    paths = [BROWSER, *sorted(TRANSCRIPTS.glob("tls*.txt"))]
    hellos = [read_opening(str(path), print).hello for path in paths]
    for path, good, bad in zip(paths[1:], hellos, hellos[1:], strict=False):
        difference = Difference(good, bad)
        assert records_of(difference.mixture([])) == records_of(good)
        assert records_of(difference.mixture(difference.changes)) == records_of(bad)
        assert records_of(bad) in tlsreplay.load(path).stream("client")
