"""Training on simulators that are awkward, and on those that are wrong."""

import drift
import gymnasium as gym
import numpy as np
import pytest
from drift import Drift, assert_same_training

import surefoot
from surefoot import Run, SurefootError
from surefoot.core.errors import BadNumber


def replacing(position, value):
    return lambda result: (*result[:position], value, *result[position + 1 :])


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (replacing(0, [0.0, np.nan]), r"observation\[1\] = nan at step 70 "),
        (replacing(0, [-np.inf, 0.0]), r"observation\[0\] = -inf at step 70 "),
        (replacing(1, np.nan), "reward = nan at step 70 "),
        (replacing(1, 1e300), r"reward = 1e\+300 at step 70 "),
        (replacing(1, None), "one number as the reward. At step 70 "),
        (replacing(1, [1.0, 2.0]), "one number as the reward. At step 70 "),
        (replacing(0, np.zeros(3)), r"(?s)shape \(3,\).*step 70\."),
        (replacing(0, np.zeros((2, 2))), "2 observations at once, at its step 70"),
        (lambda result: result[:4], "terminated, truncated"),
    ],
)
def test_a_bad_step_stops_the_run_and_is_not_logged(fault, message, tmp_path):
    with pytest.raises(SurefootError, match=message):
        drift.train(Drift({70: fault}), tmp_path)
    assert Run(tmp_path).log().obs.shape == (69, 2)


def test_a_resumed_run_names_its_own_step(tmp_path):
    for since_opening, in_run in (70, 70), (30, 79):
        with pytest.raises(BadNumber, match=f"at step {in_run} "):
            drift.train(Drift({since_opening: replacing(1, np.inf)}), tmp_path, resume=True)


def test_a_state_that_turns_nan_is_blamed_on_the_simulator(tmp_path):
    space = surefoot.StateSpace(lambda e: e.state * (np.nan if e.steps > 9 else 1), Drift.place)
    with pytest.raises(BadNumber, match=r"state\[0\] = nan at step 10 "):
        drift.train(Drift(), tmp_path, state_space=space)


@pytest.mark.parametrize("compiled", [False, True])
def test_a_diverging_learner_stops_with_its_steps_counted(compiled, tmp_path):
    env = "CartPole-v1" if compiled else Drift()
    with pytest.raises(BadNumber, match=r"diverged: its (loss|weights) .* at step \d+"):
        surefoot.train(env, out=tmp_path, **drift.QUICK, learning_rate=1e30, learning_starts=120)
    run = Run(tmp_path)
    assert sum(run.ledger.values()) > 120 if compiled else sum(run.ledger.values()) == env.steps
    assert all(entry.step <= 120 for entry in run.manifest.checkpoints)
    assert surefoot.load(run).predict(np.zeros(4 if compiled else 2))[0] in (0, 1)


class Reusing(Drift):
    shared = np.zeros(2, np.float32)

    def observe(self):
        self.shared[:] = self.state
        return self.shared


class Doubles(Drift):
    def observe(self):
        return self.state


class Lists(Drift):
    def observe(self):
        return self.state.tolist()

    def step(self, action):
        obs, reward, terminated, _, info = super().step(action)
        return obs, np.array([reward]), np.bool_(terminated), 0, info


@pytest.mark.parametrize("kind", [Reusing, Doubles, Lists])
def test_how_observations_are_returned_changes_nothing(kind, tmp_path):
    def speeding_up(obs, action, reward, next_obs, terminated, info):
        return np.float32(next_obs[1]) > np.float32(obs[1])

    run = drift.train(kind(), tmp_path / "odd", failure=speeding_up)
    assert_same_training(run, drift.train(Drift(), tmp_path / "plain", failure=speeding_up))
    log = run.log()
    np.testing.assert_array_equal(log.failed, log.next_obs[:, 1] > log.obs[:, 1])


class Endless(Drift):
    def step(self, action):
        return replacing(2, False)(super().step(action))


def test_an_endless_episode_is_capped_and_the_summary_says_so(tmp_path):
    run = surefoot.train(Endless, out=tmp_path, **drift.QUICK | {"eval_episodes": 2})
    assert run.ledger["evaluation"] == 4000  # two of the policy, and two of random actions
    assert any("at most 1,000 steps" in note for note in run.summary["notes"])


class Nested(gym.Env):
    """It pays for the top of an asymmetric box, or for the lowest of some offset actions."""

    observation_space = gym.spaces.Dict(
        gear=gym.spaces.Discrete(2, start=3),
        pair=gym.spaces.Tuple([gym.spaces.Box(0, 1, (1,))] * 2),
    )

    def __init__(self, action_space, sign):
        self.action_space, self.sign = action_space, sign

    def reset(self, *, seed=None, options=None):
        return {"gear": 4, "pair": ([0.5], [0.25])}, {}

    def step(self, action):
        assert self.action_space.contains(action)
        return self.reset()[0], self.sign * np.sum(action), True, False, {}


@pytest.mark.parametrize(
    ("space", "sign", "best"),
    [(gym.spaces.Discrete(3, start=-7), -1, -7), (gym.spaces.Box(-5, -1, (1,)), 1, -1)],
)
def test_nested_observations_and_offset_actions_train(space, sign, best, tmp_path):
    env, algo = Nested(space, sign), "dqn" if sign < 0 else "ddpg"
    run = surefoot.train(env, out=tmp_path, algo=algo, **drift.QUICK | {"steps": 500})
    action, _ = surefoot.load(run).predict(env.reset()[0])
    np.testing.assert_allclose(action, best, atol=0.5)
