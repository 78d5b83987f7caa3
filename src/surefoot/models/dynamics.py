"""A one-step model of the simulator, learned from the log alone, and its vector environment."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np

from surefoot.core.arrays import Actions, Array, Obs, PerRow, States, clip, namespace
from surefoot.core.discrete import Categories
from surefoot.core.fitting import Method, fit
from surefoot.core.networks import MLP, Normaliser, action_features, init_mlp, standardiser_of
from surefoot.core.pytrees import Model, static
from surefoot.core.records import Starts, Transitions
from surefoot.core.spaces import Spaces
from surefoot.envs.simulator import Outcome
from surefoot.envs.vector import Copies

_HIDDEN = (64, 64)
_UPDATES = 3000
_BATCH = 64
_LEARNING_RATE = 1e-2
_HELD_OUT = 10  # one row in so many measures the error
_LEEWAY = 0.05  # of the logged range, beyond which the model knows nothing
_CROWDED = 0.02  # of the rows: so many in the outermost hundredth of a range mark a wall


class Dynamics(Model):
    """The network gives the observation's change and the reward, then two logits."""

    normaliser: Normaliser
    net: MLP
    effect_mean: Array
    effect_spread: Array
    final_rewards: Array  # of a step that terminates: without failure, and with it
    limits: Array  # (2, obs_size): the least and the most of each coordinate
    walls: Array  # (2, obs_size): limits that merely stop a coordinate; the others end the map
    categories: Categories = static()

    def inputs(self, obs: Obs, action: Actions) -> Array:
        """What the network reads."""
        encoded = action_features(action, self.categories) if self.categories else action
        return namespace(obs).concat([self.normaliser(obs), encoded], axis=-1)

    def __call__(self, obs: Obs, action: Actions) -> Outcome:
        """What it expects of a step. Leaving the logged range counts as a final failure."""
        out = self.net(self.inputs(obs, action))
        effect = self.effect_mean + self.effect_spread * out[:, :-2]
        moved = obs + effect[:, :-1]
        next_obs = clip(moved, *self.limits)
        lost = ((moved < next_obs) & ~self.walls[0] | (moved > next_obs) & ~self.walls[1]).any(1)
        terminated, failed = lost | (out[:, -2] > 0), lost | (out[:, -1] > 0)
        final = np.where(failed, self.final_rewards[1], self.final_rewards[0])
        return Outcome(
            next_obs, np.where(terminated, final, effect[:, -1]), terminated, False, failed
        )


class ModelEnv(Copies):
    """Episodes in a learned model, whose states are observations. Every start must be chosen."""

    def __init__(self, model: Dynamics, spaces: Spaces, size: int, episode_cap: int) -> None:
        super().__init__(spaces, size, episode_cap)
        self._model = model

    def _begin(self, envs: PerRow, starts: Starts) -> Obs:
        return starts.state

    def _advance(self, envs: PerRow, actions: Actions) -> tuple[Outcome, States]:
        return self._model(self.obs[envs], actions), None


def fit_dynamics(
    log: Transitions, spaces: Spaces, rng: np.random.Generator
) -> tuple[Dynamics, float]:
    """The model, and the error that nine in ten held-out steps stay within, in deviations."""
    # A final reward is often a jump, which a smooth network would smear over its neighbours.
    usual = _mean(log.reward[~log.terminated])
    effects = np.column_stack([log.next_obs - log.obs, np.where(log.terminated, usual, log.reward)])
    mean, spread = effects.mean(0, np.float64), effects.std(0, np.float64)
    net = init_mlp(rng, (spaces.obs_size + spaces.action.size, *_HIDDEN, spaces.obs_size + 3))
    model = Dynamics(
        standardiser_of(log.obs, spaces.one_hot),
        MLP(net.weights, net.biases, "tanh"),
        mean.astype(np.float32),
        spread.astype(np.float32),
        np.array([_mean(log.reward[log.terminated & (log.failed == f)]) for f in (False, True)]),
        *_limits(log),
        spaces.action.coding,
    )
    inputs = model.inputs(log.obs, log.action)
    standard = (effects - mean) / np.where(spread > 1e-6 * abs(mean), spread, np.inf)
    targets = np.column_stack([standard, log.terminated, log.failed]).astype(np.float32)
    held_out, used = np.split(rng.permutation(len(inputs)), [len(inputs) // _HELD_OUT + 1])
    batches = rng.choice(used.astype(np.int32), (_UPDATES, _BATCH))
    net = fit(Method(_loss, _LEARNING_RATE), model.net, (inputs, targets), batches)
    held_out = held_out[~log.terminated[held_out]]
    misses = (net(inputs[held_out]) - targets[held_out])[:, :-2]
    # A quantile, because a rare bump into a limit does not spoil a model.
    error = np.quantile(abs(misses), 0.9, axis=0).max() if len(held_out) else np.inf
    return replace(model, net=net), float(error)


def _limits(log: Transitions) -> tuple[Array, Array]:
    """A model drifts past a wall, such as a cosine's 1, where the simulator never could."""
    seen = np.concatenate([log.obs, log.next_obs])
    ends, width = np.stack([seen.min(0), seen.max(0)]), np.ptp(seen, axis=0)
    crowded = (np.abs(log.obs - ends[:, None]) <= width / 100).mean(1) >= _CROWDED
    walls = crowded | ~log.failed.any()
    return ends + np.array([[-_LEEWAY], [_LEEWAY]], np.float32) * width * ~crowded, walls


def _mean(values: Array) -> np.float32:
    return np.float32(values.mean() if len(values) else 0)


def _loss(net: MLP, _: MLP, rows: tuple[Array, Array], __: None) -> Array:
    """The gradients of Huber's loss and of the cross-entropy are both a clipped residual."""
    out, targets = net(rows[0]), rows[1]
    residual = jnp.concatenate([out[:, :-2], jax.nn.sigmoid(out[:, -2:])], axis=1) - targets
    return jnp.sum(out * jax.lax.stop_gradient(jnp.clip(residual, -1, 1))) / len(out)
