"""Who spoke when: two streams merged into flows.

A capture's order is not to be trusted, but ACK numbers are: no byte is placed before one that its
sender had acknowledged. Where that leaves a choice, whoever is speaking goes on.
"""

from collections.abc import Sequence
from typing import NamedTuple

from tlsreplay.formats.capture.stream import Stream


class _Run(NamedTuple):
    """Bytes up to `end`, sent after `heard` bytes of the peer's."""

    end: int
    heard: int
    number: int


def merge(streams: Sequence[Stream], data: Sequence[bytes]) -> list[tuple[int, bytes]]:
    """Alternating flows, each with the index of its stream. Stream 0 starts if either may.

    What answers bytes that are not in `data` is left out, since it cannot be read without them.
    """
    runs = [_runs(streams[side], streams[1 - side], len(data[side])) for side in (0, 1)]
    placed, side = [0, 0], 0
    turns: list[list[int]] = []  # side, start and end
    while True:
        ready = [s for s in (side, 1 - side) if runs[s] and runs[s][-1].heard <= placed[1 - s]]
        if ready:
            side = ready[0]
            end = runs[side][-1].end
        elif all(runs) and all(runs[s][-1].heard <= len(data[1 - s]) for s in (0, 1)):
            # Each waits for the other, so one is a retransmission whose original is not here.
            side = max((0, 1), key=lambda s: runs[s][-1].number) if turns else 0
            end = min(runs[side][-1].end, runs[1 - side][-1].heard)
        else:
            return [(side, data[side][start:end]) for side, start, end in turns]
        if not turns or turns[-1][0] != side:
            turns.append([side, placed[side], end])
        placed[side] = turns[-1][2] = end
        if end == runs[side][-1].end:
            runs[side].pop()


def _runs(stream: Stream, peer: Stream, size: int) -> list[_Run]:
    """Last first. A retransmission has a later ACK, so the lowest at or after a byte counts."""
    start, peer_start = stream.start, peer.start
    # The ACK of a FIN is one past the last byte.
    peer_size = peer.end - peer_start
    marks = [
        (position + len(data) - start, 0 if heard is None else heard - peer_start, number)
        for position, number, data, _, heard in stream.payloads
    ]
    runs: list[_Run] = []
    for end, heard, number in sorted(marks, reverse=True):
        if not runs or heard < runs[-1].heard:
            end = min(end, size)
            if end <= 0:
                break
            if runs and runs[-1].end == end:
                runs.pop()
            runs.append(_Run(end, min(heard, peer_size), number))
    return runs
