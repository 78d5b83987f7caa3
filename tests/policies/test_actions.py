"""MultiDiscrete actions and action masks, from the spaces to the exported graph."""

import itertools
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import gymnasium as gym
import numpy as np
import onnxruntime
import pytest
from gymnasium.spaces import Box, Discrete, MultiBinary, MultiDiscrete
from valves import Ledge, Valves

import surefoot
from surefoot import SurefootError
from surefoot.core.discrete import greedy, one_hot
from surefoot.core.records import Origin
from surefoot.envs.spaces import describe
from surefoot.envs.task import Task, open_simulator

RNG = np.random.default_rng(0)
FEW = MultiDiscrete([[2, 3]], start=[[-1, 5]], dtype=np.int32)
MANY = MultiDiscrete([[3, 4], [5, 3]], start=[[-1, 0], [7, 2]])
BRIEF = {"checkpoints": 3, "eval_episodes": 0, "gradient_steps": 1}
ALONE = BRIEF | {"ensemble": "none"}


def graph(run, folder, **inputs):
    surefoot.export(run, onnx=folder / "policy.onnx")
    return onnxruntime.InferenceSession(folder / "policy.onnx").run(None, inputs)


@pytest.mark.parametrize("space", [FEW, MANY, MultiBinary([2, 3]), MultiDiscrete([4] * 12)])
def test_an_index_stands_for_one_combination(space):
    spaces = describe(space, space)
    last = np.float32([[spaces.action.categories - 1]])
    indices = np.vstack([spaces.random_actions(200, RNG), last])
    actions = spaces.to_env(indices)
    assert all(space.contains(action) for action in actions)
    np.testing.assert_array_equal(spaces.from_env(actions), indices)
    rows = spaces.flatten(actions)[0]
    np.testing.assert_array_equal(rows, [gym.spaces.flatten(space, a) for a in actions])
    np.testing.assert_array_equal(spaces.unflatten(rows), actions)


def test_an_impossible_entry_is_named():
    spaces = describe(MANY, Discrete(2))
    with pytest.raises(SurefootError, match=r"is 6 at entry 2, .* from 7 to 11"):
        spaces.flatten([[0, 0], [6, 2]])
    assert np.isnan(spaces.flatten([[0, 0], [6, 2]], strict=False)[0]).sum() == 5


def test_the_best_value_of_each_factor_is_the_best_allowed_combination():
    factors = (3, 4, 2)
    values, mask = RNG.normal(size=(50, 9)), RNG.random((50, 9)) < 0.5
    mask[:, [1, 3, 8]] = True
    every = one_hot(np.arange(24.0)[:, None], factors)
    totals = np.where(mask @ every.T == 3, values @ every.T, -np.inf)
    np.testing.assert_array_equal(greedy(values, factors, mask)[:, 0], totals.argmax(1))


@pytest.mark.parametrize("nvec", [[3, 3], [3, 3, 5]])
def test_random_actions_are_uniform_among_the_allowed(nvec):
    spaces = replace(describe(Box(0, 1, (1,)), MultiDiscrete(nvec)), masked=True)
    masks = tuple(np.int8(np.arange(n) % 2 == 0) for n in nvec)
    obs = np.tile(np.append(0, spaces.read_mask(masks)), (12_000, 1))
    np.testing.assert_array_equal(spaces.masks_in(obs)[0], np.concatenate(masks))
    drawn = spaces.to_env(spaces.random_actions(len(obs), RNG, obs))
    seen, counts = np.unique(drawn, axis=0, return_counts=True)
    np.testing.assert_array_equal(seen, list(itertools.product(*map(np.flatnonzero, masks))))
    np.testing.assert_allclose(counts, counts.mean(), rtol=0.12)


@pytest.mark.parametrize("space", [FEW, MANY])
def test_every_valve_is_learned_and_exported(space, tmp_path):
    env = Valves(space, masked=True)
    assert surefoot.check(env, steps=200)["ok"]
    run = surefoot.train(env, steps=1500, out=tmp_path / "run", **ALONE)
    obs = RNG.integers(env.counts, size=(100, len(env.counts)))
    masks = np.array([env.masks_of(row) for row in obs])
    actions = surefoot.load(run).predict(obs, action_masks=masks)[0]
    assert (actions == env.best(obs)).mean() > 0.9  # chance gives a half at most
    np.testing.assert_array_equal(graph(run, tmp_path, obs=obs, action_mask=masks)[0], actions)
    score = surefoot.evaluate(run, env=env, episodes=5)["mean_return"]
    assert score == pytest.approx(0.5, rel=0.15)


def test_the_vote_the_risk_and_guardrails_of_many_combinations(tmp_path):
    class Burst(Valves):
        def step(self, action):
            *step, _, _, info = super().step(action)
            return *step, self.np_random.random() < 0.1 + 0.3 * (action[0] == 0), False, info

    env = Burst(MultiBinary(6))
    task = {"failure": "terminated", "episode_cap": 8, "calibration_steps": 400, "horizon": 2}
    run = surefoot.train(env, steps=900, out=tmp_path / "run", critic_updates=50, **task | BRIEF)
    obs = RNG.integers(2, size=(50, 6))
    decision = surefoot.load(run).decide(obs)
    action, _, risk = graph(run, tmp_path, obs=obs)
    np.testing.assert_array_equal(action, decision.action)
    np.testing.assert_allclose(risk, decision.risk, atol=1e-5)
    assert 0.03 < np.median(risk) < 0.7

    def guarded(safe):
        return surefoot.load(run, constraint=lambda _, a: a.shape != (6,), fallback=lambda _: safe)

    assert guarded([1] * 6).predict(obs[0])[0].tolist() == [1] * 6
    with pytest.raises(SurefootError, match="whole numbers from"):
        guarded([2] * 6).predict(obs[0])


@pytest.fixture(scope="module")
def ledge(tmp_path_factory):
    """`Ledge` itself fails the test if a forbidden action reaches it."""
    out = tmp_path_factory.mktemp("ledge")
    settings = {"calibration_steps": 600, "validation_steps": 200, "critic_updates": 50}
    return surefoot.train(Ledge, steps=1800, episode_cap=30, out=out, **settings | BRIEF)


def test_training_logs_only_allowed_actions(ledge):
    log = ledge.log()
    assert (log.origin == Origin.CHOSEN).any()
    allowed = np.column_stack([log.obs[:, 0] > -0.3, np.ones(len(log.obs)), log.obs[:, 0] < 0.3])
    np.testing.assert_array_equal(log.obs[:, 1:], allowed)
    assert np.take_along_axis(allowed, log.action.astype(int), 1).all()
    assert "mask" not in " ".join(ledge.manifest.notes)


def test_any_mask_is_obeyed_in_use(ledge, tmp_path):
    obs = RNG.uniform(-1, 1, (200, 1)).astype(np.float32)
    masks = np.eye(3, dtype=bool)[RNG.integers(3, size=200)]
    for name in ("delivered", "ensemble", 0):
        policy = surefoot.load(ledge, name)
        assert (policy.predict(obs, action_masks=masks)[0] == masks.argmax(1) - 1).all()
        assert policy.decide(obs[0], action_masks=[0, 0, 1]).action == 1
    action, _, risk = graph(ledge, tmp_path, obs=obs, action_mask=masks)
    decision = surefoot.load(ledge).decide(obs, action_masks=masks)
    np.testing.assert_array_equal(action, decision.action)
    np.testing.assert_allclose(risk, decision.risk, atol=1e-5)


@pytest.mark.parametrize(
    ("masks", "reason"),
    [
        (None, "needs the present one"),
        ([1, 0], "must hold 3 flags"),
        ([0, -np.inf, 0], "must hold 3 flags"),
        ("all", "must hold 3 flags"),
        ([0, 0, 0], "allows no action"),
    ],
)
def test_a_missing_or_bad_mask_is_refused(ledge, masks, reason):
    for act in (surefoot.load(ledge).predict, surefoot.load(ledge).decide):
        with pytest.raises(SurefootError, match=reason):
            act([0.0], action_masks=masks)


def test_a_fallback_cannot_take_a_forbidden_action(ledge):
    policy = surefoot.load(ledge, constraint=lambda *_: False, fallback=lambda _: 1)
    assert policy.predict([0.0], action_masks=[1, 1, 1])[0] == 1
    with pytest.raises(SurefootError, match="which the mask forbids"):
        policy.predict([0.5], action_masks=[1, 1, 0])


@pytest.mark.parametrize("source", ["method", "info", "observation"])
def test_no_check_or_perturbation_takes_a_forbidden_action(source):
    found = {f["check"]: f["status"] for f in surefoot.check(Ledge(source), steps=500)["findings"]}
    assert found["mask"] == found["restore"] == found["starts"] == "ok"
    with closing(open_simulator(Task(Ledge(source)))) as simulator:
        simulator.spaces = replace(simulator.spaces, masked=True)
        simulator.reset(0, [0.0])
        simulator.push(np.array([0.6]))
        simulator.step(1)  # chosen before the push, as a delayed action is
        assert simulator.steps == 1


def test_a_mask_in_the_observation_needs_no_argument(tmp_path):
    run = surefoot.train(Ledge("observation"), steps=100, out=tmp_path / "run", **ALONE)
    x, masks = np.zeros((3, 1), np.float32), np.eye(3, dtype=np.float32)
    assert surefoot.load(run).predict({"x": x, "action_mask": masks})[0].tolist() == [-1, 0, 1]
    assert graph(run, tmp_path, **{"obs.x": x, "obs.action_mask": masks})[0].tolist() == [-1, 0, 1]


def test_a_chosen_start_never_keeps_the_mask_of_the_reset(tmp_path):
    with pytest.raises(SurefootError, match=r"`set`, which then returns \(observation, info\)"):
        surefoot.train(Ledge("stale"), steps=100, out=tmp_path, **ALONE)


def test_taxi_resumes_with_its_mask(tmp_path):
    surefoot.train("Taxi-v4", steps=150, out=tmp_path, **ALONE)
    log = surefoot.train("Taxi-v4", steps=300, out=tmp_path, resume=True).log()
    taxi = gym.make("Taxi-v4").unwrapped
    masks = [taxi.action_mask(state) for state in log.obs[:, :500].argmax(1)]
    np.testing.assert_array_equal(log.obs[:, 500:], masks)
    assert len(masks) == 300
    assert (log.reward != -10).all()


def test_a_policy_without_masks_does_not_ignore_one():
    policy = surefoot.load(Path(__file__).parents[1] / "runs/format-2/run")
    with pytest.raises(SurefootError, match="trained without action masks"):
        policy.predict(np.zeros(policy.spaces.obs_size), action_masks=[1, 0])
