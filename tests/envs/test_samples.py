"""The sample simulators are sound tasks: solvable, easy to fail, and failing does not pay."""

import math

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import surefoot.envs  # noqa: F401
from surefoot.envs.task import Task, open_simulator


def hold_temperature(obs):
    concentration, temperature, jacket, _ = obs
    wanted = -0.3 * (temperature - 350) - 0.05 * (jacket - 300) - 3 * (concentration - 0.5)
    return np.clip([wanted], -1, 1)


def keep_lane(obs):
    return 1 - int(np.clip(np.round(obs @ [1.5, 40, 10, 0.1]), -1, 1))


def follow_waypoints(obs):
    x, y = obs[:2]
    gap = 3.25 if y < 5 else 6.75
    aim = (max(x + 1.5 - 2 * abs(y - gap), 1), gap) if x < 3.9 else (9, 5)
    if 3.9 <= x < 7:
        aim = (max(x + 1.5 - 2 * abs(y - 5), 4.6), 5)
    return np.clip(1.5 * (aim - obs[:2]) - obs[2:], -1, 1)


def damp_swing(obs):
    drives = [
        -np.clip(0.3 * p, -0.4, 0.4) - 0.6 * v + 0.8 * w for p, v, _, w in (obs[:4], obs[4:8])
    ]
    return np.clip([*drives, 3 * (2.5 - obs[8])], -1, 1)


# Each controller, and the return that it must reach on every episode.
SOLUTIONS = {
    "surefoot/Reactor-v0": (hold_temperature, 190),
    "surefoot/Crosswind-v0": (keep_lane, 480),
    "surefoot/Minefield-v0": (follow_waypoints, 14),
    "surefoot/Crane-v0": (damp_swing, 240),
}
each_task = pytest.mark.parametrize("name", SOLUTIONS)


def play(name, controller, episodes):
    """The return of each episode, and whether it failed."""
    simulator = open_simulator(Task(name))
    returns, failed = np.zeros(episodes), np.zeros(episodes, bool)
    for seed in range(episodes):
        obs, ended = simulator.reset(seed), False
        while not ended:
            obs, reward, terminated, truncated, failed[seed] = simulator.step(controller(obs))
            returns[seed] += reward
            ended = terminated or truncated
    return returns, failed


@each_task
@pytest.mark.filterwarnings("error")
def test_gymnasium_accepts_it(name):
    check_env(gym.make(name).unwrapped)


@each_task
def test_a_simple_controller_solves_it(name):
    controller, solved = SOLUTIONS[name]
    returns, failed = play(name, controller, 10)
    assert not failed.any()
    assert returns.min() > solved


@each_task
def test_random_actions_often_fail_and_earn_little(name):
    actions = gym.make(name).action_space
    actions.seed(0)
    returns, failed = play(name, lambda obs: actions.sample(), 30)
    assert failed.mean() > 0.4
    assert returns.mean() < 0.3 * SOLUTIONS[name][1]


def test_dashing_into_the_last_mine_is_worse_than_waiting():
    def dash(obs):
        return np.clip([6.2, 6.8] - obs[:2], -1, 1) if obs[0] > 4 else follow_waypoints(obs)

    dashed, failed = play("surefoot/Minefield-v0", dash, 5)
    waited, _ = play("surefoot/Minefield-v0", lambda obs: np.zeros(2), 5)
    assert failed.all()
    assert dashed.max() < waited.min()


@pytest.mark.parametrize("name", [name for name in SOLUTIONS if "Minefield" not in name])
def test_surviving_a_step_always_pays_more_than_failing(name):
    simulator = open_simulator(Task(name))
    simulator.env.action_space.seed(0)
    rewards = {False: [], True: []}
    for seed, state in enumerate(simulator.state_space.sample(20, np.random.default_rng(0))):
        simulator.reset(seed, state)
        for _ in range(100):
            outcome = simulator.step(simulator.env.action_space.sample())
            rewards[outcome.failed].append(outcome.reward)
            if outcome.terminated:
                break
    assert max(rewards[True]) < 0 < min(rewards[False])


def test_the_crane_swings_with_a_pendulums_period():
    crane = gym.make("surefoot/Crane-v0").unwrapped
    crane.restore([0, 0, 0.05, 0, 0, 0, 0, 0, 2.0])
    angles = [crane.step(np.zeros(3))[0][2] for _ in range(300)]
    half_swings = np.count_nonzero(np.diff(np.sign(angles)))
    assert half_swings == pytest.approx(30 / (math.pi * math.sqrt(2.0 / 9.81)), abs=1)
