"""Logs of real programs, in logs/. Each NAME.txt is the connection as its server recorded it."""

import base64
import random
import re
import subprocess
import textwrap
from pathlib import Path

import pytest

import tlsreplay
from tests.support import TRANSCRIPTS, call, corpus, program, run
from tests.support import capture_support as c
from tests.support.capabilities import openssl
from tlsreplay import limits
from tlsreplay.analysis.salvage import salvage
from tlsreplay.captures.logs.excerpts import runs_in
from tlsreplay.captures.logs.text import search_text
from tlsreplay.captures.secrets import KeyLogIndex
from tlsreplay.captures.selection import Selection

LOGS = Path(__file__).parent / "logs"
WIRE, MESSAGES = ["debug-3.5", "debug-1.0.2", "java-25"], ["msg-1.1.1", "curl-7.88"]
SIDES = ("client", "server")
PLAIN = tlsreplay.load(TRANSCRIPTS / "tls12-ecdhe-chacha20.txt")
CHUNKS = c.chunks_of(PLAIN)
HELLO = CHUNKS[0][1]


def log(name):
    return (LOGS / f"{name}.log").read_text()


def recorded(name):
    return tlsreplay.load(LOGS / f"{name}.txt")


def connections(text):
    found = []
    data = text.encode() if isinstance(text, str) else text
    search_text(data, "log", Selection(), KeyLogIndex(), lambda line, each: found.append(each))
    return found


def only(text):
    (found,) = connections(text)
    return found


def streams(chunks):
    return [b"".join(data for sender, data in chunks if sender == side) for side in SIDES]


def is_start_of(chunks, whole):
    pairs = zip(streams(c.chunks_of(whole)), streams(chunks), strict=True)
    return all(stream.startswith(start) for stream, start in pairs)


def rows(data, offset=0, form="{:04x} - {:47}   {}"):
    for at in range(0, len(data), 16):
        part = data[at : at + 16]
        digits = part.hex(" ")
        if " - " in form and len(part) >= 8:
            digits = f"{digits[:23]}-{digits[24:]}"
        text = "".join(chr(byte) if 32 <= byte < 127 else "." for byte in part)
        yield form.format(offset + at, digits, text) + "\n"


def debug(chunks, writer="client", name="0x55d0a0b0c0d0"):
    return "".join(
        f"{'write to' if sender == writer else 'read from'} {name} [0x55d0a0b0ffff]"
        f" ({len(data)} bytes => {len(data)} (0x{len(data):X}))\n{''.join(rows(data))}"
        for sender, data in chunks
    )


def each_record(chunks):
    for sender, data in chunks:
        while data:
            size = 5 + int.from_bytes(data[3:5])
            yield sender, data[:size]
            data = data[size:]


def java(chunks, thread="main"):
    return [
        f"javax.net.ssl|DEBUG|10|{thread}|2026-01-01 10:00:00.000 UTC|SSLSocket.java:1|"
        f"Raw {'write' if sender == 'client' else 'read'} (\n"
        f"{''.join(rows(data, form='  {:04X}: {:47}    {}'))})\n"
        for sender, data in each_record(chunks)
    ]


def follow_hex(chunks):
    ends, text = dict.fromkeys(SIDES, 0), ""
    for sender, data in chunks:
        indent = "    " if sender == "server" else ""
        text += "".join(rows(data, ends[sender], indent + "{:08X}  {:47}   {}"))
        ends[sender] += len(data)
    return text


def follow_raw(chunks):
    lines = (("\t" if sender == "server" else "") + data.hex() for sender, data in chunks)
    return "Follow: tcp,raw\nFilter: tcp.stream eq 0\n" + "\n".join(lines) + "\n=====\n"


def follow_yaml(chunks):
    return "peers:\n  - peer: 0\n  - peer: 1\npackets:\n" + "".join(
        f"  - packet: 1\n    peer: {SIDES.index(sender)}\n    data: !!binary |\n"
        + textwrap.indent(base64.encodebytes(data).decode(), " " * 6)
        for sender, data in chunks
    )


def each_line(change):
    return lambda text: "\n".join(change(n, line) for n, line in enumerate(text.split("\n"), 1))


PASTED = {
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "quoted": each_line(lambda n, line: f"> > {line}".rstrip()),
    "indented": each_line(lambda n, line: f"    {line}"),
    "CI": each_line(lambda n, line: f"test\t2026-01-02T16:03:{n % 60:02}.{n:07}Z {line}"),
    "numbered": each_line(lambda n, line: f"{n:6}\t{line}"),
    "coloured": each_line(lambda n, line: f"\x1b[32m{line}\x1b[0m"),
    "Markdown": lambda text: f"It fails at 16:03:01\n```\n{text}\n```\nThanks\n",
    "blank lines": lambda text: text.replace("\n", "\n\n"),
    "HTML": lambda text: text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;"),
}


@pytest.mark.parametrize("name", WIRE)
def test_wire_bytes_are_those_that_the_server_recorded(name):
    found = only(log(name))
    assert (streams(found.flows), found.remarks) == (streams(c.chunks_of(recorded(name))), [])


@pytest.mark.parametrize(
    ("name", "last"), [("msg-1.1.1", "ServerHello"), ("curl-7.88", "ClientKeyExchange")]
)
def test_of_messages_the_part_in_the_clear_is_kept(name, last):
    found = only(log(name))
    assert is_start_of(found.flows, recorded(name))
    assert [remark.level for remark in found.remarks] == ["unchecked"]
    report = tlsreplay.verify(tlsreplay.Transcript.from_chunks(found.flows))
    names = [entry.name for entry in report.messages if entry.name != "ChangeCipherSpec"]
    assert (report.status, names[-1]) == ("partial", last)


@pytest.mark.parametrize("name", MESSAGES)
def test_salvage_decodes_the_messages_that_were_encrypted(name):
    found = [item for excerpt in salvage(runs_in(log(name).encode())) for item in excerpt.found]
    assert [item.name for item in found].count("Finished") == 2
    assert all(item.fields for item in found if item.size) and not any(i.remark for i in found)


def test_salvage_gives_the_senders_and_lines_of_a_log_of_wire_bytes():
    lines = log("debug-3.5").split("\n")
    client, server, *_ = salvage(runs_in(log("debug-3.5").encode()))
    assert (client.run.sender, server.run.sender) == SIDES
    assert server.found[0].name == "ServerHello"
    assert lines[server.found[0].line - 1].startswith("0000 - 02 00")


@pytest.mark.parametrize("form", PASTED)
def test_pasted_logs_give_the_same_bytes(form):
    texts = [*map(log, WIRE + MESSAGES), follow_hex(CHUNKS), follow_raw(CHUNKS), HELLO.hex()]
    for text in (*texts, follow_yaml(CHUNKS)):
        assert only(PASTED[form](text)).flows == only(text).flows


@pytest.mark.parametrize("write", [debug, follow_hex, follow_raw, follow_yaml])
@pytest.mark.parametrize("prelude", [[], c.SMTP], ids=["TLS", "STARTTLS"])
def test_forms_of_wire_bytes(write, prelude):
    chunks = prelude + CHUNKS
    found = only(write(chunks))
    assert (found.flows, found.remarks) == (chunks, [])


def test_the_log_of_a_server():
    assert only(debug(CHUNKS, writer="server")).flows == CHUNKS


def test_offsets_tell_the_directions_where_indentation_is_lost():
    assert only(re.sub(r"(?m)^ +", "", follow_hex(CHUNKS))).flows == CHUNKS


def test_with_no_directions_only_the_handshake_is_imported():
    found = only("\n".join(data.hex() for _, data in CHUNKS))
    report = tlsreplay.verify(tlsreplay.Transcript.from_chunks(found.flows, PLAIN.keylog))
    assert is_start_of(found.flows, PLAIN) and (report.finished, report.data("client")) == (2, b"")
    assert "who sent" in found.remarks[0].text


HELLOS = {
    "raw": HELLO,
    "hex": HELLO.hex().upper(),
    "wrapped": textwrap.fill(HELLO.hex(), 75),
    "colons": textwrap.fill(HELLO.hex(":"), 60),
    "C": "char hello[] = {\n  "
    + "\n  ".join(textwrap.wrap(", ".join(f"{b:#04x}" for b in HELLO)))
    + "\n};",
    "Python": 'hello = b"' + "".join(f"\\x{byte:02x}" for byte in HELLO) + '"',
    "xxd": "".join(
        f"{n:08x}: {HELLO[n : n + 16].hex(' ', -2)}\n" for n in range(0, len(HELLO), 16)
    ),
    "no record": HELLO[5:].hex(),
    "raw, with no record": HELLO[5:],
}


@pytest.mark.parametrize("form", HELLOS)
def test_a_hello_alone(form):
    found = only(HELLOS[form])
    ((sender, data),) = found.flows
    assert (sender, data[3:], bool(found.remarks)) == ("client", HELLO[3:], "no record" in form)


def test_rows_that_hexdump_leaves_out():
    data = HELLO[:48] + bytes(64) + HELLO[112:]
    lines = list(rows(data, form="{:08x}  {:47}  |{}|"))
    assert only("".join([*lines[:4], "*\n", *lines[7:]])).flows == [("client", data)]


def test_text_that_looks_like_hex_is_no_part_of_a_row():
    chunks = [("client", HELLO), ("server", b"\x17\3\3\0\x0d" + bytes(11) + b"ab")]
    assert only(re.sub(" +", " ", "".join(java(chunks)))).flows == chunks


@pytest.mark.parametrize("intruder", ["depth=0 CN=x\nverify return:1\n", "HTTP/1.1 200\r\n\r\n<p>"])
def test_a_line_torn_at_any_place_is_mended(intruder):
    start, rest = debug(CHUNKS[:2]), debug(CHUNKS[2:3])
    for cut in range(220):
        found = only(start + rest[:cut] + intruder + rest[cut:])
        assert (found.flows, found.remarks) == (CHUNKS[:3], []), cut


def test_a_byte_that_data_leaves_in_doubt_is_not_guessed():
    text = debug([CHUNKS[0], ("server", b"\x16\3\3\0\x9f"), CHUNKS[1]])
    assert only(text.replace("00 9f", "00 9fish and tea", 1)).is_damaged
    assert not only(text.replace("00 9f", "00 9fHTTP/1.1 418 tea", 1)).remarks


@pytest.mark.parametrize("name", ["debug-3.5", "java-25", "curl-7.88"])
def test_a_log_that_is_cut_off_never_gives_other_bytes(name):
    text = log(name)
    for size in random.Random(1).sample(range(3000, len(text)), 25):
        for found in connections(text[:size]):
            assert is_start_of(found.flows, recorded(name)), size


@pytest.mark.parametrize(
    "text", [debug(CHUNKS), "".join(java(CHUNKS)), follow_hex(CHUNKS)], ids=["debug", "Java", "hex"]
)
def test_any_row_that_is_left_out_marks_the_connection(text):
    lines = text.split("\n")
    first = next(n for n, line in enumerate(lines) if " 16 03 03 " in line and n > 5)
    for lost in range(first + 1, first + 50):
        if re.match(r"\s*[0-9A-Fa-f]{4}", lines[lost]):
            found = only("\n".join([*lines[:lost], "[...]" * (lost % 2), *lines[lost + 1 :]]))
            assert found.is_damaged and is_start_of(found.flows, PLAIN), lost


def test_a_packet_that_wireshark_lacks_marks_the_connection():
    found = only(follow_raw([CHUNKS[0], ("server", b"[99 bytes missing in capture file]\0")]))
    assert found.is_damaged and found.flows == CHUNKS[:1]


def test_spaces_or_nuls_of_old_openssl():
    chunks = [CHUNKS[0], ("server", b"\x17\3\3\0\x20"), ("server", b"\1" * 31 + b"\0")]
    text = debug(chunks).replace("17 03 03 00 20 ", "17 03 03\n0005 - <SPACES/NULS>\n")
    found = only(text.replace("01 00   ...", "01\n0020 - <SPACES/NULS>\n"))
    assert streams(found.flows) == streams(chunks)
    assert [("spaces or NULs" in remark.text) for remark in found.remarks] == [True]


def test_java_before_8u261_gives_its_master_secret():
    text = "".join(
        f"[Raw {'write' if sender == 'client' else 'read'}]: length = {len(data)}\n"
        + "".join(rows(data, form="{:04X}: {:47}  {}"))
        for sender, data in each_record(CHUNKS)
    )
    secret = "Master Secret:\n" + "".join(rows(PLAIN.keylog[0].secret, form="{:04X}: {:47}  {}"))
    secrets = KeyLogIndex()
    search_text(f"{text}{secret}".encode(), "log", Selection(), secrets, lambda line, found: None)
    assert (only(text).flows, list(secrets)) == (CHUNKS, list(PLAIN.keylog))


OTHER = c.chunks_of(tlsreplay.load(TRANSCRIPTS / "tls13-hello-retry.txt"))


def test_one_connection_after_another():
    assert [found.flows for found in connections(debug(OTHER + CHUNKS))] == [OTHER, CHUNKS]


def test_threads_keep_their_connections_apart():
    one, other = java(CHUNKS, "one"), java(OTHER, "other")
    mixed = [entry for pair in zip(one, other, strict=False) for entry in pair]
    mixed += one[len(other) :] + other[len(one) :]
    assert [found.flows for found in connections("".join(mixed))] == [CHUNKS, OTHER]


def test_connections_that_nothing_tells_apart_stop_at_their_hellos():
    found = connections(debug([CHUNKS[0], OTHER[0], CHUNKS[1], ("client", b"\x14"), CHUNKS[1]]))
    assert [each.flows for each in found] == [CHUNKS[:1], OTHER[:1]]
    assert "mixes connections" in found[1].remarks[0].text


def test_the_command_stores_the_master_key(tmp_path):
    (tmp_path / "bug.log.gz").write_bytes(c.gzipped(log("debug-3.5").encode()))
    result = call("import", "bug.log.gz", "-o", "out", cwd=tmp_path)
    assert (result.returncode, result.stderr) == (0, "")
    report = tlsreplay.verify(tlsreplay.load(tmp_path / "out" / "bug.txt"))
    assert (report.status, report.data("client")) == ("verified", b"hello\n")


def test_key_log_lines_in_the_text_are_used(tmp_path):
    whole = TRANSCRIPTS / "tls13-hello-retry.txt"
    text = debug(OTHER) + "and the keys:\n" + whole.with_suffix(".txt.keylog").read_text()
    assert run("import", "-", "-o", tmp_path, input=text).returncode == 0
    assert tlsreplay.verify(tlsreplay.load(tmp_path / "stdin.txt")).status == "verified"


@pytest.mark.parametrize(
    ("text", "options", "code", "reason"),
    [
        ("=> Send SSL data, 5 bytes (0x5)\n0000: .....\n", [], 1, "not --trace-ascii"),
        (tlsreplay.dumps(PLAIN), [], 1, "a transcript already"),
        (debug(CHUNKS[1:]), [], 1, "its ClientHello is not in the log"),
        (debug(CHUNKS), ["--port", "443"], 2, "--host and --port do not apply"),
        (debug(CHUNKS).encode("utf-16"), [], 1, "UTF-16"),
    ],
    ids=["ASCII", "transcript", "no hello", "port", "UTF-16"],
)
def test_what_cannot_be_imported_is_named(tmp_path, text, options, code, reason):
    (tmp_path / "log").write_bytes(text.encode() if isinstance(text, str) else text)
    result = call("import", "log", "-o", "out", *options, cwd=tmp_path)
    assert (result.returncode, reason in result.stderr) == (code, True)
    assert not list((tmp_path / "out").iterdir())


@pytest.mark.parametrize(
    ("name", "text", "reason"),
    [
        ("LOG_BYTES", debug(CHUNKS), "MiB or"),
        ("LOG_LINES", debug(CHUNKS), "2 lines"),
        ("LOG_DUMPS", debug(CHUNKS * 3), "2 reads and writes"),
        ("LOG_CONNECTIONS", debug(CHUNKS * 3), "2 connections"),
        ("LOG_REPEATED_BYTES", next(rows(HELLO)) + "*\nfffffff0\n", "past the limit"),
    ],
    ids=["bytes", "lines", "dumps", "connections", "star"],
)
def test_limits(monkeypatch, name, text, reason):
    monkeypatch.setattr(limits, name, 2)
    with pytest.raises(tlsreplay.FormatError, match=reason) as caught:
        connections(text)
    assert caught.value.path == "log"


@pytest.mark.parametrize("version", ["1.2", "1.3"])
def test_the_installed_openssl(version):
    with tlsreplay.Server(tls=version, send=b"pong") as server:
        command = [openssl(), "s_client", "-connect", "{}:{}".format(*server.address), "-ign_eof"]
        printed = subprocess.run(
            [*command, "-debug", "-msg", "-state"],
            input=b"ping\n",
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            timeout=60,
        ).stdout
        assert streams(only(printed).flows) == streams(c.chunks_of(server.wait().transcript))


@pytest.mark.thorough
@pytest.mark.parametrize("form", ["hex", "raw", "yaml"])
def test_the_installed_tshark(tmp_path, form):
    other = c.packets(OTHER, ("10.0.0.1", 50001))
    (tmp_path / "capture").write_bytes(c.pcap(c.packets(c.SMTP + CHUNKS) + other))
    follows = (f"-zfollow,tcp,{form},{stream}" for stream in (0, 1))
    printed = subprocess.check_output([program("tshark"), "-qr", tmp_path / "capture", *follows])
    assert sorted(found.flows for found in connections(printed)) == [OTHER, c.SMTP + CHUNKS]


@pytest.mark.parametrize(
    ("name", "truth", "is_whole"),
    [
        ("openssl-debug.log", "openssl-debug.txt", True),
        ("follow-hex.log", "openssl-debug.txt", True),
        ("follow-raw.log", "openssl-debug.txt", True),
        ("follow-yaml.log", "openssl-debug.txt", True),
        ("java-debug.log", "java-debug.txt", False),
        ("openssl-msg.log", "openssl-msg.txt", False),
        ("curl-trace.log", "curl-trace.txt", False),
        ("hello.hex", "curl-trace.txt", False),
        ("hello.bin", "curl-trace.txt", False),
    ],
)
def test_logs_from_outside(name, truth, is_whole):
    found, whole = only(corpus("logs", name).read_bytes()), tlsreplay.load(corpus("logs", truth))
    assert found.flows and is_start_of(found.flows, whole)
    assert (found.flows == c.chunks_of(whole)) == is_whole


@pytest.mark.parametrize("chunks", [CHUNKS, OTHER], ids=["TLS 1.2", "TLS 1.3"])
def test_an_alert_from_a_thread_that_closes_idle_connections_is_left_out(chunks):
    *records, last = each_record(chunks)
    later = java(CHUNKS)
    text = "".join([*java(records), *later[:3], *java([last], "Finalizer"), *later[3:]])
    _, second = connections(text)
    assert second.flows == CHUNKS and "alert is left out" in second.remarks[0].text
    assert only("".join([*java(records), *java([last], "Finalizer")])).flows == chunks


def test_a_hello_within_the_hex_of_its_packet():
    found = only((bytes(range(2, 56)) + HELLO).hex())
    assert found.flows == CHUNKS[:1] and "54 bytes before" in found.remarks[0].text


def test_a_handshake_in_tds_packets_is_unwrapped():
    def packet(data, kind=0x12):
        return bytes([kind, 1]) + (8 + len(data)).to_bytes(2) + b"\0\0\1\0" + data

    options = b"\0\0\6\0\1\xff\1"
    wrapped = [("client", packet(options)), ("server", packet(options, 4))]
    wrapped += [(sender, packet(data)) for sender, data in CHUNKS[:4]]
    found = only(follow_hex(wrapped + CHUNKS[4:]))
    assert (found.flows, found.carrier) == (CHUNKS, "TDS")


DTLS = tlsreplay.load(TRANSCRIPTS / "dtls" / "recorded" / "dtls12-pion-srtp.txt")


@pytest.mark.parametrize("writer", SIDES)
def test_each_dump_of_dtls_is_a_datagram(tmp_path, writer):
    text = debug(c.chunks_of(DTLS), writer) + f"Master-Key: {DTLS.keylog[0].secret.hex()}\n"
    assert run("import", "-", "-o", tmp_path, input=text).returncode == 0
    imported = tlsreplay.load(tmp_path / "stdin.txt")
    assert (imported, tlsreplay.verify(imported).status) == (DTLS, "verified")


def test_dtls_stops_before_a_datagram_that_lacks_a_row():
    chunks = c.chunks_of(DTLS)
    found = only(debug(chunks[:2]) + re.sub("0010 - .*\n", "", debug(chunks[2:]), count=1))
    assert found.is_damaged and found.flows == chunks[:2]
    assert only(debug(chunks[:2]) + "write to").flows == chunks[:2]


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ('"random": {\n' + "".join(rows(bytes(range(32, 64)))), "-Djavax.net.debug=all"),
        (follow_raw([("client", b"GET / HTTP/1.1\r\n\r\n")]), "Use Follow TCP Stream"),
        (follow_hex(c.chunks_of(DTLS)), "it is DTLS"),
    ],
    ids=["values in hex", "Follow TLS Stream", "Follow UDP Stream"],
)
def test_a_log_of_the_wrong_kind_gets_advice(tmp_path, text, advice):
    (tmp_path / "log").write_text(text)
    result = call("import", "log", "-o", "out", cwd=tmp_path)
    assert (result.returncode, advice in result.output) == (1, True)
