"""Seeded recordings of every suite, group and signature scheme. As a script, it writes them."""

import sys
from pathlib import Path

from tests.support.programs import invoke
from tlsreplay.crypto import groups
from tlsreplay.crypto.signatures import scheme_of
from tlsreplay.crypto.suites import usable_suites
from tlsreplay.wire.registry import GROUPS, SIGNATURE_SCHEMES

SUITES = {suite.name: suite for suite in usable_suites()}
GROUP_CODES = {name: code for code, name in GROUPS.names.items() if groups.is_supported(code)}
SCHEME_CODES = {
    name: code
    for code, name in SIGNATURE_SCHEMES.names.items()
    if scheme_of(code) and scheme_of(code).key_kind != "DSA" and not name.endswith("_legacy")
}
OPTIONS = (
    {name: ["--cipher", name, *["--psk", "id:0123"] * s.psk] for name, s in SUITES.items()}
    | {name: ["--group", name] for name in GROUP_CODES}
    | {name: ["--sigalg", name, "--client-auth"] for name in SCHEME_CODES}
)


def record_all(folder, names=OPTIONS):
    for name in names:
        code, output = invoke("record", folder / name, "--seed", name, *OPTIONS[name])
        assert code == 0, output


if __name__ == "__main__":
    # In another order, so that no recording can lean on the one before.
    record_all(Path(sys.argv[1]), reversed(OPTIONS))
