"""What holds for every file: our own, and those of the corpus where there is one."""

from itertools import combinations
from pathlib import Path

import pytest

import tlsreplay
from tests.support import TRANSCRIPTS, call, corpus, corpus_rows, sampled
from tlsreplay.analysis.policy import make_policy
from tlsreplay.analysis.verify import analyse
from tlsreplay.formats.folders import find_transcripts
from tlsreplay.formats.transcript import Flow
from tlsreplay.wire import messages as m

OURS = find_transcripts([str(TRANSCRIPTS)]).paths
WITH_DATA = [path for path in OURS if "/dtls/" in path or "early" in path or "0rtt" in path]


def name_of(path):
    return Path(path).name


def assert_fewer_secrets_do_not_fail(whole):
    """With no line of its key log, with each alone, and without each one or two."""
    lines = list(whole.keylog)
    sizes = {0, 1, len(lines) - 2, len(lines) - 1} & set(range(len(lines)))
    for policy in make_policy(), make_policy(strict=True):
        if analyse(whole, policy=policy).report.status != "verified":
            continue
        for kept in (kept for size in sizes for kept in combinations(lines, size)):
            report = analyse(tlsreplay.Transcript(whole.flows, kept), policy=policy).report
            assert report.status != "failed", (whole.path, [line.label for line in kept], report)


@pytest.mark.parametrize("path", sampled(OURS, 20), ids=name_of)
def test_taking_secrets_away_never_fails_a_verified_file(path):
    assert_fewer_secrets_do_not_fail(tlsreplay.load(path))


@pytest.mark.thorough
@pytest.mark.parametrize("folder", ["stacks", "rules", "ech", "dtls", "quic", "wrong"])
def test_nor_one_of_the_corpus(folder, tmp_path):
    for capture in corpus(folder).glob("*.pcap*"):
        logs = [log for log in capture.parent.glob(f"{capture.stem}.*") if log != capture]
        logs = logs or list(capture.parent.glob("own.keylog"))
        options = (word for log in logs for word in ("--keylog", log))
        call("import", capture, "-o", tmp_path / capture.stem, *options)
    paths = find_transcripts([str(corpus(folder)), str(tmp_path)]).paths
    assert paths
    for path in paths:
        assert_fewer_secrets_do_not_fail(tlsreplay.load(path))


def damaged(transcript, sender, offset):
    flows = []
    for flow in transcript.flows:
        data = bytearray(flow.data)
        if flow.sender == sender:
            if 0 <= offset < len(data):
                data[offset] ^= 1
            offset -= len(data)
        flows.append(Flow(flow.sender, bytes(data)))
    return tlsreplay.Transcript(flows, transcript.keylog)


@pytest.mark.parametrize("path", WITH_DATA, ids=name_of)
def test_damage_to_the_only_copy_of_data_fails(path):
    whole = tlsreplay.load(path)
    analysis = analyse(whole)
    accepted = analysis.conversation.first.early_data_accepted
    for entry in analysis.report.messages:
        is_data = isinstance(entry.message, m.ApplicationData) or entry.event.streams
        if is_data and (accepted or entry.epoch != "early"):
            record = entry.event.fragments[0].record
            report = tlsreplay.verify(damaged(whole, entry.sender, record.end - 1))
            assert report.status == "failed", (entry, report)


def statuses_of(row, folder):
    path, log = corpus("wrong", row["name"]), corpus("wrong", "own.keylog")
    if path.suffix != ".pcap":
        return {tlsreplay.verify(tlsreplay.load(path), keys=corpus("keys"), strict=True).status}
    call("import", path, "-o", folder, "--keylog", log)
    transcripts = [tlsreplay.load(each) for each in folder.glob("*.txt")]
    if "and without" in row["what"]:
        transcripts += [tlsreplay.Transcript(each.flows) for each in transcripts]
    return {tlsreplay.verify(each, strict=True).status for each in transcripts}


def test_every_row_of_the_table_of_wrong_results(tmp_path):
    wrong = {}
    for row in corpus_rows("wrong"):
        statuses = statuses_of(row, tmp_path / row["name"])
        if not statuses or statuses - set(row["strict_status"].split(" or ")):
            wrong[row["name"]] = statuses
    assert wrong == {}
