"""Off-policy evaluation of every checkpoint on the whole log, at no cost in environment steps.

risk_i(s, a)  <-  failed + (1 - failed) (1 - terminated) risk_gamma risk_i(s', pi_i(s'))
value_i(s, a) <-  reward + (1 - terminated) gamma value_i(s', pi_i(s'))
"""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from surefoot.core.arrays import Array, clip, sigmoid
from surefoot.core.ensemble_settings import EnsembleSettings
from surefoot.core.errors import BadNumber
from surefoot.core.networks import MLP, Pool, init_mlp, standardiser_of
from surefoot.core.precision import jit32
from surefoot.core.records import Transitions, take
from surefoot.core.spaces import Spaces
from surefoot.ensemble.critic import ALWAYS, Critic, CriticVote, action_features, favouring
from surefoot.ensemble.rehearsal import audition, rehearse
from surefoot.learners.descent import descend, fresh_moments, padded
from surefoot.runs.run import Run

_HIDDEN = (64, 64)
_BATCH = 128
_LEARNING_RATE = 3e-3
_TARGET_RATE = 0.05
_VALUE_WEIGHT = 2.0
_MAX_ROWS = 200_000
_MAX_NUMBERS = 24_000_000  # held for the fit; a longer log is sampled
_MAX_GAMMA = 0.999
_PRECISE = 0.25  # an error bound, where risks and values are up to about 1


class Evidence(NamedTuple):
    """What the fit reads of each transition. Discounts are zero where nothing follows."""

    obs: Array
    action: Array
    next_obs: Array
    next_actions: Array  # (rows, members, action_width)
    failed: Array
    risk_discount: Array
    reward: Array
    value_discount: Array
    value_range: Array  # (rows, 2): the least and the most that logged rewards can add up to


def fit_critic_vote(
    run: Run, pool: Pool, settings: EnsembleSettings, rng: np.random.Generator
) -> CriticVote:
    """The critic vote over `pool`, fitted on the run's log."""
    spaces, members = run.manifest.spaces, len(pool)
    row_numbers = 2 * spaces.obs_size + (members + 1) * spaces.action_width + 4
    log = run.sample(min(_MAX_NUMBERS // row_numbers, _MAX_ROWS), rng)
    gamma = min(float(run.manifest.settings.get("gamma", 0.99)), _MAX_GAMMA)
    rehearses = settings.rehearsal and settings.switch_margin is None
    with ThreadPoolExecutor(1) as other_core:
        staging = rehearses and other_core.submit(audition, run, log, pool, rng.spawn(1)[0])
        evidence = _evidence(log, pool, gamma, settings.risk_gamma)
        critic = _fit_critic(evidence, spaces, settings.critic_updates, rng)
    if (margin := settings.switch_margin) is None:
        margin = _error_bound(critic, take(evidence, rng.integers(len(log.obs), size=1024)))
        if margin > max(1, np.ptp(evidence.value_range[0])):  # the critic knows nothing
            margin = ALWAYS
        elif margin < _PRECISE and run.manifest.settings.get("joined"):  # none is the latest
            margin = 0.0
    tolerance = settings.risk_tolerance if log.failed.any() else 1.0
    vote = CriticVote(critic, favouring(members - 1, members, margin), tolerance)
    stage = staging and staging.result()
    return rehearse(stage, pool, vote) if stage else vote


def _fit_critic(
    evidence: Evidence, spaces: Spaces, updates: int, rng: np.random.Generator
) -> Critic:
    obs, members = evidence.obs, evidence.next_actions.shape[1]
    features = action_features(evidence.action[:1], spaces.action.categories).shape[-1]
    critic = Critic(
        standardiser_of(obs, spaces.one_hot),
        _same_for_all(init_mlp(rng, (spaces.obs_size, *_HIDDEN, 2 * features)), members),
        members,
        spaces.action.categories,
    )
    batches = rng.integers(len(obs), size=(updates, _BATCH), dtype=np.int32)
    net = jax.device_get(_fit(critic, Evidence(*padded(evidence)), batches))
    if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(net)):
        raise BadNumber("The vote's critic diverged. Build the ensemble with a lower `gamma`.")
    return replace(critic, net=net)


def _goals(critic: Critic, rows: Evidence) -> tuple[Array, Array]:
    """The right-hand sides of the two equations above."""
    logit, value = critic(rows.next_obs, rows.next_actions)
    # Actions that the log does not cover can feed an error back without end.
    value = clip(value, rows.value_range[:, :1], rows.value_range[:, 1:])
    return (
        rows.failed[:, None] + rows.risk_discount[:, None] * sigmoid(logit),
        rows.reward[:, None] + rows.value_discount[:, None] * value,
    )


def _error_bound(critic: Critic, rows: Evidence) -> float:
    """How wrong an estimate may be: the typical Bellman residual, summed over the horizon."""
    logit, value = critic(rows.obs, rows.action[:, None])
    estimates, discounts = (sigmoid(logit), value), (rows.risk_discount, rows.value_discount)
    return max(
        float(np.sqrt(np.mean((estimate - goal) ** 2)) / (1 - discount.mean()))
        for estimate, goal, discount in zip(estimates, _goals(critic, rows), discounts, strict=True)
    )


def _same_for_all(net: MLP, members: int) -> MLP:
    """Start every member's heads alike, so that only their policies tell them apart."""
    weight, bias = (np.repeat(0.1 * x[-1], members, axis=1) for x in (net.weights, net.biases))
    return MLP((*net.weights[:-1], weight), (*net.biases[:-1], bias), layer_norm=True)


def _evidence(log: Transitions, pool: Pool, gamma: float, risk_gamma: float) -> Evidence:
    chunk = max(1, 2000 // len(pool))
    firsts = range(0, len(log.obs), chunk)
    proposals = [pool.propose(log.next_obs[i : i + chunk]).swapaxes(0, 1) for i in firsts]
    goes_on = (~log.terminated).astype(np.float32)
    typical = np.sqrt(np.mean(np.square(log.reward, dtype=np.float64))) or 1.0
    reward = log.reward * np.float32(max(1 - gamma, 0.01) / typical)  # values come out near 1
    repeated, final = reward * goes_on / (1 - gamma), reward * log.terminated
    extremes = [pick(repeated, initial=0) + pick(final, initial=0) for pick in (np.min, np.max)]
    return Evidence(
        obs=log.obs,
        action=log.action,
        next_obs=log.next_obs,
        next_actions=np.concatenate(proposals),
        failed=log.failed.astype(np.float32),
        risk_discount=goes_on * ~log.failed * np.float32(risk_gamma),
        reward=reward,
        value_discount=goes_on * np.float32(gamma),
        value_range=np.full((len(reward), 2), extremes, np.float32),
    )


@jit32
def _fit(critic: Critic, evidence: Evidence, batches: Array) -> MLP:
    schedule = optax.cosine_decay_schedule(_LEARNING_RATE, len(batches))
    optimiser = optax.flatten(optax.adam(schedule))

    def with_net(net: MLP) -> Critic:
        return replace(critic, net=net)

    def loss_of(net: MLP, rows: Evidence, risk_goal: Array, value_goal: Array) -> Array:
        logit, value = with_net(net)(rows.obs, rows.action[:, None])
        # Only the gradient is used, and this has that of the cross-entropy, without its logarithms.
        risk_loss = logit * jax.lax.stop_gradient(jax.nn.sigmoid(logit) - risk_goal)
        return jnp.mean(risk_loss + _VALUE_WEIGHT * (value - value_goal) ** 2)

    def step(carry: tuple[MLP, MLP, Any], batch: Array) -> tuple[tuple[MLP, MLP, Any], None]:
        net, target, moments = carry
        rows = Evidence(*(column.at[batch].get(mode="promise_in_bounds") for column in evidence))
        gradient = jax.grad(loss_of)(net, rows, *_goals(with_net(target), rows))
        net, moments = descend(optimiser, net, moments, gradient)
        return (net, optax.incremental_update(net, target, _TARGET_RATE), moments), None

    start = critic.net, critic.net, fresh_moments(optimiser, critic.net)
    return jax.lax.scan(step, start, batches)[0][0]
