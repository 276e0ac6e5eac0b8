"""The bytes with which our own server refuses a client."""

import pytest

from tlsreplay.double.connection import converse
from tlsreplay.double.factory import make_factory


def served(*faults, **options):
    """What the server sends to a built-in client with these faults."""
    client = make_factory("client", None, faults=list(faults), **options)
    return converse(client.connection(), make_factory("server", None).connection())


def test_no_ecdhe_suite_is_selected_without_a_shared_group():
    _, result = served(
        "set:ClientHello.extensions.supported_groups=0x0777",
        tls="1.2",
        cipher="TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256",
    )
    assert result.transcript.stream("server") == bytes.fromhex("15 0303 0002 0228")


@pytest.mark.parametrize("version", ["0x0000", "0x0200"])
def test_an_alert_does_not_copy_a_nonsensical_version(version):
    faults = f"set:ClientHello.version={version}", "record-version:ClientHello:TLSv1.0"
    _, result = served(*faults, tls="1.2")
    assert result.transcript.stream("server") == bytes.fromhex("15 0301 0002 0246")


@pytest.mark.parametrize(("tls", "alert"), [("1.3", "unexpected_message"), ("1.2", "decode_error")])
def test_a_change_cipher_spec_of_several_bytes(tls, alert):
    assert served("lengthen:ChangeCipherSpec", tls=tls)[0].peer_alert == alert
