"""Sweeps across real processes, some of which die."""

import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import closing

import gymnasium as gym
import jax.numpy as jnp
import pytest
from distributed import LocalCluster
from sweep_probes import MARKER, Steady

import surefoot
from surefoot.experiments import work
from surefoot.experiments.remote import Cluster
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


def local_cluster(tmp_path, workers):
    return LocalCluster(
        n_workers=workers,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        worker_dashboard_address=None,
        env={MARKER: str(tmp_path / "killed")},
        local_directory=str(tmp_path / "dask"),
    )


def test_a_run_goes_on_from_where_its_dask_worker_ended(tmp_path, small):
    options = {"envs": "sweep_probes:KillsLate", "methods": "plain", "out": tmp_path} | small
    with local_cluster(tmp_path, 1) as cluster:
        results = surefoot.sweep(scheduler=cluster.scheduler_address, **options | {"seeds": 1})
    assert finished(results) == [(1, 0)]
    run = surefoot.Run(tmp_path / "store" / results["trials"][0]["run"])
    assert len(run.log().obs) == 200
    assert results["trials"][0]["seconds"] is None  # it was resumed, not begun again
    assert len(list(run.path.glob("log/*"))) == len(run.manifest.log)


def test_a_cluster_without_workers_or_scheduler_is_reported(tmp_path, caplog):
    with local_cluster(tmp_path, 0) as local:
        cluster = Cluster(local.scheduler_address, tmp_path)
        cluster.poll()
        cluster.poll()
        assert caplog.text.count("has no workers") == 1
        cluster.close()
    with pytest.raises(surefoot.SurefootError, match="scheduler is gone"):
        cluster.poll()


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_worker_runs_an_environment_that_only_the_caller_registered(
    tmp_path, small, monkeypatch
):
    jnp.ones(2).sum().block_until_ready()
    monkeypatch.setitem(gym.registry, "Mine-v0", gym.envs.registration.EnvSpec("Mine-v0", Steady))
    options = {"envs": "Mine-v0", "methods": "plain", "out": tmp_path} | small | {"seeds": 1}
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as executor:
        assert surefoot.sweep(executor=executor, **options)["summary"][0]["iqm"] == 5


def test_an_executors_worker_shares_the_gpu_and_commits_to_a_store_that_it_sees(
    tmp_path, small, monkeypatch
):
    def stopping(task, outs, *_):
        seen.append((os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"], outs[0].parents[1]))
        raise TimeoutError

    seen = []
    monkeypatch.setattr(work, "train_seeds", stopping)
    monkeypatch.delenv("XLA_PYTHON_CLIENT_PREALLOCATE", raising=False)
    with ThreadPoolExecutor(1) as executor:
        surefoot.sweep(envs=ENVS[1], methods="plain", out=tmp_path, executor=executor, **small)
    assert seen == [("false", tmp_path / "store")] * 2


def test_dask_survives_a_killed_worker_and_a_run_that_raises(tmp_path, small, stamps):
    marker = tmp_path / "killed"
    with local_cluster(tmp_path, 2) as cluster:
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
