"""aiortc's DTLS transport on a plain UDP port, with no ICE.

    webrtc.py client|server PORT FINGERPRINT [--any-certificate]

A client sends a line and waits for the answer; a server echoes, for any number of clients. Each
prints the SRTP keys that aiortc gives to libsrtp.
"""

import asyncio
import sys
from types import SimpleNamespace

from aiortc import RTCCertificate, RTCDtlsFingerprint, RTCDtlsParameters, rtcdtlstransport

_SECONDS = 10


class Path:
    """What aiortc needs of an ICE transport."""

    def __init__(self, role, udp, address):
        self.role = "controlling" if role == "server" else "controlled"
        self._udp, self._address, self.inbox = udp, address, asyncio.Queue()

    async def _recv(self):
        return await self.inbox.get()

    async def _send(self, data):
        self._udp.sendto(data, self._address)


class Port(asyncio.DatagramProtocol):
    def __init__(self, role):
        self.role, self.paths, self.new = role, {}, asyncio.Queue()

    def connection_made(self, transport):
        self.udp = transport

    def path_to(self, address):
        if address not in self.paths:
            self.paths[address] = Path(self.role, self.udp, address)
            self.new.put_nowait(self.paths[address])
        return self.paths[address]

    def datagram_received(self, data, address):
        self.path_to(address).inbox.put_nowait(data)


def print_keys(policy=rtcdtlstransport.Policy):
    def printing(*, key, ssrc_type, **others):
        way = "sends" if ssrc_type == policy.SSRC_ANY_OUTBOUND else "receives"
        print(way, key.hex(), flush=True)
        return policy(key=key, ssrc_type=ssrc_type, **others)

    printing.__dict__.update(vars(policy))
    rtcdtlstransport.Policy = printing


async def converse(role, path, fingerprint):
    """Whether a line went there and back."""
    dtls = rtcdtlstransport.RTCDtlsTransport(path, [RTCCertificate.generateCertificate()])
    lines = asyncio.Queue()
    dtls._register_data_receiver(
        SimpleNamespace(_handle_data=lines.put, _handle_disconnect=lambda: lines.put_nowait(b""))
    )
    if "--any-certificate" in sys.argv:
        dtls._validate_peer_identity = lambda parameters: None
    try:
        async with asyncio.timeout(_SECONDS):
            await dtls.start(RTCDtlsParameters([RTCDtlsFingerprint("sha-256", fingerprint)]))
            if dtls.state != "connected":
                return False
            if role == "client":
                await dtls._send_data(b"ping\n")
            if (line := await lines.get()) and role == "server":
                await dtls._send_data(line)
            return bool(line)
    except TimeoutError:
        return False
    finally:
        await dtls.stop()


async def main(role, port, fingerprint, *flags):
    print_keys()
    ours = "127.0.0.1", int(port) if role == "server" else 0
    loop = asyncio.get_running_loop()
    udp, sorter = await loop.create_datagram_endpoint(lambda: Port(role), local_addr=ours)
    if role == "client":
        return await converse(role, sorter.path_to(("127.0.0.1", int(port))), fingerprint)
    print("listening on", udp.get_extra_info("sockname")[1], flush=True)
    running = []
    while True:
        running.append(asyncio.create_task(converse(role, await sorter.new.get(), fingerprint)))


if __name__ == "__main__":
    sys.exit(not asyncio.run(main(*sys.argv[1:])))
