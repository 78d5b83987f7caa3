"""A one-step model of the simulator, learned from the log alone."""

from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from surefoot.core.arrays import Array, namespace
from surefoot.core.model import Model, static
from surefoot.core.networks import MLP, Normaliser, init_mlp, standardiser_of
from surefoot.core.precision import jit32
from surefoot.core.records import Transitions
from surefoot.core.spaces import Spaces
from surefoot.ensemble.critic import action_features
from surefoot.learners.descent import descend, fresh_moments, padded

_HIDDEN = (64, 64)
_UPDATES = 3000
_BATCH = 64
_LEARNING_RATE = 1e-2
_HELD_OUT = 10  # one row in so many measures the error
_LEEWAY = 0.05  # of the logged range, beyond which the model knows nothing
_CROWDED = 0.02  # of the rows: so many in the outermost hundredth of a range mark a wall


class Prediction(NamedTuple):
    """What the model expects of a step. Going off the map counts as a final failure."""

    next_obs: Array
    reward: Array
    terminated: Array
    failed: Array


class Dynamics(Model):
    """The network gives the observation's change and the reward, then two logits."""

    normaliser: Normaliser
    net: MLP
    effect_mean: Array
    effect_spread: Array
    final_rewards: Array  # of a step that terminates: without failure, and with it
    limits: Array  # (2, obs_size): the least and the most of each coordinate
    walls: Array  # (2, obs_size): limits that merely stop a coordinate; the others end the map
    categories: int = static()

    def inputs(self, obs: Array, action: Array) -> Array:
        """What the network reads."""
        encoded = action_features(action, self.categories) if self.categories else action
        return namespace(obs).concat([self.normaliser(obs), encoded], axis=-1)

    def __call__(self, obs: Array, action: Array) -> Prediction:
        out = self.net(self.inputs(obs, action))
        effect = self.effect_mean + self.effect_spread * out[:, :-2]
        moved = obs + effect[:, :-1]
        next_obs = jnp.clip(moved, *self.limits)
        lost = ((moved < next_obs) & ~self.walls[0] | (moved > next_obs) & ~self.walls[1]).any(1)
        terminated, failed = lost | (out[:, -2] > 0), lost | (out[:, -1] > 0)
        final = jnp.where(failed, self.final_rewards[1], self.final_rewards[0])
        return Prediction(next_obs, jnp.where(terminated, final, effect[:, -1]), terminated, failed)


def fit_dynamics(
    log: Transitions, spaces: Spaces, rng: np.random.Generator
) -> tuple[Dynamics, float]:
    """The model, and the error that nine in ten held-out steps stay within, in deviations."""
    # A final reward is often a jump, which a smooth network would smear over its neighbours.
    usual = _mean(log.reward[~log.terminated])
    effects = np.column_stack([log.next_obs - log.obs, np.where(log.terminated, usual, log.reward)])
    mean, spread = effects.mean(0, np.float64), effects.std(0, np.float64)
    encoded = spaces.action.categories or spaces.action_width
    net = init_mlp(rng, (spaces.obs_size + encoded, *_HIDDEN, spaces.obs_size + 3))
    model = Dynamics(
        standardiser_of(log.obs, spaces.one_hot),
        MLP(net.weights, net.biases, "tanh"),
        mean.astype(np.float32),
        spread.astype(np.float32),
        np.array([_mean(log.reward[log.terminated & (log.failed == f)]) for f in (False, True)]),
        *_limits(log),
        spaces.action.categories,
    )
    inputs = model.inputs(log.obs, log.action)
    standard = (effects - mean) / np.where(spread > 1e-6 * abs(mean), spread, np.inf)
    goals = np.column_stack([standard, log.terminated, log.failed]).astype(np.float32)
    held_out, used = np.split(rng.permutation(len(inputs)), [len(inputs) // _HELD_OUT + 1])
    batches = rng.choice(used.astype(np.int32), (_UPDATES, _BATCH))
    net = jax.device_get(_fit(model.net, *padded((inputs, goals)), batches))
    held_out = held_out[~log.terminated[held_out]]
    misses = (net(inputs[held_out]) - goals[held_out])[:, :-2]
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


@jit32
def _fit(net: MLP, inputs: Array, goals: Array, batches: Array) -> MLP:
    optimiser = optax.flatten(optax.adam(optax.cosine_decay_schedule(_LEARNING_RATE, len(batches))))
    is_logit = jnp.arange(goals.shape[1]) >= goals.shape[1] - 2

    def step(carry: tuple[MLP, Any], batch: Array) -> tuple[tuple[MLP, Any], None]:
        net, moments = carry
        out, pull_back = jax.vjp(lambda net: net(inputs[batch]), net)
        # The gradients of the cross-entropy and of Huber's loss are both a clipped residual.
        residual = jnp.where(is_logit, jax.nn.sigmoid(out), out) - goals[batch]
        (gradient,) = pull_back(jnp.clip(residual, -1, 1) / len(batch))
        return descend(optimiser, net, moments, gradient), None

    return jax.lax.scan(step, (net, fresh_moments(optimiser, net)), batches)[0][0]
