"""gymnax's environments, against gymnax's own `step` and on a probe with known answers."""

from dataclasses import replace

import gymnax
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import struct
from gymnax.environments import environment, spaces
from gymnax.wrappers.purerl import FlattenObservationWrapper, GymnaxWrapper, LogWrapper

import surefoot
from surefoot import SurefootError, Task
from surefoot.core.records import Choice, own_starts
from surefoot.envs.rollouts import record_episodes
from surefoot.envs.task import open_simulator


@struct.dataclass
class Params(environment.EnvParams):
    max_steps_in_episode: int = 6
    edge: int = 6


class Walk(environment.Environment):
    """Action 1 moves on by one, and the edge terminates. It observes its place and a noise."""

    default_params = Params()

    def reset_env(self, key, params):
        state = {"at": 0, "time": 0, "held": (key, jnp.int32(-(2**30) - 1))}
        return jnp.zeros(2), state

    def step_env(self, key, state, action, params):
        state = state | {"at": state["at"] + action, "time": state["time"] + 1}
        obs = jnp.array([state["at"], jax.random.normal(key)])
        done = (state["at"] >= params.edge) | (state["time"] >= params.max_steps_in_episode)
        return obs, state, 1.0 * (state["held"][1] == -(2**30) - 1), done, {"at": state["at"]}

    def is_truncated(self, state, params):
        return state["time"] >= params.max_steps_in_episode

    def action_space(self, params):
        return spaces.Discrete(2)

    def observation_space(self, params):
        return spaces.Box(-9, 9, (2,))


class SixValues(Walk):
    """`step` as version 1.0 has it."""

    def step(self, key, state, action, params):
        obs, state, reward, done, info = self.step_env(key, state, action, params)
        terminated, truncated = state["at"] >= params.edge, self.is_truncated(state, params)
        fresh = self.reset_env(key, params)
        obs, state = jax.tree.map(lambda a, b: jnp.where(done, a, b), fresh, (obs, state))
        return obs, state, reward, terminated, truncated, info


def pole():
    return gymnax.make("CartPole-v1")


def episodes(task, action, compiled=True, count=2):
    simulator = open_simulator(task, compiled)
    assert (simulator.jax_env is not None) == compiled
    starts = own_starts(count, 0, np.random.default_rng(0))

    def policy(obs, allowed):
        return Choice(np.full((len(obs), 1), action, np.float32), None)

    return record_episodes(simulator, policy, starts)


@pytest.mark.parametrize("kind", [Walk, SixValues])
def test_the_time_limit_is_told_from_termination_and_no_reset_shows(kind):
    task = Task(kind, failure="terminated")
    for action, falls in ((0, False), (1, True)):  # it falls at the very step of the limit
        rows, other = episodes(task, action)
        assert rows.next_obs[:, 0].tolist() == [action * step for step in range(1, 7)]
        assert (rows.terminated[-1], rows.failed[-1], rows.truncated[-1]) == (
            falls,
            falls,
            not falls,
        )
        assert rows.reward.tolist() == [1] * 6  # a large integer of the state is kept exactly
        assert len({*rows.next_obs[:, 1], *other.next_obs[:, 1]}) == 12


def test_both_paths_run_the_same_episodes_and_a_cap_replaces_the_limit():
    task = Task((LogWrapper(Walk()), Params(edge=8)), episode_cap=9)
    for one, other in zip(episodes(task, 1), episodes(task, 1, compiled=False), strict=True):
        assert len(one.obs) == 8
        assert not one.failed.any()
        np.testing.assert_allclose(one.next_obs, other.next_obs, atol=1e-6)


def test_a_wrappers_state_is_kept_in_the_type_that_its_steps_give_it():
    class Halves(GymnaxWrapper):
        def reset(self, key, params):
            obs, state = self._env.reset(key, params)
            return obs, (state, 0)

        def step(self, key, state, action, params):
            obs, inner, _, *rest = self._env.step(key, state[0], action, params)
            return obs, (inner, state[1] + 0.5), state[1], *rest

    assert episodes(Task(Halves(Walk())), 0)[0].reward.tolist() == [0, 0.5, 1, 1.5, 2, 2.5]


def test_a_rule_is_compiled_if_it_is_array_code_and_else_runs_in_python():
    def array_code(obs, action, reward, next_obs, terminated, info):
        return (info["at"] > 2) & (obs[0] < 4)

    def python(obs, action, reward, next_obs, terminated, info):
        return info["at"] > 2 and obs[0] < 4

    assert open_simulator(Task(Walk, python)).jax_env is None
    for rows in episodes(Task(Walk, array_code), 1)[0], episodes(Task(Walk, python), 1, False)[0]:
        assert rows.failed.tolist() == [False, False, True, True, False, False]


def test_steps_are_gymnaxs_own_through_its_wrappers():
    env, params = gymnax.make("Catch-bsuite")
    (rows,) = episodes(Task((FlattenObservationWrapper(env), params)), 2, count=1)
    assert (rows.obs.shape, rows.terminated[-1]) == ((9, 50), True)
    assert rows.next_obs[-1].reshape(10, 5)[:-1].sum() == 0  # the ball is at the bottom
    env, params = gymnax.make("Pendulum-v1")
    (rows,) = episodes(Task((env, params.replace(g=3.0))), 0.5, count=1)
    assert (len(rows.obs), rows.truncated[-1], rows.terminated.any()) == (200, True, False)
    cos, sin, spin = rows.obs[-1]
    state = replace(env.reset(jax.random.key(0))[1], theta=np.arctan2(sin, cos), theta_dot=spin)
    obs, _, reward, *_ = env.step(jax.random.key(0), state, jnp.ones(1), params.replace(g=3.0))
    np.testing.assert_allclose([*rows.next_obs[-1], rows.reward[-1]], [*obs, reward], atol=1e-4)


def test_it_trains_resumes_evaluates_checks_and_exports(tmp_path, tiny):
    out, settings = tmp_path / "run", tiny | {"eval_episodes": 2}
    surefoot.train(pole(), out=out, **settings)
    run = surefoot.train(pole, out=out, resume=True, **settings | {"steps": 700})
    log = run.log()
    assert log.failed.any()
    np.testing.assert_array_equal(log.failed, abs(log.next_obs[:, 2]) > np.radians(12))
    result = surefoot.evaluate(run, env=pole, episodes=3)
    assert (result["compiled"], result["env_differs"]) == (True, None)
    assert surefoot.check(pole, steps=200)["ok"]
    surefoot.export(run, onnx=tmp_path / "policy.onnx")
    env, params = pole()
    with pytest.raises(SurefootError, match=r"params\.gravity"):
        surefoot.train((env, params.replace(gravity=5.0)), 800, out=out, resume=True)
