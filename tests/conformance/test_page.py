"""The page of `check`, in a browser."""

import click
import pytest

from tests.support import program
from tests.support.checked_peers import ssl_client
from tlsreplay.conformance.baseline import Baseline
from tlsreplay.conformance.clients import FunctionClient
from tlsreplay.conformance.page.html import page as html_of
from tlsreplay.conformance.report import CheckReport
from tlsreplay.conformance.runner import Runner, battery

pytestmark = pytest.mark.thorough

EXPIRED = "tls13/certificate/certificate-dates-expired"
EXTENSION = "tls12/server-hello/extension-offered-unknown"
KNOWN, FIXED = "tls13/certificate/certificate-name", "tls13/finished/finished"
SKIPPED = "tls11/finished/finished"
HOSTILE = "</script><img src=x onerror=alert(1)>$&@DATA@"


@pytest.fixture(scope="module")
def report(client_files):
    peer = FunctionClient(lambda target: ssl_client(target, verify=False), client_files, 30)
    outcomes = Runner(peer).run(battery("client", [EXPIRED, EXTENSION, KNOWN, FIXED, SKIPPED]))
    outcomes = [o._replace(attempt=o.attempt._replace(output=["said:", HOSTILE])) for o in outcomes]
    return CheckReport(HOSTILE, outcomes, peer.options, baseline=Baseline([KNOWN, FIXED]))


@pytest.fixture(scope="module")
def page(report, tmp_path_factory):
    executable = program("chromium")
    sync_api = pytest.importorskip("playwright.sync_api")
    path, trouble = tmp_path_factory.mktemp("page") / "check.html", []
    path.write_bytes(html_of(report))
    with sync_api.sync_playwright() as playwright:
        context = playwright.chromium.launch(executable_path=executable).new_context()
        context.on("console", lambda message: trouble.append(message.text))
        context.on("weberror", lambda error: trouble.append(error.error))
        own = path.as_uri(), "blob:"
        context.on("request", lambda r: r.url.startswith(own) or trouble.append(r.url))
        tab = context.new_page()
        tab.goto(path.as_uri())
        yield tab
    assert trouble == []


def scenario(page, name):
    found = page.locator(f'[id="{name}"]')
    if found.get_attribute("open") is None:
        found.locator("summary").first.click()
    return found


def test_it_opens_with_the_verdict_and_the_worst_failure(page):
    assert page.inner_text("h1") == "FAILED: 2 new failures (1 high, 1 low)"
    assert page.locator("h3").all_inner_texts() == [
        "high: certificate-dates, in 1 scenario",
        "low: extension-offered, in 1 scenario",
    ]


def test_an_expired_certificate_shows_its_dates(page):
    found = scenario(page, EXPIRED)
    assert "2020-01-01T00:00:00Z to 2021-01-01T00:00:00Z" in found.locator("mark").all_inner_texts()
    assert "verified" not in found.locator("figure, details").all_text_contents()[0]
    assert "verified" not in found.locator("details").first.text_content()


def test_the_flawed_bytes_are_marked_and_one_click_leads_to_them(page):
    found = scenario(page, EXTENSION)
    assert " ".join(found.locator("pre mark").all_inner_texts()) == "fa 00 00 00"
    with page.expect_popup() as opened:
        found.get_by_role("button").click()
    view = opened.value
    assert view.inner_text("h1") == EXTENSION
    assert "0xfa00" in view.inner_text("#fields [aria-selected=true]")
    assert "extension-offered" in view.inner_text("#findings")


def test_it_has_all_that_the_terminal_says(page, report):
    text = page.text_content("body")
    for line in map(click.unstyle, report.text(verbose=False)):
        if not line.startswith(FIXED):
            assert all(part.strip() in text for part in line.split(": ")), line
    baseline = text.partition("These now pass")[2]
    assert FIXED in baseline and KNOWN in baseline.partition("1 known failure")[2]


def test_it_explains_each_word(page):
    words = page.locator("table th").all_inner_texts()
    assert {"accepted", "violated", "untested", "skipped", "high", "medium", "low"} <= set(words)


def test_what_the_peer_printed_stays_text(page):
    assert HOSTILE in scenario(page, EXPIRED).text_content() and not page.locator("img").count()


def test_it_fits_a_narrow_window(page):
    page.set_viewport_size({"width": 400, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") <= 400
