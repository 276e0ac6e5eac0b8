"""Conversations that are sealed correctly throughout and lie in one place."""

import pytest

from tests.support import sampled
from tests.support.forger import (
    ALPN,
    COOKIE,
    EARLY,
    ECDSA_SHA256,
    ECDSA_SHA384,
    EMS,
    GROUPS,
    KEY_SHARE,
    MAX_FRAGMENT,
    MODES,
    P256,
    P384,
    POST_AUTH,
    PSK,
    RECORD_LIMIT,
    RENEGOTIATION,
    RSA_PSS,
    RSA_PSS_PSS,
    RSA_SHA256,
    SCHEMES,
    SNI,
    SSL3,
    STATUS,
    TICKET,
    TLS10,
    TLS11,
    TLS12,
    TLS13,
    VERSIONS,
    X25519,
    C,
    Forger,
    S,
    flip,
    protocols,
    share,
    u16,
    vec,
)
from tlsreplay.analysis.verify import analyse, make_keyring
from tlsreplay.endpoint.replay import replay

EXTERNAL = (b"device", bytes(range(32)), "ext")
PSKS = {"device": EXTERNAL[1]}
HONEST = {
    "ssl3": (SSL3, {"client_auth": True, "key": "rsa"}),
    "1.0": (TLS10, {"client_auth": True}),
    "1.2": (TLS12, {"client_auth": True}),
    "1.2 plain": (TLS12, {}),
    "1.2 rsa": (TLS12, {"key": "rsa"}),
    "1.2 resumed": (TLS12, {"resume": Forger(TLS12)}),
    "1.2 twice": (TLS12, {"renegotiate": True}),
    "1.3": (TLS13, {"client_auth": True}),
    "1.3 plain": (TLS13, {}),
    "1.3 rsa": (TLS13, {"key": "rsa"}),
    "1.3 retry": (TLS13, {"retry": True}),
    "1.3 psk": (TLS13, {"psk": EXTERNAL}),
    "1.3 early": (TLS13, {"psk": EXTERNAL, "early": "accepted"}),
    "1.3 later": (TLS13, {"later": True}),
}
CH, CH2, SH, SH2 = (
    "client ClientHello",
    "client ClientHello 2",
    "server ServerHello",
    "server ServerHello 2",
)
HRR, EE, SKE = "server HelloRetryRequest", "server EncryptedExtensions", "server ServerKeyExchange"
CERT, CV, CR = "server Certificate", "server CertificateVerify", "server CertificateRequest"
NST, DONE, CKE = "server NewSessionTicket", "server ServerHelloDone", "client ClientKeyExchange"
SKIP, REPEAT = {"skip": True}, {"repeat": True}


def forge(kind, lies=(), refused=None):
    version, options = HONEST[kind]
    return Forger(version, lies, refused, **options)


def replays(forger):
    analysis = analyse(forger.transcript(), make_keyring(psks=PSKS))
    return {side: replay(analysis, side).status for side in (C, S)}


def assert_blames(report, forger, label, rule, level="error"):
    """That rule is found in that message, on one of its lines, and no other error is."""
    sender, name = label.split()[:2]
    found = next(finding for finding in report.findings if finding.rule == rule)
    assert (found.level, found.sender) == (level, sender), report
    assert found.message.startswith(name), report
    assert found.line in forger.lines(label), report
    assert found.flow == forger.spans[label][0] + 1
    assert all(other.level == "note" for other in report.findings if other != found), report


def assert_illegal(kind, lies, culprit, rule):
    """It fails. Refused, it is a faithful recording, and both sides can be played again."""
    forger = forge(kind, lies)
    report = forger.verify(psks=PSKS)
    assert report.status == "failed"
    assert_blames(report, forger, culprit, rule)
    forger = forge(kind, lies, refused=culprit)
    report = forger.verify(psks=PSKS)
    assert (report.status, report.outcome) == ("verified", "aborted"), report
    assert_blames(report, forger, culprit, rule, "note")
    assert replays(forger) == {C: "identical", S: "identical"}


@pytest.mark.parametrize("kind", HONEST)
def test_with_no_lie_all_is_verified(kind):
    forger = forge(kind)
    report = forger.verify(psks=PSKS)
    assert (report.status, report.outcome, report.findings) == ("verified", "completed", ())
    sent = [name for (_, name), count in forger.said.items() for _ in range(count)]
    assert report.finished == sent.count("Finished")
    assert report.signatures == sent.count("CertificateVerify") + sent.count("ServerKeyExchange")
    assert report.data(C).endswith(b"ping") and report.data(S) == b"pong"
    assert replays(forger) == {C: "identical", S: "identical"}


def proofs(*names):
    every = ((kind, label) for kind in HONEST for label in forge(kind).spans)
    return [(kind, label) for kind, label in every if label.split()[1] in names]


@pytest.mark.parametrize("refused", [False, True])
@pytest.mark.parametrize(("kind", "label"), proofs("ServerKeyExchange", "CertificateVerify"))
def test_wrong_signature(kind, label, refused):
    forger = forge(kind, {label: {"signature": [flip]}}, label if refused else None)
    report = forger.verify(psks=PSKS)
    assert report.status == "failed"
    assert_blames(report, forger, label, "signature")


@pytest.mark.parametrize("refused", sampled([False, True], 2))
@pytest.mark.parametrize(("kind", "label"), proofs("Finished"))
def test_wrong_finished(kind, label, refused):
    forger = forge(kind, {label: {"body": flip}}, label if refused else None)
    report = forger.verify(psks=PSKS)
    assert report.status == "failed"
    assert_blames(report, forger, label, "finished")
    assert replays(forger)[label.split()[0]] == "diverged"


@pytest.mark.parametrize(
    "change", [lambda body: body[:-1], lambda body: body + b"\0", lambda _: b""]
)
@pytest.mark.parametrize("kind", ["1.2", "1.3"])
def test_finished_of_another_length(kind, change):
    forger = forge(kind, {"server Finished": {"body": change}})
    assert_blames(forger.verify(), forger, "server Finished", "finished-length")


def test_ssl3_signature_is_judged_once_a_named_key_log_is_proven(tmp_path):
    label = "client CertificateVerify"
    forger = forge("ssl3", {label: {"signature": [flip]}})
    (tmp_path / "log").write_text(forger.keylog)
    assert_blames(forger.verify(False, keylogs=tmp_path / "log"), forger, label, "signature")


def test_signature_of_another_kind_of_key():
    forger = forge("1.2 rsa", {SKE: {"scheme": ECDSA_SHA256}}, SKE)
    report = forger.verify()
    assert report.status == "failed"
    assert report.findings[0].rule == "signature"


def test_wrong_finished_cannot_hide_behind_a_refused_malformed_message():
    lies = {CV: {"body": lambda body: body + b"\0"}, "server Finished": {"body": flip}}
    forger = forge("1.3", lies, "server Finished")
    assert_blames(forger.verify(), forger, "server Finished", "finished")


def test_wrong_second_finished_cannot_hide_behind_its_refusal():
    again = {"after": lambda f: f.send(S, "Finished", bytes(12))}
    forger = forge("1.2", {"server Finished": again}, "server Finished")
    assert_blames(forger.verify(), forger, "server Finished 2", "finished")


# Order


@pytest.mark.parametrize(
    ("kind", "skipped", "culprit"),
    [
        (kind, skipped, culprit)
        for kind in ("ssl3", "1.0", "1.2")
        for skipped, culprit in [
            (CERT, SKE),
            (SKE, CR),
            (CKE, "client CertificateVerify"),
            ("client CertificateVerify", "client ChangeCipherSpec"),
            ("client ChangeCipherSpec", "client Finished"),
            (NST, "server ChangeCipherSpec"),
            ("server ChangeCipherSpec", "server Finished"),
        ]
    ]
    + [
        ("1.2", "client Certificate", CKE),
        ("1.2 resumed", NST, "server ChangeCipherSpec"),
        ("1.2 resumed", "server ChangeCipherSpec", "server Finished"),
        ("1.2 resumed", "client Finished", "client ApplicationData"),
        ("1.2 twice", "server ServerKeyExchange 2", "server ServerHelloDone 2"),
        ("1.3", EE, CR),
        ("1.3", CERT, CV),
        ("1.3", CV, "server Finished"),
        ("1.3", "client Certificate", "client CertificateVerify"),
        ("1.3", "client CertificateVerify", "client Finished"),
        ("1.3 psk", EE, "server Finished"),
        ("1.3 early", "client EndOfEarlyData", "client Finished"),
        ("1.3 later", "client CertificateVerify", "client Finished 2"),
    ],
)
def test_skipped_message(kind, skipped, culprit):
    assert_illegal(kind, {skipped: SKIP}, culprit, "message-order")


@pytest.mark.parametrize(
    ("kind", "skipped", "culprit"),
    [
        ("1.2", SH, CERT),
        ("1.2 plain", DONE, CKE),
        ("1.2", "client Finished", NST),
        ("1.2", "server Finished", "server ApplicationData"),
        ("1.2 resumed", "server Finished", "client ChangeCipherSpec"),
        ("1.3 retry", CH2, SH),
        ("1.3 retry", HRR, CH2),
    ],
)
def test_skipped_end_of_a_flight(kind, skipped, culprit):
    forger = forge(kind, {skipped: SKIP})
    assert_blames(forger.verify(), forger, culprit, "message-order")


@pytest.mark.parametrize("side", [C, S])
def test_tls13_keys_that_change_with_no_finished(side):
    after = {"skip": True, "after": lambda f: f.rekey(side, bytes(32)) or f.record(side, 23, b"x")}
    report = forge("1.3", {f"{side} Finished": after}).verify()
    assert report.status == "failed"
    assert (report.findings[0].rule, report.findings[0].sender) == ("record-mac", side)


def repeatable():
    always = ("ApplicationData", "Alert", "HelloRequest", "KeyUpdate")
    for kind in ("1.0", "1.2", "1.2 resumed", "1.3", "1.3 retry"):
        unordered = ("ChangeCipherSpec", "NewSessionTicket") if kind.startswith("1.3") else ()
        names = [label for label in forge(kind).spans if label.split()[1] not in always + unordered]
        yield from ((kind, label) for label in names)


@pytest.mark.parametrize(("kind", "label"), list(repeatable()))
def test_repeated_message(kind, label):
    if kind.startswith("1.3") and label.split()[1] in ("ServerHello", "Finished"):
        # The copy is under the old keys, which its receiver has left behind.
        forger = forge(kind, {label: REPEAT})
        report = forger.verify()
        assert (report.status, len(report.findings)) == ("failed", 1)
        assert report.findings[0].line in forger.lines(label)
    elif (kind, label) == ("1.3 retry", CH):
        forger = forge(kind, {label: REPEAT})
        assert_blames(forger.verify(), forger, label, "message-order")
    else:
        assert_illegal(kind, {label: REPEAT}, label, "message-order")


def says(sender, name, body):
    return lambda forger: forger.send(sender, name, body)


@pytest.mark.parametrize(
    ("kind", "before", "sender", "name", "body", "rule"),
    [
        ("1.2", CKE, C, "ApplicationData", b"x", "message-order"),
        ("1.2", "client Finished", C, "ApplicationData", b"x", "message-order"),
        ("1.2", DONE, S, "ApplicationData", b"x", "message-order"),
        ("1.2", "server Finished", S, "ApplicationData", b"x", "message-order"),
        ("ssl3", "client Finished", C, "ApplicationData", b"", "message-order"),
        ("1.2 twice", "client Finished 2", C, "ApplicationData", b"x", "message-order"),
        ("1.3", "client Finished", C, "ApplicationData", b"x", "message-order"),
        ("1.3", CERT, S, "ApplicationData", b"x", "message-order"),
        ("1.3", "server Finished", S, "KeyUpdate", b"\0", "message-order"),
        ("1.3", "client ApplicationData", C, "ChangeCipherSpec 2", b"\1", "message-order"),
        ("1.3", "client ApplicationData", C, "Finished 2", None, "message-order"),
        ("1.3", "server ApplicationData", S, "HelloRequest", b"", "message-order"),
        ("1.3", "client ApplicationData", C, "NewSessionTicket", bytes(13), "message-order"),
        ("1.3", "client Certificate", C, "EndOfEarlyData", b"", "message-order"),
        ("1.2", "client ApplicationData", C, "KeyUpdate", b"\0", "message-order"),
        ("1.2", "client ApplicationData", C, "HelloRequest", b"", "message-order"),
        ("1.2", "client ApplicationData", C, "Heartbeat", b"\1\0\0" + bytes(16), "message-order"),
        ("1.2", SKE, S, "CertificateStatus", b"\1\0\0\1x", "message-order"),
        ("1.2 plain", CKE, C, "Certificate", bytes(3), "message-order"),
    ],
)
def test_message_out_of_place(kind, before, sender, name, body, rule):
    def say(forger):
        content = body if body is not None else forger.mac(forger.secret[C], forger.hashed)
        forger.send(sender, name.split()[0], content)

    assert_illegal(kind, {before: {"before": say}}, f"{sender} {name}", rule)


def test_server_data_before_the_clients_finished_is_only_for_tls13():
    data = {"server Finished": {"after": says(S, "ApplicationData", b"x")}}
    assert_illegal("1.2 resumed", data, "server ApplicationData", "message-order")
    data = {"client ChangeCipherSpec": {"before": says(S, "ApplicationData", b"x")}}
    assert forge("1.3", data).verify().status == "verified"


def test_false_start_is_legal():
    data = {"client Finished": {"after": says(C, "ApplicationData", b"x")}}
    assert forge("1.2", data).verify().findings == ()


def test_early_change_cipher_spec():
    forger = forge("1.2", {SKE: {"before": says(S, "ChangeCipherSpec", b"\1")}})
    assert_blames(forger.verify(), forger, "server ChangeCipherSpec", "message-order")


def test_compatibility_change_cipher_spec_is_only_for_tls13():
    early = {
        "set": {VERSIONS: vec(1, u16(TLS13, TLS12))},
        "after": lambda f: f.record(C, 20, b"\1"),
    }
    forger = forge("1.2", {CH: early})
    report = forger.verify()
    assert report.status == "failed"
    assert report.findings[0].line in forger.lines("record")
    assert report.findings[0].rule == "message-order"


def test_change_cipher_spec_repeated_in_the_clear():
    label = "client ChangeCipherSpec"
    forger = forge(
        "1.2", {"client Finished": {"before": lambda f: f.record(C, 20, b"\1", label, 1)}}
    )
    assert_blames(forger.verify(), forger, label, "message-order")


@pytest.mark.parametrize("kind", ["1.2", "1.3"])
@pytest.mark.parametrize("alert", [b"\1\0", b"\2\x28"])
def test_data_after_the_senders_last_alert(kind, alert):
    forger = forge(kind, {"client ApplicationData": {"before": says(C, "Alert", alert)}})
    assert_blames(forger.verify(), forger, "client ApplicationData", "message-after-close")


def test_signature_after_an_empty_certificate():
    for kind in ("1.2", "1.3"):
        lies = {"client Certificate": {"chain": []}}
        assert_illegal(kind, lies, "client CertificateVerify", "message-order")


def test_certificate_request_in_a_psk_handshake():
    assert_illegal("1.3 psk", {EE: {"after": lambda f: f.request(b"")}}, CR, "message-order")


# Negotiation


def setting(kind, body):
    return {"set": {kind: body}}


def sentinel(last):
    return {"random": lambda random: random[:24] + b"DOWNGRD" + last}


OFFERS_TLS13 = setting(VERSIONS, vec(1, u16(TLS13, TLS12)))
ONLY_P256 = setting(GROUPS, vec(2, u16(P256)))
ONLY_RSA = setting(SCHEMES, vec(2, u16(RSA_SHA256)))
TWO_PSKS = vec(2, (vec(2, b"other") + bytes(4)) * 2) + vec(2, vec(1, bytes(32)))
OFF_CURVE = b"\4" + bytes(range(64))

RULES = [
    # The hellos, in every version
    ("1.2", {CH: {"version": TLS11}}, SH, "version-offered"),
    ("1.0", {CH: {"version": SSL3}}, SH, "version-offered"),
    ("1.2", {CH: setting(VERSIONS, vec(1, u16(TLS13)))}, SH, "version-offered"),
    ("1.3", {CH: setting(VERSIONS, vec(1, u16(TLS12)))}, SH, "version-selection"),
    ("ssl3", {CH: {"suites": [0x2F]}}, SH, "suite-offered"),
    ("1.2", {CH: {"suites": [0x2F]}}, SH, "suite-offered"),
    ("1.3", {CH: {"suites": [0x1302]}}, SH, "suite-offered"),
    ("1.2", {CH: {"compression": b"\1"}}, CH, "compression-null-offered"),
    ("1.2", {SH: {"compression": b"\1"}}, SH, "compression-offered"),
    ("1.3", {SH: {"compression": b"\1"}}, SH, "compression-offered"),
    ("1.2", {SH: setting(SNI, b"")}, SH, "extension-offered"),
    ("1.2", {SH: setting(0x1234, b"")}, SH, "extension-offered"),
    ("1.2", {CH: setting(EMS, None)}, SH, "extension-offered"),
    ("1.2", {CH: setting(0x0A0A, b""), SH: setting(0x0A0A, b"")}, SH, "grease-negotiated"),
    ("1.2", {SH: setting(SCHEMES, vec(2, u16(RSA_PSS)))}, SH, "extension-placement"),
    ("1.2", {CH: {"append": [(EMS, b"")]}}, CH, "extension-duplicate"),
    ("1.2", {SH: {"append": [(EMS, b"")]}}, SH, "extension-duplicate"),
    ("1.2", {SH: setting(ALPN, protocols(b"spdy"))}, SH, "alpn-selection"),
    ("1.2", {SH: setting(ALPN, protocols(b"h2", b"http/1.1"))}, SH, "alpn-selection"),
    (
        "1.2",
        {CH: setting(MAX_FRAGMENT, b"\4"), SH: setting(MAX_FRAGMENT, b"\3")},
        SH,
        "max-fragment-length-echo",
    ),
    (
        "1.2",
        {CH: setting(RECORD_LIMIT, u16(999)), SH: setting(RECORD_LIMIT, u16(9))},
        SH,
        "record-size-limit-minimum",
    ),
    ("1.2", {CH: OFFERS_TLS13, SH: sentinel(b"\1")}, SH, "downgrade-sentinel"),
    ("1.2", {CH: OFFERS_TLS13, SH: sentinel(b"\0")}, SH, "downgrade-sentinel"),
    ("1.0", {CH: {"version": TLS12}, SH: sentinel(b"\0")}, SH, "downgrade-sentinel"),
    ("1.2", {CH: OFFERS_TLS13, SH: setting(VERSIONS, u16(TLS12))}, SH, "version-selection"),
    (
        "1.2",
        {CH: setting(KEY_SHARE, vec(2, b"")), SH: setting(KEY_SHARE, share(X25519, bytes(32)))},
        SH,
        "extension-placement",
    ),
    # Renegotiation
    ("1.2", {CH: setting(RENEGOTIATION, b"\1x")}, CH, "renegotiation-info"),
    ("1.2", {SH: setting(RENEGOTIATION, b"\1x")}, SH, "renegotiation-info"),
    ("1.2 twice", {CH2: setting(RENEGOTIATION, b"\0")}, CH2, "renegotiation-info"),
    ("1.2 twice", {SH2: setting(RENEGOTIATION, vec(1, bytes(24)))}, SH2, "renegotiation-info"),
    ("1.2 twice", {CH2: setting(RENEGOTIATION, None)}, CH2, "renegotiation-info"),
    ("1.2 twice", {SH2: setting(RENEGOTIATION, None)}, SH2, "renegotiation-info"),
    ("1.2 twice", {CH2: {"suites": [0xC02B, 0xFF]}}, CH2, "renegotiation-scsv"),
    # Certificates, key exchange and signatures up to TLS 1.2
    ("1.2", {SH: {"suite": 0xC02F}}, CERT, "certificate-suite"),
    ("1.2 rsa", {SH: {"suite": 0xC02B}}, CERT, "certificate-suite"),
    ("1.0", {SH: {"suite": 0xC011}}, CERT, "certificate-suite"),
    ("1.2", {CERT: {"chain": []}}, CERT, "server-certificate-empty"),
    ("1.2", {CH: ONLY_P256}, SKE, "group-offered"),
    ("1.0", {CH: ONLY_P256}, SKE, "group-offered"),
    ("1.2", {CH: setting(GROUPS, None), SKE: {"group": 4588}}, SKE, "group-version"),
    ("1.2", {SKE: {"curve_type": 1}}, SKE, "group-version"),
    ("1.2", {SKE: {"public": bytes(32)}}, SKE, "public-value"),
    ("1.2", {SKE: {"public": b"\x09" * 31}}, SKE, "public-value"),
    ("1.2", {SKE: {"group": P256, "public": OFF_CURVE}}, SKE, "public-value"),
    ("1.2", {CKE: {"public": b"\1" + bytes(31)}}, CKE, "public-value"),
    ("1.2", {CH: ONLY_RSA}, SKE, "scheme-offered"),
    ("1.2", {CH: setting(SCHEMES, None)}, SKE, "scheme-offered"),
    ("1.2", {"client CertificateVerify": {"scheme": ECDSA_SHA384}}, None, "scheme-offered"),
    (
        "1.2 rsa",
        {CH: setting(SCHEMES, vec(2, u16(RSA_PSS_PSS))), SKE: {"scheme": RSA_PSS_PSS}},
        SKE,
        "scheme-key",
    ),
    (
        "1.2",
        {"client ChangeCipherSpec": {"body": lambda _: b"\2"}},
        None,
        "change-cipher-spec-value",
    ),
    ("1.2", {"client Alert": {"body": lambda _: b"\3\0"}}, None, "alert-level"),
    ("1.2", {SH: setting(TICKET, None)}, NST, "message-order"),
    # The TLS 1.3 hellos
    ("1.3", {SH: {"session_id": flip}}, SH, "session-id-echo"),
    ("1.3", {SH: {"version": TLS13}}, SH, "server-legacy-version"),
    ("1.3", {SH: setting(ALPN, protocols(b"h2"))}, SH, "extension-placement"),
    ("1.3", {SH: setting(KEY_SHARE, None)}, SH, "extension-required"),
    ("1.3", {CH: ONLY_P256}, SH, "group-offered"),
    ("1.3", {CH: setting(KEY_SHARE, vec(2, b""))}, SH, "group-offered"),
    ("1.3", {SH: setting(KEY_SHARE, share(X25519, b"\x09" * 33))}, SH, "public-value"),
    ("1.3", {SH: setting(KEY_SHARE, share(X25519, bytes(32)))}, SH, "public-value"),
    ("1.3", {SH: setting(PSK, u16(0))}, SH, "extension-offered"),
    ("1.3", {CH: setting(EARLY, b"")}, CH, "early-data-psk"),
    ("1.3 psk", {SH: setting(PSK, u16(1))}, SH, "psk-selection"),
    ("1.3 psk", {CH: setting(MODES, b"\1\0")}, SH, "psk-selection"),
    ("1.3 psk", {SH: setting(KEY_SHARE, None)}, SH, "psk-selection"),
    ("1.3 psk", {CH: setting(MODES, None)}, CH, "extension-required"),
    ("1.3 psk", {CH: {"append": [(0x1234, b"")]}}, CH, "psk-last"),
    ("1.3 psk", {CH: setting(PSK, TWO_PSKS)}, CH, "binder-count"),
    # Retry
    ("1.3 retry", {HRR: setting(KEY_SHARE, u16(P384))}, HRR, "retry-group"),
    (
        "1.3 retry",
        {CH: setting(KEY_SHARE, vec(2, share(X25519, b"\x09" * 32)))},
        HRR,
        "retry-group",
    ),
    ("1.3 retry", {HRR: {"set": {KEY_SHARE: None, COOKIE: None}}}, HRR, "retry-changes-hello"),
    ("1.3 retry", {HRR: {"session_id": flip}}, HRR, "session-id-echo"),
    ("1.3 retry", {HRR: {"append": [(COOKIE, b"\0\1x")]}}, HRR, "extension-duplicate"),
    ("1.3 retry", {HRR: setting(ALPN, protocols(b"h2"))}, HRR, "extension-placement"),
    ("1.3 retry", {HRR: {"suite": 0x1303}}, SH, "retry-kept"),
    ("1.3 retry", {HRR: setting(KEY_SHARE, u16(P256))}, CH2, "second-hello"),
    ("1.3 retry", {HRR: setting(KEY_SHARE, None)}, CH2, "second-hello"),
    ("1.3 retry", {CH: {"random": flip}}, CH2, "second-hello"),
    ("1.3 retry", {CH2: {"suites": [0x1301]}}, CH2, "second-hello"),
    ("1.3 retry", {CH2: setting(ALPN, protocols(b"h2"))}, CH2, "second-hello"),
    ("1.3 retry", {CH2: setting(COOKIE, None)}, CH2, "cookie-echo"),
    # The rest of TLS 1.3
    ("1.3", {EE: setting(SNI, b"")}, EE, "extension-offered"),
    ("1.3", {EE: setting(KEY_SHARE, b"")}, EE, "extension-placement"),
    ("1.3", {EE: setting(ALPN, protocols(b"spdy"))}, EE, "alpn-selection"),
    ("1.3", {EE: {"append": [(ALPN, protocols(b"h2"))]}}, EE, "extension-duplicate"),
    ("1.3", {CR: setting(SCHEMES, None)}, CR, "extension-required"),
    ("1.3", {CR: setting(KEY_SHARE, b"")}, CR, "extension-placement"),
    ("1.3", {CR: {"context": b"x"}}, CR, "certificate-context"),
    ("1.3", {CERT: {"chain": []}}, CERT, "server-certificate-empty"),
    ("1.3", {CERT: {"context": b"x"}}, CERT, "certificate-context"),
    ("1.3", {CERT: setting(STATUS, b"\1\0\0\1x")}, CERT, "extension-offered"),
    ("1.3", {CERT: setting(ALPN, protocols(b"h2"))}, CERT, "extension-placement"),
    ("1.3", {CH: ONLY_RSA}, CV, "scheme-offered"),
    ("1.3 rsa", {CV: {"scheme": RSA_SHA256}}, CV, "scheme-version"),
    (
        "1.3",
        {CH: setting(SCHEMES, vec(2, u16(ECDSA_SHA384))), CV: {"scheme": ECDSA_SHA384}},
        CV,
        "scheme-key",
    ),
    ("1.3", {"client CertificateVerify": {"scheme": ECDSA_SHA384}}, None, "scheme-offered"),
    ("1.3", {NST: setting(ALPN, protocols(b"h2"))}, NST, "extension-placement"),
    (
        "1.3",
        {"server ChangeCipherSpec": {"body": lambda _: b"\2"}},
        None,
        "change-cipher-spec-value",
    ),
    ("1.3 later", {CH: setting(POST_AUTH, None)}, CR, "post-handshake-auth-offered"),
    ("1.3 later", {"client Certificate": {"context": b"x"}}, None, "certificate-context"),
    ("1.3 later", {"client KeyUpdate": {"body": lambda _: b"\2"}}, None, "key-update-value"),
    # Messages that do not decode
    ("1.2", {CH: {"body": lambda body: body[:-1]}}, CH, "message-decodes"),
    ("1.2", {DONE: {"body": lambda _: b"\0"}}, DONE, "message-decodes"),
    ("1.3", {EE: {"body": lambda body: body + b"\0"}}, EE, "message-decodes"),
    ("1.3", {NST: {"body": lambda body: body + b"\0"}}, NST, "message-decodes"),
]


@pytest.mark.parametrize(
    ("kind", "lies", "culprit", "rule"), RULES, ids=[f"{rule[0]} {rule[3]}" for rule in RULES]
)
def test_broken_rule(kind, lies, culprit, rule):
    assert_illegal(kind, lies, culprit or next(iter(lies)), rule)


@pytest.mark.parametrize(
    ("kind", "lies", "culprit", "rule"),
    [
        ("1.0", {CH: {"suites": [0xC02B]}, SH: {"suite": 0xC02B}}, SH, "suite-version"),
        ("1.2", {CH: {"suites": [0x1301]}, SH: {"suite": 0x1301}}, SH, "suite-version"),
        ("1.3", {CH: {"suites": [0xC02B]}, SH: {"suite": 0xC02B}}, SH, "suite-version"),
        ("1.2", {CH: {"suites": [0xFF]}, SH: {"suite": 0xFF}}, SH, "suite-version"),
        ("1.2", {CH: {"suites": [0x0A0A]}, SH: {"suite": 0x0A0A}}, SH, "grease-negotiated"),
        ("1.2", {SH: {"version": 0x305}}, SH, "version-offered"),
        ("1.2 twice", {SH2: {"version": TLS11, "suite": 0xC007}}, SH2, "renegotiation-version"),
        ("1.3 psk", {SH: {"suite": 0x1302}}, SH, "psk-selection"),
        ("1.3 retry", {HRR: setting(VERSIONS, None)}, HRR, "suite-version"),
        ("1.3 retry", {SH: setting(VERSIONS, None)}, SH, "suite-version"),
        ("1.3", {CH: {"compression": b"\1\0"}}, CH, "compression-tls13"),
        ("1.3", {CH: setting(KEY_SHARE, vec(2, share(X25519, bytes(32))))}, CH, "public-value"),
    ],
)
def test_broken_rule_that_changes_what_follows(kind, lies, culprit, rule):
    forger = forge(kind, lies)
    assert_blames(forger.verify(psks=PSKS), forger, culprit, rule)


def test_refused_unknown_suite_is_verified_only_if_nothing_unread_follows():
    lies = {SH: {"suite": 0x1234}}
    assert forge("1.2", lies, SH).verify().status == "partial"
    report = forge("1.2", lies | dict.fromkeys((CERT, SKE, CR, DONE), SKIP), SH).verify()
    assert (report.status, report.outcome) == ("verified", "aborted")


@pytest.mark.parametrize("kind", ["1.2", "1.3"])
def test_what_follows_a_refused_malformed_hello_is_not_verified(kind):
    report = forge(kind, {SH: {"body": lambda body: body + b"\0"}}, SH).verify()
    assert (report.status, report.outcome) == ("partial", "aborted")
    assert report.application_bytes == {C: 0, S: 0}


# Records and keys


@pytest.mark.parametrize(
    ("kind", "lies", "culprit", "rule"),
    [
        ("1.3", {SH: {"hold": 3}, "server ChangeCipherSpec": SKIP}, None, "message-order"),
        ("1.3", {"server Finished": {"hold": 3}}, None, "record-header"),
        ("1.2 plain", {CKE: {"hold": 3}}, "client ChangeCipherSpec", "record-interleaved"),
        ("1.3 plain", {SH: {"hold": 999}, EE: {"clear": True}}, SH, "key-change-boundary"),
        ("1.3", {"client Finished": {"clear": True}}, None, "record-protected"),
        ("1.3", {"server Alert": {"clear": True}}, None, "record-protected"),
        ("1.3", {"client Alert": {"clear": True}}, None, "record-protected"),
        ("1.3", {EE: {"after": lambda f: f.record(S, 20, b"\1")}}, None, "record-content-type"),
        ("1.2", {"client Finished": {"clear": True}}, None, "record-mac"),
        ("1.2", {"client ApplicationData": {"body": lambda _: bytes(16385)}}, None, "record-size"),
        ("1.3", {"client ApplicationData": {"body": lambda _: bytes(16385)}}, None, "record-size"),
        (
            "1.2",
            {
                CH: setting(MAX_FRAGMENT, b"\1"),
                SH: setting(MAX_FRAGMENT, b"\1"),
                CERT: {"chain": lambda chain: chain * 3},
            },
            CERT,
            "record-size",
        ),
        (
            "1.3",
            {CH: setting(RECORD_LIMIT, u16(100)), EE: setting(RECORD_LIMIT, u16(999))},
            CERT,
            "record-size",
        ),
    ],
)
def test_broken_record_rule(kind, lies, culprit, rule):
    report = forge(kind, lies).verify()
    assert (report.status, len(report.findings)) == ("failed", 1), report
    assert report.findings[0].rule == rule, report
    if culprit:
        assert report.findings[0].message.startswith(culprit.split()[1])


def test_finished_that_starts_in_the_clear():
    """Its header is known in advance, so it can share the ClientHello's flight."""
    lies = {
        CH: {"after": lambda f: f.record(C, 22, b"\x14\0")},
        "client ChangeCipherSpec": SKIP,
        "client Finished": {"hold": 36, "after": lambda f: f.record(C, 22, f.held[C][2:])},
    }
    report = forge("1.3 plain", lies).verify()
    assert [found.rule for found in report.findings] == ["key-change-boundary"]


def test_finished_under_the_early_data_keys():
    def keep_early_keys(forger):
        forger.seal[C] = forger.early_seal

    def remember(forger):
        forger.early_seal = forger.seal[C]

    lies = {SH: {"before": remember}, "client Finished": {"before": keep_early_keys}}
    forger = Forger(TLS13, lies, psk=EXTERNAL, early="rejected")
    assert_blames(forger.verify(psks=PSKS), forger, "client Finished", "early-data-keys")


def test_end_of_early_data_under_the_handshake_keys():
    def rekey(forger):
        forger.rekey(C, next(s for name, _, s in forger.log if name.startswith("CLIENT_HANDSHAKE")))

    label = "client EndOfEarlyData"
    forger = forge("1.3 early", {label: {"before": rekey}})
    assert_blames(forger.verify(psks=PSKS), forger, label, "early-data-keys")


@pytest.mark.parametrize("kind", ["1.2", "1.3"])
def test_empty_handshake_record(kind):
    report = forge(kind, {CERT: {"before": lambda f: f.record(S, 22, b"")}}).verify()
    assert [found.rule for found in report.findings] == ["record-empty"]


@pytest.mark.parametrize(("tail", "status"), [(b"\x17\3", "partial"), (b"\x17\3\3\0\1x", "failed")])
def test_trailing_bytes(tail, status):
    assert (
        forge("1.3", {"server Alert": {"after": lambda f: f.raw(S, tail)}}).verify().status
        == status
    )


def test_refused_bytes_that_are_no_record_are_not_verified():
    forger = forge("1.2", {DONE: {"after": lambda f: f.raw(S, b"no record")}}, DONE)
    assert (forger.verify().status, forger.verify().outcome) == ("partial", "aborted")


# What counts as a refusal


@pytest.mark.parametrize("kind", ["1.2", "1.3"])
def test_an_alert_after_the_receiver_went_on_excuses_nothing(kind):
    forger = forge(kind, {CH: ONLY_P256}, "server ApplicationData")
    assert (forger.verify().status, forger.verify().outcome) == ("failed", "aborted")


def test_an_alert_at_the_end_of_the_flight_that_accepts_excuses_nothing():
    late = {"before": says(C, "Alert", b"\2\x28")}
    forger = forge("1.3", {EE: setting(SNI, b""), NST: late})
    assert_blames(forger.verify(), forger, EE, "extension-offered")


@pytest.mark.parametrize(("sender", "alert"), [(S, b"\2\x28"), (C, b"\1\x28"), (C, b"\1\0")])
def test_only_the_receivers_fatal_alert_excuses(sender, alert):
    def end(forger):
        forger.send(sender, "Alert", alert)
        forger.stop()

    assert forge("1.2", {CH: ONLY_P256, DONE: {"after": end}}).verify().status == "failed"


def test_the_receiver_may_finish_its_flight_before_it_reads_what_came_too_soon():
    extra = {"after": says(S, "ServerHelloDone", b"")}
    alert = {"after": lambda f: f.send(C, "Alert", b"\2\x0a") or f.stop()}
    report = forge("1.2 plain", {DONE: extra, "client Finished": alert}).verify()
    assert (report.status, report.outcome) == ("verified", "aborted")


def test_a_refusal_hidden_by_encryption_is_partial():
    def refuse(forger):
        forger.send(C, "Alert", b"\2\x2f")
        forger.stop()

    forger = forge("1.3 plain", {SH: {"session_id": flip}, "client Finished": {"before": refuse}})
    assert forger.verify().status == "verified"
    report = forger.verify(keylog=False)
    assert (report.status, report.outcome) == ("partial", "unknown")
    assert report.findings[0].level == "unchecked" and report.findings[0].rule


def test_notes_only():
    warning = {"before": says(S, "Alert", b"\1\x70")}
    report = forge("1.2", {SH: warning, "server Alert 2": SKIP}).verify()
    assert (report.status, report.outcome) == ("verified", "completed")
    assert [found.message for found in report.findings] == [
        "Alert: warning unrecognized_name",
        "Alert: the connection ends here, with no close_notify from the server",
    ]


def test_declined_renegotiation():
    declined = {"after": says(C, "Alert", b"\1\x64")}
    ask = {"before": says(S, "HelloRequest", b"")}
    lies = {"client ApplicationData": ask, "server HelloRequest": declined}
    assert forge("1.2", lies).verify().status == "verified"


@pytest.mark.parametrize("suite", [0xC023, 0xC072], ids=["AES", "Camellia"])
def test_a_sha2_suite_without_a_psk_needs_tls12(suite):
    forger = Forger(TLS10, {CH: {"suites": [suite]}, SH: {"suite": suite}})
    assert_blames(forger.verify(), forger, SH, "suite-version")
