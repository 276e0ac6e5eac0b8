"""How the suite is run: in how many processes, how thoroughly, and in CI's two parts."""

import gc
import os
from collections import Counter
from pathlib import Path

import pytest

from tests import support

MOST_WORKERS = 8
INTEROP_SAMPLE = 7
# The key, in pytest's cache, of the tests that `--remaining` leaves out.
SETTLED = "tlsreplay/settled"

# Without cached bytecode, each of some hundred children would compile the package again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)


def pytest_addoption(parser):
    parser.addoption(
        "--thorough", action="store_true", help="also run the slow tests, and every sampled case"
    )
    parser.addoption(
        "--remaining",
        action="store_true",
        help="leave out what passed in the last run, unless it used OpenSSL or Go",
    )


def pytest_configure(config):
    if not hasattr(config, "workerinput") and hasattr(config, "cache"):
        config.pluginmanager.register(SettledTests(config))


def pytest_xdist_auto_num_workers(config):
    """Two to a core, since many tests wait for a peer. A run of one file needs none."""
    if len(config.args) == 1 and Path(config.args[0].partition("::")[0]).is_file():
        return 0
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(2 * cores, MOST_WORKERS)


def pytest_collection_modifyitems(config, items):
    settled = set(config.cache.get(SETTLED, [])) if config.getoption("remaining") else set()

    # A real peer is slow, so a plain run takes only a sample of the cases of each such test.
    counts = Counter()
    for item in items:
        if item.path.parent.name == "interop":
            if counts[item.function] % INTEROP_SAMPLE:
                item.add_marker("thorough")
            counts[item.function] += 1

    def is_wanted(item):
        is_too_costly = item.get_closest_marker("thorough") and not config.getoption("thorough")
        return not is_too_costly and item.nodeid not in settled

    config.hook.pytest_deselected(items=[item for item in items if not is_wanted(item)])
    items[:] = filter(is_wanted, items)
    items.sort(key=lambda item: not item.get_closest_marker("slow"))


def pytest_collection_finish():
    """Or the garbage collector would walk through every collected test, again and again."""
    gc.freeze()
    gc.set_threshold(50_000)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(call):
    report = yield
    report.programs = sorted(support.programs_used)
    if call.when == "teardown":
        support.programs_used.clear()
    return report


class SettledTests:
    """Remembers the tests that passed, and would go no differently once `.peers` is installed."""

    def __init__(self, config):
        self.config, self.settled = config, set()

    def pytest_runtest_logreport(self, report):
        if report.failed:
            self.settled.discard(report.nodeid)
        elif (
            report.when == "call" and report.passed and support.IN_PEERS.isdisjoint(report.programs)
        ):
            self.settled.add(report.nodeid)

    def pytest_sessionfinish(self):
        if not self.config.getoption("remaining"):
            self.config.cache.set(SETTLED, sorted(self.settled))
