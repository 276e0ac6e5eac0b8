"""What `check --seed --save` writes. test_replayers.py has real libraries replay it."""

import shutil

import pytest

import tlsreplay
from tests.support import call, program
from tests.support.switches import OwnSide
from tlsreplay.conformance.repeatable import RepeatableFactory
from tlsreplay.conformance.runner import Runner, battery
from tlsreplay.conformance.saved import SavedRun
from tlsreplay.double.connection import converse
from tlsreplay.double.factory import make_factory
from tlsreplay.errors import UsageError
from tlsreplay.formats.index import read_index

FINISHED = "tls13/finished/finished"
COMMAND = ["peer", "{port}", "{cert}", "{key}"]


@pytest.fixture(scope="module")
def outcomes():
    peer = OwnSide("client", seed="peer", resume=True)
    peer.options["seed"] = "s"
    scenarios = battery("client", ["tls13/*"])
    legal = next(each for each in scenarios if each.must_complete and each.connections == 1)
    resumed = next(each for each in scenarios if each.connections > 1 and each.must_refuse)
    return Runner(peer).run([*battery("client", [FINISHED]), legal, resumed])


def save(folder, outcomes, seed="s", side="client"):
    SavedRun(str(folder), side, seed, COMMAND, [each.scenario for each in outcomes]).write(outcomes)
    return {row["scenario"]: row for row in read_index(str(folder))}


def test_the_index_names_the_right_answers_and_every_file(tmp_path, outcomes):
    rows = save(tmp_path, outcomes)
    refused, legal, resumed = (rows[each.scenario.name] for each in outcomes)
    assert (refused["expect"], refused["alerts"]) == ("refused", ["decrypt_error"])
    assert (legal["expect"], legal["alerts"], legal["first"]) == ("accepted", [], None)
    assert tlsreplay.verify(tlsreplay.load(tmp_path / resumed["first"])).outcome == "completed"
    named = {row[key] for row in rows.values() for key in ("file", "first", "ca", "cert", "key")}
    written = {path.name.removesuffix(".keylog") for path in tmp_path.iterdir()}
    assert written == named - {None} | {"index.jsonl"}
    trusting = call(
        "verify", tmp_path / legal["file"], "--trust", tmp_path / "ca.pem", "--at", "2119-01-01"
    )
    assert trusting.returncode == 0


def test_verify_goes_by_the_index(tmp_path, outcomes):
    rows = save(tmp_path, outcomes)
    assert call("verify", tmp_path).returncode == 0
    for suffix in "", ".keylog":
        good, bad = (rows[each.scenario.name]["file"] + suffix for each in outcomes[1::-1])
        shutil.copy(tmp_path / good, tmp_path / bad)
    assert call("verify", tmp_path).returncode == 1


def test_verify_agrees_with_the_index_where_the_double_knew_more_than_the_files(tmp_path):
    peer = OwnSide("server", seed="peer")
    peer.options["seed"] = "s"
    rows = save(tmp_path, Runner(peer).run(battery("server", ["tls13/*/binder"])), side="server")
    assert rows and all(row["first_status"] == "verified" for row in rows.values())
    assert call("verify", tmp_path).returncode == 0


def test_a_record_that_ends_within_its_nonce_is_saved_as_failed(tmp_path):
    peer, name = OwnSide("client", seed="peer"), "tls12/application-data/record-mac-too-short"
    peer.options["seed"] = "s"
    row = save(tmp_path, Runner(peer).run(battery("client", [name])))[name]
    assert (row["result"], row["status"]) == ("pass", "failed")
    assert "(record-mac)" in call("verify", tmp_path / row["file"]).stdout


def test_a_second_run_changes_only_the_scenarios_that_it_has_run(tmp_path, outcomes):
    rows, (first, second, third) = save(tmp_path, outcomes), outcomes
    assert save(tmp_path, [first, second._replace(verdict="untested")]) == rows
    assert third.scenario.name not in save(tmp_path, [first, third._replace(verdict="skipped")])
    assert not (tmp_path / rows[third.scenario.name]["first"]).exists()
    assert list(save(tmp_path, [first], seed="another CA")) == [FINISHED]


def test_nothing_of_anybody_elses_is_replaced(tmp_path, outcomes):
    (tmp_path / "key.pem").write_text("mine")
    with pytest.raises(UsageError, match=r"key\.pem: not replaced"):
        save(tmp_path, outcomes)
    (tmp_path / "key.pem").unlink()
    save(tmp_path, outcomes)
    with pytest.raises(UsageError, match="holds a seeded run"):
        save(tmp_path, outcomes, seed=None)
    with pytest.raises(UsageError, match="the other side"):
        save(tmp_path, outcomes, side="server")
    (tmp_path / "index.jsonl").write_text('{"id": 1}')
    with pytest.raises(UsageError, match=r"index\.jsonl:1: not a line of a saved run"):
        save(tmp_path, outcomes)


@pytest.mark.parametrize("size", [1, 7, 100, 10_000])
def test_the_transcript_does_not_depend_on_how_much_a_read_returns(size):
    def server():
        profile = make_factory("server", None, seed="s", data="answer").profile
        return RepeatableFactory("server", profile).connection()

    whole = converse(make_factory("client", None, seed="c").connection(), server())[1].transcript
    stream, connection = whole.stream("client"), server()
    for start in range(0, len(stream), size):
        connection.receive(stream[start : start + size], 0)
    assert connection.close().transcript == whole


def test_a_peer_with_real_randomness_is_pointed_out(tmp_path):
    curl = program("curl"), "--noproxy", "*", "--cacert", "{ca}", "https://localhost:{port}/"
    result = call(
        "check", "client", "--seed", "s", "--save", tmp_path, "--only", FINISHED, "--", *curl
    )
    assert result.returncode == 0 and "cannot be replayed offline" in result.stderr
    (row,) = read_index(str(tmp_path))
    assert (row["result"], row["ca"], row["key"]) == ("pass", "ca.pem", None)
