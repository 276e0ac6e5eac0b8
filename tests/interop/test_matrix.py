"""The built-in sides against real libraries. The table in matrix.md is the list of tests."""

import pytest

import tlsreplay
from tests.support import ROOT, capabilities
from tests.support.peers import curl, gnutls, go, openssl, python, tlslite
from tests.support.peers.common import DEADLINE, REPLY, REQUEST, SMTP, Setup
from tests.support.recordings import last_result
from tlsreplay.wire import extensions as ext

PEERS = {
    "Python `ssl`": python,
    "OpenSSL 3.5": openssl,
    "GnuTLS": gnutls,
    "Go": go,
    "curl": curl,
    "tlslite-ng": tlslite,
}


class Row:
    """`shows` says whether a report holds what the row is about. `ours` are a double's options."""

    def __init__(self, shows, ours, as_client=None, as_server=None, setup=None):
        self.shows, self.setup = shows, setup or {}
        self.as_client, self.as_server = ours | (as_client or {}), ours | (as_server or {})


def sent(report, name, sender=None):
    return [e.message for e in report.messages if e.name == name and sender in (None, e.sender)]


def version(option, name):
    return Row(lambda r: r.version == name, {"tls": option})


def suite(name, **setup):
    return Row(lambda r: r.cipher_suite == name, {"cipher": name}, setup=setup)


def resumption(option):
    return Row(
        lambda r: r.version == f"TLSv{option}" and not sent(r, "Certificate"),
        {"tls": option},
        as_client={"resume": True},
        setup={"connections": 2},
    )


def client_auth(option):
    return Row(
        lambda r: sent(r, "CertificateVerify", "client"),
        {"tls": option, "client_auth": True},
        setup={"client_auth": True},
    )


def accepted_early_data(report):
    early = [e.message.encode() for e in report.messages if e.epoch == "early"]
    return early[0] == b"early\n" and sent(report, "EndOfEarlyData")


ROWS = {
    "SSLv3": version("ssl3", "SSLv3"),
    "TLS 1.0": version("1.0", "TLSv1.0"),
    "TLS 1.1": version("1.1", "TLSv1.1"),
    "TLS 1.2": version("1.2", "TLSv1.2"),
    "TLS 1.3": version("1.3", "TLSv1.3"),
    "RC4": suite("TLS_RSA_WITH_RC4_128_SHA"),
    "3DES": suite("TLS_RSA_WITH_3DES_EDE_CBC_SHA"),
    "DHE": suite("TLS_DHE_RSA_WITH_AES_128_GCM_SHA256"),
    "CCM, TLS 1.2": suite("TLS_ECDHE_ECDSA_WITH_AES_128_CCM", key="ECDSA"),
    "CCM, TLS 1.3": suite("TLS_AES_128_CCM_SHA256"),
    "Encrypt-then-MAC": Row(
        lambda r: sent(r, "ServerHello")[0].has("encrypt_then_mac"),
        {"cipher": "TLS_ECDHE_RSA_WITH_AES_128_CBC_SHA"},
    ),
    "X25519MLKEM768": Row(
        lambda r: sent(r, "ServerHello")[0].get(ext.SERVER_SHARE).group == 0x11EC,
        {"group": "X25519MLKEM768"},
    ),
    "HelloRetryRequest": Row(
        lambda r: sent(r, "HelloRetryRequest"),
        {"tls": "1.3"},
        as_server={"group": "secp521r1"},
        setup={"retry": True},
    ),
    "Client certificate, SSLv3": client_auth("ssl3"),
    "Client certificate, TLS 1.2": client_auth("1.2"),
    "Client certificate, TLS 1.3": client_auth("1.3"),
    "Resumption, TLS 1.2": resumption("1.2"),
    "Resumption, TLS 1.3": resumption("1.3"),
    "0-RTT": Row(
        accepted_early_data,
        {"tls": "1.3"},
        as_client={"early_data": "early\n"},
        setup={"connections": 2, "early_data": b"early\n"},
    ),
    "Post-handshake authentication": Row(
        lambda r: (
            [e.epoch for e in r.messages if e.name == "CertificateVerify"]
            == ["handshake", "application"]
        ),
        {"tls": "1.3", "then": "post-handshake-auth"},
        setup={"client_auth": True, "starts": "post-handshake-auth"},
    ),
    "KeyUpdate": Row(lambda r: sent(r, "KeyUpdate"), {"tls": "1.3", "then": "key-update"}),
    "KeyUpdate by the peer": Row(
        lambda r: sent(r, "KeyUpdate", "client") and sent(r, "KeyUpdate", "server"),
        {"tls": "1.3"},
        setup={"starts": "key-update"},
    ),
    "Renegotiation": Row(lambda r: r.finished == 4, {"tls": "1.2", "then": "renegotiate"}),
    "Renegotiation by the peer": Row(
        lambda r: r.finished == 4, {"tls": "1.2"}, setup={"starts": "renegotiate"}
    ),
    "STARTTLS": Row(
        lambda r: len(sent(r, "Prelude")) == len(SMTP),
        {"prelude": [f"{side}:{text.decode()}" for side, text in SMTP]},
        setup={"prelude": SMTP},
    ),
}


def documented_cells():
    """(row, peer, the peer's role) for each mark in the table."""
    page = (ROOT / "tests" / "interop" / "matrix.md").read_text()
    lines = [line for line in page.splitlines() if line.startswith("|")]
    head, _, *rows = ([cell.strip() for cell in line.split("|")[1:-1]] for line in lines)
    factories = {"both": ["client", "server"], "client": ["client"], "server": ["server"], "": []}
    return [
        (name, peer, role)
        for name, *cells in rows
        for peer, cell in zip(head[1:], cells, strict=True)
        for role in factories[cell]
    ]


def test_the_table_has_every_row_in_both_roles_and_every_peer():
    cells = documented_cells()
    assert {(row, role) for row, _, role in cells} == {
        (row, role) for row in ROWS for role in ("client", "server")
    }
    assert {(peer, role) for _, peer, role in cells} == {
        (name, role)
        for name, peer in PEERS.items()
        for role in ("client", "server")
        if hasattr(peer, role)
    }


def serve(row, peer):
    with tlsreplay.Server(timeout=DEADLINE, **{"send": REPLY} | row.as_server) as double:
        setup = Setup(double.ca_file, **row.setup)
        if setup.starts == "post-handshake-auth":
            setup = setup._replace(starts=None)
        peer.client(double.address, setup)
        result = last_result(double, setup.connections)
    assert result.peer_data.endswith(b"\r\n\r\n" if peer is curl else REQUEST)
    return result


def connect(row, peer):
    with (
        tlsreplay.Client(timeout=DEADLINE, **row.as_client) as double,
        peer.server(Setup(double.ca_file, **row.setup)) as address,
    ):
        result = double.connect(address).wait()
        assert result.problem is None
    assert result.peer_data == REPLY
    return result


@pytest.mark.parametrize(("name", "peer", "role"), documented_cells())
def test_cell(name, peer, role, tmp_path, monkeypatch):
    if PEERS[peer] is openssl and name == "X25519MLKEM768":
        capabilities.openssl_with_ml_kem()
    if PEERS[peer] is openssl and name == "DHE":
        capabilities.openssl_with_dhe()
    monkeypatch.setattr(
        "tlsreplay.double.connection.PATIENCE", DEADLINE
    )  # a loaded machine is no silent peer
    result = (serve if role == "client" else connect)(ROWS[name], PEERS[peer])
    tlsreplay.dump(result.transcript, tmp_path / "flow.txt")
    report = tlsreplay.verify(tlsreplay.load(tmp_path / "flow.txt"))
    assert (report.status, report.outcome) == ("verified", "completed"), report
    assert ROWS[name].shows(report)
