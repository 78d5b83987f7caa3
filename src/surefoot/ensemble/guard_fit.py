"""Off-policy evaluation of the delivered policy's risk on the log, which costs no steps.

Head k is the chance of failing within k steps, and learns from the head before it:

    risk_k(s, a)  <-  failed + (1 - failed) (1 - terminated) risk_(k-1)(s', pi(s')),  risk_0 = 0

With fewer heads than the horizon has steps, a step moves on to the head before only with
probability heads / horizon. That blurs the horizon, and calibration sharpens it again.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from surefoot.core.arrays import Array
from surefoot.core.networks import MLP, init_mlp, standardiser_of
from surefoot.core.protocols import Policy
from surefoot.core.records import Transitions, join, take
from surefoot.ensemble.critic import action_features
from surefoot.ensemble.guard import Forecast
from surefoot.ensemble.labels import risk_labels
from surefoot.learners.descent import fresh_moments, padded
from surefoot.runs.run import Run

_HIDDEN = (32, 32)
_HEADS = 10
_UPDATES = 2500
_BATCH = 128
_LEARNING_RATE = 1.5e-2
_WEIGHT_DECAY = 0.02
_TARGET_RATE = 0.2
_SHARES = np.array([0.35, 0.65])  # of a batch: rows far from a failure, and rows shortly before one
_MOST_ROWS = 30_000  # of either kind
_MOST_NUMBERS = 4_000_000
_CHUNK = 1024


class Sample(NamedTuple):
    """Rows of a log, among which those before a failure are over-represented."""

    log: Transitions
    chance: Array  # of drawing each row into a batch
    weight: Array  # undoes the over-representation


class _Evidence(NamedTuple):
    x: Array
    features: Array
    next_x: Array
    next_features: Array
    failed: Array
    goes_on: Array
    weight: Array


def sample_log(run: Run, horizon: int, rng: np.random.Generator) -> Sample | None:
    """A bounded sample that keeps rare failures. None where the log holds no failure."""
    near = [risk_labels(piece, horizon)[0].astype(np.int8) for piece in run.pieces()]
    before_failure = sum(map(np.count_nonzero, near))
    if not before_failure:
        return None
    counts = np.array([run.rows - before_failure, before_failure])
    room = min(_MOST_ROWS, max(_MOST_NUMBERS // run.manifest.spaces.obs_size, _BATCH))
    kept = [rng.random(len(kind)) * counts[kind] < room for kind in near]
    log = join([take(piece, rows) for piece, rows in zip(run.pieces(), kept, strict=True)])
    kind = np.concatenate(near)[np.concatenate(kept)]
    chance = _SHARES[kind] / np.bincount(kind)[kind]
    return Sample(log, chance / chance.sum(), (counts / run.rows / _SHARES)[kind])


def act_in_chunks(policy: Policy, obs: Array) -> Array:
    """A policy's actions for many observations, in bounded memory."""
    return np.concatenate([policy(obs[i : i + _CHUNK]).action for i in range(0, len(obs), _CHUNK)])


def fit_forecast(
    run: Run, sample: Sample, policy: Policy, horizon: int, rng: np.random.Generator
) -> Forecast:
    """The forecast of `policy` failing within `horizon` steps."""
    log, spaces, heads = sample.log, run.manifest.spaces, min(horizon, _HEADS)
    categories = spaces.action.categories
    normaliser = standardiser_of(log.obs, spaces.one_hot)
    evidence = _Evidence(
        x=normaliser(log.obs),
        features=action_features(log.action, categories),
        next_x=normaliser(log.next_obs),
        next_features=action_features(act_in_chunks(policy, log.next_obs), categories),
        failed=log.failed,
        goes_on=~(log.failed | log.terminated),
        weight=sample.weight,
    )
    first = init_mlp(rng, (spaces.obs_size, *_HIDDEN, heads * evidence.features.shape[1]))
    batches = rng.choice(len(log.obs), (_UPDATES, _BATCH), p=sample.chance).astype(np.int32)
    evidence = _Evidence(*padded([np.float32(column) for column in evidence]))
    start = MLP(first.weights, first.biases, "silu")
    countdown = np.eye(heads) + heads / horizon * (np.eye(heads, k=1) - np.eye(heads))
    net = jax.device_get(_fit(start, evidence, batches, np.float32(countdown)))
    weight, bias = (x[-1][:, heads - 1 :: heads].copy() for x in (net.weights, net.biases))
    last_head = MLP((*net.weights[:-1], weight), (*net.biases[:-1], bias), net.activation)
    return Forecast(normaliser, last_head, categories)


@jax.jit
def _fit(start: MLP, evidence: _Evidence, batches: Array, countdown: Array) -> MLP:
    schedule = optax.cosine_decay_schedule(_LEARNING_RATE, len(batches))
    optimiser = optax.flatten(optax.adamw(schedule, weight_decay=_WEIGHT_DECAY))

    def logits(net: MLP, x: Array, features: Array) -> Array:
        return jnp.sum(net(x).reshape(*features.shape, -1) * features[..., None], axis=1)

    def loss_of(net: MLP, rows: _Evidence, goal: Array) -> Array:
        logit = logits(net, rows.x, rows.features)
        # This has the cross-entropy's gradient, and compiles faster.
        error = jax.lax.stop_gradient(jax.nn.sigmoid(logit) - goal)
        return jnp.mean(rows.weight[:, None] * error * logit)

    def step(carry: tuple[MLP, MLP, Any], batch: Array) -> tuple[tuple[MLP, MLP, Any], None]:
        net, target, moments = carry
        rows = _Evidence(*(column.at[batch].get(mode="promise_in_bounds") for column in evidence))
        later = jax.nn.sigmoid(logits(target, rows.next_x, rows.next_features)) @ countdown
        goal = rows.failed[:, None] + rows.goes_on[:, None] * later
        updates, moments = optimiser.update(jax.grad(loss_of)(net, rows, goal), moments, net)
        net = optax.apply_updates(net, updates)
        return (net, optax.incremental_update(net, target, _TARGET_RATE), moments), None

    return jax.lax.scan(step, (start, start, fresh_moments(optimiser, start)), batches)[0][0]
