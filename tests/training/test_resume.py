"""However training stops, the run opens, evaluates and goes on as if it had not."""

import errno
import os
import shutil
import signal

import drift
import gymnasium as gym
import numpy as np
import pytest
from drift import Drift, assert_same_training, raising

import surefoot
from surefoot import Run, SurefootError
from surefoot.envs.vector import JaxVectorEnv
from surefoot.runs import writer as writers
from surefoot.training import loop
from surefoot.training.train import train_seeds


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    return drift.train(Drift(), tmp_path_factory.mktemp("unbroken"))


def on_call(number, fault, function):
    """`function`, with `fault` called first on one of its calls."""
    calls = iter(range(1, 10**9))

    def wrapped(*arguments, **keywords):
        if next(calls) == number:
            fault()
        return function(*arguments, **keywords)

    return wrapped


def ctrl_c(result=None):
    signal.raise_signal(signal.SIGINT)
    return result


def test_ctrl_c_loses_nothing_and_a_declared_state_resumes_exactly(tmp_path, unbroken):
    replayed = 0
    for stop in 1, 13, 86, 57:  # the third falls on a checkpoint
        env = Drift({replayed + stop: ctrl_c})
        with pytest.raises(KeyboardInterrupt):
            drift.train(env, tmp_path, resume=True)
        assert env.steps == replayed + stop
        replayed = sum(excerpt.steps for excerpt in Run(tmp_path).manifest.identity.first)
        assert surefoot.evaluate(tmp_path, env=Drift(), episodes=2)["episodes"] == 2
    env = Drift()
    run = drift.train(env, tmp_path, resume=True)
    assert env.steps == replayed + 300 - 157
    assert_same_training(run, unbroken)


@pytest.mark.parametrize("culprit", ["step", "reset", "failure", "starts"])
def test_an_exception_in_the_users_code_keeps_every_finished_step(culprit, tmp_path):
    env, fault = Drift(), raising(ConnectionError("lost"))
    own = {"failure": lambda *step: step[4], "starts": lambda context: [0.5, 0.0]}
    broken = dict(own)
    if culprit in own:
        broken[culprit] = on_call(4 if culprit == "starts" else 111, fault, own[culprit])
    else:
        setattr(
            env, culprit, on_call(9 if culprit == "reset" else 111, fault, getattr(env, culprit))
        )
        env = gym.Wrapper(env)
    with pytest.raises(ConnectionError, match="--resume"):
        drift.train(env, tmp_path, **broken)
    stopped = Run(tmp_path)
    kept = stopped.log()
    assert stopped.rows == env.unwrapped.steps - (culprit == "failure") > 0
    assert stopped.ledger.get("repeated", 0) == (culprit in ("step", "failure"))
    surefoot.load(tmp_path).predict(np.zeros(2))
    env = Drift() if culprit in own else gym.Wrapper(Drift())
    run = drift.train(env, tmp_path, resume=True, **own)
    assert env.unwrapped.steps == 300 - stopped.rows
    np.testing.assert_equal(run.log(0, stopped.rows), kept)


def test_a_second_ctrl_c_breaks_into_a_step_and_the_lost_steps_are_counted(tmp_path, unbroken):
    env = Drift({150: lambda result: (ctrl_c(), ctrl_c(), pytest.fail("it went on"))})
    with pytest.raises(KeyboardInterrupt):
        drift.train(env, tmp_path)
    assert sum(Run(tmp_path).ledger.values()) == 150
    assert_same_training(drift.train(Drift(), tmp_path, resume=True), unbroken)


def test_with_no_state_space_the_steps_on_disk_are_reused(tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "COMMIT_SECONDS", 0.0)  # as if every step took over a second
    crashed, settings = tmp_path / "crashed", {"state_space": None, "steps": 60}
    crash = {25: lambda result: shutil.copytree(tmp_path / "run", crashed) and result}
    drift.train(Drift(crash), tmp_path / "run", **settings)
    env = Drift()
    run = drift.train(env, crashed, resume=True, **settings)
    assert env.steps == 36 + 20
    assert run.ledger == {"training": 60, "repeated": 1, "check": 20}
    log = run.log()
    assert log.origin[24]
    assert not log.terminated[23]


def test_a_full_disk_at_any_write_leaves_a_run_that_resumes(tmp_path, unbroken, monkeypatch):
    real = os.fsync
    for failing in range(13, 24):
        out, full = tmp_path / str(failing), raising(OSError(errno.ENOSPC, "No space left"))
        monkeypatch.setattr(os, "fsync", on_call(failing, full, real))
        first, second = Drift(), Drift()
        with pytest.raises(OSError, match=f"No space left.*{out}"):
            drift.train(first, out)
        monkeypatch.setattr(os, "fsync", real)
        surefoot.load(out)
        run = drift.train(second, out, resume=True)
        assert_same_training(run, unbroken)
        assert sum(run.ledger.values()) == first.steps + second.steps
        listed = {file.path for file in run.manifest.files()}
        assert {f"{path.parent.name}/{path.name}" for path in out.glob("*/*")} == listed


RACED = {"ensemble": "critic", "critic_updates": 20, "eval_episodes": 4}
RACED |= {"validation_steps": 100, "calibration_steps": 0}


def test_a_crash_in_the_race_or_the_closing_episodes_repeats_one_episode_at_most(tmp_path):
    whole = drift.train(Drift(), tmp_path / "whole", **RACED)
    # Racing episodes take 10 steps. The last crash comes after the race.
    envs = [Drift({step: raising(RuntimeError())}) for step in (235, 24, 110)]
    for env in envs:
        with pytest.raises(RuntimeError):
            drift.train(env, tmp_path / "broken", resume=True, **RACED)
    assert Run(tmp_path / "broken").manifest.status == "trained"
    run = drift.train(last := Drift(), tmp_path / "broken", resume=True, **RACED)
    assert run.manifest.results == whole.manifest.results
    assert sum(run.ledger.values()) == sum(env.steps for env in (*envs, last))
    assert run.steps == whole.steps
    assert 0 < run.ledger["repeated"] <= 11 + 11 + 41


def test_a_damaged_journal_costs_steps_and_changes_no_result(tmp_path):
    whole = drift.train(Drift(), tmp_path / "whole", **RACED)
    first, second, out = Drift({275: raising(RuntimeError())}), Drift(), tmp_path / "broken"
    with pytest.raises(RuntimeError):
        drift.train(first, out, **RACED)
    data = bytearray((out / ".journal").read_bytes())
    data[2 * len(data) // 3] ^= 1
    (out / ".journal").write_bytes(data[:-3])
    run = drift.train(second, out, resume=True, **RACED)
    assert run.manifest.results == whole.manifest.results
    assert sum(run.ledger.values()) == first.steps + second.steps
    assert 11 < run.ledger["repeated"] < 75


def test_a_jax_environments_steps_lost_in_the_race_are_counted(
    tmp_path, tiny, pole_run, monkeypatch
):
    with monkeypatch.context() as patch:
        patch.setattr(
            JaxVectorEnv, "observe", on_call(3, raising(KeyboardInterrupt()), JaxVectorEnv.observe)
        )
        with pytest.raises(KeyboardInterrupt):
            surefoot.train("CartPole-v1", out=tmp_path, **tiny)
    ledger = surefoot.train("CartPole-v1", out=tmp_path, resume=True).ledger
    assert 0 < ledger.pop("repeated") <= tiny["steps"] - pole_run.rows
    assert ledger == pole_run.ledger


def test_a_small_replay_buffer_is_rebuilt_exactly(tmp_path):
    settings = {"buffer_size": 20, "batch_size": 8192, "train_freq": 1, "net_arch": [4]}
    whole = drift.train(Drift(), tmp_path / "whole", **settings)
    with pytest.raises(KeyboardInterrupt):
        drift.train(Drift({215: ctrl_c}), tmp_path / "broken", **settings)
    resumed = drift.train(Drift(), tmp_path / "broken", resume=True, **settings)
    assert_same_training(resumed, whole)


def test_an_interrupted_port_resumes_exactly(tmp_path, pole_run, tiny):
    task = surefoot.Task("CartPole-v1")
    stop = on_call(6, ctrl_c, lambda *progress: None)
    with pytest.raises(KeyboardInterrupt):
        train_seeds(task, [tmp_path], tiny, None, False, False, stop)
    assert 0 < Run(tmp_path).rows < pole_run.rows
    run = surefoot.train("CartPole-v1", out=tmp_path, resume=True)
    assert_same_training(run, pole_run)
    assert run.manifest.policy == pole_run.manifest.policy


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"seed": 1}, "seed is 0 there, not 1"),
        ({"learning_rate": 0.5, "gamma": 0.1}, "learning_rate is .*gamma is"),
        ({"steps": 299}, "can only grow"),
        ({"failure": "none"}, "failure: 'terminated' there"),
        ({"state_space": None}, "state_space"),
        ({"env": surefoot.Task(Drift(), episode_cap=9), "episode_cap": None}, "40 there, not 9"),
        ({"env": gym.wrappers.ClipReward(Drift(), 0, 1)}, "ClipReward"),
    ],
)
def test_other_settings_are_refused_by_name(change, named, unbroken):
    with pytest.raises(SurefootError, match=named):
        drift.train(**{"env": Drift(), "out": unbroken.path, "resume": True} | change)


def test_resuming_a_complete_run_takes_no_step(unbroken):
    env = Drift()
    assert drift.train(env, unbroken.path, resume=True).summary == unbroken.summary
    assert env.steps == 0


@pytest.mark.parametrize("steps", [620, 1000])
def test_an_extension_trains_on_within_the_new_budget(steps, pole_copy):
    run = surefoot.train("CartPole-v1", steps, out=pole_copy.path, resume=True)
    assert pole_copy.rows < run.rows < run.steps <= steps
    assert run.manifest.checkpoints[:5] == pole_copy.manifest.checkpoints
    assert run.manifest.checkpoints[-1].step == run.rows
    assert run.manifest.results["plan"]["horizon"] == pole_copy.rows
    assert run.ledger["validation"] >= pole_copy.ledger["validation"]


def test_an_extension_does_not_explore_anew(tmp_path):
    settings = {"exploration_final_eps": 0.0, "exploration_fraction": 1.0, "normalize": False}
    settings |= {
        "learning_rate": 1e-30,
        "push_rate": 0,
    }  # the greedy policy stays the same throughout
    drift.train(Drift(), tmp_path, **settings)
    run = drift.train(Drift(), tmp_path, resume=True, steps=500, **settings)
    log = run.log()
    greedy = (run.actor(-1)(log.obs) == log.action).ravel()
    assert greedy[300:].all()
    assert not greedy[:300].all()


def test_a_run_is_not_replaced_unasked_nor_by_one_that_fails(tmp_path, unbroken):
    out = shutil.copytree(unbroken.path, tmp_path / "run")
    with pytest.raises(SurefootError, match="already holds a run"):
        drift.train(Drift(), out)
    with pytest.raises(RuntimeError):
        drift.train(Drift({1: raising(RuntimeError())}), out, overwrite=True, seed=1)
    assert Run(out).summary | {"run": ""} == unbroken.summary | {"run": ""}
    for _ in range(2):
        with pytest.raises(RuntimeError, match=r"rename .*replaced\.json"):
            drift.train(Drift({150: raising(RuntimeError())}), out, overwrite=True, seed=1)
    rescued = shutil.copytree(out, tmp_path / "rescued")
    (rescued / writers.REPLACED).replace(rescued / "manifest.json")
    assert_same_training(Run(rescued), unbroken)
    run = drift.train(Drift(), out, resume=True, seed=1)
    assert not (out / writers.REPLACED).exists()
    assert len(list(out.glob("*/*"))) == len(run.manifest.files())


def test_a_second_writer_is_refused_and_a_reader_is_not(tmp_path, unbroken):
    def intrude(result):
        for how in "resume", "overwrite":
            with pytest.raises(SurefootError, match="Another process is writing"):
                drift.train(Drift(), tmp_path, **{how: True})
        surefoot.evaluate(tmp_path, env=Drift(), episodes=1)
        return result

    assert_same_training(drift.train(Drift({100: intrude}), tmp_path), unbroken)
