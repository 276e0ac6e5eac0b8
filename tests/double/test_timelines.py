"""The judge, on timelines alone. A word with > is ours, one with < the peer's, and ! the flaw."""

import pytest

from tlsreplay.double.reaction import LEGAL, Demand, Progress, read
from tlsreplay.double.timeline import Entry, Kind, Timeline

KINDS = {
    "!": Kind.FAULT,
    ">data": Kind.WE_SENT_DATA,
    ">waited": Kind.WE_WAITED,
    ">close": Kind.WE_CLOSED,
    ">abort": Kind.WE_ABORTED,
    "<?": Kind.UNREADABLE,
    "<data": Kind.DATA,
    "<answer": Kind.ANSWER,
    "<clear": Kind.CLEARTEXT,
    "<alert": Kind.ALERT,
    "<close": Kind.CLOSE_NOTIFY,
    "<end": Kind.END_OF_STREAM,
    "<open": Kind.KEPT_OPEN,
    "<silence": Kind.SILENCE,
}
PROOF, USUAL, LATE = (Demand(each) for each in (Progress.MESSAGE, Progress.FLIGHT, Progress.DATA))
PROMPTED = USUAL._replace(may_speak_first=False)
HELLO = "! >ClientHello"
# Each is a handshake up to the double's Finished.
OF_SERVER = ">ClientHello <ServerHello <Finished"
OF_CLIENT = "<ClientHello >ServerHello"
OF_OLD_CLIENT = "<ClientHello >ServerHelloDone <ClientKeyExchange <Finished"


def entry(word):
    word, _, name = word.partition(":")
    if word in KINDS:
        return Entry(KINDS[word], name)
    return Entry(Kind.WE_SENT if word[0] == ">" else Kind.MESSAGE, word[1:])


def reading(peer, words, demand):
    return read(Timeline(peer, "!" in words, map(entry, words.split())), demand)


@pytest.mark.parametrize(
    ("words", "demand", "reaction"),
    [
        (f"{HELLO} <alert", USUAL, "refused"),
        (f"{HELLO} <end", USUAL, "refused"),
        (f"{HELLO} <silence", USUAL, "refused"),
        (f"{HELLO} <open <silence", USUAL, "accepted"),
        (f"{HELLO} <open <silence", LEGAL, "refused"),
        (HELLO, USUAL, "untested"),
        # It answers in full, and objects only to what we do next.
        (f"{HELLO} <ServerHello <Finished >abort <alert", USUAL, "accepted"),
        (f"{HELLO} <ServerHello <? <alert", USUAL, "accepted"),
        (f"{HELLO} <ServerHello >abort <alert", USUAL, "accepted"),
        (f"{HELLO} <ServerHelloDone >Finished <alert", USUAL, "accepted"),
        (f"{HELLO} >abort <alert", USUAL, "untested"),
        # It finds the flaw as it builds its answer, which is too late only for a proof.
        (f"{HELLO} <ServerHello <alert", USUAL, "refused"),
        (f"{HELLO} <ServerHello <alert", PROOF, "accepted"),
        (f"{HELLO} <ServerHello", USUAL, "accepted"),
        # It asks for another hello first.
        (f"{HELLO} <HelloRetryRequest {HELLO} <alert", USUAL, "refused"),
        (f"{HELLO} <HelloRetryRequest >ClientHello <alert", USUAL, "accepted"),
        (f"{HELLO} <HelloVerifyRequest >ClientHello <alert", USUAL, "refused"),
        # What was on its way shows nothing.
        (">ClientHello ! >data <ServerHello <Finished >Finished <alert", USUAL, "refused"),
        (f"{OF_SERVER} ! >Finished >data <NewSessionTicket <alert", PROOF, "refused"),
        (f"{OF_SERVER} ! >Finished >data <data <alert", PROOF, "refused"),
        (f"{OF_SERVER} ! >Finished >data <data <alert", PROMPTED, "accepted"),
        (f"{OF_SERVER} ! >Certificate >Finished >data <answer <alert", LATE, "accepted"),
        (f"{HELLO} <ServerHelloDone <alert", USUAL._replace(follows_message=True), "refused"),
        # We stop waiting, and it objects to that.
        (f"{OF_SERVER} >Finished ! >data >waited >close <alert", USUAL, "untested"),
        (f"{OF_SERVER} >Finished ! >data >waited >close <end", USUAL, "untested"),
        (f"{OF_SERVER} >Finished ! >data >waited >close <close", USUAL, "accepted"),
        (f"{OF_SERVER} >Finished ! >data >close <alert", USUAL, "refused"),
        (f"{OF_SERVER} <alert ! >Finished", USUAL, "untested"),
        # What is legal has to be taken to the end.
        (f"{HELLO} <ServerHello <Finished >Finished >data <answer <close", LEGAL, "accepted"),
        (f"{HELLO} <ServerHello <Finished >Finished >data <answer <alert", LEGAL, "refused"),
        (f"{HELLO} <ServerHello <Finished >Finished >data <end", LEGAL, "refused"),
    ],
)
def test_a_server(words, demand, reaction):
    assert reading("server", words, demand).reaction == reaction


@pytest.mark.parametrize(
    ("words", "demand", "reaction"),
    [
        (f"{OF_CLIENT} ! >Certificate >Finished <Finished <close", LATE, "refused"),
        (f"{OF_CLIENT} ! >Certificate >Finished <Finished <alert", LATE, "refused"),
        (f"{OF_CLIENT} ! >Certificate >Finished <Finished <data <alert", LATE, "accepted"),
        (f"{OF_CLIENT} ! >Certificate >Finished <Finished <close", USUAL, "accepted"),
        (f"{OF_CLIENT} ! >Certificate >Finished <Certificate >abort", LATE, "untested"),
        ("<ClientHello ! >ServerHello >Finished <data <alert", USUAL, "refused"),  # early data
        # False Start
        (f"{OF_OLD_CLIENT} ! >Finished <data <alert", PROOF, "refused"),
        (f"{OF_OLD_CLIENT} ! >Finished <data <alert", PROMPTED, "accepted"),
        (f"{OF_OLD_CLIENT} ! >Finished <data >data >close <end", PROOF, "accepted"),
        ("<ClientHello ! >ServerHelloDone <Finished <data >Finished <alert", LATE, "accepted"),
        (f"{OF_CLIENT} >Finished ! >NewSessionTicket <Finished <data <alert", USUAL, "refused"),
        # STARTTLS, with no fault
        ("<end", LATE, "refused"),
        ("<clear >abort", LATE, "accepted"),
    ],
)
def test_a_client(words, demand, reaction):
    assert reading("client", words, demand).reaction == reaction


@pytest.mark.parametrize(("alert", "reaction"), [("", "accepted"), ("decode_error", "refused")])
def test_an_alert_that_shows_that_it_went_past(alert, reaction):
    demand = USUAL._replace(later_alerts=["bad_record_mac"])
    words = f"<ClientHello ! >ServerHello >Finished <alert:{alert}"
    assert reading("client", words, demand).reaction == reaction


@pytest.mark.parametrize(("ending", "reaction"), [("<end", "untested"), ("<close", "accepted")])
def test_only_the_client_knows_what_it_made_of_an_answer(ending, reaction):
    words = f"{OF_CLIENT} >Finished <Finished <data ! >data >close {ending}"
    found = reading("client", words, USUAL)
    assert (found.reaction, found.is_unclear) == (reaction, True)
