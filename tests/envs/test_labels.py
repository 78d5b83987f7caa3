"""What is called a failure, and what a simulator is told or says about itself."""

import drift
import gymnasium as gym
import numpy as np
import pytest
from drift import SPACE, Drift

import surefoot
from surefoot import SurefootError, Task
from surefoot.core.records import Choice
from surefoot.core.statistics import compare, summarise
from surefoot.envs.placing import starting_at
from surefoot.envs.rollouts import draw_starts, rollout
from surefoot.envs.task import open_simulator


class Finish(gym.Wrapper):
    """Ends every episode at its first step, as a success."""

    def step(self, action):
        obs, reward, _, truncated, info = super().step(action)
        return obs, reward, True, truncated, info


def step_from(env, state, action):
    simulator = open_simulator(Task(env))
    simulator.reset(0, state)
    outcome = simulator.step(action)
    return outcome.terminated, outcome.failed


@pytest.mark.parametrize(("height", "fallen"), [(1.25, False), (0.5, True)])
def test_a_fall_is_a_failure_though_it_ends_nothing(height, fallen):
    env = gym.make("Hopper-v5", terminate_when_unhealthy=False)
    assert step_from(env, [0, height, *[0] * 10], np.zeros(3)) == (False, fallen)


@pytest.mark.parametrize(("angle", "fallen"), [(0, False), (0.3, True)])
def test_a_wrappers_ending_is_not_the_simulators_failure(angle, fallen):
    assert step_from(Finish(gym.make("CartPole-v1")), [0, 0, angle, 0], 0) == (True, fallen)


def test_built_in_rules_hold_beneath_wrappers():
    lake = gym.wrappers.FlattenObservation(gym.make("FrozenLake-v1", is_slippery=False))
    assert step_from(lake, [4], 2) == (True, True)
    assert step_from(lake, [14], 2) == (True, False)
    cliff = gym.wrappers.ClipReward(gym.make("CliffWalking-v1"), -1, 1)
    assert step_from(cliff, [36], 1) == (False, True)


def failed(answer):
    simulator = open_simulator(Task(Drift, lambda *step: answer))
    simulator.reset(0)
    return simulator.step(0).failed


def test_a_rule_gives_one_truth_value():
    assert [*map(failed, ([False], (True,), np.zeros(1), None))] == [False, True, False, False]
    for answer in [False, False], (False, "why"), {"low": False}, (x for x in [False]), []:
        with pytest.raises(SurefootError, match="one True or False"):
            failed(answer)


def test_a_chosen_start_comes_with_its_own_info():
    def info(env, state):
        with starting_at(env, open_simulator(Task(env)).state_space, state):
            return env.reset(seed=0)[1]

    assert info(gym.make("Taxi-v4"), [1])["action_mask"].tolist() == [1, 0, 1, 0, 1, 0]
    assert info(gym.make("Hopper-v5"), [7, 1.25, *[0] * 10])["x_position"] == 7

    class Telling(Drift):
        state_space = SPACE

        def reset(self, **options):
            return super().reset(**options)[0], {"state": self.state, "site": "A"}

    np.testing.assert_equal(info(Telling(), [0.5, 0]), {"state": [0.5, 0], "site": "A"})


def findings(env, **options):
    result = surefoot.check(env, steps=200, **options)
    assert result["ok"], result["findings"]
    return {finding["check"]: finding["message"] for finding in result["findings"]}


def test_check_takes_a_legacy_generator():
    class Legacy(Drift):
        def reset(self, *, seed=None, options=None):
            self.np_random = np.random.RandomState(seed)
            return super().reset()

    assert "went on as they had" in findings(Legacy, state_space=SPACE)["restore"]


def test_check_drops_a_state_space_that_a_wrapper_defeats():
    class Centred(gym.Wrapper):
        def reset(self, **options):
            _, info = super().reset(**options)
            self.unwrapped.state = np.zeros(4)
            return np.zeros(4, np.float32), info

    assert "restore" not in findings(Centred(gym.make("CartPole-v1")))


def test_a_mask_is_not_ignored_in_silence(tmp_path):
    class Masked(Drift):  # its resets give none
        def step(self, action):
            return *super().step(action)[:4], {"action_mask": [True, False]}

    assert "does not obey" in findings(Masked)["mask"]
    assert "mask" not in findings(Drift)
    assert "does not obey" in " ".join(drift.train(Masked, tmp_path, steps=60).manifest.notes)


def test_the_old_gym_package_is_named():
    with pytest.raises(SurefootError, match=r"old `gym` package.*Shimmy"):
        surefoot.check(type("Mine", (type("Env", (), {"__module__": "gym.core"}),), {}))


def test_copies_of_one_episode_give_no_interval_and_equal_returns_do():
    def episodes(name):
        simulator = open_simulator(Task(name, episode_cap=3))
        starts = draw_starts(simulator, 20, np.random.default_rng(0), wide=False)
        return rollout(simulator, lambda obs, _: Choice(np.zeros((len(obs), 1)), None), starts)

    copies, varied = episodes("CliffWalking-v1"), episodes("CartPole-v1")
    one, many = summarise(copies, True), summarise(varied, True)
    assert (one["identical"], one["return_interval"], one["failure_interval"]) == (True, None, None)
    assert compare(copies, copies._replace(returns=copies.returns + 1))["interval"] is None
    assert (many["identical"], many["return_interval"]) == (False, (3, 3))
    assert many["failure_interval"][1] == pytest.approx(0.161, abs=1e-3)
