"""Which spaces Surefoot takes, and how it converts them."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.spaces import Box, Dict, Discrete, Tuple

from surefoot import SurefootError
from surefoot.envs.spaces import describe
from surefoot.safety.guardrails import split_batch

LINE = Box(-1, 1, (2,))


@pytest.mark.parametrize(
    "space",
    [
        Box(-1, 1, (2, 3), np.float64),
        Discrete(4, start=-2),
        Tuple((Discrete(3, start=5), LINE)),
        Dict(b=LINE, a=Dict(c=Tuple((LINE, Discrete(2))), d=Box(0, 9, (), np.int32))),
    ],
)
def test_observations_flatten_as_in_gymnasium(space):
    space.seed(0)
    for obs in (space.sample() for _ in range(20)):
        rows, batched = describe(space, LINE).flatten(obs)
        np.testing.assert_allclose(rows, [spaces.flatten(space, obs)], rtol=1e-6)
        assert not batched


@pytest.mark.parametrize(
    "space",
    [
        Discrete(3, start=-1),
        Box(np.float32([0, -7, 2]), np.float32([0.1, -3, 2])),
        Box(-0.3, 1.7, (2, 2), np.float64),
    ],
)
def test_actions_fill_their_space_and_never_leave_it(space):
    both = describe(LINE, space)
    actions = both.to_env(both.random_actions(2000, np.random.default_rng(0)))
    assert all(map(space.contains, actions))
    low, high = (-1, 1) if both.discrete else (space.low, space.high)
    np.testing.assert_allclose([actions.min(0), actions.max(0)], [low, high], atol=0.02)
    np.testing.assert_allclose(both.to_env(both.from_env(actions)), actions, atol=1e-6)


@pytest.mark.parametrize(
    ("observation", "action", "reason"),
    [
        (Box(0, 255, (64, 64, 3), np.uint8), LINE, "images"),
        (Dict(camera=Box(0, 255, (8, 8), np.uint8)), LINE, "images"),
        (spaces.Text(5), LINE, "Text"),
        (Dict(), LINE, "empty"),
        (Discrete(10**9), LINE, "limit of 10,000"),
        (Tuple([Box(0, 1, (6000,))] * 2), LINE, "limit of 10,000"),
        (LINE, Box(-np.inf, np.inf, (1,)), "finite bounds"),
        (LINE, Box(0, 5, (1,), np.int64), "Discrete"),
        (LINE, spaces.MultiDiscrete([3] * 16), "limit of 16,777,216"),
        (LINE, spaces.MultiBinary(10**6), "limit of 10,000"),
    ],
)
def test_other_spaces_are_refused_with_the_reason(observation, action, reason):
    with pytest.raises(SurefootError, match=reason):
        describe(observation, action)


def test_a_list_of_tuples_is_a_batch_of_observations():
    space = gym.spaces.Tuple([gym.spaces.Discrete(3), gym.spaces.Discrete(3)])
    spaces, singles = describe(space, gym.spaces.Discrete(2)), [(0, 1), (2, 2)]
    rows, batched = spaces.flatten(singles)
    assert batched
    np.testing.assert_array_equal(rows, [gym.spaces.flatten(space, obs) for obs in singles])
    assert split_batch(singles, spaces, 2) == singles


def test_a_list_of_parts_is_one_observation():
    space = gym.spaces.Tuple([gym.spaces.Box(0, 9, (2,))] * 2)
    rows, batched = describe(space, gym.spaces.Discrete(2)).flatten([(1, 2), (3, 4)])
    assert (rows.tolist(), batched) == ([[1, 2, 3, 4]], False)


def test_a_space_of_the_old_gym_package_is_named():
    old = type("Box", (), {"__module__": "gym.spaces.box"})()
    with pytest.raises(SurefootError, match="old `gym` package"):
        describe(LINE, old)


def test_only_what_float32_would_lose_is_centred():
    space = Dict(at=Box(-np.inf, np.inf, (4,), np.float64), tick=Box(0, 2**62, (), np.int64))
    rows = np.array([[52 + x * 1e-7, 1.25 + x * 1e-3, 9.81, x, 10**12 + x] for x in range(5)])
    centred = describe(space, LINE).centred_on(rows)
    assert (centred.centre != 0).tolist() == [True, False, False, False, True]
    flat, _ = centred.flatten({"at": rows[:, :4], "tick": 10**12 + np.arange(5)})
    np.testing.assert_allclose(np.diff(flat[:, [0, 4]], axis=0), [[1e-7, 1]] * 4, rtol=1e-5)


def test_an_environment_is_read_with_a_run_s_key_order_and_centre():
    parts = {"b": Box(0, 99, (1,), np.float64), "a": LINE}
    run = describe(Dict(**parts), LINE).centred_at([52, 0, 0])
    assert describe(Dict(parts), LINE).read_like(run) == run
    assert describe(LINE, LINE).read_like(run) == describe(LINE, LINE)
