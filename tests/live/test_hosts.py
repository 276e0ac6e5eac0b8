"""`serve --hosts`, as clients in other processes and languages meet it."""

import json
import os
import re
import signal
import socket
import ssl
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from tests.support import COMMAND, ROOT, call, program
from tests.support.programs import DEADLINE, finished, read_until, started
from tlsreplay import limits
from tlsreplay.double.connection import converse
from tlsreplay.double.factory import make_factory
from tlsreplay.double.hosts import Hosts
from tlsreplay.pki.flaws import FLAWS

NODE = """
const [port, ca, ...names] = process.argv.slice(1);
const get = (servername) => new Promise((done) => require("https")
  .get({host: "127.0.0.1", port, servername, ca: require("fs").readFileSync(ca)},
       (response) => done(response.resume().statusCode))
  .on("error", (error) => done(error.code)));
Promise.all(names.map(get)).then((answers) => console.log(JSON.stringify(answers)));
"""


@contextmanager
def serving(folder, *options):
    """The port, and a list that has the server's lines once the block has ended."""
    command = *COMMAND, "serve", "--hosts", "--json", "--ca-out", folder / "ca.pem", *options
    with started(*command) as child:
        lines = []
        yield int(json.loads(read_until(child, "\n"))["listening"].rpartition(":")[2]), lines
        child.send_signal(signal.SIGTERM)
        lines += map(json.loads, finished(child)[1].splitlines())


def test_one_port_serves_each_host_while_a_client_keeps_it_waiting(tmp_path):
    (tmp_path / "hosts.toml").write_text('[forged]\nfaults = "corrupt:CertificateVerify"\n')
    answers = {
        "good.localhost": "TLSv1.3",
        "localhost": "TLSv1.3",
        "TLS12.example.com": "TLSv1.2",
        "intermediate.localhost": "TLSv1.3",
        "expired.localhost": "certificate has expired",
        "wrong.host.badssl.com": "Hostname mismatch",
        "self-signed.localhost": "self-signed certificate",
        "client-auth.localhost": "CERTIFICATE_REQUIRED",
        "forged.localhost": "BAD_SIGNATURE",
        "expierd.localhost": "UNRECOGNIZED_NAME",
    }

    def visit(name):
        context = ssl.create_default_context(cafile=tmp_path / "ca.pem")
        try:
            with (
                socket.create_connection(("127.0.0.1", port), DEADLINE) as raw,
                context.wrap_socket(raw, server_hostname=name) as tls,
            ):
                tls.sendall(b"GET / HTTP/1.0\r\n\r\n")
                return tls.version() if tls.recv(100).startswith(b"HTTP/1.1 200") else "no answer"
        except ssl.SSLError as error:
            return str(error)

    with (
        serving(tmp_path, "--hosts-file", tmp_path / "hosts.toml") as (port, lines),
        socket.create_connection(("127.0.0.1", port)) as slow,
        ThreadPoolExecutor(4) as pool,
    ):
        slow.sendall(b"\x16\3\1")
        for expected, answer in zip(answers.values(), pool.map(visit, answers), strict=True):
            assert expected in answer
    by_host = {line["host"] and line["host"].lower(): line for line in lines}
    assert by_host.keys() == {None, *map(str.lower, answers)}
    expired = by_host["expired.localhost"]
    assert (expired["label"], expired["reaction"]) == ("expired", "refused")
    assert "did you mean expired?" in by_host["expierd.localhost"]["problem"]


@pytest.mark.thorough
def test_curl_and_node(tmp_path):
    curl, node, ca = program("curl"), program("node"), tmp_path / "ca.pem"
    names = [f"{label}.localhost" for label in ("good", "tls12", "expired", "wrong-host")]
    with serving(tmp_path) as (port, lines):
        local = "--noproxy", "*", "--connect-to", f"::127.0.0.1:{port}"
        commands = ([curl, "-s", *local, "--cacert", ca, f"https://{name}/"] for name in names)
        done = [subprocess.run(each, capture_output=True, timeout=DEADLINE) for each in commands]
        printed = subprocess.check_output(
            [node, "-e", NODE, str(port), ca, *names], timeout=DEADLINE
        )
    assert [(each.returncode, each.stdout) for each in done] == 2 * [(0, b"ok\n")] + 2 * [(60, b"")]
    assert json.loads(printed) == [200, 200, "CERT_HAS_EXPIRED", "ERR_TLS_CERT_ALTNAME_INVALID"]
    assert sorted(line["host"] for line in lines) == sorted(2 * names)


@pytest.fixture(scope="module")
def hosts():
    return Hosts({"seed": "hosts"})


def meet(hosts, name, **options):
    client = make_factory("client", None, sni=name, **options)
    return converse(client.connection(), hosts.connection(name))[1]


@pytest.mark.parametrize("kind", sorted(FLAWS.keys() - {"wrong-curve"}))
def test_each_certificate_fault_is_a_host(hosts, kind):
    asking = {"faults": "add-extension:ClientHello:status_request=0100000000"}
    met = meet(hosts, f"{kind}.localhost", **asking if kind.startswith("status-") else {})
    assert met.applied_faults == [f"cert:{kind}"]


def test_each_host_of_badssl_com_is_one(hosts):
    page = (ROOT / "tests" / "live" / "badssl.md").read_text()
    tables = "".join(re.findall(r"\| Host \| Options .*?\n\n", page, re.DOTALL))
    rows = re.findall(r"^\| (.+?) \| `(.+?)` \|", tables, re.MULTILINE)
    assert len(rows) > 20
    for names, options in rows:
        words = [
            word.removeprefix("--").replace("-", "_") if word[0] == "-" else word
            for word in options.split()
        ]
        given = dict(zip(words[::2], [*words[1::2], True], strict=False))
        offer = {
            key: given[key] for key in given.keys() & {"tls", "cipher", "group", "client_auth"}
        }
        for name in names.split(", "):
            result = meet(hosts, f"{name}.badssl.com", **offer)
            assert result.report.outcome == "completed", name
            assert result.applied_faults == [given[key] for key in given.keys() & {"fault"}]


def test_a_session_of_a_healthy_host_does_not_get_past_a_faulty_one(hosts):
    client = make_factory("client", None, resume=True)
    names = "good.localhost", "good.localhost", "expired.localhost"
    results = [converse(client.connection(), hosts.connection(name))[1] for name in names]
    assert [result.resumed for result in results] == [False, True, False]


def test_the_number_of_names_is_limited(hosts, monkeypatch):
    monkeypatch.setattr(limits, "HOST_NAMES", 1)
    assert meet(hosts, "good.localhost").ok
    assert "over the limit of 1 names" in meet(hosts, "good.example").problem


def test_a_host_can_play_a_transcript(tmp_path):
    assert call("record", tmp_path / "a.txt", "--tls", "1.2", "--alpn", "h2").returncode == 0
    (tmp_path / "hosts.toml").write_text('old = { transcript = "a.txt" }')
    result = meet(Hosts({}, os.fspath(tmp_path / "hosts.toml")), "old.localhost", alpn="h2")
    assert (result.ok, result.version, result.alpn) == (True, "TLSv1.2", "h2")


@pytest.mark.parametrize(
    ("text", "options", "error"),
    [
        (
            '[a]\n\n[b]\nciphers = "x"',
            (),
            "hosts.toml:4: unknown key b.ciphers; did you mean cipher?",
        ),
        ('[a]\nfaults = "nonsense"', (), "hosts.toml:2: a.faults: "),
        ('[a]\nseed = "x"', (), "unknown key a.seed"),
        ('["a.localhost"]', (), "not the first label of a name"),
        ("a = 1", (), "a must be a table"),
        ("[a", (), "not TOML"),
        ("", (), "it has no hosts"),
        ('[a]\ntls = "1.3"\ncipher = "RC4-SHA"', (), "host a: no handshake fits"),
        ("[a]", ("--dtls", "1.2"), "--hosts does not go with --dtls"),
        ("[a]", ("flow.txt",), "--hosts plays no FILE"),
    ],
)
def test_mistakes_are_named_before_it_listens(tmp_path, text, options, error):
    (tmp_path / "hosts.toml").write_text(text)
    result = call("serve", "--hosts-file", "hosts.toml", *options, cwd=tmp_path)
    assert (result.returncode, result.stdout) == (2, "") and error in result.stderr
