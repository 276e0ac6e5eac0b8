"""The examples of recipes.md, faults.md and python.md, run straight from the pages."""

import os
import re
import shlex
import ssl
import subprocess
import sys
from pathlib import Path

import pytest

import tlsreplay
from tests.support import ROOT, TRANSCRIPTS, call, program
from tests.support.peers import python, tlslite
from tests.support.peers.common import REPLY, Setup
from tests.support.programs import DEADLINE, finished, listening
from tests.support.ssl_peer import ssl_client
from tlsreplay.report.ladder import ladder

PAGES = {
    name: (ROOT / "docs" / f"{name}.md").read_text() for name in ("recipes", "faults", "python")
}


def rows(heading):
    """Those of the table of badssl.com's hosts that has this last column."""
    page = (ROOT / "tests" / "live" / "badssl.md").read_text()
    table = page.split(f"| {heading} |\n|---|---|---|\n")[1].split("\n\n")[0]
    found = [re.fullmatch(r"\| (.+?) \| `(.*)` \| `(.*)` \|", row) for row in table.splitlines()]
    return [pytest.param(shlex.split(row[2]), row[3], id=row[1]) for row in found]


def import_the_pasted_log(folder):
    log = (ROOT / "tests" / "captures" / "logs" / "debug-3.5.log").read_text()
    (folder / "bug.log").write_text(f"It works with OpenSSL:\n\n```\n{log}```\n")
    (command,) = re.findall(r"^\$ tlsreplay (import bug.*)", PAGES["recipes"], re.M)
    assert call(*command.split(), cwd=folder).returncode == 0


@pytest.mark.thorough
def test_the_test_of_a_pasted_log_passes_once_the_client_is_mended(pytester):
    import_the_pasted_log(pytester.path)
    (block,) = re.findall(r"```python\n([^`]*flows/bug.txt[^`]*)```", PAGES["recipes"])
    mended = block.replace("ECDHE+AESGCM", "DEFAULT")
    pytester.makepyfile(re.sub("@pytest.mark.xfail.*", "", mended))
    pytester.runpytest_subprocess(timeout=DEADLINE).assert_outcomes(passed=1)


@pytest.mark.thorough
def test_the_python_examples_pass(pytester):
    import_the_pasted_log(pytester.path)
    (pytester.path / "transcripts").symlink_to(TRANSCRIPTS)
    blocks = re.findall(r"^```python\n(.*?)^```", "".join(PAGES.values()), re.M | re.DOTALL)
    pytester.makepyfile(**{f"test_{number}": block for number, block in enumerate(blocks)})
    result = pytester.runpytest_subprocess("-W", "error", timeout=300)
    assert result.ret == 0
    assert all("def test_" in block for block in blocks)
    assert result.parseoutcomes()["passed"] >= len(blocks) > 10


SCRIPTS = re.findall(r"```sh\n([^`]*)```\n\n```text\n(.*?)```", "".join(PAGES.values()), re.DOTALL)


@pytest.mark.parametrize(("script", "shown"), SCRIPTS, ids=range(len(SCRIPTS)))
@pytest.mark.thorough
def test_the_shell_examples_print_what_is_shown(tmp_path, script, shown):
    folders = Path(sys.executable).parent, Path(program("curl")).parent, os.environ["PATH"]
    environment = os.environ | {"PATH": os.pathsep.join(map(str, folders)), "no_proxy": "*"}
    done = subprocess.run(
        ["sh", "-c", script], cwd=tmp_path, env=environment, capture_output=True, timeout=DEADLINE
    )
    assert done.stdout.decode() == shown, done.stderr


DEMANDED = {"cert:expired", "cert:wrong-host", "cert:self-signed", "cert:untrusted-root"}
DEMANDED |= {"cert:missing-intermediate", "cert:wrong-purpose"}


@pytest.mark.parametrize(
    ("options", "error"), rows("Python's `ssl` says") + rows("The client says")
)
@pytest.mark.thorough
def test_a_host_that_must_be_refused(tmp_path, options, error):
    files = "--ca-out", tmp_path / "ca", "--crl-out", tmp_path / "crl"
    with listening("serve", "--once", *files, *options) as (child, address):
        context = ssl.create_default_context(cafile=tmp_path / "ca")
        context.hostname_checks_common_name = False
        if "cert:revoked" in options:
            context.load_verify_locations(tmp_path / "crl")
            context.verify_flags |= ssl.VERIFY_CRL_CHECK_LEAF
        with pytest.raises(ssl.SSLError, match=rf"{error}(?! in)"):
            ssl_client(address, context)
        code, output = finished(child)
        # It exits 0 where the RFC demands the refusal, and 1 where that is the client's policy.
        assert code == (0 if DEMANDED & set(options) else 1), output


@pytest.mark.parametrize(("options", "shown"), rows("The conversation shows"))
@pytest.mark.thorough
def test_a_host_that_completes(tmp_path, options, shown):
    files = "--ca-out", tmp_path / "ca", "--record", tmp_path / "out"
    with listening("serve", "--once", "--send", REPLY.decode(), *files, *options) as (
        child,
        address,
    ):
        authenticates = "--client-auth" in options
        peer = python if authenticates else tlslite  # which alone has all that is old and weak
        peer.client(address, Setup(tmp_path / "ca", client_auth=authenticates))
        assert finished(child)[0] == 0
    assert shown in ladder(tlsreplay.verify(tlsreplay.load(tmp_path / "out")), detail=True)


def test_a_recorded_weak_prime_is_served_again():
    prime = 2**521 - 1

    def weakened(message):
        if message.name == "ServerKeyExchange":
            return message.replace(dh=message.dh.replace(p=prime.to_bytes(66), public=b"\4"))

    def parameters_sent_by(server):
        with tlsreplay.Client(tls="1.2") as client:
            server.in_memory().exchange(client.in_memory().exchange())
        result = server.wait()
        return result, next(e.message.dh for e in result.report.messages if "KeyEx" in e.name)

    with tlsreplay.Server(cipher="DHE-RSA-AES128-SHA", faults=weakened) as weak:
        recording = parameters_sent_by(weak)[0].transcript
    with tlsreplay.Server(recording) as again:
        _, sent = parameters_sent_by(again)
    assert (int.from_bytes(sent.p), sent.g) == (prime, b"\2") and sent.public != b"\4"
