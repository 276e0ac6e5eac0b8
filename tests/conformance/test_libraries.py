"""Mbed TLS and wolfSSL, which go on after some flaws and object only to what follows."""

from pathlib import Path

import pytest

from scripts import check_libraries
from tests.support import program

pytestmark = pytest.mark.thorough

ONLY = "tls13/*-hello/public-value*", "tls13/*-hello/message-decodes-long", "tls1[23]/*/finished"
ONLY += "tls1[23]/*/suite-version*", "tls13/*/certificate-dates-expired"

# Each answers with its whole flight, under keys that we do not have.
WENT_ON = {
    "mbedtls-server": "tls13/client-hello/message-decodes-long",
    "wolfssl-server": "tls13/client-hello/public-value-off-curve",
}


def build(name, folder):
    program("cc")
    has_library = {
        "mbedtls": (check_libraries.MBEDTLS / "include" / "mbedtls").is_dir(),
        "wolfssl": Path("/usr/include/wolfssl").is_dir(),
    }
    if not has_library[library := name.partition("-")[0]]:
        pytest.skip(f"needs {library}, with its headers")
    return check_libraries.command_of(name, folder)


@pytest.mark.parametrize("side", ["client", "server"])
@pytest.mark.parametrize("library", ["mbedtls", "wolfssl"])
def test_no_pass_has_a_peer_that_went_on(library, side, tmp_path):
    build(name := f"{library}-{side}", tmp_path)
    options = *(f"--only={glob}" for glob in ONLY), "--save", str(tmp_path / "saved")
    rows = check_libraries.check(name, tmp_path, *options)
    results = {row["scenario"]: row["result"] for row in rows}
    assert results["tls12/finished/finished"] == results["tls13/finished/finished"] == "pass"
    assert results.get(WENT_ON.get(name), "accepted") == "accepted"
    assert not {"hung", "crashed", "untested"} & set(results.values())
    assert list(check_libraries.doubts(side, rows, tmp_path / "saved")) == []

    # The second opinion can fail: it doubts what was accepted, if that is called a pass.
    forged = [row | {"result": "pass"} for row in rows if row["result"] == "accepted"]
    if side == "server":
        assert len(list(check_libraries.doubts(side, forged, tmp_path / "saved"))) == len(forged)
