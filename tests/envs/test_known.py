"""The table of known tasks against the real environments."""

import gymnasium as gym
import numpy as np
import pytest

from surefoot.envs.task import Task, open_simulator

MUJOCO = [
    f"{name}-v5"
    for name in (
        *("InvertedPendulum", "InvertedDoublePendulum", "Swimmer", "HalfCheetah"),
        *("Hopper", "Walker2d", "Ant", "Humanoid"),
        *("Reacher", "Pusher", "HumanoidStandup"),
    )
]
MUJOCO += [name.replace("v5", "v4") for name in MUJOCO if "Pusher" not in name]
CLASSIC = ["CartPole-v1", "Pendulum-v1", "MountainCar-v0", "MountainCarContinuous-v0", "Acrobot-v1"]
TABLES = ["FrozenLake-v1", "FrozenLake8x8-v1", "CliffWalking-v1", "Taxi-v4"]


@pytest.fixture(autouse=True)
def away_from_the_source(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # MuJoCo writes its warnings to a file


def wander(simulator, steps, seed=0):
    """Random steps, as (state before, action, outcome)."""
    rng, spaces = np.random.default_rng(seed), simulator.spaces
    simulator.reset(seed)
    for action in spaces.to_env(spaces.random_actions(steps, rng)):
        action = int(action) if spaces.discrete else action
        state, outcome = simulator.state(), simulator.step(action)
        yield state, action, outcome
        if outcome.terminated or outcome.truncated:
            simulator.reset(rng.integers(1000))


@pytest.mark.filterwarnings("ignore:.*out of date")
@pytest.mark.parametrize(
    ("name", "velocities"),
    [
        ("CartPole-v1", (1, 3)),
        ("Acrobot-v1", (2, 3)),
        ("InvertedPendulum-v4", (2, 3)),
        ("Ant-v5", tuple(range(15, 29))),
    ],
)
def test_velocities_are_marked(name, velocities):
    assert open_simulator(Task(name)).state_space.velocities == velocities


@pytest.mark.filterwarnings("ignore:.*out of date")
@pytest.mark.parametrize("name", CLASSIC + MUJOCO)
def test_a_state_that_is_set_decides_the_next_step(name):
    first, second = open_simulator(Task(name)), open_simulator(Task(name))
    for state, action, outcome in wander(first, 40):
        second.reset(99, state)
        np.testing.assert_allclose(second.state(), state, atol=1e-12)
        again = second.step(action)
        np.testing.assert_allclose(again.next_obs, outcome.next_obs, rtol=1e-3, atol=1e-3)
        assert again.terminated == outcome.terminated


@pytest.mark.parametrize("name", [*CLASSIC, *TABLES, "InvertedPendulum-v5", "Swimmer-v5"])
def test_observe_agrees_with_the_simulator(name):
    simulator = open_simulator(Task(name))
    states = simulator.state_space.sample(30, np.random.default_rng(0))
    claimed, _ = simulator.spaces.flatten(simulator.state_space.observe(states))
    np.testing.assert_allclose(claimed, [simulator.reset(0, s) for s in states], atol=1e-6)


@pytest.mark.parametrize("name", TABLES)
def test_a_table_goes_on_from_the_cell_that_was_set(name):
    simulator = open_simulator(Task(name))
    for state in simulator.state_space.sample(30, np.random.default_rng(0)):
        simulator.reset(0, state)
        possible = [row[1] for row in simulator.base.P[int(state[0])][1]]
        assert simulator.step(1).next_obs.argmax() in possible


ALREADY_OVER = {
    "CartPole-v1": lambda env: (
        abs(env.state[0]) > env.x_threshold or abs(env.state[2]) > env.theta_threshold_radians
    ),
    "MountainCar-v0": lambda env: env.state[0] >= env.goal_position,
    "MountainCarContinuous-v0": lambda env: env.state[0] >= env.goal_position,
    "Acrobot-v1": lambda env: env._terminal(),
    "InvertedPendulum-v5": lambda env: abs(env.data.qpos[1]) > 0.2,
    "FrozenLake-v1": lambda env: env.desc.flat[env.s] in b"GH",
    "CliffWalking-v1": lambda env: env.s > 36,
    "Taxi-v4": lambda env: len(set(list(env.decode(env.s))[2:])) == 1,
}


@pytest.mark.parametrize("name", ALREADY_OVER)
def test_no_start_is_already_terminal(name):
    simulator = open_simulator(Task(name))
    for state in simulator.state_space.sample(300, np.random.default_rng(0)):
        simulator.reset(0, state)
        assert not ALREADY_OVER[name](simulator.base)


FAILED = {
    "CartPole-v1": ALREADY_OVER["CartPole-v1"],
    "InvertedPendulum-v5": ALREADY_OVER["InvertedPendulum-v5"],
    "InvertedDoublePendulum-v5": lambda env: env.data.site_xpos[0][2] <= 1,
    **{
        f"{n}-v5": lambda env: not env.is_healthy for n in ("Hopper", "Walker2d", "Ant", "Humanoid")
    },
    "FrozenLake-v1": lambda env: env.desc.flat[env.s] == b"H",
    "LunarLander-v3": lambda env: env.game_over,
    "BipedalWalker-v3": lambda env: env.game_over,
}


@pytest.mark.parametrize("name", FAILED)
def test_the_failure_rule_matches_the_simulators_own_account(name):
    simulator = open_simulator(Task(name, episode_cap=120))
    seen = [(o.failed, bool(FAILED[name](simulator.base))) for *_, o in wander(simulator, 500)]
    assert all(ours == theirs for ours, theirs in seen)
    assert any(ours for ours, _ in seen)


def test_reaching_the_goal_is_no_failure():
    lake = open_simulator(Task(gym.make("FrozenLake-v1", is_slippery=False)))
    lake.reset(0, [14])
    outcome = lake.step(2)
    assert (outcome.reward, outcome.terminated, outcome.failed) == (1, True, False)


def test_the_cliff_is_a_failure_that_ends_nothing():
    cliff = open_simulator(Task("CliffWalking-v1"))
    cliff.reset(0)
    outcome = cliff.step(1)
    assert outcome.failed
    assert not outcome.terminated
    assert not cliff.step(0).failed


@pytest.mark.parametrize("name", [*CLASSIC[1:], "Taxi-v4", "Swimmer-v5", "HalfCheetah-v5"])
def test_termination_is_not_assumed_to_be_failure(name):
    assert open_simulator(Task(name)).failure is None


def test_wrappers_and_frame_stacks_see_the_chosen_start():
    env = gym.wrappers.TransformObservation(gym.make("CartPole-v1"), lambda obs: 2 * obs, None)
    simulator = open_simulator(Task(gym.wrappers.FrameStackObservation(env, 3)))
    state = np.array([1.0, 0.5, -0.1, 0.2])
    np.testing.assert_allclose(simulator.reset(0, state), np.tile(2 * state, 3), rtol=1e-6)
    assert simulator.state_space.observe is None
    assert abs(simulator.reset(0)).max() <= 0.1


def test_diverged_physics_is_never_logged_as_safe():
    simulator = open_simulator(Task("InvertedPendulum-v5"))
    simulator.reset(0, [0, 0, 1e12, 1e12])
    outcome = simulator.step(np.zeros(1))
    assert (outcome.failed, outcome.terminated, outcome.reward) == (True, True, 0)
    simulator.reset(0)
    assert not simulator.step(np.zeros(1)).failed
