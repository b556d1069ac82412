"""Chains and cells on a real scheduler, with two worker processes on loopback."""

import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from nobias_ppl.cli.main import main
from nobias_ppl.files.result_folder import load_result, load_summary
from nobias_ppl.tracks.conditions.cluster import run_on

distributed = pytest.importorskip("distributed")
OPTIONS = (
    "--unit um --frame-interval 0.04 --seed 3 --chains 2 --cores 1 --draws 40 "
    "--max-states 2 --motion brownian --no-classify --no-report"
)


def nobias(line):
    return main(line.split())


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """The workers run in a folder of their own, where the client's relative paths lead nowhere."""
    elsewhere = tmp_path_factory.mktemp("workers")
    with distributed.LocalCluster(n_workers=0, host="127.0.0.1", dashboard_address=None) as cluster:
        command = [sys.executable, "-m", "dask", "worker", cluster.scheduler_address]
        command += ["--nthreads=1", "--no-nanny", "--no-dashboard", "--host=127.0.0.1"]
        workers = {
            name: subprocess.Popen([*command, f"--name={name}"], cwd=elsewhere) for name in "ab"
        }
        try:
            cluster.wait_for_workers(2, timeout=120)
            yield cluster, workers
        finally:
            for worker in workers.values():
                worker.kill()
                worker.wait()
    assert not list(elsewhere.iterdir())


@pytest.fixture
def cells(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for seed in range(4):
        nobias(f"simulate tracks --D 0.02 2 --tracks 60 --seed {seed} --out {seed}.csv")
    Path("sheet.csv").write_text("file,condition\n0.csv,a\n1.csv,a\n2.csv,b\n3.csv,b\n")


def assert_same_fit(first, second):
    assert load_result(first)[0]["posterior"].equals(load_result(second)[0]["posterior"])
    assert Path(first, "steps.csv").read_bytes() == Path(second, "steps.csv").read_bytes()


def test_chains_on_workers_equal_local_ones(cluster, cells):
    scheduler = cluster[0].scheduler
    assert nobias(f"fit 0.csv --out far {OPTIONS} --scheduler {scheduler.address}") == 0
    assert scheduler.n_tasks >= 2
    assert nobias(f"fit 0.csv --out near {OPTIONS}") == 0
    assert_same_fit("far", "near")


@pytest.mark.slow
def test_a_task_outlives_more_workers_than_dask_allows(tmp_path):
    def task():
        (tmp_path / str(os.getpid())).touch()
        if len(list(tmp_path.iterdir())) <= 2:
            os._exit(1)
        return "done"

    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with (
        distributed.LocalCluster(
            n_workers=1, scheduler_kwargs={"allowed_failures": 0}, **options
        ) as fragile,
        fragile.get_client() as client,
    ):
        assert [(i, x.result()) for i, x in run_on(client, [(7, task)])] == [(7, "done")]


@pytest.mark.slow
def test_killing_a_busy_worker_loses_no_cell(cluster, cells):
    scheduler, workers = cluster[0].scheduler, cluster[1]

    def kill_a_busy_worker():
        deadline = time.monotonic() + 120
        while time.monotonic() < deadline:
            for worker in list(scheduler.workers.values()):
                if worker.processing:
                    workers[worker.name].kill()
                    return True
            time.sleep(0.005)
        return False

    with ThreadPoolExecutor(1) as thread:
        killed = thread.submit(kill_a_busy_worker)
        assert nobias(f"batch sheet.csv --out far {OPTIONS} --scheduler {scheduler.address}") == 0
    assert killed.result() and len(scheduler.workers) == 1
    assert nobias(f"batch sheet.csv --out near {OPTIONS}") == 0
    far, near = load_summary("far"), load_summary("near")
    assert len(far["cells"]) == 4 and far["search"] == near["search"]
    assert far["joint"]["effects"] and far["joint"] == near["joint"]
    for cell in far["cells"]:
        assert_same_fit(Path("far", cell["folder"]), Path("near", cell["folder"]))
