"""Gymnasium's vector environments give the episodes that one copy alone would."""

from contextlib import closing

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.envs.classic_control.cartpole import CartPoleVectorEnv
from gymnasium.vector import AutoresetMode
from gymnasium.wrappers import vector as wrap

import surefoot
from surefoot import SurefootError, Task
from surefoot.core.records import Choice, own_starts, starts_at
from surefoot.envs.rollouts import record_episodes
from surefoot.envs.task import open_simulator

# Python warns of any fork once JAX is loaded, and these workers never call JAX.
pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*")
LIMIT = 40


def poles(kind, mode=AutoresetMode.NEXT_STEP, **options):
    if kind == "own":
        return gym.make_vec("CartPole-v1", 3, max_episode_steps=LIMIT)
    options["autoreset_mode"] = mode
    return gym.make_vec("CartPole-v1", 3, kind, options, max_episode_steps=LIMIT)


class Unknown(CartPoleVectorEnv):
    pass


def policy(obs, allowed):
    return Choice((obs[:, 2:3] > 0).astype(np.float32), None)


def played(env, starts=None, **declared):
    if starts is None:
        starts = own_starts(10, 0, np.random.default_rng(0))
        starts.cut[::4] = 5
    with closing(open_simulator(Task(env, **declared))) as simulator:
        return simulator, record_episodes(simulator, policy, starts)


def assert_alike(episodes, starts=None, scale=1):
    _, expected = played(gym.make("CartPole-v1", max_episode_steps=LIMIT), starts)
    assert {rows.failed[-1] for rows in expected} == {True, False}
    for rows, alone in zip(episodes, expected, strict=True):
        for name in ("obs", "next_obs", "terminated", "truncated", "failed"):
            np.testing.assert_allclose(getattr(rows, name), getattr(alone, name), atol=1e-6)
        np.testing.assert_array_equal(rows.reward, scale * alone.reward)


@pytest.mark.parametrize("wrapped", [False, True])
@pytest.mark.parametrize(
    ("kind", "mode"), [("own", None), *((k, m) for k in ("sync", "async") for m in AutoresetMode)]
)
def test_no_transition_is_corrupted_by_an_automatic_reset(kind, mode, wrapped):
    with closing(poles(kind, mode)) as env:
        given = wrap.TransformReward(wrap.RecordEpisodeStatistics(env), np.negative)
        simulator, episodes = played(given if wrapped else env)
        assert (simulator.n_envs, simulator.record.name) == (3, "CartPole-v1")
        assert simulator.record.episode_cap == LIMIT
        assert (simulator.state_space is None) == (kind == "async")
        assert_alike(episodes, scale=-1 if wrapped else 1)
        assert not env.closed
        env.reset(seed=0)
        env.step(np.zeros(3, int))


@pytest.mark.parametrize("kind", ["sync", "own"])
def test_starts_are_chosen_beneath_vector_wrappers(kind):
    rng = np.random.default_rng(0)
    starts = starts_at(rng.uniform(-0.2, 0.2, (7, 4)), rng)
    starts.cut[::3] = 2
    assert_alike(played(wrap.DtypeObservation(poles(kind), np.float64), starts)[1], starts)


def test_copies_that_cannot_be_reset_apart_run_one_episode_at_a_time():
    with closing(poles("async", shared_memory=False)) as env:
        assert_alike(played(env)[1])
    simulator, episodes = played(Unknown(3, LIMIT), failure="terminated")
    assert simulator.n_envs == 1
    for rows in episodes:
        np.testing.assert_array_equal(rows.obs[1:], rows.next_obs[:-1])
        assert (rows.reward == 1).all()
        assert rows.failed[-1] == (abs(rows.next_obs[-1, 2]) > np.radians(12))


def test_a_rule_sees_the_last_observation_and_info_of_its_own_copy():
    def rule(obs, action, reward, next_obs, terminated, info):
        seen.append((next_obs[2], "episode" in info))
        return terminated

    seen, options = [], {"autoreset_mode": AutoresetMode.SAME_STEP}
    wrappers = [gym.wrappers.RecordEpisodeStatistics]
    with closing(gym.make_vec("CartPole-v1", 2, "async", options, wrappers)) as env:
        played(env, own_starts(4, 0, np.random.default_rng(0)), failure=rule)
    assert [abs(angle) > np.radians(12) for angle, ended in seen if ended] == [True] * 4


def test_a_rule_that_the_copies_declare_is_kept():
    def failures(env):
        with closing(open_simulator(Task(env))) as simulator:
            starts = own_starts(3, 0, np.random.default_rng(0))
            episodes = record_episodes(
                simulator, lambda obs, _: Choice(np.zeros((len(obs), 1), np.float32), None), starts
            )
        return [(len(rows.obs), rows.failed[-1]) for rows in episodes]

    with closing(gym.make_vec("surefoot/Crosswind-v0", 2, "async")) as env:
        assert failures(env) == failures("surefoot/Crosswind-v0")
        assert failures(env)[0][1]


def test_what_a_vector_environment_cannot_do_is_refused():
    with closing(poles("async")) as env:
        with pytest.raises(SurefootError, match="cannot be reached"):
            open_simulator(Task(env, state_space=surefoot.StateSpace.of("state")))
        with pytest.raises(SurefootError, match="has 3 copies"):
            surefoot.train(env, 600, n_envs=8)
        with pytest.raises(SurefootError, match="NormalizeObservation"):
            open_simulator(Task(wrap.NormalizeObservation(env)))
    with pytest.raises(SurefootError, match="closed"):
        open_simulator(Task(env))


@pytest.mark.parametrize(
    ("kind", "kinds"), [("sync", ["push", "physics"]), ("own", ["push"]), ("async", ["delay"])]
)
def test_stress_finds_the_breaking_points_of_one_copy(kind, kinds):
    def points(env):
        def balance(obs):
            return int(obs[2] + 0.3 * obs[3] > 0)

        result = surefoot.stress(balance, env=env, kinds=kinds, steps=3000, n_envs=1)
        return result["breaking_points"]

    with closing(poles(kind)) as env:
        found = points(wrap.RecordEpisodeStatistics(env))
    assert found
    assert found == points(gym.make("CartPole-v1", max_episode_steps=LIMIT))


@pytest.mark.parametrize("wrapped", [False, True])
def test_it_trains_and_evaluates_on_its_own_copies_alone(wrapped, tmp_path, tiny):
    made, steps = [], np.zeros(3, int)

    def make():
        index, env = len(made), gym.make("CartPole-v1")
        made.append(env)
        own = env.step
        env.step = lambda action: (np.add.at(steps, index, 1), own(action))[1]
        return env

    env = gym.vector.SyncVectorEnv([make] * 3)
    env = wrap.RecordEpisodeStatistics(env) if wrapped else env  # its copies then step together
    run = surefoot.train(env, out=tmp_path / "run", **tiny)
    log = run.log()
    assert (len(made), env.closed, steps.min() > 100) == (3, False, True)
    assert ("idle" in run.ledger) == wrapped
    assert run.steps <= tiny["steps"]
    assert (log.reward == 1).all()
    np.testing.assert_array_equal(log.failed, log.terminated)
    results = [surefoot.evaluate(run, env=env, episodes=4)]
    assert steps.sum() == sum(surefoot.Run(run).ledger.values())
    results.append(surefoot.evaluate(run, env="CartPole-v1", episodes=4))
    assert [result["env_differs"] for result in results] == [None, None]
    assert results[0]["mean_return"] == results[1]["mean_return"]
