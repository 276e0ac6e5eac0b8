"""Each side's bytes as plain files, such as a fuzzer takes for seeds."""

from collections.abc import Iterator

from tlsreplay.formats.transcript import Transcript
from tlsreplay.sides import SIDES


def raw_files(transcript: Transcript, has_datagrams: bool) -> Iterator[tuple[str, bytes]]:
    """The end of each file's name, and its bytes. A datagram has a file to keep its boundaries."""
    if has_datagrams:
        for number, flow in enumerate(transcript.flows, 1):
            yield f".{number:04}.{flow.sender}.bin", flow.data
    else:
        yield from ((f".{side}.bin", data) for side in SIDES if (data := transcript.stream(side)))
