"""Libraries' debug logs, packets in hex, and hellos as literals.

Each log in logs/ is a real program's, and NAME.txt is the connection as its peer recorded it.
"""

import base64
import json
import re
import subprocess
import textwrap

import pytest

import tlsreplay
from tests.captures.test_logs import (
    CHUNKS,
    DTLS,
    HELLO,
    OTHER,
    PASTED,
    connections,
    each_line,
    each_record,
    is_start_of,
    log,
    only,
    recorded,
    rows,
    streams,
)
from tests.support import TRANSCRIPTS, call, corpus, program
from tests.support import capture_support as c
from tlsreplay.analysis.salvage import salvage
from tlsreplay.captures.logs.excerpts import runs_in

MBEDTLS = ["mbedtls-3.6-client", "mbedtls-3.6-server", "mbedtls-2.28-client", "mbedtls-3.6-dtls"]
QUIC = tlsreplay.load(min((TRANSCRIPTS / "quic").glob("**/*.txt")))
FIRST = {"TLS": HELLO, "DTLS": DTLS.flows[0].data, "QUIC": QUIC.flows[0].data}


def imported(tmp_path, text, code=0):
    (tmp_path / "bug.log").write_text(text)
    result = call("import", "bug.log", "-o", "out", cwd=tmp_path)
    assert result.returncode == code, result.output
    (path,) = (tmp_path / "out").glob("*.txt")
    return tlsreplay.load(path)


@pytest.mark.parametrize("name", MBEDTLS)
def test_mbedtls_gives_the_bytes_and_the_secrets(tmp_path, name):
    transcript = imported(tmp_path, log(name))
    assert streams(c.chunks_of(transcript)) == streams(c.chunks_of(recorded(name)))
    report = tlsreplay.verify(transcript)
    assert (report.status, report.data("client")) == ("verified", b"ping\n")


@pytest.mark.parametrize(
    "prefix", ["I (%d) mbedtls: ssl_msg.c:2708 ", "[00:00:01.%d,000] <dbg> mbedtls: ", "%d: "]
)
def test_mbedtls_behind_the_prefix_of_any_callback(prefix):
    text = log("mbedtls-3.6-dtls")
    changed = each_line(lambda n, line: prefix % (1000 + n) + line.partition("| ")[2])(text)
    assert only(changed).flows == only(text).flows


def test_mbedtls_below_level_4_is_refused():
    text = "".join(line for line in log(MBEDTLS[0]).splitlines(True) if "|4|" not in line)
    with pytest.raises(tlsreplay.FormatError, match=r"unknown form.*debug level 4"):
        connections(text)


def mbedtls(label, data, pointer="0x7ffc51326190"):
    header = f"dumping '{label}' ({len(data)} bytes)\n"
    lines = [header, *rows(data[:4096], form="{:04x}:  {:47}  {}")]
    return "".join(f"ssl_msg.c:1: |4| {pointer}: {line}" for line in lines)


def test_a_record_that_mbedtls_cuts_is_not_called_damaged():
    record = b"\x16\3\3\x13\x88" + bytes(5000)
    text = mbedtls("output record sent to network", HELLO)
    found = only(text + mbedtls("input record from network", record) * 2)
    assert found.flows == [("client", HELLO), ("server", record[:4096])]
    assert [(r.level, "first 4096" in r.text) for r in found.remarks] == [("unchecked", True)]


def test_a_header_that_mbedtls_refuses_is_kept():
    text = mbedtls("output record sent to network", HELLO) + mbedtls(
        "input record header", b"HTTP/"
    )
    assert only(text).flows == [("client", HELLO), ("server", b"HTTP/")]


def test_the_rows_of_another_dump_do_not_stand_in_for_lost_ones():
    lost = mbedtls("input record from network", CHUNKS[1][1]).partition("\n")[0] + "\n"
    text = mbedtls("output record sent to network", HELLO) + lost + mbedtls("IV used", bytes(16))
    assert only(text).flows == CHUNKS[:1]


@pytest.mark.parametrize("name", ["erlang-25-server", "erlang-25-dtls"])
def test_erlang(name):
    found, whole = only(log(name)), c.chunks_of(recorded(name))
    # It closes without reading the peer's close_notify.
    assert streams(found.flows) == streams(whole[:-1])
    assert {remark.level for remark in found.remarks} <= {"note"}


def test_a_real_log_of_wolfssl():
    found, whole = only(log("wolfssl-5.5-client")), c.chunks_of(recorded("wolfssl-5.5-client"))
    assert (streams(found.flows), found.remarks) == (streams(whole[:-1]), [])


def erlang(verb, data):
    header = f"{verb} ({len(data)} bytes) TLS 1.2 Record Protocol, handshake\n"
    return header + "".join(rows(data))


def test_erlang_may_have_left_out_data_before_its_alert(tmp_path):
    records = each_record(c.chunks_of(tlsreplay.load(TRANSCRIPTS / "tls12-ecdhe-chacha20.txt")))
    logged = [(sender, data) for sender, data in records if data[0] != 23]
    text = "".join(erlang("writing" if s == "client" else "reading", d) for s, d in logged)
    (tmp_path / "bug.log").write_text(text)
    result = call("import", "bug.log", "-o", "out", cwd=tmp_path)
    assert result.returncode == 0 and "records may be missing" in result.stderr


def test_both_ends_in_one_erlang_log_are_not_taken_for_one():
    text = "".join(erlang("writing", d) + erlang("reading", d) for _, d in each_record(CHUNKS))
    found = connections(text)
    assert [each.flows for each in found] == [CHUNKS[:1]] * 2
    assert "mixes connections" in found[1].remarks[0].text


def wolfssl(chunks):
    def dump(title, data):
        return title + "\n" + "".join(rows(data, form="\t{1:47} |{2}")) + "Shrinking buffer\n"

    key = dump("Key", bytes(16))
    return "".join(
        dump("Data to send", data) + key
        if sender == "client"
        else dump("Data received", data[:5]) + dump("Data received", data[5:])
        for sender, data in each_record(chunks)
    )


def test_any_row_that_wolfssl_lacks_marks_the_connection():
    lines = wolfssl(CHUNKS).split("\n")
    assert only("\n".join(lines)).flows == CHUNKS
    first = lines.index("Data received")
    for lost in (n for n in range(first, first + 45) if lines[n].startswith("\t")):
        found = only("\n".join(lines[:lost] + lines[lost + 1 :]))
        assert found.is_damaged, lost
        assert is_start_of(found.flows, tlsreplay.Transcript.from_chunks(CHUNKS)), lost


def test_what_wolfssl_tries_to_send_twice_is_sent_once():
    assert only(wolfssl(CHUNKS[:1] + CHUNKS)).flows == CHUNKS


def tcpdump(packets):
    return "".join(
        "10:00:00.000000 IP a.1 > b.443: Flags [P.]\n"
        + "".join(f"\t{n:#06x}:  {p[n : n + 16].hex(' ', -2)}\n" for n in range(0, len(p), 16))
        for p in packets
    )


def tshark(packets):
    def dump(title, data):
        return f"{title} ({len(data)} bytes):\n" + "".join(rows(data, form="{:04x}  {:47}   {}"))

    return "\n".join(dump("Frame", p) + dump("Decrypted TLS", packets[3]) for p in packets)


PACKETS = [packet.ip() for packet in c.packets(CHUNKS)]
LINKS = {
    "IP": b"",
    "Ethernet": bytes(range(0x45, 0x51)) + b"\x08\0",
    "cooked": bytes(14) + b"\x08\0",
    "cooked v2": b"\x08\0" + bytes(18),
    "BSD loopback": b"\2\0\0\0",
}


@pytest.mark.parametrize("link", LINKS)
@pytest.mark.parametrize("write", [tcpdump, tshark])
def test_packets_of_any_usual_link(write, link):
    found = only(write([LINKS[link] + packet for packet in PACKETS]))
    assert (found.flows, found.remarks) == (CHUNKS, [])


def test_a_packet_that_lacks_a_row_marks_the_connection():
    first, second, rest = tcpdump(PACKETS).split("\t0x0060", 2)
    found = only(first + "\t0x0060" + second + rest.partition("\n")[2])
    assert found.is_damaged and is_start_of(found.flows, tlsreplay.Transcript.from_chunks(CHUNKS))


@pytest.mark.thorough
@pytest.mark.parametrize("command", ["tcpdump -nX", "tcpdump -nvxx", "tshark -x", "tshark -VPx"])
def test_the_installed_tcpdump_and_tshark(command):
    name, option = command.split()
    packets = c.packets(CHUNKS) + c.datagrams(c.chunks_of(DTLS))
    packets += c.packets(OTHER, ("2001:db8::1", 50001), ("2001:db8::2", 443))
    printed = subprocess.run(
        [program(name), option, "-r", "-"], input=c.pcap(packets), capture_output=True, timeout=60
    )
    flows = sorted(found.flows for found in connections(printed.stdout))
    assert flows == sorted([CHUNKS, c.chunks_of(DTLS), OTHER])


@pytest.mark.thorough
@pytest.mark.parametrize("form", PASTED)
def test_pasted_logs_give_the_same_bytes(form):
    texts = [log("mbedtls-3.6-dtls"), log("erlang-25-server"), wolfssl(CHUNKS), repr(HELLO)]
    for text in (*texts, tcpdump(PACKETS), tshark(PACKETS)):
        assert only(PASTED[form](text)).flows == only(text).flows


def as_rust_escapes(byte):
    return chr(byte) if bytes([byte]).isalnum() else f"\\x{byte:02x}" if byte else "\\0"


LITERALS = {
    "repr": lambda data: f"it's got: {data!r} from 'a'",
    "bytearray": lambda data: repr(bytearray(data)),
    "repr in parts": lambda data: f"({data[:50]!r}\n {data[50:]!r})",
    "repr in JSON": lambda data: json.dumps({"message": f"got {data!r}"}),
    "Go %#v": lambda data: "[]byte{" + ", ".join(map(hex, data)) + "}",
    "Go %v": lambda data: "2026/01/02 10:00:00 read 5: [" + " ".join(map(str, data)) + "] 7",
    "decimal": lambda data: textwrap.fill(str(list(data))),
    "decimal with no brackets": lambda data: " ".join(map(str, data)),
    "Erlang": lambda data: "<<" + ",".join(map(str, data)) + ">>",
    "Java": lambda data: str([byte - 256 * (byte > 127) for byte in data]),
    "Rust {:x?}": lambda data: "[" + ", ".join(f"{byte:x}" for byte in data) + "]",
    "Rust's Bytes": lambda data: 'b"' + "".join(map(as_rust_escapes, data)) + '"',
    "Wireshark's C array": lambda data: "".join(
        ", ".join(f"{byte:#04x}" for byte in data[at : at + 8])
        + ("," if data[at + 8 :] else "")
        + " /* ..1,2... */\n"
        for at in range(0, len(data), 8)
    ),
    "JSON": lambda data: json.dumps({"at": "16:03:01", "hello": data.hex(), "a": "bc"}),
    "JSON, late": lambda data: json.dumps({"why": "x" * 300, "hello": data.hex(":")}),
    "base64": lambda data: json.dumps({"Raw": base64.b64encode(data).decode()}),
    "logfmt": lambda data: f"level=warn hello={data.hex()} len=5",
    "hex": bytes.hex,
    "wrapped hex": lambda data: textwrap.fill(data.hex()),
    "raw": bytes,
}


@pytest.mark.parametrize("transport", FIRST)
@pytest.mark.parametrize("form", LITERALS)
def test_a_hello_as_a_literal(form, transport):
    found = only(LITERALS[form](FIRST[transport]))
    assert (found.flows, found.remarks) == ([("client", FIRST[transport])], [])
    assert found.transport == transport


@pytest.mark.parametrize("form", ["repr", "Go %#v", "decimal", "JSON"])
def test_a_literal_that_is_cut_off_never_gives_other_bytes(form):
    text = LITERALS[form](HELLO)
    for size in range(200, 230):
        found = only(text[:size] + "...")
        assert HELLO.startswith(found.flows[0][1]) and found.remarks, size


@pytest.mark.parametrize("form", ["repr", "Rust's Bytes"])
def test_what_looks_like_syntax_within_a_string_is_data(form):
    hello = HELLO[:11] + b"\x00123..." + HELLO[18:]
    assert only(LITERALS[form](hello)).flows == [("client", hello)]


def test_a_repr_without_its_middle_is_read_up_to_there():
    found = only(repr(HELLO[:60] + b"..." + HELLO[-60:]))
    assert found.flows == [("client", HELLO[:60])] and found.remarks


def test_each_line_of_hex_is_a_datagram_while_its_sender_is_certain():
    found = only("\n".join(flow.data.hex() for flow in QUIC.flows))
    assert found.flows == c.chunks_of(QUIC)[: len(found.flows)]
    assert {sender for sender, _ in found.flows} == {"client"}
    assert "who sent" in found.remarks[0].text


def unknown(*dumps):
    return "".join("buffer:\n" + "".join(rows(data, form="{:04x}: {:47}  {}")) for data in dumps)


@pytest.mark.parametrize("second", [HELLO[11:43], HELLO, CHUNKS[1][1][:5]])
def test_the_dumps_of_an_unknown_program_are_refused(second):
    with pytest.raises(tlsreplay.FormatError, match="unknown form"):
        connections(unknown(HELLO, second, CHUNKS[1][1]))


def test_two_hellos_with_words_between_them_are_two_clients():
    found = connections(unknown(HELLO, OTHER[0][1]))
    assert [each.flows for each in found] == [CHUNKS[:1], OTHER[:1]]


def test_messages_of_dtls_are_imported_up_to_the_first_in_fragments():
    found = only(log("msg-3.5-dtls"))
    assert len(found.flows) == 4 and is_start_of(found.flows, recorded("msg-3.5-dtls"))
    assert "fragments" in found.remarks[0].text


@pytest.mark.parametrize("name", ["msg-3.5-dtls", "mbedtls-3.6-dtls"])
def test_salvage_finds_only_the_messages_that_dtls_sent(name):
    excerpts = salvage(runs_in(log(name).encode()))
    found = [(e.run.sender, item) for e in excerpts for item in e.found]
    said = {(sender, item.name) for sender, item in found if item.fields}
    assert {("client", "ClientHello"), ("server", "ServerKeyExchange")} <= said
    assert {item.remark for _, item in found} <= {"", "encrypted"}
    assert all(re.match("DTLS", item.version) for _, item in found)


@pytest.mark.parametrize(
    ("name", "truth", "lacks"),
    [
        ("mbedtls", "mbedtls", 1),
        ("erlang", "erlang", 1),
        ("ossl-dtls", "dtls", 1),
        ("wolfssl", "trace", 0),
        ("tcpdump-X", "trace", 0),
        ("python-repr", "trace", None),
        ("dtls-hello", "dtls", None),
    ],
)
def test_pastes_from_outside(name, truth, lacks):
    """`lacks` counts the last flows, which the program never read. A hello lacks all but one."""
    whole = c.chunks_of(tlsreplay.load(corpus("pastes", f"{truth}.txt")))
    found = only(corpus("pastes", f"{name}.log").read_bytes())
    assert found.flows == whole[: 1 if lacks is None else len(whole) - lacks]
    assert [remark.level for remark in found.remarks] == ["note"] * (name == "erlang")


def test_dashes_that_a_word_processor_has_lengthened():
    text = log("erlang-25-server")
    assert only(text.replace("0 - ", "0 \N{EN DASH} ")).flows == only(text).flows
