"""Sweeps across real processes, some of which die."""

import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from distributed import LocalCluster
from sweep_probes import MARKER

import surefoot
from surefoot.experiments.workers import Workers

ENVS = [f"sweep_probes:{name}" for name in ("KillsOnce", "Steady", "Raises")]


def finished(results):
    return [(row["finished"], row["failed"]) for row in results["summary"]]


def test_local_workers_that_die_lose_nothing_else(tmp_path, small, monkeypatch):
    monkeypatch.setenv(MARKER, str(tmp_path / "killed"))
    envs = ["sweep_probes:KillsAlways", *ENVS[:2]]
    small["seeds"] = 1
    results = surefoot.sweep(envs=envs, methods="plain", out=tmp_path, workers=2, **small)
    assert (tmp_path / "killed").exists()
    assert finished(results) == [(0, 1), (1, 0), (1, 0)]
    assert "SIGKILL" in results["failed"][0]["error"]


@pytest.mark.skipif(not hasattr(os, "sched_getaffinity"), reason="only Linux pins processes")
def test_each_worker_has_a_core_of_its_own():
    cores = sorted(os.sched_getaffinity(0))
    count = min(len(cores), 2)
    with closing(Workers(count)) as workers:
        futures = [workers.submit(os.sched_getaffinity, 0) for _ in range(count)]
        assert sorted(core for future in futures for core in future.result()) == cores


def test_dask_survives_a_killed_worker_and_a_run_that_raises(tmp_path, small, stamps):
    marker = tmp_path / "killed"
    cluster = LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        worker_dashboard_address=None,
        env={MARKER: str(marker)},
        local_directory=str(tmp_path / "dask"),
    )
    with cluster:
        options = {"methods": "plain", "out": tmp_path, "scheduler": cluster.scheduler_address}
        results = surefoot.sweep(envs=ENVS, **options, **small)
        assert marker.exists()
        assert finished(results) == [(2, 0), (2, 0), (0, 2)]
        before = stamps(tmp_path)
        small["measure"]["episodes"] = 4  # the stored runs travel to the workers
        assert finished(surefoot.sweep(envs=ENVS[:2], **options, **small)) == [(2, 0), (2, 0)]
    assert stamps(tmp_path) == before
    assert surefoot.load(tmp_path / "store" / results["trials"][0]["run"]).predict([0, 0])


def test_any_executor_gives_the_same_results(tmp_path, small):
    options = {"envs": "CartPole-v1", "methods": "plain"} | small
    here = surefoot.sweep(out=tmp_path / "here", workers=1, **options)
    with ThreadPoolExecutor(2) as executor:
        there = surefoot.sweep(out=tmp_path / "there", executor=executor, **options)
    assert here["tables"][0] == there["tables"][0]
    refused = surefoot.sweep(out=tmp_path / "late", executor=executor, **options)
    assert finished(refused) == [(0, 2)]
