import sys

from tests.support.capabilities import linux_only
from tests.support.programs import eventually, is_running, read_until, started

PARENT = """
import multiprocessing, time
from tlsreplay import workers
pool = workers.pool(2)
pool.submit(int).result()
print(*(child.pid for child in multiprocessing.active_children()), flush=True)
time.sleep(600)
"""


@linux_only
def test_workers_end_when_their_parent_is_killed():
    with started(sys.executable, "-c", PARENT) as parent:
        pids = read_until(parent, "\n").split()
        assert len(pids) == 2 and all(map(is_running, pids))
    eventually(lambda: not any(map(is_running, pids)))
