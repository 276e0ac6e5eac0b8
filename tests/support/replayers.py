"""The programs of `tlsreplay replayer`, built as a user would, or with a check taken out."""

import json
import os
import subprocess
from functools import cache
from pathlib import Path

import pytest

from tests.support import PEERS, call, capabilities, program
from tests.support.peers.common import scratch

# A conda prefix with Mbed TLS 3.6. `.ci/run` makes one.
MBEDTLS = Path(os.environ.get("TLSREPLAY_MBEDTLS", f"{PEERS}-mbedtls"))
# The linker puts this in the place of the function with which the library compares Finished.
ALWAYS_EQUAL = "int __wrap_mbedtls_ct_memcmp(void) { return 0; }\n"
GO_FINISHED = "!hmac.Equal(expectedMAC, finished.verifyData)"


def mbedtls_prefix():
    program("cc")
    if not (MBEDTLS / "include" / "mbedtls").is_dir():
        pytest.skip("needs Mbed TLS; set TLSREPLAY_MBEDTLS")
    return MBEDTLS


def mbedtls(checks_finished=True):
    return _mbedtls(mbedtls_prefix(), checks_finished)


def go(checks_finished=True):
    return _go(capabilities.go(), checks_finished)


def command(binary, side):
    """For `check`."""
    connections = ["{connections}"] if side == "client" else []
    return [str(binary), side, "{port}", "{ca}", "{cert}", "{key}", *connections]


@cache
def _mbedtls(prefix, checks_finished):
    binary = Path(scratch().name, f"replay-mbedtls-{checks_finished}")
    source = call("replayer", "mbedtls").stdout + ("" if checks_finished else ALWAYS_EQUAL)
    flags = ["-Wall", "-Wextra", "-Werror", f"-I{prefix}/include"]
    flags += [] if checks_finished else ["-Wl,--wrap=mbedtls_ct_memcmp"]
    libraries = [prefix / "lib" / f"libmbed{name}.a" for name in ("tls", "x509", "crypto")]
    binary.with_suffix(".c").write_text(source)
    build = [program("cc"), binary.with_suffix(".c"), *flags, *libraries, "-o", binary]
    subprocess.run(build, check=True, timeout=900)
    return binary


@cache
def _go(go, checks_finished):
    binary, overlay = Path(scratch().name, f"replay-go-{checks_finished}"), {}
    binary.with_suffix(".go").write_text(call("replayer", "go").stdout)
    for side in () if checks_finished else ("client", "server"):
        original = capabilities.go_root() / "src/crypto/tls" / f"handshake_{side}_tls13.go"
        text = original.read_text().replace(GO_FINISHED, f"false && {GO_FINISHED}")
        text = text.replace(
            "!hmac.Equal(hs.clientFinished", "false && !hmac.Equal(hs.clientFinished"
        )
        (weakened := Path(scratch().name, original.name)).write_text(text)
        overlay[str(original)] = str(weakened)
    (listing := binary.with_suffix(".json")).write_text(json.dumps({"Replace": overlay}))
    build = [go, "build", "-trimpath", "-overlay", listing, "-o", binary, binary.with_suffix(".go")]
    subprocess.run(build, check=True, timeout=900)
    return binary
