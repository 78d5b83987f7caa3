"""Small SB3 models, and environments whose every transition is known."""

import gymnasium as gym
import numpy as np
import stable_baselines3
import torch

from surefoot.core.records import Origin

torch.set_num_threads(1)


def small(algo, env, policy="MlpPolicy", policy_kwargs=(), **settings):
    on_policy = algo in ("PPO", "A2C")
    defaults = {"n_steps": 16} if on_policy else {"buffer_size": 2000, "learning_starts": 8}
    defaults |= {} if on_policy else {"train_freq": 8}
    defaults |= {"batch_size": 16} if algo != "A2C" else {}
    defaults |= {"n_epochs": 1} if algo == "PPO" else {}
    kwargs = {"net_arch": [16, 16], **dict(policy_kwargs)}
    make = getattr(stable_baselines3, algo)
    return make(policy, env, policy_kwargs=kwargs, **{"seed": 0, **defaults, **settings})


def shake(model):
    """Large weights, so that clipping and the far ends of activations matter."""
    for parameter in model.policy.parameters():
        parameter.data += 0.3 * torch.randn_like(parameter)
    return model


def assert_acts_alike(policy, model, obs, normalize=None):
    theirs, _ = model.predict(
        normalize.normalize_obs(obs) if normalize else obs, deterministic=True
    )
    assert len(np.unique(theirs)) > 1
    np.testing.assert_allclose(policy.predict(obs)[0], theirs, rtol=0, atol=1e-5)


def assert_episodes_are_consecutive(log):
    follows = log.origin[1:] == Origin.FOLLOWS
    assert log.origin[0] != Origin.FOLLOWS
    np.testing.assert_array_equal(log.obs[1:][follows], log.next_obs[:-1][follows])
    assert not (log.terminated | log.truncated)[:-1][follows].any()


class Counter(gym.Env):
    """Observes (age, episode's length, last action), in one reused array.

    Episodes of length 3 and 4 terminate, the second with a failure in `info` and an observation
    that any normaliser clips. Those of length 7 are truncated. The reward is ten times the age.
    """

    observation_space = gym.spaces.Box(-np.inf, np.inf, (3,))
    action_space = gym.spaces.Box(1.0, 5.0, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.obs = np.array([0, self.np_random.choice([3, 4, 7]), 0], np.float32)
        return self.obs, {}

    def step(self, action):
        age, length = self.obs[0] + 1, self.obs[1]
        broke = age == length == 4
        self.obs[::2] = age, 1e6 if broke else action[0]
        ends = bool(age == length < 7), bool(age == 7)
        return self.obs, float(10 * age), *ends, {"broke": broke}


def broke(obs, action, reward, next_obs, terminated, info):
    return info["broke"]


def assert_is_counter_log(log, exact_last=True):
    age, length = log.obs[:, 0] + 1, log.obs[:, 1]
    assert_episodes_are_consecutive(log)
    np.testing.assert_allclose(log.next_obs[:, 0], age, atol=1e-4)
    np.testing.assert_array_equal(log.reward, 10 * age)
    np.testing.assert_array_equal(log.terminated, (age == length) & (length < 7))
    np.testing.assert_array_equal(log.truncated, age == 7)
    np.testing.assert_array_equal(log.failed, (age == length) & (length == 4))
    np.testing.assert_array_equal(log.origin == Origin.OWN, age == 1)
    assert log.failed.any()
    assert log.truncated.any()
    fine = ~log.failed
    np.testing.assert_allclose(log.next_obs[fine, 2], 3 + 2 * log.action[fine, 0], atol=1e-4)
    if exact_last:
        assert (log.next_obs[log.failed, 2] == 1e6).all()


class Parts(gym.ObservationWrapper):
    """Pendulum, with a Dict observation whose `speed` goes far past VecNormalize's clipping."""

    def __init__(self):
        super().__init__(gym.make("Pendulum-v1"))
        box = gym.spaces.Box
        self.observation_space = gym.spaces.Dict(
            [
                ("speed", box(-80, 80, (1,))),
                ("side", gym.spaces.Discrete(2)),
                ("at", box(-1, 1, (2,))),
            ]
        )

    def observation(self, obs):
        return {"speed": 10 * obs[2:], "side": int(obs[1] > 0), "at": obs[:2]}
