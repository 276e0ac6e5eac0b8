"""The sample packets of RFC 9001 and RFC 9369, appendix A of each.

The values are the RFCs' own: by M. Thomson and S. Turner, and by M. Duke; copyright IETF Trust.
A client's protected packet is 1200 bytes long, so its start and its tag, which covers all of it,
stand here, and the rest is sealed anew.
"""

from typing import NamedTuple

import pytest

import tlsreplay
from tlsreplay.crypto.steps import Given
from tlsreplay.crypto.suites import suite_of
from tlsreplay.transport.quic.protection import PacketKeys, full_number, initial_keys, retry_tag
from tlsreplay.wire.codec import Reader
from tlsreplay.wire.quic import varint

x = bytes.fromhex
CONNECTION_ID = x("8394c8f03e515708")
CLIENT_FRAMES = x("""
    060040f1010000ed0303ebf8fa56f129 39b9584a3896472ec40bb863cfd3e868
    04fe3a47f06a2b69484c000004130113 02010000c000000010000e00000b6578
    616d706c652e636f6dff01000100000a 00080006001d00170018001000070005
    04616c706e0005000501000000000033 00260024001d00209370b2c9caa47fba
    baf4559fedba753de171fa71f50f1ce1 5d43e994ec74d748002b000302030400
    0d0010000e0403050306030203080408 050806002d00020101001c0002400100
    3900320408ffffffffffffffff050480 00ffff07048000ffff08011001048000
    75300901100f088394c8f03e51570806 048000ffff
""").ljust(1162, b"\0")
SERVER_FRAMES = x("""
    02000000000600405a020000560303ee fce7f7b37ba1d1632e96677825ddf739
    88cfc79825df566dc5430b9a045a1200 130100002e00330024001d00209d3c94
    0d89690b84d08a60993c144eca684d10 81287c834d5311bcf32bb9da1a002b00
    020304
""")
CHACHA_SECRET = x("9ac312a7f877468ebe69422748ad00a15443f18203a07d6060f688f30f21632b")


class Vectors(NamedTuple):
    version: int
    client_secret: str
    server_secret: str
    client_header: str
    client_start: str
    client_tag: str
    server_header: str
    server_packet: str
    retry: str
    chacha_packet: str
    chacha_update: str


RFC9001 = Vectors(
    1,
    "c00cf151ca5be075ed0ebfb5c80323c42d6b7db67881289af4008f1f6c357aea",
    "3c199828fd139efd216c155ad844cc81fb82fa8d7446fa7d78be803acdda951b",
    "c300000001088394c8f03e5157080000449e00000002",
    "c000000001088394c8f03e5157080000449e7b9aec34",
    "e221af44860018ab0856972e194cd934",
    "c1000000010008f067a5502a4262b50040750001",
    """cf000000010008f067a5502a4262b500 4075c0d95a482cd0991cd25b0aac406a
    5816b6394100f37a1c69797554780bb3 8cc5a99f5ede4cf73c3ec2493a1839b3
    dbcba3f6ea46c5b7684df3548e7ddeb9 c3bf9c73cc3f3bded74b562bfb19fb84
    022f8ef4cdd93795d77d06edbb7aaf2f 58891850abbdca3d20398c276456cbc4
    2158407dd074ee""",
    "ff000000010008f067a5502a4262b5746f6b656e04a265ba2eff4d829058fb3f0f2496ba",
    "4cfe4189655e5cd55c41f69080575d7999c25a5bfb",
    "1223504755036d556342ee9361d253421a826c9ecdf3c7148684b36b714881f9",
)
RFC9369 = Vectors(
    0x6B3343CF,
    "14ec9d6eb9fd7af83bf5a668bc17a7e283766aade7ecd0891f70f9ff7f4bf47b",
    "0263db1782731bf4588e7e4d93b7463907cb8cd8200b5da55a8bd488eafc37c1",
    "d36b3343cf088394c8f03e5157080000449e00000002",
    "d76b3343cf088394c8f03e5157080000449ea0c95e82",
    "a18b2faa745b6fe189cf772a9f84cbfc",
    "d16b3343cf0008f067a5502a4262b50040750001",
    """dc6b3343cf0008f067a5502a4262b500 4075d92faaf16f05d8a4398c47089698
    baeea26b91eb761d9b89237bbf872630 17915358230035f7fd3945d88965cf17
    f9af6e16886c61bfc703106fbaf3cb4c fa52382dd16a393e42757507698075b2
    c984c707f0a0812d8cd5a6881eaf21ce da98f4bd23f6fe1a3e2c43edd9ce7ca8
    4bed8521e2e140""",
    "cf6b3343cf0008f067a5502a4262b5746f6b656ec8646ce8bfe33952d955543665dcc7b6",
    "5558b1c60ae7b6b932bc27d786f4bc2bb20f2162ba",
    "c69374c49e3d2a9466fa689e49d476db5d0dfbc87d32ceeaa6343fd0ae4c7d88",
)
each_rfc = pytest.mark.parametrize("rfc", [RFC9001, RFC9369], ids=["9001", "9369"])


@each_rfc
def test_the_initial_secrets(rfc):
    for side, secret in ("client", rfc.client_secret), ("server", rfc.server_secret):
        assert initial_keys(rfc.version, CONNECTION_ID, side).secrets[0].value == x(secret)


@each_rfc
def test_the_initial_packets(rfc):
    aead = initial_keys(rfc.version, CONNECTION_ID, "client").cipher(0)
    sealed = aead.cipher.encrypt(aead.nonce((2).to_bytes(8)), CLIENT_FRAMES, x(rfc.client_header))
    assert sealed[-16:] == x(rfc.client_tag)
    flows = ("client", x(rfc.client_start) + sealed), ("server", x(rfc.server_packet))
    report = tlsreplay.verify(tlsreplay.Transcript.from_datagrams(flows))
    client, hello, server, answer = (entry.message for entry in report.messages)
    assert client.encode() == x(rfc.client_header) + CLIENT_FRAMES
    assert server.encode() == x(rfc.server_header) + SERVER_FRAMES
    assert (hello.server_name, answer.cipher_suite) == (b"example.com", 0x1301)


@each_rfc
def test_the_retry(rfc):
    packet = x(rfc.retry)
    assert retry_tag(rfc.version, CONNECTION_ID, packet[:-16]) == packet[-16:]


@each_rfc
def test_the_short_header_with_chacha20(rfc):
    keys = PacketKeys(rfc.version, suite_of(0x1303), Given(CHACHA_SECRET))
    opened = keys.open(x(rfc.chacha_packet), 1, largest=654_360_563)
    assert (opened.data, opened.number) == (x("4200bff4 01"), 654_360_564)
    keys.cipher(1)
    assert keys.secrets[1].value == x(rfc.chacha_update)


def test_the_examples_of_rfc_9000():
    samples = "c2197c5eff14e88c", "9d7f3e7d", "7bbd", "25", "4025"
    values = [151_288_809_941_952_652, 494_878_333, 15_293, 37, 37]
    assert [varint(Reader(x(sample))) for sample in samples] == values
    assert full_number(x("9b32"), 0xA82F30EA) == 0xA82F9B32
    assert (full_number(b"\x00", 0xFE), full_number(b"\xff", 0x100)) == (0x100, 0xFF)
