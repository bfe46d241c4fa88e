"""SIGINT stops a parallel run and terminates its workers."""

import signal
import subprocess
import sys
import time

import psutil
import pytest

LONG_RUNNING_SCRIPT = """
import signal
from compatimpute import InteractionCompatibleImputer
from compatimpute.datasets import make_interaction

signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits none
X, y = make_interaction(30_000, random_state=0)
try:
    InteractionCompatibleImputer("x * z", n_jobs=2).fit_impute(X, y, 20_000)
except KeyboardInterrupt:
    print("interrupted", flush=True)
    input()
"""


def get_workers(pid):
    children = psutil.Process(pid).children()
    return [child for child in children if "LokyProcess" in " ".join(child.cmdline())]


@pytest.mark.skipif(sys.platform == "win32", reason="signals differ")
def test_interrupt_stops_workers_while_parent_process_continues():
    pipes = dict(stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
    with subprocess.Popen([sys.executable, "-c", LONG_RUNNING_SCRIPT], **pipes) as process:
        try:
            while len(workers := get_workers(process.pid)) < 2:
                assert process.poll() is None
                time.sleep(0.1)
            time.sleep(1)
            process.send_signal(signal.SIGINT)
            assert process.stdout.readline() == "interrupted\n"
            assert not psutil.wait_procs(workers, timeout=20)[1]
        finally:
            process.kill()
