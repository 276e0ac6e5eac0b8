"""Records that authenticate do not show that their receiver has the same keys."""

import os

import pytest

import tlsreplay
from tests.support import call
from tests.support import forger as t
from tests.support.forger import TLS12, TLS13, C, Forger, S

DATA = "client ApplicationData"
BAD_RECORD_MAC, DECRYPT_ERROR = b"\2\x14", b"\2\x33"


def then(sender, alert):
    def end(forger):
        if alert:
            forger.record(sender, 21, alert)
        forger.stop()

    return {"after": end}


def with_own_secret(alert, **options):
    """The client derives another application secret than the server, and both log theirs."""

    def rekey(forger):
        forger.log.append(("CLIENT_TRAFFIC_SECRET_0", forger.random[C], secret := os.urandom(32)))
        forger.rekey(C, secret)

    return Forger(TLS13, {DATA: {"before": rekey} | then(S, alert)}, **options)


def summary(report):
    return report.status, [found.rule for found in report.findings if found.rule]


@pytest.mark.parametrize("alert", [BAD_RECORD_MAC, None])
def test_two_secrets_in_the_key_log_beside_the_file(alert):
    report = (forger := with_own_secret(alert)).verify()
    assert summary(report) == ("failed", ["key-schedule"])
    assert report.findings[0].line in forger.lines(DATA)


def test_two_secrets_in_a_shared_key_log(tmp_path):
    forger = with_own_secret(BAD_RECORD_MAC)
    (log := tmp_path / "all.log").write_text(forger.keylog)
    assert summary(forger.verify(keylog=False, keylogs=log)) == ("failed", ["key-schedule"])


def test_only_the_senders_secret():
    forger = with_own_secret(BAD_RECORD_MAC)
    del forger.log[2]
    report = forger.verify()
    assert (report.status, report.outcome) == ("partial", "aborted")
    assert "answers records that all authenticate" in report.findings[0].message


def test_two_master_secrets():
    def refuse(forger):
        forger.log.append(("CLIENT_RANDOM", forger.random[C], os.urandom(48)))
        then(S, BAD_RECORD_MAC)["after"](forger)

    report = Forger(TLS12, {"client Finished": {"after": refuse}}).verify()
    assert summary(report) == ("failed", ["key-schedule"])


@pytest.mark.parametrize("version", [TLS12, TLS13])
@pytest.mark.parametrize("alert", [BAD_RECORD_MAC, DECRYPT_ERROR])
def test_a_right_finished_that_is_refused(version, alert):
    assert Forger(version, {"client Finished": then(S, alert)}).verify().status == "partial"


def test_decrypt_error_may_refuse_a_certificate():
    report = Forger(TLS13, {"server Finished": then(C, DECRYPT_ERROR)}).verify()
    assert (report.status, report.findings[0].level) == ("verified", "note")


@pytest.mark.parametrize("version", [TLS12, TLS13])
def test_both_sides_agree_on_a_secret_that_the_key_exchange_does_not_give(version):
    class Mistaken(Forger):
        def shared(self):
            return super().shared()[::-1]

    assert summary(Mistaken(version, go=True).verify()) == ("failed", ["key-schedule"])


def test_one_secret_for_both_directions():
    class Mistaken(Forger):
        def derive(self, stage, side, step):
            secret = t.expand(stage, f"c {step} traffic", t.sha256(self.hashed))
            super().derive(stage, side, step)
            self.log[-1] = (*self.log[-1][:2], secret)
            return secret

    assert summary(Mistaken(TLS13).verify()) == ("failed", ["key-schedule"])


@pytest.mark.parametrize("version", [TLS12, TLS13])
def test_the_secrets_of_another_connection_with_the_same_random(version):
    forger = Forger(version)
    forger.log[:0] = [(label, random, os.urandom(len(key))) for label, random, key in forger.log]
    assert summary(forger.verify()) == ("verified", [])


@pytest.mark.parametrize("version", [TLS12, TLS13])
@pytest.mark.parametrize(
    "rename",
    [
        lambda label: label.removesuffix("_0"),
        lambda label: "MAIN_KEY",
        lambda label: label.replace("CLIENT_T", "SERVER_t").replace("SERVER_T", "CLIENT_T").upper(),
    ],
)
def test_a_secret_counts_under_any_label(version, rename):
    forger = Forger(version)
    forger.log = [(rename(label), *rest) for label, *rest in forger.log]
    report = forger.verify()
    assert (report.status, report.data(C), report.data(S)) == ("verified", b"ping", b"pong")


def test_advice_names_the_key_log_of_this_file(tmp_path):
    tlsreplay.dump(Forger(TLS13).transcript(keylog=False), tmp_path / "flow.txt")
    assert "beside the file as flow.txt.keylog;" in call("verify", tmp_path / "flow.txt").stdout


def test_import_keeps_the_secrets_of_both_sides(tmp_path):
    forger = with_own_secret(BAD_RECORD_MAC)
    tlsreplay.dump(forger.transcript(keylog=False), tmp_path / "flow.txt")
    (tmp_path / "all.log").write_text(forger.keylog)
    call("export", "flow.txt", "-o", "flow.pcapng", cwd=tmp_path)
    call("import", "flow.pcapng", "-o", "out", "--keylog", "all.log", cwd=tmp_path)
    (path,) = (tmp_path / "out").glob("*.txt")
    assert summary(tlsreplay.verify(tlsreplay.load(path))) == ("failed", ["key-schedule"])
