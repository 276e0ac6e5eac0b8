"""Recordings of Python's `ssl` talking to itself in memory, and hellos made by hand."""

import contextlib
import datetime
import ssl
import tempfile
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

import tlsreplay
from tlsreplay.formats.keylog import read_keylog
from tlsreplay.wire import messages as m
from tlsreplay.wire.records import Record

VERSIONS = {"1.2": ssl.TLSVersion.TLSv1_2, "1.3": ssl.TLSVersion.TLSv1_3}


def identity(name="localhost", organisation="Example", curve=ec.SECP256R1):
    """A new key and its self-signed certificate."""
    key = ec.generate_private_key(curve())
    subject = x509.Name(
        [
            x509.NameAttribute(x509.NameOID.ORGANIZATION_NAME, organisation),
            x509.NameAttribute(x509.NameOID.COMMON_NAME, name),
        ]
    )
    dates = datetime.datetime(2020, 1, 1), datetime.datetime(2060, 1, 1)
    serial = x509.random_serial_number()
    builder = x509.CertificateBuilder(subject, subject, key.public_key(), serial, *dates)
    names = x509.SubjectAlternativeName([x509.DNSName("localhost")])
    return key, builder.add_extension(names, False).sign(key, hashes.SHA256())


def der(certificate):
    return certificate.public_bytes(serialization.Encoding.DER)


IDENTITY = identity()


def record(version="1.3", *, alpn=("h2",), sni="localhost", writes=(b"ping\n",), who=IDENTITY):
    """The client sends each of `writes`, the server answers, and both close."""
    with tempfile.TemporaryDirectory() as folder:
        pem, keylog = Path(folder, "server.pem"), Path(folder, "keylog")
        encoding, plain = serialization.Encoding.PEM, serialization.NoEncryption()
        key = who[0].private_bytes(encoding, serialization.PrivateFormat.PKCS8, plain)
        pem.write_bytes(key + who[1].public_bytes(encoding))
        client = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        client.check_hostname, client.verify_mode = False, ssl.CERT_NONE
        client.maximum_version, client.keylog_filename = VERSIONS[version], keylog
        client.set_alpn_protocols(alpn)
        server = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        server.load_cert_chain(pem)
        server.set_alpn_protocols(["h2"])
        chunks = _converse(client, server, sni, writes)
        return tlsreplay.Transcript.from_chunks(chunks, read_keylog(keylog))


def _converse(client_context, server_context, sni, writes):
    inboxes = {"client": ssl.MemoryBIO(), "server": ssl.MemoryBIO()}
    out, chunks = ssl.MemoryBIO(), []
    peers = {
        "client": client_context.wrap_bio(inboxes["client"], out, server_hostname=sni),
        "server": server_context.wrap_bio(inboxes["server"], out, server_side=True),
    }

    def step(side, action, *arguments):
        with contextlib.suppress(ssl.SSLWantReadError):
            getattr(peers[side], action)(*arguments)
        chunks.append((side, out.read()))
        inboxes["server" if side == "client" else "client"].write(chunks[-1][1])

    for side in ("client", "server") * 3:
        step(side, "do_handshake")
    for data in writes:
        step("client", "write", data)
    while inboxes["server"].pending:
        step("server", "read", 1 << 16)
    step("server", "write", b"pong\n")
    step("client", "read")
    step("client", "unwrap")
    step("server", "unwrap")
    return chunks


def saved(transcript, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    tlsreplay.dump(transcript, path)
    return path


def without_secrets(transcript):
    return tlsreplay.Transcript(transcript.flows)


def with_bad_signature(transcript):
    """A TLS 1.2 recording with one bit of its ServerKeyExchange's signature flipped."""
    entry = next(e for e in tlsreplay.verify(transcript).messages if e.name == "ServerKeyExchange")
    place = entry.place(len(entry.message.encode()) - 1)
    chunks = [(flow.sender, bytearray(flow.data)) for flow in transcript.flows]
    chunks[place.flow - 1][1][place.offset] ^= 1
    return tlsreplay.Transcript.from_chunks(chunks, transcript.keylog)


def hello(*extensions, suites=(0xC02B,), session_id=b""):
    return m.ClientHello(0x0303, bytes(32), session_id, tuple(suites), (0,), extensions)


def in_the_clear(*said):
    """A transcript of (sender, message) pairs, a record for each."""
    return tlsreplay.Transcript.from_chunks(
        (sender, Record(message.content_type, 0x0303, message.encode()).encode())
        for sender, message in said
    )
