import pytest

from tests.support import TRANSCRIPTS, call, program
from tests.support.identities import identity
from tests.support.ssl_recordings import (
    hello,
    in_the_clear,
    record,
    saved,
    with_bad_signature,
    without_secrets,
)
from tlsreplay import Client, Server, Transcript, load, verify
from tlsreplay.analysis.reading import Entry, Positions
from tlsreplay.analysis.verdict import finding
from tlsreplay.analysis.verify import analyse
from tlsreplay.double.connection import converse
from tlsreplay.protocol.problems import broken
from tlsreplay.protocol.rules.catalogue import RULES
from tlsreplay.report.page.html import page as html_of
from tlsreplay.transport.events import Event, Fragment, ReceivedRecord
from tlsreplay.transport.protection import Plaintext
from tlsreplay.transport.stream.records import Record
from tlsreplay.wire import messages as m

CHOSEN_FIELD = "#fields [aria-selected=true]"


@pytest.fixture(scope="module")
def page():
    """One tab serves every test, since opening it costs more than a test does."""
    executable = program("chromium")
    sync_api = pytest.importorskip("playwright.sync_api")
    with sync_api.sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=executable)
        yield browser.new_page(permissions=["clipboard-read", "clipboard-write"])


@pytest.fixture
def visit(page, tmp_path):
    """Opens the page of a transcript. No page may log an error or ask for anything."""
    out, trouble = tmp_path / "page.html", []
    listeners = {
        "pageerror": lambda error: trouble.append(error),
        "console": lambda message: trouble.append(message.text),
        "request": lambda request: request.url == out.as_uri() or trouble.append(request.url),
    }
    for event, listener in listeners.items():
        page.on(event, listener)
    page.emulate_media(color_scheme="light")

    def visit(source, name="flow.txt", size=(1366, 900)):
        if isinstance(source, Transcript):
            call("show", saved(source, tmp_path / name), "--html", out)
        else:
            out.write_text(html_of(source), encoding="utf-8")
        page.set_viewport_size({"width": size[0], "height": size[1]})
        page.goto(out.as_uri())
        return page

    yield visit
    for event, listener in listeners.items():
        page.remove_listener(event, listener)
    assert trouble == []


def lit(page, pane, kind="on"):
    return bytes.fromhex("".join(page.locator(f"#{pane} .digits .{kind}").all_inner_texts()))


def place(page):
    """The chosen message and field."""
    return page.inner_text("#title"), page.inner_text("#meaning b")


def copied(page, what):
    page.press(f"#copy-{what}", "Enter")
    return page.evaluate("navigator.clipboard.readText()")


def in_view(page, selector):
    """Whether a click on the first such element would reach it with no scrolling."""
    return page.locator(selector).first.evaluate("""element => {
        const {x, y, width, height} = element.getBoundingClientRect();
        return element.contains(document.elementFromPoint(x + width / 2, y + height / 2));
    }""")


def message_named(transcript, name):
    return next(entry.message for entry in verify(transcript).messages if entry.name == name)


def with_fault(fault):
    return converse(Client().in_memory(), Server(faults=[fault]).in_memory())[1].transcript


@pytest.mark.parametrize("version", [pytest.param("1.2", marks=pytest.mark.thorough), "1.3"])
def test_the_keyboard_reaches_every_message(visit, version):
    transcript = record(version)
    page = visit(transcript)
    for _ in ("search", "theme", "sequence"):
        page.keyboard.press("Tab")
    for entry in verify(transcript).messages:
        assert page.inner_text("#title") == entry.name
        assert page.inner_text("#sequence [aria-selected=true] b") == entry.name
        page.keyboard.press("ArrowDown")


def test_a_message_has_its_steps_of_the_key_schedule(visit):
    transcript = record()
    page = visit(transcript)
    page.click("#sequence >> text=Finished")
    page.click("#steps summary")
    assert message_named(transcript, "Finished").verify_data.hex() in page.inner_text("#steps")
    page.click("#sequence >> text=ChangeCipherSpec")
    assert page.is_hidden("#steps")


def test_the_keyboard_walks_fields_and_bytes(visit):
    transcript = record()
    page = visit(transcript)
    page.focus("#sequence")
    for key in ("Tab", "ArrowDown", "ArrowDown"):
        page.keyboard.press(key)
    assert lit(page, "wire") == verify(transcript).messages[0].message.random
    for key in ("Tab", "ArrowLeft"):
        page.keyboard.press(key)
    assert page.inner_text(f"{CHOSEN_FIELD} .name") == "version"
    page.keyboard.press("Home")
    assert page.inner_text(f"{CHOSEN_FIELD} .name") == "content_type"


def test_fields_and_both_dumps_are_linked(visit):
    transcript = record()
    page = visit(transcript)
    entry = next(e for e in verify(transcript).messages if e.name == "CertificateVerify")
    page.click("#sequence >> text=CertificateVerify")
    page.click("#fields >> text=algorithm")
    start = entry.event.stream_offset(4)
    assert lit(page, "plain") == b"\x04\x03"
    assert lit(page, "wire") == transcript.stream("server")[start : start + 2]
    page.click("#plain .digits [data-at='20']")
    assert page.inner_text(f"{CHOSEN_FIELD} .name") == "signature"
    page.locator("#wire .digits [data-at]").last.click()
    assert page.inner_text(f"{CHOSEN_FIELD} .name") == "trailer"


def test_certificates_and_secrets(visit):
    transcript = record()
    page = visit(transcript)
    page.click("#sequence b >> text='Certificate'")
    assert "O=Example, CN=localhost" in page.inner_text("#fields")
    page.click("#secrets summary")
    wanted = next(e for e in transcript.keylog if e.label == "CLIENT_TRAFFIC_SECRET_0")
    assert wanted.secret.hex() in page.inner_text("#secrets")


def test_a_failing_transcript_opens_at_the_byte(visit):
    transcript = with_bad_signature(record("1.2"))
    page = visit(transcript)
    finding = verify(transcript).findings[0]
    assert page.inner_text("#verdict .failed") == "failed"
    assert page.inner_text(f"{CHOSEN_FIELD} .name") == "signature"
    signature = message_named(transcript, "ServerKeyExchange").signature
    assert lit(page, "wire", "mark.error") == len(signature).to_bytes(2) + signature
    page.click("#option-0")
    page.click("#findings button")
    assert page.inner_text("#position") == f"flow {finding.flow}, offset {finding.offset:08x}"


def test_closed_records_have_no_decrypted_dump(visit):
    page = visit(without_secrets(record()))
    page.click("#findings button")
    assert "not decrypted" in page.inner_text("#sequence [aria-selected=true]")
    assert page.is_hidden("#plain")


def test_light_and_dark(visit):
    page, background = visit(record()), "getComputedStyle(document.body).backgroundColor"
    light = page.evaluate(background)
    page.emulate_media(color_scheme="dark")
    assert page.evaluate(background) != light
    page.click("#theme")
    assert page.evaluate(background) == light


def test_a_large_transcript_makes_a_small_document(visit):
    page = visit(record(writes=[b"x"] * 5000 + [bytes(16384)]))
    for key in ("End", "ArrowUp", "ArrowUp", "ArrowUp"):
        page.press("#sequence", key)
    page.press("#plain", "End")
    assert page.inner_text("#plain-title") == "Decrypted: 16384 bytes"
    assert page.is_visible("#plain .digits [data-at='16383']")
    assert page.locator("*").count() < 5000
    page.fill("#search", "pong")
    assert page.inner_text("#value") == r"pong\n"
    assert in_view(page, "#sequence [aria-selected=true]")


def test_markup_stays_text(visit):
    markup = "</script><img src=x><!--$style"
    text = f"{markup}\x1b[31m\n"
    transcript = record(
        sni=text.encode(), alpn=["h2", text], writes=[text.encode()], who=identity(text)
    )
    page = visit(transcript, "<img src=x>\x1b\n.txt")
    assert page.inner_text("h1").endswith(r"<img src=x>\x1b\n.txt")
    for name, times in (("ClientHello", 2), ("Certificate", 2), ("ApplicationData", 1)):
        page.locator(f"#sequence b >> text='{name}'").first.click()
        assert page.inner_text("#fields").count(markup + r"\x1b[31m\n") == times
        assert page.locator("img").count() == 0
    page.fill("#search", markup)
    assert page.inner_text("#value") == markup + r"\x1b[31m\n"
    assert page.locator("img").count() == 0


def test_search_leads_to_names_and_values_that_are_not_drawn(visit):
    page = visit(record())
    page.keyboard.press("/")
    page.keyboard.insert_text("Ticket_Nonce")
    assert place(page) == ("NewSessionTicket", "ticket_nonce")
    first = page.inner_text("#where")
    page.keyboard.press("Enter")
    assert (page.inner_text("#matches"), page.inner_text("#where") != first) == ("2 of 2", True)
    page.keyboard.press("Shift+Enter")
    assert page.inner_text("#where") == first
    page.fill("#search", "rsa_pss_rsae_sha512")
    assert lit(page, "wire") == b"\x08\x06"
    assert in_view(page, CHOSEN_FIELD)
    page.fill("#search", "ticket")  # session_ticket comes earlier
    assert place(page) == ("NewSessionTicket", "ticket")
    page.fill("#search", "(.*")
    assert page.inner_text("#matches") == "no match"
    page.keyboard.press("Escape")
    page.keyboard.press("Home")
    assert place(page) == ("NewSessionTicket", "NewSessionTicket")


@pytest.mark.thorough
def test_search_finds_bytes_as_text_and_as_hex(visit):
    transcript = record(writes=[bytes(3000) + "Nädel".encode()])
    page = visit(transcript)
    page.fill("#search", "nädel")
    assert lit(page, "plain", "found") == "Nädel".encode()
    assert in_view(page, "#plain .found")
    end = message_named(transcript, "NewSessionTicket").ticket[-6:]
    page.fill("#search", end.hex(":"))
    assert (place(page)[1], lit(page, "plain", "found")) == ("ticket", end)
    tag = transcript.stream("server")[-6:]
    page.fill("#search", tag.hex(" "))
    assert (place(page), lit(page, "wire", "found")) == (("Alert", "trailer"), tag)


def test_whole_values_and_messages_are_copied(visit):
    transcript = record()
    page, ticket = visit(transcript), message_named(transcript, "NewSessionTicket")
    page.fill("#search", "ticket")
    assert page.inner_text("#value") == copied(page, "value") == ticket.ticket.hex()
    assert copied(page, "field") == f"{len(ticket.ticket):04x}{ticket.ticket.hex()}"
    assert copied(page, "message") == ticket.encode().hex()
    page.fill("#search", "cipher_suites")
    suites = message_named(transcript, "ClientHello").cipher_suites
    assert len(copied(page, "value").splitlines()) == len(suites)
    page.evaluate("delete Navigator.prototype.clipboard")  # as over plain HTTP
    page.click("#copy-field")
    assert (
        page.evaluate("String(getSelection())")
        == b"".join(number.to_bytes(2) for number in (2 * len(suites), *suites)).hex()
    )


def test_selected_text_stays_selected(visit):
    transcript = record()
    page, random = visit(transcript), message_named(transcript, "ClientHello").random
    page.dblclick(f"#fields >> text={random.hex()}")
    assert place(page) == ("ClientHello", "random")
    assert page.evaluate("String(getSelection())").strip() == random.hex()
    first, last = (page.locator(f"#wire .digits [data-at='{n}']").bounding_box() for n in (11, 42))
    page.mouse.move(first["x"] + 1, first["y"] + 9)
    page.mouse.down()
    page.mouse.move(last["x"] + last["width"] - 1, last["y"] + 9)
    page.mouse.up()
    page.keyboard.press("ControlOrMeta+c")
    assert bytes.fromhex(page.evaluate("navigator.clipboard.readText()")) == random


def test_the_address_keeps_the_place_and_the_theme(visit):
    page = visit(record())
    page.fill("#search", "key_exchange")
    page.click("#theme")
    assert page.url.endswith("#message=1&field=extensions.key_share.1.key_exchange&theme=dark")
    page.press("#wire", "ArrowDown")
    before = place(page), page.inner_text("#position")
    page.reload()
    assert (place(page), page.inner_text("#position")) == before
    assert page.evaluate("getComputedStyle(document.body).colorScheme") == "dark"


@pytest.mark.thorough
def test_as_much_of_an_address_is_followed_as_exists(visit):
    page = visit(record())
    path = page.url
    for address, wanted in {
        "message=2&field=Record.length": ("ServerHello", "length"),
        "message=2&field=extensions.absent&byte=9999": ("ServerHello", "extensions"),
        "message=2&wire=0": ("ServerHello", "content_type"),
        "message=999&field=%&theme=<b>": ("ClientHello", "ClientHello"),
    }.items():
        page.goto(f"{path}#{address}")
        page.wait_for_selector(f"#meaning b:text-is('{wanted[1]}')")
        assert place(page) == wanted


def test_a_wrong_finished_shows_its_wrong_byte_and_its_rule(visit):
    transcript = with_fault("corrupt:Finished")
    page, rule = visit(transcript, size=(800, 600)), RULES["finished"]
    assert lit(page, "plain", "mark") == message_named(transcript, "Finished").verify_data[-1:]
    assert page.get_attribute("#plain .digits .mark", "data-at") == "35"
    assert all(in_view(page, f"#{pane} .mark.error") for pane in ("plain", "wire"))
    assert page.inner_text("#findings cite") == "rule finished, RFC 8446 §4.4.4"
    assert rule.summary in page.inner_text("#meaning")


@pytest.mark.parametrize(
    "size",
    [(1160, 720)]
    + [pytest.param((width, 600), marks=pytest.mark.thorough) for width in (800, 1101, 1280, 1920)],
)
def test_nothing_is_cut_or_out_of_view(visit, size):
    page = visit(with_fault("corrupt:CertificateVerify"), size=size)
    assert all(in_view(page, part) for part in ("#plain .mark", "#wire .mark", CHOSEN_FIELD))
    cut = """parts => parts.filter(part => part.scrollWidth > part.clientWidth).map(p => p.id)"""
    for query in ("random", "sha256"):
        page.fill("#search", query)
        assert page.eval_on_selector_all("html, h2, .scroll, #fields *", cut) == []
    assert page.evaluate("document.documentElement.scrollHeight") == size[1]


def test_keys_and_clicks_agree_in_a_record_of_several_messages(visit):
    answer = m.ServerHello(0x0303, bytes(32), b"", 0x002F).encode()
    flight = answer + m.Certificate(None, ()).encode() + m.ServerHelloDone().encode()
    first = in_the_clear(("client", hello(suites=[0x002F]))).stream("client")
    chunks = [("client", first), ("server", Record(22, 0x0303, flight).encode())]
    page, last = visit(Transcript.from_chunks(chunks)), 5 + len(answer) - 1
    page.click("#option-1")
    page.click(f"#wire .digits [data-at='{last + 5}']")
    assert place(page) == ("Certificate", "certificate_list")
    for _ in range(5):
        page.keyboard.press("ArrowLeft")
    assert place(page) == ("ServerHello", "compression_method")


def test_a_wire_byte_has_a_twin_among_the_decrypted_ones(visit):
    page = visit(record(writes=[bytes(range(256)) * 8]))
    page.locator("#sequence >> text=ApplicationData").first.click()
    page.press("#wire", "End")
    page.click(f"#wire .digits [data-at='{5 + 2040}']")
    assert lit(page, "plain", "cursor") == bytes([2040 % 256])
    assert in_view(page, "#plain .cursor")
    style = "cell => getComputedStyle(cell).outlineStyle"
    assert page.eval_on_selector("#plain .cursor", style) == "solid"


@pytest.mark.thorough
def test_a_long_list_opens_in_groups(visit):
    suites = [*range(0x2000, 0x2000 + 999), 0x1302]
    page = visit(in_the_clear(("client", hello(suites=suites))))
    page.fill("#search", "TLS_AES_256_GCM_SHA384")
    assert place(page) == ("ClientHello", "cipher_suites #1000")
    assert page.url.endswith("field=cipher_suites.1000")
    assert page.locator("#fields .field").count() < 150


def test_the_caption_of_a_retry_names_the_group(visit):
    client, server = Client(group=["X25519", "P-384"]), Server(group="P-384")
    page = visit(converse(client.in_memory(), server.in_memory())[0].transcript)
    assert page.inner_text("#option-1").split("\n") == ["HelloRetryRequest", "asks for secp384r1"]


@pytest.mark.thorough
def test_a_page_with_no_message_gives_the_reason(visit):
    page = visit(analyse(Transcript(())))
    assert "it is empty" in page.inner_text("#findings")
    assert page.locator("main").count() == 0


def carried(message, stream, *records, problem):
    """An analysis of one message, in records of (start, body, end) that TLS could not have made."""
    transcript = Transcript.from_chunks([("client", stream)])
    fragments = tuple(
        Fragment(
            ReceivedRecord(start, body, end, Plaintext(22, 0, stream[body:end])), 0, end - body
        )
        for start, body, end in records
    )
    entry = Entry(Event("client", message, fragments, []), Positions(transcript), None)
    analysis = analyse(transcript)
    report = analysis.report._replace(messages=(entry,), findings=(finding(entry, problem),))
    return analysis._replace(report=report)


@pytest.mark.thorough
def test_records_may_have_any_header_and_any_order(visit):
    message, header = m.Finished(b"abcdefghijkl"), b"\xff" + bytes(12)
    early, late = message.encode()[:10], message.encode()[10:]
    stream = header + late + b"between" + header + early
    problem = broken("finished", "verify_data", "is wrong").expecting(b"abcdefghiJkl")
    page = visit(carried(message, stream, (26, 39, 49), (0, 13, 19), problem=problem))
    assert page.inner_text("#wire-title") == "On the wire: 42 bytes"
    assert (lit(page, "wire"), lit(page, "wire", "mark")) == (b"ghijklabcdef", b"j")
    page.press("#wire", "Home")
    assert (place(page)[1], lit(page, "wire")) == ("header", header)


@pytest.mark.thorough
def test_a_message_that_was_rebuilt_is_not_matched_with_the_wire(visit):
    problem = broken("finished", "cipher_suites", "is wrong")
    page = visit(carried(hello(), b"hd" + b"packed", (0, 2, 8), problem=problem))
    assert lit(page, "plain", "mark") == b"\x00\x02\xc0\x2b"
    assert (lit(page, "wire"), lit(page, "wire", "cursor")) == (b"packed", b"")


def recorded(name):
    return load(TRANSCRIPTS / f"{name}.txt")


def test_an_initial_packet_is_shown_decrypted(visit):
    page = visit(recorded("quic/ngtcp2-ngtcp2"))
    page.fill("#search", "initial_max_data")
    assert lit(page, "plain") == b"\x04\x04" + (2 << 30 | 15728640).to_bytes(4)
    assert in_view(page, "#plain .on") and page.inner_text("#where").endswith("initial keys")
    assert "QUIC" in page.inner_text("#verdict")


def test_a_repeat_leads_to_its_original_and_looks_the_same(visit):
    page = visit(recorded("dtls/dtls12-lost-finished"))
    page.fill("#search", "repeated Finished")
    repeat, fields = lit(page, "plain"), page.locator("#fields .field").all_inner_texts()
    page.press("#original", "Enter")
    assert (page.inner_text("#title"), page.is_hidden("#original")) == ("Finished", True)
    assert "client" in page.inner_text("#where")
    assert lit(page, "plain") == repeat and repeat[:12].hex() == "1400000c000200000000000c"
    assert page.locator("#fields .field").all_inner_texts()[1:] == fields[1:]


@pytest.mark.thorough
def test_each_fragment_has_its_header_and_its_datagram(visit):
    transcript = recorded("dtls/dtls12-client-auth-small-mtu")
    page = visit(transcript)
    page.click("#option-2")
    sizes = [f"Datagram {flow.number}: {len(flow.data)} bytes" for flow in transcript.flows[2:5]]
    assert page.locator("#datagrams small").all_inner_texts() == sizes
    page.click(f"#wire .digits [data-at='{256 + 13 + 8}']")
    assert (place(page)[1], page.inner_text("#value")) == ("fragment_offset", "231")
    page.locator("#fields >> text=fragment_length").first.click()  # which no fragment has
    assert (lit(page, "plain"), lit(page, "wire")) == ((529).to_bytes(3), b"")
    page.click("#datagrams >> text=ServerKeyExchange")
    page.click("#fields >> text=algorithm")
    assert (place(page)[0], lit(page, "wire")) == ("ServerKeyExchange", b"\x04\x03")


@pytest.mark.thorough
def test_a_finding_marks_its_byte_behind_the_header_of_dtls(visit):
    sides = Client(dtls="1.3"), Server(dtls="1.3", faults=["corrupt:Finished"])
    transcript = converse(*(side.in_memory() for side in sides))[1].transcript
    page = visit(transcript)
    assert place(page) == ("Finished", "verify_data")
    assert lit(page, "plain", "mark") == message_named(transcript, "Finished").verify_data[-1:]
    assert page.get_attribute("#plain .digits .mark", "data-at") == str(12 + 31)


@pytest.mark.thorough
@pytest.mark.parametrize("secrets", [True, False])
@pytest.mark.parametrize(
    "name",
    ["dtls/dtls12-cookie", "dtls/dtls13-loss-and-reordering", "quic/aioquic-aioquic-v2-retry"],
)
def test_every_message_of_datagrams_is_drawn_in_one(visit, name, secrets):
    transcript = recorded(name) if secrets else without_secrets(recorded(name))
    page = visit(transcript)
    for entry in verify(transcript).messages:
        assert entry.name in page.locator("#datagrams .on").first.inner_text()
        page.press("#sequence", "ArrowDown")
