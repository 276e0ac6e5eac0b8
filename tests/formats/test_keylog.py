import pytest

from tests.support import TRANSCRIPTS, run
from tlsreplay.errors import FormatError, UsageError
from tlsreplay.formats.keylog import KeyLogEntry, format_keylog, parse_keylog, parse_psk

RANDOM = bytes(range(160, 192))
ENTRIES = [
    KeyLogEntry("CLIENT_RANDOM", RANDOM, b"\xaa" * 48),
    KeyLogEntry("CLIENT_RANDOM", RANDOM, b"\xbb" * 48),  # Go's tests reuse a random
    KeyLogEntry("RSA", RANDOM[:8], b"\xcc" * 48),
    KeyLogEntry("SERVER_HANDSHAKE_TRAFFIC_SECRET", RANDOM, b"\xdd" * 32),
    KeyLogEntry("CLIENT_TRAFFIC_SECRET_0", RANDOM, b"\xee" * 48),
]
TEXT = "".join(f"{label} {random.hex()} {secret.hex()}\n" for label, random, secret in ENTRIES)
LINES = TEXT.splitlines(keepends=True)


def before_each(margin):
    return "".join(margin + line for line in LINES)


SAVED = {
    "clean": TEXT,
    "CRLF": TEXT.replace("\n", "\r\n"),
    "CR": TEXT.replace("\n", "\r"),
    "BOM on each part": before_each("\ufeff"),
    "no final newline": TEXT[:-1],
    "blank lines and comments": before_each("\n# CLIENT_RANDOM 00\n"),
    "comments after lines": TEXT.replace("\n", " # seen\n"),
    "titles": "RSA keys of the run\nLABEL CLIENT_RANDOM SECRET\n" + TEXT,
    "spaces": TEXT.replace(" ", "  \t").replace("\n", " \n  "),
    "no-break spaces": TEXT.replace(" ", "\xa0"),
    "upper case": TEXT.upper(),
    "lower case": TEXT.lower(),
    "Markdown": f"```\n{TEXT}```\n",
    "quoted": before_each("> "),
    "a diff": before_each("+"),
    "a log": before_each("12:00:01 keylog_test.go:9: "),
    "other labels": f"ECH_CONFIG {RANDOM.hex()} 00\nRSA Session-ID:00 Master-Key:11\n" + TEXT,
}


@pytest.mark.parametrize("form", SAVED)
def test_saved_forms_give_every_entry(form):
    assert parse_keylog(SAVED[form].encode()) == ENTRIES


@pytest.mark.parametrize("text", ["", "# SSL/TLS secrets log file\n", "RSA Session-ID:00\n"])
def test_a_log_may_have_no_entries(text):
    assert parse_keylog(text.encode()) == []


@pytest.mark.parametrize(
    ("data", "line", "cause"),
    [
        (TEXT[:-2], 5, "cut or damaged"),
        (TEXT[:-3], 5, "a secret of 47 bytes"),
        (TEXT + "CLIENT_RANDOM", 6, "cut or damaged"),
        (TEXT.replace("a0a1", "a0", 1), 1, "a client random of 31 bytes"),
        (TEXT.replace("cc", "cx", 1), 3, "two values in hex"),
        (TEXT.replace("\n", "", 1), 1, "cut or damaged"),
        (TEXT.replace(" ", "\n"), 1, "cut or damaged"),
        (before_each("> ")[:-3], 5, "a secret of 47 bytes"),
        (LINES[0] + "<<<<<<< HEAD\n" + LINES[1], 2, "merge conflict"),
        ("# notes\n>>> Flow 1 (client to server)\n", 2, "not a key log"),
        (TEXT.encode("utf-16"), None, "UTF-16"),
        ("version https://git-lfs.github.com/spec/v1\n", None, "Git LFS"),
    ],
    ids=lambda value: str(value)[-20:],
)
def test_damage_is_refused_with_its_cause_and_line(data, line, cause):
    with pytest.raises(FormatError) as caught:
        parse_keylog(data if isinstance(data, bytes) else data.encode(), "keys")
    assert cause in caught.value.reason
    assert (caught.value.path, caught.value.line) == ("keys", line)
    assert "aaaa" not in str(caught.value)  # an error never shows a secret


def test_writing_keeps_the_order_and_drops_repeats():
    assert format_keylog(ENTRIES + ENTRIES) == TEXT


def test_the_command_blames_the_key_log(tmp_path):
    (tmp_path / "flow").write_bytes((TRANSCRIPTS / "tls12-rsa-aes-gcm.txt").read_bytes())
    (tmp_path / "flow.keylog").write_text(TEXT[:-3])
    beside = run("verify", "flow", cwd=tmp_path)
    assert (beside.returncode, "flow.keylog:5: " in beside.stdout) == (1, True)
    named = run("verify", "flow", "--keylog", "flow.keylog", cwd=tmp_path)
    assert (named.returncode, "flow.keylog:5: " in named.stderr) == (2, True)


def test_a_psk_identity_may_hold_colons():
    assert parse_psk("urn:a:0aFF") == ("urn:a", b"\x0a\xff")


@pytest.mark.parametrize("text", ["0a0b", ":0a", "name:", "name:0", "name:xy"])
def test_a_bad_psk_says_how_to_write_one(text):
    with pytest.raises(UsageError, match="IDENTITY:HEX"):
        parse_psk(text)
