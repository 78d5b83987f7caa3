"""Recorded and imported policies act as SB3's do, in odd spaces and with sb3-contrib."""

import gymnasium as gym
import jax
import numpy as np
import onnxruntime
import pytest
import sb3_contrib
import sb3_probes as probes
from gymnasium.spaces import Box, Dict, MultiBinary, MultiDiscrete
from sb3_probes import small
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

import surefoot
from surefoot.sb3 import ChooseStarts, Recorder

OBS = np.random.default_rng(0).normal(0, 2, (200, 4)).astype(np.float32)
BIG = float(np.finfo(np.float32).max)
OFF_POLICY = {"buffer_size": 100, "learning_starts": 8, "batch_size": 8, "train_freq": 8}


@pytest.fixture(autouse=True)
def _in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


class Drawn(gym.Env):
    """Observes samples of `source`, whatever is done."""

    def __init__(self, observations, actions, source=None):
        self.observation_space, self.action_space = observations, actions
        self.source = source or observations

    def reset(self, *, seed=None, options=None):
        return self.source.sample(), {}

    def step(self, action):
        assert self.action_space.contains(action)
        return self.source.sample(), 0.0, False, False, {}


def both_runs(model, env, normalize=None, **settings):
    model.learn(32, callback=Recorder("recorded"))
    model.save("model")
    if normalize:
        normalize.save("vecnormalize.pkl")
    imported = surefoot.import_sb3("model", env, "imported", steps=20, **settings)
    return imported, surefoot.Run("recorded")


def graph_actions(run, obs):
    surefoot.export(run, onnx="policy.onnx")
    return onnxruntime.InferenceSession("policy.onnx").run(["action"], {"obs": obs})[0]


@pytest.mark.parametrize(
    ("algo", "policy", "env", "settings"),
    [
        ("TQC", "MlpPolicy", "Pendulum-v1", OFF_POLICY),
        ("QRDQN", "MlpPolicy", "CartPole-v1", OFF_POLICY),
        ("ARS", "MlpPolicy", "CartPole-v1", {"n_delta": 1}),
        ("ARS", "MlpPolicy", "Pendulum-v1", {"n_delta": 1}),
        ("ARS", "LinearPolicy", "Pendulum-v1", {"n_delta": 1}),
    ],
)
def test_sb3_contrib(algo, policy, env, settings):
    wrapped = make_vec_env(env, seed=0, wrapper_class=ChooseStarts if algo != "ARS" else None)
    normalize, kwargs = VecNormalize(wrapped), {"net_arch": [8]} if policy == "MlpPolicy" else {}
    model = getattr(sb3_contrib, algo)(policy, normalize, policy_kwargs=kwargs, seed=0, **settings)
    probes.shake(model)
    if algo == "ARS":
        model.weights += model.weights.new_tensor(model.policy.parameters_to_vector())
    for run in both_runs(model, env, normalize):
        obs = OBS[:, : wrapped.observation_space.shape[0]]
        probes.assert_acts_alike(surefoot.load(run), model, obs, normalize)
        assert run.summary["algo"] == algo.lower()
        assert run.ledger["training"] == model.num_timesteps


@pytest.mark.parametrize(
    ("algo", "actions", "chooses"),
    [
        ("PPO", MultiDiscrete([3, 2]), True),
        ("A2C", MultiDiscrete([5, 4, 3, 2]), False),
        ("PPO", MultiBinary(3), True),
    ],
)
def test_several_discrete_entries(algo, actions, chooses):
    seen = Dict(dials=MultiDiscrete([3, 4], seed=0), lamps=MultiBinary(5, seed=0))
    env = Drawn(seen, actions)
    model = probes.shake(small(algo, ChooseStarts(env) if chooses else env, "MultiInputPolicy"))
    obs = {key: np.array([part.sample() for _ in range(200)]) for key, part in seen.items()}
    for run in both_runs(model, env):
        probes.assert_acts_alike(surefoot.load(run), model, obs)
    logged = run.manifest.spaces.to_env(run.log().action)
    np.testing.assert_array_equal(logged[-16:], model.rollout_buffer.actions.reshape(16, -1))
    with pytest.raises(surefoot.SurefootError, match="actions differ"):
        surefoot.import_sb3("model", Drawn(seen, MultiDiscrete([2, 3])), "other")


@pytest.mark.parametrize(("low", "high"), [(-BIG, BIG), (0, 1e9), (-0.5, 900)])
def test_small_actions_in_a_wide_box(low, high):
    env = Drawn(Box(-9, 9, (4,)), Box(np.float32([low, -1]), np.float32([high, 1])))
    model = probes.shake(small("PPO", env))
    for run in both_runs(model, env):
        probes.assert_acts_alike(surefoot.load(run), model, OBS)
    theirs = model.predict(OBS, deterministic=True)[0]
    np.testing.assert_allclose(graph_actions(run, OBS), theirs, atol=1e-5)
    assert surefoot.evaluate(run, env=env, episodes=1, episode_cap=3)["steps"] == 3


def test_keys_are_joined_in_the_model_s_order():
    parts = {"c": Box(-9, 9, (1,)), "a": Box(-9, 9, (2,)), "b": Box(-9, 9, (1,))}
    trained, live = (Drawn(space, Box(-9, 9, (1,))) for space in (Dict(**parts), Dict(parts)))
    probes.shake(small("PPO", trained, "MultiInputPolicy")).save("first")
    model, obs = PPO.load("first", live), {"c": OBS[:, :1], "a": OBS[:, 1:3], "b": OBS[:, 3:]}
    for run in both_runs(model, live):
        probes.assert_acts_alike(surefoot.load(run), model, obs)


@pytest.mark.parametrize("wrapper", [None, ChooseStarts])
def test_a_sensor_with_a_large_offset(wrapper):
    offset, space = np.array([1e9, 0]), Box(-np.inf, np.inf, (2,), np.float64)

    def make():
        return Drawn(space, Box(-9, 9, (1,)), Box(offset - 5, offset + 5, dtype=np.float64))

    normalize = VecNormalize(make_vec_env(make, 2, wrapper_class=wrapper), training=False)
    normalize.obs_rms.mean = offset + 0.3
    model, obs = probes.shake(small("PPO", normalize)), offset + OBS[:, :2]
    for run in both_runs(model, make, normalize):
        probes.assert_acts_alike(surefoot.load(run), model, obs, normalize)
        logged = run.log().obs + run.manifest.spaces.centre - offset
        assert 1 < logged[:, 0].std() < abs(logged).max() <= 5
    np.testing.assert_allclose(
        graph_actions(run, obs), surefoot.load(run).predict(obs)[0], atol=1e-5
    )


def test_three_lines_in_jax_s_64_bit_mode():
    with jax.enable_x64():
        env = ChooseStarts(gym.make("CartPole-v1"), starts="condition")
        small("DQN", env).learn(200, callback=Recorder("run", checkpoints=1))
        run = surefoot.build_ensemble("run", method="none", calibration_steps=200)
        assert surefoot.load(run).decide(run.log().obs).risk.dtype == np.float32
