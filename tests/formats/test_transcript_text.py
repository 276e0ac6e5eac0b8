"""A transcript as people save it gives the clean file's flows; a damaged one names its cause."""

import gzip
import random
import re

import pytest

import tlsreplay
from tests.support import TRANSCRIPTS, corpus, run
from tlsreplay.errors import FormatError
from tlsreplay.formats.transcript import Flow, Transcript

# Rows whose ASCII column could be mistaken for something else, and last rows of awkward sizes.
TRICKY = [
    b"|a|b# c  d |  ||",
    b"16 03 01 00 aa b",
    b"00000010  16 03 ",
    b">>> Flow 2 (x) #",
    b"                ",
    bytes(64),
    b"<<<<<<< HEAD ```",
]
SAMPLE = Transcript(
    [
        Flow("client", b"\x16\x03" + bytes(range(254))),
        Flow("server", b"".join(TRICKY) + b"ab"),
        Flow("client", b"#"),
        Flow("server", b"|12345678"),
        Flow("client", bytes(48)),
        Flow("server", bytes(range(200, 220))),
    ]
)
TEXT = tlsreplay.dumps(SAMPLE)
LINES = TEXT.splitlines(keepends=True)


def each_line(change):
    return lambda text: "".join(change(line) + "\n" for line in text.splitlines())


def each_row(change):
    return each_line(lambda line: line if line.startswith(">>>") else change(line))


def numbered(form):
    return lambda text: "".join(
        form.format(n) + line for n, line in enumerate(text.splitlines(keepends=True), 1)
    )


def dumped_by(rows):
    """Each flow again, as another program dumps it."""

    def convert(text):
        headers = [line for line in text.splitlines(keepends=True) if line.startswith(">>>")]
        flows = tlsreplay.loads(text).flows
        return "".join(h + "".join(rows(flow.data)) for h, flow in zip(headers, flows, strict=True))

    return convert


def rows_of(data):
    for at in range(0, len(data), 16):
        row = data[at : at + 16]
        yield at, row, "".join(chr(byte) if 32 <= byte < 127 else "." for byte in row)


def hexdump_c(data):
    above, starred = None, False
    for at, row, letters in rows_of(data):
        if row != above:
            yield f"{at:08x}  {row[:8].hex(' '):25}{row[8:].hex(' '):25}|{letters}|\n"
        elif not starred:
            yield "*\n"
        above, starred = row, row == above
    yield f"{len(data):08x}\n"


def xxd(data):
    return (f"{at:08x}: {row.hex(' ', -2):41}{letters}\n" for at, row, letters in rows_of(data))


def wireshark(data):
    for at, row, letters in rows_of(data):
        digits = f"{row[:8].hex(' '):25}{row[8:].hex(' '):26}"
        yield f"{at:08X}  {digits}{letters[:8]} {letters[8:]}\n"


def boringssl(text):
    text = re.sub(r"Flow ([3-9])", lambda found: f"Flow {int(found[1]) + 2}", text)
    annotations = '>>> Flow 3 "Timeout"\n>>> Flow 4 "Dropped"\n' + LINES[1] + LINES[2]
    text = text.replace(">>> Flow 5 ", annotations + ">>> Flow 5 ")
    return ">>> runner is client, shim is server\n" + text


SAVED = {
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "CR": lambda text: text.replace("\n", "\r"),
    "CRLF twice over": lambda text: text.replace("\n", "\r\r\n"),
    "BOM": lambda text: "\ufeff" + text,
    "BOM below a title": lambda text: "title\n\ufeff" + text,
    "no final newline": lambda text: text[:-1],
    "Ctrl-Z": lambda text: text + "\x1a",
    "blank lines": lambda text: "\n" + text.replace("\n", "\n \n"),
    "blank lines between flows": lambda text: text.replace("\n>>>", "\n\n>>>"),
    "comments": each_line(lambda line: f"# 00000000  ff ff ff ff\n{line}"),
    "comments after lines": each_line(lambda line: f"{line}  # 00000000 ff ff ff ff |"),
    "title": lambda text: "Résumé\n=======\n20240101 12 runs\n>>>>>>>>>> log\n" + text,
    "trailing spaces": each_line(lambda line: line + " \t "),
    "collapsed spaces": lambda text: re.sub(" +", " ", text),
    "doubled spaces": lambda text: text.replace(" ", "  "),
    "tabs": lambda text: re.sub(" +", "\t", text),
    "no-break spaces": lambda text: text.replace(" ", "\xa0"),
    "zero-width spaces": each_line(lambda line: "\u200b" + line),
    "colours": each_line(lambda line: f"\x1b[1;32m{line}\x1b[0m"),
    "indented": each_line(lambda line: "    " + line),
    "indented rows": each_row(lambda line: "\t" + line),
    "upper case": str.upper,
    "upper-case hex": each_row(lambda line: line[:60].upper() + line[60:]),
    "no ASCII column": each_row(lambda line: line[:60]),
    "no ASCII column or final newline": lambda text: each_row(lambda r: r[:60])(text).rstrip(),
    "wrapped at the ASCII column": each_row(lambda line: f"{line[:60]}\n{line[60:]}"),
    "hexdump -C": dumped_by(hexdump_c),
    "hexdump -C, no final newline": lambda text: dumped_by(hexdump_c)(text)[:-1],
    "xxd": dumped_by(xxd),
    "Wireshark": dumped_by(wireshark),
    "BoringSSL": boringssl,
    "unnumbered annotation": lambda text: text.replace(LINES[3], '>>> Flow 2 "x"\n' + LINES[3]),
    "Markdown": lambda text: f"It fails:\n\n```text\n{text}```\n\nAny idea?\n",
    "two code blocks": lambda text: (
        "```\n" + text.replace(">>> Flow 3", "```\nso\n```\n>>> Flow 3")
    ),
    "quoted": lambda text: "You wrote:\n" + each_line(lambda line: "> " + line)(text) + ">\n",
    "quoted twice, tightly": each_line(lambda line: ">>" + line),
    "a diff that adds it": lambda text: "+++ b/f\n@@ -0,0 +1,9 @@\n" + numbered("+")(text),
    "in a source comment": each_line(lambda line: "\t// " + line),
    "go test": lambda text: "    a_test.go:12: " + text.replace("\n", "\n        "),
    "CI log": numbered("2024-05-01T10:00:{:02}.123Z "),
    "cat -n": numbered("{:6}\t"),
}


@pytest.mark.parametrize("form", SAVED)
def test_saved_forms_give_the_clean_flows(form):
    read = tlsreplay.loads(SAVED[form](TEXT).encode())
    assert tlsreplay.dumps(read) == TEXT
    assert read.notes == ()


@pytest.mark.parametrize("form", SAVED)
def test_saved_forms_point_at_their_own_lines(form):
    text = SAVED[form](TEXT)
    lines = re.split(r"\r\n|\r|\n", text)
    flow = tlsreplay.loads(text).flows[0]
    for offset in 0, 17, 255:
        assert f"{offset // 16 * 16:08x}" in lines[flow.line_of(offset) - 1].lower()


@pytest.mark.parametrize("form", SAVED)
def test_saved_forms_never_hide_a_changed_line(form):
    """Damage to one character of a row's hex is refused, wherever that row stands."""
    lines = re.split(r"(?<=[\r\n])", SAVED[form](TEXT))
    last = max(n for n, line in enumerate(lines) if "d8" in line.lower())
    lines[last] = re.sub("(?i)d8", "dx", lines[last])
    with pytest.raises(FormatError, match=r"(?i)'dx.*is not a hex byte"):
        tlsreplay.loads("".join(lines))


def test_rows_under_a_star_point_at_the_star():
    text = dumped_by(hexdump_c)(TEXT)
    flow = tlsreplay.loads(text).flows[4]
    assert [text.splitlines()[flow.line_of(at) - 1][:8] for at in (0, 16, 47)] == [
        "00000000",
        "*",
        "*",
    ]


def test_a_title_may_be_in_any_encoding():
    assert tlsreplay.loads("Résumé\n".encode("cp1252") + TEXT.encode()) == SAMPLE


def test_the_command_gives_the_clean_result_for_every_form(tmp_path):
    clean = TRANSCRIPTS / "tls13-aes128-gcm.txt"
    for number, change in enumerate(SAVED.values()):
        (tmp_path / str(number)).write_bytes(change(clean.read_text()).encode())
    result = run("verify", tmp_path, "--keylog", f"{clean}.keylog")
    assert f"{len(SAVED)} verified" in result.stdout
    assert result.returncode == 0


def replaced(number, *lines):
    return "".join([*LINES[: number - 1], *lines, *LINES[number:]])


def test_oddities_are_notes_and_the_hex_counts():
    text = replaced(3, LINES[2].replace("0e 0f", "41 41")).replace("Flow 6", "Flow 8")
    text = text.replace(">>> Flow 8", ">>> Flow 6 (client to server)\n>>> Flow 8")
    read = tlsreplay.loads(text)
    assert read.flows[0].data[16:18] == b"AA"
    assert read.notes == (
        (3, "the ASCII column does not match the hex, which counts"),
        (len(LINES) - 2, "flow 6 has no rows; they may be lost"),
        (len(LINES) - 1, "this flow is numbered 8, not 7"),
    )


END = len(LINES)
CAPTURE = "packet capture; `tlsreplay import`"
DAMAGED = {
    "empty": ("", None, "empty"),
    "only space": (" \n\n", None, "empty"),
    "prose": ("hello\n", None, "not a transcript"),
    "lost row": (replaced(4), 4, "a row is missing"),
    "lost first row": (replaced(2), 2, "first rows are missing"),
    "lost header": (replaced(18), 18, "a flow header is missing"),
    "lost first header": (replaced(1), 1, "excerpt"),
    "quoted excerpt": ("see\n> " + LINES[5], 2, "excerpt"),
    "repeated row": (replaced(4, LINES[3], LINES[3]), 5, "a row is repeated"),
    "repeated last row": (TEXT + LINES[-1], END + 1, "a row is repeated"),
    "two in one file": (TEXT + TEXT, END + 1, "a second transcript starts here"),
    "lost byte": (replaced(3, LINES[2].replace("0e ", "")), 4, "the row above has lost bytes"),
    "extra byte": (replaced(3, LINES[2].replace("0e ", "0e 0e ")), 3, "holds 17 bytes"),
    "lost digit": (replaced(3, LINES[2].replace("0e ", "e ")), 3, "'e' is not a hex byte"),
    "damaged last offset": (replaced(END, LINES[-1][1:]), END, "neither a flow header nor"),
    "joined rows": ("".join(LINES[:-1])[:-1] + " " + LINES[-1], END - 1, "joined"),
    "joined header": (
        TEXT.replace("3 (client to server)\n", "3 (client to server) "),
        30,
        "joined",
    ),
    "bad header": (TEXT.replace("2 (server to client)", "2 (server)"), 18, "bad flow header"),
    "stray text": (replaced(4, "oops\n", LINES[3]), 4, "'oops'"),
    "conflict": (replaced(4, "<<<<<<< HEAD\n", LINES[3]), 4, "merge conflict"),
    "conflict at the top": ("<<<<<<< HEAD\r\n" + TEXT, 1, "merge conflict"),
    "half-resolved conflict": (replaced(4, "=======\n", LINES[3]), 4, "merge conflict"),
    "end of a conflict": (TEXT + ">>>>>>> topic\n", END + 1, "merge conflict"),
    "diff": (replaced(4, "-" + LINES[3], "+" + LINES[3]), 4, "this is a diff"),
    "cut after a header": ("".join(LINES[:18]), 18, "cut short"),
    "star at the end": (replaced(17, "*\n"), 17, "no offset after it"),
    "star that does not fit": (replaced(4, "*\n", "00000021 00\n"), 5, "does not fit"),
    "UTF-16": (TEXT.encode("utf-16"), None, "UTF-16"),
    "UTF-16 with no BOM": (TEXT.encode("utf-16-be"), None, "UTF-16"),
    "UTF-32": (TEXT.encode("utf-32"), None, "UTF-32"),
    "LFS": ("version https://git-lfs.github.com/spec/v1\nsize 12\n", None, "git lfs pull"),
    "pcap": (bytes.fromhex("d4c3b2a1 02000400"), None, CAPTURE),
    "pcapng": (bytes.fromhex("0a0d0d0a 1c000000 4d3c2b1a"), None, CAPTURE),
    "gzip": (gzip.compress(TEXT.encode()), None, "gzipped"),
    "raw bytes": (SAMPLE.flows[0].data, None, "raw TLS bytes"),
    "key log": (f"CLIENT_RANDOM {'00' * 32} {'11' * 48}\n", None, "this is a key log"),
}


@pytest.mark.parametrize("damage", DAMAGED)
def test_damage_is_refused_with_its_cause_and_line(damage):
    text, line, cause = DAMAGED[damage]
    with pytest.raises(FormatError) as caught:
        tlsreplay.loads(text)
    assert cause in caught.value.reason
    assert caught.value.line == line


def test_a_cut_inside_a_line_is_named():
    """Except in the very first row, which shows nothing of how rows should look."""
    for size in range(len(LINES[0] + LINES[1]), len(TEXT)):
        if "\n" in TEXT[size - 1 : size + 1] or TEXT[:size].rstrip()[-1] == "|":
            continue  # whole rows: it takes the TLS records to tell
        with pytest.raises(FormatError, match="cut short") as caught:
            tlsreplay.loads(TEXT[:size])
        assert caught.value.line == TEXT.count("\n", 0, size) + 1


def test_the_command_names_the_file_and_line(tmp_path):
    (tmp_path / "flow.txt").write_text(replaced(4))
    result = run("verify", "flow.txt", cwd=tmp_path)
    assert result.returncode == 1
    assert re.search(r"flow\.txt:4: .*a row is missing", result.stdout)


def test_bulk_and_line_by_line_reading_agree_on_random_flows():
    rng = random.Random(1)
    for size in [*range(1, 50), 32767, 32768, 32769]:
        data = bytes(rng.choices(b"| #0af\0\xff", k=size))
        transcript = Transcript([Flow("server", data), Flow("client", rng.randbytes(size))])
        text = tlsreplay.dumps(transcript)
        for form in str, SAVED["indented"], SAVED["xxd"], SAVED["collapsed spaces"]:
            read = tlsreplay.loads(form(text))
            assert (read, read.notes) == (transcript, ())
            assert read.flows[1].line_of(size - 1) == text.count("\n")


@pytest.mark.parametrize("folder", ["utls", "go-2014", "insecure-tls", "zcrypto-mlkem"])
def test_files_that_go_wrote_are_written_again_byte_for_byte(folder):
    texts = [text for path in corpus(folder).iterdir() if (text := path.read_text())]
    assert texts
    for text in texts:
        assert tlsreplay.dumps(tlsreplay.loads(text)) == text
