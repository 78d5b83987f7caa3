"""The budget, the seed, and what `train` leaves behind."""

import drift
import gymnasium as gym
import numpy as np
import pytest
from drift import Drift, assert_same_training

import surefoot
from surefoot import SurefootError
from surefoot.core.progress import silent
from surefoot.training import compiled
from surefoot.training.plan import checkpoint_steps
from surefoot.training.train import train_seeds


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"state_space": None},
        {"failure": "none", "validation_steps": 7},
        {"validation_steps": 90, "calibration_steps": 80},
    ],
)
def test_the_ledger_is_what_the_simulator_counted(settings, tmp_path):
    env, full = Drift(), {"ensemble": "critic", "critic_updates": 20, "eval_episodes": 2}
    for steps in 400, 500:  # the second extends the first
        run = drift.train(env, tmp_path, resume=True, steps=steps, **full | settings)
        assert sum(run.ledger.values()) == env.steps
        assert run.manifest.resets == env.resets
        assert run.rows == run.ledger["training"] <= run.steps <= steps


def test_the_log_is_what_the_simulator_did(tmp_path):
    seen = []
    watch = dict.fromkeys(range(1, 301), lambda result: seen.append(result) or result)
    log = drift.train(Drift(watch), tmp_path, starts="uniform").log()
    next_obs, rewards, terminated, *_ = zip(*seen, strict=True)
    np.testing.assert_equal(log[2:5], (np.float32(rewards), np.array(next_obs), terminated))
    np.testing.assert_array_equal(log.origin[1:] > 0, (log.terminated | log.truncated)[:-1])
    np.testing.assert_array_equal(log.obs, log.state.astype(np.float32))
    assert log.failed.any()
    assert log.truncated.any()
    assert not (log.truncated & log.failed).any()


def test_a_compiled_log_holds_gymnasiums_transitions(pole_run):
    real, log = gym.make("CartPole-v1").unwrapped, pole_run.log()
    for row in range(len(log.obs)):
        real.reset()
        real.state = log.state[row]
        obs, reward, terminated, *_ = real.step(int(log.action[row, 0]))
        np.testing.assert_allclose(log.next_obs[row], obs, atol=1e-5)
        assert (log.reward[row], log.failed[row]) == (reward, terminated)


def test_the_seed_decides_a_host_run(tmp_path):
    first, again, other = (
        drift.train(Drift(), tmp_path / str(index), seed=seed)
        for index, seed in enumerate((3, 3, 4))
    )
    assert_same_training(first, again)
    assert not np.array_equal(first.log().obs, other.log().obs)


def test_the_seed_decides_a_compiled_run_however_its_calls_are_cut(
    tmp_path, pole_run, tiny, monkeypatch
):
    monkeypatch.setattr(compiled, "_CALL_SECONDS", 0.0)
    told = []
    (run,) = train_seeds(
        surefoot.Task("CartPole-v1"),
        [tmp_path],
        tiny,
        None,
        False,
        False,
        lambda *x: told.append(x),
    )
    assert len(told) > 100
    assert_same_training(run, pole_run)
    assert run.summary["evaluation"] == pole_run.summary["evaluation"]


def test_batched_seeds_are_the_runs_that_each_seed_gives_alone(tmp_path):
    # The first gradients of a flat distribution are mere rounding, which Adam would amplify.
    task, settings = surefoot.Task("CartPole-v1"), drift.QUICK | {"steps": 150, "atoms": 1}
    outs = [tmp_path / "5", tmp_path / "6"]
    runs = train_seeds(task, outs, settings, [5, 6], False, False, silent)
    for seed, run in zip((5, 6), runs, strict=True):
        alone = surefoot.train(task, out=tmp_path / f"alone-{seed}", seed=seed, **settings)
        assert run.ledger == alone.ledger
        np.testing.assert_allclose(run.log().obs, alone.log().obs, atol=1e-4)
        weights = (each.actor(-1).net.weights[0] for each in (run, alone))
        np.testing.assert_allclose(*weights, atol=1e-3)
    with pytest.raises(SurefootError, match="one at a time"):
        train_seeds(surefoot.Task(Drift), outs, settings, [5, 6], False, True, silent)


@pytest.mark.parametrize(
    ("settings", "fix"),
    [
        ({"net_arch": [8192] * 16}, "net_arch"),
        ({"batch_size": 65536, "gradient_steps": 10_000}, "gradient_steps"),
        ({"steps": 10**9, "buffer_size": 10**9}, "buffer_size"),
        ({"steps": 1000, "validation_steps": 990}, "too small"),
    ],
)
def test_a_job_past_a_limit_is_refused_before_anything_is_written(settings, fix, tmp_path):
    with pytest.raises(SurefootError, match=fix):
        surefoot.train("CartPole-v1", out=tmp_path / "run", **settings)
    assert not (tmp_path / "run").exists()


def test_a_folder_of_other_files_is_left_alone(tmp_path):
    (tmp_path / "thesis.tex").write_text("mine")
    with pytest.raises(SurefootError, match=r"thesis\.tex"):
        drift.train(Drift(), tmp_path, overwrite=True)
    assert [path.name for path in tmp_path.iterdir()] == ["thesis.tex"]


def test_sb3_evaluates_a_loaded_policy(pole_run):
    from stable_baselines3.common.evaluation import evaluate_policy
    from stable_baselines3.common.monitor import Monitor
    from stable_baselines3.common.vec_env import DummyVecEnv

    policy, env = surefoot.load(pole_run), gym.make("CartPole-v1")
    expected = []
    for seed in 0, 1:
        (obs, _), over, length = env.reset(seed=seed), False, 0
        while not over:
            obs, _, *ends, _ = env.step(policy.predict(obs)[0])
            over, length = any(ends), length + 1
        expected.append(length)
    vector = DummyVecEnv([lambda: Monitor(gym.make("CartPole-v1"))] * 2)
    vector.seed(0)
    returns, _ = evaluate_policy(policy, vector, 2, return_episode_rewards=True)
    assert sorted(returns) == sorted(expected)


@pytest.mark.parametrize("spacing", ["even", "early"])
def test_no_checkpoint_precedes_the_first_update(spacing):
    steps = checkpoint_steps(8500, 20, spacing, warm_up=500)
    assert (steps[0] > 500, steps[-1], len(set(steps))) == (True, 8500, 20)
