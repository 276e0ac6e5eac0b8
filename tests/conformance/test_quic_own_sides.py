"""The verdicts of `check --quic` on our own sides, whole and with one defect."""

import pytest

from tests.conformance.test_defects import MayPanic, Panic
from tests.support.switches import around
from tlsreplay.conformance.runner import battery
from tlsreplay.conformance.trials import Trials
from tlsreplay.double.timeline import Kind
from tlsreplay.endpoint.endpoint import Endpoint
from tlsreplay.transport.quic import frames
from tlsreplay.transport.quic.link import QuicLink
from tlsreplay.transport.quic.rules import QUIC


def outcome(side, name):
    [scenario] = battery(side, [f"quic/{name}"], over={"quic": True})
    peer = MayPanic(side, quic=True, strict=True, **{"data": "echo"} if side == "server" else {})
    peer.transport = QUIC
    return Trials(peer).outcome(scenario)


@pytest.mark.parametrize("side", ["client", "server"])
def test_a_crash_on_a_packet_that_starts_with_half_a_frame_type(side):
    """A whole type that is unknown does not show this defect."""

    def frames_in(original, data, start):
        if len(data) - start < 1 << (data[start] >> 6):
            raise Panic
        return original(data, start)

    def receive(original, link, *given):
        if link.side != side:
            return original(link, *given)
        with around(frames, "frames_in", frames_in):
            return list(original(link, *given))

    cut, unknown = (f"finished/quic-frame-encoding-{how}" for how in ("cut-type", "unknown"))
    assert outcome(side, cut).verdict == "pass"
    with around(QuicLink, "receive", receive):
        assert [outcome(side, name).verdict for name in (cut, unknown)] == ["crashed", "pass"]


@pytest.mark.parametrize("side", ["client", "server"])
@pytest.mark.parametrize(("stays", "verdict"), [(True, "accepted"), (False, "pass")])
def test_silence_is_a_refusal_only_if_the_peer_is_gone(side, stays, verdict):
    """Each acknowledges the flaw, and then sends no message and no CONNECTION_CLOSE."""
    stuck, has_acknowledged = set(), set()

    def enforce(original, endpoint, event):
        if endpoint.side == side and any(problem.is_violation for problem in event.problems):
            stuck.add(endpoint.link)
        else:
            original(endpoint, event)

    def send(original, link, message):
        return message.data if link in stuck else original(link, message)

    def to_send(original, link, now):
        datagrams = [] if link in has_acknowledged and not stays else original(link, now)
        has_acknowledged.update(stuck)
        return datagrams

    with (
        around(Endpoint, "_enforce_rules", enforce),
        around(QuicLink, "send", send),
        around(QuicLink, "to_send", to_send),
    ):
        found = outcome(side, "*/quic-parameters-valid-ack-delay-exponent")
    assert stuck and found.attempt.timeline.has(Kind.SILENCE)
    assert found.verdict == verdict
