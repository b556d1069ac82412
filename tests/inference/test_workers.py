"""Worker processes: started once, safely, and gone with their parent."""

import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from nobias_ppl.errors import InputError
from nobias_ppl.inference.workers import Workers, safe_context

# It has no __main__ guard, and its work is a function of its own.
SCRIPT = """
import os, sys, time
from nobias_ppl.inference.workers import Workers

def work(task, report):
    report(os.getpid())
    time.sleep(600)

print("started", flush=True)
with Workers(work, 2, sys.argv[1]) as workers:
    workers.map([0, 1], lambda pid: print(pid, flush=True))
"""


@pytest.mark.parametrize(
    ("method", "signal_number"),
    [("fork", signal.SIGKILL), ("spawn", signal.SIGTERM), ("forkserver", signal.SIGKILL)],
)
def test_workers_need_no_guard_and_die_with_their_parent(tmp_path, method, signal_number):
    (tmp_path / "script.py").write_text(SCRIPT)
    command = [sys.executable, tmp_path / "script.py", method]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as parent:
        assert parent.stdout.readline() == "started\n"
        workers = [psutil.Process(int(parent.stdout.readline())) for _ in range(2)]
        parent.send_signal(signal_number)
        try:
            # The pipe closes only when every process that inherited it has ended.
            assert parent.communicate(timeout=60)[0] == ""
        except subprocess.TimeoutExpired:
            for worker in workers:
                worker.kill()
            raise


def test_the_same_processes_serve_every_round_and_results_keep_their_order():
    heard = []

    def work(task, report):
        report(task)
        return task, os.getpid()

    with Workers(work, 2, "spawn") as workers:
        found = [pair for _ in range(3) for pair in workers.map(range(5), heard.append)]
    assert [task for task, _ in found] == [*range(5)] * 3
    assert sorted(heard) == sorted([*range(5)] * 3)
    pids = {pid for _, pid in found}
    assert len(pids - {os.getpid()}) == 2
    assert not any(map(psutil.pid_exists, pids))


def test_an_error_or_a_death_in_a_worker_reaches_the_caller():
    def work(task, report):
        if task:
            raise InputError("bad input")
        os._exit(9)

    with Workers(work, 2, "spawn") as workers, pytest.raises(InputError, match="bad input"):
        workers.map([1], print)
    with Workers(work, 2, "spawn") as workers, pytest.raises(ChildProcessError, match="status 9"):
        workers.map([0], print)


def test_no_fork_from_a_thread_or_once_tensorflow_is_loaded(monkeypatch):
    monkeypatch.delitem(sys.modules, "tensorflow", raising=False)
    monkeypatch.delitem(sys.modules, "jax", raising=False)
    assert safe_context("fork").get_start_method() == "fork"
    with ThreadPoolExecutor(1) as thread:
        assert thread.submit(safe_context, "fork").result().get_start_method() == "spawn"
    monkeypatch.setitem(sys.modules, "tensorflow", object())
    assert safe_context("fork").get_start_method() == "spawn"
    assert safe_context().get_start_method() != "fork"
