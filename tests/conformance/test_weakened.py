"""A real library with one check taken away is `accepted` where it used to pass."""

import pytest

from scripts.check_go import GoPeer
from tests.support import capabilities, checked_peers, sampled
from tlsreplay.conformance.runner import battery

# The side, the function of tlslite-ng that checks, a part of its message, and the scenario.
TLSLITE = """
client | _clientGetServerHello | session_id does not match | tls13/server-hello/session-id-echo
client | _clientGetServerHello | Unexpected extension | tls13/hello-retry*/extension-offered-unknown
client | _clientGetServerHello | did sent the key share | tls13/*/retry-group-needless
client | _clientGetServerHello | did not cause update | tls13/*/retry-changes-hello
client | _clientGetServerHello | different cipher | tls13/*/retry-kept-suite
client | _clientGetServerHello | Too new version | tls13/server-hello/version-selection-unknown
client | _clientGetServerHello | incorrect ciphersuite | tls12/server-hello/suite-offered
client | _clientGetServerHello | incorrect compression | tls12/server-hello/compression-offered
client | _clientGetServerHello | record_size_limit | tls12/*/record-size-limit-minimum
client | _clientKeyExchange | None | tls12/server-key-exchange/signature-rsa
client | _getFinished | Finished message is incorrect | tls12/finished/finished
client | _getMsg | not aligned | tls13/finished/key-change-boundary
client | _getNextRecordFromSocket | empty non-application | tls13/application*/record-empty-alert
client | _handshakeClientAsyncHelper | downgrade protection | tls12/hello/downgrade-sentinel
server | _getFinished | ChangeCipherSpec type | tls12/*/change-cipher-spec-value
server | _getFinished | Finished message is incorrect | tls12/finished/finished
server | _getMsg | Invalid CCS | tls13/*/change-cipher-spec-value
server | _handshakeServerAsyncHelper | renegotiation info | tls12/*/renegotiation-info-first
server | _serverCertKeyExchange | Signature failed | tls12/certificate-verify/signature-ecdsa
server | _serverCertKeyExchange | Invalid signature algorithm | tls12/*/scheme-offered-md5
server | _serverGetClientHello | Too old version | tls13/*/legacy-version-ssl3
server | _serverGetClientHello | empty name in ALPN | tls12/*/vector-length-alpn-name
server | _serverGetClientHello | without uncompressed | tls12/*/client-point-formats
server | _serverGetClientHello | None | tls11/hello/fallback-refused
server | _serverTLS13Handshake | Binder does not verify | tls13/client-hello/binder
server | _serverTLS13Handshake | Finished value | tls13/finished/finished
"""
# The side, a part of Go's check, and the scenario.
GO = """
client | server's Finished message was incorrect | tls12/finished/finished
client | did not echo the legacy session ID | tls13/server-hello/session-id-echo
client | incorrect renegotiation extension contents | tls12/*/renegotiation-info-wrong
client | different EMS extension | tls12/*/resumption-extended-master-secret-dropped
client | selected an invalid PSK" | tls13/server-hello/psk-selection-index
server | invalid PSK binder | tls13/client-hello/binder
server | illegal compression methods | tls13/client-hello/compression-tls13
server | invalid client finished hash | tls13/finished/finished
"""


def rows(table):
    return [tuple(line.split(" | ")) for line in table.strip().splitlines()]


@pytest.mark.parametrize("row", sampled(rows(TLSLITE), 9), ids=" ".join)
def test_tlslite(row, client_files, server_files):
    pytest.importorskip("tlslite")
    side, function, message, name = row
    with checked_peers.tlslite_peer(side, client_files, server_files) as peer:
        [name] = (each.name for each in battery(side, [name]))
        before = checked_peers.verdicts(peer, name)[name]
        with checked_peers.tlslite_without(function, message):
            after = checked_peers.verdicts(peer, name)[name]
    assert before in ("pass", "wrong-alert")
    assert after == "accepted"


@pytest.mark.thorough
@pytest.mark.slow
def test_go(tmp_path):
    go = GoPeer(tmp_path.resolve(), capabilities.go())
    for side, text, name in rows(GO):
        [check] = [check.name for check in go.checks.values() if text in check.text]
        [(before, reached)] = go.run(side, battery(side, [name]))
        [(after, _)] = go.run(side, battery(side, [name]), without=check)
        assert check in reached and before.verdict in ("pass", "wrong-alert"), text
        assert after.verdict == "accepted", text
    assert len(go.messages_reached()) >= 58
