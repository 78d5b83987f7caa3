"""Each perturbation against its distribution, Gymnasium's wrappers or a hand-edited model."""

import re
from contextlib import closing
from importlib.resources import files
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
from scipy import stats

from surefoot import StateSpace, SurefootError, Task
from surefoot.core.conditions import parse_perturb, parse_specs, spell
from surefoot.core.records import Choice, own_starts, take
from surefoot.envs.copies import open_plant
from surefoot.envs.deviations import Deviations
from surefoot.envs.perturbations import perturbed
from surefoot.envs.rollouts import record_episodes
from surefoot.envs.task import open_simulator


class Echo(gym.Env):
    """It shows the action that arrived, its mass, and a state that only pushes move."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (3,))
    state_space = StateSpace(lambda env: [env.x], lambda env, state: env.place(state[0]))

    def __init__(self, action_space=None):
        self.action_space = action_space or gym.spaces.Box(-1, 1, (1,))
        self.body = SimpleNamespace(mass=2)

    def place(self, x, action=0):
        self.x = x
        return np.array([np.ravel(action)[0], self.body.mass, x], np.float32)

    def reset(self, *, seed=None, options=None):
        return self.place(0.0), {}

    def step(self, action):
        return self.place(self.x, action), 0.0, False, False, {}


def play(task, perturb, actions, episodes=1, only=slice(None), seed=0):
    """Episodes of the given actions, with all deviations at 2 and a range of 10 to 20."""
    task = task if isinstance(task, Task) else Task(task)
    levels, actions = parse_perturb(perturb), np.array(actions, "f").reshape(len(actions), -1)
    starts = take(own_starts(episodes, 0, np.random.default_rng(seed)), only).cut_at(len(actions))
    with (
        closing(open_simulator(task)) as simulator,
        open_plant(simulator, 1, levels) as plant,
    ):
        one, taken = np.ones(simulator.spaces.obs_size), iter(np.tile(actions, (episodes, 1)))
        units = Deviations(2 * one, one, 10 * one, 20 * one, np.array([2.0]))
        env = perturbed(plant, levels, lambda: units)
        return record_episodes(env, lambda *_: Choice(next(taken)[None], None), starts)


def noise_of(spec):
    return play(Task(Echo, episode_cap=3000), spec, [0] * 3000)[0].next_obs - [0, 2, 0]


def fits(values, distribution):
    return stats.kstest(np.ravel(values), distribution.cdf).pvalue > 0.005


def test_each_kind_of_noise_has_its_distribution():
    assert fits(noise_of("gaussian:2"), stats.norm(0, 2))
    assert fits(noise_of("linf:2"), stats.uniform(-2, 4))
    assert fits((np.linalg.norm(noise_of("l2:2"), axis=1) / 2) ** 3, stats.uniform)
    replaced = noise_of("l0:0.25")[:, 0]
    assert np.mean(replaced != 0) == pytest.approx(0.25, abs=0.025)
    assert fits(replaced[replaced != 0], stats.uniform(10, 10))


def test_a_bias_holds_for_an_episode():
    seen = np.array([rows.obs for rows in play(Echo, "bias:0.5", [0] * 3, 200)]) - [0, 2, 0]
    assert (seen == seen[:, :1]).all()
    assert fits(seen[:, 0], stats.norm(0, 0.5 * 2))


@pytest.mark.parametrize("delay", [1, 3])
def test_a_delay_matches_gymnasiums_delay_of_an_echo(delay):
    actions = np.random.default_rng(0).uniform(-1, 1, (10, 1)).astype("f")
    reference = gym.wrappers.DelayObservation(Echo(), delay)
    reference.reset()
    theirs = [reference.step(action)[0][0] for action in actions]
    for rows in play(Echo, f"delay:{delay}", actions, episodes=2):
        np.testing.assert_array_equal(rows.next_obs[delay:, 0], theirs[delay:])
        assert (rows.next_obs[:delay, 0] == actions[0]).all()
        np.testing.assert_array_equal(rows.action, actions)


def test_episodes_share_several_levels():
    arrived = [rows.next_obs[:, 0].sum() for rows in play(Echo, "delay:0,2", [0, 1, 1, 1], 40)]
    assert set(arrived) == {3, 1}


def test_an_actuator_has_a_gain_for_each_episode_and_noise_for_each_step():
    played = play(Echo, "actuator:0.05", [0.6] * 100, 60)
    arrived = np.array([rows.next_obs[:, 0] for rows in played])
    assert fits(arrived - arrived.mean(1, keepdims=True), stats.norm(0, 0.05))
    assert arrived.mean(1).std() == pytest.approx(np.hypot(0.6 * 0.05 / 3**0.5, 0.005), rel=0.25)


def test_a_discrete_actuator_takes_another_action_at_its_level():
    (rows,) = play(lambda: Echo(gym.spaces.Discrete(3, start=5)), "actuator:0.3", [1] * 1000)
    shares = np.bincount(rows.next_obs[:, 0].astype(int))[5:] / 1000
    np.testing.assert_allclose(shares, [0.15, 0.7, 0.15], atol=0.04)


def test_pushes_come_at_their_rate_and_size():
    jumps = np.diff([rows.obs[:, 2] for rows in play(Echo, "push:0.5", [0] * 1000, 5)])
    assert np.mean(jumps != 0) == pytest.approx(0.02, abs=0.006)
    assert fits(jumps[jumps != 0], stats.norm(0, 0.5 * 2))


def test_a_push_moves_only_velocities_in_both_kinds_of_simulator():
    compiled, real = (
        play(env, "push:0.3", [0] * 200)[0] for env in ("Pendulum-v1", gym.make("Pendulum-v1"))
    )
    np.testing.assert_allclose(compiled.next_obs, real.next_obs, atol=1e-4)
    calm = play("Pendulum-v1", None, [0] * 200)[0].next_obs
    first = np.flatnonzero((calm != compiled.next_obs).any(1))[0]
    angle, spin = (calm - compiled.next_obs)[first, [1, 2]]
    assert 0 < abs(angle) <= 0.05 * abs(spin) + 1e-6  # only what one step of that spin turns


def scale_the_mass(env, scale):
    env.body.mass = scale(env.body.mass)


@pytest.mark.parametrize("parameters", [["body.mass"], "body.mass", scale_the_mass])
def test_physics_varies_by_episode_and_is_put_back(parameters):
    env = Echo()
    played = play(Task(env, parameters=parameters), "physics:0.2", [0, 0], 200)
    masses = np.array([rows.next_obs[:, 1] for rows in played])
    assert (masses[:, 0] == masses[:, 1]).all()
    assert fits(masses[:, 0], stats.uniform(1.6, 0.8))
    assert repr(env.body.mass) == "2"


def test_physics_is_put_back_after_an_error():
    env = Echo()
    with pytest.raises(SurefootError, match=r"'body\.size' cannot be scaled"):
        play(Task(env, parameters=["body.mass", "body.size"]), "physics:0.2", [0])
    assert env.body.mass == 2


def test_varied_physics_matches_a_hand_edited_model(tmp_path):
    env = gym.make("InvertedPendulum-v5")
    model, simulator = env.unwrapped.model, open_simulator(Task(env))
    before, masses = model.__getstate__(), model.body_mass.copy()
    simulator.reset(0)
    simulator.vary(0.4, 1)
    xml = (files("gymnasium.envs.mujoco") / "assets/inverted_pendulum.xml").read_text()
    for name, factor in zip(("cart", "cpole"), model.body_mass[1:] / masses[1:], strict=True):
        xml = re.sub(rf'(<geom[^>]*name="{name}")', rf'\1 density="{1000 * factor}"', xml)
    (tmp_path / "edited.xml").write_text(
        xml.replace('gear="100"', f'gear="{model.actuator_gear[0, 0]}"')
    )
    edited = gym.make("InvertedPendulum-v5", xml_file=str(tmp_path / "edited.xml"))
    plain = gym.make("InvertedPendulum-v5")
    edited.reset(seed=0), plain.reset(seed=0)
    gaps = []
    for _ in range(30):  # long enough to meet the joints' limits
        ours, action = simulator.step(np.ones(1)).next_obs, np.ones(1)
        np.testing.assert_allclose(ours, edited.step(action)[0], atol=1e-5)
        gaps.append(ours - plain.step(action)[0])
    assert np.abs(gaps).max() > 0.1
    simulator.close()
    assert model.__getstate__() == before


@pytest.mark.parametrize(
    "name",
    ["CartPole-v1", "Pendulum-v1", "MountainCar-v0", "MountainCarContinuous-v0", "Acrobot-v1"],
)
def test_classic_control_has_physics_built_in(name):
    env = gym.make(name)
    nominal, varied, again = (
        play(env, spec, [1] * 5)[0].next_obs for spec in (None, "physics:0.3", None)
    )
    assert not np.allclose(nominal, varied, rtol=1e-4)
    np.testing.assert_array_equal(nominal, again)
    np.testing.assert_array_equal(play(name, "physics:0.3", [1] * 5)[0].next_obs, varied)


def test_an_episode_under_all_kinds_repeats_alone():
    specs = [f"{kind}:0.2" for kind in ("physics", "push", "actuator", "bias", "l2", "l0")]
    arguments = Task(Echo, parameters=["body.mass"]), [*specs, "delay:1,2"], np.sin(range(150)), 4
    (alone,) = play(*arguments, only=[2])
    together = play(*arguments)
    np.testing.assert_array_equal(alone.next_obs, together[2].next_obs)
    np.testing.assert_array_equal(alone.next_obs[:-1], alone.obs[1:])
    assert not np.array_equal(alone.next_obs, together[1].next_obs)


def test_a_kind_that_cannot_apply_says_what_it_needs():
    with pytest.raises(SurefootError, match="parameters="):
        play(Echo, "physics:0.1", [0])
    with pytest.raises(SurefootError, match="state_space"):
        play("FrozenLake-v1", "push:0.1", [0])


@pytest.mark.parametrize(
    "spec",
    ["gauss:1", "l2", "l2:-1", "l0:1.5", "linf:nan", "l2:1,,2", "delay:0.5", "physics:1", 0.1],
)
def test_a_bad_spec_is_refused(spec):
    with pytest.raises(SurefootError, match=":LEVEL"):
        parse_specs(spec)


def test_specs_are_read_as_people_type_them():
    levels = parse_perturb([" Delay: 1", "physics:0.20", "delay:2", "push:0"])
    assert spell(levels) == ["delay:1,2", "physics:0.2"]
