"""The public names are a promise: change these lists only on purpose, with docs/python.md."""

import dataclasses
import re

import pytest

import tlsreplay
from tests.support import ROOT
from tlsreplay.live.doubles import DoubleSettings

DOUBLE = "ca_file crl_file check close fingerprint hostname in_memory peer_cert_file results wait"
NAMES = """
    Client Connection Error Finding Flow FormatError Offer Report Result Server Transcript
    UsageError dump dumps load loads messages verify
"""
MEMBERS = {
    "Server": f"{DOUBLE} address client_context ech_config_list url",
    "Client": f"{DOUBLE} connect server_context",
    "Connection": "close done exchange",
    "Result": """
        alpn applied_faults reaction cipher_suite differences notes offer ok peer_alert peer_data
        peer_messages problem
        report resumed srtp_keying_material srtp_profile transcript unapplied_faults version
    """,
    "Offer": """
        alpn cipher_suites extensions groups key_shares server_name signature_schemes versions
    """,
    "messages": """
        Alert ApplicationData Certificate CertificateEntry CertificateRequest CertificateStatus
        CertificateVerify ChangeCipherSpec ClientHello ClientKeyExchange EncryptedExtensions
        EndOfEarlyData Extension Finished HelloRequest HelloRetryRequest KeyUpdate Message
        NewSessionTicket ServerHello ServerHelloDone ServerKeyExchange
    """,
}
OPTIONS = """
quic quic_version validate_address
    alpn cert cert_key cert_type cipher client_auth data early_data exact expect_failure faults
    client_ca ech ech_config ech_grease expect forward handler request_cert retry san staple
    group keylogs keys prelude psks resume seed send sigalg sni strict then timeout tls trust
    dtls mtu srtp connection_id starttls
"""


def public(thing):
    return {name for name in dir(thing) if name[0].isalpha()}


def test_the_exported_names():
    assert set(tlsreplay.__all__) == public(tlsreplay) == set(NAMES.split())
    assert all(getattr(tlsreplay, name).__doc__ for name in tlsreplay.__all__)
    with pytest.raises(AttributeError, match="no attribute 'Double'"):
        _ = tlsreplay.Double


@pytest.mark.parametrize("name", MEMBERS)
def test_the_members(name):
    thing = getattr(tlsreplay, name)
    if name in ("Server", "Client"):
        thing = thing()
    elif name == "Result":
        thing = tlsreplay.Server().in_memory().close()
    fields = dataclasses.fields(thing) if name == "Offer" else ()
    assert public(thing) | {field.name for field in fields} == set(MEMBERS[name].split())


def test_the_options():
    assert set(DoubleSettings.__annotations__) == set(OPTIONS.split())


def test_the_manual_has_every_name():
    page = (ROOT / "docs" / "python.md").read_text()
    documented = set(re.findall(r"\w+", " ".join(re.findall(r"`([^`\n]+)`", page))))
    assert set(" ".join([NAMES, OPTIONS, *MEMBERS.values()]).split()) - documented == set()
