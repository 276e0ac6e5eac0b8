"""A quick proof that a connection's key log lines are right: each opens the first of its records.

To read a whole handshake costs many times more than all the rest of an import. So that is left
for a connection which does not pass here, whatever the reason.
"""

from collections.abc import Mapping, Sequence

from tlsreplay.captures.recognition import SAMPLED_RECORDS, Sample
from tlsreplay.crypto.hashing import size_of
from tlsreplay.crypto.prf import prf_for
from tlsreplay.crypto.suites import Suite, suite_of
from tlsreplay.protocol.keys.secrets import Epoch, Secret, TrafficKeys
from tlsreplay.sides import CLIENT
from tlsreplay.transport.cipher import protection
from tlsreplay.transport.protection import Protection
from tlsreplay.transport.stream.records import HEADER_BYTES, Record
from tlsreplay.wire import messages as m
from tlsreplay.wire.codec import Context, DecodeError
from tlsreplay.wire.registry import HANDSHAKE, TLS13

_SESSION_ID_AT = 38  # in a ServerHello, with its header
_FINISHED_OVERHEAD = HEADER_BYTES + 4 + 1  # two headers, and the inner content type


def all_open(sample: Sample, client_random: bytes, secrets: Mapping[str, bytes]) -> bool:
    """`secrets` are by their labels."""
    hello, from_client, from_server = sample
    at = _SESSION_ID_AT + 1 + int.from_bytes(hello[_SESSION_ID_AT : _SESSION_ID_AT + 1])
    suite = suite_of(int.from_bytes(hello[at : at + 2]))
    if not suite or not suite.bulk or suite.is_export or not from_client:
        return False
    if TLS13 in suite.versions:
        sides = ("CLIENT", from_client), ("SERVER", from_server)
        return all(_open_tls13(suite, side, records, secrets) for side, records in sides)
    master = secrets.get("CLIENT_RANDOM")
    if not master or len(secrets) > 1:
        return False
    return _opens_tls12(suite, hello, client_random, master, from_client[0])


def _opens_tls12(
    suite: Suite, server_hello: bytes, client_random: bytes, master: bytes, finished: bytes
) -> bool:
    try:
        hello = m.decode(HANDSHAKE, server_hello, Context())
    except DecodeError:
        return False
    if not isinstance(hello, m.ServerHello) or hello.version not in suite.versions:
        return False
    prf = prf_for(hello.version, suite, (client_random, hello.random))
    keys = TrafficKeys(
        Epoch.ENCRYPTED,
        _given(),
        suite,
        lambda secret: prf.write_keys(prf.key_block(secret), CLIENT),
        hello.version,
        hello.has("encrypt_then_mac"),
    )
    return _opens(protection(keys, suite, master), finished)


def _open_tls13(
    suite: Suite, side: str, records: Sequence[bytes], secrets: Mapping[str, bytes]
) -> bool:
    handshake = secrets.get(f"{side}_HANDSHAKE_TRAFFIC_SECRET")
    application = secrets.get(f"{side}_TRAFFIC_SECRET_0")
    size = size_of(suite.hash)
    if not (records and handshake and application and len(handshake) == len(application) == size):
        return False
    keys = TrafficKeys(Epoch.HANDSHAKE, _given(), suite)
    opener = protection(keys, suite, handshake)
    if not _opens(opener, records[0]):
        return False
    # A Finished that has a record to itself shows by its size where the handshake ends.
    finished = _FINISHED_OVERHEAD + size + (suite.bulk.tag_size if suite.bulk else 0)
    end = next((count for count, record in enumerate(records, 1) if len(record) == finished), 0)
    if not 0 < end < len(records):
        end = 1
        while end < len(records) and _opens(opener, records[end]):
            end += 1
    if end == len(records):
        return end < SAMPLED_RECORDS  # the side has sent nothing after the handshake
    return _opens(protection(keys, suite, application), records[end])


def _given() -> Secret:
    """One with no candidates, since `protection` is given the value itself."""
    return Secret("", b"", tuple, ())


def _opens(opener: Protection, record: bytes) -> bool:
    version = int.from_bytes(record[1:3])
    return opener.open(Record(record[0], version, record[HEADER_BYTES:])) is not None
