"""Encrypted Client Hello by a second implementation: its secrets, and each rule broken alone."""

import pytest

import tlsreplay
from tests.support import corpus, corpus_rows, ech_keys
from tests.support import forger as f
from tests.support.ech_forger import HIDDEN_NAME, KEY, OUTER_EXTENSIONS, EchForger
from tests.support.ech_keys import ech_key
from tests.support.forger import ECH, TLS12, TLS13, flip, u16, vec
from tlsreplay.analysis.policy import make_policy
from tlsreplay.analysis.verify import analyse, make_keyring
from tlsreplay.endpoint.replay import replay
from tlsreplay.protocol.rules.catalogue import RULES, Level
from tlsreplay.sides import SIDES

CH, CH2, EE = (
    "client ClientHello",
    "client ClientHello 2",
    "server EncryptedExtensions",
)
EXTERNAL = b"name", bytes(range(32)), "ext"
PSKS = {"name": EXTERNAL[1]}
RETRY, RESUMED, REJECTED = {"retry": True}, {"psk": EXTERNAL}, {"accepts": False}


def transcript(forger, keylog):
    return tlsreplay.loads(tlsreplay.dumps(forger.transcript(False)), keylog=keylog)


def analysed(forger, strict=False):
    logged = transcript(forger, forger.ech_keylog() + forger.keylog)
    return analyse(logged, make_keyring(psks=PSKS), make_policy(strict))


def rules(report):
    return {finding.rule for finding in report.findings} - {None}


def replays(analysis):
    return {replay(analysis, side).status for side in SIDES}


@pytest.mark.parametrize(
    "options",
    [
        {},
        RETRY,
        RESUMED,
        RESUMED | RETRY,
        RESUMED | {"early": "accepted"},
        RESUMED | {"early": "rejected"},
        {"client_auth": True, "later": True},
        REJECTED,
        REJECTED | {"ending": b"\2\x2a"},
        REJECTED | {"lies": {EE: {"set": {ECH: KEY.config_list}}}},
    ],
    ids="-".join,
)
def test_an_honest_conversation(options):
    analysis = analysed(EchForger(**options), strict=True)
    assert (analysis.report.status, analysis.report.findings) == ("verified", ())
    assert analysis.report.messages[0].inner.message.server_name == HIDDEN_NAME
    assert replays(analysis) == {"identical"}


# Secrets


@pytest.mark.parametrize("beside", [True, False])
@pytest.mark.parametrize("outer_random", [True, False])
@pytest.mark.parametrize("by_key", [True, False])
def test_secrets_are_found_under_either_random(by_key, outer_random, beside, tmp_path):
    forger = EchForger(**RESUMED, early="accepted")
    log = forger.keylog + ("" if by_key else forger.ech_keylog())
    if outer_random:
        log = log.replace(forger.random["client"].hex(), forger.outer_random.hex())
    (tmp_path / "log").write_text(log)
    report = tlsreplay.verify(
        transcript(forger, log if beside else ""),
        keys=[KEY.saved(tmp_path)] if by_key else [],
        keylogs=[] if beside else [tmp_path / "log"],
    )
    assert (report.status, report.data("client")) == ("verified", b"earlyping")


def test_the_right_one_of_several_keys_is_found_whatever_its_config_id(tmp_path):
    for number, key in enumerate([ech_key(), ech_key(ech_keys.P256), KEY, ech_key(config_id=9)]):
        key.saved(tmp_path, f"{number}.pem")
    forger = EchForger(ech={"offer": lambda offer: offer[:5] + b"\x09" + offer[6:]})
    assert forger.verify(keys=tmp_path, strict=True).findings == ()


def test_a_key_file_may_list_other_configs_and_have_windows_line_ends(tmp_path):
    listed = KEY._replace(config=u16(0xFE0A) + vec(2, b"old") + ech_key().config + KEY.config)
    (tmp_path / "key").write_bytes(listed.pem.replace(b"\n", b"\r\n"))
    assert EchForger().verify(keys=tmp_path / "key").findings == ()


def test_a_key_file_whose_halves_do_not_match_is_refused(tmp_path):
    with pytest.raises(tlsreplay.UsageError, match="ECHCONFIG"):
        EchForger().verify(keys=KEY._replace(config=ech_key().config).saved(tmp_path))


@pytest.mark.parametrize("options", [{}, RETRY, RESUMED], ids=str)
def test_without_the_right_key_it_is_partial_and_names_that_key(options, tmp_path):
    report = EchForger(**options).verify(keys=ech_key().saved(tmp_path))  # of the same config_id
    (found,) = report.findings
    assert report.status == "partial" and "config_id 7 for 'public.example'" in found.message


@pytest.mark.parametrize("keylog", [True, False])
def test_without_the_key_the_server_is_not_held_to_the_outer_offer(keylog):
    forger = EchForger(ech={"outer": lambda outer: outer | {f.KEY_SHARE: vec(2, b"")}})
    assert forger.verify(keylog).status == "partial"
    assert analysed(forger, strict=True).report.findings == ()


def test_a_rejected_offer_needs_no_key():
    assert EchForger(**REJECTED).verify(strict=True).findings == ()


class Backend(EchForger):
    """In split mode it gets the inner hello in the clear."""

    def outer_hello(self, inner):
        return inner


@pytest.mark.parametrize("options", [{}, RETRY], ids=str)
def test_a_backend_server_confirms_a_hello_of_the_inner_type(options):
    assert Backend(**options).verify(strict=True).findings == ()
    for name in ["signal", "retry_signal"][: 1 + bool(options)]:
        report = Backend(ech={name: flip}, **options).verify()
        assert (report.status, rules(report)) == ("verified", {"ech-backend-confirmation"})


# Rules


def inner(extensions, label=CH):
    return {"lies": {label: {"set": extensions}}}


def outer(extensions, name="outer"):
    return {"ech": {name: lambda true: true | extensions}}


def lie(name, change):
    return {"ech": {name: change}}


def references(*types):
    return lie("references", lambda true: types)


def psk(identity, binder):
    return {f.PSK: vec(2, vec(2, identity) + bytes(4)) + vec(2, vec(1, binder))}


SAME_RANDOM = {
    "ech": {"head": lambda head: head[:2] + bytes(32) + head[34:]},
    "lies": {CH: {"random": bytes(32), "before": lambda f: f.random.update(client=bytes(32))}},
}
TWO_EXTENSIONS = KEY.config[:2] + vec(2, KEY.config[4:-2] + vec(2, 2 * (u16(9) + vec(2, b""))))
BROKEN = [
    ("ech-offer-form", REJECTED | outer({ECH: bytes(50)})),
    ("ech-offer-form", REJECTED | lie("offer", lambda offer: b"\2" + offer[1:])),
    ("ech-binding", lie("aad", flip)),
    ("ech-binding", lie("aad", lambda aad: b"") | RESUMED),
    ("ech-binding", lie("aad 2", flip) | RETRY),
    ("ech-padding", lie("encoded", flip)),
    ("ech-padding", lie("encoded 2", flip) | RETRY),
    ("ech-outer-extensions", references(f.GROUPS, f.SCHEMES, f.HEARTBEAT)),
    ("ech-outer-extensions", references(f.GROUPS, f.SCHEMES, f.SCHEMES)),
    ("ech-outer-extensions", references(f.GROUPS, f.SCHEMES, ECH)),
    ("ech-outer-extensions", lie("outer", lambda true: {f.SCHEMES: b""} | true)),
    ("extension-placement", outer({OUTER_EXTENSIONS: vec(1, u16(f.GROUPS))})),
    ("message-decodes", lie("encoded", lambda encoded: encoded[:60])),
    ("ech-inner-session-id", lie("encoded", lambda e: e[:34] + vec(1, b"id") + e[35:])),
    ("ech-inner-extension", inner({ECH: None})),
    ("ech-inner-extension", inner({ECH: b"\1\0"})),
    ("ech-inner-version", inner({f.VERSIONS: None}) | outer({f.VERSIONS: vec(1, u16(TLS13))})),
    ("ech-inner-older-version", inner({f.VERSIONS: vec(1, u16(TLS13, TLS12))})),
    ("ech-inner-ticket", inner({f.TICKET: b"ticket"})),
    ("ech-cipher-suite", {"key": ech_key(suites=[(1, 3)])}),
    ("ech-outer-version", outer({f.VERSIONS: None})),
    ("ech-outer-random", SAME_RANDOM),
    ("ech-outer-psk", RESUMED | outer(psk(b"name", bytes(32)))),
    ("ech-outer-psk", RESUMED | outer({f.MODES: b"\1\0"})),
    ("ech-outer-binder", RESUMED | outer(psk(b"noise", b""))),
    ("ech-outer-early-data", RESUMED | outer({f.EARLY: None}) | {"early": "accepted"}),
    ("ech-second-offer", RETRY | outer({ECH: None}, "outer 2")),
    ("ech-second-parameters", RETRY | lie("offer 2", lambda offer: offer[:-2] + vec(2, b"enc"))),
    ("ech-second-parameters", RETRY | lie("offer 2", lambda offer: offer[:5] + b"\0\0\0")),
    ("second-hello", RETRY | inner({f.SNI: None}, CH2)),
    ("binder", RESUMED | {"lies": {CH: {"binder": [flip]}}, "go": True}),
    ("suite-offered", {"lies": {CH: {"suites": [0x1303]}}}),
    ("ech-confirmation", lie("signal", flip)),
    ("ech-confirmation", lie("signal", flip) | RESUMED),
    ("ech-confirmation", lie("signal", flip) | RETRY),
    ("ech-confirmation", lie("retry_signal", flip) | RETRY),
    ("ech-answer-decodes", REJECTED | inner({ECH: vec(2, KEY.config[:-1])}, EE)),
    ("ech-answer-decodes", REJECTED | inner({ECH: vec(2, b"")}, EE)),
    ("ech-answer-decodes", REJECTED | RETRY | inner({ECH: bytes(9)}, "server HelloRetryRequest")),
    ("ech-retry-offer", REJECTED | RETRY | lie("offer 2", lambda offer: offer[:5] + b"\0\0\0")),
    ("ech-config-extensions", REJECTED | inner({ECH: vec(2, TWO_EXTENSIONS)}, EE)),
    ("ech-retry-configs", inner({ECH: KEY.config_list}, EE)),
    ("ech-rejected-psk", REJECTED | RESUMED),
    ("ech-rejected-certificate", REJECTED | {"client_auth": True}),
    ("ech-rejected-data", REJECTED | {"ending": None}),
    ("ech-required", REJECTED | {"ending": b"\1\0"}),
    ("ech-required", REJECTED | {"ending": b"\2\x28"}),
]


@pytest.mark.parametrize(("rule", "options"), BROKEN, ids=[row[0] for row in BROKEN])
def test_a_rule_that_is_broken_alone(rule, options):
    forger = EchForger(**options)
    report = analysed(forger).report
    assert rules(report) == {rule}, report
    assert report.status == ("verified" if RULES[rule].level is Level.NOTE else "failed")
    assert analysed(forger, strict=True).report.status == "failed"


@pytest.mark.parametrize(
    ("rule", "lies"),
    [
        ("client-legacy-version", {"head": lambda head: b"\3\1" + head[2:]}),
        ("extension-required", {"outer": lambda outer: outer | {f.KEY_SHARE: None}}),
    ],
)
def test_the_outer_hello_of_an_accepted_offer_binds_only_the_client(rule, lies):
    reports = [analysed(EchForger(ech=lies), strict).report for strict in (False, True)]
    assert [(r.status, rules(r)) for r in reports] == [("verified", {rule}), ("failed", {rule})]


def test_each_rule_of_the_file_is_broken_here():
    topic = RULES["ech-binding"].topic
    broken = {row[0] for row in BROKEN} | {"ech-backend-confirmation"}
    assert {rule.id for rule in RULES.values() if rule.topic == topic} <= broken


def test_a_refusal_that_is_faithfully_recorded_is_verified_and_replayed():
    analysis = analysed(EchForger(ech={"encoded": flip}, refused=CH))
    report = analysis.report
    assert (report.status, report.outcome, rules(report)) == (
        "verified",
        "aborted",
        {"ech-padding"},
    )
    assert replays(analysis) == {"identical"}


def test_a_server_is_right_to_reject_an_inner_hello_that_is_not_bound():
    report = analysed(EchForger(ech={"aad": flip}, **REJECTED), strict=True).report
    assert (report.status, [found.level for found in report.findings]) == ("verified", ["note"])


def test_a_wrong_confirmation_fails_though_the_client_gives_up():
    forger = EchForger(ech={"signal": flip}, refused="server Finished")
    assert analysed(forger).report.status == "failed"


def test_ignoring_a_rule_does_not_verify_what_was_not_read():
    forger = EchForger(**RETRY, **outer({ECH: None}, "outer 2"))
    logged = transcript(forger, forger.ech_keylog() + forger.keylog)
    assert tlsreplay.verify(logged, ignore="ech-second-offer").status != "verified"


def test_an_empty_outer_binder_is_a_note_without_the_key_too():
    forger = EchForger(**REJECTED, **outer({f.MODES: b"\1\1"} | psk(b"noise", b"")))
    report = forger.verify()
    assert (report.status, rules(report)) == ("verified", {"ech-outer-binder"})


@pytest.mark.thorough
def test_no_flipped_byte_of_an_accepted_outer_hello_is_verified(tmp_path):
    forger, keyring = EchForger(), make_keyring([KEY.saved(tmp_path)])
    (sender, hello), *rest = forger.flows
    log = forger.transcript().keylog
    for at in range(5, len(hello)):
        damaged = hello[:at] + bytes([hello[at] ^ 1]) + hello[at + 1 :]
        changed = tlsreplay.Transcript.from_chunks([(sender, damaged), *rest], log)
        assert analyse(changed, keyring).report.status in ("failed", "partial"), at


def test_the_outside_recordings():
    keyring = make_keyring([corpus("ech")])
    for row in corpus_rows("ech"):
        analysis = analyse(tlsreplay.load(corpus("ech", f"{row['name']}.txt")), keyring)
        report = analysis.report
        assert (report.status, report.outcome) == ("verified", row["outcome"]), row["name"]
        for side in SIDES:
            assert (report.data(side).hex() or "-") == row[f"{side}_data"]
        if "inner random " in row["note"].rpartition(";")[2]:
            assert row["note"].endswith(report.messages[0].inner.message.random.hex())
        assert replays(analysis) == {"identical"}
