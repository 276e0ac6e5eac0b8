"""How the suite is run: in how many processes, how thoroughly, and in CI's two parts."""

import gc
import math
import os
from collections import defaultdict
from pathlib import Path

import pytest

from tests import support

MOST_WORKERS = 8
MOST_CASES, MOST_WITH_A_PEER = 10, 3  # of one test, in a plain run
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


def is_one_file(config):
    return len(config.args) == 1 and Path(config.args[0].partition("::")[0]).is_file()


def pytest_xdist_auto_num_workers(config):
    """Two to a core, since many tests wait for a peer. A run of one file needs none."""
    if is_one_file(config):
        return 0
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(2 * cores, MOST_WORKERS)


def thin_out(items):
    """Leave all but an even sample of each test's cases to --thorough."""
    cases = defaultdict(list)
    for item in items:
        if not (item.get_closest_marker("thorough") or item.get_closest_marker("whole")):
            cases[item.function].append(item)
    for found in cases.values():
        most = MOST_WITH_A_PEER if found[0].path.parent.name == "interop" else MOST_CASES
        for index, item in enumerate(found):
            if index % math.ceil(len(found) / most):
                item.add_marker("thorough")


def pytest_collection_modifyitems(config, items):
    settled = set(config.cache.get(SETTLED, [])) if config.getoption("remaining") else set()

    if not is_one_file(config):
        thin_out(items)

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
