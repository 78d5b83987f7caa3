"""Training under perturbations, and on several copies of a simulator."""

import itertools
import os

import gymnasium as gym
import numpy as np
import onnxruntime
import pytest

import surefoot
from surefoot import SurefootError, Task
from surefoot.core.records import Origin
from surefoot.data.episodes import Episode, History, as_whole_episodes

QUICK = {"checkpoints": 4, "ensemble": "none", "eval_episodes": 0, "gradient_steps": 1}


class Repeat(gym.Env):
    """Actions should alternate, and only the policy's memory says which is due."""

    observation_space = gym.spaces.Box(-1, 1, (1,))
    action_space = gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.last = None
        return np.zeros(1, "f"), {}

    def step(self, action):
        reward, self.last = float(action != self.last), action
        return np.zeros(1, "f"), reward, False, False, {}


@pytest.fixture(scope="module")
def delayed(tmp_path_factory):
    out = tmp_path_factory.mktemp("delayed")
    task = Task(Repeat, episode_cap=20)
    return surefoot.train(task, 1500, out=out, perturb="delay:1", gamma=0.8, **QUICK)


def test_a_policy_trained_under_a_delay_uses_its_recent_actions(delayed):
    policy, obs = surefoot.load(delayed), np.zeros(1, "f")
    remembered = [policy.predict(obs)[0] for _ in range(6)]
    assert (np.diff(remembered) != 0).all()
    policy.reset()
    assert [policy.decide(obs).action for _ in range(6)] == remembered
    assert policy.predict(obs, episode_start=True)[0] == remembered[0]
    state = np.zeros((1, 2), "f")
    for expected in remembered:
        policy.predict(obs)  # another episode, in between
        action, state = policy.predict(obs, state)
        assert action == expected
    with pytest.raises(SurefootError, match=r"shape \(1, 2\)"):
        policy.predict(obs, np.zeros((3, 2)))


def test_the_onnx_graph_carries_the_recent_actions(delayed, tmp_path):
    surefoot.export(delayed, onnx=tmp_path / "p.onnx")
    session, policy = onnxruntime.InferenceSession(tmp_path / "p.onnx"), surefoot.load(delayed)
    obs, state = np.zeros((1, 1), "f"), np.zeros((1, 2), "f")
    for _ in range(4):
        action, state = session.run(["action", "next_state"], {"obs": obs, "state": state})
        np.testing.assert_equal((action, state), policy.predict(obs))


def test_every_stage_runs_under_the_perturbations_and_none_outlasts_them(tmp_path):
    env, lengths = gym.make("CartPole-v1"), []

    def rule(obs, action, reward, next_obs, terminated, info):
        lengths.append(env.unwrapped.length)
        return terminated

    settings = QUICK | {"eval_episodes": 2, "calibration_steps": 100, "failure": rule}
    perturb = ["physics:0.2", "push:0.1", "bias:0.05", "actuator:0.05"]
    run = surefoot.train(env, 600, out=tmp_path, perturb=perturb, **settings)
    assert env.unwrapped.length == 0.5
    assert lengths.count(0.5) == run.ledger["check"]
    assert 0.4 <= min(lengths) < 0.45 < 0.55 < max(lengths) <= 0.6
    assert run.summary["risk"]["steps"] == run.ledger["calibration"] > 0

    longer = surefoot.train(env, 900, out=tmp_path, resume=True, failure=rule)
    assert longer.rows > run.rows
    env.unwrapped.length = 0.6
    with pytest.raises(SurefootError, match="length"):
        surefoot.train(env, 1200, out=tmp_path, resume=True, failure=rule)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"perturb": "physics:0.2"}, "parameters="),
        ({"perturb": "lag:1"}, "KIND:LEVEL"),
        ({"noise_units": "spread"}, "would be ignored"),
    ],
)
def test_what_cannot_apply_is_refused_before_a_folder_is_made(settings, message, tmp_path):
    with pytest.raises(SurefootError, match=message):
        surefoot.train(Repeat, 500, out=tmp_path / "run", **settings)
    assert not (tmp_path / "run").exists()


def test_copies_log_true_transitions_from_chosen_starts_and_resume(tmp_path):
    settings = QUICK | {"n_envs": 3, "perturb": "delay:1"}
    surefoot.train("CartPole-v1", 400, out=tmp_path, **settings)
    run = surefoot.train("CartPole-v1", 700, out=tmp_path, resume=True)
    log, env = run.log(), gym.make("CartPole-v1").unwrapped
    assert run.rows == run.ledger["training"] == 699
    assert set(log.origin) == set(Origin)
    follows = np.flatnonzero(log.origin == Origin.FOLLOWS)
    np.testing.assert_array_equal(log.obs[follows], log.next_obs[follows - 1])
    for obs, state, action, next_obs in zip(
        log.obs, log.state, log.action, log.next_obs, strict=True
    ):
        env.state, env.steps_beyond_terminated = state, None
        arrives = int(obs[4:].argmax() if obs[4:].any() else action[0])
        np.testing.assert_allclose(env.step(arrives)[0], next_obs[:4], atol=1e-6)

    history = History()
    history.add(log)
    assert len(history.episodes) == np.isin(log.origin, (Origin.OWN, Origin.CHOSEN)).sum()
    assert sum(episode.ended for episode in history.episodes) >= len(history.episodes) - 6


def test_a_copy_that_dies_loses_no_committed_step(tmp_path, monkeypatch):
    parent, steps = os.getpid(), itertools.count()

    def rule(*step):
        if os.getpid() != parent and next(steps) > 200 and not os.getenv("MENDED"):
            os._exit(3)
        return step[4]

    job = {"out": tmp_path / "run", "failure": rule, "n_envs": 2, "starts": "env", **QUICK}
    with pytest.raises(SurefootError, match="died, with exit status 3"):
        surefoot.train("CartPole-v1", 600, **job)
    assert surefoot.Run(job["out"]).rows == 2 * 201
    monkeypatch.setenv("MENDED", "1")
    assert surefoot.train("CartPole-v1", 600, resume=True, **job).rows == 600


def test_a_rule_that_raised_in_another_process_may_be_mended(tmp_path):
    parent, steps = os.getpid(), itertools.count()

    def rule(*step):
        return 1 / 0 if os.getpid() != parent and next(steps) > 50 else step[4]

    job = {"out": tmp_path, "n_envs": 2, "starts": "env", **QUICK}
    with pytest.raises(ZeroDivisionError):
        surefoot.train("CartPole-v1", 600, failure=rule, **job)
    mended = surefoot.train("CartPole-v1", 600, failure=lambda *s: s[4], resume=True, **job)
    assert mended.rows == 600


def test_stretches_between_pushes_estimate_whole_episodes():
    rng, stretches = np.random.default_rng(0), []
    for cut, fall in zip(rng.geometric(0.02, 4000), rng.geometric(0.002, 4000), strict=True):
        length = min(cut, fall)
        stretches.append(Episode(0, True, length, 3.0 * length, *[fall <= cut] * 2))
    whole = rng.geometric(0.002, 100_000)
    estimate = as_whole_episodes(stretches, True, 1000)
    assert estimate["episode_return"] == pytest.approx(3 * np.minimum(whole, 1000).mean(), rel=0.1)
    assert estimate["failure_rate"] == pytest.approx((whole <= 1000).mean(), abs=0.03)


def test_metrics_grow_during_the_run(tmp_path):
    seen = []

    def selector(context):
        if (file := tmp_path / "metrics.csv").exists():
            events = sum(f.stat().st_size for f in (tmp_path / "tensorboard").iterdir())
            seen.append((len(file.read_text().splitlines()), events))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("surefoot.training.loop.COMMIT_SECONDS", 0)
        surefoot.train("CartPole-v1", 400, out=tmp_path, starts=selector, tensorboard=True, **QUICK)
    assert {lines for lines, _ in seen} == {2, 3, 4}
    assert seen[-1][1] > seen[0][1]
