"""Every kind of vector environment keeps one contract."""

import numpy as np
import pytest

from surefoot.core.records import Choice, Origin, starts_at
from surefoot.envs.rollouts import play, record_episodes, rollout
from surefoot.envs.task import Task, open_simulator
from surefoot.envs.vector import GymVectorEnv, JaxVectorEnv, Wrapper
from surefoot.models.dynamics import ModelEnv, fit_dynamics

STATES = np.array([[0, 0, 0.0, 0], [0, 0, -0.2, -1], [0.5, 0, 0.05, 0]])


def push_right(obs, allowed):
    return Choice(np.ones((len(obs), 1), np.float32), None)


@pytest.fixture(params=["gymnasium", "jax", "model"])
def env(request, pole_run):
    simulator = open_simulator(Task("CartPole-v1"))
    if request.param == "model":
        model, _ = fit_dynamics(pole_run.log(), simulator.spaces, np.random.default_rng(0))
        return ModelEnv(model, simulator.spaces, 2, 500)
    return JaxVectorEnv(simulator, 2) if request.param == "jax" else GymVectorEnv(simulator)


def test_episodes_come_whole_and_in_the_order_of_their_starts(env):
    starts = starts_at(STATES, np.random.default_rng(0)).cut_at(3)
    episodes = record_episodes(env, push_right, starts)
    assert [len(rows.obs) for rows in episodes] == [3, 1, 3]
    for rows, state, falls in zip(episodes, STATES, [False, True, False], strict=True):
        np.testing.assert_allclose(rows.obs[0], state, atol=1e-6)
        np.testing.assert_array_equal(rows.obs[1:], rows.next_obs[:-1])
        assert rows.origin.tolist() == [Origin.CHOSEN] + [Origin.FOLLOWS] * (len(rows.obs) - 1)
        assert (rows.failed[-1], rows.terminated[-1], rows.truncated[-1]) == (
            falls,
            falls,
            not falls,
        )
        assert not rows.truncated[:-1].any()


def test_a_wrapper_changes_what_is_done(env):
    class Reversed(Wrapper):
        def step(self, envs, actions):
            return super().step(envs, 1 - actions)

    left, right = np.zeros((2, 1), "f"), np.ones((2, 1), "f")
    wrapped = play(Reversed(env), 0, STATES[0], left)
    np.testing.assert_array_equal(wrapped.next_obs, play(env, 0, STATES[0], right).next_obs)


def test_a_watcher_can_stop_a_rollout(env):
    starts = starts_at(STATES[:1], np.random.default_rng(0))
    assert rollout(env, push_right, starts, watch=lambda *_: True).lengths.tolist() == [1]
