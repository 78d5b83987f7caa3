"""Each JAX environment against Gymnasium's own dynamics, one step at a time."""

import math

import gymnasium as gym
import jax
import numpy as np
import pytest
from gymnasium.envs.classic_control import CartPoleEnv

from surefoot.core.records import own_starts
from surefoot.envs.task import Task, open_simulator

# Wider than the start boxes, so that walls, speed limits and terminal states are all met.
BOXES = {
    "CartPole-v1": ([-2.6, -4, -0.25, -4], [2.6, 4, 0.25, 4]),
    "Pendulum-v1": ([-10, -8], [10, 8]),
    "MountainCar-v0": ([-1.2, -0.07], [0.6, 0.07]),
    "MountainCarContinuous-v0": ([-1.2, -0.07], [0.6, 0.07]),
    "Acrobot-v1": ([-math.pi, -math.pi, -12, -28], [math.pi, math.pi, 12, 28]),
}


@pytest.mark.parametrize("name", BOXES)
def test_a_port_steps_as_gymnasium_does(name):
    simulator, real = open_simulator(Task(name)), gym.make(name).unwrapped
    jax_env, spaces, rng = simulator.jax_env, simulator.spaces, np.random.default_rng(0)
    states = rng.uniform(*BOXES[name], (1000, len(jax_env.reset_low))).astype("f4").astype("f8")
    actions = spaces.to_env(spaces.random_actions(len(states), rng))
    expected = []
    for state, action in zip(states, actions, strict=True):
        real.reset(seed=0)
        real.state = state.copy()
        expected.append(real.step(action)[:3])
    obs, rewards, ended = map(np.array, zip(*expected, strict=True))
    assert name == "Pendulum-v1" or 0 < ended.sum() < len(ended)

    single = 0.02 if name == "Acrobot-v1" else 1e-4  # its fastest states amplify rounding
    for step, tolerance in (jax_env.step, 1e-5), (jax.jit(jax_env.step), single):
        following, reward, terminated = map(np.asarray, step(states, actions))
        np.testing.assert_allclose(jax_env.observe(following), obs, atol=tolerance)
        np.testing.assert_allclose(reward, rewards, atol=1e-4)
        np.testing.assert_array_equal(terminated, ended)


@pytest.mark.parametrize("name", BOXES)
def test_a_port_resets_as_gymnasium_does_for_a_seed(name):
    jax_env, real = open_simulator(Task(name)).jax_env, gym.make(name)
    starts = own_starts(50, 0, np.random.default_rng(1))
    expected = [real.reset(seed=int(seed))[0] for seed in starts.seed]
    np.testing.assert_allclose(jax_env.observe(jax_env.first_states(starts)), expected, atol=1e-6)


class Subclass(CartPoleEnv):
    pass


def on_the_moon():
    env = CartPoleEnv()
    env.gravity = 1.6
    return env


@pytest.mark.parametrize(
    "task",
    [
        Task(gym.make("CartPole-v1")),
        Task(lambda: gym.make("CartPole-v1")),
        Task(lambda: gym.make("Pendulum-v1", g=1.6)),
        Task(Subclass),
        Task("CartPole-v1", failure=lambda *step: False),
    ],
)
def test_no_port_stands_in_for_what_may_have_been_changed(task):
    assert open_simulator(task).jax_env is None


@pytest.mark.parametrize(
    "change",
    [
        {"entry_point": CartPoleEnv, "kwargs": {"sutton_barto_reward": True}},
        {"entry_point": on_the_moon},
        {"entry_point": Subclass},
        {
            "entry_point": CartPoleEnv,
            "additional_wrappers": (gym.wrappers.ClipReward.wrapper_spec(max_reward=0.5),),
        },
    ],
)
def test_no_port_stands_in_for_an_id_that_was_registered_anew(change, monkeypatch):
    assert open_simulator(Task("CartPole-v1")).jax_env is not None
    spec = gym.envs.registration.EnvSpec("CartPole-v1", **change)
    monkeypatch.setitem(gym.registry, "CartPole-v1", spec)
    assert open_simulator(Task("CartPole-v1")).jax_env is None
