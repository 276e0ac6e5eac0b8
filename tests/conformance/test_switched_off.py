"""Our own side, with just one rule switched off, passes none of that rule's scenarios."""

from fnmatch import fnmatchcase

import pytest

from tests.conformance.test_own_sides import able, insisted_on, recording_for
from tests.support import sampled
from tests.support.switches import OwnSide, switched_off
from tlsreplay.conformance.judge import ENDED_EARLY
from tlsreplay.conformance.runner import battery
from tlsreplay.conformance.trials import Trials

# Where there is no way to go on, so that a side without the check fails all the same.
NO_WAY_ON = {
    "the record holds nothing to go on with": "/record-mac-like-*no-* /record-mac-like-only-padding"
    " /record-mac-like-*beyond-record",
    "cryptography hides wrong RSA padding": "/premaster-padding-*",
    "our reader cannot find the next record after this one": "/record-header"
    " /record-content-type-unknown tls12/*/record-size-ciphertext",
    "our reader takes nothing in the clear once it has keys": "/record-protected"
    " client:tls12/application-data/record-mac-in-clear client:tls13/*/record-mac-in-clear",
    "cryptography computes no secret from such a value": "/public-value-cut /public-value-long"
    " /public-value-infinity /public-value-off-curve* /public-value-mlkem-* /vector-length-point"
    " server-hello/vector-length-key-share /public-value-order-t*",
    "our client would go on with zeros, as another scenario expects": "key-share-empty-secret",
    "the server is left with nothing to choose from": "server:*/vector-length-suites"
    " server:*/vector-length-alpn-list server:tls13/*/vector-length-s*"
    " server:*/extension-required-groups server:*/extension-required-schemes",
    "there is no key to go on with": "/vector-length-empty-entry /message-order-key-exchange-first"
    " server:tls12/*/message-order-swapped",
    "a second check refuses it": "/extension-offered-quic /extension-offered-status -unasked-status"
    " /ech-inner-version /ech-binding /ech-second-offer"
    " server:tls1[012]/certificate/message-order-[sn]*",
    "our server then declines the session, which is right too": "/binder-long"
    " /extended-master-secret-dropped",
}


def can_go_on(side, scenario):
    patterns = (pattern for patterns in NO_WAY_ON.values() for pattern in patterns.split())
    name = f"{side}:{scenario.name}"
    return not any(fnmatchcase(name, f"*{pattern}") for pattern in patterns)


def outcome(side, scenario, ca):
    given, recording = able(scenario, ca), None
    if side == "server":
        recording, given["data"] = recording_for(scenario), "echo"
    elif "server_name" in scenario.lacks:
        del given["sni"]
    peer = OwnSide(side, recording, **given)
    if side == "server" and given.get("client_auth"):
        peer.options["client_auth"] = True
    peer.options |= insisted_on(scenario)
    if scenario.rule_id == "certificate-status":
        peer.options["staple"] = True  # as for a client that requires that
    with switched_off(scenario.rule_id, side):
        return Trials(peer).outcome(scenario)


CASES = [
    (side, scenario)
    for side in ("client", "server")
    for scenario in battery(side)
    if (scenario.must_abort or "must-if-required" in scenario.marks)
    and "unanswerable" not in scenario.marks  # the server has nothing to answer with
    and "several" not in scenario.marks  # the other rules refuse it. test_defects.py has those
    and can_go_on(side, scenario)
]


@pytest.mark.parametrize("case", sampled(CASES, 40), ids=lambda case: f"{case[0]}:{case[1].name}")
def test_a_side_without_the_check_does_not_pass(case, client_files):
    found = outcome(*case, client_files.ca())
    assert found.verdict in ("accepted", "hung") or found.skip == ENDED_EARLY, found.detail
